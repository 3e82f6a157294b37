"""A mistake gets an error that says what to type."""

import functools
import inspect
import pickle
import re

import numpy as np
import pytest

import minigrad as mg
from minigrad import hints, nn


def names():
    model = nn.Sequential(nn.Dense(2, 3, "relu"), "tanh", nn.Dense(3, 1))
    optimizer = mg.optim.Adam(model.parameters())

    def fit(x, y, loss=mg.losses.mse, **options):
        mg.fit(model, x, y, loss=loss, optimizer=optimizer, epochs=1, verbose=False, compile=False, **options)

    x, parameter = mg.ones((2, 2)), nn.Parameter(mg.ones((2, 2)))
    return locals() | {"mg": mg, "nn": nn, "np": np, "functools": functools}


@pytest.mark.parametrize(("habits", "advice"), hints.SPELLINGS.items(), ids=hints.SPELLINGS)
def test_each_suggested_spelling_runs(habits, advice):
    for code in re.findall("`(.*?)`", advice):
        eval(code, names())
    for name in set(habits.split()) - {"data", "pow", "shuffle"}:  # which mg has, in another sense
        with pytest.raises(AttributeError, match=re.escape(advice)):
            getattr(mg, name)


@pytest.mark.parametrize("owner", ["x", "parameter", "model", "optimizer"])
def test_a_name_that_is_lacking_has_advice_and_stays_hidden(owner):
    thing = names()[owner]
    lacking = [name for base in type(thing).__mro__ for name, x in vars(base).items() if type(x) is hints.Absent]
    lacking = [name for name in lacking if name not in vars(mg.optim.Optimizer) or owner != "optimizer"]
    assert lacking and not set(lacking) & set(dir(thing))
    for name in lacking:
        assert not hasattr(type(thing), name)
        with pytest.raises(AttributeError, match=f"no attribute '{name}'; use "):
            getattr(thing, name)


def test_a_model_may_have_such_names_of_its_own():
    class Saving:
        def save(self):
            return "saved"

        @property
        def evaluate(self):
            return self.misspelt

    class Model(nn.Module, Saving):
        def forward(self, x):
            return x * self.fit if not hasattr(x, "numel") and not hasattr(self, "predict") else x

    model = Model()
    model.fit = 2.0
    assert model.save() == "saved" and {"fit", "save"} <= set(dir(model))
    with pytest.raises(AttributeError, match="misspelt"):
        model.evaluate()
    step = mg.jit(model)
    assert step(mg.ones(())).item() == 2
    model.predict = None
    assert step(mg.ones(())).item() == 1


@pytest.mark.parametrize(
    "name",
    """sum mean var std max min any all argmax argmin prod cumsum norm logsumexp softmax log_softmax squeeze concatenate
    stack flip split sort argsort topk""".split(),  # noqa: SIM905
)
def test_an_op_answers_dim_with_axis(name):
    op = getattr(mg, name)
    assert pickle.loads(pickle.dumps(op)) is op and "axis" in inspect.signature(op).parameters
    with pytest.raises(TypeError, match=f"{name}.* 'dim'; use `axis=`"):
        op(mg.ones(2), dim=0)


@pytest.mark.parametrize(
    ("mistake", "advice"),
    [
        ("x.sum(0, keepdim=True)", "use `keepdims=`"),
        ("x.sum(out=x)", "sum() got an unexpected keyword argument 'out'; use sum(x, axis=..., keepdims=...)"),
        ("x.flatten(1)", "x.reshape(len(x), -1)"),
        ("x[None].transpose(1, 2)", "x.swapaxes(1, 2)"),
        ("x[0] = 1", "mg.where(mask, value, x)"),
        ("x.requires_grad = True", "mg.tensor(x, requires_grad=True)"),
        ("x.to(mg.float64)", "astype"),
        ("mg.stack(x, x)", "mg.stack([a, b])"),
        ("mg.zeros(3, 4)", "mg.zeros((3, 4))"),
        ("mg.ones(3, 0)", "mg.zeros((3, 4))"),
        ("mg.tensor([1.0], 'float64')", "dtype="),
        ("mg.Dense", "`mg.nn.Dense`"),
        ("nn.LeakyReLU", "the function `mg.leaky_relu`"),
        ("nn.CrossEntropyLoss", "`mg.losses.cross_entropy`"),
        ("mg.random.randn", "mg.random.normal("),
        ("nn.Dense(in_features=2, out_features=3)", "use Dense(inputs, outputs, activation=..."),
        ("nn.LSTM(2, 3, batch_first=True)", "use LSTM(inputs, hidden, "),
        ("nn.Sequential([model])", "Sequential(*layers)"),
        ("mg.optim.Adam(model)", "not Sequential; pass model.parameters()"),
        ("mg.optim.SGD([x])", "requires_grad=True"),
        ("model(np.ones((5, 7)))", "Dense(7, ...)"),
        ("model(np.ones((5, 2, 1)))", "mg.nn.Flatten()"),
        ("fit(np.ones(5), np.ones(5))", "x.reshape(-1, 1)"),
        ("fit(x, [2.5, 7.5], metrics=['accuracy'])", 'metrics=[mg.losses.mae, "r2"]'),
        ("fit(x, [2.5, 7.5], metrics=['auc'])", 'metrics=[mg.losses.mae, "r2"]'),
        ("mg.losses.cross_entropy(x, [0.5, 7.5])", "loss=mg.losses.mse"),
        ("mg.losses.cross_entropy(x, [1, 2])", "number the classes from 0"),
        ("mg.losses.mse(x, [0, 1])", "mg.losses.cross_entropy"),
        ("mg.losses.cross_entropy(np.ones((2, 5, 3)), np.ones((2, 5)))", "partial(mg.losses.cross_entropy, axis=-1)"),
    ],
)
def test_a_mistake_says_what_to_type(mistake, advice):
    with pytest.raises((TypeError, ValueError, AttributeError), match=re.escape(advice)):
        exec(mistake, names())


def test_the_advice_for_a_regression_runs():
    exec(f"fit(x, [2.5, 7.5], {mg.losses.FOR_A_QUANTITY.partition('use ')[2].replace(' and ', ', ')})", names())


def test_a_model_shows_its_parts():
    class Model(nn.Module):
        def __init__(self):
            self.stages = [nn.Dense(1, 1, bias=False) for _ in range(25)]

    assert repr(names()["model"]).splitlines() == [
        "Sequential(3 layers) with 13 parameters",
        "  0: Dense(inputs=2, outputs=3, activation='relu', bias=True)",
        "  1: tanh",
        "  2: Dense(inputs=3, outputs=1, bias=True)",
    ]
    first, second, *_, last = repr(Model()).splitlines()
    assert (first, second) == ("Model with 25 parameters", "  stages.0: Dense(inputs=1, outputs=1, bias=False)")
    assert last == "  and 5 more, which summary() lists"


def test_an_optimizer_shows_its_settings():
    a, b = nn.Parameter([1.0, 2.0]), nn.Parameter(1.0)
    optimizer = mg.optim.SGD([a, {"params": [b], "lr": 0.5}], mg.optim.StepDecay(0.1, 10), momentum=0.9)
    optimizer.step([a, b])
    assert repr(optimizer) == (
        "SGD(lr=StepDecay(lr=0.1, every=10, factor=0.1, warmup=0), momentum=0.9, nesterov=False, weight_decay=0.0) "
        "on 3 parameters, with groups at lr=0.5; steps taken: 1"
    )

"""A change to anything that a jitted function reads is seen."""

import configparser
import enum
import functools
import importlib
import operator
import os
from collections import ChainMap, UserDict, defaultdict, deque, namedtuple
from dataclasses import dataclass
from types import ModuleType, SimpleNamespace

import numpy as np
import pytest

import minigrad as mg

K = 2.0


def helper(x):
    return x * K


class Settings:
    k = 2.0

    @property
    def twice(self):
        return 2 * self.k

    def __call__(self, x):
        return x * self.k


@dataclass(slots=True)
class Slotted:
    k: float


class Scale(mg.nn.Module):
    def __init__(self):
        self.k, self.ks, self.log = 2.0, [1.0], []

    def forward(self, x):
        return x * self.k * self.ks[0]


def follows(f, change, before=2.0, after=3.0):
    jitted = mg.jit(f)
    with mg.no_grad():
        assert [jitted(mg.ones((1, 1))).item() for _ in range(3)] == [before] * 3
        change()
        assert [jitted(mg.ones((1, 1))).item() for _ in range(3)] == [after] * 3
    return jitted.traces


@pytest.mark.parametrize(
    "f",
    [
        lambda x: x * K,
        lambda x: helper(x),
        lambda x: sum([x * K for _ in range(1)]),
        functools.partial(lambda f, x: f(x), helper),
        mg.no_grad()(helper),
        mg.grad(helper),
        mg.nn.Sequential(helper),
    ],
)
def test_globals(f, monkeypatch):
    assert follows(f, lambda: monkeypatch.setitem(globals(), "K", 3.0)) == 2


def test_closures_defaults_and_replaced_helpers(monkeypatch):
    k = 2.0

    def change():
        nonlocal k
        k = 3.0

    def scale(x, k=2.0, *, j=1.0):
        return x * k * j

    follows(lambda x: x * k, change)
    follows(scale, lambda: setattr(scale, "__defaults__", (3.0,)))
    follows(scale, lambda: scale.__kwdefaults__.update(j=2.0), 3, 6)
    follows(lambda x: helper(x), lambda: monkeypatch.setitem(globals(), "helper", lambda x: x * 3))


@pytest.mark.parametrize("make", [Settings, lambda: Slotted(2.0), lambda: SimpleNamespace(k=2.0), Scale])
@pytest.mark.parametrize("read", [lambda owner: owner.k, lambda owner: getattr(owner, chr(107))])
def test_attributes(make, read):
    owner = make()
    follows(lambda x: x * read(owner), lambda: setattr(owner, "k", 3.0))


def test_classes_properties_and_the_users_modules(monkeypatch):
    settings, config = Settings(), ModuleType("config")
    config.k = 2.0
    follows(lambda x: x * config.k, lambda: setattr(config, "k", 3.0))
    follows(settings, lambda: monkeypatch.setattr(Settings, "k", 3.0))
    follows(lambda x: x * settings.twice, lambda: setattr(settings, "k", 1.0), 6, 2)


@pytest.mark.parametrize(
    "make", [list, deque, np.array, lambda v: dict(enumerate(v)), lambda v: defaultdict(int, {0: 2})]
)
def test_containers_and_arrays(make):
    nested = {"deep": (make([2.0]),)}
    follows(lambda x: x * nested["deep"][0][0], lambda: nested["deep"][0].__setitem__(0, 3.0))


def test_growing_containers_and_replaced_tensors():
    items, flags, held = [1, 1], set(), [mg.tensor(2.0)]
    follows(lambda x: x * len(items), lambda: items.append(1))
    follows(lambda x: x * (3 if "on" in flags else 2), lambda: flags.add("on"))
    follows(lambda x: x * held[0], lambda: held.__setitem__(0, mg.tensor(3.0)))


def test_models():
    model = mg.nn.Sequential(Scale(), mg.nn.Dense(1, 1))
    model[1].weight.assign([[1.0]])
    assert follows(model, lambda: model[1].weight.assign([[1.5]])) == 1
    follows(model, lambda: model[0].ks.__setitem__(0, 2.0), 3, 6)
    follows(model, lambda: model.append(Scale()), 6, 12)
    follows(model, lambda: setattr(model[1], "weight", mg.nn.Parameter([[1.0]])), 12, 8)
    follows(lambda x: model(x) * model(x).dtype.itemsize, lambda: model.astype("float64"), 32, 64)


def test_a_layer_replaced_in_a_plain_list():
    class Stack(mg.nn.Module):
        def __init__(self):
            self.layers = [Scale()]

        def forward(self, x):
            return self.layers[0](x)

    model, other = Stack(), Scale()
    other.k = 3.0
    follows(model, lambda: model.layers.__setitem__(0, other))


def test_freezing_and_optimizer_settings():
    a, b = mg.nn.Parameter(0.0), mg.nn.Parameter(1.0)
    optimizer = mg.optim.SGD([a, b], lr=1.0)

    @mg.jit
    def step():
        (a + b).backward()
        optimizer.step()

    for _ in range(3):
        step()
    b.requires_grad = False
    step()
    optimizer.weight_decay = 1.0
    step()
    assert (a.item(), b.item()) == (-1, -2)


def test_a_model_that_is_reached_by_a_trick_is_still_guarded(monkeypatch):
    model = mg.nn.Sequential(mg.nn.Dense(1, 1))
    model[0].weight.assign([[2.0]])
    monkeypatch.setitem(globals(), "hidden", model)
    follows(lambda x: globals()["hidden"](x), lambda: model.append(Scale()), 2, 4)


def test_what_is_not_read_costs_no_trace():
    model, settings = Scale(), SimpleNamespace(k=1.0, epoch=0)

    def change():
        model.log.append(1.0)
        settings.epoch += 1
        settings.k = float("1")
        mg.nn.Dense(2, 2).eval()
        np.random.random()

    assert follows(lambda x: model(x) * settings.k, change, 2, 2) == 1


def test_a_model_cast_back_and_forth_takes_its_optimizer_along():
    def train(wrap):
        model = mg.nn.Dense(1, 1)
        model.weight.assign([[1.0]])
        optimizer = mg.optim.Adam(model.parameters(), lr=0.1)
        step = wrap(lambda x: (model(x) ** 2).sum().backward() or optimizer.step())
        for dtype in ["float64", "float32"] * 3:
            model.astype(dtype)
            step(mg.ones((1, 1)))
        return model.weight.item()

    assert train(mg.jit) == pytest.approx(train(lambda f: f), rel=1e-5)


def test_a_step_may_set_the_mode_that_it_finds():
    model = mg.nn.Dropout(0.5)
    step = mg.jit(lambda x: model.train()(x))
    assert ({step(mg.ones(99)).max().item() for _ in range(3)}, step.traces) == ({2}, 1)


def test_a_step_sets_the_modes_that_it_would_eagerly():
    model = mg.nn.Dropout(0.5)
    train, test = mg.jit(lambda x: model.train()(x)), mg.jit(lambda x: model.eval()(x) * 1)
    for _ in range(3):
        assert (test(mg.ones(99)).max().item(), model.training) == (1, False)
        assert (train(mg.ones(99)).max().item(), model.training) == (2, True)


WEIGHTS = {"k": 2.0}
Pair = namedtuple("Pair", "first second")


class Kind(enum.Enum):
    ONE = 1

    def factor(self):
        return WEIGHTS["k"]


class Penalised(mg.nn.Module):
    kind = "one"

    def penalty_one(self):
        return WEIGHTS["k"]

    def forward(self, x):
        return x * getattr(self, "penalty_" + self.kind)()


class Inheriting(Penalised):
    def __init__(self):
        self.rng = np.random.default_rng(0)

    def forward(self, x):
        return super(Inheriting, self).forward(x)  # noqa: UP008


class Delegating(Penalised):
    def forward(self, x):
        return super().forward(x)


@pytest.mark.parametrize(
    "f",
    [
        Penalised(),
        Inheriting(),
        Delegating(),
        lambda x, model=Penalised(): x * getattr(model, f"penalty_{model.kind}")(),  # noqa: B008
        lambda x: x * Kind.ONE.factor(),
        lambda x: x * Kind(1).factor(),
        lambda x: x * WEIGHTS.get("k"),
        lambda x: x * max(WEIGHTS.values()),
        lambda x: x * (lambda **settings: settings["k"])(**WEIGHTS),
        lambda x: x * (lambda *all: max(map(operator.itemgetter("k"), all)))(WEIGHTS),
        lambda x: x * next(settings["k"] for settings in [WEIGHTS]),
        lambda x: x * (WEIGHTS if x.ndim else {})["k"],
        lambda x: x * importlib.import_module(__name__).WEIGHTS["k"],
        lambda x: x * Pair(WEIGHTS, 0).first["k"],
        lambda x: x * Slotted(WEIGHTS).k["k"],
        lambda x: x * eval("WEIGHTS['k']"),
        mg.nn.Dense(1, 1, lambda y: y * 0 + WEIGHTS["k"]),
    ],
)
def test_a_dict_is_followed_however_it_is_reached(f, monkeypatch):
    assert follows(f, lambda: monkeypatch.setitem(WEIGHTS, "k", 3.0)) == 2


def test_settings_of_other_kinds(monkeypatch):
    class Options(UserDict):
        pass

    class Parser(configparser.ConfigParser):
        pass

    options, chain, parser = Options(k=2), ChainMap({}, {"k": 2}), Parser()
    parser.read_dict({"model": {"k": "2"}})
    follows(lambda x: x * options["k"], lambda: options.update(k=3))
    follows(lambda x: x * chain["k"], lambda: chain.update(k=3))
    follows(lambda x: x * parser["model"].getfloat("k"), lambda: parser.set("model", "k", "3"))
    follows(lambda x: x * float(os.environ.get("MINIGRAD_K", 2)), lambda: monkeypatch.setenv("MINIGRAD_K", "3"))


def test_names_that_were_absent(monkeypatch):
    class Sub(Settings):
        pass

    sub, config, model = Sub(), ModuleType("config"), Scale()
    follows(sub, lambda: setattr(Sub, "k", 3.0))
    follows(lambda x: x * getattr(config, "k", 2.0), lambda: setattr(config, "k", 3.0))
    follows(lambda x: x * (3 if hasattr(model, "j") else 2), lambda: setattr(model, "j", 1))
    follows(lambda x: x * getattr(Sub, "j", 2), lambda: setattr(Settings, "j", 3))
    del Settings.j
    follows(lambda x: x * round(2.2), lambda: monkeypatch.setitem(globals(), "round", lambda value: 3))


def test_changes_that_go_round_setattr():
    model, layer, settings = Scale(), mg.nn.Dense(1, 1), Settings()
    layer.weight.assign([[2.0]])
    follows(model, lambda: model.__dict__.update(k=3.0))
    follows(layer, lambda: vars(layer).update(activation=lambda y: y + 1))
    follows(layer, lambda: setattr(layer, "forward", lambda x: x * 4), 3, 4)
    follows(lambda x: x * operator.attrgetter("k")(settings), lambda: setattr(settings, "k", 3.0))


def test_a_cache_that_is_cleared_and_filled_again(monkeypatch):
    get = functools.lru_cache(4)(lambda: K)

    def change():
        monkeypatch.setitem(globals(), "K", 3.0)
        get.cache_clear()
        get()

    follows(lambda x: x * get(), change)


def test_a_parameter_added_to_a_module_is_among_its_parameters():
    model = Scale()
    model.a = mg.nn.Parameter(2.0)
    follows(lambda x: x * sum(model.parameters()), lambda: setattr(model, "b", mg.nn.Parameter(1.0)))


def test_what_is_not_run_or_not_read_is_no_obstacle():
    import time

    debug, settings, model, layer = False, {"k": 1.0, "count": 0}, Inheriting(), mg.nn.Sequential()

    def factor(options):
        return options["k"]

    def f(x):
        if debug:
            print(time.time())
        return layer(model(x)) * factor(settings)

    def change():
        settings["count"] += 1
        model.last_loss = layer.last_loss = 0.5
        model.rng.random()

    assert follows(f, change, 2, 2) == 1


def test_a_module_that_the_function_makes_is_followed(monkeypatch):
    class Made(mg.nn.Module):
        def forward(self, x):
            return x * K

    follows(lambda x: Made()(x), lambda: monkeypatch.setitem(globals(), "K", 3.0))


@pytest.mark.parametrize("name", ["forward", "__call__"])
def test_a_class_that_gains_a_method_or_is_swapped(name):
    class Plain(mg.nn.Flatten):
        pass

    class Other(mg.nn.Flatten):
        def forward(self, x):
            return x * 4

    model = mg.nn.Sequential(Plain())
    follows(model, lambda: setattr(Plain, name, lambda self, x: x * 3), 1, 3)
    follows(model, lambda: setattr(model[0], "__class__", Other), 3, 4)


def test_settings_that_python_reads_on_the_functions_behalf(monkeypatch):
    settings, usual = SimpleNamespace(), SimpleNamespace(k=3)
    follows(lambda x: x * float(os.getenv("MINIGRAD_K", "2")), lambda: monkeypatch.setenv("MINIGRAD_K", "3"))
    follows(lambda x: x * getattr((lambda: settings)(), "k", 2), lambda: setattr(settings, "k", 3))
    follows(lambda x: x * (2 if settings == usual else 3), lambda: setattr(settings, "k", 4))


def test_a_name_from_an_f_string_is_the_only_one_checked():
    model = Scale()
    model.k0, model.steps = 2.0, 0

    def named(x, i=0):
        return x * getattr(model, f"k{i}")

    assert follows(named, lambda: setattr(model, "steps", 1), 2, 2) == 1
    follows(named, lambda: setattr(model, "k0", 3.0))


def test_a_result_from_outside_is_that_very_object():
    log = [1]
    f = mg.jit(lambda x: (x + 1, log, np.ones(4).reshape(2, 2)))
    assert all(f(mg.ones(1))[1] is log for _ in range(2)) and f.latest.run


def test_calls_that_raise_use_up_no_traces():
    f = mg.jit(lambda x: x @ mg.ones((3, 3)))
    for _ in range(40):
        with pytest.raises(ValueError):
            f(mg.ones((2, 2)))
    assert (f(mg.ones((1, 3))).sum().item(), f.traces) == (9, 1)


@pytest.mark.filterwarnings("ignore::minigrad.EagerWarning")
def test_fit_sees_what_an_eager_step_has_changed(monkeypatch):
    monkeypatch.setattr("minigrad.training.runner.CHUNK_SECONDS", 0)

    def losses(compile):
        mg.seed(0)
        model, x = mg.nn.Sequential(mg.nn.Dense(1, 1), Scale()), np.ones((8, 1))

        def halving(predictions, targets):
            if not model.training:
                model[1].k /= 2
            return predictions.mean()

        optimizer = mg.optim.SGD(model.parameters(), lr=0.01)
        options = {"metrics": [halving], "validation": (x, x), "epochs": 4, "batch_size": 2, "verbose": False}
        return mg.fit(model, x, x, loss=mg.losses.mse, optimizer=optimizer, compile=compile, **options)["loss"]

    assert losses(True) == pytest.approx(losses(False), rel=1e-4)

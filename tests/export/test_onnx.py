"""onnxruntime gives minigrad's numbers, for any number of rows."""

import sys

import numpy as np
import onnx
import onnxruntime
import pytest

import minigrad as mg
from minigrad import nn
from minigrad.storage.models import LAYERS
from tests.op_cases import CASES, FLOATS, assert_close


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.onnx"


@pytest.fixture
def export(path):
    """Export a model, check the file, and give a function that runs it."""

    def export(model, example, **options):
        mg.export.onnx(model, example, path, **options)
        onnx.checker.check_model(path, full_check=True)
        settings = onnxruntime.SessionOptions()
        settings.intra_op_num_threads, settings.log_severity_level = 1, 4
        session = onnxruntime.InferenceSession(path, settings)
        return lambda *arrays: session.run(None, {x.name: a for x, a in zip(session.get_inputs(), arrays, strict=True)})

    return export


def normal(*shape, dtype="float32"):
    return np.random.default_rng(len(shape)).normal(size=shape).astype(dtype)


@pytest.mark.parametrize("case", CASES, ids=str)
def test_each_op_and_its_gradient(export, case):
    for dtype in case.dtypes:
        operand_sets = [case.samples(dtype), *(case.edges(dtype) if dtype in FLOATS else ())]
        run = export(case.value_and_gradients, tuple(operand_sets[0]), free_batch=False)
        for operands in operand_sets:
            for found, expected in zip(
                run(*operands), case.value_and_gradients(*map(mg.tensor, operands)), strict=True
            ):
                assert_close(found, expected)


@pytest.mark.parametrize("dtype", ["int8", "uint16", "int32", "uint32", "int64"])
def test_integers_wrap_round_and_divide_as_in_numpy(export, dtype):
    def ops(a, b):
        return [a + b, a * b, -a, abs(a), a // b, a % b, a >> b, a < b, mg.maximum(a, b), mg.minimum(a, b), ~a]

    def reductions(a, b):
        both = mg.concatenate([mg.broadcast_to(x, (len(a), len(b)))[None] for x in (a, b)])
        return [both.max(0), both.min(0), both.sum(0), both.max((0, 1)), both.min(2), both.sum(2), a @ b[None]]

    limits = np.iinfo(dtype)
    values = np.array([limits.min, limits.max, limits.max // 3, limits.max // 2**31, -7, -1, 0, 1, 3, 70]).astype(dtype)
    for function in (ops, reductions):
        found = export(function, (values[:, None], values), free_batch=False)(values[:, None], values)
        np.testing.assert_equal(found, [y.numpy() for y in function(mg.tensor(values[:, None]), mg.tensor(values))])


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("name", ["expm1", "log1p"])
def test_small_values_keep_their_digits(export, name, dtype):
    x = np.array([1e-30, -1e-10, 1e-7, -1e-4, 0.3, -0.9, 5], dtype)
    np.testing.assert_allclose(export(getattr(mg, name), x)(x)[0], getattr(np, name)(x), rtol=8 * np.finfo(dtype).eps)


def test_python_floats_ask_for_float32(export):
    assert export(mg.relu, [[1.0, 2.0]])(np.float32([[-1, 3]]))[0].tolist() == [[0, 3]]


def test_a_long_sum_stays_accurate(export):
    x = np.full((200_000, 2), 0.1, "float32")
    assert_close(export(lambda x: x.mean(0), x[:1])(x)[0], x[0])


class Attention(nn.Module):
    def __init__(self):
        self.project, self.output = nn.Dense(4, 12), nn.Parameter(normal(4))

    def forward(self, x):
        query, key, value = self.project(x).reshape(len(x), -1, 3, 4).transpose(2, 0, 1, 3)
        return (mg.softmax(query @ key.transpose(0, 2, 1)) @ value).mean(1) * self.output


class Recurrent(nn.Module):
    def __init__(self):
        self.cell = nn.Dense(7, 3, "tanh")

    def forward(self, x):
        state = np.zeros((len(x), 3), "float32")
        for step in range(x.shape[1]):
            state = self.cell(mg.concatenate([x[:, step], state], axis=1))
        return state[np.arange(len(x)), state.argmax(1)]


MODELS = {
    "AvgPool1d": (lambda: nn.AvgPool1d(3, 2, 1), (2, 7)),
    "AvgPool2d": (lambda: nn.AvgPool2d(2), (2, 5, 4)),
    "BatchNorm": (lambda: nn.Sequential(nn.BatchNorm(2), nn.Flatten(), nn.BatchNorm(12)), (2, 2, 3)),
    "Conv1d": (lambda: nn.Conv1d(4, 6, 3, padding=2, dilation=2, groups=2), (4, 7)),
    "Conv2d": (lambda: nn.Sequential(nn.Conv2d(2, 3, (3, 2), 2, 1, "relu"), nn.Conv2d(3, 2, 3)), (2, 5, 7)),
    "Dense": (lambda: nn.Sequential(*(nn.Dense(3, 3, name) for name in ("gelu", "elu", "softplus", "softmax"))), (3,)),
    "Dropout": (lambda: nn.Dropout(0.5), (3,)),
    "Embedding": (lambda: nn.Sequential(lambda x: (abs(x) * 2).astype("int64") % 5, nn.Embedding(5, 2)), (3,)),
    "Flatten": (nn.Flatten, (2, 3)),
    "GRU": (lambda: nn.GRU(2, 3, bidirectional=True), (5, 2)),
    "LSTM": (lambda: nn.LSTM(2, 3, last=True), (5, 2)),
    "LayerNorm": (lambda: nn.LayerNorm(5), (2, 5)),
    "MaxPool1d": (lambda: nn.MaxPool1d(3, 2, 1), (2, 7)),
    "MaxPool2d": (lambda: nn.MaxPool2d(2), (2, 5, 4)),
    "MinMaxScale": (lambda: nn.MinMaxScale.from_data(normal(9, 3)).inverse(), (3,)),
    "MultiHeadAttention": (lambda: nn.MultiHeadAttention(4, 2, causal=True), (5, 4)),
    "RNN": (lambda: nn.RNN(2, 3), (5, 2)),
    "Sequential": (lambda: mg.jit(nn.Sequential(nn.Dense(1, 1), "sigmoid")), (1,)),
    "Standardize": (lambda: nn.Standardize.from_data(normal(9, 3)), (3,)),
    "a user's attention": (Attention, (5, 4)),
    "a user's recurrence": (Recurrent, (3, 4)),
}


def test_every_built_in_layer_is_tried():
    assert set(LAYERS) <= set(MODELS)


@pytest.mark.parametrize(("dtype", "rows"), [("float32", 1), ("float64", 3)])
@pytest.mark.parametrize("name", MODELS)
def test_layers_take_any_number_of_rows(export, name, dtype, rows):
    make, shape = MODELS[name]
    model, x = make().astype(dtype), normal(37, *shape, dtype=dtype)
    model(mg.tensor(x))  # moves the running statistics
    run = export(model, x[:rows])
    assert all(module.training for module in model.modules())
    expected = mg.predict(model, x)
    for count in (0, 1, 2, 37):
        assert_close(run(x[:count])[0], expected[:count])


@pytest.mark.parametrize(
    "function",
    [
        lambda x: (x - x.mean(0)) / (x.std(0) + 1),
        lambda x: (x @ x.T).mean(),
        lambda x: x[1:] - x[:-1] + x[::-1].sum(0) / len(x),
        lambda x: x.argmax(0),
        lambda x: mg.grad(lambda x: (x[:, [0, 0, 2]] ** 2).sum())(x) + mg.ones((len(x), 1)),
        lambda x: x * np.float32([len(x)]),
    ],
)
def test_rows_may_depend_on_each_other(export, function):
    x = normal(37, 3)
    run = export(function, x[:1])
    for count in (1, 4, 37):
        assert_close(run(x[:count])[0], function(mg.tensor(x[:count])))


def test_several_inputs_and_outputs(export, path, device):
    class Two(nn.Module):
        def __init__(self):
            self.embed, self.dense = nn.Embedding(4, 2), nn.Dense(3, 2)

        def forward(self, ids, x, scale):
            y = (self.embed(ids) + self.dense(x)) * scale
            return y, {"best": y.argmax(1), "again": y, "given": x, "bias": self.dense.bias}

    model, inputs = Two().to(device), (np.array([3, 0, 1, 1, 2]), normal(5, 3, dtype="float64"), np.array(2, "float32"))
    found = export(model, (inputs[0][:2], mg.tensor(inputs[1][:2]), inputs[2]))(*inputs)
    y, others = mg.predict(model, inputs)
    for ours, expected in zip(found, [y, *others.values()], strict=True):
        assert_close(ours, expected)
    graph = onnx.load(path).graph
    assert [x.name for x in graph.input] == ["input_0", "input_1", "input_2"]
    assert [size.dim_param or size.dim_value for size in graph.output[0].type.tensor_type.shape.dim] == ["batch", 2]
    assert {"model.embed.weight", "model.dense.bias"} <= {x.name for x in graph.initializer}


@pytest.mark.parametrize(("bad", "dtype"), [(3, "int64"), (-1, "int64"), (1.5, "float32"), (np.nan, "float32")])
def test_a_bad_id_fails_in_the_runtime_too(export, bad, dtype):
    run = export(nn.Embedding(3, 2), np.zeros(1, dtype))
    with pytest.raises(Exception, match=r"out of (the model's range|data bounds)"):
        run(np.array([0, bad], dtype))


def test_an_index_cannot_spill_into_the_next_row(export):
    run = export(lambda x, columns: x[np.arange(len(x)), columns], (normal(2, 3), np.array([0, 1])))
    with pytest.raises(Exception, match="out of the model's range"):
        run(normal(2, 3), np.array([3, 1]))


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda x: x if x.sum() > 0 else -x, r"value is read.*test_onnx\.py, line \d+"),
        (lambda x: x[x > 0], "value is read"),
        (lambda x: x + mg.random.normal(x.shape), "random numbers"),
        (lambda x: x + np.random.rand(), "random generator"),
        (lambda x: x.astype("uint64") + 1, "`add` is applied to uint64"),
        (lambda x: (), "no tensor"),
        (lambda x: x.cumsum(0), "free_batch=False"),
        (lambda x: x[::2], "free_batch=False"),
        (lambda x: x[:4], "free_batch=False"),
        (lambda x: x * len(x) ** -0.5, "a number or size"),
        (lambda x: x if len(x) == 1 else x - x.mean(0), "at one row"),
        (lambda x: x * 2 if len(x) == 6 else x * 3, "a number or size"),
        (lambda x: mg.tensor(np.eye(len(x))) @ x, "a constant of shape"),
        (lambda x: x.reshape(6, 3), "cannot reshape"),
    ],
)
def test_what_cannot_be_exported_is_named_and_the_old_file_stays(path, function, cause):
    path.write_text("old")
    with pytest.raises(ValueError, match=f"cannot export to ONNX.*{cause}"):
        mg.export.onnx(function, normal(6, 3), path)
    assert [file.read_text() for file in path.parent.iterdir()] == ["old"]


def test_a_missing_package_is_named(path, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnx", None)
    with pytest.raises(ImportError, match="pip install onnx"):
        mg.export.onnx(nn.Dense(3, 1), normal(1, 3), path)

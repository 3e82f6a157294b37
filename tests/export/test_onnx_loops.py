"""Models with loops as ONNX files, and in the blocks of `predict`."""

import numpy as np
import onnx
import onnxruntime
import pytest

import minigrad as mg
from minigrad.ir.rows import FreeRows, RowsMatter
from tests.compiler.loop_cases import CASES, gradients_of, gru_cell
from tests.op_cases import trace

DRAW = np.random.default_rng(0)
WX, WH, TABLE = (mg.tensor(DRAW.normal(size=shape), dtype="float32") for shape in [(2, 15), (5, 15), (9, 2)])


def recurrent(x, reverse=False):
    return mg.scan(gru_cell(WX, WH), mg.zeros((len(x), 5)), x.transpose(1, 0, 2), reverse=reverse)[1].transpose(1, 0, 2)


def looks_up(x):
    ids = (abs(x[..., 0]) * 2).astype("int64").T % 9
    return mg.scan(lambda h, i: (mg.tanh(h + TABLE[i]), None), x[:, 0], ids)[0]


def counted_in_a_scan(x):
    def step(carry, x):
        count, h = carry
        inner = mg.while_loop(lambda c: c[0] < count, lambda c: (c[0] + 1, mg.sin(c[1] + x)), (0, h), max_steps=9)
        return (count + 1, inner[1]), None

    return mg.scan(step, (0, x[:, 0]), x.transpose(1, 0, 2))[0][1]


APART = [recurrent, lambda x: recurrent(x, reverse=True), looks_up, counted_in_a_scan]
MEETING = [
    lambda x: mg.scan(lambda total, row: (total + row, total), mg.zeros((4, 2)), x)[1],
    lambda x: mg.scan(lambda h, _: (h + h.sum(0), None), x, length=3)[0],
    lambda x: mg.scan(lambda h, step: (h[::-1] + step, None), mg.zeros((len(x), 2)), x.transpose(1, 0, 2))[0],
    lambda x: mg.while_loop(lambda y: y.max() > 0.1, lambda y: y / 2, x, max_steps=50),
]


def exported(function, example, path, **options):
    mg.export.onnx(function, example, path, **options)
    onnx.checker.check_model(path, full_check=True)
    session = onnxruntime.InferenceSession(path)
    return lambda *arrays: session.run(
        None, {x.name: array for x, array in zip(session.get_inputs(), arrays, strict=True)}
    )


@pytest.mark.parametrize("model", APART + MEETING)
def test_a_loop_exports_with_a_free_batch_size(model, tmp_path):
    run = exported(model, np.ones((3, 4, 2), "float32"), tmp_path / "model.onnx")
    assert "Loop" in {node.op_type for node in onnx.load(tmp_path / "model.onnx").graph.node}
    for rows in (1, 7):
        x = DRAW.normal(size=(rows, 4, 2)).astype("float32")
        np.testing.assert_allclose(run(x)[0], model(mg.tensor(x)).numpy(), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("name", ["nested", "while_in_scan", "no_steps", "slides_a_window"])
def test_the_gradient_of_a_loop_exports(name, tmp_path):
    function, shapes = CASES[name]
    function, arrays = gradients_of(function), [DRAW.uniform(-0.6, 0.6, x).astype("float32") for x in shapes]
    run = exported(function, tuple(arrays), tmp_path / "model.onnx", free_batch=False)
    for found, expected in zip(run(*arrays), function(*map(mg.tensor, arrays)), strict=True):
        np.testing.assert_allclose(found, expected.numpy(), atol=1e-4)


def require_rows_apart(model):
    FreeRows({n: trace(lambda x: [model(x)], mg.ones((n, 4, 2))).graph for n in (3, 7)}, 1).require_rows_apart()


@pytest.mark.parametrize("model", APART)
def test_predict_runs_a_loop_in_blocks(model):
    require_rows_apart(model)
    x = DRAW.normal(size=(3001, 4, 2)).astype("float32")
    np.testing.assert_allclose(mg.predict(model, x), model(mg.tensor(x)).numpy(), atol=1e-4)


@pytest.mark.parametrize("model", MEETING)
def test_rows_that_meet_in_a_loop_are_noticed(model):
    with pytest.raises(RowsMatter):
        require_rows_apart(model)

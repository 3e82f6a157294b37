"""Chunks of steps, failed checks, Ctrl-C and `predict` on the GPU."""

import numpy as np
import pytest

import minigrad as mg
from minigrad.autodiff import require
from minigrad.backends import get_backend
from minigrad.staging.trace import Trace, repeater
from tests.backends import fake_cupy
from tests.op_cases import trace


def counting(device, limit):
    """Two steps that count, of which the second fails once the count is past a limit; and their state."""
    count, total = (mg.nn.Buffer(mg.zeros(shape, device=device)) for shape in ((), (12, 12)))
    ones = mg.ones((12, 12), device=device)

    def first():
        count.assign(count + 1)
        total.assign(total + ones @ ones / 12)
        return []

    def second():
        require(count.value() <= limit, count.value(), lambda value: ValueError(f"the count is {value:g}"))
        total.assign(total + 100)
        return []

    return [trace(step).compile() for step in (first, second)], count, total


@pytest.mark.parametrize("large", [False, True])
def test_a_failed_check_stops_a_chunk_at_that_step(large, gpu, request):
    if large:
        request.getfixturevalue("as_if_large")
    (first, second), count, total = counting(gpu, limit=10)
    with pytest.raises(ValueError, match="the count is 12"):
        repeater([first, first, first, second, second])(50)
    assert (count.item(), set(total.numpy().flat)) == (12, {12 + 3 * 200})
    repeater([first])(5)
    assert count.item() == 17


def test_a_chunk_copies_only_its_verdict():
    steps, count, _ = counting("standin", limit=1000)
    run = repeater(steps)
    run(2)
    before = fake_cupy._transfers.copy()
    run(40)
    assert fake_cupy._transfers - before == {"to host": 1}
    assert count.item() == 42


def test_ctrl_c_between_two_launches_waits_for_the_step(gpu, as_if_large, ctrl_c, monkeypatch):
    (step, _), count, total = counting(gpu, limit=0)
    step()
    cupy = get_backend(gpu).xp
    monkeypatch.setattr(cupy, "dot", lambda *arrays, dot=cupy.dot: ctrl_c() or dot(*arrays))
    for run in step, lambda: repeater([step])(1):
        with pytest.raises(KeyboardInterrupt):
            run()
    assert (count.item(), set(total.numpy().flat)) == (3, {3})


def test_a_graph_is_replayed_on_new_arrays(gpu, as_if_large):
    weight = mg.nn.Buffer(mg.ones((30, 30), device=gpu))
    step = mg.jit(lambda x: mg.relu(x @ weight).sum(0) + 1)
    results, clutter = [], []
    for i in range(1, 5):
        clutter[:] = [mg.full((30, 30), np.nan, device=gpu) for _ in range(i)]
        weight.assign(mg.full((30, 30), float(i), device=gpu).T)
        results.append(step(mg.full((30, 30), float(i), device=gpu).T))
    assert [set(y.tolist()) for y in results] == [{900 * i * i + 1} for i in range(1, 5)]
    assert step.traces == 1


@pytest.mark.parametrize(("rows", "block"), [(3, 16), (130, 128), (5000, 2048)])
def test_predict_takes_large_blocks_of_tensors_where_they_are(rows, block, gpu, monkeypatch):
    model, x = mg.nn.Dense(3, 2, "tanh").to(gpu), mg.random.normal((rows, 3), device=gpu)
    expected, graphs, build = model(x).numpy(), [], Trace.compile
    monkeypatch.setattr(Trace, "compile", lambda trace: graphs.append(trace.graph) or build(trace))
    np.testing.assert_allclose(mg.predict(model, x.numpy()), expected, atol=1e-5)
    assert [graph.inputs[0].shape[0] for graph in graphs] == [block]

    backend, copied = get_backend(gpu), []
    monkeypatch.setattr(backend, "to_numpy", lambda array: copied.append(array.shape[1]) or array.get())
    np.testing.assert_allclose(mg.predict(model, x), expected, atol=1e-5)
    assert copied == [2]


def test_a_step_waits_for_those_on_another_stream(gpu, monkeypatch):
    cuda, waits = get_backend(gpu).xp.cuda, []
    (step, _), count, _ = counting(gpu, limit=0)
    step()
    wait = cuda.runtime.deviceSynchronize
    monkeypatch.setattr(cuda.runtime, "deviceSynchronize", lambda: wait() or waits.append("wait"))
    step()
    with cuda.Stream(non_blocking=True):
        step()
        step()
    step()
    assert (len(waits), count.item()) == (2, 5)

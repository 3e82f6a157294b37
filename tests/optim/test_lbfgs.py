import pickle

import numpy as np
import pytest
from pytest import approx

import minigrad as mg
from minigrad.optim import LBFGS
from minigrad.staging.trace import Trace


def valley(dtype="float64", device=None):
    """Rosenbrock's function, whose minimum is at (1, 1)."""
    a, b = (mg.tensor(start, requires_grad=True, dtype=dtype, device=device) for start in (-1.2, [1.0]))
    return [a, b], lambda: (1 - a) ** 2 + 100 * (b - a * a).sum() ** 2


def place(parameters):
    return [parameter.item() for parameter in parameters]


@pytest.mark.parametrize(("dtype", "error"), [("float32", 1e-3), ("float64", 1e-5)])
@pytest.mark.parametrize("calls_backward", [False, True])
def test_finds_the_end_of_a_curved_valley(dtype, error, calls_backward, device):
    parameters, loss = valley(dtype, device)

    def closure():
        value = loss()
        if calls_backward:
            value.backward()
        return value

    parameters[0].grad = 1e6  # left over from something else
    assert LBFGS(parameters, max_iter=60).step(closure).item() == approx(24.2)
    assert place(parameters) == approx([1, 1], abs=error)
    assert parameters[0].grad is None


def test_the_closure_is_compiled_and_sees_new_values():
    w, target = mg.zeros(2, requires_grad=True), mg.nn.Buffer([1.0, 2.0])
    optimizer, runs = LBFGS([w]), []

    def closure():
        return ((w - target) ** 4).sum()

    with pytest.MonkeyPatch.context() as patch:
        build = Trace.compile
        patch.setattr(Trace, "compile", lambda trace: runs.append(trace) or build(trace))
        optimizer.step(closure)
        target.assign([-3.0, 0.0])
        for _ in range(3):
            optimizer.step(closure)
    assert len(runs) == 1
    assert w.tolist() == approx([-3, 0], abs=0.05)


def test_history_carries_over_between_steps_and_through_pickle():
    whole, loss = valley()
    LBFGS(whole, max_iter=8, history_size=3).step(loss)
    parts, loss = valley()
    optimizer = LBFGS(parts, max_iter=4, history_size=3)
    optimizer.step(loss)
    resumed = pickle.loads(pickle.dumps(optimizer))
    a, b = resumed.parameters
    resumed.step(lambda: (1 - a) ** 2 + 100 * (b - a * a).sum() ** 2)
    assert place([a, b]) == approx(place(whole), rel=1e-9)


def test_backs_away_from_nan_and_leaves_frozen_parameters():
    w, frozen = mg.tensor(np.float64(0.5), requires_grad=True), mg.tensor(100.0, requires_grad=True)
    frozen.requires_grad = False
    LBFGS([frozen, w], max_iter=50).step(lambda: frozen * w - mg.log(w))
    assert place([frozen, w]) == approx([100, 0.01], rel=1e-4)


def test_an_interrupt_leaves_an_accepted_point():
    parameters, loss = valley()
    calls = iter(range(2))

    def closure():
        if next(calls):
            raise KeyboardInterrupt
        return loss()

    with pytest.raises(KeyboardInterrupt):
        LBFGS(parameters).step(closure, compile=False)
    assert place(parameters) == [-1.2, 1]

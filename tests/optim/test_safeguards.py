import itertools
import sys

import numpy as np
import pytest

import minigrad as mg


class OwnStep(mg.optim.Optimizer):
    def step(self):
        for parameter in self.parameters:
            parameter.assign(parameter - parameter.grad)
        self.steps.assign(self.steps + 1)


def interrupted(function, after):
    """Call a function, with Ctrl-C at its n-th inner call. Tells whether it came to that."""
    calls, before = itertools.count(), sys.gettrace()

    def trace(frame, event, argument):
        if next(calls) == after and not frame.f_code.co_name.startswith("<"):
            raise KeyboardInterrupt

    sys.settrace(trace)
    try:
        function()
    except KeyboardInterrupt:
        return True
    finally:
        sys.settrace(before)
    return False


@pytest.mark.parametrize("make", [mg.optim.Adam, OwnStep])
def test_ctrl_c_leaves_a_whole_step_or_none(make):
    def run(after):
        weights = [mg.nn.Parameter(1.0), mg.nn.Parameter(2.0)]
        optimizer = make(weights, 0.1)
        (weights[0] * weights[1]).backward()
        was_interrupted = interrupted(optimizer.step, after)
        if was_interrupted:
            optimizer.step()
        return was_interrupted, [value.item() for value in (*weights, *optimizer.named_state().values())]

    runs, (_, whole) = [run(after) for after in range(0, 600, 2)], run(-1)
    assert sum(was_interrupted for was_interrupted, _ in runs) > 10
    assert all(state == whole for _, state in runs)


@pytest.mark.parametrize("wrap", [lambda step: step, mg.jit])
@pytest.mark.parametrize("backward", [False, True])
def test_steps_that_teach_nothing_warn_once(wrap, backward):
    model, optimizer = mg.nn.Dense(1, 1), mg.optim.SGD(mg.nn.Dense(1, 1).parameters())

    @wrap
    def step(x):
        if backward:
            model(x).sum().backward()
        optimizer.step()

    with pytest.warns(UserWarning, match="finds no gradient") as caught:
        for _ in range(60):
            step(mg.ones((1, 1)))
    assert [warning.filename for warning in caught] == [__file__]


def test_some_steps_and_parameters_may_have_no_gradient():
    used, unused = mg.nn.Parameter(0.0), mg.nn.Parameter(0.0)
    optimizer = mg.optim.SGD([used, unused], lr=1)
    for step in range(100):
        if step % 10 == 2:
            (-used).backward()
        optimizer.step()
    assert np.array_equal([used.item(), unused.item()], [10, 0])

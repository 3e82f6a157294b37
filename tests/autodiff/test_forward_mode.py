"""`jvp`, against the backward pass."""

import math
import tracemalloc

import numpy as np
import pytest

import minigrad as mg
from tests.op_cases import CASES, assert_close


@pytest.mark.parametrize("case", [case for case in CASES if "float64" in case.dtypes and case.shapes], ids=str)
def test_each_op_to_the_second_order(case, device):
    rng = np.random.default_rng(3)
    xs = [mg.tensor(x, device=device) for x in case.samples("float64")]
    directions = [rng.normal(size=x.shape) for x in xs]

    def total(xs):
        value = case(*xs).astype("float64")
        return (mg.sin(value / 8) * np.cos(np.arange(value.size)).reshape(value.shape)).sum()

    def forward(f):
        return lambda xs: mg.jvp(f, xs, directions)[1]

    def backward(f):
        return lambda xs: sum((g * direction).sum() for g, direction in zip(mg.grad(f)(xs), directions, strict=True))

    assert forward(total)(xs).item() == pytest.approx(backward(total)(xs).item(), rel=1e-6, abs=1e-12)
    expected = pytest.approx(backward(backward(total))(xs).item(), rel=1e-6, abs=1e-12)
    for outer, inner in [(forward, forward), (forward, backward), (backward, forward)]:
        assert outer(inner(total))(xs).item() == expected


def peak_bytes(function):
    tracemalloc.start()
    function()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


LAYER = mg.nn.Dense(4, 4)
CUBE = mg.custom_gradient(lambda x: (x**3, lambda g: g * 3 * x * x))


@pytest.mark.parametrize(
    "step",
    [
        mg.sin,
        lambda x: mg.softmax(x[::-1]) * x.max(),
        lambda x: CUBE(mg.tanh(x)),
        lambda x: x - 0.1 * mg.grad(lambda y: mg.cos(y).sum())(x),
        lambda x: mg.jvp(mg.sin, x, x)[1],
        mg.vmap(mg.tanh),
        LAYER,
    ],
)
def test_memory_does_not_grow_with_the_length(step):
    x = mg.ones((2500, 4))

    def derivative(length):
        return mg.jvp(lambda x: mg.scan(lambda x, _: (step(x), None), x, length=length)[0], x)

    if step is LAYER:  # its parameters could be given a gradient
        derivative = mg.no_grad()(derivative)
    assert peak_bytes(lambda: derivative(60)) < peak_bytes(lambda: derivative(4)) + 4 * x.size * 4


def test_a_compiled_loop_stacks_nothing():
    def f(x):
        return mg.while_loop(lambda c: c[0] < 50, lambda c: (c[0] + 1, mg.sin(c[1])), (0, x), max_steps=2**30)[1]

    x = mg.ones(1000)
    derivative = mg.jit(lambda x: mg.jvp(f, x)[1])
    assert derivative.program(x).count("loop(") == 1
    assert_close(derivative(x), mg.grad(lambda x: f(x).sum())(x))


def test_an_inner_direction_is_not_confused_with_an_outer_one():
    assert mg.jvp(lambda x: x * mg.jvp(lambda y: x + y, 1.0)[1], 1.0)[1].item() == 1
    assert mg.jvp(lambda x: x * mg.jvp(lambda y: x * y * y, x)[1], 2.0)[1].item() == 24
    x = mg.tensor(3.0)
    assert mg.jvp(lambda y: x * y, x)[1].item() == 3


def test_what_is_cut_from_a_gradient_has_no_tangent():
    assert mg.jvp(lambda x: x * x.detach() + mg.no_grad()(mg.exp)(x), 3.0)[1].item() == 3
    assert mg.jvp(mg.no_grad()(mg.grad(lambda x: x**3)), 3.0)[1].item() == 0
    assert mg.jvp(mg.no_grad()(lambda x: mg.jvp(mg.exp, x)[1]), 3.0)[1].item() == 0


def test_trees_and_modules(device):
    model, x = mg.nn.Dense(2, 1).to(device), mg.ones((1, 2), device=device)
    direction = {"model": [[[1.0], [2.0]], 10], "x": 0}
    _, derivative = mg.jvp(lambda p: (p["model"](p["x"]), {"n": p["x"] > 0}), {"model": model, "x": x}, direction)
    assert derivative[0].tolist() == [[13]] and derivative[1]["n"].tolist() == [[False, False]]
    assert mg.jvp(lambda model: model(x), model)[1].tolist() == [[3]]
    with pytest.raises(ValueError, match="direction does not fit"):
        mg.jvp(lambda model: model(x), model, [1.0])


def test_a_jitted_function_keeps_its_tangent():
    double = mg.jit(lambda x: x * 2)
    double(mg.tensor(1.0))
    assert mg.jvp(double, 1.0)[1].item() == 2


def test_numpy_in_a_custom_gradient():
    sinh = mg.custom_gradient(lambda x: (np.sinh(np.asarray(x)), lambda g: g * np.cosh(np.asarray(x))))
    assert_close(mg.jvp(sinh, np.float64(1))[1], np.cosh(1.0))
    with pytest.raises(TypeError, match="cannot be differentiated"):
        mg.jvp(lambda x: mg.jvp(sinh, x)[1], 1.0)
    with pytest.raises(TypeError, match="cannot be differentiated"):
        mg.jvp(mg.custom_gradient(lambda x: (x, lambda g: g.numpy())), 1.0)


@pytest.mark.parametrize(
    ("f", "message"),
    [
        (math.exp, "no gradient flows"),
        (lambda x: x * float(x), "no gradient flows"),
        (lambda x: (x * x).backward(), "use mg.grad there"),
        (lambda x: mg.custom_gradient(lambda y: (y * (2 * x), lambda g: g))(x), "no positional argument"),
    ],
)
def test_no_tangent_is_lost(f, message):
    with pytest.raises((TypeError, ValueError, RuntimeError), match=message):
        mg.jvp(f, 1.0)

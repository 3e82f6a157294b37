"""Random stacks of transforms and loops round random programs, against the same made of Python loops and `grad`."""

import random

import numpy as np
import pytest

import minigrad as mg
from tests.compiler.programs import NAMES, random_program
from tests.op_cases import compiled

# Each layer takes a function from a list of tensors to one number, and such a list, and gives one number. With `plain`
# it gives the reference. Whole numbers stay whole, so that no rounding moves a value across a kink.


def weights(x):
    return (np.arange(x.size) % 3 - 0.5).reshape(x.shape)


def weighed(tensors):
    return sum((x * weights(x)).sum() for x in tensors)


def partly(f, xs, chosen):
    """`f` of the chosen tensors alone, and those."""

    def of_chosen(some):
        given = dict(zip(chosen, some, strict=True))
        return f([given.get(place, x) for place, x in enumerate(xs)])

    return of_chosen, [xs[place] for place in chosen]


def with_vmap(f, xs, plain):
    members = [xs, [1 - x for x in xs], [-x for x in xs]]
    if plain:
        return weighed([mg.stack([f(member) for member in members])])
    return weighed([mg.vmap(f, in_axes=-1)([mg.stack(column, -1) for column in zip(*members, strict=True)])])


def with_grad(f, xs, plain):
    return weighed(mg.grad(lambda xs: mg.sin(f(xs) / 64) * 64)(xs))


def with_jvp(f, xs, plain):
    directions = [x + weights(x) for x in xs]
    if plain:
        value, grads = mg.value_and_grad(f)(xs)
        return value + sum((g * direction).sum() for g, direction in zip(grads, directions, strict=True))
    return sum(mg.jvp(f, xs, directions))


def with_jacobian(f, xs, plain):
    """Three values of two variables, or the other way round, so that both modes are used."""
    variables = 2 + xs[0].size % 2
    t = mg.zeros(variables, xs[0].dtype, xs[0].device)

    def values(t):
        y = f([x + t[0] + t[1:].sum() * x for x in xs])
        return mg.stack([y, mg.sin(y / 64), y * (t[1] + 2)][: 5 - variables])

    if plain:
        return weighed([mg.stack([mg.grad(lambda t, i=i: values(t)[i])(t) for i in range(5 - variables)])])
    return weighed([mg.jacobian(values)(t)])


def with_scan(f, xs, plain):
    def step(carry, x):
        return ([1 - c + x for c in carry[0]], carry[1] / 2 + f(carry[0])), carry[1] * x

    carry, steps = (xs, xs[0].sum() * 0), mg.stack([xs[0].sum() * 0 + 1, xs[0].flatten()[:1].sum()])
    if plain:
        carry, first = step(carry, steps[0])
        carry, second = step(carry, steps[1])
        return carry[1] + first + second
    carry, ys = mg.scan(step, carry, steps)
    return carry[1] + ys.sum()


def with_while(f, xs, plain):
    """The number of steps, from 0 to 2, depends on the values."""
    count = (xs[0].flatten()[:1].sum() + 1).astype("int64") % 3

    def body(carry):
        return carry[0] + 1, [1 - x for x in carry[1]], carry[2] / 2 + f(carry[1])

    carry = (0, xs, xs[0].sum())
    if plain:
        for _ in range(count.item()):
            carry = body(carry)
        return carry[2]
    return mg.while_loop(lambda carry: carry[0] < count, body, carry, max_steps=5)[2]


LAYERS = [with_vmap, with_vmap, with_grad, with_jvp, with_jacobian, with_scan, with_while]


def stacked(seed, device):
    """A function of `plain` that gives a function of tensors; such tensors; and a description."""
    pick = random.Random(seed)
    program = random_program(seed, pick.randint(1, 3), finite=True, loops=pick.random() < 0.25)
    code = "\n".join(line for line in program.lines if ".assign(" not in line).replace("float32", "float64")
    floats = [name for name, x in program.arrays.items() if x.dtype.kind == "f"]
    constants = {name: mg.tensor(x, device=device) for name, x in program.arrays.items()}
    places, depth = range(len(floats)), pick.randint(2, 3)
    layers = [(pick.choice(LAYERS), pick.sample(places, pick.randint(1, len(places)))) for _ in range(depth)]

    def innermost(xs):
        names = {**NAMES, **constants, **dict(zip(floats, xs, strict=True))}
        exec(code, names)
        return weighed([names[name].astype("float64") for name in program.outputs])

    def function(plain):
        f = innermost
        for layer, chosen in layers:
            f = lambda xs, f=f, layer=layer, chosen=chosen: layer(*partly(f, xs, chosen), plain)  # noqa: E731
        return lambda *xs: [f(list(xs))]

    description = f"{program}\ninside {[(layer.__name__, chosen) for layer, chosen in layers]}"
    return function, [constants[name].astype("float64") for name in floats], description


def assert_composes(seed, device="cpu"):
    function, xs, description = stacked(seed, device)
    expected = function(plain=True)(*xs)[0].item()
    close = pytest.approx(expected, rel=1e-6, abs=1e-6, nan_ok=True)
    assert function(plain=False)(*xs)[0].item() == close, description
    if xs[0].backend.target:
        assert compiled(function(plain=False), *xs)(*xs)[0].item() == close, description


@pytest.mark.parametrize("seed", range(60))
def test_transforms_and_loops_compose(seed, device):
    assert_composes(seed, device)

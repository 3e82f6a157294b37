"""Functions with loops, and a comparison of each one compiled with itself run eagerly."""

import numpy as np

import minigrad as mg
from minigrad.staging.trace import Trace
from tests.op_cases import compiled

CASES = {}


def case(*shapes):
    """A function of float tensors of these shapes."""
    return lambda function: CASES.setdefault(function.__name__, (function, shapes))


def gru_cell(wx, wh):
    size = len(wh)

    def cell(h, x):
        a, b = x @ wx, h @ wh
        gates = mg.sigmoid(a[:, : 2 * size] + b[:, : 2 * size])
        new = mg.tanh(a[:, 2 * size :] + gates[:, :size] * b[:, 2 * size :])
        h = new + gates[:, size:] * (h - new)
        return h, h

    return cell


def runge_kutta(f, y, step):
    a = f(y)
    b = f(y + step / 2 * a)
    c = f(y + step / 2 * b)
    return y + step / 6 * (a + 2 * b + 2 * c + f(y + step * c))


@case((9,), ())
def moving_average(xs, rate):
    return mg.scan(lambda mean, x: (mean + rate * (x - mean), mean), 0.0, xs)


@case((7, 21), (21,))
def rows_in_registers(xs, rate):
    return mg.scan(lambda mean, x: (mg.tanh(mean * rate + x), mean * x), xs[0], xs, reverse=True)


@case((11, 37, 3), (3, 39), (13, 39), (37, 13))
def gru(xs, wx, wh, h):
    return mg.scan(gru_cell(wx, wh), h, xs)


@case((5, 9, 2), (2, 60), (20, 60))
def gru_with_the_batch_first(x, wx, wh):
    h = mg.zeros((5, 20), dtype=x.dtype, device=x.device)
    return mg.scan(gru_cell(wx, wh), h, x.transpose(1, 0, 2), reverse=True)[0]


@case((6, 17), (17, 17), (17,))
def one_row(xs, w, h):
    return mg.scan(lambda h, x: (mg.tanh(w @ h + x), h.sum()), h, xs)


@case((4,), (2,))
def predators(p, y):
    def rates(y):
        return mg.stack([p[0] * y[0] - p[1] * y[0] * y[1], p[2] * y[0] * y[1] - p[3] * y[1]])

    return mg.scan(lambda y, _: (runge_kutta(rates, y, 0.1), y), y, length=12)[1]


@case((19, 2), (2, 2))
def tiny_rows(y, w):
    return mg.scan(lambda y, _: (y + 0.1 * mg.sin(y @ w), y[:, ::-1]), y, length=5)


@case((33, 2), (2, 18), (18, 18), (18, 2), (18,))
def neural_ode(y, a, b, c, bias):
    def rates(y):
        return mg.tanh(mg.tanh(y @ a + bias) @ b) @ c

    return mg.scan(lambda y, _: (runge_kutta(rates, y, 0.1), y), y, length=5)[1]


@case((5, 12, 12), (12, 12))
def rows_that_meet(xs, h):
    return mg.scan(lambda h, x: (mg.tanh(h @ h.T / 4 + x - x.mean(0)), h.max()), h, xs)


@case((4, 3, 18, 10), (10, 10))
def nested(xs, w):
    def outer(h, block):
        h, ys = mg.scan(lambda h, x: (mg.tanh(h @ w + x), h * block[0]), h, block, reverse=True)
        return h, ys.mean(0)

    return mg.scan(outer, xs[0, 0], xs)


@case((6, 11), (11,), (11,))
def carries_that_swap(xs, a, b):
    def step(carry, x):
        a, b, total, same = carry
        return (b, a[::-1] * x, total + ((a * x) ** 2).mean(), same), {"same": same, "constant": 2.0}

    return mg.scan(step, (a, b, 0.0, b), xs)


@case((30, 9), (9, 9))
def looks_up_rows(table, w):
    ids = mg.tensor(np.arange(42).reshape(6, 7) * 7 % 30, device=w.device)
    return mg.scan(lambda h, i: (mg.tanh(h @ w + table[i] + table[i[0]]), None), table[:7], ids)[0]


@case((20,), (3,))
def slides_a_window(series, w):
    places = mg.arange(17, device=w.device)
    return mg.scan(lambda c, i: (c / 2 + (mg.slice_at(series, i, 3) * w).sum(), c), w[0], places)


@case((5,), ())
def newton(a, start):
    return mg.while_loop(
        lambda x: abs(x * x - a * a - 1).max() > 1e-4, lambda x: (x + (a * a + 1) / x) / 2, a + start + 5, max_steps=99
    )


@case((26, 14), (14, 14))
def fixed_point(x, w):
    def step(carry):
        return carry[0] + 1, mg.tanh(carry[1] @ w + x + x[carry[0]])

    return mg.while_loop(lambda carry: carry[0] < 4, step, (0, x), max_steps=1000)[1]


@case((26, 14), (14, 14))
def counted_rows(x, w):
    return mg.while_loop(lambda c: c[0] < 3, lambda c: (c[0] + 1, mg.tanh(c[1] @ w + x)), (0, x), max_steps=9)[1]


@case((3,), (40, 30))
def no_steps(x, y):
    return [mg.while_loop(lambda z: z.sum() > 999, mg.tanh, z, max_steps=5) * z for z in (x, y)]


@case((4, 3), ())
def while_in_scan(xs, rate):
    def step(carry, x):
        inner = lambda c: (c[0] + 1, mg.sin(c[1] * rate + x))  # noqa: E731
        _, y = mg.while_loop(lambda c: c[0] < carry[0], inner, (0, carry[1]), max_steps=9)
        return (carry[0] + 1, y), y

    return mg.scan(step, (0, xs[0]), xs)[1]


@case((4, 3), (3,))
def scan_in_while(xs, y):
    def step(carry):
        return carry[0] + 1, mg.scan(lambda y, x: (mg.sin(y + x), None), carry[1], xs)[0]

    return mg.while_loop(lambda carry: carry[0] < 3, step, (0, y), max_steps=3)[1]


@mg.custom_gradient
def squashed_gradient(x):
    return x, mg.tanh


@case((5, 4), (4,))
def custom_gradient_of_each_step(xs, w):
    return mg.scan(lambda c, x: (mg.softplus(c * x) * squashed_gradient(w) + c.detach(), c), w, xs)


@case((5, 4), (4,))
def gradient_in_the_body(xs, w):
    return mg.scan(lambda c, x: (c - 0.3 * mg.grad(lambda z: mg.cos(z * w - x).sum())(c), c), w, xs)


@case((4, 17, 20))
def stacks_truth_values(xs):
    return mg.scan(lambda _, x: (None, x.T > 0), None, xs, reverse=True)[1] * xs[0].T


@case((4, 0), (3,))
def empty_tensors(xs, y):
    def step(carry, x):
        grown = mg.while_loop(lambda c: c[0] < 2, lambda c: (c[0] + 1, c[1] * x), (0, carry[0]), max_steps=3)[1]
        return (grown, carry[1] * y + grown.sum()), x

    return mg.scan(step, (xs[0], y), xs)


def _floats(tree):
    return [y for y in mg.autodiff.trees.leaves(tree) if y.dtype.kind == "f"]


def _total(tree):
    return sum((y * np.cos(np.arange(y.size)).reshape(y.shape)).sum() for y in _floats(tree))


def gradients_of(function):
    """A function for the gradient of a weighted sum of the outputs, at each argument."""
    return lambda *args: [
        mg.grad(lambda x, i=i: _total(function(*args[:i], x, *args[i + 1 :])))(args[i]) for i in range(len(args))
    ]


def with_gradients(function, order):
    """A function that gives the outputs and their gradients; at a higher order, those of its `gradients_of`."""

    def by_backward(*args):
        parameters = [mg.nn.Parameter(x) for x in args]
        _total(outputs := function(*parameters)).backward()
        return [*_floats(outputs), *(p.grad for p in parameters)]

    return by_backward if order == 1 else with_gradients(gradients_of(function), order - 1)


def assert_loop_compiles(name, dtype="float32", order=1, device="cpu", build=Trace.compile):
    function, shapes = CASES[name]
    draw = np.random.default_rng(0)
    args = [mg.tensor(draw.uniform(-0.6, 0.6, shape), dtype=dtype, device=device) for shape in shapes]
    function = with_gradients(function, order)
    tolerance = 2e-5 if dtype == "float32" else 1e-11
    for found, expected in zip(compiled(function, *args, build=build)(*args), function(*args), strict=True):
        expected = expected.numpy()
        np.testing.assert_allclose(found, expected, 0, tolerance * (1 + abs(expected).max(initial=0)), strict=True)

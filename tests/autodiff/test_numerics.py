"""Values and gradients at kinks, ties, infinities and extreme sizes, eager and compiled."""

import numpy as np
import pytest

import minigrad as mg
from tests.op_cases import compiled

inf, nan = np.inf, np.nan
LN2 = np.log(2)

# An expression, x, the value, and the gradient of the value's sum.
EDGES = [
    ("x ** [0.0, 1.0, 2.0]", [0, 0, 0], [1, 0, 0], [0, 1, 0]),
    ("[0.0, 2.0] ** x", [2, 2], [0, 4], [0, 4 * LN2]),
    ("x ** 5", [-2, 0], [-32, 0], [80, 0]),
    ("mg.sqrt(x)[1]", [0, 4], 2, [0, 0.25]),
    ("mg.sqrt(x)", [0, inf], [0, inf], [inf, 0]),
    ("abs(x)", [0, -inf], [0, inf], [0, -1]),
    ("mg.relu(x)", [0, -inf, inf], [0, 0, inf], [0, 0, 1]),
    ("mg.clip(x, 0, 1)", [-1, 0, 1, 2], [0, 0, 1, 1], [0, 1, 1, 0]),
    ("mg.norm(x)", [0, 0], 0, [0, 0]),
    ("mg.norm(x, 3)", [0, 0], 0, [0, 0]),
    ("mg.norm(x)", [3e30, 4e30], 5e30, [0.6, 0.8]),
    ("mg.norm(x)", [3e-30, 4e-30], 5e-30, [0.6, 0.8]),
    ("mg.norm(x)", [2.0**-130, 0], 2.0**-130, [1, 0]),
    ("x.std()", [2, 2, 2], 0, [0, 0, 0]),
    ("x.std()", [0.1] * 7, 0, [0] * 7),
    ("x.var()", [1e7 + 1, 1e7 + 2, 1e7 + 6], 14 / 3, [-4 / 3, -2 / 3, 2]),
    ("x.max()", [1, 3, 3], 3, [0, 0.5, 0.5]),
    ("x.max(axis=0)", [1, 3, 3], 3, [0, 0.5, 0.5]),
    ("x.min()", [-inf, 0, -inf], -inf, [0.5, 0, 0.5]),
    ("x.max()", [1, nan], nan, [0, 1]),
    ("mg.maximum(x, x)", [2], [2], [1]),
    ("mg.minimum(x, 2)", [1, 2, 3], [1, 2, 2], [1, 0.5, 0]),
    ("x.prod()", [2, 0, 3], 0, [0, 6, 0]),
    ("x.prod()", [0, 0, 3], 0, [0, 0, 0]),
    ("x.cumsum()", [1, inf, 1], [1, inf, inf], [3, 2, 1]),
    ("mg.where(x > 0, mg.sqrt(x), 0.0)", [-1, 0, 4], [0, 0, 2], [0, 0, 0.25]),
    ("mg.where(x > 0, x * mg.log(x), 0.0)", [0, 1], [0, 0], [0, 1]),
    ("mg.where(x != 0, mg.sin(x) / x, 1.0)", [0], [1], [0]),
    ("mg.where(x < 9, mg.exp(x), x)", [0, 1000], [1, 1000], [1, 1]),
    ("mg.where([True, False], (x - [1, nan]) ** 2, 0.0)", [3, 3], [4, 0], [4, 0]),
    ("(x - [1, nan]) ** 2", [3, 3], [4, nan], [4, nan]),
    ("mg.softmax(x)", [1000, 1000, -1000], [0.5, 0.5, 0], [0, 0, 0]),
    ("mg.softmax(x)[0]", [0, 0, -inf], 0.5, [0.25, -0.25, 0]),
    ("mg.log_softmax(x)", [1000, 0], [0, -1000], [-1, 1]),
    ("mg.log_softmax(x)[1]", [1e8, 1e8, -inf], -LN2, [-0.5, 0.5, 0]),
    ("mg.logsumexp(x)", [1e8, 1e8], 1e8, [0.5, 0.5]),
    ("mg.logsumexp(x)", [-inf, -inf], -inf, [0, 0]),
    ("mg.logsumexp(x)", [], -inf, []),
    ("x.mean()", [], nan, []),
    ("mg.sigmoid(x)", [-1000, 0, 1000, -inf], [0, 0.5, 1, 0], [0, 0.25, 0, 0]),
    ("mg.softplus(x)", [-1000, 0, 1000, -40], [0, LN2, 1000, np.exp(-40)], [0, 0.5, 1, np.exp(-40)]),
    ("mg.elu(x)", [-inf, -1e-10, 1000], [-1, -1e-10, 1000], [0, 1, 1]),
    ("mg.silu(x)", [-inf, -1000, inf], [0, 0, inf], [0, 0, 1]),
    ("mg.gelu(x)", [-inf, -1e30, 1e30, inf], [0, 0, 1e30, inf], [0, 0, 1, 1]),
    ("mg.tanh(x)", [-inf, 1e-20, 1000], [-1, 1e-20, 1], [0, 1, 0]),
]


@pytest.mark.parametrize(("expression", "x", "value", "gradient"), EDGES, ids=[f"{e[0]} at {e[1]}" for e in EDGES])
def test_edge(expression, x, value, gradient, device):
    def f(x):
        return eval(expression, {"mg": mg, "nan": nan, "x": x})

    def both(x):
        return [f(x), mg.grad(lambda x: f(x).sum())(x)]

    if device in ("gpu", "standin") and any(0 < abs(number) < np.finfo("float32").tiny for number in x):
        pytest.skip("a GPU takes a subnormal float32 for zero")
    x = mg.tensor(x, dtype="float32", device=device)
    for results in (both(x), compiled(both, x)(x)):
        for found, expected in zip(results, (value, gradient), strict=True):
            np.testing.assert_allclose(np.asarray(found), np.float32(expected), rtol=1e-6, strict=True)


def test_second_derivatives_are_right_at_zeros(device):
    x = mg.tensor([2.0, 0.0, 3.0], device=device)
    assert mg.hessian(mg.prod)(x).tolist() == [[0, 3, 0], [3, 0, 2], [0, 2, 0]]
    assert np.diag(mg.hessian(lambda x: (x ** [2.0, 2.0, 1.0]).sum())(x)).tolist() == [2, 2, 0]
    masked = mg.hessian(lambda x: mg.where(x > 0, mg.log(x), 0).sum())(x)
    np.testing.assert_allclose(masked.numpy(), np.diag([-1 / 4, 0, -1 / 9]), rtol=1e-6)


@pytest.mark.parametrize(("shape", "axis"), [((2_000_000,), 0), ((500_000, 3), 0), ((3, 500_000), 1)])
def test_long_sums_stay_accurate(shape, axis, device):
    x = mg.full(shape, 0.1, device=device)
    np.testing.assert_allclose(x.mean(axis).numpy(), 0.1, rtol=1e-5)
    np.testing.assert_allclose(x.cumsum(axis).max(axis).numpy(), 0.1 * shape[axis], rtol=1e-5)


def test_long_gradient_sums_stay_accurate(learned):
    for spread in (lambda w: mg.broadcast_to(w, (500_000, 2)), lambda w: w[np.arange(1_000_000) % 2]):
        w = learned([1.0, 1.0])
        (spread(w) * 0.1).sum().backward()
        np.testing.assert_allclose(w.grad.numpy(), 50_000, rtol=1e-5)


@pytest.mark.parametrize("dtype", ["float32", "float64", "int8", "int64", "bool"])
@pytest.mark.parametrize("other", [0.0, -0.0, np.nan, [[1], [0], [3]]])
def test_where_keeps_every_bit_of_many_choices(dtype, other, device):
    generator = np.random.default_rng(0)
    condition = generator.random((3, 1000)) < 0.5
    with np.errstate(invalid="ignore"):
        a = generator.choice([-0.0, 2.5, -1.0, np.inf, np.nan], 2000).astype(dtype)[::2]
        b = np.array(other).astype(dtype)
    found = mg.where(*(mg.tensor(x, device=device) for x in (condition, a, b)))
    assert found.numpy().tobytes() == np.where(condition, a, b).tobytes()


@pytest.mark.parametrize(("m", "k", "n"), [(1, 1, 3), (3, 1, 1), (3, 1, 3), (1, 3, 3), (3, 3, 1), (1, 3, 1), (3, 3, 3)])
def test_zero_times_nan_is_nan_in_a_product_of_any_shape(m, k, n, device):
    for left, right in [(0, np.nan), (np.nan, 0)]:
        assert np.isnan((mg.full((m, k), left, device=device) @ mg.full((k, n), right, device=device)).numpy()).all()


@pytest.mark.parametrize("axis", [0, 1])
def test_equal_rows_have_equal_sums(axis):
    for size in range(30, 50):
        rows = np.tile(mg.random.normal(size).numpy(), (23, 1))
        assert len(set(mg.sum(rows if axis else rows.T.copy(), axis).tolist())) == 1


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_float_remainders_and_quotients_are_exactly_numpys(dtype):
    rng = np.random.default_rng(0)
    anything = np.frombuffer(rng.bytes(2 * 400 * np.dtype(dtype).itemsize), dtype).reshape(2, -1)
    special = [
        0.0,
        -0.0,
        1,
        -1,
        inf,
        -inf,
        nan,
        1.7,
        0.1,
        -0.1,
        2 * np.pi,
        1e22,
        np.finfo(dtype).max,
        np.finfo(dtype).smallest_subnormal * 3,
    ]
    pairs = np.reshape(np.meshgrid(special, special), (2, -1))
    with np.errstate(all="ignore"):
        a, b = np.hstack([anything, pairs, rng.normal(size=(2, 400)) * [[100], [1]]], dtype=dtype)
        expected = np.array([a % b, a // b])
    a, b = mg.tensor(a), mg.tensor(b)
    for found in ([(a % b).numpy(), (a // b).numpy()], compiled(lambda a, b: [a % b, a // b], a, b)(a, b)):
        np.testing.assert_array_equal(found, expected, strict=True)
        assert (np.signbit(found) == np.signbit(expected))[~np.isnan(expected)].all()

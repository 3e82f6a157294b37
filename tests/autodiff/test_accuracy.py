"""The composed functions over the whole range of floats, eager and compiled, against NumPy and SciPy in float64.

On the CPU alone, as a GPU takes subnormal numbers for zero.
"""

import sys

import numpy as np
import pytest
import scipy.special

import minigrad as mg
from tests.op_cases import FLOATS, NUMPY, compiled

ROUNDED = "tan arcsin arccos arctan sinh cosh arcsinh arccosh arctanh log2 log10 erf"
EXACT = "floor ceil trunc round sign signbit isnan isinf isfinite"


def floats(dtype, count=3000):
    """Every special value, all sizes, and many near the places where a formula changes or a result is small."""
    info, rng = np.finfo(dtype), np.random.default_rng(0)
    special = [0, info.smallest_subnormal, info.tiny / 2, info.tiny, info.tiny * 2, info.max, np.inf, 0.5, 1, 1.5, 2.5]
    special += [np.log(info.max) + 0.6, 1 / info.eps - 0.5, 1 / info.eps + 1, 0.5 - info.eps / 4]
    sizes = 2.0 ** rng.uniform(info.minexp - info.nmant, info.maxexp - 0.01, count)
    near = rng.choice([0, 1, 2], count) + rng.normal(size=count) * 2.0 ** rng.uniform(-info.nmant, 0, count)
    values = np.concatenate([special, sizes, near, rng.uniform(0, 3, count), rng.uniform(0, 30, count)])
    return np.concatenate([values, -values, [np.nan]]).astype(dtype)


def pairs(dtype):
    few = floats(dtype, 15)
    return [x.ravel() for x in np.meshgrid(few, few)]


def results(name, *arrays):
    tensors = [mg.tensor(x) for x in arrays]
    function = getattr(mg, name)
    return function(*tensors).numpy(), compiled(lambda *xs: [function(*xs)], *tensors)(*tensors)[0]


def assert_within(ulps, found, expected, floor=0):
    """With equal NaNs, infinities and signs of zero. An error is measured against at least `floor`."""
    info = np.finfo(found.dtype)
    with np.errstate(over="ignore"):
        expected = expected.astype(found.dtype)
    least = ulps * max(info.smallest_subnormal, floor * info.eps)
    np.testing.assert_allclose(found, expected, rtol=ulps * info.eps, atol=least)
    zeros = (expected == 0) & (found == 0)
    np.testing.assert_equal(np.signbit(found[zeros]), np.signbit(expected[zeros]))


@pytest.fixture(autouse=True)
def quiet():
    with np.errstate(all="ignore"):
        yield


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("name", [*ROUNDED.split(), "hypot", "arctan2"])
def test_it_is_right_to_a_few_units_in_the_last_place(name, dtype):
    arrays = pairs(dtype) if name in ("hypot", "arctan2") else [floats(dtype)]
    if name == "hypot" and sys.platform == "win32":  # NumPy calls Microsoft's, which overflows at the largest float32
        arrays = [np.where(abs(x) == np.finfo("float32").max, 1, x) for x in arrays]
    for found in results(name, *arrays):
        assert_within(4, found, getattr(NUMPY, name)(*[x.astype("float64") for x in arrays]))


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("name", [*EXACT.split(), "copysign", "nextafter"])
def test_it_is_exact(name, dtype):
    arrays = {"copysign": pairs(dtype), "nextafter": pairs(dtype)}.get(name, [floats(dtype)])
    if name == "nextafter":
        more = np.concatenate([floats(dtype), 2 ** np.arange(np.finfo(dtype).minexp, 100, dtype=dtype)])
        arrays = [np.concatenate([arrays[0], more, more]), np.concatenate([arrays[1], more * 0, more * np.inf])]
        arrays[1][np.isnan(arrays[1])] = np.nan
    for found in results(name, *arrays):
        expected = getattr(np, name)(*arrays)
        np.testing.assert_array_equal(found, expected, strict=True)
        np.testing.assert_equal(np.signbit(found[found == 0]), np.signbit(expected[found == 0]))


@pytest.mark.parametrize("dtype", FLOATS)
def test_logaddexp(dtype):
    for found in results("logaddexp", *pairs(dtype)):
        assert_within(4, found, np.logaddexp(*[x.astype("float64") for x in pairs(dtype)]), floor=0.5)


@pytest.mark.parametrize("dtype", FLOATS)
def test_lgamma_keeps_its_digits_near_its_zeros_at_1_and_2(dtype):
    x = floats(dtype)
    wide = x.astype("float64")
    expected = np.where(abs(wide) < 1e-300, -np.log(abs(wide)), NUMPY.lgamma(wide))
    for zero in (1, 2):  # SciPy's error is small there, but not beside the result
        k = np.arange(2, 40)
        taylor = [0, scipy.special.digamma(zero), *((-1) ** k * scipy.special.zeta(k, zero) / k)]
        expected = np.where(abs(wide - zero) < 0.3, np.polyval(taylor[::-1], wide - zero), expected)
    for found in results("lgamma", x):
        assert_within(16, found[~(x < 0)] + 0, expected[~(x < 0)] + 0)
        assert_within(16, found[x < 0], expected[x < 0], floor=4)


@pytest.mark.parametrize("order", range(4))
def test_the_derivatives_of_lgamma(order):
    x, function = np.array([-7.3, -0.5, 1e-9, 0.01, 0.7, 1, 2, 5.5, 40, 1e6, 1e30]), mg.lgamma
    for _ in range(order + 1):
        function = mg.grad(lambda x, inner=function: inner(x).sum())
    np.testing.assert_allclose(function(mg.tensor(x)), scipy.special.polygamma(order, x), rtol=1e-12)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("base", [2, 10])
def test_the_logarithm_of_a_power_is_whole(base, dtype):
    exponents = np.arange(0, int(np.log(np.finfo(dtype).max) / np.log(base)))
    for found in results(f"log{base}", np.array([float(base ** int(n)) for n in exponents], dtype)):
        np.testing.assert_array_equal(found, exponents)


@pytest.mark.parametrize(
    ("function", "point", "slope"),
    [
        (lambda p: mg.hypot(p[0], p[1]), [0, 0], [0, 0]),
        (lambda p: mg.hypot(p[0], p[1]), [3e30, -4e30], [0.6, -0.8]),
        (lambda p: mg.arctan2(p[0], p[1]), [0, 0], [0, 0]),
        (lambda p: mg.arctan2(p[0], p[1]), [0, -2], [-0.5, 0]),
        (lambda p: mg.arctan2(p[0], p[1]), [1e-30, 0], [0, -1e30]),
        (lambda p: mg.logaddexp(p[0], p[1]), [-np.inf, -np.inf], [0.5, 0.5]),
        (lambda p: mg.logaddexp(p[0], p[1]), [-np.inf, 1000], [0, 1]),
        (mg.arcsinh, [0, 1e30], [1, 1e-30]),
        (mg.arccosh, [1, 1e30], [np.inf, 1e-30]),
        (mg.arcsin, [0, -1], [1, np.inf]),
        (mg.sinh, [0], [1]),
        (mg.erf, [0, np.inf], [2 / np.sqrt(np.pi), 0]),
        (mg.cumprod, [2, 0, 3], [1, 8, 0]),
        (lambda x: mg.sort(x) * [1, 2, 3], [5, 5, 0], [2, 3, 1]),
        (lambda x: mg.interp(x, [0, 1, 2], [0, 3, 8]), [-1, 0, 1, 2, 3], [0, 3, 5, 5, 0]),
        (lambda x: mg.floor(x) + mg.round(x) + mg.sign(x), [0, 0.5], [0, 0]),
    ],
)
def test_the_gradient_at_an_awkward_point(function, point, slope, device):
    x = mg.tensor(np.float32(point), requires_grad=True, device=device)
    function(x).sum().backward()
    np.testing.assert_allclose(x.grad, slope, rtol=1e-6)

"""Our names beside the array API standard's, and NumPy's rules in the corners that the op table does not reach."""

import array_api_strict
import numpy as np
import pytest

import minigrad as mg
from tests.op_cases import NUMPY, assert_close, compiled

LEFT_OUT = {
    "the result's shape depends on the data": "nonzero unique_all unique_counts unique_inverse unique_values",
    "tensors hold no complex numbers": "complex64 complex128 fft imag",
    "a device is a string": "Device",
    "these are array-api-strict's own": "ArrayAPIStrictFlags get_array_api_strict_flags set_array_api_strict_flags "
    "reset_array_api_strict_flags",
}


def test_we_have_the_names_of_the_standard():
    missing = {name for name in array_api_strict.__all__ if name[0] != "_" and not hasattr(mg, name)}
    assert missing == set(" ".join(LEFT_OUT.values()).split())


def test_a_star_import_leaves_pythons_round_any_and_bool():
    names = {}
    exec("from minigrad import *", names)
    assert "arctan2" in names
    assert not {"all", "any", "bool", "pow", "round"} & set(names)


def test_dtypes_by_name():
    assert mg.ones(2, mg.int8).dtype == mg.int8
    assert mg.result_type(mg.int64, mg.ones(2), 2.5) == mg.float32
    assert mg.result_type(mg.uint8, "int8", 1) == mg.int16
    assert mg.finfo(mg.ones(2).dtype).eps == 2.0**-23


CORNERS = """
xp.sort(a[:0]); xp.sort(a[:, :0]); xp.argsort(a[:, :1]); xp.argsort(a[0, 0], None); xp.topk(a, 0)[1]; xp.topk(a, 4)[1]
xp.searchsorted(a[0, :0], a); xp.searchsorted(a[0], a[1, 1], sorter=xp.argsort(a[0])); xp.isin(a, a[:0], invert=True)
xp.take(a, np.zeros(0, int), 1); xp.take(a, -2); xp.take_along_axis(a, np.array([5, -1]), None)
xp.roll(a[:0], 2, 0); xp.roll(a, (1, 2), 1); xp.roll(a[0, 0], 1); xp.flip(a[:0]); xp.flip(a[0, 0])
xp.tile(a[0, 0], 3); xp.tile(a, (0, 2)); xp.tile(a, ()); xp.repeat(a, 0, 1); xp.repeat(a[0, 0], 2)
xp.repeat(a, [2], -1); xp.split(a, [3, 1, 9], 1)[2]; xp.split(a[:0], 2)[1]
xp.meshgrid(a[0])[0]; xp.meshgrid(a[0], a[:, 0], a, indexing="ij")[1]
xp.tril(a, 2**40); xp.triu(a, -9); xp.tril(a[:0]); xp.diag(a, 9); xp.diag(a, -9); xp.diag(a[0, :0], 2); xp.trace(a[:0])
xp.diagonal(a, -2); xp.diagonal(a[:, :0]); xp.outer(a[0, 0], a); xp.vecdot(a, a[:, 0], axis=0)
xp.tensordot(a, a, 0); xp.tensordot(a, a); xp.tensordot(a, a.T, 1); xp.tensordot(a, a.T, ([1, 0], [0, 1]))
xp.tensordot(a[:0], a[:0], (0, 0)); xp.tensordot(a[:1], a[:1], (0, 0))
xp.einsum("ba", a); xp.einsum("ij->", a); xp.einsum(",ij", a[0, 0], a); xp.einsum("ii", a[:, :3]); xp.einsum("Ba", a)
xp.einsum("ij,ij,ij->j", a, a[:1], a[:, :1]); xp.einsum("ij,kj", a[:, :0], a[:, :0]); xp.einsum("i,j", a[0], a[1])
xp.einsum("iii->i", a.reshape(2, 2, 3)[..., :2]); xp.einsum(a, [0, 1], a, [2, 1], [2, 0]); xp.einsum(a, [..., 30])
xp.einsum("...i, ...i -> ...", a[:, None], a); xp.einsum("ij,kj,kl,ml", a, a, a, a)
xp.diff(a, 0, prepend=1); xp.diff(a, 9); xp.cumprod(a[0, 0]); xp.cumsum(a[0, 0]); xp.cumprod(a[:0], 0)
xp.cumulative_sum(a[:, :0], axis=1, include_initial=True); xp.cumulative_prod(a[0, 0]); xp.count_nonzero(a[:0], axis=0)
xp.round(a * 25, -1); xp.round(a, 3); xp.sign(a[:0]); xp.full_like(a, 2.5); xp.ones_like(a, "int8")
xp.asarray(a, "bool")
"""


@pytest.mark.parametrize("expression", [part.strip() for part in CORNERS.strip().replace("\n", ";").split(";")])
def test_a_corner_is_as_in_numpy(expression, device):
    def function(a):
        return [eval(expression, {"xp": mg, "np": np, "a": a})]

    for dtype in ("float64", "int32"):
        array = np.array([[3, -1, 2, 2], [0, 5, -4, 1], [2, 2, 7, -3]], dtype)
        expected, x = eval(expression, {"xp": NUMPY, "np": np, "a": array}), mg.tensor(array, device=device)
        assert_close(function(x)[0], expected)
    assert_close(compiled(function, x)(x)[0], expected)


@pytest.mark.parametrize("size", [31, 300])
@pytest.mark.parametrize("dtype", ["float32", "int64", "bool"])
def test_long_lines_sort_stably(size, dtype, device):
    rng = np.random.default_rng(size)
    special = [np.nan, np.inf, -np.inf, -0.0] if dtype == "float32" else [2**63 - 1, -(2**63), 0, 0]
    array = rng.choice(np.array([*special, *range(-9, 9)], dtype), (3, size))

    def orders(x):
        largest = [mg.topk(x, 3).indices, mg.topk(x.T, size // 2, 0).indices]
        return [mg.argsort(x), mg.argsort(x[0], descending=True), *largest, mg.isin(x, x[0, 5:])]

    x, falling = mg.tensor(array, device=device), NUMPY.argsort(array, descending=True)
    for found in orders(x), compiled(orders, x)(x):
        expected = [np.argsort(array, stable=True), falling[0], falling[:, :3], falling[:, : size // 2].T]
        expected.append(np.isin(array, array[0, 5:]))
        np.testing.assert_equal([np.asarray(y) for y in found], expected)


@pytest.mark.parametrize("dtype", ["int8", "int64", "uint64"])
def test_integers_stay_exact(dtype, device):
    limits = np.iinfo(dtype)
    values, places = np.array([limits.min, limits.max, limits.max // 3, 5], dtype), np.arange(70, dtype=dtype)[:, None]
    x = mg.tensor(values, device=device)
    np.testing.assert_array_equal(x << places, values << places, strict=True)
    ids = [0, 1, 0, 0]
    np.testing.assert_array_equal(mg.segment_sum(x, ids, 2), NUMPY.segment_sum(values, ids, 2), strict=True)


def test_interp_has_gradients_at_its_points_too(device):
    tensors = [mg.tensor(np.array(x), device=device) for x in ([-1, 0.3, 1.2, 9], [0, 1, 2.5], [1, -2.0, 4])]
    assert mg.gradcheck(lambda *xs: (mg.interp(*xs) ** 2).sum(), *tensors, order=2)
    for points in ([1.0], [0.0, 1, 1, 2], [0.0, 1, 1]):  # one alone, and jumps
        x, heights = np.array([-np.inf, 0.5, 1, 1.5, np.inf]), np.arange(1.0, len(points) + 1)
        assert_close(mg.interp(mg.tensor(x, device=device), points, heights), np.interp(x, points, heights))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("one_hot([0, 3], 3)", "ids from 0 to 2, not 3"),
        ("one_hot([0.0], 3)", "integers as indices"),
        ("segment_sum(a, [0, -1], 2)", "ids from 0 to 1, not -1"),
        ("segment_sum(a, [0, 1, 1], 2)", "an id for each row"),
        ("take(a, [True, False])", "integers as indices"),
        ("take_along_axis(a, [0, 1], 1)", "as many axes"),
        ("take_along_axis(a, [[0], [3]], 1)", "index 3 is out of range"),
        ("topk(a, 4)", "k from 0 to 3"),
        ("split(a, 2, 1)", "no 2 equal parts"),
        ("interp(a, [1, 0], [0, 1])", "xp must rise"),
        ("einsum('ij,jk', a, a)", "'j' in 'ij,jk' has the sizes 3 and 2"),
        ("einsum('ijk', a)", "does not fit a tensor of 2 axes"),
        ("einsum('ij->k', a)", "after the arrow"),
        ("einsum('ij,j', a)", r"for 2 operand\(s\), not 1"),
        ("tensordot(a, a, 1)", "do not match"),
        ("hypot(a, a.T)", "hypot: shapes .* do not broadcast"),
        ("cumulative_sum(a)", "give an axis"),
        ("moveaxis(a, (0, 0), (0, 1))", "repeated"),
    ],
)
def test_an_error_names_its_cause(call, message):
    with pytest.raises((ValueError, IndexError), match=message):
        eval(f"mg.{call}", {"mg": mg, "a": mg.ones((2, 3))})

"""The one table of op cases, and the means to run any function of tensors compiled.

A case is an expression in `a`, `b`, `c` and `xp`, which is minigrad in one evaluation and NumPy in the other.
"""

import math
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np
import scipy.linalg
import scipy.special

import minigrad as mg
from minigrad.staging.trace import Trace
from minigrad.staging.tracer import Tracer

FLOATS = ("float32", "float64")
NUMBERS = (*FLOATS, "int32", "int64")
EVERY = (*NUMBERS, "bool")
WIDE = ("float64",)  # enough for an op that only moves values about
EDGES = (0.0, -0.0, 1.0, -1.0, 2.0, np.inf, -np.inf, np.nan)


def _sigmoid(x):
    return 1 / (1 + np.exp(-x))


def _log_softmax(x, axis=-1):
    x = x - x.max(axis, keepdims=True)
    return x - np.log(np.exp(x).sum(axis, keepdims=True))


def _gated(x, gate):
    return np.where(x == -np.inf, 0, x * gate)


def _descending(x, axis=-1):
    ranks = np.unique(x, return_inverse=True)[1].reshape(x.shape)
    return np.argsort(-ranks, axis, stable=True)


def _topk(x, k, axis=-1):
    indices = _descending(x, axis).take(range(k), axis)
    return np.take_along_axis(x, indices, axis), indices


def _segment_sum(values, ids, count):
    return np.stack([values[np.equal(ids, k)].sum(0) for k in range(count)])


NUMPY = SimpleNamespace(
    **vars(np),
    sigmoid=_sigmoid,
    relu=lambda x: np.maximum(x, 0),
    leaky_relu=lambda x, slope=0.01: np.where(x > 0, x, slope * x),
    elu=lambda x, alpha=1: np.where(x > 0, x, alpha * np.expm1(x)),
    gelu=lambda x: _gated(x, np.vectorize(math.erfc, otypes=[x.dtype])(-x / math.sqrt(2)) / 2),
    silu=lambda x: _gated(x, _sigmoid(x)),
    softplus=lambda x: np.logaddexp(x, 0),
    softmax=lambda x, axis=-1: np.exp(_log_softmax(x, axis)),
    log_softmax=_log_softmax,
    logsumexp=np.logaddexp.reduce,
    norm=np.linalg.norm,
    one_hot=lambda ids, count: np.eye(count, dtype="float32")[ids],
    segment_sum=_segment_sum,
    topk=_topk,
    slice_at=lambda x, start, length, axis: x.take(start + np.arange(length), axis),
    erf=scipy.special.erf,
    lgamma=lambda x: np.where(np.isinf(x), np.inf, scipy.special.gammaln(x)),
)
NUMPY.linalg = SimpleNamespace(**vars(np.linalg), solve_triangular=scipy.linalg.solve_triangular)
NUMPY.argsort = lambda x, axis=-1, descending=False: (
    _descending(x, axis) if descending else np.argsort(x, axis, stable=True)
)


@dataclass(frozen=True)
class Case:
    expression: str
    shapes: tuple = ((3, 5),)
    dtypes: tuple = FLOATS
    positive: str = ""  # the names of operands that must be above zero
    extremes: bool = True  # whether it is also tried on zeros, infinities and NaN

    def __str__(self):
        return f"{self.expression} at {self.shapes}".replace(" ", "")

    def __call__(self, *operands, xp=mg):
        return eval(self.expression, {"xp": xp, "np": np}, dict(zip("abc", operands, strict=False)))

    def samples(self, dtype):
        """Operands in the domain. The floats are distinct and well away from kinks, so differences are reliable."""
        rng, arrays = np.random.default_rng(0), []
        for place, shape in enumerate(self.shapes):
            size = math.prod(shape)
            values = 0.3 + (rng.permutation(size) + 0.137 * (place + 1)) * 2.1 / max(size, 1)
            if "abc"[place] not in self.positive:
                values *= rng.choice([-1, 1], size)
            values = values if dtype in FLOATS else values > 0 if dtype == "bool" else np.rint(values * 3).astype(int)
            arrays.append(values.astype(dtype).reshape(shape))
        return arrays

    def edges(self, dtype):
        """Several sets of float operands with ties, zeros, infinities and NaN, from a few to all."""
        rng = np.random.default_rng(1)
        for share in (0.1, 0.2, 0.5, 1, 1, 1, 1, 1) * self.extremes:
            yield [
                np.where(rng.random(x.shape) < share, rng.choice(EDGES, x.shape), x).astype(dtype)
                for x in self.samples(dtype)
            ]

    def value_and_gradients(self, *tensors):
        """The value and, if it is a float, the gradient of a weighted sum of it at each float operand."""
        value = self(*tensors)
        if value.dtype.kind != "f" or tensors[0].dtype.kind != "f":
            return [value]
        weights = np.cos(np.arange(value.size)).reshape(value.shape)

        def total(x, place):
            return (self(*tensors[:place], x, *tensors[place + 1 :]) * weights).sum()

        return [value, *(mg.grad(total)(x, place) for place, x in enumerate(tensors))]


def cases(*expressions, **settings):
    return [Case(expression, **settings) for expression in expressions]


PAIR, CUBE = ((3, 1, 4), (2, 4)), ((2, 3, 4),)
CASES = [
    *cases("-a", "abs(a)", "a ** 2", "a ** 3", "2 * a - 1", "xp.clip(a, -1, 2)", dtypes=NUMBERS),
    *cases("xp.exp(a)", "xp.expm1(a)", "xp.sin(a)", "xp.cos(a)", "xp.tanh(a)", "1 / a", "a ** -2", "2.5 ** a"),
    *cases("xp.log(a)", "xp.log1p(a)", "xp.sqrt(a)", "a ** 0.5", "a ** 1.7", positive="a"),
    *cases("xp.sigmoid(a)", "xp.relu(a)", "xp.leaky_relu(a, 0.2)", "xp.elu(a, 1.5)"),
    *cases("xp.gelu(a)", "xp.silu(a)", "xp.softplus(a)"),
    *cases("a + b", "a * b", "xp.maximum(a, b)", "xp.minimum(a, b)", shapes=PAIR, dtypes=EVERY),
    *cases("a == b", "a != b", "a < b", "a >= b", "xp.where(a > b, a, b)", shapes=PAIR, dtypes=EVERY),
    *cases("a - b", "a / b", "a // b", "a % b", shapes=PAIR, dtypes=NUMBERS),
    *cases("a * b + a", shapes=((), ())),
    *cases("a ** b", shapes=PAIR, dtypes=NUMBERS, positive="ab"),
    *cases("a & b", "a | b", "a ^ ~b", shapes=PAIR, dtypes=("bool", "int32", "uint8")),
    *cases("a >> b", shapes=PAIR, dtypes=("int64", "uint32"), positive="ab"),
    *cases("xp.clip(a, b, c)", shapes=((3, 4), (4,), (3, 1)), positive="c"),
    *cases("a.astype('float64')", "a.astype('bool')", dtypes=EVERY),
    *cases("xp.where(abs(a) < 9, a * 3, 0).astype('int32')"),
    *cases("a << b", shapes=PAIR, dtypes=("int64", "uint8"), positive="ab"),
    *cases("xp.logical_and(a, b) ^ xp.logical_or(a, b > 1)", shapes=PAIR, dtypes=("float32", "bool")),
    *cases("xp.logical_xor(a, xp.logical_not(b))", shapes=PAIR, dtypes=("float32", "bool")),
    *cases("xp.stack([xp.isnan(a), xp.isinf(a), xp.isfinite(a), xp.signbit(a)])", dtypes=("float32", "int32")),
    *cases("xp.stack([xp.floor(a), xp.ceil(a), xp.trunc(a), xp.round(a), xp.sign(a)])", dtypes=NUMBERS),
    *cases("a.round(1)", "xp.square(a) + xp.reciprocal(a)"),
    *cases("xp.copysign(a, b)", "xp.nextafter(a, b)", "xp.logaddexp(a, b)", shapes=PAIR),
    *cases("xp.hypot(a, b)", "xp.arctan2(a, b)", shapes=PAIR),
    *cases("xp.tan(a / 2)", "xp.arcsin(a / 3)", "xp.arccos(a / 3)", "xp.arctan(a)", "xp.sinh(a)", "xp.cosh(a)"),
    *cases("xp.arcsinh(a)", "xp.arctanh(a / 3)", "xp.erf(a)", "xp.lgamma(a)"),
    *cases("xp.log2(a)", "xp.log10(a)", "xp.arccosh(a + 1)", "xp.lgamma(a * 6)", positive="a"),
    # Reductions
    *cases("a.sum()", "a.max(axis=1)", "a.argmax(axis=-1)", "a.cumsum(axis=1)", shapes=CUBE, dtypes=EVERY),
    *cases("a.any(axis=0)", "a.all(axis=(0, 2))", "a.prod(axis=1)", shapes=CUBE, dtypes=EVERY),
    *cases("a.mean(axis=(0, -1))", "a.min()", shapes=CUBE, dtypes=NUMBERS),
    *cases("a.sum(axis=(0, 2), keepdims=True)", "a.sum(axis=())", "a.min(axis=0, keepdims=True)", shapes=CUBE),
    *cases("a.var(axis=1)", "a.std(axis=0, ddof=1, keepdims=True)", "a.std()", "a.prod()", "a.cumsum()"),
    *cases("a.argmin()", "a.argmax(keepdims=True)", "xp.logsumexp(a, axis=1)", "xp.logsumexp(a, 0, keepdims=True)"),
    *cases("xp.norm(a)", "xp.norm(a, axis=0)", "xp.norm(a, 1, 1)", "xp.norm(a, 3, 1)", "xp.norm(a, np.inf, 0)"),
    *cases("xp.softmax(a)", "xp.softmax(a, 0)", "xp.log_softmax(a)", "xp.log_softmax(a, 0)"),
    *cases("a.sum(axis=0)", "a.sum(axis=1)", "a.prod(axis=0)", "a.max(axis=1)", "a.cumsum(axis=0)", shapes=((0, 3),)),
    *cases("a.sum()", "a.max()", "a.var()", "a.argmax()", shapes=((),)),
    *cases("xp.count_nonzero(a, axis=1)", "a.cumprod(axis=1)", dtypes=("float64", "bool")),
    *cases("xp.diff(a, 2)", dtypes=("float64", "bool")),
    *cases("xp.diff(a, axis=0, prepend=1, append=a[:2])", "xp.var(a, correction=1.5)", dtypes=WIDE),
    *cases("xp.cumulative_sum(a, axis=0, include_initial=True)", dtypes=WIDE),
    *cases("xp.cumulative_prod(a[0], include_initial=True)", dtypes=WIDE),
    # Products
    *(
        Case("a @ b", shapes)
        for shapes in [
            ((4,), (4,)),
            ((4,), (2, 4, 3)),
            ((2, 3, 4), (4,)),
            ((2, 3, 4), (4, 2)),
            ((3, 4), (2, 4, 1)),
            ((2, 1, 2, 3), (3, 3, 2)),
            ((3, 0), (0, 2)),
            ((0, 3), (3, 2)),
        ]
    ),
    *cases("a @ b", shapes=((3, 4), (4, 5)), dtypes=EVERY),
    *cases("a.T @ a", "a @ a.T"),
    *cases("xp.outer(a, b)", "xp.vecdot(a, b)", "xp.tensordot(a, b, ([2], [1]))", shapes=PAIR, dtypes=WIDE),
    *cases("xp.einsum('bij,bkj->kbi', a, b)", shapes=((2, 3, 4), (2, 2, 4)), dtypes=("float32", "float64", "int32")),
    *cases("xp.einsum('i...i,...j,kj', a, b, c)", shapes=((2, 3, 2), (1, 4), (2, 4)), dtypes=WIDE),
    # Shapes
    *cases("a.reshape(4, -1)", "a.transpose(1, -1, 0).flatten()", "a.T", "a[:1].squeeze()", shapes=CUBE),
    *cases("xp.broadcast_to(a, (2, 3, 2, 4))", shapes=((3, 1, 4),)),
    *cases("xp.concatenate([a, b, a], axis=-1)", shapes=((2, 3), (2, 1)), dtypes=EVERY),
    *cases("xp.concatenate([a, b])", "xp.concatenate([a, b], axis=None)", shapes=((2, 3), (0, 3))),
    *cases("xp.stack([a, b], axis=1)", "xp.stack([a, b, a], axis=-1)", shapes=((2, 3), (2, 3))),
    *cases("xp.pad(a, 1)", "xp.pad(a, ((0, 2), (1, 0)), constant_values=(7, 8))"),
    *cases("xp.pad(a, (4, 1), 'reflect')", "xp.pad(a, 1, 'edge')", "xp.pad(a, 2, 'wrap')"),
    # Indexing
    *cases("a[1]", "a[::-1, 1:, ::3]", "a[..., None, -1]", "a[:, 2:1]", "a[:, :, 3:0:-2]", shapes=CUBE),
    *cases("a[[1, 1, -2]]", shapes=CUBE, dtypes=EVERY),
    *cases("a[[0, 1], :, [[3], [0]]]", "a[:, [2, 2], 1]", "a[:, [True, False, True]]", "a[[]]", shapes=CUBE),
    *cases("a[np.arange(3), a.argmax(axis=1)]"),
    *cases("xp.take(a, [[4, -1, 4]], axis=1)", "xp.take(a, [7, 0])", dtypes=WIDE),
    *cases("xp.take_along_axis(a, np.array([[[2, -1, 0, 2]], [[1, 1, 0, 0]]]), 1)", shapes=CUBE, dtypes=WIDE),
    *cases("xp.take_along_axis(a[:1], np.array([[4, 0], [-1, 4]]), -1)", dtypes=WIDE),
    *cases("xp.slice_at(a, a[0, :3].argmax(), 2, 1)", dtypes=WIDE),
    *cases("xp.one_hot(a.argmax(axis=1), 6)", dtypes=("int32",)),
    *cases("xp.segment_sum(a, [3, 0, 3], 4)", dtypes=EVERY),
    *cases("xp.segment_sum(a, [[0, 1, 1], [1, 2, 0]], 3)", shapes=CUBE, dtypes=WIDE),
    # Rearranging
    *cases("xp.expand_dims(xp.moveaxis(a, (0, 2), (1, 0)), (0, -1))", shapes=CUBE, dtypes=WIDE),
    *cases("xp.flip(xp.matrix_transpose(xp.swapaxes(a, 0, -1)), (0, 2))", shapes=CUBE, dtypes=WIDE),
    *cases("xp.roll(a, (1, -7), (0, 1))", "xp.roll(a, 4)", "xp.tile(a, (2, 1, 2))", "xp.tile(a, 2)", dtypes=WIDE),
    *cases("xp.repeat(a, 2)", "xp.repeat(a, [2, 0, 1], 0)", "xp.split(a, [1, -1], 1)[1]", dtypes=WIDE),
    *cases("xp.split(a, 3)[2] * xp.unstack(a, axis=0)[1]", dtypes=WIDE),
    *cases("xp.stack(xp.meshgrid(a, b))", shapes=((3,), (2,)), dtypes=WIDE),
    *cases("xp.stack(xp.broadcast_arrays(a, b))", shapes=PAIR, dtypes=WIDE),
    # Triangles and diagonals
    *cases("xp.tril(a)", shapes=CUBE, dtypes=("float32", "float64", "bool")),
    *cases("xp.triu(a, 1)", "xp.tril(a[0], -2)", "xp.diag(a, -1)", "xp.diag(a[0], 1) + xp.diag(a[1], -1)", dtypes=WIDE),
    *cases("xp.diagonal(a, 1, 2, 0)", "xp.trace(a, 1, 1, 2)", shapes=CUBE, dtypes=WIDE),
    *cases("a * xp.eye(3, 5, 1, device=a.device)", dtypes=WIDE),
    # Linear algebra
    *cases("xp.linalg.solve(a, b)", shapes=((2, 3, 3), (3,)), extremes=False),
    *cases("xp.linalg.solve_triangular(a, b, lower=True)", shapes=((3, 3), (3,)), dtypes=WIDE, extremes=False),
    *cases("xp.linalg.inv(a)", shapes=((3, 3),), dtypes=WIDE, extremes=False),
    *cases("xp.linalg.det(a)", shapes=((3, 3),), extremes=False),
    *cases("xp.linalg.slogdet(a)[1]", "xp.linalg.cholesky(a @ a.mT)", shapes=((2, 3, 3),), dtypes=WIDE, extremes=False),
    # Sorting and searching
    *cases("xp.argsort(a)", "xp.argsort(a, 0, descending=True)", dtypes=EVERY),
    *cases("xp.sort(a, 1)", "xp.sort(a, None)", "xp.topk(a, 2)[0]", "xp.topk(a, 2, 1)[1]", shapes=CUBE),
    *cases("xp.argsort(a)", shapes=((260,),), dtypes=("float32",)),
    *cases("xp.searchsorted(xp.sort(a), b)", "xp.searchsorted(xp.sort(a), b, 'right')", shapes=((7,), (3, 5))),
    *cases("xp.isin(a, xp.concatenate([b, a[0]]))", shapes=((3, 5), (4,)), dtypes=("float32", "int64")),
    *cases("xp.interp(a, np.float64([-2, -1.5, 0, 2]), np.float64([1, 3, -2, 0]), right=7)", dtypes=WIDE),
]
TYPED_CASES = [(case, dtype) for case in CASES for dtype in case.dtypes]


def assert_close(found, expected):
    """Equal shapes, dtypes, NaNs and infinities; and for floats, equal to rounding."""
    found, expected = np.asarray(found), np.asarray(expected)
    tolerance = 64 * np.finfo(expected.dtype).eps if expected.dtype.kind == "f" else 0
    scale = np.abs(expected[np.isfinite(expected)]).max(initial=1)
    np.testing.assert_allclose(found, expected, rtol=0, atol=tolerance * scale, strict=True)


def trace(function, *examples):
    """The trace of a function from tensors like these to a list of tensors."""
    with Tracer() as tracer:
        return tracer.finish(function(*[tracer.argument(x) for x in examples]))


def compiled(function, *examples, build=Trace.compile):
    """The same function compiled, by `build` if given. It returns NumPy arrays."""
    recorded = trace(function, *examples)
    recorded.graph.check()
    executable = build(recorded)
    return lambda *tensors: [np.array(recorded.backend.to_numpy(y)) for y in executable(*(x.array for x in tensors))]


def assert_case_compiles(case, dtype, device="cpu", build=Trace.compile):
    """One program for the value and the gradients gives the eager results, at ordinary and at extreme operands."""
    operand_sets = [case.samples(dtype), *(case.edges(dtype) if dtype in FLOATS else ())]
    tensor_sets = [[mg.tensor(x, device=device) for x in operands] for operands in operand_sets]
    program = compiled(case.value_and_gradients, *tensor_sets[0], build=build)
    for tensors in tensor_sets:
        for found, expected in zip(program(*tensors), case.value_and_gradients(*tensors), strict=True):
            assert_close(found, expected)

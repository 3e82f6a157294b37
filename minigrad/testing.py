"""The conformance suite for backends. It needs no test framework."""

import itertools
import warnings
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

import minigrad as mg
from minigrad.autodiff.mode import using
from minigrad.autodiff.random import Streams
from minigrad.backends import Backend, get_backend
from minigrad.ir.primitives import PRIMITIVES

FLOATS = ("float32", "float64")
INTEGERS = ("int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64")
DTYPES = (*FLOATS, *INTEGERS, "bool")
SHAPES = ((), (0, 3), (2, 3, 4))
TOLERANCES = {"float32": 1e-5, "float64": 1e-11}
EXTREMES = (np.nan, np.inf, -np.inf, 0, 1e-10, -1, 1, 2, 0.5, 800, -800)


def _sum(x: np.ndarray, axes: tuple[int, ...], keepdims: bool) -> np.ndarray:
    return x.sum(axes, "float64" if x.dtype.kind == "f" else None, keepdims=keepdims).astype(x.dtype)


def _scatter_add(x: np.ndarray, rows: np.ndarray, size: int) -> np.ndarray:
    sums = np.zeros((size, *x.shape[1:]), x.dtype)
    np.add.at(sums, rows, x)
    return sums


#: What a primitive means, where that is not simply NumPy's function of the same name.
MEANINGS: dict[str, Callable[..., Any]] = {
    "chain": lambda a, b: np.where((a == 0) | (b == 0), 0, a * b),
    "sum": _sum,
    "max": lambda x, axes, keepdims: x.max(axes, keepdims=keepdims),
    "min": lambda x, axes, keepdims: x.min(axes, keepdims=keepdims),
    "slice": lambda x, ranges: x[np.ix_(*ranges)],
    "concat": lambda *arguments: np.concat(arguments[:-1], axis=arguments[-1]),
    "take": lambda x, rows: x[rows],
    "scatter_add": _scatter_add,
    "arange": lambda size, dtype: np.arange(size, dtype=dtype),
}

#: Functions of a (3, 3) tensor with entries between 0.5 and 1.5. Together they use every gradient rule.
DIFFERENTIABLE: dict[str, Callable[[mg.Tensor], mg.Tensor]] = {
    **{name: getattr(mg, name) for name in ("sqrt", "exp", "expm1", "log", "log1p", "sin", "cos", "tanh")},
    **{name: partial(getattr(mg, name), axis=1) for name in ("sum", "max", "min", "softmax", "logsumexp")},
    "negative": lambda x: -x,
    "abs": lambda x: abs(x - 1),
    "add": lambda x: x + x[0],
    "subtract": lambda x: x - x[0],
    "multiply": lambda x: x * x[0],
    "divide": lambda x: x / x[0],
    "pow": lambda x: x ** x[0],
    "maximum": lambda x: mg.maximum(x, 1),
    "minimum": lambda x: mg.minimum(x, 1),
    "relu": lambda x: mg.relu(x - 1),
    "sigmoid": mg.sigmoid,
    "where": lambda x: mg.where(x > 1, mg.sqrt(x - 1), x),
    "matmul": lambda x: x @ x,
    "reshape": lambda x: x.reshape(-1),
    "permute_dims": lambda x: x.T,
    "broadcast_to": lambda x: mg.broadcast_to(x, (2, 3, 3)),
    "slice": lambda x: x[::-2, 1:],
    "concat": lambda x: mg.concatenate([x, 2 * x], axis=1),
    "take": lambda x: x[[2, 0, 2]],
}


def check_backend(device: str) -> None:
    """Check every primitive, dtype and gradient of a device against NumPy, and a short training run.

    Raises an `AssertionError` with a line for each check that fails.

    >>> mg.testing.check_backend("cpu")
    """
    backend = get_backend(device)
    checks = {
        "transfer": partial(_check_transfer, backend),
        **{name: partial(_check_primitive, backend, name) for name in PRIMITIVES},
        "require": partial(_check_require, backend),
        **{f"gradient of {name}": partial(_check_gradient, device, f) for name, f in DIFFERENTIABLE.items()},
        "training": partial(_check_training, device),
    }
    failures = []
    for name, check in checks.items():
        try:
            with warnings.catch_warnings(action="error", category=RuntimeWarning):  # NaN is a value, not a warning
                check()
        except Exception as error:
            what = " ".join([*getattr(error, "__notes__", []), f"{type(error).__name__}: {error}"])
            failures.append(f"  {name}: {' '.join(what.split())}")
    if failures:
        raise AssertionError("\n".join([f"{device!r} fails {len(failures)} of {len(checks)} checks:", *failures]))


def _compare(result: np.ndarray, expected: np.ndarray, tolerance: float | None = None) -> None:
    if (result.shape, result.dtype) != (expected.shape, expected.dtype):
        raise AssertionError(f"got {result.dtype} {result.shape}, not {expected.dtype} {expected.shape}")
    if expected.dtype.kind == "f":
        tolerance = tolerance or TOLERANCES[expected.dtype.name]
        wrong = ~np.isclose(result, expected, tolerance, tolerance, equal_nan=True)
    else:
        wrong = result != expected
    if wrong.any():
        raise AssertionError(f"got {result[wrong][0]}, not {expected[wrong][0]}")


def _sample(generator: np.random.Generator, dtype: str, *shape: int) -> np.ndarray:
    """Floats near zero, or integers from their whole range, so that sums and products wrap round."""
    if dtype in FLOATS:
        return np.asarray(generator.uniform(-3, 3, shape), dtype)
    low, high = (0, 1) if dtype == "bool" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return np.asarray(generator.integers(low, high, shape, np.dtype(dtype), endpoint=True))


def _cases(primitive: str, dtype: str) -> Sequence[tuple[Any, ...]]:
    """Arguments for a primitive, with NumPy arrays where it takes arrays."""
    sample = partial(_sample, np.random.default_rng(0), dtype)
    x, rows, no_rows = sample(2, 3, 4), np.array([1, 0, 1, 1], "int64"), np.array([], "int64")
    edges = np.array(EXTREMES if dtype in FLOATS else (0, 1, 2, 7), dtype)
    match primitive:
        case "bitwise_right_shift":
            return [(x, np.array([0, 1, 3, 7], dtype))]
        case "floor_divide":
            return [(x, np.array([1, 2, -3, 7]).astype(dtype))]
        case "where":
            return [(_sample(np.random.default_rng(1), "bool", 3, 1), x, sample(*shape)) for shape in ((), (4,))]
        case "astype":  # a float that the other dtype cannot hold is left undefined
            return [(abs(x) if dtype in FLOATS else x, np.dtype(other)) for other in DTYPES]
        case "sum" | "max" | "min":
            empty_and_long = [(sample(0, 3), (0,), False), (np.full((20_000, 2), 0.1).astype(dtype), (0,), False)]
            sums = empty_and_long if primitive == "sum" else []
            axes = itertools.product([x], [(), (1,), (0, 2), (0, 1, 2)], [False, True])
            return [*axes, *sums, (sample(), (), False), (np.stack([edges, edges[::-1]]), (0,), False)]
        case "matmul":
            pairs = [((3, 4), (4, 5)), ((3, 0), (0, 2)), ((2, 1, 3, 4), (5, 4, 1))]
            return [(sample(*left), sample(*right)) for left, right in pairs]
        case "reshape":
            return [(x, (4, 6)), (sample(1, 1), ()), (sample(0, 3), (3, 0))]
        case "permute_dims":
            return [(x, (1, 2, 0))]
        case "broadcast_to":
            return [(sample(3, 1), (2, 3, 4)), (sample(), (0, 2))]
        case "slice":
            return [(x, (range(1, 2), range(2, -1, -1), range(1, 4, 2))), (x, (range(2), range(0), range(3, 0, -2)))]
        case "concat":
            return [(x, sample(1, 3, 4), 0), (x, sample(2, 0, 4), sample(2, 2, 4), 1)]
        case "take":
            return [(x, rows), (sample(2), rows), (x, no_rows)]
        case "scatter_add":
            return [(sample(4, 2, 3), rows, 3), (sample(4), rows, 2), (sample(0, 3), no_rows, 2)]
        case "full":
            return [(shape, sample().item(), np.dtype(dtype)) for shape in SHAPES]
        case "arange":
            return [(size, np.dtype(dtype)) for size in (0, 5)]
        case _ if PRIMITIVES[primitive].arrays == 1:
            return [(edges,), *((sample(*shape),) for shape in SHAPES)]
    return [(edges[:, None], edges), (x, sample(3, 1)), *((sample(*shape), sample()) for shape in SHAPES)]


def _check_transfer(backend: Backend) -> None:
    for dtype, shape in itertools.product(DTYPES, SHAPES):
        x = _sample(np.random.default_rng(0), dtype, *shape)
        _compare(backend.to_numpy(backend.from_numpy(x.copy())), x, tolerance=np.finfo(float).tiny)
        if shape and shape[0]:  # `mg.data.batches` cuts rows straight from the array
            _compare(backend.to_numpy(backend.from_numpy(x.copy())[1:2, ...]), x[1:2])


def _check_primitive(backend: Backend, primitive: str) -> None:
    meaning = MEANINGS.get(primitive) or getattr(np, primitive)
    dtypes = [dtype for dtype in DTYPES if np.dtype(dtype).kind in PRIMITIVES[primitive].takes]
    for arguments in (case for dtype in dtypes for case in _cases(primitive, dtype)):
        with np.errstate(all="ignore"):
            expected = np.asarray(meaning(*arguments))
        arrays = [x for x in arguments if isinstance(x, np.ndarray)]
        settings = arguments[len(arrays) :]
        try:
            moved = [backend.from_numpy(x.copy()) for x in arrays]
            _compare(backend.to_numpy(getattr(backend, primitive)(*moved, *settings)), expected)
            for x, original in zip(moved, arrays, strict=True):
                if not np.array_equal(backend.to_numpy(x), original, equal_nan=True):
                    raise AssertionError("an argument was changed")
        except Exception as error:
            error.add_note(f"on {', '.join([*(f'{x.dtype} {x.shape}' for x in arrays), *map(str, settings)])}:")
            raise


def _check_require(backend: Backend) -> None:
    values = backend.from_numpy(np.array([5, 6, 7]))
    backend.require(backend.from_numpy(np.array([True, True, True])), values, LookupError)
    with np.testing.assert_raises_regex(LookupError, "^6$"):
        backend.require(backend.from_numpy(np.array([True, False, False])), values, LookupError)


def _check_gradient(device: str, function: Callable[[mg.Tensor], mg.Tensor]) -> None:
    """Against central differences of the function on NumPy, in float64."""

    def scalar(x: mg.Tensor) -> mg.Tensor:
        y = function(x)
        return (y * np.linspace(1, 2, y.size).reshape(y.shape)).sum()

    x, size = np.random.default_rng(0).uniform(0.5, 1.5, (3, 3)), 1e-6
    steps = size * np.eye(x.size).reshape(-1, *x.shape)
    rises = [scalar(mg.tensor(x + step)).item() - scalar(mg.tensor(x - step)).item() for step in steps]
    expected = np.reshape(rises, x.shape) / (2 * size)
    for dtype, tolerance in (("float32", 1e-4), ("float64", 1e-6)):
        gradient = mg.grad(scalar)(mg.tensor(x, dtype=dtype, device=device))
        _compare(gradient.numpy(), expected.astype(dtype), tolerance)


def _train(device: str) -> np.ndarray:
    generator = np.random.default_rng(0)
    x = generator.normal(size=(40, 4)).astype("float32")
    with using(streams=Streams(0)):  # the same weights on each device, and the caller's seed is left alone
        model = mg.nn.Sequential(mg.nn.Dense(4, 8, "tanh"), mg.nn.Dropout(0.1), mg.nn.Dense(8, 3)).to(device)
        optimizer = mg.optim.Adam(model.parameters(), lr=0.03)
        y, loss = x[:, :3].argmax(axis=1), mg.losses.cross_entropy
        history = mg.fit(model, x, y, loss=loss, optimizer=optimizer, epochs=5, batch_size=16, verbose=False)
    return np.array(history["loss"])


def _check_training(device: str) -> None:
    losses = _train(device)
    _compare(losses, _train("cpu"), tolerance=1e-3)
    if not losses[-1] < losses[0]:
        raise AssertionError(f"the loss went from {losses[0]} to {losses[-1]}")

"""Single ops and linear algebra, on small and large float32 inputs, beside JAX and PyTorch."""

import math
import time
from collections.abc import Callable
from functools import partial
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from benchmarks.harness import Options, isolated, print_head, print_row, stopwatch, verdict

SECONDS = 0.05  # for which each call is repeated


class Row(NamedTuple):
    """An expression in `xp` and the arrays of `operands`."""

    expression: str
    shape: tuple[int, ...]
    goal: float | None = None


ELEMENTWISE = "tan arcsin arctan sinh cosh arcsinh arctanh log2 erf lgamma floor round sign isnan"
OTHERS = [
    *(f"xp.{name}(x, y)" for name in ("arctan2", "hypot", "logaddexp", "copysign", "nextafter")),
    *("xp.tril(x)", "xp.roll(x, 3, 1)", "xp.tile(x, (1, 2))", "xp.repeat(x, 2, 1)", "xp.diff(x)", "xp.trace(x)"),
    *("xp.cumsum(x, 1)", "xp.cumprod(1 + x / 10, 1)", "xp.einsum('ij,ik->jk', x, y)", "xp.vecdot(x, y)"),
    *("xp.take_along_axis(x, ids, 1)", "xp.one_hot(ids[:, 0], 50)", "xp.segment_sum(x, ids[:, 0], x.shape[1])"),
    *("xp.sort(x)", "xp.argsort(x)", "xp.argsort(x.reshape(-1))", "xp.topk(x, 3)[1]"),
    *("xp.searchsorted(knots, x)", "xp.interp(x, knots, y[0])", "xp.isin(ids, ids[0, :5])"),
    *("integers(key, x.shape)", "bernoulli(key, x)", "categorical(key, x)"),
]
OPS = [
    Row(expression, shape)
    for expression in [*(f"xp.{name}(x)" for name in ELEMENTWISE.split()), *OTHERS]
    for shape in ((32, 10), (500, 500))
]
LINALG = [
    Row("gradient(by_cholesky)(p)", (100, 100), 1),
    Row("gradient(by_solve)(p)", (100, 100), 1),
    *(Row("xp.linalg.solve(a, b)", (10_000, size, size), 3) for size in (2, 3, 4, 8)),
    *(Row(f"xp.linalg.{call}", (10_000, 3, 3), 3) for call in ("cholesky(a)", "inv(a)", "det(a)")),
    *(
        Row(f"xp.linalg.{call}", (size, size))
        for call in ("solve(a, b)", "solve_triangular(a, b)", "cholesky(a)", "inv(a)", "slogdet(a)[1]")
        for size in (4, 100)
    ),
]


def operands(shape: tuple[int, ...]) -> dict[str, np.ndarray]:
    rng = np.random.default_rng(0)
    x, y = rng.random((2, *shape), "float32")
    times = np.linspace(0, 10, shape[-1], dtype="float32")
    return {
        "x": x,
        "y": y,
        "ids": rng.integers(0, min(shape[-1], 50), shape),
        "knots": times / 10,
        "a": x @ x.mT + np.eye(shape[-2], dtype="float32"),
        "b": y[..., :1].copy(),
        "p": np.float32([0.5, 1, 0.1]),
        "key": np.uint32([0, 1]),  # for JAX's random numbers
        "times": times,
        "identity": np.eye(shape[-1], dtype="float32"),
    }


def gaussian_process(xp: Any, times: Any, identity: Any) -> dict[str, Callable[[Any], Any]]:
    """Twice its negative log likelihood, but for a constant, in the two usual ways."""
    heights = xp.sin(times)[:, None]

    def covariance(p: Any) -> Any:
        return p[1] * xp.exp(-p[0] * (times[:, None] - times) ** 2) + p[2] * identity

    def by_cholesky(p: Any) -> Any:
        factor = xp.linalg.cholesky(covariance(p))
        white = xp.linalg.solve_triangular(factor, heights, lower=True)
        return (white * white).sum() + 2 * xp.log(xp.diag(factor)).sum()

    def by_solve(p: Any) -> Any:
        matrix = covariance(p)
        return (heights * xp.linalg.solve(matrix, heights)).sum() + xp.linalg.slogdet(matrix)[1]

    return {"by_cholesky": by_cholesky, "by_solve": by_solve}


def _extended(module: Any, **functions: Any) -> SimpleNamespace:
    """A library's module, with some more functions under minigrad's names."""
    return SimpleNamespace(**vars(module) | functions)


class Library(NamedTuple):
    names: dict[str, Any]  #: those that expressions use
    convert: Callable[[np.ndarray], Any]
    prepare: Callable[..., Any] = lambda function: function  #: makes a function ready to be timed


def _minigrad(compiled: bool) -> Library:
    import minigrad as mg

    names = {
        "xp": mg,
        "gradient": mg.grad,
        "integers": lambda key, shape: mg.random.integers(shape, 0, 10),
        "bernoulli": lambda key, p: mg.random.bernoulli(p=p),
        "categorical": lambda key, logits: mg.random.categorical(logits),
    }
    return Library(names, mg.tensor, mg.jit) if compiled else Library(names, mg.tensor)


def _jax() -> Library:
    import jax
    import jax.numpy as jnp

    def prepare(function: Callable[..., Any]) -> Callable[..., Any]:
        compiled = jax.jit(function)
        return lambda *arrays: compiled(*arrays).block_until_ready()

    more = {"erf": jax.lax.erf, "lgamma": jax.lax.lgamma, "topk": jax.lax.top_k, "one_hot": jax.nn.one_hot}
    linalg = _extended(jnp.linalg, solve_triangular=jax.scipy.linalg.solve_triangular)
    names = {
        "xp": _extended(jnp, linalg=linalg, segment_sum=jax.ops.segment_sum, **more),
        "gradient": jax.grad,
        "integers": partial(jax.random.randint, minval=0, maxval=10),
        "bernoulli": jax.random.bernoulli,
        "categorical": jax.random.categorical,
    }
    return Library(names, jnp.asarray, prepare)


def _numpy() -> Library:
    import scipy

    rng, linalg = np.random.default_rng(), _extended(np.linalg, solve_triangular=scipy.linalg.solve_triangular)
    names = {
        "xp": _extended(np, linalg=linalg, erf=scipy.special.erf, lgamma=scipy.special.gammaln),
        "integers": lambda key, shape: rng.integers(0, 10, shape),
        "bernoulli": lambda key, p: rng.random(p.shape) < p,
    }
    return Library(names, np.asarray)


def _torch() -> Library:
    import torch

    def solve_triangular(a: Any, b: Any, lower: bool = False) -> Any:
        return torch.linalg.solve_triangular(a, b, upper=not lower)

    xp = _extended(
        torch,
        linalg=_extended(torch.linalg, solve_triangular=solve_triangular),
        vecdot=torch.linalg.vecdot,
        repeat=torch.repeat_interleave,
        take_along_axis=torch.take_along_dim,
        one_hot=torch.nn.functional.one_hot,
        segment_sum=lambda x, ids, count: x.new_zeros(count, x.shape[1]).index_add_(0, ids, x),
    )
    names = {
        "xp": xp,
        "gradient": torch.func.grad,
        "integers": lambda key, shape: torch.randint(10, shape),
        "bernoulli": lambda key, p: torch.bernoulli(p),
        "categorical": lambda key, logits: torch.multinomial(logits.softmax(-1), 1),
    }
    return Library(names, torch.from_numpy)


LIBRARIES = {
    "eager": partial(_minigrad, False),
    "NumPy": _numpy,
    "PyTorch": _torch,
    "compiled": partial(_minigrad, True),
    "JAX": _jax,
}


def measure(name: str, rows: list[Row]) -> list[tuple[float, float]]:
    """For each row, the seconds of the first calls and of the best later one. NaN if the library has no such op."""
    names, convert, prepare = LIBRARIES[name]()
    found = []
    for row in rows:
        arrays = {key: convert(array) for key, array in operands(row.shape).items()}
        scope = names | gaussian_process(names["xp"], arrays["times"], arrays["identity"])
        used = [key for key in compile(row.expression, "", "eval").co_names if key in arrays]
        function = prepare(eval(f"lambda {', '.join(used)}: {row.expression}", scope))
        call = partial(function, *[arrays[key] for key in used])
        try:
            first = sum(stopwatch(call)[0] for _ in range(2))
        except (AttributeError, NameError):
            if name in ("eager", "compiled", "JAX"):
                raise
            found.append((math.nan, math.nan))
            continue
        end, best = time.perf_counter() + SECONDS, min(stopwatch(call)[0] for _ in range(3))
        while time.perf_counter() < end:
            best = min(best, stopwatch(call)[0])
        found.append((first, best))
    return found


def print_table(title: str, rows: list[Row]) -> None:
    timings = {name: isolated("benchmarks.ops:measure", name, rows) for name in LIBRARIES}
    print_head(f"{title}, in microseconds", ["", "shape", *LIBRARIES, "JAX over compiled", "goal", "compile s"])
    for place, row in enumerate(rows):
        best = {name: timings[name][place][1] * 1e6 for name in LIBRARIES}
        cells = ["" if math.isnan(cost) else cost for cost in best.values()]
        ratio, compiling = best["JAX"] / best["compiled"], timings["compiled"][place][0]
        label = row.expression.replace("xp.", "")
        print_row(f"`{label}`", str(row.shape), *cells, *verdict(ratio, row.goal), f"{compiling:.2f}")


def ops(options: Options) -> None:
    print_table("Single ops on the CPU", OPS)


def linalg(options: Options) -> None:
    print_table("Linear algebra on the CPU", LINALG)

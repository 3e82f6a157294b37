"""Whether compiled code gave what eager code gives, to rounding.

No fixed tolerance can say: Adam turns a gradient of 1e-9 into a whole step, and rounding may put an activation on
either side of relu's kink. So if a result is not close, eager code runs again with its operands shaken a little.
The result agrees if that moves the eager one about as far.
"""

import random
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from minigrad.backends import Array, Backend
from minigrad.ir.graph import Graph
from minigrad.ir.primitives import PRIMITIVES

CLOSE = 128  # units in the last place, over a whole array
SHAKE = 32  # likewise, for each operand
MARGIN = 8
ROUNDING = [name for name, primitive in PRIMITIVES.items() if primitive.rounds]


def eager_results(graph: Graph, backend: Any, inputs: Sequence[Array]) -> list[np.ndarray] | None:
    """The outputs and then the updates, or None if a check fails. They are on the host, to leave the device room."""
    checks = [check._replace(error=_CheckFailed) for check in graph.checks]
    with suppress(_CheckFailed):
        outputs, updates = replace(graph, checks=checks).interpret(backend, inputs)
        return [backend.to_numpy(x) for x in (*outputs, *updates)]
    return None


class _CheckFailed(Exception):
    pass


class _Shaken:
    """A backend whose float operands are each moved a little, unless they are whole numbers."""

    def __init__(self, backend: Backend, seed: int, sign: int) -> None:
        self.backend, self.random, self.sign = backend, random.Random(seed), sign

    def __getattr__(self, primitive: str) -> Callable[..., Array]:
        run = getattr(self.backend, primitive)
        return (lambda *arguments: run(*map(self._shake, arguments))) if primitive in ROUNDING else run

    def _shake(self, x: Any) -> Any:
        if not hasattr(x, "dtype") or x.dtype.kind != "f":
            return x
        xp = self.backend.xp
        angles = xp.multiply(xp.arange(1, x.size + 1, dtype=x.dtype), self.random.uniform(1, 2))
        noise = xp.multiply(xp.reshape(xp.sin(angles), x.shape), self.sign * SHAKE * float(np.finfo(x.dtype).eps))
        return xp.where(xp.equal(x, xp.floor(x)), x, xp.add(x, xp.multiply(x, noise)))


def _distance(a: np.ndarray, b: np.ndarray) -> float:
    differ = (a != b) & ((a == a) | (b == b))
    if a.dtype.kind != "f":
        return int(differ.sum())
    with np.errstate(all="ignore"):
        return float(np.nan_to_num(np.linalg.norm(a[differ].astype(float) - b[differ]), nan=np.inf, posinf=np.inf))


def _is_close(found: np.ndarray, expected: np.ndarray) -> bool:
    if expected.dtype.kind != "f":
        return np.array_equal(found, expected)
    info = np.finfo(expected.dtype)
    size = _distance(np.nan_to_num(expected, posinf=0, neginf=0), np.zeros_like(expected))
    return _distance(found, expected) <= CLOSE * (float(info.eps) * size + float(info.tiny) * expected.size)


def agrees(
    graph: Graph, backend: Backend, inputs: Sequence[Array], found: list[np.ndarray], expected: list[np.ndarray]
) -> bool:
    """Whether the results that were `found` are the `expected` ones of `eager_results`, as nearly as they can be."""
    pairs = zip(found, expected, strict=True)
    doubtful = {i: _distance(*pair) for i, pair in enumerate(pairs) if not _is_close(*pair)}
    for seed, sign in ((0, 1), (0, -1), (1, 1), (1, -1), (2, 1), (2, -1)):
        if doubtful and (shaken := eager_results(graph, _Shaken(backend, seed, sign), inputs)):
            doubtful = {
                i: distance for i, distance in doubtful.items() if distance > MARGIN * _distance(shaken[i], expected[i])
            }
    return not doubtful

"""How a kernel's work is dealt out to threads, chosen by a rough count of cycles."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

from minigrad.backends import Shape
from minigrad.compiler.passes.tiling import instructions
from minigrad.compiler.program import Kernel, View

WARP = 32
RESIDENT_WARPS = 16  # on one multiprocessor
TILES = (1, 2, 4)  # the results that a thread may sum at once, along each of the last two kept axes
LOADS_IN_FLIGHT = 32  # loops are unrolled until a thread has about so many, or so many instructions
UNROLLED_INSTRUCTIONS = 400
NEAR, FAR = 40, 300  # cycles that a load takes from the multiprocessor's own memory, and from the shared cache


class ThreadMapping(NamedTuple):
    """A team of neighbouring threads sums a tile of results. They take turns along one reduced axis.

    A tile's results lie far apart, so that neighbouring teams still read neighbouring memory.
    """

    kernel: Kernel
    team: int
    tile: Shape  #: the results along each kept axis
    axis: int = 0  #: along which they take turns

    @property
    def gaps(self) -> list[int]:
        """The distance from one result of a tile to the next, along each kept axis."""
        return [size // results for size, results in zip(self.kernel.shape, self.tile, strict=False)]

    @property
    def counts(self) -> list[int]:
        """The teams along each kept axis. Where the tile does not divide an axis, some results are summed twice."""
        return [size // results + size % results for size, results in zip(self.kernel.shape, self.tile, strict=False)]

    @property
    def threads(self) -> int:
        """In whole warps, as every thread of a warp must take part in a shuffle."""
        return math.ceil(math.prod(self.counts) * self.team / WARP) * WARP

    @property
    def unroll(self) -> int:
        inner = self.kernel.inner
        loads, size = sum(map(self._loads, inner.loads.values())), instructions(inner.nodes) * math.prod(self.tile)
        return max(min(LOADS_IN_FLIGHT // (loads or 1), UNROLLED_INSTRUCTIONS // (size or 1), 16), 1)

    def _loads(self, view: View) -> int:
        return math.prod([results for results, stride in zip(self.tile, view.strides, strict=False) if stride])

    def cycles(self, processors: int, latency: int) -> tuple[float, float]:
        """The cycles that a multiprocessor spends computing this kernel, and those that it spends waiting."""
        kernel, results = self.kernel, math.prod(self.tile)

        def lines(view: View, along: int) -> int:
            return _lines(self.team, along, view.strides[kernel.kept - 1] if kernel.kept else 0)

        endings, size = math.ceil(results / self.team), instructions(kernel.outer.nodes) + 10
        touched = sum(lines(view, 0) for view in (*kernel.outer.loads.values(), *kernel.stores.values()))
        busy = endings * (size / 4 + touched)
        waiting = endings * (latency + 3.0 * size)
        if is_sequential(kernel):
            size = math.prod(kernel.shape[kernel.kept :]) * instructions(kernel.inner.nodes)
            busy, waiting = busy + size / 4, waiting + 3.0 * size
        elif kernel.reductions:
            extent, halvings = kernel.shape[self.axis], self.team.bit_length() - 1
            turns, others = math.ceil(extent / self.team), math.prod(kernel.shape[kernel.kept :]) // extent
            size = results * (instructions(kernel.inner.nodes) - 2 * bool(kernel.factors))
            touched = sum(lines(v, v.strides[self.axis]) * self._loads(v) for v in kernel.inner.loads.values())
            busy += others * turns * (size / 4 + touched) + halvings * results
            waiting += others * (math.ceil(turns / self.unroll) * latency + turns * max(size, 4)) + halvings * 30
        warps = math.ceil(self.threads / WARP / processors)
        return busy * warps, waiting * math.ceil(warps / RESIDENT_WARPS)


@functools.lru_cache(maxsize=1024)
def _lines(team: int, along: int, across: int) -> int:
    """The cache lines that a warp touches at once, given the strides within a team and from team to team."""
    return len({(lane % team * along + lane // team * across) // 32 for lane in range(WARP)})


def is_sequential(kernel: Kernel) -> bool:
    """Whether one thread does all of an item in order: a recurrence, or a scatter in a loop, which was not cut up."""
    return kernel.kind == "recurrence" or (kernel.kind == "scatter" and bool(kernel.reductions))


def _options(kernel: Kernel) -> list[ThreadMapping]:
    if is_sequential(kernel):
        return [ThreadMapping(kernel, 1, (1,) * kernel.kept)]
    longest = max(kernel.shape[kernel.kept :], default=1)
    long = [axis for axis in range(kernel.kept, len(kernel.shape)) if 4 * kernel.shape[axis] >= min(longest, WARP)]
    teams = [(team, axis) for axis in long for team in (1, 2, 4, 8, 16, WARP) if team <= kernel.shape[axis]] or [(1, 0)]
    tiled = range(kernel.kept)[-2:] if kernel.factors else ()
    sizes = [[n for n in TILES if n <= kernel.shape[axis]] if axis in tiled else [1] for axis in range(kernel.kept)]
    return [ThreadMapping(kernel, team, tile, axis) for team, axis in teams for tile in itertools.product(*sizes)]


def choose(kernels: Sequence[Kernel], processors: int, latency: int) -> tuple[float, list[ThreadMapping]]:
    """The cycles that some independent kernels take together, and the mapping of each."""
    best = [min(_options(kernel), key=lambda option: sum(option.cycles(processors, latency))) for kernel in kernels]
    cycles = [mapping.cycles(processors, latency) for mapping in best]
    return sum(busy for busy, _ in cycles) + max((waiting for _, waiting in cycles), default=0), best

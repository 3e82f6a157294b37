"""One model trained by several processes, over MPI: `mpiexec -n 2 python train.py`.

`rank` is this process's number, from 0, and `size` is how many there are. Without `mpiexec` there is one.
"""

import functools
import inspect
from types import SimpleNamespace
from typing import Any

from minigrad import launcher
from minigrad.distributed.ranks import Ranks
from minigrad.distributed.world import joined
from minigrad.training.evaluate import evaluate as _evaluate
from minigrad.training.evaluate import evaluate_on as _evaluate_on
from minigrad.training.fit import fit as _fit
from minigrad.training.fit import fit_on as _fit_on
from minigrad.training.history import History, Logs

rank: int
size: int

if launcher.launched() > 1:
    joined()  # at once, so that the others notice if this process ends


def __getattr__(name: str) -> int:
    if name in ("rank", "size"):
        return getattr(joined(), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def share(rows: Any) -> Any:
    """This rank's part of an array, frame or list: `rows[rank::size]`. Of a tuple or table, its part of each member."""
    if isinstance(rows, tuple):
        return tuple(map(share, rows))
    if isinstance(rows, dict):
        return {name: share(column) for name, column in rows.items()}
    return rows[joined().rank :: joined().size]


@functools.wraps(_fit, assigned=())
def fit(*arguments: Any, **options: Any) -> History:
    """`mg.fit` on all ranks at once. Each passes its own share of the rows, of any length; or all pass all rows.

    `batch_size` counts the rows of a step on all ranks together. Every rank starts from rank 0's weights, ends with
    the same weights, and gets the same `History`. Only rank 0 shows progress and runs callbacks that write files.
    """
    world = joined()
    if world.size == 1:
        return _fit(*arguments, **options)
    with world.together("mg.distributed.fit"):
        world.require_alike("fit's settings", {name: options.get(name) for name in ("epochs", "batch_size", "shuffle")})
        if world.rank:
            options["verbose"] = False
        return _fit_on(Ranks(world), _by_name(_fit, arguments, options))


@functools.wraps(_evaluate, assigned=())
def evaluate(*arguments: Any, **options: Any) -> Logs:
    """`mg.evaluate` on all ranks at once: each gets the means over the rows of all."""
    world = joined()
    if world.size == 1:
        return _evaluate(*arguments, **options)
    with world.together("mg.distributed.evaluate"):
        return _evaluate_on(Ranks(world), _by_name(_evaluate, arguments, options))


def _by_name(function: Any, arguments: Any, options: Any) -> SimpleNamespace:
    """Each argument of a call under its name, defaults included."""
    call = inspect.signature(function).bind(*arguments, **options)
    call.apply_defaults()
    return SimpleNamespace(**call.arguments)

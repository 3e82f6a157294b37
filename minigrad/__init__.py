"""Train small neural networks, fast."""

import importlib as _importlib
from typing import TYPE_CHECKING as _TYPE_CHECKING
from typing import Any as _Any

from numpy import bool as bool

from minigrad import data as data
from minigrad import hints as _hints
from minigrad import launcher as _launcher
from minigrad import losses as losses
from minigrad import metrics as metrics
from minigrad import nn as nn
from minigrad import optim as optim
from minigrad.autodiff import *  # noqa: F403
from minigrad.autodiff import linalg as linalg
from minigrad.autodiff import random as random
from minigrad.autodiff.ops.arithmetic import power as pow  # noqa: F401
from minigrad.autodiff.ops.reductions import all as all
from minigrad.autodiff.ops.reductions import any as any
from minigrad.autodiff.ops.rounding import round as round
from minigrad.compiler.threads import get_num_threads as get_num_threads
from minigrad.compiler.threads import set_num_threads as set_num_threads
from minigrad.staging.jit import jit as jit
from minigrad.staging.refusal import EagerWarning as EagerWarning
from minigrad.training.evaluate import evaluate as evaluate
from minigrad.training.fit import fit as fit
from minigrad.training.history import History as History
from minigrad.training.predict import predict as predict

if _TYPE_CHECKING:
    from minigrad import callbacks as callbacks
    from minigrad.storage import load as load
    from minigrad.storage import load_encoder as load_encoder
    from minigrad.storage import save as save

__version__ = "0.1.0"

if _launcher.launched() > 1:  # or the other processes would wait for ever for one that fails early
    _launcher.end_job_on_error()

_hints.explain_mistakes()

_MODULES_ON_USE = ("callbacks", "distributed", "export", "sklearn", "tabular", "testing")
_FROM_STORAGE = ("load", "load_encoder", "save")
_BUILT_IN = ("all", "any", "bool", "pow", "round")  # `import *` leaves Python's own in place

__all__ = [*(name for name in globals() if name[0] != "_" and name not in _BUILT_IN), "callbacks", *_FROM_STORAGE]


def __getattr__(name: str) -> _Any:
    """What many programs never need is imported on first use."""
    if name in _MODULES_ON_USE:
        return _importlib.import_module(f"minigrad.{name}")
    if name in _FROM_STORAGE:
        return getattr(_importlib.import_module("minigrad.storage"), name)
    _hints.no_attribute("module 'minigrad'", name)


def __dir__() -> list[str]:
    return [*globals(), "callbacks", *_FROM_STORAGE]

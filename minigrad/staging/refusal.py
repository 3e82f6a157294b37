"""Saying why code cannot be compiled, and which line is the cause."""

import os
import sys
import warnings
from types import FrameType

import numpy as np

PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep
_LIBRARIES = (PACKAGE, os.path.dirname(np.__file__) + os.sep)


class EagerWarning(UserWarning):
    """Code that was to be compiled runs eagerly instead: the result is the same, but it takes longer."""


class Untraceable(Exception):
    """No trace of this function could be right, so it must run eagerly."""

    def __init__(self, cause: str, file: str = "", line: int = 0) -> None:
        super().__init__(f"{cause} ({file}, line {line})" if file else cause)


def outside_frame() -> tuple[FrameType, int]:
    """The innermost frame that is neither minigrad's nor NumPy's, and its `stacklevel` from the caller."""
    frame, level = sys._getframe(1), 1
    while frame.f_back and frame.f_code.co_filename.startswith(_LIBRARIES):
        frame, level = frame.f_back, level + 1
    return frame, level


def warn_eager(error: Untraceable, what: str) -> None:
    """Say that `what` runs eagerly, and why."""
    warnings.warn(f"{what} runs eagerly, because {error}", EagerWarning, stacklevel=outside_frame()[1])

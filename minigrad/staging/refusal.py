"""Saying why code cannot be compiled, and which line is the cause."""

import sys
import warnings
from types import FrameType

from minigrad.nn.reading import origin_of_file


class EagerWarning(UserWarning):
    """Code that was to be compiled runs eagerly instead: the result is the same, but it takes longer."""


class Untraceable(Exception):
    """No trace of this function could be right, so it must run eagerly."""

    def __init__(self, cause: str, file: str = "", line: int = 0, is_expected: bool = False) -> None:
        super().__init__(f"{cause} ({file}, line {line})" if file else cause)
        self.is_expected = is_expected  #: true on a device with no compiler target, where no warning is due
        self.line = line


def outside_frame() -> tuple[FrameType, int]:
    """The innermost frame of the user's own code, and its `stacklevel` from the caller."""
    frame, level = sys._getframe(1), 1
    while frame.f_back and origin_of_file(frame.f_code.co_filename) != "user":
        frame, level = frame.f_back, level + 1
    return frame, level


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Give a warning that points at the user's own line."""
    warnings.warn(message, category, stacklevel=outside_frame()[1])


def warn_eager(error: Untraceable, what: str) -> None:
    """Say that `what` runs eagerly, and why."""
    warn(f"{what} runs eagerly, because {error}", EagerWarning)

"""Noticing that a trace is unrolling a long Python loop, which `mg.scan` would compile far sooner."""

import dis
import sys
import warnings
from collections import Counter
from types import FrameType

from minigrad.staging.refusal import outside_frame

OPS_BETWEEN_LOOKS = 1000
LOOKS = 3  # a loop is long if it is found running so many times


class UnrollingWatch:
    """For one trace. The tracer counts its `ops`, and has it `look` now and then."""

    def __init__(self) -> None:
        self.ops = 0
        self.caller = id(outside_frame()[0])  # from that frame outwards, nothing is traced
        self.seen: Counter[tuple[str, int]] = Counter()
        self.has_warned = False

    def look(self) -> None:
        frame: FrameType | None = sys._getframe()
        level = 1
        while frame and id(frame) != self.caller and not self.has_warned:
            file, package = frame.f_code.co_filename, frame.f_globals.get("__name__", "").partition(".")[0]
            if package != "minigrad" and (line := _loop_line(frame)):
                self.seen[file, line] += 1
                if self.seen[file, line] == LOOKS:
                    self.has_warned = True
                    warnings.warn(
                        f"the Python loop at line {line} is unrolled into thousands of ops, which is slow to compile; "
                        "mg.scan compiles a loop's body once",
                        stacklevel=level,
                    )
            frame, level = frame.f_back, level + 1


def _loop_line(frame: FrameType) -> int | None:
    """The first line of the outermost loop that a frame is in, if it is in one."""
    instructions = list(dis.get_instructions(frame.f_code))
    starts = [x.argval for x in instructions if "JUMP_BACKWARD" in x.opname and x.argval <= frame.f_lasti <= x.offset]
    return next((line for start, end, line in frame.f_code.co_lines() if starts and start <= min(starts) < end), None)

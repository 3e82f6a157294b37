"""Who asks for a tensor's values. Python calls `__float__` alike for `float(x)` and `math.exp(x)`, and so on."""

import dis
import functools
import inspect
import itertools
from collections.abc import Iterator
from types import CodeType, FrameType
from typing import Any, TypeAlias

Step: TypeAlias = tuple[str, Any]  # an instruction's name and argument
Expression: TypeAlias = list[Step]

_NAME_LOADS = ("LOAD_NAME", "LOAD_GLOBAL", "LOAD_FAST", "LOAD_DEREF")
_CALL_STEPS = ("PUSH_NULL", "KW_NAMES", "PRECALL", "EXTENDED_ARG")
_LIST_MAKERS = ("BUILD_LIST", "BUILD_TUPLE", "MAKE_FUNCTION")  # the last begins a comprehension in Python 3.11


def module_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))


def package_of(frame: FrameType) -> str:
    return module_of(frame).partition(".")[0]


def current_call(frame: FrameType) -> tuple[Any, Any]:
    """The function that a frame is calling, and its first argument. None stands for what is not simply named."""
    function, argument = _expressions(frame.f_code, frame.f_lasti)
    return _look_up(function, frame), _look_up(argument, frame)


@functools.lru_cache(maxsize=256)
def _expressions(code: CodeType, offset: int) -> tuple[Expression, Expression]:
    """The instructions of the first two parts of what runs at `offset`, found by their places in the source."""
    line, end_line, column, end_column = list(code.co_positions())[offset // 2]
    by_start: dict[Any, Expression] = {}
    for start, step in _steps(code, offset):
        if column is not None and (line, column) <= start < (end_line, end_column):
            by_start.setdefault(start, []).append(step)
    parts = [by_start[start] for start in sorted(by_start)] + [[], []]
    return parts[0], parts[1]


def _steps(code: CodeType, offset: int) -> Iterator[tuple[Any, Step]]:
    """Each step before `offset` that is part of an expression, with the line and column at which that begins."""
    for instruction, following in itertools.pairwise(dis.get_instructions(code)):
        name, argument, place = instruction.opname, instruction.argval, instruction.positions
        is_of_call = name in _CALL_STEPS or following.opname == "CALL_KW"  # which has just loaded the keywords' names
        if instruction.offset >= offset or is_of_call or not place or None in place:
            continue
        if "_LOAD_FAST" in name:  # from Python 3.13, two steps in one; the second has no place of its own
            later = following.positions
            if following.opname in ("PUSH_NULL", "LOAD_ATTR") and later and None not in later:
                yield (later.lineno, later.col_offset), ("LOAD_FAST", argument[1])
            argument = argument[0]
        yield (place.lineno, place.col_offset), (name, argument)


def _look_up(expression: Expression, frame: FrameType) -> Any:
    """The value of a constant, a name or an attribute; an empty list for any list. No code is run."""
    value = None
    for name, argument in expression:
        if name.startswith(_NAME_LOADS):
            value = frame.f_locals.get(argument, frame.f_globals.get(argument))
        elif name in ("LOAD_ATTR", "LOAD_METHOD") and value is not None:
            value = inspect.getattr_static(value, argument, None)
        elif name in _LIST_MAKERS:
            return []
        else:
            value = argument if name == "LOAD_CONST" else None
    return value

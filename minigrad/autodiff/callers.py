"""Who asks for a tensor's values. Python calls `__float__` alike for `float(x)` and `math.exp(x)`, and so on."""

import dis
import functools
import inspect
from types import CodeType, FrameType
from typing import Any, TypeAlias

Expression: TypeAlias = list[dis.Instruction]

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
    for instruction in dis.get_instructions(code):
        place = instruction.positions
        if instruction.offset < offset and instruction.opname not in _CALL_STEPS and place and None not in place:
            start = place.lineno, place.col_offset
            if column is not None and (line, column) <= start < (end_line, end_column):
                by_start.setdefault(start, []).append(instruction)
    parts = [by_start[start] for start in sorted(by_start)] + [[], []]
    return parts[0], parts[1]


def _look_up(expression: Expression, frame: FrameType) -> Any:
    """The value of a constant, a name or an attribute; an empty list for any list. No code is run."""
    value = None
    for instruction in expression:
        if instruction.opname.startswith(_NAME_LOADS):
            value = frame.f_locals.get(instruction.argval, frame.f_globals.get(instruction.argval))
        elif instruction.opname in ("LOAD_ATTR", "LOAD_METHOD") and value is not None:
            value = inspect.getattr_static(value, instruction.argval, None)
        elif instruction.opname in _LIST_MAKERS:
            return []
        else:
            value = instruction.argval if instruction.opname == "LOAD_CONST" else None
    return value

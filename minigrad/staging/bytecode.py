"""Following Python code as it runs under a trace, one instruction ahead, to tell a `Watch` what it will read and write.

Python shows a trace function each instruction but not the values that it works on. So each frame gets a copy of its
stack here, holding the values that can be worked out without running code. Any instruction that is not understood
uses its operands. minigrad's own frames are not followed.
"""

from __future__ import annotations

import dis
import functools
import gc
import operator
import os
import sys
import weakref
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from types import BuiltinFunctionType, CodeType, FrameType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any, NamedTuple, NoReturn

import numpy as np

from minigrad.nn.module import HoldsVariables
from minigrad.staging.guards import MISSING
from minigrad.staging.objects import CONTAINERS, is_a
from minigrad.staging.origins import changes_first_argument, is_fixed, is_ours, is_pythons, native_base
from minigrad.staging.watch import UNKNOWN, Watch

PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep
MOST_STOPS = 100  # code that catches everything and tries again must get through in the end
_SET_ATTRIBUTE = HoldsVariables.__setattr__.__code__
_PASSED_OVER = ("_find_and_load", "__del__")  # an import happens once, and a finalizer is no part of the function
_HAS_STARRED_ARGUMENTS = 0x0C  # among a code object's flags
_NO_EFFECT = {"NOP", "RESUME", "PRECALL", "NOT_TAKEN", "MAKE_CELL", "COPY_FREE_VARS", "DELETE_FAST", "DELETE_NAME"}
_NO_EFFECT |= {"JUMP_FORWARD"}
_ARITHMETIC = {"+": operator.add, "-": operator.sub, "*": operator.mul, "//": operator.floordiv, "%": operator.mod}
_BUILDERS: dict[str, Any] = {"BUILD_TUPLE": tuple, "BUILD_SLICE": lambda ends: slice(*ends), "BUILD_STRING": "".join}
_READ_A_PART = (len, vars, getattr, hasattr, isinstance)  # of their first argument
_JUMPS = {*dis.hasjrel, *dis.hasjabs}
_NAMES_SOMETHING = {*dis.haslocal, *dis.hasfree, *dis.hasname}


class _Stop(BaseException):
    """Stops the traced code before it has an effect. No `except Exception` of its own can catch this."""


@contextmanager
def following(watch: Watch) -> Iterator[None]:
    """Follow this thread's code for the length of a block, unless all of that is minigrad's own."""
    thread, before, was_collecting = _Thread(watch), sys.gettrace(), gc.isenabled()
    try:
        if was_collecting:
            gc.disable()  # a collection runs finalizers and callbacks, which are no part of the code
        if watch.functions:
            sys._getframe().f_trace_opcodes = True  # Python 3.12 must be told before `settrace`
            sys.settrace(thread.on_call)
        yield
    finally:
        sys.settrace(before)
        if was_collecting:
            gc.enable()
        if thread.errors:  # even if the code caught the stop
            raise thread.errors[0] from None


@contextmanager
def unfollowed() -> Iterator[None]:
    """For a long stretch of minigrad's own code that calls no other. Any trace function slows all code down."""
    before = sys.gettrace()
    try:
        sys.settrace(None)
        yield
    finally:
        sys.settrace(before)


@functools.lru_cache(maxsize=1024)
def _instructions(code: CodeType) -> dict[int, dis.Instruction]:
    """The instructions by offset. Python reports one that has `EXTENDED_ARG` prefixes at the first of those."""
    found, start = {}, None
    for instruction in dis.get_instructions(code):
        start = instruction.offset if start is None else start
        if instruction.opname != "EXTENDED_ARG":
            found[start], start = instruction, None
    return found


class _Thread:
    """The trace function of a thread, which chooses the frames to follow."""

    def __init__(self, watch: Watch) -> None:
        self.watch = watch
        self.errors: list[Exception] = []
        self.is_passing_over = False

    def on_call(self, frame: FrameType, event: str, argument: Any) -> Any:
        code, watch = frame.f_code, self.watch
        if (code.co_filename.startswith(PACKAGE) and code is not _SET_ATTRIBUTE) or self.is_passing_over:
            return None
        try:
            if code is _SET_ATTRIBUTE:  # minigrad's own code is about to change a module or an optimizer
                return watch.set_attribute(*(frame.f_locals[name] for name in code.co_varnames[:3]))
            if code in watch.memoized:
                watch.write(watch.memoized[code])
        except Exception as error:
            self.stop(frame, error)
        if code.co_name in _PASSED_OVER:
            self.is_passing_over = True
            return self.until_return
        if type((frame.f_back or frame).f_trace) is not _Frame and code not in watch.functions:
            return None  # minigrad called it for its own ends, as it does an array library
        watch.functions.update(inner for inner in code.co_consts if type(inner) is CodeType)
        frame.f_trace = follower = _Frame(self, code)
        frame.f_trace_lines, frame.f_trace_opcodes = False, True
        return follower

    def until_return(self, frame: FrameType, event: str, argument: Any) -> Any:
        self.is_passing_over = event != "return"
        return self.until_return

    def stop(self, frame: FrameType, error: Exception) -> NoReturn:
        """Stop the code, but go on following any `finally` block that it then runs.

        When a trace function raises, Python ends tracing and drops `f_trace`. That drop is our cue to begin again.
        """
        follower = frame.f_trace

        def go_on() -> None:
            sys.settrace(self.on_call)
            frame.f_trace = follower

        self.errors.append(error)
        if len(self.errors) < MOST_STOPS:
            frame.f_trace = lambda *_: None
            weakref.finalize(frame.f_trace, go_on)
        raise _Stop


class _Super(NamedTuple):
    """The result of `super()`."""

    instance: Any


class _Frame:
    """The trace function of one frame. Python's library and NumPy may do as they like with their own globals."""

    def __init__(self, thread: _Thread, code: CodeType) -> None:
        self.thread, self.watch, self.is_pythons = thread, thread.watch, is_pythons(code.co_filename)
        self.instructions = _instructions(code)
        self.stack: list[Any] = []  # the top of the real one
        self.keywords: Any = ()  # of the next call

    def __call__(self, frame: FrameType, event: str, argument: Any) -> _Frame:
        try:
            if event != "opcode":
                self.use_all([*self.pop(len(self.stack)), argument])
            elif instruction := self.instructions.get(frame.f_lasti):
                self.follow(instruction, frame)
        except Exception as error:
            self.stack.clear()
            self.thread.stop(frame, error)
        finally:
            if frame.f_code.co_freevars or frame.f_code.co_cellvars:
                frame.f_locals  # noqa: B018 (before 3.13 Python writes these back, and must not undo another thread)
        return self

    def pop(self, count: int) -> list[Any]:
        return [self.stack.pop() if self.stack else UNKNOWN for _ in range(count)][::-1]

    def push(self, value: Any, is_function: bool) -> None:
        """A function takes two places on the stack. Since Python 3.13 the empty one comes second."""
        self.stack += [value] if not is_function else [value, None] if sys.version_info >= (3, 13) else [None, value]

    def use_all(self, values: list[Any]) -> None:
        for value in values:
            self.watch.use(value)

    def write(self, target: Any) -> None:
        if not (self.is_pythons and (target is UNKNOWN or isinstance(target, type | ModuleType))):
            self.watch.write(target)

    def follow(self, instruction: dis.Instruction, frame: FrameType) -> None:
        watch, stack, op, given = self.watch, self.stack, instruction.opname, instruction.argval
        if op in _NO_EFFECT:
            return
        effect = dis.stack_effect(instruction.opcode, instruction.arg, jump=False)
        match op:
            case _ if "_FAST" in op:  # one instruction may store and load two variables
                stored = {}
                verbs = [word for word in op.split("_") if word in ("LOAD", "STORE")]
                for verb, name in zip(verbs, given if type(given) is tuple else (given,), strict=True):
                    if verb == "STORE":
                        (stored[name],) = self.pop(1)
                    else:
                        stack.append(stored.get(name, frame.f_locals.get(name, UNKNOWN)))
            case "LOAD_CONST" | "LOAD_SMALL_INT":
                stack.append(given)
            case "LOAD_GLOBAL" | "LOAD_NAME":
                self.push(self.global_value(given, frame, op == "LOAD_NAME"), is_function=effect == 2)
            case "LOAD_DEREF":
                stack.append(frame.f_locals.get(given, UNKNOWN))
                if given in frame.f_code.co_freevars:
                    watch.closed_over(given, stack[-1])
            case "LOAD_ATTR" | "LOAD_METHOD":
                self.push(self.attribute(self.pop(1)[0], given), is_function=effect == 1)
            case "PUSH_NULL":
                stack.append(None)
            case "BINARY_SUBSCR" | "BINARY_SLICE" | "BINARY_OP":
                stack.append(self.operate(instruction.argrepr or "[]", *self.pop(1 - effect)))
            case "BUILD_TUPLE" | "BUILD_SLICE" | "BUILD_STRING":
                self.use_all(parts := self.pop(1 - effect))
                stack.append(UNKNOWN if any(part is UNKNOWN for part in parts) else _BUILDERS[op](parts))
            case "FORMAT_VALUE" | "FORMAT_SIMPLE" if not instruction.arg and stack and type(stack[-1]) in (int, str):
                stack[-1] = str(stack[-1])  # for a key or a name
            case "CONTAINS_OP":
                key, container = self.pop(2)
                watch.item(container, key if type(container) is dict else UNKNOWN)
                stack.append(UNKNOWN)
            case "KW_NAMES":
                self.keywords = frame.f_code.co_consts[instruction.arg or 0]
            case "CALL" | "CALL_KW":
                keywords, self.keywords = self.pop(1)[0] if op == "CALL_KW" else self.keywords, ()
                values = self.pop(given + 2)
                function, *arguments = [x for x in values[:2] if x is not None] + values[2:] or [None]
                stack.append(self.call(function, arguments, keywords, frame))
            case "COPY" | "SWAP":
                values = self.pop(given)
                stack += [*values, values[0]] if op == "COPY" else [values[-1], *values[1:-1], values[0]]
            case "POP_TOP" | "IS_OP":
                self.pop(1 if op == "POP_TOP" else 2)
                stack += [UNKNOWN] * (op == "IS_OP")
            case _ if op.startswith(("STORE_", "DELETE_")):
                self.store(op, given, self.pop(-effect), frame)
            case _ if op.startswith("POP_JUMP"):
                tested = self.pop(1)
                self.use_all([] if op.endswith("NONE") else tested)
            case _ if instruction.opcode in _JUMPS:  # the stack depends on whether it is taken
                self.use_all(self.pop(len(stack)))
            case _:
                self.anything_else(instruction, effect, frame)

    def anything_else(self, instruction: dis.Instruction, effect: int, frame: FrameType) -> None:
        op, name = instruction.opname, instruction.argval
        only_pushes = op.startswith(("LOAD_", "BUILD_")) and effect == 1 and op != "LOAD_SPECIAL"
        taken = 3 if op == "LOAD_SUPER_ATTR" else 0 if only_pushes else max(1, 1 - effect)
        for value in (operands := self.pop(taken)):
            self.watch.use(value)
            if type(value) is SimpleNamespace and op.startswith(("COMPARE_", "FORMAT_")):  # which it does natively
                self.watch.all_attributes(value)
        self.stack += [UNKNOWN] * (taken + effect)
        if op == "IMPORT_NAME":
            for module in (name, name.partition(".")[0], f"{frame.f_globals.get('__package__')}.{name}".rstrip(".")):
                self.watch.use(sys.modules.get(module))
        elif op == "IMPORT_FROM":
            self.watch.attribute(UNKNOWN, name)
        elif op == "LOAD_SUPER_ATTR":
            self.watch.inherited(operands[-1], name)
        elif op == "MATCH_CLASS":
            self.watch.all_attributes(UNKNOWN)
        elif instruction.opcode in _NAMES_SOMETHING and op != "LOAD_CLOSURE":
            self.watch.refuse(f"Python's instruction {op} cannot be followed")

    def global_value(self, name: str, frame: FrameType, may_be_local: bool) -> Any:
        if may_be_local and frame.f_locals is not frame.f_globals and name in frame.f_locals:
            return frame.f_locals[name]
        if self.is_pythons:
            return self.pythons_global(frame.f_globals.get(name, frame.f_builtins.get(name, UNKNOWN)), name)
        return self.watch.variable(frame.f_globals, frame.f_builtins, name)

    def attribute(self, owner: Any, name: str) -> Any:
        if type(owner) is _Super:
            return self.watch.inherited(owner.instance, name)
        if self.is_pythons and type(owner) is ModuleType and is_fixed(owner):
            return self.pythons_global(vars(owner).get(name, UNKNOWN), name)
        return self.watch.attribute(owner, name)

    def pythons_global(self, value: Any, name: str) -> Any:
        """A global of Python's library is watched only if users share it, as `os.environ`. Its caches are not."""
        is_shared = is_a(value, MethodType | BuiltinFunctionType) or not (callable(value) or native_base(type(value)))
        return self.watch.know(value, name) if is_shared else value

    def operate(self, symbol: str, left: Any, right: Any, *stop: Any) -> Any:
        if stop:
            symbol, right = "[]", UNKNOWN if right is UNKNOWN or stop[0] is UNKNOWN else slice(right, *stop)
        if symbol == "[]":
            value = self.watch.item(left, right)
            if is_a(left, defaultdict) and (value is MISSING or value is UNKNOWN):
                self.write(left)
            return UNKNOWN if value is MISSING else value
        if symbol.endswith("=") and is_a(left, (*CONTAINERS, np.ndarray)) and type(left) is not tuple:
            self.write(left)
        self.use_all([left, right])
        if symbol in _ARITHMETIC and type(left) is type(right) and type(left) in (int, str):  # for a key or a name
            with suppress(ArithmeticError, TypeError, ValueError):
                return _ARITHMETIC[symbol](left, right)
        return UNKNOWN

    def store(self, op: str, name: Any, operands: list[Any], frame: FrameType) -> None:
        """The operands of a `STORE` are the value, then any target, then any key. A `DELETE` has no value."""
        watch = self.watch
        value, *rest = operands if op.startswith("STORE_") else [UNKNOWN, *operands]
        if op.endswith("_DEREF"):
            if name in frame.f_code.co_freevars and watch.closed_over(name, frame.f_locals.get(name, MISSING)):
                watch.write(UNKNOWN, name)
        elif not rest:
            if not self.is_pythons and (op.endswith("_GLOBAL") or frame.f_locals is frame.f_globals):
                watch.write(UNKNOWN, name)
        elif op.endswith("_ATTR") and not self.is_pythons:
            watch.set_attribute(rest[0], name, value)
        else:
            self.write(rest[0])
            self.use_all([value, *rest[1:]])

    def call(self, function: Any, arguments: list[Any], keywords: Any, frame: FrameType) -> Any:
        watch = self.watch
        target = function.__func__ if type(function) is MethodType else function
        if type(target) is FunctionType and not is_ours(target):
            if not target.__code__.co_flags & _HAS_STARRED_ARGUMENTS:
                return UNKNOWN  # its own frame will show what it does with the arguments
        elif type(function) is BuiltinFunctionType and function in _READ_A_PART:
            return self.read_a_part(function, *[*arguments, UNKNOWN, UNKNOWN, UNKNOWN][:3])
        elif type(function) is BuiltinFunctionType and function.__name__ == "get" and type(function.__self__) is dict:
            self.use_all(arguments[1:])
            value = watch.item(function.__self__, arguments[0])
            return UNKNOWN if value is MISSING else value
        elif function is globals:
            return watch.know(frame.f_globals, "globals()")
        elif function is super:
            return _Super(arguments[-1] if arguments else frame.f_locals.get(frame.f_code.co_varnames[0], UNKNOWN))
        elif is_a(function, type) and native_base(function):
            watch.use_native(function)
        elif arguments and changes_first_argument(function):
            self.write(arguments[0])
        if type(keywords) is tuple and "out" in keywords:
            out = arguments[keywords.index("out") - len(keywords)]
            self.write(out if is_a(out, np.ndarray) else None)
        self.use_all([function, *arguments])
        return UNKNOWN

    def read_a_part(self, function: Any, owner: Any, name: Any, default: Any) -> Any:
        if function is len:
            self.watch.length(owner)
        elif function is vars:
            return self.watch.attribute(owner, "__dict__")
        elif function is not isinstance:
            self.watch.use(default)
            if type(name) is not str:
                self.watch.all_attributes(owner)
            elif (value := self.watch.attribute(owner, name)) is not UNKNOWN and function is getattr:
                return value
        return UNKNOWN

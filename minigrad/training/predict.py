"""`predict`: a model's outputs as NumPy arrays, from a few compiled programs that serve any number of rows."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from types import MethodType
from typing import Any

import numpy as np

from minigrad.autodiff.core import Tensor
from minigrad.autodiff.mode import mode
from minigrad.autodiff.operands import CPU, as_tensor
from minigrad.autodiff.trees import map_tree, with_leaves
from minigrad.backends import Array, DType
from minigrad.data import to_array
from minigrad.ir.graph import Node
from minigrad.ir.primitives import VIEWS
from minigrad.ir.rows import FreeRows, RowsMatter
from minigrad.staging.call import TracedCall
from minigrad.staging.guards import Guards
from minigrad.staging.stage import NOT_REPLAYED, Entry, Staged, attached
from minigrad.staging.trace import Trace
from minigrad.training.blocks import BLOCK_BYTES, bytes_in, placeholders
from minigrad.training.columns import inputs_in_order
from minigrad.training.model import backend_of, eval_mode, in_eval_mode, modules_with_own_eval

BLOCKS = (2, 4, 8, 16, 128)  # the numbers of rows that are compiled, beside one; under 16 only for large rows
DEVICE_BLOCKS = (2048, 32768)  # it takes many rows to fill a GPU


def predict(model: Callable[..., Any], x: Any) -> Any:
    """The model's output for the rows of `x`, as a NumPy array. It runs in eval mode, compiled, on its own device.

    `x` is an array, tensor, list or frame, or a tuple of them for a model with several inputs. If the model was
    fitted on a frame, a frame's columns are matched by name.

    >>> mg.predict(mg.nn.Dense(4, 3), np.ones((5, 4))).shape
    (5, 3)
    """
    if type(x) is np.ndarray and mode.hook is None:  # the same as below, in as few steps as can be
        try:
            kept = model._traces  # type: ignore[attr-defined]
            if kept.owner() is model:
                predictor, signature = kept[None], (x.shape, x.dtype)
                entry = predictor.latest
                if signature != entry.signature:
                    entry = predictor.latest = predictor.entries[signature][0]
                if entry.guards.hold():
                    predictor.replays += 1
                    return entry.run(x)
        except _NOT_READY:
            pass

    if mode.hook is not None:
        mode.hook.refuse("mg.predict gives NumPy arrays; call the model instead")
    owner, method = (model.__self__, model.__func__) if type(model) is MethodType else (model, None)
    x = inputs_in_order(model, x)
    arrays = [_read(part, owner) for part in (x if isinstance(x, tuple) else (x,))]
    predictors = attached(owner)
    has_own_eval = method not in predictors and modules_with_own_eval(owner)  # it must run at each call, untraced
    key = (method, "own eval") if has_own_eval else method  # so that the short way above does not find it
    predictor = predictors.get(key) or predictors.setdefault(key, _Predictor(model, owner))
    with eval_mode(owner) if has_own_eval else nullcontext():
        return predictor.dispatch(_signature(arrays), arrays, {}, *arrays)


_NOT_READY = (AttributeError, KeyError, TypeError, *NOT_REPLAYED)  # no cache, no entry, or an entry with no `run`


def _read(x: Any, owner: Any) -> Any:
    """A NumPy array; but a tensor that is on the model's device stays there."""
    stays = isinstance(x, Tensor) and x.backend is not CPU and x.backend is backend_of(owner)
    return x.detach() if stays else to_array(x, "x")


def _signature(arrays: Sequence[Any]) -> tuple[Any, ...]:
    return tuple([field for array in arrays for field in (array.shape, array.dtype)])


def _rows(arrays: Sequence[Any]) -> int:
    """Their common length, or 0 if they have none."""
    lengths = {array.shape[0] if array.shape else 0 for array in arrays}
    return lengths.pop() if len(lengths) == 1 else 0


class _Predictor(Staged):
    """Traces each new number of rows. If no row affects another, one compiled block serves them all."""

    def __init__(self, model: Callable[..., Any], owner: Any) -> None:
        self.forward, self.owner = in_eval_mode(model, owner), owner
        self.blocks: dict[Any, TracedCall] = {}  # by their number of rows and the kind of a row
        self.large: Any = None  # the signature of the one large program for rows that affect each other
        super().__init__(self._eagerly, "predict", [model])

    def _eagerly(self, *arrays: Any) -> Any:
        backend = backend_of(self.owner)
        return map_tree(Tensor.numpy, self.forward(*(as_tensor(array, backend=backend) for array in arrays)))

    def _traced(self, arrays: Sequence[Any], rows: int | None, guards: Guards) -> TracedCall:
        call = TracedCall(self.forward, placeholders(arrays, backend_of(self.owner), rows), {}, self.roots, guards)
        call.require_cheap_guards()
        return call

    def prepare(self, entry: Entry, args: Any, kwargs: Any) -> None:
        call, signature = self._traced(args, None, entry.guards), _signature(args)
        if call.trace.backend.target is None:
            return
        block = self._block(args, _rows(args), call) if _rows(args) > 1 else None
        if block and signature not in self.entries:
            self.traces -= 1  # a new number of rows is free
        if not block and bytes_in(call.trace) > BLOCK_BYTES:
            self.entries.pop(self.large, None)
            self.large = signature
        entry.run = _runner(block or call, args)

    def _block(self, arrays: Sequence[Any], rows: int, whole: TracedCall) -> TracedCall | None:
        """The call on a block of rows, if that gives what the call on all the rows does."""
        sizes = BLOCKS if whole.trace.backend is CPU else BLOCKS + DEVICE_BLOCKS
        most = min(BLOCK_BYTES * rows // bytes_in(whole.trace), max(rows, 16))
        size = max((size for size in sizes if size <= most), default=sizes[0])
        key = (size, *[(array.shape[1:], array.dtype) for array in arrays])
        try:
            if key not in self.blocks or not self.blocks[key].guards.hold():
                self.blocks[key] = self._traced(arrays, size, Guards())
            block = self.blocks[key]
            map_tree(lambda *_: None, whole.result, block.result)  # raises if they are nested differently
            if rows != size:
                require_rows_apart({rows: whole.trace, size: block.trace})
        except Exception:  # the model may well refuse another number of rows
            return None
        return block


def require_rows_apart(traces: dict[int, Trace]) -> None:
    """Raise `RowsMatter` unless two traces, for two numbers of rows, do the same to each row on its own."""
    first, second = traces.values()
    free = FreeRows({rows: trace.graph for rows, trace in traces.items()}, len(first.arguments))
    free.require_rows_apart()
    sources = first.sources | second.sources
    for node in free.nodes:
        a, b = (sources.get(twin) for twin in node)
        if a is b:
            continue
        if any(x is None or isinstance(x, Tensor) for x in (a, b)):
            raise RowsMatter("the choice of a variable")
        if len({np.asarray(first.backend.to_numpy(x)).tobytes() for x in (a, b)}) > 1:  # each trace has its own copy
            raise RowsMatter("a constant")


def _runner(call: TracedCall, arrays: Sequence[Any]) -> Callable[..., Any]:
    """A function from arrays like these to the result. The program may be for another number of rows."""
    compiled, trace, backend, result = call.compiled, call.trace, call.trace.backend, call.result
    dtypes = [node.dtype for node in trace.arguments]
    rows, block = _rows(arrays), _rows(trace.arguments)
    execute = compiled.in_blocks if rows > block else compiled.run
    padding = np.arange(block) % rows if rows < block else None  # real rows, since made-up ones could fail a check

    # Machine code reads the caller's arrays where they lie, unless they could end up in a variable or in the result.
    shares = bool(trace.graph.updates) or any(map(_is_view_of_input, trace.graph.outputs))
    as_given = backend is CPU and not shares and dtypes == [array.dtype for array in arrays]
    if as_given and padding is None and isinstance(result, Tensor) and len(arrays) == 1 and result.shape:
        return compiled.run_one if rows == block else lambda x: execute([x])[0]

    def fed(x: Any, dtype: DType) -> Array:
        if isinstance(x, Tensor):
            return x.array if padding is None else backend.take(x.array, backend.from_numpy(padding))
        x = x if padding is None else x.take(padding, 0)
        return x if as_given else backend.from_numpy(CPU.astype(x, dtype))

    def run(*given: Any) -> Any:
        outputs = [np.array(backend.to_numpy(y), copy=shares or None) for y in execute([*map(fed, given, dtypes)])]
        if padding is not None:
            outputs = [y[:rows] for y in outputs]
        return outputs[0] if type(result) is Tensor else with_leaves(result, outputs)

    return run


def _is_view_of_input(node: Node) -> bool:
    while node.op in VIEWS:
        node = node.args[0]
    return node.op == "input"

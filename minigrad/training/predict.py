"""`predict`: a model's outputs as NumPy arrays, from one compiled program for any number of rows."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from types import MethodType
from typing import Any

import numpy as np

from minigrad.autodiff.core import Tensor
from minigrad.autodiff.mode import mode, no_grad, structure_clock
from minigrad.autodiff.operands import CPU, as_tensor
from minigrad.backends import Array, DType, Shape
from minigrad.data import to_array
from minigrad.ir.graph import Node
from minigrad.ir.primitives import VIEWS
from minigrad.staging.cache import NOT_REPLAYED, Cache, Entry, attached
from minigrad.staging.rowwise import row_axes
from minigrad.staging.trace import Trace
from minigrad.staging.trees import map_leaves
from minigrad.training.columns import inputs_in_order
from minigrad.training.model import backend_of, eval_mode, modules_of, traced_outputs

BLOCKS = (16, 128)  # the numbers of rows that are compiled, beside one
DEVICE_BLOCKS = (2048, 32768)  # it takes many rows to fill a GPU,
DEVICE_ELEMENTS = 2**24  # but with these, no value may have more elements than this


def predict(model: Callable[..., Any], x: Any) -> Any:
    """The model's output for the rows of `x`, as a NumPy array. It runs in eval mode, compiled, on its own device.

    `x` is an array, tensor, list or frame, or a tuple of them for a model with several inputs. If the model was
    fitted on a frame, a frame's columns are matched by name.

    >>> mg.predict(mg.nn.Dense(4, 3), np.ones((5, 4))).shape
    (5, 3)
    """
    if type(x) is np.ndarray and mode.tracer is None:  # the same as below, in as few steps as can be
        try:
            kept = model._traces  # type: ignore[attr-defined]
            if kept.owner() is model:
                return kept[None].find((x.shape, x.dtype)).run(x)
        except _NOT_READY:
            pass

    if mode.tracer is not None:
        mode.tracer.refuse("mg.predict gives NumPy arrays; call the model instead")
    owner, method = (model.__self__, model.__func__) if type(model) is MethodType else (model, None)
    x = inputs_in_order(model, x)
    arrays = [_read(part, owner) for part in (x if isinstance(x, tuple) else (x,))]
    signature = _signature(arrays)
    caches = attached(owner)
    cache = caches.get(method) or caches.setdefault(method, Cache("predict"))
    eager = functools.partial(_eagerly, model, owner, arrays)
    entry = cache.find(signature)
    if entry is None:
        return cache.miss(signature, functools.partial(_record, model, owner, arrays, cache), eager, *arrays)
    with suppress(*NOT_REPLAYED):
        if entry.run is not None:
            return entry.run(*arrays)
    return eager()


_NOT_READY = (AttributeError, KeyError, TypeError, *NOT_REPLAYED)  # no cache, no entry, or an entry with no `run`


def _signature(arrays: Sequence[np.ndarray]) -> tuple[Any, ...]:
    return tuple([field for array in arrays for field in (array.shape, array.dtype)])


def _read(x: Any, owner: Any) -> Any:
    """A NumPy array; but a tensor that is on the model's device stays there."""
    stays = isinstance(x, Tensor) and x.backend is not CPU and x.backend is backend_of(owner)
    return x.detach() if stays else to_array(x, "x")


def _tensors(owner: Any, arrays: Sequence[np.ndarray]) -> list[Tensor]:
    backend = backend_of(owner)
    return [as_tensor(array, backend=backend) for array in arrays]


def _eagerly(model: Callable[..., Any], owner: Any, arrays: Sequence[np.ndarray]) -> Any:
    with eval_mode(owner), no_grad():
        return map_leaves(lambda y: as_tensor(y).numpy(), model(*_tensors(owner, arrays)))


def _record(model: Callable[..., Any], owner: Any, arrays: Sequence[np.ndarray], cache: Cache, entry: Entry) -> None:
    """Fill in the entry for inputs of these shapes: with the program for a block of rows, if that is right."""
    counts = {len(array) if array.ndim else 0 for array in arrays}
    rows = counts.pop() if len(counts) == 1 else 0
    examples = _tensors(owner, [array[:0] if rows else array for array in arrays])
    shapes = [array.shape for array in arrays]

    cache.spend_trace()
    trace, layout = _trace(model, owner, examples, shapes, entry)
    block, blocked = _block(trace, rows), None
    if rows > 1 and rows != block:
        with suppress(Exception):  # the model may well refuse another number of rows
            blocked, block_layout = _trace(model, owner, examples, [(block, *shape[1:]) for shape in shapes], Entry())
        if blocked and (block_layout != layout or row_axes(trace, blocked) is None):
            blocked = None
    if entry.guards.structure is None:  # changing the mode ticked the clock
        entry.guards.now = structure_clock.now
    if blocked and _signature(arrays) not in cache.entries:
        cache.traces -= 1  # a new number of rows is free, as it reuses the block's machine code
    entry.run = _runner(blocked or trace, layout, rows if blocked else None, arrays)


def _block(trace: Trace, rows: int) -> int:
    """How many rows to compile for, given the trace of all of them."""
    sizes = list(BLOCKS)
    if trace.backend is not CPU:
        largest = max((math.prod(node.shape) for node in trace.graph.nodes), default=0)
        sizes += [size for size in DEVICE_BLOCKS if largest * size <= DEVICE_ELEMENTS * rows]
    return max((size for size in sizes if size <= rows), default=BLOCKS[0])


def _trace(
    model: Callable[..., Any], owner: Any, examples: Sequence[Tensor], shapes: Sequence[Shape], entry: Entry
) -> tuple[Trace, Any]:
    """The program, and the model's result with the number of an output in place of each tensor."""
    try:
        with eval_mode(owner), no_grad(), entry.recording(model) as tracer:
            outputs, layout = traced_outputs(model, tracer, examples, shapes)
    finally:
        entry.guards.ignore_modes(modules_of(owner))
    return tracer.finish(outputs), layout


def _runner(trace: Trace, layout: Any, rows: int | None, arrays: Sequence[np.ndarray]) -> Callable[..., Any]:
    """A function from arrays like these to the result. With `rows`, the trace is of a block of rows."""
    executable, backend = trace.compile(), trace.backend
    dtypes = [node.dtype for node in trace.arguments]
    execute = executable.__call__
    padding = None
    if rows is not None and rows > trace.arguments[0].shape[0]:
        execute = executable.in_blocks
    elif rows is not None:  # real rows are repeated, since made-up ones could fail a check
        padding = np.arange(trace.arguments[0].shape[0]) % rows

    # Machine code reads the caller's arrays where they lie, unless they could end up in a variable or in the result.
    shares = bool(trace.graph.updates) or any(map(_is_view_of_input, trace.graph.outputs))
    as_given = backend is CPU and not shares and dtypes == [array.dtype for array in arrays]
    if as_given and padding is None and layout == 0 and len(arrays) == 1 and trace.graph.outputs[0].shape:
        return lambda x: execute(x)[0]

    def fed(x: Any, dtype: DType) -> Array:
        if isinstance(x, Tensor):
            return x.array if padding is None else backend.take(x.array, backend.from_numpy(padding))
        x = x if padding is None else x.take(padding, 0)
        return x if as_given else backend.from_numpy(CPU.astype(x, dtype))

    def run(*given: Any) -> Any:
        inputs = map(fed, given, dtypes)
        outputs = [np.array(backend.to_numpy(y), copy=shares or None) for y in execute(*inputs)]
        if padding is not None:
            outputs = [y[:rows] for y in outputs]
        return outputs[0] if layout == 0 else map_leaves(outputs.__getitem__, layout)

    return run


def _is_view_of_input(node: Node) -> bool:
    while node.op in VIEWS:
        node = node.args[0]
    return node.op == "input"

"""`onnx`: a model as an ONNX file."""

import os
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import minigrad as mg
from minigrad.autodiff.operands import as_tensor
from minigrad.export.onnx_graph import Translation
from minigrad.export.onnx_ops import Builder, Value
from minigrad.ir.graph import Graph
from minigrad.ir.primitives import ELEMENTWISE, REDUCTIONS
from minigrad.ir.rows import RowsMatter
from minigrad.staging.refusal import Untraceable
from minigrad.staging.stage import Staged
from minigrad.staging.trace import Trace
from minigrad.storage.models import variables_of
from minigrad.training.blocks import placeholders
from minigrad.training.model import backend_of, eval_mode, in_eval_mode

COUNTS = (2, 3, 5, 16, 1001)  # the numbers of rows that are traced: three to fit each size, and more to confirm it


def onnx(model: Callable[..., Any], example: Any, path: str | os.PathLike[str], free_batch: bool = True) -> None:
    """Write a model, or any function of tensors, as an ONNX file that computes what `mg.predict` does.

    `example` is an input, or a tuple of them; only its dtypes and shapes count. With `free_batch`, the file takes any
    number of rows along the first axis. What cannot be exported is a `ValueError`, and leaves `path` as it was.

    >>> import onnxruntime
    >>> path, x = getfixture("tmp_path") / "model.onnx", np.ones((5, 4), "float32")
    >>> mg.export.onnx(mg.nn.Dense(4, 3), x[:1], path)
    >>> onnxruntime.InferenceSession(path).run(None, {"input": x})[0].shape
    (5, 3)
    """
    g, owner = Builder(), getattr(model, "__self__", model)
    parts = example if isinstance(example, tuple) else (example,)
    arrays = [part if isinstance(part, list | float) else mg.data.to_array(part, "the example") for part in parts]
    inputs = [as_tensor(array, backend=backend_of(owner)) for array in arrays]
    try:
        translation = translate(g, model, inputs, free_batch)
        free = translation.free
        given = [Value(name, x.dtype) for name, x in zip(_numbered("input", len(inputs)), inputs, strict=True)]
        outputs = translation.outputs(given, _numbered("output", len(free.outputs)))
    except RowsMatter as error:
        raise ValueError(
            f"cannot export to ONNX, because {error} depends on the number of rows in a way that one graph cannot "
            "follow; pass free_batch=False to export for the example's number alone"
        ) from error
    except Untraceable as error:
        raise ValueError(f"cannot export to ONNX, because {error}") from error
    declare = translation.declare
    g.write(path, list(map(declare, given, free.arguments)), list(map(declare, outputs, free.outputs)))


def translate(g: Builder, model: Callable[..., Any], inputs: Sequence[mg.Tensor], free_batch: bool) -> Translation:
    """Trace the model in eval mode, ready to be added to a graph."""
    owner = getattr(model, "__self__", model)
    variables = variables_of(owner) if isinstance(owner, mg.nn.Module) else {}
    with eval_mode(owner):
        traces = _traces(Staged(in_eval_mode(model, owner), roots=[model]), inputs, free_batch)
    return Translation(g, traces, {id(variable): f"model.{name}" for name, variable in variables.items()})


def _numbered(name: str, count: int) -> list[str]:
    return [name] if count == 1 else [f"{name}_{place}" for place in range(count)]


def _traces(model: Staged, inputs: Sequence[mg.Tensor], free_batch: bool) -> dict[int, Trace]:
    """The model's trace for each number of rows. An input with another length than the first keeps its shape."""
    given = _trace(model, [x.detach() for x in inputs])
    rows = next((len(x) for x in inputs if x.ndim), None)
    if rows is None or not free_batch:
        return {0: given}

    def trace(count: int) -> Trace:
        rows_of = [count if x.shape[:1] == (rows,) else None for x in inputs]
        return _trace(model, [placeholders([x], x.backend, n)[0] for x, n in zip(inputs, rows_of, strict=True)])

    try:
        traces = {count: trace(count) for count in COUNTS}
    except (ValueError, IndexError, AssertionError) as error:
        raise RowsMatter(f"the model, which refuses another length of the first axis ({error}),") from error
    # One row needs fewer reshapes, so its graph has no twins, and only its arithmetic is compared.
    try:
        single = given if rows == 1 else trace(1)
    except (ValueError, IndexError, AssertionError, ZeroDivisionError):  # then there is no answer to be true to
        single = traces[2]
    loops = [[x.settings[0].length for x in traces[count].graph.nodes if x.op == "loop"] for count in (2, 3)]
    scans_rows = loops[0] != loops[1]  # a scan over one row is no loop, so it cannot be compared
    if not scans_rows and _arithmetic(single.graph) != _arithmetic(traces[2].graph):
        raise RowsMatter("the choice of ops, at one row,")
    return traces | ({rows: given} if rows > 1 else {})


def _arithmetic(graph: Graph) -> Counter[str]:
    own = Counter(node.op for node in graph.nodes if node.op in (*ELEMENTWISE, *REDUCTIONS, "matmul"))
    return sum((_arithmetic(node.settings[0].body) for node in graph.nodes if node.op == "loop"), own)


def _trace(model: Staged, inputs: Sequence[mg.Tensor]) -> Trace:
    trace = model.trace(*inputs).trace
    outputs = trace.graph.outputs
    if trace.graph.updates:
        raise Untraceable("the model draws random numbers or assigns to a Buffer or Parameter, even in eval mode")
    if len(trace.arguments) > len(inputs) or not outputs:
        raise Untraceable("the model reads a `.grad`" if outputs else "the model returns no tensor")
    return trace

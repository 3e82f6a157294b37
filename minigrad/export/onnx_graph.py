"""Traces of one model at several numbers of rows, as one ONNX graph that computes its sizes from its input's shape."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from minigrad.autodiff.operands import BOOL, FLOAT32, INT32, INT64
from minigrad.autodiff.variable import Variable
from minigrad.backends import DType
from minigrad.export.onnx_ops import DIRECT, OPERATORS, Builder, Value
from minigrad.ir.graph import SCANNED
from minigrad.ir.primitives import accumulator
from minigrad.ir.rows import FreeRows, RowsMatter, TwinBodies, Twins
from minigrad.staging.refusal import Untraceable
from minigrad.staging.trace import Trace

BATCH = "batch"
FAILED_CHECK = "an index or another value is out of the model's range"
BEFORE_FIRST = -(2**63)  # where a reversed slice ends, since -1 would mean the last


class Translation:
    """Adds traces to a builder's graph. They are by their number of rows; `names` has each variable's by its `id`."""

    def __init__(self, g: Builder, traces: Mapping[int, Trace], names: Mapping[int, str]) -> None:
        first = next(iter(traces.values()))
        self.free = FreeRows({count: trace.graph for count, trace in traces.items()}, len(first.arguments))
        self.g, self.backend, self.counts, self.names = g, first.backend, self.free.counts, names
        self.sources = {node: source for trace in traces.values() for node, source in trace.sources.items()}
        self.values: dict[Any, Value] = {}  # of twins, and of numbers that differ between the traces

    def outputs(self, inputs: Sequence[Value], names: Sequence[str]) -> list[Value]:
        """Add the nodes that lead from these inputs to outputs of these names."""
        g = self.g
        self.values |= zip(self.free.arguments, inputs, strict=True)
        self.rows_of = next((self.values[x] for x in self.free.arguments if x.sizes[:1] == [self.counts]), None)
        self._translate_all(self.free.nodes)

        failures = None
        for ok in self.free.checks:
            count = g.ReduceSum(g.cast(g.Not(self.values[ok]), INT64), keepdims=0)
            failures = count if failures is None else g.Add(failures, count)
        outputs = []
        for y, name in zip(self.free.outputs, names, strict=True):
            value = self.values[y]
            if failures is not None:  # ONNX has no assertion, but an index beyond an axis of one is an error
                value = g.Gather(g.Unsqueeze(value, [0]), failures, name=f"{name}: {FAILED_CHECK}")
            outputs.append(g.Identity(value, name=name))
        return outputs

    def declare(self, value: Value, x: Twins) -> Any:
        shape = [size[0] if len(set(size)) == 1 else BATCH if size == self.counts else None for size in x.sizes]
        return self.g.declare(value, shape)

    def _translate_all(self, nodes: Sequence[Twins]) -> None:
        results: dict[Twins, list[Value]] = {}
        for node in nodes:
            if node[0].op == "loop":
                results[node] = self._loop(node)
            elif node[0].op == "result":
                self.values[node] = results[node.args[0]][node[0].settings[0]]
            elif node not in self.values:
                self.values[node] = self.g.cast(self._translate(node), node[0].dtype)

    def _loop(self, node: Twins) -> list[Value]:
        """The results of ONNX's `Loop`. Its body reads the stacks and the fixed values from the graph around it."""
        g, helper, body, (loop,) = self.g, self.g.onnx.helper, TwinBodies.of(node), node[0].settings
        args = {x: self.values[arg] for x, arg in zip(body.inputs, node.args, strict=True)}
        length = self._number([x.settings[0].length for x in node])
        count = g.Min(args[body.inputs[0]], length) if loop.counted else length
        starts = [length, g.Less(0, count), *(args[x] for x in body.carries)]

        outside, g.nodes, self.values = (g.nodes, self.values), [], dict(self.values)
        step, goes_on = Value(g.new_name("step"), INT64), Value(g.new_name("goes_on"), BOOL)
        carries = {x: Value(g.new_name("carry"), x[0].dtype) for x in body.carries}
        place = g.Sub(g.Sub(count, 1), step) if loop.reverse else step
        self.values |= args | carries | {x: g.Gather(args[x], place) for x in args if x[0].settings == SCANNED}
        self._translate_all(body.nodes)
        ends = [self.values[y] for y in (*body.carries.values(), *body.outputs)]
        more = g.Less(g.Add(step, 1), ends[0]) if loop.counted else goes_on
        inputs = [g.declare(step, []), g.declare(goes_on, []), *(g.declare(x, None) for x in carries.values())]
        outputs = [g.declare(g.Identity(more), None)]
        for y in (*body.carries.values(), *body.outputs):  # after no steps, only this tells the shape of a stack
            outputs.append(self.declare(g.Identity(self.values[y]), y))
        inside = helper.make_graph(g.nodes, g.new_name("body"), inputs, outputs)
        g.nodes, self.values = outside

        results = [Value(g.new_name("result"), y.dtype) for y in ends]
        g.nodes.append(helper.make_node("Loop", [x.name for x in starts], [y.name for y in results], body=inside))
        last, stacks = results[: len(carries)], results[len(carries) :]
        return last + [g.Slice(y, [-1], [BEFORE_FIRST], [0], [-1]) if loop.reverse else y for y in stacks]

    def _translate(self, node: Twins) -> Value:
        g, op, dtype = self.g, node[0].op, node[0].dtype
        args, settings = [self.values[arg] for arg in node.args], list(zip(*(x.settings for x in node), strict=True))
        if 0 in node[0].shape and len({x.shape for x in node}) == 1:  # onnxruntime skips an Expand to nothing
            return g.constant(np.empty(node[0].shape), dtype, f"constant_{len(g.constants)}")
        match op:
            case "input":
                return self._captured(node)
            case "full":
                value = self._number(settings[1], dtype)
                return g.Expand(value, self._vector(node.sizes)) if node.sizes else value
            case "arange":
                return g.Range(0, self._number(settings[0]), 1)
            case "astype":
                return args[0]
            case "reshape":
                return g.Reshape(args[0], self._vector(node.sizes), allowzero=1)
            case "broadcast_to":
                return g.Expand(args[0], self._vector(node.sizes))
            case "slice":
                axes = list(zip(*settings[0], strict=True))
                starts = self._vector([[r.start for r in ranges] for ranges in axes])
                stops = self._vector([[r.stop if r.stop >= 0 else BEFORE_FIRST for r in ranges] for ranges in axes])
                steps = self._vector([[r.step for r in ranges] for ranges in axes])
                return g.Slice(args[0], starts, stops, list(range(len(axes))), steps)
            case "take":
                return g.Gather(*args)
            case "scatter_add":
                zeros = g.Expand(g.constant(0, dtype), self._vector(node.sizes))
                return g.ScatterND(zeros, g.Unsqueeze(args[1], [1]), args[0], reduction="add")

        if any(len(set(setting)) > 1 for setting in settings):
            raise RowsMatter(f"an axis of `{op}`")
        if op == "permute_dims":
            return g.Transpose(args[0], perm=settings[0][0]) if node.sizes else args[0]
        if op == "concat":
            return g.Concat(*args, axis=settings[0][0])
        if op.startswith("bitwise") and dtype == BOOL:  # ONNX has And, Or and Xor for truth values
            return g.append(DIRECT[op].removeprefix("Bitwise"), *args)
        args = [x if op == "where" and not place else self._computable(x, op) for place, x in enumerate(args)]
        if op == "sum" and dtype == FLOAT32:
            terms = max(math.prod(x.shape[axis] for axis in settings[0][0]) for x in node.args[0])
            args = [g.cast(args[0], accumulator(op, dtype, terms))]
        return g.append(DIRECT[op], *args) if op in DIRECT else OPERATORS[op](g, *args, *node[0].settings)

    def _computable(self, x: Value, op: str) -> Value:
        """Runtimes compute on few dtypes. The others fit in int64, and wrap round when they are cast back."""
        if x.dtype == np.uint64:
            raise Untraceable(f"`{op}` is applied to uint64, on which ONNX runtimes cannot compute; cast it to int64")
        return x if x.dtype.kind == "f" or x.dtype == INT32 else self.g.cast(x, INT64)

    def _captured(self, node: Twins) -> Value:
        """A weight or a constant. One that grows with the rows must repeat itself, or count from zero."""
        g, dtype, sources = self.g, node[0].dtype, [self.sources.get(x) for x in node]
        if any(source is None for source in sources):
            raise RowsMatter("the choice of an input")
        name = self.names.get(id(sources[0]), f"constant_{len(g.constants)}")
        to_numpy = self.backend.to_numpy
        arrays = [x.numpy() if isinstance(x, Variable) else np.asarray(to_numpy(x)) for x in sources]
        growing = [len(set(size)) > 1 for size in node.sizes]
        unit = arrays[0][tuple(slice(1 if grows else None) for grows in growing)]
        if all(np.array_equal(x, np.broadcast_to(unit, x.shape), equal_nan=True) for x in arrays):
            value = g.constant(unit, dtype, name)
            return g.Expand(value, self._vector(node.sizes)) if any(growing) else value
        if all(x.size == 1 for x in arrays):
            value = self._number([x.item() for x in arrays], dtype)
        elif all(np.array_equal(x.ravel(), np.arange(x.size)) for x in arrays):
            value = g.Range(0, self._number([x.size for x in arrays]), 1)
        else:
            raise RowsMatter(f"a constant of shape {arrays[0].shape} for {self.counts[0]} rows")
        return g.Reshape(value, self._vector(node.sizes), allowzero=1)

    def _vector(self, entries: Sequence[Sequence[int]]) -> Any:
        """Sizes or positions, from each one's value in each trace."""
        if all(len(set(entry)) == 1 for entry in entries):
            return [entry[0] for entry in entries]
        return self.g.Concat(*[self.g.Unsqueeze(self._number(entry), [0]) for entry in entries], axis=0)

    def _number(self, samples: Sequence[Any], dtype: DType = INT64) -> Value:
        """A scalar, from its value in each trace."""
        g, samples = self.g, tuple(samples)
        if len(set(map(repr, samples))) == 1:
            return g.constant(samples[0], dtype)
        if samples == self.counts and samples not in self.values:
            self.values[samples] = g.Gather(g.Shape(self.rows_of, gives=INT64), 0)
        if samples not in self.values:
            rows, (square, slope, offset) = self._number(self.counts), self.free.growth(samples)
            factor = g.Add(g.Mul(rows, square), slope) if square else slope
            self.values[samples] = g.Add(g.Mul(rows, factor), offset)
        return g.cast(self.values[samples], dtype)

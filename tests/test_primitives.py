"""Whatever must know every primitive does, and the graph's checker refuses what their records rule out."""

import numpy as np
import pytest

import minigrad as mg
from minigrad.backends import get_backend
from minigrad.compiler.codegen.primitives import LOWERINGS
from minigrad.export.onnx_graph import Translation
from minigrad.export.onnx_ops import Builder, Value
from minigrad.ir.graph import Graph, Node
from minigrad.ir.primitives import ELEMENTWISE, PRIMITIVES
from minigrad.ir.types import BOOL, FLOAT32, INT64
from minigrad.staging.tracer import Tracer
from tests.op_cases import TYPED_CASES, trace


@pytest.mark.parametrize("name", ["cpu", "standin", "tracer"])
def test_no_backend_lacks_a_primitive(name):
    backend = Tracer() if name == "tracer" else get_backend(name)
    assert [op for op in PRIMITIVES if not callable(getattr(backend, op, None))] == []


def test_no_target_lacks_an_elementwise_primitive():
    """All targets share these lowerings. The other kinds become loops, which tests/compiler checks."""
    assert sorted(set(ELEMENTWISE) - {*LOWERINGS, "astype"}) == []


def test_the_onnx_exporter_lacks_no_primitive():
    lacking = set(PRIMITIVES)
    for case, dtype in TYPED_CASES:
        traced = trace(case.value_and_gradients, *map(mg.tensor, case.samples(dtype)))
        if lacking & (reached := {node.op for node in traced.graph.nodes}) and not traced.graph.updates:
            inputs = [Value(f"x{i}", x.dtype) for i, x in enumerate(traced.arguments)]
            Translation(Builder(), {0: traced}, {}).outputs(inputs, [f"y{i}" for i in range(len(traced.graph.outputs))])
            lacking -= reached
        if not lacking:
            break
    assert sorted(lacking) == []


X, N = Node("input", (), (), (2, 3), FLOAT32), Node("input", (), (), (2, 3), INT64)


@pytest.mark.parametrize(
    ("node", "message"),
    [
        (Node("sum", (X,), ((0,), False), (2,), FLOAT32), "does not give"),
        (Node("less", (X, X), (), (2, 3), FLOAT32), "does not give"),
        (Node("less", (X, N), (), (2, 3), BOOL), "differ in dtype"),
        (Node("exp", (N,), (), (2, 3), INT64), "does not take int64"),
        (Node("input", (), (), (), np.dtype("int8")), "not among the graph's inputs"),
    ],
)
def test_the_checker_refuses_a_wrong_node(node, message):
    with pytest.raises(TypeError, match=message):
        Graph([X, N], [node], {}, []).check()

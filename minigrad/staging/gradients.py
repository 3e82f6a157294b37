"""Gradients that flow back from the results of a compiled call, through a second program."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from minigrad.autodiff.backward import ancestry, is_live, propagate
from minigrad.autodiff.core import Tensor, attach
from minigrad.autodiff.mode import mode, no_grad
from minigrad.autodiff.operands import filled
from minigrad.autodiff.variable import Leaf, Variable
from minigrad.backends import Array
from minigrad.ir.graph import Check, Graph, Node, in_order
from minigrad.staging.refusal import Untraceable, warn_eager
from minigrad.staging.tracer import Tracer


class Gradients:
    """The second program recomputes what it needs of the call, so little is saved. It is compiled on first use."""

    def __init__(self, outputs: list[Tensor], arguments: Sequence[Tensor], tracer: Tracer) -> None:
        """Any value of the call that must be saved for the second program is added to the `outputs`."""
        if mode.may_nest:
            raise Untraceable("it is called inside mg.grad or the like; put mg.jit outside, around the whole")
        live = {place: y for place, y in enumerate(outputs) if is_live(y)}
        self.live, self.backend = live, tracer.backend or outputs[0].backend
        self.seeds = [Node("input", (), (), y.shape, y.dtype) for y in live.values()]
        values, first_check = dict(tracer.values), len(tracer.checks)
        rules = [lambda g, y, seed=seed: Tensor(seed, seed.dtype, self.backend) for seed in self.seeds]
        root = attach(zero := filled((), 0, self.seeds[0].dtype, self.backend), list(live.values()), rules)
        with no_grad():
            grads = {leaf: tracer.lift(grad.array) for leaf, grad in propagate([(root, zero)]).items()}
        if any(tracer.values[variable] is not value for variable, value in values.items()):
            raise Untraceable("a gradient may flow back from the result, by a rule that assigns to a variable")
        checks: list[Check] = tracer.checks[first_check:]
        del tracer.checks[first_check:]

        leaves = {x.history: x for x in ancestry(live.values()) if x.history in grads}
        self.inputs = [leaves[leaf] for leaf in grads]  # what the gradients are of; only their history and shape count
        self.passed = {x.history: place for place, x in enumerate(arguments) if type(x.history) is Leaf}
        written = {tracer.states[v]: tracer.lift(x.array) for v, x in values.items() if v in tracer.states}
        written = {state: value for state, value in written.items() if value is not state}
        results = [*grads.values(), *(node for check in checks for node in (check.ok, check.values))]
        kept = set(written.values())
        read = [*results, *(arg for node in in_order(results, kept) for arg in node.args)]
        needed = [node for node in dict.fromkeys(read) if node in kept or node.op == "input"]
        self.sources: dict[Node, Any] = {}  # a variable, a constant array, or the number of an output
        for node in needed:
            if node in tracer.captured and node not in written:
                self.sources[node] = tracer.captured[node]
            elif node not in self.seeds:
                self.sources[node] = len(outputs)
                outputs.append(Tensor(node, node.dtype, self.backend))
        self.graph = Graph([*self.seeds, *self.sources], list(grads.values()), {}, checks)

    def attach(self, outputs: list[Any], arguments: dict[int, Tensor]) -> None:
        """Replace each output that a gradient can flow back from by a tensor with that gradient."""
        saved = [
            outputs[x] if type(x) is int else x.value().array if isinstance(x, Variable) else x
            for x in self.sources.values()
        ]
        inputs, given = self.inputs, list(arguments.values())
        if self.passed:
            inputs = [given[self.passed[x.history]] if x.history in self.passed else x for x in inputs]
        for place, y in self.live.items():
            pullback = functools.partial(self._pull_back, place, saved)
            outputs[place] = attach(Tensor(outputs[place], y.dtype, y.backend), inputs, pullback)
            outputs[place].activation = y.activation

    def _pull_back(self, place: int, saved: list[Array], grad: Tensor, *_: Any) -> list[Tensor | None]:
        if mode.grad_enabled or mode.hook:
            raise RuntimeError("the gradient of a jitted call cannot be differentiated or traced; call it unjitted")
        seeds = [grad if i == place else filled(y.shape, 0, y.dtype, y.backend) for i, y in self.live.items()]
        arrays = self._program(*(seed.array for seed in seeds), *saved)
        reached = {x.history for x in ancestry([self.live[place]])} if len(self.live) > 1 else None
        return [
            Tensor(array, x.dtype, x.backend) if reached is None or x.history in reached else None
            for x, array in zip(self.inputs, arrays, strict=True)
        ]

    @functools.cached_property
    def _program(self) -> Callable[..., list[Array]]:
        with Tracer() as tracer:
            inputs = [tracer.argument(Tensor(node, node.dtype, self.backend)).array for node in self.graph.inputs]
            results, _ = self.graph.interpret(tracer, inputs)
        try:
            return tracer.finish([Tensor(node, node.dtype, self.backend) for node in results]).compile()
        except Untraceable as refusal:
            warn_eager(refusal, "the gradient of a jitted call")
            return lambda *arrays: self.graph.interpret(self.backend, arrays)[0]

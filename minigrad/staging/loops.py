"""Recording a loop as one node of a graph, and its gradient as another loop.

The body runs on stand-ins for the carry and the slices, and its gradient graph is kept. The loop's pullback is a loop
in the other direction whose body is the backward pass through that graph, so the user's Python is not called again.
It has the same stand-ins, and feeds them from the stacked carries. Being a loop, it has a gradient in turn.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeAlias

from minigrad.autodiff.backward import attach_pullback, has_graph, key_of, propagate
from minigrad.autodiff.core import Tensor, next_serial
from minigrad.autodiff.mode import mode
from minigrad.autodiff.operands import BOOL, CPU, INT64, filled
from minigrad.autodiff.ops.arithmetic import where
from minigrad.autodiff.ops.creation import zeros_like
from minigrad.autodiff.transforms.loops import plain_loop
from minigrad.autodiff.variable import Leaf, Variable
from minigrad.backends import Shape
from minigrad.ir.graph import Check, Node
from minigrad.staging.bytecode import unfollowed
from minigrad.staging.loop_graph import LoopBuilder
from minigrad.staging.surroundings import leaving_python_alone

if TYPE_CHECKING:
    from minigrad.staging.tracer import Tracer

#: From the carries and one slice of each stack, to the next carries and the outputs.
Body: TypeAlias = Callable[[list[Tensor], list[Tensor]], tuple[list[Tensor], list[Tensor]]]


def record_scan(
    tracer: Tracer, body: Body, init: list[Tensor], xs: list[Tensor], length: int, reverse: bool
) -> tuple[list[Tensor], list[Tensor]]:
    slices = [_stand_in(tracer, x, x.shape[1:], x.requires_grad) for x in xs]
    with leaving_python_alone(body, tracer.refuse):
        return _RecordedLoop(tracer, length, reverse).record(body, init, xs, slices)


def record_while(
    tracer: Tracer,
    goes_on: Callable[[list[Tensor]], Tensor],
    step: Callable[[list[Tensor]], list[Tensor]],
    init: list[Tensor],
    max_steps: int,
) -> tuple[list[Tensor], Tensor]:
    """The last carries, and the steps that were needed: one more than `max_steps` if the loop was cut off."""

    def body(carry: list[Tensor], _: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        following = step(carry[1:])
        return [carry[0] + goes_on(following).astype(INT64), *following], []

    loop = _RecordedLoop(tracer, max(max_steps, 2), counted=True)  # the compiler has no axes shorter than 2
    with leaving_python_alone(body, tracer.refuse):
        (needed, *last), _ = loop.record(body, [goes_on(init).astype(INT64), *init], [], [])
    return last, needed


def _stand_in(tracer: Tracer, like: Tensor, shape: Shape, differentiable: bool) -> Tensor:
    """A tensor for an input of a body. Its gradient gathers at a leaf of its own."""
    tracer.on(like.backend)
    node = Node("input", (), (), shape, like.dtype)
    tracer.in_loops.add(node)
    return Tensor(node, like.dtype, like.backend, Leaf() if differentiable and mode.grad_enabled else None)


@dataclass
class _Carry:
    first: Tensor
    inside: Tensor  #: its stand-in
    following: Tensor  #: what the body gives for the next step


@dataclass(eq=False)
class _RecordedLoop:
    """The fields are those of a `Loop`. A counted loop's first carry is its number of steps."""

    tracer: Tracer
    length: int
    reverse: bool = False
    counted: bool = False
    forward: _RecordedLoop | None = None  #: the loop whose gradient this one is

    def record(
        self, body: Body, init: list[Tensor], xs: list[Tensor], slices: list[Tensor]
    ) -> tuple[list[Tensor], list[Tensor]]:
        """The last carries and the stacked outputs. `slices` stand in for a slice of each of `xs`."""
        tracer = self.tracer
        self.began: int = self.forward.began if self.forward else next_serial()
        self.xs, self.slices = xs, slices
        tracer.loop_depth += 1
        try:
            assigned, ys, checks = self._trace(body, init)
            passed = self._carry_checks(checks)
            # The carry of every step is stacked too, for the gradient. The compiler drops what is never read.
            self.outputs = [*ys, *(carry.inside for carry in self.carries)]
            results = self._add_to_graph(checks)
        finally:
            tracer.loop_depth -= 1

        self.constants = self._constants()
        inputs = [*(carry.first for carry in self.carries), *xs, *self.constants]
        sources = [*(carry.following for carry in self.carries), *self.outputs]
        tied = attach_pullback(results, inputs, self._pullback)
        results = [y if source.requires_grad else y.detach() for y, source in zip(tied, sources, strict=True)]
        for variable, last in zip(assigned, results[len(init) :], strict=False):
            tracer.assign(variable, last)
        for place, check in passed.items():
            tracer.require(results[place].array, results[place].array, check.error)
        return results[: len(init)], results[len(self.carries) :][: len(ys)]

    def _trace(self, body: Body, init: list[Tensor]) -> tuple[list[Variable], list[Tensor], list[Check]]:
        """Run the body until it is known which variables it assigns to, and which carries come to need a gradient.

        Those variables are carried too. Returns them, with the body's outputs and checks.
        """
        tracer = self.tracer
        assigned: dict[Variable, Tensor] = {}  # each with its value before the loop
        needing = [x.requires_grad and mode.grad_enabled for x in init]
        # Most often every float carry comes to need a gradient. Guessing so saves a run of the body.
        guess = [x.dtype.kind == "f" and mode.grad_enabled for x in init]
        while True:
            carries = [_stand_in(tracer, x, x.shape, needs) for x, needs in zip(init, guess, strict=True)]
            states = [_stand_in(tracer, x, x.shape, False) for x in assigned.values()]
            for variable, state in zip(assigned, states, strict=True):
                tracer.assign(variable, state)
            try:
                with tracer.set_aside() as effects:
                    following, ys = body(carries, self.slices)
            except ValueError:
                if guess == needing:
                    raise
                guess = needing  # some code refuses a tensor that needs a gradient
                continue
            needing = self._needing_gradients(carries, following, needing)
            if effects.changed_grads - {x.history for x, needs in zip(carries, needing, strict=True) if not needs}:
                tracer.refuse(
                    "a loop's body leaves a .grad changed; use mg.grad there, or end with the optimizer's step"
                )
            if guess == needing and effects.assigned.keys() <= assigned.keys():
                break
            guess = needing
            assigned = {variable: tracer.read(variable).detach() for variable in effects.assigned} | assigned

        following = [*following, *(effects.assigned.get(v, x).detach() for v, x in zip(assigned, states, strict=True))]
        parts = zip([*init, *assigned.values()], [*carries, *states], following, strict=True)
        self.carries = [_Carry(*part) for part in parts]
        return list(assigned), ys, effects.checks

    @unfollowed()
    def _needing_gradients(self, carries: list[Tensor], following: list[Tensor], known: list[bool]) -> list[bool]:
        """Whether each carry is `known` to need a gradient, or comes to depend on a tensor that does."""

        def is_inside(x: Tensor) -> bool:
            return has_graph(x) and x.history.serial > self.began and bool(x.inputs)

        while mode.grad_enabled:
            doubtful = {x.history for x, needs in zip(carries, known, strict=True) if not needs}
            found = [
                needs or any(not is_inside(x) and x.history not in doubtful for x in _behind([y], is_inside))
                for y, needs in zip(following, known, strict=True)
            ]
            if found == known:
                break
            known = found
        return known

    def _carry_checks(self, checks: list[Check]) -> dict[int, Check]:
        """For each check, carry whether it has passed so far. A failure also ends a counted loop."""
        backend, places = self.tracer.backend or CPU, {}
        for check in checks:
            ok = Tensor(check.ok, BOOL, backend)
            so_far = _stand_in(self.tracer, ok, ok.shape, False)
            places[len(self.carries)] = check
            self.carries.append(_Carry(filled(ok.shape, True, BOOL, backend), so_far, so_far & ok))
            if self.counted:
                self.carries[0].following = where(ok.all(), self.carries[0].following, 0)
        return places

    @unfollowed()
    def _add_to_graph(self, checks: list[Check]) -> list[Tensor]:
        lift = self.tracer.lift
        self.builder: LoopBuilder = LoopBuilder(self.tracer.in_loops, self.forward.builder if self.forward else None)
        results = self.builder.build(
            carries={c.inside.array: (lift(c.first.array), lift(c.following.array)) for c in self.carries},
            stacks={inside.array: lift(x.array) for inside, x in zip(self.slices, self.xs, strict=True)},
            outputs=[lift(y.array) for y in self.outputs],
            checks=checks,
            settings=(self.length, self.reverse, self.counted),
        )
        return [Tensor(node, node.dtype, self.tracer.backend or CPU) for node in results]

    @unfollowed()
    def _constants(self) -> list[Tensor]:
        """The tensors that are the same in every step and need a gradient: the body's gradient graph ends at them."""
        stand_ins = {x.history for x in (*self.slices, *(carry.inside for carry in self.carries))}
        results = [*(carry.following for carry in self.carries), *self.outputs]
        made_here = _behind(results, lambda x: x.history.serial > self.began)
        varying: set[Any] = stand_ins - {None}
        self.may_call_users_code = False  # in the backward pass, for a custom gradient
        for x in sorted(filter(has_graph, made_here), key=key_of):
            if x.history.serial > self.began and (
                callable(x.history.rules)  # a custom gradient need not be linear, so it must see each step alone
                or any(self.builder.varies(y.array) or key_of(y) in varying for y in (x, *x.inputs))
            ):
                varying.add(key_of(x))
                self.may_call_users_code |= callable(x.history.rules)
        return [x for x in _behind(results, lambda x: key_of(x) in varying) if key_of(x) not in varying]

    def _pullback(self, grads: list[Tensor | None], results: list[Tensor], wanted: list[bool]) -> list[Tensor | None]:
        count, carries = len(self.carries), self.carries
        ends = {key_of(x) for x in self.constants}
        seeds = [(y, g) for y, g in zip(self.outputs, grads[count:], strict=True) if g is not None]
        given = [carry.inside for carry, g in zip(carries, grads, strict=False) if g is not None]
        reached = self._reached([*given, *(y for y, _ in seeds)], ends)

        def gets_gradient(tensors: Sequence[Tensor], first: int) -> dict[int, Tensor]:
            return {place: x for place, x in enumerate(tensors, first) if wanted[place] and key_of(x) in reached}

        moving = {place: carry for place, carry in enumerate(carries) if key_of(carry.inside) in reached}
        sliced, summed = gets_gradient(self.slices, count), gets_gradient(self.constants, count + len(self.xs))
        steps = results[:1] if self.counted else []

        def backward_step(carry: list[Tensor], seed_slices: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
            carried, totals = carry[len(steps) :][: len(moving)], carry[len(steps) + len(moving) :]
            outputs = [*(c.following for c in moving.values()), *(y for y, _ in seeds)]
            found = _gradients(outputs, [*carried, *seed_slices], ends)
            carried = [found(c.inside) for c in moving.values()]
            totals = [total + found(x) for total, x in zip(totals, summed.values(), strict=True)]
            return [*carry[: len(steps)], *carried, *totals], [found(x) for x in sliced.values()]

        first = [zeros_like(carries[place].inside) if (g := grads[place]) is None else g for place in moving]
        init = [*steps, *first, *map(zeros_like, summed.values())]
        loop = functools.partial(self._record_reversed, results[len(results) - count :])
        with nullcontext() if self.may_call_users_code else unfollowed():
            last, stacked = plain_loop(loop, backward_step, init, [g for _, g in seeds])
        by_place = dict(zip([*moving, *summed, *sliced], [*last[len(steps) :], *stacked], strict=True))
        return [by_place.get(place) for place in range(len(wanted))]

    def _record_reversed(
        self, stacked_carries: list[Tensor], body: Body, init: list[Tensor], xs: list[Tensor]
    ) -> tuple[list[Tensor], list[Tensor]]:
        """Record a loop in the other direction, in which this loop's stand-ins take their values again."""
        own = [*(carry.inside for carry in self.carries), *self.slices]
        slices = [_stand_in(self.tracer, x, x.shape[1:], x.requires_grad) for x in xs]
        return _RecordedLoop(self.tracer, self.length, not self.reverse, self.counted, self).record(
            lambda carry, _: body(carry, slices), init, [*stacked_carries, *self.xs, *xs], [*own, *slices]
        )

    @unfollowed()
    def _reached(self, tensors: list[Tensor], ends: set[Any]) -> set[Any]:
        """The key of each tensor that a gradient from these reaches, in this step or an earlier one."""
        reached: set[Any] = set()

        def is_new(x: Tensor) -> bool:
            return key_of(x) not in ends and key_of(x) not in reached

        while tensors:
            reached |= set(map(key_of, _behind(tensors, is_new)))
            following = [carry.following for carry in self.carries if key_of(carry.inside) in reached]
            tensors = [x for x in following if x.requires_grad and key_of(x) not in reached]
        return reached


def _behind(tensors: Iterable[Tensor], goes_through: Callable[[Tensor], bool]) -> Iterator[Tensor]:
    """These tensors and those that they were computed from, each once. `goes_through` says where to walk on."""
    stack, seen = list(tensors), set()
    while stack:
        x = stack.pop()
        if x.requires_grad and key_of(x) not in seen:
            seen.add(key_of(x))
            yield x
            if has_graph(x) and goes_through(x):
                stack += x.inputs


def _gradients(outputs: list[Tensor], seeds: list[Tensor], ends: set[Any]) -> Callable[[Tensor], Tensor]:
    """One backward pass from several outputs, as a function from a stand-in or a constant to its gradient."""
    found = propagate(zip(outputs, seeds, strict=True), ends=ends)
    return lambda x: found[key_of(x)] if key_of(x) in found else zeros_like(x)

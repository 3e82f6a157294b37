"""A model, which may be a module or any function: its state, its device, its mode and its outputs in a trace."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from minigrad.autodiff.core import Tensor
from minigrad.autodiff.operands import CPU, as_tensor
from minigrad.autodiff.variable import Buffer, Parameter, Variable
from minigrad.backends import Backend, Shape
from minigrad.nn import Module
from minigrad.nn.walk import Walk
from minigrad.staging.recording import tracing_lock
from minigrad.staging.tracer import Tracer
from minigrad.staging.trees import map_leaves


def modules_of(model: Any) -> list[Module]:
    """A module and those inside it, or those that a function can reach."""
    return [module for _, module in Walk(model).of_kind(Module)]


def model_state(model: Any) -> list[Variable]:
    """The parameters, and then the buffers."""
    walk = Walk(model)
    return [variable for kind in (Parameter, Buffer) for _, variable in walk.of_kind(kind)]


def backend_of(model: Any) -> Backend:
    variables = model_state(model)
    return variables[0].backend if variables else CPU


@contextmanager
def eval_mode(model: Any) -> Iterator[None]:
    """Put a model in eval mode for the length of a block. Each of its layers then gets its own mode back."""
    with tracing_lock:
        modes = [(module, module.training) for module in modules_of(model)]
        if not any(training for _, training in modes):
            yield
            return
        told = modes[:1] if isinstance(model, Module) else modes
        try:
            for module, _ in told:
                module.eval()
            yield
        finally:
            try:
                _restore(told, modes)
            except KeyboardInterrupt:  # or a later run could train with its dropout off
                _restore(told, modes)
                raise


def _restore(told: list[tuple[Module, bool]], modes: list[tuple[Module, bool]]) -> None:
    for module, training in told:
        module.train(training)  # a subclass may do more there than set the flags
    for module, training in modes:
        module.training = training


@contextmanager
def training_mode(model: Any) -> Iterator[None]:
    """A model in eval mode trains all the same. In one that is not, layers that were put in eval mode stay so."""
    resting = [] if getattr(model, "training", True) else [m for m in modules_of(model) if not m.training]
    try:
        for module in resting:
            module.training = True
        yield
    finally:
        for module in resting:
            module.training = False


def traced_outputs(
    model: Callable[..., Any], tracer: Tracer, examples: Iterable[Tensor], shapes: Iterable[Shape]
) -> tuple[list[Tensor], Any]:
    """The outputs for arguments like `examples` in these shapes, and the result with a number in place of each."""
    outputs: list[Tensor] = []

    def number(y: Any) -> int:
        outputs.append(as_tensor(y))
        return len(outputs) - 1

    return outputs, map_leaves(number, model(*map(tracer.argument, examples, shapes)))

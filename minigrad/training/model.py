"""A model, which may be a module or any function: its state, its device and its mode."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from minigrad.autodiff.mode import no_grad
from minigrad.autodiff.operands import CPU, as_tensor
from minigrad.autodiff.trees import map_tree
from minigrad.autodiff.variable import Buffer, Parameter, Variable
from minigrad.backends import Backend
from minigrad.nn import Module
from minigrad.nn.modes import OwnModes, this_thread
from minigrad.nn.walk import Walk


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


def modules_with_own_eval(model: Any) -> list[Module]:
    """The modules that override `train` or `eval`. If the model is a module, it looks after those inside it."""
    modules = [model] if isinstance(model, Module) else modules_of(model)
    return [module for module in modules if (type(module).train, type(module).eval) != (Module.train, Module.eval)]


def is_evaluating(model: Any) -> bool:
    return this_thread.evaluated is model


@contextmanager
def eval_mode(model: Any) -> Iterator[None]:
    """For the length of a block, every module is in eval mode as far as this thread can tell."""
    if is_evaluating(model):
        yield
        return
    told, outer = [(module, module.training) for module in modules_with_own_eval(model)], this_thread.evaluated
    with OwnModes(lambda module: False):
        try:
            this_thread.evaluated = model
            for module, _ in told:
                module.eval()
            yield
        finally:
            this_thread.evaluated = outer
            for module, training in told:
                module.train(training)


def in_eval_mode(function: Callable[..., Any], model: Any) -> Callable[..., Any]:
    """The function as `predict` calls it: with its model in eval mode, no gradients, and only tensors for results."""

    def call(*inputs: Any) -> Any:
        with eval_mode(model), no_grad():
            return map_tree(lambda y: as_tensor(y).detach(), function(*inputs))

    return call


@contextmanager
def training_mode(model: Any) -> Iterator[None]:
    """Put a model that is in eval mode in training mode, for a block. Any other keeps the modes of its layers."""
    resting = [] if getattr(model, "training", True) else [m for m in modules_of(model) if not m.training]
    try:
        if resting:
            Module.train(model)
        yield
    finally:
        for module in resting:
            module.training = False

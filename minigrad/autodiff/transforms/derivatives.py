"""Derivatives as functions: `grad` and its relatives. They leave every `.grad` alone, and they nest.

What they differentiate with respect to may be a tensor, a module, or tuples, lists and dicts of those. A derivative
has the same form, with a list in the order of `parameters()` for a module.
"""

import functools
from collections.abc import Callable
from typing import Any
from weakref import WeakKeyDictionary

from minigrad.autodiff.core import Tensor, attach
from minigrad.autodiff.mode import mode, using
from minigrad.autodiff.ops.creation import ones_like, zeros_like
from minigrad.autodiff.transforms.arguments import fitted, floats, is_module, tensors_of, varying
from minigrad.autodiff.transforms.forward import Tangents, has_backward_graph, tangent_of, with_tangent
from minigrad.autodiff.transforms.hook import Transforming
from minigrad.autodiff.transforms.linearized import Linearized, evaluate, is_pushing, wants_graph, without_graph
from minigrad.autodiff.trees import Tree, map_tree


def value_and_grad(f: Callable[..., Any], argnums: Any = 0, has_aux: bool = False) -> Callable[..., tuple[Any, Any]]:
    """A function that returns the single value of `f` and its gradient with respect to the argument at `argnums`.

    That argument is a tensor, a module, or tuples, lists and dicts of those. The gradient has the same form, with a
    list in the order of `parameters()` for a module. A tuple of `argnums` gives a tuple of gradients. With `has_aux`,
    `f` returns `(value, aux)`, and the result is `((value, aux), gradient)`.

    >>> mg.value_and_grad(lambda x: x * x)(3.0)
    (tensor(9.), tensor(6.))
    """

    @functools.wraps(f, updated=())
    def differentiated(*args: Any, **kwargs: Any) -> tuple[Any, Any]:
        run = Linearized(*varying(f, argnums, args, kwargs), has_aux)
        value = run.value
        if not isinstance(value, Tensor):
            kind = type(value).__name__
            raise ValueError(f"the function must return one tensor, not a {kind}; for (value, aux), set has_aux=True")
        if value.size != 1:
            raise ValueError(f"a gradient needs a single value, not shape {value.shape}; sum it, or use jacobian")
        seed = ones_like(value)
        if run.has_module and not is_pushing():
            # A step that releases the gradients' graph then frees the value's too.
            seed = attach(seed, (value,), (lambda g, y: zeros_like(g),))
        return (value, run.aux) if has_aux else value, run.like_x(run.pull([seed]))

    return differentiated


def grad(f: Callable[..., Any], argnums: Any = 0, has_aux: bool = False) -> Callable[..., Any]:
    """As `value_and_grad`, but the function returns the gradient alone; with `has_aux`, `(gradient, aux)`.

    >>> mg.grad(mg.grad(lambda x: x**3))(2.0)
    tensor(12.)
    """
    differentiated = value_and_grad(f, argnums, has_aux)

    @functools.wraps(f, updated=())
    def gradient(*args: Any, **kwargs: Any) -> Any:
        value, grads = differentiated(*args, **kwargs)
        return (grads, value[1]) if has_aux else grads

    return gradient


def vjp(f: Callable[[Tree], Tree], x: Tree) -> tuple[Tree, Callable[[Tree], Tree]]:
    """`f(x)`, and its pullback: a function from a gradient of that value to the gradient of `x`, to call at will.

    >>> value, pullback = mg.vjp(lambda x: x * x, mg.tensor([1.0, 2.0]))
    >>> pullback(mg.tensor([1.0, 10.0]))
    tensor([ 2., 40.])
    """
    run = Linearized(f, x)
    return run.value, lambda gradient: run.like_x(run.pull(fitted("gradient", gradient, run.value)))


def jvp(f: Callable[[Tree], Tree], x: Tree, direction: Tree = 1.0) -> tuple[Tree, Tree]:
    """`f(x)`, and its derivative as `x` moves in a `direction`, which has the form of a gradient and is broadcast.

    This is forward mode, the quick way for few variables and many values. It keeps no graph, however long `f` runs,
    unless the results need a gradient in turn.

    >>> mg.jvp(lambda t: mg.stack([t, t * t]), 3.0)
    (tensor([3., 9.]), tensor([1., 6.]))
    """
    x, hook = floats(x), Transforming.now()
    directions = iter(fitted("direction", direction, tensors_of(x)))
    tangents: Tangents = WeakKeyDictionary()

    def moving(leaf: Any) -> Any:
        if not is_module(leaf):
            return with_tangent(leaf, next(directions), tangents)
        for parameter in leaf.parameters():
            earlier = tangents.get(parameter.leaf)  # if two modules share it
            tangents[parameter.leaf] = next(directions) if earlier is None else next(directions) + earlier
        return leaf

    outer = hook.tangents if mode.grad_enabled else ()
    with hook.changed(tangents=(*outer, tangents), keeps_graph=wants_graph()), using(grad_enabled=True):
        value, _, _ = evaluate(f, map_tree(moving, x), has_aux=False)
    derivative = map_tree(lambda y: zeros_like(y) if (found := tangent_of(y, tangents)) is None else found, value)
    tangents.clear()
    keeps = wants_graph()
    return map_tree(lambda y: y if keeps and has_backward_graph(y) else without_graph(y), (value, derivative))

"""Derivatives as functions: `grad` and its relatives. They leave every `.grad` alone, and they nest.

What they differentiate with respect to may be a tensor, a module, or tuples, lists and dicts of those. A derivative
has the same form, with a list in the order of `parameters()` for a module.
"""

import contextlib
import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any
from weakref import WeakKeyDictionary

from minigrad.autodiff.backward import ancestry, gradients, has_graph
from minigrad.autodiff.core import Tensor, attach, next_serial
from minigrad.autodiff.interop import differentiating
from minigrad.autodiff.mode import mode, using
from minigrad.autodiff.operands import as_tensor, operand_for, positions
from minigrad.autodiff.ops.arithmetic import pass_through
from minigrad.autodiff.ops.creation import ones_like, zeros, zeros_like
from minigrad.autodiff.ops.shapes import broadcast_to, concatenate, reshaped, stack
from minigrad.autodiff.transforms.arguments import as_tensors, is_module, map_like, number_lists_as_tensors
from minigrad.autodiff.transforms.forward import Tangents, has_backward_graph, own_copy, tangent_of, with_tangent
from minigrad.autodiff.transforms.hook import Transforming
from minigrad.autodiff.transforms.members import MemberValueError, moved
from minigrad.autodiff.transforms.vectorizing import vmap
from minigrad.autodiff.trees import Tree, leaves, map_tree, with_leaves

#: `jacobian` takes as many rows at once as keep each of its tensors within this many elements.
ELEMENTS_AT_ONCE = 2**23


class _Linearized:
    """One run of `f(x)` that keeps its graph, for backward passes from its `outputs` to the `sources` in `x`."""

    def __init__(self, f: Callable[[Tree], Any], x: Tree, has_aux: bool = False) -> None:
        self.since = next_serial()
        with _keeping_graph():
            x = map_tree(lambda leaf: leaf if is_module(leaf) else own_copy(leaf), _floats(x))
            self.sources = _tensors_of(x)
            value, aux = _run(f, x, has_aux)
        self.outputs, self.has_module = leaves(value), any(map(is_module, leaves(x)))
        # The results carry a graph only if some outer derivative could use one.
        behind = ancestry([*self.outputs, *filter(_is_result, leaves(aux))])
        self.is_nested = _wants_graph() and (self.has_module or any(map(self._is_outer, behind)))
        self.value, self.aux = value, aux
        if not self.is_nested:
            self.value = _without_graphs(value)
            self.aux = _without_graphs(aux)

    def _is_outer(self, x: Tensor) -> bool:
        return has_backward_graph(x) and (not has_graph(x) or x.history.serial < self.since)

    def pull(self, seeds: Sequence[Any]) -> list[Tensor]:
        """From the gradient of each output, or None, to that of each source."""
        sources = leaves(self.sources)
        is_nested = self.is_nested or any(map(has_backward_graph, leaves(seeds)))
        with contextlib.nullcontext() if is_nested else _keeping_no_graph():
            found = gradients(self.outputs, seeds, sources, self.since)
        return [zeros_like(x) if grad is None else grad for x, grad in zip(sources, found, strict=True)]


def _wants_graph() -> bool:
    return mode.grad_enabled and getattr(mode.tracer, "keeps_graph", True)


def _keeping_graph() -> contextlib.AbstractContextManager[None]:
    """A block that records its graph, even under `no_grad`. That still cuts it off from the tangents of a `jvp`."""
    hook = mode.tracer
    if type(hook) is Transforming:
        hook = hook.but(keeps_graph=True, tangents=hook.tangents if mode.grad_enabled else ())
    return using(grad_enabled=True, tracer=hook)


def _keeping_no_graph() -> contextlib.AbstractContextManager[None]:
    """As `no_grad`, but the tangents of a `jvp` go on."""
    return mode.tracer.changed(keeps_graph=False) if getattr(mode.tracer, "tangents", ()) else using(grad_enabled=False)


def _is_result(x: Any) -> bool:
    return type(x) is Tensor and x.requires_grad


def _without_graphs(tree: Tree) -> Tree:
    if not any(map(_is_result, leaves(tree))):
        return tree
    with _keeping_no_graph():
        return map_tree(lambda y: attach(y.detach(), (y,), (pass_through,)) if _is_result(y) else y, tree)


def _floats(x: Tree) -> Tree:
    """What is differentiated with respect to, with a module or a float tensor for each leaf."""

    def checked(leaf: Any) -> Any:
        if not is_module(leaf) and (leaf := as_tensor(leaf)).dtype.kind != "f":
            raise ValueError(f"only floats have gradients, and this argument is {leaf.dtype}; write 3.0 for 3")
        return leaf

    return map_tree(checked, number_lists_as_tensors(x))


def _tensors_of(x: Tree) -> Tree:
    return map_tree(lambda leaf: list(leaf.parameters()) if is_module(leaf) else leaf, x)


def _run(f: Callable[[Tree], Any], x: Tree, has_aux: bool) -> tuple[Tree, Any]:
    """The value of `f` as a tree of tensors, and what it gave beside."""
    with differentiating() as check:
        result = f(x)
        if has_aux and not (isinstance(result, tuple | list) and len(result) == 2):
            raise TypeError("with has_aux=True, the function must return a pair, (value, aux)")
        value, aux = result if has_aux else (result, None)
        value = as_tensors(value, "only tensors have derivatives")
        for y in leaves(value):
            check(y)
    if value is None:
        raise ValueError("the function returned None; it must return the value to differentiate")
    return value, aux


def _fitted(name: str, given: Tree, like: Tree) -> list[Tensor]:
    """A tensor like each leaf of `like`, broadcast from the matching part of `given` or from one number for all."""
    found: dict[int, Tensor] = {}
    tensors = leaves(like)

    def fit(place: int | None, part: Any) -> None:
        if place is not None:
            x = tensors[place]
            found[place] = broadcast_to(as_tensor(operand_for(x, part), x.dtype), x.shape)

    if isinstance(given, int | float):
        given = with_leaves(like, [given] * len(tensors))
    try:
        map_like(fit, with_leaves(like, range(len(tensors))), given)
    except ValueError as error:
        raise type(error)(f"the {name} does not fit: {error}") from None
    return [found[place] for place in range(len(tensors))]


def _varying(f: Callable[..., Any], argnums: Any, args: Sequence[Any], kwargs: Any) -> tuple[Callable[..., Any], Tree]:
    """`f` as a function of the arguments at `argnums` alone, and those arguments."""
    is_many = isinstance(argnums, tuple | list)
    places = [operator.index(place) for place in (argnums if is_many else [argnums])]
    if not all(-len(args) <= place < len(args) for place in places):
        raise TypeError(f"argnums is {argnums}, but the function was given {len(args)} positional arguments")
    if len({place % len(args) for place in places}) < len(places):
        raise ValueError(f"an argument is repeated in argnums={argnums}")

    def of_those(x: Tree) -> Any:
        given = list(args)
        for place, part in zip(places, x if is_many else [x], strict=True):
            given[place] = part
        return f(*given, **kwargs)

    return of_those, tuple([_floats(args[place]) for place in places]) if is_many else args[argnums]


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
        run = _Linearized(*_varying(f, argnums, args, kwargs), has_aux)
        value = run.value
        if not isinstance(value, Tensor):
            kind = type(value).__name__
            raise ValueError(f"the function must return one tensor, not a {kind}; for (value, aux), set has_aux=True")
        if value.size != 1:
            raise ValueError(f"a gradient needs a single value, not shape {value.shape}; sum it, or use jacobian")
        seed = ones_like(value)
        if run.has_module and not getattr(mode.tracer, "tangents", ()):
            # A step that releases the gradients' graph then frees the value's too.
            seed = attach(seed, (value,), (lambda g, y: zeros_like(g),))
        return (value, run.aux) if has_aux else value, with_leaves(run.sources, run.pull([seed]))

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
    run = _Linearized(f, x)
    return run.value, lambda gradient: with_leaves(run.sources, run.pull(_fitted("gradient", gradient, run.value)))


def jvp(f: Callable[[Tree], Tree], x: Tree, direction: Tree = 1.0) -> tuple[Tree, Tree]:
    """`f(x)`, and its derivative as `x` moves in a `direction`, which has the form of a gradient and is broadcast.

    This is forward mode, the quick way for few variables and many values. It keeps no graph, however long `f` runs,
    unless the results need a gradient in turn.

    >>> mg.jvp(lambda t: mg.stack([t, t * t]), 3.0)
    (tensor([3., 9.]), tensor([1., 6.]))
    """
    x, hook = _floats(x), Transforming.now()
    directions = iter(_fitted("direction", direction, _tensors_of(x)))
    tangents: Tangents = WeakKeyDictionary()

    def moving(leaf: Any) -> Any:
        if not is_module(leaf):
            return with_tangent(leaf, next(directions), tangents)
        for parameter in leaf.parameters():
            earlier = tangents.get(parameter.leaf)  # if two modules share it
            tangents[parameter.leaf] = next(directions) if earlier is None else next(directions) + earlier
        return leaf

    outer = hook.tangents if mode.grad_enabled else ()
    with hook.changed(tangents=(*outer, tangents), keeps_graph=_wants_graph()), using(grad_enabled=True):
        value, _ = _run(f, map_tree(moving, x), has_aux=False)
    derivative = map_tree(lambda y: zeros_like(y) if (found := tangent_of(y, tangents)) is None else found, value)
    tangents.clear()
    keeps = _wants_graph()
    return map_tree(lambda y: y if keeps and has_backward_graph(y) else _without_graphs(y), (value, derivative))


def jacobian(f: Callable[..., Any], argnums: Any = 0) -> Callable[..., Any]:
    """A function for all first derivatives of `f(x)`, of shape `f(x).shape + x.shape`.

    `f` runs once. The rows are found together by `vmap`, or the columns if they are fewer. If the value is a tuple,
    list or dict, so is the result, and each of its entries has the form of a gradient.

    >>> mg.jacobian(lambda x: x * x)(mg.tensor([1.0, 2.0]))
    tensor([[2., 0.],
            [0., 4.]])
    """

    @functools.wraps(f, updated=())
    def differentiated(*args: Any, **kwargs: Any) -> Any:
        run = _Linearized(*_varying(f, argnums, args, kwargs))
        rows = [with_leaves(run.sources, row) for row in _blocks(run)]
        return with_leaves(run.value, rows)

    return differentiated


def _blocks(run: _Linearized) -> list[list[Tensor]]:
    """For each output, its derivatives with respect to each source."""
    outputs, sources = run.outputs, leaves(run.sources)
    largest = max([x.size for x in (*ancestry(outputs), *outputs, *sources)], default=0)
    at_once = max(ELEMENTS_AT_ONCE // max(largest, 1), 1)
    is_custom = mode.last_custom_gradient > run.since  # such a rule may not be linear, or have no derivative
    if is_custom or sum(y.size for y in outputs) <= sum(x.size for x in sources):
        rows = [_images(run.pull, outputs, place, sources, at_once) for place in range(len(outputs))]
    else:  # the pullback is linear, and its own pullback leads forward
        transposed = _Linearized(run.pull, [zeros(y.shape, _float_dtype(y), y.device) for y in outputs])
        columns = [_images(transposed.pull, sources, place, outputs, at_once) for place in range(len(sources))]
        rows = [
            [moved(column[place], 0, column[place].ndim - 1) for column in columns] for place in range(len(outputs))
        ]
    return [
        [reshaped(block, y.shape + x.shape).astype(x.dtype) for x, block in zip(sources, row, strict=True)]
        for y, row in zip(outputs, rows, strict=True)
    ]


def _float_dtype(y: Tensor) -> Any:
    return y.dtype if y.dtype.kind == "f" else "float32"


def _images(
    linear: Callable[[list[Any]], list[Tensor]],
    inputs: list[Tensor],
    place: int,
    results: list[Tensor],
    at_once: int,
) -> list[Tensor]:
    """What a linear function makes of each unit vector of its input at `place`, stacked for each of its results."""
    x = inputs[place]
    if not x.size:
        return [zeros((0, *y.shape), y.dtype, y.device) for y in results]
    numbers = positions(x.size, x.backend)

    def image(number: Tensor) -> list[Tensor]:
        unit = (reshaped(numbers, x.shape) == number).astype(x.dtype)
        return linear([unit if i == place else None for i in range(len(inputs))])

    try:
        parts = [vmap(image)(numbers[start : start + at_once]) for start in range(0, x.size, at_once)]
    except MemberValueError:  # a custom gradient hands its rows to NumPy, and must have them one at a time
        return [stack(column) for column in zip(*map(image, numbers), strict=True)]
    return [concatenate(column) for column in zip(*parts, strict=True)]


def hessian(f: Callable[..., Any], argnums: Any = 0) -> Callable[..., Any]:
    """A function for all second derivatives of a single value `f(x)`, of shape `x.shape + x.shape`.

    >>> mg.hessian(lambda x: x[0] * x[1])(mg.tensor([1.0, 2.0]))
    tensor([[0., 1.],
            [1., 0.]])
    """
    return jacobian(grad(f, argnums), argnums)

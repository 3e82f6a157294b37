"""The backward pass: one loop over results, from the newest to the oldest."""

from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from heapq import heappop, heappush
from typing import Any, NamedTuple, TypeAlias

from minigrad.autodiff.core import History, Tensor, attach, method, next_serial
from minigrad.autodiff.formulas import rule_formula
from minigrad.autodiff.mode import mode
from minigrad.autodiff.operands import TensorLike, as_tensor, operand_for
from minigrad.autodiff.ops.reductions import sum_to
from minigrad.autodiff.ops.shapes import reshaped
from minigrad.autodiff.pieces import Pieces
from minigrad.hints import explains_arguments

#: From the gradient of each result (None if it has none), the results, and whether each input wants a gradient,
#: to the gradient of each input (None if it gets none).
Pullback: TypeAlias = Callable[[list[Tensor | None], list[Tensor], list[bool]], Sequence[Tensor | None]]


def attach_pullback(results: Sequence[Tensor], inputs: Sequence[Tensor], pullback: Pullback) -> list[Tensor]:
    """As `attach`, with one function for all inputs. It runs once, when the gradients of all results are known."""
    if not results:
        return []
    joint = Joint([y.detach() for y in results], pullback)
    return joint.results(attach(joint.values[0], inputs, joint))


class Joint(NamedTuple):
    """The gradient rule of an op with several results. In the graph, one hidden tensor, `op`, stands for them all."""

    values: list[Tensor]
    pullback: Pullback

    def results(self, op: Tensor) -> list[Tensor]:
        """The results as tensors computed from `op`. Their rules hand it lists of (place, gradient)."""
        return [
            attach(y, (op,), (lambda g, y, place=place: [(place, g)],)) if y.dtype.kind == "f" else y
            for place, y in enumerate(self.values)
        ]

    def __call__(self, handed: list[tuple[int, Tensor]], op: Tensor, wanted: list[bool]) -> Sequence[Tensor | None]:
        grads: list[Any] = [None] * len(self.values)
        for place, grad in handed:
            grads[place] = grad if grads[place] is None else grads[place] + grad
        return self.pullback(grads, self.results(op), wanted)


def input_gradients(rules: Any, grad: Any, result: Tensor, wanted: list[bool]) -> Sequence[Any]:
    """What an op's rules give for each input that is wanted, whether they are one function or one for each."""
    if callable(rules):
        return rules(grad, result, wanted)
    return [rules[place](grad, result) if wants else None for place, wants in enumerate(wanted)]


def key_of(x: Tensor) -> Any:
    """What `propagate` files the gradient of a tensor under: its `Leaf`, or the number of its `History`."""
    return x.history.serial if has_graph(x) else x.history


def gradients(outputs: Sequence[Tensor], seeds: Sequence[Any], sources: Sequence[Tensor], since: int) -> list[Any]:
    """The gradient of each source, or None where none arrives. An output whose seed is None sends nothing."""
    given = [(output, seed) for output, seed in zip(outputs, seeds, strict=True) if seed is not None]
    found = propagate(given, since, ends=set(map(key_of, sources)))
    return [found.get(key_of(x)) for x in sources]


def propagate(
    seeds: Iterable[tuple[Tensor, Tensor]], since: int = 0, keep: bool = True, ends: Container[Any] = ()
) -> dict[Any, Tensor]:
    """The backward pass, from pairs of an output and its gradient. It gives the gradients of the leaves, by `key_of`.

    It goes no further than the keys in `ends`, and gives their gradients too. Given the serial number `since`, older
    results and leaves that are not ends count as constants. Unless `keep` is set, the graph is used up.
    """
    grads: dict[Any, Any] = {}
    waiting: list[tuple[int, Tensor]] = []

    def send(x: Tensor, grad: Any) -> None:
        key = x.history
        if type(key) is History:
            key = key.serial
            if key > since and key not in grads and key not in ends:
                heappush(waiting, (-key, x))
        if type(grad) is Tensor and grad.shape != x.shape:
            grad = sum_to(grad, x)
        grads[key] = _accumulate(x, grads.get(key), grad) if key in grads or type(grad) is not Tensor else grad

    def is_wanted(history: Any) -> bool:
        return history.serial > since if type(history) is History else history in ends

    hook = mode.hook  # on its way into a `vmap`, the pass sets another
    try:
        for output, seed in seeds:
            if output.history is not None and (not since or is_wanted(output.history)):
                send(output, seed)
        while waiting:
            result = heappop(waiting)[1]
            history = result.history
            inputs, rules = history.inputs, history.rules
            if not inputs:
                raise RuntimeError(
                    "this graph was already used by backward or an optimizer step, and has let go of its arrays; "
                    "compute the value again, or pass retain_graph=True to the first backward"
                )
            grad = grads.pop(history.serial)
            if type(grad) is Pieces:
                grad = grad.total()
            if callable(rules):  # one function for all inputs
                wanted = [x.history is not None and (not since or is_wanted(x.history)) for x in inputs]
                later, mode.hook = mode.hook, hook  # it may be foreign to any `vmap` that the pass has met
                input_grads = rules(grad, result, wanted) if any(wanted) else ()
                mode.hook = later
                for place, found in enumerate(input_grads):
                    if wanted[place] and found is not None:
                        send(inputs[place], found.value() if isinstance(found, Tensor) else found)
            else:
                for place, x in enumerate(inputs):
                    if x.history is not None and (not since or is_wanted(x.history)):
                        send(x, rules[place](grad, result))
            if not keep:
                result.history = History(history.serial)
        return {key: grad.total() if type(grad) is Pieces else grad for key, grad in grads.items()}
    finally:
        mode.hook = hook


_plus = rule_formula(lambda ops, total, grad: total + grad)


def _accumulate(x: Tensor, total: Any, grad: Any) -> Any:
    """Add what a rule has just given to the `total` that `x` has gathered so far, which may be None."""
    if type(grad) is list:  # from the results of `attach_pullback`
        return (total or []) + grad
    if total is not None and (total.dtype is not x.dtype or total.backend is not x.backend):
        raise RuntimeError("a parameter was moved or cast in the middle of this computation")
    if type(total) is type(grad) is Tensor:
        return _plus(total, grad)
    if type(total) is not Pieces:
        total = Pieces(x, total)
    total.add(grad)
    return total


@method()
@explains_arguments
def backward(output: Tensor, gradient: TensorLike = None, retain_graph: bool = False) -> None:
    """Add this value's gradient to the `.grad` of every parameter that it depends on.

    A value of several elements needs `gradient`, of its shape, to weigh them. The graph is used up,
    so that its arrays are freed, unless `retain_graph` is set.
    """
    output = output.value()
    if hasattr(mode.hook, "before_backward"):
        mode.hook.before_backward(output)
    if output.history is None:
        raise ValueError("this value has no gradient: it depends on no parameter, or was computed under no_grad")
    if gradient is None and output.size != 1:
        raise ValueError(f"backward needs a single value, not shape {output.shape}; take its sum or mean first")
    before = mode.grad_enabled
    try:
        mode.grad_enabled = False
        if gradient is None:
            seed = reshaped(operand_for(output, 1), output.shape)
        else:
            seed = as_tensor(operand_for(output, gradient), output.dtype).detach()
        if seed.shape != output.shape:
            raise ValueError(f"a gradient of shape {seed.shape} does not fit a value of shape {output.shape}")
        for leaf, grad in propagate([(output, seed)], keep=retain_graph).items():
            earlier = leaf.get()
            leaf.set(grad if earlier is None else earlier + grad)
    finally:
        mode.grad_enabled = before


def has_graph(x: Tensor) -> bool:
    """Whether `x` was computed from something that needs a gradient. That graph may be used up."""
    return type(x.history) is History


def is_used_up(x: Tensor) -> bool:
    """Whether `x` had a graph, and has let go of it."""
    return has_graph(x) and not x.history.inputs


def used_up_history() -> History:
    """A history for a new tensor, as `backward` would have left it."""
    return History(next_serial())


def ancestry(tensors: Iterable[Tensor], barriers: Iterable[Tensor] = (), since: int = 0) -> Iterator[Tensor]:
    """Each tensor in the graph behind these, stopping short of the `barriers`, and at results from before `since`."""
    stack, seen = list(tensors), set(map(id, barriers))
    while stack:
        x = stack.pop()
        if x.history is not None and id(x) not in seen:
            seen.add(id(x))
            yield x
            if has_graph(x) and x.history.serial > since:
                stack += x.inputs


def release(tensors: Iterable[Tensor]) -> None:
    """Use up the graph behind these tensors, as `backward` does, so that its arrays are freed."""
    for x in list(filter(has_graph, ancestry(tensors))):
        x.history = History(x.history.serial)


def is_live(x: Tensor) -> bool:
    """Whether `backward` from `x` could succeed: it has a graph, and no part of that is used up."""
    return x.history is not None and not any(map(is_used_up, ancestry([x])))

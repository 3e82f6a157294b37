"""Limiting the length of a gradient."""

from collections.abc import Iterable, Sequence

from minigrad.autodiff import Tensor, minimum, norm, stack, zeros
from minigrad.autodiff.variable import Parameter
from minigrad.optim.groups import distinct


def _length_and_factor(grads: Sequence[Tensor], max_norm: float) -> tuple[Tensor, Tensor]:
    if not max_norm >= 0:
        raise ValueError(f"max_norm must be at least 0, not {max_norm!r}")
    length = norm(stack([norm(grad) for grad in grads])) if grads else zeros(())
    return length, minimum(max_norm / (length + 1e-6), 1)


def clip_grad_norm(parameters: Iterable[Parameter], max_norm: float) -> Tensor:
    """Scale each `.grad` so that all, as one vector, are no longer than `max_norm`. Returns the length they had.

    >>> w = mg.tensor([3.0, 4.0], requires_grad=True)
    >>> (w * w).sum().backward()
    >>> mg.optim.clip_grad_norm([w], 1.0), w.grad.numpy().round(4)
    (tensor(10.), array([0.6, 0.8], dtype=float32))
    """
    grads = {parameter: parameter.grad for parameter in distinct(parameters) if parameter.grad is not None}
    length, factor = _length_and_factor(list(grads.values()), max_norm)
    for parameter, grad in grads.items():
        parameter.grad = grad * factor
    return length


def clip_grads(grads: Sequence[Tensor], max_norm: float) -> list[Tensor]:
    """As `clip_grad_norm`, for the list that `value_and_grad` gives. Returns the scaled list.

    >>> mg.optim.clip_grads([mg.tensor([6.0, 8.0])], 1.0)[0].numpy().round(4)
    array([0.6, 0.8], dtype=float32)
    """
    _, factor = _length_and_factor(grads, max_norm)
    return [grad * factor for grad in grads]

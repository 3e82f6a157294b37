"""Sums of products over chosen axes. Each comes down to `matmul`."""

import itertools
import math
import re
from collections import Counter
from collections.abc import Sequence
from string import ascii_letters
from typing import Any, NamedTuple

from minigrad.autodiff.core import Tensor
from minigrad.autodiff.operands import TensorLike, astype, promote
from minigrad.autodiff.ops.arranging import moveaxis, ordered_axes
from minigrad.autodiff.ops.matrices import diagonal
from minigrad.autodiff.ops.reductions import summed
from minigrad.autodiff.ops.shapes import flatten, matmul, reshape, reshaped, together, transpose

Label = str | int  # a letter; or for an axis under "...", its place counted from the last of those


class _Term(NamedTuple):
    x: Tensor
    labels: list[Label]

    def in_order(self, labels: Sequence[Label]) -> Tensor:
        return transpose(self.x, [self.labels.index(label) for label in labels])


def outer(a: TensorLike, b: TensorLike) -> Tensor:
    """The matrix of each entry of `a` times each entry of `b`."""
    a, b = promote(a, b)
    return reshaped(a, (a.size, 1)) * flatten(b)


def vecdot(a: TensorLike, b: TensorLike, axis: int = -1) -> Tensor:
    """The dot products of the vectors along an axis. The other axes broadcast."""
    a, b = (moveaxis(x, axis, -1) for x in promote(a, b))
    if a.shape[-1] != b.shape[-1]:
        raise ValueError(f"vecdot needs vectors of one length, not {a.shape[-1]} and {b.shape[-1]}")
    products = a * b
    return summed(products, (products.ndim - 1,), False)


def tensordot(a: TensorLike, b: TensorLike, axes: Any = 2) -> Tensor:
    """The sum of products over the last `axes` axes of `a` and the first of `b`, or over a pair of lists of axes.

    >>> mg.tensordot(mg.ones((2, 3, 4)), mg.ones((5, 3)), ([1], [1])).shape
    (2, 4, 5)
    """
    a, b = promote(a, b)
    if not isinstance(axes, Sequence) and axes < 0:
        raise ValueError(f"tensordot cannot sum over {axes} axes")
    of_a, of_b = axes if isinstance(axes, Sequence) else (list(range(-axes, 0)), list(range(axes)))
    of_a, of_b = ordered_axes(of_a, a.ndim), ordered_axes(of_b, b.ndim)
    if [a.shape[axis] for axis in of_a] != [b.shape[axis] for axis in of_b]:
        raise ValueError(f"tensordot: axes {of_a} of shape {a.shape} do not match axes {of_b} of shape {b.shape}")
    labels: list[Label] = [of_a[of_b.index(axis)] if axis in of_b else a.ndim + axis for axis in range(b.ndim)]
    return _contracted(_Term(a, list(range(a.ndim))), _Term(b, labels), set()).x


def einsum(subscripts: Any, *operands: Any, optimize: Any = True) -> Tensor:
    """Einstein's notation: multiply the operands, and sum over each letter that is not after the arrow.

    Operands are always multiplied two at a time, those with the smallest product first.

    >>> mg.einsum("bij,bjk->bik", mg.ones((5, 2, 3)), mg.ones((5, 3, 4))).shape
    (5, 2, 4)
    """
    if not isinstance(subscripts, str):
        subscripts, operands = _spelled([subscripts, *operands])
    tensors = together(operands)
    inputs, output = _parsed(subscripts, tensors)
    sizes: dict[Label, int] = {}
    for x, labels in zip(tensors, inputs, strict=True):
        for label, size in zip(labels, x.shape, strict=True):
            if size != 1 and sizes.setdefault(label, size) != size:
                name = label if isinstance(label, str) else "..."
                raise ValueError(f"einsum: {name!r} in {subscripts!r} has the sizes {sizes[label]} and {size}")

    def needed_beyond(*places: int) -> set[Label]:
        return set(output).union(*[term.labels for place, term in enumerate(terms) if place not in places])

    def size_of_product(pair: tuple[int, int]) -> int:
        kept = needed_beyond(*pair) & {*terms[pair[0]].labels, *terms[pair[1]].labels}
        return math.prod(sizes[label] for label in kept)

    terms = [_plain(x, labels) for x, labels in zip(tensors, inputs, strict=True)]
    terms = [_summed_but_for(term, needed_beyond(place)) for place, term in enumerate(terms)]
    while len(terms) > 1:
        first, second = min(itertools.combinations(range(len(terms)), 2), key=size_of_product)
        terms[first] = _contracted(terms[first], terms[second], needed_beyond(first, second))
        del terms[second]
    result = terms[0].in_order([label for label in output if label in sizes])
    return astype(reshape(result, [sizes.get(label, 1) for label in output]), tensors[0].dtype)


def _spelled(arguments: list[Any]) -> tuple[str, tuple[Any, ...]]:
    """NumPy's other form, in which a list of numbers follows each operand, and perhaps one for the result."""
    letters = sorted(ascii_letters)

    def word(numbers: Sequence[Any]) -> str:
        return "".join("..." if number is ... else letters[number] for number in numbers)

    arrow = "->" + word(arguments.pop()) if len(arguments) % 2 else ""
    return ",".join(map(word, arguments[1::2])) + arrow, tuple(arguments[::2])


def _parsed(subscripts: str, tensors: list[Tensor]) -> tuple[list[list[Label]], list[Label]]:
    """A label for each axis of each operand, and of the result."""

    def labels_of(word: str, ndim: int) -> list[Label]:
        if not re.fullmatch(r"[a-zA-Z]*(\.\.\.[a-zA-Z]*)?", word):
            raise ValueError(f"einsum takes letters and at most one '...' for each operand, not {word!r}")
        before, dots, after = word.partition("...")
        labels: list[Label] = [*before, *(range(len(before + after) - ndim, 0) if dots else ()), *after]
        if len(labels) != ndim:
            raise ValueError(f"einsum: {word!r} in {subscripts!r} does not fit a tensor of {ndim} axes")
        return labels

    words, arrow, result = subscripts.replace(" ", "").partition("->")
    if words.count(",") + 1 != len(tensors):
        raise ValueError(f"einsum: {subscripts!r} is for {words.count(',') + 1} operand(s), not {len(tensors)}")
    inputs = [labels_of(word, x.ndim) for word, x in zip(words.split(","), tensors, strict=True)]
    uses = Counter(label for labels in inputs for label in labels)
    if not arrow:
        result = "..." + "".join(sorted(label for label in uses if isinstance(label, str) and uses[label] == 1))
    output = labels_of(result, len(result.replace(".", "")) + sum(isinstance(label, int) for label in uses))
    if len(set(output)) < len(output) or not uses.keys() >= set(output):
        raise ValueError(f"einsum: each letter after the arrow in {subscripts!r} must come once, and before it too")
    return inputs, output


def _plain(x: Tensor, labels: list[Label]) -> _Term:
    """A term with no axis of size 1, as those broadcast, and no label twice: for that, it takes the diagonal."""
    labels = [label for label, size in zip(labels, x.shape, strict=True) if size != 1]
    x = x.squeeze()
    for label in list(labels):
        if labels.count(label) > 1:
            first, second = [axis for axis, other in enumerate(labels) if other == label][:2]
            x = diagonal(x, 0, first, second)
            labels = [*[other for axis, other in enumerate(labels) if axis not in (first, second)], label]
    return _Term(x, labels)


def _summed_but_for(term: _Term, needed: set[Label]) -> _Term:
    axes = tuple([axis for axis, label in enumerate(term.labels) if label not in needed])
    return _Term(summed(term.x, axes, False), [label for label in term.labels if label in needed]) if axes else term


def _contracted(a: _Term, b: _Term, needed: set[Label]) -> _Term:
    """The product of two terms, summed over the labels that they share and that are not needed later."""
    sizes = dict(zip(a.labels + b.labels, a.x.shape + b.x.shape, strict=True))
    batch = [label for label in a.labels if label in b.labels and label in needed]
    inner = [label for label in a.labels if label in b.labels and label not in needed]
    rows = [label for label in a.labels if label not in b.labels]
    columns = [label for label in b.labels if label not in a.labels]

    def as_matrices(term: _Term, *sides: list[Label]) -> Tensor:
        shape = [sizes[label] for label in batch] + [math.prod([sizes[label] for label in side]) for side in sides]
        return reshaped(term.in_order(batch + sides[0] + sides[1]), tuple(shape))

    left, right = as_matrices(a, rows, inner), as_matrices(b, inner, columns)
    labels = batch + rows + columns
    product = matmul(left, right) if inner else left * right
    return _Term(reshaped(product, tuple([sizes[label] for label in labels])), labels)

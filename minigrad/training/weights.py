"""Weights of rows. A row of weight 2 counts as two such rows.

A batch is divided by the mean weight of all rows, and not by its own. So the batches' gradients add up to that of the
weighted mean over all rows, whatever their size.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping
from numbers import Real
from typing import Any

import numpy as np

from minigrad.autodiff import Tensor, vmap, zeros_like
from minigrad.autodiff.operands import as_tensor, floating
from minigrad.autodiff.ops.arithmetic import chain
from minigrad.autodiff.transforms.members import MemberValueError
from minigrad.autodiff.trees import Tree, leaves, map_tree, with_leaves
from minigrad.backends import Backend, DType
from minigrad.nn.checks import amount_of
from minigrad.nn.pooled import Ratio, WeightedLoss, measuring
from minigrad.training.rows import Rows, Weights

#: From this process's value to those of all processes.
Gather = Callable[[Any], list[Any]]


def weighted_rows(values: Any, weights: Weights | None) -> Any:
    """The mean of values that have the rows on their first axis. A single value is left as it is."""
    if not np.shape(values):
        return values
    values = floating(values)
    if weights is None:
        return values.mean()
    shares = (weights.values / weights.mean).astype(values.dtype)
    return chain(values, shares.reshape(-1, *[1] * (values.ndim - 1))).mean()


def row_by_row(function: Callable[..., Tree], arguments: Tree, weights: Weights) -> Tree:
    """The weighted mean of what the function gives for each row, as a batch of its own."""
    given, like = leaves(arguments), weights.values
    places = [place for place, x in enumerate(given) if isinstance(x, Tensor) and x.shape]
    layout: list[Tree] = []

    def parts_of(result: Any) -> list[Any]:
        is_weighted = isinstance(result, WeightedLoss) and result.size == 1
        rest = floating(as_tensor(result.rest if is_weighted else result, backend=like.backend)).mean()
        return [rest, *([total.reshape(()), weight] for total, weight in (result.ratios if is_weighted else ()))]

    @measuring(afresh=False)
    def measure(*row: Tensor) -> list[list[Any]]:
        own = {place: x[None] for place, x in zip(places, row, strict=True)}
        layout.append(function(*with_leaves(arguments, [own.get(place, x) for place, x in enumerate(given)])))
        return [parts_of(result) for result in leaves(layout[0])]

    def joined(rest: Tensor, *pairs: list[Tensor]) -> Tensor:
        mean = weighted_rows(rest, weights)
        ratios = [Ratio(*(chain(x, like.astype(x.dtype)).sum() for x in pair)) for pair in pairs]
        return WeightedLoss(sum((ratio.value() for ratio in ratios), start=mean), ratios, mean) if ratios else mean

    found = vmap(measure)(*(given[place] for place in places))
    return with_leaves(layout[0], [joined(*parts) for parts in found])


def is_mean_of_rows(function: Callable[..., Tree], arguments: Tree, whole: Tree, like: Tensor) -> bool:
    """Whether `row_by_row` with equal weights gives the function's result for the `whole` batch."""
    ones = zeros_like(like) + 1
    try:
        parts = leaves(row_by_row(function, arguments, Weights(ones, ones[0])))
    except (ValueError, MemberValueError):  # it needs several rows, or reads their values
        return False
    wanted = leaves(map_tree(lambda x: floating(as_tensor(x)).mean().item(), whole))
    return np.allclose([part.item() for part in parts], wanted, rtol=1e-3, atol=1e-6, equal_nan=True)


def with_mean(values: Any, dtype: DType, backend: Backend, gather: Gather, name: str) -> Weights:
    """The weights of this process's rows, with the mean of all."""
    total, count = np.sum(gather((values.sum(), len(values))), axis=0)
    if count and not total > 0:
        raise ValueError(f"the weights of the {name} are all zero")
    return Weights(*(as_tensor(np.asarray(x), dtype, backend) for x in (values, total / max(count, 1))))


def classes_of(rows: Rows) -> np.ndarray:
    """For `class_weight`: each row's class, or NaN."""
    labels = None if rows.targets is None else rows.targets.numpy().astype(np.float64)
    if labels is not None and labels.size == len(rows) and not (labels % 1 > 0).any():
        return labels.ravel()
    if labels is not None and labels.ndim == 2 and np.isin(labels, (0, 1)).all() and (labels.sum(1) == 1).all():
        return labels.argmax(1).astype(np.float64)
    raise ValueError(
        "class_weight needs a y with one class a row, as a whole number or one-hot; for other targets pass "
        "sample_weight, or use cross_entropy(..., weight=)"
    )


def class_weights(class_weight: Any, rows: Rows, gather: Gather) -> Callable[[np.ndarray], np.ndarray]:
    """A function from classes to their weights. "balanced" gives each class among these rows the same total."""
    table: Mapping[Any, Any]
    is_list = not hasattr(class_weight, "items") and np.ndim(class_weight) == 1
    if isinstance(class_weight, str) and class_weight == "balanced":
        found, places = np.unique(classes_of(rows), return_inverse=True)
        sizes = np.bincount(places, None if rows.weights is None else rows.weights.values.numpy())
        own = Counter({label: size for label, size in zip(found, sizes, strict=True) if not np.isnan(label)})
        counts: Counter[Any] = sum(gather(own), Counter())
        table = {label: counts.total() / (len(counts) * count) for label, count in counts.items()}
    elif is_list:
        table = dict(enumerate(np.asarray(class_weight).tolist()))
    elif hasattr(class_weight, "items") and all(isinstance(label, Real | np.bool_) for label in dict(class_weight)):
        table = dict(class_weight)
    else:
        raise ValueError(f"class_weight is 'balanced', a list, or a dict by class number; not {class_weight!r}")
    table = {float(label): amount_of(f"the weight of class {label}", weight) for label, weight in table.items()}

    def weights_of(classes: np.ndarray) -> np.ndarray:
        found, places = np.unique(classes, return_inverse=True)
        if is_list and (missing := [label for label in found if label not in table and not np.isnan(label)]):
            raise ValueError(f"class_weight has {len(table)} weights, and none for class {missing[0]:g}")
        return np.array([table.get(label, 1.0) for label in found])[places]

    return weights_of

"""How sure a model may be, learned from its answers for rows that it did not see."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

import minigrad as mg
from minigrad.autodiff.operands import TensorLike

ROWS_FOR_A_SPREAD, MOST_SPREADS = 100, 8
MOST_ERRORS = 999


def sharpness(outputs: np.ndarray, log_shares: np.ndarray, labels: np.ndarray) -> float:
    """The factor for `outputs` that gives the logits `factor * outputs + log_shares` the least log loss.

    A little smoothing of the labels, as in Platt's method, keeps a perfect score from giving certainty.
    """

    def loss(factor: float) -> float:
        logits = factor * outputs + log_shares
        return mg.losses.cross_entropy(logits, labels, label_smoothing=1 / len(labels)).item()

    return min(np.geomspace(0.1, 4, 33).tolist(), key=loss)


@dataclass(frozen=True)
class Intervals:
    """Conformal intervals. The usual error at each of the `answers` is its `spread`; `errors` are in such units."""

    answers: list[float]
    spreads: list[float]
    errors: list[float]  # sorted

    @classmethod
    def from_errors(cls, answers: np.ndarray, errors: np.ndarray) -> Self:
        sizes = np.abs(errors)
        groups = np.array_split(np.argsort(answers), np.clip(len(sizes) // ROWS_FOR_A_SPREAD, 1, MOST_SPREADS))
        middles, firsts = np.unique([np.median(answers[group]) for group in groups], return_index=True)
        spreads = np.array([sizes[groups[first]].mean() for first in firsts]) + sizes.mean() / 10 + 1e-30
        scaled = np.sort(sizes / np.interp(answers, middles, spreads))
        if len(scaled) > MOST_ERRORS:
            scaled = np.quantile(scaled, np.arange(1, MOST_ERRORS + 1) / (MOST_ERRORS + 1))
        return cls(middles.tolist(), spreads.tolist(), scaled.tolist())

    def around(self, answers: TensorLike, level: float) -> tuple[mg.Tensor, mg.Tensor]:
        """The low and high ends for float64 answers."""
        if not 0 < level < 1:
            raise ValueError(f"level is a share between 0 and 1, such as 0.9; got {level}")
        rank = min(math.ceil(level * (len(self.errors) + 1)), len(self.errors))
        reach = self.errors[rank - 1] * mg.interp(answers, np.array(self.answers), np.array(self.spreads))
        return answers - reach, answers + reach

"""Which columns matter: how much worse the answers get when one column is shuffled."""

from collections.abc import Callable, Mapping

import numpy as np

from minigrad.data import Encoder
from minigrad.tabular.report import error_of

ROWS, LEAST_ROWS = 2000, 64
CELLS = 200_000  # a wide table is tried on fewer rows


def sample_size(columns: int) -> int:
    return int(np.clip(CELLS // columns, LEAST_ROWS, ROWS))


def importance(
    answer: Callable[[np.ndarray], np.ndarray], encoder: Encoder, numbers: Mapping[str, np.ndarray], y: np.ndarray
) -> dict[str, float]:
    """The rise in log loss or RMSE for each column, from the largest down. `answer` takes the encoder's `x`."""
    x, random = encoder.encode(numbers), np.random.default_rng(0)
    usual, rises = error_of(y, answer(x)), {}
    for column in (column for column in encoder.columns if column.name in numbers):
        kept = x[:, column.inputs].copy()
        x[:, column.inputs] = random.permutation(kept)
        rises[column.name] = error_of(y, answer(x)) - usual
        x[:, column.inputs] = kept
    return dict(sorted(rises.items(), key=lambda item: -item[1]))

"""Which columns matter: how much worse the answers get when one column is shuffled."""

from collections.abc import Callable

import numpy as np

from minigrad.data import Encoder
from minigrad.tabular.network import Network
from minigrad.tabular.report import error_of

ROWS, COLUMNS = 2000, 100  # the most that are tried


def importance(
    answer: Callable[[np.ndarray], np.ndarray], network: Network, encoder: Encoder, x: np.ndarray, y: np.ndarray
) -> dict[str, float]:
    """The rise in log loss or RMSE for each column, from the largest down. `answer` takes the encoder's `x`.

    Of a wide table, only the columns to which the network gives the most weight are tried.
    """
    strengths, random, x = network.strengths(), np.random.default_rng(0), x.copy()
    usual, rises = error_of(y, answer(x)), {}
    for column in sorted(encoder.feature_columns, key=lambda column: -strengths[column.inputs].sum())[:COLUMNS]:
        kept = x[:, column.inputs].copy()
        x[:, column.inputs] = random.permutation(kept)
        rises[column.name] = error_of(y, answer(x)) - usual
        x[:, column.inputs] = kept
    return dict(sorted(rises.items(), key=lambda item: -item[1]))

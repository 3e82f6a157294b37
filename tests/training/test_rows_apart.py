import numpy as np
import pytest

import minigrad as mg
from minigrad.ir.rows import RowsMatter
from minigrad.staging.tracer import Tracer
from minigrad.training.predict import require_rows_apart

W = mg.tensor(np.arange(16.0).reshape(4, 4))


def traced(f, rows):
    with Tracer() as tracer:
        return tracer.finish([f(tracer.argument(mg.zeros((rows, 4), W.dtype)))])


INDEPENDENT = [
    lambda x: mg.softmax(x @ W),
    lambda x: (W @ x.T).T,
    lambda x: x[:, ::-2] - x.mean(axis=1, keepdims=True),
    lambda x: x[:, [3, 0]],
    lambda x: W[(x > 0).astype("int64")],
    lambda x: x.reshape(-1, 2).sum(axis=1).reshape(-1, 2),
    lambda x: x.T.reshape(-1).reshape(4, -1).T,
    lambda x: x.reshape(-1, 2, 2) @ x.reshape(-1, 2, 2),
    lambda x: mg.pad(x, ((0, 0), (1, 2))),
    lambda x: mg.zeros((len(x), 4)) @ W + x,
    lambda x: x.argmax(axis=1),
    lambda x: x.cumsum(axis=1),
]
MIXED = [
    lambda x: x - x.mean(axis=0),
    lambda x: x / len(x),
    lambda x: x[::-1],
    lambda x: x - x[0],
    lambda x: x.cumsum(axis=0),
    lambda x: x @ x.T @ x,
    lambda x: x @ (x.T @ x),
    lambda x: x.reshape(4, -1).T,
    lambda x: x.T.reshape(-1, 4),
    lambda x: (x.reshape(-1) + x.T.reshape(-1)).reshape(-1, 4),
    lambda x: mg.concatenate([x, x]).reshape(-1, 8),
    lambda x: mg.concatenate([x[1:], x[:1]]),
    lambda x: x + mg.arange(len(x))[:, None],
    lambda x: x[(x[:, 0] > 0).astype("int64")],
    lambda x: x * np.full(4, len(x)),
    lambda x: x + mg.random.uniform(x.shape),
    lambda x: mg.exp(x) if len(x) > 6 else mg.tanh(x),
    lambda x: x.T,
    lambda x: W,
]


@pytest.mark.parametrize("counts", [(4, 16), (16, 4), (3, 8)])
@pytest.mark.parametrize("f", INDEPENDENT)
def test_independent_rows_are_proved_so(f, counts):
    require_rows_apart({rows: traced(f, rows) for rows in counts})
    x = np.random.default_rng(0).normal(size=(40, 4))
    np.testing.assert_allclose(mg.predict(f, x), f(mg.tensor(x)).numpy(), atol=1e-9)


@pytest.mark.parametrize("counts", [(4, 16), (16, 4), (3, 8)])
@pytest.mark.parametrize("f", MIXED)
def test_mixed_rows_are_not(f, counts):
    with pytest.raises(RowsMatter):
        require_rows_apart({rows: traced(f, rows) for rows in counts})

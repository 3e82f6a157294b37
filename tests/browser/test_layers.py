"""A page trains the layers for sequences, and a solver, as `fit` does."""

import numpy as np
import pytest

import minigrad as mg
from minigrad import nn
from tests.browser.browsers import assert_same_history


def test_a_page_trains_each_layer_for_sequences(visit, download, path):
    model = nn.Sequential(
        nn.Conv1d(4, 4, 3, padding=2, dilation=2, groups=2),
        nn.MaxPool1d(3, 2),
        nn.AvgPool1d(2, 1),
        nn.MultiHeadAttention(4, 2, causal=True),
        nn.RNN(4, 3),
        nn.GRU(3, 3, bidirectional=True),
        nn.LSTM(6, 3, last=True),
        nn.Dense(3, 1),
    )
    x = mg.random.normal((32, 4, 11)).numpy()
    settings = {"loss": mg.losses.mse, "optimizer": mg.optim.SGD(model.parameters(), 0.3), "epochs": 8, "seed": 0}
    mg.export.web(model, x, x[:, 0, :1], path, **settings)
    page = visit()
    assert_same_history(page, mg.fit(model, x, x[:, 0, :1], verbose=False, **settings))
    np.testing.assert_allclose(mg.predict(mg.load(download()), x), mg.predict(model, x), atol=1e-4)


@pytest.mark.parametrize("method", ["dopri5", "rk4"])
def test_a_page_trains_through_an_equation(visit, path, method):
    class Flow(nn.Module):
        def __init__(self):
            self.slope = nn.Dense(2, 2, "tanh")

        def forward(self, y0):
            return mg.odeint(lambda t, y: self.slope(y), y0, [0, 0.5, 1], method=method)[-1]

    model, x = Flow(), mg.random.normal((16, 2)).numpy()
    settings = {"loss": mg.losses.mse, "optimizer": mg.optim.SGD(model.parameters(), 0.3), "epochs": 8, "seed": 0}
    mg.export.web(model, x, x / 2, path, **settings)
    assert_same_history(visit(), mg.fit(model, x, x / 2, verbose=False, **settings))


def test_a_page_trains_a_large_table_by_its_rows(visit, path):
    model, x = nn.Sequential(nn.Embedding(900, 5), nn.Flatten(), nn.Dense(10, 1)), np.arange(64).reshape(32, 2) % 7 * 99
    settings = {"loss": mg.losses.mse, "optimizer": mg.optim.SGD(model.parameters(), 0.1), "epochs": 8, "seed": 0}
    mg.export.web(model, x, x[:, :1] / 900, path, **settings)
    assert_same_history(visit(), mg.fit(model, x, x[:, :1] / 900, verbose=False, **settings))

"""Made-up tables whose truth is known, and one model of each kind."""

import numpy as np
import pandas as pd
import pytest

import minigrad as mg


def make_houses(rows, seed):
    """Prices in the hundreds of thousands, with a step, and with noise that grows with the size."""
    random = np.random.default_rng(seed)
    size, age = random.uniform(40, 240, rows).round(1), random.uniform(0, 80, rows).round()
    town, garden = random.choice(["Ayr", "Zürich", "=Cork"], rows), random.random(rows) < 0.5
    sold = np.datetime64("2020-01-01T00:00") + random.integers(0, 1_500_000, rows).astype("timedelta64[m]")
    price = 2000 * size + 90_000 * (town == "Zürich") + 60_000 * (age < 10) + 20_000 * garden
    columns = {"id": np.arange(rows) + 1, "size": size, "age": np.where(random.random(rows) < 0.05, np.nan, age)}
    columns |= {"town": town, "garden": garden, "sold": sold, "luck": random.normal(size=rows).round(3)}
    return pd.DataFrame(columns | {"price": (price + random.normal(0, 150 * size)).round()})


def make_patients(rows, seed, shift=0.0):
    """The column `chance` is the true probability of being ill."""
    random = np.random.default_rng(seed)
    a, b, c = random.normal(size=(3, rows))
    chance = 1 / (1 + np.exp(shift - 2 * a + 1.5 * (b > 0.5)))
    state = np.where(random.random(rows) < chance, "ill", "well")
    return pd.DataFrame({"a": a, "b": b, "c": c, "chance": chance, "state": state})


@pytest.fixture
def short_training(monkeypatch):
    """For tests that also run on the stand-in for a GPU, where a step is slow."""
    monkeypatch.setattr("minigrad.tabular.training.LEAST_STEPS", 40)


@pytest.fixture(scope="session")
def houses():
    return make_houses


@pytest.fixture(scope="session")
def patients():
    return make_patients


@pytest.fixture(scope="session")
def prices():
    return mg.tabular.fit(make_houses(1200, 0), "price", verbose=False)


@pytest.fixture(scope="session")
def states():
    return mg.tabular.fit(make_patients(2000, 0), "state", exclude="chance", verbose=False)

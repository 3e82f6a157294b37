import os
import re

import numpy as np
import pytest
from scipy.integrate import solve_ivp
from scipy.optimize import least_squares

import minigrad as mg
from examples.characters import lesson as characters
from examples.cycles import lesson as cycles
from tests.examples.test_lessons import figure


@pytest.fixture(autouse=True)
def on_a_real_device(device):
    if device == "standin":
        pytest.skip("imitating a GPU would take minutes for these runs")


def best_fit():
    """SciPy's constants for the pelts, and their error."""
    years, counts = cycles.read("pelts.csv")

    def errors(logarithms):
        a, b, c, d, *start = np.exp(logarithms)
        found = solve_ivp(lambda t, y: y * [a - b * y[1], c * y[0] - d], years[[0, -1]], start, t_eval=years, rtol=1e-7)
        return np.log(found.y.T / counts).ravel()

    best = least_squares(errors, np.log([0.5, 0.03, 0.03, 0.8, *counts[0]]))
    return np.exp(best.x[:4]), np.sqrt(np.mean(best.fun**2))


def test_cycles_are_fitted_as_by_scipy_and_forecast_better_than_naively(cli, how_it_runs):
    printed, (constants, error) = cli("cycles"), best_fit()
    fitted = [float(re.search(rf"{name} +\S+ +(\S+)", printed)[1]) for name in cycles.GUESSES]
    assert fitted == pytest.approx(constants, rel=0.05)
    assert figure(printed, "RMSE of the logarithms") == pytest.approx(error, abs=0.002)
    assert figure(printed, "the GRU") < 0.8 * figure(printed, "last year's count")
    assert printed.count(how_it_runs) == 2
    assert sorted(os.listdir("cycles-output")) == ["model.safetensors", "pelts.png", "sunspots.png"]
    assert mg.predict(mg.load("cycles-output/model.safetensors"), np.full((1, 24, 1), 50)).shape == (1, 1)


def test_the_transformer_learns_to_write_its_text(cli, how_it_runs, monkeypatch):
    sentence = f"{characters.PROMPT} block, the rest of it is skipped; "
    monkeypatch.setattr(characters, "topics", {"only": sentence * 200})
    printed = cli("characters", "--epochs", 15, "--no-plots")
    assert how_it_runs in printed and printed.splitlines()[-1].startswith(sentence)

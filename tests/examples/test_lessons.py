import os
import re
import sys
from pathlib import Path

import numpy as np
import pytest

import minigrad as mg
from examples.cars.lesson import read_cars
from examples.oscillator import lesson as oscillator
from minigrad.backends import get_backend


@pytest.fixture(autouse=True)
def eager_stand_in(monkeypatch):
    """Imitating a GPU's threads would take minutes for these runs."""
    monkeypatch.setattr(get_backend("standin"), "target", None)


def figure(printed, label):
    return float(re.search(rf"{label}[^:]*: ([\d.]+)", printed)[1])


def test_the_saved_cars_model_beats_any_line_in_real_units(cli, how_it_runs):
    printed = cli("cars")
    assert "Dropped 14 of 406" in printed and "392 remain" in printed and how_it_runs in printed
    horsepower, mpg, _ = read_cars()
    rmse = np.sqrt(np.mean((mg.predict(mg.load("cars-output/model.safetensors"), horsepower) - mpg) ** 2))
    assert rmse < 4.5
    assert figure(printed, "RMSE") == pytest.approx(rmse, abs=0.006)
    assert sorted(os.listdir("cars-output")) == ["cars.png", "loss.png", "model.safetensors", "prediction.png"]


def test_the_linear_cars_model_comes_near_the_best_line(cli):
    assert 4.89 <= figure(cli("cars", "--linear", "--no-plots"), "RMSE") < 5


def test_cars_come_from_any_table_with_the_two_columns(cli):
    Path("mine.csv").write_text("MPG;Name;Horsepower\n30,5;a;60\n?;b;90\n12;c;200\n")
    assert "Dropped 1 of 3" in cli("cars", "--data", "mine.csv", "--epochs", 1, "--no-plots")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("mpg,weight\n1,2\n", "horsepower"),
        ("mpg,hp\n1,\n,2\n", "at least 2 cars"),
        ("mpg,hp\n1,2\n3,inf\n", "'hp' is infinite for car 2"),
        ("mpg,hp\n1,a\n2,b\n3,c\n", "'hp'"),
    ],
)
def test_a_bad_table_of_cars_is_refused(refusal, content, cause):
    Path("mine.csv").write_text(content)
    assert cause in refusal("cars", "--data", "mine.csv")


def test_digits_are_read(cli, how_it_runs):
    printed = cli("digits")
    assert figure(printed, "Test accuracy") >= 98 and how_it_runs in printed
    assert sorted(os.listdir("digits-output")) == ["answers.png", "model.safetensors", "training.png"]


def test_digits_say_what_to_install(refusal, monkeypatch):
    monkeypatch.setitem(sys.modules, "sklearn.datasets", None)
    assert "pip install scikit-learn" in refusal("digits")


def test_the_oscillator_is_solved(cli, how_it_runs):
    printed = cli("oscillator")
    assert figure(printed, "Relative L2 error") < 1 and how_it_runs in printed
    assert oscillator.relative_error(mg.load("oscillator-output/model.safetensors")) < 0.01
    assert sorted(os.listdir("oscillator-output")) == ["loss.png", "model.safetensors", "solution.png"]


def test_the_exact_solution_obeys_the_equation():
    t, step = np.linspace(0, oscillator.DURATION, 50), 1e-4
    before, x, after = (oscillator.exact_solution(t + offset) for offset in (-step, 0, step))
    velocity, acceleration = (after - before) / (2 * step), (after - 2 * x + before) / step**2
    np.testing.assert_allclose(acceleration + 2 * oscillator.DAMPING * velocity + x, 0, atol=1e-6)
    assert (x[0], velocity[0]) == pytest.approx((1, 0), abs=1e-6)


@pytest.mark.parametrize("example", ["cars", "digits", "oscillator"])
def test_bad_options_are_named(refusal, example):
    assert "--epochs" in refusal(example, "--epochs", 0)
    assert "abacus" in refusal(example, "--device", "abacus")
    Path("taken").touch()
    assert "taken" in refusal(example, "--out", "taken")

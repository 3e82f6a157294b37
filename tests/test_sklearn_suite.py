"""The tests that scikit-learn ships for its own perceptrons, run on ours. None is left out."""

import importlib.util
import runpy
from unittest import mock

import pytest

from minigrad.sklearn import MLPClassifier, MLPRegressor

# scikit-learn does not run them with warnings as errors. Running eagerly stays an error.
pytestmark = pytest.mark.filterwarnings("ignore", "error::minigrad.EagerWarning")

with mock.patch.multiple("sklearn.neural_network", MLPClassifier=MLPClassifier, MLPRegressor=MLPRegressor):
    THEIRS = runpy.run_path(importlib.util.find_spec("sklearn.neural_network.tests.test_mlp").origin)
globals().update({name: test for name, test in THEIRS.items() if name.startswith("test_")})


def test_the_suite_is_found_and_uses_our_estimators():
    assert sum(name.startswith("test_") for name in THEIRS) > 30
    assert (THEIRS["MLPClassifier"], THEIRS["MLPRegressor"]) == (MLPClassifier, MLPRegressor)


@pytest.fixture
def global_random_seed():
    """In place of the fixture in scikit-learn's conftest.py, with its default."""
    return 42

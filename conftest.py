"""Settings for the tests and for the examples in docstrings."""

import numpy as np
import pytest
from hypothesis import settings

import minigrad as mg

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--device", default="cpu", help="the backend that tests with a `device` fixture run on")


@pytest.fixture(scope="session")
def device(request):
    return request.config.getoption("--device")


@pytest.fixture(autouse=True)
def seeded(doctest_namespace):
    doctest_namespace.update(mg=mg, np=np)
    mg.seed(0)

"""Settings for the tests and for the examples in docstrings."""

import numpy as np
import pytest
from hypothesis import settings

import minigrad as mg
from minigrad.backends import DeviceError, get_backend, register
from minigrad.backends.gpu import CuPyBackend
from tests.backends import fake_cupy

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

register("standin", lambda: CuPyBackend(fake_cupy))


def pytest_addoption(parser):
    parser.addoption("--device", default="cpu", help="the backend that tests with a `device` fixture run on")


def pytest_configure(config):
    config.addinivalue_line("markers", "device: the test uses the `device` fixture (set automatically)")
    try:
        get_backend(config.getoption("--device"))
    except DeviceError as error:
        raise pytest.UsageError(f"--device: {error}") from None


def pytest_itemcollected(item):
    if "device" in item.fixturenames:
        item.add_marker("device")


@pytest.fixture(scope="session")
def device(request):
    return get_backend(request.config.getoption("--device")).name


@pytest.fixture(autouse=True)
def seeded(doctest_namespace):
    doctest_namespace.update(mg=mg, np=np)
    mg.seed(0)

"""Settings for the tests and for the examples in docstrings."""

import os

import numpy as np
import pytest
from hypothesis import settings

import minigrad as mg
from minigrad.backends import DeviceError, get_backend, register
from tests.backends import fake_cupy
from tests.backends.entry_points import declare_backends

os.environ["MINIGRAD_CACHE"] = ""  # tests compile afresh, and leave nothing in the user's cache

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

register("standin", fake_cupy._backend)

collect_ignore = ["tests/distributed/on_ranks.py"]  # a script for mpiexec, which reads its command line on import


def pytest_addoption(parser):
    parser.addoption("--device", default="cpu", help="the backend that tests with a `device` fixture run on")
    parser.addoption("--avx2", action="store_true", help="compile for a processor with AVX2 and no AVX-512")


def pytest_configure(config):
    config.addinivalue_line("markers", "device: the test uses the `device` fixture (set automatically)")
    if config.getoption("--avx2"):
        from minigrad.compiler.targets.cpu import native

        processor = native.host()._replace(name="haswell", features="+avx,+avx2,+fma")
        native.host = lambda: processor
    try:
        get_backend(config.getoption("--device"))
    except DeviceError as error:
        raise pytest.UsageError(f"--device: {error}") from None


def pytest_itemcollected(item):
    if "device" in item.fixturenames:
        item.add_marker("device")


@pytest.fixture(scope="session")
def device(request, tmp_path_factory):
    name = get_backend(request.config.getoption("--device")).name
    with pytest.MonkeyPatch.context() as patch:
        if name == "standin":  # the processes that tests start find it as a plugin
            folder = tmp_path_factory.mktemp("standin")
            declare_backends(folder, {name: "tests.backends.fake_cupy:_backend"})
            patch.setenv("PYTHONPATH", f"{folder}{os.pathsep}{request.config.rootpath}", prepend=os.pathsep)
        yield name


@pytest.fixture(autouse=True)
def seeded(doctest_namespace):
    doctest_namespace.update(mg=mg, np=np)
    mg.seed(0)

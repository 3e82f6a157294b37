"""CuPy imports with no driver, so its names can be checked anywhere: `nox -s cupy_names`.

The stand-in passes the conformance suite, so the backend uses no name that the stand-in lacks.
"""

import inspect

import pytest

from minigrad.backends.gpu import INSUFFICIENT_DRIVER, CuPyBackend
from tests.backends import fake_cuda, fake_cupy

cupy = pytest.importorskip("cupy", reason="CuPy is not installed")


def test_cupy_has_every_name_of_the_stand_in():
    names = [name for name, value in vars(fake_cupy).items() if callable(value) and not name.startswith("_")]
    names.remove("SimpleNamespace")
    assert "matmul" in names
    assert [name for name in names if not hasattr(cupy, name)] == []
    assert callable(cupy.add.at)


def test_its_arrays_have_every_attribute_of_the_stand_in():
    names = [name for name in dir(fake_cupy.asarray(0)) if not name.startswith("_")]
    assert "get" in names
    assert [name for name in names if not hasattr(cupy.ndarray, name)] == []


def test_cuda_has_every_name_of_the_fake_launcher():
    assert callable(cupy.cuda.get_current_stream)
    for owner in "Stream", "Graph", "Module", "Device", "MemoryPool", "memory", "runtime":
        names = [name for name in vars(getattr(fake_cuda, owner)) if not name.startswith("_") and name != "ptr"]
        assert names
        assert [name for name in names if not hasattr(getattr(cupy.cuda, owner), name)] == []
    assert cupy.cuda.Stream.null.ptr == 0
    assert hasattr(cupy.cuda.MemoryPointer, "ptr")
    assert hasattr(cupy.cuda.runtime, "cudaDevAttrMultiProcessorCount")


def test_the_driver_raises_what_the_self_check_catches():
    assert issubclass(cupy.cuda.driver.CUDADriverError, RuntimeError)
    assert issubclass(cupy.cuda.memory.OutOfMemoryError, MemoryError)


def test_cupy_compiles_its_kernels_to_flush_subnormals():
    assert "-ftz=true" in inspect.getsource(cupy.cuda.compiler)


def test_the_backend_finds_its_primitives():
    assert CuPyBackend(cupy).version == f"cupy {cupy.__version__}"


def test_a_missing_driver_has_the_status_that_we_look_for():
    assert callable(cupy.cuda.runtime.getDeviceCount)
    error = cupy.cuda.runtime.CUDARuntimeError(INSUFFICIENT_DRIVER)
    assert isinstance(error, RuntimeError)
    assert error.status == INSUFFICIENT_DRIVER
    assert "cudaErrorInsufficientDriver" in str(error)

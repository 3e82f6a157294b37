"""Where CuPy differs from NumPy. The stand-in must too, and `--device gpu` holds the real CuPy to the same tests."""

import contextlib

import numpy as np
import pytest

from minigrad.backends import get_backend
from minigrad.backends.gpu import CuPyBackend
from tests.backends import fake_cupy


@pytest.fixture
def cupy(device):
    backend = get_backend(device)
    return backend.xp if isinstance(backend, CuPyBackend) else fake_cupy


@pytest.fixture
def x(cupy):
    return cupy.asarray(np.float32([10, 20, 30]))


def test_only_get_copies_to_the_host(x):
    with pytest.raises(TypeError, match="Implicit conversion"):
        np.asarray(x)
    x.get()[0] = 0
    assert x.get().tolist() == [10, 20, 30]


@pytest.mark.parametrize("host", [[1, 2, 3], np.float32([1, 2, 3]), np.array(1.0)], ids=["list", "array", "0-d array"])
def test_host_operands_are_refused_on_either_side(cupy, x, host):
    for operands in ((x, host), (host, x)):
        with pytest.raises(TypeError):
            cupy.add(*operands)


def test_scalars_are_operands(cupy, x):
    assert cupy.add(cupy.add(x, 1), np.float32(1)).get().tolist() == [12, 22, 32]


def test_a_full_reduction_stays_on_the_device(cupy, x):
    total = cupy.sum(x)
    assert isinstance(total, cupy.ndarray)
    assert (total.shape, float(total)) == ((), 60)


def test_indices_out_of_range_wrap_round(cupy, x):
    rows = cupy.asarray(np.array([3, -4]))
    assert x[rows].get().tolist() == cupy.take(x, rows, axis=0).get().tolist() == [10, 30]


def test_add_at_sums_repeats_but_not_of_narrow_integers(cupy, x):
    rows = cupy.asarray(np.array([1, 1, 0]))
    sums = cupy.zeros(2, dtype="float32")
    cupy.add.at(sums, rows, x)
    assert sums.get().tolist() == [30, 30]
    with pytest.raises(TypeError):
        cupy.add.at(cupy.zeros(2, dtype="int8"), rows, x.astype("int8"))


def test_float32_arithmetic_takes_a_subnormal_for_zero(cupy):
    x = cupy.asarray(np.float32([1e-40, 1e-20]))
    assert cupy.multiply(x, x).get().tolist() == [0, 0]
    assert cupy.log(x).get()[0] == -np.inf
    assert x.copy().get()[0] > 0
    assert cupy.multiply(cupy.asarray(np.float64([1e-310])), 0.5).get()[0] > 0


def test_running_out_of_memory_is_a_memory_error(cupy):
    pool = cupy.get_default_memory_pool()
    pool.set_limit(size=pool.used_bytes() + 2**20)
    try:
        with pytest.raises(MemoryError):
            cupy.empty(2**28, dtype="uint8")
    finally:
        pool.set_limit(size=0)


def test_nan_and_infinity_raise_no_warning(cupy):
    np.testing.assert_array_equal(cupy.log(cupy.asarray(np.float32([-1, 0]))).get(), [np.nan, -np.inf])


@pytest.mark.parametrize(
    ("refused", "error"),
    [
        (lambda cupy, x: cupy.dot(x, x, x), NotImplementedError),
        (lambda cupy, x: x.get(), RuntimeError),
        (lambda cupy, x: cupy.cuda.get_current_stream().synchronize(), RuntimeError),
    ],
    ids=["cuBLAS", "copy", "wait"],
)
def test_a_capture_refuses_some_calls_and_leaves_the_stream_usable(refused, error, cupy):
    x = cupy.asarray(np.ones((2, 2), "float32"))
    cupy.matmul(x, x).get()  # cuBLAS starts up
    with cupy.cuda.Stream(non_blocking=True) as stream:
        stream.begin_capture()
        with pytest.raises(error):
            refused(cupy, x)
        with contextlib.suppress(RuntimeError):  # the capture may be spoilt
            stream.end_capture()
        assert cupy.sum(x).get() == 4

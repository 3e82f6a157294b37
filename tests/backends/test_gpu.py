"""What the user is told when the GPU is unusable, and what crosses between host and device when it is not."""

import sys
from types import SimpleNamespace

import numpy as np
import pytest

import minigrad as mg
from minigrad.backends import DeviceError, get_backend
from tests.backends import fake_cupy


def raising(error, **attributes):
    vars(error).update(attributes)

    def function(*arguments):
        raise error

    return function


@pytest.fixture
def install_cupy(monkeypatch, own_registry):
    def install(count_devices=lambda: 1, **changes):
        cuda = SimpleNamespace(runtime=SimpleNamespace(getDeviceCount=count_devices))
        monkeypatch.setitem(sys.modules, "cupy", SimpleNamespace(**{**vars(fake_cupy), "cuda": cuda, **changes}))

    return install


def assert_unusable(message):
    with pytest.raises(DeviceError, match=message) as caught:
        mg.zeros(1, device="gpu")
    assert "\n" not in str(caught.value)
    assert mg.zeros(1, device="auto").device == "cpu"


def test_no_cupy(own_registry):
    assert_unusable(r'CuPy is not installed.*pip install "\.\[cuda13\]"')


def test_broken_cupy(own_registry, monkeypatch, tmp_path):
    (tmp_path / "cupy.py").write_text("raise ImportError('\\n=====\\nFailed') from OSError('no libcudart.so')")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "cupy")
    assert_unusable(r"cannot be imported \(no libcudart.so\).*pip install")


def test_no_driver(install_cupy):
    install_cupy(raising(RuntimeError("cudaErrorInsufficientDriver"), status=35))
    assert_unusable("CUDA driver is missing.*install a current NVIDIA driver")


def test_no_device(install_cupy):
    install_cupy(raising(RuntimeError("cudaErrorNoDevice"), status=100))
    assert_unusable("no CUDA device was found.*cudaErrorNoDevice")


@pytest.mark.parametrize(("function", "library"), [("exp", "libnvrtc"), ("matmul", "libcublas")])
def test_no_cuda_library(install_cupy, function, library):
    install_cupy(**{function: raising(OSError(f"{library} not found\nsearched in ..."))})
    assert_unusable(f"cannot run a kernel.*{library}.*pip install")


def test_auto_prefers_a_usable_gpu(install_cupy):
    install_cupy()
    assert get_backend("auto") is get_backend("gpu")
    assert mg.zeros(1, device="auto").device == "gpu"


def test_an_eager_step_copies_nothing_between_host_and_device():
    model = mg.nn.Sequential(mg.nn.Dense(3, 4, "tanh"), mg.nn.Dropout(0.5), mg.nn.Dense(4, 1)).to("standin")
    optimizer = mg.optim.Adam(model.parameters())
    x, y = (mg.tensor(np.ones((5, width), "float32"), device="standin") for width in (3, 1))
    counts = []
    for _ in range(2):  # the first step moves the random stream
        loss = mg.losses.mse(model(x), y)
        loss.backward()
        optimizer.step()
        counts.append(fake_cupy._transfers.copy())
    assert counts[0] == counts[1]
    loss.item()
    assert fake_cupy._transfers - counts[1] == {"to host": 1}

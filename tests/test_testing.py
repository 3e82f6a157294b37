"""The conformance suite passes right backends, and names what is wrong in others."""

import numpy as np
import pytest

import minigrad as mg
from minigrad.backends import PRIMITIVES, registry
from minigrad.backends.cpu import NumPyBackend


def test_the_device_conforms(device):
    mg.testing.check_backend(device)


def test_the_stand_in_conforms_and_the_callers_seed_is_left_alone():
    expected = mg.random.uniform(3).tolist()
    mg.seed(0)
    mg.testing.check_backend("standin")
    assert mg.random.uniform(3).tolist() == expected


@pytest.fixture
def failures(monkeypatch):
    """The checks that fail when NumPy's primitives are replaced with the given ones."""

    def failures(**replacements):
        backend = NumPyBackend()
        vars(backend).update(replacements, name="wrong", target=None)
        monkeypatch.setitem(registry._loaded, "wrong", backend)
        with pytest.raises(AssertionError, match="'wrong' fails") as caught:
            mg.testing.check_backend("wrong")
        return dict(line.strip().split(": ", 1) for line in str(caught.value).splitlines()[1:])

    return failures


def slightly_wrong(primitive):
    def wrong(*arguments):
        result = np.array(getattr(NumPyBackend(), primitive)(*arguments))
        result.flat[-1:] = result.flat[-1:] * 1.001 if result.dtype.kind == "f" else result.flat[-1:] == 0
        return result

    return wrong


@pytest.mark.parametrize("chosen", [PRIMITIVES[::2], PRIMITIVES[1::2]], ids=["even", "odd"])
def test_exactly_the_wrong_primitives_are_named(failures, chosen):
    found = failures(**{primitive: slightly_wrong(primitive) for primitive in chosen})
    assert set(found) & set(PRIMITIVES) == set(chosen)
    assert "training" in found


def keep_last_repeat(x, rows, size):
    sums = np.zeros((size, *x.shape[1:]), x.dtype)
    sums[rows] = x
    return sums


def test_subtle_faults_are_named_with_their_cause(failures):
    found = failures(
        maximum=np.fmax,
        log=np.log,
        tanh=lambda x: np.tanh(x.astype("float32")).astype(x.dtype),
        sum=lambda x, axes, keepdims: x.sum(axes, x.dtype, keepdims=keepdims),
        negative=lambda x: np.negative(x, dtype=np.result_type(x, "int32") if x.dtype.kind == "i" else None),
        abs=lambda x: np.abs(x, out=x),
        scatter_add=keep_last_repeat,
        require=lambda ok, values, error: None,
    )
    assert "not nan" in found["maximum"]
    assert "RuntimeWarning" in found["log"]
    assert "on float64" in found["tanh"]
    assert "float32 (20000, 2)" in found["sum"]
    assert "got int32" in found["negative"]
    assert "argument was changed" in found["abs"]
    assert {"scatter_add", "gradient of take", "require"} <= set(found)

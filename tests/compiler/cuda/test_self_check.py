"""Wrong or refused GPU code is never used, and right code is not mistaken for it."""

import numpy as np
import pytest

import minigrad as mg
from minigrad.compiler.codegen.elementary import tanh
from minigrad.compiler.codegen.primitives import LOWERINGS
from minigrad.compiler.targets.cuda import executable, ptx, thread_code
from tests.compiler.cuda.networks import assert_same_run, fit


def refuse(*arguments):
    raise RuntimeError("CUDA_ERROR_INVALID_PTX")


FAULTS = {
    "different results": lambda patch: patch.setitem(LOWERINGS, "tanh", lambda x: tanh(x) * 1.01),
    "could not be loaded": lambda patch: patch.setattr(ptx, "assemble", refuse),
    "could not be run": lambda patch: patch.setattr(executable.CudaExecutable, "_launch", refuse),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_fit_says_so_and_runs_eagerly(fault, gpu, afresh):
    expected = fit("embedding", "cpu", epochs=1, compile=False)
    FAULTS[fault](afresh)
    with pytest.warns(mg.EagerWarning, match=fault):
        found = fit("embedding", gpu, epochs=1)
    assert not found[0].compiled
    assert_same_run(found, expected)


def test_jit_warns_once_and_changes_state_once(gpu, afresh):
    afresh.setattr(thread_code, "_exchanged", lambda x, distance: x)
    total = mg.nn.Buffer(mg.zeros((), device=gpu))
    step, x = mg.jit(lambda x: total.assign(total + x.sum())), mg.arange(300.0, device=gpu)
    with pytest.warns(mg.EagerWarning, match="different results"):
        step(x)
    step(x)
    assert total.item() == 299 * 300


def test_a_first_call_that_fails_leaves_the_check_for_the_next(gpu, afresh):
    FAULTS["different results"](afresh)
    table = mg.tensor([0.0, 99.0], device=gpu)
    lookup = mg.jit(lambda rows: mg.tanh(table[rows]))
    with pytest.raises(IndexError):
        lookup(mg.tensor([0, 2], device=gpu))
    with pytest.warns(mg.EagerWarning, match="different results"):
        assert lookup(mg.tensor([1, 0], device=gpu)).tolist() == [1, 0]


def test_adam_on_gradients_of_pure_rounding_is_no_alarm(gpu):
    """A bias before BatchNorm has no gradient but rounding errors, and Adam makes whole steps of them."""
    biases = []
    for compile in True, False:
        mg.seed(0)
        model = mg.nn.Sequential(mg.nn.Dense(5, 9), mg.nn.BatchNorm(9), mg.nn.Dense(9, 1)).to(gpu)
        x = np.random.default_rng(0).normal(size=(32, 5))
        settings = {"optimizer": mg.optim.Adam(model.parameters()), "epochs": 1, "verbose": False, "compile": compile}
        assert mg.fit(model, x, x[:, :1] * 9, loss=mg.losses.mse, **settings).compiled == compile
        biases.append(model[0].bias.numpy())
    assert not np.allclose(*biases, rtol=0.01, atol=0)


def test_rounding_at_a_kink_is_no_alarm(gpu):
    half = np.random.default_rng(0).normal(size=(64, 301)).astype("float32")
    x = mg.tensor(np.hstack([half, -half[:, ::-1]]), device=gpu)

    def sides(x):
        return x.sum(1) > 0

    assert mg.jit(sides)(x).tolist() != sides(x).tolist()


@pytest.mark.parametrize(
    ("function", "x", "expected"),
    [
        (lambda x: mg.log(mg.softmax(x)), [[0, 95, 1]], [[-np.inf, 0, -np.inf]]),
        (lambda x: x > 0, [1e-40, 1e-30], [False, True]),
        (lambda x: 1e-30 / (x * x), [1e-20], [np.inf]),
        (lambda x: x.astype("float64") * 2.0**140, [2.0**-140], [0]),
    ],
)
def test_subnormals_are_no_alarm(function, x, expected, gpu):
    x = mg.tensor(x, dtype="float32", device=gpu)
    assert mg.jit(function)(x).tolist() == function(x).tolist() == expected


def test_kernels_that_kept_subnormals_would_be_refused(gpu, afresh):
    afresh.setattr(ptx, "FLUSH_TO_ZERO", "")
    with pytest.warns(mg.EagerWarning, match="different results"):
        mg.jit(lambda x: mg.log(mg.softmax(x)))(mg.tensor([[0.0, 95, 1]], device=gpu))

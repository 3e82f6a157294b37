"""Tensors, models and optimizers on their way to other code. Compiled steps write in place, and must not show."""

import copy
import pickle

import numpy as np
import pytest
from scipy.optimize import minimize

import minigrad as mg
from minigrad.storage import to_archive

X = np.linspace(-1, 1, 40, dtype="float32").reshape(20, 2)
CLONES = [copy.deepcopy, lambda value: pickle.loads(pickle.dumps(value))]


def network(device="cpu"):
    layers = mg.nn.Dense(2, 4, "tanh"), mg.nn.BatchNorm(4), mg.nn.Dropout(0.2), mg.nn.Dense(4, 1)
    model = mg.nn.Sequential(*layers).to(device)
    return model, mg.optim.Adam(model.parameters(), lr=mg.optim.CosineDecay(0.1, 50))


def fit(model, optimizer):
    mg.fit(model, X, X[:, 0], loss=mg.losses.mse, optimizer=optimizer, epochs=2, seed=3, verbose=False)
    mg.predict(model, X)


@pytest.mark.parametrize("dtype", ["float32", "float64", "int64", "uint8", "bool"])
@pytest.mark.parametrize("view", [lambda x: x, lambda x: x.T[::-1], lambda x: x[0, 1], lambda x: x[:0]])
def test_values_survive_each_way_out(device, dtype, view):
    array = np.arange(6).reshape(2, 3).astype(dtype)
    x = view(mg.tensor(array, device=device))
    twins = [clone(x) for clone in CLONES]
    assert {twin.device for twin in twins} == {device}
    for found in (x, *twins, mg.from_dlpack(x.to("cpu")), np.from_dlpack(x.to("cpu"))):
        np.testing.assert_array_equal(np.asarray(found), view(array), strict=True)


def test_only_dlpack_shares_memory():
    array = np.float32([1, 2])
    x = mg.from_dlpack(array)
    assert np.shares_memory(np.from_dlpack(x), array)
    copies = [np.asarray(x), np.from_dlpack(x, copy=True), mg.tensor(x), copy.deepcopy(x)]
    array[:] = 9
    assert [value.tolist() for value in copies] == [[1, 2]] * len(copies)


@pytest.mark.parametrize("clone", CLONES)
def test_a_copy_of_a_compiled_run_is_independent_and_goes_on_alike(device, clone):
    model, optimizer = network(device)
    fit(model, optimizer)
    twin = clone((model, optimizer))
    before = to_archive(model, optimizer).tensors
    fit(model, optimizer)
    np.testing.assert_equal(to_archive(*twin).tensors, before)
    after = to_archive(model, optimizer).tensors
    fit(*twin)
    np.testing.assert_equal(to_archive(*twin).tensors, after)
    np.testing.assert_equal(to_archive(model, optimizer).tensors, after)
    assert not np.array_equal(after["layers.0.weight"], before["layers.0.weight"])


@pytest.mark.parametrize(
    "take",
    [np.asarray, np.from_dlpack, mg.from_dlpack, mg.tensor, mg.nn.Buffer, copy.copy, *CLONES, mg.jit(lambda w: w.T.T)],
)
def test_what_was_taken_from_a_weight_stays_while_compiled_code_trains_on(take):
    model, optimizer = network()
    weight, taken = model[0].weight, []

    @mg.jit
    def step(x):
        mg.losses.mse(model(x), x[:, 0]).backward()
        optimizer.step()

    def keep(*_):
        with mg.no_grad():
            value = take(weight)
        taken.append((value, np.array(value)))

    for _ in range(4):
        step(mg.tensor(X))
        keep()
    mg.fit(model, X, X[:, 0], loss=mg.losses.mse, optimizer=optimizer, epochs=3, callbacks=[keep], verbose=False)
    assert len({then.tobytes() for _, then in taken}) == 7
    for value, then in taken:
        np.testing.assert_array_equal(value, then)


def test_training_never_writes_to_an_array_that_a_weight_came_from():
    model, optimizer = network()
    fit(model, optimizer)
    array = np.from_dlpack(model[0].weight)  # aligned as native code likes it
    before = array.copy()
    model[0].weight.assign(mg.from_dlpack(array))
    fit(model, optimizer)
    np.testing.assert_array_equal(array, before)


def test_a_compiled_gradient_drives_scipy():
    objective = mg.jit(mg.value_and_grad(lambda x: (100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2).sum()))
    for method in ("BFGS", "L-BFGS-B", "CG", "SLSQP", "TNC"):
        found = minimize(objective, np.zeros(3), jac=True, method=method)
        np.testing.assert_allclose(found.x, 1, atol=5e-3)
    assert objective.traces == 1

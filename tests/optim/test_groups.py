"""Parameters with their own rate and decay."""

import copy

import numpy as np
import pytest

import minigrad as mg
from minigrad.optim import LBFGS, SGD, Adam, AdamW, CosineDecay, RMSprop

X = np.random.default_rng(0).normal(size=(24, 3))


class Plain(mg.optim.Optimizer):
    def update(self, value, grad, state, lr):
        return value - lr * grad


class Shrinking(mg.optim.Optimizer):
    def __init__(self, parameters, lr, weight_decay=0.0):
        self.weight_decay = weight_decay
        super().__init__(parameters, lr)

    def update(self, value, grad, state, lr):
        return value * (1 - self.weight_decay) - lr * grad


def network():
    mg.seed(0)
    return mg.nn.Sequential(mg.nn.Dense(3, 4, "tanh"), mg.nn.Dense(4, 3))


def weights(model):
    return np.concatenate([x.numpy().ravel() for x in model.parameters()])


def fit(model, optimizer, epochs=3, **options):
    options = {"loss": mg.losses.mse, "batch_size": 24, "verbose": False, **options}
    return mg.fit(model, X, X, optimizer=optimizer, epochs=epochs, **options)


def grouped(model, kind=Adam, lr=0.1, own=0.01):
    return kind([{"params": model[0].parameters(), "lr": own, "weight_decay": 0.2}, *model[1].parameters()], lr)


@pytest.mark.parametrize("compile", [True, False])
@pytest.mark.parametrize("kind", [SGD, Adam, AdamW, RMSprop, Plain, Shrinking])
def test_groups_step_as_optimizers_of_their_own(kind, compile, device):
    model, twin = network().to(device), network()
    fit(model, grouped(model, kind), compile=compile)
    first = (SGD if kind is Plain else kind)(twin[0].parameters(), 0.01, weight_decay=0.2)
    second = kind(twin[1].parameters(), 0.1)
    for _ in range(3):
        mg.losses.mse(twin(X.astype("float32")), X).backward()
        first.step(), second.step()
    np.testing.assert_allclose(weights(model), weights(twin), atol=1e-4)


def test_a_group_can_be_spared_the_decay():
    a, b = mg.nn.Parameter(1.0), mg.nn.Parameter(1.0)
    optimizer = SGD([{"params": a, "weight_decay": 0}, {"params": [b]}], lr=0.5, weight_decay=0.5)
    optimizer.step([0.0, 0.0])
    assert (a.item(), b.item(), optimizer.weight_decay) == (1, 0.75, 0.5)


def test_a_rate_keeps_its_proportion():
    optimizer = grouped(network())
    (group,) = optimizer.groups
    for rate in (0, 0.5):
        optimizer.lr = rate
        assert group.lr == pytest.approx(rate / 10)
    group.lr = 1
    optimizer.lr = CosineDecay(0.25, 10)
    assert group.lr == copy.deepcopy(optimizer).groups[0].lr == 0.5
    assert grouped(network(), lr=CosineDecay(0.1, 10, warmup=4)).groups[0].lr == pytest.approx(0.01 / 4)
    assert grouped(network(), lr=0).groups[0].lr == 0.01


@pytest.mark.parametrize("lr", [0.1, CosineDecay(0.1, 4)])
def test_a_group_follows_its_own_schedule(lr):
    model = network()
    fit(model, optimizer := grouped(model, lr=lr, own=CosineDecay(0.02, 6)))
    assert optimizer.groups[0].lr == pytest.approx(0.01)


def test_changes_by_a_callback_take_effect():
    def hold(epoch, logs):
        seen.append(model[0].weight.numpy())
        optimizer.groups[0].lr = 0 if epoch == 1 else 1
        optimizer.groups[0].weight_decay = 1e6 if epoch == 2 else 0.2

    model, seen = network(), []
    optimizer = grouped(model, SGD)
    assert fit(model, optimizer, callbacks=[hold]).compiled
    assert (seen[0] == seen[1]).all() and abs(seen[2]).max() > 1e4


@pytest.mark.parametrize("own", [0.01, CosineDecay(0.01, 20)])
def test_a_plateau_lowers_every_rate_and_the_run_resumes(own, tmp_path):
    model, resumed = network(), network()
    optimizer, fresh = grouped(model, own=own), grouped(resumed, own=own)
    fit(model, optimizer, callbacks=[mg.callbacks.ReduceOnPlateau(patience=1, min_delta=9, factor=0.5)])
    assert optimizer.groups[0].lr == pytest.approx((own(3).item() if callable(own) else own) / 4)
    mg.save(model, tmp_path / "run", optimizer=optimizer)
    with pytest.raises(ValueError, match="groups"):
        mg.load(tmp_path / "run", into=resumed, optimizer=Adam(resumed.parameters()))
    mg.load(tmp_path / "run", into=resumed, optimizer=fresh)
    assert fit(model, optimizer, shuffle=False) == fit(resumed, fresh, shuffle=False)


def test_lbfgs_finds_the_ridge_solution_and_leaves_a_group_without_a_rate():
    model, y = mg.nn.Dense(3, 1).astype("float64"), X @ [1, 2, 3] + 1
    groups = [{"params": model.weight, "lr": 0.1, "weight_decay": 0.5}, {"params": model.bias, "lr": 0}]
    LBFGS(groups, max_iter=50).step(lambda: mg.losses.mse(model(X), y))
    expected = np.linalg.solve(X.T @ X / 12 + 0.5 * np.eye(3), X.T @ y / 12)
    np.testing.assert_allclose(model.weight.numpy().ravel(), expected, atol=1e-4)
    assert model.bias.item() == 0


def test_bad_groups():
    w = mg.nn.Parameter(1.0)
    for groups, message in [
        ([{"params": [w], "momentum": 0.9}], "may have 'lr'"),
        ([{"lr": 1}], "'params'"),
        ([{"params": [w]}, {"params": [w]}], "earlier group"),
        ([{"params": [w], "lr": -1}], "at least 0"),
    ]:
        with pytest.raises(ValueError, match=message):
            SGD(groups)

"""A run that failed to learn says why. Warnings are errors in the tests, so a healthy run need only finish."""

import copy
from functools import partial

import numpy as np
import pytest

import minigrad as mg
from minigrad.losses import binary_cross_entropy, cross_entropy, huber, mae, mse
from minigrad.nn import Dense, Sequential, Standardize
from minigrad.optim import SGD, Adam

random = np.random.default_rng(0)
X, NOISE = random.normal(size=(128, 4)).astype("float32"), random.normal(size=128)
Y = X @ [1, -2, 0.5, 0]
LABELS = np.digitize(Y, [-1, 1])


def network(outputs=1, hidden="relu", last=None):
    return Sequential(Dense(4, 10, hidden), Dense(10, 10, hidden), Dense(10, outputs, last))


def fit(model, x, y, loss, make=Adam, lr=0.01, epochs=40, **options):
    options = {"optimizer": make(model.parameters(), lr), "verbose": False} | options
    return mg.fit(model, x, y, loss=loss, epochs=epochs, **options)


def own_loss(logits, labels):
    return cross_entropy(logits, labels)


FAILURES = {
    "dead after a high rate": (lambda: fit(network(3), X, LABELS, cross_entropy, SGD, 100, 3), r"too high \(lr=100\)"),
    "dead under a user's loss": (lambda: fit(network(3), abs(X), LABELS, own_loss, SGD, 100), "too high"),
    "a rate too low": (lambda: fit(network(), X, Y + 3, mse, SGD, 1e-8), r"too low \(lr=1e-08\)"),
    "large inputs": (lambda: fit(network(3), 1000 * (X + 5), LABELS, cross_entropy, SGD), "inputs that are not"),
    "saturated": (lambda: fit(network(1, "tanh"), 1000 * (X + 9), Y, mse, SGD, 1e-4, 200), "inputs that are not"),
    "tiny inputs": (lambda: fit(network(), X / 1e5, Y, mae, SGD), "inputs that are not"),
    "large targets": (lambda: fit(network(), X, 1e4 * Y + 1e5, huber), "targets that are not"),
    "an exploded loss": (lambda: fit(Dense(4, 1), X, Y, mse, SGD, 3, 4), r"ended at [\d.]+e\+[12]\d.*too high"),
    "relu on amounts": (lambda: fit(network(last="relu"), X, Y, mse, epochs=5), "ends in relu"),
    "sigmoid on amounts": (lambda: fit(network().append("sigmoid"), X, Y, mse), "ends in sigmoid.*above 1"),
    "relu on a logit": (lambda: fit(network(last="relu"), X, Y > 0, binary_cross_entropy), "ends in relu"),
}


@pytest.mark.parametrize("case", FAILURES)
def test_a_failed_run_names_its_cause_in_one_line(case):
    run, cause = FAILURES[case]
    with pytest.warns(UserWarning, match=f"^fit failed to learn.*{cause}") as said:
        run()
    (warning,) = said
    assert warning.filename == __file__ and "\n" not in str(warning.message)


def test_the_yardstick_is_the_loss_of_the_best_constant(device):
    model, weights = network(3).to(device), np.where(LABELS == 0, 5.0, 1.0)
    shares = np.bincount(LABELS, weights) / weights.sum()
    with pytest.warns(UserWarning, match=f"would have {-(shares * np.log(shares)).sum():.3g}"):
        fit(model, X, LABELS, cross_entropy, SGD, 100, 3, sample_weight=weights)


def test_an_objective_that_explodes():
    with pytest.warns(UserWarning, match="too high"):
        fit(Dense(4, 1), X, Y, None, SGD, 3, 4, objective=lambda model, x, y: mse(model(x), y))


def test_a_layer_that_came_after_the_optimizer_is_named():
    model = Sequential(Dense(4, 8, "relu"))
    optimizer = Adam(model.parameters())
    model.append(Dense(8, 1))
    with pytest.warns(UserWarning, match=r"did not train layers\.1\.weight.*after the optimizer"):
        fit(model, X, Y, mse, optimizer=optimizer, epochs=1)
    model[1].freeze()
    fit(model, X, Y, mse, optimizer=optimizer, epochs=1)


@pytest.mark.parametrize("part", [0, -1])
def test_an_optimizer_may_be_made_for_a_part_of_a_model(part):
    model = network()
    optimizer = Adam(model[part].parameters())
    for each, its in [(model, optimizer), copy.deepcopy((model, optimizer))]:
        assert fit(each, X, Y, mse, optimizer=its, epochs=1).epochs == 1


HEALTHY = {
    "amounts": (network, X, Y, mse),
    "classes": (partial(network, 3), X, LABELS, cross_entropy),
    "probabilities of classes": (partial(network, 3), X, np.eye(3)[LABELS], cross_entropy),
    "a rare class": (network, X, Y > 4, binary_cross_entropy),
    "noisy targets": (network, X, Y / 5 + 3 * NOISE, mse),
    "pure noise": (partial(Dense, 4, 1), X, NOISE, mae),
    "one wild target": (network, X, np.where(np.arange(128) == 7, 500, Y), mse),
    "constant targets": (network, X, np.ones(128), mse),
    "a negative loss": (network, X, Y, lambda outputs, y: mse(outputs, y) - 5),
    "a summed loss": (network, X, Y, partial(mse, reduction="sum")),
    "a last activation that fits": (partial(network, last="softplus"), X, abs(Y) + NOISE / 5, mse),
    "scaled by a function": (lambda: Sequential(lambda x: x / 1e3, Dense(4, 1)), X * 1e3, Y + 3 * NOISE, mse),
    "only whole batches": (lambda: Sequential(lambda x: x.reshape(32, 4), Dense(4, 1)), X, NOISE, mse),
    "scaled inside": (lambda: Sequential(Standardize.from_data(X * 1e3), Dense(4, 1)), X * 1e3, NOISE, mse),
}


@pytest.mark.parametrize("case", HEALTHY)
def test_a_healthy_run_says_nothing_when_short_long_or_resumed(case, recwarn):
    make, x, y, loss = HEALTHY[case]
    model = make()
    for optimizer, lr, epochs in [(Adam, 0.01, 1), (Adam, 0.01, 300), (SGD, 1e-4, 40)]:
        fit(model, x, y, loss, optimizer, lr, epochs)
    assert not [str(each.message) for each in recwarn]


def test_weights_that_early_stopping_restored_are_judged(recwarn):
    model = Dense(4, 1)
    optimizer = SGD(model.parameters(), 0.1)
    callbacks = [mg.callbacks.EarlyStopping(), lambda epoch, logs: setattr(optimizer, "lr", 3 if epoch > 2 else 0.1)]
    history = fit(model, X, Y + NOISE, mse, optimizer=optimizer, epochs=6, callbacks=callbacks)
    assert history["loss"][-1] > 1e8 and not recwarn

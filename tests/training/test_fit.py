import _thread
import functools
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest

import minigrad as mg
from minigrad.autodiff.mode import mode
from minigrad.autodiff.variable import Variable
from minigrad.staging.trace import Trace
from minigrad.staging.tracer import Tracer
from minigrad.training import divergence, evaluate, runner
from minigrad.training.steps import LOG_EPOCHS

both_ways = pytest.mark.parametrize("compile", [True, False], ids=["compiled", "eager"])

X = np.random.default_rng(0).normal(size=(50, 4)).astype(np.float32)
LABELS = (X[:, :2] > 0).sum(axis=1)
VALUES = X @ np.float32([1, -2, 0.5, 0])


def classifier(device="cpu"):
    mg.seed(1)
    layers = mg.nn.Dense(4, 6, activation="tanh"), mg.nn.BatchNorm(6), mg.nn.Dropout(0.2), mg.nn.Dense(6, 3)
    model = mg.nn.Sequential(*layers).to(device)
    return model, mg.optim.SGD(model.parameters(), lr=0.05, momentum=0.9)


def classify(model, optimizer, epochs=2, x=X, y=LABELS, **options):
    options = {"loss": mg.losses.cross_entropy, "batch_size": 20, "verbose": False, **options}
    return mg.fit(model, x, y, optimizer=optimizer, epochs=epochs, **options)


def regress(x=X, y=VALUES, model=None, lr=0.05, **options):
    model = model or mg.nn.Dense(4, 1)
    options = {"epochs": 2, "verbose": False, "loss": None if "objective" in options else mg.losses.mse, **options}
    return mg.fit(model, x, y, optimizer=mg.optim.SGD(model.parameters(), lr=lr), **options)


def state(model):
    return np.concatenate([value.numpy().ravel() for _, value in model.named_parameters() + model.named_buffers()])


def batches_seen(x, **options):
    seen = []

    def objective(model, xb, yb):
        seen.append((model.training, xb.numpy()[:, 0].astype(int).tolist()))
        return model(xb).mean() * 0

    regress(np.float32(x)[:, None], None, mg.nn.Dense(1, 1), objective=objective, compile=False, **options)
    return seen


@both_ways
def test_fit_equals_a_loop_of_ones_own(compile, device):
    model, optimizer = classifier(device)
    losses, accuracies = [], []
    for _ in range(3):
        mean, right = mg.metrics.Mean(), mg.metrics.Accuracy()
        for xb, yb in mg.data.batches(X, LABELS, batch_size=20, shuffle=True, device=device):
            logits = model(xb)
            loss = mg.losses.cross_entropy(logits, yb)
            loss.backward()
            optimizer.step()
            mean.update(loss, len(xb))
            right.update(logits, yb)
        losses.append(mean.result())
        accuracies.append(right.result())

    fitted, optimizer = classifier(device)
    history = classify(fitted, optimizer, 3, metrics=["accuracy"], validation=(X, LABELS), compile=compile)
    assert history.compiled == (compile and optimizer.steps.backend.target is not None)
    assert list(history) == ["loss", "accuracy", "val_loss", "val_accuracy"]
    assert history["loss"] == pytest.approx(losses, rel=1e-4)
    assert history["accuracy"] == accuracies
    np.testing.assert_allclose(state(fitted), state(model), atol=1e-4)
    measured = mg.evaluate(fitted, X, LABELS, loss=mg.losses.cross_entropy, metrics=["accuracy"])
    assert measured == pytest.approx({"loss": history["val_loss"][-1], "accuracy": history["val_accuracy"][-1]}, 1e-5)
    assert all(module.training for module in fitted.modules())


@both_ways
@pytest.mark.parametrize("seed", [None, 7])
def test_two_and_two_epochs_equal_four(compile, seed):
    options = {"compile": compile, "seed": seed, "validation": 0.2}
    whole, optimizer = classifier()
    expected = classify(whole, optimizer, 4, **options)
    parts, optimizer = classifier()
    first, second = (classify(parts, optimizer, 2, **options) for _ in range(2))
    assert {name: first[name] + second[name] for name in first} == expected
    assert state(parts).tobytes() == state(whole).tobytes()


@pytest.mark.parametrize("seed", [None, 7])
def test_a_checkpoint_resumes_bit_for_bit(seed, tmp_path):
    whole, optimizer = classifier()
    classify(whole, optimizer, 4, seed=seed)
    classify(*classifier(), 2, seed=seed, callbacks=[mg.callbacks.Checkpoint(tmp_path / "run.safetensors")])
    resumed, optimizer = classifier()
    mg.seed(99)
    mg.load(tmp_path / "run.safetensors", into=resumed, optimizer=optimizer)
    classify(resumed, optimizer, 2, seed=seed)
    assert state(resumed).tobytes() == state(whole).tobytes()


def test_a_seed_is_private_to_its_run_even_in_threads():
    runs = [classifier() for _ in range(4)]
    mg.seed(5)
    undisturbed = mg.random.permutation(9).tolist()
    mg.seed(5)
    with ThreadPoolExecutor(4) as pool:
        histories = list(pool.map(lambda run, seed: classify(*run, 3, seed=seed), runs, [3, 3, 3, 4]))
    assert histories[0] == histories[1] == histories[2] != histories[3]
    assert mg.random.permutation(9).tolist() == undisturbed


def test_chunks_and_the_ring_of_logs_change_nothing(monkeypatch):
    def run():
        mg.seed(0)
        return regress(epochs=LOG_EPOCHS + 9, batch_size=25, lr=0.001)["loss"]

    monkeypatch.setattr(runner, "CHUNK_SECONDS", 1e6)
    in_bulk = run()
    monkeypatch.setattr(runner, "CHUNK_SECONDS", 0)
    assert run() == in_bulk
    assert len(set(in_bulk)) == LOG_EPOCHS + 9


def test_machine_code_does_not_depend_on_the_number_of_rows(monkeypatch):
    keys, build = [], Trace.compile
    monkeypatch.setattr(Trace, "compile", lambda trace: keys.append(trace.graph.key) or build(trace))
    regress(X[:20], VALUES[:20], batch_size=10)
    regress(batch_size=10, lr=0.01)
    assert len(keys) == 4 and keys[:2] == keys[2:]


@both_ways
def test_every_row_is_used_once_even_if_the_objective_draws_permutations(compile):
    counts = mg.nn.Buffer(np.zeros(12, np.float32))

    def objective(model, xb, yb):
        counts.assign(counts + xb[mg.random.permutation(len(xb))].sum(axis=0))
        return model(xb).mean()

    regress(np.eye(12), None, mg.nn.Dense(12, 1), objective=objective, batch_size=4, epochs=3, compile=compile)
    assert counts.tolist() == [3] * 12


@both_ways
def test_metrics_are_means_over_rows(compile):
    def bias(outputs, y):
        return outputs[:, 0] - y

    model = mg.nn.Dense(4, 1)
    errors = model(X).numpy()[:, 0] - VALUES
    history = regress(model=model, lr=0, metrics=["mae", "rmse", bias], compile=compile)
    expected = {"loss": np.mean(errors**2), "mae": abs(errors).mean(), "rmse": np.mean(errors**2) ** 0.5}
    assert history.logs(2) == pytest.approx({**expected, "bias": errors.mean()}, rel=1e-5)


def test_evaluate_covers_every_row_in_eval_mode():
    model, _ = classifier()
    x, y = np.tile(X, (11, 1)), np.tile(LABELS, 11)
    huber = functools.partial(mg.losses.huber, delta=2.0)
    logs = mg.evaluate(model, x, y, loss=mg.losses.cross_entropy, metrics={"right": "accuracy"})
    assert model.training
    logits = model.eval()(X)
    assert logs["loss"] == pytest.approx(mg.losses.cross_entropy(logits, LABELS).item(), rel=1e-5)
    assert logs["right"] == np.mean(logits.numpy().argmax(axis=1) == LABELS)
    assert list(mg.evaluate(model, X, X[:, :3], loss=huber, metrics=[huber])) == ["loss", "huber"]


def test_evaluate_compiles_only_where_that_pays(monkeypatch):
    built, build = [], Trace.compile
    monkeypatch.setattr(Trace, "compile", lambda trace: built.append(trace) or build(trace))
    model, _ = classifier()
    options = {"loss": mg.losses.cross_entropy, "metrics": ["accuracy"]}
    expected = mg.evaluate(model, X, LABELS, **options)
    assert not built
    x, y = np.tile(X, (1030, 1)), np.tile(LABELS, 1030)
    assert mg.evaluate(model, x, y, **options) == pytest.approx(expected, rel=1e-5)
    assert len(built) == 1 and model.training
    with pytest.raises(ValueError, match="is not one of the 3 classes"):
        mg.evaluate(model, x, with_value(y, 999, 3), **options)

    monkeypatch.setattr(evaluate, "BATCHES_WORTH_COMPILING", 1)
    with pytest.warns(mg.EagerWarning, match="evaluate runs eagerly"):
        logs = mg.evaluate(model, X, LABELS, loss=lambda z, y: mg.tensor(mg.losses.cross_entropy(z, y).item()))
    assert logs["loss"] == expected["loss"]


@both_ways
def test_metrics_do_not_disturb_an_objective(compile):
    def objective(model, xb, yb):
        return mg.losses.cross_entropy(model(xb), yb)

    plain, optimizer = classifier()
    expected = classify(plain, optimizer, metrics=["accuracy"], compile=False)
    model, optimizer = classifier()
    history = classify(model, optimizer, loss=None, objective=objective, metrics=["accuracy"], compile=compile)
    assert history["accuracy"] == expected["accuracy"]
    np.testing.assert_allclose(state(model), state(plain), atol=1e-4)


@both_ways
def test_an_objective_needs_no_targets_and_may_train_parameters_outside_the_model(compile):
    model, slope = mg.nn.Dense(1, 1), mg.nn.Parameter(0.0)

    def objective(model, t, y):
        assert y is None
        return ((mg.grad(lambda t: model(t).sum())(t) - 3) ** 2).mean() + (slope - model.weight.sum()) ** 2

    optimizer = mg.optim.SGD([*model.parameters(), slope], lr=0.2)
    options = {"objective": objective, "epochs": 90, "verbose": False, "compile": compile, "validation": 0.5}
    assert mg.fit(model, X[:, :1], optimizer=optimizer, **options).compiled == compile
    assert slope.item() == pytest.approx(3, abs=1e-3)


class Mixed(mg.nn.Module):
    def __init__(self):
        self.dense, self.offsets = mg.nn.Dense(4, 1), mg.nn.Embedding(3, 1)

    def forward(self, numbers, kinds):
        return self.dense(numbers) + self.offsets(kinds)


def test_several_inputs_and_frames():
    x, y = (pd.DataFrame(X), LABELS.tolist()), pd.Series(VALUES + LABELS**2)
    history = regress(x, y, Mixed(), lr=0.3, epochs=120, batch_size=50, validation=0.2)
    assert history.compiled and history["val_loss"][-1] < 0.02


@both_ways
def test_lbfgs_takes_the_full_batch(compile):
    model = mg.nn.Dense(4, 1).astype("float64")
    start = mg.evaluate(model, X, VALUES, loss=mg.losses.mse)["loss"]
    optimizer = mg.optim.LBFGS(model.parameters())
    history = classify(model, optimizer, y=VALUES, loss=mg.losses.mse, compile=compile)
    assert history["loss"] == pytest.approx([start, 0], abs=1e-8)
    assert history.compiled == compile and optimizer.steps.item() == 2


def test_an_optimizer_can_clip_in_its_step():
    class Clipped(mg.optim.SGD):
        def step(self):
            mg.optim.clip_grad_norm(self.parameters, 0.5)
            super().step()

    model = mg.nn.Dense(4, 1)
    before = state(model)
    history = classify(model, Clipped(model.parameters(), lr=1), 1, y=VALUES * 9, loss=mg.losses.mse, batch_size=50)
    assert history.compiled and np.linalg.norm(state(model) - before) == pytest.approx(0.5, rel=1e-4)


@both_ways
def test_a_gradient_from_before_is_ignored_and_none_is_left(compile):
    w, other = mg.nn.Parameter(1.0), mg.nn.Parameter(1.0)
    (w * w).backward()
    options = {"loss": None, "objective": lambda model, x, y: w * w * other, "compile": compile}
    optimizer = mg.optim.SGD([w], lr=0.1)
    for expected in (0.8, 0.64):
        with mg.no_grad():
            classify(mg.nn.Flatten(), optimizer, 1, batch_size=50, **options)
        assert w.item() == pytest.approx(expected) and w.grad is None and other.grad is None


def test_a_model_in_eval_mode_trains_and_a_layer_in_eval_mode_rests():
    model, optimizer = classifier()
    expected = classify(model, optimizer)
    model, optimizer = classifier()
    assert classify(model.eval(), optimizer) == expected
    assert not any(module.training for module in model.modules())
    resting = model.train()[1].eval()
    before = [value.tolist() for _, value in resting.named_buffers()]
    classify(model, optimizer, compile=False)
    assert [value.tolist() for _, value in resting.named_buffers()] == before


@both_ways
def test_a_lone_last_row_joins_the_batch_before_for_batchnorm(compile):
    model, optimizer = classifier()
    classify(model, optimizer, 1, X[:41], LABELS[:41], compile=compile)
    assert optimizer.steps.item() == 2
    assert np.isfinite(state(model)).all() and np.isfinite(mg.predict(model, X[:1])).all()
    assert [len(rows) for _, rows in batches_seen(range(33), epochs=1)] == [32, 1]


def test_a_validation_fraction_is_random_and_always_the_same():
    first, second = (batches_seen(range(100), validation=0.2, batch_size=99, seed=seed) for seed in (1, 2))
    held_out = [rows for training, rows in first + second if not training]
    assert held_out == held_out[:1] * 4 and min(held_out[0]) < 40
    assert all(sorted(rows + held_out[0]) == list(range(100)) for training, rows in first if training)


def test_without_shuffling_the_last_rows_are_held_out():
    assert batches_seen(range(5), validation=0.4, shuffle=False, epochs=1) == [(True, [0, 1, 2]), (False, [3, 4])]
    with pytest.warns(UserWarning, match="class 2 .* absent from the training rows"):
        classify(*classifier(), y=[0] * 20 + [1] * 20 + [2] * 10, validation=0.2, shuffle=False, compile=False)


def test_code_that_cannot_be_traced_runs_eagerly_with_one_warning():
    def branching(outputs, y):
        loss = mg.losses.cross_entropy(outputs, y)
        return loss if loss > 0 else -loss

    expected = classify(*classifier(), compile=False)
    with pytest.warns(mg.EagerWarning, match="test_fit.py") as caught:
        history = classify(*classifier(), loss=branching, callbacks=[lambda epoch, logs: None])
    assert len(caught) == 1 and not history.compiled and history == expected


def with_value(array, place, value):
    array = np.array(array, float)
    array[place] = value
    return array


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"x": with_value(X, (2, 1), np.nan)}, "x has NaN at row 2, column 1"),
        ({"x": with_value(X, (2, 1), -np.inf)}, "x has -inf at row 2, column 1"),
        ({"x": with_value(X, (2, 1), 1e300)}, "row 2, column 1, which is too large for float32"),
        ({"y": with_value(LABELS, 2, np.nan)}, "y has NaN at row 2 "),
        ({"validation": (with_value(X, (2, 1), np.nan), LABELS)}, "validation x has NaN at row 2"),
        ({"x": (X, with_value(X, (2, 1), np.nan))}, r"x\[1\] has NaN"),
        ({"y": LABELS[:49]}, "x has 50 and y has 49"),
        ({"x": X[:0], "y": LABELS[:0]}, "x has no rows"),
        ({"x": X[:, :3]}, "Dense"),
        ({"y": ["a"] * 50}, "y holds text"),
        ({"y": None}, "y is None"),
        ({"y": np.full(50, 3)}, "label 3 is not one of the 3 classes"),
        ({"loss": mg.losses.mse}, r"targets of shape \(20,\) do not fit outputs of shape \(20, 3\)"),
        ({"loss": lambda z, y: mg.losses.cross_entropy(mg.softmax(z), y)}, "takes logits"),
        ({"loss": lambda z, y: z}, r"one value.*\(20, 3\)"),
        ({"loss": lambda z, y: z.detach().sum()}, "none of the optimizer's parameters"),
        ({"loss": None}, "either loss="),
        ({"objective": len}, "either loss="),
        ({"loss": "mse"}, "must be a function"),
        ({"epochs": 0}, "epochs must be"),
        ({"batch_size": 2.5}, "batch_size must be"),
        ({"validation": 1}, "validation=1"),
        ({"validation": 0.999}, "validation=0.999"),
        ({"validation": X}, "a pair"),
        ({"metrics": ["acuracy"]}, "one of accuracy"),
        ({"metrics": [mg.metrics.Accuracy]}, "a metric is"),
        ({"metrics": ["mae", mg.losses.mae]}, "'mae' is taken"),
        ({"callbacks": [mg.callbacks.EarlyStopping]}, "a callback is"),
        ({"callbacks": [mg.callbacks.EarlyStopping("val_loss")]}, "logs only"),
        ({"seed": -1}, "a seed is"),
    ],
)
@both_ways
def test_bad_input_is_named_and_changes_nothing(options, message, compile):
    model, optimizer = classifier()
    before = state(model)
    with pytest.raises(ValueError, match=message):
        classify(model, optimizer, compile=compile, **options)
    assert (state(model) == before).all()


@both_ways
@pytest.mark.parametrize("where", ["label", "validation label", "index"])
def test_a_bad_label_or_index_in_a_late_batch_changes_nothing(where, compile):
    model = mg.nn.Sequential(mg.nn.Embedding(3, 4), mg.nn.BatchNorm(4), mg.nn.Dense(4, 3))
    optimizer, bad = mg.optim.Adam(model.parameters()), with_value(LABELS, 49, 7)
    given = {"label": {"y": bad}, "validation label": {"validation": (LABELS, bad)}, "index": {"x": bad}}[where]

    def everything():
        return [state(model).tobytes(), *(value.numpy().tobytes() for value in optimizer.named_state().values())]

    before = everything()
    with pytest.raises((ValueError, IndexError), match=r"7.* 3"):
        classify(model, optimizer, **{"x": LABELS, **given}, shuffle=False, compile=compile)
    assert everything() == before


@both_ways
def test_a_loss_that_overflows_names_its_epoch_and_spoils_nothing(compile):
    model = mg.nn.Dense(4, 1)
    with pytest.raises(FloatingPointError, match="learning rate") as caught:
        regress(model=model, lr=100, epochs=99, batch_size=50, compile=compile)
    history = caught.value.history
    assert f"infinite in epoch {history.epochs + 1}." in str(caught.value)
    assert history.epochs > 2 and np.isfinite(history["loss"]).all() and np.isfinite(state(model)).all()


def test_a_bad_last_update_is_an_error_and_replaces_no_checkpoint(tmp_path):
    options = {"objective": lambda model, x, y: mg.sqrt(model.bias).sum(), "epochs": 1, "batch_size": 50}
    for callbacks in ([], [mg.callbacks.Checkpoint(tmp_path / "model.safetensors")]):
        with pytest.raises(FloatingPointError, match="a weight became NaN or infinite in epoch 1"):
            regress(callbacks=callbacks, **options)
    assert not list(tmp_path.iterdir())


@both_ways
@pytest.mark.parametrize(("seconds", "when", "steps"), [(0, "after epoch 2", 2), (1e9, "before this run", 0)])
@pytest.mark.parametrize("epochs", [3, 9], ids=["in the last step", "earlier"])
def test_a_bad_gradient_of_a_finite_loss_spoils_no_weights(compile, seconds, when, steps, epochs, monkeypatch):
    monkeypatch.setattr(divergence, "KEEP_SECONDS", seconds)
    w = mg.nn.Parameter(2.0)
    optimizer = mg.optim.SGD([w], lr=1)

    def objective(model, x, y):  # its slope is 1, until that of the root becomes infinite at 0
        return mg.where(w > 0.5, w, mg.sqrt(w))

    options = {"loss": None, "objective": objective, "batch_size": 50, "callbacks": [mg.callbacks.Callback()]}
    with pytest.raises(FloatingPointError, match=f"back as they were {when}"):
        classify(mg.nn.Flatten(), optimizer, epochs, compile=compile, **options)
    assert (w.item(), optimizer.steps.item()) == (2 - steps, steps)


def test_ctrl_c_between_the_stores_of_an_interpreted_step_leaves_it_whole(monkeypatch):
    counts = [mg.nn.Buffer(0) for _ in range(3)]
    with Tracer() as tracer:
        for count in counts:
            count.assign(count + 1)
    executable, store, interrupts = tracer.finish([]).compile(), Variable.store, [KeyboardInterrupt]

    def interrupted(variable, array):
        if variable is counts[1] and interrupts:
            raise interrupts.pop()
        store(variable, array)

    monkeypatch.setattr(Variable, "store", interrupted)
    with pytest.raises(KeyboardInterrupt):
        executable.interpret()
    assert [count.item() for count in counts] == [1, 1, 1]


def test_an_eager_step_that_is_cut_short_is_undone():
    class Interrupted(mg.optim.SGD):
        def update(self, value, grad, state, lr):
            if self.steps == 3 and value.shape == (3,):
                raise KeyboardInterrupt
            return super().update(value, grad, state, lr)

    expected, optimizer = classifier()
    classify(expected, optimizer, 1, compile=False)
    model, _ = classifier()
    with pytest.raises(KeyboardInterrupt) as caught:
        classify(model, Interrupted(model.parameters(), lr=0.05, momentum=0.9), 9, compile=False)
    assert state(model).tobytes() == state(expected).tobytes() and caught.value.history.epochs == 1


@both_ways
def test_ctrl_c_leaves_a_whole_step(compile):
    model = mg.nn.Dense(4, 1).astype("float64")
    for parameter in model.parameters():
        parameter.assign(parameter * 0)
    optimizer = mg.optim.SGD(model.parameters(), lr=1)
    options = {"loss": None, "objective": lambda m, x, y: -m.weight.sum() - m.bias.sum(), "compile": compile}
    classify(model, optimizer, 1, **options)
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores the signal
    try:
        with pytest.raises(KeyboardInterrupt):
            threading.Timer(0.2, _thread.interrupt_main).start()
            classify(model, optimizer, 10**9, **options)
    finally:
        signal.signal(signal.SIGINT, handler)
    assert mode.grad_enabled and mode.hook is None
    classify(model, optimizer, 1, **options)
    assert state(model).tolist() == [optimizer.steps.item()] * 5

"""Built-in callbacks let the compiled loop run on, and give just what they give when called after every epoch."""

import numpy as np
import pytest

import minigrad as mg
from minigrad.backends import get_backend
from minigrad.callbacks import Checkpoint, EarlyStopping, Every, ReduceOnPlateau, Report
from minigrad.training.runner import Runner
from tests.backends import fake_cupy

X = np.random.default_rng(0).normal(size=(24, 2)).astype("float32")
Y = X[:, :1] + np.random.default_rng(1).normal(size=(24, 1)).astype("float32")


@pytest.fixture(autouse=True)
def chunks(monkeypatch):
    """The epoch at which each return to Python came. No chunk is cut short by the clock."""
    ends, run = [], Runner.run

    def noted(runner, *arguments):
        run(runner, *arguments)
        ends.append(runner.done)

    monkeypatch.setattr(Runner, "run", noted)
    monkeypatch.setattr("minigrad.training.runner.CHUNK_SECONDS", 1e6)
    return ends


def each_epoch(epoch, logs):
    pass


def train(callbacks, lr=0.05, device="cpu", loss=mg.losses.mse, **options):
    mg.seed(0)
    model = mg.nn.Sequential(mg.nn.Dense(2, 3), mg.nn.BatchNorm(3), mg.nn.Dense(3, 1)).to(device)
    optimizer = mg.optim.SGD(model.parameters(), lr=lr, momentum=0.9)
    options = {"epochs": 300, "batch_size": 8, "verbose": False, **options}
    try:
        history = mg.fit(model, X, Y, loss=loss, optimizer=optimizer, callbacks=callbacks, **options)
    except FloatingPointError as error:
        history = error.history
    bests = [(each.best, each.best_epoch) for each in callbacks if hasattr(each, "best")]
    return dict(history), bests, optimizer.lr, mg.predict(model, X).tolist()


@pytest.mark.parametrize(
    ("make", "options"),
    [
        (lambda: [EarlyStopping(patience=25)], {}),
        (lambda: [EarlyStopping(patience=999)], {"validation": (X[:5], Y[:5])}),
        (lambda: [EarlyStopping(patience=20, min_delta=0.02)], {"batch_size": 24}),
        (lambda: [EarlyStopping("mae", patience=30, mode="max", restore_best=False)], {"metrics": ["mae"]}),
        (lambda: [EarlyStopping(patience=40), ReduceOnPlateau(patience=9, factor=0.7)], {"batch_size": 24}),
        (lambda: [ReduceOnPlateau(patience=12, factor=0.5), EarlyStopping(patience=30)], {}),
        (lambda: [EarlyStopping(patience=999)], {"loss": lambda z, y: -mg.exp((z * y).mean()), "lr": 2e-4}),
    ],
)
def test_the_result_is_that_of_a_call_after_each_epoch(make, options, device, chunks):
    options = {**options, "device": device}
    found = train(make(), **options)
    assert len(found[0]["loss"]) > 15
    if get_backend(device).target:  # an eager run has no loop to stay in
        assert len(found[0]["loss"]) > 3 * len(chunks)
    assert found == train([*make(), each_epoch], **options)


def test_a_function_is_called_at_its_epochs_and_may_change_anything(chunks):
    def run(wrap):
        def change(epoch, logs):
            logs["seen"] = epoch
            stop.run.model[0].bias.assign(stop.run.model[0].bias + 1)
            stop.run.model[0].freeze(epoch == 20)
            return epoch == 60

        history, *rest = train([wrap(change), stop := EarlyStopping(patience=99)])
        return str(history), rest

    found = run(lambda change: Every(20, change))
    assert {20, 40, 60} < set(chunks) and len(chunks) < 10
    assert found == run(lambda change: lambda epoch, logs: epoch % 20 == 0 and change(epoch, logs))


@pytest.mark.parametrize(("first", "later"), [(15, 40), (99, 1)])
def test_the_patience_may_change(first, later):
    def run(*others):
        stop = EarlyStopping(patience=first, min_delta=9)
        return train([stop, Every(10, lambda epoch, logs: setattr(stop, "patience", later)), *others])

    assert run() == run(each_epoch)


def test_the_first_and_last_epochs_may_be_shown_too(chunks):
    shown = []
    found = train(
        [Every(50, lambda epoch, logs: shown.append(epoch), ends=True), EarlyStopping(patience=999)], epochs=120
    )
    assert shown == [1, 50, 100, 120]
    assert len(chunks) < 8
    assert found == train([each_epoch, EarlyStopping(patience=999)], epochs=120)


def test_a_function_finds_a_later_monitor_up_to_date():
    def bests(*others):
        stop, found = EarlyStopping(patience=99), []
        train([Every(10, lambda epoch, logs: found.append((stop.best, stop.best_epoch))), stop, *others], epochs=30)
        return found

    assert bests() == bests(each_epoch)


@pytest.mark.parametrize("compile", [True, False])
def test_a_buffer_that_a_callback_adds_is_restored(compile):
    def change(epoch, logs):
        layer, logs["error"] = stop.run.model[2], abs(epoch - 3)
        if epoch == 1:
            layer.bias = mg.nn.Buffer([0.0])
        layer.bias.assign([epoch])

    train([change, stop := EarlyStopping("error", patience=2)], compile=compile)
    assert stop.run.model[2].bias.tolist() == [3]


def test_a_subclass_is_called_after_every_epoch(chunks):
    class Own(EarlyStopping):
        pass

    train([Own(patience=99)], epochs=9)
    assert chunks == list(range(1, 10))


def test_ctrl_c_inside_the_loop_leaves_the_best_weights(monkeypatch):
    def interrupted(runner, numbers, rounds):
        repeat(runner, numbers, min(rounds, 40))
        if rounds > 40:
            repeat(runner, numbers[:2], 1)  # the lookout, and one batch
            raise KeyboardInterrupt

    repeat, stop = Runner._repeat, EarlyStopping(patience=99)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt) as caught:
        patch.setattr(Runner, "_repeat", interrupted)
        train([stop])
    expected = train([EarlyStopping(patience=99), each_epoch], epochs=caught.value.history.epochs)
    assert ([(stop.best, stop.best_epoch)], mg.predict(stop.run.model, X).tolist()) == expected[1::2]


def test_files_are_written_for_the_epochs_between(tmp_path, chunks):
    path = tmp_path / "model.safetensors"
    *_, predictions = train([Checkpoint(path, every=100), Report(tmp_path / "report.html")], epochs=250)
    assert {100, 200} < set(chunks) and len(chunks) < 6
    assert mg.predict(mg.load(path), X).tolist() == predictions


def test_a_gpu_copies_nothing_for_the_epochs_between():
    def copies(epochs):
        before = fake_cupy._transfers.total()
        callbacks = [EarlyStopping(patience=3), Every(50, each_epoch)]
        history, *_ = train(callbacks, lr=1e-4, device="standin", epochs=epochs, batch_size=24)
        assert len(history["loss"]) == epochs
        return fake_cupy._transfers.total() - before

    copies(6)  # each program checks itself at its first use
    assert copies(25) == copies(45)


@pytest.mark.parametrize("arguments", [(0, print), (print, 5), (5, EarlyStopping())])
def test_every_refuses(arguments):
    with pytest.raises(ValueError, match="epochs"):
        Every(*arguments)

import struct
import sys

import numpy as np
import pytest

import minigrad as mg
from minigrad.staging.trace import Trace

both_ways = pytest.mark.parametrize("compile", [True, False], ids=["compiled", "eager"])
ONES = np.ones((4, 1), np.float32)


class Walker(mg.nn.Module):
    """Under `climb`, each epoch adds the learning rate to `place`."""

    def __init__(self):
        self.place = mg.nn.Parameter(0.0)

    def forward(self, x):
        return self.place * x


def climb(outputs, y):
    return -outputs.mean()


def off_by(outputs, y):
    return abs(outputs - y)


def walk(callbacks, epochs=10, model=None, optimizer=None, loss=climb, **options):
    """The validation metric `val_off_by` is least at place 3."""
    model = model or Walker()
    optimizer = optimizer or mg.optim.SGD(model.parameters(), lr=1)
    options = {"validation": (ONES, 3 * ONES), "metrics": [off_by], "verbose": False, **options}
    return model, mg.fit(
        model, ONES, ONES, loss=loss, optimizer=optimizer, epochs=epochs, callbacks=callbacks, **options
    )


@pytest.fixture
def builds(monkeypatch):
    traces, build = [], Trace.compile
    monkeypatch.setattr(Trace, "compile", lambda trace: traces.append(trace) or build(trace))
    return traces


def test_a_function_sees_each_epoch_and_stops_only_by_returning_true():
    seen = {}
    _, history = walk([lambda epoch, logs: epoch == 3, seen.setdefault])
    assert history.compiled and seen == {epoch: history.logs(epoch) for epoch in (1, 2, 3)}
    assert history["val_off_by"] == [2, 1, 0]


@both_ways
@pytest.mark.parametrize(
    ("options", "epochs", "place"),
    [
        ({"patience": 2}, 5, 3),
        ({"patience": 0}, 4, 3),
        ({"patience": 99}, 10, 3),
        ({"patience": 2, "restore_best": False}, 5, 5),
        ({"patience": 2, "min_delta": 5}, 3, 3),
        ({"patience": 9, "mode": "max"}, 10, 10),
    ],
)
def test_early_stopping(options, epochs, place, compile):
    stop = mg.callbacks.EarlyStopping("val_off_by", **{"mode": "min", **options})
    for _ in range(2):
        model, history = walk([stop], compile=compile)
        assert (history.epochs, model.place.item()) == (epochs, place)


def test_early_stopping_restores_running_statistics_too():
    x = np.random.default_rng(0).normal(size=(40, 3))
    model, stop = mg.nn.Sequential(mg.nn.Dense(3, 3), mg.nn.BatchNorm(3)), mg.callbacks.EarlyStopping(patience=2)
    optimizer = mg.optim.SGD(model.parameters(), lr=0.1)
    mse = mg.losses.mse
    options = {"optimizer": optimizer, "epochs": 99, "validation": (x, -x), "callbacks": [stop], "verbose": False}
    history = mg.fit(model, x, x, loss=mse, **options)
    assert stop.best == min(history["val_loss"]) < history["val_loss"][-1]
    assert mg.evaluate(model, x, -x, loss=mse)["loss"] == pytest.approx(stop.best, rel=1e-5)


def test_reducing_the_rate_does_not_trace_again(builds):
    reduce = mg.callbacks.ReduceOnPlateau("val_off_by", factor=0.5, patience=2, mode="min", min_lr=0.3)
    _, history = walk([reduce, lambda epoch, logs: mg.evaluate(reduce.run.model, ONES, ONES, loss=climb)])
    assert history["val_off_by"] == pytest.approx([2, 1, 0, 1, 2, 2.5, 3, 3.3, 3.6, 3.9], abs=1e-5)
    assert len(builds) == 3


@both_ways
def test_a_python_value_that_a_callback_changes_takes_effect(compile):
    settings = {"speed": 1.0}
    faster = lambda epoch, logs: settings.update(speed=10.0 if epoch >= 2 else 1.0)  # noqa: E731
    model, history = walk([faster], 4, loss=lambda z, y: settings["speed"] * climb(z, y), compile=compile)
    assert model.place.item() == 22 and history.compiled == compile


@both_ways
def test_a_callback_can_freeze_and_add_layers(compile):
    def change(epoch, logs):
        if epoch == 2:
            model.freeze()
        if epoch == 3:
            model.freeze(False).append(lambda x: x * 10)

    model = mg.nn.Sequential(Walker())
    walk([change], 4, model, compile=compile)
    assert model[0].place.item() == 12


def test_a_value_that_changes_every_epoch_ends_the_compiling(builds):
    speed = [1.0]
    with pytest.warns(mg.EagerWarning, match="Buffer"):
        model, history = walk([lambda epoch, logs: speed.append(epoch + 1)], loss=lambda z, y: speed[-1] * climb(z, y))
    assert model.place.item() == 55 and not history.compiled and len(builds) == 15


@pytest.mark.parametrize(("options", "place"), [({}, 10), ({"every": 4}, 10), ({"monitor": "val_off_by"}, 3)])
def test_checkpoint(options, place, tmp_path):
    path, saved = tmp_path / "new" / "model.safetensors", Walker()
    walk([mg.callbacks.Checkpoint(path, mode="min", **options)])
    mg.load(path, into=saved)
    assert saved.place.item() == place


def test_an_error_in_a_callback_reaches_the_caller_and_every_end(tmp_path):
    class Ending(mg.callbacks.Callback):
        def end(self, error):
            self.error = error

    ending, saved = Ending(), Walker()
    with pytest.raises(ZeroDivisionError) as caught:
        walk([ending, mg.callbacks.Checkpoint(tmp_path / "model", every=2), lambda epoch, logs: 1 / (epoch - 5)])
    mg.load(tmp_path / "model", into=saved)
    assert ending.error is caught.value and caught.value.history.epochs == 5 and saved.place.item() == 4


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: mg.callbacks.EarlyStopping("r2_error"), "best low or high"),
        (lambda: mg.callbacks.EarlyStopping(patience=-1), "patience"),
        (lambda: mg.callbacks.ReduceOnPlateau(factor=2), "factor"),
        (lambda: mg.callbacks.Checkpoint("unused", "loss", every=2), "not both"),
    ],
)
def test_bad_settings(make, message):
    with pytest.raises(ValueError, match=message):
        make()


def test_tensorboard(tmp_path):
    event_pb2 = pytest.importorskip("tensorboardX.proto.event_pb2")
    walk([mg.callbacks.TensorBoard(tmp_path)], 5)
    content, found = next(tmp_path.iterdir()).read_bytes(), []
    while content:  # each record is a length, its checksum, an event and its checksum
        (size,) = struct.unpack_from("<Q", content)
        event, content = event_pb2.Event.FromString(content[12 : 12 + size]), content[16 + size :]
        found += [(event.step, value.simple_value) for value in event.summary.value if value.tag == "val_off_by"]
    assert found == [(1, 2), (2, 1), (3, 0), (4, 1), (5, 2)]


def test_tensorboard_says_how_to_install_it(monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "tensorboardX", None)
    with pytest.raises(ImportError, match="pip install"):
        mg.callbacks.TensorBoard(tmp_path)


def place_in(path):
    return mg.load(path, into=Walker()).place.item()


def best_checkpoint(path):
    return mg.callbacks.Checkpoint(path, "val_off_by", "min")


@pytest.mark.parametrize("way", ["same callback", "new callback", "loaded", "loaded from a later file", "no score"])
def test_a_run_that_goes_on_must_beat_the_best_in_the_file(way, tmp_path):
    path, checkpoint = tmp_path / "best", best_checkpoint(tmp_path / "best")
    model, _ = walk([checkpoint, mg.callbacks.Checkpoint(tmp_path / "last")], 5)
    if way == "no score":
        mg.save(mg.load(path, into=Walker()), path, notes={"lineage": None})
    if "callback" not in way:
        model = mg.load(tmp_path / ("last" if "later" in way else "best"), into=Walker())
    for _ in range(2):
        walk([checkpoint if way == "same callback" else best_checkpoint(path)], 2, model)
        assert place_in(path) == 3


def test_a_better_run_and_an_unrelated_one_do_save(tmp_path):
    model, _ = walk([best_checkpoint(tmp_path / "best")], 2)
    walk([best_checkpoint(tmp_path / "best")], 4, model)
    assert place_in(tmp_path / "best") == 3
    walk([best_checkpoint(tmp_path / "best")], 1)
    assert place_in(tmp_path / "best") == 1


@pytest.mark.parametrize("error", [KeyboardInterrupt, OSError])
@pytest.mark.parametrize("when", [3, 6], ids=["in the best epoch", "later"])
def test_the_best_survives_an_earlier_callbacks_error(error, when, tmp_path):
    def fail(epoch, logs):
        if epoch == when:
            raise error

    model, stop = Walker(), mg.callbacks.EarlyStopping("val_off_by", mode="min")
    with pytest.raises(error):
        walk([fail, best_checkpoint(tmp_path / "best"), stop], model=model)
    assert model.place.item() == place_in(tmp_path / "best") == stop.best_epoch == 3


@both_ways
@pytest.mark.parametrize("monitor", ["val_off_by", "off_by"])
def test_the_best_survives_divergence(monitor, compile):
    def cliff(outputs, y):  # at place 5 the loss is finite, and its slope is not
        return climb(outputs, y) + mg.where(outputs > 4.5, mg.sqrt(outputs - 5), 0).mean()

    model, stop = Walker(), mg.callbacks.EarlyStopping(monitor, mode="min")
    optimizer = mg.optim.SGD(model.parameters(), lr=1, momentum=1e-30)
    with pytest.raises(FloatingPointError, match="has restored the best"):
        walk([stop], model=model, optimizer=optimizer, loss=cliff, compile=compile)
    assert model.place.item() == (3 if monitor == "val_off_by" else 1)
    assert all(np.isfinite(value.numpy()).all() for value in optimizer.named_state().values())


def test_weights_that_are_not_finite_are_never_the_best():
    model, stop = Walker(), mg.callbacks.EarlyStopping()
    with pytest.raises(FloatingPointError):  # the second step of epoch 3 is from place 5
        cliff = lambda z, y: climb(z, y) + mg.where(z > 4.5, mg.sqrt(z - 5), 0).mean()  # noqa: E731
        walk([stop], model=model, loss=cliff, batch_size=2, validation=None)
    assert (model.place.item(), stop.best_epoch) == (4, 2)


@both_ways
@pytest.mark.parametrize("make", [lambda p: mg.optim.Adam(p, lr=0.9), lambda p: mg.optim.LBFGS(p, max_iter=1)])
def test_a_full_batch_keeps_the_weights_that_had_the_best_loss(make, compile, tmp_path):
    def run(callbacks):
        mg.seed(0)
        model = mg.nn.Sequential(mg.nn.Dense(1, 3, "tanh"), mg.nn.Dense(3, 1))
        options = {"optimizer": make(model.parameters()), "epochs": 9, "verbose": False, "compile": compile}
        return model, mg.fit(model, x, x**2, loss=mg.losses.mse, callbacks=callbacks, **options)

    x, stop = np.linspace(-1, 1, 20)[:, None], mg.callbacks.EarlyStopping()
    model, history = run([mg.callbacks.Checkpoint(tmp_path / "best", "loss"), stop])
    assert stop.best == min(history["loss"]) and history == run([])[1]
    for kept in (model, mg.load(tmp_path / "best")):
        assert mg.evaluate(kept, x, x**2, loss=mg.losses.mse)["loss"] == pytest.approx(stop.best, rel=1e-4)


def test_a_report_that_cannot_be_written_is_one_warning(tmp_path):
    def rename(epoch, logs):
        if epoch == 1:
            (tmp_path / "sub").rename(tmp_path / "moved")

    with pytest.warns(UserWarning, match="Report cannot write") as caught:
        _, history = walk([rename, mg.callbacks.Report(tmp_path / "sub" / "report.html")])
    assert len(caught) == 1 and history.epochs == 10


def test_a_tensorboard_log_that_cannot_be_written_is_one_warning(tmp_path, monkeypatch):
    writers = pytest.importorskip("tensorboardX.record_writer")

    def fill_the_disk(epoch, logs):
        monkeypatch.setattr(writers.RecordWriter, "write", lambda *_: (tmp_path / "no" / "room").touch())

    (tmp_path / "file").touch()
    for folder in (tmp_path / "file" / "logs", tmp_path / "logs"):
        with pytest.warns(UserWarning, match="TensorBoard cannot write") as caught:
            _, history = walk([mg.callbacks.TensorBoard(folder), fill_the_disk], 30)
        assert len(caught) == 1 and history.epochs == 30
        monkeypatch.undo()


@pytest.mark.parametrize("folder", ["~/made", "made"])
@pytest.mark.parametrize("name", ["Checkpoint", "Report", "TensorBoard"])
def test_a_path_means_what_it_did_when_it_was_given(name, folder, tmp_path, monkeypatch):
    pytest.importorskip("tensorboardX")
    for variable in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(variable, str(tmp_path))
    monkeypatch.chdir(tmp_path)
    callback = getattr(mg.callbacks, name)(f"{folder}/it")
    (tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir(tmp_path / "elsewhere")
    walk([callback], 2)[1].plot("~/made/history.png")
    assert sorted(path.name for path in (tmp_path / "made").iterdir()) == ["history.png", "it"]
    assert not list((tmp_path / "elsewhere").iterdir())

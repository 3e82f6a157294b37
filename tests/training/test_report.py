"""What the `Report` callback writes. tests/browser opens its page."""

import json
import math
import re
import threading
import time

import numpy as np
import pytest

import minigrad as mg
from minigrad.pages import report

X = np.linspace(-1, 1, 8)[:, None]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "report.html"


def train(*callbacks, epochs=3, lr=0.1, x=X):
    model = mg.nn.Dense(1, 1)
    options = {"loss": mg.losses.mse, "optimizer": mg.optim.SGD(model.parameters(), lr), "verbose": False}
    return mg.fit(model, x, 2 * X, epochs=epochs, callbacks=callbacks, **options)


def written(path):
    return json.loads(re.search('type="application/json">(.*?)</script>', path.read_text("utf-8"))[1])


def test_the_report_keeps_up_and_ends(path):
    during, start = [], time.time()
    history = train(mg.callbacks.Report(path, "</script>"), lambda epoch, logs: during.append(written(path)))
    assert during[0]["running"] and during[0]["status"] == "Epoch 1 of 3"
    page = written(path)
    assert not page["running"] and page["status"] == "Epoch 3 of 3: finished" and page["time"] >= start
    assert page["title"] == "</script>" and "2 parameters" in page["summary"]
    assert page["charts"][0]["series"][0]["y"] == pytest.approx(history["loss"])


def test_the_time_is_renewed_within_a_long_epoch_and_never_after_the_run(path, monkeypatch):
    monkeypatch.setattr(report, "HEARTBEAT_SECONDS", 0.01)
    hearts = []

    def wait_for_a_beat(epoch, logs):
        hearts.extend(thread for thread in threading.enumerate() if thread.name == "minigrad report")
        first = written(path)["time"]
        while written(path)["time"] == first:
            assert time.time() < first + 30
            time.sleep(0.01)

    train(mg.callbacks.Report(path), wait_for_a_beat, epochs=1)
    hearts[-1].join(30)
    assert not hearts[-1].is_alive() and not written(path)["running"]


class FailsAtFirst(mg.callbacks.Callback):
    def begin(self, run):
        raise OSError("no room")


class FailsAtLast(mg.callbacks.Callback):
    def end(self, error):
        raise OSError("no room")


FAILURES = {
    "Training did not begin: ValueError: x has NaN": lambda report: train(report, x=X * np.nan),
    "Training did not begin: OSError: no room": lambda report: train(FailsAtFirst(), report),
    "Epoch 0 of 3: OSError: no room": lambda report: train(report, FailsAtFirst()),
    "Epoch 3 of 3: OSError: no room": lambda report: train(FailsAtLast(), report),
    r"Epoch \d+ of 99: Diverged: the loss became infinite": lambda report: train(report, epochs=99, lr=1e6),
}


@pytest.mark.parametrize("status", FAILURES)
def test_a_failure_replaces_the_report_of_an_earlier_run(status, path):
    train(callback := mg.callbacks.Report(path))
    with pytest.raises((ValueError, OSError)):
        FAILURES[status](callback)
    page = written(path)
    assert re.match(status, page["status"]) and page["failed"] and not page["running"]


def test_a_loss_that_explodes_but_stays_finite_is_not_called_finished(path):
    with pytest.warns(UserWarning, match="failed to learn"):
        train(mg.callbacks.Report(path), epochs=20, lr=3)
    assert written(path)["status"].startswith("Epoch 20 of 20: fit failed to learn") and written(path)["failed"]


def test_a_spike_in_a_long_run_is_kept():
    values = [1.0, math.nan] * 10_000
    values[777], values[12_345] = 50.0, 0.01
    series = report._series("loss", values)
    points = dict(zip(series["x"], series["y"], strict=True))
    assert (points[778], points[12_346], points[20_000]) == (50, 0.01, None) and len(points) <= report.MOST_POINTS + 2

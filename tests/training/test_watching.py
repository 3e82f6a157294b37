"""Progress, plots and the report page."""

import json
import os
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest

import minigrad as mg
from minigrad.pages.report import MOST_POINTS, _series

X = np.linspace(-1, 1, 8)[:, None]
MARKUP = "</script><img src=x> [/bold] $\\oops{$"


def train(epochs=3, lr=0.1, **options):
    model = mg.nn.Dense(1, 1)
    optimizer = mg.optim.SGD(model.parameters(), lr=lr)
    return mg.fit(model, X, 2 * X, loss=mg.losses.mse, optimizer=optimizer, epochs=epochs, **options)


def test_a_pipe_gets_a_few_plain_lines(capsys):
    history = train(25)
    expected = [f"epoch {epoch}/25  loss {history['loss'][epoch - 1]:.4g}" for epoch in [*range(3, 25, 3), 25]]
    assert capsys.readouterr().out.splitlines() == expected
    train(verbose=False)
    assert capsys.readouterr() == ("", "")


def test_a_terminal_gets_a_bar(capsys, monkeypatch):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", "200")
    train(metrics={MARKUP: "mae"})
    output = capsys.readouterr().out
    assert "━" in output or "-----" in output  # as on an old Windows console
    assert "epoch 3/3" in output and MARKUP in output


def test_a_notebook_gets_one_changing_line(capsys, monkeypatch):
    monkeypatch.setitem(sys.modules, "ipykernel", None)
    train()
    output = capsys.readouterr().out
    assert output.count("\n") == 1 and output.split("\r")[-1].startswith("100%  epoch 3/3  loss")


def test_history_plot(tmp_path):
    history = train(metrics={MARKUP: "mae"}, validation=0.25, verbose=False)
    loss, metric = history.plot(tmp_path / "new" / "history.png").axes
    assert (tmp_path / "new" / "history.png").read_bytes().startswith(b"\x89PNG")
    assert [list(line.get_ydata()) for line in loss.lines] == [history["loss"], history["val_loss"]]
    assert metric.get_ylabel() == MARKUP


def test_history_plot_needs_no_screen():
    from matplotlib import pyplot

    pyplot.switch_backend("agg")
    before = pyplot.get_fignums()
    assert len(mg.History(loss=[1.0]).plot().axes) == 1 and pyplot.get_fignums() == before


def report_in(path):
    return json.loads(re.search('type="application/json">(.*?)</script>', path.read_text("utf-8"))[1])


def test_the_report_keeps_up_and_ends(tmp_path):
    path, during = tmp_path / "report.html", []
    callbacks = [mg.callbacks.Report(path, MARKUP), lambda epoch, logs: during.append(report_in(path))]
    history = train(callbacks=callbacks, verbose=False)
    assert during[0]["running"] and during[0]["status"] == "Epoch 1 of 3"
    report = report_in(path)
    assert not report["running"] and report["status"] == "Epoch 3 of 3: finished"
    assert report["title"] == MARKUP and "2 parameters" in report["summary"]
    assert report["charts"][0]["series"][0]["y"] == pytest.approx(history["loss"], rel=1e-5)


def test_a_spike_in_a_long_run_is_in_the_report():
    values = [1.0] * 20_000
    values[777], values[12_345] = 50.0, 0.01
    series = _series("loss", values)
    points = dict(zip(series["x"], series["y"], strict=True))
    assert (points[778], points[12_346], points[20_000]) == (50, 0.01, 1) and len(points) <= MOST_POINTS + 2


def test_the_report_tells_of_an_error(tmp_path):
    with pytest.raises(FloatingPointError):
        train(99, lr=1e6, callbacks=[mg.callbacks.Report(tmp_path / "report.html")], verbose=False)
    report = report_in(tmp_path / "report.html")
    assert not report["running"] and "the loss became infinite" in report["status"]


@pytest.mark.skipif(not shutil.which("chromium"), reason="Chromium is not installed")
def test_the_report_in_a_browser(tmp_path):
    path = tmp_path / "report.html"
    train(metrics={MARKUP: "mae"}, validation=0.25, callbacks=[mg.callbacks.Report(path, MARKUP)], verbose=False)
    flags = ["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"]
    flags += ["--disable-component-update", "--disable-sync", f"--user-data-dir={tmp_path / 'profile'}"]
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        flags.append("--no-sandbox")
    command = ["chromium", *flags, "--dump-dom", path.as_uri()]
    dom = subprocess.run(command, capture_output=True, text=True, check=True, timeout=120).stdout
    assert "<h1>&lt;/script&gt;&lt;img src=x&gt;" in dom and "<figcaption>&lt;/script&gt;" in dom
    assert len(re.findall(r'<path class="line series-\d" d="M[\d. ]+h0L[\d. ]+L[\d. ]+"', dom)) == 4

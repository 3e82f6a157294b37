"""Progress and plots."""

import io
import sys
from contextlib import redirect_stdout

import numpy as np

import minigrad as mg

X = np.linspace(-1, 1, 8)[:, None]
MARKUP = "</script><img src=x> [/bold] $\\oops{$"


def train(epochs=3, lr=0.1, **options):
    model = mg.nn.Dense(1, 1)
    optimizer = mg.optim.SGD(model.parameters(), lr=lr)
    return mg.fit(model, X, 2 * X, loss=mg.losses.mse, optimizer=optimizer, epochs=epochs, **options)


def test_a_pipe_gets_a_few_plain_lines(capsys, monkeypatch):
    monkeypatch.setitem(sys.modules, "ipykernel", None)  # importing it makes no notebook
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


def test_a_notebook_gets_one_changing_line():
    with redirect_stdout(type("OutStream", (io.StringIO,), {"__module__": "ipykernel.iostream"})()) as stream:
        train()
    output = stream.getvalue()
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

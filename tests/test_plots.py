import sys
from types import SimpleNamespace

import pytest
from matplotlib import pyplot

import minigrad as mg


@pytest.mark.parametrize(("losses", "scale"), [([1, 0.1], "linear"), ([1, 1e-4], "log"), ([1, 0], "linear")])
def test_only_a_positive_loss_that_falls_far_gets_a_logarithmic_axis(tmp_path, losses, scale):
    panels = mg.History(loss=losses, accuracy=[1e-4, 1]).plot(tmp_path / "history.png").axes
    assert [axes.get_yscale() for axes in panels] == [scale, "linear"]


@pytest.mark.parametrize(("display", "reason"), [("", "there is no display"), (":0", "tkinter")])
def test_a_plot_that_cannot_be_shown_says_why(monkeypatch, capsys, display, reason):
    pyplot.switch_backend("agg")
    monkeypatch.setattr("minigrad.plots.sys", SimpleNamespace(platform="linux", stderr=sys.stderr))
    for name, value in {"MPLBACKEND": "", "WAYLAND_DISPLAY": "", "DISPLAY": display}.items():
        monkeypatch.setenv(name, value)
    mg.History(loss=[1.0]).plot()
    assert reason in capsys.readouterr().err

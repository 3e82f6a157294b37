import pytest

import minigrad as mg


@pytest.mark.parametrize(("losses", "scale"), [([1, 0.1], "linear"), ([1, 1e-4], "log"), ([1, 0], "linear")])
def test_only_a_positive_loss_that_falls_far_gets_a_logarithmic_axis(tmp_path, losses, scale):
    panels = mg.History(loss=losses, accuracy=[1e-4, 1]).plot(tmp_path / "history.png").axes
    assert [axes.get_yscale() for axes in panels] == [scale, "linear"]

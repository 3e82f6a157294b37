import math

import numpy as np
import pytest

import minigrad as mg


def test_mean_weighs_values_and_resets(device):
    mean = mg.metrics.Mean()
    mean.update(mg.tensor([1.0, 3.0], requires_grad=True, device=device))
    mean.update(5.0, weight=2)
    mean.update([2.0, 9.0], weight=[1, 0])
    assert mean.result() == 16 / 5
    with pytest.raises(ValueError, match=r"\(2, 1\).*\(2,\)"):
        mean.update([1.0, 2.0], weight=[[1], [2]])
    mean.reset()
    assert math.isnan(mean.result())


def test_mean_keeps_counting_where_float32_would_stop():
    mean = mg.metrics.Mean()
    mean.update(mg.tensor(0.0), weight=2**24)
    mean.update(mg.tensor(1.0))
    assert mean.result() == 1 / (2**24 + 1)


def test_accuracy_is_over_rows_not_batches(device):
    accuracy = mg.metrics.Accuracy()
    accuracy.update(mg.tensor([[1.0, 0.0]] * 3, device=device), [0, 0, 0])
    accuracy.update(mg.tensor([[1.0, 0.0]], device=device), [1])
    assert accuracy.result() == 0.75


@pytest.mark.parametrize(
    ("outputs", "labels"),
    [
        ([[0.0, 1.0], [2.0, 2.0], [3.0, 0.0]], [[1], [0], [1]]),
        ([[0.0, 1.0], [2.0, 1.0], [3.0, 0.0]], [[0, 1], [1, 0], [0, 1]]),
        ([[0.2], [-3.0], [-0.1]], [1, 0, 1]),
        ([0.2, -3.0, -0.1], [[True], [False], [True]]),
        ([2, 0, 1], [2, 0, 2]),
    ],
)
def test_accuracy_reads_each_form_of_prediction(outputs, labels):
    assert mg.metrics.accuracy(outputs, labels).item() == pytest.approx(2 / 3)


def test_a_bad_label_leaves_the_totals_alone():
    accuracy = mg.metrics.Accuracy()
    accuracy.update(np.eye(2), [0, 1])
    with pytest.raises(ValueError, match="label 2"):
        accuracy.update(np.eye(2), [2, 0])
    assert accuracy.result() == 1

"""AUC, F1, R² and the confusion matrix, against scikit-learn's."""

import numpy as np
import pytest

import minigrad as mg
from minigrad.metrics import auc, confusion_matrix, f1, r2

theirs = pytest.importorskip("sklearn.metrics")
softmax = pytest.importorskip("scipy.special").softmax
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.fixture(params=range(6))
def case(request):
    """Logits with many ties, and weights of which some are zero."""
    rng = np.random.default_rng(request.param)
    weights = rng.integers(0, 4, 60) / 2 if request.param % 2 else None
    return rng, rng.integers(-2, 3, (60, 4)).astype(float), {"sample_weight": weights}


def test_two_classes(case):
    rng, logits, weights = case
    y, z = rng.integers(0, 2, 60), logits[:, 0]
    pair = np.stack([logits[:, 1], logits[:, 1] + z], 1)
    for outputs in (z, z[:, None], mg.sigmoid(z), pair, softmax(pair, 1)):
        assert auc(outputs, y, **weights) == pytest.approx(theirs.roc_auc_score(y, z, **weights))
        assert f1(outputs, y, **weights) == pytest.approx(theirs.f1_score(y, z > 0, **weights))
        assert confusion_matrix(outputs, y, **weights).tolist() == theirs.confusion_matrix(y, z > 0, **weights).tolist()
    assert f1(z > 0, y, average="macro") == pytest.approx(theirs.f1_score(y, z > 0, average="macro"))
    assert f1(z, y, threshold=1) == pytest.approx(theirs.f1_score(y, z > 1))


@pytest.mark.parametrize("present", [4, 3])
def test_several_classes(case, present):
    rng, logits, weights = case
    y = rng.integers(0, present, 60)
    logits[:, 3] -= 99 * (present == 3)
    predicted, p = logits.argmax(1), softmax(logits, 1).round(13)
    area = np.mean([theirs.roc_auc_score(y == k, p[:, k], **weights) for k in range(present)])
    for outputs, labels in [(logits, y), (p, np.eye(4)[y]), (logits, y[:, None])]:
        assert auc(outputs, labels, **weights) == pytest.approx(area)
        assert f1(outputs, labels, **weights) == pytest.approx(
            theirs.f1_score(y, predicted, average="macro", **weights)
        )
    for average in ("macro", "micro", "weighted"):
        expected = theirs.f1_score(y, predicted, average=average, **weights)
        assert f1(predicted, y, average=average, **weights) == pytest.approx(expected)
    expected = theirs.confusion_matrix(y, predicted, labels=range(4), **weights).tolist()
    assert confusion_matrix(logits, y, **weights).tolist() == expected
    assert confusion_matrix(predicted, y, classes=4, **weights).tolist() == expected


def test_several_labels(case):
    rng, logits, weights = case
    y = rng.integers(0, 2, (60, 4))
    assert auc(logits, y, **weights) == pytest.approx(theirs.roc_auc_score(y, logits, **weights))
    y[:, 0], logits[:, 0] = 0, -1
    for average in ("macro", "micro", "weighted"):
        expected = theirs.f1_score(y, logits > 0, average=average, **weights)
        for outputs in (logits, logits > 0):
            assert f1(outputs, y, average=average, **weights) == pytest.approx(expected)
    np.testing.assert_allclose(
        confusion_matrix(logits, y, **weights), theirs.multilabel_confusion_matrix(y, logits > 0, **weights)
    )


def test_r2(case):
    rng, outputs, weights = case
    y = outputs + rng.normal(size=(60, 4))
    y[:, 1], y[:, 2], outputs[:, 2] = 1, 2, 2
    assert r2(outputs, y, **weights) == pytest.approx(theirs.r2_score(y, outputs, **weights))
    assert r2(outputs[:, :1] + 1e9, y[:, 0] + 1e9) == pytest.approx(theirs.r2_score(y[:, 0], outputs[:, 0]), 1e-5)


def test_sequences_and_missing_targets():
    rng = np.random.default_rng(0)
    logits, y = rng.normal(size=(9, 5, 3)), rng.integers(0, 3, (9, 5)).astype(float)
    y[0, :2] = np.nan
    for score in (auc, f1):
        expected = score(logits.reshape(-1, 3)[2:], y.ravel()[2:])
        assert score(logits, y) == score(logits.transpose(0, 2, 1), y) == expected
    assert r2([1.0, 9.0, 2.0, 4.0], [1, np.nan, 2, 3]) == 0.5


def test_what_is_undefined_is_nan_and_a_sure_model_keeps_its_order():
    assert np.isnan([auc([0.1, 0.2], [1, 1]), r2([1.0], [2.0]), auc([np.nan, 1], [0, 1]), f1([np.nan], [1])]).all()
    assert auc([[0.0, 90.0], [0.0, 99.0]], [0, 1]) == 1


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: auc([[0.0, 1.0]], [2]), "not the number of a class"),
        (lambda: auc([0, 1, 2], [0, 1, 2]), "score for each class"),
        (lambda: f1([0.0, 2.0], [0, 2]), "as integers"),
        (lambda: f1([0, 1], [0]), "do not fit"),
        (lambda: f1([0, 1], [0, 1], average="mean"), "average"),
        (lambda: r2(np.ones((3, 2)), np.ones(3)), "do not fit"),
        (lambda: r2([1, 2], [1, 2], sample_weight=[1, -1]), "row 1"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call()

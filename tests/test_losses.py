import numpy as np
import pytest
from pytest import approx

import minigrad as mg
from minigrad.losses import binary_cross_entropy, cross_entropy, huber, mae, mse

ELEMENTWISE = [mse, mae, huber, binary_cross_entropy]


@pytest.fixture
def measure(device):
    def value_and_gradient(loss, outputs, targets, **options):
        value, grad = mg.value_and_grad(loss)(mg.tensor(outputs, device=device), targets, **options)
        assert value.dtype == grad.dtype == np.float32
        return [value.item(), *grad.flatten().tolist()]

    return value_and_gradient


@pytest.mark.parametrize(
    ("loss", "outputs", "targets", "expected"),
    [
        (cross_entropy, [[1e8, 1e8]], [1], [0.6931472, 0.5, -0.5]),
        (cross_entropy, [[0.0, 0.0, -np.inf]], [[1.0]], [0.6931472, 0.5, -0.5, 0]),
        (cross_entropy, [[0.0, 0.0, -np.inf]], [[0.25, 0.75, 0]], [0.6931472, 0.25, -0.25, 0]),
        (cross_entropy, [0.0, 0.0], True, [0.6931472, 0.5, -0.5]),
        (binary_cross_entropy, [0.0], [1], [0.6931472, -0.5]),
        (binary_cross_entropy, [-100.0], [1], [100, -1]),
        (binary_cross_entropy, [20.0, -20.0], [True, False], [2.0611537e-9, -1.0305768e-9, 1.0305768e-9]),
        (binary_cross_entropy, [np.inf, -np.inf], [1, 0], [0, 0, 0]),
        (mse, [1.0, 5.0], np.array([1.0, 2.0]), [4.5, 0, 3]),
        (mae, [1.0, 5.0], [1, 7], [1, 0, -0.5]),
        (huber, [0.5, -1e30], [0, 0], [5e29, 0.25, -0.5]),
    ],
)
def test_values_and_gradients(measure, loss, outputs, targets, expected):
    assert measure(loss, outputs, targets) == approx(expected, rel=1e-6)


def test_class_weights_and_smoothing(measure):
    logits, labels = np.log([[0.25, 0.75], [0.5, 0.5]], dtype="f"), [0, 1]
    assert measure(cross_entropy, logits, labels, weight=[3, 1])[0] == approx((3 * np.log(4) + np.log(2)) / 4)
    smooth = measure(cross_entropy, logits, [[0.9, 0.1], [0.1, 0.9]])
    assert measure(cross_entropy, logits, labels, label_smoothing=0.2) == approx(smooth)


@pytest.mark.parametrize("shape", [(3, 2), (2, 3, 2)])
def test_cross_entropy_of_labels_has_second_derivatives(shape):
    labels = mg.random.normal(shape).argmax(1)
    assert mg.gradcheck(lambda x: cross_entropy(x, labels) ** 2, mg.random.normal(shape), order=2)


def test_a_perfect_score_prints_as_zero():
    assert f"{cross_entropy([[1000.0, 0.0]], [0]):.1f}" == "0.0"


@pytest.mark.parametrize("loss", [*ELEMENTWISE, cross_entropy])
def test_reductions_and_second_derivatives(loss):
    outputs, targets = [[0.0, -2.0], [0.3, 1.5]], [[0.5, 0.5], [1.0, 0.0]]
    each = loss(outputs, targets, reduction="none").numpy()
    assert each.shape == ((2,) if loss is cross_entropy else (2, 2))
    assert loss(outputs, targets).item() == approx(each.mean())
    assert loss(outputs, targets, reduction="sum").item() == approx(each.sum())
    assert mg.gradcheck(lambda x: loss(x, targets), outputs, order=2)
    assert np.isnan(loss([[np.nan, 0.0]], [[0.0, 1.0]]).item())
    with pytest.raises(ValueError, match="'average'"):
        loss(outputs, targets, reduction="average")


@pytest.mark.parametrize("loss", ELEMENTWISE)
def test_targets_never_broadcast(loss):
    flat = np.float32([0.1, 0.5, 0.9])
    assert loss(flat[:, None], flat).item() == loss(flat, flat[:, None]).item() == loss(flat, flat).item()
    for outputs, targets in [((3, 1), (1, 3)), ((3, 3), (3,)), ((3,), ()), ((3,), (1,)), ((3, 2), (3, 1))]:
        with pytest.raises(ValueError) as error:
            loss(np.zeros(outputs), np.zeros(targets))
        assert str(outputs) in str(error.value) and str(targets) in str(error.value)


@pytest.mark.parametrize("label", [3, -1, 1.5, np.nan, np.inf, 2**32 + 1])
def test_a_bad_label_is_named_with_the_number_of_classes(label, device):
    with pytest.raises(ValueError, match=f"label {label} .* 3 classes"):
        cross_entropy(mg.zeros((2, 3), device=device), [0, label])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: binary_cross_entropy([5.0], [2]), "target 2"),
        (lambda: binary_cross_entropy([5.0], [np.nan]), "target nan"),
        (lambda: cross_entropy([[0.0, 1.0]], [[2, 0]]), "target 2"),
        (lambda: cross_entropy([[0.0], [1.0]], [[0], [1]]), "label 1 .* 1 classes"),
        (lambda: cross_entropy([[0.0, 1.0]], [0, 1, 1]), r"\(3,\).*\(1, 2\)"),
        (lambda: cross_entropy([[0.0, 1.0]], [0], weight=[1.0]), r"\(1,\).*\(1, 2\)"),
        (lambda: cross_entropy([[0.0, 1.0]], [0], weight=[1, -1]), "not -1"),
        (lambda: cross_entropy([[0.0, 1.0]], [0], label_smoothing=2), "label_smoothing"),
        (lambda: cross_entropy(mg.softmax(mg.tensor([[100.0, 0.0]], requires_grad=True)), [0]), "takes logits"),
        (lambda: binary_cross_entropy(mg.nn.Dense(1, 1, "sigmoid")([[1.0]]), [1]), "takes logits"),
        (lambda: cross_entropy(mg.softmax([[100.0, 0.0]]), [0]), "takes logits"),
        (lambda: mg.evaluate(mg.nn.Dense(1, 2, "softmax"), [[1.0]], [0], loss=cross_entropy), "takes logits"),
        (lambda: mg.evaluate(mg.nn.Dense(1, 1, "sigmoid"), [[1.0]], [0], loss=binary_cross_entropy), "takes logits"),
        (lambda: huber([0.0], [0.0], delta=0), "delta"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_binary_targets_can_be_learned():
    assert mg.gradcheck(mg.losses.binary_cross_entropy, [-3.0, 0.0, 2.0], [0.25, 0.5, 0.9], order=2)


def test_hubers_delta_can_be_learned():
    assert mg.gradcheck(lambda x, delta: mg.losses.huber(x, np.zeros(3), delta=delta), [-3.0, 0.5, 2.0], 1.25, order=2)


@pytest.mark.parametrize("logits_learn", [False, True])
def test_the_gradient_of_binary_targets_is_counted_once(logits_learn):
    z, t = mg.tensor([1.0, -2.0], requires_grad=logits_learn), mg.tensor([0.3, 0.6])

    def loss(t):
        return binary_cross_entropy(z, t, reduction="sum")

    gradient = mg.grad(loss)
    for found in gradient(t), mg.jit(gradient)(t), mg.vmap(gradient)(t[None])[0]:
        assert found.tolist() == approx([-1, 2])
    assert mg.jvp(loss, t, mg.ones(2))[1].item() == approx(1)

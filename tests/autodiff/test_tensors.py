"""Making tensors, their dtypes, mixing them with NumPy, and errors."""

import copy

import numpy as np
import pytest

import minigrad as mg


@pytest.mark.parametrize(
    ("data", "dtype"),
    [
        (1.0, "float32"),
        ([[1, 2.0]], "float32"),
        ([], "float32"),
        ([1, 2], "int64"),
        (True, "bool"),
        (np.ones(2), "float64"),
        ([np.ones(2), np.ones(2)], "float64"),
        (np.ones(2, "float16"), "float32"),
        (np.ones(2, ">f4"), "float32"),
        (np.ones(2, "uint8"), "uint8"),
    ],
)
def test_dtype_of_data(data, dtype, device):
    x = mg.tensor(data, device=device)
    np.testing.assert_array_equal(x.numpy(), np.array(data, dtype), strict=True)


@pytest.mark.parametrize(
    "f",
    [
        lambda x: x.sum() / 10,
        lambda x: x.max(),
        lambda x: np.float64(2) * x,
        lambda x: np.float32([1, 2]) * x,
        lambda x: np.ones((3, 2)) @ x,
        lambda x: np.arange(2) - x,
        lambda x: x ** np.int64(5),
        lambda x: x * (x > 1),
        lambda x: x + x.argmax(),
        lambda x: mg.where(x > 1, np.zeros(2), x),
        lambda x: mg.concatenate([np.zeros(2), x]),
    ],
)
def test_float32_is_not_widened(f, learned):
    x = learned([1.0, 2.0])
    y = f(x)
    y.sum().backward()
    assert [z.numpy().dtype for z in (y, x.grad)] == [np.float32, np.float32]


def test_between_tensors_the_wider_wins(learned):
    narrow, wide = learned([1.0]), learned(np.array([0.1]))
    y = narrow * wide * 0.1
    y.backward()
    assert (y.item(), narrow.grad.dtype, wide.grad.dtype) == (0.1 * 0.1, np.float32, np.float64)


def test_creation():
    assert mg.zeros(np.array([1, 2]), dtype=None).numpy().dtype == np.float32
    assert mg.full(1, 1e300).tolist() == [np.inf]
    assert mg.ones_like(np.zeros(2, "int32")).tolist() == [1, 1]
    assert mg.arange(1, 2, 0.5).tolist() == mg.linspace(1, 1.5, 2).tolist() == [1, 1.5]


def test_shapes_may_be_arrays_or_keywords():
    x = mg.arange(6)
    assert x.reshape(np.array([3, 2])).transpose(np.array([1, 0])).shape == mg.reshape(x, shape=(2, 3)).shape == (2, 3)
    assert mg.broadcast_to(x[0], 3).shape == (3,)


def test_python_protocols(learned):
    x = learned([[1.26, 2.0]])
    assert (2 in x, 3 in x, round(x[0, 0], 1), f"{x[0, 0]:.1f}", len(x)) == (True, False, 1.3, "1.3", 1)
    twin = copy.deepcopy(x)
    x.assign(x + 1)
    assert (twin[0, 1].item(), twin.requires_grad) == (2, True)


def test_numpy_functions_take_tensors(learned):
    x = learned([[1.0, 2.0], [3.0, 6.0]])
    assert (np.sum(x), np.max(x), np.all(x > 0), np.shape(x)) == (12, 6, True, (2, 2))
    assert np.mean(x, axis=0).tolist() == [2, 4]
    assert np.concatenate([x, x]).shape == (4, 2)


def test_a_tensor_of_tensors_passes_gradients_back(learned):
    x = learned([2.0, 3.0])
    mg.tensor([[1.0, x[0] * x[1]], [x[0], x[0]]]).sum().backward()
    assert x.grad.tolist() == [5, 2]


def endless_list():
    nested = []
    nested += [nested, nested]
    return nested


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (lambda x: mg.tensor([1, 2], requires_grad=True), "int64"),
        (lambda x: mg.tensor(["a"]), "real numbers"),
        (lambda x: mg.tensor([1j]), "complex"),
        (lambda x: mg.tensor(endless_list()), "nested"),
        (lambda x: mg.sum([x, x]), "mg.stack"),
        (lambda x: mg.zeros(2, "float16"), "float16"),
        (lambda x: mg.zeros((2, -1)), "negative"),
        (lambda x: mg.arange(0, 1, 0), "step"),
        (lambda x: x + x.T, r"\(2, 3\) and \(3, 2\)"),
        (lambda x: x @ x, r"\(2, 3\) and \(2, 3\)"),
        (lambda x: mg.where(x > 0, x.T, 0), r"\(2, 3\) and \(3, 2\)"),
        (lambda x: mg.concatenate([x, x.T]), r"\(2, 3\) and \(3, 2\)"),
        (lambda x: mg.stack([x, x.T]), r"\(2, 3\) and \(3, 2\)"),
        (lambda x: x.reshape(4, -1), r"\(2, 3\) to \(4, -1\)"),
        (lambda x: x.sum(2), "axis 2"),
        (lambda x: x.sum((0, -2)), "repeated"),
        (lambda x: x[:0].max(0), "empty axis"),
        (lambda x: x.argmax() ** -1, "negative power"),
        (lambda x: bool(x), r"\(2, 3\)"),
    ],
)
def test_bad_input_names_the_cause(action, message, device):
    with pytest.raises(ValueError, match=message):
        action(mg.ones((2, 3), device=device))

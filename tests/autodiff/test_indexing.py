"""Indexing against NumPy."""

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import minigrad as mg


@st.composite
def shapes_and_keys(draw):
    """Keys of every kind of entry, a few of them invalid."""
    shape = draw(arrays.array_shapes(min_dims=0, max_dims=4, min_side=0, max_side=4) | arrays.array_shapes(min_dims=3))
    picked = draw(st.sampled_from([(), (1,), (2,), (3, 2)]))
    key, axis = [], 0
    while axis < len(shape):
        size = shape[axis]
        integers = st.integers(-size, max(size - 1, 0))
        entry = draw(
            st.slices(size)
            | integers
            | arrays.arrays("int32", st.sampled_from([picked, picked[1:]]), elements=integers)
            | arrays.arrays(bool, st.sampled_from([(size,), shape[axis : axis + 2]]))
            | st.sampled_from([None, True])
        )
        key.append(entry)
        is_mask = np.asarray(entry).dtype == bool
        axis += np.ndim(entry) if is_mask else entry is not None
    start = draw(st.integers(0, len(key)))
    stop = draw(st.integers(start, len(key)))
    return shape, tuple(draw(st.sampled_from([key, key[:stop], [*key[:start], ..., *key[stop:]]])))


@settings(max_examples=600)
@given(case=shapes_and_keys(), as_tensors=st.booleans())
def test_values_and_gradients_match_numpy(case, as_tensors, device):
    shape, key = case
    places = np.arange(np.prod(shape, dtype=int)).reshape(shape)
    x = mg.tensor(places, dtype="float64", device=device)
    ours = tuple(mg.tensor(k, device=device) if as_tensors and isinstance(k, np.ndarray) else k for k in key)
    # NumPy leaves the range of an index array unchecked if the result is empty.
    assume(0 not in shape or all(np.asarray(k).dtype != "int32" for k in key))
    try:
        expected = places[key]
    except IndexError:
        with pytest.raises(IndexError):
            x[ours]
        return
    np.testing.assert_array_equal(x[ours].numpy(), expected.astype(float), strict=True)
    weights = np.arange(1.0, expected.size + 1)
    gradient = mg.grad(lambda x: x[ours].flatten() @ weights)(x)
    assert gradient.flatten().tolist() == np.bincount(expected.ravel(), weights, places.size).tolist()


@pytest.mark.parametrize("index", [3, -4, 2**40, np.uint64(2**64 - 1)])
@pytest.mark.parametrize("wrap", [lambda i: i, lambda i: [i], lambda i: np.array([[i]])])
def test_an_index_out_of_range_is_named(index, wrap, device):
    with pytest.raises(IndexError, match=f"index {index} .* axis 1 of size 3"):
        mg.zeros((2, 3), device=device)[:, wrap(index)]


@pytest.mark.parametrize("key", [1.0, [0.5], (0, 0, 0), (..., ...), [True], ([0, 1], [0, 1, 2]), "a"])
def test_bad_keys(key, device):
    with pytest.raises(IndexError):
        mg.zeros((2, 3), device=device)[key]


def test_nothing_can_be_picked_from_an_empty_axis(device):
    with pytest.raises(IndexError, match="size 0"):
        mg.zeros((0, 3), device=device)[[0]]


def test_narrow_indices_do_not_overflow(device):
    x = mg.arange(400 * 400, device=device).reshape(400, 400)
    assert x[np.int8([-1]), np.uint8([255])].tolist() == [399 * 400 + 255]


def test_the_gradient_of_a_few_rows_of_a_large_table(device):
    table, rows = mg.zeros((3000, 2), device=device, requires_grad=True), [2999, 7, 0, 7]
    table[rows].backward(mg.arange(8.0, device=device).reshape(4, 2))
    expected = np.zeros((3000, 2))
    expected[[2999, 7, 0]] = [[0, 1], [8, 10], [4, 5]]
    np.testing.assert_array_equal(table.grad.numpy(), expected)

"""Memory shared with PyTorch, in both directions."""

import gc

import numpy as np
import pytest

import minigrad as mg

torch = pytest.importorskip("torch")
VIEWS = [lambda x: x, lambda x: x.T, lambda x: x[:, ::2], lambda x: x[1, 1], lambda x: x[:0]]


@pytest.mark.parametrize("dtype", ["float32", "float64", "int32", "int64", "uint8", "bool"])
@pytest.mark.parametrize("view", [*VIEWS, lambda x: x[::-1, ::-2]])
def test_pytorch_takes_a_tensor(dtype, view):
    array = np.arange(6).reshape(2, 3).astype(dtype)
    theirs = torch.from_dlpack(view(mg.tensor(array)))
    gc.collect()
    np.testing.assert_array_equal(theirs.numpy(), view(array), strict=True)


@pytest.mark.parametrize("view", [*VIEWS, lambda x: x[0].expand(4, 3)])
def test_a_tensor_from_pytorch_computes_eagerly_and_compiled(view):
    theirs = view(torch.arange(6.0).reshape(2, 3))
    ours, expected = mg.from_dlpack(theirs), theirs.numpy() * 2
    for found in (ours * 2, mg.jit(lambda x: x * 2)(ours), mg.jit(lambda k: ours * k)(mg.tensor(2.0))):
        np.testing.assert_array_equal(found, expected, strict=True)


def test_a_round_trip_copies_nothing():
    theirs = torch.ones(2, 3)
    assert torch.from_dlpack(mg.from_dlpack(theirs)).data_ptr() == theirs.data_ptr()


def test_each_library_trains_without_touching_the_others_weights():
    linear, dense, x = torch.nn.Linear(2, 1), mg.nn.Dense(2, 1), np.ones((4, 2), "float32")
    dense.weight.assign(mg.from_dlpack(linear.weight.detach().T))
    start = dense.weight.tolist()
    shared = torch.from_dlpack(dense.weight)
    mg.fit(dense, x, x[:, 0], loss=mg.losses.mse, optimizer=mg.optim.SGD(dense.parameters()), epochs=2, verbose=False)
    assert linear.weight.T.tolist() == shared.tolist() == start != dense.weight.tolist()


def test_an_unsupported_dtype_is_named():
    with pytest.raises(ValueError, match="float16"):
        mg.from_dlpack(torch.ones(2, dtype=torch.float16))

import copy
import pickle

import numpy as np
import pytest

import minigrad as mg
from minigrad import nn


class Nested(nn.Module):
    def __init__(self):
        self.first = nn.Dense(2, 3)
        self.heads = {"a": [nn.Dense(3, 1, bias=False), self.first], "b": (nn.Parameter(1.0),)}
        self.calls = nn.Buffer(0)
        self.config = {"note": "a user's own attribute", "owner": self}

    def forward(self, x):
        return self.heads["a"][0](self.first(x))


def test_state_is_found_once_each_in_order_of_assignment():
    model = Nested()
    assert list(dict(model.named_parameters())) == ["first.weight", "first.bias", "heads.a.0.weight", "heads.b.0"]
    assert model.parameters()[0] is model.first.weight
    assert list(dict(model.named_buffers())) == ["calls"]
    assert model.modules() == [model, model.first, model.heads["a"][0]]


def test_a_shared_layer_gathers_both_gradients_and_is_stepped_once():
    layer = nn.Dense(1, 1, bias=False)
    layer.weight.assign([[3.0]])
    model = nn.Sequential(layer, layer)
    model([[1.0]]).backward()
    mg.optim.SGD(model.parameters() + layer.parameters(), lr=0.25).step()
    assert layer.weight.item() == 1.5


def test_modes_reach_every_module():
    model = Nested()
    assert not any(module.training for module in model.eval().modules())
    assert all(module.training for module in model.train().modules())


def test_astype_and_to_convert_in_place(device):
    model = Nested()
    weight = model.first.weight
    assert model.astype("float64").to(device) is model
    assert (weight.dtype, weight.device, model.calls.dtype) == (np.float64, device, np.int64)
    assert model(np.ones((1, 2), "float32")).dtype == np.float64
    with pytest.raises(ValueError, match="int32"):
        model.astype("int32")


def test_a_frozen_layer_does_not_learn_or_decay():
    model = nn.Sequential(nn.Dense(2, 2).freeze(), nn.Dense(2, 1))
    optimizer = mg.optim.AdamW(model.parameters(), lr=0.1)
    frozen, free = model[0].weight.tolist(), model[1].weight.tolist()
    optimizer.step(mg.grad(lambda m: m([[1.0, 2.0]]).sum())(model))
    assert model[0].weight.tolist() == frozen
    assert model[1].weight.tolist() != free
    assert all(p.requires_grad for p in model.freeze(False).parameters())


def test_summary_counts_weights_and_reads_the_same_in_a_repl():
    summary = nn.Sequential(nn.Dense(4, 300, "relu").freeze(), nn.Dense(300, 3)).summary()
    assert repr(summary) == str(summary)
    assert "Dense(inputs=4, outputs=300, activation='relu', bias=True)" in summary
    assert summary.endswith("2,403 parameters, 903 trainable")
    assert "Nested" in Nested().summary()


def test_a_shape_error_names_both_shapes_and_the_layer():
    model = nn.Sequential(nn.Dense(4, 10), nn.Sequential(nn.Flatten(), nn.Dense(9, 3)))
    with pytest.raises(ValueError, match=r"^in layers\.1\.layers\.1, Dense\(inputs=9.*\(rows, 9\), not \(5, 10\)"):
        model(np.ones((5, 4)))


def test_state_is_not_replaced_by_a_plain_tensor():
    model = Nested()
    with pytest.raises(TypeError, match=r"calls\.assign"):
        model.calls += 1
    with pytest.raises(TypeError, match=r"weight\.assign"):
        model.first.weight = np.zeros((2, 3))
    assert len(model.parameters()) == 4


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda pair: pickle.loads(pickle.dumps(pair))])
def test_a_copy_of_a_model_and_its_optimizer_trains_on_alike_and_apart(clone, device):
    def train(model, optimizer):
        mg.losses.mse(model([[1.0, 2.0], [0.0, -1.0]]), [1.0, 0.0]).backward()
        optimizer.step()
        return [p.tolist() for p in model.parameters()]

    model = nn.Sequential(nn.Dense(2, 3, "tanh"), nn.BatchNorm(3), mg.relu, nn.Dense(3, 1)).to(device)
    original = model, mg.optim.Adam(model.parameters(), lr=mg.optim.CosineDecay(0.1, 5))
    train(*original)
    twin = clone(original)
    assert train(*twin) == train(*original)

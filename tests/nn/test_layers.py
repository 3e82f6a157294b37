import json

import numpy as np
import pytest

import minigrad as mg
from minigrad import nn
from tests.storage.test_files import rewrite

# How to make each layer, and the shape of an input.
LAYERS = {
    "dense": (lambda: nn.Dense(3, 2, mg.tanh), (4, 3)),
    "dense of sequences": (lambda: nn.Dense(3, 2, bias=False), (2, 2, 3)),
    "batch norm": (lambda: nn.BatchNorm(2, momentum=0.3), (3, 2, 2)),
    "layer norm": (lambda: nn.LayerNorm(3, eps=0.1), (2, 3)),
    "conv": (lambda: nn.Conv2d(2, 3, (2, 3), stride=(2, 1), padding=(0, 1), activation="elu"), (2, 2, 4, 3)),
    "pool": (lambda: nn.MaxPool2d(2), (1, 2, 5, 4)),
    "conv in groups": (lambda: nn.Conv1d(4, 2, 2, padding=1, dilation=2, groups=2), (2, 4, 4)),
    "overlapping pool": (lambda: nn.MaxPool2d((2, 3), stride=1, padding=(0, 1)), (2, 1, 3, 3)),
    "pool of signals": (lambda: nn.MaxPool1d(2), (2, 2, 5)),
    "mean pool": (lambda: nn.AvgPool2d(2), (1, 2, 5, 4)),
    "moving mean": (lambda: nn.AvgPool1d(3, stride=2, padding=1), (2, 5)),
    "attention": (lambda: nn.MultiHeadAttention(4, 2, causal=True), (2, 3, 4)),
    "rnn": (lambda: nn.RNN(2, 2, bidirectional=True), (2, 3, 2)),
    "gru": (lambda: nn.GRU(1, 2), (2, 3, 1)),
    "lstm": (lambda: nn.LSTM(2, 2, last=True), (2, 3, 2)),
    "flatten": (nn.Flatten, (2, 2, 3)),
    "dropout": (lambda: nn.Dropout(0.25).eval(), (2, 3)),
    "standardize": (lambda: nn.Standardize.from_data([[1, 2], [3, 8]]), (3, 2)),
    "inverse": (lambda: nn.MinMaxScale.from_data([[1, 2], [3, 8]]).inverse(), (3, 2)),
}
each_layer = pytest.mark.parametrize(("make", "shape"), LAYERS.values(), ids=LAYERS)


@each_layer
def test_gradients_match_finite_differences(make, shape):
    assert mg.gradcheck(make().astype("float64"), mg.random.normal(shape))


@each_layer
def test_config_and_state_rebuild_a_layer(make, shape, device):
    layer = make().to(device)
    twin = type(layer)(**json.loads(json.dumps(layer.config()))).train(layer.training).to(device)
    state = dict(layer.named_parameters() + layer.named_buffers())
    for name, variable in twin.named_parameters() + twin.named_buffers():
        variable.assign(state[name])
    x = mg.random.normal(shape, device=device)
    assert twin(x).tolist() == layer(x).tolist()


@each_layer
def test_a_layer_comes_back_from_its_file(make, shape, tmp_path):
    layer, x = make().eval(), mg.random.normal(shape)
    mg.save(layer, path := tmp_path / "layer.safetensors")
    for loaded in (mg.load(path), mg.load(path, into=make())):
        assert (repr(loaded), loaded(x).tolist()) == (repr(layer), layer(x).tolist())


@each_layer
def test_compiled_values_and_gradients_are_the_eager_ones(make, shape, device):
    layer, x = make().to(device), mg.random.normal(shape, device=device)

    def run(x):
        return layer(x).detach(), mg.grad(lambda x: mg.sin(layer(x)).sum())(x).detach()

    for found, expected in zip(mg.jit(run)(x), run(x), strict=True):
        np.testing.assert_allclose(found.numpy(), expected.numpy(), atol=1e-5)


@each_layer
def test_an_empty_batch_gives_an_empty_result(make, shape):
    layer = make().eval()
    assert layer(np.ones((0, *shape[1:]))).shape == (0, *layer(np.ones(shape)).shape[1:])


@pytest.mark.parametrize("name", ["conv", "conv in groups", "overlapping pool"])
def test_windows_have_gradients_of_gradients_for_each_member(name):
    make, shape = LAYERS[name]
    layer, x = make().astype("float64"), mg.random.normal((2, *shape), dtype="float64")

    def slopes(x):
        of_layer, of_x = mg.grad(lambda layer, x: mg.sin(layer(x)).sum(), argnums=(0, 1))(layer, x)
        return sum(mg.sin(slope).sum() for slope in (of_x, *of_layer))

    assert mg.gradcheck(slopes, x[0])
    np.testing.assert_allclose(mg.vmap(slopes)(x).numpy(), [slopes(member).item() for member in x])
    np.testing.assert_allclose(mg.jvp(slopes, x[0], x[1])[1].item(), (mg.grad(slopes)(x[0]) * x[1]).sum().item())


def test_ties_in_overlapping_windows_share_the_gradient():
    assert mg.grad(lambda x: nn.MaxPool1d(2, 1)(x).sum())(mg.tensor([[1.0, 1.0, 0.0]])).tolist() == [[0.5, 1.5, 0]]


def test_dense_casts_its_input(device):
    layer = nn.Dense(2, 1).to(device)
    y = layer(np.ones((1, 2)))
    y.backward()
    assert y.dtype == layer.weight.grad.dtype == np.float32
    assert y.item() == pytest.approx(layer.weight.sum().item())


def test_sequential_acts_as_a_list_and_passes_extra_inputs_to_its_first_layer():
    model = nn.Sequential(lambda a, b: a - b, "relu").append(mg.sqrt)
    assert model(mg.tensor([5.0, 0.0]), 1).tolist() == [2, 0]
    assert model[1:](mg.tensor([9.0])).item() == 3
    assert (len(model), model[-1], model.config()["layers"][1]) == (3, mg.sqrt, "relu")


def test_dropout_draws_a_new_mask_that_its_gradient_shares(device):
    layer, x = nn.Dropout(0.2), mg.ones(5000, device=device, requires_grad=True)
    y = layer(x)
    y.sum().backward()
    assert set(y.tolist()) == {0, 1.25}
    assert y.mean().item() == pytest.approx(1, abs=0.03)
    assert x.grad.tolist() == y.tolist() != layer(x).tolist()
    assert layer.eval()(x).tolist() == x.tolist()
    assert nn.Dropout(1)(x * np.inf).tolist() == [0] * 5000


def test_batch_norm_tracks_statistics_in_training_and_uses_them_in_eval(device):
    layer = nn.BatchNorm(1, momentum=0.5, eps=0).to(device)
    layer([[1.0], [7.0]])
    assert (layer.running_mean.item(), layer.running_var.item()) == (2, 9.5)
    assert layer.eval()([[3.0]]).item() == pytest.approx(9.5**-0.5)
    assert layer.running_mean.item() == 2


def test_batch_norm_refuses_one_row_in_training():
    layer = nn.BatchNorm(3)
    with pytest.raises(ValueError, match=r"BatchNorm.*batch size of 1"):
        layer(np.ones((1, 3)))
    assert layer.running_var.tolist() == [1, 1, 1]


def test_normalization_survives_a_large_offset(device):
    x = np.float32([0, 1, 1]) + 2**23
    expected = pytest.approx([-(2**0.5), 0.5**0.5, 0.5**0.5])
    assert nn.LayerNorm(3, eps=0).to(device)(x).tolist() == expected
    assert nn.BatchNorm(1, eps=0).to(device)(x[:, None]).flatten().tolist() == expected


def test_embedding_adds_the_gradients_of_repeated_ids(device):
    layer = nn.Embedding(**nn.Embedding(3, 1).config()).to(device)
    y = layer([[2.0, 0.0, 2.0]])
    y.sum().backward()
    assert y.tolist() == layer.weight.numpy()[np.array([[2, 0, 2]])].tolist()
    assert layer.weight.grad.tolist() == [[1], [0], [2]]


@pytest.mark.parametrize(
    ("bad", "error", "message"),
    [
        (3, IndexError, "index 3 .* size 3"),
        (-1, IndexError, "index -1 "),
        (1.5, ValueError, r"1\.5"),
        (np.nan, ValueError, "nan"),
        (np.inf, ValueError, "inf"),
    ],
)
def test_embedding_refuses_bad_ids(bad, error, message, device):
    with pytest.raises(error, match=message):
        nn.Embedding(3, 2).to(device)([0, bad])


def test_convolution_is_a_sliding_weighted_sum(device):
    layer = nn.Conv2d(2, 3, (3, 2), stride=2, padding=1).to(device)
    layer.bias.assign([1, 2, 3])
    x = mg.random.normal((2, 2, 5, 4)).numpy()
    padded = np.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)])
    expected = np.zeros((2, 3, 3, 3))
    for n, o, i, j in np.ndindex(expected.shape):
        expected[n, o, i, j] = np.sum(padded[n, :, 2 * i : 2 * i + 3, 2 * j : 2 * j + 2] * layer.weight.numpy()[o])
    np.testing.assert_allclose(layer(x).numpy(), expected + np.reshape([1, 2, 3], (3, 1, 1)), atol=1e-5)


def test_pooling_drops_odd_edges_and_shares_ties(device):
    x = mg.tensor([[[[1.0, 3, 9], [3, 0, 9], [9, 9, 9]]]], requires_grad=True, device=device)
    y = nn.MaxPool2d(2)(x)
    y.backward()
    assert y.item() == 3
    assert x.grad[0, 0].tolist() == [[0, 0.5, 0], [0.5, 0, 0], [0, 0, 0]]


def test_padding_never_wins_a_maximum():
    assert nn.MaxPool1d(3, 1, 1)([[-3, -2, -5, -9]]).tolist() == [[-2, -2, -2, -5]]


@pytest.mark.parametrize(
    ("layer", "damage", "message"),
    [
        (lambda: nn.Conv1d(4, 4, 1, groups=2), {"groups": 10**12}, "multiple"),
        (lambda: nn.Conv1d(4, 4, 1, groups=2), {"groups": 4}, r"shape \(4, 1, 1\)"),
        (lambda: nn.MultiHeadAttention(4, 2), {"heads": 3}, "multiple"),
        (lambda: nn.GRU(1, 2), {"hidden": 10**12}, r"shape \(6, 1\)"),
        (lambda: nn.GRU(1, 2), {"bidirectional": True}, "weight_ih_reverse"),
    ],
)
def test_a_file_whose_settings_do_not_fit_its_tensors_is_refused(layer, damage, message, tmp_path):
    mg.save(layer(), path := tmp_path / "layer.safetensors")
    rewrite(path, lambda _, parts: parts["model"]["modules"][""]["config"].update(damage))
    with pytest.raises(ValueError, match=message):
        mg.load(path)


def test_a_query_that_may_see_nothing_takes_zeros(device):
    layer, x = nn.MultiHeadAttention(4, 2, causal=True).to(device), mg.random.normal((1, 3, 4), device=device)
    y = layer(x, mask=[False, True, True])
    y.sum().backward()
    assert y[0, 0].tolist() == [0] * 4
    np.testing.assert_allclose(y[:, 1:].numpy(), layer(x[:, 1:]).numpy(), atol=1e-6)
    assert all(np.isfinite(p.grad.numpy()).all() for p in layer.parameters())


@pytest.mark.parametrize("kind", [nn.RNN, nn.GRU, nn.LSTM])
def test_a_recurrent_layer_trains_compiled_and_never_reads_its_padding(kind):
    lengths = np.arange(40) % 7
    x = np.where(np.arange(6)[:, None] < lengths[:, None, None], mg.random.normal((40, 6, 1)).numpy(), 0)
    model = nn.Sequential(kind(1, 8, last=True, bidirectional=True), nn.Dense(16, 1))
    optimizer = mg.optim.Adam(model.parameters(), 0.03)
    history = mg.fit(model, (x, lengths), x.sum(1), loss=mg.losses.mse, optimizer=optimizer, epochs=60, verbose=False)
    assert history.compiled and history["loss"][-1] < 0.05 * history["loss"][0]

    y = model(np.where(x == 0, np.nan, x), lengths)
    y.sum().backward()
    np.testing.assert_allclose(y.numpy(), mg.predict(model, (x, lengths)), atol=1e-5)
    assert all(np.isfinite(p.grad.numpy()).all() for p in model.parameters())


@pytest.mark.parametrize("scaler", [nn.Standardize, nn.MinMaxScale])
class TestScalers:
    @pytest.mark.parametrize("column", [np.full(10, 0.1), np.full((10, 1), 0.1, "f"), np.array([0.1, 0.3 - 0.2])])
    def test_a_constant_column_is_centred_and_not_scaled(self, scaler, column):
        assert scaler.from_data(column)([0.1, 1.1]).tolist() == pytest.approx([0, 1], abs=1e-6)

    def test_the_inverse_undoes_it(self, scaler, device):
        x = mg.random.normal((20, 3), 5, 3, device=device)
        layer = scaler.from_data(x)
        assert not layer.parameters()
        np.testing.assert_allclose(layer.inverse()(layer(x)).numpy(), x.numpy(), atol=1e-5)

    def test_neither_offset_nor_units_matter(self, scaler):
        x = np.array([0.0, 1.0, 5.0])
        expected = (x - 2) / x.std() if scaler is nn.Standardize else x / 5
        for data in (x, x + 1.7e9, x * 1e-20, np.float32(x * 1e30), np.float32(x + 2**23), np.int64(x) + 10**12):
            assert scaler.from_data(data)(data).tolist() == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: nn.Dense(0, 2), "inputs .* not 0"),
        (lambda: nn.Dense(2, 2.5), r"outputs .* not 2\.5"),
        (lambda: nn.Dense(2, 2, "rleu"), "'rleu' .* relu"),
        (lambda: nn.Sequential(nn.Flatten), r"Flatten\(\.\.\.\)"),
        (lambda: nn.Dropout(1.5), r"0 to 1, not 1\.5"),
        (lambda: nn.Conv2d(1, 1, (1, 2, 3)), "kernel_size"),
        (lambda: nn.Conv2d(2, 1, 3)(np.ones((1, 3, 8, 8))), r"Conv2d.*\(1, 2, 3, 3\).*\(1, 3, 8, 8\)"),
        (lambda: nn.Conv2d(1, 1, 3)(np.ones((1, 1, 2, 8))), r"\(3, 3\).*\(1, 2, 8\)"),
        (lambda: nn.MaxPool2d(3)(np.ones((1, 1, 2, 8))), r"\(3, 3\).*\(1, 1, 2, 8\)"),
        (lambda: nn.Conv1d(2, 1, 3, dilation=4)(np.ones((1, 2, 8))), r"spans \(9,\).*\(2, 8\)"),
        (lambda: nn.Conv1d(2, 1, 3)(np.ones((1, 8, 2))), r"\(n, 2, length\), not shape \(1, 8, 2\)"),
        (lambda: nn.Conv1d(4, 6, 3, groups=4), "outputs .* groups, but 6 is not a multiple of 4"),
        (lambda: nn.Conv2d(3, 6, 3, groups=2), "inputs .* groups, but 3 is not a multiple of 2"),
        (lambda: nn.Conv1d(1, 1, 3, dilation=0), "dilation .* not 0"),
        (lambda: nn.AvgPool1d(2, stride=0), "stride .* not 0"),
        (lambda: nn.MaxPool1d(3, padding=2), "padding can be at most half"),
        (lambda: nn.MultiHeadAttention(6, 4), "size .* heads, but 6 is not a multiple of 4"),
        (lambda: nn.MultiHeadAttention(4, 2)(np.ones((2, 3, 5))), r"\(n, time, 4\), not \(2, 3, 5\)"),
        (lambda: nn.MultiHeadAttention(1, 1)(np.ones((2, 3, 1)), np.ones((1, 3, 1))), "same rows"),
        (lambda: nn.MultiHeadAttention(1, 1)(np.ones((2, 3, 1)), mask=np.zeros((3, 3))), "True where .* float64"),
        (lambda: nn.MultiHeadAttention(1, 1)(np.ones((2, 3, 1)), mask=np.ones((2, 3), bool)), r"mask\[:, None\]"),
        (lambda: nn.GRU(1, 4)(np.ones((2, 5))), r"\(n, time, 1\), not \(2, 5\).*x\[\.\.\., None\]"),
        (lambda: nn.GRU(1, 4)(np.ones((2, 0, 1))), "no steps"),
        (lambda: nn.GRU(1, 4)(np.ones((2, 5, 1)), [5, 6]), "from 0 to 5.* not 6"),
        (lambda: nn.GRU(1, 4)(np.ones((2, 5, 1)), [5, 1.5]), r"whole .* not 1\.5"),
        (lambda: nn.GRU(1, 4)(np.ones((2, 5, 1)), [5]), "each of the 2 rows"),
        (lambda: nn.GRU(1, 4, bidirectional=True).step(np.ones((2, 1))), "whole sequence"),
        (lambda: nn.LSTM(1, 4).step(np.ones((2, 1)), np.ones((2, 4))), r"pair \(h, c\)"),
        (lambda: nn.BatchNorm(3)(np.ones((4, 1))), r"\(rows, 3, \.\.\.\), not \(4, 1\)"),
        (lambda: nn.LayerNorm(3)(np.ones((4, 1))), r"\(\.\.\., 3\), not \(4, 1\)"),
        (lambda: nn.Standardize(3)(np.ones((4, 1))), r"\(3,\).*\(4, 1\)"),
        (lambda: nn.Standardize(1)(np.ones((4, 3))), r"\(1,\).*\(4, 3\)"),
        (lambda: nn.Standardize.from_data([[1, 2], [3, 4], [5, np.nan]]), "row 2, column 1 is nan"),
        (lambda: nn.MinMaxScale.from_data(np.ones((0, 2))), "at least one row"),
    ],
)
def test_bad_settings_and_inputs_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize(
    ("name", "dense", "conv"),
    [
        ("glorot_uniform", 2 / 400, 2 / 810),
        ("glorot_normal", 2 / 400, 2 / 810),
        ("he_uniform", 2 / 100, 2 / 270),
        ("he_normal", 2 / 100, 2 / 270),
        ("lecun_normal", 1 / 100, 1 / 270),
    ],
)
def test_initialisers_have_their_variance(name, dense, conv):
    init = getattr(nn.init, name)
    assert nn.Dense(100, 300, init=init).weight.var().item() == pytest.approx(dense, rel=0.04)
    assert nn.Conv2d(30, 60, 3, init=init).weight.var().item() == pytest.approx(conv, rel=0.04)


def test_orthogonal_weights_are_orthonormal():
    weight = nn.init.orthogonal((5, 3)).numpy()
    np.testing.assert_allclose(weight.T @ weight, np.eye(3), atol=1e-6)


@pytest.mark.parametrize("make", [nn.BatchNorm, nn.LayerNorm])
def test_normalizing_has_second_derivatives(make):
    layer = make(3).astype("float64")
    assert mg.gradcheck(lambda x: layer(x) ** 3, mg.random.normal((3, 3)), order=2)


def test_large_ids_keep_their_value():
    big = 2**24 + 1
    layer = nn.Embedding(big + 1, 1, init=lambda shape: (np.arange(shape[0]) == big).astype("float32")[:, None])
    for ids in ([float(big)], [big], float(big), np.array([big], "float64")):
        assert layer(ids).item() == 1
    with pytest.raises(ValueError, match="int64 or float64"):
        layer(np.array([big], "float32"))


@pytest.mark.parametrize("kind", [np.float64, nn.Buffer, nn.Parameter])
@pytest.mark.parametrize(
    ("layer", "name"), [(nn.Dropout, "p"), (nn.LayerNorm, "eps"), (nn.BatchNorm, "eps"), (nn.BatchNorm, "momentum")]
)
def test_a_setting_may_become_any_kind_of_number(layer, name, kind):
    def run(value):
        mg.seed(0)
        model, x = layer() if layer is nn.Dropout else layer(2), nn.Parameter([[1.0, 2.0], [4.0, 8.0], [0.0, -3.0]])
        setattr(model, name, value)
        y = model(x)
        (y * y).sum().backward()
        return [y, x.grad, *[buffer for label, buffer in model.named_buffers() if label != name]]

    value = kind(0.25)
    for found, expected in zip(run(value), run(0.25), strict=True):
        assert type(found.value().array) is type(expected.value().array)
        np.testing.assert_allclose(found.numpy(), expected.numpy(), atol=1e-5, strict=True)
    if kind is nn.Parameter and name != "momentum":
        above, below = [(run(0.25 + step)[0] ** 2).sum().item() for step in (0.002, -0.002)]
        assert value.grad.item() == pytest.approx((above - below) / 0.004, rel=0.01)

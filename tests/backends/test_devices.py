"""Tensors and models on a device other than the CPU, and between two devices."""

import numpy as np
import pytest

import minigrad as mg


@pytest.fixture
def other(device):
    return "standin" if device == "cpu" else device


@pytest.mark.parametrize("wrap", [lambda f: f, mg.jit], ids=["eager", "jit"])
@pytest.mark.parametrize("bad", [3, -4])
def test_an_index_out_of_range_never_wraps_round(device, wrap, bad):
    x = mg.tensor([10.0, 20.0, 30.0], device=device)
    for pick in map(wrap, (lambda rows: x[rows], mg.nn.Embedding(3, 2).to(device))):
        for _ in range(3):
            assert len(pick(mg.tensor([2], device=device))) == 1
        with pytest.raises(IndexError, match=rf"{bad}\b.*\b3\b"):
            pick(mg.tensor([bad], device=device))
    with pytest.raises(IndexError, match=f"index {bad} .* size 3"):
        x[[bad]]


MEETINGS = {
    "add": lambda a, b: a + b,
    "compare": lambda a, b: a < b,
    "matmul": lambda a, b: a @ b,
    "where": lambda a, b: mg.where(a > 0, b, 0.0),
    "concatenate": lambda a, b: mg.concatenate([a, b]),
    "index": lambda a, b: a[b.astype("int64")],
    "loss": lambda a, b: mg.losses.mse(a, b),
    "layer": lambda a, b: mg.nn.Dense(2, 1).to(a.device)(b[None]),
    "jit": mg.jit(lambda a, b: a + b),
}


@pytest.mark.parametrize("meeting", MEETINGS)
def test_tensors_of_two_devices_name_both_and_the_cure(other, meeting):
    here, there = mg.ones(2), mg.ones(2, device=other)
    for pair in ((here, there), (there, here)):
        with pytest.raises(ValueError, match=rf"(?s)(?=.*'cpu')(?=.*'{other}').*\.to\("):
            MEETINGS[meeting](*pair)


def test_a_gradient_flows_back_across_a_move(other):
    w = mg.tensor([1.0, 2.0], requires_grad=True)
    (w.to(other) ** 2).sum().backward()
    assert (w.grad.device, w.grad.tolist()) == ("cpu", [2, 4])


def test_fit_evaluate_and_predict_move_numpy_rows_themselves(other):
    x = np.linspace(-1, 1, 20).reshape(10, 2)
    results = []
    for device in ("cpu", other):
        mg.seed(0)
        model = mg.nn.Dense(2, 1).to(device)
        optimizer = mg.optim.SGD(model.parameters(), lr=0.1)
        mg.fit(model, x, x.sum(axis=1), loss=mg.losses.mse, optimizer=optimizer, epochs=3, batch_size=4, verbose=False)
        loss = mg.evaluate(model, x, x.sum(axis=1), loss=mg.losses.mse)["loss"]
        results.append(np.append(mg.predict(model, x), loss))
        assert model.weight.device == device
    np.testing.assert_allclose(*results, rtol=1e-4, atol=1e-6)


def test_a_model_saved_on_one_device_loads_on_another(other, tmp_path):
    x, path = np.ones((1, 2)), tmp_path / "model.safetensors"
    for source, target in (("cpu", other), (other, "cpu")):
        saved, filled = mg.nn.Dense(2, 3).to(source), mg.nn.Dense(2, 3).to(target)
        mg.save(saved, path)
        mg.load(path, into=filled)
        for loaded in (filled, mg.load(path).to(target)):
            assert loaded.weight.device == target
            np.testing.assert_allclose(mg.predict(loaded, x), mg.predict(saved, x), rtol=1e-6)

import json
import os
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from safetensors.numpy import load_file, save_file

import minigrad as mg
from minigrad import nn
from minigrad.storage import archive, models, to_archive

VERSION_1 = Path(__file__).with_name("version_1") / "layers.safetensors"
IMAGES = np.linspace(-1, 1, 6 * 16, dtype=np.float32).reshape(6, 1, 4, 4) ** 3


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.safetensors"


class Holder(nn.Module):
    def __init__(self, value=1.0):
        self.w = nn.Parameter(value)

    def forward(self, x):
        return self.w * x


def small(hidden=3, activation="relu"):
    return nn.Sequential(nn.Dense(2, hidden, activation), nn.Dense(hidden, 1))


def of_every_layer():
    shared, tied = nn.Dense(4, 4, "tanh"), nn.Dense(4, 4, bias=False)
    tied.weight = shared.weight
    return nn.Sequential(
        nn.Standardize.from_data(IMAGES),
        nn.Conv2d(1, 2, (3, 2), stride=(1, 2), padding=(1, 0), activation=mg.gelu),
        nn.BatchNorm(2, momentum=0.3, eps=0.01),
        nn.MaxPool2d(2),
        nn.Flatten(),
        nn.Sequential(shared, "relu", shared, tied),
        nn.Dropout(0.25),
        nn.LayerNorm(4, eps=0.1).freeze(),
        nn.MinMaxScale.from_data(IMAGES[:, 0, 0]).inverse(),
    )


def assert_same(found, expected):
    assert found.metadata == expected.metadata
    assert list(found.tensors) == list(expected.tensors)
    for name, array in expected.tensors.items():
        np.testing.assert_array_equal(found.tensors[name], array, strict=True)


def rewrite(path, change):
    """Let `change(tensors, metadata)` edit a file, as a program that writes no checksum might."""
    tensors, metadata = archive.read(path)
    parts = {key: json.loads(text) if text[0] == "{" else text for key, text in metadata.items() if key != "checksum"}
    change(tensors, parts)
    save_file(tensors, path, {key: part if isinstance(part, str) else json.dumps(part) for key, part in parts.items()})


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_model_comes_back_whole(path, device, dtype):
    model = of_every_layer().astype(dtype).to(device)
    model(IMAGES)
    model[6].eval()
    mg.save(model, path)
    loaded = mg.load(path, device=device)
    assert_same(to_archive(loaded), to_archive(model))
    np.testing.assert_array_equal(mg.predict(loaded, IMAGES), mg.predict(model, IMAGES), strict=True)
    assert loaded[5][0] is loaded[5][2] and loaded[5][3].weight is loaded[5][0].weight
    assert loaded[2].training and not loaded[6].training and not loaded[7].weight.requires_grad
    assert loaded[1].weight.device == model[1].weight.device


@pytest.mark.parametrize(
    "make", [lambda: nn.Embedding(5, 2), lambda: nn.Standardize.from_data([1.0, 3.0]), nn.Sequential]
)
def test_a_lone_layer_comes_back(path, make):
    layer = make()
    mg.save(layer, path)
    assert_same(to_archive(mg.load(path)), to_archive(layer))


def test_every_built_in_layer_can_be_rebuilt():
    classes = {name for name in nn.__all__ if hasattr(getattr(nn, name), "config")}
    assert classes == set(models.LAYERS)


def test_a_file_of_version_1_still_opens():
    model, encoder = mg.load(VERSION_1), mg.load_encoder(VERSION_1)
    np.testing.assert_allclose(
        mg.predict(model, IMAGES[:1]), [[-2.722955, 0.4027851, -0.9384814, -0.4356868]], rtol=1e-5
    )
    assert encoder.feature_names == ["mass", "sex=f", "sex=m"] and encoder.class_names == ["auk", "gull"]
    optimizer = mg.optim.Adam(model.parameters())
    mg.load(VERSION_1, into=model, optimizer=optimizer)
    assert (optimizer.lr, optimizer.steps.item()) == (0.02, 3)


@pytest.mark.parametrize("view", [lambda x: x.T, lambda x: x[:, ::-2], lambda x: mg.broadcast_to(x[0], (2, 3))])
def test_views_are_saved_as_their_values(path, view):
    value = view(mg.arange(6.0).reshape(2, 3))
    mg.save(Holder(value), path)
    assert load_file(path)["w"].tolist() == value.tolist()
    assert mg.load(path, into=Holder(mg.zeros(value.shape))).w.tolist() == value.tolist()


@pytest.mark.parametrize(
    "make", [Holder, lambda: small(activation=lambda x: x * x), lambda: type("Dense", (nn.Dense,), {})(2, 2)]
)
def test_own_code_needs_into(path, make):
    model = make().eval()
    model.parameters()[0].assign(model.parameters()[0] + 1)
    mg.save(model, path)
    with pytest.raises(ValueError, match="into=model"):
        mg.load(path)
    assert_same(to_archive(mg.load(path, into=make())), to_archive(model))


def test_buffers_of_any_dtype_and_size_come_back(path):
    def counters(fill):
        model = nn.Module()
        shapes = {"bool": (2,), "int8": (), "uint32": (0, 3), "int64": (2, 2)}
        model.random = {dtype: nn.Buffer(np.full(shape, fill, dtype)) for dtype, shape in shapes.items()}
        return model

    mg.save(counters(1), path)
    assert_same(to_archive(mg.load(path, into=counters(0))), to_archive(counters(1)))


@pytest.mark.parametrize("make", [mg.optim.SGD, mg.optim.RMSprop, mg.optim.AdamW, mg.optim.LBFGS])
def test_each_optimizer_comes_back(path, device, make):
    model, fresh = small().to(device), small().to(device)
    optimizer, resumed = make(model.parameters(), lr=0.05), make(fresh.parameters())
    x = IMAGES[:, 0, 0, :2]
    mg.fit(model, x, x[:, 0], loss=mg.losses.mse, optimizer=optimizer, epochs=1, verbose=False, compile=False)
    mg.save(model, path, optimizer)
    mg.load(path, into=fresh, optimizer=resumed)
    assert_same(to_archive(fresh, resumed), to_archive(model, optimizer))


def test_a_jitted_model_is_saved_and_filled_as_the_plain_one(path):
    model, other = small(), mg.jit(small())
    mg.save(mg.jit(model), path)
    assert mg.load(path, into=other) is other
    for loaded in (mg.load(path), other.module):
        assert_same(to_archive(loaded), to_archive(model))


def test_compiled_code_uses_loaded_weights(path):
    mg.save(Holder(3.0), path)
    model, x = Holder(2.0), np.ones(1, np.float32)
    compiled = mg.jit(lambda x: model(x))
    assert [compiled(mg.tensor(x)).item() + mg.predict(model, x).item() for _ in range(3)] == [4, 4, 4]
    mg.load(path, into=model)
    assert (compiled(mg.tensor(x)).item(), mg.predict(model, x).item()) == (3, 3)


def test_loading_without_an_optimizer_leaves_the_random_streams_alone(path):
    model = small()
    mg.save(model, path, mg.optim.SGD(model.parameters()))
    mg.seed(5)
    expected = mg.random.uniform(3).tolist()
    mg.seed(5)
    mg.load(path, into=mg.load(path))
    assert mg.random.uniform(3).tolist() == expected


def test_an_optimizer_resumes_with_its_state_settings_and_outside_parameters(path):
    model, outside = Holder(), nn.Parameter(1.0)
    optimizer = mg.optim.Adam([model.w, outside], lr=0.1)
    optimizer.step([1.0, 1.0])
    mg.save(model, path, optimizer)
    model, outside = Holder(), nn.Parameter(1.0)
    optimizer = mg.optim.Adam([model.w, outside], betas=(0.5, 0.5))
    mg.load(path, into=model, optimizer=optimizer)
    optimizer.step([-1.0, -1.0])
    assert (model.w.item(), outside.item()) == pytest.approx((0.9052632, 0.9052632), abs=1e-6)


TRAINING = """
import numpy as np, minigrad as mg
x = np.arange(10, 110, dtype="f").reshape(50, 2) % 31
layers = mg.nn.Dense(2, 5), mg.nn.BatchNorm(5), mg.nn.Dropout(0.3), mg.nn.Dense(5, 1)
model = mg.nn.Sequential(mg.nn.Standardize.from_data(x), *layers).to(device)
optimizer = mg.optim.Adam(model.parameters(), lr=mg.optim.ExponentialDecay(0.01, 0.9))
def fit(epochs, **options):
    options.update(loss=mg.losses.mse, optimizer=optimizer, batch_size=8, validation=0.2, verbose=False)
    mg.fit(model, x, x[:, 0], epochs=epochs, **options)
"""


def training(device):
    mg.seed(1)
    names = {"device": device}
    exec(TRAINING, names)
    return names["model"], names["optimizer"], names["fit"]


def test_a_run_resumed_in_a_new_process_equals_an_unbroken_one(path, device):
    unbroken, _, fit = training(device)
    fit(4)
    model, optimizer, fit = training(device)
    fit(2)
    mg.save(model, path, optimizer)
    rest = "mg.load(path, into=model, optimizer=optimizer); fit(2); mg.save(model, path)"
    subprocess.run([sys.executable, "-c", f"device, path = {device!r}, {str(path)!r}{TRAINING}{rest}"], check=True)
    loaded = mg.load(path, device=device)
    assert_same(to_archive(loaded), to_archive(unbroken))
    np.testing.assert_array_equal(mg.predict(loaded, [[20.0, 20.0]]), mg.predict(unbroken, [[20.0, 20.0]]))


@pytest.mark.parametrize("seed_again", [7, None])
def test_a_checkpoint_resumes_a_seeded_run(path, device, seed_again):
    unbroken, _, fit = training(device)
    fit(4, seed=7)
    training(device)[2](2, seed=7, callbacks=[mg.callbacks.Checkpoint(path)])
    model, optimizer, fit = training(device)
    mg.load(path, into=model, optimizer=optimizer)
    fit(2, seed=seed_again)
    assert_same(to_archive(model), to_archive(unbroken))


def test_a_failed_write_keeps_the_old_file(path, monkeypatch):
    def disk_full(descriptor):
        os.ftruncate(descriptor, 20)
        raise OSError("no space left")

    mg.save(small(), path)
    before = path.read_bytes()
    monkeypatch.setattr(os, "fsync", disk_full)
    with pytest.raises(OSError, match="no space left"):
        mg.save(small(), path)
    assert path.read_bytes() == before and list(path.parent.iterdir()) == [path]


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX links and permissions")
def test_saving_again_keeps_links_and_permissions(path):
    mg.save(small(), path)
    path.chmod(0o600)
    link = path.with_name("latest")
    link.symlink_to(path)
    mg.save(nn.Flatten(), link)
    assert isinstance(mg.load(path), nn.Flatten) and path.stat().st_mode & 0o777 == 0o600


def test_bad_arguments_are_named(path):
    model = small()
    with pytest.raises(FileNotFoundError, match=r"model\.safetensors"):
        mg.load(path)
    with pytest.raises(FileNotFoundError, match=r"folder.{1,2}mine"):
        mg.save(model, path.parent / "folder" / "mine")
    with pytest.raises(ValueError, match="folder"):
        mg.save(model, path.parent)
    with pytest.raises(TypeError, match="model cannot be a str"):
        mg.save(str(path), model)
    mg.save(model, path)
    optimizer = mg.optim.SGD(model.parameters())
    with pytest.raises(ValueError, match="into=model"):
        mg.load(path, optimizer=optimizer)
    with pytest.raises(ValueError, match="holds no optimizer"):
        mg.load(path, into=model, optimizer=optimizer)
    with pytest.raises(ValueError, match="holds no encoder"):
        mg.load_encoder(path)
    model.extras = {1: nn.Parameter(1.0), "1": nn.Parameter(2.0)}
    with pytest.raises(ValueError, match="same dotted name"):
        mg.save(model, path)


def assert_refused(path, cause, model, optimizer=None):
    before = to_archive(model, optimizer)
    with pytest.raises(ValueError, match=rf"model\.safetensors: .*{cause}"):
        mg.load(path, into=model, optimizer=optimizer)
    assert_same(to_archive(model, optimizer), before)


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda content: pickle.dumps({"weight": [1.0]}), "not valid safetensors"),
        (lambda content: content[: len(content) // 2], "not valid safetensors"),
        (lambda content: content[:-1], "not valid safetensors"),
        (lambda content: b"", "not valid safetensors"),
        (lambda content: content[:-1] + bytes([content[-1] ^ 1]), "checksum"),
        (lambda content: content.replace(b'"format_version":"2"', b'"format_version":"3"'), "version 3 is newer"),
        (lambda content: content.replace(b'"minigrad"', b'"whatever"'), "did not write it"),
        (lambda content: content.replace(b'{\\"modules', b'[\\"modules'), "damaged"),
    ],
)
def test_a_damaged_file_changes_nothing(path, damage, cause):
    mg.save(small(), path)
    path.write_bytes(damage(path.read_bytes()))
    assert_refused(path, cause, small())


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: small(hidden=4), r"layers.0.weight.*\(2, 3\) in the file.*\(2, 4\)"),
        (lambda: small(activation="tanh"), "activation is 'relu' in the file, but 'tanh'"),
        (lambda: small().astype("float64"), "float32 .* in the file, but float64"),
        (lambda: small()[:1], "layers.1.*no place"),
        (lambda: small().append(nn.Dense(1, 1)), "layers.2.weight.* missing"),
        (lambda: small().append(nn.Dropout()), "layers.2.* not in the file"),
        (lambda: small().append("sigmoid"), "sigmoid"),
    ],
)
def test_a_file_of_another_model_changes_nothing(path, make, cause):
    mg.save(small(), path)
    assert_refused(path, cause, make())


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (mg.optim.AdamW, "'Adam', but this one 'AdamW'"),
        (lambda parameters: mg.optim.Adam(parameters[::-1]), "parameters"),
        (lambda parameters: mg.optim.Adam(parameters, lr=lambda step: 0.1), "fixed rate"),
    ],
)
def test_a_file_of_another_optimizer_changes_nothing(path, make, cause):
    saved, model = small(), small()
    mg.save(saved, path, mg.optim.Adam(saved.parameters()))
    assert_refused(path, cause, model, make(model.parameters()))


def sequential(*names):
    return {"type": "Sequential", "config": {"layers": [{"module": n} for n in names]}, "tensors": {}, "training": True}


@pytest.mark.parametrize(
    ("name", "change", "cause"),
    [
        ("layers.0", {"type": "Parameter"}, "no built-in layer"),
        ("layers.0", {"config": {"inputs": 10**12, "outputs": 10**12}}, r"shape \(2, 3\)"),
        ("layers.0", {"config": {"inputs": 2, "outputs": 3, "activation": "eval"}}, "'eval' is not a layer"),
        ("layers.0", {"config": {"inputs": 2, "outputs": 3, "colour": 1}}, "colour"),
        ("layers.0", {"tensors": {"weight": "other"}}, "'other' is missing"),
        ("layers.0", sequential(""), "levels deep"),
        ("", sequential(*["layers.0"] * models.MAX_VALUES), "settings long"),
    ],
)
def test_a_description_is_checked_before_it_is_built(path, name, change, cause):
    mg.save(small(), path)
    rewrite(path, lambda tensors, parts: parts["model"]["modules"][name].update(change))
    with pytest.raises(ValueError, match=cause):
        mg.load(path)


def places(value):
    """Every (container, key) in JSON data."""
    keys = value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else []
    return [place for key in keys for place in [(value, key), *places(value[key])]]


@settings(max_examples=150, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.integers(0, 10_000), st.sampled_from([None, -1, 0, 10**400, 1.5, True, "x", [], [[1], 2], {}, {"module": []}])
)
def test_any_wrong_value_in_a_description_loads_or_is_a_value_error(path, place, value):
    def change(tensors, parts):
        candidates = places(parts["model"]) + places(parts["optimizer"])
        container, key = candidates[place % len(candidates)]
        container[key] = value

    path.write_bytes(VERSION_1.read_bytes())
    rewrite(path, change)
    try:
        model = mg.load(path)
        mg.load(path, into=model, optimizer=mg.optim.Adam(model.parameters()))
    except ValueError as error:
        assert str(error).startswith(f"cannot load {path}: ")
    else:
        assert len(model.parameters()) == 8


def test_plain_tensors_and_arrays_of_a_module_survive(path):
    class Features(nn.Module):
        def __init__(self):
            self.frequencies, self.shift, self.scale = mg.random.normal((2, 5)), np.random.normal(size=5), None
            self.head = nn.Dense(5, 1)

        def forward(self, x):
            return self.head(mg.sin(x @ self.frequencies + self.shift) * self.scale)

    saved, x = nn.Sequential(Features()), np.ones((3, 2), "float32")
    saved[0].scale, saved[0].scratch = mg.tensor(3.0), np.zeros(2)
    mg.save(saved, path, mg.optim.Adam(saved.parameters()))
    model = nn.Sequential(Features())
    mg.load(path, into=model, optimizer=mg.optim.Adam(model.parameters()))
    np.testing.assert_array_equal(mg.predict(model, x), mg.predict(saved, x))
    assert type(model[0].shift) is np.ndarray and not hasattr(model[0], "scratch")


@pytest.mark.parametrize("reopen", [mg.load, lambda path: mg.load(path, into=mg.jit(small()))])
def test_the_encoder_notes_and_column_names_stay_with_a_model(path, reopen):
    model, encoder = small(), mg.data.Encoder().fit({"sex": ["f", "m"]})
    model.column_names = [["a", "b"], None]
    mg.save(model, path, encoder=encoder, notes={"units": ["kg"], "draft": True}, score=("val_loss", 0.25))
    assert mg.storage.read_score(path) == ("val_loss", 0.25)
    loaded = reopen(path)
    mg.save(loaded, path, notes={"draft": None, "run": 2})
    assert mg.load_encoder(path).to_config() == encoder.to_config()
    assert mg.storage.read_notes(path) == mg.storage.notes_of(loaded) == {"units": ["kg"], "run": 2}
    assert mg.load(path).column_names == loaded.column_names == [["a", "b"], None]
    assert mg.storage.read_score(path) is None


def test_a_checkpoint_keeps_the_encoder(path):
    mg.save(small(), path, encoder=mg.data.Encoder().fit({"sex": ["f", "m"]}))
    model, x = mg.load(path), np.eye(2)
    options = {"loss": mg.losses.mse, "optimizer": mg.optim.SGD(model.parameters()), "verbose": False}
    mg.fit(model, x, x[0], epochs=1, callbacks=[mg.callbacks.Checkpoint(path)], compile=False, **options)
    assert mg.load(path)[1].bias.item() != 0 and mg.load_encoder(path).feature_names == ["sex=f", "sex=m"]


def test_a_filled_model_drops_what_came_with_its_old_weights(path):
    model = small()
    model.column_names = [["a", "b"]]
    mg.save(model, path, encoder=mg.data.Encoder().fit({"sex": ["f", "m"]}), notes={"units": "kg"})
    mg.save(small(), path)
    assert_same(to_archive(mg.load(path, into=model)), to_archive(mg.load(path)))


def test_notes_are_plain_data(path):
    with pytest.raises(TypeError, match="notes must be plain"):
        mg.save(small(), path, notes={"when": object()})


def test_a_script_with_a_schedule_resumes_after_a_plateau(path):
    def script(resume):
        model, x = nn.Dense(1, 1), np.zeros((4, 1))
        optimizer = mg.optim.SGD(model.parameters(), lr=mg.optim.StepDecay(0.5, every=100))
        if resume:
            mg.load(path, into=model, optimizer=optimizer)
        callbacks = [mg.callbacks.ReduceOnPlateau(factor=0.5, patience=1), mg.callbacks.Checkpoint(path)]
        options = {"callbacks": callbacks, "verbose": False, "compile": False}
        mg.fit(model, x, x, loss=mg.losses.mse, optimizer=optimizer, epochs=2, **options)
        return optimizer.lr, optimizer.steps.item()

    assert [script(resume) for resume in (False, True, True)] == [(0.25, 2), (0.125, 4), (0.0625, 6)]

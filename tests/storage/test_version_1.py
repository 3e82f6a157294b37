"""Files that the release of format version 1 wrote open, predict and resume as they did then."""

import json

import numpy as np
import pytest

import minigrad as mg
from minigrad.storage import archive
from tests.storage.version_1_models import ENCODERS, FOLDER, RUNS, TABLE, X, train, with_a_closure

EXPECTED = json.loads((FOLDER / "expected.json").read_text())


@pytest.fixture(params=["as it is", "saved again"])
def file(request, tmp_path):
    def file(name):
        path = FOLDER / f"{name}.safetensors"
        assert archive.read(path).metadata["format_version"] == "1"
        if request.param == "as it is":
            return path
        mg.save(mg.load(path), tmp_path / path.name)
        return tmp_path / path.name

    return file


def assert_predicts(model, x, name):
    np.testing.assert_allclose(mg.predict(model, x).ravel(), EXPECTED[name], rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize("name", RUNS)
def test_a_run_resumes(name):
    make_model, make_optimizer, x = RUNS[name]
    model = make_model()
    optimizer = make_optimizer(model.parameters())
    mg.load(FOLDER / f"{name}.safetensors", into=model, optimizer=optimizer)
    assert_predicts(model, x, name)
    train(model, optimizer, x)
    assert_predicts(model, x, f"{name} resumed")


@pytest.mark.parametrize("name", ["sgd", "rmsprop", "embedding", "page"])
def test_built_in_layers_are_rebuilt(file, name):
    path = file(name)
    model = mg.load(path)
    assert_predicts(model, RUNS[name][2] if name in RUNS else X, name)
    assert (model.column_names, mg.storage.read_notes(path), mg.storage.read_score(path)) == (None, {}, None)


@pytest.mark.parametrize("name", ENCODERS)
def test_an_encoder_transforms_as_it_did(file, name):
    encoder = mg.load_encoder(file(name))
    x, y = encoder.transform(TABLE)
    found = [encoder.feature_names, encoder.class_names, x.tolist(), None if y is None else y.tolist()]
    assert found == EXPECTED[name]


def test_a_layer_in_a_closure_is_left_as_it_is():
    assert_predicts(mg.load(FOLDER / "closure.safetensors", into=with_a_closure()), X, "closure")


def test_a_learned_layer_that_the_file_lacks_is_named():
    with pytest.warns(UserWarning, match=r"does not hold layers\.0\.fixed\.weight"):
        mg.load(FOLDER / "closure.safetensors", into=with_a_closure().freeze(False))

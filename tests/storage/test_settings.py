"""A saved model predicts the same after loading, or loading refuses."""

import dataclasses
import enum
import functools
import logging
from collections import defaultdict, deque, namedtuple
from fractions import Fraction
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from scipy import interpolate, sparse, spatial, stats
from sklearn.decomposition import PCA
from sklearn.neighbors import KDTree
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeRegressor

import minigrad as mg
from minigrad import nn
from tests.storage.test_files import assert_refused, places, rewrite

Pair = namedtuple("Pair", "low high")
Mode = enum.Enum("Mode", "SUM MEAN")
Side = enum.Flag("Side", "LEFT RIGHT")


class Options(dict):
    def __repr__(self):
        return f"Options({dict(self)})"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.safetensors"


@dataclasses.dataclass(frozen=True)
class Config:
    shift: object


class Reads(nn.Module):
    def __init__(self, value):
        self.value = value

    def forward(self, x):
        return self.value


class Configured(Reads):
    def forward(self, x):
        return self.value.shift


VALUES = [
    (np.float64(99.6), 0.0),
    (np.float32(1.5), None),
    (np.bool_(True), np.bool_(False)),
    (2**70, 1),
    (float("nan"), 0.0),
    (-0.0, 0.0),
    (1, 1.0),
    (True, False),
    (None, 3),
    (1 + 2j, 0j),
    ("mean", "sum"),
    (Mode.MEAN, Mode.SUM),
    (np.array([0.1, 2], "float16"), np.zeros(2, "float16")),
    (np.array([[1j]]), None),
    (np.array(["a", "bc"]), np.array([""])),
    (np.array([1.5], np.dtype("longdouble").name), None),  # on Windows it is float64
    (np.array([(1, 2.5)], [("a", "i4"), ("b", "f8")]), None),
    (np.datetime64("2024-05-01"), None),
    (np.arange(6.0).reshape(2, 3).T, np.zeros(1)),
    ([np.ones(2), mg.ones(3)], [np.zeros(2), mg.zeros(3)]),
    ([1, [2.5, (3, "x")]], []),
    ((np.ones(1), mg.relu), (np.zeros(1), mg.relu)),
    (Pair(1, np.ones(1)), Pair(0, None)),
    (deque([1, 2], 5), deque(maxlen=5)),
    ({"a": np.ones(1), 1: mg.ones(1), "1": mg.zeros(1), (1, 2): None}, {"b": 1}),
    ({1, 2}, set()),
    ({Mode.MEAN: 1.5}, {Mode.MEAN: 0.0}),
    ({frozenset([1]): 1.5}, {frozenset([1]): 0.0}),
    (defaultdict(list, a=[1]), defaultdict(list)),
    (Options(a=1), Options(a=2)),
    (Side.LEFT | Side.RIGHT, Side.LEFT | Side.RIGHT),
    (np.array(["auk", None], object), None),
]


@pytest.mark.parametrize(("saved", "fresh"), VALUES)
def test_a_plain_value_comes_back(path, saved, fresh):
    mg.save(Reads(saved), path)
    assert repr(mg.load(path, into=Reads(fresh))(0)) == repr(saved)


def by_default(value):
    return nn.Sequential(lambda x, shift=value: shift)


def by_keyword(value):
    return nn.Sequential(lambda x, *, shift=value: shift)


def by_class(value):
    return type("Net", (nn.Module,), {"value": value, "forward": Reads.forward})()


@pytest.mark.parametrize(
    "make",
    [
        lambda value: nn.Sequential(lambda x: value),
        lambda value: nn.Sequential(functools.partial(lambda shift, x: shift, value)),
        lambda value: nn.Sequential(functools.partial(lambda x, shift: shift, shift=value)),
        lambda value: nn.Sequential(nn.Flatten(), Configured(Config(value))),
        lambda value: Configured(SimpleNamespace(shift=value)),
        by_default,
        by_keyword,
        by_class,
    ],
)
@pytest.mark.parametrize("value", [2.5, np.ones(2)])
def test_a_value_comes_back_wherever_it_is_held(path, make, value):
    mg.save(make(value), path)
    assert repr(mg.load(path, into=make(0.0))(np.ones(1))) == repr(value)


def test_an_attribute_that_was_set_later_comes_back_in_compiled_code_too(path):
    class Late(nn.Module):
        def forward(self, x):
            return x * getattr(self, "gain", 1.0)

    saved, model, x = Late(), Late(), np.ones(1, "float32")
    saved.gain = 3.0
    mg.save(saved, path)
    assert mg.predict(model, x) == 1 and mg.predict(mg.load(path, into=model), x) == 3


@pytest.mark.parametrize(
    ("source", "hold", "named"),
    [("scale", lambda value: value, "scale"), ("scale.shift", Config, "scale.shift")],
)
def test_a_global_is_filled_but_never_overwritten(path, source, hold, named):
    def script(value):
        return nn.Sequential(nn.Dense(1, 1), eval(f"lambda x: {source}", {"scale": hold(value)}))

    mg.save(script(3), path)
    assert [mg.load(path, into=script(value))([1.0]) for value in (3, None)] == [3, 3]
    other = script(2)
    assert_refused(path, f"is 3 in the file, but 2 in the model; .* give {named} that value, or None", other)
    assert other([1.0]) == 2


def test_the_settings_of_a_global_layer_are_the_models_own(path):
    def script(value):
        return nn.Sequential(eval("lambda x: layer(x)", {"layer": Configured(Config(value))}))

    mg.save(script(3), path)
    assert mg.load(path, into=script(2))(0) == 3


def test_a_subclass_of_a_layer_gets_its_settings(path):
    class Mine(nn.LayerNorm):
        pass

    mg.save(Mine(2, eps=0.5), path)
    assert mg.load(path, into=Mine(2)).eps == 0.5


@pytest.mark.parametrize(
    ("saved", "fresh"),
    [
        (mg.relu, mg.tanh),
        (lambda x: x, None),
        (slice(2), slice(3)),
        (Fraction(1, 3), Fraction(1, 2)),
        (np.float32, np.float64),
        (pd.Series([1.0, 2.0]), pd.Series([0.0, 0.0])),
        (pd.Series({"a": 1.0, "b": 2.0}), pd.Series({"b": 1.0, "a": 2.0})),
        (pd.DataFrame({"kind": ["auk"], "mass": [1.0]}), pd.DataFrame({"kind": ["auk"], "mass": [2.0]})),
        (pd.Series([[1], [2]]), pd.Series([[1], [3]])),
        (spatial.cKDTree([[1.0]]), spatial.cKDTree([[2.0]])),
        (KDTree([[1.0]]), KDTree([[2.0]])),
        (np.ma.array([1.0, 2.0], mask=[0, 1]), np.ma.array([1.0, 2.0], mask=[1, 0])),
        (np.ones(2).dot, np.zeros(2).dot),
        ({Mode.SUM: 1.0, Mode.MEAN: 2.0}, {Mode.SUM: 1.0}),
        ([1.0, mg.relu], [mg.relu]),
        (2.0, object()),
    ],
)
def test_a_value_that_cannot_be_replaced_must_be_equal(path, saved, fresh):
    mg.save(Reads(saved), path)
    assert mg.load(path, into=Reads(saved)).value is saved
    with pytest.raises(ValueError, match=r"the setting 'value' is .* in the file, but .* in the model"):
        mg.load(path, into=Reads(fresh))


ROWS = np.linspace(0.1, 0.9, 8).reshape(4, 2) ** [1, 3]


@pytest.mark.parametrize(
    "make",
    [
        lambda k: StandardScaler().fit(k * ROWS).transform,
        lambda k: (StandardScaler().fit(ROWS) if k == 2 else StandardScaler()).transform,
        lambda k: make_pipeline(StandardScaler(), PCA(1)).fit(ROWS**k).transform,
        lambda k: interpolate.CubicSpline([0, 1, 2], [0, k, 1]),
        lambda k: sparse.csr_array(k * np.eye(4)).dot,
        lambda k: stats.norm(0, k).cdf,
        lambda k: np.polynomial.Polynomial([0, k]),
        lambda k: np.vectorize(lambda x: k * x, "d"),
        lambda k: lambda x, schedule=mg.optim.ExponentialDecay(k, 0.9): schedule(mg.tensor(3)).item() * x,  # noqa: B008
    ],
)
def test_a_fitted_object_of_a_library_comes_back(path, make):
    saved, fresh = nn.Sequential(make(2)), nn.Sequential(make(3))
    expected = saved(ROWS)
    mg.save(saved, path)
    np.testing.assert_array_equal(mg.load(path, into=fresh)(ROWS), expected)


@pytest.mark.parametrize("sizes", [[], [2, 3]])
def test_a_cache_with_keys_that_no_file_holds_is_left_alone(path, sizes):
    def cache(sizes):
        return {(size, np.dtype("float32")): size for size in sizes}

    mg.save(Reads(cache([4])), path)
    assert mg.load(path, into=Reads(cache(sizes))).value == cache(sizes)


def test_an_empty_global_is_filled(path):
    mg.save(nn.Sequential(eval("lambda x: cache", {"cache": {4: 2.0}})), path)
    assert mg.load(path, into=nn.Sequential(eval("lambda x: cache", {"cache": {}})))(0) == {4: 2.0}


def test_a_fitted_tree_must_be_equal(path):
    def model(power):
        return nn.Sequential(DecisionTreeRegressor(random_state=0).fit(ROWS, ROWS[:, 0] ** power).predict)

    mg.save(model(1), path)
    np.testing.assert_array_equal(mg.load(path, into=model(1))(ROWS), ROWS[:, 0])
    assert_refused(path, "tree_' is a Tree with the checksums", model(2))


def test_an_object_that_the_model_lacks_is_named(path):
    mg.save(Configured(Config(1.0)), path)
    with pytest.raises(ValueError, match="'value' is an object in the file, but None"):
        mg.load(path, into=Configured(None))


def test_what_belongs_to_the_program_is_left_alone(path):
    class Net(nn.Module):
        def __init__(self, device, label, logger):
            self.device, self.label, self.logger = device, label, logger

        def forward(self, x):
            return x.to(self.device) if self.logger else x

    logger = logging.getLogger("net")
    for first, second in [(logger, None), (None, logger)]:
        mg.save(Net("cuda", "old", first), path)
        model = mg.load(path, into=Net("cpu", "new", second))
        assert (model.device, model.label, model.logger) == ("cpu", "new", second)


@settings(max_examples=200, derandomize=True, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.integers(0, 10_000), st.sampled_from([None, -1, 10**400, "O", "x", [], [[1], 2], {}, ["dict", [1]]]))
def test_damaged_settings_load_or_are_a_value_error(path, place, value):
    def change(tensors, parts):
        candidates = places(parts["settings"])
        container, key = candidates[place % len(candidates)]
        container[key] = value

    mg.save(Reads([saved for saved, _ in VALUES]), path)
    rewrite(path, change)
    try:
        model = mg.load(path, into=Reads([fresh for _, fresh in VALUES]))
    except ValueError as error:
        assert str(error).startswith(f"cannot load {path}: ")
    else:
        assert list(vars(model)) == ["value", "_training"]

"""`mg.sklearn` beside scikit-learn's own estimators."""

import copy
import json
import os
import pickle
import subprocess
import sys
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn import datasets, neural_network
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler, scale
from sklearn.utils.estimator_checks import check_estimator

import minigrad as mg
from minigrad.compiler.targets.cpu.plan import Plan
from minigrad.sklearn import MLPClassifier, MLPRegressor

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

X = np.random.default_rng(0).normal(size=(70, 5))
WEIGHTS = np.random.default_rng(1).uniform(0, 30, 70)
TARGETS = {
    "binary": (MLPClassifier, X[:, 0] > X[:, 1]),
    "text": (MLPClassifier, np.array(["ant", "bee", "cat"])[X[:, :3].argmax(1)]),
    "multilabel": (MLPClassifier, (X[:, :3] > 0).astype(int)),
    "number": (MLPRegressor, X[:, 0] * X[:, 1]),
    "numbers": (MLPRegressor, X[:, :2] + X[:, 2:4]),
    "counts": (MLPRegressor, np.exp(X[:, 0]).round()),
}
EXACT = {"hidden_layer_sizes": 6, "random_state": 0, "max_iter": 12, "alpha": 0.3}


def pair(kind, device="cpu", **settings):
    """Our estimator and scikit-learn's."""
    return kind(device=device, **settings), getattr(neural_network, kind.__name__)(**settings)


def assert_same(ours, theirs, rtol=1e-7):
    assert fitted_attributes(ours) == fitted_attributes(theirs)
    assert (ours.n_iter_, ours.t_) == (theirs.n_iter_, theirs.t_)
    assert ours.loss_ == pytest.approx(theirs.loss_, rel=rtol, nan_ok=True)
    np.testing.assert_allclose(getattr(ours, "loss_curve_", []), getattr(theirs, "loss_curve_", []), rtol)
    for mine, other in zip(ours.coefs_ + ours.intercepts_, theirs.coefs_ + theirs.intercepts_, strict=True):
        np.testing.assert_allclose(mine, other, rtol, atol=rtol, strict=True)


def fitted_attributes(estimator):
    return {name for name in vars(estimator) if name.endswith("_")}


@pytest.fixture
def compiled(monkeypatch):
    """The graphs that are compiled from here on."""
    graphs, compile = [], Plan.__init__

    def counting(plan, graph, *others):
        graphs.append(graph)
        compile(plan, graph, *others)

    monkeypatch.setattr(Plan, "__init__", counting)
    return graphs


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
@pytest.mark.parametrize("kind", [MLPClassifier, MLPRegressor])
def test_check_estimator(kind):
    assert sum(result["status"] == "passed" for result in check_estimator(kind())) > 40


@pytest.mark.parametrize("kind", [MLPClassifier, MLPRegressor])
def test_parameters_are_scikit_learns_and_the_device(kind):
    ours, theirs = pair(kind)
    assert ours.get_params() == {**theirs.get_params(), "device": "cpu"}
    assert repr(clone(kind(alpha=1, device="auto"))) == f"{kind.__name__}(alpha=1, device='auto')"


@pytest.mark.parametrize("solver", ["adam", "sgd", "lbfgs"])
def test_minigrad_does_the_training(solver, monkeypatch):
    monkeypatch.setattr(neural_network.MLPClassifier, "_backprop", None)
    assert MLPClassifier(solver=solver, **EXACT).fit(X, TARGETS["text"][1]).n_iter_ == 12


@pytest.mark.parametrize("solver", ["adam", "lbfgs"])
@pytest.mark.parametrize("target", TARGETS)
def test_each_kind_of_target_gives_scikit_learns_weights(target, solver, device):
    kind, y = TARGETS[target]
    settings = {**EXACT, "solver": solver, **({"loss": "poisson"} if target == "counts" else {})}
    assert_same(*(each.fit(X, y, sample_weight=WEIGHTS) for each in pair(kind, device, **settings)))


@pytest.mark.parametrize(
    "settings",
    [
        {"activation": "tanh", "beta_1": 0.5, "beta_2": 0.9},
        {"activation": "logistic", "hidden_layer_sizes": (4, 3)},
        {"activation": "identity", "solver": "sgd", "momentum": 0},
        {"solver": "sgd", "nesterovs_momentum": False},
        {"solver": "sgd", "learning_rate": "invscaling", "learning_rate_init": 0.1},
        {"solver": "sgd", "learning_rate": "adaptive", "tol": 0.1, "n_iter_no_change": 2, "max_iter": 99},
        {"tol": 0.1, "n_iter_no_change": 3},
        {"early_stopping": True, "validation_fraction": 0.3, "learning_rate_init": 0.05, "max_iter": 99},
    ],
    ids=str,
)
def test_settings_mean_what_they_do_in_scikit_learn(settings):
    estimators = pair(MLPClassifier, **{**EXACT, "batch_size": 32, **settings})  # the last batch is short
    ours, theirs = (each.fit(X, TARGETS["text"][1]) for each in estimators)
    assert_same(ours, theirs)
    assert ours.validation_scores_ == pytest.approx(theirs.validation_scores_)


@pytest.mark.parametrize("solver", ["adam", "sgd"])
def test_partial_fit_goes_on_also_after_pickling_and_copying(solver, device):
    y = TARGETS["text"][1]
    ours, theirs = pair(MLPClassifier, device, solver=solver, **EXACT)
    for rows, renew in [(slice(1), copy.deepcopy), (slice(1, 40), lambda e: pickle.loads(pickle.dumps(e)))] * 2:
        for each in ours, theirs:
            each.partial_fit(X[rows], y[rows], classes=np.unique(y))
        left, ours = ours, renew(ours)
        left.partial_fit(X, y)
    assert_same(ours, theirs)
    assert b"minigrad.autodiff" not in pickle.dumps(ours)  # so it loads where the device is missing


@pytest.mark.parametrize("target", TARGETS)
def test_partial_fit_takes_each_kind_of_target(target):
    kind, y = TARGETS[target]
    estimators = pair(kind, **EXACT)
    for each in estimators:
        each.fit(X, y)
        for rows in slice(1), slice(1, 4), slice(None, None, -2):
            each.partial_fit(X[rows], y[rows], sample_weight=WEIGHTS[rows])
    assert_same(*estimators)


LABELS = np.arange(70) % 3
ODD_BATCHES = {
    "NaN in x": (np.where(X > 2, np.nan, X), LABELS),
    "NaN in y": (X, np.where(LABELS, LABELS, np.nan)),
    "a column short": (X[:, 1:], LABELS),
    "a target short": (X, LABELS[1:]),
    "no rows": (X[:0], LABELS[:0]),
    "a new class": (X, LABELS + 1),
    "one class": (X, LABELS * 0),
    "fractions": (X, LABELS / 2),
    "whole floats": (X, LABELS * 1.0),
    "text": (X, np.array(list("abc"))[LABELS]),
    "a column of targets": (X, LABELS[:, None]),
    "whole numbers in x": (X.astype(int), LABELS),
    "float32": (X.astype("float32"), LABELS),
    "lists": (X.tolist(), LABELS.tolist()),
    "ragged lists": ([[1.0], [1.0, 2.0]], [0, 1]),
    "pandas": (pd.DataFrame(X, columns=list("abcde")), pd.Series(LABELS * 1.0)),
    "columns of several dtypes": (pd.DataFrame(X, columns=list("abcde")).astype({"a": int, "b": "f4"}), LABELS),
    "columns in another order": (pd.DataFrame(X, columns=list("bacde")), LABELS),
}


@pytest.mark.parametrize("batch", ODD_BATCHES)
@pytest.mark.parametrize("start", ["array", "frame", "warm_start"])
@pytest.mark.parametrize("kind", [MLPClassifier, MLPRegressor])
def test_partial_fit_accepts_warns_and_refuses_as_scikit_learn_does(kind, start, batch):
    def outcome(estimator):
        estimator.fit(pd.DataFrame(X, columns=list("abcde")) if start == "frame" else X, LABELS)
        try:
            return estimator.partial_fit(*ODD_BATCHES[batch]).loss_
        except (ValueError, TypeError):
            return "refused"
        except Warning as warning:
            return str(warning)

    ours, theirs = map(outcome, pair(kind, warm_start=start == "warm_start", **EXACT | {"max_iter": 1}))
    assert ours == pytest.approx(theirs)


def test_partial_fit_writes_into_no_array_that_was_handed_out():
    estimator = MLPRegressor(**EXACT).partial_fit(X, X[:, 0])
    handed_out, copies = estimator.coefs_, copy.deepcopy(estimator.coefs_)
    handed_out[0].flags.writeable = False  # as after joblib.load(..., mmap_mode="r")
    estimator.partial_fit(X, X[:, 0])
    np.testing.assert_equal(handed_out, copies)
    assert not np.array_equal(estimator.coefs_[0], copies[0])


def test_warm_start_goes_on_from_weights_that_were_set():
    estimators = pair(MLPRegressor, warm_start=True, **EXACT)
    for each in estimators:
        each.fit(X, X[:, 0]).coefs_[0][0] = 0
        each.fit(X, X[:, 1])
    assert_same(*estimators)


@pytest.mark.parametrize("solver", ["adam", "lbfgs"])
@pytest.mark.parametrize(
    ("columns", "density", "is_compiled"), [(51, 0.01, True), (201, 0.4, True), (202, 0.01, False)]
)
def test_sparse_input_is_compiled_unless_it_is_wide_and_nearly_empty(solver, columns, density, is_compiled, compiled):
    x = sparse.random_array((300, columns), density=density, format="csc", rng=0)
    estimators = pair(MLPRegressor, solver=solver, batch_size=32, **EXACT)
    assert_same(*(each.fit(x, x.sum(1)) for each in estimators))
    assert bool(compiled) == is_compiled


@pytest.mark.parametrize("solver", ["adam", "sgd"])
def test_partial_fit_shares_its_state_between_dense_and_sparse_batches(solver):
    x = sparse.random_array((70, 200), density=0.02, format="csr", rng=0)
    estimators = pair(MLPRegressor, solver=solver, learning_rate="invscaling", **EXACT)
    for batch in [x.toarray(), x] * 2:
        for each in estimators:
            each.partial_fit(batch, X[:, 0])
    assert_same(*estimators)


def test_estimators_of_one_shape_take_turns_without_mixing():
    pairs = [pair(MLPRegressor, **EXACT | {"alpha": n, "learning_rate_init": 0.1**n}) for n in (1, 2)]
    for _ in range(3):
        for column, estimators in enumerate(pairs):
            for each in estimators:
                each.partial_fit(X, X[:, column])
    for estimators in pairs:
        assert_same(*estimators)


def test_fits_in_threads_give_what_they_do_alone():
    def curve(seed):
        return MLPRegressor(**EXACT | {"random_state": seed, "batch_size": 8}).fit(X, X[:, 0]).loss_curve_

    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(curve, range(9))) == list(map(curve, range(9)))


@pytest.mark.parametrize("solver", ["adam", "lbfgs"])
def test_a_large_network_on_few_rows(solver):
    x = np.random.default_rng(0).normal(size=(11, 900))
    estimators = pair(MLPRegressor, solver=solver, **EXACT | {"hidden_layer_sizes": 600, "max_iter": 2})
    assert_same(*(each.fit(x, x[:, 0]) for each in estimators))
    for momentum in (0.9, 0.9, 0.5) if solver == "adam" else ():
        for each in estimators:
            each._optimizer.beta_1 = momentum
            each.partial_fit(x, x[:, 1]).coefs_[0][0] = 0
        assert_same(*estimators)


def test_frames_in_a_pipeline_in_a_search():
    frame, labels = pd.DataFrame(X * 50, columns=list("abcde")), pd.Series(TARGETS["text"][1])
    pipeline = make_pipeline(StandardScaler().set_output(transform="pandas"), MLPClassifier(random_state=0))
    search = GridSearchCV(pipeline, {"mlpclassifier__learning_rate_init": [1e-6, 1e-2]}, cv=3).fit(frame, labels)
    assert search.best_params_ == {"mlpclassifier__learning_rate_init": 1e-2}
    assert search.best_score_ > 0.8
    assert search.best_estimator_[-1].feature_names_in_.tolist() == list("abcde")


@pytest.mark.parametrize("data", ["digits", "wine", "breast_cancer", "diabetes"])
def test_scores_match(data):
    x, y = getattr(datasets, f"load_{data}")(return_X_y=True)
    kind, y = (MLPRegressor, scale(y)) if data == "diabetes" else (MLPClassifier, y)
    estimators = (make_pipeline(StandardScaler(), each) for each in pair(kind, random_state=0, max_iter=100))
    ours, theirs = (cross_val_score(each, x, y, cv=3).mean() for each in estimators)
    assert ours == pytest.approx(theirs, abs=1e-6)


@pytest.mark.parametrize(
    ("settings", "rows", "width"),
    [
        ({}, [69, 70, 200], 17),
        ({}, [399, 400, 401], 18),
        ({"solver": "sgd", "learning_rate": "invscaling", "early_stopping": True}, [99, 100, 101], 19),
        ({"solver": "lbfgs"}, [255, 256, 257], 21),
    ],
)
def test_rate_alpha_and_rows_compile_nothing(settings, rows, width, compiled):
    x, counts = np.resize(X, (401, 5)), []
    for number, count in enumerate(rows):
        changed = {"alpha": number / 2, "learning_rate_init": 0.1**number, "max_iter": 10 + number}
        estimator = MLPClassifier(width, **settings, **changed)
        weights = np.arange(count) if number else None
        estimator.fit(x[:count], np.arange(count) % 3, sample_weight=weights).predict(x[:count])
        counts.append(len(compiled))
    assert counts[0] > 0
    assert counts == counts[:1] * 3


def test_a_seed_repeats_the_shuffles_and_leaves_minigrads_own_alone():
    def curve(shuffle):
        return MLPRegressor(**EXACT | {"batch_size": 32, "shuffle": shuffle}).fit(X, X[:, 0]).loss_curve_

    expected = mg.random.uniform(()).item()
    mg.seed(0)
    assert curve(True) == curve(True) != pytest.approx(curve(False), rel=1e-3)
    assert mg.random.uniform(()).item() == expected


@pytest.mark.parametrize("solver", ["adam", "sgd", "lbfgs"])
@pytest.mark.parametrize("y_dtype", ["float32", "float64", "int64"])
@pytest.mark.parametrize("x_dtype", ["float32", "float64"])
def test_dtypes_are_scikit_learns(x_dtype, y_dtype, solver):
    x, y = X.astype(x_dtype), (3 * X[:, 0]).astype(y_dtype)
    ours, theirs = (each.fit(x, y) for each in pair(MLPRegressor, solver=solver, batch_size=32, **EXACT))
    assert_same(ours, theirs, rtol=1e-7 if x_dtype == "float64" else 1e-4)
    assert ours.predict(x).dtype == theirs.predict(x).dtype


def test_a_small_signal_on_a_large_target_is_learned():
    x = np.random.default_rng(0).normal(size=(1000, 2))
    y = 5.4e6 + x[:, 0]
    line = MLPRegressor(hidden_layer_sizes=(), solver="sgd", alpha=0, max_iter=1500, tol=0, random_state=0)
    assert line.fit(x, y).score(x, y) > 0.999999


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_early_stopping_keeps_the_best_model_when_the_loss_diverges():
    settings = {"hidden_layer_sizes": (), "solver": "sgd", "learning_rate_init": 1e9, "batch_size": 16, "max_iter": 30}
    estimators = pair(MLPRegressor, early_stopping=True, **EXACT | settings)
    ours, theirs = (each.fit(X, X[:, 0]) for each in estimators)
    assert np.isnan(ours.validation_scores_[-1])
    np.testing.assert_allclose(ours.validation_scores_, theirs.validation_scores_, rtol=1e-6)
    np.testing.assert_allclose(ours.predict(X), theirs.predict(X))


def random_case(seed):
    """A kind of estimator, its settings, and the arguments of `fit`, with values of any size."""
    random = np.random.default_rng(seed)

    def one_of(*choices):
        return choices[random.integers(len(choices))]

    target = one_of(*TARGETS)
    kind, y = TARGETS[target]
    settings = {
        **EXACT,
        "hidden_layer_sizes": one_of((), 6),
        "solver": one_of("adam", "sgd", "lbfgs"),
        "activation": one_of("relu", "tanh"),
        "alpha": one_of(0, 1e-4, 1),
        "batch_size": one_of("auto", 16),
        "shuffle": one_of(True, True, False),
        "learning_rate": one_of("constant", "invscaling", "adaptive"),
        "learning_rate_init": one_of(1e-8, 1e-3, 1e-2),
        "early_stopping": one_of(False, False, True),
        "tol": one_of(0, 1e-12, 1e-2),
        "n_iter_no_change": 2,
        "max_iter": 6,
        "random_state": seed,
    }
    if target == "counts":
        return kind, settings | {"loss": "poisson"}, (X * one_of(1, 1e-30), y, one_of(None, WEIGHTS))
    if kind is MLPRegressor:
        y = one_of(y, y * 1e-20, y * 1e20, y + 5.4e6)
    x = one_of(X, X * 1e-30, X * 100, X + 1e3, np.asfortranarray(X))
    return kind, settings, (x, y, one_of(None, None, WEIGHTS, WEIGHTS * 1e-9))


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("seed", range(40))
def test_random_settings_and_sizes_give_scikit_learns_result(seed):
    kind, settings, arguments = random_case(seed)
    ours, theirs = pair(kind, **settings)
    try:
        theirs.fit(*arguments)
    except ValueError:
        with pytest.raises(ValueError, match="non-finite"):
            ours.fit(*arguments)
    else:
        # Such sizes magnify rounding, as in scikit-learn's log(1 - p), and it may decide the epoch at which they stop.
        assert ours.fit(*arguments).loss_ == pytest.approx(theirs.loss_, rel=1e-2, abs=0, nan_ok=True)
        assert abs(ours.n_iter_ - theirs.n_iter_) <= 1


def test_a_batch_with_no_weight_is_harmless():
    weights, y = np.arange(70) >= 32, X[:, 0]
    estimator = MLPRegressor(solver="sgd", momentum=0, batch_size=32, shuffle=False, **EXACT)
    expected = clone(estimator).fit(X[weights], y[weights]).predict(X)
    np.testing.assert_allclose(estimator.fit(X, y, sample_weight=weights).predict(X), expected)


def test_warnings_and_progress(capsys):
    with pytest.warns(ConvergenceWarning, match="Maximum iterations"), pytest.warns(UserWarning, match="clipped"):
        MLPRegressor(max_iter=2, batch_size=71, verbose=True).fit(X, X[:, 0])
    assert capsys.readouterr().out.count("Iteration") == 2
    with pytest.warns(ConvergenceWarning, match="lbfgs"):
        MLPRegressor(solver="lbfgs", **EXACT).fit(X, X[:, 0])
    with warnings.catch_warnings(action="error"):
        MLPRegressor(tol=1, **EXACT).fit(X, X[:, 0]).partial_fit(X, X[:, 0])


def test_ctrl_c_keeps_what_was_learned():
    class Interrupted(MLPRegressor):
        def _update_no_improvement_count(self, *arguments):
            if self.n_iter_ == 5:
                raise KeyboardInterrupt

    with pytest.warns(UserWarning, match="interrupted"):
        stopped = Interrupted(**EXACT).fit(X, X[:, 0])
    assert_same(stopped, MLPRegressor(**{**EXACT, "max_iter": 5}).fit(X, X[:, 0]))


@pytest.mark.parametrize(
    ("settings", "method", "message"),
    [
        ({"device": "abacus"}, "fit", "abacus"),
        ({"device": 0}, "fit", "'device' parameter"),
        ({"loss": "poisson"}, "fit", "targets of 0 or more"),
        ({"early_stopping": True}, "partial_fit", "does not support early_stopping"),
        ({"early_stopping": True, "validation_fraction": 0.01}, "fit", "validation set is too small"),
        ({"solver": "sgd", "learning_rate_init": 1e9}, "fit", "non-finite parameter weights"),
    ],
)
def test_errors_name_the_cause(settings, method, message):
    with pytest.raises(ValueError, match=message):
        getattr(MLPRegressor(**EXACT, **settings), method)(X, X[:, 0])


def test_threads_that_share_numpys_generator_stay_compiled():
    def losses(_):
        start.wait()
        return [MLPRegressor(hidden_layer_sizes=6, max_iter=12).fit(X, X[:, 0]).loss_ for _ in range(10)]

    start = threading.Barrier(3)
    with ThreadPoolExecutor(3) as pool:
        assert len({loss for found in pool.map(losses, range(3)) for loss in found}) == 30


def test_without_scikit_learn_the_error_says_how_to_install_it():
    script = "import sys; sys.modules['sklearn'] = None; import minigrad; minigrad.sklearn"
    assert (
        "pip install scikit-learn"
        in subprocess.run([sys.executable, "-c", script], capture_output=True).stderr.decode()
    )


DASK_SEARCH = """
import json
import joblib
from dask.distributed import Client
from sklearn.datasets import load_digits
from sklearn.model_selection import GridSearchCV
import minigrad as mg

def count_compiling():
    from minigrad.compiler.targets.cpu.plan import Plan
    Plan.made, compile = 0, Plan.__init__
    def counting(*arguments):
        Plan.made += 1
        compile(*arguments)
    Plan.__init__ = counting

def report():
    from minigrad.compiler.targets.cpu.plan import Plan
    return Plan.made, mg.get_num_threads()

if __name__ == "__main__":
    x, y = load_digits(return_X_y=True)
    grid = {"alpha": [0.0001, 0.1], "learning_rate_init": [0.001, 0.003, 0.01]}
    search = GridSearchCV(mg.sklearn.MLPClassifier(max_iter=30, random_state=0), grid, refit=False)
    count_compiling()
    alone = search.fit(x, y).cv_results_["mean_test_score"].tolist()
    with Client(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0") as client:
        client.run(count_compiling)
        with joblib.parallel_config(backend="dask"):
            shared = search.set_params(n_jobs=-1).fit(x, y).cv_results_["mean_test_score"].tolist()
        print(json.dumps([alone, shared, report()[0], list(client.run(report).values())]))
"""


def test_a_search_on_dask_compiles_once_in_each_worker_and_takes_a_core_each(tmp_path):
    (tmp_path / "search.py").write_text(DASK_SEARCH)
    environment = {name: value for name, value in os.environ.items() if name != "OMP_NUM_THREADS"}
    run = subprocess.run(
        [sys.executable, "search.py"], cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=200
    )
    assert run.returncode == 0, run.stderr
    alone, shared, programs, workers = json.loads(run.stdout)
    assert shared == alone
    assert programs == 1
    assert workers == [[programs, 1]] * 2

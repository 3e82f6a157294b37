"""`mg.sklearn` beside scikit-learn where compiling helps least: `partial_fit`, and wide sparse input. In float32."""

import pkgutil
import warnings
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from benchmarks.harness import Options, Timing, print_head, print_row, race, timed, verdict
from benchmarks.search import ESTIMATORS

GOALS = {"partial_fit": 2, "sparse adam": 1, "sparse lbfgs": 1}
BATCH = 32


def _partial_fit(estimator: Any) -> Callable[[], Any]:
    """One pass over the digits, a call for each batch."""
    from sklearn.datasets import load_digits

    x, y = load_digits(return_X_y=True)
    x = (x / 16).astype("float32")

    def run() -> None:
        for start in range(0, len(y), BATCH):
            estimator.partial_fit(x[start : start + BATCH], y[start : start + BATCH], classes=range(10))

    return run


def _sparse_fit(estimator: Any, solver: str) -> Callable[[], Any]:
    """Five iterations on 2,000 rows of 20,000 columns, of which a row fills about 40."""
    import numpy as np
    from scipy.sparse import random_array

    x = random_array((2000, 20_000), density=0.002, format="csr", dtype="float32", rng=0)
    y = x @ np.random.default_rng(0).normal(size=x.shape[1]) > 0
    return lambda: estimator.set_params(hidden_layer_sizes=(32,), solver=solver, max_iter=5).fit(x, y)


def measure(library: str, workload: str, device: str) -> Timing:
    """The result is the last loss."""
    from sklearn.exceptions import ConvergenceWarning

    warnings.simplefilter("ignore", ConvergenceWarning)
    settings = {"device": device} if library == "minigrad" else {}
    estimator = pkgutil.resolve_name(ESTIMATORS[library])(random_state=0, **settings)
    run = _partial_fit(estimator) if workload == "partial_fit" else _sparse_fit(estimator, workload.split()[1])
    return replace(timed(run), result=float(estimator.loss_))


def estimators(options: Options) -> None:
    columns = [f"{library} {what}" for what in ("s", "loss") for library in ESTIMATORS]
    print_head("MLPClassifier on small batches and on sparse input", ["workload", *columns, "ratio", "goal"])
    for workload in options.chosen(*GOALS):
        result = race({name: ("benchmarks.estimators:measure", name, workload, options.device) for name in ESTIMATORS})
        ours, theirs = result.timings.values()
        print_row(workload, ours.best, theirs.best, ours.result, theirs.result, *verdict(result.ratio, GOALS[workload]))

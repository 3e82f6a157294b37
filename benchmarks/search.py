"""A cross-validated search with `mg.sklearn.MLPClassifier` and with scikit-learn's own."""

import itertools
import pkgutil
import warnings

from benchmarks.harness import REPEATS, Options, isolated, print_head, print_row, stopwatch, verdict

ESTIMATORS = {"minigrad": "minigrad.sklearn:MLPClassifier", "scikit-learn": "sklearn.neural_network:MLPClassifier"}
GOALS = {"digits": 5, "iris": 1}
DTYPES = ("float32", "float64")  # both libraries compute in the dtype of the data
GRID = {"learning_rate_init": [0.001, 0.01], "alpha": [0.0001, 0.01], "hidden_layer_sizes": [(50,), (100,), (64, 32)]}


def measure(library: str, data: str, dtype: str, device: str) -> tuple[float, float]:
    """The seconds of a search, with the import of the estimator and all compiling, and its best score."""
    from sklearn import datasets
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.model_selection import GridSearchCV
    from sklearn.preprocessing import scale

    warnings.simplefilter("ignore", ConvergenceWarning)
    x, y = getattr(datasets, f"load_{data}")(return_X_y=True)
    settings = {"device": device} if library == "minigrad" else {}

    def run() -> float:
        estimator = pkgutil.resolve_name(ESTIMATORS[library])(random_state=0, **settings)
        return GridSearchCV(estimator, GRID, cv=5, error_score="raise").fit(scale(x).astype(dtype), y).best_score_

    return stopwatch(run)


def search(options: Options) -> None:
    columns = [f"{library} {what}" for what in ("s", "accuracy") for library in ESTIMATORS]
    print_head(
        "A search of 12 settings by 5 folds, in a fresh process", ["data", "dtype of both", *columns, "ratio", "goal"]
    )
    for data, dtype in itertools.product(options.chosen(*GOALS), DTYPES):
        (ours, our_score), (theirs, their_score) = (
            min(isolated("benchmarks.search:measure", library, data, dtype, options.device) for _ in range(REPEATS))
            for library in ESTIMATORS
        )
        print_row(data, dtype, ours, theirs, our_score, their_score, *verdict(theirs / ours, GOALS[data]))

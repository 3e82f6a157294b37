"""Subclasses that replace the solvers. Converting input, refusing it and predicting stay scikit-learn's own."""

import inspect
from collections.abc import Callable
from typing import Any, ClassVar

from sklearn import neural_network
from sklearn.neural_network._multilayer_perceptron import BaseMultilayerPerceptron

from minigrad.sklearn.clean_batch import clean_batch
from minigrad.sklearn.descent import Descent
from minigrad.sklearn.full_batch import FullBatch
from minigrad.sklearn.samples import Samples, is_too_sparse


def _init_with_device(base: Any) -> Callable[..., None]:
    """The constructor of `base` with one more parameter. scikit-learn finds the parameters in its signature."""

    def __init__(self: Any, *args: Any, device: str = "cpu", **parameters: Any) -> None:
        base.__init__(self, *args, **parameters)
        self.device = device

    given, device = inspect.signature(base.__init__), inspect.signature(__init__).parameters["device"]
    vars(__init__)["__signature__"] = given.replace(parameters=[*given.parameters.values(), device])
    return __init__


class _Solvers(BaseMultilayerPerceptron):
    """The methods through which scikit-learn's `fit` and `partial_fit` train. They also pass it arrays to work in."""

    def _validate_input(self, x: Any, y: Any, incremental: bool, reset: bool) -> tuple[Any, Any]:
        batch = clean_batch(self, x, y) if incremental and not reset else None
        return batch or super()._validate_input(x, y, incremental, reset)

    def _fit_stochastic(self, x: Any, y: Any, sample_weight: Any, *others: Any) -> None:
        if is_too_sparse(x):
            super()._fit_stochastic(x, y, sample_weight, *others)
        else:
            Descent(self, x, y, sample_weight, incremental=others[-1]).run()

    def _fit_lbfgs(self, x: Any, y: Any, sample_weight: Any, *others: Any) -> None:
        """The search stays scikit-learn's, which hands `x` on to `_backprop` untouched."""
        if not is_too_sparse(x):
            x = FullBatch(self, Samples(self, x, y, sample_weight))
        super()._fit_lbfgs(x, y, sample_weight, *others)

    def _backprop(self, x: Any, *others: Any) -> tuple[float, list[Any], list[Any]]:
        if not isinstance(x, FullBatch):
            return super()._backprop(x, *others)
        loss, gradient = x.loss_and_gradient(self)
        return loss, [gradient], []  # the search joins the two lists into one vector


class MLPClassifier(_Solvers, neural_network.MLPClassifier):
    """`sklearn.neural_network.MLPClassifier`, with its parameters and attributes, trained by minigrad on `device`.

    It lowers the log loss plus `alpha / 2 * sum(coefs ** 2) / rows`, on `X` of shape (rows, features), with `y` of
    shape (rows,), or (rows, labels) for several labels at once.

    >>> x, y = [[0.0], [1.0], [2.0], [3.0]], ["low", "low", "high", "high"]
    >>> mg.sklearn.MLPClassifier(learning_rate_init=0.1, random_state=0).fit(x, y).predict([[0.5], [2.5]]).tolist()
    ['low', 'high']
    """

    __init__ = _init_with_device(neural_network.MLPClassifier)
    _parameter_constraints: ClassVar = {**neural_network.MLPClassifier._parameter_constraints, "device": [str]}


class MLPRegressor(_Solvers, neural_network.MLPRegressor):
    """`sklearn.neural_network.MLPRegressor`, with its parameters and attributes, trained by minigrad on `device`.

    It lowers half the squared error, or half the Poisson deviance, plus `alpha / 2 * sum(coefs ** 2) / rows`, on `X` of
    shape (rows, features), with `y` of shape (rows,) or (rows, outputs).

    >>> line = mg.sklearn.MLPRegressor(hidden_layer_sizes=(), solver="lbfgs").fit([[0.0], [1.0], [2.0]], [1, 3, 5])
    >>> line.predict([[3.0]]).round(2)
    array([7.])
    """

    __init__ = _init_with_device(neural_network.MLPRegressor)
    _parameter_constraints: ClassVar = {**neural_network.MLPRegressor._parameter_constraints, "device": [str]}

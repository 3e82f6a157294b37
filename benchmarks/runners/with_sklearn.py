"""scikit-learn's perceptrons. They draw their own Glorot weights, and take only stacks of Dense layers."""

import warnings

from sklearn.exceptions import ConvergenceWarning
from sklearn.neural_network import MLPClassifier, MLPRegressor

from benchmarks.runners import Train
from benchmarks.workloads import Workload


def fit(workload: Workload, device: str) -> Train:
    warnings.simplefilter("ignore", ConvergenceWarning)
    x, y = workload.data()
    regression = workload.loss == "mse"
    model = (MLPRegressor if regression else MLPClassifier)(
        hidden_layer_sizes=[layer.arguments[1] for layer in workload.layers[:-1]],
        activation=workload.layers[0].activation.replace("sigmoid", "logistic"),
        solver=workload.optimizer.lower(),
        momentum=0,
        alpha=0,
        batch_size=workload.batch,
        learning_rate_init=workload.lr,
        max_iter=workload.epochs,
        n_iter_no_change=workload.epochs,
        random_state=0,
    )
    scale = 2 if regression else 1  # it reports half the squared error
    return lambda: [scale * loss for loss in model.fit(x, y.squeeze()).loss_curve_]

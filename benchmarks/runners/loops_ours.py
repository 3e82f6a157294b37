"""minigrad on the models with loops."""

import minigrad as mg
from benchmarks.loops import GATES, LoopWorkload, cell, rates, runge_kutta
from benchmarks.runners import Train


class Model(mg.nn.Module):
    def __init__(self, workload: LoopWorkload) -> None:
        super().__init__()
        self.kind, self.times = workload.kind, workload.times
        self.weights = [mg.nn.Parameter(array) for array in workload.weights()]

    def forward(self, x: mg.Tensor) -> mg.Tensor:
        if self.kind not in GATES:
            f = rates(mg, self.kind, self.weights)
            return mg.scan(lambda y, _: (runge_kutta(f, y),) * 2, x, length=self.times)[1].transpose(1, 0, 2)
        wx, bx, wh, bh, w, b = self.weights

        def step(state: tuple, x: mg.Tensor) -> tuple:
            return cell(mg, self.kind, state, x @ wx + bx, state[0] @ wh + bh), None

        zeros = mg.zeros((len(x), len(wh)), device=x.device)
        state, _ = mg.scan(step, (zeros,) * (GATES[self.kind] - 2), x.transpose(1, 0, 2))
        return state[0] @ w + b


def fit(workload: LoopWorkload, device: str) -> Train:
    mg.seed(0)
    model = Model(workload).to(device)
    x, y = (mg.tensor(array, device=device) for array in workload.data())
    optimizer = mg.optim.Adam(model.parameters(), lr=workload.lr)
    settings = {"loss": mg.losses.mse, "optimizer": optimizer, "epochs": workload.epochs, "batch_size": workload.batch}
    return lambda: mg.fit(model, x, y, verbose=False, **settings)["loss"]

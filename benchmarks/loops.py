"""Models with a loop inside. minigrad and JAX run a cell that a user wrote; PyTorch runs its built-in layers."""

from dataclasses import dataclass, replace

import numpy as np

from benchmarks.harness import Options, print_head, print_row
from benchmarks.training import compare, measure

TIME_STEP = 0.05
GATES = {"gru": 3, "lstm": 4}


@dataclass(frozen=True)
class LoopWorkload:
    """Each is trained on the mean squared error, by Adam."""

    name: str
    kind: str
    inputs: int
    hidden: int
    times: int
    batch: int
    rows: int
    epochs: int
    lr: float = 0.003

    @property
    def steps(self) -> int:
        return self.rows // self.batch * self.epochs

    def data(self) -> tuple[np.ndarray, np.ndarray]:
        """Series and a number for each; or starting points, and the orbits of (rows, times, inputs) from them."""
        generator = np.random.default_rng(0)
        if self.kind in GATES:
            x = generator.normal(size=(self.rows, self.times, self.inputs))
            return x.astype("float32"), x[:, -5:].mean(axis=1).sum(axis=1, keepdims=True).astype("float32")
        x = y = generator.uniform(0.7, 1.5, (self.rows, self.inputs))
        orbit = []
        for _ in range(self.times):
            orbit.append(y := runge_kutta(lambda y: y * (1 - np.roll(y, 1, 1)) * (-1) ** np.arange(self.inputs), y))
        return x.astype("float32"), np.stack(orbit, axis=1).astype("float32")

    def weights(self) -> list[np.ndarray]:
        """Pairs of a weight and a bias; or the four constants of predators and prey."""
        if self.kind == "predators":
            return [np.array([0.9, 1.1, 0.9, 1.1], "float32")]
        inputs, hidden, generator = self.inputs, self.hidden, np.random.default_rng(1)
        shapes = [(inputs, hidden), (hidden, hidden), (hidden, inputs)]
        if self.kind in GATES:
            shapes = [(inputs, GATES[self.kind] * hidden), (hidden, GATES[self.kind] * hidden), (hidden, 1)]
        sizes = [size for shape in shapes for size in (shape, shape[1])]
        return [generator.uniform(-(hidden**-0.5), hidden**-0.5, size).astype("float32") for size in sizes]


def runge_kutta(f, y):
    """One step, in any library."""
    a = f(y)
    b = f(y + TIME_STEP / 2 * a)
    c = f(y + TIME_STEP / 2 * b)
    return y + TIME_STEP / 6 * (a + 2 * b + 2 * c + f(y + TIME_STEP * c))


def rates(xp, kind: str, weights: list):
    """The right side of an equation. `xp` is the library."""

    def predators(y):
        (p,), prey, hunters = weights, y[:, 0], y[:, 1]
        return xp.stack([p[0] * prey - p[1] * prey * hunters, p[2] * prey * hunters - p[3] * hunters], 1)

    def network(y):
        w1, b1, w2, b2, w3, b3 = weights
        return xp.tanh(xp.tanh(y @ w1 + b1) @ w2 + b2) @ w3 + b3

    return predators if kind == "predators" else network


def cell(xp, kind: str, state: tuple, a, b) -> tuple:
    """The next state, by PyTorch's formulas. `a` is computed from the input, and `b` from the hidden state."""
    size = state[0].shape[1]

    def part(x, number):
        return x[:, number * size : (number + 1) * size]

    if kind == "gru":
        reset, update = (xp.sigmoid(part(a, i) + part(b, i)) for i in range(2))
        new = xp.tanh(part(a, 2) + reset * part(b, 2))
        return ((1 - update) * new + update * state[0],)
    gates = a + b
    memory = xp.sigmoid(part(gates, 1)) * state[1] + xp.sigmoid(part(gates, 0)) * xp.tanh(part(gates, 2))
    return xp.sigmoid(part(gates, 3)) * xp.tanh(memory), memory


GOALS = {
    LoopWorkload("gru", "gru", 1, 32, 100, batch=32, rows=640, epochs=4): 3,
    LoopWorkload("lstm", "lstm", 8, 64, 50, batch=32, rows=640, epochs=4): 2,
    LoopWorkload("predators", "predators", 2, 0, 200, batch=1, rows=1, epochs=1000): 20,
    LoopWorkload("neural-ode", "ode", 2, 32, 25, batch=32, rows=32, epochs=100): 5,
    LoopWorkload("odd-gru", "gru", 3, 23, 77, batch=27, rows=540, epochs=4): 3,
    LoopWorkload("odd-lstm", "lstm", 5, 51, 43, batch=37, rows=740, epochs=4): 2,
    LoopWorkload("odd-predators", "predators", 2, 0, 131, batch=5, rows=5, epochs=1000): 20,
    LoopWorkload("odd-ode", "ode", 3, 27, 19, batch=21, rows=21, epochs=100): 5,
}
NAMES = [workload.name for workload in GOALS]


def loops(options: Options) -> None:
    goals = {workload: goal for workload, goal in GOALS.items() if options.chosen(workload.name)}
    compare("Models with loops", "mg.scan", ["lax.scan", "PyTorch RNN"], goals, options.device)
    columns = ["", "times", "µs a step", "compile s", "peak MiB", "carries MiB"]
    print_head("The same models at ten times the length", columns)
    for workload in (each for each in goals if not each.name.startswith("odd")):  # odd-ode's orbit would overflow
        for scaled in (workload, replace(workload, times=10 * workload.times)):
            timing = measure("mg.scan", scaled, options.device)
            width = {"gru": 1, "lstm": 2}.get(scaled.kind, 0) * scaled.hidden or scaled.inputs
            carries = 4 * width * scaled.batch * scaled.times / 2**20
            cells = timing.best / scaled.steps * 1e6, timing.compiling, timing.peak, carries
            print_row(scaled.name, str(scaled.times), *cells)

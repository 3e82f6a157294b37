"""The workloads of `loops`, fitted with what is built in: `GRU` and `LSTM`, and `odeint` beside Diffrax."""

from dataclasses import replace

import numpy as np

from benchmarks.harness import Options, Timing, call_named, print_head, print_row, race, timed, verdict
from benchmarks.loops import GATES, GOALS, TIME_STEP, LoopWorkload, rates
from benchmarks.runners import Train
from benchmarks.training import TIME_TRAINING, describe_losses

ADAPTIVE_GOAL = 5
TOLERANCES = {"rtol": 1e-6, "atol": 1e-8}
DIFFRAX_STEPS = 128  # it is quickest with a low limit, and with a checkpoint for each step


def times_of(workload: LoopWorkload) -> np.ndarray:
    return TIME_STEP * np.arange(workload.times + 1)


def ours(workload: LoopWorkload, device: str) -> Train:
    import minigrad as mg

    class Equation(mg.nn.Module):
        def __init__(self) -> None:
            self.weights = [mg.nn.Parameter(array) for array in workload.weights()]

        def forward(self, x: mg.Tensor) -> mg.Tensor:
            f = rates(mg, workload.kind, self.weights)
            return mg.odeint(lambda t, y: f(y), x, times, **TOLERANCES)[1:].transpose(1, 0, 2)

    mg.seed(0)
    model, times = Equation(), times_of(workload)
    if workload.kind in GATES:
        layer = getattr(mg.nn, workload.kind.upper())(workload.inputs, workload.hidden, last=True)
        model = mg.nn.Sequential(layer, head := mg.nn.Dense(workload.hidden, 1))
        *inner, weight, bias = workload.weights()
        for parameter, array in zip(layer.parameters(), [*inner[::2], *inner[1::2]], strict=True):
            parameter.assign(array.T)
        head.weight.assign(weight)
        head.bias.assign(bias)
    x, y = (mg.tensor(array, device=device) for array in workload.data())
    optimizer = mg.optim.Adam(model.to(device).parameters(), lr=workload.lr)
    settings = {"loss": mg.losses.mse, "optimizer": optimizer, "epochs": workload.epochs, "batch_size": workload.batch}
    return lambda: mg.fit(model, x, y, verbose=False, **settings)["loss"]


def with_diffrax(workload: LoopWorkload, device: str) -> Train:
    """The whole run in one `lax.scan`. Each of these workloads has one batch, so there is nothing to shuffle."""
    import diffrax
    import jax
    import optax

    from benchmarks.runners.loops_jax import OPS

    jax.config.update("jax_platforms", "cuda" if device == "gpu" else "cpu")
    optimizer, times, (x, y) = optax.adam(workload.lr), times_of(workload), workload.data()
    options = {
        "saveat": diffrax.SaveAt(ts=times[1:]),
        "stepsize_controller": diffrax.PIDController(**TOLERANCES),
        "adjoint": diffrax.RecursiveCheckpointAdjoint(DIFFRAX_STEPS),
        "max_steps": DIFFRAX_STEPS,
    }

    def loss_of(weights):
        term = diffrax.ODETerm(lambda t, y, weights: rates(OPS, workload.kind, weights)(y))
        solution = diffrax.diffeqsolve(term, diffrax.Dopri5(), 0, times[-1], None, x, weights, **options)
        return ((solution.ys.transpose(1, 0, 2) - y) ** 2).mean()

    def step(state, _):
        weights, moments = state
        loss, grads = jax.value_and_grad(loss_of)(weights)
        updates, moments = optimizer.update(grads, moments)
        return (optax.apply_updates(weights, updates), moments), loss

    run = jax.jit(lambda weights: jax.lax.scan(step, (weights, optimizer.init(weights)), length=workload.steps)[1])
    return lambda: np.asarray(run(workload.weights()))


def time_fit(runner: str, workload: LoopWorkload, device: str) -> Timing:
    timing = timed(call_named(f"benchmarks.built_in_loops:{runner}", workload, device))
    return replace(timing, result=np.array(timing.result))


def built_in_loops(options: Options) -> None:
    columns = ["", "minigrad", "fastest peer", "its time", "ratio", "goal", "compile s (the peer's)", "losses"]
    print_head("Recurrent layers and the adaptive solver, in microseconds a step", columns)
    for workload, goal in GOALS.items():
        if not options.chosen(workload.name):
            continue
        job, time_fit = (workload, options.device), "benchmarks.built_in_loops:time_fit"
        if workload.kind in GATES:
            peers = {peer: (TIME_TRAINING, peer, *job) for peer in ("lax.scan", "PyTorch RNN")}
        else:
            goal, peers = ADAPTIVE_GOAL, {"Diffrax": (time_fit, "with_diffrax", *job)}
        result = race({"minigrad": (time_fit, "ours", *job), **peers})
        own, name = result.own, result.fastest_peer
        peer = result.timings[name]
        print_row(
            workload.name,
            own.best / workload.steps * 1e6,
            name,
            peer.best / workload.steps * 1e6,
            *verdict(result.ratio, goal),
            f"{own.compiling:.2f} ({peer.compiling:.2f})",
            describe_losses({"minigrad": own.result, name: peer.result}),
        )

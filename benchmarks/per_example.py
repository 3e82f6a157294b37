"""A gradient for each example, `jit(vmap(grad(loss)))`, beside the same in JAX. In float32."""

import itertools
from collections.abc import Callable
from typing import Any

from benchmarks.harness import Options, isolated, print_head, print_row, stopwatch, verdict

GOAL = 3
ROUNDS, CALLS = 30, 100
#: The number of examples, and the widths of a tanh network from its inputs to its classes.
NETWORKS = [(37, (4, 11, 3)), (150, (7, 19, 13, 5)), (101, (23, 45, 7)), (67, (61, 33, 17, 10)), (500, (9, 27, 27, 3))]


def _data(rows: int, widths: tuple[int, ...]) -> tuple[list[Any], Any, Any]:
    """Each layer's weights and bias, the examples, and their labels."""
    import numpy as np

    rng = np.random.default_rng(0)
    layers = [
        (rng.normal(0, inputs**-0.5, (inputs, outputs)).astype("float32"), np.zeros(outputs, "float32"))
        for inputs, outputs in itertools.pairwise(widths)
    ]
    return layers, rng.normal(size=(rows, widths[0])).astype("float32"), rng.integers(widths[-1], size=rows)


def _loss(tanh: Callable[..., Any], log_softmax: Callable[..., Any]) -> Callable[..., Any]:
    def loss(layers: list[Any], x: Any, label: Any) -> Any:
        for weights, bias in layers[:-1]:
            x = tanh(x @ weights + bias)
        weights, bias = layers[-1]
        return -log_softmax(x @ weights + bias)[label]

    return loss


def _ours(layers: list[Any], x: Any, labels: Any, device: str) -> Callable[[], Any]:
    import minigrad as mg

    gradients = mg.jit(mg.vmap(mg.grad(_loss(mg.tanh, mg.log_softmax)), in_axes=(None, 0, 0)))
    layers = [tuple(mg.tensor(array, device=device) for array in layer) for layer in layers]
    x, labels = mg.tensor(x, device=device), mg.tensor(labels, device=device)
    return lambda: gradients(layers, x, labels)


def _with_jax(layers: list[Any], x: Any, labels: Any, device: str) -> Callable[[], Any]:
    import jax

    jax.config.update("jax_cpu_enable_async_dispatch", False)  # for calls this short, that is quicker
    gradients = jax.jit(jax.vmap(jax.grad(_loss(jax.numpy.tanh, jax.nn.log_softmax)), in_axes=(None, 0, 0)))
    arguments = jax.device_put((layers, x, labels), jax.devices(device)[0])
    return lambda: gradients(*arguments)


def measure(library: str, rows: int, widths: tuple[int, ...], device: str) -> tuple[float, float, float]:
    """The microseconds of a call, the seconds of compiling, and the sum of squares of all gradients."""
    import numpy as np

    call = {"minigrad": _ours, "JAX": _with_jax}[library](*_data(rows, widths), device)

    def calls() -> list[Any]:
        for _ in range(CALLS - 1):
            call()
        return [np.asarray(grad) for layer in call() for grad in layer]

    compiling, _ = stopwatch(call)
    best = min(stopwatch(calls)[0] for _ in range(ROUNDS))
    return best / CALLS * 1e6, compiling, sum(float(np.square(grad).sum()) for grad in calls())


def per_example(options: Options) -> None:
    columns = [f"{library} {what}" for what in ("µs", "compile s") for library in ("minigrad", "JAX")]
    print_head("Per-example gradients", ["examples", "widths", *columns, "ratio", "goal"])
    for rows, widths in NETWORKS:
        (ours, our_compiling, our_total), (theirs, their_compiling, their_total) = (
            isolated("benchmarks.per_example:measure", library, rows, widths, options.device)
            for library in ("minigrad", "JAX")
        )
        if abs(difference := our_total / their_total - 1) > 1e-3:
            raise ValueError(f"the gradients differ from JAX's by {difference:.1%}")
        name = "-".join(map(str, widths))
        print_row(str(rows), name, ours, theirs, our_compiling, their_compiling, *verdict(theirs / ours, GOAL))


if __name__ == "__main__":
    per_example(Options())

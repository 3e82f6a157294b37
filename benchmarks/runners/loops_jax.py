"""JAX on the models with loops: the whole run in one `lax.scan`, and the input's products before the inner loop."""

from types import SimpleNamespace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import lax

from benchmarks.loops import GATES, LoopWorkload, cell, rates, runge_kutta
from benchmarks.runners import Train

OPS = SimpleNamespace(stack=jnp.stack, tanh=jnp.tanh, sigmoid=jax.nn.sigmoid)


def forward(workload: LoopWorkload, weights: list, x: jax.Array) -> jax.Array:
    if workload.kind not in GATES:
        f = rates(OPS, workload.kind, weights)
        return lax.scan(lambda y, _: (runge_kutta(f, y),) * 2, x, length=workload.times)[1].transpose(1, 0, 2)
    wx, bx, wh, bh, w, b = weights

    def step(state: tuple, a: jax.Array) -> tuple:
        return cell(OPS, workload.kind, state, a, state[0] @ wh + bh), None

    zeros = jnp.zeros((len(x), len(wh)))
    state, _ = lax.scan(step, (zeros,) * (GATES[workload.kind] - 2), x.transpose(1, 0, 2) @ wx + bx)
    return state[0] @ w + b


def scan(workload: LoopWorkload, device: str) -> Train:
    jax.config.update("jax_platforms", "cuda" if device == "gpu" else "cpu")
    jax.config.update("jax_default_matmul_precision", "highest")  # no TF32, as in minigrad
    optimizer, generator = optax.adam(workload.lr), np.random.default_rng(0)
    x, y = map(jnp.asarray, workload.data())
    weights = list(map(jnp.asarray, workload.weights()))

    @jax.jit
    def run(state: Any, x: jax.Array, y: jax.Array, order: jax.Array) -> tuple[Any, jax.Array]:
        def step(state: Any, rows: jax.Array) -> tuple[Any, jax.Array]:
            weights, moments = state
            loss, grads = jax.value_and_grad(lambda w: ((forward(workload, w, x[rows]) - y[rows]) ** 2).mean())(weights)
            updates, moments = optimizer.update(grads, moments)
            return (optax.apply_updates(weights, updates), moments), loss

        return lax.scan(step, state, order)

    def train() -> np.ndarray:
        order = generator.permuted(np.tile(np.arange(workload.rows), (workload.epochs, 1)), axis=1)
        return np.asarray(run((weights, optimizer.init(weights)), x, y, order.reshape(-1, workload.batch))[1])

    return train

"""JAX with Optax: the whole run in one `lax.scan`, or a Python loop around a jitted step."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import lax

from benchmarks.loops import cell
from benchmarks.runners import Train
from benchmarks.runners.loops_jax import OPS
from benchmarks.workloads import DAMPING, Layer, Workload

ACTIVATIONS = {None: lambda x: x, "gelu": partial(jax.nn.gelu, approximate=False)}
LOSSES = {
    "cross_entropy": optax.softmax_cross_entropy_with_integer_labels,
    "next_token": optax.softmax_cross_entropy_with_integer_labels,
    "binary_cross_entropy": optax.sigmoid_binary_cross_entropy,
    "mse": optax.squared_error,
    "huber": optax.huber_loss,
}
OPTIMIZERS = {
    "SGD": optax.sgd,
    "momentum": partial(optax.sgd, momentum=0.9),
    "Adam": optax.adam,
    "AdamW": partial(optax.adamw, weight_decay=0.01),
    "RMSprop": partial(optax.rmsprop, decay=0.99, eps_in_sqrt=False),
}


def block(weights: list, x: jax.Array, heads: int) -> jax.Array:
    scale, shift, in_weight, in_bias, out_weight, out_bias, mix_scale, mix_shift, up, up_bias, down, down_bias = weights
    projected = (jax.nn.standardize(x) * scale + shift) @ in_weight.T + in_bias
    queries, keys, values = (part.reshape(*x.shape[:2], heads, -1) for part in jnp.split(projected, 3, -1))
    x += jax.nn.dot_product_attention(queries, keys, values, is_causal=True).reshape(x.shape) @ out_weight.T + out_bias
    return x + ACTIVATIONS["gelu"]((jax.nn.standardize(x) * mix_scale + mix_shift) @ up + up_bias) @ down + down_bias


def last_state(weights: list, x: jax.Array) -> jax.Array:
    """Of a GRU, with the input's products before the loop."""
    from_input, from_hidden, input_bias, hidden_bias = weights

    def step(state: tuple, a: jax.Array) -> tuple:
        return cell(OPS, "gru", state, a, state[0] @ from_hidden.T + hidden_bias), None

    zeros = jnp.zeros((len(x), from_hidden.shape[1]))
    return lax.scan(step, (zeros,), x.transpose(1, 0, 2) @ from_input.T + input_bias)[0][0]


def apply_layer(layer: Layer, weights: list, x: jax.Array, key: Any, by_patches: bool) -> jax.Array:
    match layer.kind, layer.arguments:
        case "Dense", _:
            return x @ weights[0] + weights[1]
        case "Conv2d", (_, outputs, size, 1, padding) if by_patches:
            x = jnp.pad(x, [(0, 0), (padding, padding), (padding, padding), (0, 0)])
            height, width = x.shape[1] - size + 1, x.shape[2] - size + 1
            patches = [x[:, i : i + height, j : j + width] for i in range(size) for j in range(size)]
            return jnp.concat(patches, axis=3) @ weights[0].transpose(2, 3, 1, 0).reshape(-1, outputs) + weights[1]
        case "Conv2d", (_, _, _, stride, padding):
            settings = {"dimension_numbers": ("NHWC", "OIHW", "NHWC"), "padding": [(padding, padding)] * 2}
            return lax.conv_general_dilated(x, weights[0], (stride, stride), **settings) + weights[1]
        case "MaxPool2d", (size,):
            rows, height, width, channels = x.shape
            x = x[:, : height // size * size, : width // size * size]
            return x.reshape(rows, height // size, size, width // size, size, channels).max(axis=(2, 4))
        case "BatchNorm" | "LayerNorm", _:  # keeping no running statistics is in JAX's favour
            axes = tuple(range(x.ndim - 1)) if layer.kind == "BatchNorm" else -1
            return jax.nn.standardize(x, axis=axes) * weights[0] + weights[1]
        case "Ratings", _:
            return (weights[0][x[:, 0]] * weights[1][x[:, 1]]).sum(1, keepdims=True)
        case "Positions", _:
            return x + weights[0]
        case "Block", (_, heads):
            return block(weights, x, heads)
        case "GRU", _:
            return last_state(weights, x)
        case "Dropout", (p,):
            return jnp.where(jax.random.bernoulli(key, p, x.shape), 0, x / (1 - p))
        case "Embedding", _:
            return weights[0][x]
        case "Flatten", _:
            return (jnp.moveaxis(x, 3, 1) if x.ndim == 4 else x).reshape(len(x), -1)
    raise ValueError(f"no JAX form of {layer}")


def forward(layers: tuple[Layer, ...], weights: list, x: jax.Array, key: Any, by_patches: bool) -> jax.Array:
    x = jnp.moveaxis(x, 1, 3) if x.ndim == 4 else x  # XLA's convolutions want channels last
    for place, layer in enumerate(layers):
        x = apply_layer(layer, weights[place], x, key if key is None else jax.random.fold_in(key, place), by_patches)
        x = (ACTIVATIONS.get(layer.activation) or getattr(jax.nn, layer.activation))(x)
    return x


def physics_loss(model: Callable, t: jax.Array, force: jax.Array) -> jax.Array:
    """The oscillator's loss. Forward mode suits a function of one input."""

    def motion(t: jax.Array) -> tuple[jax.Array, jax.Array]:
        return jax.jvp(model, (t,), (jnp.ones_like(t),))

    (position, velocity), (_, acceleration) = jax.jvp(motion, (t,), (jnp.ones_like(t),))
    equation = optax.squared_error(acceleration + 2 * DAMPING * velocity + position, force).mean()
    position, velocity = motion(jnp.zeros((1, 1)))
    return equation + ((position - 1) ** 2 + velocity**2).sum()


def build(workload: Workload, device: str, by_patches: bool = False) -> tuple[Callable, Any]:
    """A step from `(state, xb, yb)` to `(state, loss)`, and the first state."""
    jax.config.update("jax_platforms", "cuda" if device == "gpu" else "cpu")
    jax.config.update("jax_enable_x64", workload.dtype == "float64")
    jax.config.update("jax_default_matmul_precision", "highest")  # no TF32, as in minigrad
    optimizer = OPTIMIZERS[workload.optimizer](workload.lr)

    def objective(weights: list, xb: jax.Array, yb: jax.Array, key: Any) -> jax.Array:
        model = partial(forward, workload.layers, weights, key=key, by_patches=by_patches)
        return (
            physics_loss(model, xb, yb) if workload.loss == "physics" else LOSSES[workload.loss](model(xb), yb).mean()
        )

    def step(state: Any, xb: jax.Array, yb: jax.Array) -> tuple[Any, jax.Array]:
        weights, moments, key = state
        loss, grads = jax.value_and_grad(objective)(weights, xb, yb, key)
        updates, moments = optimizer.update(grads, moments, weights)
        return (optax.apply_updates(weights, updates), moments, key if key is None else jax.random.split(key)[0]), loss

    weights = jax.tree.map(jnp.asarray, workload.weights())
    draws = any(layer.kind == "Dropout" for layer in workload.layers)
    return step, (weights, optimizer.init(weights), jax.random.key(0) if draws else None)


def scan(workload: Workload, device: str) -> Train:
    # Inside a loop, XLA's CPU convolution is many times slower than a product of patches.
    step, state = build(workload, device, by_patches=device == "cpu")
    x, y = map(jnp.asarray, workload.data())

    @jax.jit
    def run(state: Any, x: jax.Array, y: jax.Array, order: jax.Array) -> tuple[Any, jax.Array]:
        return lax.scan(lambda state, rows: step(state, x[rows], y[rows]), state, order)

    generator = np.random.default_rng(0)

    def train() -> np.ndarray:
        # NumPy shuffles several times faster than `jax.random.permutation`, which sorts.
        order = generator.permuted(np.tile(np.arange(workload.rows), (workload.epochs, 1)), axis=1)
        return np.asarray(run(state, x, y, order.reshape(-1, workload.batch))[1])

    return train


def jit_loop(workload: Workload, device: str) -> Train:
    jax.config.update("jax_cpu_enable_async_dispatch", False)  # handing a small step to a thread costs more than it
    step, state = build(workload, device)
    step = jax.jit(step, donate_argnums=0)
    x, y = workload.data()
    y = y.astype(jax.dtypes.canonicalize_dtype(y.dtype))
    generator = np.random.default_rng(0)

    def train() -> list[jax.Array]:
        nonlocal state
        losses = []
        for _ in range(workload.epochs):
            order = generator.permutation(workload.rows).reshape(-1, workload.batch)
            for xb, yb in zip(x[order], y[order], strict=True):
                state, loss = step(state, xb, yb)
                losses.append(loss)
        jax.block_until_ready(state)
        return losses

    return train

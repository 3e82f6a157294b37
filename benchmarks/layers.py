"""Single layers beside JAX and PyTorch: a value, and the gradients of the weights and the input."""

import functools
import timeit
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from benchmarks.harness import REPEATS, Options, call_named, isolated, print_head, print_row, stopwatch, verdict
from benchmarks.loops import cell

SECONDS = 0.05  # of each timed run of calls


class Case(NamedTuple):
    kind: str  #: the name of a class in `mg.nn`
    arguments: tuple
    shape: tuple[int, ...]
    options: dict[str, Any] = {}  # noqa: RUF012

    def __str__(self) -> str:
        settings = [*map(str, self.arguments), *(f"{name}={value}" for name, value in self.options.items())]
        return f"{self.kind}({', '.join(settings)}) on {self.shape}"

    def build(self) -> tuple[Any, np.ndarray]:
        """minigrad's layer, from which the peers take their weights and settings, and an input."""
        import minigrad as mg

        mg.seed(0)
        return getattr(mg.nn, self.kind)(*self.arguments, **self.options), mg.random.normal(self.shape).numpy()


CASES = [
    Case("Conv1d", (3, 8, 5), (16, 3, 50)),
    Case("Conv1d", (32, 48, 3), (32, 32, 500), {"dilation": 4, "padding": 4}),
    Case("Conv1d", (8, 16, 9), (1, 8, 20_000)),
    Case("Conv2d", (4, 8, 3), (16, 4, 9, 9), {"groups": 2}),
    Case("Conv2d", (32, 64, 3), (32, 32, 28, 28), {"groups": 4, "padding": 1}),
    Case("Conv2d", (32, 32, 3), (32, 32, 28, 28), {"groups": 32, "padding": 1}),
    Case("MaxPool1d", (2,), (16, 8, 50)),
    Case("MaxPool1d", (3, 2), (32, 48, 500)),
    Case("MaxPool2d", (3, 2, 1), (16, 4, 9, 9)),
    Case("MaxPool2d", (3, 2, 1), (32, 32, 28, 28)),
    Case("AvgPool1d", (5, 1), (16, 8, 50)),
    Case("AvgPool1d", (25, 1, 12), (32, 48, 500)),
    Case("AvgPool2d", (2,), (16, 4, 9, 9)),
    Case("AvgPool2d", (2,), (32, 32, 28, 28)),
    Case("MultiHeadAttention", (16, 2), (8, 10, 16)),
    Case("MultiHeadAttention", (64, 4), (16, 64, 64), {"causal": True}),
    Case("MultiHeadAttention", (128, 4), (8, 256, 128)),
    *(Case(kind, (3, 8), (8, 20, 3)) for kind in ("RNN", "GRU", "LSTM")),
    *(Case(kind, (32, 128), (64, 50, 32)) for kind in ("RNN", "GRU", "LSTM")),
]
NAMES = list(dict.fromkeys(case.kind for case in CASES))


def eagerly(case: Case, wrap: Callable = lambda step: step) -> Callable[[], Any]:
    import minigrad as mg

    layer, x = case.build()
    parameters = [mg.nn.Parameter(x), *layer.parameters()]

    def step():
        loss = (layer(parameters[0]) ** 2).mean()
        loss.backward()
        grads = [parameter.grad for parameter in parameters]
        for parameter in parameters:
            parameter.grad = None
        return loss.detach(), grads

    return wrap(step)


def compiled(case: Case) -> Callable[[], Any]:
    import minigrad as mg

    return eagerly(case, mg.jit)


def with_torch(case: Case) -> Callable[[], Any]:
    import torch

    ours, x = case.build()
    x = torch.tensor(x)
    if case.kind == "MultiHeadAttention":
        layer = torch.nn.MultiheadAttention(*case.arguments, batch_first=True)
        mask = torch.nn.Transformer.generate_square_subsequent_mask(x.shape[1]) if ours.causal else None
        forward = lambda: layer(x, x, x, need_weights=False, attn_mask=mask, is_causal=ours.causal)[0]  # noqa: E731
    elif hasattr(ours, "gates"):
        layer = getattr(torch.nn, case.kind)(*case.arguments, batch_first=True)
        forward = lambda: layer(x)[0]  # noqa: E731
    else:
        layer = getattr(torch.nn, case.kind)(*case.arguments, **case.options)
        x = x.contiguous(memory_format=torch.channels_last) if x.ndim == 4 else x
        forward = functools.partial(layer, x)
    for theirs, weight in zip(layer.parameters(), ours.parameters(), strict=True):
        theirs.data = torch.tensor(weight.numpy())
    parameters = [x.requires_grad_(), *layer.parameters()]

    def step():
        loss = (forward() ** 2).mean()
        return loss.detach(), torch.autograd.grad(loss, parameters)

    return step


def with_jax(case: Case) -> Callable[[], Any]:
    import jax
    import jax.numpy as jnp

    ours, x = case.build()

    def convolution(x, weight, bias):
        padding = [(width, width) for width in ours.padding]
        y = jax.lax.conv_general_dilated(x, weight, ours.stride, padding, None, ours.dilation, None, ours.groups)
        return jnp.moveaxis(y, 1, -1) + bias

    def pooling(x):
        window = (1, 1, *ours.size), (1, 1, *ours.stride), [(width, width) for width in (0, 0, *ours.padding)]
        if "Max" in case.kind:
            return jax.lax.reduce_window(x, -np.inf, jax.lax.max, *window)
        return jax.lax.reduce_window(x, 0.0, jax.lax.add, *window) / np.prod(ours.size)

    def attention(x, in_weight, in_bias, out_weight, out_bias):
        parts = jnp.moveaxis((x @ in_weight.T + in_bias).reshape(*x.shape[:2], 3, ours.heads, -1), 2, 0)
        return jax.nn.dot_product_attention(*parts, is_causal=ours.causal).reshape(x.shape) @ out_weight.T + out_bias

    def recurrence(x, weight_ih, weight_hh, bias_ih, bias_hh):
        def step(state, a):
            b = state[0] @ weight_hh.T + bias_hh
            state = (jnp.tanh(a + b),) if case.kind == "RNN" else cell(library, case.kind.lower(), state, a, b)
            return state, state[0]

        library = SimpleNamespace(sigmoid=jax.nn.sigmoid, tanh=jnp.tanh)
        start = (jnp.zeros((len(x), weight_hh.shape[1])),) * ours.states
        return jax.lax.scan(step, start, x.swapaxes(0, 1) @ weight_ih.T + bias_ih)[1]

    forms = {"Conv": convolution, "Pool": pooling, "Attention": attention}
    forward = next((form for word, form in forms.items() if word in case.kind), recurrence)
    arrays = [jnp.asarray(x), *(jnp.asarray(parameter.numpy()) for parameter in ours.parameters())]
    step = jax.jit(jax.value_and_grad(lambda arrays: (forward(*arrays) ** 2).mean()))
    return lambda: jax.block_until_ready(step(arrays))


def measure(runner: str, cases: list[Case]) -> list[tuple[float, float]]:
    """For each case, the microseconds of a call and its loss."""
    found = []
    for case in cases:
        step = call_named(f"benchmarks.layers:{runner}", case)
        loss, _ = step()
        calls = int(SECONDS / stopwatch(step)[0]) + 1
        found.append((min(timeit.repeat(step, number=calls, repeat=REPEATS)) / calls * 1e6, float(loss)))
    return found


def layers(options: Options) -> None:
    cases = [case for case in CASES if options.chosen(case.kind)]
    if not cases:
        return
    runners = {"mg.jit": "compiled", "eager": "eagerly", "JAX jit": "with_jax", "PyTorch": "with_torch"}
    columns = [isolated("benchmarks.layers:measure", runner, cases) for runner in runners.values()]
    print_head("A layer and its gradients, in microseconds", ["", *runners, "ratio", "eager to PyTorch", "losses"])
    for case, *results in zip(cases, *columns, strict=True):
        times, losses = zip(*results, strict=True)
        ours, eager, jax, torch = times
        alike = "alike" if np.allclose(losses, losses[0], rtol=1e-3) else f"UNLIKE: {losses}"
        print_row(str(case), *times, verdict(min(jax, torch) / ours, None)[0], f"{torch / eager:.2f}x", alike)

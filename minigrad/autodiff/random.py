"""Random numbers as a hash of seed, stream, counter and position.

They are made of tensor ops, so a seed gives the same run on every backend, compiled or not.
"""

import functools
import math
import operator
import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from minigrad.autodiff.core import Tensor
from minigrad.autodiff.formulas import Ops, Values, formula
from minigrad.autodiff.mode import mode, using
from minigrad.autodiff.operands import (
    FLOAT32,
    FLOAT64,
    INT64,
    UINT32,
    TensorLike,
    as_dtype,
    as_tensor,
    broadcast_shape,
    floating,
    operand_for,
    positions,
)
from minigrad.autodiff.ops.arithmetic import log, minimum, require, sqrt, where
from minigrad.autodiff.ops.arranging import broadcast_arrays, moveaxis
from minigrad.autodiff.ops.functions import cos, exp
from minigrad.autodiff.ops.gathering import bisect
from minigrad.autodiff.ops.reductions import cumsum, largest
from minigrad.autodiff.ops.shapes import as_shape, broadcast_to, reshaped
from minigrad.autodiff.variable import Buffer
from minigrad.backends import Backend, DType, Shape, get_backend

__all__ = ["bernoulli", "categorical", "integers", "normal", "permutation", "seed", "uniform"]

STREAMS = ("init", "shuffle", "dropout")
GOLDEN = 0x9E3779B9  # 2**32 over the golden ratio: successive multiples of it are far apart
SHUFFLE_ROUNDS = 6  # with fewer, neighbouring rows share a batch measurably more often than by chance
SHUFFLED_AT_ONCE = 2**15  # places, over successive draws: enough that the ops' own cost no longer counts


def _mix(x: Any) -> Any:
    """A bijection of uint32 in which every bit sways every other. The constants are Chris Wellons's lowbias32."""
    x = (x ^ (x >> 16)) * 0x7FEB352D
    x = (x ^ (x >> 15)) * 0x846CA68B
    return x ^ (x >> 16)


@formula
def key_of(ops: Ops, draw: Values, stream_key: Values) -> tuple[Values, None]:
    return _mix(_mix(draw) ^ stream_key), None


class Stream:
    """A key and a count of draws. Both are state, so a compiled step draws afresh each time."""

    def __init__(self) -> None:
        self.key = Buffer(np.uint32(0))
        self.counter = Buffer(np.uint32(0))

    def peek(self, device: str) -> Tensor:
        """The key of the next draw, without using it up."""
        if not self.key.device == self.counter.device == device:
            with using(hook=None):  # a stream follows its users from device to device
                self.key.convert(device)
                self.counter.convert(device)
        return key_of(self.counter.value(), self.key.value())

    def advance(self) -> None:
        self.counter.assign(self.counter.value() + 1)

    def draw(self, device: str) -> Tensor:
        """A uint32 that this stream has not given before."""
        key = self.peek(device)
        self.advance()
        return key


class Streams(dict[str, Stream]):
    """One stream for each purpose, so that adding dropout changes neither the weights nor the shuffles."""

    def __init__(self, seed: int | None) -> None:
        with using(hook=None):
            super().__init__({name: Stream() for name in STREAMS})
            self.restart(seed)

    def restart(self, seed: int | None) -> None:
        """With no seed, take one from the operating system."""
        self.is_seeded = seed is not None
        seed = int.from_bytes(os.urandom(8)) if seed is None else seed
        if not 0 <= operator.index(seed) < 2**64:
            raise ValueError(f"a seed is an integer from 0 to 2**64 - 1, not {seed}")
        high, low = divmod(int(seed), 2**32)
        keys = _mix(_mix(_mix(np.arange(1, len(self) + 1, dtype=np.uint32) * GOLDEN) ^ high) + low)
        for stream, key in zip(self.values(), keys, strict=True):
            stream.key.assign(key)
            stream.counter.assign(0)


_global = Streams(None)


def _differ_from_parent() -> None:
    on_host = all(stream.key.device == "cpu" for stream in _global.values())  # a forked process cannot use the GPU
    if on_host and not _global.is_seeded:
        with using(hook=None):
            _global.restart(None)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_differ_from_parent)


def streams() -> Streams:
    """The streams in force in this thread."""
    return mode.streams or _global


def seed(seed: int) -> None:
    """Make initial weights, shuffles, dropout and `mg.random` repeatable from here on.

    >>> mg.seed(1)
    >>> first = mg.random.uniform(()).item()
    >>> mg.seed(1)
    >>> first == mg.random.uniform(()).item()
    True
    """
    streams().restart(operator.index(seed))


def _layout(
    name: str, shape: int | Sequence[int] | None, device: str | None, **parameters: TensorLike
) -> tuple[Shape, str]:
    """The shape and device of a draw. As in NumPy, the parameters must broadcast to a shape that is given."""
    advice = f"the shape comes first, as in mg.random.{name}((3,), {', '.join(f'{key}=...' for key in parameters)})"
    if shape is not None and _is_numpys_order(shape, *parameters.values()):
        raise ValueError(f"{advice}; {(shape, *parameters.values())} looks like NumPy's order")
    common = broadcast_shape(name, *map(np.shape, parameters.values()))
    device = device or next((x.device for x in parameters.values() if isinstance(x, Tensor)), "cpu")
    return _fitted(shape, common, " and ".join(parameters), advice), device


def _is_numpys_order(shape: Any, first: TensorLike, second: TensorLike = None) -> bool:
    """Calls such as (0, 1, 5) or (2, 1, (5,)) must not pass for ours."""
    if not isinstance(shape, int):
        sizes = shape if isinstance(shape, Sequence) else [shape]
        return any(as_tensor(size).dtype.kind == "f" for size in sizes if type(size) is not int)
    is_size = isinstance(second, tuple) and all(type(size) is int for size in second)
    return is_size or shape < 0 or bool(shape == 0 and second is not None and np.isscalar(first) and first)


def _fitted(shape: int | Sequence[int] | None, common: Shape, names: str, advice: str) -> Shape:
    wanted = common if shape is None else as_shape(shape)
    sizes = zip(common[::-1], wanted[::-1], strict=False)
    if len(common) > len(wanted) or any(size not in (1, goal) for size, goal in sizes):
        raise ValueError(f"{names} of shape {common} do not fit the shape {wanted}; {advice}")
    return wanted


def _float_dtype(dtype: Any) -> DType:
    dtype = as_dtype(dtype)
    if dtype.kind != "f":
        raise ValueError(f"random values are float32 or float64, not {dtype}; for whole ones use mg.random.integers")
    return dtype


def _bits(key: Tensor, shape: Shape) -> Tensor:
    """Values of uint32, each a hash of the key and its position."""
    places = positions(math.prod(shape), key.backend, UINT32).reshape(shape)
    return _mix(_mix(places * GOLDEN + key) ^ key)


def _fractions(key: Tensor, shape: Shape, dtype: DType) -> Tensor:
    """Values in [0, 1)."""
    bits = _bits(key, shape)
    return (bits >> 8).astype(dtype) * 2.0**-24 if dtype is FLOAT32 else bits.astype(dtype) * 2.0**-32


def _fine_fractions(key: Tensor, shape: Shape) -> Tensor:
    """Values in [0, 1) with all 53 bits of a float64, so that even a very rare event gets its true chance."""
    return _fractions(key, shape, FLOAT64) + (_bits(_next_key(key), shape) >> 11).astype(FLOAT64) * 2.0**-53


def _next_key(key: Tensor) -> Tensor:
    return _mix(key + GOLDEN)


def survivors(x: Tensor, p: float) -> Tensor:
    """Dropout's mask for `x`, false with probability `p`. One comparison needs less mixing than a fraction does."""
    return _above(streams()["dropout"].draw(x.device), x.shape, min(int(p * 2**32), 2**32 - 1))


@formula
def _above(ops: Ops, key: Values, shape: Shape, limit: int) -> tuple[Values, None]:
    return (_mix(ops.positions(math.prod(shape), key) * GOLDEN + key) > limit).reshape(shape), None


def uniform(
    shape: int | Sequence[int] | None = None,
    low: TensorLike = 0.0,
    high: TensorLike = 1.0,
    dtype: Any = "float32",
    device: str | None = None,
    stream: str = "init",
) -> Tensor:
    """Values spread evenly from `low` up to `high`. With no shape, there is one for each pair of those.

    >>> mg.random.uniform((2, 3), -1, 1).shape
    (2, 3)
    """
    shape, device = _layout("uniform", shape, device, low=low, high=high)
    dtype = _float_dtype(dtype)
    values = _fractions(streams()[stream].draw(device), shape, dtype)
    if np.isscalar(low) and np.isscalar(high) and (low, high) == (0, 1):
        return values
    width = high - low if isinstance(high, int | float) and not np.ndim(low) else operand_for(values, high) - low
    return values * width + low


def normal(
    shape: int | Sequence[int] | None = None,
    mean: TensorLike = 0.0,
    std: TensorLike = 1.0,
    dtype: Any = "float32",
    device: str | None = None,
    stream: str = "init",
) -> Tensor:
    """Values from a normal distribution, by the Box-Muller transform. With no shape, one for each mean and std.

    >>> mg.random.normal((2, 3)).shape
    (2, 3)
    """
    shape, device = _layout("normal", shape, device, mean=mean, std=std)
    dtype = _float_dtype(dtype)
    key = streams()[stream].draw(device)
    radius = sqrt(-2 * log(1 - _fractions(key, shape, dtype)))
    return radius * cos(2 * math.pi * _fractions(_next_key(key), shape, dtype)) * std + mean


def integers(
    shape: int | Sequence[int] | None = None,
    low: TensorLike = 0,
    high: TensorLike = None,
    dtype: Any = "int64",
    device: str | None = None,
    stream: str = "init",
) -> Tensor:
    """Integers from `low` up to but not including `high`, all equally likely. With no shape, one for each pair.

    >>> mg.random.integers((2, 3), 1, 7).shape
    (2, 3)
    """
    if high is None:
        raise ValueError("integers needs `high`; the shape comes first, as in mg.random.integers((3,), low=0, high=10)")
    shape, device = _layout("integers", shape, device, low=low, high=high)
    dtype, backend = as_dtype(dtype), get_backend(device)
    low, high = (as_tensor(x, backend=backend).to(device) for x in (low, high))
    if dtype.kind not in "iu" or "f" in (low.dtype.kind, high.dtype.kind):
        raise ValueError(f"integers takes whole bounds and an integer dtype, not {low.dtype}, {high.dtype} and {dtype}")
    first, last = broadcast_arrays(low.astype(INT64), high.astype(INT64) - 1)
    limits = np.iinfo(dtype)
    fits = (max(limits.min, -(2**63)) <= first) & (first <= last) & (last <= min(limits.max, 2**63 - 1))
    message = f"integers needs low < high, both within {dtype} and at most 2**63"
    require(fits, first, lambda value: ValueError(f"{message}; that fails where low is {value}"))

    # The whole part of the width times a fraction of 96 bits, by long multiplication in digits of 32 bits.
    span, key = (last - first).astype("uint64"), streams()[stream].draw(device)
    upper, lower = span >> 32, (span & (2**32 - 1)) + 1  # the width's digits; the width itself may be 2**64
    whole: Any = 0
    for _ in range(3):
        digit, key = _bits(key, shape).astype("uint64"), _next_key(key)
        whole = digit * upper + (whole >> 32) + ((digit * lower + (whole & (2**32 - 1))) >> 32)
    return (whole.astype(INT64) + first).astype(dtype)


def bernoulli(
    shape: int | Sequence[int] | None = None,
    p: TensorLike = 0.5,
    dtype: Any = "bool",
    device: str | None = None,
    stream: str = "init",
) -> Tensor:
    """Coin flips, each true with probability `p`. With no shape, there is one for each `p`.

    >>> mg.random.bernoulli(p=[0.0, 1.0])
    tensor([False,  True])
    """
    shape, device = _layout("bernoulli", shape, device, p=p)
    p = as_tensor(p, FLOAT64, get_backend(device)).to(device)
    require((p >= 0) & (p <= 1), p, lambda value: ValueError(f"p is a probability, from 0 to 1, not {value}"))
    return (_fine_fractions(streams()[stream].draw(device), shape) < p).astype(dtype)


def categorical(
    logits: TensorLike, shape: int | Sequence[int] | None = None, axis: int = -1, stream: str = "init"
) -> Tensor:
    """Indices along an axis, drawn with the probabilities `softmax(logits)`. With no shape, one for each row.

    A logit of minus infinity is never drawn. The other axes of `logits` must broadcast to a shape that is given.

    >>> mg.random.categorical([[0.0, -mg.inf], [-mg.inf, 0.0]])
    tensor([0, 1])
    """
    logits = moveaxis(floating(logits).detach(), axis, -1)
    rows, count = logits.shape[:-1], logits.shape[-1]
    if not count:
        raise ValueError("categorical needs at least one logit to choose from")
    shape = _fitted(shape, rows, "rows of logits", "put the number of draws first, as in shape=(100, len(logits))")
    top = largest(logits, -1)
    message = "the largest logit of each row must be finite"
    require(abs(top) < math.inf, top, lambda value: ValueError(f"{message}, not {value}"))
    totals = cumsum(exp(logits.astype(FLOAT64) - top), -1)
    targets = _fine_fractions(streams()[stream].draw(logits.device), shape) * totals[..., -1]
    starts = broadcast_to(reshaped(positions(math.prod(rows), logits.backend) * count, rows), shape)
    return bisect(totals, starts, count - 1, lambda total: total <= targets) - starts


def shuffle_sizes(size: int) -> tuple[int, int, int]:
    """What `shuffled` needs to know of a size: itself, the largest block of 2**k in it less one, and k / 2."""
    if not 0 <= size < 2**31:
        raise ValueError(f"a shuffle takes from 0 to 2**31 - 1 rows, not {size}")
    bits = max(size.bit_length() - 1, 0)
    return size, 2**bits - 1, max((bits + 1) // 2, 1)


def shuffled(places: Tensor, key: Tensor, size: Any, mask: Any, shift: Any) -> Tensor:
    """Where the permutation of `range(size)` that `key` chooses sends each of `places` (uint32), as int64.

    Each place is worked out alone, with no sort. A round scrambles the largest power-of-two block at the front,
    which is more than half of the range, riffles the two halves of the range together, and rotates it.
    The sizes come from `shuffle_sizes`; as tensors, they let one program serve any size.
    """
    x, odd_size = places, (size - 1) | 1
    for _ in range(SHUFFLE_ROUNDS):
        mixed = ((x ^ (key >> 11)) * ((key ^ (key >> 19)) | 1) + (key >> 3)) & mask
        x = where(x <= mask, mixed ^ (mixed >> shift), x)
        x = x + x
        x = minimum(x, x - odd_size)  # the difference wraps round unless x is past the end
        key = (key ^ (key >> 16)) * GOLDEN
        x = x + (key.astype(INT64) * size >> 32).astype(UINT32)
        x = minimum(x, x - size)
        key = key * GOLDEN
    return x.astype(INT64)


def permutation(size: int, device: str | None = None) -> Tensor:
    """The integers from 0 to `size` - 1 in a random order, from the stream that shuffles batches.

    >>> sorted(mg.random.permutation(3).tolist())
    [0, 1, 2]
    """
    size, backend, stream = operator.index(size), get_backend(device or "cpu"), streams()["shuffle"]
    if mode.hook is not None or not 0 < size <= SHUFFLED_AT_ONCE // 2:
        return _orders(stream.draw(backend.name), size)
    count = min(SHUFFLED_AT_ONCE // size, 256)
    draw = stream.counter.item()
    orders = _next_orders(stream.key.item(), draw - draw % count, count, size, backend)
    stream.advance()
    return Tensor(orders.array[draw % count, :], INT64, backend)


def _orders(keys: Tensor, size: int) -> Tensor:
    sizes = [as_tensor(value, UINT32, keys.backend) for value in shuffle_sizes(size)]
    return shuffled(positions(size, keys.backend, UINT32), keys, *sizes)


@functools.lru_cache(maxsize=8)
def _next_orders(stream_key: int, first: int, count: int, size: int, backend: Backend) -> Tensor:
    """The permutations of `count` draws from number `first` on, one in each row."""
    draws = positions(count, backend, UINT32).reshape(count, 1) + first
    return _orders(key_of(draws, stream_key), size)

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
from minigrad.autodiff.mode import mode, using
from minigrad.autodiff.operands import (
    FLOAT32,
    INT64,
    UINT32,
    TensorLike,
    as_dtype,
    as_tensor,
    broadcast_shape,
    operand_for,
    positions,
)
from minigrad.autodiff.ops.arithmetic import log, minimum, sqrt, where
from minigrad.autodiff.ops.functions import cos
from minigrad.autodiff.ops.shapes import as_shape, reshaped
from minigrad.autodiff.variable import Buffer
from minigrad.backends import Backend, DType, Shape, get_backend

__all__ = ["normal", "permutation", "seed", "uniform"]

STREAMS = ("init", "shuffle", "dropout")
GOLDEN = 0x9E3779B9  # 2**32 over the golden ratio: successive multiples of it are far apart
SHUFFLE_ROUNDS = 6  # with fewer, neighbouring rows share a batch measurably more often than by chance
SHUFFLED_AT_ONCE = 2**15  # places, over successive draws: enough that the ops' own cost no longer counts


def _mix(x: Any) -> Any:
    """A bijection of uint32 in which every bit sways every other. The constants are Chris Wellons's lowbias32."""
    x = (x ^ (x >> 16)) * 0x7FEB352D
    x = (x ^ (x >> 15)) * 0x846CA68B
    return x ^ (x >> 16)


def _key_of(draw: Any, stream_key: Any) -> Any:
    return _mix(_mix(draw) ^ stream_key)


class Stream:
    """A key and a count of draws. Both are state, so a compiled step draws afresh each time."""

    def __init__(self) -> None:
        self.key = Buffer(np.uint32(0))
        self.counter = Buffer(np.uint32(0))

    def peek(self, device: str) -> Tensor:
        """The key of the next draw, without using it up."""
        if not self.key.device == self.counter.device == device:
            with using(tracer=None):  # a stream follows its users from device to device
                self.key.convert(device)
                self.counter.convert(device)
        return _key_of(self.counter.value(), self.key.value())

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
        with using(tracer=None):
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
        with using(tracer=None):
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
    name: str, shape: int | Sequence[int] | None, dtype: Any, device: str | None, **parameters: TensorLike
) -> tuple[Shape, DType, str]:
    """The shape, dtype and device of a draw. As in NumPy, the parameters must broadcast to a shape that is given."""
    (first_name, first), (second_name, second) = parameters.items()
    advice = f"the shape comes first, as in mg.random.{name}((3,), {first_name}=0, {second_name}=1)"
    if isinstance(shape, int | float):  # NumPy's order, such as (0, 1, 5) or (2, 1, (5,)), must not pass for ours
        is_size = isinstance(second, tuple) and all(type(size) is int for size in second)
        if is_size or isinstance(shape, float) or shape < 0 or (shape == 0 and np.isscalar(first) and first):
            raise ValueError(f"{advice}; ({shape}, {first}, {second}) looks like NumPy's order")
    common = broadcast_shape(name, np.shape(first), np.shape(second))
    wanted = common if shape is None else as_shape(shape)
    sizes = zip(common[::-1], wanted[::-1], strict=False)
    if len(common) > len(wanted) or any(size not in (1, goal) for size, goal in sizes):
        raise ValueError(f"{first_name} and {second_name} of shape {common} do not fit the shape {wanted}; {advice}")
    device = device or next((x.device for x in parameters.values() if isinstance(x, Tensor)), "cpu")
    dtype = as_dtype(dtype)
    if dtype.kind != "f":
        raise ValueError(f"random values are float32 or float64, not {dtype}")
    return wanted, dtype, device


def _fractions(key: Tensor, shape: Shape, dtype: DType) -> Tensor:
    """Values in [0, 1), each a hash of the key and its position."""
    places = positions(math.prod(shape), key.backend, UINT32).reshape(shape)
    bits = _mix(_mix(places * GOLDEN + key) ^ key)
    return (bits >> 8).astype(dtype) * 2.0**-24 if dtype is FLOAT32 else bits.astype(dtype) * 2.0**-32


def survivors(x: Tensor, p: float) -> Tensor:
    """Dropout's mask for `x`, false with probability `p`. One comparison needs less mixing than a fraction does."""
    key = streams()["dropout"].draw(x.device)
    bits = _mix(positions(x.size, x.backend, UINT32) * GOLDEN + key)
    return reshaped(bits > min(int(p * 2**32), 2**32 - 1), x.shape)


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
    shape, dtype, device = _layout("uniform", shape, dtype, device, low=low, high=high)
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
    shape, dtype, device = _layout("normal", shape, dtype, device, mean=mean, std=std)
    key = streams()[stream].draw(device)
    radius = sqrt(-2 * log(1 - _fractions(key, shape, dtype)))
    return radius * cos(2 * math.pi * _fractions(_mix(key + GOLDEN), shape, dtype)) * std + mean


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
        x = where(x < size, x, x - odd_size)
        key = (key ^ (key >> 16)) * GOLDEN
        x = x + (key.astype(INT64) * size >> 32).astype(UINT32)
        x = minimum(x, x - size)  # the difference wraps round unless x is past the end
        key = key * GOLDEN
    return x.astype(INT64)


def permutation(size: int, device: str | None = None) -> Tensor:
    """The integers from 0 to `size` - 1 in a random order, from the stream that shuffles batches.

    >>> sorted(mg.random.permutation(3).tolist())
    [0, 1, 2]
    """
    size, backend, stream = operator.index(size), get_backend(device or "cpu"), streams()["shuffle"]
    if mode.tracer is not None or not 0 < size <= SHUFFLED_AT_ONCE // 2:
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
    return _orders(_key_of(draws, stream_key), size)

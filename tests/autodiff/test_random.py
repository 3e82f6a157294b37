"""The statistical quality of random numbers. Each bound is about five standard errors."""

import math
import os
import subprocess
import sys

import numpy as np
import pytest

import minigrad as mg
from minigrad.autodiff.random import Streams, shuffle_sizes, shuffled, streams
from tests.op_cases import compiled

COUNT = 200_000


def assert_even(cells, count):
    """A chi-squared test that these cell numbers are spread evenly, by Wilson and Hilferty's approximation."""
    counts = np.bincount(np.ravel(cells), minlength=count)
    assert len(counts) == count
    ratio, variance = counts.var(ddof=1) / counts.mean(), 2 / (9 * (count - 1))
    assert abs(ratio ** (1 / 3) - 1 + variance) < 5 * math.sqrt(variance)


def assert_independent(a, b):
    assert_even((a * 16).astype(int) * 16 + (b * 16).astype(int), 256)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_uniform(dtype, device):
    first, second = (mg.random.uniform(COUNT, dtype=dtype, device=device).numpy() for _ in range(2))
    assert first.dtype == dtype
    assert_even((first * 1024).astype(int), 1024)
    assert_even((first * 2**24).astype(int) % 256, 256)
    for lag in (1, 2, 64, 4096):
        assert_independent(first[lag:], first[:-lag])
    assert_independent(first, second)
    assert_independent(first[1:], second[:-1])


@pytest.mark.parametrize("p", [0.1, 0.5])
def test_dropout_masks_are_independent_of_neighbours_and_of_each_other(p, device):
    first, second = (mg.nn.Dropout(p)(mg.ones(COUNT, device=device)).numpy() == 0 for _ in range(2))
    assert first.mean() == pytest.approx(p, abs=5 * math.sqrt(p * (1 - p) / COUNT))
    for other in (second, *(np.roll(first, lag) for lag in (1, 2, 3, 10, 64, 100, 4096))):
        assert abs(np.corrcoef(first, other)[0, 1]) < 5 / math.sqrt(COUNT)


def test_successive_seeds_streams_and_draws_are_independent():
    draws = []
    for seed in range(1500):
        mg.seed(seed)
        draws.append([mg.random.uniform(stream=stream).item() for stream in ("init", "init", "dropout")])
    first, second, dropout = np.array(draws).T
    for a, b in [(first[1:], first[:-1]), (first, second), (first, dropout), (first[1:], second[:-1])]:
        assert_independent(a, b)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_normal(dtype, device):
    z = (mg.random.normal(COUNT, 3, 2, dtype, device).numpy().astype(float) - 3) / 2
    quantiles = np.vectorize(math.erfc)(-z / math.sqrt(2)) / 2
    assert_even((quantiles * 200).astype(int), 200)
    assert_independent(quantiles[1:], quantiles[:-1])
    assert np.mean(z**4) == pytest.approx(3, abs=5 * math.sqrt(96 / COUNT))
    assert 4 < np.abs(z).max() < 7


def test_bounds_may_be_arrays():
    x = mg.random.uniform((1000, 2), np.array([0, 10]), mg.tensor([1.0, 20.0])).numpy()
    np.testing.assert_allclose([x.min(0), x.max(0)], [[0, 10], [1, 20]], atol=0.1)


def test_a_seed_repeats_and_streams_leave_each_other_alone(device):
    expected = mg.random.normal(5).numpy()
    mg.seed(0)
    mg.random.permutation(9)
    mg.random.uniform(3, stream="dropout")
    np.testing.assert_allclose(mg.random.normal(5, device=device).numpy(), expected, atol=1e-5)


def test_the_high_bits_of_a_seed_count():
    assert len({Streams(seed)["init"].key.item() for seed in (0, 1, 2**32, 2**63)}) == 4
    with pytest.raises(ValueError, match="seed"):
        mg.seed(-1)


def test_a_permutation_has_each_row_once(device):
    for size in [*range(70), 127, 128, 129, 1000, 65_535, 65_537]:
        assert sorted(mg.random.permutation(size, device).tolist()) == list(range(size))


@pytest.mark.parametrize("size", [5, 1000, 11_000])
@pytest.mark.parametrize("start", [0, 254, 2**32 - 3])
def test_permutations_made_ahead_are_those_of_their_draws(size, start, device):
    stream, sizes = streams()["shuffle"], [mg.tensor(np.uint32(n), device=device) for n in shuffle_sizes(size)]
    stream.counter.assign(np.uint32(start))
    for _ in range(5):
        expected = shuffled(mg.arange(size, dtype="uint32", device=device), stream.peek(device), *sizes)
        assert mg.random.permutation(size, device).tolist() == expected.tolist()


def shuffles(size, count, places):
    """Where these places go in each of many shuffles."""
    keys = mg.tensor(np.random.default_rng(size).integers(2**32, size=(count, 1), dtype="uint32"))
    return shuffled(mg.tensor(np.uint32(places)), keys, *(mg.tensor(np.uint32(n)) for n in shuffle_sizes(size))).numpy()


@pytest.mark.parametrize("size", [3, 4, 5, 6])
def test_every_order_of_a_few_rows_is_as_likely(size):
    orders = shuffles(size, 10_000, range(size)) @ size ** np.arange(size)
    assert_even(np.unique(orders, return_inverse=True)[1], math.factorial(size))


@pytest.mark.parametrize("size", [7, 15, 16, 17, 31, 63, 64, 100, 120, 127, 128, 129, 255, 1000, 1023, 1025])
def test_rows_land_anywhere_and_neighbours_part(size):
    first, *others = shuffles(size, 20_000, [0, 1, 2, size // 2, size - 1]).T
    assert_even(first, size)
    for other in others:
        assert_even((other - first) % size - 1, size - 1)


@pytest.mark.parametrize("size", [100, 120, 127, 128, 255, 1000, 60_000, 2**20 - 1, 2**31 - 1])
def test_batches_of_sorted_rows_vary_as_random_samples_do(size):
    batches = shuffles(size, 4000, range(32))
    for in_class in (batches < size // 2, batches % 2 == 0):
        assert in_class.mean(axis=1).var() == pytest.approx(0.25 / 32 * (size - 32) / (size - 1), rel=0.12)


def test_parameters_broadcast_as_in_numpy(device):
    low, high = mg.zeros((2, 1), device=device), [1, 1, 1]
    for draw in (mg.random.normal, mg.random.uniform):
        assert len(np.unique(draw(None, low, high).numpy())) == 6
        assert draw((4, 2, 3), low, high).shape == (4, 2, 3)
        with pytest.raises(ValueError, match=r"\(2, 3\) do not fit the shape \(3,\)"):
            draw(3, low, high)


@pytest.mark.parametrize("arguments", [(0, 1, (3,)), (0, 1, 3), (0, 1), (5, 2, (3,)), (-1, 1, 3), (0.5, 1.0)])
def test_numpys_order_is_refused(arguments):
    for draw in (mg.random.normal, mg.random.uniform):
        with pytest.raises(ValueError, match="the shape comes first"):
            draw(*arguments)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_forked_processes_differ_unless_seeded():
    script = """
import os, minigrad as mg
for _ in range(2):
    for _ in range(2):
        if not os.fork():
            print(mg.nn.Dense(2, 2).weight.tolist(), flush=True)
            os._exit(0)
        os.wait()
    mg.seed(0)
"""
    lines = subprocess.run([sys.executable, "-c", script], capture_output=True, check=True).stdout.splitlines()
    assert lines[0] != lines[1] and lines[2] == lines[3]


def assert_counts_fit(draws, probabilities):
    """Each count is within four standard deviations of what is expected."""
    counts, expected = (
        np.bincount(np.ravel(draws), minlength=len(probabilities)),
        np.size(draws) * np.array(probabilities),
    )
    assert (abs(counts - expected) <= 4 * np.sqrt(expected)).all(), counts


def test_integers_are_equally_likely(device):
    assert_counts_fit(mg.random.integers(60_000, -2, 4, device=device).numpy() + 2, [1 / 6] * 6)
    wide = mg.random.integers(60_000, 0, 3 * 2**61, device=device).numpy()  # 64 random bits would favour some
    assert_counts_fit(wide % 3, [1 / 3] * 3)
    assert_counts_fit(wide >> 61, [1 / 3] * 3)
    assert_counts_fit((mg.random.integers(60_000, -(2**63), 2**63, device=device).numpy() >> 62) + 2, [1 / 4] * 4)
    small = mg.random.integers((5000, 2), [0, 254], mg.tensor([1, 256], device=device), dtype="uint8").numpy()
    assert (small.dtype, set(small[:, 0]), set(small[:, 1])) == ("uint8", {0}, {254, 255})


def test_coins_fall_as_often_as_asked(device):
    flips = mg.random.bernoulli((40_000, 4), [0, 0.01, 0.7, 1], device=device).numpy()
    assert flips.dtype == bool
    for column, p in zip(flips.T, [0, 0.01, 0.7, 1], strict=True):
        assert_counts_fit(column, [1 - p, p])


def test_categories_follow_the_softmax(device):
    chances = np.array([[0, 0.2, 0, 0.3, 0.5, 0], [0.999, 0, 0, 0, 0, 0.001]])
    with np.errstate(divide="ignore"):
        logits = mg.tensor(np.log(chances) + 1000, device=device)
    for draws in mg.random.categorical(logits, (40_000, 2)), mg.random.categorical(logits.T, (40_000, 2), axis=0):
        for column, expected in zip(draws.numpy().T, chances, strict=True):
            assert_counts_fit(column, expected)
    assert mg.random.categorical(logits).shape == (2,)
    assert mg.random.categorical(logits[0, 1:2]).tolist() == 0


def test_discrete_draws_are_the_same_compiled(device):
    def draw(logits):
        whole = mg.random.integers((50, 7), -5, logits.argmax(0) + 2**40)
        return [whole, mg.random.bernoulli(p=mg.sigmoid(logits)), mg.random.categorical(logits, (9, 50))]

    logits = mg.random.normal((50, 7), device=device)
    mg.seed(1)
    expected = [x.tolist() for _ in range(2) for x in draw(logits)]
    mg.seed(1)
    program = compiled(draw, logits)
    assert [x.tolist() for _ in range(2) for x in program(logits)] == expected


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("integers(0, 10)", "needs `high`"),
        ("integers(0, 10, 5)", "NumPy's order"),
        ("integers(3, 5, 5)", "low < high"),
        ("integers(3, 0, 300, dtype='uint8')", "within uint8"),
        ("integers(3, 0, 2.5)", "whole bounds"),
        ("bernoulli(0.3)", r"bernoulli\(\(3,\), p="),
        ("bernoulli(mg.tensor([0.3, 0.5]))", "shape comes first"),
        ("bernoulli(3, 1.5)", "from 0 to 1, not 1.5"),
        ("categorical([0.0, mg.nan])", "finite, not nan"),
        ("categorical([-mg.inf, -mg.inf])", "finite, not -inf"),
        ("categorical(mg.zeros((2, 0)))", "at least one"),
        ("categorical(mg.zeros((2, 4)), 5)", "do not fit"),
    ],
)
def test_a_discrete_draw_names_what_is_wrong(call, message):
    with pytest.raises(ValueError, match=message):
        eval(f"mg.random.{call}")

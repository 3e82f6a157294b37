"""Helper threads change no result, and survive `fork` and other Python threads."""

import multiprocessing
import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import minigrad as mg
from minigrad.compiler.targets.cpu import executable
from minigrad.compiler.targets.cpu.pace import Pace
from minigrad.compiler.targets.cpu.pool import pool
from minigrad.staging.trace import repeater
from tests.op_cases import trace


@pytest.fixture(autouse=True)
def no_limit(monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    yield
    mg.set_num_threads(None)


@pytest.fixture
def use_threads(monkeypatch):
    """Any number of threads, however few cores there are."""
    return lambda threads: monkeypatch.setattr(executable, "get_num_threads", lambda: threads)


def train(_=None):
    draw = np.random.default_rng(0)
    x, y = draw.normal(size=(700, 90)).astype("float32"), draw.integers(7, size=700)
    model = mg.nn.Sequential(mg.nn.Dense(90, 150, "tanh"), mg.nn.Dense(150, 130, "relu"), mg.nn.Dense(130, 7))
    for parameter in model.parameters():
        parameter.assign(draw.normal(0, 0.1, parameter.shape))
    optimizer = mg.optim.Adam(model.parameters())
    options = {"epochs": 3, "batch_size": 140, "shuffle": False, "verbose": False}
    history = mg.fit(model, x, y, loss=mg.losses.cross_entropy, optimizer=optimizer, **options)
    assert history.compiled
    return mg.predict(model, x)


@pytest.mark.parametrize("threads", [2, 3, 5])
def test_no_result_depends_on_the_number_of_threads(threads, use_threads):
    use_threads(1)
    expected = train()
    use_threads(threads)
    np.testing.assert_array_equal(train(), expected)
    assert pool().threads >= threads


def test_python_threads_train_at_once(use_threads):
    use_threads(2)
    expected = train()
    with ThreadPoolExecutor(3) as executor:
        for found in executor.map(train, range(6)):
            np.testing.assert_array_equal(found, expected)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="there is no fork here")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_trains(use_threads):
    use_threads(2)
    expected = train()
    with multiprocessing.get_context("fork").Pool(1) as children:
        np.testing.assert_array_equal(children.apply_async(train).get(60), expected)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="there is no fork here")
@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("busy_with", ["native code", "a model in eval mode"])
def test_a_child_forked_beside_a_busy_thread_predicts(busy_with, monkeypatch):
    model, x = mg.nn.Dense(3, 2), np.ones((300, 3), "float32")
    expected, inside = mg.predict(model, x), threading.Event()

    def linger(*_):
        monkeypatch.undo()
        inside.set()
        time.sleep(0.1)
        return mg.tensor(0.0)

    def child():
        assert model.training and (mg.predict(model, x) == expected).all() and mg.predict(model, x[:5]).shape == (5, 2)

    if busy_with == "native code":
        monkeypatch.setattr(executable.CpuExecutable, "_run_blocks", linger)
        thread = threading.Thread(target=mg.predict, args=(model, x))
    else:
        thread = threading.Thread(target=lambda: mg.evaluate(model, x[:5], objective=linger))
    thread.start()
    inside.wait(30)
    process = multiprocessing.get_context("fork").Process(target=child)
    process.start()
    process.join(30)
    process.kill()
    thread.join()
    assert process.exitcode == 0


def test_predicting_loses_no_update_that_another_thread_makes_meanwhile(monkeypatch):
    model, usable_copy = mg.nn.Dense(1, 1, bias=False), executable.CpuExecutable.usable_copy

    def overtaken(self, array):
        monkeypatch.undo()
        copy = usable_copy(self, array)
        model.weight.assign([[7.0]])
        return copy

    monkeypatch.setattr(executable.CpuExecutable, "can_use", lambda self, array: False)
    monkeypatch.setattr(executable.CpuExecutable, "usable_copy", overtaken)
    assert mg.predict(model, [[1.0]]).item() == model.weight.item() == 7


def test_a_bad_index_in_a_helpers_rows_is_raised(use_threads):
    use_threads(3)
    model = mg.nn.Sequential(mg.nn.Embedding(10, 64), mg.nn.Dense(64, 64))
    rows = np.zeros(20_000, "int64")
    rows[-5] = 10
    with pytest.raises(IndexError, match="10"):
        mg.predict(model, rows)


def test_limits(monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: range(6), raising=False)
    assert mg.get_num_threads() == 6
    monkeypatch.setenv("OMP_NUM_THREADS", "3")
    assert mg.get_num_threads() == 3
    mg.set_num_threads(4)
    assert mg.get_num_threads() == 4
    mg.set_num_threads(40)
    assert mg.get_num_threads() == 6
    with pytest.raises(ValueError, match="at least 1"):
        mg.set_num_threads(0)


def simulated(pace, seconds, steps):
    """The mean time of a step, where `seconds` gives it for each number of threads."""
    total = 0
    for _ in range(steps):
        total += (taken := seconds[pace.threads])
        pace.record(1, taken)
    return total / steps


def test_the_pace_finds_the_quickest_number_and_follows_a_change():
    pace = Pace([1, 2, 4, 6])
    for seconds in ({1: 9, 2: 5, 4: 7, 6: 20}, {1: 9, 2: 5, 4: 3, 6: 2}, {1: 9, 2: 12, 4: 15, 6: 30}):
        assert simulated(pace, seconds, 20_000) < 1.06 * min(seconds.values())


def test_a_failed_step_on_threads_keeps_the_steps_before_it(use_threads):
    use_threads(2)
    weights, count = mg.nn.Buffer(mg.ones((200, 200)) / 200), mg.nn.Buffer(0)

    def step():
        weights.assign(weights @ weights)
        count.assign(count + mg.ones(40, dtype="int64")[count])
        return []

    program = trace(step).compile()
    assert program.code.threads == 2
    with pytest.raises(IndexError, match="40"):
        repeater([program] * 3)(20)
    assert count.item() == 40

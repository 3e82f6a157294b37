"""Helper threads change no result, and survive `fork` and other Python threads."""

import multiprocessing
import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import minigrad as mg
from minigrad.compiler.targets.cpu import executable, plan
from minigrad.compiler.targets.cpu.pace import Pace
from minigrad.compiler.targets.cpu.pool import pool
from minigrad.compiler.targets.cpu.sharing import share_out
from minigrad.staging.trace import repeater
from tests.compiler.test_row_blocks import training_program
from tests.op_cases import compiled, trace


@pytest.fixture(autouse=True)
def no_limit(monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    yield
    mg.set_num_threads(None)


@pytest.fixture
def use_threads(monkeypatch):
    """Any number of threads, however few cores there are."""
    return lambda threads: monkeypatch.setattr(executable, "get_num_threads", lambda: threads)


def train(_=None, batch=140):
    draw = np.random.default_rng(0)
    x, y = draw.normal(size=(700, 90)).astype("float32"), draw.integers(7, size=700)
    model = mg.nn.Sequential(mg.nn.Dense(90, 150, "tanh"), mg.nn.Dense(150, 130, "relu"), mg.nn.Dense(130, 7))
    for parameter in model.parameters():
        parameter.assign(draw.normal(0, 0.1, parameter.shape))
    optimizer = mg.optim.Adam(model.parameters())
    options = {"epochs": 3, "batch_size": batch, "shuffle": False, "verbose": False}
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


@pytest.mark.parametrize("threads", [3, 4, 16])
def test_blocks_of_rows_give_one_result_by_any_teams(threads, use_threads, monkeypatch):
    """Every step is on all the threads, so that jobs lead helpers of their own."""
    use_threads(1)
    expected = train(batch=175)
    use_threads(threads)
    monkeypatch.setattr(executable, "_plan", plan.Plan)
    monkeypatch.setattr(plan, "STEP_PER_THREAD", 1)
    monkeypatch.setattr(plan, "PLENTY_PER_THREAD", 0)
    np.testing.assert_array_equal(train(batch=175), expected)


def test_helpers_treat_subnormals_as_the_leader_of_their_loop_does(use_threads):
    def shrink(x):  # the rows meet, so threads share each step; and the last one ends in subnormals
        return [mg.scan(lambda h, _: (h[::-1] @ half, None), x, length=27, reverse=True)[0]]

    half, x, results = mg.eye(256) / 2, 1e-30 * mg.ones((128, 256)), []
    for threads in (1, 2):
        use_threads(threads)
        step = compiled(shrink, x)
        results += [step(x)[0] for _ in range(8)]
    assert all(np.array_equal(y, results[0]) for y in results)


def longest_path(phases, threads):
    """The instructions of the busiest threads, and the number of barriers."""

    def of_share(task, first, last, team):
        each = longest_path(task.step, team) * task.length if team > 1 else np.array([task.cost / task.items, 0])
        return each * (last - first)

    total = np.zeros(2)
    for portions in (portions for phase in phases for portions in share_out(phase, threads)):
        paths = [sum(of_share(*share, team) for share in shares) for shares, team in portions]
        total += np.max(paths, axis=0) + np.array([0, len(portions) > 1])
    return total


@pytest.mark.parametrize(("widths", "batch"), [((700, 301, 111, 10), 100), ((61, 137, 93, 7), 1500)])
def test_sixteen_threads_have_even_shares_and_few_barriers(widths, batch):
    phases = training_program(widths, batch).phases
    whole = longest_path(phases, 1)[0]
    for threads in (2, 6, 16):
        instructions, barriers = longest_path(phases, threads)
        assert instructions < 1.25 * whole / threads and barriers < (5 if threads == 2 else 80)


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


@pytest.mark.parametrize("unit", [3e-5, 1e-3])
def test_the_pace_finds_the_quickest_number_and_follows_a_change(unit):
    pace = Pace([1, 2, 4, 6])
    for times in ({1: 9, 2: 5, 4: 7, 6: 20}, {1: 9, 2: 5, 4: 3, 6: 2}, {1: 9, 2: 12, 4: 15, 6: 30}):
        seconds = {threads: units * unit for threads, units in times.items()}
        assert simulated(pace, seconds, 30_000) < 1.06 * min(seconds.values())


def test_the_pace_answers_a_slowdown_at_once_but_not_an_interruption():
    pace, seconds = Pace([1, 2]), {1: 2e-3, 2: 1e-3}
    simulated(pace, seconds, 40)
    pace.record(1, 1.0)
    assert simulated(pace, seconds, 100) == pytest.approx(1e-3)
    assert simulated(pace, {1: 2e-3, 2: 4e-3}, 100) < 2.6e-3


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

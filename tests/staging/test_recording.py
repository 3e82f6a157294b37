"""What a trace would leave out is noticed, undone, and then done eagerly."""

import functools
import itertools
import random
import threading
import time
from collections import ChainMap
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

import minigrad as mg
from minigrad.staging.recording import recording
from minigrad.staging.refusal import EagerWarning, Untraceable

CALLS = 0


def eagerly(f, match, calls=4):
    jitted = mg.jit(f)
    with pytest.warns(EagerWarning, match=match) as caught:
        results = [jitted(mg.ones(1)).item() for _ in range(calls)]
    assert len(caught) == 1
    assert jitted.traces <= 2
    return results


def test_a_change_is_rolled_back_and_its_line_named():
    log = [0]

    def f():
        two = 2
        log.append(two)

    line = f.__code__.co_firstlineno + 2
    with pytest.raises(Untraceable, match=rf"`log`.*test_recording.py, line {line}"), recording(f):
        f()
    assert log == [0]


def test_an_error_rolls_back_too():
    table = {"a": 1}
    with pytest.raises(ZeroDivisionError), recording(table):
        table["b"] = table.pop("a")
        table["c"] = 1 / 0
    assert table == {"a": 1}


def test_counters_of_every_kind_count_each_call_once(monkeypatch):
    monkeypatch.setitem(globals(), "CALLS", 0)
    count, state, array, seen = 0, SimpleNamespace(), np.zeros(1), set()

    def in_global(x):
        global CALLS
        CALLS += 1
        return x * CALLS

    def in_closure(x):
        nonlocal count
        count += 1
        return x * count

    def in_new_attribute(x):
        state.n = getattr(state, "n", 0) + 1
        return x * state.n

    def in_array(x):
        array[0] += 1
        return x * array

    def in_set(x):
        seen.add(len(seen))
        return x * len(seen)

    class Counter(mg.nn.Module):
        def __init__(self):
            self.n = 0

        def forward(self, x):
            self.n += 1
            return x * self.n

    class Shared:
        n = 0

        def __call__(self, x):
            Shared.n += 1
            return x * self.n

    for f in in_global, in_closure, in_new_attribute, in_array, in_set, Counter(), Shared():
        assert eagerly(f, "Python state changes") == [1, 2, 3, 4]


def test_state_that_is_set_up_once_is_compiled_afterwards():
    @functools.cache
    def table():
        return mg.arange(3) * 2

    f = mg.jit(lambda x: x + table().sum())
    with pytest.warns(EagerWarning, match="table"):
        assert [f(mg.ones(1)).item() for _ in range(4)] == [7] * 4
    assert "add" in f.program(mg.ones(1))


def test_a_changed_argument_is_changed_for_the_caller():
    f, log = mg.jit(lambda x, log: log.append(x * 2)), []
    with pytest.warns(EagerWarning, match="arguments is changed"):
        f(mg.ones(1), log)
    assert [y.item() for y in log] == [2]


@pytest.mark.parametrize("module", [random, np.random])
def test_global_generators_draw_as_they_would_eagerly(module):
    module.seed(1)
    wanted = [module.random() for _ in range(4)]
    module.seed(1)
    assert eagerly(lambda x: x * module.random(), "random generator") == pytest.approx(wanted)


@pytest.mark.parametrize("make", [random.Random, np.random.default_rng, np.random.RandomState])
def test_generator_objects_draw_as_they_would_eagerly(make):
    twin, rng = make(1), make(1)
    assert eagerly(lambda x: x * rng.random(), "`rng`") == pytest.approx([twin.random() for _ in range(4)])


def test_printing_happens_once_a_call(capsys):
    eagerly(lambda x: print("step") or x, "printed")
    assert capsys.readouterr().out == "step\n" * 4


def test_a_print_that_is_not_reached_is_no_obstacle():
    verbose = False
    assert mg.jit(lambda x: print(x) if verbose else -x)(mg.ones(1)).item() == -1


def test_what_no_guard_can_watch_is_refused():
    numbers, frame = itertools.count(1), pd.DataFrame({"a": [2.0]})
    assert eagerly(lambda x: x * next(numbers), "iterator") == [1, 2, 3, 4]
    assert len(set(eagerly(lambda x: x * np.random.default_rng().random(), "default_rng"))) == 4
    assert eagerly(lambda x: x * (time.time() > 0), "`time`") == [1] * 4
    assert eagerly(lambda x: x * frame["a"][0], "DataFrame") == [2] * 4
    local, chain = threading.local(), ChainMap({"k": 2})
    local.k = 2
    assert eagerly(lambda x: x * local.k, "`local`") == eagerly(lambda x: x * chain["k"], "ChainMap") == [2] * 4


def test_a_result_of_an_unknown_type_is_made_eagerly():
    @dataclass
    class Result:
        y: object

        def item(self):
            return self.y.item()

    assert eagerly(lambda x: Result(x * 2), "new Result") == [2] * 4

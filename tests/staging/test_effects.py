"""What a trace would leave out is noticed before it happens, and then done eagerly, once."""

import contextlib
import datetime
import functools
import gc
import heapq
import itertools
import logging
import os
import random
import threading
import time
import weakref
from collections import defaultdict
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import scipy.stats
from sklearn.preprocessing import StandardScaler

import minigrad as mg
from minigrad.staging.refusal import EagerWarning, Untraceable

CALLS = 0


def eagerly(f, match, calls=4):
    jitted = mg.jit(f)
    with pytest.warns(EagerWarning, match=match) as caught:
        results = [jitted(mg.ones(1)).item() for _ in range(calls)]
    assert len(caught) == 1
    assert jitted.traces <= 2
    return results


def test_a_change_is_not_made_and_its_line_is_named():
    log = [0]

    def f():
        two = 2
        log.append(two)

    line = f.__code__.co_firstlineno + 2
    with pytest.raises(Untraceable, match=rf"`log`.*test_effects.py, line {line}"):
        mg.jit(f).program()
    assert log == [0]


def set_item(state):
    state.items[len(state.log) * 2 - len(state.log)] = 1


def add_in_place(state):
    view = state.array[:1]
    view += 1


def extend_in_place(state):
    log = state.log
    log += [1]


def set_through_a_call(state):
    (lambda: state)().n += 1


def catch_everything(state):
    try:
        state.n += 1
    except Exception:
        state.n += 100


@pytest.mark.parametrize(
    "change",
    [
        lambda state: state.log.append(1),
        lambda state: (lambda: state.log)().append(1),
        lambda state: list.append(state.log, 1),
        lambda state: heapq.heappush(state.log, 1),
        lambda state: setattr(state, "n", state.n + 1),
        lambda state: setattr(state, "n", state.n + 1 if state.model is not None else 0),
        lambda state: heapq.heappush(state.log, 1 if state.n else 2),
        lambda state: vars(state).update(n=state.n + 1),
        lambda state: state.groups[len(state.groups)],
        lambda state: np.add(state.array, 1, out=state.array),
        lambda state: np.copyto(state.array, state.array + 1),
        lambda state: state.array.fill(state.array[0] + 1),
        lambda state: state.model.append(mg.relu),
        lambda state: [log.append(1) for log in [state.log]],
        lambda state: set_item(state) or state.log.append(1),
        add_in_place,
        extend_in_place,
        set_through_a_call,
        catch_everything,
    ],
)
def test_each_call_makes_its_change_once(change):
    def changed(run):
        state = SimpleNamespace(n=0, log=[], items={}, groups=defaultdict(list), array=np.zeros(2))
        state.model = mg.nn.Sequential()
        run(lambda x: (change(state), x + 1)[1])
        return state.n, state.log, state.items, state.groups, state.array.tolist(), len(state.model)

    assert changed(lambda f: eagerly(f, "Python state")) == changed(lambda f: [f(1) for _ in range(4)])


def test_code_may_change_what_it_made_itself():
    def f(x):
        groups, mask, box = defaultdict(list), np.zeros((2, 2)), SimpleNamespace(n=0)
        for i in range(2):
            groups[i % 2].append(x * i)
            mask[i][1 - i] += 1
            box.n += 1
            box.n += 0 if i else 1
            mask[0 if i else 1] *= 2
        noise = np.random.default_rng(0).normal()
        return sum(y for group in groups.values() for y in group) + mask.sum() + box.n + noise

    assert mg.jit(f)(mg.ones(1)).item() == pytest.approx(f(mg.ones(1)).item())


def test_another_threads_writes_are_kept():
    items, stop = [], threading.Event()

    def append():
        while not stop.is_set():
            items.append(len(items))
            time.sleep(1e-4)

    thread = threading.Thread(target=append)
    thread.start()
    for _ in range(20):
        mg.jit(lambda x: sum(x * (len(items) >= 0) for _ in range(30)))(mg.ones(1))
    stop.set()
    thread.join()
    assert len(items) > 1 and items == list(range(len(items)))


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


class Lazy:
    k = None

    @functools.cached_property
    def cached(self):
        return mg.arange(3).sum() * 2

    def first_use(self):
        if self.k is None:
            self.k = 6
        return self.k


@pytest.mark.parametrize("kind", ["cache", "lru_cache", "cached_property", "first use", "logger"])
def test_state_that_is_set_up_once_is_compiled_with_no_warning(kind):
    lazy, logger = Lazy(), logging.getLogger(f"{__name__}.quiet")
    get = {
        "cache": functools.cache(lambda: mg.arange(3).sum() * 2),
        "lru_cache": functools.lru_cache(2)(lambda: np.arange(4).sum()),
        "cached_property": lambda: lazy.cached,
        "first use": lazy.first_use,
        "logger": lambda: logger.debug("never shown") or 6,
    }[kind]
    logger.setLevel("INFO")
    f = mg.jit(lambda x: x + get())
    assert [f(mg.ones(1)).item() for _ in range(4)] == [7] * 4
    assert f.traces == 1 and f.latest.run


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
    assert eagerly(lambda x: x * (time.time() > 0), "`time`") == [1] * 4
    assert eagerly(lambda x: x * (datetime.datetime.now().year > 0), "`now`") == [1] * 4
    assert eagerly(lambda x: x * frame["a"][0], "test_effects.py") == [2] * 4
    local = threading.local()
    local.k = 2
    assert eagerly(lambda x: x * local.k, "`local`") == [2] * 4


def imported_inside():
    from random import random

    return random()


DISTRIBUTION = scipy.stats.norm()
DISTRIBUTION.random_state = 0


@pytest.mark.parametrize(
    "draw",
    [
        lambda: np.random.default_rng().random(),
        lambda: np.random.RandomState().rand(),
        lambda: np.random.Generator(np.random.PCG64()).random(),
        lambda: random.Random().random(),
        lambda: random.gauss(0, 1),
        lambda: int.from_bytes(os.urandom(3)),
        lambda: DISTRIBUTION.rvs(),
        lambda: scipy.stats.norm.rvs(),
        imported_inside,
    ],
)
def test_noise_from_elsewhere_is_new_at_each_call(draw):
    assert len(set(eagerly(lambda x: x * draw(), "test_effects.py"))) == 4


@pytest.mark.parametrize("read", [np.loadtxt, lambda path: float(path.read_text()), lambda p: np.fromfile(p, sep=" ")])
def test_a_file_is_read_at_each_call(read, tmp_path):
    path = tmp_path / "k.txt"
    f, found = mg.jit(lambda x: x * read(path)), []
    with pytest.warns(EagerWarning):
        for k in "223":
            path.write_text(k)
            found.append(f(mg.ones(1)).item())
    assert found == [2, 2, 3]


@pytest.mark.filterwarnings("ignore::minigrad.EagerWarning")
def test_a_refitted_scaler_is_followed():
    scaler = StandardScaler()
    f, found = mg.jit(lambda x: x * scaler.transform([[4.0]])[0, 0]), []
    for rows in [[0.0], [2.0]], [[0.0], [2.0]], [[0.0], [4.0]]:
        found += [f(mg.ones(1)).item() for _ in range(2) if scaler.fit(rows)]
    assert found == [3, 3, 3, 3, 1, 1]


def test_a_large_array_is_not_compared_at_each_call():
    large = np.ones((2**20, 2))
    f = mg.jit(lambda x: x / len(large) * large.shape[1] + large[5, 0] + large[:2].sum())
    for wanted in 5, 5, 7:
        assert f(mg.zeros(1)).item() == wanted
        assert f.latest.guards.compared_bytes < 100
        large[0, 0] += 2 * (f.replays > 0)
    assert eagerly(lambda x: x * large.max(), "`large` is too large") == [5] * 4


def test_a_result_of_an_unknown_type_is_made_eagerly():
    @dataclass
    class Result:
        y: object

        def item(self):
            return self.y.item()

    assert eagerly(lambda x: Result(x * 2), "new Result") == [2] * 4


def with_finally(log):
    try:
        log.append(1)
    finally:
        log.append(2)


def with_bare_except(log):
    try:  # noqa: SIM105
        log.append(1)
    except:  # noqa: E722
        pass
    log.append(2)


def with_context(log):
    with contextlib.ExitStack() as stack:
        stack.callback(lambda: log.append(2))
        log.append(1)


@pytest.mark.parametrize("change", [with_finally, with_bare_except, with_context])
def test_what_cleans_up_after_a_stop_happens_once_too(change):
    log = []
    eagerly(lambda x: change(log) or x, "`log`", calls=2)
    assert log == [1, 2, 1, 2]


def test_a_module_that_the_function_makes_has_its_effect_at_each_call():
    log = []

    class Logging(mg.nn.Module):
        def forward(self, x):
            log.append(1)
            return x

    eagerly(lambda x: Logging()(x), "`log`")
    assert log == [1] * 4


def test_a_refusal_does_not_keep_the_arguments_alive():
    log = []
    f, x = mg.jit(lambda x: log.append(1)), np.ones(3)
    with pytest.warns(EagerWarning):
        f(x)
    reference = weakref.ref(x)
    del x
    gc.collect()
    assert reference() is None


def test_a_method_of_a_base_class_is_no_change_unless_it_makes_one():
    class Doubling(mg.optim.AdamW):
        def update(self, value, grad, state, lr):
            return super().update(value, grad * 2, state, lr)

    class Log(list):
        def append(self, value):
            super().append(value)

    model, x, log = mg.nn.Dense(2, 1), np.ones((8, 2)), Log()
    options = {"loss": mg.losses.mse, "optimizer": Doubling(model.parameters()), "epochs": 2, "verbose": False}
    assert mg.fit(model, x, x[:, 0], **options).compiled
    assert eagerly(lambda x: log.append(1) or x * len(log), "Python state") == [1, 2, 3, 4]

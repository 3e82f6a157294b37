"""Predicting changes nothing for other threads, and its memory follows the size of a row and not the number of them."""

import gc
import threading
import tracemalloc

import numpy as np
import pytest

import minigrad as mg
from minigrad.nn import BatchNorm, Conv2d, Dense, Dropout, Flatten, MaxPool2d, Sequential
from minigrad.staging import trace
from minigrad.training import predict, sweep

X = np.random.default_rng(0).normal(5, 1, size=(64, 4)).astype("float32")


def trained(meanwhile=None, compile=True):
    mg.seed(0)
    model = Sequential(BatchNorm(4), Dropout(0.5), Dense(4, 1))
    stop = threading.Event()

    def poll():
        while meanwhile and not stop.is_set():
            meanwhile(model)

    thread = threading.Thread(target=poll)
    thread.start()
    try:
        for _ in range(4):
            options = {"optimizer": mg.optim.SGD(model.parameters()), "epochs": 10, "compile": compile}
            mg.fit(model, X, X[:, 0], loss=mg.losses.mse, verbose=False, **options)
    finally:
        stop.set()
        thread.join()
    return [*model[0].running_mean.tolist(), *model[2].weight.flatten().tolist()]


@pytest.mark.parametrize("compile", [True, False])
@pytest.mark.parametrize(
    "meanwhile",
    [
        lambda model: mg.predict(model, X[:3]),
        lambda model: mg.evaluate(model, X, X[:, 0], loss=mg.losses.mse),
        lambda model: mg.evaluate(model, X, X[:, 0], objective=lambda m, x, y: m(x).mean(), metrics=["mae"]),
    ],
)
def test_another_thread_that_predicts_changes_no_training(meanwhile, compile):
    assert trained(meanwhile, compile) == trained(compile=compile)


def test_eval_mode_belongs_to_the_thread_that_evaluates():
    model, seen = Dropout(0.5), []

    def objective(model, x, y):
        thread = threading.Thread(target=lambda: seen.append(model.training))
        thread.start()
        thread.join()
        seen.append(model.training)
        return x.mean()

    mg.evaluate(model, X, objective=objective)
    assert seen == [True, False]


def images(rows):
    model = Sequential(Conv2d(1, 8, 3, activation="relu"), MaxPool2d(2), Flatten(), Dense(8 * 7 * 7, 2))
    return model, np.ones((rows, 1, 16, 16), "float32")


def test_predict_keeps_nothing_for_each_number_of_rows():
    model, x = images(200)
    mg.predict(model, x[:130])
    tracemalloc.start()
    for rows in range(131, 151):
        mg.predict(model, x[:rows])
    kept, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert kept < 2 * 2**20  # one workspace is about 2 MB


def test_large_rows_go_in_small_blocks(monkeypatch):
    model, x = images(300)
    wanted = mg.predict(model, x)
    for module in predict, sweep:
        monkeypatch.setattr(module, "BLOCK_BYTES", 2**18)
    model.append(lambda y: y)
    np.testing.assert_allclose(mg.predict(model, x), wanted, rtol=1e-5)
    assert min(block for block, *_ in model._traces[None].blocks) <= 8

    def objective(model, x, y):
        return model(x).mean() * 0 + len(x)

    assert mg.evaluate(model, x[:296], objective=objective)["loss"] <= 8


def test_fit_frees_its_code_and_its_rows_with_no_collection():
    model = Sequential(Dense(4, 2), lambda x: x * 2, Dense(2, 1))
    gc.collect()
    gc.disable()
    try:
        before = len(trace._all_compiled)
        mg.fit(model, X, X[:, 0], loss=mg.losses.mse, optimizer=mg.optim.SGD(model.parameters(), 1e-3), epochs=5)
        assert len(trace._all_compiled) == before
    finally:
        gc.enable()


def test_predict_goes_on_without_the_memory_for_more_threads(monkeypatch):
    def no_memory(self, arguments):
        raise MemoryError

    monkeypatch.setattr("minigrad.compiler.targets.cpu.executable.CpuExecutable.run_blocks", no_memory)
    model, x = mg.nn.Dense(2, 1), np.arange(600, dtype="float32").reshape(300, 2)
    np.testing.assert_allclose(mg.predict(model, x), model(mg.tensor(x)).numpy(), rtol=1e-4, atol=1e-4)

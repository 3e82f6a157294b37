"""The gradients of many parts of one tensor: right, and at the cost of the parts."""

import math
import tracemalloc

import numpy as np
import pytest

import minigrad as mg
from tests.op_cases import assert_close, compiled, trace

KEYS = {
    "columns": lambda t: np.s_[:, t],
    "with gaps": lambda t: np.s_[1:, t // 3 * 3, ::-1],
    "windows": lambda t: np.s_[:, t : t + 3],
    "backwards": lambda t: np.s_[:, t : max(t - 5, 0) : -2],
    "cells": lambda t: np.s_[t % 3, t],
    "patches": lambda t: np.s_[t % 2 : t % 2 + 2, t : t + 2],
    "arrays": lambda t: np.s_[:, [t, 0, t]],
    "two arrays": lambda t: np.s_[[0, 2], [t, t // 2]],
    "mixed": lambda t: [np.s_[:, t], np.s_[:, [t]], np.s_[1, t : t + 2]][t % 3] if t else ...,
}


def total(u, key):
    return sum(mg.sin(u[key(t)] * (1 + t / 8)).sum() for t in range(u.shape[1]))


@pytest.mark.parametrize("key", [*KEYS.values(), lambda t: np.s_[:, :t]], ids=[*KEYS, "prefixes"])
def test_the_gradient_is_right_eagerly_and_compiled(key):
    u = np.random.default_rng(0).normal(size=(3, 30, 2))
    first, second = np.zeros_like(u), np.zeros_like(u)
    for t in range(30):
        rate = 1 + t / 8
        np.add.at(first, key(t), rate * np.cos(u[key(t)] * rate))
        np.add.at(second, key(t), -(rate**2) * np.sin(u[key(t)] * rate))
    u = mg.tensor(u)
    assert_close(mg.grad(total)(u, key), first)
    assert_close(mg.grad(lambda u: mg.grad(total)(u, key).sum())(u), second)
    assert_close(compiled(lambda u: [mg.grad(total)(u, key)], u)(u)[0], first)


@pytest.mark.parametrize("key", KEYS.values(), ids=list(KEYS))
@pytest.mark.filterwarnings("ignore:the Python loop")
def test_the_work_follows_the_number_of_steps(key):
    def work(steps):
        graph = trace(lambda u: [mg.jvp(mg.grad(lambda u: total(u, key)), u)[1]], mg.zeros((3, steps, 2))).graph
        return sum(math.prod(node.shape) for node in graph.nodes if node.op not in ("permute_dims", "reshape"))

    assert work(120) < 4.5 * work(30)


def test_overlapping_slices_are_not_all_held_at_once():
    u = mg.zeros((400, 500), requires_grad=True)
    loss = sum(u[:t].sum() for t in range(400))
    tracemalloc.start()
    loss.backward()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert u.grad[:, 0].tolist() == list(range(399, -1, -1)) and peak < 50 * u.size * 4

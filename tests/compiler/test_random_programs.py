"""Compiled equals eager on programs that nobody wrote."""

from functools import partial

import numpy as np
import pytest
from hypothesis import given, settings

import minigrad as mg
from tests.compiler.programs import (
    ASSIGNMENTS,
    Program,
    assert_program_compiles,
    image_program,
    looping_programs,
    programs,
    random_program,
)
from tests.op_cases import compiled


@settings(max_examples=100)
@given(program=programs)
def test_compiled_equals_eager(program, device):
    assert_program_compiles(program, device)


@settings(max_examples=25)
@given(program=looping_programs)
def test_compiled_equals_eager_with_loops(program, device):
    assert_program_compiles(program, device)


@pytest.mark.parametrize("seed", range(24))
def test_compiled_equals_eager_on_images(seed, monkeypatch, device):
    assert_program_compiles(image_program(seed, monkeypatch), device, steps=1)


@pytest.mark.parametrize("normalizes", [False, True])
def test_a_network_for_images_of_real_size(normalizes):
    nn = mg.nn
    first = nn.Conv2d(3, 16, 5, padding=2), *[nn.BatchNorm(16)] * normalizes, "tanh", nn.MaxPool2d(2)
    model = nn.Sequential(*first, nn.Conv2d(16, 32, 3, 2, 1), nn.Flatten(), nn.Dense(32 * 7 * 8, 3)).astype("float64")
    x = mg.random.normal((13, 3, 29, 32), dtype="float64")
    gradients = mg.grad(lambda model, x: mg.sin(model(x)).sum())
    for found, expected in zip(compiled(partial(gradients, model), x)(x), gradients(model, x), strict=True):
        np.testing.assert_allclose(found, expected.numpy(), atol=1e-9)


@pytest.mark.parametrize("shape", [(5, 5), (33, 33), (3, 70)])
@pytest.mark.parametrize("assignment", ASSIGNMENTS)
def test_assignments_read_the_old_values(assignment, shape, device):
    p, q = np.random.default_rng(0).integers(-99, 99, (2, *shape)).astype("float32")
    lines = ["before = p.value()", assignment.format(p="p", q="p2"), "after = p * before"]
    assert_program_compiles(Program({"p": p, "p2": q}, lines, ["before", "after"]), device, steps=3)


def test_the_comparison_catches_a_small_error():
    def slightly_wrong(recorded):
        executable = recorded.compile()
        return lambda *arrays: [y * y.dtype.type(1.001) for y in executable(*arrays)]

    caught = 0
    for seed in range(20):
        try:
            assert_program_compiles(random_program(seed, 8, finite=True), build=slightly_wrong, steps=1)
        except AssertionError:
            caught += 1
    assert caught >= 18

"""Compiled equals eager on programs that nobody wrote."""

import numpy as np
import pytest
from hypothesis import given, settings

from tests.compiler.programs import (
    ASSIGNMENTS,
    Program,
    assert_program_compiles,
    looping_programs,
    programs,
    random_program,
)


@settings(max_examples=100)
@given(program=programs)
def test_compiled_equals_eager(program, device):
    assert_program_compiles(program, device)


@settings(max_examples=25)
@given(program=looping_programs)
def test_compiled_equals_eager_with_loops(program, device):
    assert_program_compiles(program, device)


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

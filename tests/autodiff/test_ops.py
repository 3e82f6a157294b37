"""Every case of the op table against NumPy and against finite differences."""

import functools
import inspect

import numpy as np
import pytest

import minigrad as mg
from tests.op_cases import CASES, FLOATS, NUMPY, TYPED_CASES, assert_close

FLOAT_CASES = [case for case in CASES if "float64" in case.dtypes]


def numpy_result(case, arrays):
    with np.errstate(all="ignore"):
        result = np.asarray(case(*arrays, xp=NUMPY))
    fraction_of_integers = result.dtype.kind == "f" and arrays[0].dtype.kind != "f" and "astype" not in case.expression
    return result.astype("float32") if fraction_of_integers else result


@pytest.mark.parametrize(("case", "dtype"), TYPED_CASES, ids=str)
def test_value_and_dtype_match_numpy(case, dtype, device):
    for arrays in [case.samples(dtype), *(case.edges(dtype) if dtype in FLOATS else ())]:
        result = case(*(mg.tensor(x, device=device) for x in arrays))
        assert result.numpy().dtype == result.dtype
        assert_close(result, numpy_result(case, arrays))


@pytest.mark.parametrize("case", FLOAT_CASES, ids=str)
def test_first_and_second_gradients(case, device):
    tensors = [mg.tensor(x, device=device) for x in case.samples("float64")]
    shape = case(*tensors).shape
    weights = np.random.default_rng(2).normal(size=shape)

    def total(*operands):  # the sine gives linear ops a second derivative to get wrong
        return (mg.sin(case(*operands).astype("float64") / 8) * 8 * weights).sum()

    assert mg.gradcheck(total, *tensors, order=2)


@pytest.mark.parametrize("case", FLOAT_CASES, ids=str)
def test_float32_gradients_are_float32_and_accurate(case, device):
    narrow = [mg.tensor(x, device=device) for x in case.samples("float32")]
    wide = case.value_and_gradients(*(x.astype("float64") for x in narrow))
    for found, expected in zip(case.value_and_gradients(*narrow)[1:], wide[1:], strict=True):
        assert_close(found, expected.astype("float32"))


@pytest.mark.parametrize("case", CASES, ids=str)
def test_vmap_equals_a_loop(case, device):
    """With every operand batched, and with the last alone."""
    arrays = case.samples("float64" if "float64" in case.dtypes else case.dtypes[-1])
    first, second = ([mg.tensor(x, device=device) for x in member] for member in (arrays, map(np.flip, arrays)))
    for shared in {0, len(arrays) - 1}:
        batched = [mg.stack(pair) for pair in zip(first[shared:], second[shared:], strict=True)]
        found = mg.vmap(functools.partial(case.value_and_gradients, *first[:shared]))(*batched)
        members = [case.value_and_gradients(*first[:shared], *member[shared:]) for member in (first, second)]
        for y, *expected in zip(found, *members, strict=True):
            assert_close(y, mg.stack(expected))


@pytest.mark.parametrize("case", FLOAT_CASES, ids=str)
def test_forward_mode_agrees_with_backward(case):
    tensors = list(map(mg.tensor, case.samples("float64")))
    value, *gradients = case.value_and_gradients(*tensors)
    if gradients:
        directions = [mg.cos(x * 7) for x in tensors]
        _, change = mg.jvp(lambda xs: case(*xs), tensors, directions)
        expected = sum((gradient * direction).sum() for gradient, direction in zip(gradients, directions, strict=True))
        assert_close((change * np.cos(np.arange(value.size)).reshape(value.shape)).sum(), expected)


OPERATORS = {
    **{"add": "a + b", "subtract": "a - b", "multiply": "a * b", "divide": "a / b", "floor_divide": "a // b"},
    **{"remainder": "a % b", "power": "a ** b", "matmul": "a @ b", "negative": "-a", "positive": "+a", "invert": "~a"},
    **{"equal": "a == b", "not_equal": "a != b", "less": "a < b", "less_equal": "a <= b", "greater": "a > b"},
    **{"greater_equal": "a >= b", "bitwise_and": "a & b", "bitwise_or": "a | b", "bitwise_xor": "a ^ b"},
    **{"bitwise_left_shift": "a << b", "bitwise_right_shift": "a >> b"},
}


@pytest.mark.parametrize(("name", "expression"), OPERATORS.items())
def test_a_named_operator_is_that_operator(name, expression):
    operands = {"a": mg.tensor([[5, 2], [3, 1]]), "b": mg.tensor([[1, 2], [4, 3]])}
    found = getattr(mg, name)(*[x for letter, x in operands.items() if letter in expression])
    assert found.tolist() == eval(expression, operands).tolist()


def test_the_table_has_every_op():
    functions = [value for value in vars(mg).values() if inspect.isfunction(value)]
    ops = {
        f.__name__ for f in functions if f.__module__.startswith(("minigrad.autodiff.ops", "minigrad.autodiff.sort"))
    }
    ops -= {"require", "broadcast_shapes", *OPERATORS, *vars(mg.autodiff.ops.creation)}
    text = " ".join(case.expression for case in CASES)
    assert [name for name in ops if f"{name}(" not in text] == []

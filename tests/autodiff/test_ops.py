"""Every case of the op table against NumPy and against finite differences."""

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


def test_the_table_has_every_op():
    not_ops = {"Tensor", "no_grad", "require", "seed", "custom_gradient", "scan", "while_loop", "broadcast_shapes"}
    modules = ("creation", "transforms")
    ops = [name for name in mg.autodiff.__all__ if not getattr(mg, name).__module__.endswith(modules)]
    text = " ".join(case.expression for case in CASES).replace("@", "matmul(")
    assert [name for name in ops if name not in not_ops and f"{name}(" not in text] == []

"""`mg.linalg` against NumPy and SciPy, eager and compiled, row by row and by halves."""

import numpy as np
import pytest
import scipy.linalg

import minigrad as mg
from tests.op_cases import compiled

linalg = mg.linalg


def normal(*shape):
    return np.random.default_rng(sum(shape)).normal(size=shape)


def both_ways(function, *arrays, device="cpu"):
    """A function of tensors that gives a list, as two functions of arrays: eager and compiled."""

    def on_arrays(run):
        return lambda *arrays: [np.asarray(y) for y in run(*[mg.tensor(x, device=device) for x in arrays])]

    return on_arrays(function), on_arrays(compiled(function, *[mg.tensor(x, device=device) for x in arrays]))


def everything(a, b, linalg=linalg):
    covariance = a @ a.mT + np.eye(a.shape[-1])
    return [linalg.solve(a, b), linalg.inv(a), linalg.det(a), *linalg.slogdet(a), linalg.cholesky(covariance)]


@pytest.mark.parametrize(
    ("left", "right"),
    [
        ((1, 1), (1,)),
        ((3, 1, 2, 2), (4, 2, 1)),
        ((5, 5), (2, 5, 3)),
        ((2, 9, 9), (9,)),
        ((0, 0), (0, 2)),
        ((0, 3, 3), (3,)),
        ((3, 3), (3, 0)),
    ],
    ids=str,
)
def test_values_equal_numpys(left, right, device):
    a, b = normal(*left), normal(*right)
    if a.shape[-1] > 1:
        a[..., 0, 0] = 0  # so that rows must be swapped
    for run in both_ways(everything, a, b, device=device):
        for found, expected in zip(run(a, b), everything(a, b, np.linalg), strict=True):
            np.testing.assert_allclose(found, expected, rtol=1e-9, atol=1e-11, strict=True)


@pytest.mark.parametrize("shape", [(2, 17, 17), (35, 35)], ids=str)
def test_larger_matrices_go_by_halves(shape):
    a, b = normal(*shape), normal(*shape[:-1], 2)

    def function(a, b, linalg=linalg):
        return [linalg.solve(a, b), *linalg.slogdet(a), linalg.cholesky(a @ a.mT)]

    for found, expected in zip(both_ways(function, a, b)[1](a, b), function(a, b, np.linalg), strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-9, atol=1e-11, strict=True)


@pytest.mark.parametrize("size", [4, 17])
@pytest.mark.parametrize(
    "options", [{}, {"lower": True, "unit_diagonal": True}, {"lower": True, "trans": "T"}], ids=str
)
def test_only_one_triangle_is_read(size, options, device):
    a, b = normal(size, size) / size + np.eye(size) * 2, normal(size, 2)
    unread = np.tri(size, k=-1, dtype=bool)
    a[unread.T if options else unread] = np.nan

    def function(a, b):
        return [linalg.solve_triangular(a, b, **options), linalg.cholesky(a, upper=not options)]

    expected = [
        scipy.linalg.solve_triangular(a, b, check_finite=False, **options),
        scipy.linalg.cholesky(a, lower=bool(options), check_finite=False),
    ]
    for run in both_ways(function, a, b, device=device):
        for found, wanted in zip(run(a, b), expected, strict=True):
            np.testing.assert_allclose(found, wanted, atol=1e-13)


@pytest.mark.parametrize(
    "expression",
    [
        "linalg.solve(a, a[0] ** 2)",
        "linalg.solve_triangular(a, a.T, trans=1, unit_diagonal=True)",
        "linalg.cholesky(a + 3 * np.eye(len(a)), upper=True)",
        "linalg.det(a)",
    ],
)
def test_gradients_to_the_third_order(expression):
    def total(a):
        return mg.sin(eval(expression, {"linalg": linalg, "np": np, "a": a})).sum()

    assert mg.gradcheck(total, normal(2, 2) / 3 + np.eye(2), order=3)
    assert mg.gradcheck(total, normal(5, 5) / 3 + np.eye(5), order=2)


def test_a_gaussian_process_has_one_gradient_by_either_route(device):
    x, y = np.linspace(0, 5, 17), np.sin(np.linspace(0, 5, 17))

    def gradients(p):
        def covariance(p):
            return mg.exp(-((x[:, None] - x) ** 2) * p[0]) + p[1] * np.eye(17)

        def by_cholesky(p):
            factor = linalg.cholesky(covariance(p))
            return (linalg.solve_triangular(factor, y, lower=True) ** 2).sum() + 2 * mg.log(mg.diag(factor)).sum()

        def by_solve(p):
            return y @ linalg.solve(covariance(p), y) + linalg.slogdet(covariance(p)).logabsdet

        return [mg.grad(by_cholesky)(p), mg.grad(by_solve)(p)]

    p = np.array([0.7, 0.01])
    first, *others = [gradient for run in both_ways(gradients, p, device=device) for gradient in run(p)]
    np.testing.assert_allclose(others, [first] * 3, rtol=1e-9)


@pytest.mark.parametrize("size", [1, 3, 6])
def test_the_gradient_of_det_at_a_singular_matrix(size, device):
    a = np.round(normal(3, size, size) * 3)
    a[0, :, -1], a[1, -1], a[2] = a[0, :, 0] * (size > 1), 0, 0
    minors = [[np.linalg.det(np.delete(np.delete(a, i, 1), j, 2)) for j in range(size)] for i in range(size)]
    expected = np.moveaxis(minors, -1, 0) * (-1) ** np.add.outer(range(size), range(size))
    for run in both_ways(
        lambda a: [mg.grad(lambda a: linalg.det(a).sum())(a), *linalg.slogdet(a[1:])], a, device=device
    ):
        gradient, signs, logarithms = run(a)
        np.testing.assert_allclose(gradient, expected, atol=1e-11 * abs(expected).max())
        assert (signs.tolist(), logarithms.tolist()) == ([0, 0], [-np.inf, -np.inf])


def test_the_hessian_of_det_at_a_singular_matrix_is_right_or_refused():
    assert mg.gradcheck(linalg.det, np.ones((3, 3)), order=2)
    with pytest.raises(linalg.LinAlgError, match="a second derivative of det: the matrix is singular"):
        mg.hessian(linalg.det)(np.ones((5, 5)))


@pytest.mark.parametrize("size", [3, 10, 20])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_singular_matrices_are_refused_and_badly_scaled_ones_are_not(size, dtype):
    rng, good = np.random.default_rng(size), np.stack([np.eye(size, dtype=dtype)] * 2)
    for run in both_ways(lambda a: [linalg.solve(a, np.ones(size))], good):
        a = good.copy()
        for _ in range(10):
            a[1] = rng.integers(-9, 9, (size, size - 1)) @ rng.integers(-9, 9, (size - 1, size))
            with pytest.raises(linalg.LinAlgError, match=r"solve: the matrix at \[1\] is singular"):
                run(a)
        a[1] = normal(size, size) * np.logspace(-15, 15, size) * np.logspace(2, -2, size)[:, None]
        np.testing.assert_allclose(run(a)[0], np.linalg.solve(a, np.ones(size, dtype)), rtol=1e-5)
        a[1, 0, 0] = np.nan
        assert np.isnan(run(a)[0]).any(axis=1).tolist() == [False, True]


def test_an_ill_conditioned_system_is_solved_with_a_small_residual(device):
    a, b = scipy.linalg.hilbert(10), np.ones(10)
    for run in both_ways(lambda a: [linalg.solve(a, b)], a, device=device):
        [x] = run(a)
        assert abs(a @ x - b).max() < 1e-15 * abs(x).max()


@pytest.mark.parametrize(
    "bad",
    [[[1, 2], [2, 1]], [[1, 1], [1, 1]], [[0, 0], [0, 1]], [[1, np.nan], [2, 1]], [[0.1, 0.3], [0.3, 0.9]]],
    ids=str,
)
def test_cholesky_refuses_what_is_not_definite(bad, device):
    for run in both_ways(lambda a: [linalg.cholesky(a)], np.eye(2), device=device):
        with pytest.raises(linalg.LinAlgError, match="cholesky: the matrix is not positive definite"):
            run(np.float64(bad))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("inv(mg.ones((2, 3)))", r"square matrices along the last two axes, not shape \(2, 3\)"),
        ("inv(mg.zeros((2, 2)))", "inv: the matrix is singular"),
        ("solve(mg.ones((5, 2, 2)), mg.ones((5, 2)))", r"pass b\[\.\.\., None\]"),
        ("solve_triangular([[1, 2], [3, 0]], [1, 1])", "a zero on its diagonal"),
        ("norm(mg.ones((2, 2)), 2)", "no ord 2 along axes"),
    ],
)
def test_an_error_names_its_cause(call, message):
    with pytest.raises(ValueError, match=message):
        eval(f"mg.linalg.{call}")


@pytest.mark.parametrize(
    ("ord", "axis"),
    [
        (None, None),
        *[(ord, (2, 0)) for ord in ("fro", 1, -1, np.inf, -np.inf)],
        *[(ord, 1) for ord in (0, 0.5, -2, 3, -np.inf)],
    ],
    ids=str,
)
def test_norms(ord, axis, device):
    x = normal(2, 3, 4)
    for keepdims in (False, True):
        found = linalg.norm(mg.tensor(x, device=device), ord, axis, keepdims)
        np.testing.assert_allclose(found.numpy(), np.linalg.norm(x, ord, axis, keepdims), strict=True)

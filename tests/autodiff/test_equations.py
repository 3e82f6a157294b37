"""`odeint` beside SciPy and exact solutions, eagerly and compiled."""

import numpy as np
import pytest
from scipy.integrate import solve_ivp

import minigrad as mg

both_ways = pytest.mark.parametrize("run", [lambda f: f, mg.jit], ids=["eager", "compiled"])
both_methods = pytest.mark.parametrize("method", ["dopri5", "rk4"])

EQUATIONS = {
    "predators": (lambda t, y: [y[0] * (1.5 - y[1]), y[1] * (y[0] - 3)], [10.0, 5.0], np.linspace(0, 6, 40)),
    "van der Pol": (lambda t, y: [y[1], 5 * (1 - y[0] ** 2) * y[1] - y[0]], [2.0, 0.0], np.array([0, 0.01, 7, 7, 9])),
    "driven, backwards": (lambda t, y: [1 / (1 + t * t) + y[0] / 4], [0.0], np.linspace(5, -3, 300)),
}


def exact(f, y0, times):
    return solve_ivp(f, times[[0, -1]], y0, "DOP853", dense_output=True, rtol=1e-12, atol=1e-13).sol(times).T


def decay(t, y):
    return -y


@both_ways
@pytest.mark.parametrize(("dtype", "rtol", "error"), [("float32", 1e-6, 1e-4), ("float64", 1e-9, 1e-7)])
@pytest.mark.parametrize("name", EQUATIONS)
def test_the_solution_is_scipys(name, dtype, rtol, error, run, device):
    f, y0, times = EQUATIONS[name]
    solve = run(lambda y0: mg.odeint(f, y0, times, rtol=rtol, atol=rtol / 100))
    found, expected = solve(mg.tensor(y0, dtype=dtype, device=device)), exact(f, y0, times)
    assert (found.dtype, found.shape) == (dtype, expected.shape)
    np.testing.assert_allclose(found.numpy(), expected, atol=error * abs(expected).max())


def test_it_needs_about_as_many_evaluations_as_scipy():
    f, y0, _ = EQUATIONS["predators"]
    calls = []
    mg.odeint(lambda t, y: calls.append(t) or f(t, y), np.array(y0), np.linspace(0, 6, 200))
    assert len(calls) < 1.2 * solve_ivp(f, (0, 6), y0, rtol=1e-6, atol=1e-8).nfev
    assert min(calls) >= 0 and max(calls) <= 6


def test_many_times_do_not_use_up_max_steps():
    times = np.linspace(0, 1, 2000)
    np.testing.assert_allclose(mg.odeint(decay, 1.0, times, max_steps=20).numpy(), np.exp(-times), rtol=2e-6)


def test_rk4_is_of_order_four():
    f, y0, _ = EQUATIONS["driven, backwards"]
    grids = [np.linspace(2, 0, steps + 1) for steps in (20, 40)]
    coarse, fine = (abs(mg.odeint(f, np.array(y0), t, method="rk4").numpy() - exact(f, y0, t)).max() for t in grids)
    assert coarse / fine == pytest.approx(16, rel=0.1)


@both_ways
@both_methods
@pytest.mark.parametrize("direction", [1, -1])
def test_gradients_reach_the_constants_the_start_and_the_times(direction, method, run, device):
    def solved(rate, y0, times):
        return mg.odeint(lambda t, y: rate * t * y, y0, times, method=method, rtol=1e-9, atol=1e-11)

    def known(rate, y0, times):
        return y0 * mg.exp(rate * (times**2 - times[0] ** 2) / 2)[:, None]

    def gradient(solution):
        return mg.grad(lambda x: mg.sin(solution(x[0], x[1:3], x[3:])).sum())

    times = np.sort([0.5, *np.linspace(0.5, 1.5, 40)])[::direction]
    x = mg.tensor(np.array([-0.7, 1.0, 2.0, *times]), device=device)
    np.testing.assert_allclose(run(gradient(solved))(x).numpy(), gradient(known)(x).numpy(), atol=3e-6)


@pytest.mark.parametrize("times", [np.linspace(0, 3, 4), np.linspace(0, 30, 71)], ids=["few", "many"])
def test_a_compiled_gradient_is_the_eager_one_though_float32_rounds_the_errors_differently(times):
    def loss(weights):
        first, second, third = weights
        return (mg.odeint(lambda t, y: mg.tanh(mg.tanh(y @ first) @ second) @ third, y0, times) ** 2).mean()

    y0, compiled = mg.random.uniform((32, 2), 0.7, 1.5), mg.jit(mg.grad(loss))
    for _ in range(8):
        weights = [mg.random.normal(shape) / 8 for shape in ((2, 32), (32, 32), (32, 2))]
        expected = mg.grad(loss)(weights)[0].numpy()
        np.testing.assert_allclose(compiled(weights)[0].numpy(), expected, atol=1e-4 * abs(expected).max())


@both_ways
def test_second_derivatives(run):
    curvature = run(mg.grad(mg.grad(lambda rate: mg.odeint(lambda t, y: rate * y, 1.0, [0, 2])[1])))
    assert curvature(mg.tensor(-0.5)).item() == pytest.approx(4 / np.e, rel=1e-4)


@pytest.mark.parametrize("start", [0.0, 1e-12, 1.0])
def test_a_solution_at_rest_has_the_right_gradient(start):
    def end(supply):
        return mg.odeint(lambda t, y: supply - 3 * y, start, [0, 1, 50])[1:].sum()

    assert mg.grad(end)(mg.tensor(3 * start)).item() == pytest.approx((2 - np.exp(-3)) / 3, rel=1e-3)


@both_ways
def test_under_vmap_each_member_is_solved_alone(run):
    slopes = run(mg.vmap(mg.grad(lambda rate: mg.odeint(lambda t, y: rate * y, 1.0, [0, 2])[1])))
    rates = np.float32([0.1, -1, -3])
    np.testing.assert_allclose(slopes(mg.tensor(rates)).numpy(), 2 * np.exp(2 * rates), rtol=1e-4)


def test_each_row_of_a_batch_meets_the_tolerance():
    rates = np.float32([40, *[0.01] * 999])[:, None]
    ys = mg.odeint(lambda t, y: rates * y[:, ::-1] * [1, -1], np.float32([[0, 1]] * 1000), [0, 1])
    np.testing.assert_allclose(ys.numpy()[1], np.hstack([np.sin(rates), np.cos(rates)]), atol=3e-5)


@both_methods
def test_late_times_lose_no_accuracy(method):
    times = np.linspace(0, 1, 30)
    ys = mg.odeint(decay, 1.0, 1.7e9 + times, method=method)
    np.testing.assert_allclose(ys.numpy(), np.exp(-times), rtol=3e-6)


@both_methods
def test_edge_cases(method):
    assert mg.odeint(decay, [1, 2], [3], method=method).tolist() == [[1, 2]]
    assert mg.odeint(decay, 1, [3, 3], method=method).tolist() == [1, 1]
    assert mg.odeint(decay, np.ones((0, 2)), [0, 1], method=method).shape == (2, 0, 2)
    assert mg.odeint(lambda t, y: 2, 0, range(3), method=method, atol=0).tolist() == pytest.approx([0, 2, 4])
    in_float64 = mg.odeint(lambda t, y: mg.zeros((), "float64"), 0.1, [0, 1], method=method)
    assert in_float64.tolist() == [0.1, 0.1]


def test_a_tolerance_finer_than_float32_gives_its_best():
    assert mg.odeint(decay, 1.0, [0, 5], rtol=1e-14, atol=0)[1].item() == pytest.approx(np.exp(-5), rel=2e-6)


@both_ways
def test_a_trial_step_into_nan_is_taken_again_shorter(run):
    def end(rate):
        return mg.odeint(lambda t, y: -rate * mg.sqrt(y), 1.0, [0, 1.9], rtol=1e-3)[1]

    value, gradient = run(mg.value_and_grad(end))(mg.tensor(1.0))
    assert (value.item(), gradient.item()) == pytest.approx((0.0025, -0.095), rel=0.02)


@both_methods
def test_a_neural_equation_is_fitted_compiled(method):
    class Flow(mg.nn.Module):
        def __init__(self):
            self.slope = mg.nn.Dense(2, 2)

        def forward(self, y0):
            return mg.odeint(lambda t, y: self.slope(y), y0, np.linspace(0, 1, 6), method=method)[-1]

    model, x = Flow(), mg.random.normal((16, 2)).numpy()
    turned = x @ [[np.cos(1), np.sin(1)], [-np.sin(1), np.cos(1)]]
    optimizer = mg.optim.Adam(model.parameters(), 0.05)
    assert mg.fit(model, x, turned, loss=mg.losses.mse, optimizer=optimizer, epochs=300, verbose=False).compiled
    np.testing.assert_allclose(model.slope.weight.numpy(), [[0, 1], [-1, 0]], atol=0.01)
    np.testing.assert_allclose(mg.predict(model, x), turned, atol=0.01)


@both_ways
@pytest.mark.parametrize(
    ("f", "y0", "times", "options", "error", "message"),
    [
        (lambda t, y: -1e4 * y, 1, [0, 9], {"max_steps": 50}, RuntimeError, r"max_steps=50 .* t = 0\.00.* stiff"),
        (lambda t, y: y * y, 1, [0, 2], {"rtol": 1e-4}, FloatingPointError, r"t = (1|0\.999).* blows up"),
        (lambda t, y: mg.sqrt(1 - t), 1, [0, 2], {}, FloatingPointError, "t = 1: .* NaN"),
        (lambda t, y: mg.sqrt(1 - t), 1, [0, 1, 2], {"method": "rk4"}, FloatingPointError, "NaN .* t = 2"),
        (lambda t, y: mg.log(-y), 1, [0, 1], {}, FloatingPointError, "nan at the start"),
        (decay, np.nan, [0, 1], {}, ValueError, "y0 must be finite"),
        (decay, 1, [0, 2, 1, 3], {}, ValueError, "1 is out of order"),
        (decay, 1, [0, 2, 0], {"method": "rk4"}, ValueError, "0 is out of order"),
        (decay, 1, [0, np.inf], {}, ValueError, "times must be finite"),
        (decay, 1, 5, {}, ValueError, "begin with the start"),
        (lambda t, y: y.sum(), [1, 2], [0, 1], {}, ValueError, r"shape of y, \(2,\), not \(\)"),
        (decay, 1, [0, 1], {"method": "euler"}, ValueError, "'dopri5' or 'rk4', not 'euler'"),
        (decay, 1, [0, 1], {"atol": -1}, ValueError, "at least 0, not 1e-06 and -1"),
        (decay, [1, 2], [0, 1], {"atol": [1e-6, 1e-9]}, ValueError, "each one finite number"),
        (decay, 1, [0, 1], {"max_steps": 1e5}, ValueError, "max_steps is an integer"),
    ],
)
def test_failures_are_named(f, y0, times, options, error, message, run):
    solve = run(lambda y0, times: mg.odeint(f, y0, times, **options))
    with pytest.raises(error, match=message):
        solve(mg.tensor(y0, dtype="float32"), mg.tensor(times))

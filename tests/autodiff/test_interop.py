"""A gradient flows or the call is refused, whichever library a tensor meets."""

import math
from math import exp

import numpy as np
import pytest
import scipy.linalg
import scipy.special
import scipy.stats

import minigrad as mg
from tests.op_cases import assert_close

POINT = np.array([0.7, 1.9])

FLOWING = [
    *("np.linalg.det(w * np.eye(2))", "np.linalg.solve(np.diag(w), POINT)", "np.linalg.norm(np.diag(w), 1)"),
    *("np.sort(w)", "np.tril(w)", "np.roll(w, 1)", "np.trace(np.diag(w))", "np.interp(w, [0, 1, 2], [1, 5, 2])"),
    *("np.sum(w**2)", "np.mean(w, 0, None, None, True)", "np.var(w, ddof=1)", "np.amax(w)", "np.linalg.norm(w)"),
    *("np.exp(w)", "np.abs(w - 1)", "np.square(w)", "np.power(2, w)", "np.maximum(np.ones(2), w)", "np.negative(w)"),
    *("np.dot(w, w)", "np.clip(w, a_min=1, a_max=None)", "np.where(w > 1, w, 0)", "np.stack([w, POINT], 1)"),
    *("np.concatenate((POINT, w))", "np.reshape(w, (2, 1))", "np.transpose(w[None], (1, 0))", "np.ravel(w)"),
    *("np.linspace(w[0], w[1], 4)", "np.pad(w, 1, constant_values=w[0])", "scipy.special.expm1(w)", "POINT * 3.3 % w"),
    *("w * np.argsort(w)", "w * np.isfinite(w) + np.full_like(w, 2)", "w * math.floor(w[1])", "w * (POINT + 1 > w)"),
    *("xp.full(3, w[0])", "xp.full((2, 2), w)", "xp.linspace(0, w, 3)", "xp.arange(w[0], 6, w[1])"),
    *("xp.pad(POINT, (1, 2), constant_values=(w[0], 3))", "xp.pad(POINT, 1, constant_values=w)"),
]
REFUSED = [
    *("np.median(w)", "np.linalg.pinv(w[None])", "np.add.reduce(w)", "np.sum(w, where=[True, False])", "np.cbrt(w)"),
    *("np.geomspace(1, w[0], 3)", "np.full(2, w[0])", "np.exp(w, out=np.zeros(2))", "np.copyto(np.zeros(2), w)"),
    *("np.array([w[0], w[1]])", "np.array([w, w])", "np.asarray(pair)", "np.array([v for v in pair])", "np.sum(pair)"),
    *("scipy.special.j0(w)", "scipy.stats.norm.logpdf(w)", "scipy.linalg.expm(w * np.eye(2))", "np.fft.fft(w).real"),
    *("math.exp(w[0])", "exp(w[0])", "math.fsum(w)", "math.hypot(1, w[1])", "np.random.normal(w)", "rng.normal(0, w)"),
]
REFUSED_IN_FUNCTIONS = ["float(w[0])", "np.asarray(w)", "np.float64(w[0])", "sum(map(exp, w))", "np.from_dlpack(w)"]


def loss_of(expression, xp=mg):
    def loss(w):
        names = {"np": np, "scipy": scipy, "math": math, "exp": exp, "POINT": POINT, "xp": xp, "w": w, "pair": [w, w]}
        value = eval(expression, names | {"rng": np.random.default_rng(0)})
        return w.sum() + (0 if value is None else xp.sum(value * value))

    return loss


def by_backward(loss):
    w = mg.tensor(POINT, requires_grad=True)
    loss(w).backward()
    return w.grad


def by_grad(loss):
    return mg.grad(loss)(POINT)


def by_jvp(loss):
    return mg.stack([mg.jvp(loss, POINT, direction)[1] for direction in np.eye(2)])


def by_fit(loss, **options):
    model, x = mg.nn.Module(), np.zeros((4, 1))
    model.w = mg.nn.Parameter(POINT)
    optimizer = mg.optim.SGD([model.w], lr=1)
    mg.fit(model, x, x, objective=lambda m, x, y: loss(m.w), optimizer=optimizer, epochs=1, verbose=False, **options)
    return POINT - model.w.numpy()


WAYS = [by_backward, by_grad, by_jvp, lambda loss: by_fit(loss, compile=False)]


@pytest.mark.parametrize("expression", FLOWING)
def test_the_gradient_flows(expression):
    plain = loss_of(expression, np)
    expected = [(plain(POINT + step) - plain(POINT - step)) / 2e-6 for step in np.eye(2) * 1e-6]
    for way in WAYS:
        np.testing.assert_allclose(way(loss_of(expression)), expected, rtol=1e-6)


@pytest.mark.parametrize("expression", REFUSED + REFUSED_IN_FUNCTIONS)
def test_the_call_is_refused(expression):
    for way in WAYS[expression in REFUSED_IN_FUNCTIONS :]:
        with pytest.raises(TypeError, match="no gradient flows through"):
            way(loss_of(expression))


@pytest.mark.filterwarnings("error")
def test_a_penalty_in_numpy_compiles_with_validation():
    x = np.zeros((4, 1))
    assert_close(by_fit(lambda w: 10 * np.sum(w**2), validation=(x, x)), 20 * POINT)


def test_a_column_of_a_frame_leaves_an_operator_to_the_tensor():
    column = pytest.importorskip("pandas").Series([3.0, 4.0])
    assert by_backward(lambda w: (column * w).sum()).tolist() == [3, 4]


def test_the_order_of_a_norm_has_a_gradient_at_two():
    assert mg.gradcheck(lambda p: mg.norm(POINT, p), 2.0)


def test_a_copy_passes_the_gradient_on():
    assert mg.grad(lambda a: mg.tensor(a * 2))(2.0).item() == 2


@pytest.mark.parametrize("way", WAYS)
def test_a_loss_can_be_logged(way):
    log = []

    def loss(w):
        log.extend(["%.1f" % w[0], f"{w[0]:.1f}", math.isnan(w[0])])  # noqa: UP031
        total = (w * w).sum()
        log.append(float(total))
        return total

    assert_close(way(loss), 2 * POINT)
    assert log[:4] == ["0.7", "0.7", False, pytest.approx(4.1)]


def test_a_used_loss_is_a_plain_number():
    loss = mg.tensor(2.0, requires_grad=True) * 2
    loss.backward()
    assert (math.sqrt(loss), math.sqrt(loss / 4), np.median([loss, loss]), np.cbrt(loss * 2)) == (2, 1, 4, 2)


def test_an_output_can_be_plotted_and_scored():
    figure = pytest.importorskip("matplotlib.figure").Figure()
    axes, y = figure.subplots(), mg.tensor([[1.0, 2.0], [3.0, 5.0]], requires_grad=True) * 1
    axes.plot(y[0], y[1]), axes.plot([y.sum(), y.max()]), axes.scatter(y[0], y[1], c=y[0]), axes.bar([0, 1], y[0])
    axes.imshow(y), axes.contourf(y), axes.hist(y[0]), axes.fill_between([0, 1], y[0], y[1]), axes.axhline(y.mean())
    figure.draw_without_rendering()
    assert axes.lines[0].get_xydata().tolist() == [[1, 3], [2, 5]]
    assert pytest.importorskip("sklearn.metrics").r2_score([1, 2], y[0]) == 1
    assert np.round(y / 3, 1)[0].tolist() == pytest.approx([0.3, 0.7]) and np.allclose(y, np.asarray(y))


def test_constants_give_arrays_and_operators_give_tensors():
    x, total = mg.tensor([1.0, 2.0]), np.zeros(2)
    assert {type(y) for y in (np.exp(x), np.sort(x), np.stack([x, x]), np.add.accumulate(x))} == {np.ndarray}
    np.add(total, x, out=total)
    before = total
    total += x
    assert (before.tolist(), type(total), total.tolist()) == ([1, 2], mg.Tensor, [2, 4])
    with pytest.raises(TypeError, match="never changes"):
        np.exp(x, out=x)


@pytest.mark.parametrize(
    ("f", "jvp_works"),
    [
        (lambda x: (np.sin(x), lambda g: g * np.cos(x)), True),
        (lambda x: (mg.sin(x), lambda g, slope=np.cos(x.detach().numpy()): g * slope), True),  # noqa: B008
        (lambda x: (mg.sin(x), lambda g: g.numpy() * mg.cos(x)), False),
        (lambda x: (np.sin(x), lambda g: np.asarray(g) * math.cos(x)), False),
    ],
)
def test_a_custom_rule_in_numpy_is_right_or_refused(f, jvp_works):
    sine, x = mg.custom_gradient(f), np.float64(1)
    assert_close(mg.grad(sine)(x), np.cos(x))
    if jvp_works:
        assert_close(mg.jvp(sine, x)[1], np.cos(x))
    for way in [mg.hessian(sine), *([] if jvp_works else [lambda x: mg.jvp(sine, x)])]:
        with pytest.raises(TypeError, match="cannot be differentiated"):
            way(x)


def test_numpy_hides_no_parameter_in_a_custom_function():
    w = mg.tensor(2.0, requires_grad=True)
    assert mg.grad(mg.custom_gradient(lambda x: (x * w.item(), lambda g: g * w.item())))(1.0).item() == 2
    with pytest.raises(ValueError, match="no positional argument"):
        mg.custom_gradient(lambda x: (np.exp(x * w), lambda g: g))(mg.tensor(1.0))


def test_pinned_memory_is_on_the_cpu():
    class Pinned:
        __dlpack__ = staticmethod(POINT.__dlpack__)

        def __dlpack_device__(self):
            return 3, 0

    assert mg.from_dlpack(Pinned()).device == "cpu"


@pytest.mark.parametrize(
    "call",
    [
        lambda t, exp, module, pair, kind: t * exp(t),
        lambda t, exp, module, pair, kind: t * module.exp(t),
        lambda t, exp, module, pair, kind: [f(t) for f in (exp,)],
        lambda t, exp, module, pair, kind: np.array(pair, kind),
        lambda t, exp, module, pair, kind: np.array(pair, dtype=kind),
    ],
)
def test_a_call_is_recognised_among_local_names(call):
    """From Python 3.13, one instruction may load two of them."""
    t = mg.tensor(1.0, requires_grad=True) * 2
    with pytest.raises(TypeError, match="no gradient flows"):
        call(t, math.exp, math, [t, t], float)

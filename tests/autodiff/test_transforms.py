"""`grad` and its relatives."""

import math
from types import SimpleNamespace

import numpy as np
import pytest

import minigrad as mg
from minigrad.autodiff.transforms import jacobians
from tests.op_cases import assert_close, compiled, trace


def test_gradients_nest_to_any_order():
    f = mg.sin
    for order in range(1, 6):
        f = mg.grad(f)
        assert f(np.float64(0.7)).item() == pytest.approx(np.sin(0.7 + order * np.pi / 2))


def test_an_inner_gradient_is_not_confused_with_an_outer_one():
    assert mg.grad(lambda x: x * mg.grad(lambda y: x + y)(1.0))(1.0).item() == 1
    assert mg.grad(lambda x: x * mg.grad(lambda y: x * y * y)(x))(2.0).item() == 24


def test_only_the_first_argument_varies_and_no_grad_is_stored(learned):
    w = learned(3.0)
    value, gradient = mg.value_and_grad(lambda x, y, scale: x * y * scale)(w, w, scale=2)
    assert (value.item(), gradient.item(), w.grad) == (18, 6, None)


def test_backward_goes_through_a_gradient(learned, device):
    w = learned(3.0)
    slope = mg.grad(lambda x: (w * x) ** 2)(mg.tensor(2.0, device=device))
    slope.backward()
    assert (slope.item(), w.grad.item()) == (36, 24)


def test_grad_works_under_no_grad(learned):
    with mg.no_grad():
        gradient = mg.grad(lambda x: x * x)(learned(3.0))
    assert (gradient.item(), gradient.requires_grad) == (6, False)


def test_a_module_gets_a_list_with_zeros_for_what_is_unused(learned):
    used, unused = learned([1.0, 2.0]), learned([[1.0]])
    module = SimpleNamespace(parameters=lambda: [unused, used])
    assert [g.tolist() for g in mg.grad(lambda module: used @ used)(module)] == [[[0]], [2, 4]]


def test_jacobian_and_hessian(device):
    matrix = np.arange(6.0).reshape(2, 3)
    x = mg.tensor(np.array([1.0, 2.0, 3.0]), device=device)
    assert mg.jacobian(lambda x: matrix @ x)(x).tolist() == matrix.tolist()
    assert mg.jacobian(lambda x: mg.tensor([x[0] * x[1], 1.0]))(x).tolist() == [[2, 1, 0], [0, 0, 0]]
    assert mg.jacobian(lambda x: x[:0])(x).shape == (0, 3)
    assert mg.hessian(lambda x: ((matrix @ x) ** 2).sum())(x).tolist() == (2 * matrix.T @ matrix).tolist()
    assert mg.hessian(mg.sum)(x.reshape(3, 1)).tolist() == np.zeros((3, 1, 3, 1)).tolist()


@pytest.mark.parametrize(
    ("f", "x", "message"),
    [
        (lambda x: 0.5 * x, 3, "int64"),
        (lambda x: x, [1.0, 2.0], "single value"),
        (lambda x: (x, x), 1.0, "tuple"),
        (lambda x: mg.sum([x, x]), 1.0, "mg.stack"),
    ],
)
def test_what_has_no_gradient_is_refused(f, x, message):
    with pytest.raises(ValueError, match=message):
        mg.grad(f)(x)


def cube_with(slope):
    return mg.custom_gradient(lambda x: (x**3, lambda g: g * slope(x)))


def test_a_custom_gradient_is_differentiated_and_compiled(device):
    cube = cube_with(lambda x: 5 * x * x)

    def orders(x):
        return [cube(x), mg.grad(cube)(x), mg.grad(mg.grad(cube))(x)]

    x = mg.tensor(2.0, device=device)
    assert [y.item() for y in orders(x)] == [y.item() for y in compiled(orders, x)(x)] == [8, 20, 20]


def test_a_custom_gradient_with_several_arguments(learned):
    @mg.custom_gradient
    def scaled(a, factor, b, c):
        return a * b * factor + c, lambda g: (g * b * factor, None, g * a * factor, None)

    a, b, c = learned([1.0, 2.0]), learned(3.0), learned(1.0)
    scaled(a, 10, b, c).sum().backward()
    assert (a.grad.tolist(), b.grad.item(), c.grad.item()) == ([30, 30], 30, 0)


def test_a_custom_gradient_may_use_numpy():
    sinh = mg.custom_gradient(lambda x: (np.sinh(np.asarray(x)), lambda g: g * np.cosh(np.asarray(x))))
    assert_close(mg.grad(sinh)(np.float64(1)), np.cosh(1.0))


def test_misuse_of_a_custom_gradient_is_refused():
    w = mg.tensor(2.0, requires_grad=True)
    for f, message in [
        (lambda x: (x * w, lambda g: g), "no positional argument"),
        (lambda x: (x, lambda g: (g, g)), "2 values for 1"),
        (lambda x: (x, lambda g: g.sum()), r"shape \(\), not \(2,\)"),
    ]:
        with pytest.raises(ValueError, match=message):
            mg.jacobian(mg.custom_gradient(f))([1.0, 2.0])


@pytest.mark.parametrize("slope", [lambda x: 3.001 * x * x, lambda x: x * np.nan, lambda x: 3 * x[::-1] ** 2])
def test_gradcheck_catches_a_wrong_first_derivative(slope):
    with pytest.raises(AssertionError, match="argument 1"):
        mg.gradcheck(lambda a, b: a * cube_with(slope)(b), 2.0, [0.5, -1.0])


def test_gradcheck_catches_a_wrong_second_derivative():
    cube = cube_with(lambda x: 3 * x * x.detach())
    assert mg.gradcheck(cube, [0.5, -1.0])
    assert mg.gradcheck(cube_with(lambda x: 3 * x * x), [0.5, -1.0], order=3)
    with pytest.raises(AssertionError, match="finite differences"):
        mg.gradcheck(cube, [0.5, -1.0], order=2)


def test_gradcheck_holds_labels_fixed():
    assert mg.gradcheck(lambda x, rows: x[rows] ** 3, [1, 2], np.array([1, 1, 0]), order=2)
    with pytest.raises(ValueError, match="float input"):
        mg.gradcheck(lambda rows: rows * 2, np.array([1]))


def test_jvp_is_the_jacobian_times_a_direction(device):
    x, direction = (mg.random.normal((2, 3), dtype="float64", device=device) for _ in range(2))

    def f(x):
        return mg.softmax(x @ x.T * x[0, 1])

    value, derivative = mg.jvp(f, x, direction)
    np.testing.assert_array_equal(value.numpy(), f(x).numpy())
    np.testing.assert_allclose(derivative.numpy(), (mg.jacobian(f)(x) * direction).sum((2, 3)).numpy(), atol=1e-12)
    assert not value.requires_grad and not derivative.requires_grad


def test_jvp_nests_with_itself_and_with_gradients():
    def second(t, scale):
        return mg.jvp(lambda t: mg.jvp(lambda t: mg.sin(scale * t), t)[1], t)[1]

    with mg.no_grad():
        np.testing.assert_allclose(second(mg.tensor([0.5, 1.0]), 3).numpy(), -9 * np.sin([1.5, 3]), rtol=1e-5)
    assert mg.gradcheck(second, [0.5, 1.0], 3.0, order=2)
    assert mg.gradcheck(lambda x, direction: mg.jvp(mg.tanh, x, direction)[1], [0.5, 1.0], [2.0, -1.0])
    scale = mg.tensor(3.0, requires_grad=True)
    second(mg.tensor(0.5), scale).backward()
    assert scale.grad.item() == pytest.approx(-6 * np.sin(1.5) - 4.5 * np.cos(1.5), rel=1e-5)


def test_argnums_and_aux():
    def f(a, name, b):
        return a * b * b, {"name": name, "half": a / 2}

    (value, aux), grads = mg.value_and_grad(f, argnums=(2, 0), has_aux=True)(3.0, "x", 2.0)
    assert (value.item(), [g.item() for g in grads]) == (12, [12, 4])
    assert (aux["name"], aux["half"].item(), aux["half"].requires_grad) == ("x", 1.5, False)
    assert mg.grad(f, -1, True)(3.0, "x", 2.0)[0].item() == 12
    assert mg.grad(lambda a: mg.grad(f, 2, True)(a, "x", 2.0)[1]["half"])(3.0).item() == 0.5
    for options, message in [({"argnums": 3}, "3 positional"), ({"argnums": (0, -3)}, "repeated"), ({}, "has_aux")]:
        with pytest.raises((TypeError, ValueError), match=message):
            mg.grad(f, **options)(3.0, 1.0, 2.0)
    with pytest.raises(TypeError, match="pair"):
        mg.grad(mg.sin, has_aux=True)(1.0)


def test_a_gradient_has_the_form_of_its_argument():
    x, weight = mg.tensor(2.0), mg.nn.Parameter(5.0)
    tree = {"twice": (x, x), "numbers": [1.0, 2.0], "module": SimpleNamespace(parameters=lambda: [weight]), "no": None}
    grads = mg.grad(lambda t: t["twice"][0] * 3 + t["twice"][1] * weight + t["numbers"] @ [1, 2])(tree)
    assert [g.item() for g in grads["twice"]] == [3, 5] and type(grads["twice"]) is tuple
    assert (grads["numbers"].tolist(), grads["module"][0].item(), grads["no"]) == ([1, 2], 2, None)


def test_numbers_that_spell_no_array_are_a_tree():
    grads = mg.grad(lambda p: p[0].sum() * p[1])(([1.0, 2.0], 3.0))
    assert [g.tolist() for g in grads] == [[3, 3], 3]


def test_a_pullback_can_be_called_again_mapped_and_differentiated():
    value, pullback = mg.vjp(lambda p: {"product": p[0] * p[1], "first": p[0]}, (mg.tensor(2.0), mg.tensor(3.0)))
    assert (value["product"].item(), value["product"].requires_grad) == (6, False)
    assert [g.item() for g in pullback({"first": 10, "product": 1})] == [13, 2]
    assert mg.vmap(lambda g: pullback({"first": 0, "product": g})[1])(mg.arange(3.0)).tolist() == [0, 2, 4]
    assert mg.grad(lambda g: pullback({"first": g, "product": g})[0])(1.0).item() == 4
    with pytest.raises(ValueError, match="gradient does not fit"):
        pullback({"first": [1.0, 2.0], "product": 1})


@pytest.mark.parametrize("rows", [1, 30])
def test_the_jacobian_of_a_tree_in_a_module_and_a_tensor(rows, device):
    model, x = mg.nn.Dense(2, 1).to(device), mg.random.normal((rows, 2), device=device)

    def f(model, scale):
        return {"y": model(x)[:, 0] * scale, "count": (x > 0).sum()}

    found = mg.jacobian(f, argnums=(0, 1))(model, mg.tensor(3.0, device=device))
    (weight, bias), scale = found["y"]
    assert_close(weight.detach(), x[:, :, None] * 3)
    assert (bias.tolist(), found["count"][1].item()) == ([[3]] * rows, 0)
    assert_close(scale.detach(), model(x)[:, 0].detach())


def test_the_hessian_of_a_tree():
    found = mg.hessian(lambda p: p["a"] ** 2 * p["b"].sum())({"a": 3.0, "b": [1.0, 2.0]})
    assert (found["a"]["a"].item(), found["a"]["b"].tolist(), found["b"]["b"].shape) == (6, [6, 6], (2, 2))


@pytest.mark.parametrize(("inputs", "outputs"), [(3, 4000), (4000, 3)])
def test_jacobian_takes_the_shorter_way(inputs, outputs):
    matrix = mg.random.normal((outputs, inputs))
    f, x = mg.jacobian(lambda x: mg.sin(matrix @ mg.sin(x))), mg.zeros(inputs)
    graph = trace(lambda x: [f(x)], x).graph
    assert max(math.prod(node.shape) for node in graph.nodes) == 3 * 4000 and len(graph.nodes) < 100
    assert_close(f(x), matrix)


def test_a_large_jacobian_is_made_in_parts(monkeypatch):
    monkeypatch.setattr(jacobians, "ELEMENTS_AT_ONCE", 10)
    assert mg.jacobian(mg.cumsum)(mg.ones(5)).tolist() == np.tri(5).tolist()


def test_all_of_a_jacobian_is_of_one_run():
    seen = []

    def f(x):
        seen.append(mg.random.normal(5))
        return seen[-1] * x

    assert_close(mg.jacobian(f)(1.0), *seen)


@pytest.mark.parametrize("rule", [lambda g: mg.clip(g, 0.5, 1).sum(), lambda g: np.clip(g.numpy(), 0.5, 1).sum()])
def test_a_jacobian_calls_a_custom_gradient_on_each_row(rule):
    assert mg.jacobian(mg.custom_gradient(lambda x: (x * mg.ones(3), rule)))(1.0).tolist() == [2, 2, 2]

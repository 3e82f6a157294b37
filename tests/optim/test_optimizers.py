import gc
import tracemalloc
from functools import partial

import numpy as np
import pytest
from pytest import approx

import minigrad as mg
from minigrad import optim


class Adagrad(optim.Optimizer):
    def init(self, parameter):
        return {"total": mg.zeros_like(parameter), "count": 0}

    def update(self, value, grad, state, lr):
        state["total"].assign(state["total"] + grad * grad)
        state["count"].assign(state["count"] + 1)
        return value - lr * grad / (mg.sqrt(state["total"]) + 1e-8)


OPTIMIZERS = {
    "sgd": partial(optim.SGD, lr=0.1),
    "nesterov": partial(optim.SGD, lr=0.05, momentum=0.8, nesterov=True, weight_decay=1e-4),
    "adam": partial(optim.Adam, lr=0.1),
    "adamw": partial(optim.AdamW, lr=optim.CosineDecay(0.2, 150, warmup=3)),
    "rmsprop": partial(optim.RMSprop, lr=optim.ExponentialDecay(0.05, 0.98), momentum=0.5),
    "a user's": partial(Adagrad, lr=1.0),
}
each_optimizer = pytest.mark.parametrize("make", OPTIMIZERS.values(), ids=OPTIMIZERS)


def T(value, device=None):
    return mg.tensor(value, requires_grad=True, device=device)


def descend(w, optimizer, steps):
    for _ in range(steps):
        mg.losses.mse(w, [1.0, -2.0]).backward()
        optimizer.step()
    return w.tolist()


@each_optimizer
def test_finds_the_bottom_of_a_bowl_and_keeps_the_form_of_its_state(make, device):
    w = T([0.0, 0.0], device)
    optimizer = make([w])
    forms = [(name, x, x.shape, x.dtype) for name, x in optimizer.named_state().items()]
    assert descend(w, optimizer, 150) == approx([1, -2], abs=0.02)
    for (name, x, shape, dtype), (new_name, new) in zip(forms, optimizer.named_state().items(), strict=True):
        assert new is x and (new_name, new.shape, new.dtype) == (name, shape, dtype)


@each_optimizer
def test_named_state_is_enough_to_resume(make):
    w = T([0.0, 0.0])
    optimizer = make([w])
    twin = T(descend(w, optimizer, 4))
    resumed = make([twin])
    for name, value in resumed.named_state().items():
        value.assign(optimizer.named_state()[name])
    assert descend(twin, resumed, 3) == descend(w, optimizer, 3)


@each_optimizer
def test_state_follows_a_parameter_that_is_cast_and_moved(make, device):
    early, late = T(np.zeros(2), device), T([0.0, 0.0])
    optimizer = make([late])
    late.convert(device, "float64")
    assert descend(late, optimizer, 3) == descend(early, make([early]), 3)


@each_optimizer
def test_a_compiled_step_matches_the_eager_one(make, device):
    def run(wrap):
        mg.seed(0)
        layers = mg.nn.Conv2d(1, 2, 3, padding=1), mg.nn.MaxPool2d(2), mg.nn.Flatten(), mg.nn.Dropout(0.2)
        model = mg.nn.Sequential(*layers, mg.nn.LayerNorm(8), mg.nn.Dense(8, 3))
        optimizer, mean = make(model.parameters()), mg.metrics.Mean()
        model.to(device).astype("float64")

        @wrap
        def step(x, y):
            loss = mg.losses.cross_entropy(model(x), y)
            loss.backward()
            optim.clip_grad_norm(model.parameters(), 1.0)
            optimizer.step()
            mean.update(loss)

        for i in range(6):
            step(mg.random.normal((3, 1, 4, 4), device=device), mg.arange(3, device=device))
            if i == 3:
                optimizer.lr = 0.02
        return [mean.result(), *mg.concatenate(model.parameters(), axis=None).tolist()]

    assert run(mg.jit) == approx(run(lambda step: step))


@each_optimizer
def test_parameters_move_together_exactly_as_each_does_alone(make):
    """An eager step joins the small ones, and must notice whatever happens to them between steps."""

    def run(together):
        mg.seed(0)
        shapes = [(3, 4), (), (4,), (0,), (130, 130), (2, 1, 3), (100, 150), (100, 150), (9000,)]
        ws = [T(mg.random.normal(shape)) for shape in shapes]
        optimizers = [make(ws)] if together else [make([w]) for w in ws]
        events = {
            2: lambda: ws[0].assign(ws[0] * 2),
            3: lambda: optimizers[0].states[0].update({k: mg.nn.Buffer(x) for k, x in optimizers[0].states[0].items()}),
            4: lambda: ws[5].convert(dtype="float64"),
            6: lambda: [x.assign(x * 0.5) for x in optimizers[0].states[0].values()],
            8: lambda: setattr(ws[7], "grad", None),
        }
        for step in range(11):
            sum((w * w).sum() for w in ws).backward()
            events.get(step, list)()
            for optimizer in optimizers:
                optimizer.step()
        return ws + [x for optimizer in optimizers for state in optimizer.states for x in state.values()]

    for found, expected in zip(run(together=True), run(together=False), strict=True):
        np.testing.assert_array_equal(found.numpy(), expected.numpy(), strict=True)


def test_step_clears_the_gradient():
    w = T(1.0)
    optimizer = optim.SGD([w], lr=0.1)
    for expected in (0.8, 0.64):
        (w * w).backward()
        optimizer.step()
        assert w.item() == approx(expected) and w.grad is None


def test_a_gradient_uses_the_value_from_before_a_step():
    w = T(3.0)
    y = w * w
    optim.SGD([w], lr=0.1).step([6.0])
    y.backward()
    assert (w.item(), w.grad.item()) == approx((2.4, 6))


def test_a_parameters_count_starts_with_its_first_gradient():
    a, b = T(1.0), T(1.0)
    optimizer = optim.AdamW([a, b], lr=0.1, weight_decay=0.1)
    for _ in range(3):
        a.backward()
        optimizer.step()
    assert b.item() == 1
    b.backward()
    optimizer.step()
    assert b.item() == approx(0.89)


@pytest.mark.parametrize(("grads", "expected"), [([1], -0.1), ([1e-8], -0.05), ([1e18], -0.1), ([1, -1], -0.0947368)])
def test_adam_corrects_bias_and_adds_eps_last(grads, expected):
    w = T(0.0)
    optimizer = optim.Adam([w], lr=0.1, eps=1e-8)
    for grad in grads:
        optimizer.step([grad])
    assert w.item() == approx(expected)


def test_rate_and_settings_can_change_at_any_time():
    w = T(np.float64(0))
    optimizer = optim.SGD([w], lr=0.1)
    optimizer.lr = 0.01
    assert optimizer.lr == 0.01 and type(optimizer.lr) is float
    optimizer.step([1])
    optimizer.lr, optimizer.momentum = (lambda step: step * 10), 0.5
    optimizer.step([1])
    assert optimizer.lr == 20
    optimizer.lr = 100
    optimizer.step([1])
    assert w.item() == approx(-160.01)


@pytest.mark.parametrize(
    ("schedule", "expected"),
    [
        (optim.StepDecay(1, every=2, factor=0.5), [1, 1, 0.5, 0.5, 0.25]),
        (optim.StepDecay(1, every=1, warmup=2), [0.5, 1, 1, 0.1, 0.01]),
        (optim.ExponentialDecay(1, 0.25, every=2), [1, 0.5, 0.25, 0.125, 0.0625]),
        (optim.CosineDecay(1, steps=3, final=0.2), [1, 0.8, 0.4, 0.2, 0.2]),
        (lambda step: 1 if step < 2 else 0.1, [1, 1, 0.1, 0.1, 0.1]),
    ],
)
def test_schedules(schedule, expected, device):
    w = T(0.0, device)
    optimizer = optim.SGD([w], lr=schedule)
    for rate in expected:
        w.assign(0)
        assert optimizer.lr == approx(rate)
        optimizer.step([-1])
        assert w.item() == approx(rate)


@pytest.mark.parametrize("scale", [0, 0.1, 1, 1e30])
def test_clipping_scales_all_gradients_together(scale, device):
    a, b, unused = T(0.0, device), T([0.0], device), T(0.0, device)
    a.grad, b.grad = 3.0 * scale, [4.0 * scale]
    listed = optim.clip_grads([a.grad, b.grad], 1)
    assert optim.clip_grad_norm([a, b, unused], 1).item() == approx(5 * scale)
    expected = approx([3 * min(scale, 0.2), 4 * min(scale, 0.2)])
    assert [a.grad.item(), b.grad.item()] == expected and [grad.item() for grad in listed] == expected


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda w: optim.SGD([]), ValueError, "no parameters"),
        (lambda w: optim.SGD([w * 2]), TypeError, "not Tensor"),
        (lambda w: optim.SGD(mg.nn.Dense(1, 1)), TypeError, "not Dense; pass model.parameters"),
        (lambda w: optim.SGD([w], lr=-1), ValueError, "lr .* not -1"),
        (lambda w: optim.SGD([w], lr=np.nan), ValueError, "lr .* not nan"),
        (lambda w: optim.SGD([w], nesterov=True), ValueError, "momentum"),
        (lambda w: optim.Adam([w], betas=(0.9, 1)), ValueError, r"betas\[1\]"),
        (lambda w: optim.SGD([w]).step([1, 1]), ValueError, "2 gradients for 1 param"),
        (lambda w: optim.SGD([w, T([0.0])]).step([1, [1, 1]]), ValueError, r"\(2,\).*\(1,\)"),
        (lambda w: optim.CosineDecay(1, steps=2, warmup=2), ValueError, "steps"),
        (lambda w: optim.clip_grad_norm([w], -1), ValueError, "max_norm"),
        (lambda w: optim.LBFGS([w]).step(), TypeError, "needs a function"),
    ],
)
def test_bad_input_is_named_and_changes_nothing(call, error, message):
    w = T(1.0)
    with pytest.raises(error, match=message):
        call(w)
    assert w.item() == 1


@pytest.mark.parametrize("functional", [False, True])
def test_a_running_total_of_losses_keeps_no_activations(functional):
    model, x = mg.nn.Dense(1, 1), mg.ones((250_000, 1))
    optimizer, total = optim.SGD(model.parameters()), 0
    gc.disable()
    tracemalloc.start()
    try:
        for _ in range(30):
            if functional:
                loss, grads = mg.value_and_grad(lambda model: mg.losses.mse(model(x), x))(model)
            else:
                loss, grads = mg.losses.mse(model(x), x), None
                loss.backward()
            optimizer.step(grads)
            total = total + loss
        held, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
        gc.enable()
    assert held < 10e6


@pytest.mark.parametrize("wrap", [lambda step: step, mg.jit], ids=["eager", "jit"])
@pytest.mark.parametrize(("huge", "expected"), [(1e20, -0.2188), (1e30, 0), (3e38, 0)])
def test_a_huge_gradient_gives_adam_no_nan(wrap, huge, expected):
    """As in PyTorch, the weight moves as usual until its running square overflows, and then stays put."""
    w = mg.tensor(0.0, requires_grad=True)
    optimizer = optim.Adam([w], lr=0.1)
    step = wrap(lambda grad: optimizer.step([grad]))
    for grad in (huge, 1.0, 1.0):
        step(mg.tensor(grad))
    assert w.item() == approx(expected, abs=1e-4)


def test_a_step_keeps_the_dtype_of_its_parameters():
    ws = [T(np.float64([1, 2])), T(np.float64([3, 4]))]
    optimizer, loss = optim.Adam(ws, lr=0.5), (ws[0] * ws[1]).sum()
    optimizer.betas = np.array([0.9, 0.99])
    for w in ws:
        w.convert(dtype="float32")
    loss.backward()  # in float64
    optimizer.step()
    for x in [*ws, *optimizer.states[0].values()]:
        assert x.numpy().dtype == x.dtype == np.float32
    assert ws[0].tolist() == approx([0.5, 1.5])

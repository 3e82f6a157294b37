"""Each layer, loss, optimizer and schedule beside PyTorch's, in float64."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import minigrad as mg

torch = pytest.importorskip("torch")
F = torch.nn.functional


def draw(*shape):
    return mg.random.normal(shape, dtype="float64").numpy()


def both(array):
    return mg.tensor(array, requires_grad=True), torch.tensor(array, requires_grad=True)


def agree(ours, theirs):
    np.testing.assert_allclose(ours.numpy(), theirs.detach().numpy(), rtol=1e-8, atol=1e-10, strict=True)


def backward(ours, theirs):
    agree(ours, theirs)
    weights = draw(*ours.shape)
    ours.backward(weights)
    theirs.backward(torch.tensor(weights))


@pytest.mark.parametrize(
    ("name", "their_name", "arguments", "shape"),
    [
        ("Dense", "Linear", (3, 4), (2, 5, 3)),
        ("Conv2d", "Conv2d", (2, 3, 3), (4, 2, 5, 6)),
        ("Conv2d", "Conv2d", (2, 3, (2, 3), (3, 2), (1, 2)), (4, 2, 7, 6)),
        ("MaxPool2d", "MaxPool2d", ((2, 3),), (2, 3, 5, 7)),
        ("MaxPool2d", "MaxPool2d", (3, (2, 1), 1), (2, 3, 5, 7)),
        ("MaxPool1d", "MaxPool1d", (3,), (2, 3, 8)),
        ("MaxPool1d", "MaxPool1d", (2, 3), (3, 8)),
        ("AvgPool2d", "AvgPool2d", ((2, 3),), (2, 3, 5, 7)),
        ("AvgPool2d", "AvgPool2d", ((2, 3), 1, (0, 1)), (3, 5, 7)),
        ("AvgPool1d", "AvgPool1d", (4, 2, 2), (2, 3, 9)),
        ("AvgPool1d", "AvgPool1d", (13, 3), (2, 3, 29)),
        ("AvgPool1d", "AvgPool1d", (1, 2), (2, 3, 4)),
        ("BatchNorm", "BatchNorm1d", (3,), (5, 3)),
        ("BatchNorm", "BatchNorm2d", (3,), (1, 3, 2, 4)),
        ("LayerNorm", "LayerNorm", (4,), (2, 3, 4)),
        ("Flatten", "Flatten", (), (2, 3, 4)),
        ("Embedding", "Embedding", (5, 3), (4, 2)),
    ],
)
def test_layers(name, their_name, arguments, shape):
    ours, theirs = (
        getattr(mg.nn, name)(*arguments).astype("float64"),
        getattr(torch.nn, their_name)(*arguments).double(),
    )
    pairs = list(zip(ours.parameters(), theirs.parameters(), strict=True))
    turn = (lambda x: x.t()) if name == "Dense" else (lambda x: x)
    for p, q in pairs:
        q.data = torch.tensor(draw(*q.shape))
        p.assign(turn(q.data).numpy())
    for training in (True, True, False):
        if name == "Embedding":
            ids = np.int64(abs(draw(*shape)) * 10) % 5
            backward(ours(ids), theirs(torch.tensor(ids)))
        else:
            x, their_x = both(draw(*shape))
            backward(ours.train(training)(x), theirs.train(training)(their_x))
            agree(x.grad, their_x.grad)
        for p, q in pairs:
            agree(p.grad, turn(q.grad))
        for buffer_name, buffer in ours.named_buffers():
            agree(buffer, theirs.get_buffer(buffer_name))


def paired(ours, theirs):
    """Give both layers the same random weights in float64, and return their parameters in pairs."""
    pairs = list(zip(ours.astype("float64").parameters(), theirs.double().parameters(), strict=True))
    for p, q in pairs:
        q.data = torch.tensor(draw(*q.shape) / 2)
        p.assign(q.data.numpy())
    return pairs


def gradients_agree(*pairs):
    for ours, theirs in pairs:
        agree(ours.grad, theirs.grad)


@settings(max_examples=60)
@given(st.data(), st.sampled_from([1, 2]), *[st.integers(1, 3)] * 3)
def test_convolutions(data, rank, groups, inputs, outputs):
    def sizes(least, most):
        return data.draw(st.tuples(*[st.integers(least, most)] * rank))

    arguments = (inputs * groups, outputs * groups, sizes(1, 3), sizes(1, 3), sizes(0, 3))
    options = {"dilation": sizes(1, 3), "groups": groups}
    ours, theirs = (getattr(nn, f"Conv{rank}d")(*arguments, **options) for nn in (mg.nn, torch.nn))
    pairs, (x, their_x) = paired(ours, theirs), both(draw(2, inputs * groups, *sizes(7, 9)))
    backward(ours(x), theirs(their_x))
    gradients_agree((x, their_x), *pairs)


@settings(max_examples=40)
@given(st.lists(st.tuples(st.integers(1, 5), st.integers(1, 4), st.integers(0, 2)), min_size=1, max_size=2))
def test_max_pooling(axes):
    arguments = list(zip(*[(size, stride, min(padding, size // 2)) for size, stride, padding in axes], strict=True))
    ours, theirs = (getattr(nn, f"MaxPool{len(axes)}d")(*arguments) for nn in (mg.nn, torch.nn))
    x, their_x = both(draw(2, 3, *(7, 10)[: len(axes)]))
    backward(ours(x), theirs(their_x))
    gradients_agree((x, their_x))


@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize("keys", [None, 5])
@pytest.mark.parametrize("mask_axes", [None, "k", "qk", "n1k", "nqk", "nhqk"])
def test_attention(mask_axes, keys, causal):
    ours, theirs = mg.nn.MultiHeadAttention(6, 2, causal=causal), torch.nn.MultiheadAttention(6, 2, batch_first=True)
    pairs, (x, their_x) = paired(ours, theirs), both(draw(3, 4, 6))
    context, their_context = both(draw(3, keys, 6)) if keys else (None, their_x)
    sizes = {"n": 3, "h": 2, "q": 4, "k": keys or 4, "1": 1}
    mask, seen = None, np.ones((3, 2, 4, sizes["k"]), bool)
    if mask_axes:
        mask = draw(*[sizes[axis] for axis in mask_axes]) > 0
        mask[..., 0] = True
        seen &= mask[:, None] if mask.ndim == 3 else mask
    hidden = torch.tensor(~(np.tril(seen) if causal else seen).reshape(6, 4, -1))
    backward(ours(x, context, mask), theirs(their_x, their_context, their_context, attn_mask=hidden)[0])
    gradients_agree((x, their_x), *pairs, *([(context, their_context)] if keys else []))


@pytest.mark.parametrize("name", ["RNN", "GRU", "LSTM"])
class TestRecurrentLayers:
    @pytest.mark.parametrize("lengths", [None, [2, 5, 1, 4]])
    @pytest.mark.parametrize("bidirectional", [False, True])
    @pytest.mark.parametrize("last", [False, True])
    def test_sequences(self, name, last, bidirectional, lengths):
        ours = getattr(mg.nn, name)(2, 3, last=last, bidirectional=bidirectional)
        theirs = getattr(torch.nn, name)(2, 3, bidirectional=bidirectional)
        pairs, (x, their_x) = paired(ours, theirs), both(draw(4, 5, 2))
        packed = torch.nn.utils.rnn.pack_padded_sequence(their_x, lengths or [5] * 4, True, enforce_sorted=False)
        outputs, state = theirs(packed)
        final = torch.cat(list(state[0] if name == "LSTM" else state), -1)
        backward(ours(x, lengths), final if last else torch.nn.utils.rnn.pad_packed_sequence(outputs, True)[0])
        gradients_agree((x, their_x), *pairs)

    def test_steps(self, name):
        ours, theirs = getattr(mg.nn, name)(2, 3), getattr(torch.nn, f"{name}Cell")(2, 3)
        pairs, state, their_state = paired(ours, theirs), None, None
        for x in draw(3, 4, 2):
            (output, state), their_state = ours.step(x, state), theirs(torch.tensor(x), their_state)
        agree(*((state[1], their_state[1]) if name == "LSTM" else (state, their_state)))
        backward(output, their_state[0] if name == "LSTM" else their_state)
        gradients_agree(*pairs)


@pytest.mark.parametrize("name", sorted(set(mg.nn.activations.ACTIVATIONS) - {"sin"}))
def test_activations(name):
    x, their_x = both(draw(3, 4))
    options = {"dim": -1} if "softmax" in name else {}
    backward(mg.nn.Sequential(name)(x), getattr(F, name)(their_x, **options))
    agree(x.grad, their_x.grad)


@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
class TestLosses:
    @pytest.mark.parametrize(
        ("name", "their_name", "options"),
        [
            ("mse", "mse_loss", {}),
            ("mae", "l1_loss", {}),
            ("huber", "huber_loss", {"delta": 0.7}),
            ("binary_cross_entropy", "binary_cross_entropy_with_logits", {}),
        ],
    )
    def test_elementwise(self, name, their_name, options, reduction):
        (x, their_x), (t, their_t) = both(draw(5, 3)), both(abs(draw(5, 3)) % 1)
        options = {**options, "reduction": reduction}
        backward(getattr(mg.losses, name)(x, t, **options), getattr(F, their_name)(their_x, their_t, **options))
        agree(x.grad, their_x.grad)
        agree(t.grad, their_t.grad)

    @pytest.mark.parametrize("weight", [None, torch.tensor([0.5, 0.0, 2.0]).double()])
    @pytest.mark.parametrize("smoothing", [0.0, 0.2])
    @pytest.mark.parametrize("shape", [(6, 3), (2, 3, 4)])
    @pytest.mark.parametrize("soft", [False, True])
    def test_cross_entropy(self, soft, shape, smoothing, weight, reduction):
        x, their_x = both(draw(*shape))
        labels = mg.softmax(draw(*shape), 1).numpy() if soft else draw(*shape).argmax(1)
        options = {"label_smoothing": smoothing, "reduction": reduction}
        ours = mg.losses.cross_entropy(x, labels, weight=None if weight is None else weight.numpy(), **options)
        backward(ours, F.cross_entropy(their_x, torch.tensor(labels), weight, **options))
        agree(x.grad, their_x.grad)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("SGD", {"lr": 0.1}),
        ("SGD", {"lr": 0.1, "momentum": 0.9, "weight_decay": 0.1}),
        ("SGD", {"lr": 0.1, "momentum": 0.9, "nesterov": True}),
        ("Adam", {}),
        ("Adam", {"lr": 0.1, "betas": (0.5, 0.8), "eps": 0.01, "weight_decay": 0.1}),
        ("AdamW", {}),
        ("AdamW", {"lr": 0.1, "weight_decay": 0.3}),
        ("RMSprop", {}),
        ("RMSprop", {"alpha": 0.8, "eps": 0.01, "weight_decay": 0.1, "momentum": 0.5}),
    ],
)
def test_optimizers_with_clipping_and_missing_gradients(name, options):
    ps, qs = zip(both(draw(3, 2)), both(draw(2)), strict=True)
    ours, theirs = getattr(mg.optim, name)(ps, **options), getattr(torch.optim, name)(qs, **options)
    for step in range(30):
        theirs.zero_grad()
        for p, q in zip(ps[: 1 + step % 2], qs, strict=False):
            backward(p * p, q * q)
        agree(mg.optim.clip_grad_norm(ps, 3), torch.nn.utils.clip_grad_norm_(qs, 3))
        ours.step()
        theirs.step()
        for p, q in zip(ps, qs, strict=True):
            agree(p, q)


@pytest.mark.parametrize(
    ("schedule", "their_name", "arguments"),
    [
        (mg.optim.StepDecay(0.1, 3, 0.5), "StepLR", (3, 0.5)),
        (mg.optim.ExponentialDecay(0.1, 0.9), "ExponentialLR", (0.9,)),
        (mg.optim.CosineDecay(0.1, 10, 0.01), "CosineAnnealingLR", (10, 0.01)),
    ],
)
def test_schedules(schedule, their_name, arguments):
    p, q = both(draw(2))
    ours, theirs = mg.optim.SGD([p], schedule), torch.optim.SGD([q], 0.1)
    scheduler = getattr(torch.optim.lr_scheduler, their_name)(theirs, *arguments)
    for _ in range(11):
        theirs.zero_grad()
        backward(p * p, q * q)
        for stepper in (ours, theirs, scheduler):
            stepper.step()
        agree(p, q)


def test_lbfgs_where_the_first_trial_of_each_search_is_taken():
    p, q = both(draw(6))
    scales = np.linspace(0.3, 0.8, 6)
    ours, theirs = mg.optim.LBFGS([p], max_iter=1, history_size=3), torch.optim.LBFGS([q], max_iter=1, history_size=3)

    def closure():
        theirs.zero_grad()
        loss = (q * q * torch.tensor(scales)).sum()
        loss.backward()
        return loss

    for _ in range(5):
        agree(ours.step(lambda: (p * p * scales).sum()), theirs.step(closure))
        agree(p, q)

"""The gradient graph: reuse, depth, accumulation and isolation from the user's arrays."""

import sys
import threading
import weakref

import numpy as np
import pytest

import minigrad as mg
from minigrad.autodiff.backward import attach_pullback


def test_a_reused_result_passes_on_its_whole_gradient_once(learned):
    a = learned(3.0)
    b = a + a
    y = b * b + b
    y.backward()
    assert (y.item(), a.grad.item()) == (42, 26)


def test_a_deep_chain_needs_no_recursion(learned):
    limit, x = sys.getrecursionlimit(), learned(1.0)
    y = sum([1.0] * 20_000, x)
    y.backward(retain_graph=True)
    assert (y.item(), x.grad.item(), sys.getrecursionlimit()) == (20_001, 1, limit)
    gone = weakref.ref(y)
    del y
    assert gone() is None


def test_a_used_graph_is_refused_and_changes_nothing(learned):
    x = learned(3.0)
    square = x * x
    y = square * 2
    y.backward()
    for again in (y, square + x):
        with pytest.raises(RuntimeError, match="already used"):
            again.backward()
    assert x.grad.item() == 12


def test_a_retained_graph_adds_the_same_gradient_again(learned):
    x = learned(3.0)
    y = (x * x) * 2
    y.backward(retain_graph=True)
    y.backward()
    assert x.grad.item() == 24


def test_backward_frees_what_the_graph_held(learned):
    hidden = mg.tanh(learned([1.0, 2.0]))
    loss, held = (hidden * hidden).sum(), weakref.ref(hidden)
    del hidden
    loss.backward()
    assert held() is None


def test_broadcasting_is_undone(learned):
    a, b = learned([[1.0], [1.0]]), learned([1.0, 2.0, 3.0])
    (a * b).sum().backward()
    assert (a.grad.tolist(), b.grad.tolist()) == ([[6], [6]], [2, 2, 2])


def test_gradients_are_not_shared(learned):
    a, b = learned([1.0, 1.0]), learned([1.0, 1.0])
    (a + b).sum().backward()
    (2 * a).sum().backward()
    assert (a.grad.tolist(), b.grad.tolist()) == ([3, 3], [1, 1])


def test_later_writes_to_arrays_do_not_reach_the_graph(learned):
    w, factors, rows, mask = learned([1.0, 1.0]), np.float32([1, 2]), np.array([0]), np.array([False, True])
    y = (w * factors).sum() + 10 * w[rows].sum() + 100 * mg.where(mask, w * w, 0).sum()
    factors[:], rows[:], mask[:], w.numpy()[:] = 9, 1, True, 9
    y.backward()
    assert w.grad.tolist() == [11, 202]


def test_an_assignment_does_not_reach_the_graph(learned):
    w = learned(3.0)
    y = w * w
    w.assign(2.4)
    y.backward()
    assert w.grad.item() == 6


def test_several_values_need_weights(learned):
    x = learned([1.0, 2.0])
    with pytest.raises(ValueError, match=r"single value.*\(2,\)"):
        (x * x).backward()
    with pytest.raises(ValueError, match=r"\(3,\).*\(2,\)"):
        (x * x).backward([1, 2, 3])
    (x * x).backward([1, 10])
    assert x.grad.tolist() == [2, 40]


def test_no_grad_holds_for_one_thread(learned):
    x, seen = learned(1.0), []
    with mg.no_grad():
        thread = threading.Thread(target=lambda: seen.append((x * x).requires_grad))
        thread.start()
        thread.join()
        y = x * x
    assert seen == [True]
    with pytest.raises(ValueError, match="no_grad"):
        y.backward()


def sum_and_product(a, b, calls):
    def pullback(grads, results, wanted):
        calls.append(([grad is not None for grad in grads], wanted))
        of_sum, of_product = (0 if grad is None else grad for grad in grads[:2])
        return of_sum + of_product * b, of_sum + of_product * results[1] / b

    with mg.no_grad():
        results = a + b, a * b, a < b
    return attach_pullback(results, (a.value(), b.value()), pullback)


def test_a_pullback_runs_once_with_the_gradients_of_all_results(learned, device):
    a, calls = learned(2.0), []
    total, product, is_less = sum_and_product(a, mg.tensor(5.0, device=device), calls)
    (total * product + product).backward()
    assert (a.grad.item(), is_less.requires_grad) == (50, False)
    assert calls == [([True, True, False], [True, False])]


def test_a_pullback_can_be_differentiated_through_its_results():
    assert mg.gradcheck(lambda a, b: mg.sin(mg.stack(sum_and_product(a, b, [])[:2])), 0.7, 1.3, order=3)


def test_a_custom_rule_runs_once_for_all_arguments(learned):
    a, b, calls = learned(2.0), learned(3.0), []
    product = mg.custom_gradient(lambda a, b: (a * b, lambda g: calls.append(g) or (g * b, g * a)))
    product(a, b).backward()
    assert (a.grad.item(), b.grad.item(), len(calls)) == (3, 2, 1)


def test_probabilities_are_known_for_what_they_are(device):
    x = mg.zeros((2, 1), device=device)
    first, second, _ = mg.softmax(x), mg.sigmoid(x), mg.softmax(mg.sigmoid(x))
    assert first.activation == first.detach().squeeze().activation == "softmax"
    assert second.flatten().activation == "sigmoid"
    assert (first * 2).activation is mg.nn.Buffer(second).value().activation is None

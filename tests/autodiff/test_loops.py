"""`scan` and `while_loop` as plain Python loops, and the trees that they carry."""

from collections import namedtuple

import numpy as np
import pytest

import minigrad as mg
from minigrad.autodiff.trees import leaves, map_tree, with_leaves

Pair = namedtuple("Pair", "first second")


def test_a_tree_keeps_its_containers():
    tree = {"b": Pair(1, [2, None]), "a": 3}
    assert leaves(tree) == [1, 2, 3]
    assert with_leaves(tree, "xyz") == {"b": Pair("x", ["y", None]), "a": "z"}
    assert map_tree(max, tree, {"a": 9, "b": [0, (5, None)]})["b"].second == [5, None]


def test_a_list_that_holds_itself_is_refused():
    endless = []
    endless.append(endless)
    with pytest.raises(ValueError, match="nested"):
        leaves(endless)


@pytest.mark.parametrize(("reverse", "totals"), [(False, [1, 3, 6]), (True, [6, 5, 3])])
def test_each_y_lies_at_the_place_of_its_x(reverse, totals, device):
    xs = mg.tensor([1.0, 2.0, 3.0], dtype="float64", device=device)
    last, ys = mg.scan(lambda total, x: (total + x, {"total": total + x}), 0.0, xs, reverse=reverse)
    assert (last.item(), last.dtype, ys["total"].tolist()) == (6, "float64", totals)


def test_a_dict_may_come_back_in_another_order():
    last, ys = mg.scan(lambda c, _: ({"b": c["a"] + c["b"], "a": c["b"]}, None), {"a": 0, "b": 1}, length=10)
    assert (last["a"].item(), last["b"].item(), ys) == (55, 89, None)


def test_a_body_can_print(capsys):
    mg.scan(lambda carry, x: (carry, print(x.item())), None, np.arange(3))
    assert capsys.readouterr().out == "0\n1\n2\n"


def test_no_steps_leave_the_start():
    assert mg.scan(lambda c, x: (c + x, c), 2.0, mg.zeros(0))[0].item() == 2
    assert mg.while_loop(lambda x: x < 0, lambda x: x + 1, 2, max_steps=0).item() == 2


def test_a_while_loop_may_take_max_steps_and_no_more():
    assert mg.while_loop(lambda i: i < 5, lambda i: i + 1, 0, max_steps=5).item() == 5
    with pytest.raises(RuntimeError, match="after 4 steps"):
        mg.while_loop(lambda i: i < 5, lambda i: i + 1, 0, max_steps=4)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: mg.scan(lambda c, x: c, 0.0, length=2), "must return a pair"),
        (lambda: mg.scan(lambda c, x: (c, None), 0.0), "or a length="),
        (lambda: mg.scan(lambda c, x: (c, None), 0.0, mg.ones(3), length=2), r"give \[2, 3\]"),
        (lambda: mg.scan(lambda c, x: (c, None), 0.0, [1.0, 2.0]), "use mg.tensor"),
        (lambda: mg.scan(lambda c, x: (c + x, None), 0.0, mg.ones((3, 2))), r"mg.zeros\(\(2,\)"),
        (lambda: mg.scan(lambda c, x: (c + x, None), 0, mg.ones(3)), "int64 of shape .. became float32"),
        (lambda: mg.scan(lambda c, x: ((c, c), None), 0.0, length=2), "a tuple of 2 does not match a single value"),
        (lambda: mg.scan(lambda c, x: (c, None), 0.0, length=2.0), "must be an integer"),
        (lambda: mg.while_loop(lambda x: x > 0, abs, mg.ones(2), max_steps=2), r"use \.any\(\)"),
        (lambda: mg.while_loop(lambda x: x > 0, abs, 1.0, max_steps=-1), "max_steps must be from 0"),
    ],
)
def test_a_mistake_is_named(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()

"""Wherever a model holds what it computes with, that is trained, put in eval mode, moved and saved."""

import dataclasses
import functools
import logging
import weakref
from collections import UserDict, deque
from types import SimpleNamespace

import numpy as np
import pytest

import minigrad as mg
from minigrad import nn
from minigrad.training.model import backend_of, model_state, modules_of

X = np.linspace(-1, 1, 32, dtype=np.float32).reshape(16, 2)


class Box:
    def __init__(self, layer):
        self.layer = layer

    def run(self, h):
        return self.layer(h)

    def __call__(self, h):
        return self.run(h)


class SlottedBox:
    __slots__ = ("layer",)

    def __init__(self, layer):
        self.layer = layer


@dataclasses.dataclass(frozen=True)
class Record:
    layer: object


class Uses(nn.Module):
    def __init__(self, box):
        self.box = box

    def forward(self, h):
        return self.box.layer(h)


class Loops(nn.Module):
    def __init__(self, members):
        self.members = members

    def forward(self, h):
        for member in self.members:
            h = member(h)
        return h


class Looks(Uses):
    def forward(self, h):
        return getattr(self.box, "".join(reversed("reyal")))(h)


class Keyed(Uses):
    def forward(self, h):
        return self.box["layer"](h)


class Slotted(nn.Module):
    __slots__ = ("layer",)

    def __init__(self, layer):
        self.layer = layer

    def forward(self, h):
        return self.layer(h)


def in_a_class(inner):
    return type("Shared", (nn.Module,), {"layer": inner, "forward": lambda self, h: self.layer(h)})()


def in_a_method(inner):
    class Closes(nn.Module):
        def forward(self, h):
            return self.helper(h)

        def helper(self, h):
            return inner(h)

    return Closes()


def in_a_base(inner):
    class Base(nn.Module):
        def helper(self, h):
            return inner(h)

    class Derived(Base):
        def forward(self, h):
            return super().helper(h)

    return Derived()


def from_source(source, inner):
    names = {"inner": inner, "nn": nn, "__name__": "script"}
    exec(source, names)
    return names["layer"]


GLOBAL_OF_FORWARD = """
def helper(h): return inner(h)
class Net(nn.Module):
    def forward(self, h): return helper(h)
layer = Net()
"""

HOLDERS = {
    "closure": lambda inner: lambda h: h + inner(h),
    "default": lambda inner: lambda h, layer=inner: layer(h),
    "keyword default": lambda inner: lambda h, *, layer=inner: layer(h),
    "global": lambda inner: from_source("layer = lambda h: inner(h)", inner),
    "global of forward": lambda inner: from_source(GLOBAL_OF_FORWARD, inner),
    "closure of a method": in_a_method,
    "method of a base class": in_a_base,
    "bound method of a module": lambda inner: inner.forward,
    "bound method": lambda inner: Box(inner).run,
    "partial": lambda inner: functools.partial(lambda layer, h: layer(h), inner),
    "partial keyword": lambda inner: functools.partial(lambda h, layer: layer(h), layer=inner),
    "deque": lambda inner: Loops(deque([inner])),
    "set": lambda inner: Loops({inner}),
    "object array": lambda inner: Loops(np.array([nn.Flatten(), lambda h: inner(h)])),
    "mapping": lambda inner: Keyed(UserDict(layer=inner)),
    "dataclass": lambda inner: Uses(Record(inner)),
    "namespace": lambda inner: Uses(SimpleNamespace(layer=inner)),
    "object": lambda inner: Uses(Box(inner)),
    "getattr": lambda inner: Looks(Box(inner)),
    "callable object": Box,
    "slots of an object": lambda inner: Uses(SlottedBox(inner)),
    "slots of a module": Slotted,
    "class attribute": in_a_class,
    "jitted function": lambda inner: mg.jit(lambda h: inner(h)),
    "activation": lambda inner: nn.Dense(2, 2, activation=lambda h: inner(h)),
}


def build(holder):
    inner = nn.Sequential(nn.Dense(2, 2, "tanh"), nn.Dropout(0.1))
    return nn.Sequential(HOLDERS[holder](inner), nn.Dense(2, 1)), inner


@pytest.mark.parametrize("holder", HOLDERS)
def test_a_layer_is_a_part_wherever_it_is_held(holder, tmp_path):
    model, inner = build(holder)
    before, optimizer = inner[0].weight.numpy(), mg.optim.SGD(model.parameters(), 0.1)
    mg.fit(model, X, X[:, 0], loss=mg.losses.mse, optimizer=optimizer, epochs=2, verbose=False, compile=False)
    assert not np.array_equal(inner[0].weight.numpy(), before)
    assert not model.eval().training and not inner[1].training
    mg.save(model, tmp_path / "model")
    fresh, fresh_inner = build(holder)
    np.testing.assert_array_equal(mg.load(tmp_path / "model", into=fresh)(X).numpy(), model(X).numpy())
    assert fresh.train() and fresh_inner[1].training
    assert model.astype("float64") and inner[0].weight.dtype == np.float64


@pytest.mark.parametrize("holder", HOLDERS)
def test_a_function_has_the_parts_of_its_layers(holder, device):
    inner = nn.BatchNorm(2).to(device)
    function = HOLDERS[holder](inner)
    assert inner in modules_of(function) and {inner.weight, inner.running_var} <= set(model_state(function))
    assert holder == "activation" or backend_of(function) is inner.weight.backend


def test_direct_parts_keep_their_names_and_come_first():
    slope, head = nn.Parameter(0.1), nn.Dense(2, 1)
    model = nn.Sequential(lambda h: h + head(h), nn.Dense(2, 2, lambda h: mg.maximum(h, slope * h)), head)
    names = ["layers.1.weight", "layers.1.bias", "layers.2.weight", "layers.2.bias", "layers.1.activation.slope"]
    assert list(dict(model.named_parameters())) == names


@dataclasses.dataclass
class Trainer:
    model: nn.Module
    teacher: nn.Module
    epoch: int = 1


@pytest.mark.parametrize("wrap", [lambda model: model, mg.jit])
def test_what_a_model_does_not_compute_with_is_no_part(wrap):
    teacher = nn.Dense(2, 2)

    class Student(nn.Module):
        def __init__(self):
            self.layer = nn.Dense(2, 2)
            self.optimizer = mg.optim.Adam([*self.layer.parameters(), nn.Parameter(1.0)])
            self.logger, self.best = logging.getLogger("student"), Box(teacher)
            self.trainer, self.weak = Trainer(self, teacher), weakref.ref(teacher)
            self.loss = lambda x: mg.losses.mse(self(x), teacher(x))

        def forward(self, x):
            self.logger.debug("rate %s", self.optimizer.lr)
            return self.layer(x) / self.trainer.epoch + self.weak()(x)

        def distil(self, x):
            return mg.losses.mse(self(x), teacher(x))

    student = Student()
    assert wrap(student).parameters() == [student.layer.weight, student.layer.bias]


def test_a_layer_that_refers_to_its_parent_does_not_own_it():
    class Parent(nn.Module):
        def __init__(self):
            self.gain, self.head = nn.Parameter(2.0), nn.Dense(2, 1)
            self.body = nn.Sequential(nn.Dense(2, 2), lambda h: h * self.gain, self.squash)

        def squash(self, h):
            return mg.tanh(h)

    parent = Parent()
    assert parent.body.parameters() == [*parent.body[0].parameters(), parent.gain]


def test_a_frozen_teacher_in_a_function_stays_in_eval_mode():
    teacher = nn.Sequential(nn.BatchNorm(2), nn.Dropout()).freeze().eval()
    model = nn.Sequential(lambda h: teacher(h), nn.Dropout()).eval().train()
    assert [module.training for module in (model[1], *teacher.modules())] == [True, False, False, False]


def test_a_set_of_layers_is_trained_but_not_saved(tmp_path):
    model = Loops({nn.Dense(2, 2), nn.Dense(2, 2)})
    assert len(model.parameters()) == 4
    with pytest.raises(ValueError, match=r"'members' is a set.*make it a list"):
        mg.save(model, tmp_path / "model")

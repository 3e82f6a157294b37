"""A model as plain JSON data, and a model of built-in layers made again from it."""

import itertools
from collections.abc import Collection, Iterable, Mapping
from typing import Any

import numpy as np

from minigrad import nn
from minigrad.autodiff.mode import using
from minigrad.autodiff.random import Streams
from minigrad.autodiff.variable import Variable
from minigrad.nn.layers import part_of
from minigrad.nn.walk import UNORDERED

_CONVOLUTION = {"weight": ["outputs", "inputs / groups", "kernel_size"], "bias": ["outputs"]}


def _recurrent(gates: int) -> dict[str, list[str]]:
    rows = f"{gates} * hidden"
    shapes = {"weight_ih": [rows, "inputs"], "weight_hh": [rows, "hidden"], "bias_ih": [rows], "bias_hh": [rows]}
    return shapes | {f"{name}_reverse": shape for name, shape in shapes.items()}


#: The only classes that a file can ask for. Each tensor of one is listed with the settings that make up its shape.
LAYERS: dict[str, dict[str, list[str]]] = {
    "AvgPool1d": {},
    "AvgPool2d": {},
    "BatchNorm": {name: ["n"] for name in ("weight", "bias", "running_mean", "running_var")},
    "Conv1d": _CONVOLUTION,
    "Conv2d": _CONVOLUTION,
    "Dense": {"weight": ["inputs", "outputs"], "bias": ["outputs"]},
    "Dropout": {},
    "Embedding": {"weight": ["count", "size"]},
    "Flatten": {},
    "GRU": _recurrent(3),
    "LSTM": _recurrent(4),
    "LayerNorm": {"weight": ["n"], "bias": ["n"]},
    "MaxPool1d": {},
    "MaxPool2d": {},
    "MinMaxScale": {"offset": ["shape"], "scale": ["shape"]},
    "MultiHeadAttention": {
        "in_weight": ["3 * size", "size"],
        "in_bias": ["3 * size"],
        "out_weight": ["size", "size"],
        "out_bias": ["size"],
    },
    "RNN": _recurrent(1),
    "Sequential": {},
    "Standardize": {"offset": ["shape"], "scale": ["shape"]},
}
DIVISORS = {"groups": "outputs", "heads": "size"}  # settings that must divide another
MAX_DEPTH = 100  # a layer and a list are one level each
MAX_VALUES = 100_000  # layers and settings, those of a shared layer counted at each use
USE_INTO = "build the model in code, and fill it with mg.load(path, into=model)"


def is_built_in(module: Any) -> bool:
    return type(module).__name__ in LAYERS and type(module) is getattr(nn, type(module).__name__)


def refuse_unordered(names: Iterable[str]) -> None:
    for name in names:
        if UNORDERED in name:
            place = name.partition(f".{UNORDERED}")[0]
            raise ValueError(f"{place!r} is a set, so its members have no names that last; make it a list")


def variables_of(model: nn.Module, left_out: Collection[str] = ()) -> dict[str, Variable]:
    named: list[tuple[str, Variable]] = [*model.named_parameters(), *model.named_buffers()]
    named = [(name, variable) for name, variable in named if name not in left_out]
    if len(dict(named)) < len(named):
        raise ValueError("two of the model's tensors have the same dotted name; give its dicts other keys")
    return dict(named)


def describe(model: nn.Module, left_out: Collection[str] = ()) -> dict[str, Any]:
    """The model's modules, and which of its tensors learn. What is shared goes by its first name everywhere."""
    variables = variables_of(model, left_out)
    modules = {name: module for name, module in model.named_modules() if name not in left_out}
    refuse_unordered([*variables, *modules])
    name_of = {id(part): name for name, part in [*variables.items(), *modules.items()]}

    def encode(value: Any) -> Any:
        if isinstance(value, list | tuple):
            return [encode(part) for part in value]
        if isinstance(value, nn.Module):
            return {"module": name_of[id(value)]}
        if callable(value):
            return {"function": None}
        return value.item() if isinstance(value, np.generic) else value

    def entry(module: Any) -> dict[str, Any]:
        built_in = is_built_in(module)
        return {
            "type": type(module).__name__ if built_in else "Module",
            "config": {key: encode(value) for key, value in module.config().items()} if built_in else {},
            "tensors": {key: name_of[id(value)] for key, value in vars(module).items() if isinstance(value, Variable)},
            "training": bool(module.training),
        }

    return {
        "modules": {name: entry(module) for name, module in modules.items()},
        "trainable": [name for name, variable in variables.items() if variable.requires_grad],
    }


def changes(saved: dict[str, Any], model: nn.Module, left_out: Collection[str]) -> list[tuple[Any, str, Any]]:
    """The saved modes and frozen flags, each as an object, an attribute and a value. Any other difference is raised."""
    theirs, ours = saved["modules"], describe(model, left_out)["modules"]
    for name in {**theirs, **ours}:
        if name not in theirs or name not in ours:
            place = "the file but not in the model" if name in theirs else "the model but not in the file"
            raise ValueError(f"{_label(name)} is in {place}")
    for name in reversed(theirs):  # inner layers first, as they give the more exact message
        left, right = ({"type": it["type"], **it["config"], **it["tensors"]} for it in (theirs[name], ours[name]))
        for key in {**left, **right}:
            if left.get(key) != right.get(key):
                values = f"{left.get(key)!r:.200} in the file, but {right.get(key)!r:.200} in the model"
                raise ValueError(f"{_label(name)} differs: its {key} is {values}")
    trainable = set(saved["trainable"])
    modes = [(m, "training", bool(theirs[name]["training"])) for name, m in model.named_modules() if name in ours]
    flags = [(p, "requires_grad", name in trainable) for name, p in model.named_parameters() if name not in left_out]
    return modes + flags


def rebuild(description: dict[str, Any], tensors: Mapping[str, np.ndarray]) -> nn.Module:
    """A model of built-in layers around the stored tensors. No size from the description is ever allocated."""
    modules: dict[str, nn.Module] = {}
    variables: dict[str, Variable] = {}
    counter = itertools.count()

    def decode(value: Any, depth: int) -> Any:
        if depth > MAX_DEPTH or next(counter) > MAX_VALUES:
            raise ValueError(f"its model is over {MAX_DEPTH} levels deep or {MAX_VALUES:,} settings long; {USE_INTO}")
        match value:
            case list():
                return [decode(part, depth + 1) for part in value]
            case {"module": name}:
                entry = description["modules"][name]
                if entry["type"] not in LAYERS:
                    raise ValueError(f"{_label(name)} is no built-in layer, and a file holds no code; {USE_INTO}")
                config = {key: decode(setting, depth + 1) for key, setting in entry["config"].items()}
                if name not in modules:
                    modules[name] = _layer(entry, config, tensors, variables)
                return modules[name]
            case dict():
                raise ValueError(
                    f"its model uses a function that is not built in, and a file holds no code; {USE_INTO}"
                )
        return value

    with using(streams=Streams(0)):  # making a layer draws weights, which must not disturb the caller's streams
        return decode({"module": ""}, 0)


def _layer(
    entry: dict[str, Any], config: dict[str, Any], tensors: Mapping[str, np.ndarray], variables: dict[str, Variable]
) -> nn.Module:
    """Make the layer at its smallest, then hand it the stored tensors."""
    kind, shapes = entry["type"], LAYERS[entry["type"]]
    if kind == "Sequential":
        return nn.Sequential(*config["layers"])
    settings = {key: value for key, value in config.items() if key != "dtype"}  # that comes with the tensors
    smallest = {word for sizes in shapes.values() for size in sizes for word in size.split()} | DIVISORS.keys()
    layer = getattr(nn, kind)(**{key: 1 if key in smallest else value for key, value in settings.items()})
    for divisor in DIVISORS.keys() & config.keys():
        part_of(DIVISORS[divisor], config[DIVISORS[divisor]], divisor, config[divisor])
        setattr(layer, divisor, config[divisor])
    for attribute, sizes in shapes.items():
        if getattr(layer, attribute, None) is None:
            continue
        name = entry["tensors"][attribute]
        if name not in tensors:
            raise ValueError(f"the tensor {name!r} is missing")
        shape = tuple(np.hstack([_size(size, config) for size in sizes]).tolist())
        if tensors[name].shape != shape or tensors[name].dtype.kind != "f" or 0 in shape:
            stored = f"{tensors[name].dtype} of shape {tensors[name].shape}"
            raise ValueError(f"{name!r} is {stored}, but its {kind} layer is described with floats of shape {shape}")
        if name not in variables:
            variables[name] = type(getattr(layer, attribute))(tensors[name])
        setattr(layer, attribute, variables[name])
    return layer


def _size(formula: str, config: dict[str, Any]) -> Any:
    match formula.split():
        case [factor, "*", name]:
            return int(factor) * config[name]
        case [name, "/", divisor]:
            return part_of(name, config[name], divisor, config.get(divisor, 1))
    return config[formula]


def _label(name: str) -> str:
    return f"the layer {name!r}" if name else "the outermost module"

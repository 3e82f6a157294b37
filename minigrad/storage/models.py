"""A model as plain JSON data, and a model of built-in layers made again from it."""

import inspect
import itertools
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from minigrad import nn
from minigrad.autodiff import zeros
from minigrad.autodiff.variable import Buffer, Parameter, Variable
from minigrad.nn.walk import UNORDERED
from minigrad.staging.tracer import Tracer

#: The only classes that a file can ask for.
LAYERS: dict[str, Any] = {name: getattr(nn, name) for name in nn.__all__ if hasattr(getattr(nn, name), "config")}
MAX_DEPTH = 100  # a layer and a list are one level each
MAX_VALUES = 100_000  # layers and settings, those of a shared layer counted at each use
USE_INTO = "build the model in code, and fill it with mg.load(path, into=model)"
NO_CODE = f"and a file holds no code; {USE_INTO}"


def is_built_in(module: Any) -> bool:
    return LAYERS.get(type(module).__name__) is type(module)


def refuse_unordered(names: Iterable[str]) -> None:
    for name in names:
        if UNORDERED in name:
            place = name.partition(f".{UNORDERED}")[0]
            raise ValueError(f"{place!r} is a set, so its members have no names that last; make it a list")


def variables_of(model: nn.Module) -> dict[str, Variable]:
    named: list[tuple[str, Variable]] = [*model.named_parameters(), *model.named_buffers()]
    if len(dict(named)) < len(named):
        raise ValueError("two of the model's tensors have the same dotted name; give its dicts other keys")
    return dict(named)


def describe(modules: Mapping[str, nn.Module], variables: Mapping[str, Variable]) -> dict[str, Any]:
    """A model's modules, and which of its tensors learn. What is shared goes by its first name everywhere."""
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


def changes(saved: dict[str, Any], modules: Mapping[str, nn.Module], variables: Mapping[str, Variable]) -> list[Any]:
    """The saved modes and frozen flags, each as an object, an attribute and a value. Any other difference is raised."""
    theirs, ours = saved["modules"], describe(modules, variables)["modules"]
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
    modes = [(module, "training", bool(theirs[name]["training"])) for name, module in modules.items()]
    flags = [(x, "requires_grad", name in trainable) for name, x in variables.items() if isinstance(x, Parameter)]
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
                    raise ValueError(f"{_label(name)} is no built-in layer, {NO_CODE}")
                config = {key: decode(setting, depth + 1) for key, setting in entry["config"].items()}
                if name not in modules:
                    modules[name] = _layer(entry, config, tensors, variables)
                return modules[name]
            case dict():
                raise ValueError(f"its model uses a function that is not built in, {NO_CODE}")
        return value

    return decode({"module": ""}, 0)


def _layer(
    entry: dict[str, Any], config: dict[str, Any], tensors: Mapping[str, np.ndarray], variables: dict[str, Variable]
) -> nn.Module:
    """Make the layer while tracing, so that its weights are only shapes. Then hand it the stored tensors."""
    kind = entry["type"]
    if "init" in inspect.signature(LAYERS[kind].__init__).parameters:
        config["init"] = zeros  # quicker to trace than a random draw
    with Tracer():
        layer = nn.Sequential(*config["layers"]) if kind == "Sequential" else LAYERS[kind](**config)
    for attribute, blank in list(vars(layer).items()):
        if isinstance(blank, Parameter | Buffer):
            name = entry["tensors"][attribute]
            if name not in tensors:
                raise ValueError(f"the tensor {name!r} is missing")
            if tensors[name].shape != blank.shape or tensors[name].dtype.kind != "f" or not blank.size:
                stored = f"{tensors[name].dtype} of shape {tensors[name].shape}"
                raise ValueError(f"{name!r} is {stored}, but its {kind} layer needs floats of shape {blank.shape}")
            if name not in variables:
                variables[name] = type(blank)(tensors[name])
            setattr(layer, attribute, variables[name])
    return layer


def _label(name: str) -> str:
    return f"the layer {name!r}" if name else "the outermost module"

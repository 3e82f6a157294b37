"""What resuming needs beside the model: the optimizer's settings and state, and the random streams."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from minigrad.autodiff.random import Stream, Streams, streams
from minigrad.autodiff.variable import Variable
from minigrad.optim import Optimizer

PREFIXES = ("optimizer/", "random/")  # no attribute's name has a slash, so these are apart from the model's names
REPLACED = "replaced"  # the optimizer began with a schedule, and was then given a fixed rate


def describe(optimizer: Optimizer, model_variables: Mapping[str, Variable]) -> dict[str, Any]:
    name_of = {id(variable): name for name, variable in model_variables.items()}
    public = {key: value for key, value in vars(optimizer).items() if not key.startswith("_")}
    public["weight_decay"] = optimizer._weight_decay
    place_of = {parameter: place for place, parameter in enumerate(optimizer.parameters)}
    groups = [
        {
            "parameters": [place_of[parameter] for parameter in group.parameters],
            "schedule": group.schedule is not None,
            "weight_decay": group.weight_decay,
        }
        for group in optimizer.groups
    ]
    return ({"groups": groups} if groups else {}) | {
        "type": type(optimizer).__name__,
        "parameters": [name_of.get(id(parameter)) for parameter in optimizer.parameters],
        "seeded": optimizer.streams is not None,
        "schedule": optimizer.schedule is not None or (REPLACED if optimizer._replaced_schedule else False),
        "settings": {key: np.array(value).tolist() for key, value in public.items() if _is_setting(value)},
    }


def variables_of(optimizer: Optimizer, description: dict[str, Any], seeded: Streams | None) -> dict[str, Variable]:
    """The state by its names in a file. `seeded` stands for the streams that `fit(seed=...)` keeps on the optimizer."""
    variables: dict[str, Variable] = {f"optimizer/{name}": value for name, value in optimizer.named_state().items()}
    for place, (name, parameter) in enumerate(zip(description["parameters"], optimizer.parameters, strict=True)):
        if name is None:  # learned beside the model, such as a weight in the loss
            variables[f"optimizer/{place}"] = parameter
    groups: dict[str, Mapping[str, Stream]] = {"random/": streams(), "optimizer/random/": seeded or {}}
    for prefix, group in groups.items():
        for name, stream in group.items():
            variables |= {f"{prefix}{name}.key": stream.key, f"{prefix}{name}.counter": stream.counter}
    return variables


def settings_to_restore(saved: dict[str, Any], ours: dict[str, Any]) -> dict[str, Any]:
    """The attributes to set, if both descriptions are of the same kind of optimizer on the same parameters."""
    for key in ("groups", "type", "parameters"):
        if (theirs := saved.get(key)) != ours.get(key):
            raise ValueError(f"its optimizer has the {key} {theirs!r:.300}, but this one {ours.get(key)!r:.300}")
    was_replaced, was_scheduled = saved["schedule"] == REPLACED, saved["schedule"] is True
    if not was_replaced and was_scheduled != (ours["schedule"] is True):
        rate = "a schedule" if was_scheduled else "a fixed rate"
        raise ValueError(f"its optimizer had {rate}, so this one needs {rate} too; lr can be changed after loading")
    settings = saved["settings"]
    for key in {**settings, **ours["settings"]}:
        value, own = settings.get(key), ours["settings"].get(key)
        if own is None or not _is_setting(value) or np.array(value).shape != np.shape(own):
            raise ValueError(f"its optimizer has {key}={value!r:.200}, but this one {key}={own!r}")
    settings = {key: tuple(value) if isinstance(value, list) else value for key, value in settings.items()}
    if was_replaced:
        settings["schedule"] = None
    return {**settings, "_replaced_schedule": was_replaced, "streams": Streams(0) if saved["seeded"] else None}


def _is_setting(value: Any) -> bool:
    numbers = value if isinstance(value, tuple | list) and value else [value]
    return all(isinstance(number, int | float | np.number) for number in numbers)

"""A model's settings: the plain numbers, texts, arrays and tensors on which its output may depend."""

from typing import Any, NamedTuple

import numpy as np

from minigrad.autodiff import Tensor
from minigrad.nn import Module
from minigrad.nn.fields import fields_of, is_global
from minigrad.nn.reading import read_by_minigrad
from minigrad.nn.walk import CONTAINERS, Walk, dotted
from minigrad.storage import carried
from minigrad.storage.archive import Archive
from minigrad.storage.models import is_built_in, refuse_unordered
from minigrad.storage.values import OTHER, PREFIXES, Decoder, Differs, encode, is_same

_SAVED_ELSEWHERE = ("training", "_training", "column_names", carried.ATTRIBUTE)


class Setting(NamedTuple):
    holder: Any
    field: str
    value: Any


def collect(model: Module, forward_only: bool = False) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """The JSON of each setting by its name, and the arrays that it refers to."""
    nodes: dict[str, Any] = {}
    arrays: dict[str, np.ndarray] = {}
    walk = Walk(model, forward_only)
    for name, (holder, field, value) in _settings(walk, every_array=not forward_only).items():
        is_code = callable(value) and is_global(holder, field)
        is_unused = value is None and not walk.reads(holder, field)
        if not is_code and not is_unused and (node := encode(value, name, arrays)) != OTHER:
            nodes[name] = node
    refuse_unordered(nodes)
    return nodes, arrays


def changes(model: Module, archive: Archive) -> list[Setting]:
    """What to set so that the model has the file's settings. Nothing is set yet."""
    walk = Walk(model)
    present, holders = _settings(walk, every_array=True), dict(reversed(walk.holders))
    saved = _of_version_1(archive, present) if archive.version == 1 else archive.part("settings")
    decoder = Decoder(archive.tensors, next((parameter.device for parameter in model.parameters()), None))
    found = []
    for name, node in saved.items():
        if setting := present.get(name) or _absent(name, walk, holders, present):
            try:
                value = decoder.decode(node, setting.value)
            except Differs as error:
                ours = _brief(setting.value) if name in present else "missing"
                raise _differs(name, str(error), ours, "build the model as it was saved") from None
            if name not in present or not is_same(value, setting.value):
                is_empty = setting.value is None or (isinstance(setting.value, CONTAINERS) and not setting.value)
                if not is_empty and (variable := _global_behind(name, holders, present)):
                    advice = f"loading overwrites no global, so give {variable} that value, or None to have it filled"
                    raise _differs(name, _brief(value), _brief(setting.value), advice)
                found.append(setting._replace(value=value))
    return found


def _differs(name: str, theirs: str, ours: str, advice: str) -> ValueError:
    return ValueError(f"the setting {name!r} is {theirs} in the file, but {ours} in the model; {advice}")


def _brief(value: Any) -> str:
    return " ".join(f"{value!r:.200}".split())


def _global_behind(name: str, holders: dict[str, Any], present: dict[str, Setting]) -> str | None:
    """The setting's name in the user's code, if it is a global or a field of one. A layer's fields never count."""
    path = name
    while path and not isinstance(holders.get(path), Module):
        if path in present and is_global(present[path].holder, present[path].field):
            return present[path].field + name.removeprefix(path)
        path = path.rpartition(".")[0]
    return None


def _settings(walk: Walk, every_array: bool) -> dict[str, Setting]:
    """The fields that the model's code may read; with `every_array`, also a module's other arrays and `None`s."""
    found: dict[str, Setting] = {}
    for name, holder in walk.holders:
        is_module = isinstance(holder, Module)
        for field, value in fields_of(holder).items():
            if (is_module and field in _SAVED_ELSEWHERE) or (type(value) is str and "device" in field.lower()):
                continue
            if is_built_in(holder) and field in read_by_minigrad(type(holder)):  # that is in its `config`
                continue
            may_be_array = value is None or type(value) is Tensor or isinstance(value, np.ndarray | np.generic)
            if walk.reads(holder, field) or (every_array and is_module and may_be_array):
                found.setdefault(dotted(name, field), Setting(holder, field, value))
    return found


def _absent(name: str, walk: Walk, holders: dict[str, Any], present: dict[str, Setting]) -> Setting | None:
    """The place for an attribute that was set after the saved model was made, if this model's code reads it."""
    path, _, field = name.rpartition(".")
    holder = holders.get(path)
    is_object = isinstance(holder, Module) or (holder is not None and not callable(holder))
    if is_object and not field.startswith("__") and not hasattr(holder, field) and walk.reads(holder, field):
        return Setting(holder, field, None)
    while path and path not in holders:
        if path in present and present[path].value is None:
            raise ValueError(f"{path!r} is an object in the file, but None in the model; build the model as it was")
        path = path.rpartition(".")[0]
    return None


def _of_version_1(archive: Archive, present: dict[str, Setting]) -> dict[str, Any]:
    """Version 1 has only a module's own tensors and arrays. Each fills a place that holds such a thing, or None."""
    nodes = {}
    for stored in archive.tensors:
        kind, _, name = stored.partition("/")
        if stored.startswith(PREFIXES) and name in present:
            value = present[name].value
            if value is None or type(value) in (Tensor, np.ndarray):
                nodes[name] = [kind, {"name": stored}]
    return nodes

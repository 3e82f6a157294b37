"""`save` and `load`."""

import os
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np

from minigrad.autodiff.variable import Variable, assign_together
from minigrad.backends import get_backend
from minigrad.data import Encoder
from minigrad.nn import Module
from minigrad.nn.fields import set_field
from minigrad.nn.walk import Walk
from minigrad.optim import Optimizer
from minigrad.staging.jit import JittedModule
from minigrad.storage import carried, models, optimizers, settings, values
from minigrad.storage.archive import Archive, new_archive, read, write


def save(
    model: Module,
    path: str | os.PathLike[str],
    optimizer: Optimizer | None = None,
    encoder: Encoder | None = None,
    *,
    notes: Mapping[str, Any] | None = None,
    score: tuple[str, float] | None = None,
) -> None:
    """Write a model to one safetensors file. With its optimizer, the file also has all that resuming needs.

    The encoder and the `notes`, which are named JSON values, stay with the model: later saves write them too. A `score`
    such as `("val_loss", 0.1)` is for this file alone. If the write fails, a file that was at `path` stays as it was.

    >>> path = getfixture("tmp_path") / "model.safetensors"
    >>> mg.save(mg.nn.Dense(4, 3, activation="relu"), path)
    >>> mg.load(path)
    Dense(inputs=4, outputs=3, activation='relu', bias=True)
    """
    archive = to_archive(model, optimizer, encoder, notes=notes, score=score)
    write(path, archive)
    carried.keep(without_jit(model), carried.parts_in(archive))


def to_archive(
    model: Module,
    optimizer: Optimizer | None = None,
    encoder: Encoder | None = None,
    *,
    notes: Mapping[str, Any] | None = None,
    score: tuple[str, float] | None = None,
    forward_only: bool = False,
) -> Archive:
    """The named arrays and the metadata that `save` writes, less the checksum.

    With `forward_only`, arrays and settings that `forward` cannot read, such as a copy of the data, are left out.

    >>> list(mg.storage.to_archive(mg.nn.Dense(4, 3)).tensors)
    ['weight', 'bias']
    """
    _check_types(model=(model, Module), optimizer=(optimizer, Optimizer | None), encoder=(encoder, Encoder | None))
    _check_types(notes=(notes, Mapping | None))
    columns, model = model.column_names or without_jit(model).column_names, without_jit(model)
    variables = models.variables_of(model)
    parts: dict[str, Any] = {"model": models.describe(dict(model.named_modules()), variables), "columns": columns}
    parts |= carried.parts_of(model, encoder, notes)
    parts["settings"], arrays = settings.collect(model, forward_only)
    if optimizer is not None:
        parts["optimizer"] = optimizers.describe(optimizer, variables)
        variables |= optimizers.variables_of(optimizer, parts["optimizer"], optimizer.streams)
    if score is not None:
        name, value = score
        parts["score"] = {"name": str(name), "value": float(value)}
    # `numpy()` copies in row-major order, which safetensors assumes and does not check.
    return new_archive({name: variable.numpy() for name, variable in variables.items()} | arrays, parts)


def load(
    path: str | os.PathLike[str],
    into: Module | None = None,
    optimizer: Optimizer | None = None,
    device: str | None = None,
) -> Any:
    """Rebuild a saved model of built-in layers, or fill the model `into`; and return it, on `device` if given.

    With an `optimizer`, training resumes: its state and the random streams become what they were on saving.
    A file that is damaged or does not fit is a `ValueError`, and changes nothing.

    >>> path, model = getfixture("tmp_path") / "model.safetensors", mg.nn.Dense(4, 3)
    >>> mg.save(model, path, mg.optim.Adam(model.parameters(), lr=0.5))
    >>> optimizer = mg.optim.Adam(model.parameters())
    >>> mg.load(path, into=model, optimizer=optimizer) is model, optimizer.lr
    (True, 0.5)
    """
    _check_types(into=(into, Module | None), optimizer=(optimizer, Optimizer | None))
    if optimizer is not None and into is None:
        raise ValueError("an optimizer belongs to a model; pass that model too, as into=model")
    if device is not None:
        get_backend(device)

    with _reading(path) as archive:
        saved = archive.part("model")
        model = models.rebuild(saved, archive.tensors) if into is None else without_jit(into)
        left_out = dict(Walk(model).indirect()) if archive.version == 1 else {}  # version 1 has only direct parts
        modules = {name: module for name, module in model.named_modules() if name not in left_out}
        variables = {name: x for name, x in models.variables_of(model).items() if name not in left_out}
        state = {name: array for name, array in archive.tensors.items() if not name.startswith(values.PREFIXES)}
        _check_fit({name: state[name] for name in state if not name.startswith(optimizers.PREFIXES)}, variables)
        changes = models.changes(saved, modules, variables)
        if into is not None:
            changes += settings.changes(model, archive)
        if optimizer is not None:
            ours = optimizers.describe(optimizer, variables)
            attributes = optimizers.settings_to_restore(archive.part("optimizer"), ours)
            changes += [(optimizer, name, value) for name, value in attributes.items()]
            variables |= optimizers.variables_of(optimizer, ours, attributes["streams"])
            _check_fit(state, variables)
        parts, columns = carried.parts_in(archive), archive.part("columns", list | None)
        archive.verify()  # last, since every other check names its fault more exactly

    _warn_of_unsaved(left_out, set(variables.values()))

    assign_together({variable: archive.tensors[name] for name, variable in variables.items()})
    for change in changes:
        set_field(*change)
    result = model if into is None else into
    carried.keep(model, parts)
    if result.column_names != columns or model.column_names != columns:
        result.column_names = model.column_names = columns
    return result if device is None else result.to(device)


def load_encoder(path: str | os.PathLike[str]) -> Encoder:
    """The encoder that was saved with a model.

    >>> path = getfixture("tmp_path") / "model.safetensors"
    >>> mg.save(mg.nn.Dense(2, 1), path, encoder=mg.data.Encoder().fit({"sex": ["f", "m"]}))
    >>> mg.load_encoder(path).feature_names
    ['sex=f', 'sex=m']
    """
    with _reading(path) as archive:
        encoder = Encoder.from_config(archive.part("encoder"))
        archive.verify()
    return encoder


def notes_of(model: Module) -> dict[str, Any]:
    """The notes that a model was last loaded or saved with.

    >>> path = getfixture("tmp_path") / "model.safetensors"
    >>> mg.save(mg.nn.Dense(2, 1), path, notes={"units": "kg"})
    >>> mg.storage.notes_of(mg.load(path))
    {'units': 'kg'}
    """
    return carried.parts_of(without_jit(model))["notes"]


def read_notes(path: str | os.PathLike[str]) -> dict[str, Any]:
    """The notes in a file. Only its header is read.

    >>> path = getfixture("tmp_path") / "model.safetensors"
    >>> mg.save(mg.nn.Dense(2, 1), path, notes={"units": "kg"})
    >>> mg.storage.read_notes(path)
    {'units': 'kg'}
    """
    with _reading(path, header_only=True) as archive:
        return archive.part("notes")


def read_score(path: str | os.PathLike[str]) -> tuple[str, float] | None:
    """The score that a file was saved with, if any. Only its header is read.

    >>> path = getfixture("tmp_path") / "model.safetensors"
    >>> mg.save(mg.nn.Dense(2, 1), path, score=("val_loss", 0.25))
    >>> mg.storage.read_score(path)
    ('val_loss', 0.25)
    """
    with _reading(path, header_only=True) as archive:
        score = archive.part("score", dict | None)
        return None if score is None else (score["name"], float(score["value"]))


def _warn_of_unsaved(parts: Mapping[str, Any], restored: set[Variable]) -> None:
    learned = {name: part for name, part in parts.items() if isinstance(part, Variable) and part.requires_grad}
    names = [name for name, parameter in learned.items() if parameter not in restored]
    if names:
        warnings.warn(f"a file of version 1 does not hold {', '.join(names)}, so loading leaves them", stacklevel=3)


def without_jit(model: Module) -> Module:
    """A file is the same whether or not its model went through `jit`."""
    return model.module if isinstance(model, JittedModule) else model


@contextmanager
def _reading(path: str | os.PathLike[str], header_only: bool = False) -> Iterator[Archive]:
    """Inside the block, a failure is a `ValueError` that names the file. JSON of a wrong form may fail in any way."""
    path = os.fspath(path)
    try:
        yield read(path, header_only)
    except ValueError as error:
        raise ValueError(f"cannot load {path}: {error}") from None
    except (AttributeError, LookupError, OverflowError, RecursionError, TypeError) as error:
        raise ValueError(f"cannot load {path}: a description in it is damaged ({error!r})") from error


def _check_types(**arguments: tuple[Any, Any]) -> None:
    for name, (value, kind) in arguments.items():
        if not isinstance(value, kind):
            raise TypeError(f"{name} cannot be a {type(value).__name__}; it must be {getattr(kind, '__name__', kind)}")


def _check_fit(arrays: Mapping[str, np.ndarray], variables: Mapping[str, Variable]) -> None:
    for name in {**variables, **arrays}:
        if name not in arrays:
            raise ValueError(f"the tensor {name!r} is missing from the file")
        if name not in variables:
            raise ValueError(f"the file has a tensor {name!r}, which the model has no place for")
        stored, wanted = (f"{part.dtype} of shape {part.shape}" for part in (arrays[name], variables[name]))
        if stored != wanted:
            raise ValueError(f"{name!r} is {stored} in the file, but {wanted} in the model")

"""`save` and `load`."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np

from minigrad.autodiff.variable import Variable
from minigrad.backends import get_backend
from minigrad.data import Encoder
from minigrad.nn import Module
from minigrad.optim import Optimizer
from minigrad.staging.jit import JittedModule
from minigrad.storage import constants, models, optimizers
from minigrad.storage.archive import Archive, new_archive, read, write


def save(
    model: Module, path: str | os.PathLike[str], optimizer: Optimizer | None = None, encoder: Encoder | None = None
) -> None:
    """Write a model to one safetensors file. With its optimizer, the file also has all that resuming needs.

    If the write fails, a file that was at `path` stays as it was.

    >>> path = getfixture("tmp_path") / "model.safetensors"
    >>> mg.save(mg.nn.Dense(4, 3, activation="relu"), path)
    >>> mg.load(path)
    Dense(inputs=4, outputs=3, activation='relu', bias=True)
    """
    write(path, to_archive(model, optimizer, encoder))


def to_archive(model: Module, optimizer: Optimizer | None = None, encoder: Encoder | None = None) -> Archive:
    """The named arrays and the metadata that `save` writes, less the checksum.

    >>> list(mg.storage.to_archive(mg.nn.Dense(4, 3)).tensors)
    ['weight', 'bias']
    """
    _check_types(model=(model, Module), optimizer=(optimizer, Optimizer | None), encoder=(encoder, Encoder | None))
    model = _plain(model)
    variables, parts = models.variables_of(model), {"model": models.describe(model)}
    if optimizer is not None:
        parts["optimizer"] = optimizers.describe(optimizer, variables)
        variables |= optimizers.variables_of(optimizer, parts["optimizer"], optimizer.streams)
    if encoder is not None:
        parts["encoder"] = encoder.to_config()
    # `numpy()` copies in row-major order, which safetensors assumes and does not check.
    return new_archive(
        {name: variable.numpy() for name, variable in variables.items()} | constants.collect(model), parts
    )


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

    with _naming(path):
        archive = read(path)
        saved = archive.part("model")
        models.check_form(saved)
        model = models.rebuild(saved, archive.tensors) if into is None else _plain(into)
        variables = models.variables_of(model)
        state = {name: array for name, array in archive.tensors.items() if not name.startswith(constants.PREFIXES)}
        _check_fit({name: state[name] for name in state if not name.startswith(optimizers.PREFIXES)}, variables)
        models.check_same(saved, model)
        resumed, settings = {}, {}
        if optimizer is not None:
            ours = optimizers.describe(optimizer, variables)
            settings = optimizers.settings_to_restore(archive.part("optimizer"), ours)
            resumed = optimizers.variables_of(optimizer, ours, settings["streams"])
            _check_fit(state, variables | resumed)
        archive.verify()  # last, since every other check names its fault more exactly

    for name, variable in (variables | resumed).items():
        variable.assign(archive.tensors[name])
    if into is not None:
        constants.restore(model, archive.tensors)
    for name, value in settings.items():
        setattr(optimizer, name, value)
    trainable = set(saved["trainable"])
    for name, parameter in model.named_parameters():
        parameter.requires_grad = name in trainable
    for name, module in model.named_modules():
        module.training = saved["modules"][name]["training"]
    result = model if into is None else into
    return result if device is None else result.to(device)


def load_encoder(path: str | os.PathLike[str]) -> Encoder:
    """The encoder that was saved with a model.

    >>> path = getfixture("tmp_path") / "model.safetensors"
    >>> mg.save(mg.nn.Dense(2, 1), path, encoder=mg.data.Encoder().fit({"sex": ["f", "m"]}))
    >>> mg.load_encoder(path).feature_names
    ['sex=f', 'sex=m']
    """
    with _naming(path):
        archive = read(path)
        encoder = Encoder.from_config(archive.part("encoder"))
        archive.verify()
    return encoder


def _plain(model: Module) -> Module:
    """A file is the same whether or not its model went through `jit`."""
    return model.module if isinstance(model, JittedModule) else model


@contextmanager
def _naming(path: str | os.PathLike[str]) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise ValueError(f"cannot load {path}: {error}") from None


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

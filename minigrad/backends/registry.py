"""From a device's name to its backend: the built-in ones, then plugins."""

from collections.abc import Callable

from minigrad.backends.base import Backend, DeviceError
from minigrad.backends.cpu import NumPyBackend
from minigrad.backends.gpu import CuPyBackend

ENTRY_POINT_GROUP = "minigrad.backends"

_factories: dict[str, Callable[[], Backend]] = {"cpu": NumPyBackend, "gpu": CuPyBackend}
_loaded: dict[str, Backend] = {}


def register(name: str, factory: Callable[[], Backend]) -> None:
    """Add a device from code, as an entry point does from a package."""
    _factories[name] = factory
    _loaded.pop(name, None)


def _plugins() -> dict[str, Callable[[], Callable[[], Backend]]]:
    from importlib.metadata import entry_points  # slow to import, and most programs never need it

    return {entry.name: entry.load for entry in entry_points(group=ENTRY_POINT_GROUP)}


def device_names() -> list[str]:
    """Every known device, usable or not."""
    return list({**_factories, **_plugins()})


def get_backend(device: str) -> Backend:
    """The backend for a device's name. `"auto"` is the GPU if one is usable, else the CPU."""
    if device not in _loaded:
        _loaded.setdefault(device, _best() if device == "auto" else _load(device))
    return _loaded[device]


def _best() -> Backend:
    try:
        return get_backend("gpu")
    except DeviceError:
        return get_backend("cpu")


def _load(device: str) -> Backend:
    if not isinstance(device, str):
        raise DeviceError(f"a device is a name such as 'gpu', not {device!r}; for a dtype, use astype")
    if device not in _factories and device not in _plugins():
        raise DeviceError(f"unknown device {device!r}; the known ones are {', '.join(device_names())} and auto")
    try:
        backend = (_factories.get(device) or _plugins()[device]())()
        if not isinstance(backend, Backend):
            raise TypeError(f"its entry point gave {type(backend).__name__}, not a minigrad Backend")
    except DeviceError:
        raise
    except (Exception, SystemExit) as error:  # whatever a plugin does on import, the other devices still work
        raise DeviceError(f"the backend {device!r} failed to load: {type(error).__name__}: {error}") from error
    backend.name = device
    return backend

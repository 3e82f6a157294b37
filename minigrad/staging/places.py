"""Places in Python's state that are watched during a trace: each is guarded, and can be put back."""

import copy
import functools
import random
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from minigrad.staging.guards import MISSING, Guards, attribute, same


class Places:
    def __init__(self) -> None:
        self.structure = Guards()
        self.guards = Guards(self.structure)
        # Each of these puts a place back, and says whether it had changed, or gives a more exact name for what had.
        self._undo: list[tuple[str, Callable[[], bool | str]]] = []

    def roll_back(self) -> str | None:
        """Put back whatever has changed, and give the name of the first such thing."""
        outcomes = [(name, undo()) for name, undo in self._undo]
        return next((changed if isinstance(changed, str) else name for name, changed in outcomes if changed), None)

    def watch_item(self, mapping: Mapping[str, Any], key: str, guards: Guards, cls: type | None = None) -> None:
        value = mapping.get(key, MISSING)
        guards.items.append((mapping, key, value))
        self._undo.append((key, functools.partial(_undo_item, mapping, key, value, cls)))

    def watch_attribute(self, owner: Any, field: str, name: str, guards: Guards) -> Any:
        """Returns its value."""
        value = attribute(owner, field)
        guards.attributes.append((owner, field, value))
        self._undo.append((name, functools.partial(_undo_attribute, owner, field, value)))
        return value

    def watch_reading(self, source: Any, name: str, read: Callable[[Any], Any], write: Callable[[], Any]) -> None:
        """Watch something whose state `read` gives, and `write` puts back."""
        value = read(source)
        self.guards.readings.append((read, source, value))
        self._undo.append((name, functools.partial(_undo_reading, source, read, value, write)))

    def watch_array(self, array: np.ndarray, name: str) -> None:
        self.watch_reading(array, name, _array_state, functools.partial(np.copyto, array, array.copy()))

    def watch_generator(self, generator: Any, name: str) -> None:
        """Watch a random generator, of Python's or of NumPy's."""
        if isinstance(generator, random.Random):
            state = generator.getstate()
            self.watch_reading(generator, name, type(generator).getstate, lambda: generator.setstate(state))
        elif isinstance(generator, np.random.RandomState):
            legacy = generator.get_state(legacy=False)
            self.watch_reading(generator, name, _legacy_state, lambda: generator.set_state(legacy))
        else:
            bits = getattr(generator, "bit_generator", generator)
            self.watch_reading(bits, name, _bits_state, functools.partial(setattr, bits, "state", bits.state))

    def keep_contents(self, container: Any, name: str) -> None:
        """Have a list, dict, set or deque put back. Guarding it is left to the caller."""
        self._undo.append((name, functools.partial(_undo_container, container, copy.copy(container))))

    def keep_keys(self, namespace: dict[str, Any], allowed: set[str], name: str) -> None:
        """Likewise, have keys removed that are added to a namespace, but for those `allowed`."""
        self._undo.append((name, functools.partial(_undo_additions, namespace, namespace.keys() | allowed)))


def _array_state(array: np.ndarray) -> tuple[Any, ...]:
    return array.shape, array.dtype, array.tobytes()


def _frozen(state: Any) -> Any:
    if isinstance(state, dict):
        return [_frozen(value) for value in state.values()]
    return state.tobytes() if isinstance(state, np.ndarray) else state


def _bits_state(bits: Any) -> Any:
    return _frozen(bits.state)


def _legacy_state(generator: Any) -> Any:
    return _frozen(generator.get_state(legacy=False))


def _undo_item(mapping: Any, key: str, value: Any, cls: type | None) -> bool:
    if same(mapping.get(key, MISSING), value):
        return False
    if cls is not None:  # its namespace is read-only
        setattr(cls, key, value)
    elif value is MISSING:
        del mapping[key]
    else:
        mapping[key] = value
    return True


def _undo_attribute(owner: Any, name: str, value: Any) -> bool:
    if same(attribute(owner, name), value):
        return False
    if value is MISSING:
        delattr(owner, name)
    else:
        setattr(owner, name, value)
    return True


def _undo_additions(namespace: dict[str, Any], keys: set[str]) -> str:
    added = namespace.keys() - keys
    for key in added:
        del namespace[key]
    return min(added, default="")


def _undo_container(container: Any, saved: Any) -> bool:
    if isinstance(container, set):
        unchanged = container == saved
    else:
        now, before = (tuple(c.items() if isinstance(c, dict) else c) for c in (container, saved))
        unchanged = same(now, before)
    if not unchanged:
        container.clear()
        (container.update if isinstance(container, dict | set) else container.extend)(saved)
    return not unchanged


def _undo_reading(source: Any, read: Callable[[Any], Any], value: Any, write: Callable[[], Any]) -> bool:
    if read(source) == value:
        return False
    write()
    return True

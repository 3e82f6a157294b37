import sys

import pytest

from minigrad.backends import registry


@pytest.fixture
def own_registry(monkeypatch):
    """What a test registers or loads is forgotten after it. The GPU is looked for afresh, and CuPy is absent."""
    monkeypatch.setattr(registry, "_factories", dict(registry._factories))
    monkeypatch.setattr(registry, "_loaded", {"cpu": registry.get_backend("cpu")})
    monkeypatch.setitem(sys.modules, "cupy", None)

"""Packages that only some parts need."""

import importlib
from types import ModuleType


def require(module: str, package: str) -> ModuleType:
    """Import a module. If the package that brings it is missing, the error says how to install it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        if not f"{module}.".startswith(f"{error.name}."):
            raise  # the package is there, and something that it needs is not
        message = f"this part of minigrad needs {package}; run: pip install {package}"
        raise ModuleNotFoundError(message, name=error.name) from error

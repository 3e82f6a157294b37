import importlib
import sys

import pytest

from examples.common import run
from minigrad.backends import get_backend


@pytest.fixture
def cli(device, tmp_path, monkeypatch, capsys):
    """Run an example's command line in this process, in an empty folder, and give what it printed."""
    monkeypatch.chdir(tmp_path)

    def call(module, *arguments):
        name = f"examples.{module}" if "." in module else f"examples.{module}.__main__"
        monkeypatch.setattr(sys, "argv", [module, "--device", device, *map(str, arguments)])
        capsys.readouterr()
        with pytest.raises(SystemExit) as stop:
            run(importlib.import_module(name).app)
        if stop.value.code:
            raise stop.value
        return capsys.readouterr().out

    return call


@pytest.fixture
def refusal(cli):
    """The one line with which a command line refuses its input."""

    def call(*arguments):
        with pytest.raises(SystemExit) as stop:
            cli(*arguments)
        message = stop.value.code
        assert message.startswith("Error: ") and "\n" not in message
        return message

    return call


@pytest.fixture
def how_it_runs(device):
    return "as one compiled loop" if get_backend(device).target else "eagerly"

"""Backends found by entry point, and `python -m minigrad devices`."""

import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from typer.testing import CliRunner

import minigrad as mg
from minigrad.backends import DeviceError
from minigrad.cli import app
from tests.backends.entry_points import declare_backends

STRICT = Path(__file__).parents[2] / "examples" / "strict_backend"
BROKEN = {
    "missing": ("import no_such_library", "No module named 'no_such_library'"),
    "exits": ("raise SystemExit('no licence')", "no licence"),
    "no_backend": ("Plugin = dict", "not a minigrad Backend"),
    "incomplete": ("import math, minigrad\nPlugin = lambda: minigrad.backends.Backend(math)", "'negative'"),
    "explains": ("import minigrad\nraise minigrad.backends.DeviceError('install [bold]it')", r"install \[bold\]it"),
}


@pytest.fixture
def install(own_registry, tmp_path, monkeypatch):
    def install(entry_points):
        declare_backends(tmp_path, entry_points)
        monkeypatch.syspath_prepend(tmp_path)

    return install


def listed_devices():
    result = CliRunner().invoke(app, ["devices"])
    assert result.exit_code == 0
    return dict(line.split(maxsplit=1) for line in result.output.splitlines())


def test_the_example_plugin_is_found_and_conforms(install, monkeypatch):
    project = tomllib.loads((STRICT / "pyproject.toml").read_text())["project"]
    install(project["entry-points"]["minigrad.backends"])
    monkeypatch.syspath_prepend(STRICT)
    mg.testing.check_backend("strict")
    assert listed_devices()["strict"].startswith("array_api_strict ")
    assert "does not compile" in listed_devices()["strict"]


@pytest.mark.parametrize("name", BROKEN)
def test_a_broken_plugin_is_reported_and_breaks_nothing_else(install, tmp_path, name):
    source, cause = BROKEN[name]
    (tmp_path / f"plugin_{name}.py").write_text(source)
    install({name: f"plugin_{name}:Plugin"})
    with pytest.raises(DeviceError, match=cause) as caught:
        mg.zeros(1, device=name)
    devices = listed_devices()
    assert devices[name] == f"unusable: {caught.value}"
    assert devices["cpu"].startswith("numpy ") and devices["cpu"].endswith("; compiles")
    assert "pip install" in devices["gpu"]
    assert devices["auto"] == "chooses cpu"


def test_an_unknown_device_gets_the_known_ones(install):
    install({"mine": "not_imported:Plugin"})
    with pytest.raises(ValueError, match=r"unknown device 'cuda'.*cpu, gpu.*mine.*auto"):
        mg.zeros(1, device="cuda")


def test_a_plugin_cannot_replace_a_built_in_device(install):
    install({"gpu": "minigrad.backends.cpu:NumPyBackend"})
    assert "CuPy is not installed" in listed_devices()["gpu"]


def test_the_command_runs():
    output = subprocess.check_output([sys.executable, "-m", "minigrad", "devices"], text=True)
    assert output.startswith("cpu ")

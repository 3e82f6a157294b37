"""The cache of machine code never changes a result."""

import os
import subprocess
import sys

import pytest

from minigrad.compiler.targets.cpu import disk

SCRIPT = """
import sys, minigrad as mg
from minigrad.compiler.targets.cpu import native
if sys.argv[1:]:
    native.object_code = None
print(mg.jit(lambda x: mg.exp(x).sum())(mg.zeros(40)).item())
"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("MINIGRAD_CACHE", str(tmp_path))
    return tmp_path / "code"


def test_a_second_process_needs_no_compiling(folder):
    for arguments in ([], ["without LLVM's code generator"]):
        assert subprocess.check_output([sys.executable, "-W", "error", "-c", SCRIPT, *arguments]).strip() == b"40.0"


@pytest.mark.parametrize("damage", [lambda b: b"", lambda b: b[:-1], lambda b: b[:-1] + b"x", lambda b: b + b"\0"])
def test_a_damaged_entry_is_replaced(damage, folder):
    disk.cached("key", lambda: b"first")
    (path,) = folder.iterdir()
    path.write_bytes(damage(path.read_bytes()))
    assert disk.cached("key", lambda: b"second") == b"second"
    assert disk.cached("key", lambda: b"third") == b"second"


def test_an_entry_serves_only_its_own_key(folder):
    for key in "ab":
        disk.cached(key, key.encode)
    first, second = folder.iterdir()
    second.write_bytes(first.read_bytes())
    assert [disk.cached(key, key.encode) for key in "ab"] == [b"a", b"b"]


@pytest.mark.skipif(not hasattr(os, "geteuid"), reason="there are no POSIX permissions here")
def test_a_folder_that_others_can_write_to_is_not_used(folder):
    disk.cached("key", lambda: b"planted")
    assert folder.stat().st_mode & 0o777 == 0o700
    folder.chmod(0o770)
    assert disk.cached("key", lambda: b"ours") == b"ours"


def test_a_tilde_means_home(tmp_path, monkeypatch):
    for name, value in {"HOME": tmp_path, "USERPROFILE": tmp_path, "MINIGRAD_CACHE": "~/kept"}.items():
        monkeypatch.setenv(name, str(value))
    disk.cached("key", lambda: b"code")
    assert len(list((tmp_path / "kept" / "code").iterdir())) == 1


def test_no_folder_is_no_error(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("MINIGRAD_CACHE", str(tmp_path / "file"))
    assert disk.cached("key", lambda: b"code") == b"code"


@pytest.mark.parametrize(("bound", "value"), [("MOST_FILES", 3), ("MOST_BYTES", 3 * (disk.DIGEST_BYTES + 4))])
def test_the_cache_is_bounded(bound, value, folder, monkeypatch):
    monkeypatch.setattr(disk, bound, value)
    for key in "abcdef":
        disk.cached(key, lambda: b"code")
    assert len(list(folder.iterdir())) == 3

"""Machine code kept on disk, so that a script's second run skips LLVM. Whatever goes wrong here, we just compile."""

import hashlib
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import platformdirs

MOST_BYTES = 64 * 2**20
MOST_FILES = 1000
DIGEST_BYTES = 32


def cached(key: str, make: Callable[[], bytes]) -> bytes:
    """What `make` gave for this key before, or gives now. An entry starts with a digest of its key and content."""
    folder = _private_folder()
    if folder is None:
        return make()
    keyed = hashlib.sha256(key.encode())
    path = folder / f"{keyed.hexdigest()}.o"

    def entry(content: bytes) -> bytes:
        digest = keyed.copy()
        digest.update(content)
        return digest.digest() + content

    with suppress(OSError):
        found = path.read_bytes()
        if found == entry(found[DIGEST_BYTES:]):
            return found[DIGEST_BYTES:]
    content = make()
    with suppress(OSError):
        temporary = path.with_stem(os.urandom(DIGEST_BYTES).hex())  # if it is left behind, it ages out like the rest
        temporary.write_bytes(entry(content))
        temporary.replace(path)
        _trim(folder)
    return content


def _private_folder() -> Path | None:
    """The folder, unless there can be none or somebody else could put code in it."""
    with suppress(OSError, RuntimeError):  # the latter if there is no home
        root = os.environ.get("MINIGRAD_CACHE", platformdirs.user_cache_dir("minigrad"))
        if root:
            folder = Path(root, "code").expanduser()
            folder.mkdir(0o700, parents=True, exist_ok=True)
            status = folder.lstat()
            if not hasattr(os, "geteuid") or (status.st_uid == os.geteuid() and not status.st_mode & 0o077):
                return folder
    return None


def _trim(folder: Path) -> None:
    """Keep the newest entries that fit the bounds."""
    with os.scandir(folder) as files:  # closed even if another process removes a file meanwhile
        entries = [(file.stat(), file) for file in files if file.name[2 * DIGEST_BYTES :] == ".o"]
    total = 0
    for count, (status, file) in enumerate(sorted(entries, key=lambda entry: -entry[0].st_mtime_ns)):
        total += status.st_size
        if total > MOST_BYTES or count >= MOST_FILES:
            Path(file).unlink(missing_ok=True)

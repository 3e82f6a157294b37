"""Replacing a file so that no failure leaves half of it."""

import os
import stat
from pathlib import Path


def write_atomically(path: str | os.PathLike[str], content: bytes) -> None:
    """Afterwards the file holds all of `content` or, if this raises, just what it held before."""
    target = Path(path).expanduser().resolve()  # through a link, to the file that it stands for
    if target.exists() and not target.is_file():
        raise ValueError(f"cannot write to {path}: it is a folder or a device, not a file")
    temporary = target.with_name(f".{os.urandom(8).hex()}.tmp")
    try:
        with temporary.open("xb") as file:
            if target.exists():
                temporary.chmod(stat.S_IMODE(target.stat().st_mode))
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        os.replace(temporary, target)
    except OSError as error:
        if error.filename:
            error.filename = os.fspath(path)
        raise
    finally:
        temporary.unlink(missing_ok=True)

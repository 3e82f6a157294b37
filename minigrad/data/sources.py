"""The text of a file, from a path or a URL."""

from pathlib import Path
from typing import Any

MAX_BYTES = 1_000_000_000
TIMEOUT_SECONDS = 30


def read_text(source: str, encoding: str | None) -> str:
    """Return the file's text, with every line end as a line feed."""
    is_url = source.lower().startswith(("http://", "https://"))
    path = _download(source) if is_url else Path(source).expanduser()
    text = _decode(_read_bytes(path), encoding).removeprefix("\ufeff")
    return text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text


def _read_bytes(path: Path) -> bytes:
    _check_size(path.stat().st_size)
    return path.read_bytes()


def _decode(content: bytes, encoding: str | None) -> str:
    import charset_normalizer

    if encoding:
        return content.decode(encoding)
    match = charset_normalizer.from_bytes(content, preemptive_behaviour=False).best()
    if match is None:
        raise ValueError("this is not a text file; unpack it or export it as CSV, or else pass encoding=")
    return str(match)


def _check_size(size: int) -> None:
    if size > MAX_BYTES:
        raise ValueError(f"the file is over the limit of {MAX_BYTES:,} bytes")


def _download(url: str) -> Path:
    import hashlib

    import pooch
    from rich.console import Console
    from rich.progress import Progress

    name = hashlib.sha256(url.encode()).hexdigest()
    # pooch.retrieve would log a checksum to the user's screen; a Pooch with no known hash only logs the URL.
    cache = pooch.create(pooch.os_cache("minigrad"), "", registry={name: None}, urls={name: url})
    console = Console(stderr=True)
    with Progress(console=console, transient=True, disable=not console.is_interactive) as progress:
        download = pooch.HTTPDownloader(_Bar(progress), chunk_size=16_384, timeout=TIMEOUT_SECONDS)
        return Path(cache.fetch(name, downloader=download))


class _Bar:
    """A rich progress bar behind the interface that pooch expects. It also ends a download past the limit."""

    def __init__(self, progress: Any) -> None:
        self.progress = progress
        self.task = progress.add_task("Downloading", total=None)
        self.total = 0
        self.received = 0

    def update(self, size: int) -> None:
        self.received += size
        _check_size(max(self.total, self.received))
        self.progress.update(self.task, total=self.total or None, completed=self.received)

    def reset(self) -> None:
        self.received = 0

    def close(self) -> None:
        self.progress.remove_task(self.task)

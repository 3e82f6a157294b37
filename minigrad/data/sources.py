"""The text of a file, from a path or a URL."""

from pathlib import Path
from typing import Any

MAX_BYTES = 1_000_000_000
TIMEOUT_SECONDS = 30
ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252"]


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
        try:
            return content.decode(encoding)
        except LookupError as error:
            raise ValueError(error) from None
    # Tables are not prose: judged on how natural it looks, valid UTF-8 often loses to another encoding.
    # A sample of one character leaves the choice to which encodings can decode the bytes at all.
    match = charset_normalizer.from_bytes(
        content, steps=1, chunk_size=1, cp_isolation=ENCODINGS, preemptive_behaviour=False
    ).best()
    if match is None:
        raise ValueError("not UTF-8, UTF-16 or Windows-1252 text; unpack it, export it as CSV, or pass encoding=")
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
    # Unlike pooch.retrieve, this logs no advice on checksums, which our users could not follow.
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

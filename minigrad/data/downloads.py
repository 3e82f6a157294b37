"""Files from the web. A download is cached only once it has proved to be whole, and a table."""

import contextlib
import hashlib
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

MAX_BYTES = 1_000_000_000
TIMEOUT_SECONDS = 30


def check_size(size: int) -> None:
    if size > MAX_BYTES:
        raise ValueError(f"the file is over the limit of {MAX_BYTES:,} bytes")


@contextlib.contextmanager
def local_file(source: str) -> Iterator[Path]:
    """Give the file of a path or URL. A new download joins the cache if the `with` block raises no error."""
    if not source.lower().startswith(("http://", "https://")):
        yield Path(source).expanduser()
        return
    import platformdirs

    cached = platformdirs.user_cache_path("minigrad") / "tables" / hashlib.sha256(source.encode()).hexdigest()
    if cached.exists():
        yield cached
        return
    cached.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=cached.parent) as folder:
        path = Path(folder) / "download"
        worth_keeping = _download(source, path)
        yield path
        if worth_keeping:
            os.replace(path, cached)


def _download(url: str, path: Path) -> bool:
    """Fetch the URL, and say whether the answer is surely whole and no message from the server."""
    import requests
    from rich.console import Console
    from rich.progress import Progress

    console = Console(stderr=True)
    bar = Progress(console=console, transient=True, disable=not console.is_interactive)
    with requests.get(url, stream=True, timeout=TIMEOUT_SECONDS) as response, bar, path.open("wb") as file:
        response.raise_for_status()
        if response.status_code != 200:
            raise OSError(f"{url}: the server sent no whole file ({response.status_code} {response.reason})")
        length = int(response.headers.get("Content-Length", 0))
        task = bar.add_task("Downloading", total=length or None)
        for chunk in response.iter_content(65_536):  # raises if a promised byte or chunk does not come
            check_size(max(length, file.tell() + file.write(chunk)))
            bar.update(task, completed=response.raw.tell())
    # An answer that ends only by closing the connection may have been cut anywhere.
    has_marked_end = length > 0 or response.raw.chunked
    is_page = "html" in response.headers.get("Content-Type", "")
    with path.open("rb") as file:
        start = file.read(65_536).strip()
    is_lone_record = start.startswith(b"{") and start.count(b"}") == 1  # such as {"error": "sign in"}
    return has_marked_end and not is_page and not is_lone_record

"""The text of a file."""

from pathlib import Path

from minigrad.data.downloads import check_size

ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252"]


def read_text(path: Path, encoding: str | None) -> str:
    """Return the file's text, with every line end as a line feed."""
    text = _decode(_read_bytes(path), encoding).removeprefix("\ufeff")
    return text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text


def _read_bytes(path: Path) -> bytes:
    check_size(path.stat().st_size)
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

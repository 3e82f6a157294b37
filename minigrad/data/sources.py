"""What a file holds, told from its first bytes: text, perhaps packed with gzip, a workbook, or Parquet."""

import codecs
import csv
import gzip
import io
import re
import zipfile
import zlib
from pathlib import Path

import charset_normalizer

from minigrad.data.downloads import MAX_BYTES, check_size

ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252"]
PARQUET = b"PAR1\x15"
WORKBOOKS = (b"PK\3\4", b"\xd0\xcf\x11\xe0")
_REFUSED = {
    rb"BZh\d1AY|\xfd7zXZ|\x28\xb5\x2f\xfd": "packed with bzip2, xz or zstd",
    rb"7z\xbc\xaf|Rar!\x1a|.{257}ustar(\0|  \0)": "a 7z, RAR or tar archive",
    rb"%PDF-": "a PDF document",
    rb"\x89PNG|\xff\xd8\xff|GIF8[79]a": "an image",
    rb"SQLite format 3": "an SQLite database",
    rb"\x89HDF|MATLAB \d.\d MAT": "an HDF5 or MATLAB file",
    rb"\x93NUMPY": "a NumPy file",
    rb"ARROW1\0": "an Arrow or Feather file",
    rb"\x80[\2-\5]": "a pickle",
    rb"(\xef\xbb\xbf)?\s*<(?i:!doctype|html|head|\?xml)": "a web page or XML",
}


def read_bytes(path: Path) -> bytes:
    check_size(path.stat().st_size)
    content = path.read_bytes()
    if content.startswith(b"\x1f\x8b"):
        try:
            content = gzip.GzipFile(fileobj=io.BytesIO(content)).read(MAX_BYTES + 1)
        except (OSError, EOFError, zlib.error) as error:
            raise ValueError(f"the gzip file is damaged or cut short ({error})") from None
        check_size(len(content))
    for start, kind in _REFUSED.items():
        if re.match(start, content, re.DOTALL):
            raise ValueError(f"this is {kind}, not a table; give the raw file, as CSV, JSON, Excel or Parquet")
    return content


def plain_text(content: bytes, encoding: str | None) -> bytes:
    """Return the text in UTF-8, which Arrow parses, with every line end as a line feed."""
    if encoding or not content.isascii():
        content = _in_utf_8(content, encoding).removeprefix(codecs.BOM_UTF8)
    if b"\0" in content[:8] or re.search(rb"[\x02-\x08]", content[:1000]):
        raise ValueError("this is not plain text; export it as CSV, or pass encoding=")
    return content.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in content else content


def _in_utf_8(content: bytes, encoding: str | None) -> bytes:
    if not encoding:
        # Tables are not prose: judged on how natural it looks, valid UTF-8 often loses to another encoding.
        # A sample of one character leaves the choice to which encodings can decode the bytes at all.
        match = charset_normalizer.from_bytes(
            content, steps=1, chunk_size=1, cp_isolation=ENCODINGS, preemptive_behaviour=False
        ).best()
        encoding = match.encoding if match else "utf_8"
        if encoding == "cp1252" and not content.decode("utf_8", "ignore").isascii():
            encoding = "utf_8"  # part of it is UTF-8, which Windows-1252 would garble
    try:
        text = content.decode(encoding)
    except LookupError as error:
        raise ValueError(error) from None
    except UnicodeDecodeError as error:
        line = len(content[: error.start + 1].splitlines())
        raise ValueError(f"line {line} has a byte that is not {encoding} text; correct it, or pass encoding=") from None
    return content if encoding == "utf_8" else text.encode()


def sheet_as_text(content: bytes, name: str | None) -> bytes:
    """Give a workbook's sheet, by default its first with cells, as tab-separated text."""
    import python_calamine

    try:
        if content.startswith(b"PK"):
            check_size(sum(part.file_size for part in zipfile.ZipFile(io.BytesIO(content)).infolist()))
        book = python_calamine.CalamineWorkbook.from_filelike(io.BytesIO(content))
        if name is not None and name not in book.sheet_names:
            raise ValueError(f"there is no sheet {name!r}; the sheets are {book.sheet_names}")
        sheets = (book.get_sheet_by_name(n, load_merged_cells=False) for n in book.sheet_names if name in (None, n))
        sheet = next((sheet for sheet in sheets if sheet.start), None)
    except (python_calamine.CalamineError, zipfile.BadZipFile) as error:
        raise ValueError(f"this is a zip archive or Office file, but no readable Excel workbook ({error})") from None
    if not sheet or not sheet.start:
        return b""
    check_size(32 * sheet.height * sheet.width)  # the bytes of its cells in memory
    text, rows = io.StringIO(), sheet.to_python()
    text.write("\n" * sheet.start[0])  # so that lines have the numbers of the rows
    writer = csv.writer(text, delimiter="\t", lineterminator="\n")
    writer.writerows([str(cell).removesuffix(".0") if type(cell) is float else cell for cell in row] for row in rows)
    return text.getvalue().encode()

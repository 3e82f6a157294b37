"""The safetensors file itself: named arrays and text, with a format version and a checksum."""

import json
import os
import zlib
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from minigrad.storage.atomic import write_atomically

FORMAT = "minigrad"
FORMAT_VERSION = 2
DTYPES = {"BOOL", "U8", "U16", "U32", "U64", "I8", "I16", "I32", "I64", "F32", "F64"}
MAX_TEXT = 20_000_000  # characters of metadata
#: What each of these parts is for a file that lacks it, as every file of version 1 does.
ADDED_IN_VERSION_2 = {"columns": "null", "notes": "{}", "score": "null", "settings": "{}"}


class Archive(NamedTuple):
    """All that a model file holds."""

    tensors: dict[str, np.ndarray]
    metadata: dict[str, str]

    @property
    def version(self) -> int:
        return int(self.metadata["format_version"])

    def part(self, name: str, kind: Any = dict) -> Any:
        """The JSON under one key of the metadata, which must be of this type."""
        text = self.metadata.get(name, ADDED_IN_VERSION_2.get(name))
        if text is None:
            raise ValueError(f"it holds no {name}; save it with mg.save(model, path, {name}={name})")
        with suppress(ValueError):
            if isinstance(part := json.loads(text), kind):
                return part
        raise ValueError(f"the description of its {name} is damaged")

    def checksum(self) -> str:
        texts = [memoryview(text.encode()) for key, text in sorted(self.metadata.items()) if key != "checksum"]
        arrays = [self.tensors[name].data for name in sorted(self.tensors)]
        crc = 0
        for content in [*texts, *arrays]:
            crc = zlib.crc32(content, crc)
        return f"{crc:08x}"

    def verify(self) -> None:
        if "checksum" in self.metadata and self.metadata["checksum"] != self.checksum():
            raise ValueError("it is damaged, or was edited after saving: its checksum does not match its content")


def new_archive(tensors: dict[str, np.ndarray], parts: Mapping[str, Any]) -> Archive:
    metadata = {}
    for name, part in parts.items():
        try:
            metadata[name] = json.dumps(part, separators=(",", ":"))
        except TypeError as error:
            raise TypeError(f"the {name} must be plain numbers, text, lists and dicts: {error}") from None
    _check_size(metadata)
    return Archive(tensors, {"format": FORMAT, "format_version": str(FORMAT_VERSION), **metadata})


def write(path: str | os.PathLike[str], archive: Archive) -> None:
    from safetensors.numpy import save

    write_atomically(path, save(archive.tensors, {**archive.metadata, "checksum": archive.checksum()}))


def read(path: str | os.PathLike[str], header_only: bool = False) -> Archive:
    from safetensors import SafetensorError, safe_open

    path = Path(path).expanduser()
    path.open("rb").close()  # Python says better than safetensors why a file cannot be opened
    try:
        with safe_open(path, framework="np") as file:
            metadata, names = file.metadata() or {}, [] if header_only else file.keys()
            _check_format(metadata)
            for name in names:
                dtype = file.get_slice(name).get_dtype()
                if dtype not in DTYPES:
                    raise ValueError(f"{name!r} has the dtype {dtype}, which no minigrad tensor has")
            return Archive({name: file.get_tensor(name) for name in names}, metadata)
    except SafetensorError as error:
        raise ValueError(f"it is not valid safetensors: damaged, cut short or of another kind ({error})") from None


def _check_format(metadata: dict[str, str]) -> None:
    if metadata.get("format") != FORMAT:
        raise ValueError("it is a safetensors file, but mg.save did not write it")
    version = metadata.get("format_version", "")
    if not version.isdecimal() or int(version) < 1 or "model" not in metadata:
        raise ValueError("it is damaged: it has no valid format version, or no description of a model")
    if int(version) > FORMAT_VERSION:
        raise ValueError(f"its format version {version} is newer than this release's {FORMAT_VERSION}; update minigrad")
    _check_size(metadata)


def _check_size(metadata: dict[str, str]) -> None:
    if sum(map(len, metadata.values())) > MAX_TEXT:
        limit = f"the limit of {MAX_TEXT:,} characters; hold a long list of numbers as a NumPy array"
        raise ValueError(f"the descriptions of the model and encoder are over {limit}")

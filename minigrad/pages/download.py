"""The model file, as a header and the places in a page's memory that follow it."""

import json
from typing import Any

from safetensors.numpy import save

from minigrad.compiler.targets.wasm.module import pack
from minigrad.data import Encoder
from minigrad.nn import Module
from minigrad.pages.memory import PageModule
from minigrad.storage import to_archive
from minigrad.storage.files import without_jit
from minigrad.storage.models import variables_of


def describe(module: PageModule, model: Module, encoder: Encoder | None) -> dict[str, Any]:
    """The file is what `mg.save` writes, less the checksum and whatever `forward` cannot read.

    Each of its tensors is a place in the page's memory or, if it never changes, packed bytes.
    """
    archive, variables = to_archive(model, encoder=encoder, forward_only=True), variables_of(without_jit(model))
    content = save(archive.tensors, archive.metadata)
    header = content[: 8 + int.from_bytes(content[:8], "little")]  # safetensors: a length, that much JSON, the data
    entries = json.loads(header[8:])

    def source(name: str) -> Any:
        if name in variables:
            return module.place(variables[name], variables[name].backend)
        return pack(archive.tensors[name].tobytes())

    in_order = sorted(archive.tensors, key=lambda name: entries[name]["data_offsets"])
    return {"header": pack(header), "tensors": [source(name) for name in in_order]}

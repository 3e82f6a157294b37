"""The model file, as a header and the places in a page's memory that follow it."""

import json
from typing import Any

from safetensors.numpy import save

from minigrad.compiler.targets.wasm.module import pack
from minigrad.data import Encoder
from minigrad.nn import Module
from minigrad.pages.memory import PageModule
from minigrad.storage import to_archive
from minigrad.storage.models import variables_of


def describe(module: PageModule, model: Module, encoder: Encoder | None) -> dict[str, Any]:
    """The file is what `mg.save` writes, less the checksum and the constants, which are optional."""
    archive, variables = to_archive(model, encoder=encoder), variables_of(model)
    content = save({name: archive.tensors[name] for name in variables}, archive.metadata)
    header = content[: 8 + int.from_bytes(content[:8], "little")]  # safetensors: a length, that much JSON, the data
    entries = json.loads(header[8:])
    in_order = sorted(variables, key=lambda name: entries[name]["data_offsets"])
    return {
        "header": pack(header),
        "tensors": [module.place(variables[name], variables[name].backend) for name in in_order],
    }

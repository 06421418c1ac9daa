"""The header of a safetensors file.

The safetensors package would read the memory at a time of its own, after we have summed it.
"""

from __future__ import annotations

import json
from typing import Any

from numtensor.base.dtypes import numpy_name
from numtensor.kernels.stacks import on_large_stack
from numtensor.serialization import format
from numtensor.serialization.container import Container, Entry

_TYPE_CODES = {name: code for code, name in format.ELEMENT_TYPES.items()}


class SafetensorsContainer(Container):
    def __init__(self, tree: Any, entries: dict[str, Entry]) -> None:
        # With the widest elements first, every array is aligned.
        super().__init__(dict(sorted(entries.items(), key=lambda item: -item[1].array.itemsize)))
        self.tree, self.names = tree, list(entries)

    def frame(self, checksums: dict[str, int]) -> list[bytes]:
        document = {
            "format": format.VERSION,
            "tree": self.tree,
            "crc32": {name: checksums[name] for name in self.names},
        }
        # Hugging Face's loaders want to know whose conventions the tensors follow.
        metadata = {"format": "pt", format.METADATA_KEY: on_large_stack(_compact_json, document)}
        table: dict[str, Any] = {"__metadata__": metadata}
        start = 0
        for name, entry in self.entries.items():
            code = _TYPE_CODES[numpy_name(entry.array.dtype)]
            table[name] = {"dtype": code, "shape": entry.array.shape, "data_offsets": [start, start + entry.nbytes]}
            start += entry.nbytes
        text = _compact_json(table).encode()
        text += b" " * (-len(text) % 8)
        if len(text) > format.MAX_HEADER_BYTES:
            raise ValueError("save: the values other than tensors take over 100 MB; put long lists into tensors")
        return [len(text).to_bytes(8, "little") + text] + [b""] * len(self.entries)


def _compact_json(value: Any) -> str:
    return json.dumps(value, separators=(",", ":"), allow_nan=False)

"""The files of TensorBoard's projector, which lie beside the events."""

from __future__ import annotations

import math
import urllib.parse
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from numtensor.core.tensor import Tensor
from numtensor.utils.tensorboard import pictures
from numtensor.utils.tensorboard.numbers import as_array

CONFIG = "projector_config.pbtxt"
_ESCAPES = str.maketrans({"\t": "\\t", "\n": "\\n", "\r": "\\r"})  # these would start a new column or row


def _table(rows: Iterable[Iterable[Any]]) -> bytes:
    def cell(value: Any) -> str:
        text = str(value.tolist() if isinstance(value, Tensor) else value).translate(_ESCAPES)
        return text if text.strip() else repr(text)  # the projector skips a blank line

    return "".join("\t".join(map(cell, row)) + "\n" for row in rows).encode()


def _label_rows(labels: Any, header: Sequence[str] | None, count: int) -> list[Sequence[Any]]:
    listed = labels.tolist() if isinstance(labels, (Tensor, np.ndarray)) else list(labels)
    if len(listed) != count:
        raise ValueError(f"add_embedding got {len(listed)} labels for {count} points")
    # The projector takes the first row for a header if and only if there are several columns.
    if header is None:
        return [[label] for label in listed]
    if not all(isinstance(row, (list, tuple)) and len(row) == len(header) for row in listed):
        raise ValueError(f"with this metadata_header, each point needs a list of {len(header)} labels")
    return [header, *listed] if len(header) > 1 else listed


def add_embedding(
    log_dir: str, name: str, step: int, points: Any, labels: Any, header: Sequence[str] | None, images: Any
) -> None:
    from google.protobuf import text_format
    from tensorboard.compat import tf
    from tensorboard.plugins.projector.projector_config_pb2 import EmbeddingInfo, ProjectorConfig

    matrix = as_array(points, "an embedding")
    if matrix.ndim != 2:
        raise ValueError(f"add_embedding needs one row for each point, but got the shape {list(matrix.shape)}")
    folder = f"{step:05}/{urllib.parse.quote(name, safe='').replace('.', '%2E')}"
    about = EmbeddingInfo(tensor_name=f"{name}:{step:05}", tensor_path=f"{folder}/tensors.tsv")
    contents = {about.tensor_path: _table(matrix.astype(np.uint8) if matrix.dtype == bool else matrix)}
    if labels is not None:
        about.metadata_path = f"{folder}/metadata.tsv"
        contents[about.metadata_path] = _table(_label_rows(labels, header, len(matrix)))
    if images is not None:
        batch = pictures.batch_of_pixels(images, "NCHW")
        if len(batch) != len(matrix):
            raise ValueError(f"add_embedding got {len(batch)} images for {len(matrix)} points")
        side = math.isqrt(len(batch) - 1) + 1
        about.sprite.image_path = f"{folder}/sprite.png"
        about.sprite.single_image_dim.extend([batch.shape[2], batch.shape[1]])
        contents[about.sprite.image_path] = pictures.as_png(pictures.grid(batch, side, side))

    files, config = tf.io.gfile, ProjectorConfig()  # which reach whatever the events can
    if files.exists(f"{log_dir}/{CONFIG}"):
        with files.GFile(f"{log_dir}/{CONFIG}", "rb") as file:
            text_format.Parse(file.read(), config)
    others = [each for each in config.embeddings if each.tensor_name != about.tensor_name]
    config = ProjectorConfig(embeddings=[*others, about])
    contents[CONFIG] = text_format.MessageToString(config).encode()
    files.makedirs(f"{log_dir}/{folder}")
    for path, content in contents.items():
        with files.GFile(f"{log_dir}/{path}", "wb") as file:
            file.write(content)

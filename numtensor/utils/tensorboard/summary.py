"""Each kind of logged value as the `Summary` message that its plugin of TensorBoard reads."""

from __future__ import annotations

import io
import json
import warnings
import wave
from functools import cache
from typing import Any

import numpy as np

from numtensor.interop.exchange import Array
from numtensor.utils.tensorboard import pictures
from numtensor.utils.tensorboard.hyperparameters import hparams as hparams
from numtensor.utils.tensorboard.numbers import as_array, as_number


def _summary(tag: str, **fields: Any) -> Any:
    from tensorboard.compat.proto.summary_pb2 import Summary

    if not isinstance(tag, str):
        raise TypeError(f"a tag must be a string, not {type(tag).__name__}")
    return Summary(value=[Summary.Value(tag=tag, **fields)])


def _tensor_summary(tag: str, array: Any, metadata: Any) -> Any:
    """`metadata` is a message, or only the name of the plugin."""
    from tensorboard.util.tensor_util import make_tensor_proto

    if isinstance(metadata, str):
        metadata = {"plugin_data": {"plugin_name": metadata}}
    return _summary(tag, tensor=make_tensor_proto(array), metadata=metadata)


def scalar(tag: str, value: Any, new_style: bool = False, double_precision: bool = False) -> Any:
    number = float(as_number(value, f"the scalar {tag!r}"))
    if new_style or double_precision:
        return _tensor_summary(tag, np.array(number, np.float64 if double_precision else np.float32), "scalars")
    return _summary(tag, simple_value=number)


def tensor(tag: str, value: Any) -> Any:
    return _tensor_summary(tag, as_array(value, f"the tensor {tag!r}"), "tensor")


def text(tag: str, content: str) -> Any:
    if not isinstance(content, str):
        raise TypeError(f"add_text needs a string, not {type(content).__name__}")
    return _tensor_summary(f"{tag}/text_summary", np.array([content.encode()], object), "text")


@cache
def _default_edges() -> Array:
    """TensorFlow's: from 1e-12 to 1e20 on both sides of 0, each a tenth above the last."""
    positive = np.cumprod([1e-12] + [1.1] * 773)
    return np.concatenate([-positive[::-1], [0], positive])


def histogram(tag: str, values: Any, bins: Any, max_bins: int | None = None) -> Any:
    every = as_array(values, f"the histogram {tag!r}").astype(np.float64).ravel()
    finite = every[np.isfinite(every)]
    if isinstance(bins, str):
        bins = _default_edges() if bins == "tensorflow" else bins
    elif not isinstance(bins, int):
        bins = as_array(bins, "bins")
    counts, edges = np.histogram(finite, bins)
    if not counts.any():
        raise ValueError(
            f"the histogram {tag!r} is empty: none of its {every.size} values is finite and within the bins"
        )
    if finite.size < every.size:
        warnings.warn(f"the histogram {tag!r} leaves out values that are NaN or infinite", stacklevel=3)
    if max_bins is not None:
        if max_bins < 1:
            raise ValueError(f"max_bins must be at least 1, not {max_bins}")
        starts = np.arange(0, len(counts), -(-len(counts) // max_bins))
        counts, edges = np.add.reduceat(counts, starts), np.append(edges[starts], edges[-1])
    first, last = np.flatnonzero(counts)[[0, -1]]
    # A bucket has only its right edge, so an empty one comes first.
    limits, counts = edges[first : last + 2], np.append(0, counts[first : last + 1])
    return histogram_raw(tag, finite.min(), finite.max(), finite.size, finite.sum(), finite @ finite, limits, counts)


def histogram_raw(
    tag: str, min: Any, max: Any, num: Any, sum: Any, sum_squares: Any, bucket_limits: Any, bucket_counts: Any
) -> Any:
    limits, counts = as_array(bucket_limits, "bucket_limits"), as_array(bucket_counts, "bucket_counts")
    if limits.ndim != 1 or limits.shape != counts.shape:
        raise ValueError("bucket_limits and bucket_counts must be lists of one length")
    totals = {"min": min, "max": max, "num": num, "sum": sum, "sum_squares": sum_squares}
    fields = {name: as_number(total, name) for name, total in totals.items()}
    return _summary(tag, histo={**fields, "bucket_limit": limits.tolist(), "bucket": counts.tolist()})


def image(tag: str, pixels: Array, encoded: bytes | None = None) -> Any:
    height, width, channels = pixels.shape
    content = encoded or pictures.as_png(pixels)
    return _summary(
        tag, image={"height": height, "width": width, "colorspace": channels, "encoded_image_string": content}
    )


def video(tag: str, clips: Any, fps: float) -> Any:
    array = as_array(clips, "a video")
    if array.ndim != 5 or not array.size or fps <= 0:
        raise ValueError(f"add_video needs the dims (N, T, C, H, W) and fps above 0; got {list(array.shape)} and {fps}")
    frames = [pictures.grid(pictures.batch_of_pixels(frame, "NCHW")) for frame in array.swapaxes(0, 1)]
    return image(tag, frames[0], pictures.as_gif(frames, fps))


def audio(tag: str, sound: Any, sample_rate: int) -> Any:
    samples = np.atleast_1d(as_array(sound, "a sound").squeeze()).astype(np.float64)
    if samples.ndim != 1:
        raise ValueError(f"add_audio needs one channel of samples, but got the shape {list(samples.shape)}")
    if not (np.abs(samples) <= 1).all():
        warnings.warn(f"the sound {tag!r} is clipped to the range from -1 to 1", stacklevel=3)
    with wave.open(file := io.BytesIO(), "wb") as writer:
        writer.setparams((1, 2, sample_rate, len(samples), "NONE", ""))
        writer.writeframes((np.nan_to_num(samples).clip(-1, 1) * 32767).astype(np.int16).tobytes())
    facts = {"sample_rate": sample_rate, "num_channels": 1, "length_frames": len(samples), "content_type": "audio/wav"}
    return _summary(tag, audio={**facts, "encoded_audio_string": file.getvalue()})


def pr_curve(tag: str, labels: Any, predictions: Any, num_thresholds: int, weights: Any) -> Any:
    truth, scores = as_array(labels, "labels").astype(np.float64), as_array(predictions, "predictions")
    if truth.shape != scores.shape or num_thresholds < 2:
        raise ValueError("add_pr_curve needs labels and predictions of one shape, and at least 2 thresholds")
    if not all(((each >= 0) & (each <= 1)).all() for each in (truth, scores)):
        raise ValueError("add_pr_curve needs labels of 0 or 1, and predictions from 0 to 1; apply sigmoid to logits")
    weight = 1.0 if weights is None else as_array(weights, "weights")
    highest_passed = np.floor(scores.astype(np.float64) * (num_thresholds - 1)).astype(np.int64).ravel()

    def above_each_threshold(amounts: Array) -> Array:
        return np.bincount(highest_passed, (amounts * weight).ravel(), num_thresholds)[::-1].cumsum()[::-1]

    hits, alarms = above_each_threshold(truth), above_each_threshold(1 - truth)
    precision, recall = hits / np.maximum(hits + alarms, 1e-7), hits / max(hits[0], 1e-7)
    return pr_curve_raw(tag, [hits, alarms, alarms[0] - alarms, hits[0] - hits, precision, recall], num_thresholds)


def pr_curve_raw(tag: str, rows: list[Any], num_thresholds: int) -> Any:
    """The rows are true and false positives, true and false negatives, precision and recall."""
    from tensorboard.plugins.pr_curve.metadata import create_summary_metadata

    arrays = [as_array(row, "a row of a PR curve") for row in rows]
    if any(array.shape != (num_thresholds,) for array in arrays):
        raise ValueError(f"each row of a PR curve needs one value for each of {num_thresholds=}")
    return _tensor_summary(tag, np.stack(arrays).astype(np.float32), create_summary_metadata("", "", num_thresholds))


def mesh(tag: str, vertices: Any, colors: Any, faces: Any, config: dict[str, Any] | None) -> Any:
    from tensorboard.plugins.mesh import metadata
    from tensorboard.plugins.mesh.plugin_data_pb2 import MeshPluginData

    given = {"VERTEX": vertices, "FACE": faces, "COLOR": colors}
    parts = {name: as_array(part, "a mesh") for name, part in given.items() if part is not None}
    if "VERTEX" not in parts or any(part.ndim != 3 or part.shape[2] != 3 for part in parts.values()):
        raise ValueError("add_mesh needs vertices, and takes colors and faces, each with the dims (B, N, 3)")
    kinds = {name: MeshPluginData.ContentType.Value(name) for name in parts}
    components, settings = metadata.get_components_bitmask(list(kinds.values())), json.dumps(config or {})
    summaries = []
    for name, part in parts.items():
        about = metadata.create_summary_metadata(tag, None, kinds[name], components, part.shape, None, settings)
        summaries.append(_tensor_summary(f"{tag}_{name}", part.astype(np.float32), about))
    return type(summaries[0])(value=[each.value[0] for each in summaries])


def custom_scalars(layout: dict[str, dict[str, Any]]) -> Any:
    from tensorboard.plugins.custom_scalar import layout_pb2, metadata

    def chart(title: str, kind: str, tags: list[str]) -> dict[str, Any]:
        if kind == "Multiline":
            return {"title": title, "multiline": {"tag": tags}}
        if kind != "Margin" or len(tags) != 3:
            raise ValueError('a chart is ["Multiline", tags], or ["Margin", [value, lower, upper]]')
        return {"title": title, "margin": {"series": [dict(zip(("value", "lower", "upper"), tags))]}}

    categories = [
        {"title": category, "chart": [chart(title, *parts) for title, parts in charts.items()]}
        for category, charts in layout.items()
    ]
    content = layout_pb2.Layout(category=categories).SerializeToString()
    return _tensor_summary(metadata.CONFIG_SUMMARY_TAG, np.array(content, object), metadata.PLUGIN_NAME)

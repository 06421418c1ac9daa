"""Tensors and figures as pixels, which are uint8 with the dims (height, width, channels)."""

from __future__ import annotations

import io
from collections.abc import Sequence
from typing import Any

import numpy as np

from numtensor.interop.exchange import Array
from numtensor.utils.tensorboard.numbers import as_array

COLUMNS = 8  # of the grid that shows a batch


def batch_of_pixels(images: Any, dataformats: str) -> Array:
    """With a dim for the batch in front, and 3 or 4 channels. Any dtype but uint8 runs from 0 to 1."""
    array, letters = as_array(images, "an image"), dataformats.upper()
    if len(set(letters)) != len(letters) or not set("HW") <= set(letters) <= set("NCHW"):
        raise ValueError(f"dataformats must have H and W, and may have N and C, each once; got {dataformats!r}")
    if array.ndim != len(letters) or not array.size:
        raise ValueError(f"an image of shape {list(array.shape)} does not fit dataformats={dataformats!r}")
    for letter in "NC":
        if letter not in letters:
            array, letters = array[..., None], letters + letter
    array = array.transpose([letters.index(letter) for letter in "NHWC"])
    if array.shape[-1] not in (1, 3, 4):
        raise ValueError(
            f"an image has 1, 3 or 4 channels, not {array.shape[-1]}; is {dataformats=} its order of dims?"
        )
    if array.dtype != np.uint8:
        array = (np.nan_to_num(array.astype(np.float32)).clip(0, 1) * 255).astype(np.uint8)
    return array.repeat(3, -1) if array.shape[-1] == 1 else array


def grid(batch: Array, columns: int = COLUMNS, rows: int | None = None) -> Array:
    count, height, width, channels = batch.shape
    columns = min(columns, count)
    rows = rows or -(-count // columns)
    cells = np.zeros((rows * columns, height, width, channels), np.uint8)
    cells[:count] = batch
    return cells.reshape(rows, columns, height, width, channels).swapaxes(1, 2).reshape(rows * height, -1, channels)


def of_figures(figures: Sequence[Any], close: bool) -> Array:
    from matplotlib.backends.backend_agg import FigureCanvasAgg

    drawn = []
    for figure in figures:
        own_canvas, canvas = figure.canvas, FigureCanvasAgg(figure)
        canvas.draw()
        drawn.append(np.array(canvas.buffer_rgba())[..., :3])
        figure.set_canvas(own_canvas)
        if close and own_canvas.manager is not None:
            from matplotlib import pyplot

            pyplot.close(figure)
    if len({each.shape for each in drawn}) != 1:
        raise ValueError("add_figure needs one figure, or several of one size")
    return grid(np.stack(drawn))


def with_boxes(pixels: Array, boxes: Any, labels: Sequence[str] | None, rescale: float) -> Array:
    from PIL import Image, ImageDraw

    corners = as_array(boxes, "box_tensor")
    if corners.ndim != 2 or corners.shape[1] != 4:
        raise ValueError(f"box_tensor must have rows (xmin, ymin, xmax, ymax), but has shape {list(corners.shape)}")
    labels = [labels] if isinstance(labels, str) else labels
    if labels is not None and len(labels) != len(corners):
        raise ValueError(f"there are {len(labels)} labels for {len(corners)} boxes")
    image = Image.fromarray(pixels)
    image = image.resize((int(image.width * rescale), int(image.height * rescale)))
    pen = ImageDraw.Draw(image)
    for index, (left, top, right, bottom) in enumerate((corners * rescale).tolist()):
        pen.line([(left, top), (right, top), (right, bottom), (left, bottom), (left, top)], "red", 2)
        if labels is not None:
            pen.text((left + 3, top + 2), str(labels[index]), "red")
    return np.asarray(image)


def as_png(pixels: Array) -> bytes:
    from PIL import Image

    Image.fromarray(pixels).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def as_gif(frames: Sequence[Array], fps: float) -> bytes:
    from PIL import Image

    first, *rest = map(Image.fromarray, frames)
    first.save(file := io.BytesIO(), "GIF", save_all=True, append_images=rest, duration=1000 / fps, loop=0)
    return file.getvalue()

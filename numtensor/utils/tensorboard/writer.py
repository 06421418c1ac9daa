"""`SummaryWriter`: the event files of one run, and a method for each kind of value."""

from __future__ import annotations

import os
import re
import time
from collections.abc import Sequence
from typing import Any, Self

from numtensor.base import system
from numtensor.utils.tensorboard import pictures, projector, summary
from numtensor.utils.tensorboard.event_files import FileWriter
from numtensor.utils.tensorboard.numbers import as_number

Time = float | None


class SummaryWriter:
    """Logs values into `log_dir`, for `tensorboard --logdir`. The default is a new folder in `runs`, with `comment`.

    Values may be tensors on any device, with or without a history, or arrays and numbers. Events reach the file within
    `flush_secs`, and at `flush`, `close` or the end of the program. With `purge_step`, TensorBoard hides what earlier
    runs in this folder logged from that step on.
    """

    def __init__(
        self, log_dir: str | os.PathLike[str] | None = None, comment: str = "", purge_step: int | None = None,
        max_queue: int = 10, flush_secs: float = 120, filename_suffix: str = "",
    ) -> None:  # fmt: skip
        default = os.path.join("runs", f"{time.strftime('%b%d_%H-%M-%S')}_{system.host_name()}{comment}")
        self.log_dir = os.fspath(log_dir or default)
        self.max_queue, self.flush_secs, self.filename_suffix = max_queue, flush_secs, filename_suffix
        self.all_writers: dict[str, FileWriter] = {}
        events = self._get_file_writer()
        if purge_step is not None:
            from tensorboard.compat.proto.event_pb2 import Event, SessionLog

            events.add_event(Event(session_log=SessionLog(status=SessionLog.START)), purge_step)

    def _new_file(self, folder: str) -> FileWriter:
        return FileWriter(folder, self.max_queue, self.flush_secs, self.filename_suffix)

    def _get_file_writer(self, run: str = "") -> FileWriter:
        """That of the folder `run` within ours. After `close`, it starts a new file."""
        folder = os.path.join(self.log_dir, run) if run else self.log_dir
        if folder not in self.all_writers:
            self.all_writers[folder] = self._new_file(folder)
        return self.all_writers[folder]

    def _add(self, message: Any, step: Any = None, walltime: Time = None) -> None:
        self._get_file_writer().add_summary(message, step, walltime)

    def get_logdir(self) -> str:
        """The folder of this run."""
        return self.log_dir

    def flush(self) -> None:
        """Wait until all events are in their files."""
        for events in list(self.all_writers.values()):
            events.flush()

    def close(self) -> None:
        """Flush and close the files."""
        while self.all_writers:
            self.all_writers.popitem()[1].close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def add_scalar(
        self, tag: str, scalar_value: Any, global_step: Any = None, walltime: Time = None, new_style: bool = False,
        double_precision: bool = False,
    ) -> None:  # fmt: skip
        """One point of a curve. It is kept in float32, unless `double_precision`."""
        self._add(summary.scalar(tag, scalar_value, new_style, double_precision), global_step, walltime)

    def add_scalars(
        self, main_tag: str, tag_scalar_dict: dict[str, Any], global_step: Any = None, walltime: Time = None
    ) -> None:
        """One point of each of several curves in one chart. Each curve is a run in a folder of its own."""
        messages = {tag: summary.scalar(main_tag, value) for tag, value in tag_scalar_dict.items()}
        for tag, message in messages.items():
            run = re.sub(r"[/\\:]", "_", f"{main_tag}_{tag}")
            self._get_file_writer(run).add_summary(message, global_step, walltime)

    def add_tensor(self, tag: str, tensor: Any, global_step: Any = None, walltime: Time = None) -> None:
        """All values of a tensor, for programs that read the events."""
        self._add(summary.tensor(tag, tensor), global_step, walltime)

    def add_text(self, tag: str, text_string: str, global_step: Any = None, walltime: Time = None) -> None:
        """Text, which TensorBoard shows as Markdown."""
        self._add(summary.text(tag, text_string), global_step, walltime)

    def add_histogram(
        self, tag: str, values: Any, global_step: Any = None, bins: Any = "tensorflow", walltime: Time = None,
        max_bins: int | None = None,
    ) -> None:  # fmt: skip
        """A histogram of the finite values. `bins` may be anything that `numpy.histogram` takes."""
        self._add(summary.histogram(tag, values, bins, max_bins), global_step, walltime)

    def add_histogram_raw(
        self, tag: str, min: Any, max: Any, num: Any, sum: Any, sum_squares: Any, bucket_limits: Any,
        bucket_counts: Any, global_step: Any = None, walltime: Time = None,
    ) -> None:  # fmt: skip
        """A histogram that is already counted. Each limit is the right edge of its bucket."""
        message = summary.histogram_raw(tag, min, max, num, sum, sum_squares, bucket_limits, bucket_counts)
        self._add(message, global_step, walltime)

    def add_image(
        self, tag: str, img_tensor: Any, global_step: Any = None, walltime: Time = None, dataformats: str = "CHW"
    ) -> None:
        """An image with 1, 3 or 4 channels. Values run from 0 to 1, or to 255 in uint8."""
        pixels = pictures.grid(pictures.batch_of_pixels(img_tensor, dataformats))
        self._add(summary.image(tag, pixels), global_step, walltime)

    def add_images(
        self, tag: str, img_tensor: Any, global_step: Any = None, walltime: Time = None, dataformats: str = "NCHW"
    ) -> None:
        """A batch of images, in rows of 8."""
        self.add_image(tag, img_tensor, global_step, walltime, dataformats)

    def add_image_with_boxes(
        self, tag: str, img_tensor: Any, box_tensor: Any, global_step: Any = None, walltime: Time = None,
        rescale: float = 1, dataformats: str = "CHW", labels: Sequence[str] | None = None,
    ) -> None:  # fmt: skip
        """An image with a frame for each row (xmin, ymin, xmax, ymax) of `box_tensor`."""
        pixels = pictures.grid(pictures.batch_of_pixels(img_tensor, dataformats))
        self._add(summary.image(tag, pictures.with_boxes(pixels, box_tensor, labels, rescale)), global_step, walltime)

    def add_figure(
        self, tag: str, figure: Any, global_step: Any = None, close: bool = True, walltime: Time = None
    ) -> None:
        """A figure of Matplotlib, or a list of them, as an image."""
        pixels = pictures.of_figures(figure if isinstance(figure, (list, tuple)) else [figure], close)
        self._add(summary.image(tag, pixels), global_step, walltime)

    def add_video(
        self, tag: str, vid_tensor: Any, global_step: Any = None, fps: float = 4, walltime: Time = None
    ) -> None:
        """Clips with the dims (N, T, C, H, W), side by side in one GIF."""
        self._add(summary.video(tag, vid_tensor, fps), global_step, walltime)

    def add_audio(
        self, tag: str, snd_tensor: Any, global_step: Any = None, sample_rate: int = 44100, walltime: Time = None
    ) -> None:
        """One channel of sound, with samples from -1 to 1."""
        self._add(summary.audio(tag, snd_tensor, sample_rate), global_step, walltime)

    def add_pr_curve(
        self, tag: str, labels: Any, predictions: Any, global_step: Any = None, num_thresholds: int = 127,
        weights: Any = None, walltime: Time = None,
    ) -> None:  # fmt: skip
        """Precision against recall, from labels of 0 or 1 and predictions from 0 to 1."""
        self._add(summary.pr_curve(tag, labels, predictions, num_thresholds, weights), global_step, walltime)

    def add_pr_curve_raw(
        self, tag: str, true_positive_counts: Any, false_positive_counts: Any, true_negative_counts: Any,
        false_negative_counts: Any, precision: Any, recall: Any, global_step: Any = None, num_thresholds: int = 127,
        weights: Any = None, walltime: Time = None,
    ) -> None:  # fmt: skip
        """Precision against recall, from values for each threshold."""
        if weights is not None:
            raise ValueError("add_pr_curve_raw cannot weigh what is already counted; weigh the counts yourself")
        counts = [true_positive_counts, false_positive_counts, true_negative_counts, false_negative_counts]
        self._add(summary.pr_curve_raw(tag, [*counts, precision, recall], num_thresholds), global_step, walltime)

    def add_hparams(
        self, hparam_dict: dict[str, Any], metric_dict: dict[str, Any],
        hparam_domain_discrete: dict[str, list[Any]] | None = None, run_name: str | None = None,
        global_step: Any = None,
    ) -> None:  # fmt: skip
        """A row of the table of hyperparameters. It goes into the folder `run_name`, or one named after the time."""
        messages = [*summary.hparams(hparam_dict, metric_dict, hparam_domain_discrete)]
        messages += [summary.scalar(tag, value) for tag, value in metric_dict.items()]
        events = self._new_file(os.path.join(self.log_dir, run_name or str(time.time())))
        try:
            for message in messages:
                events.add_summary(message, global_step)
        finally:
            events.close()

    def add_embedding(
        self, mat: Any, metadata: Any = None, label_img: Any = None, global_step: Any = None, tag: str = "default",
        metadata_header: Sequence[str] | None = None,
    ) -> None:  # fmt: skip
        """Points for the projector, one in each row of `mat`. Each may have labels, and an image in `label_img`."""
        step = int(as_number(0 if global_step is None else global_step, "global_step"))
        projector.add_embedding(self.log_dir, tag, step, mat, metadata, metadata_header, label_img)

    def add_mesh(
        self, tag: str, vertices: Any, colors: Any = None, faces: Any = None, config_dict: dict[str, Any] | None = None,
        global_step: Any = None, walltime: Time = None,
    ) -> None:  # fmt: skip
        """A batch of point clouds or, with `faces`, of meshes. Each part has the dims (B, N, 3)."""
        self._add(summary.mesh(tag, vertices, colors, faces, config_dict), global_step, walltime)

    def add_custom_scalars(self, layout: dict[str, dict[str, Any]]) -> None:
        """Charts of several scalars: `{category: {title: ["Multiline", tags]}}`, or "Margin" with three tags."""
        self._add(summary.custom_scalars(layout))

    def add_custom_scalars_multilinechart(
        self, tags: list[str], category: str = "default", title: str = "untitled"
    ) -> None:
        """`add_custom_scalars` for one chart of several lines."""
        self.add_custom_scalars({category: {title: ["Multiline", tags]}})

    def add_custom_scalars_marginchart(
        self, tags: list[str], category: str = "default", title: str = "untitled"
    ) -> None:
        """`add_custom_scalars` for one chart of a value with its lower and upper bounds."""
        self.add_custom_scalars({category: {title: ["Margin", tags]}})

    def add_graph(
        self, model: Any, input_to_model: Any = None, verbose: bool = False, use_strict_trace: bool = True
    ) -> None:
        """Raises, since numtensor has no TorchScript graphs."""
        raise NotImplementedError(
            "add_graph needs a TorchScript graph, which numtensor lacks. Leave it out, or log the ops as text: "
            "add_text('graph', str(torch.func.make_graph(model)(x)))"
        )

    def add_onnx_graph(self, prototxt: Any) -> None:
        """Raises, since numtensor does not read ONNX."""
        raise NotImplementedError("add_onnx_graph needs ONNX, which numtensor does not read; open the file in a viewer")

"""Logs for TensorBoard. The `tensorboard` package is imported when the first writer is made."""

from numtensor.base.namespaces import publish
from numtensor.utils.tensorboard.event_files import FileWriter
from numtensor.utils.tensorboard.writer import SummaryWriter

__all__ = ["FileWriter", "SummaryWriter"]

publish(__name__)

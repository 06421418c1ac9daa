"""Makes one batch, in the training process or in a worker."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from numtensor.interop.exchange import from_own_array
from numtensor.utils.data.collate import default_collate
from numtensor.utils.data.dataset import IterableDataset, Subset, TensorDataset
from numtensor.utils.data.sampler import batches


class Exhausted:
    """Stands for a batch when the stream of an IterableDataset has ended."""


class Fetcher:
    def __init__(
        self, dataset: Any, collate: Callable[[Any], Any], is_batched: bool, batch_size: int | None, drop_last: bool
    ) -> None:
        self.dataset, self.collate, self.is_batched = dataset, collate, is_batched
        self.batch_size, self.drop_last = batch_size, drop_last
        self.stream: Iterator[Any] | None = None

    def restart(self) -> None:
        self.stream = None

    def fetch(self, index: Any) -> Any:
        """`index` is what the batch sampler gave, or the sampler if there are no batches."""
        try:
            if isinstance(self.dataset, IterableDataset):
                return self._next_of_stream()
            return self._batch(index) if self.is_batched else self.collate(self.dataset[index])
        except StopIteration as error:  # it would end the epoch early, in silence
            raise RuntimeError("DataLoader: the dataset or collate_fn raised StopIteration") from error

    def _next_of_stream(self) -> Any:
        if self.stream is None:
            size = self.batch_size
            self.stream = batches(self.dataset, size, self.drop_last) if size else iter(self.dataset)
        samples = next(self.stream, Exhausted)
        return samples if samples is Exhausted else self.collate(samples)

    def _batch(self, indices: Any) -> Any:
        dataset = self.dataset
        while _indexes_as(dataset, Subset):
            dataset, indices = dataset.dataset, [dataset.indices[index] for index in indices]
        if self.collate is default_collate and _indexes_as(dataset, TensorDataset):
            indices = list(indices)
            if indices and all((type(each) is int or isinstance(each, np.integer)) and each >= 0 for each in indices):
                rows = from_own_array(np.array(indices, np.int64))  # one gather for each tensor, not a view per row
                return [each.index_select(0, rows.to(each.device)).contiguous() for each in dataset.tensors]
        if several := getattr(type(dataset), "__getitems__", None):
            return self.collate(several(dataset, indices))
        return self.collate([dataset[index] for index in indices])


def _indexes_as(dataset: Any, kind: Any) -> bool:
    own = type(dataset)
    return getattr(own, "__getitem__", None) is kind.__getitem__ and not hasattr(own, "__getitems__")

"""Batches of a dataset, in the sampler's order."""

from __future__ import annotations

import itertools
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from numtensor.base.namespaces import add_compatible_names
from numtensor.operations.random import Generator
from numtensor.utils.data.collate import default_collate, default_convert
from numtensor.utils.data.dataset import IterableDataset
from numtensor.utils.data.fetching import Exhausted, Fetcher
from numtensor.utils.data.sampler import (
    BatchSampler,
    RandomSampler,
    SequentialSampler,
    count_batches,
    draw_seed,
    positive_int,
)
from numtensor.utils.data.workers import Failure, Workers

if TYPE_CHECKING:
    import typing_extensions

    T = typing_extensions.TypeVar("T", covariant=True, default=Any)  # or each loader would need an annotation
else:
    T = TypeVar("T", covariant=True)
_FIXED = ("batch_size", "batch_sampler", "sampler", "drop_last", "dataset", "persistent_workers")


class DatasetKind:
    """The values of a loader's `_dataset_kind`, which training frameworks read."""

    Map = 0
    Iterable = 1


class DataLoader(Generic[T]):
    """Iterates over `dataset` in batches, made here or by `num_workers` processes. The order is the same either way.

    The order and the workers' seeds come from `generator`, or from the default generator, when an epoch starts.
    `pin_memory`, `pin_memory_device` and `in_order` change nothing.

    >>> import numtensor as torch
    >>> rows = torch.utils.data.TensorDataset(torch.arange(5), torch.arange(5) * 10)
    >>> for x, y in torch.utils.data.DataLoader(rows, batch_size=3):
    ...     print(x, y)
    tensor([0, 1, 2]) tensor([ 0, 10, 20])
    tensor([3, 4]) tensor([30, 40])
    """

    def __init__(
        self, dataset: Any, batch_size: int | None = 1, shuffle: bool | None = None,
        sampler: Iterable[Any] | None = None, batch_sampler: Iterable[Any] | None = None, num_workers: int = 0,
        collate_fn: Callable[[Any], Any] | None = None, pin_memory: bool = False, drop_last: bool = False,
        timeout: float = 0, worker_init_fn: Callable[[int], None] | None = None, multiprocessing_context: Any = None,
        generator: Generator | None = None, *, prefetch_factor: int | None = None, persistent_workers: bool = False,
        pin_memory_device: str = "", in_order: bool = True,
    ) -> None:  # fmt: skip
        is_stream, has_sampler = isinstance(dataset, IterableDataset), sampler is not None
        for is_wrong, cause in (
            (num_workers < 0 or timeout < 0, "num_workers and timeout must not be negative"),
            (
                not num_workers and (prefetch_factor is not None or persistent_workers or multiprocessing_context),
                "prefetch_factor, persistent_workers and multiprocessing_context need num_workers above 0",
            ),
            (
                is_stream and (shuffle or has_sampler or batch_sampler is not None),
                "an IterableDataset sets its own order; leave out shuffle, sampler and batch_sampler",
            ),
            (has_sampler and shuffle, "give a sampler or shuffle=True, not both"),
            (
                batch_sampler is not None and (batch_size != 1 or shuffle or has_sampler or drop_last),
                "a batch_sampler takes the place of batch_size, shuffle, sampler and drop_last; leave those out",
            ),
            (batch_size is None and drop_last, "with batch_size=None there is no last batch for drop_last to drop"),
        ):
            if is_wrong:
                raise ValueError(f"DataLoader: {cause}")
        if not is_stream and not hasattr(dataset, "__getitem__"):
            raise TypeError(f"DataLoader: a {type(dataset).__name__} has no __getitem__; wrap it in an IterableDataset")
        if batch_size is not None:
            batch_size = None if batch_sampler is not None else positive_int("DataLoader", "batch_size", batch_size)
        if num_workers:
            prefetch_factor = positive_int(
                "DataLoader", "prefetch_factor", 2 if prefetch_factor is None else prefetch_factor
            )
        if sampler is None:
            sampler = RandomSampler(dataset, generator=generator) if shuffle else SequentialSampler(dataset)
        if batch_size and not is_stream:
            batch_sampler = BatchSampler(sampler, batch_size, drop_last)
        self.dataset, self.batch_size, self.drop_last = dataset, batch_size, drop_last
        self.sampler, self.batch_sampler, self.generator = sampler, batch_sampler, generator
        self._is_batched = bool(batch_size) or batch_sampler is not None
        self.collate_fn = collate_fn or (default_collate if self._is_batched else default_convert)
        self.num_workers, self.prefetch_factor, self.timeout = num_workers, prefetch_factor, timeout
        self.worker_init_fn, self.multiprocessing_context = worker_init_fn, multiprocessing_context
        self._dataset_kind = DatasetKind.Iterable if is_stream else DatasetKind.Map
        self.persistent_workers, self.pin_memory = persistent_workers, pin_memory
        self.pin_memory_device, self.in_order = pin_memory_device, in_order
        self._workers: Workers | None = None

    def __setattr__(self, name: str, value: Any) -> None:
        if name in _FIXED and name in vars(self):
            raise ValueError(f"DataLoader: {name} cannot be changed afterwards; make a new DataLoader")
        super().__setattr__(name, value)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_workers": None}

    def _indices(self) -> Any:
        if isinstance(self.dataset, IterableDataset):
            return itertools.repeat(None)
        return self.sampler if self.batch_sampler is None else self.batch_sampler

    def __len__(self) -> int:
        if isinstance(self.dataset, IterableDataset):
            return count_batches(len(self.dataset), self.batch_size or 1, self.drop_last)  # type: ignore[arg-type]
        return len(self._indices())

    def __iter__(self) -> Iterator[Any]:
        seed = draw_seed(self.generator)  # also without workers, so that their number changes no later draw
        fetcher = Fetcher(self.dataset, self.collate_fn, self._is_batched, self.batch_size, self.drop_last)
        if not self.num_workers:
            return _Epoch(self, fetcher)
        workers, self._workers = self._workers, None  # one epoch at a time has them
        if workers is None or not workers.close.alive:
            workers = Workers(fetcher, self.num_workers, self.worker_init_fn, self.multiprocessing_context)
        workers.start_epoch(seed, self.timeout)
        return _ParallelEpoch(self, workers)


class _Epoch(Iterator[Any]):
    def __init__(self, loader: DataLoader[Any], source: Any) -> None:
        self.loader, self.source = loader, source
        self.indices = iter(loader._indices())

    def __len__(self) -> int:
        return len(self.loader)

    def __next__(self) -> Any:
        batch = self.source.fetch(next(self.indices))
        if batch is Exhausted:
            raise StopIteration
        return batch


class _ParallelEpoch(_Epoch):
    """Requests go to the workers in turn, and answers are taken in the same order."""

    def __init__(self, loader: DataLoader[Any], workers: Workers) -> None:
        super().__init__(loader, workers)
        self.due: deque[int] = deque()  # the worker of each batch that is on its way
        for number in list(range(loader.num_workers)) * (loader.prefetch_factor or 1):
            self._request(number)

    def _request(self, number: int) -> None:
        for index in itertools.islice(self.indices, 1):
            self.source.request(number, index)
            self.due.append(number)

    def __next__(self) -> Any:
        while self.due:
            if not self.source.close.alive:
                raise RuntimeError("DataLoader: the workers were stopped after an error; start a new epoch")
            batch = self.source.receive(self.due[0], self.loader.timeout)
            number = self.due.popleft()
            if batch is Exhausted:
                continue
            self._request(number)
            if isinstance(batch, Failure):
                try:
                    raise batch.error
                finally:
                    del batch  # a cycle through the traceback would keep the workers running
            return batch
        self._release()
        raise StopIteration

    def _release(self) -> None:
        workers, self.source = self.source, None
        if workers is not None and self.loader.persistent_workers:
            self.loader._workers = workers
        elif workers is not None:
            workers.close()

    __del__ = _release


add_compatible_names(__name__)

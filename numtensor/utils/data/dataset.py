"""Collections of samples."""

from __future__ import annotations

import bisect
import itertools
import math
import operator
import warnings
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Generic, TypeVar

from numtensor.base.namespaces import add_compatible_names
from numtensor.core.tensor import Tensor
from numtensor.operations.random import Generator, randperm

T = TypeVar("T", covariant=True)


class Dataset(Generic[T]):
    """Samples by index. A subclass defines `__getitem__` and `__len__`, and may add `__getitems__(indices)`."""

    def __getitem__(self, index: Any) -> T:
        raise NotImplementedError(f"{type(self).__name__} must define __getitem__")

    def __add__(self, other: Dataset[T]) -> ConcatDataset[T]:
        return ConcatDataset([self, other])


class IterableDataset(Dataset[T]):
    """A stream of samples from a subclass's `__iter__`. Each worker runs it, so split it by `get_worker_info`."""

    def __iter__(self) -> Iterator[T]:
        raise NotImplementedError(f"{type(self).__name__} must define __iter__")

    def __add__(self, other: Dataset[T]) -> ChainDataset[T]:  # type: ignore[override]
        return ChainDataset([self, other])


class ChainDataset(IterableDataset[T]):
    """The samples of several streams, one stream after another."""

    def __init__(self, datasets: Iterable[Any]) -> None:
        self.datasets = datasets

    def __iter__(self) -> Iterator[T]:
        for dataset in self.datasets:
            if not isinstance(dataset, IterableDataset):
                raise AssertionError(f"ChainDataset: a {type(dataset).__name__} is no stream; use ConcatDataset")
            yield from dataset

    def __len__(self) -> int:
        return sum(map(len, self.datasets))


class StackDataset(Dataset[Any]):
    """Sample `i` holds sample `i` of each dataset: in a tuple, or in a dict if they are given by name."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        if bool(args) == bool(kwargs):
            raise ValueError("StackDataset: give at least one dataset, and either all or none of them by name")
        if len(set(sizes := [len(each) for each in args or kwargs.values()])) != 1:
            raise ValueError(f"StackDataset: needs datasets of one length, and they have {sizes}")
        self.datasets: Any = args or kwargs
        self._length = sizes[0]

    def __getitem__(self, index: Any) -> Any:
        if isinstance(self.datasets, dict):
            return {name: dataset[index] for name, dataset in self.datasets.items()}
        return tuple(dataset[index] for dataset in self.datasets)

    def __len__(self) -> int:
        return self._length


class TensorDataset(Dataset[tuple[Tensor, ...]]):
    """Sample `i` is the tuple of row `i` of each tensor."""

    def __init__(self, *tensors: Tensor) -> None:
        for each in tensors:
            if not isinstance(each, Tensor):
                raise TypeError(f"TensorDataset: expected tensors, got {type(each).__name__}; use numtensor.as_tensor")
        if len(set(sizes := [len(each) for each in tensors])) != 1:
            raise AssertionError(f"TensorDataset: needs tensors with one number of rows, and they have {sizes}")
        self.tensors = tensors

    def __getitem__(self, index: Any) -> tuple[Tensor, ...]:
        return tuple([each[index] for each in self.tensors])

    def __len__(self) -> int:
        return len(self.tensors[0])


class Subset(Dataset[T]):
    """The samples of `dataset` at `indices`."""

    def __init__(self, dataset: Dataset[T], indices: Sequence[int]) -> None:
        self.dataset, self.indices = dataset, indices

    def __getitem__(self, index: Any) -> T:
        return self.dataset[[self.indices[each] for each in index] if isinstance(index, list) else self.indices[index]]

    def __len__(self) -> int:
        return len(self.indices)


class ConcatDataset(Dataset[T]):
    """The samples of several datasets, one dataset after another."""

    def __init__(self, datasets: Iterable[Any]) -> None:
        self.datasets = list(datasets)
        if not self.datasets or any(isinstance(each, IterableDataset) for each in self.datasets):
            raise AssertionError("ConcatDataset: needs at least one dataset, and none may be an IterableDataset")
        self.cumulative_sizes = list(itertools.accumulate(map(len, self.datasets)))

    def __getitem__(self, index: Any) -> T:
        index = operator.index(index)
        if not -len(self) <= index < len(self):
            raise IndexError(f"ConcatDataset: index {index} is out of range for {len(self)} samples")
        index %= len(self)
        part = bisect.bisect_right(self.cumulative_sizes, index)
        return self.datasets[part][index - (self.cumulative_sizes[part - 1] if part else 0)]

    def __len__(self) -> int:
        return self.cumulative_sizes[-1]


def random_split(dataset: Any, lengths: Sequence[int | float], generator: Generator | None = None) -> list[Subset[Any]]:
    """Disjoint random subsets. `lengths` are counts that add up to `len(dataset)`, or fractions that add up to 1.

    >>> from numtensor.utils.data import random_split
    >>> [len(part) for part in random_split(range(11), [0.8, 0.2])]
    [9, 2]
    """
    total, counts = len(dataset), list(lengths)
    if any(length < 0 for length in counts):
        raise ValueError(f"random_split: lengths must not be negative, but are {counts}")
    if math.isclose(sum(counts), 1):
        floors = [math.floor(total * fraction) for fraction in counts]
        counts = [count + len(range(place, total - sum(floors), len(floors))) for place, count in enumerate(floors)]
        if 0 in counts:
            warnings.warn(f"random_split: part {counts.index(0)} of {total} samples is empty", stacklevel=2)
    if sum(counts) != total or any(count != int(count) for count in counts):
        raise ValueError(f"random_split: lengths {counts} must be ints that add up to {total}, or add up to 1")
    order = iter(randperm(total, device="cpu", generator=generator).tolist())
    return [Subset(dataset, list(itertools.islice(order, int(count)))) for count in counts]


add_compatible_names(__name__)

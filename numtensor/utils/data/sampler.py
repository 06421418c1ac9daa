"""Orders in which to visit a dataset. A random one makes all its draws at the start of an epoch."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Sequence, Sized
from typing import Any, Generic, TypeVar

from numtensor.base import dtypes
from numtensor.operations.creation import as_tensor
from numtensor.operations.random import Generator, multinomial, randint, randperm

T = TypeVar("T", covariant=True)


def positive_int(owner: str, name: str, value: Any) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__") or value <= 0:
        raise ValueError(f"{owner}: {name} must be a positive int, not {value!r}")
    return int(value)


def batches(items: Iterable[Any], size: int, drop_last: bool) -> Iterator[list[Any]]:
    supply = iter(items)
    while len(batch := list(itertools.islice(supply, size))) == size:
        yield batch
    if batch and not drop_last:
        yield batch


def count_batches(count: int, size: int, drop_last: bool) -> int:
    return count // size if drop_last else -(-count // size)


class Sampler(Generic[T]):
    """The base class. A subclass defines `__iter__`, which yields indices, and usually `__len__`."""

    def __init__(self, data_source: Sized | None = None) -> None:
        pass

    def __iter__(self) -> Iterator[T]:
        raise NotImplementedError(f"{type(self).__name__} must define __iter__")


class SequentialSampler(Sampler[int]):
    """The indices in order."""

    def __init__(self, data_source: Sized) -> None:
        self.data_source = data_source

    def __iter__(self) -> Iterator[int]:
        return iter(range(len(self)))

    def __len__(self) -> int:
        return len(self.data_source)


class RandomSampler(Sampler[int]):
    """The indices in a new random order each epoch, or `num_samples` of them."""

    def __init__(
        self, data_source: Sized, replacement: bool = False, num_samples: int | None = None,
        generator: Generator | None = None,
    ) -> None:  # fmt: skip
        if not isinstance(replacement, bool):
            raise TypeError(f"RandomSampler: replacement must be a bool, not {replacement!r}")
        if not len(data_source):
            raise ValueError("RandomSampler: the dataset is empty, so there is nothing to shuffle")
        self.data_source, self.replacement, self.generator = data_source, replacement, generator
        self._num_samples = None if num_samples is None else positive_int("RandomSampler", "num_samples", num_samples)

    @property
    def num_samples(self) -> int:
        """The length of an epoch."""
        return self._num_samples or len(self.data_source)

    def __iter__(self) -> Iterator[int]:
        # A stream of its own, since `num_samples` may be too large to draw at once.
        return self._draw(Generator().manual_seed(draw_seed(self.generator)))

    def _draw(self, stream: Generator) -> Iterator[int]:
        count, left = len(self.data_source), self.num_samples
        while left and count:
            if self.replacement:
                drawn = randint(count, (min(left, 4096),), device="cpu", generator=stream)
            else:
                drawn = randperm(count, device="cpu", generator=stream)[:left]
            left -= len(drawn)
            yield from drawn.tolist()

    def __len__(self) -> int:
        return self.num_samples


def draw_seed(generator: Generator | None) -> int:
    return int(randint(2**62, (), device="cpu", generator=generator))


class SubsetRandomSampler(Sampler[int]):
    """The given indices in a new random order each epoch."""

    def __init__(self, indices: Sequence[int], generator: Generator | None = None) -> None:
        self.indices, self.generator = indices, generator

    def __iter__(self) -> Iterator[int]:
        return (
            self.indices[place]
            for place in randperm(len(self.indices), device="cpu", generator=self.generator).tolist()
        )

    def __len__(self) -> int:
        return len(self.indices)


class WeightedRandomSampler(Sampler[int]):
    """`num_samples` indices, drawn in proportion to `weights`."""

    def __init__(
        self, weights: Sequence[float], num_samples: int, replacement: bool = True, generator: Generator | None = None
    ) -> None:
        self.num_samples = positive_int("WeightedRandomSampler", "num_samples", num_samples)
        self.weights, self.replacement, self.generator = as_tensor(weights, dtypes.float64), replacement, generator
        if self.weights.ndim != 1:
            raise ValueError(f"WeightedRandomSampler: needs one weight a sample, not shape {list(self.weights.shape)}")

    def __iter__(self) -> Iterator[int]:
        return iter(multinomial(self.weights, self.num_samples, self.replacement, generator=self.generator).tolist())

    def __len__(self) -> int:
        return self.num_samples


class BatchSampler(Sampler[list[int]]):
    """Lists of `batch_size` indices from another sampler. The last may be shorter, unless `drop_last`."""

    def __init__(self, sampler: Iterable[int], batch_size: int, drop_last: bool) -> None:
        self.sampler, self.drop_last = sampler, drop_last
        self.batch_size = positive_int("BatchSampler", "batch_size", batch_size)

    def __iter__(self) -> Iterator[list[int]]:
        return batches(iter(self.sampler), self.batch_size, self.drop_last)

    def __len__(self) -> int:
        return count_batches(len(self.sampler), self.batch_size, self.drop_last)  # type: ignore[arg-type]

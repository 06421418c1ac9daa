"""Each rank's share of a dataset."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sized

from numtensor.interop.mpi.world import get_rank, get_world_size
from numtensor.operations.random import Generator, randperm
from numtensor.utils.data.sampler import Sampler, count_batches, positive_int


class DistributedSampler(Sampler[int]):
    """A sampler that gives each rank its own share of the dataset. Call `set_epoch` to shuffle differently.

    Every rank gets the same number of indices. To make that possible the first indices are repeated, or with
    `drop_last` the last ones are left out.

    >>> [list(DistributedSampler(range(5), 2, rank, shuffle=False)) for rank in (0, 1)]
    [[0, 2, 4], [1, 3, 0]]
    """

    def __init__(
        self, dataset: Sized, num_replicas: int | None = None, rank: int | None = None, shuffle: bool = True,
        seed: int = 0, drop_last: bool = False,
    ) -> None:  # fmt: skip
        count = get_world_size() if num_replicas is None else num_replicas
        self.num_replicas = positive_int("DistributedSampler", "num_replicas", count)
        self.rank = get_rank() if rank is None else rank
        if not 0 <= self.rank < self.num_replicas:
            raise ValueError(f"DistributedSampler: rank must lie in [0, {self.num_replicas - 1}], not be {self.rank}")
        self.dataset, self.shuffle, self.seed, self.drop_last, self.epoch = dataset, shuffle, seed, drop_last, 0
        self.num_samples = count_batches(len(dataset), self.num_replicas, drop_last)
        self.total_size = self.num_samples * self.num_replicas

    def set_epoch(self, epoch: int) -> None:
        self.epoch = epoch

    def __iter__(self) -> Iterator[int]:
        count, generator = len(self.dataset), Generator().manual_seed(self.seed + self.epoch)
        order = randperm(count, device="cpu", generator=generator).tolist() if self.shuffle else range(count)
        return itertools.islice(itertools.cycle(order), self.rank, self.total_size, self.num_replicas)

    def __len__(self) -> int:
        return self.num_samples

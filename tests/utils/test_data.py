"""Datasets, samplers, collation and the DataLoader, with and without workers."""

import gc
import multiprocessing
import os
import random
import signal
import subprocess
import sys
import time
from collections import OrderedDict, namedtuple

import numpy as np
import pytest

import numtensor as torch
from numtensor.utils import data
from numtensor.utils.data import DataLoader, TensorDataset, default_collate

Pair = namedtuple("Pair", "x y")
with_and_without_workers = pytest.mark.parametrize("workers", [0, 2])


class Computed(data.Dataset):
    def __init__(self, function, size=8):
        self.function, self.size = function, size

    def __len__(self):
        return self.size

    def __getitem__(self, index):
        return self.function(index)


def seeded(seed=0):
    return torch.Generator().manual_seed(seed)


def listed(loader):
    return [[part.tolist() for part in batch] if isinstance(batch, list) else batch.tolist() for batch in loader]


@pytest.fixture(autouse=True)
def no_worker_is_left():
    gc.disable()
    yield
    gc.enable()
    assert multiprocessing.active_children() == []


@with_and_without_workers
@pytest.mark.parametrize(
    ("options", "expected"),
    [
        (dict(batch_size=2), [[0, 1], [2, 3], [4]]),
        (dict(batch_size=2, drop_last=True), [[0, 1], [2, 3]]),
        (dict(batch_size=9, drop_last=True), []),
        (dict(batch_size=None), [0, 1, 2, 3, 4]),
        (dict(batch_size=2, sampler=[4, -2, 0]), [[4, 3], [0]]),
        (dict(batch_sampler=[[3], [0, 0, 1]]), [[3], [0, 0, 1]]),
    ],
)
def test_batches(options, expected, workers):
    loader = DataLoader(np.arange(5), num_workers=workers, **options)
    assert listed(loader) == listed(loader) == expected
    assert len(loader) == len(expected)


def test_tensor_dataset_is_batched_as_its_samples_would_be():
    x = torch.arange(120.0).view(3, 4, 10).permute(2, 1, 0).requires_grad_()
    rows = data.Subset(data.Subset(TensorDataset(x, torch.arange(10) > 4), range(9, 0, -1)), np.array([5, 0, -1, 2, 2]))
    quick, plain = DataLoader(rows, 3), DataLoader(rows, 3, collate_fn=lambda batch: default_collate(batch))
    for a, b in zip(quick, plain, strict=True):
        assert [(t.tolist(), t.dtype, t.stride()) for t in a] == [(t.tolist(), t.dtype, t.stride()) for t in b]
        assert torch.equal(*(torch.autograd.grad(batch[0].sum(), x)[0] for batch in (a, b)))
    assert listed(DataLoader(TensorDataset(torch.arange(3)), 2, sampler=[-1, 0])) == [[[2, 0]]]
    with pytest.raises(IndexError):
        list(DataLoader(TensorDataset(x), sampler=[10]))


def test_subclasses_keep_their_own_indexing():
    class Doubled(TensorDataset):
        def __getitem__(self, index):
            return super().__getitem__(index)[0] * 2

    class Shifted(data.Subset):
        def __getitem__(self, index):
            return super().__getitem__(index) + 1

    class AtOnce(Computed):
        def __getitems__(self, indices):
            return [sum(indices)]

    assert listed(DataLoader(Shifted(Doubled(torch.arange(4)), [3, 1]), 2)) == [[7, 3]]
    assert listed(DataLoader(data.Subset(AtOnce(None), [3, 4, 5]), 2)) == [[7], [5]]


def test_shuffling_follows_the_seed_and_not_the_number_of_workers():
    def two_epochs(workers, **options):
        torch.manual_seed(3)
        loader = DataLoader(range(20), 3, shuffle=True, num_workers=workers, **options)
        return listed(loader), listed(loader), torch.rand(1).item()

    first, second, _ = expected = two_epochs(0)
    assert first != second and sorted(np.concatenate(first)) == sorted(np.concatenate(second)) == list(range(20))
    assert two_epochs(3) == two_epochs(2, persistent_workers=True, prefetch_factor=1) == expected
    own = two_epochs(0, generator=seeded())
    assert own[0] != first and own[2] == torch.rand(1, generator=seeded(3)).item()


@pytest.mark.parametrize("kind", [data.RandomSampler, data.SubsetRandomSampler, data.WeightedRandomSampler])
def test_the_order_is_drawn_when_the_iterator_is_made(kind):
    def first_batch(workers):
        torch.manual_seed(3)
        sampler = kind(range(20)) if kind is not data.WeightedRandomSampler else kind([1.0] * 20, 20)
        batches = iter(DataLoader(range(20), 20, sampler=sampler, num_workers=workers))
        torch.rand(1)  # as the second loader of a `zip` would
        return next(batches).tolist()

    assert first_batch(0) == first_batch(1)


def test_samplers():
    assert sorted(data.RandomSampler(range(4), num_samples=8)) == [0, 0, 1, 1, 2, 2, 3, 3]
    drawn = list(data.RandomSampler(range(4), True, 5000, seeded()))
    assert len(drawn) == 5000 and all(1100 < drawn.count(index) < 1400 for index in range(4))
    assert sorted(data.SubsetRandomSampler([7, 3, 9])) == [3, 7, 9]
    drawn = list(data.WeightedRandomSampler([0, 1, 3], 2000, generator=seeded()))
    assert drawn.count(0) == 0 and 1400 < drawn.count(2) < 1600
    assert sorted(data.WeightedRandomSampler(torch.tensor([1, 0, 3]), 2, replacement=False)) == [0, 2]


def test_random_split_and_concatenation():
    parts = data.random_split(range(10), [0.25, 0.25, 0.5], seeded())
    assert [len(part) for part in parts] == [3, 2, 5]
    joined = parts[0] + parts[1] + parts[2]
    assert sorted(joined) == list(range(10)) != list(joined) and joined[-1] == parts[2][4]
    assert [part.indices for part in data.random_split(range(10), [3, 2, 5], seeded())] == [p.indices for p in parts]


def test_collation():
    def sample(i):
        image = np.full((2, 2), i, np.uint8)[::-1]
        return OrderedDict(p=Pair(image, torch.ones(2) * i), n=(i, i / 2, i > 0, np.float32(i)), name=str(i))

    batch = default_collate([sample(0), sample(1)])
    assert type(batch) is OrderedDict and type(batch["p"]) is Pair and batch["name"] == ["0", "1"]
    assert (batch["p"].x.dtype, batch["p"].x.shape, batch["p"].y.tolist()) == (torch.uint8, (2, 2, 2), [[0, 0], [1, 1]])
    assert [each.dtype for each in batch["n"]] == [torch.int64, torch.float64, torch.bool, torch.float32]
    assert default_collate([1, 2.5]).tolist() == [1, 2.5]
    converted = data.default_convert(sample(1))
    assert converted["p"].x.tolist() == [[1, 1], [1, 1]] and converted["n"][:3] == [1, 0.5, True]


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda: default_collate([torch.ones(2), torch.ones(3)]), RuntimeError, r"\[2\], \[3\].*collate_fn"),
        (lambda: default_collate([(1, 2), (1,)]), RuntimeError, "different lengths"),
        (lambda: default_collate([{"a": 1}, {"a": 1, "b": 2}]), KeyError, "keys"),
        (lambda: default_collate([None]), TypeError, "NoneType"),
        (lambda: default_collate([np.array(["a"])]), TypeError, "dtype"),
        (lambda: TensorDataset(torch.ones(2), torch.ones(3)), AssertionError, r"\[2, 3\]"),
        (lambda: TensorDataset(np.ones(2)), TypeError, "as_tensor"),
        (lambda: data.random_split(range(5), [2, 2]), ValueError, "add up to 5"),
        (lambda: data.random_split(range(5), [6, -1]), ValueError, "negative"),
        (lambda: DataLoader([], shuffle=True), ValueError, "empty"),
        (lambda: DataLoader([1], 0), ValueError, "batch_size"),
        (lambda: DataLoader([1], shuffle=True, sampler=[0]), ValueError, "not both"),
        (lambda: DataLoader([1], 2, batch_sampler=[[0]]), ValueError, "batch_sampler"),
        (lambda: DataLoader([1], num_workers=-1), ValueError, "negative"),
        (lambda: DataLoader([1], persistent_workers=True), ValueError, "num_workers"),
        (lambda: DataLoader(Shards(), shuffle=True), ValueError, "own order"),
        (lambda: DataLoader(iter([1])), TypeError, "IterableDataset"),
        (lambda: setattr(DataLoader([1]), "batch_size", 2), ValueError, "cannot be changed"),
        (lambda: list(DataLoader(Computed(lambda _: next(iter(()))))), RuntimeError, "StopIteration"),
    ],
)
def test_bad_input(make, error, message):
    with pytest.raises(error, match=message):
        make()


class Shards(data.IterableDataset):
    def __iter__(self):
        info = data.get_worker_info()
        return iter(range(7) if info is None else [range(6), [6]][info.id])


def test_iterable_dataset():
    assert listed(DataLoader(Shards(), 4)) == [[0, 1, 2, 3], [4, 5, 6]]
    assert list(DataLoader(Shards(), None)) == list(range(7))
    loader = DataLoader(Shards(), 2, num_workers=2, persistent_workers=True)
    assert listed(loader) == listed(loader) == [[0, 1], [6], [2, 3], [4, 5]]
    assert listed(DataLoader(Shards(), 2, num_workers=2, drop_last=True)) == [[0, 1], [2, 3], [4, 5]]


def noise(_):
    return torch.rand(()).item(), np.random.rand(), random.random()


@pytest.mark.parametrize("persistent", [False, True])
def test_each_worker_and_epoch_has_random_numbers_of_its_own(persistent):
    def two_epochs():
        loader = DataLoader(Computed(noise, 4), num_workers=2, generator=seeded(), persistent_workers=persistent)
        return listed(loader) + listed(loader)

    drawn = two_epochs()
    assert len(np.unique(drawn)) == 24 and two_epochs() == drawn


def test_persistent_workers_go_on_from_the_seeds_of_worker_init_fn():
    def seed_all(_):
        torch.manual_seed(7), np.random.seed(7), random.seed(7)

    loader = DataLoader(Computed(noise, 2), None, num_workers=1, worker_init_fn=seed_all, persistent_workers=True)
    drawn = [tuple(sample) for _ in range(3) for sample in loader]
    seed_all(0)
    assert drawn == [noise(0) for _ in range(6)]


def test_persistent_workers_go_on_from_a_seed_that_the_dataset_sets_once():
    seeded_in = set()

    def sample(index):
        if os.getpid() not in seeded_in:
            seeded_in.add(os.getpid())
            torch.manual_seed(7), np.random.seed(7), random.seed(7)
        return noise(index)

    loader = DataLoader(Computed(sample, 2), None, num_workers=1, persistent_workers=True)
    assert [tuple(each) for _ in range(3) for each in loader] == [sample(0) for _ in range(6)]


def test_persistent_workers_seed_what_worker_init_fn_leaves_alone_for_each_epoch():
    def second_epoch(persistent):
        options = {"generator": seeded(), "persistent_workers": persistent, "worker_init_fn": np.random.seed}
        loader = DataLoader(Computed(noise, 2), None, num_workers=1, **options)
        return [[(ours, pythons) for ours, _, pythons in loader] for _ in range(2)][1]

    assert second_epoch(True) == second_epoch(False)


def test_worker_init_fn_and_persistence():
    def mark(number):
        dataset = data.get_worker_info().dataset
        dataset.marks = [*getattr(dataset, "marks", []), number]

    dataset = Computed(lambda _: (os.getpid(), *data.get_worker_info().dataset.marks), 4)
    loader = DataLoader(dataset, num_workers=2, worker_init_fn=mark, persistent_workers=True)
    first = listed(loader)
    assert [batch[1:] for batch in first] == [[[0]], [[1]], [[0]], [[1]]] and data.get_worker_info() is None
    next(iter(loader))  # an epoch that is broken off leaves batches behind
    assert listed(loader) == first
    assert [len(set(a[0].tolist() + b[0].tolist())) for a, b in zip(loader, loader, strict=True)] == [2] * 4


def test_large_batches_and_long_index_lists():
    x = torch.arange(600_000.0).view(-1, 2)
    assert torch.equal(torch.cat([rows for (rows,) in DataLoader(TensorDataset(x), 70_000, num_workers=2)]), x)


def test_spawned_workers():
    loader = DataLoader(TensorDataset(torch.arange(4)), 3, num_workers=1, multiprocessing_context="spawn")
    assert listed(loader) == [[[0, 1, 2]], [[3]]]


@with_and_without_workers
def test_an_error_keeps_its_type_and_the_epoch_goes_on(workers):
    batches = iter(DataLoader(Computed(lambda index: 6 // (index - 1), 4), num_workers=workers))
    assert next(batches).item() == -6
    with pytest.raises(ZeroDivisionError, match="worker 1" if workers else "zero"):
        next(batches)
    assert listed(batches) == [[6], [3]]


def test_what_cannot_be_pickled_is_an_error_and_no_hang():
    class Local(Exception):
        pass

    def fail(_):
        raise Local("the cause")

    with pytest.raises(RuntimeError, match="the cause"):
        list(DataLoader(Computed(fail), num_workers=1))
    with pytest.raises(Exception, match=r"pickle|local object"):
        list(DataLoader([1], num_workers=1, collate_fn=lambda _: fail))


def test_a_worker_that_dies_or_hangs():
    with pytest.raises(RuntimeError, match=r"worker 1 .* code 3"):
        list(DataLoader(Computed(lambda index: os._exit(3) if index == 3 else index), num_workers=2))
    batches = iter(DataLoader(Computed(lambda _: time.sleep(600)), num_workers=2, timeout=0.05))
    with pytest.raises(RuntimeError, match="timed out"):
        next(batches)
    with pytest.raises(RuntimeError, match="were stopped"):
        next(batches)


def test_workers_do_not_inherit_the_handler_of_sigterm():
    before = signal.signal(signal.SIGTERM, lambda *_: None)
    try:
        assert listed(DataLoader(Computed(lambda _: callable(signal.getsignal(signal.SIGTERM)), 1), num_workers=1)) == [
            [False]
        ]
    finally:
        signal.signal(signal.SIGTERM, before)


def test_workers_end_with_a_parent_that_crashes():
    script = (
        "import os, numtensor as torch\n"
        "batches = iter(torch.utils.data.DataLoader(range(99), num_workers=3))\n"
        "print(next(batches).item(), flush=True)\n"
        "os._exit(0)"
    )
    # The output ends only when every process that inherited it has.
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, timeout=120).stdout == b"0\n"

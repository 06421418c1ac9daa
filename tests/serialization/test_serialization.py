"""save and load: round trips, format 1, atomic writes, and resuming a training run."""

import errno
import io
import json
import math
import os
import random
import resource
import signal
import subprocess
import sys
from argparse import Namespace
from collections import Counter, OrderedDict, defaultdict
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import safetensors.numpy

import numtensor as torch
from numtensor import nn
from numtensor.utils.data import DataLoader, TensorDataset
from tests.support.checkpoints.in_memory import SUFFIXES, reloaded, saved

FORMAT_1 = Path(__file__).with_name("fixtures") / "format_1.safetensors"
both_formats = pytest.mark.parametrize("suffix", SUFFIXES)


def described(value):
    """All that a round trip must keep, in a form that compares with ==."""
    if isinstance(value, torch.Tensor):
        own = {name: item for name, item in vars(value).items() if not hasattr(torch.Tensor, name)}
        facts = value.stride(), value.requires_grad, described(own)
        return type(value), described(value.detach().numpy()), facts
    if isinstance(value, (np.ndarray, np.generic)):
        return type(value), value.dtype.name, value.shape, value.tobytes()
    if isinstance(value, (Namespace, SimpleNamespace)):
        return type(value), described(vars(value))
    if isinstance(value, dict):
        return type(value), getattr(value, "default_factory", None), described(list(value.items()))
    if isinstance(value, (list, tuple)):
        return type(value), list(map(described, value))
    return type(value), value if isinstance(value, (set, frozenset)) else repr(value)


def contents_of_the_fixture():
    """Each kind of value in format 1 but a state_dict. The fixture was saved from this, and is never written again."""
    grid = torch.arange(12.0).view(3, 4)
    weight = nn.Parameter(torch.arange(6.0, dtype=torch.float64).view(3, 2).T)
    weight.decay = {"scale": torch.tensor(0.5)}
    line = torch.arange(8, dtype=torch.int16)
    return {
        "model": OrderedDict(weight=weight, tied=weight.detach(), mask=nn.Buffer(grid > 4, persistent=False)),
        "again": weight,
        "views": [grid[1:, ::2], grid, grid.T, line[1:4], line[3:7:2], torch.ones(2, 1).expand(2, 3)],
        "dtypes": [torch.tensor([0, 1], dtype=dtype) for dtype in (torch.uint8, torch.int8, torch.int32, torch.int64)],
        "edges": [torch.empty(0, 3), torch.tensor(-0.0, requires_grad=True), torch.tensor([math.nan, -math.inf])],
        "scalars": (None, True, 1, 1.0, -0.0, 0.1, 5e-324, math.inf, -math.inf, math.nan, -(2**100), "é\0", b"\xff"),
        "keys": {0: "int", "0": "str", None: 1, (1, ("a",)): 2, 2.5: 3, True: 4, torch.float32: 5},
        "containers": [{1, 2}, frozenset("a"), Counter([3, 3]), defaultdict(list, a=[]), defaultdict(None), (), {}],
        "settings": [Namespace(lr=0.1), SimpleNamespace(size=torch.Size([2, 3]))],
        "numtensor": [torch.float64, torch.device("cpu"), torch.device("cuda", 1)],
        "numpy": [np.arange(4, dtype=np.uint32).reshape(2, 2), np.float16(1.5), np.float64(2), np.array(True)],
    }


@pytest.mark.parametrize("source", ["fixture", *SUFFIXES])
def test_every_kind_of_value(source):
    expected = contents_of_the_fixture()
    found = torch.load(FORMAT_1) if source == "fixture" else reloaded(expected, source)
    assert described(found) == described(expected)
    assert found["again"] is found["model"]["weight"] and found["again"].is_leaf
    for value in (found, expected):
        value["model"]["tied"].mul_(2), value["views"][0].add_(100), value["views"][3].neg_()
    assert described(found) == described(expected)


def test_a_training_checkpoint_of_the_release():
    """Release 4b3927b wrote it, in format 1 despite its name, after one step of Adam on the sum of these weights."""
    found = torch.load(FORMAT_1.with_name("release_4b3927b.pt"))
    model = nn.Linear(2, 1)
    optimizer = torch.optim.Adam(model.parameters())
    model.load_state_dict(found["model"]), optimizer.load_state_dict(found["optimizer"])
    torch.testing.assert_close(model.weight.detach(), torch.tensor([[0.5, 1.5]]))
    torch.testing.assert_close(optimizer.state[model.weight]["exp_avg"], torch.full((1, 2), 0.1))
    assert (found["epoch"], optimizer.param_groups[0]["lr"]) == (3, 0.5)


def test_the_node_of_a_state_dict():
    content = saved(nn.ReLU().state_dict(), ".safetensors")
    assert json.dumps('{"state_dict":[[],[["",{"dict":[["version",1]]}]]]}')[1:-1].encode() in content
    assert torch.load(io.BytesIO(content))._metadata == {"": {"version": 1}}


def test_format_1_is_still_what_is_written():
    def document(content):
        return json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")])["__metadata__"]

    assert document(saved(contents_of_the_fixture(), ".safetensors")) == document(FORMAT_1.read_bytes()) | {
        "format": "pt"
    }
    assert json.loads(document(saved(None, ".safetensors"))["numtensor"])["format"] == 1


@pytest.mark.parametrize(
    "value",
    [
        None,
        torch.ones(2),
        {"a.b": torch.ones(1), "a": {"b": torch.zeros(2)}, "a.b#1": torch.ones(3)},
        {"__metadata__": torch.ones(1), "": torch.ones(2), "\ud800": torch.ones(3), 1: torch.ones(4), "1": np.ones(5)},
        {"dict": [], "same": 0, "Tensor": {"data": "x"}},
        [random.getstate(), np.random.get_state(), np.random.default_rng(0).bit_generator.state],
        torch.arange(24).view(2, 3, 4).permute(1, 2, 0),
        torch.arange(6.0).unfold(0, 3, 1),
    ],
    ids=lambda value: type(value).__name__,
)
@both_formats
def test_round_trip(value, suffix, tmp_path):
    path = tmp_path / f"file{suffix}"
    torch.save(value, path)
    assert described(torch.load(str(path))) == described(torch.load(path, mmap=True)) == described(value)
    assert path.read_bytes() == saved(value, suffix)
    assert path.read_bytes().startswith(b"PK") == (suffix == ".pt")


@both_formats
def test_random_views_keep_their_values_and_what_they_share(suffix):
    rng = random.Random(0)

    def view(x):
        for _ in range(rng.randrange(4)):
            dim = rng.randrange(x.ndim)
            cut = slice(rng.randrange(2), rng.choice([None, -1]), rng.choice([1, 1, 2]))
            x = rng.choice([x.transpose(0, dim), x[(slice(None),) * dim + (cut,)], x[None].expand(2, *x.shape)])
        return x

    for _ in range(200):
        base = torch.arange(60).view(3, 4, 5)
        views = [view(base) for _ in range(rng.randint(1, 3))]
        arrays, loaded = [x.numpy() for x in views], [x.numpy() for x in reloaded(views, suffix)]
        for a, b in zip(arrays, loaded, strict=True):
            np.testing.assert_array_equal(a, b, strict=True)
            assert [np.shares_memory(a, x) for x in arrays] == [np.shares_memory(b, x) for x in loaded]


@both_formats
def test_a_file_holds_only_the_elements_that_were_saved(suffix):
    big = torch.full((1000, 100), 0x5A5A5A5A5A5A5A5A)
    big[:, :3] = 1
    assert len(saved([big[:, 0], big[:, 1]], suffix)) < 18_000
    assert len(saved(big[0, 0].expand(10**6, 10**6), suffix)) < 1000
    assert b"ZZZZ" not in saved([big[:, :2], big[:, 1:3]], suffix)


def test_safetensors_both_ways(tmp_path):
    arrays = {"0.weight": np.arange(6, dtype=np.float32).reshape(2, 3).T, "0.count": np.array(3)}
    torch.save({name: torch.from_numpy(array) for name, array in arrays.items()}, tmp_path / "ours.safetensors")
    assert described(sorted(safetensors.numpy.load_file(tmp_path / "ours.safetensors").items())) == described(
        sorted(arrays.items())
    )
    safetensors.numpy.save_file(
        {"h": np.array([0.5, -3], np.float16), "b": np.array([True])}, tmp_path / "x", {"a": "b"}
    )
    found = torch.load(tmp_path / "x")
    assert (found["h"].dtype, found["h"].tolist(), found["b"].tolist()) == (torch.float16, [0.5, -3], [True])


def test_history_and_transforms():
    x = torch.ones(2, requires_grad=True)
    y = reloaded(x * 2)
    assert y.is_leaf and y.requires_grad and y.tolist() == [2, 2]
    files = []
    torch.func.grad(lambda x: (files.append(saved(x * 3)), x.sum())[1])(x)
    assert torch.func.grad(lambda x: (x * torch.load(io.BytesIO(files[0]))).sum())(x).tolist() == [3, 3]
    with pytest.raises(RuntimeError, match="under vmap"):
        torch.vmap(saved)(x)


def test_map_location():
    value, seen = [torch.ones(2, 2).T], []
    for where in ("cpu", torch.device("cpu"), {"cuda:0": "cpu"}, lambda memory, device: seen.append(device) or memory):
        assert described(reloaded(value, map_location=where, weights_only=False)) == described(value)
    assert seen == ["cpu"]
    for wrong in (3.0, lambda memory, _: memory[1:], lambda: None):
        with pytest.raises((TypeError, RuntimeError), match=r"^load: (a |the )?map_location"):
            reloaded(value, map_location=wrong)


def looped():
    value = []
    value.append(value)
    return value


@pytest.mark.parametrize(
    ("value", "error", "message"),
    [
        ({"run": [lambda: 1]}, TypeError, r"obj\['run'\]\[0\] is a function.*state_dict"),
        ({"f": float}, TypeError, "holds no code"),
        (defaultdict(lambda: 1), TypeError, "defaultdict"),
        (np.array([{}]), TypeError, "ndarray of object"),
        (looped(), ValueError, "hold itself"),
    ],
    ids=range(5),
)
@both_formats
def test_what_cannot_be_saved_leaves_the_old_file(value, error, message, suffix, tmp_path):
    path = tmp_path / f"file{suffix}"
    torch.save("old", path)
    with pytest.raises(error, match=message):
        torch.save(value, path)
    assert torch.load(path) == "old" and os.listdir(tmp_path) == [path.name]


def test_whatever_is_saved_can_be_loaded(monkeypatch):
    deepest = math.inf
    for _ in range(99):
        deepest = {0: deepest}
    assert reloaded(deepest) == reloaded(deepest, ".safetensors") == deepest
    monkeypatch.setattr("numtensor.serialization.format.MAX_HEADER_BYTES", 2000)
    with pytest.raises(ValueError, match="long lists into tensors"):
        saved(list(range(600)), ".safetensors")


def test_a_full_disk_leaves_the_old_file(tmp_path):
    torch.save("old", tmp_path / "file")
    value, limits = torch.ones(100_000), resource.getrlimit(resource.RLIMIT_FSIZE)
    with pytest.raises(OSError) as caught:
        resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, limits[1]))
        try:
            torch.save(value, tmp_path / "file")
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (caught.value.errno, caught.value.filename) == (errno.EFBIG, str(tmp_path / "file"))
    assert torch.load(tmp_path / "file") == "old" and os.listdir(tmp_path) == ["file"]


def test_a_crash_in_the_middle_leaves_the_old_file(tmp_path):
    torch.save("old", tmp_path / "file")
    script = (
        "import resource, signal, sys, numpy, numtensor, numtensor.serialization.destinations\n"
        "import numtensor.serialization.writing, numtensor.serialization.torch_writing\n"
        "signal.signal(signal.SIGXFSZ, signal.SIG_DFL)\n"
        "resource.setrlimit(resource.RLIMIT_CORE, (0, 0))\n"
        "resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))\n"
        "numtensor.save(numpy.ones(100_000), sys.argv[1])"
    )
    assert subprocess.run([sys.executable, "-c", script, tmp_path / "file"]).returncode == -signal.SIGXFSZ
    assert torch.load(tmp_path / "file") == "old" and len(os.listdir(tmp_path)) == 2
    torch.save("next", tmp_path / "other")
    assert sorted(os.listdir(tmp_path)) == ["file", "other"]


def test_links_modes_pipes_and_missing_folders(tmp_path):
    real, link, pipe = tmp_path / "real", tmp_path / "link", tmp_path / "pipe"
    torch.save(1, real)
    (tmp_path / "plain").touch()
    assert real.stat().st_mode == (tmp_path / "plain").stat().st_mode
    real.chmod(0o640), link.symlink_to(real)
    torch.save(2, link)
    assert link.is_symlink() and torch.load(real) == 2 and real.stat().st_mode & 0o777 == 0o640
    os.mkfifo(pipe)
    with open(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        torch.save(3, pipe)
        assert torch.load(reader) == 3 and pipe.is_fifo()
    with pytest.raises(FileNotFoundError, match="nowhere/file"):
        torch.save(1, tmp_path / "nowhere" / "file")
    with pytest.raises(IsADirectoryError):
        torch.save(1, tmp_path)
    with pytest.raises(TypeError, match="after the object"):
        torch.save("file.pt", {})


class Noisy(TensorDataset):
    def __getitem__(self, index):
        x, y = super().__getitem__(index)
        return x + 0.1 * torch.randn(4), y


class Run:
    """A training run with dropout, shuffling and a schedule. All that differs with `seed` is in its checkpoint."""

    def __init__(self, seed, make_optimizer, dataset, **loading):
        x = torch.randn(20, 4, generator=torch.Generator().manual_seed(0))
        torch.manual_seed(seed)
        self.model = nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Dropout(0.25), nn.Linear(8, 1))
        self.optimizer = make_optimizer(self.model.parameters())
        self.scheduler = torch.optim.lr_scheduler.MultiStepLR(self.optimizer, [1, 3], 0.5)
        self.loader = DataLoader(dataset(x, x.sum(1, keepdim=True)), 6, shuffle=True, **loading)
        self.parts = {"model": self.model, "optimizer": self.optimizer, "scheduler": self.scheduler}

    def step(self, x, y):
        def closure():
            self.optimizer.zero_grad()
            loss = (self.model(x) - y).square().mean()
            loss.backward()
            return loss

        self.optimizer.step(closure)

    def epochs(self, count):
        for _ in range(count):
            for batch in self.loader:
                self.step(*batch)
            self.scheduler.step()
        return self.state()

    def state(self):
        return {name: part.state_dict() for name, part in self.parts.items()} | {"random": torch.get_rng_state()}

    def restore(self, checkpoint):
        for name, part in self.parts.items():
            part.load_state_dict(checkpoint[name])
        torch.set_rng_state(checkpoint["random"])


def adam(params):
    return torch.optim.Adam(params, 0.01)


@pytest.mark.parametrize(
    ("make_optimizer", "dataset", "loading"),
    [
        (adam, TensorDataset, {}),
        (adam, Noisy, {}),
        (adam, Noisy, dict(num_workers=2)),
        (adam, Noisy, dict(num_workers=2, persistent_workers=True)),
        (lambda params: torch.optim.SGD(params, 0.02, 0.8, 0.3, 0.1), TensorDataset, {}),
        (lambda params: torch.optim.LBFGS(params, 0.5, 2, 5, line_search_fn="strong_wolfe"), TensorDataset, {}),
    ],
)
def test_resumed_training_gives_the_same_bits(make_optimizer, dataset, loading, tmp_path):
    expected = described(Run(1, make_optimizer, dataset, **loading).epochs(4))
    torch.save(Run(1, make_optimizer, dataset, **loading).epochs(2), tmp_path / "checkpoint")
    resumed = Run(2, make_optimizer, dataset, **loading)
    resumed.restore(torch.load(tmp_path / "checkpoint"))
    assert described(resumed.epochs(2)) == expected


@pytest.mark.parametrize(("dataset", "workers"), [(Noisy, 0), (Noisy, 2)])
def test_training_resumed_within_an_epoch(dataset, workers):
    expected = described(Run(1, adam, dataset, num_workers=workers).epochs(1)["model"])
    first = Run(1, adam, dataset, num_workers=workers)
    at_start, batches = torch.get_rng_state(), iter(first.loader)
    first.step(*next(batches)), first.step(*next(batches))
    checkpoint = reloaded(first.state() | {"epoch_start": at_start})

    resumed = Run(2, adam, dataset, num_workers=workers)
    torch.set_rng_state(checkpoint["epoch_start"])
    batches = iter(resumed.loader)
    next(batches), next(batches)
    resumed.restore(checkpoint)
    for batch in batches:
        resumed.step(*batch)
    assert described(resumed.state()["model"]) == expected


@pytest.mark.parametrize("has_metadata", [False, True])
def test_an_ordered_dict_keeps_its_attributes_in_safetensors(has_metadata, tmp_path):
    state = torch.nn.Linear(1, 1).state_dict()
    if not has_metadata:
        del state._metadata
    state.note = {"epoch": 3, "bias": state["bias"]}
    torch.save(state, tmp_path / "state.safetensors")
    loaded = torch.load(tmp_path / "state.safetensors")
    assert vars(loaded).keys() == vars(state).keys() and list(loaded) == ["weight", "bias"]
    assert loaded.note["epoch"] == 3 and loaded.note["bias"] is loaded["bias"]
    assert getattr(loaded, "_metadata", None) == getattr(state, "_metadata", None)

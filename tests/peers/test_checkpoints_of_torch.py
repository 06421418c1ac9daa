"""Files that PyTorch really wrote, and ours in PyTorch."""

import argparse
import collections
import dataclasses
import datetime
import enum
import io
import pathlib
import subprocess
import sys

import numpy as np
import pytest
import safetensors.torch
import torch

import numtensor
from numtensor.serialization import zip_container
from tests.support.checkpoints.in_memory import saved
from tests.support.checkpoints.old_formats import PYTHON_2_STREAM, TAR


def through_a_file(value, **options):
    file = io.BytesIO()
    torch.save(value, file, **options)
    return numtensor.load(io.BytesIO(file.getvalue()))


def assert_same(ours, theirs):
    if isinstance(theirs, torch.Tensor):
        assert str(theirs.dtype) == f"torch.{ours.dtype.name}"
        np.testing.assert_array_equal(ours.tolist(), theirs.tolist(), strict=True)
        assert tuple(ours.shape) == tuple(theirs.shape)
        assert (type(ours).__name__, ours.requires_grad) == (type(theirs).__name__, theirs.requires_grad)
        assert ours.stride() == theirs.stride() or not ours.numel()
    elif isinstance(theirs, dict):
        assert type(ours) is type(theirs)
        assert_same(list(ours.items()), list(theirs.items()))
    elif isinstance(theirs, (list, tuple)):
        assert type(ours).__name__ == type(theirs).__name__
        for a, b in zip(ours, theirs, strict=True):
            assert_same(a, b)
    else:
        assert repr(ours).replace("numtensor", "torch") == repr(theirs)


def training_checkpoint():
    model = torch.nn.Sequential(torch.nn.Conv2d(2, 3, 2), torch.nn.BatchNorm2d(3)).to(memory_format=torch.channels_last)
    optimizer = torch.optim.AdamW(model.parameters())
    scheduler = torch.optim.lr_scheduler.MultiStepLR(optimizer, [1, 2])
    model(torch.randn(2, 2, 4, 4)).square().sum().backward()
    optimizer.step()
    return {name: part.state_dict() for name, part in dict(m=model, o=optimizer, s=scheduler).items()}


@pytest.mark.parametrize("is_zip", [True, False])
@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
def test_all_that_a_checkpoint_holds(protocol, is_zip):
    grid, tagged, parameter = torch.randn(3, 4), torch.ones(2), torch.nn.Parameter(torch.ones(2))
    tagged.note = parameter.note = {"a": 1}
    dtypes = "bool uint8 int8 int16 int32 int64 float16 bfloat16 float32 float64".split()  # noqa: SIM905
    value = training_checkpoint() | {
        "dtypes": [(grid * 50).abs().to(getattr(torch, name)) for name in dtypes],
        "views": [grid, grid.T[1:], grid[0, 0].expand(2, 2), grid[:0], torch.empty(0)],
        "leaves": [tagged, parameter, torch.nn.Parameter(grid, False), torch.ones(1, requires_grad=True)],
        "torch": [torch.Size([1, 2]), torch.float64, torch.device("cuda", 1), torch.get_rng_state()],
        "version": torch.__version__,
        "python": [None, 2**70, float("inf"), "é", b"", b"\xff", {1}, frozenset([2]), argparse.Namespace(a=[1])],
        "dicts": [collections.defaultdict(list, a=[1]), collections.defaultdict(int), collections.Counter()],
        "numpy": [np.float64(0.5), np.int32(3), np.arange(6).reshape(2, 3).T, np.zeros(0), np.random.get_state()],
    }
    found = through_a_file(value, pickle_protocol=protocol, _use_new_zipfile_serialization=is_zip)
    assert_same(found, value)
    assert found["leaves"][0].note == found["leaves"][1].note == {"a": 1}
    found["views"][0].add_(1), grid.add_(1)
    assert_same(found, value)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("content", [PYTHON_2_STREAM, TAR], ids=["stream", "tar"])
def test_the_old_files_that_our_tests_build_are_pytorchs(content, tmp_path):
    (tmp_path / "old.pth").write_bytes(content)
    assert_same(numtensor.load(tmp_path / "old.pth"), torch.load(tmp_path / "old.pth", weights_only=False))


def test_a_file_without_checksums():
    torch.serialization.set_crc32_options(False)
    try:
        assert through_a_file(torch.arange(3)).tolist() == [0, 1, 2]
    finally:
        torch.serialization.set_crc32_options(True)


@pytest.mark.parametrize(
    ("value", "options", "cause"),
    [
        (torch.nn.Linear(1, 1), {}, "Linear, which is not on the allow-list"),
        (torch.ones(1, dtype=torch.float8_e4m3fn), {}, "dtype float8"),
        (torch.eye(2).to_sparse(), {}, "_rebuild_sparse_tensor"),
        (torch.nn.Linear(1, 1), {"_use_new_zipfile_serialization": False}, "not on the allow-list"),
    ],
    ids=range(4),
)
def test_what_is_refused(value, options, cause):
    with pytest.raises(numtensor.serialization.CheckpointError, match=cause):
        through_a_file(value, **options)


def test_safetensors_both_ways(tmp_path):
    theirs = {name: torch.randn(3, 2).to(getattr(torch, name)) for name in ("bfloat16", "float16", "float32")}
    safetensors.torch.save_file(theirs, tmp_path / "theirs")
    ours = numtensor.load(tmp_path / "theirs")
    assert_same(sorted(ours.items()), sorted(theirs.items()))
    numtensor.save(ours, tmp_path / "ours.safetensors")
    assert_same(sorted(ours.items()), sorted(safetensors.torch.load_file(tmp_path / "ours.safetensors").items()))
    with safetensors.safe_open(tmp_path / "ours.safetensors", "pt") as file:
        assert file.metadata()["format"] == "pt"


def test_loading_imports_no_torch(tmp_path):
    torch.save(training_checkpoint(), tmp_path / "file.pt")
    script = "import sys, numtensor; assert len(numtensor.load(sys.argv[1])) == 3 and 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", script, tmp_path / "file.pt"], check=True)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("mmap", [False, True])
@pytest.mark.parametrize("zip64_from", [2**32 - 1, 20])
def test_pytorch_opens_our_files_by_default(zip64_from, mmap, tmp_path, monkeypatch):
    monkeypatch.setattr(zip_container, "MAX_32_BITS", zip64_from)
    grid, tagged, parameter = torch.randn(3, 4), torch.ones(2), torch.nn.Parameter(torch.ones(2))
    tagged.note = parameter.note = {"a": 1}
    dtypes = "bool uint8 int8 int16 int32 int64 float16 bfloat16 float32 float64 complex64 complex128"
    value = training_checkpoint() | {
        "dtypes": [(grid * 30).abs().to(getattr(torch, name)) for name in dtypes.split()],
        "views": [grid, grid.T[1:], grid[0, 0].expand(2, 2), grid[:0], torch.empty(0)],
        "leaves": [tagged, parameter, torch.nn.Parameter(grid, False), torch.ones(1, requires_grad=True)],
        "torch": [torch.Size([1, 2]), torch.float64, torch.device("cuda", 1), torch.device("cpu"), torch.strided],
        "python": [None, True, -(2**70), -1, 300, float("inf"), "é", b"", b"\xff", {1}, 1j, bytearray(b"a"), (), []],
    }
    ours = through_a_file(value)
    numtensor.save(ours, tmp_path / "run.pt")
    assert (b"PK\x06\x06" in (tmp_path / "run.pt").read_bytes()) == (zip64_from == 20)
    found = torch.load(tmp_path / "run.pt", mmap=mmap)
    assert_same(ours, found)
    assert_same(numtensor.load(tmp_path / "run.pt", mmap=mmap), value)
    assert found["leaves"][0].note == found["leaves"][1].note == {"a": 1}
    assert found["m"]._metadata == value["m"]._metadata
    found["views"][0].add_(1), ours["views"][0].add_(1)
    assert_same(ours, found)


def test_pytorch_finds_views_of_other_dtypes_in_one_storage():
    z = numtensor.tensor([1 + 2j, 3 + 4j])
    whole, imaginary, buffer = torch.load(io.BytesIO(saved([z, z.imag, numtensor.nn.Buffer(z.real, persistent=False)])))
    whole.mul_(2)
    assert (imaginary.tolist(), buffer.tolist()) == ([4, 8], [2, 6])
    assert isinstance(buffer, torch.nn.Buffer) and not buffer.persistent


Mode = enum.Enum("Mode", {"fast": 1, "pair": (1, 2)})
Scores = collections.namedtuple("Scores", "loss accuracy")


@dataclasses.dataclass(frozen=True, slots=True)
class Rates:
    first: float
    last: float


@dataclasses.dataclass
class Config:
    rates: Rates


def test_pytorch_opens_other_values_when_it_is_told_to():
    admitted = [Config(Rates(0.1, 0.2)), Scores(1, 2), Mode.fast, argparse.Namespace(a=1)]
    with torch.serialization.safe_globals([Config, Rates, Scores, Mode, argparse.Namespace]):
        assert torch.load(io.BytesIO(saved(admitted))) == admitted
    others = [
        Mode.pair, np.arange(6).reshape(2, 3).T, np.float32(1), np.array(["é"]), np.datetime64("2020-01-02"),
        pathlib.Path("a"), datetime.datetime(2020, 1, 2, fold=1, tzinfo=datetime.UTC), collections.deque([1], 2),
        collections.defaultdict(list, a=[1]), frozenset([1]), range(3),
    ]  # fmt: skip
    assert repr(torch.load(io.BytesIO(saved(others)), weights_only=False)) == repr(others)


def test_pytorch_resumes_a_run_of_ours():
    def parts(library):
        model = library.nn.Linear(2, 1)
        optimizer = library.optim.AdamW(model.parameters(), 0.1)
        return model, optimizer, library.optim.lr_scheduler.MultiStepLR(optimizer, [2, 3])

    def step(model, optimizer, scheduler):
        optimizer.zero_grad()
        model.weight.square().sum().backward()
        optimizer.step(), scheduler.step()

    ours, theirs = parts(numtensor), parts(torch)
    step(*ours)
    for part, state in zip(theirs, torch.load(io.BytesIO(saved([part.state_dict() for part in ours])))):
        part.load_state_dict(state)
    for _ in range(2):
        step(*ours), step(*theirs)
    np.testing.assert_allclose(ours[0].weight.tolist(), theirs[0].weight.tolist(), atol=1e-6)

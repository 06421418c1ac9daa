"""Files that PyTorch really wrote."""

import argparse
import collections
import io
import subprocess
import sys

import numpy as np
import pytest
import safetensors.torch
import torch

import numtensor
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
    numtensor.save(ours, tmp_path / "ours")
    assert_same(sorted(ours.items()), sorted(safetensors.torch.load_file(tmp_path / "ours").items()))


def test_loading_imports_no_torch(tmp_path):
    torch.save(training_checkpoint(), tmp_path / "file.pt")
    script = "import sys, numtensor; assert len(numtensor.load(sys.argv[1])) == 3 and 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", script, tmp_path / "file.pt"], check=True)

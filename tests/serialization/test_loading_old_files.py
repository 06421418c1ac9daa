"""`load` on the two formats of PyTorch before 1.6. tests/peers has newer writers."""

import datetime
import random

import numpy as np
import pytest

import numtensor as torch
from numtensor.serialization import CheckpointError
from tests.support.checkpoints.in_memory import load
from tests.support.checkpoints.old_formats import (
    PYTHON_2_STREAM,
    TAR,
    TAR_MEMBERS,
    matrix,
    old_str,
    pickles,
    stream,
    tar,
)
from tests.support.checkpoints.pickles import Code, call, code


def test_a_stream_from_python_2():
    found = load(PYTHON_2_STREAM, encoding="latin1")
    assert found["é"].tolist() == found["weight"].tolist() == [[0, 3], [1, 4], [2, 5]]
    assert (found["tail"].tolist(), found["early"].tolist(), found["steps"]) == ([5], [2, 3], 5_000_000_000)
    assert type(found["weight"]) is torch.nn.Parameter and found["weight"].requires_grad
    found["tail"].zero_()
    assert found["é"][2, 1].item() == 0


def test_the_bytes_of_python_2_in_numbers_and_dates():
    dtype = Code(
        call("numpy.dtype", old_str(b"f4"), 0, 1) + code((3, old_str(b"<"), None, None, None, -1, -1, 0)) + b"b"
    )
    # The bytes of 0.1 are no UTF-8, and those of 2.0 are.
    scalars = [call("numpy.core.multiarray.scalar", dtype, old_str(np.float32(x).tobytes())) for x in (0.1, 2)]
    found = load(stream((*scalars, call("datetime.date", old_str(b"\x07\xe1\x03\x04"))), stored=()))
    assert found == (np.float32(0.1), 2, datetime.date(2017, 3, 4))


def test_a_stream_from_a_gpu_is_placed_once():
    seen = []
    content = stream((matrix(kind="cuda.Float", device=b"cuda:7"),) * 2)
    found = load(content, map_location=lambda memory, device: seen.append((memory.tolist(), device)) or memory)
    assert (seen, found[1].sum().item()) == ([([0, 1, 2, 3, 4, 5], "cuda:7")], 15)


def test_a_tar_file():
    weight = load(TAR)["weight"]
    assert (type(weight), weight.tolist()) == (torch.nn.Parameter, [[2, 4], [3, 5]])


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (stream(matrix(), stored=()), "damaged"),
        (stream(matrix(), count=5), "two sizes"),
        (stream(matrix(), count=2**50), "truncated"),
        (stream(matrix(count=2**50)), "truncated"),
        (stream(matrix(view=("95", 1, 6))), "outside its storage"),
        (stream((matrix(), matrix(kind="Int"))), "two dtypes"),
        (tar(notes=b"text"), "unpack it first"),
    ],
    ids=range(7),
)
def test_what_is_refused(content, cause):
    with pytest.raises(CheckpointError, match=cause):
        load(content)


def test_no_code_is_run_from_any_of_the_pickles(tmp_path):
    hostile = pickles(call("os.mkdir", str(tmp_path / "made")))
    parts = [pickles(each) for each in (0x1950A86A20F9469CFC6C, 1001, {}, None, [])]
    streams = [b"".join([*parts[:place], hostile, *parts[place + 1 :]]) for place in range(1, 5)]
    for content in streams + [tar(**TAR_MEMBERS | {member: hostile}) for member in TAR_MEMBERS]:
        with pytest.raises(CheckpointError, match="allow-list"):
            load(content, weights_only=False)
    assert not list(tmp_path.iterdir())


def test_every_truncation_of_a_stream():
    for length in range(14, len(PYTHON_2_STREAM)):
        with pytest.raises(CheckpointError, match="truncated"):
            load(PYTHON_2_STREAM[:length])


@pytest.mark.filterwarnings("ignore:invalid escape sequence")
@pytest.mark.parametrize("member", [None, *TAR_MEMBERS])
def test_random_damage_loads_or_raises_the_one_error(member):
    rng, refused = random.Random(0), 0
    for _ in range(400):
        damaged = bytearray(TAR_MEMBERS.get(member, PYTHON_2_STREAM))
        damaged[rng.randrange(len(damaged))] = rng.randrange(256)
        try:
            repr(load(tar(**TAR_MEMBERS | {member: damaged}) if member else damaged))
        except CheckpointError:
            refused += 1
    assert refused > 100

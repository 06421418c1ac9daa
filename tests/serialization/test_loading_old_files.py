"""The two formats of PyTorch before 1.6, built byte by byte as Python 2 wrote them. tests/peers has newer writers."""

import datetime
import io
import random
import struct
import tarfile

import numpy as np
import pytest

import numtensor as torch
from numtensor.serialization import CheckpointError
from tests.serialization.test_loading_bad_files import SIX, Code, call, code, load, name


def old_str(content):
    return Code(b"U" + bytes([len(content)]) + content)


def pickles(*values):
    return b"".join(b"\x80\x02" + code(value) + b"." for value in values)


def storage(kind="Float", count=6, view=None, device=b"cpu"):
    fields = old_str(b"storage"), name(f"torch.{kind}Storage"), old_str(b"94"), old_str(device), count, view
    return Code(code(fields) + b"Q")


def matrix(**where):
    return call("torch._utils._rebuild_tensor", storage(**where), 0, (3, 2), (1, 3))


def stream(value, stored=("94",), count=6):
    opening = pickles(0x1950A86A20F9469CFC6C, 1001, {"little_endian": True})
    return opening + pickles(value, list(stored)) + (struct.pack("<q", count) + SIX) * len(stored)


def tar(**members):
    file = io.BytesIO()
    with tarfile.open(fileobj=file, mode="w") as archive:
        for member, content in members.items():
            description = tarfile.TarInfo(member)
            description.size = len(content)
            archive.addfile(description, io.BytesIO(content))
    return file.getvalue()


PYTHON_2_STREAM = stream(
    {
        old_str("é".encode()): matrix(),
        "tail": call("torch._utils._rebuild_tensor_v2", storage(view=("95", 4, 2)), 1, (1,), (1,), False, None),
        "weight": call("torch.nn.parameter.Parameter", matrix()),
        "early": Code(call("torch.FloatTensor") + code((storage(), 2, (2,), (1,))) + b"b"),
        "steps": Code(b"I5000000000\n"),
    }
)
TAR_MEMBERS = {
    "storages": pickles(1, (7, "cpu", name("torch.FloatStorage")))
    + struct.pack("<q", 6)
    + SIX
    + pickles([(8, 7, 1, 5)]),
    "tensors": pickles(1, (9, 8, name("torch.FloatTensor"))) + struct.pack("<6q", 2, 2, 2, 1, 2, 1),
    "pickle": pickles({"weight": call("torch.nn.parameter.Parameter", Code(old_str(b"9") + b"Q"))}),
}
TAR = tar(sys_info=pickles({}), **TAR_MEMBERS)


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

"""load on files that are built here byte by byte: PyTorch's zip format, and truncated, foreign and hostile files."""

import json
import pickle
import random
import struct
import tarfile
import zipfile
import zlib

import numpy as np
import pytest

import numtensor as torch
from numtensor.serialization import CheckpointError
from tests.support.checkpoints.in_memory import load, saved
from tests.support.checkpoints.pickles import Code, call, code, name
from tests.support.checkpoints.zip_format import RICH, SIX, storage, tensor, zipped


def tar_with(**fields):
    """A tar file whose second header has these fields."""
    headers = tarfile.TarInfo("first"), tarfile.TarInfo("second")
    for field, value in fields.items():
        setattr(headers[1], field, value)
    return b"".join(header.tobuf(tarfile.GNU_FORMAT) for header in headers) + bytes(1024)


def framed(header, data=b""):
    text = header if isinstance(header, bytes) else json.dumps(header).encode()
    return struct.pack("<Q", len(text)) + text + data


def entry(dtype="F32", shape=(2, 3), end=24):
    return {"dtype": dtype, "shape": shape, "data_offsets": [0, end]}


def format_1(tree, version=1):
    document = {"format": version, "tree": tree, "crc32": {"x": zlib.crc32(SIX)}}
    return framed({"__metadata__": {"numtensor": json.dumps(document)}, "x": entry()}, SIX)


def record(**fields):
    return format_1({"Tensor": {"data": "x", **fields}})


def test_tensors_of_torch_save():
    weight = call("torch._utils._rebuild_parameter_with_state", tensor(), True, {}, {"note": "mine"})
    found = load(zipped({"weight": weight, 3: tensor(1, (2, 2), (1, 3)), "size": call("torch.Size", (2,))}))
    assert type(found["weight"]) is torch.nn.Parameter and found["weight"].requires_grad
    assert (found["weight"].note, found["size"], found[3].tolist()) == ("mine", (2,), [[1, 4], [2, 5]])
    found[3].zero_()
    assert found["weight"].tolist() == [[0, 0, 0], [3, 0, 0]]


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (zipped(tensor(0, (2,), (1,), kind="Half", count=2), b"\x00\x3e\x00\xc0"), [1.5, -2]),
        (zipped(tensor(0, (2,), (1,), kind="BFloat16", count=2), b"\xc0\x3f\x00\xc0"), [1.5, -2]),
        (zipped(tensor(0, (2,), (1,), kind="BFloat16", count=2), b"\x3f\xc0\xc0\x00", byteorder="big"), [1.5, -2]),
        (zipped(tensor(4, (2,), (1,)), np.arange(6, dtype=">f4").tobytes(), byteorder="big"), [4, 5]),
        (zipped(tensor(4, (2,), (0,)), compression=zipfile.ZIP_DEFLATED), [4, 4]),
        (zipped(tensor(99, (0,), (2**50,))), []),
        (framed({"x": entry("BF16", [2], 4)}, b"\xc0\x3f\x00\xc0"), [1.5, -2]),
    ],
    ids=range(7),
)
def test_widths_and_byte_orders(content, expected):
    found = load(content)
    found = found["x"] if isinstance(found, dict) else found
    assert found.is_floating_point() and found.tolist() == expected


def test_any_byte_is_a_proper_bool():
    assert load(framed({"x": entry("BOOL", [3], 3)}, b"\x00\x02\xff"))["x"].numpy().tobytes() == b"\x00\x01\x01"


def test_tensors_saved_on_a_device_that_is_missing():
    for content in (zipped(tensor(device="mps:0")), record(device="cuda:7")):
        with pytest.raises(CheckpointError, match="map_location='cpu'"):
            load(content)
        for where in ("cpu", {"mps:0": "cpu", "cuda:7": "cpu"}, lambda memory, _: memory):
            assert load(content, map_location=where).sum().item() == 15


def test_no_code_is_run(tmp_path):
    target = str(tmp_path / "made")
    for hostile in (
        call("os.mkdir", target),
        Code(code("os") + code("mkdir") + b"\x93" + code((target,)) + b"R"),
        Code(b"(" + code(target) + b"ios\nmkdir\n"),
        call("torch._tensor._rebuild_from_type_v2", name("os.mkdir"), name("torch.Tensor"), (target,), {}),
        call("collections.defaultdict", name("os.mkdir")),
    ):
        for content in (zipped(hostile), b"\x80\x02" + hostile + b"."):
            with pytest.raises(CheckpointError, match=r"os\.mkdir.*allow-list|instruction INST|plain pickle"):
                load(content, weights_only=False)
    assert list(tmp_path.iterdir()) == []


DOUBLING = Code(b")" + b"q\x00h\x00\x86" * 200)  # a tuple with 2 ** 200 leaves
LONG_LIST = code(list(range(2000))) + b"q\x01"
BAD_FILES = {
    "empty": (b"", "empty"),
    "text": (b"epoch,loss\n1,0.5\n", "neither safetensors nor a zip"),
    "lfs": (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS"),
    "html": (b"<!DOCTYPE html><html>", "error page"),
    "old torch": (pickle.dumps(0x1950A86A20F9469CFC6C, 2), "truncated"),
    "npy": (b"\x93NUMPY\x01\x00v\x00{'descr'", "numpy.load"),
    "other zip": (zipped(0, **{"data.pkl": None}), "without data.pkl"),
    "torchscript": (zipped(0, **{"constants.pkl": b""}), "TorchScript"),
    "huge header": (struct.pack("<Q", 2**39) + b"{}", "100 MB"),
    "no json": (framed(b"{]"), "header is damaged"),
    "deep json": (framed(b'{"a":' + b"[" * 100_000), "header is damaged"),
    "entry of the wrong size": (framed({"x": entry(shape=[2**40, 2**40])}, SIX), "damaged"),
    "entries that overlap": (framed({"x": entry(), "y": entry()}, SIX), "damaged"),
    "trailing bytes": (framed({"x": entry()}, SIX + b"more"), "damaged"),
    "float8": (framed({"x": entry("F8_E4M3", [24])}, SIX), "'x' has dtype F8_E4M3"),
    "uint32": (framed({"x": entry("U32")}, SIX), "'x' has dtype uint32"),
    "later format": (format_1(None, 2), "format 2.*upgrade"),
    "zeroed tail": (record()[:-8] + bytes(8), "checksum"),
    "unknown tag": (format_1({"eval": "1"}), "unknown kind 'eval'"),
    "deep tree": (format_1(json.loads("[" * 200 + "]" * 200)), "nest over 100"),
    "missing entry": (record(data="y"), "header is damaged"),
    "forward reference": (format_1({"same": 0}), "header is damaged"),
    "view past the end": (record(view=[1, [2, 3], [3, 1]]), "outside its storage"),
    "view with a negative stride": (record(view=[0, [2], [-1]]), "stride"),
    "order with a repeat": (record(order=[0, 0]), "header is damaged"),
    "internal attribute": (record(attributes=[["_address", 8]]), "internal attribute _address"),
    "class attribute": (format_1({"Namespace": [["__class__", 0]]}), "internal attribute __class__"),
    "offset past the end": (zipped(tensor(offset=1)), "outside its storage"),
    "negative offset": (zipped(tensor(offset=-1)), "offset"),
    "stride past the end": (zipped(tensor(strides=(2**40, 1))), "outside its storage"),
    "stride that wraps": (zipped(tensor(strides=(2**62, 1))), "stride"),
    "negative stride": (zipped(tensor(5, strides=(-3, -1))), "stride"),
    "too few strides": (zipped(tensor(shape=(2, 300), strides=(1,))), r"strides \[1\]"),
    "shape that overflows": (zipped(tensor(0, (2**40, 2**40), (0, 0))), "overflows"),
    "too many dims": (zipped(tensor(0, (1,) * 65, (1,) * 65)), "at most 64"),
    "storage too short": (zipped(tensor(count=2**40)), "6 elements in place of"),
    "storage with half an element": (zipped(tensor(), SIX[:-1]), "damaged"),
    "storage missing": (zipped(tensor(key="../0")), "is missing"),
    "storage of two dtypes": (zipped((tensor(), tensor(kind="Double"))), "two dtypes"),
    "quantised": (zipped(tensor(kind="QInt8")), "dtype QInt8"),
    "integers with a gradient": (zipped(tensor(kind="Int", requires_grad=True)), "int32 requires a gradient"),
    "bare storage": (zipped({"a": (storage(),)}), "bare storage"),
    "bare class": (zipped(name("collections.OrderedDict")), "bare collections.OrderedDict"),
    "module": (zipped(call("torch.nn.modules.linear.Linear")), "Linear.*state_dict"),
    "tensor constructor": (zipped(call("torch.Tensor", 2**40)), "calls torch.Tensor"),
    "state of a tensor": (zipped(Code(tensor() + code((None, {"_address": 8})) + b"b")), "state of a Tensor"),
    "state of a builder": (zipped(Code(name("torch.Size") + code({"build": 0}) + b"b")), "state of a Builder"),
    "parameter's internals": (
        zipped(call("torch._utils._rebuild_parameter_with_state", tensor(), False, {}, {"_grad": 1})),
        "internal attribute _grad",
    ),
    "item of a tensor": (zipped(Code(tensor() + code(0) + code(1) + b"s")), "of type Tensor"),
    "object array": (zipped(np.array([np.array([None]), None], object)), "dtype O8"),
    "chain of defaultdicts": (
        zipped(Code((call("collections.defaultdict") + code(0)) * 300 + b"N" + b"s" * 300)),
        "hold another directly",
    ),
    "chain of deques that grows downwards": (
        zipped(Code(call("collections.deque") + b"q\x00" + (call("collections.deque") + b"q\x01ah\x01") * 300)),
        "hold another directly",
    ),
    "untyped view past the end": (
        zipped(call("torch._utils._rebuild_tensor_v3", storage(), 0, (4,), (1,), False, {}, name("torch.float64"))),
        "outside its storage",
    ),
    "attributes of a class": (
        zipped(call("numtensor.serialization.set_attributes", name("torch.Size"), {"build": 0})),
        "attributes of a Builder",
    ),
    "one long number many times": (
        zipped((Code(code(3**9000) + b"q\x01"), *[call("fractions.Fraction", Code(b"h\x01"), 7)] * 1000)),
        "far more data than it holds",
    ),
    "tar in a circle": (tar_with(size=-512), "tar file"),
    "tar with a giant name": (tar_with(size=1 << 45, type=tarfile.GNUTYPE_LONGNAME), "damaged"),
    "records": (zipped(np.zeros(1, "i4,f4")), "dtype V8"),
    "no character": (format_1({"typed_ndarray": ["<U6", [1], "x"]}), "no character"),
    "unknown zone": (format_1({"ZoneInfo": ["../../etc/passwd"]}), "time zone"),
    "giant bytearray": (format_1({"bytearray": [2**40]}), "of type int"),
    "fraction from a power": (zipped(call("fractions.Fraction", "1e999999999")), "damaged"),
    "bad decimal": (format_1({"Decimal": ["x"]}), "damaged"),
    "hour 99": (zipped(call("datetime.time", b"c" + bytes(5))), "hour must be"),
    "chain of deques": (zipped(Code(call("collections.deque") * 301 + b"a" * 300)), "hold another directly"),
    "bare class in a deque": (zipped(call("collections.deque", (name("torch.Size"),))), "bare torch.Size"),
    "getattr": (zipped(call("builtins.getattr", name("torch.Size"), "build")), "getattr"),
    "enum that is a function": (format_1({"Enum": ["os", "getpid", "a"]}), "import or define the enum"),
    "field with code": (format_1({"namedtuple": ["a", "b", [["x=print()", 1]]]}), "bad name"),
    "codec": (zipped(call("_codecs.encode", "a", "idna")), "codec"),
    "giant bytes": (zipped(call("builtins.bytes", 2**40)), "damaged"),
    "giant string": (zipped(Code(b"\x8d" + struct.pack("<Q", 2**50))), "damaged"),
    "key with shared parts": (zipped({DOUBLING: 0}), "key has more than"),
    "deep key": (zipped({Code(b")" + b"\x85" * 200_000): 0}), "key has more than"),
    "shape with shared parts": (zipped(tensor(shape=DOUBLING)), "shape"),
    "one list many times": (
        zipped((Code(LONG_LIST), *[call("builtins.set", Code(b"h\x01"))] * 1000)),
        "far more data than it holds",
    ),
    "zip bomb": (zipped(tensor(), bytes(20_000_000), zipfile.ZIP_DEFLATED), "unpack to over"),
    "flipped bit": (zipped(tensor()).replace(SIX, SIX[:-1] + b"\x41"), "CRC"),
}


@pytest.mark.parametrize("case", BAD_FILES)
def test_the_error_names_the_file_and_the_cause(case, tmp_path):
    content, cause = BAD_FILES[case]
    (tmp_path / "model.pt").write_bytes(content)
    with pytest.raises(CheckpointError, match=f"model.pt: .*{cause}") as caught:
        torch.load(tmp_path / "model.pt")
    assert isinstance(caught.value, RuntimeError) and isinstance(caught.value, pickle.UnpicklingError)


def test_a_far_memo_index_takes_no_memory():
    assert load(zipped(Code(b"K\x07r\xff\xff\xff\x7f"))) == 7


@pytest.mark.parametrize("content", [record(), framed({"x": entry()}, SIX), zipped(RICH)], ids=range(3))
def test_every_truncation(content):
    load(content)
    for length in range(1, len(content)):
        with pytest.raises(CheckpointError, match="truncated"):
            load(content[:length])


@pytest.mark.filterwarnings("ignore:invalid escape sequence")
@pytest.mark.parametrize("layer", ["pickle", "zip", "tree"])
def test_random_damage_loads_or_raises_the_one_error(layer):
    rng, grid = random.Random(0), torch.arange(6.0).view(2, 3)
    value = {(1,): [grid.T, grid[1], grid, grid], 2: {b"a", torch.device("cpu")}, 3: np.ones(2)}
    original = {"pickle": code(RICH), "zip": zipped(RICH), "tree": saved(value, ".safetensors")}[layer]
    refused = 0
    for _ in range(1500):
        damaged = bytearray(original)
        for _ in range(rng.randint(1, 2)):
            damaged[rng.randrange(len(damaged))] = rng.choice([rng.randrange(256), rng.choice(original)])
        try:
            repr(load(zipped(Code(damaged)) if layer == "pickle" else damaged))
        except CheckpointError:
            refused += 1
    assert refused > 500

"""What only the zip format holds, or holds in a way of its own: mixed views, the program's classes, whole models."""

import collections
import dataclasses
import enum
import functools
import io
import random
import threading
import zipfile

import numpy as np
import pytest

import numtensor as torch
from numtensor import nn, serialization
from numtensor.serialization import CheckpointError, instructions, zip_container
from tests.support.checkpoints.in_memory import load, reloaded, saved
from tests.support.checkpoints.pickles import Code, call, name
from tests.support.checkpoints.zip_format import zipped


def test_views_of_any_dtypes_keep_their_values_and_what_they_share():
    rng = random.Random(0)

    def view(memory):
        typed = memory.view(rng.choice([torch.uint8, torch.int16, torch.int64, torch.complex64, torch.complex128]))
        start = rng.randrange(len(typed))
        return typed[start : rng.randrange(start, len(typed)) + 1 : rng.choice([1, 1, 2, 3])]

    for _ in range(200):
        memory = torch.from_numpy(np.arange(64, dtype=np.uint8))
        views = [view(memory) for _ in range(rng.randint(2, 4))]
        arrays, loaded = [x.numpy() for x in views], [x.numpy() for x in reloaded(views)]
        for a, b in zip(arrays, loaded, strict=True):
            np.testing.assert_array_equal(a, b, strict=True)
            assert [np.shares_memory(a, x) for x in arrays] == [np.shares_memory(b, x) for x in loaded]


def test_two_checkpoints_in_one_file_are_not_taken_for_the_last():
    file = io.BytesIO()
    torch.save("first", file)
    torch.save("second", file)
    with pytest.raises(CheckpointError, match="several checkpoints"):
        torch.load(io.BytesIO(file.getvalue()))


@pytest.mark.parametrize("value", [collections.defaultdict(list, a=[1]), collections.deque([1]), bytearray(b"a")])
def test_a_changeable_value_that_occurs_twice_loads_as_one(value):
    first, second = reloaded([value, value])
    assert first is second and first == value


def test_an_ordered_dict_keeps_its_attributes():
    weights = nn.BatchNorm1d(1).state_dict()
    weights.epoch = 3
    assert vars(reloaded(weights)) == vars(weights)


def test_a_write_to_a_loaded_complex_tensor_reaches_its_parts():
    z = torch.tensor([1 + 2j, 3 + 4j])
    whole, real, imaginary = reloaded([z, z.real, z.imag])
    whole[0] = 5 + 6j
    assert (real.tolist(), imaginary.tolist()) == ([5, 3], [6, 4])


def test_complex_tensors_that_lie_half_an_element_apart():
    line = np.arange(6.0)
    values = [torch.from_numpy(line[start : start + 4].view(complex)) for start in (0, 1)]
    for suffix in ".pt", ".safetensors":
        assert [x.tolist() for x in reloaded(values, suffix)] == [x.tolist() for x in values]


def test_zip64_and_the_alignment_of_members(monkeypatch):
    monkeypatch.setattr(zip_container, "MAX_32_BITS", 100)
    content = saved([torch.arange(3), torch.arange(100)])
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        assert archive.testzip() is None and archive.infolist()[-1].extract_version == 45
    assert content.index(np.arange(100).tobytes()) % 64 == 0
    assert load(content)[1].tolist() == list(range(100))


def test_a_mapped_file_is_read_on_use_and_never_written(tmp_path):
    path = tmp_path / "run.pt"
    torch.save([torch.full((10_000,), 7), torch.empty(0), torch.tensor([True])], path)
    content = path.read_bytes()
    mapped = torch.load(path, mmap=True)[0]
    with open(path, "r+b") as file:
        file.seek(content.index(np.full(10_000, 7).tobytes()) + 8 * 9_000)
        file.write(b"\x08")
    assert mapped[9_000].item() == 8
    content = path.read_bytes()
    mapped.zero_()
    assert path.read_bytes() == content


def test_tensors_without_values():
    value = [nn.Parameter(torch.empty(2, 3, device="meta").T), nn.Buffer(torch.empty(1, device="meta"))]
    assert [(type(x), x.is_meta, x.stride()) for x in reloaded(value)] == [(type(x), True, x.stride()) for x in value]
    assert reloaded(torch.ones(2), map_location="meta").is_meta


def test_tensors_among_their_own_attributes():
    first, second = nn.Parameter(torch.ones(1)), nn.Buffer(torch.zeros(1), persistent=False)
    both = [first, second]
    first.partner, second.partner, first.group = second, first, both
    found = reloaded(both)
    assert found[0].partner is found[1] and found[1].partner is found[0] and found[0].group is found
    assert (type(found[1]), found[1].persistent) == (nn.Buffer, False)


Pair = collections.namedtuple("Pair", "shared number")
Größe = enum.Enum("Größe", {"klein": [1], "groß": 2.5})


class Outer:
    Inner = enum.Enum("Inner", "a", qualname="Outer.Inner")


@dataclasses.dataclass
class Stateful:
    number: int

    def __setstate__(self, state):
        raise AssertionError("a plain load runs no code of the class")


def test_values_that_strain_the_bounds_on_pickles(monkeypatch):
    monkeypatch.setattr(instructions, "MAX_ENCODED_BYTES", 10)
    shared = list(range(5000))
    tables = [collections.defaultdict(None, a=collections.deque([collections.deque()])) for _ in range(300)]
    twins = [collections.namedtuple("Twin", fields)(1) for fields in ("a", "b")]
    value = [
        {tuple(range(1000)): 1, 7**9000: 2},
        [Pair(shared, n) for n in range(500)],
        tables,
        twins,
        bytes(range(256)),
    ]
    value += [list(Größe), Outer.Inner.a, Stateful(1), "\ud800"]
    found = reloaded(value)
    assert found == value and [twin._fields for twin in found[3]] == [("a",), ("b",)]


class Vocabulary:
    def __init__(self, words):
        self.words, self.counts, self.me = words, torch.ones(len(words)), self


class Settings(dict):
    __slots__ = ("source",)


class Locked:
    def __getstate__(self):
        return 3

    def __setstate__(self, state):
        self.number, self.lock = state, threading.Lock()


class Tagged(torch.Tensor):
    pass


def test_safe_globals_admit_the_programs_classes():
    settings = Settings(rate=functools.partial(max, 1))
    settings.source = "file"
    content = saved([Vocabulary(["a"]), settings, Locked(), Tagged([1.0, 2.0])])
    with pytest.raises(CheckpointError, match=r"Vocabulary, .*Settings, .*Locked, .*Tagged, which are.*safe_globals"):
        load(content, weights_only=True)
    with serialization.safe_globals([Vocabulary, Settings, Locked, Tagged, functools.partial, max]):
        vocabulary, settings, locked, tagged = load(content)
    assert (vocabulary.words, vocabulary.counts.tolist(), vocabulary.me) == (["a"], [1], vocabulary)
    assert (type(settings), settings["rate"](0), settings.source, locked.number) == (Settings, 1, "file", 3)
    assert (type(tagged), tagged.tolist()) == (Tagged, [1, 2])
    with pytest.raises(CheckpointError, match="Vocabulary"):
        load(content, weights_only=False)


def test_the_list_of_safe_globals():
    renamed = (Vocabulary, "old.Words")
    try:
        serialization.add_safe_globals([Locked, renamed])
        with serialization.safe_globals([Locked, Settings]):
            assert serialization.get_safe_globals() == [Locked, renamed, Settings]
        assert serialization.get_safe_globals() == [Locked, renamed]
        assert load(zipped(call("old.Words", ("a", "b")))).words == ("a", "b")
        for wrong in Locked, ["Locked"]:
            with pytest.raises(TypeError, match="safe globals are"):
                serialization.add_safe_globals(wrong)
    finally:
        serialization.clear_safe_globals()
    assert serialization.get_safe_globals() == []


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(2, 2), nn.BatchNorm1d(2), nn.ReLU())
        self.head, self.activation, self.last = nn.Linear(2, 2), nn.functional.relu, torch.tanh
        self.head.weight = self.body[0].weight

    def forward(self, x):
        return self.last(self.head(self.activation(self.body[0](x))))


def test_a_whole_model():
    model, x = Net().eval(), torch.ones(1, 2)
    content = saved(model)
    with pytest.raises(CheckpointError, match=r"Net.*weights_only=False"):
        load(content)
    with serialization.safe_globals([*{type(each) for each in model.modules()}, nn.functional.relu, torch.tanh]):
        admitted = load(content)
    for found in admitted, load(content, weights_only=False):
        assert (found(x).tolist(), repr(found), found.training) == (model(x).tolist(), repr(model), False)
        assert found.head.weight is found.body[0].weight
    with pytest.raises(TypeError, match="state_dict"):
        saved(model, ".safetensors")


@pytest.mark.parametrize(
    "hostile",
    [
        call(f"{__name__}.Net"),
        call("numtensor.ones", 2**40),
        name("numtensor.save"),
        Code(name(f"{__name__}.Net") + b"}b"),
        Code(name(f"{__name__}.Tagged") + b")\x81"),
        Code(name("numtensor.base.layout.Layout") + b")\x81"),
    ],
    ids=range(6),
)
def test_a_file_that_may_hold_a_model_can_call_nothing(hostile):
    with pytest.raises(CheckpointError):
        load(zipped(hostile), weights_only=False)

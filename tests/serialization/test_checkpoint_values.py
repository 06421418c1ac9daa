"""Values other than tensors, through `save` and through a pickle as `torch.save` writes it."""

import argparse
import collections
import dataclasses
import datetime as dt
import enum
import pathlib
import pickle
import sys
import types
import uuid
import zoneinfo
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pytest

import numtensor as torch
from numtensor.serialization import CheckpointError
from tests.support.checkpoints.in_memory import SUFFIXES, load, reloaded, saved
from tests.support.checkpoints.pickles import Code, call
from tests.support.checkpoints.zip_format import zipped

Mode = enum.Enum("Mode", "train test")
Level = enum.IntEnum("Level", "low high")
Scores = collections.namedtuple("Scores", "loss accuracy")
both_formats = pytest.mark.parametrize("suffix", SUFFIXES)
ZONES = [zoneinfo.ZoneInfo(key) for key in sorted(zoneinfo.available_timezones())[:1]]
VALUES = [
    argparse.Namespace(out=pathlib.Path("runs/é"), modes=[Mode.test, Level.high]),
    argparse.Namespace(),
    {pathlib.PurePosixPath("/a"): pathlib.PureWindowsPath("C:/b")},
    [dt.date(2020, 2, 29), dt.time(23, 59, 58, 999_999), dt.timedelta(-1, 2, 3), dt.datetime(1, 12, 3, 4, 5, 6, 7)],
    [dt.datetime(2020, 1, 2, tzinfo=zone) for zone in (dt.UTC, dt.timezone(dt.timedelta(hours=-3), "BRT"), *ZONES)],
    [1 - 2.5j, range(1, 9, 2), slice(None, -1), ..., bytearray(b"\xff"), bytearray()],
    [Decimal("0.10"), Fraction(1, 3), uuid.UUID(int=2**127)],
    [collections.deque([1, [2]], 5), collections.deque(), Scores(0.5, Scores(1, 2))],
    [np.str_("cat"), np.str_(""), np.bytes_(b"\xff"), np.complex64(1j), np.datetime64("2020-01-02"), np.dtype("f4")],
    [np.array([["a", "bé"], ["", "😀"]]).T, np.array([b"a"]), np.array([], "U3"), np.array([1, 2], "m8[5ms]")],
    [np.array([["a", 1], [2.5, b"b"]], object).T, np.arange(24).reshape(2, 3, 4).transpose(1, 0, 2)],
    [np.array([None, pathlib.Path("a"), np.float32(1)], object), np.array([np.ones(1), None], object)],
    [np.float32, np.bool_, collections.deque([collections.deque([1])])],
    [collections.defaultdict(factory) for factory in (str, collections.Counter, collections.deque)],
]


@pytest.mark.parametrize("value", VALUES, ids=range(len(VALUES)))
@pytest.mark.parametrize("protocol", [*SUFFIXES, 2, 3, 4, 5])
def test_it_comes_back(value, protocol):
    found = (
        reloaded(value, protocol) if protocol in SUFFIXES else load(zipped(Code(pickle.dumps(value, protocol)[2:-1])))
    )
    assert repr(found) == repr(value)
    np.testing.assert_equal(found, value)


def test_files_with_these_values_stay_readable(monkeypatch):
    """The fixture was saved from VALUES, less the row with this system's time zones, and is never written again."""
    monkeypatch.setitem(sys.modules, "test_checkpoint_values", sys.modules[__name__])  # where it says its enums are
    found = torch.load(pathlib.Path(__file__).with_name("fixtures") / "format_1_values.safetensors")
    assert repr(found) == repr(VALUES[:4] + VALUES[5:11])


def test_the_second_of_two_equal_times_stays_the_second():
    times = [dt.datetime(2020, 10, 25, 2, fold=1), dt.time(2, fold=1)]
    assert repr(reloaded(times)) == repr(load(zipped(Code(pickle.dumps(times, 4)[2:-1])))) == repr(times)


def test_the_values_of_the_libraries():
    assert load(zipped(call("torch.torch_version.TorchVersion", "2.13.0"))) == "2.13.0"
    best, memory_format = reloaded([torch.tensor([1.0, 3.0]).max(0), torch.channels_last])
    assert (best.values.item(), best.indices.item(), memory_format) == (3, 1, torch.channels_last)
    assert reloaded(np.array(["é"], ">U1")).tolist() == ["é"]


@both_formats
def test_a_class_that_the_program_lacks_is_never_imported(suffix, monkeypatch):
    scores, mode, pickled = saved(Scores(1, 2), suffix), saved(Mode.test, suffix), zipped(Mode.test)
    assert type(load(scores)) is Scores and load(mode) is Mode.test
    monkeypatch.delitem(sys.modules, __name__)
    assert (type(load(scores)) is Scores, load(scores).accuracy) == (False, 2)
    for content in mode, pickled:
        with pytest.raises(CheckpointError, match=r"Mode.*import"):
            load(content)
    assert __name__ not in sys.modules


@dataclasses.dataclass(frozen=True, slots=True)
class Rates:
    first: float
    _decay: float = 0.5


@dataclasses.dataclass
class Config:
    out: pathlib.Path
    rates: Rates

    def __post_init__(self):
        self.out /= "run"
        self.log = self.out / "log"


@both_formats
def test_a_dataclass_comes_back_without_its_code_being_run(suffix):
    config = Config(pathlib.Path("runs"), Rates(0.1, 0.9))
    found = reloaded(config, suffix)
    assert (found, found.log) == (config, pathlib.Path("runs/run/log"))


@both_formats
def test_a_dataclass_opens_without_its_class(suffix, monkeypatch):
    content = saved(Rates(0.1), suffix)
    with_a_finalizer = dataclasses.make_dataclass("Rates", ["first"], namespace={"__del__": lambda self: None})
    with_other_slots = dataclasses.make_dataclass("Rates", ["first"], slots=True)
    for replacement in None, Zone, with_a_finalizer, with_other_slots:
        monkeypatch.setitem(globals(), "Rates", replacement)
        assert load(content) == types.SimpleNamespace(first=0.1, _decay=0.5)


class Zone(dt.tzinfo):
    pass


@pytest.mark.parametrize(
    "value",
    [
        dt.time(tzinfo=Zone()),
        slice("a"),
        enum.Enum("Local", "a").a,
        np.zeros(1, "i4,f4"),
        np.array([[], None], object),
    ],
    ids=range(5),
)
@both_formats
def test_what_would_not_load_is_not_saved(value, suffix):
    with pytest.raises(TypeError, match=r"obj\[0\] is a"):
        saved([value], suffix)

"""What the last release pickled loads, and then behaves as it did there."""

import io
import lzma
import pickle
import subprocess
import sys
from collections import namedtuple
from pathlib import Path
from pkgutil import resolve_name

import pytest

import numtensor
from tests.support.pickled_objects import plain, used

STORED = pickle.loads(lzma.decompress(Path(__file__).with_name("pickles_4b3927b.xz").read_bytes()))


@pytest.mark.parametrize("case", STORED["objects"])
def test_an_object_works_as_it_did(case):
    content, expected = STORED["objects"][case]
    expected = [pytest.approx(each, rel=1e-4, abs=1e-6) if type(each) is float else each for each in expected]
    assert plain(used(case, pickle.loads(content))) == expected


def test_each_function_and_class_is_the_one_that_has_its_public_name():
    wrong = []
    for path, content in STORED["names"].items():
        loaded, current = pickle.loads(content), resolve_name(path)
        # `numtensor.seed` is a method of the default generator, and a pickle holds a copy of that.
        if getattr(loaded, "__func__", loaded) is not getattr(current, "__func__", current):
            wrong.append(path)
    assert not wrong


def test_a_program_need_not_import_numtensor_first():
    code = "import pickle, sys; print(pickle.load(sys.stdin.buffer)[-1])"
    done = subprocess.run([sys.executable, "-c", code], input=STORED["objects"]["tensors"][0], capture_output=True)
    assert done.stdout.strip() == b"tensor(3)", done.stderr


def test_loading_adds_no_name_to_the_package():
    before = set(vars(numtensor))
    for content in STORED["names"].values():
        pickle.loads(content)
    assert not {"ops", "compiler", "layout", "dtypes"} & (set(vars(numtensor)) - before)


@pytest.mark.parametrize(("module", "name"), [("reductions", "ValuesAndIndices"), ("solvers", "SignAndLog")])
def test_a_checkpoint_finds_a_named_tuple_by_its_old_module(module, name):
    current = getattr(numtensor.return_types, name)
    old = namedtuple(name, current._fields, module=f"numtensor.ops.{module}")
    file = io.BytesIO()
    numtensor.save(old(1, 2), file)
    loaded = numtensor.load(io.BytesIO(file.getvalue()))
    assert type(loaded) is current and loaded == (1, 2)


def test_a_walk_over_all_modules_imports_nothing():
    code = """
import sys, numtensor
for name in ["unknown", "load", "nn"]:
    for module in sys.modules.values():  # it raises if the dict grows
        if module is not numtensor:
            getattr(module, name, None)
"""
    subprocess.run([sys.executable, "-c", code], check=True)

"""Ops, layers and planners load on first use, and no program can tell."""

import ast
import os
from pathlib import Path

import pytest

from tests.support import first_uses
from tests.support.processes import python

AT_IMPORT = Path(__file__).with_name("loaded_at_import.txt")
# The stand-ins for modules that old pickles name have no file.
LOADED = "print(*[name for name, module in list(sys.modules.items()) if hasattr(module, '__file__')])"


def loaded_by(script):
    return {name.removeprefix("numtensor.") for name in python(f"import sys, numtensor\n{script}\n{LOADED}").split()}


def test_import_loads_only_the_recorded_modules():
    """Each costs every program a third of a millisecond."""
    ours = {name for name in python(f"import sys, numtensor\n{LOADED}").split() if name.startswith("numtensor.")}
    added = {name.removeprefix("numtensor.") for name in ours} - set(AT_IMPORT.read_text(encoding="utf-8").split())
    assert not added, f"Import these on first use or, if every program needs them, add them to {AT_IMPORT.name}."


def test_a_training_step_leaves_out_what_it_does_not_use():
    loaded = loaded_by("""
from numtensor import nn
model = nn.Sequential(nn.Linear(2, 2), nn.ReLU())
model(numtensor.ones(2, 2)).sum().backward()
numtensor.optim.Adam(model.parameters()).step()
""")
    assert {"nn.layers.linear", "optim.first_order", "history.engine"} <= loaded
    assert loaded.isdisjoint({
        "autograd.function", "compat", "compilation.compiled", "distributed", "kernels.cpu.conv", "nn.functional.grids",
        "nn.layers.recurrent", "nn.utils", "operations.einsum", "optim.lr_scheduler", "serialization", "utils",
    })  # fmt: skip


@pytest.fixture(scope="module")
def failures():
    if not hasattr(os, "fork"):
        pytest.skip("this system does not fork")
    return ast.literal_eval(python("from tests.support import first_uses; print(first_uses.run_all())"))


@pytest.mark.parametrize("name", first_uses.CHECKS)
def test_the_first_use_is_like_any_other(name, failures):
    assert not failures[name], failures[name]

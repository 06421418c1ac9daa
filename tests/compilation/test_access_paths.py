"""Access paths, and the guards that are generated from them."""

import operator
import types

import numpy as np
import pytest

import numtensor as torch
from numtensor.compilation.reads.paths import AccessPath, CallMethod, DictGet, Dot, GetAttr, PassTo, Subscript
from numtensor.core.observers import effect

ODD_TEXTS = ["x']; raise SystemExit; ['", "$", "a$b", 'a"\nb', "{0}", "class", "\ufb01", "len(", "\\"]


@pytest.mark.parametrize(
    ("step", "owner"),
    [
        (Dot("real"), 3),
        (GetAttr("a b"), types.SimpleNamespace(**{"a b": 1})),
        (Subscript(slice(1, None)), [1, 2, 3]),
        (DictGet("there"), {"there": 1}),
        (DictGet("absent"), {}),
        (CallMethod("count", (1,)), [1, 1]),
        (PassTo(operator.sub, (1,)), 5),
    ],
)
def test_the_source_of_a_step_gives_what_it_reads(step, owner):
    namespace = {"owner": owner}

    def spell(value):
        name = f"k{len(namespace)}"
        namespace[name] = value
        return name

    path = AccessPath(step)
    assert eval(path.source("owner", spell), namespace) == path.read(owner)


def test_paths_are_equal_only_if_they_read_the_same():
    keys = [1, True, "1", (1,), slice(1), np.array([1]), np.array([1])]
    assert len({AccessPath(Subscript(key)) for key in keys * 2}) == len(keys)


@pytest.mark.parametrize("text", ODD_TEXTS)
@pytest.mark.parametrize("kind", ["key", "attribute", "slot"])
def test_any_text_can_be_a_key_or_a_name(kind, text):
    class Plain:
        pass

    class Slotted:
        __slots__ = ("value",)

    setattr(Slotted, text, Slotted.value)
    holder = {"key": dict, "attribute": Plain, "slot": Slotted}[kind]()
    write = operator.setitem if kind == "key" else setattr
    read = (lambda: holder[text]) if kind == "key" else (lambda: getattr(holder, text))
    compiled = torch.compile(lambda x: x * read(), fullgraph=True)
    for value in (2.0, 2.0, 3.0, 3.0):
        write(holder, text, value)
        assert compiled(torch.ones(())).item() == value
    assert len(compiled._cases) == 2


def test_an_effect_that_the_tracer_does_not_know_is_not_replayed():
    unknown = effect(torch.Tensor.dim)
    with pytest.raises(RuntimeError, match="a replay cannot repeat its dim"):
        torch.compile(lambda x: x * unknown(x), fullgraph=True)(torch.ones(2))

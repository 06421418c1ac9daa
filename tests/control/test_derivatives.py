"""Values and derivatives against Python's `if` and loops: eagerly, under vmap, compiled, and in graphs."""

import itertools
import zlib

import pytest

import numtensor as torch
from numtensor.testing import assert_close
from tests.support.control_flow import (
    OURS,
    PROGRAMS,
    PYTHON,
    composed,
    for_each_sample,
    functionalized,
    grad,
    inputs,
    jvp,
    names,
    taped,
    value,
)

pytestmark = pytest.mark.usefixtures("fewer_kernels")
FIRST = [(value,), (grad,), (jvp,), (taped,), (functionalized, grad)]
SECOND = [*itertools.product((grad, jvp), repeat=2), (taped, taped)]
THIRD = [*itertools.product((grad, jvp), repeat=3)]


def eagerly(f, xs, w):
    return for_each_sample(f, xs, w)


def mapped(f, xs, w):
    return torch.vmap(f, (0, None))(xs, w)


def mapped_twice(f, xs, w):
    return torch.vmap(torch.vmap(f, (0, None)))(xs.reshape(2, 2, 3), w.expand(2, 3)).reshape(4, 3)


def replaying(f):
    return torch.compile(lambda *args: f(*args).detach(), fullgraph=True)


def compiled(f, xs, w):
    function = replaying(f)
    function(xs[-1], w)
    return for_each_sample(function, xs, w)


def compiled_and_mapped(f, xs, w):
    function = replaying(lambda xs, w: mapped(f, xs, w))
    function(xs[:1].repeat(4, 1), w)
    return function(xs, w)


def compiled_and_mapped_twice(f, xs, w):
    return replaying(lambda xs, w: mapped_twice(f, xs, w))(xs, w)


def in_a_graph(f, xs, w):
    return for_each_sample(torch.func.make_graph(f)(xs[0], w), xs, w)


WAYS = [eagerly, mapped, mapped_twice, compiled, compiled_and_mapped, compiled_and_mapped_twice, in_a_graph]


def sample_of(choices, all_nestings, *key):
    return choices if all_nestings else [choices[zlib.crc32(repr(key).encode()) % len(choices)]]


@pytest.mark.parametrize("way", WAYS, ids=names)
@pytest.mark.parametrize("program", PROGRAMS, ids=names)
def test_derivatives_to_third_order(program, way, all_nestings, traces):
    xs, w = inputs()
    is_dear = "nest" in program.__name__ or "twice" in way.__name__
    choices = FIRST + SECOND + THIRD if all_nestings or not is_dear else FIRST
    for derivatives in sample_of(choices, all_nestings, program.__name__, way.__name__):
        want = for_each_sample(composed(derivatives, program, PYTHON), xs, w)
        assert want.isfinite().all()
        traces.clear()
        got = way(composed(derivatives, program, OURS), xs, w)
        assert_close(got, want, msg=lambda text, derivatives=derivatives: f"{names(derivatives)}: {text}")
        assert len(traces) == ("compiled" in way.__name__)


def vmap_inside(f):
    return lambda xs, w: mapped(f, xs, w).sum(0) + xs


def vmap_of_a_graph_inside(f):
    xs, w = inputs()
    return vmap_inside(torch.func.make_graph(f)(xs[0], w))


@pytest.mark.parametrize("how", ["eager", "compiled", "of a graph", "of a compiled function"])
@pytest.mark.parametrize("program", PROGRAMS, ids=names)
def test_derivatives_of_a_vmap(program, how, all_nestings):
    """The weights that the samples share must get nothing from the samples that take another way."""
    xs, w = inputs()
    choices = [(grad,), (jvp,), (taped,), (taped, taped), (grad, grad), (jvp, grad)]
    if how == "of a compiled function":
        choices = [(taped,), (taped, taped)]
    for derivatives in sample_of(choices, all_nestings, program.__name__, how):
        plain = composed((), program, PYTHON)
        want = composed(derivatives, lambda _, xs, w, f=plain: for_each_sample(f, xs, w).sum(0) + xs, None)(xs, w)
        inner = (vmap_of_a_graph_inside if how == "of a graph" else vmap_inside)(composed((), program, OURS))
        if how == "of a compiled function":
            inner = torch.compile(inner, fullgraph=True)
        f = composed(derivatives, lambda _, xs, w, inner=inner: inner(xs, w), None)
        f = replaying(f) if how == "compiled" else f
        for _ in range(2):
            assert_close(f(xs, w), want, msg=lambda text, derivatives=derivatives: f"{names(derivatives)}: {text}")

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
    loop_with_a_singular_side,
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


def sample_of(cases, all_nestings, program):
    """By default one case for each program."""
    cases = list(cases)
    return cases if all_nestings else [cases[zlib.crc32(program.__name__.encode()) % len(cases)]]


@pytest.mark.parametrize(
    "ways",
    [(eagerly, mapped, mapped_twice), (compiled, in_a_graph), (compiled_and_mapped, compiled_and_mapped_twice)],
    ids=["eager", "traced", "traced vmap"],
)
@pytest.mark.parametrize("program", PROGRAMS, ids=names)
def test_derivatives_to_third_order(program, ways, all_nestings, traces):
    xs, w = inputs()
    is_dear = ways[0] is compiled_and_mapped or (ways[0] is compiled and "nest" in program.__name__)
    orders = FIRST if is_dear and not all_nestings else FIRST + SECOND + THIRD
    for derivatives, way in sample_of(itertools.product(orders, ways), all_nestings, program):
        want = for_each_sample(composed(derivatives, program, PYTHON), xs, w)
        assert want.isfinite().all()
        traces.clear()
        got = way(composed(derivatives, program, OURS), xs, w)
        assert_close(got, want, msg=f"{names(derivatives)}, {way.__name__}: {{}}".format)
        assert len(traces) == ("compiled" in way.__name__)


def over_a_batch(f, mapping=mapped):
    return lambda xs, w: mapping(f, xs, w).sum(0) + xs


def derived(derivatives, f):
    return composed(derivatives, lambda _, xs, w: f(xs, w), None)


@pytest.mark.parametrize("program", PROGRAMS, ids=names)
def test_derivatives_of_a_vmap(program, all_nestings):
    """The weights that the samples share must get nothing from the samples that take another way."""
    xs, w = inputs()
    f = composed((), program, OURS)
    ways = {
        "eager": lambda order: derived(order, over_a_batch(f)),
        "compiled": lambda order: replaying(derived(order, over_a_batch(f))),
        "of a graph": lambda order: derived(order, over_a_batch(torch.func.make_graph(f)(xs[0], w))),
        "of a compiled function": lambda order: derived(order, torch.compile(over_a_batch(f), fullgraph=True)),
    }
    orders = [(grad,), (jvp,), (taped,), *[(taped, taped), (grad, grad), (jvp, grad)] * all_nestings]
    for order, way in sample_of(itertools.product(orders, ways), all_nestings, program):
        want = derived(order, over_a_batch(composed((), program, PYTHON), for_each_sample))(xs, w)
        ours = ways[way](order)
        for _ in range(2):
            assert_close(ours(xs, w), want, msg=f"{names(order)}, {way}: {{}}".format)


def test_a_batch_keeps_an_infinite_slope_of_its_last_step_out_of_the_gradient():
    xs, w = inputs()
    ours, plain = (composed((grad,), loop_with_a_singular_side, ops) for ops in (OURS, PYTHON))
    assert_close(compiled_and_mapped(ours, xs, w), for_each_sample(plain, xs, w))

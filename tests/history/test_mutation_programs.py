"""Generated programs give one answer in NumPy, eagerly and under every transform. PROGRAMS=10000 runs more."""

import functools
import os
import re

import numpy as np
import pytest
from numpy.testing import assert_allclose

import numtensor as torch
from numtensor import func
from numtensor.core import reuse
from tests.support.mutation_programs import BUFFER, CAPTURED, NAMES, generate
from tests.support.nested_derivatives import nested_jet, nested_laplacian

PROGRAMS, GROUPS = int(os.environ.get("PROGRAMS", "300")), 10
START, DIRECTION = np.random.default_rng(0).uniform(-1, 1, (2, BUFFER))
CAPTURED_START = np.linspace(0.2, 0.9, 6).reshape(CAPTURED)


def under_vmap_of_one(f):
    def mapped(a, b):
        return [y[0] for y in torch.vmap(f)(a[None], b[None])]

    return mapped


# Each gives the results and the effects of the function itself.
WRAPPERS = {
    "eager": lambda f: f,
    "functionalize": func.functionalize,
    "without views": lambda f: func.functionalize(f, remove="mutations_and_views"),
    "jvp": lambda f: lambda a, b: func.jvp(f, (a, b), (torch.ones_like(a), torch.ones_like(b)))[0],
    "vjp": lambda f: lambda a, b: func.vjp(f, a, b)[0],
    "vmap": under_vmap_of_one,
}


@pytest.fixture(autouse=True)
def reusing_memory_in_half_of_the_groups(request, monkeypatch):
    """These tensors are so small that each write would copy its base."""
    if request.node.callspec.params["group"] % 4 < 2:
        monkeypatch.setattr(reuse, "MIN_BYTES", 0)
        monkeypatch.setattr(reuse, "MIN_PARTS", 1)


def expected(program, start):
    """The results, then the buffer of the inputs and the captured array, as one vector."""
    buffer, captured = start.copy(), CAPTURED_START.copy()
    results = program.on_arrays(*program.inputs(buffer), captured)
    return np.concatenate([np.ravel(each) for each in (*results, buffer, captured)])


def observed(program, *wrappers):
    def run(start):
        buffer, captured, body = start.clone(), torch.tensor(CAPTURED_START), program.on_tensors

        def f(a, b):
            return body(a, b, captured)

        for name in wrappers:
            f = WRAPPERS.get(name, name)(f)
        return torch.cat([each.reshape(-1) for each in (*f(*program.inputs(buffer)), buffer, captured)])

    return run


def weighted(y):
    weights = np.cos(np.arange(len(y)))
    return (y * (weights if isinstance(y, np.ndarray) else torch.tensor(weights))).sum()


def close(got, want, tolerance=1e-10):
    want = want.detach().numpy() if isinstance(want, torch.Tensor) else want
    assert_allclose(got.detach().numpy(), want, rtol=0, atol=tolerance * max(1, np.abs(want).max()))


def eager_derivatives(f):
    """The gradient, and its own gradient along DIRECTION; None where a saved tensor was overwritten."""
    x = torch.tensor(START, requires_grad=True)
    try:
        weighted(f(x)).backward()
        (g,) = torch.autograd.grad(weighted(f(x)), x, create_graph=True)
        along = (g * torch.tensor(DIRECTION)).sum() + 0 * x.sum()
        close(g, x.grad)
        return x.grad, torch.autograd.grad(along, x)[0]
    except RuntimeError as error:
        if "modified by an inplace operation" not in str(error):
            raise
    return None


def nesting(program):
    rng = np.random.default_rng(program.seed)
    names = [name for name in WRAPPERS if name != "vmap" or not program.writes_inputs_to_captured]
    return list(rng.choice(names, rng.integers(1, 4)))


def check_values(program):
    x, want = torch.tensor(START), expected(program, START)
    for wrappers in (["eager"], ["functionalize"], ["without views"], nesting(program)):
        close(observed(program, *wrappers)(x), want)
    rows = np.stack([START, DIRECTION, START[::-1]])
    want_rows = np.stack([expected(program, row) for row in rows])
    close(torch.vmap(observed(program, *nesting(program)), in_dims=1)(torch.tensor(rows.T)), want_rows)
    graph = func.make_graph(func.functionalize(observed(program), remove="mutations_and_views"))(x)
    assert not {step.name for step in graph.steps} & {"copy_", "slice", "window", "reshape", "permute", "expand"}
    close(graph(torch.tensor(DIRECTION)), want_rows[1])
    close(func.make_graph(observed(program))(x)(torch.tensor(DIRECTION)), want_rows[1])


def check_derivatives(program):
    """Returns whether eager backward ran."""
    x, v = torch.tensor(START), torch.tensor(DIRECTION)
    eps = 1e-3
    far_below, below, at, above, far_above = (expected(program, START + k * eps * DIRECTION) for k in range(-2, 3))
    slope = (8 * (above - below) - (far_above - far_below)) / (12 * eps)
    curve = weighted(16 * (above + below) - (far_above + far_below) - 30 * at) / (12 * eps**2)
    f = observed(program, *nesting(program))
    close(func.jvp(observed(program), (x,), (v,))[1], slope, 1e-6)
    close(func.jvp(f, (x,), (v,))[1], slope, 1e-6)
    gradient, product = func.jvp(func.grad(lambda x: weighted(f(x))), (x,), (v,))
    close(gradient @ v, weighted(slope), 1e-6)
    close(product @ v, curve, 1e-5 * max(1, np.abs(at).max()))
    close(torch.vmap(func.grad(lambda x: weighted(observed(program)(x))))(torch.stack([v, x]))[1], gradient)
    found = [eager_derivatives(observed(program)), eager_derivatives(f)]
    for first, second in filter(None, found):
        close(first, gradient)
        close(second, product)
    return found[0] is not None


# Like WRAPPERS, and too slow for each nesting.
HIGHER_ORDERS = {
    "jet": lambda f: lambda a, b: func.jet(f, (a, b), ([1, 1], [0, 0]))[0],
    "laplacian": lambda f: lambda a, b: func.laplacian(f, (0, 1), full_output=True)(a, b).value,
}


def check_higher_orders(program):
    """`jet` and `laplacian` give what nested `jvp`s do, also with detach and no_grad, and keep all writes."""
    x, v, f = torch.tensor(START), torch.tensor(DIRECTION), observed(program, *nesting(program)[:1])
    series = [v, v.flip(0), None]
    value, terms = func.jet(f, (x,), (series,))
    close(value, expected(program, START))
    close(torch.stack(terms), torch.stack(nested_jet(lambda x: [f(x)], [x], [series])[0]))
    close(func.laplacian(f)(x), nested_laplacian(lambda x: [f(x)], x)[0])
    for wrapper in HIGHER_ORDERS.values():
        close(observed(program, wrapper)(x), value)
        close(func.jvp(observed(program, wrapper), (x,), (v,))[1], func.jvp(observed(program, "jvp"), (x,), (v,))[1])


def check_cuts(program):
    """With detach and no_grad, transforms give the gradients that eager code gives."""
    x = torch.tensor(START)
    try:
        want = eager_derivatives(observed(program))
    except RuntimeError as error:
        assert "taken under no_grad" in str(error)
        return
    for wrappers in (["eager"], ["functionalize"], ["without views"]) if want else ():
        f = observed(program, *wrappers)
        close(func.grad(lambda x, f=f: weighted(f(x)))(x), want[0])
        if got := eager_derivatives(f):
            close(got[0], want[0])
            close(got[1], want[1])


def check_compiled(program):
    """A replay, on other values than were traced: with the writes inside, and with writes to its arguments."""
    x, v, want = torch.tensor(START), torch.tensor(DIRECTION), expected(program, DIRECTION)
    f, body = observed(program), program.on_tensors
    both = torch.compile(lambda x: (f(x), func.grad(lambda x: weighted(f(x)))(x)), fullgraph=True)
    both(x)
    close(both(v)[0], want)
    close(both(v)[1], func.grad(lambda x: weighted(f(x)))(v))
    compiled = torch.compile(body, fullgraph=True)
    for start in (x, v):
        buffer, captured = start.clone(), torch.tensor(CAPTURED_START)
        results = compiled(*program.inputs(buffer), captured)
    close(torch.cat([each.reshape(-1) for each in (*results, buffer, captured)]), want)
    assert len(both._cases) == len(compiled._cases) == 1


def check_aliases(program):
    """Results share memory as they do eagerly, also where each int that selects a view is batched."""

    def batched(index):
        return "[" + ", ".join(re.sub(r"^-?\d+$", r"zero + \g<0>", part) for part in index[1].split(", ")) + "]"

    source = re.sub(r"(?<=\w)\[([^][]*\.\.\.)\]", batched, program.source())

    def run(start, zero, wrappers):
        buffer, captured, names = start.clone(), torch.tensor(CAPTURED_START), NAMES | {"zero": zero}
        exec(source, names)
        f = functools.partial(names["f"], c=captured)
        for name in wrappers:
            f = WRAPPERS[name](f)
        results = (*f(*program.inputs(buffer)), buffer, captured)
        for each in results:
            each.data.mul_(1.5)
        return torch.cat([each.reshape(-1) for each in results])

    x, wrappers = torch.tensor(START), [name for name in nesting(program) if name not in ("vmap", "without views")]
    want = run(x, 0, ())
    close(run(x, 0, wrappers), want)
    close(torch.vmap(run, (0, 0, None))(x[None], torch.tensor([0]), wrappers)[0], want)


def each_program(group, check, cuts=False, count=PROGRAMS):
    results = []
    for seed in range(group, count, GROUPS):
        program = generate(seed, cuts)
        try:
            results.append(check(program))
        except Exception as error:
            error.add_note(f"seed {seed}, under {nesting(program)}:\n{program.source()}")
            raise
    return results


@pytest.mark.parametrize("group", range(GROUPS))
def test_values(group):
    each_program(group, check_values, cuts=group % 2)


@pytest.mark.parametrize("group", range(GROUPS))
def test_derivatives(group):
    eager_ran = each_program(group, check_derivatives)
    assert sum(eager_ran) > len(eager_ran) / 2


@pytest.mark.parametrize("group", range(GROUPS))
def test_derivatives_with_detach_and_no_grad(group):
    each_program(group, check_cuts, cuts=True)


@pytest.mark.parametrize("group", range(GROUPS))
def test_higher_orders(group, slow):
    each_program(group, check_higher_orders, cuts=group % 2, count=PROGRAMS if slow else PROGRAMS // 10)


@pytest.mark.parametrize("group", range(GROUPS))
def test_aliases(group):
    each_program(group, check_aliases, cuts=group % 2)


@pytest.mark.parametrize("group", range(GROUPS))
def test_compiled(group):
    each_program(group, check_compiled, cuts=group % 2, count=PROGRAMS // 15)  # each has kernels of its own to compile

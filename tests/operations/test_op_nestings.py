"""Each op under vmap, grad, jvp and functionalize, nested to depth three, against loops and eager autograd.

A transform here turns a function of tensors into another function of the same tensors, so any two compose.
"""

import itertools
import random

import pytest

import numtensor as torch
from numtensor import func
from tests.support.op_table import OPS, as_list, assert_matches
from tests.support.op_table.calculus import (
    fits_in_place,
    floats,
    gradients,
    in_place_on_a_copy,
    looped,
    tracked,
    weights,
)

NESTINGS = [
    each for depth in (1, 2, 3) for each in itertools.product(("vmap", "grad", "jvp", "functionalize"), repeat=depth)
]
DRAWS_PER_CASE = 2


def of_floats(function, tensors):
    """`function` of its float arguments alone, with its float results."""

    def partial(*values):
        supply = iter(values)
        return floats(function(*[next(supply) if x.dtype.has_gradients else x for x in tensors]))

    return partial


def loss(results, inputs):
    """It is curved, so that a linear op has higher derivatives to get wrong."""
    terms = [torch.view_as_real(y) if y.is_complex() else y for y in (*results, *(x * 0.5 for x in inputs))]
    return sum((y.double().sin() * weights(y, place)).sum() for place, y in enumerate(terms))


def tangents_of(tensors):
    return tuple(weights(x, place) for place, x in enumerate(floats(tensors)))


def transformed(name, function, in_dims):
    def gradient(*tensors):
        inputs = floats(tensors)
        return list(func.grad(lambda values: loss(of_floats(function, tensors)(*values), values))(inputs))

    def tangent(*tensors):
        def with_inputs(*values):
            return [*of_floats(function, tensors)(*values), *values]

        results, slopes = func.jvp(with_inputs, tuple(floats(tensors)), tangents_of(tensors))
        return [*results, *slopes]

    if name == "vmap":
        return lambda *tensors: as_list(torch.vmap(function, in_dims)(*two_samples(tensors, in_dims)))
    if name == "functionalize":
        return func.functionalize(function, remove="mutations_and_views" if in_dims[0] is None else "mutations")
    return {"grad": gradient, "jvp": tangent}[name]


def eager(name, function, in_dims):
    def gradient(*tensors):
        inputs = [x.clone() for x in floats(tensors)]
        total = loss(of_floats(function, tensors)(*inputs), inputs)
        return gradients(total, inputs, [torch.ones_like(total)], create_graph=True)

    def tangent(*tensors):
        """The backward pass is linear in its seeds, and its transpose gives the tangents."""
        inputs = [x.clone() for x in floats(tensors)]
        results = [*of_floats(function, tensors)(*inputs), *inputs]
        seeds = tracked([torch.zeros_like(y) for y in results])
        pulled = gradients(results, inputs, seeds, create_graph=True)
        return [*results, *gradients(pulled, seeds, tangents_of(tensors), create_graph=True)]

    if name == "vmap":
        return lambda *tensors: looped(function, two_samples(tensors, in_dims), in_dims, 2)
    return {"grad": gradient, "jvp": tangent, "functionalize": function}[name]


def two_samples(tensors, in_dims):
    """The second sample stays within the op's domain."""

    def other(x):
        return x * 0.96875 if x.dtype.has_gradients else x.flip(list(range(x.ndim)))

    return [x if dim is None else torch.stack([x, other(x)], dim) for x, dim in zip(tensors, in_dims)]


def check(case, nesting, rng):
    subject = in_place_on_a_copy(case) if fits_in_place(case) and rng.random() < 0.5 else case
    reference, places = case, [place for place, each in enumerate(case.operands) if each.is_batchable]
    batch_dims = (0,) if case.op.short_name == "view_as_complex" else (0, -1)  # it needs its last dim innermost
    for name in reversed(nesting):
        chosen = rng.sample(places, rng.randint(1, len(places))) if places else []
        in_dims = tuple(rng.choice(batch_dims) if place in chosen else None for place in range(len(case.operands)))
        subject, reference = transformed(name, subject, in_dims), eager(name, reference, in_dims)
    tensors = case.tensors()
    got, want = as_list(subject(*tensors)), as_list(reference(*tracked(tensors)))
    narrow = any(y.dtype.to_real() is torch.float32 for y in as_list(case(*tensors)))
    assert_matches(got, want, f"{' of '.join(nesting)} of {case}", tolerance=1e-4 if narrow else 1e-8)
    assert_matches(tensors, case.arrays(), f"the inputs of {case}", tolerance=0)


def applies(nesting, case):
    if "vmap" in nesting and not any(each.is_batchable for each in case.operands):
        return False
    has_floats = any((each.dtype or case.dtype).startswith(("float", "complex")) for each in case.operands)
    return (has_floats and case.is_smooth) or not {"grad", "jvp"} & set(nesting)


@pytest.mark.parametrize("op", [op for op in OPS if not op.is_factory], ids=str)
def test_nestings(op, all_nestings, all_dtypes):
    rng = random.Random(op.name)
    for case in op.wide_cases(all_dtypes):
        nestings = [each for each in NESTINGS if applies(each, case)]
        for nesting in nestings if all_nestings else rng.sample(nestings, DRAWS_PER_CASE):
            check(case, nesting, rng)

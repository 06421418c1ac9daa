"""Calls a compiled function, and checks that it replayed or that it agrees with the eager one."""

from numpy.testing import assert_allclose

import numtensor as torch
from numtensor.base import pytree

X = torch.tensor([[0.5, -1.0, 2.0], [1.5, 0.25, -0.75]])


def close(got, want):
    assert pytree.describe(got) == pytree.describe(want)
    for a, b in zip(pytree.leaves(got), pytree.leaves(want)):
        if isinstance(b, torch.Tensor):
            assert (a.shape, a.dtype, a.requires_grad) == (b.shape, b.dtype, b.requires_grad)
            assert_allclose(a.numpy(force=True), b.numpy(force=True), rtol=1e-5, atol=1e-6)
        else:
            assert a == b


def strict(f, **options):
    return torch.compile(f, fullgraph=True, **options)


def agrees(compiled, *args, **kwargs):
    for _ in range(2):
        close(compiled(*args, **kwargs), compiled.func(*args, **kwargs))


ONE = torch.ones(())


def replays(compiled, *args):
    """The result of a call that ran no Python code of the function."""
    compiled(*args)
    cases = set(map(id, compiled._cases))
    result = compiled(*args)
    assert set(map(id, compiled._cases)) == cases and compiled._cases[0].variant is not None
    return result


def whole_numbers(*shape):
    """Their sums are the same in any order."""
    return torch.randint(-1, 2, shape).float()


def kernels(compiled):
    """The lines of `explain` that are the forward kernels."""
    lines = compiled.explain().split(" of temporaries\n")[1].splitlines()
    return [line for line in lines if "  # " in line]

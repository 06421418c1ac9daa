"""The generated programs of views and writes, under sparse_jacobian and sparse_hessian."""

import os

import numpy as np
import pytest

import numtensor as torch
from numtensor import func
from tests.support.mutation_programs import BUFFER, CAPTURED, generate
from tests.support.sparse import assert_same_matrix, in_mode, normal

GROUPS = 4


def as_function(program):
    """From the buffer of its inputs to its results, that buffer and the tensor that it captures."""

    def function(start):
        buffer = start.clone()
        captured = torch.tensor(np.linspace(0.2, 0.9, 6).reshape(CAPTURED))
        results = program.on_tensors(*program.inputs(buffer), captured)
        return torch.cat([each.reshape(-1) for each in (*results, buffer, captured)])

    return function


def check(program):
    f = as_function(program)

    def loss(x):
        return f(x).sin().sum()

    try:
        f(normal(BUFFER).requires_grad_())
    except RuntimeError as error:
        assert "taken under no_grad" in str(error)
        return
    forward, reverse, hessian = in_mode("forward", f), in_mode("reverse", f), func.sparse_hessian(loss)
    for x in (normal(BUFFER).tanh(), normal(BUFFER, seed=1).tanh()):
        dense = func.jacrev(f)(x)
        assert_same_matrix(forward(x), dense)
        assert_same_matrix(reverse(x), dense)
        assert_same_matrix(hessian(x), func.jacrev(func.grad(loss))(x))


@pytest.mark.parametrize("group", range(GROUPS))
def test_programs(group, slow):
    for seed in range(group, int(os.environ.get("PROGRAMS", 600 if slow else 8)), GROUPS):
        program = generate(seed, group % 2)
        try:
            check(program)
        except Exception as error:
            error.add_note(f"seed {seed}:\n{program.source()}")
            raise

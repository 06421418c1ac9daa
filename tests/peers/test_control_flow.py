"""`cond`, `while_loop` and `scan` beside PyTorch's."""

import inspect
import subprocess
import sys

import numpy as np
import pytest
import torch
from torch._higher_order_ops import scan as their_scan

import numtensor
from numtensor.compat.control_flow import scan as our_scan


@pytest.mark.parametrize(
    ("ours", "theirs"), [(numtensor.cond, torch.cond), (numtensor.while_loop, torch.while_loop), (our_scan, their_scan)]
)
def test_signatures(ours, theirs):
    mine, wanted = (
        [(p.name, p.kind, p.default) for p in inspect.signature(f).parameters.values()] for f in (ours, theirs)
    )
    assert mine == wanted


def branch(T, scan, x):
    return T.cond(x.sum() > 0, lambda x: (x.sin() * x,), lambda x: (x.cos(),), (x,))


def loop(T, scan, x):
    return T.while_loop(lambda i, y: i < 3, lambda i, y: (i + 1, y.sin() * x), (T.tensor(0), x.clone()))


def along_columns(T, scan, x):
    return scan(lambda c, row: ((c * row).sin(), c + row), x[:, 0].clone(), x, dim=1, reverse=True)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("program", [branch, loop, along_columns])
def test_values_and_gradients(program):
    found = []
    for T, scan in ((numtensor, our_scan), (torch, their_scan)):
        x = T.linspace(-1, 2, 6, dtype=T.float64).reshape(2, 3).requires_grad_()
        results = program(T, scan, x)
        found.append([y.detach().numpy() for y in (*results, *T.autograd.grad(results[-1].square().sum(), x))])
    for ours, theirs in zip(*found, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-12, strict=True)


@pytest.mark.filterwarnings("ignore")
def test_pytorch_leaks_nan_from_the_branch_that_a_sample_does_not_take():
    def slopes(T):
        x = T.tensor([4.0, -4.0], requires_grad=True)
        y = T.vmap(lambda x: T.cond(x > 0, lambda x: x.sqrt(), lambda x: -x, (x,)))(x)
        return T.autograd.grad(y.sum(), x)[0].tolist()

    assert slopes(numtensor) == [0.25, -1]
    assert np.isnan(slopes(torch)[1])


IMPORTS = """
from functorch.experimental import control_flow
from functorch.experimental.control_flow import cond, map
from torch._higher_order_ops import cond, map, scan, while_loop
from torch._higher_order_ops.cond import cond
from torch._higher_order_ops.scan import scan
from torch._higher_order_ops.while_loop import while_loop
import torch
assert control_flow.cond is cond is torch.cond and while_loop is torch.while_loop
assert map(lambda x, y: x + y, torch.ones(2), torch.ones(())).tolist() == [2, 2]
"""


def test_the_paths_that_programs_import_them_from():
    subprocess.run([sys.executable, "-c", "import numtensor; numtensor.install_as_torch()" + IMPORTS], check=True)
    exec(IMPORTS)

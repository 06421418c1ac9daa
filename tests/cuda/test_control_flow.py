"""Branches and loops on the GPU, where the host steps through a routine."""

import pytest

import numtensor as torch
from numtensor.kernels.cuda.runtime import device as runtime
from numtensor.kernels.cuda.runtime.abi import SIMULATED
from numtensor.testing import assert_close
from tests.support.control_flow import OURS, PYTHON, branch, composed, grad, inputs, loop, names, reversed_recurrence
from tests.support.cuda.stand_in import StandIn


@pytest.fixture(autouse=True)
def with_graphs(monkeypatch):
    """A graph must never take the place of a routine."""
    if SIMULATED:
        monkeypatch.setattr(runtime, "_gpu", StandIn(runtime.gpu()))


@pytest.mark.parametrize("program", [branch, loop, reversed_recurrence], ids=names)
def test_compiled_gradients(program):
    xs, w = inputs()
    compiled = torch.compile(composed((grad,), program, OURS), fullgraph=True)
    for x in xs[:3]:
        assert_close(compiled(x.cuda(), w.cuda()).cpu(), composed((grad,), program, PYTHON)(x, w))


@pytest.mark.parametrize("wrap", [lambda f: f, torch.compile], ids=["eager", "compiled"])
def test_a_batched_condition(wrap):
    xs, w = inputs()
    got = wrap(torch.vmap(composed((), loop, OURS), (0, None)))(xs[:2].cuda(), w.cuda())
    assert_close(got.cpu(), torch.stack([loop(PYTHON, x, w) for x in xs[:2]]))


def test_random_numbers_are_those_of_eager_code():
    def f(x):
        noise = torch.func.scan(lambda c, _: (c, torch.rand_like(c)), x + torch.rand_like(x), length=2)[1]
        return noise + torch.rand_like(x)

    runs = []
    for each in (f, torch.compile(f, fullgraph=True)):
        torch.manual_seed(0)
        runs.append([each(torch.zeros(2, device="cuda")).cpu() for _ in range(3)])
    assert_close(*runs)

"""Loops of writes and gathers that reuse the GPU's memory."""

import pytest

import numtensor as torch
from numtensor.core import reuse
from numtensor.utils.checkpoint import checkpoint
from tests.support import loops

X = torch.linspace(-1, 1, 16, dtype=torch.float64).view(8, 2)


@pytest.mark.parametrize("run", ["plainly", "checkpointed", "compiled"])
def test_it_is_as_on_the_cpu(run, monkeypatch):
    def loop(x):
        out = x.sin()
        for i in range(1, 4):
            index = torch.arange(i, i + 1, device=x.device)
            out[i] = out[i - 1].sin() + x[index][0]
            out[index + 2] = out[index].cos()
        return out.square().sum()

    want = loops.grad(loop)(X)
    monkeypatch.setattr(reuse, "MIN_BYTES", 0)
    f = loops.grad((lambda x: checkpoint(loop, x)) if run == "checkpointed" else loop)
    if run == "compiled":
        f = torch.compile(f, fullgraph=True)
        f(X.cuda() / 2)
    torch.testing.assert_close(f(X.cuda()).cpu(), want)

"""Runs the function named on the command line. test_ranks.py starts it under mpiexec."""

import copy
import sys
import threading

import pytest

import numtensor as torch
import numtensor.distributed as dist
from numtensor import nn
from numtensor.distributed import ReduceOp, collectives
from numtensor.nn.parallel import DistributedDataParallel


def exchanges(rank, size):
    collectives.MAX_MESSAGE_BYTES = 16
    for dtype in (torch.float32, torch.float64, torch.int8, torch.int64, torch.bool):
        of_rank = [(torch.arange(6).reshape(2, 3) + each).to(dtype) for each in range(size)]
        whole = torch.stack(of_rank)
        for op, want in {
            "SUM": whole.sum(0),
            "PRODUCT": whole.prod(0),
            "MIN": whole.amin(0),
            "MAX": whole.amax(0),
        }.items():
            dist.all_reduce((x := of_rank[rank].clone()).T, ReduceOp[op])
            assert x.equal(want.to(dtype)), (op, dtype)
        dist.broadcast(x := of_rank[rank].clone(), size - 1)
        dist.all_gather(parts := list(torch.zeros_like(whole)), of_rank[rank], async_op=True).wait()
        assert x.equal(of_rank[-1]) and torch.stack(parts).equal(whole)
    for dtype in (torch.complex64, torch.complex128):
        of_rank = [torch.tensor([1j, 2 - 1j, 3], dtype=dtype) + each for each in range(size)]
        whole = torch.stack(of_rank)
        for op, want in {"SUM": whole.sum(0), "PRODUCT": whole.prod(0), "AVG": whole.mean(0)}.items():
            dist.all_reduce(x := of_rank[rank].clone(), ReduceOp[op])
            torch.testing.assert_close(x, want)
        dist.broadcast(x := of_rank[rank].clone(), size - 1)
        dist.all_gather(parts := list(torch.zeros_like(whole)), of_rank[rank].conj())
        assert x.equal(of_rank[-1]) and torch.stack(parts).equal(whole.conj())
        with pytest.raises(RuntimeError, match="complex numbers have no order"):
            dist.all_reduce(x, ReduceOp.MAX)
    dist.all_reduce(mean := torch.tensor(float(rank), requires_grad=True), ReduceOp.AVG)
    dist.all_reduce(torch.zeros(0))
    own_bits = 2 ** (size + 1) - 2
    for op, want in (ReduceOp.BAND, 1), (ReduceOp.BOR, own_bits + 1), (ReduceOp.BXOR, own_bits + size % 2):
        dist.all_reduce(bits := torch.tensor(1 + (2 << rank)), op)
        assert bits.item() == want
    dist.all_gather_object(notes := [None] * size, {"rank": rank})
    dist.broadcast_object_list(choices := [rank, torch.tensor(rank)], size - 1)
    assert notes == [{"rank": each} for each in range(size)] and choices == [size - 1] * 2
    assert mean.item() == (size - 1) / 2
    for op in ReduceOp.MIN, ReduceOp.MAX:
        x = torch.ones(size + 1)
        x[rank] = torch.nan
        dist.all_reduce(x, op)
        assert x.isnan().tolist() == [True] * size + [False]
    dist.barrier()


def traces(rank, size):
    def waits(x):
        dist.barrier()
        return x + 1

    def shares(x):
        dist.broadcast(y := torch.full((2,), 1.0 + rank), 0)
        return x + y

    for function in waits, shares:
        compiled = torch.compile(function)
        with pytest.warns(UserWarning, match="runs eagerly, because it calls b"):
            compiled(torch.ones(2))
        assert (function if rank else compiled)(torch.ones(2)).tolist() == [2, 2]
        with pytest.raises(RuntimeError, match="a graph cannot repeat"):
            torch.func.make_graph(function)(torch.ones(2))


class Branching(nn.Module):
    def __init__(self):
        super().__init__()
        self.trunk, self.sometimes, self.never = nn.Linear(3, 3), nn.Linear(3, 3), nn.Linear(3, 3)
        self.register_buffer("shift", torch.rand(3))

    def forward(self, x, longer):
        h = (self.trunk(x) + self.shift).tanh()
        return self.sometimes(h).sin() if longer else h


def data_parallel(rank, size):
    torch.set_default_dtype(torch.float64)
    torch.manual_seed(0)
    alone, batches = Branching(), torch.randn(2, size, 4, 3)
    torch.manual_seed(rank)
    model = DistributedDataParallel(Branching(), bucket_cap_mb=1e-4)

    def loss(model, step, rank):
        x = batches[step, rank].clone().requires_grad_()
        y = model(x, longer=rank == 1)
        return y.mean() + torch.autograd.grad(y.sum(), x, create_graph=True)[0].square().mean()

    (sum(loss(alone, step, each) for step in (0, 1) for each in range(size)) / size).backward()
    for wrapper in (copy.deepcopy(model), model):
        with wrapper.no_sync():
            loss(wrapper, 0, rank).backward()
        assert (wrapper.module.sometimes.bias.grad is not None) == (rank == 1)
        loss(wrapper, 1, rank).backward()
        for got, want in zip(wrapper.parameters(), alone.parameters()):
            assert got.equal(want)
            assert got.grad is None if want.grad is None else got.grad.allclose(want.grad, 1e-12, 1e-14)


def raises(rank, size):
    try:
        if rank == 1:
            raise KeyError("the cause")
        dist.barrier()
    finally:
        dist.destroy_process_group()


def raises_under_another_hook(rank, size):
    sys.excepthook = sys.__excepthook__
    if rank == 1:
        raise KeyError("the cause")
    threading.Event().wait()


def exits(rank, size):
    if rank == 1:
        sys.exit(0)
    dist.all_reduce(torch.ones(2))


def synchronised_norm(rank, size):
    """Batches of different sizes must act as one batch, up to the second derivative."""
    torch.manual_seed(0)
    whole, own = torch.randn(5, 3, 2, dtype=torch.float64), slice(2) if rank == 0 else slice(2, None)
    plain = nn.Sequential(nn.BatchNorm1d(3, momentum=None)).double()
    shared = nn.SyncBatchNorm.convert_sync_batchnorm(copy.deepcopy(plain))

    def observed(model, x):
        y = model(x.requires_grad_())
        (slope,) = torch.autograd.grad(y.sin().sum(), x, create_graph=True)
        return y, slope, *torch.autograd.grad(slope.square().sum(), x)

    torch.testing.assert_close(observed(shared, whole[own].clone()), [each[own] for each in observed(plain, whole)])
    torch.testing.assert_close(shared.state_dict(), plain.state_dict())


def disagrees(rank, size):
    with pytest.raises(RuntimeError, match=r"all_reduce\(float32\[1\], SUM\)"):
        dist.all_reduce(torch.ones(1 + rank))


dist.init_process_group()
globals()[sys.argv[1]](dist.get_rank(), dist.get_world_size())
print("finished")

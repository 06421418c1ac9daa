"""numtensor.distributed without mpiexec. Jobs of several ranks are in tests/mpi."""

import pytest

import numtensor as torch
import numtensor.distributed as dist
from numtensor.utils.data import DistributedSampler


@pytest.fixture
def world():
    dist.init_process_group("gloo")
    yield
    dist.destroy_process_group()


def test_collectives_and_the_wrapper(world):
    x, parts = torch.tensor([1.0, 2.0]), [torch.zeros(2)]
    dist.all_reduce(x), dist.broadcast(x, 0), dist.barrier(), dist.all_gather(parts, x)
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(2, 1, bias=False))
    model(parts[0]).backward()
    assert (dist.get_rank(), dist.get_world_size(), list(model.state_dict())) == (0, 1, ["module.weight"])
    assert model.module.weight.grad.tolist() == [[1, 2]]


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (dist.init_process_group, ValueError, "twice"),
        (lambda: dist.broadcast(torch.ones(1), 1), ValueError, "src is 1"),
        (lambda: dist.all_gather([], torch.ones(1)), ValueError, "0 tensors for 1 ranks"),
        (lambda: dist.all_gather([torch.ones(2)], torch.ones(1)), ValueError, "must be like"),
        (lambda: dist.all_reduce(torch.ones(1).expand(2)), RuntimeError, "expand"),
        (lambda: dist.all_reduce(torch.ones(1).long(), dist.ReduceOp.AVG), RuntimeError, "float"),
        (lambda: torch.vmap(dist.all_reduce)(torch.ones(2)), RuntimeError, "inside vmap"),
    ],
)
def test_bad_input(world, call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_a_group_that_was_not_started():
    with pytest.raises(ValueError, match="call init_process_group"):
        dist.get_rank()
    with pytest.raises(ValueError, match="mpiexec"):
        dist.init_process_group(rank=0, world_size=2)


@pytest.mark.parametrize(("drop_last", "length", "distinct"), [(False, 4, 10), (True, 3, 9)])
def test_the_samplers_share_one_order(drop_last, length, distinct):
    samplers = [DistributedSampler(range(10), 3, rank, drop_last=drop_last) for rank in range(3)]
    shares = list(map(list, samplers))
    assert [len(each) for each in (*shares, *samplers)] == [length] * 6
    assert len(set().union(*shares)) == distinct
    samplers[0].set_epoch(1)
    assert list(samplers[0]) != shares[0]

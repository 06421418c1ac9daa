"""numtensor.distributed without mpiexec. Jobs of several ranks are in tests/mpi."""

import contextlib

import pytest

import numtensor as torch
import numtensor.distributed as dist
from numtensor.interop.mpi import launchers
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


@pytest.mark.parametrize(
    ("environment", "size", "blamed"),
    [
        ({"SLURM_STEP_NUM_TASKS": "4", "SLURM_PROCID": "0"}, 1, "SLURM_STEP_NUM_TASKS"),
        ({"SLURM_STEP_NUM_TASKS": "4", "PMIX_RANK": "0"}, 1, "SLURM_STEP_NUM_TASKS"),
        ({"SLURM_STEP_NUM_TASKS": "4", "PMIX_RANK": "3"}, 4, None),
        ({"SLURM_NTASKS": "4", "SLURM_PROCID": "0"}, 1, None),  # a batch script
        ({"SLURM_NTASKS": "4", "SLURM_PROCID": "2"}, 1, "SLURM_PROCID"),
        ({"SLURM_STEP_NUM_TASKS": "2", "SLURM_PROCID": "1", "PMI_SIZE": "8"}, 8, None),  # mpiexec on two nodes
        ({"SLURM_STEP_NUM_TASKS": "1", "WORLD_SIZE": "4"}, 1, "WORLD_SIZE"),
        ({"PMI_SIZE": "2", "WORLD_SIZE": "8"}, 2, "WORLD_SIZE"),  # torchrun inside mpiexec
        ({"PMI_SIZE": "2", "WORLD_SIZE": "2"}, 2, None),
        ({"OMPI_COMM_WORLD_SIZE": "2"}, 1, "OMPI_COMM_WORLD_SIZE"),
        ({"PMIX_RANK": "1"}, 1, "PMIX_RANK"),
    ],
)
def test_the_world_is_as_large_as_the_launcher_says(environment, size, blamed, monkeypatch):
    monkeypatch.setattr("os.environ", environment)
    assert size == 1 or launchers.may_have_company()
    with pytest.raises(RuntimeError, match=f"set {blamed}=") if blamed else contextlib.nullcontext():
        launchers.check_size(size)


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

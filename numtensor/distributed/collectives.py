"""Operations that all ranks call together. They write in place, and no derivative flows through them."""

from __future__ import annotations

import enum
from collections.abc import Iterator, Sequence

import numpy as np

from numtensor.base import dtypes
from numtensor.core.state import state, switched
from numtensor.core.tensor import Tensor
from numtensor.history.writes.checks import check_writable
from numtensor.interop.exchange import Array, communicates, from_numpy, read
from numtensor.interop.mpi.world import World, joined
from numtensor.operations.arguments.tensors import not_a_tensor

MAX_MESSAGE_BYTES = 1 << 30  # older MPIs count in 32 bits


class ReduceOp(enum.Enum):
    """How `all_reduce` combines. Each value names MPI's operation for numbers, and for bools."""

    SUM = "SUM", "LOR"
    AVG = "SUM", None
    PRODUCT = "PROD", "LAND"
    MIN = "MIN", "LAND"
    MAX = "MAX", "LOR"
    BAND = "BAND", "LAND"
    BOR = "BOR", "LOR"
    BXOR = "BXOR", "LXOR"


ReduceOp.RedOpType = ReduceOp  # type: ignore[attr-defined]  # PyTorch's name for the type of the members


class Work:
    """What `async_op=True` returns. The operation has finished by then."""

    def wait(self) -> bool:
        return True

    is_completed = wait


def _start(op: str, group: None, detail: str, tensor: Tensor, targets: Sequence[Tensor]) -> World:
    world = joined(op, group)
    if state.level is not None:
        raise RuntimeError(f"{op}: it cannot run inside {state.level.name}; call it on the transform's result")
    for each in (tensor, *targets):
        if not isinstance(each, Tensor):
            raise not_a_tensor(op, each)
        if (each.shape, each.dtype) != (tensor.shape, tensor.dtype):
            raise ValueError(f"{op}: every tensor must be like {tensor._layout}, unlike {each._layout}")
    for each in targets:
        check_writable(op, each.detach())
    agree(world, op, f"{tensor._layout}{detail}")
    return world


def agree(world: World, op: str, arguments: str) -> None:
    if world.size > 1:
        with switched(level=None):
            communicates(op)
    world.agree(f"{op}({arguments})")


def _on_host(tensor: Tensor) -> Tensor:
    """The tensor's own memory if MPI can use that, and otherwise a copy."""
    return tensor.detach().cpu().contiguous()


def _messages(host: Tensor) -> Iterator[Array]:
    flat, step = read(host, "a collective", as_stored=True).reshape(-1), MAX_MESSAGE_BYTES // host.element_size()
    return (flat[start : start + step] for start in range(0, flat.size, step))


def barrier(group: None = None, async_op: bool = False) -> Work | None:
    """Wait until all ranks have come here."""
    agree(joined("barrier", group), "barrier", "")
    return Work() if async_op else None


def broadcast(tensor: Tensor, src: int, group: None = None, async_op: bool = False) -> Work | None:
    """Overwrite `tensor` with that of rank `src`."""
    world = _start("broadcast", group, f", src={src}", tensor, [tensor])
    if not 0 <= src < world.size:
        raise ValueError(f"broadcast: src is {src}, but the ranks are 0 to {world.size - 1}")
    if world.size > 1:
        host = _on_host(tensor)
        for message in _messages(host):
            world.comm.Bcast(message.view(np.uint8), src)
        if world.rank != src:
            tensor.detach().copy_(host)
    return Work() if async_op else None


def all_reduce(tensor: Tensor, op: ReduceOp = ReduceOp.SUM, group: None = None, async_op: bool = False) -> Work | None:
    """Overwrite `tensor` with its sum, or another `ReduceOp`, over all ranks."""
    if not isinstance(op, ReduceOp):
        raise TypeError(f"all_reduce: op must be a ReduceOp, such as ReduceOp.SUM, not {op!r}")
    world = _start("all_reduce", group, f", {op.name}", tensor, [tensor])
    if op in (ReduceOp.BAND, ReduceOp.BOR, ReduceOp.BXOR) and not tensor.dtype.is_exact:
        raise RuntimeError(f"all_reduce: {op.name} takes integer and bool tensors, not {tensor.dtype.name}")
    if op is ReduceOp.AVG and tensor.dtype.is_exact:
        raise RuntimeError(f"all_reduce: AVG takes float tensors, not {tensor.dtype.name}; use SUM")
    if op in (ReduceOp.MIN, ReduceOp.MAX) and tensor.dtype.is_complex:
        raise RuntimeError(f"all_reduce: complex numbers have no order, and so no {op.name}; reduce their abs()")
    if world.size > 1:
        # MPI has no 16-bit floats, and their sums are better made in float32 anyway.
        host = _on_host(tensor.detach().to(tensor.dtype.compute))
        combine = getattr(world.mpi, str(op.value[tensor.dtype is dtypes.bool]))
        for message in _messages(host):
            # MPI's extremes keep or drop a NaN by its place, so that ranks would get different results.
            nans = np.isnan(message) if op in (ReduceOp.MIN, ReduceOp.MAX) and tensor.dtype.is_real_float else None
            world.comm.Allreduce(world.mpi.IN_PLACE, message, combine)
            if nans is not None:
                world.comm.Allreduce(world.mpi.IN_PLACE, nans, world.mpi.LOR)
                message[nans] = np.nan
        tensor.detach().copy_(host / world.size if op is ReduceOp.AVG else host)
    return Work() if async_op else None


def all_gather(tensor_list: list[Tensor], tensor: Tensor, group: None = None, async_op: bool = False) -> Work | None:
    """Overwrite each tensor of the list with the `tensor` of that rank. All have one shape and dtype."""
    world = _start("all_gather", group, "", tensor, tensor_list)
    if len(tensor_list) != world.size:
        raise ValueError(f"all_gather: the list has {len(tensor_list)} tensors for {world.size} ranks")
    host = _on_host(tensor)
    rows, start = np.empty((world.size, host.numel()), host.dtype.numpy), 0
    for message in _messages(host):
        received = np.repeat(message[None], world.size, 0)
        if world.size > 1:
            world.comm.Allgather(world.mpi.IN_PLACE, received.view(np.uint8))
        rows[:, start : start + message.size], start = received, start + message.size
    for target, row in zip(tensor_list, from_numpy(rows)):
        target.detach().copy_(row.view(tensor.shape))
    return Work() if async_op else None

"""Wrappers that spread a model's batches over processes or devices."""

from __future__ import annotations

import weakref
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager
from typing import Any

from numtensor.base import pytree
from numtensor.base.interrupts import set_item, temporarily
from numtensor.base.namespaces import publish
from numtensor.core import devices
from numtensor.core.state import state, switched, tick
from numtensor.core.tensor import Tensor
from numtensor.distributed.collectives import ReduceOp, all_reduce, broadcast
from numtensor.interop.mpi.world import joined
from numtensor.nn.module import Module
from numtensor.operations.creation import tensor, zeros_like
from numtensor.operations.joining import cat

__all__ = ["DataParallel", "DistributedDataParallel"]


class DataParallel(Module):
    """Keeps a model under `module`, and moves it and its inputs to the GPU if there is one.

    A process uses one GPU, so nothing is split. For several, use `DistributedDataParallel`.
    """

    def __init__(self, module: Module, device_ids: Any = None, output_device: Any = None, dim: int = 0) -> None:
        super().__init__()
        if not isinstance(module, Module):
            raise TypeError(f"DataParallel: expected a Module, got {type(module).__name__}")
        self.device_ids = [0] if devices.has_gpu() else []
        self.dim = dim
        for device in (*(device_ids or ()), output_device) if self.device_ids else ():
            devices.resolve(device)  # which refuses a second GPU
        self.module = module.cuda() if self.device_ids else module

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        if self.device_ids:
            args, kwargs = pytree.tree_map(lambda x: x.cuda() if isinstance(x, Tensor) else x, (args, kwargs))
        return self.module(*args, **kwargs)


def _buckets(tensors: Iterable[Tensor], limit: float) -> list[list[Tensor]]:
    """Runs of one dtype and device, each of which travels as one message."""
    buckets: list[list[Tensor]] = []
    filling: dict[Any, tuple[list[Tensor], int]] = {}
    for x in tensors:
        bucket, nbytes = filling.get((x.dtype, x.device), ([], 0))
        if not bucket or nbytes + x._layout.nbytes > limit:
            bucket, nbytes = [], 0
            buckets.append(bucket)
        bucket.append(x)
        filling[x.dtype, x.device] = bucket, nbytes + x._layout.nbytes
    return buckets


def _parts(flat: Tensor, like: list[Tensor]) -> Iterator[tuple[Tensor, Tensor]]:
    return ((x, part.view(x.shape)) for x, part in zip(like, flat.split([x.numel() for x in like])))


class _Averaging:
    """The `core.hooks.BackwardListener` of the parameters. It does not keep the wrapper alive."""

    def __init__(self, wrapper: DistributedDataParallel) -> None:
        self.wrapper, self.order = weakref.ref(wrapper), tick()

    def __call__(self) -> None:
        if (wrapper := self.wrapper()) is not None and wrapper.require_backward_grad_sync and wrapper._forward_syncs:
            wrapper._average()


class DistributedDataParallel(Module):
    """Starts `module` from rank 0's parameters and buffers, and averages `.grad` over the ranks after each backward.

    A parameter that a rank did not use counts as zero there, and one that no rank used keeps its `.grad`, so
    `find_unused_parameters` is never needed. `autograd.grad` stays local, as a gradient penalty needs. Unless
    `broadcast_buffers` is false, a forward pass in training starts from rank 0's buffers.
    """

    def __init__(
        self, module: Module, device_ids: Any = None, output_device: Any = None, dim: int = 0,
        broadcast_buffers: bool | None = None, init_sync: bool = True, process_group: None = None,
        bucket_cap_mb: float | None = None, find_unused_parameters: bool = False, check_reduction: bool = False,
        gradient_as_bucket_view: bool = False, static_graph: bool = False,
    ) -> None:  # fmt: skip
        super().__init__()
        world = joined("DistributedDataParallel", process_group)
        if not isinstance(module, Module) or not any(p.requires_grad for p in module.parameters()):
            raise RuntimeError("DistributedDataParallel: it needs a Module with a parameter that requires a gradient")
        self.module, self.broadcast_buffers = module, broadcast_buffers is None or broadcast_buffers
        self.bucket_bytes_cap = (25 if bucket_cap_mb is None else bucket_cap_mb) * 2**20
        self.require_backward_grad_sync = self._forward_syncs = True
        members = [*module.parameters(), *module.buffers()]
        world.agree(f"DistributedDataParallel({len(members)} tensors: {[x._layout for x in members]})")
        self._averaging: _Averaging | None = None
        self._enlist()
        if init_sync:
            self._take_from_rank_0(members)

    def _enlist(self) -> None:
        if joined("DistributedDataParallel").size > 1:
            self._averaging = self._averaging or _Averaging(self)
            for parameter in self.module.parameters():
                parameter._backward_listener = self._averaging

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_averaging": None}

    def _take_from_rank_0(self, tensors: Iterable[Tensor]) -> None:
        for bucket in _buckets([x.detach() for x in tensors], self.bucket_bytes_cap):
            broadcast(flat := cat([x.reshape(-1) for x in bucket]), 0)
            for x, part in _parts(flat, bucket):
                if not x.equal(part):  # a needless write would spoil a graph that has saved it
                    x.copy_(part)

    def _average(self) -> None:
        with switched(grad_enabled=False):
            for bucket in _buckets([p for p in self.module.parameters() if p.requires_grad], self.bucket_bytes_cap):
                grads = [zeros_like(p) if p.grad is None else p.grad for p in bucket]
                used = tensor([p.grad is not None for p in bucket], dtype=bucket[0].dtype, device=bucket[0].device)
                all_reduce(flat := cat([*(grad.reshape(-1) for grad in grads), used]), ReduceOp.AVG)
                *means, (_, shares) = _parts(flat, [*grads, used])
                for parameter, (grad, mean), share in zip(bucket, means, shares.tolist()):
                    if share:
                        parameter.grad = grad.detach().copy_(mean) if grad.requires_grad else grad.copy_(mean)

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        if state.grad_enabled and state.level is None and joined("DistributedDataParallel").size > 1:
            self._enlist()
            self._forward_syncs = self.require_backward_grad_sync
            if self.broadcast_buffers and self.module.training and self._forward_syncs:
                self._take_from_rank_0(self.module.buffers())
        return self.module(*args, **kwargs)

    def no_sync(self) -> AbstractContextManager[None]:
        """A block whose gradients only add up locally, until the first forward and backward pass after it."""
        return temporarily(set_item(vars(self), "require_backward_grad_sync", False))


publish(__name__)

"""Training in several processes, on MPI, with the signatures of `torch.distributed`."""

from numtensor.base.namespaces import publish
from numtensor.distributed.collectives import ReduceOp, all_gather, all_reduce, barrier, broadcast
from numtensor.distributed.objects import Backend, all_gather_object, broadcast_object_list, get_backend
from numtensor.interop.mpi.world import (
    destroy_process_group,
    get_rank,
    get_world_size,
    init_process_group,
    is_available,
    is_initialized,
)
from numtensor.utils.data.distributed import DistributedSampler

__all__ = [
    "Backend", "DistributedSampler", "ReduceOp", "all_gather", "all_gather_object", "all_reduce", "barrier",
    "broadcast", "broadcast_object_list", "destroy_process_group", "get_backend", "get_rank", "get_world_size",
    "init_process_group", "is_available", "is_initialized",
]  # fmt: skip

publish(__name__)

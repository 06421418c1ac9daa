"""Training in several processes, on MPI, with the signatures of `torch.distributed`."""

from numtensor.base.namespaces import publish
from numtensor.distributed.collectives import ReduceOp, all_gather, all_reduce, barrier, broadcast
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
    "DistributedSampler", "ReduceOp", "all_gather", "all_reduce", "barrier", "broadcast", "destroy_process_group",
    "get_rank", "get_world_size", "init_process_group", "is_available", "is_initialized",
]  # fmt: skip

publish(__name__)

"""Collectives for Python objects, which travel as pickles, and the name of the one back end."""

from __future__ import annotations

import enum
from typing import Any

from numtensor.distributed.collectives import agree
from numtensor.interop.mpi.world import joined


class Backend(enum.StrEnum):
    """The names that `init_process_group` takes. Each means MPI."""

    GLOO = "gloo"
    MPI = "mpi"
    NCCL = "nccl"


def get_backend(group: None = None) -> Backend:
    """MPI, whichever was asked for."""
    joined("get_backend", group)
    return Backend.MPI


def all_gather_object(object_list: list[Any], obj: Any, group: None = None) -> None:
    """Overwrite each item of the list with the `obj` of that rank."""
    world = joined("all_gather_object", group)
    agree(world, "all_gather_object", "")
    if len(object_list) != world.size:
        raise ValueError(f"all_gather_object: the list has {len(object_list)} items for {world.size} ranks")
    object_list[:] = world.comm.allgather(obj) if world.size > 1 else [obj]


def broadcast_object_list(object_list: list[Any], src: int = 0, group: None = None) -> None:
    """Overwrite the items of the list with those of rank `src`. Every rank gives a list of the same length."""
    world = joined("broadcast_object_list", group)
    agree(world, "broadcast_object_list", f"{len(object_list)} items, src={src}")
    if not 0 <= src < world.size:
        raise ValueError(f"broadcast_object_list: src is {src}, but the ranks are 0 to {world.size - 1}")
    if world.size > 1:
        received = world.comm.bcast(object_list if world.rank == src else None, src)
        if world.rank != src:
            object_list[:] = received

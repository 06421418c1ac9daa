"""What the environment says about the job, so that a process which MPI leaves alone does not train as rank 0 of 1."""

from __future__ import annotations

import os

# The number of processes, by launcher. One may run inside another, as mpiexec does in Slurm, so the innermost is first.
_SIZES = (
    "PMI_SIZE", "OMPI_COMM_WORLD_SIZE", "MV2_COMM_WORLD_SIZE", "HOROVOD_SIZE", "FLUX_JOB_SIZE", "JSM_NAMESPACE_SIZE",
    "SLURM_STEP_NUM_TASKS",
)  # fmt: skip
# For launchers that tell a process its number and no more.
_RANKS = ("PMIX_RANK", "PMI_RANK", "PMI_ID", "PALS_RANKID", "ALPS_APP_PE")
_TORCHRUN_SIZE = "WORLD_SIZE"


def _number(name: str, default: int) -> int:
    text = os.environ.get(name, "").strip()
    return int(text) if text.isdecimal() else default


def _size_variable() -> str | None:
    return next((name for name in _SIZES if _number(name, 0)), None)


def may_have_company() -> bool:
    """Whether it takes MPI to learn the size of the job."""
    if name := _size_variable():
        return _number(name, 1) > 1
    return any(name in os.environ for name in _RANKS)


def _contradicting_variable(size: int) -> str | None:
    if _number(_TORCHRUN_SIZE, 1) not in (1, size):
        return _TORCHRUN_SIZE
    if name := _size_variable():
        return name if _number(name, size) != size else None
    # A batch script has SLURM_NTASKS too, and is rightly alone, so that one proves nothing.
    return next((name for name in (*_RANKS, "SLURM_PROCID") if _number(name, 0) >= size), None)


def check_size(size: int) -> None:
    """Raise if the launcher started other processes than the `size` that have found each other."""
    name = _contradicting_variable(size)
    if name is None:
        return
    if name == _TORCHRUN_SIZE:
        remedy = "numtensor cannot join the processes of torchrun, so start the job with mpiexec -n"
    elif name.startswith("SLURM"):
        remedy = "start it with srun --mpi=pmi2, srun --mpi=pmix or mpiexec -n, whichever your MPI supports"
    else:
        remedy = "start it with the mpiexec of the MPI that mpi4py loads"
    raise RuntimeError(
        f"init_process_group: the launcher set {name}={os.environ[name]}, but this process is in a world of {size}; "
        f"{remedy}. If each process is meant to work alone, do not call init_process_group."
    )

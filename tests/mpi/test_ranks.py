"""Real jobs of several ranks on this host. They need the `mpi` extra."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import numtensor as torch

HERE = Path(__file__).parent
MPIEXEC = shutil.which("mpiexec", path=Path(sys.executable).parent) or "mpiexec"


def job(ranks, *arguments, **environment):
    launcher = [MPIEXEC, "-n", str(ranks)] if ranks else []
    command = [*launcher, sys.executable, *map(str, arguments)]
    return subprocess.run(command, env=os.environ | environment, capture_output=True, text=True, timeout=240)


@pytest.mark.parametrize(
    ("name", "ranks"),
    [
        ("exchanges", 3),
        ("data_parallel", 2),
        ("traces", 2),
        ("synchronised_norm", 2),
        ("disagrees", 2),
    ],
)
def test_all_ranks_finish(name, ranks):
    done = job(ranks, HERE / "on_each_rank.py", name)
    assert (done.returncode, done.stdout.count("finished")) == (0, ranks), done.stderr


@pytest.mark.parametrize(
    ("name", "cause"),
    [("raises", "KeyError: 'the cause'"), ("raises_under_another_hook", "the cause"), ("exits", "end of its program")],
)
def test_one_rank_ends_the_job(name, cause):
    done = job(2, HERE / "on_each_rank.py", name)
    assert done.returncode != 0
    assert cause in done.stderr


def test_an_error_before_the_group_ends_the_job():
    script = "import os, numtensor; 1 / (1 - int(os.environ['PMI_RANK'])); numtensor.distributed.init_process_group()"
    done = job(2, "-c", script)
    assert (done.returncode != 0, "ZeroDivisionError" in done.stderr) == (True, True)


JOINS = """
import datetime, os, sys, threading, time
if os.environ.get("PMI_RANK") == "1":
    {first}
import numtensor.distributed as dist
dist.init_process_group({options})
print(dist.get_world_size(), end="")
"""


@pytest.mark.parametrize("leaves", ["sys.exit('no data')", "sys.exit(0)", "os._exit(3)"])
def test_an_exit_before_the_group_ends_the_job(leaves):
    done = job(2, "-c", JOINS.format(first=leaves, options=""))
    assert (done.returncode != 0, "another rank has exited" in done.stderr) == (True, True)


@pytest.mark.parametrize("timeout", ["datetime.timedelta(0, 0.5)", "0.5"])
def test_a_rank_that_never_comes_ends_the_job(timeout):
    done = job(2, "-c", JOINS.format(first="threading.Event().wait()", options=f"timeout={timeout}"))
    assert (done.returncode != 0, "not all ranks have called it" in done.stderr) == (True, True)


def test_a_late_rank_joins_inside_a_slurm_step():
    done = job(2, "-c", JOINS.format(first="time.sleep(3)", options=""), SLURM_STEP_NUM_TASKS="5")
    assert (done.returncode, done.stdout) == (0, "22"), done.stderr


@pytest.mark.parametrize(("name", "remedy"), [("SLURM_STEP_NUM_TASKS", "srun --mpi="), ("PALS_RANKID", "mpiexec")])
def test_a_task_that_mpi_leaves_alone_raises(name, remedy):
    done = job(0, "-c", JOINS.format(first="pass", options=""), **{name: "4"})
    assert f"{name}=4, but this process is in a world of 1" in done.stderr and remedy in done.stderr


def test_two_ranks_give_the_weights_of_one_process(tmp_path):
    for ranks in (0, 2):
        arguments = "--epochs", 2, "--float64", "--out", tmp_path / str(ranks)
        done = job(ranks, HERE.parents[1] / "examples" / "distributed_digits.py", *arguments)
        assert f"{ranks or 1} ranks" in done.stdout, done.stderr
    torch.testing.assert_close(torch.load(tmp_path / "2"), torch.load(tmp_path / "0"), rtol=0, atol=1e-11)

"""Runs code in a process of its own, which can import numtensor and `tests.support`."""

import os
import subprocess
import sys
from pathlib import Path

import numtensor as torch


def python(code, **environment):
    """What a fresh process prints."""
    paths = os.pathsep.join(str(each) for each in (Path(torch.__file__).parents[1], Path(__file__).parents[2]))
    done = subprocess.run(
        [sys.executable, "-c", code],
        env={**os.environ, "PYTHONPATH": paths, **environment},
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()

"""Type checkers accept a user's script, and reject its mistakes."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import numtensor


def test_a_script_under_mypy_strict(tmp_path):
    pytest.importorskip("mypy")
    done = subprocess.run(
        [
            sys.executable,
            "-m",
            "mypy",
            "--strict",
            "--follow-imports=silent",
            Path(__file__).with_name("typed_script.py"),
        ],
        cwd=tmp_path,
        env={**os.environ, "MYPYPATH": str(Path(numtensor.__file__).parents[1])},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr

"""Type checkers accept a user's script, and reject its mistakes."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import numtensor

ROOT = Path(__file__).parents[2]
SETTINGS = """
[mypy]
follow_imports = silent
check_untyped_defs = true
implicit_reexport = false
[mypy-huggingface_hub.*,matplotlib.*,sklearn.*,tqdm.*,scipy.*]
follow_imports = skip
follow_imports_for_stubs = true
ignore_missing_imports = true
# The examples have no annotations, and mypy objects to some of their plain Python.
[mypy-pinn_burgers]
disable_error_code = var-annotated
[mypy-private_training,robust_digits]
disable_error_code = union-attr
[mypy-maml]
disable_error_code = call-arg
[mypy-resnet]
disable_error_code = assignment
[mypy-tests.project.typed_script]
disallow_any_generics = true
disallow_untyped_calls = true
disallow_untyped_decorators = true
strict_equality = true
warn_return_any = true
warn_unused_ignores = true
"""


def test_a_strict_script_and_the_examples(tmp_path):
    pytest.importorskip("mypy")
    (tmp_path / "mypy.ini").write_text(SETTINGS)
    done = subprocess.run(
        [sys.executable, "-m", "mypy", ROOT / "tests/project/typed_script.py", *(ROOT / "examples").glob("*.py")],
        cwd=tmp_path,
        env={**os.environ, "MYPYPATH": str(Path(numtensor.__file__).parents[1])},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr

"""The line on a terminal that says why a first run is slow."""

import contextlib
import io
import os
import subprocess
import sys

import pytest

from numtensor.kernels import notice
from tests.support.imports import PACKAGE

NOTICE = "numtensor: compiling kernels"


class Terminal(io.StringIO):
    def isatty(self):
        return True


def on_terminal(code, cache):
    """What a fresh process writes to a terminal on its stderr, and to a pipe on its stdout."""
    ours, theirs = pytest.importorskip("pty").openpty()
    environment = os.environ | {"PYTHONPATH": str(PACKAGE.parent), "NUMTENSOR_CACHE_DIR": str(cache)}
    piped = subprocess.check_output([sys.executable, "-c", code], stderr=theirs, env=environment, timeout=300)
    os.write(theirs, b"end")
    shown = b""
    while not shown.endswith(b"end"):
        shown += os.read(ours, 4096)
    os.close(ours)
    os.close(theirs)
    return shown.decode().removesuffix("end"), piped.decode()


def test_a_first_run_says_so_once_and_the_next_says_nothing(tmp_path):
    code = "import numtensor; print(numtensor.empty(2).shape[0])"
    shown, piped = on_terminal(code, tmp_path / "new")
    assert len(list(tmp_path.glob("new/*.kernel"))) > 1
    assert len(shown.splitlines()) == 1 and shown.startswith(NOTICE) and str(tmp_path / "new") in shown
    assert piped == "2\n"
    assert on_terminal(code, tmp_path / "new") == ("", "2\n")


@pytest.fixture
def compile_kernels(monkeypatch, tmp_path):
    monkeypatch.setenv("NUMTENSOR_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(notice, "_compiled", 0)

    def run(count, stream):
        with contextlib.redirect_stderr(stream):
            for _ in range(count):
                notice.before_compiling()
        return stream

    return run


def test_many_kernels_in_an_empty_cache_give_one_line(compile_kernels):
    assert compile_kernels(30, Terminal()).getvalue().count(NOTICE) == 1


def test_a_used_cache_is_silent_until_many_kernels_are_missing(compile_kernels, tmp_path):
    (tmp_path / "older.kernel").touch()
    assert compile_kernels(notice.NOTICEABLE_KERNELS - 1, Terminal()).getvalue() == ""
    assert compile_kernels(30, Terminal()).getvalue().count(NOTICE) == 1


def test_a_log_gets_nothing(compile_kernels):
    assert compile_kernels(30, io.StringIO()).getvalue() == ""


def test_a_missing_or_closed_stderr_is_no_error(compile_kernels, capsys, monkeypatch):
    closed = Terminal()
    closed.close()
    for stream in (None, closed):
        monkeypatch.setattr(notice, "_compiled", 0)
        compile_kernels(1, stream)
    assert capsys.readouterr() == ("", "")

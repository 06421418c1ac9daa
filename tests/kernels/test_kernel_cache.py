"""The disk cache never gives stale code, and is never needed. `test_kernels.py` has the truncated file."""

import os
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

import numtensor as torch
from numtensor.kernels import disk_cache
from tests.support.imports import PACKAGE
from tests.support.processes import python

# Stops where a compilation would start.
FINDS_ONES = """
import sys, numtensor
sys.modules["numba.core"] = sys.modules["numba.extending"] = None
try:
    print(numtensor.ones(2).tolist())
except ImportError:
    print("compiles")
"""


@pytest.mark.slow
def test_eight_processes_fill_one_cache(tmp_path):
    code = "import sys, numtensor; print((numtensor.ones(2) * 3).sum().item(), 'numba' in sys.modules)"
    with ThreadPoolExecutor(8) as pool:
        printed = list(pool.map(lambda _: python(code, NUMTENSOR_CACHE_DIR=str(tmp_path)), range(8)))
    assert [each.split()[0] for each in printed] == ["6.0"] * 8
    assert sum(each.endswith("True") for each in printed) > 1
    assert {each.suffix for each in tmp_path.iterdir()} == {".kernel"}
    assert python(code, NUMTENSOR_CACHE_DIR=str(tmp_path)) == "6.0 False"


def test_kernels_compile_where_numbas_jit_is_switched_off(tmp_path):
    code = "import numtensor, numba; print(numtensor.ones(2).tolist(), numba.config.DISABLE_JIT)"
    assert python(code, NUMTENSOR_CACHE_DIR=str(tmp_path), NUMBA_DISABLE_JIT="1") == "[1.0, 1.0] 1"


def test_readers_among_eight_writers_see_only_whole_files(tmp_path):
    path, versions = tmp_path / "a.kernel", [bytes([each]) * 200_000 for each in range(8)]

    def write_and_read(code):
        return all(disk_cache.write(path, code) or disk_cache.read(path) in versions for _ in range(30))

    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(write_and_read, versions))
    assert list(tmp_path.iterdir()) == [path]


def test_no_umask_opens_the_cache_to_others(tmp_path):
    path, umask = tmp_path / "home" / "cache" / "a.kernel", os.umask(0)
    try:
        disk_cache.write(path, b"code")
    finally:
        os.umask(umask)
    assert [each.stat().st_mode & 0o777 for each in (path, *path.parents[:2])] == [0o644, 0o755, 0o755]
    assert disk_cache.read(path) == b"code"


@pytest.mark.parametrize("mode", [0o775, 0o757])
def test_our_folder_that_others_could_write_to_is_closed_and_emptied(mode, tmp_path):
    disk_cache.write(tmp_path / "a.kernel", b"code")
    tmp_path.chmod(mode)
    assert disk_cache.read(tmp_path / "a.kernel") is None
    assert (tmp_path.stat().st_mode & 0o777, list(tmp_path.iterdir())) == (0o755, [])


@pytest.mark.parametrize("flaw", ["sticky", "holds other files", "another user's"])
def test_a_folder_that_is_not_ours_to_close_is_left_alone(flaw, tmp_path, monkeypatch):
    disk_cache.write(tmp_path / "a.kernel", b"code")
    if flaw == "holds other files":
        (tmp_path / "download.partial").touch()
    if flaw == "another user's":
        monkeypatch.setattr(os, "geteuid", lambda: tmp_path.stat().st_uid + 1)
    tmp_path.chmod(0o1777 if flaw == "sticky" else 0o777)
    before = tmp_path.stat().st_mode, set(tmp_path.iterdir())
    assert disk_cache.read(tmp_path / "a.kernel") is None
    with pytest.warns(UserWarning, match="other users can write there"):
        disk_cache.write(tmp_path / "b.kernel", b"code")
    assert (tmp_path.stat().st_mode, set(tmp_path.iterdir())) == before


def test_a_kernel_that_others_can_write_to_is_not_read(tmp_path):
    disk_cache.write(tmp_path / "a.kernel", b"code")
    (tmp_path / "a.kernel").chmod(0o664)
    assert disk_cache.read(tmp_path / "a.kernel") is None


@pytest.fixture
def setting(tmp_path):
    """A copy of the package and a warm cache, which a test may change. It returns what a fresh process does there."""
    shutil.copytree(PACKAGE, tmp_path / "numtensor")
    torch.ones(2).tolist()
    return lambda **more: python(f"import sys; sys.path.insert(0, {str(tmp_path)!r})\n{FINDS_ONES}", **more)


def test_a_moved_package_finds_its_kernels_and_another_cpu_does_not(setting):
    assert setting() == "[1.0, 1.0]"
    assert setting(NUMBA_CPU_NAME="generic", NUMBA_CPU_FEATURES="-avx") == "compiles"


def test_another_numba_compiles_again(setting, tmp_path):
    (tmp_path / "numba").mkdir()
    (tmp_path / "numba/__init__.py").touch()
    (tmp_path / "numba/_version.py").write_text("version = '99.0'")
    assert setting() == "compiles"


def test_a_changed_callee_compiles_again(setting, tmp_path):
    with (tmp_path / "numtensor/kernels/cpu/native/intrinsics.py").open("a") as file:
        file.write("# changed\n")
    assert setting() == "compiles"


COUNTS_WARNINGS = """
import warnings, numtensor
with warnings.catch_warnings(record=True) as caught:
    warnings.simplefilter("always")
    print(numtensor.ones(2).tolist(), *[each.message for each in caught], sep="\\n")
"""


def test_a_home_where_no_folder_can_be_made(tmp_path):
    (tmp_path / "home").touch()  # permissions would not stop root
    printed = python(COUNTS_WARNINGS, HOME=str(tmp_path / "home"), NUMTENSOR_CACHE_DIR="", XDG_CACHE_HOME="")
    result, warning = printed.splitlines()
    assert result == "[1.0, 1.0]"
    assert str(tmp_path / "home") in warning and "NUMTENSOR_CACHE_DIR" in warning


@pytest.mark.skipif(os.name != "posix", reason="this system has no limit on the size of files")
def test_a_disk_that_fills_up_in_the_middle_of_a_file(tmp_path):
    limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))"
    printed = python(limit + COUNTS_WARNINGS, NUMTENSOR_CACHE_DIR=str(tmp_path), PYTHONDONTWRITEBYTECODE="1")
    result, warning = printed.splitlines()
    assert (result, "cannot write its kernel cache" in warning) == ("[1.0, 1.0]", True)
    assert not list(tmp_path.iterdir())

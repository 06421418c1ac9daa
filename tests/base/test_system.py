"""Only `base.system` knows the operating system, and what can be checked on Linux of Windows and macOS holds."""

import ast
import re

import pytest

from numtensor.base import system
from tests.support.imports import PACKAGE
from tests.support.processes import python

only_on_linux = pytest.mark.skipif(not system.LINUX, reason="the stand-ins for other systems are made of Linux's parts")

SYSTEM_MODULES = {
    "_winapi", "fcntl", "grp", "msvcrt", "nt", "posix", "pty", "pwd", "resource", "select", "termios", "winreg",
}  # fmt: skip
# What every system has, with the same meaning. Of these modules, any other name belongs in `base.system`.
PORTABLE = {
    "os": {
        "O_WRONLY", "PathLike", "SEEK_END", "environ", "fsdecode", "fsencode", "fspath", "fstat", "fsync", "getpid",
        "link", "listdir", "lstat", "open", "close", "path", "read", "replace", "stat", "stat_result", "unlink",
        "urandom", "getcwd", "makedirs", "walk",
    },
    "signal": {"SIGINT", "SIGTERM", "SIG_DFL", "SIG_IGN", "getsignal", "Signals", "raise_signal", "signal"},
    "mmap": {"ACCESS_COPY", "mmap"},
    "socket": set(),
    "stat": {"S_ISREG"},
}  # fmt: skip
SYSTEM_CODE = re.compile(r"sys\.platform|DLL\(None\)|ctypes\.(util|cdll|windll|WinDLL)|\.(chmod|st_[ug]id)\b")
SYSTEM_STRING = re.compile(r"/?(proc|sys|dev)/|~/")
C_FUNCTION = re.compile(r"Py[A-Z_]\w+|memcpy")  # besides those of `system.c_functions`


def uses_of_the_system(source):
    yield from (found[0] for found in SYSTEM_CODE.finditer(source))
    nodes = list(ast.walk(ast.parse(source)))
    variables = {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
    portable = {module: names for module, names in PORTABLE.items() if module not in variables}  # such as `signal`
    for node in nodes:
        match node:
            case ast.Import(names=names):
                yield from {alias.name for alias in names} & SYSTEM_MODULES
            case ast.ImportFrom(module=module) if module in SYSTEM_MODULES:
                yield module
            case ast.ImportFrom(module=module, names=names) if module in PORTABLE:
                yield from {alias.name for alias in names} - PORTABLE[module]
            case ast.Attribute(value=ast.Name(id=module), attr=name) if name not in portable.get(module, [name]):
                yield f"{module}.{name}"
            case ast.Call(func=ast.Name(id="external"), args=[ast.Constant(value=name), *_]):
                if not C_FUNCTION.fullmatch(name) and name not in {*system.c_functions(), "numtensor_madvise"}:
                    yield name
            case ast.Constant(value=str(text)) if SYSTEM_STRING.match(text):
                yield text


def test_no_other_module_depends_on_the_system():
    found = [
        f"{path.relative_to(PACKAGE)}: {use}"
        for path in PACKAGE.rglob("*.py")
        if path != PACKAGE / "base/system.py"
        for use in uses_of_the_system(path.read_text(encoding="utf-8"))
    ]
    assert not found


@pytest.mark.parametrize(
    "source",
    [
        "import fcntl",
        "from os import fork",
        "os.geteuid()",
        "signal.SIGKILL",
        "sys.platform == 'linux'",
        "ctypes.PyDLL(None).sched_yield",
        "external('sched_yield', int32, 0)",
        "Path('/proc/meminfo')",
    ],
)
def test_such_a_dependence_is_seen(source):
    assert list(uses_of_the_system(source))


def test_it_loads_without_the_package():
    code = f"import sys; sys.path.append({str(PACKAGE / 'base')!r}); import system; print(*sys.modules)"
    assert not {"numba", "numpy", "numtensor"} & set(python(code).split())


@only_on_linux
@pytest.mark.parametrize("name", ["win32", "darwin"])
def test_a_job_runs_with_only_the_names_of_another_system(name, tmp_path):
    code = f"from tests.support import other_systems as other; other.pose_as({name!r}); other.job({str(tmp_path)!r})"
    assert python(code) == name


@only_on_linux
def test_on_windows_only_the_profile_holds_a_cache(tmp_path, monkeypatch):
    from numtensor.kernels import disk_cache

    monkeypatch.setattr(system, "WINDOWS", True)
    monkeypatch.setenv("HOME", str(tmp_path / "user"))
    for name in "NUMTENSOR_CACHE_DIR", "LOCALAPPDATA":
        monkeypatch.delenv(name, raising=False)
    own = disk_cache.directory() / "a.kernel"
    disk_cache.write(own, b"code")
    assert (own.parent, disk_cache.read(own)) == (tmp_path / "user/AppData/Local/numtensor", b"code")
    own.parent.rename(tmp_path / "shared")
    own.parent.symlink_to(tmp_path / "shared")
    assert disk_cache.read(own) is None
    with pytest.warns(UserWarning, match="other users can write there"):
        disk_cache.write(tmp_path / "shared/b.kernel", b"code")
    assert [path.name for path in (tmp_path / "shared").iterdir()] == ["a.kernel"]


ISO_C = {"memcpy", "memmove", "memset"} | {
    name + suffix
    for name in ("cos", "sin", "tan", "pow", "fmod", "floor", "ceil", "rint", "trunc")
    for suffix in ("", "f")
}


@only_on_linux
@pytest.mark.parametrize(
    ("triple", "cpu", "also_there"),
    [
        ("x86_64-pc-windows-msvc-elf", "haswell", {"__chkstk", "_fltused"}),  # LLVM's JIT uses ELF there too
        ("arm64-apple-darwin", "apple-m1", {"bzero"}),
    ],
)
def test_kernels_compile_for_another_system_and_name_only_what_it_has(triple, cpu, also_there):
    code = f"from tests.support import other_systems as other; print(*other.symbols_of_kernels({triple!r}, {cpu!r}))"
    named = set(python(code, NUMBA_CPU_NAME="generic").split())
    assert {"numtensor_yield", "numtensor_get_thread_local", "PyObject_Malloc"} <= named
    foreign = {name for name in named - set(system.c_functions()) if not C_FUNCTION.fullmatch(name)}
    assert foreign <= ISO_C | also_there


def test_the_first_kernel_of_a_process_can_call_c_from_a_helper(tmp_path):
    code = "from numtensor.kernels.cpu.runtime import cache; print(cache.address('pool.worker') > 0)"
    assert python(code, NUMTENSOR_CACHE_DIR=str(tmp_path)) == "True"

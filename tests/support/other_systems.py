"""What Linux can show of Windows and macOS. These functions change the process for good, so each runs in its own."""

import ctypes
import importlib
import importlib.util
import os
import platform
import re
import signal
import struct
import sys
import threading
from pathlib import Path
from types import SimpleNamespace

ONLY_ON_LINUX = ["sched_getaffinity"]
ONLY_ON_POSIX = [
    "O_ACCMODE", "O_NOFOLLOW", "O_NONBLOCK", "chown", "fork", "geteuid", "register_at_fork", "sched_yield", "sysconf",
    "uname",
]  # fmt: skip


def _windows_libraries(libc):
    """The few functions of Windows that we call, made of their counterparts. Every stack counts as small."""
    threads = {}

    def new_key(destructor):
        key = ctypes.c_uint()
        libc.pthread_key_create(ctypes.byref(key), destructor)
        return key.value

    def new_thread(security, stack_size, start, argument, flags, identifier):
        threading.stack_size(stack_size.value)
        thread = threading.Thread(target=start, args=[argument])
        thread.start()
        threads[id(thread)] = thread
        return id(thread)

    kernel32 = SimpleNamespace(
        SwitchToThread=libc.sched_yield,
        FlsAlloc=new_key,
        FlsGetValue=libc.pthread_getspecific,
        FlsSetValue=libc.pthread_setspecific,
        GetCurrentThreadStackLimits=lambda low, high: None,
        CreateThread=new_thread,
        WaitForSingleObject=lambda handle, timeout: threads[handle.value].join(),
        CloseHandle=lambda handle: threads.pop(handle.value),
    )
    return {"kernel32": kernel32, "ucrtbase": SimpleNamespace(malloc=libc.malloc, free=libc.free)}


def _macos_libraries(libc):
    names = ["malloc", "free", "madvise", "sched_yield", "pthread_self", "pthread_create", "pthread_join"]
    names += [f"pthread_{name}" for name in ("key_create", "getspecific", "setspecific")]
    names += [f"pthread_attr_{name}" for name in ("init", "setstacksize", "destroy")]
    functions = {name: getattr(libc, name) for name in names}
    return {None: SimpleNamespace(**functions, pthread_get_stacksize_np=lambda thread: 512 << 10)}


def pose_as(name):
    """Load `base.system` as that system would, and take away the names that it lacks."""
    for module in "numba", "numpy.random", "concurrent.futures.thread":  # these must know the truth
        importlib.import_module(module)
    load, real_name = ctypes.CDLL, sys.platform
    libraries = (_windows_libraries if name == "win32" else _macos_libraries)(load(None))
    platform.uname()  # it keeps its answer
    for missing in ONLY_ON_LINUX + (ONLY_ON_POSIX if name == "win32" else []):
        delattr(os, missing)
    if name == "win32":
        del signal.SIGKILL
        sys.modules["fcntl"] = sys.modules["resource"] = None
    path = Path(importlib.util.find_spec("numtensor").origin).parent / "base/system.py"
    spec = importlib.util.spec_from_file_location("numtensor.base.system", path)
    sys.modules[spec.name] = system = importlib.util.module_from_spec(spec)
    ctypes.CDLL, sys.platform = libraries.__getitem__, name
    spec.loader.exec_module(system)
    ctypes.CDLL, sys.platform = load, real_name


def job(folder):
    """Threads, a workspace, a large block, LAPACK on a helper thread, a gradient and a checkpoint."""
    os.environ["HOME"] = os.environ["NUMTENSOR_CACHE_DIR"] = folder
    import numtensor as torch
    from numtensor.base import system

    torch.set_num_threads(2)
    x = torch.ones(1100, 1100, requires_grad=True)
    (x * x).backward(x.detach())
    assert (x.grad.numpy() == 2).all()
    assert torch.linalg.inv(torch.full((1, 1), 2.0)).item() == 0.5
    path = os.path.join(folder, "last.pt")
    for value in "first", x.grad:
        torch.save(value, path)
    assert (torch.load(path).numpy() == 2).all()
    assert {Path(name).suffix for name in os.listdir(folder)} == {".kernel", ".pt"}
    print(system.NAME)


def _undefined_in_elf(code):
    (table,) = struct.unpack_from("Q", code, 0x28)
    (count,) = struct.unpack_from("H", code, 0x3C)
    sections = [struct.unpack_from("4xI16xQQI", code, table + 64 * i) for i in range(count)]
    _, start, size, link = next(section for section in sections if section[0] == 2)  # SHT_SYMTAB
    for name, section in struct.iter_unpack("I2xH16x", code[start : start + size]):
        if name and not section:
            yield code[sections[link][1] + name :].partition(b"\0")[0].decode()


def _undefined_in_mach_o(code):
    command = 32
    while (header := struct.unpack_from("II", code, command))[0] != 2:  # LC_SYMTAB
        command += header[1]
    start, count, names = struct.unpack_from("III", code, command + 8)
    for name, section in struct.iter_unpack("IxB10x", code[start : start + 16 * count]):
        if not section:
            yield code[names + name :].partition(b"\0")[0].decode().removeprefix("_")


def symbols_of_kernels(triple, cpu):
    """What object files for that system leave to the linker: all kernels that call C, and a sample of the others."""
    import llvmlite.binding as llvm

    from numtensor.kernels.cpu.native import build
    from numtensor.kernels.cpu.runtime import cache

    kernels = [
        ("launcher", "launch"), ("pool", "spread"), ("pool", "worker"), ("storage", "take", 16, 0),
        ("storage", "release", 16), ("copy", "copy_pieces"), ("reduce", "fold", "sum", "float32"),
        ("pointwise", "loop", "sin", 1, "float32", "float32"), ("pointwise", "loop", "fmod", 0, *["float64"] * 3),
        ("matmul", "tile", "float32", 4, 4, 2, 1),
    ]  # fmt: skip
    cache.bind_c_functions()
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    machine = llvm.Target.from_triple(triple).create_target_machine(cpu, opt=3, codemodel="jitdefault", jit=True)
    optimised = build._optimised  # for this CPU, whose layout of data Numba has assumed

    def retargeted(function, count, _):
        module, name = optimised(function, count, cache.target_machine())
        module = llvm.parse_assembly(re.sub(r".*@llvm\.(x86\.sse2\.pause|aarch64\.isb).*", "", str(module)))
        module.triple, module.data_layout = triple, str(machine.target_data)
        return module, name

    build._optimised = retargeted
    undefined = _undefined_in_mach_o if "apple" in triple else _undefined_in_elf
    for module, builder, *arguments in kernels:
        function = getattr(importlib.import_module(f"numtensor.kernels.cpu.native.{module}"), builder)(*arguments)
        yield from undefined(build.object_code(function, "kernel", machine))

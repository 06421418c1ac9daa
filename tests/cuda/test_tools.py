"""The catalog of kernels, and the parts of `on_gpu` that can be tried with no PyTorch and few minutes."""

import ast
import signal
import time
from pathlib import Path

import numtensor as torch
from numtensor.kernels.cuda import native
from numtensor.kernels.cuda.runtime import cache
from numtensor.kernels.cuda.runtime.abi import LARGE
from numtensor.kernels.scalar.generated import SOURCES
from tests.cuda import benchmark, on_gpu, precompile
from tests.support.cuda.catalog import kernels, with_samples


def words_of(kernel):
    return cache.body(kernel[0], kernel[1:]).__code__.co_argcount


def test_the_catalog_has_every_builder():
    """So that `assemble` leaves none out. A builder is a function that no other code of the kernels calls."""
    modules = {path.stem: ast.parse(path.read_text()) for path in Path(native.__file__).parent.glob("*.py")}
    calls = [node for tree in modules.values() for node in ast.walk(tree) if isinstance(node, ast.Call)]
    called = {call.func.id for call in calls if isinstance(call.func, ast.Name)}
    builders = {
        f"{module}.{node.name}"
        for module in modules.keys() - {"build", "intrinsics", "target"}
        for node in modules[module].body
        if isinstance(node, ast.FunctionDef) and not node.decorator_list and node.name not in called
    }
    assert "conv.tiled" in builders and builders <= {kernel[0] for kernel in with_samples()}


def test_the_benchmark_runs_and_the_catalog_has_its_kernels():
    """Fused kernels are generated, and the catalog has only samples of those."""
    builders = {kernel[0] for kernel in precompile.kernels_of(benchmark.run_each_once)}
    assert {"pad.unpad", "conv.tiled", "update.apply"} <= builders <= {"fused.loop", *(each[0] for each in kernels())}


def test_workers_can_build_generated_kernels():
    small, large = torch.empty(3, device="cuda"), torch.empty(LARGE, device="cuda")
    scalar, fused = precompile.kernels_of(lambda: list(map(torch.nn.functional.hardswish, (small, large))))
    assert scalar[1] in SOURCES and fused[0] == "fused.loop"
    with precompile.workers(1) as pool:
        assert list(pool.map(words_of, [scalar, fused])) == [words_of(scalar), words_of(fused)]


def test_a_stage_that_hangs_is_stopped_at_the_deadline(monkeypatch, capsys):
    """Like a kernel that never ends, it ignores Ctrl-C."""
    monkeypatch.setattr(on_gpu, "GRACE_SECONDS", 0.5)
    hang = f"import signal; signal.signal({signal.SIGINT.value}, signal.SIG_IGN); signal.pause()"
    assert not on_gpu.passes(["timeit", hang], time.monotonic() + 1.5)
    assert "stopped at the deadline" in capsys.readouterr().out
    assert on_gpu.passes(["timeit", "-n1", "pass"], time.monotonic() + 60)

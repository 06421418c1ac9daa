"""Canaries for what we use of Numba, llvmlite and numba-cuda beyond their documented APIs.

Each says what we rely on and where, and tests it apart from our own code. So after an upgrade, the one that fails
names the cause. The last test finds private names in the source that have no canary.
"""

import ast
import contextlib
import importlib.util
import inspect
import re
import textwrap
from pathlib import Path

import llvmlite.binding as llvm
import numba
import numpy as np
import pytest
from llvmlite import ir
from numba.core import bytecode, cgutils, compiler, config, interpreter
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target
from numba.extending import intrinsic, overload

from tests.support.imports import PACKAGE
from tests.support.processes import python

WATCHED = set()
needs_numba_cuda = pytest.mark.skipif(not importlib.util.find_spec("numba_cuda"), reason="numba-cuda is not installed")


def canary(*names):
    WATCHED.update(names)
    return lambda test: test


@pytest.fixture(autouse=True)
def compiler_lock(request):
    """Numba's pipeline asserts that it is held. The lock's own canary starts without it."""
    with contextlib.nullcontext() if "lock" in request.node.name else global_compiler_lock:
        yield


def add_one(x):
    return x + 1


def lowered(function, **options):
    """The result of Numba's pipeline, before it is optimised."""
    flags = compiler.Flags()
    cpu_target.options.parse_as_flags(flags, {"nopython": True, **options})
    flags.no_compile = True
    contexts = cpu_target.typing_context, cpu_target.target_context
    return compiler.compile_extra(*contexts, function, (numba.int64,), numba.int64, flags, {})


@canary("numba.core.compiler", "numba.core.registry.cpu_target", "_final_module")
def test_the_pipeline_gives_a_module_whose_function_takes_a_result_and_an_error():
    """`frontend.whole_pipeline` takes the module, and calls the function by this convention from its own entry."""
    result = lowered(add_one)
    result.library.finalize()
    function = result.library._final_module.get_function(result.fndesc.mangled_name)
    assert str(function.global_value_type) == "i32 (ptr, ptr, i64)"


@canary("_finalize_final_module")
def test_only_the_last_step_of_finalize_makes_machine_code():
    """`frontend.whole_pipeline` replaces that step, since it emits the object file itself."""
    result, calls = lowered(add_one), []
    result.library._finalize_final_module = lambda: calls.append("last step")
    result.library.finalize()
    assert calls == ["last step"]
    assert "alloca" not in str(result.library._final_module.get_function(result.fndesc.mangled_name))  # it is optimised
    assert not cpu_target.target_context.codegen()._engine.is_symbol_defined(result.fndesc.mangled_name)


@canary("_tm")
def test_the_optimiser_asks_the_code_generator_for_its_machine(monkeypatch):
    """`frontend.whole_pipeline` puts its own machine there, so that loops get the widest vectors."""
    codegen, used, create = cpu_target.target_context.codegen(), [], llvm.create_pass_builder
    ours = llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine()
    monkeypatch.setattr(llvm, "create_pass_builder", lambda tm, options: used.append(tm) or create(tm, options))
    monkeypatch.setattr(codegen, "_tm", ours)
    lowered(add_one).library.finalize()
    assert used and all(machine is ours for machine in used)


@canary("_nrt")
def test_options_switch_off_reference_counts_and_wrappers():
    """`frontend.whole_pipeline.OPTIONS`: a kernel is linked in processes that lack Numba's runtime."""
    with pytest.raises(Exception, match="NRT"):
        lowered(lambda x: len([x, x]), _nrt=False)
    result = lowered(add_one, _nrt=False, no_cpython_wrapper=True, no_cfunc_wrapper=True)
    result.library.finalize()
    defined = [each.name for each in result.library._final_module.functions if not each.is_declaration]
    assert defined == [result.fndesc.mangled_name]


@canary("numba.core.compiler_lock.global_compiler_lock")
def test_numba_compiles_under_one_reentrant_lock():
    """Both `build` modules hold it while they change Numba's state, so that no user's function sees the change."""
    held = []

    @intrinsic
    def note(typing):
        held.append(global_compiler_lock.is_locked())
        return numba.int64(), lambda context, builder, signature, args: ir.IntType(64)(0)

    lowered(lambda x: note())
    assert held and all(held)
    with global_compiler_lock:
        lowered(add_one)


@canary("numba.core.config")
def test_the_switch_of_the_jit_is_read_at_each_decoration(monkeypatch):
    """`cpu.native.build.jit_enabled` overrides NUMBA_DISABLE_JIT while a kernel's helpers are decorated."""
    monkeypatch.setitem(vars(config), "DISABLE_JIT", True)
    assert numba.njit(add_one) is add_one
    monkeypatch.setitem(vars(config), "DISABLE_JIT", False)
    assert numba.njit(add_one) is not add_one


@canary("numba.core.cgutils")
def test_the_helpers_for_intrinsics_exist():
    """The intrinsics of both devices call them."""
    source = "".join(path.read_text(encoding="utf-8") for path in PACKAGE.glob("kernels/**/*.py"))
    used = set(re.findall(r"\bcgutils\.(\w+)", source))
    assert used and used <= set(dir(cgutils))


@canary("numba.core.bytecode", "numba.core.interpreter", "numba.core.ir")
def test_bytecode_becomes_blocks_without_the_values_of_globals():
    """`frontend.flow` has the code read once, and looks up the globals of each function by name."""
    identity = bytecode.FunctionIdentity.from_function(eval("lambda x: x + unknown", {"__name__": __name__}))
    (block,) = interpreter.Interpreter(identity).interpret(bytecode.ByteCode(identity)).blocks.values()
    values = [each.value for each in block.body]
    assert [each.name for each in values if isinstance(each, numba.core.ir.Global)] == ["unknown"]
    assert [each.op for each in values if isinstance(each, numba.core.ir.Expr)] == ["binop", "cast"]


@canary("_overload_func", "_jit_options", "_definition_func", "numba.core.errors")
def test_a_template_shows_the_function_that_declared_it():
    """`frontend.operations` calls these itself, and takes a NumbaError to mean that a template does not fit."""

    def plain(x): ...

    def choose(x):
        return add_one

    def define(typing): ...

    overload(plain, jit_options={"forceinline": True})(choose)
    native, context = intrinsic(define), cpu_target.typing_context
    context.refresh()
    (chooser,), (definer,) = (context.resolve_value_type(each).templates for each in (plain, native))
    assert (chooser._overload_func, chooser._jit_options["forceinline"]) == (choose, True)
    assert definer._definition_func is define
    assert issubclass(numba.TypingError, numba.core.errors.NumbaError)


@canary(*[f"numba.core.{each}" for each in ("callconv", "cpu", "typing")], "numba.np.arrayobj")
@canary(*[f"numba.core.typing.{each}" for each in ("cmathdecl", "mathdecl", "npydecl")])
@canary(
    *[f"numba.cpython.{each}" for each in ("cmathimpl", "iterators", "mathimpl", "numbers", "rangeobj", "tupleobj")]
)
def test_contexts_load_their_registries_in_one_method():
    """`frontend.contexts` overrides it, and names the few modules whose import registers what kernels need."""
    for context in (numba.core.typing.Context, numba.core.cpu.CPUContext):
        assert "load_additional_registries" in vars(context)
        assert "self.load_additional_registries()" in inspect.getsource(context.refresh)


@canary("_version.py")
def test_a_file_holds_the_version():
    """`cpu.runtime.cache` reads it, since a warm start must not import Numba."""
    assert numba.__version__ in Path(numba.__file__).with_name("_version.py").read_text(encoding="utf-8")


def test_a_loop_ends_with_a_branch_of_the_builder_that_intrinsics_get():
    """`cpu.native.intrinsics.interleave` replaces `builder.branch` once, to put a hint on the jump back."""
    jumps_back = []

    @intrinsic
    def spy(typing):
        def generate(context, builder, signature, args):
            def branch(target):
                del builder.branch
                jumps_back.append(target.is_terminated)
                return builder.branch(target)

            builder.branch = branch

        return numba.void(), generate

    def loop(count):
        for _ in range(count):
            spy()
        return 0

    lowered(loop)
    assert jumps_back == [True]


def test_metadata_can_refer_to_itself():
    """`cpu.native.vectors.hint_loop` builds such a node from llvmlite's parts, as `add_metadata` cannot."""
    module = ir.Module()
    node = ir.MDValue(module, [], name=str(len(module.metadata)))
    node.operands = (node,)
    assert re.search(r"!0 = !\{ *!0 *\}", str(module))


@canary("_can_compile")
def test_a_dispatcher_shows_how_it_was_made():
    """`userops.custom_op` knows a kernel by its class's name, and jits its function again with the same options."""
    lazy = numba.njit(fastmath=True, locals={"x": numba.int64})(add_one)
    assert type(lazy).__name__ == "CPUDispatcher"
    assert lazy._can_compile and not numba.njit("int64(int64)")(add_one)._can_compile
    again = numba.jit(locals=lazy.locals, **lazy.targetoptions)(lazy.py_func)
    assert (again.locals, again.targetoptions["fastmath"]) == ({"x": numba.int64}, True)


@canary("_numba_type_")
def test_an_object_can_state_its_own_type():
    """`userops.custom_op` makes a GPU array read-only in this way."""

    class Typed:
        _numba_type_ = numba.typeof(np.zeros(1)).copy(readonly=True)

    assert not numba.typeof(Typed()).mutable


def in_own_process(check, simulated):
    """numba.cuda decides on its simulator when it is imported."""
    source = textwrap.dedent(inspect.getsource(check))
    prelude = "import numpy\nvars(numpy).setdefault('row_stack', numpy.vstack)\n"  # as `cuda.native.target` does
    python(f"{prelude}{source}\n{check.__name__}()", NUMBA_ENABLE_CUDASIM=str(int(simulated)))


@needs_numba_cuda
@canary("numba.cuda.dispatcher")
def test_numba_cuda_asks_one_function_for_the_device():
    """`cuda.native.build` replaces it, and so compiles kernels with device functions where there is no GPU."""

    def check():
        from types import SimpleNamespace

        from numba import cuda, int64, void
        from numba.cuda import dispatcher

        assert callable(dispatcher.get_current_device)
        dispatcher.get_current_device = lambda: SimpleNamespace(compute_capability=(9, 0))
        helper = cuda.jit(device=True)(lambda x: None)
        assert ".entry" in cuda.compile_ptx(lambda x: helper(x), void(int64), cc=(9, 0))[0]

    in_own_process(check, simulated=False)


@needs_numba_cuda
def test_a_gpu_kernel_and_a_gpu_array_can_be_changed():
    """`userops.custom_op` copies a kernel through its class, and overwrites the type that an array has cached."""

    def check():
        from functools import cached_property

        from numba import cuda

        kernel = cuda.jit(fastmath=True)(lambda x: None)
        assert type(kernel).__name__ == "CUDADispatcher" and kernel._can_compile
        assert type(kernel)(kernel.py_func, targetoptions=kernel.targetoptions).targetoptions["fastmath"]
        assert isinstance(cuda.devicearray.DeviceNDArray._numba_type_, cached_property)

    in_own_process(check, simulated=False)


@needs_numba_cuda
def test_the_simulator_wraps_arrays_and_swaps_the_name_cuda():
    """`userops.custom_op` wraps its memory so. `cuda.native.target` counts on the swap in the kernel's own module."""

    def check():
        import numpy as np

        global cuda
        from numba import cuda

        def body(out):
            out[cuda.threadIdx.x] = 1

        kernel, memory = cuda.jit(body), np.zeros(2)
        assert type(kernel).__name__ == "FakeCUDAKernel" and kernel.fn is body
        kernel[1, 2](cuda.devicearray.FakeCUDAArray(memory))
        assert memory.tolist() == [1, 1]

    in_own_process(check, simulated=True)


@canary("numba.core.entrypoints", "_already_initialized")
def test_one_flag_keeps_numba_from_loading_its_extensions():
    """`frontend.whole_pipeline` sets it while a kernel compiles, since rocket-fft would import all of `scipy.fft`."""
    script = """
import sys
from numba.core import entrypoints
for is_done in (True, False):
    entrypoints._already_initialized = is_done
    entrypoints.init_all()
    print("rocket_fft" in sys.modules)
"""
    assert python(script).split() == ["False", "True"]


def names_defined_in(tree):
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            yield node.name
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            yield node.id
        elif isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name) and node.value.id == "self":
            yield node.attr


def internals_used_in(tree):
    """Names with a leading underscore, and modules below Numba's public ones."""
    fragments = {part for node in ast.walk(tree) if isinstance(node, ast.JoinedStr) for part in node.values}
    for node in set(ast.walk(tree)) - fragments:
        if isinstance(node, ast.ImportFrom) and re.match(r"numba\.(?!extending$)", node.module):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and re.match("numba|llvmlite", node.module):
            yield from (alias.name for alias in node.names if alias.name.startswith("_"))
        elif isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names if alias.name.startswith("numba."))
        elif isinstance(node, ast.Attribute | ast.Constant):
            name = node.attr if isinstance(node, ast.Attribute) else str(node.value)
            if re.fullmatch(r"_[a-z][\w.]+|numba\.\w+\.[\w.]+", name):
                yield name


def test_each_private_name_in_the_source_has_a_canary():
    ours, used = {"_replace", "_fields", "_fields_", "_make", "_asdict"}, set()
    for path in PACKAGE.rglob("*.py"):
        source = path.read_text(encoding="utf-8")
        tree = ast.parse(source)
        ours.update(names_defined_in(tree))
        handles_numba = {"native", "custom_op"} & set(path.relative_to(PACKAGE).parts)
        if handles_numba or re.search(r'(import|from|import_module\() ?"?(numba|llvmlite)', source):
            used.update(internals_used_in(tree))
    assert used - ours == WATCHED

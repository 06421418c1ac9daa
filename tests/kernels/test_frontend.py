"""The short way through Numba gives what the whole pipeline would, and the package's kernels take it."""

import ctypes
import importlib
import itertools
import math
import operator

import llvmlite.binding as llvm
import numba
import numpy as np
import pytest
from numba import float32, int64, uint8, uint64
from numba.core import typed_passes
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target

from numtensor.kernels.cpu.native import build
from numtensor.kernels.cpu.native.build import inline
from numtensor.kernels.cpu.native.frontend import inference
from numtensor.kernels.cpu.native.frontend.emission import module_of
from numtensor.kernels.cpu.runtime import cache
from numtensor.kernels.scalar.jitable import by_kind, jitable
from tests.support.processes import python

NUMBERS = (-7, -1, 0, 1, 2, 5, 12)
SYMBOLS = (f"test_frontend_{each}" for each in itertools.count())
TABLE, ARRAY, NEVER = (3, 1, 4), np.array([2, 7, 1]), 0
halved = by_kind(floats=lambda x: x / 2, integers=lambda x: x >> 1)


def compiled(function):
    symbol, words = next(SYMBOLS), [ctypes.c_int64] * (1 + function.__code__.co_argcount)
    with cache.lock:
        code = build.object_code(function, symbol, cache.target_machine())
        return ctypes.CFUNCTYPE(*words)(cache._link(code, symbol))


@pytest.fixture
def short_way_only(monkeypatch):
    def refuse(*_):
        raise  # what the front end raised

    monkeypatch.setattr(build, "optimised_by_numba", refuse)


def ranges(a, b):
    total = 0
    for i in range(a):
        for j in range(i, b):
            total += i * j + 1
    for step in (-3, -1, 2, 5):
        for i in range(a, b, step):
            total = total * 3 % 1009 + i
    return total


def jumps(a, b):
    turns = last = 0
    while a < 20 and (b != 3 or a < 0):
        a += 1
        if a % 3 == 0:
            continue
        for last in range(b):
            if last > a:
                break
        else:
            turns += 100
        if turns > 500:
            return -turns
    return turns + last + a


def swaps(a, b):
    before = 9
    for _ in range(3):
        a, b, before = b, a + before, a
    return a * 10000 + b * 100 + before


def assigned_on_one_side(a, b):
    if a > 0:
        kept = b
    b += 1
    return kept * b if a > 0 else b


def tuples(a, b):
    pair = divmod(a, 5)
    total = pair[0] - pair[-1] + TABLE[b % 3] + ARRAY[a % 3] + len(TABLE)
    for index, each in enumerate((a, b, 4)):
        total += index * each
    return total + min(a, b, 1) + max(*pair)


@jitable
def ordered(a, b):
    if a > b:
        return b, a
    return a, b


def helpers(a, b):
    low, high = ordered(a, b)
    return ordered(high, 3)[0] - ordered(*ordered(low, 0))[1] + halved(a) + int(halved(b * 3.0))


def constant_branch(a, b):
    if NEVER or NEVER > 1:
        a = a.has_no_such_attribute
    return a + b


@pytest.mark.parametrize("function", [ranges, jumps, swaps, assigned_on_one_side, tuples, helpers, constant_branch])
def test_a_function_of_integers_gives_what_python_gives(function, short_way_only):
    run = compiled(function)
    for a, b in itertools.product(NUMBERS, repeat=2):
        assert run(a, b) == function(a, b), (a, b)


times = inline(lambda x, factor: x * factor)


def widths(a, b):
    """Each term comes out differently if a variable has another type."""
    narrow = wide = float32(a) / float32(3)
    for _ in range(b):
        narrow = times(narrow, float32(1.1))
        wide = times(wide, 1.1)
    pruned = 0.0 if NEVER else narrow
    joined = narrow if b > 1 else 0
    mixed = uint64(2**53 + 1) + b
    terms = (
        int64(narrow * 2**40) + int64(wide * 2**40) + int64(pruned * pruned * 2**30) + int64(joined * joined * 2**30)
    )
    return terms + int64(mixed) + uint8(a) + int64(math.sqrt(float32(b * b + 1)) * 2**40) + a**2


def test_variables_get_the_types_that_numba_gives_them(short_way_only):
    ours, numbas = compiled(widths), numba.njit(widths)
    for a, b in itertools.product(NUMBERS, repeat=2):
        assert ours(a, b) == numbas(a, b), (a, b)


def test_closures_of_one_code_keep_their_own_constants(short_way_only):
    def scaling(factor):
        return lambda a: a * factor if factor else -1

    assert [compiled(scaling(each))(7) for each in (2, 0, 1.5)] == [14, -1, 10]


def test_the_whole_pipeline_takes_what_the_short_way_does_not_know():
    def with_keywords(a, b):
        return times(factor=a, x=b) + a

    with global_compiler_lock, pytest.raises(NotImplementedError):
        module_of(with_keywords, 2, "kernel")
    machine = cpu_target.target_context.codegen()._tm
    assert compiled(with_keywords)(5, 3) == 20
    assert cpu_target.target_context.codegen()._tm is machine


def test_a_mistake_in_a_kernel_gets_numbas_message():
    with pytest.raises(numba.TypingError, match="Unknown attribute 'length'"):
        compiled(lambda a: a.length)


KERNELS = [
    ("launcher.launch",), ("pool.worker",), ("pointwise.driver",), ("copy.copier", 4), ("copy.adder", "float32"),
    ("reduce.fold", "sum", "float32"), ("generate.random", "normal", "float32"), ("sorting.top", "float32", 1),
    ("pointwise.loop", "gelu", 1, "bfloat16", "bfloat16"), ("pointwise.loop", "pow", 0, *["float32"] * 3),
    ("jacobi.svd", "complex64", 4), ("triangular.by_columns", "float32"), ("elimination.lu", "complex128", 2),
    ("winograd.driver", 8), ("winograd_sides.image", 8, 4096, 1), ("softmax.forward", "float32", 8, 1),
]  # fmt: skip


def kernel(name, *arguments):
    module, _, builder = f"{cache.NATIVE}.{name}".rpartition(".")
    return getattr(importlib.import_module(module), builder)(*arguments)


@pytest.mark.parametrize("named", KERNELS, ids=lambda named: "-".join(map(str, named)))
def test_kernels_take_the_short_way(named):
    function = kernel(*named)
    with global_compiler_lock:
        llvm.parse_assembly(str(module_of(function, function.__code__.co_argcount, "kernel"))).verify()


@pytest.mark.slow
def test_no_common_kernel_loads_the_rest_of_numba(tmp_path):
    """The whole pipeline would, and so would one template that is applied in Numba's way."""
    code = """
import sys
from numtensor.cli import warmup
warmup.warm_up(list(warmup.GROUPS), "float32")
print("numba.cpython.numbers" in sys.modules, "numba.cpython.unicode" in sys.modules)
"""
    assert python(code, NUMTENSOR_CACHE_DIR=str(tmp_path)).endswith("True False")


def our_operators(typed):
    """Each operator of a function and its helpers, with the types that its operands are converted to."""
    for block in typed.taken:
        for value, kind, detail, _ in block.statements:
            action = typed.steps[value].action if value in typed.steps else None
            if kind == "operator" and detail not in (operator.getitem, operator.setitem):
                yield typed.function.__code__, detail, tuple(map(numba.types.unliteral, action.parameters))
            if isinstance(action, inference.Typed):
                yield from our_operators(action)


@pytest.mark.slow
@pytest.mark.parametrize("named", KERNELS, ids=lambda named: "-".join(map(str, named)))
def test_the_operators_of_a_kernel_have_the_types_that_numba_gives_them(named, monkeypatch):
    numbas, infer = set(), typed_passes.type_inference_stage

    def watched(typing, target, body, *args, **kwargs):
        found = infer(typing, target, body, *args, **kwargs)
        for node, signature in found.calltypes.items():
            if isinstance(node, numba.core.ir.Expr) and node.op in ("binop", "inplace_binop", "unary"):
                name = node.immutable_fn if node.op == "inplace_binop" else node.fn
                numbas.add((body.func_id.code, name, tuple(map(numba.types.unliteral, signature.args))))
        return found

    monkeypatch.setattr(typed_passes, "type_inference_stage", watched)
    function = kernel(*named)
    count = function.__code__.co_argcount
    with global_compiler_lock:
        build.optimised_by_numba(function, count, "kernel", cache.target_machine())
        ours = set(our_operators(inference.Typed(function, (int64,) * count)))
    inferred_now = {code for code, _, _ in numbas}  # Numba keeps the helpers of earlier kernels
    assert function.__code__ in inferred_now or not {each for each in ours if each[0] is function.__code__}
    assert ours and {each for each in ours if each[0] in inferred_now} <= numbas


def test_a_kernel_at_a_lower_level_leaves_numbas_setting_alone(monkeypatch):
    levels, usual = [], numba.config.OPT
    monkeypatch.setattr(build, "object_code", lambda *_: levels.append(numba.config.OPT) or b"")
    with cache.lock:
        cache._build(f"{cache.NATIVE}.copy", "copier", (4,), "kernel")
        cache._build(f"{cache.NATIVE}.copy", "adder", ("float32",), "kernel")
    assert levels == [min(usual, 2), usual]
    assert numba.config.OPT is usual

"""What each primitive declares about itself is true."""

import math
import re
import sys

import pytest

import numtensor as torch
from numtensor import func
from numtensor.base.dtypes import float32, int64
from numtensor.base.layout import contiguous
from numtensor.core.mask_traits import DependenceKind
from numtensor.core.observers import Observer, observing
from numtensor.core.primitive import PRIMITIVES, Primitive, View
from numtensor.history.masks import rules
from numtensor.kernels.cpu.native import build, pointwise
from numtensor.kernels.cpu.runtime.cache import target_machine
from numtensor.kernels.host import host_has
from numtensor.kernels.scalar.generated import SOURCES
from numtensor.primitives.families.complex import ComplexPointwise, FromReal
from numtensor.primitives.families.pointwise import Pointwise
from numtensor.testing import assert_close
from numtensor.userops.custom_op.primitive import CustomOp
from tests.support.op_table import OPS, RANDOM_OPS

BUILT_IN = {name: each for name, each in PRIMITIVES.items() if name not in SOURCES and not isinstance(each, CustomOp)}
POINTWISE = {name: each for name, each in BUILT_IN.items() if isinstance(each, Pointwise)}


class Failures(Observer):
    def __init__(self):
        self.primitives = set()

    def failed(self):
        """The dispatcher calls this while it applies the primitive whose kernel raised."""
        self.primitives.add(sys._getframe(1).f_locals["primitive"])


def test_the_kernels_that_refuse_values_are_those_that_may_raise():
    failures = Failures()
    for op in OPS + RANDOM_OPS:
        for case in op.bad_cases():
            tensors = case.tensors()
            with observing(failures), pytest.raises(case.sample.error):
                case(*tensors)
    with observing(failures), pytest.raises(torch.linalg.LinAlgError):
        torch.linalg.solve_triangular(torch.zeros(2, 2), torch.ones(2, 1), upper=True)
    graph = func.make_graph(func.sparse_jacobian(lambda x, index: x[index]))(torch.ones(2), torch.tensor([0]))
    with observing(failures), pytest.raises(RuntimeError, match="sparse pattern"):
        graph(torch.ones(2), torch.tensor([1]))
    with observing(failures), pytest.raises(IndexError, match="out of bounds"):
        torch.vmap(torch.nn.functional.nll_loss)(torch.ones(1, 2), torch.tensor([2]))
    only_kept_in_order = {PRIMITIVES["seek"]}
    declared = {each for each in BUILT_IN.values() if each.may_raise}
    assert failures.primitives | only_kept_in_order == declared


def test_a_compiled_call_keeps_a_check_whose_result_is_unused():
    def function(x, index):
        x.gather(0, index)
        return x * 2

    compiled = torch.compile(function, fullgraph=True)
    for _ in range(2):
        compiled(torch.ones(2), torch.tensor([1]))
    with pytest.raises(RuntimeError, match="out of bounds"):
        compiled(torch.ones(2), torch.tensor([2]))


def test_each_differentiable_kernel_has_both_modes_and_passes_masks():
    has_kernel = [each for each in BUILT_IN.values() if each.is_view or type(each).kernel is not Primitive.kernel]
    differentiable = [each for each in has_kernel if each.differentiable]
    assert not [each for each in differentiable if type(each).vjp is Primitive.vjp or type(each).jvp is Primitive.jvp]
    ends_masks = {each.name for each in differentiable if each.dependence is DependenceKind.UNKNOWN}
    assert ends_masks == {"ambiguous_draw", "channel_sums"}
    assert set(rules._DEPENDENCES) == set(DependenceKind)


def test_functionalize_copies_a_view_that_it_has_never_heard_of():
    class Tail(View):
        def view(self, source, params):
            return source.restrided((source.shape[0] - 1,), source.strides), source.strides[0]

    tail = Tail("tail")
    try:
        function = func.functionalize(tail, remove="mutations_and_views")
        assert [step.name for step in func.make_graph(function)(torch.ones(3)).steps] == ["tail_copy"]
        assert function(torch.arange(3.0)).tolist() == [1, 2]
    finally:
        del PRIMITIVES["tail"]
        PRIMITIVES.pop("tail_copy", None)


def runs_on_vectors(primitive, dtype):
    """Whether the loop that LLVM makes of its scalar function stores vectors, which no libm function has computed."""
    operands = [contiguous((1,), dtype, "cpu")] * (primitive.arity or 2)
    types = [primitive.out_dtype(operands), *primitive.operand_dtypes(operands)]
    with build.jit_enabled():
        loop = pointwise.loop(primitive.name, 0, *[each.name for each in types])
        module, _ = build._optimised(loop, 2, target_machine())
    blocks = re.findall(r"^vector\.body.*?\n\n", str(module), re.MULTILINE | re.DOTALL)
    return any("store <" in each and not re.search(r"frem|[su]div|call [^@]*@(?!llvm\.)", each) for each in blocks)


POLYNOMIALS = ["tan", "asin", "acos", "atan", "atan2", "sinh", "cosh", "asinh", "acosh", "atanh", "pow"]


def vectorising_cases():
    """Each case compiles a loop, so those of the simplest functions are slow tests."""
    for name, primitive in POINTWISE.items():
        is_quick = name in POLYNOMIALS or not primitive.vectorises(torch.int64)
        dtypes = {"floats": [float32], "integers": [int64]}.get(primitive.takes, [float32, int64])
        if isinstance(primitive, ComplexPointwise) and not isinstance(primitive, FromReal):
            dtypes = [torch.complex64]
        for dtype in dtypes:
            yield pytest.param(primitive, dtype, id=f"{name}-{dtype.name}", marks=() if is_quick else pytest.mark.slow)


@pytest.mark.skipif(not host_has("avx512dq"), reason="with fewer vector instructions, LLVM may prefer scalar loops")
@pytest.mark.parametrize(("primitive", "dtype"), list(vectorising_cases()))
def test_it_vectorises_where_it_says_so(primitive, dtype):
    assert runs_on_vectors(primitive, dtype) == primitive.vectorises(dtype)


def kernel_count(function, *args):
    compiled = torch.compile(function, fullgraph=True)
    for _ in range(2):
        assert_close(compiled(*args), function(*args), rtol=0, atol=0, equal_nan=True)
    return int(re.search(r"# (\d+) kernels", compiled.explain())[1])


@pytest.mark.parametrize("dtype", [torch.float32, pytest.param(torch.float64, marks=pytest.mark.slow)], ids=str)
def test_functions_that_vectorise_share_one_kernel(dtype):
    def function(x, y):
        return [getattr(x * 0.5, name)(*[y] * (POINTWISE[name].arity - 1)) for name in POLYNOMIALS]

    # The extremes take the branch of `tan` for huge angles, and the edges of each domain.
    x = torch.cat([torch.linspace(-5, 5, 195), torch.tensor([2, -2, 1e20, torch.inf, torch.nan])]).to(dtype)
    assert kernel_count(function, x, torch.linspace(-3, 3, 200, dtype=dtype)) == 1


def test_a_function_that_does_not_vectorise_fuses_only_on_few_elements():
    def curvature(x):
        return POINTWISE["sinc"](x, 2)

    for slow in (curvature, torch.elementwise(lambda x: math.gamma(x) * 2)):
        assert kernel_count(lambda x, slow=slow: slow(x * 3) + 1, torch.linspace(0, 1, 100)) == 3
    assert kernel_count(lambda x: curvature(x * 3) + 1, torch.linspace(0, 1, 4)) == 1

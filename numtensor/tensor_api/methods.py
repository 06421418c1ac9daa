"""The table of Tensor's methods and operators. Editors and type checkers read them from `TensorMethods`."""

from __future__ import annotations

import builtins
from collections.abc import Sequence
from typing import Any, ClassVar

from numtensor.autograd.gradients import tensor_backward
from numtensor.base import dtypes, missing
from numtensor.core.tensor import Tensor
from numtensor.history import leaves, repointing
from numtensor.interop import dlpack, exchange
from numtensor.operations import (
    arithmetic,
    conversion,
    creation,
    elementary,
    geometry,
    indexing,
    inplace,
    joining,
    logic,
    matrices,
    operators,
    printing,
    products,
    random,
    reductions,
    searching,
    solvers,
    statistics,
    subscript,
    views,
)
from numtensor.operations.arguments import not_a_tensor
from numtensor.operations.conversion import converter
from numtensor.operations.inplace import in_place, restriding
from numtensor.operations.operators import Operator, comparison, direct, reflected, through
from numtensor.primitives.pointwise import ADD, AND, DIV, EQ, GE, GT, LE, LT, MUL, NE, OR, SUB, XOR
from numtensor.tensor_api import legacy, numpy_functions
from numtensor.tensor_api.basics import TensorBasics


def _set_data(self: Tensor, value: Tensor) -> None:
    if not isinstance(value, Tensor):
        raise not_a_tensor("data", value)
    repointing.set_data(self, value)


def _set_requires_grad(self: Tensor, value: bool) -> None:
    leaves.requires_grad_(self, value)


_property: Any = property  # type checkers cannot see through a call of it, so an annotation gives the type


class TensorMethods(TensorBasics):
    def where(self: Any, condition: Tensor, other: Any) -> Tensor:
        """`numtensor.where(condition, self, other)`"""
        return logic.where(condition, self, other)

    def split(
        self: Any, split_size: builtins.int | Sequence[builtins.int], dim: builtins.int = 0
    ) -> tuple[Tensor, ...]:
        """`numtensor.split`"""
        return views.split(self, split_size, dim)

    __array_priority__ = 1000  # for the array types whose operators do not ask `__array_ufunc__`
    __array_ufunc__ = numpy_functions.array_ufunc
    __array__ = conversion.as_array
    __array_function__ = numpy_functions.array_function
    __cuda_array_interface__ = property(exchange.cuda_array_interface)
    __dlpack__, __dlpack_device__ = dlpack.to_capsule, dlpack.dlpack_device
    __float__ = conversion.as_float
    __hash__ = object.__hash__
    __repr__ = printing.describe
    __format__ = printing.formatted
    __reduce__ = conversion.pickled
    __copy__ = conversion.shallow_copy
    __deepcopy__ = conversion.deep_copy
    __getitem__ = subscript.getitem
    __setitem__ = subscript.setitem

    T: Tensor = _property(views.T)
    mT: Tensor = _property(views.mT)
    data: Tensor = _property(
        repointing.get_data, _set_data, doc="`detach()`. Assigning swaps the memory and keeps the history."
    )
    grad: Tensor | None = _property(leaves.read_grad, leaves.assign_grad, lambda self: leaves.assign_grad(self, None))
    grad_fn = property(leaves.grad_fn)
    is_leaf: builtins.bool = _property(leaves.is_leaf)
    requires_grad: builtins.bool = _property(leaves.requires_grad, _set_requires_grad)
    retains_grad: builtins.bool = _property(leaves.retains_grad)
    backward = tensor_backward
    detach_ = leaves.detach_
    register_hook = leaves.register_hook
    requires_grad_ = leaves.requires_grad_
    retain_grad = leaves.retain_grad

    bool = converter("bool", dtypes.bool)
    byte = converter("byte", dtypes.uint8)
    char = converter("char", dtypes.int8)
    short = converter("short", dtypes.int16)
    int = converter("int", dtypes.int32)
    long = converter("long", dtypes.int64)
    float = converter("float", dtypes.float32)
    double = converter("double", dtypes.float64)
    half = converter("half", dtypes.RefusedDtype("float16"))
    bfloat16 = converter("bfloat16", dtypes.RefusedDtype("bfloat16"))

    abs = elementary.abs
    acos = elementary.acos
    acosh = elementary.acosh
    asin = elementary.asin
    asinh = elementary.asinh
    atan = elementary.atan
    atanh = elementary.atanh
    ceil = elementary.ceil
    cos = elementary.cos
    cosh = elementary.cosh
    erf = elementary.erf
    erfc = elementary.erfc
    exp = elementary.exp
    exp2 = elementary.exp2
    expm1 = elementary.expm1
    floor = elementary.floor
    frac = elementary.frac
    log = elementary.log
    log10 = elementary.log10
    log1p = elementary.log1p
    log2 = elementary.log2
    logit = elementary.logit
    nan_to_num = elementary.nan_to_num
    neg = elementary.neg
    reciprocal = elementary.reciprocal
    relu = elementary.relu
    round = elementary.round
    rsqrt = elementary.rsqrt
    sigmoid = elementary.sigmoid
    sign = elementary.sign
    sin = elementary.sin
    sinc = elementary.sinc
    sinh = elementary.sinh
    sqrt = elementary.sqrt
    square = elementary.square
    tan = elementary.tan
    tanh = elementary.tanh
    trunc = elementary.trunc

    add = arithmetic.add
    addcdiv = arithmetic.addcdiv
    addcmul = arithmetic.addcmul
    atan2 = arithmetic.atan2
    bitwise_left_shift = arithmetic.bitwise_left_shift
    bitwise_right_shift = arithmetic.bitwise_right_shift
    clamp = arithmetic.clamp
    clamp_max = arithmetic.clamp_max
    clamp_min = arithmetic.clamp_min
    div = arithmetic.div
    floor_divide = arithmetic.floor_divide
    fmod = arithmetic.fmod
    hypot = arithmetic.hypot
    lerp = arithmetic.lerp
    logaddexp = arithmetic.logaddexp
    maximum = arithmetic.maximum
    minimum = arithmetic.minimum
    mul = arithmetic.mul
    pow = arithmetic.pow
    remainder = arithmetic.remainder
    sub = arithmetic.sub
    true_divide = arithmetic.true_divide
    xlogy = arithmetic.xlogy

    allclose = logic.allclose
    bitwise_and = logic.bitwise_and
    bitwise_not = logic.bitwise_not
    bitwise_or = logic.bitwise_or
    bitwise_xor = logic.bitwise_xor
    eq = logic.eq
    equal = logic.equal
    ge = logic.ge
    gt = logic.gt
    isclose = logic.isclose
    isfinite = logic.isfinite
    isinf = logic.isinf
    isnan = logic.isnan
    le = logic.le
    logical_and = logic.logical_and
    logical_not = logic.logical_not
    logical_or = logic.logical_or
    logical_xor = logic.logical_xor
    lt = logic.lt
    masked_fill = logic.masked_fill
    ne = logic.ne

    all = reductions.all
    amax = reductions.amax
    amin = reductions.amin
    any = reductions.any
    argmax = reductions.argmax
    argmin = reductions.argmin
    count_nonzero = reductions.count_nonzero
    cumprod = reductions.cumprod
    cumsum = reductions.cumsum
    diff = reductions.diff
    max = reductions.max
    mean = reductions.mean
    min = reductions.min
    prod = reductions.prod
    sum = reductions.sum
    sum_to_size = reductions.sum_to_size

    log_softmax = statistics.log_softmax
    logsumexp = statistics.logsumexp
    norm = statistics.norm
    softmax = statistics.softmax
    std = statistics.std
    var = statistics.var

    argsort = searching.argsort
    bincount = searching.bincount
    median = searching.median
    nonzero = searching.nonzero
    sort = searching.sort
    topk = searching.topk
    unique = searching.unique

    broadcast_to = views.broadcast_to
    chunk = views.chunk
    diagonal = views.diagonal
    flatten = views.flatten
    movedim = views.movedim
    narrow = views.narrow
    permute = views.permute
    ravel = views.ravel
    reshape = views.reshape
    select = views.select
    squeeze = views.squeeze
    swapaxes = views.swapaxes
    t = views.t
    tensor_split = views.tensor_split
    transpose = views.transpose
    unbind = views.unbind
    unflatten = views.unflatten
    unsqueeze = views.unsqueeze
    expand = views.expand
    expand_as = views.expand_as
    reshape_as = views.reshape_as
    unfold = views.unfold
    view = views.view
    view_as = views.view_as

    flip = joining.flip
    roll = joining.roll
    tile = joining.tile
    repeat = joining.repeat

    index_put = subscript.index_put
    index_put_ = subscript.index_put_

    gather = indexing.gather
    index_add = indexing.index_add
    index_copy = indexing.index_copy
    index_fill = indexing.index_fill
    index_select = indexing.index_select
    masked_select = indexing.masked_select
    repeat_interleave = indexing.repeat_interleave
    scatter = indexing.scatter
    scatter_add = indexing.scatter_add
    scatter_reduce = indexing.scatter_reduce
    take = indexing.take
    take_along_dim = indexing.take_along_dim

    diag = matrices.diag
    diag_embed = matrices.diag_embed
    diagonal_scatter = matrices.diagonal_scatter
    select_scatter = matrices.select_scatter
    slice_scatter = matrices.slice_scatter
    trace = matrices.trace
    tril = matrices.tril
    triu = matrices.triu

    addmm = products.addmm
    baddbmm = products.baddbmm
    bmm = products.bmm
    dot = products.dot
    matmul = products.matmul
    mm = products.mm
    mv = products.mv
    outer = products.outer

    cross = geometry.cross
    dist = geometry.dist

    det = solvers.det
    slogdet = solvers.slogdet

    clone = conversion.clone
    detach = conversion.detach
    contiguous = conversion.contiguous
    cpu = conversion.cpu
    cuda = conversion.cuda
    item = conversion.item
    numpy = to_numpy = conversion.numpy  # matplotlib knows an array that is not NumPy's by the second name
    to = conversion.to
    tolist = conversion.tolist
    type_as = conversion.type_as
    type = legacy.tensor_type
    new = legacy.new

    new_empty = creation.new_empty
    new_full = creation.new_full
    new_ones = creation.new_ones
    new_tensor = creation.new_tensor
    new_zeros = creation.new_zeros

    bernoulli = random.bernoulli
    multinomial = random.multinomial
    bernoulli_ = random.bernoulli_
    exponential_ = random.exponential_
    normal_ = random.normal_
    random_ = random.random_
    uniform_ = random.uniform_

    copy_ = inplace.copy_
    fill_ = inplace.fill_
    zero_ = inplace.zero_

    abs_ = in_place(abs)
    acos_ = in_place(acos)
    acosh_ = in_place(acosh)
    asin_ = in_place(asin)
    asinh_ = in_place(asinh)
    atan_ = in_place(atan)
    atanh_ = in_place(atanh)
    ceil_ = in_place(ceil)
    cos_ = in_place(cos)
    cosh_ = in_place(cosh)
    erf_ = in_place(erf)
    erfc_ = in_place(erfc)
    exp_ = in_place(exp)
    exp2_ = in_place(exp2)
    expm1_ = in_place(expm1)
    floor_ = in_place(floor)
    frac_ = in_place(frac)
    log_ = in_place(log)
    log10_ = in_place(log10)
    log1p_ = in_place(log1p)
    log2_ = in_place(log2)
    logit_ = in_place(logit)
    nan_to_num_ = in_place(nan_to_num)
    neg_ = in_place(neg)
    reciprocal_ = in_place(reciprocal)
    relu_ = in_place(relu)
    round_ = in_place(round)
    rsqrt_ = in_place(rsqrt)
    sigmoid_ = in_place(sigmoid)
    sign_ = in_place(sign)
    sin_ = in_place(sin)
    sinc_ = in_place(sinc)
    sinh_ = in_place(sinh)
    sqrt_ = in_place(sqrt)
    square_ = in_place(square)
    tan_ = in_place(tan)
    tanh_ = in_place(tanh)
    trunc_ = in_place(trunc)
    add_ = in_place(add, ADD, ("alpha", 1))
    addcdiv_ = in_place(addcdiv, None, ("value", 2))
    addcmul_ = in_place(addcmul, None, ("value", 2))
    atan2_ = in_place(atan2)
    bitwise_left_shift_ = in_place(bitwise_left_shift)
    bitwise_right_shift_ = in_place(bitwise_right_shift)
    clamp_ = in_place(clamp)
    clamp_max_ = in_place(clamp_max)
    clamp_min_ = in_place(clamp_min)
    div_ = in_place(div, DIV)
    floor_divide_ = in_place(floor_divide)
    fmod_ = in_place(fmod)
    hypot_ = in_place(hypot)
    lerp_ = in_place(lerp)
    mul_ = in_place(mul, MUL)
    pow_ = in_place(pow)
    remainder_ = in_place(remainder)
    sub_ = in_place(sub, SUB, ("alpha", 1))
    true_divide_ = in_place(true_divide, DIV)
    xlogy_ = in_place(xlogy)
    bitwise_and_ = in_place(bitwise_and)
    bitwise_not_ = in_place(bitwise_not)
    bitwise_or_ = in_place(bitwise_or)
    bitwise_xor_ = in_place(bitwise_xor)
    eq_ = in_place(eq)
    ge_ = in_place(ge)
    gt_ = in_place(gt)
    le_ = in_place(le)
    logical_and_ = in_place(logical_and)
    logical_not_ = in_place(logical_not)
    logical_or_ = in_place(logical_or)
    logical_xor_ = in_place(logical_xor)
    lt_ = in_place(lt)
    masked_fill_ = in_place(masked_fill)
    ne_ = in_place(ne)
    cumprod_ = in_place(cumprod)
    cumsum_ = in_place(cumsum)
    index_add_ = in_place(index_add)
    index_copy_ = in_place(index_copy)
    index_fill_ = in_place(index_fill)
    scatter_ = in_place(scatter)
    scatter_add_ = in_place(scatter_add)
    scatter_reduce_ = in_place(scatter_reduce)
    tril_ = in_place(tril)
    triu_ = in_place(triu)
    addmm_ = in_place(addmm)
    baddbmm_ = in_place(baddbmm)
    squeeze_ = restriding(squeeze)
    t_ = restriding(t)
    transpose_ = restriding(transpose)
    unsqueeze_ = restriding(unsqueeze)

    absolute, absolute_ = abs, abs_
    negative, negative_ = neg, neg_
    clip, clip_ = clamp, clamp_
    multiply, multiply_ = mul, mul_
    divide, divide_ = div, div_
    subtract, subtract_ = sub, sub_
    arcsin, arcsin_ = asin, asin_
    arccos, arccos_ = acos, acos_
    arctan, arctan_ = atan, atan_
    arctan2, arctan2_ = atan2, atan2_
    arcsinh, arcsinh_ = asinh, asinh_
    arccosh, arccosh_ = acosh, acosh_
    arctanh, arctanh_ = atanh, atanh_
    swapdims = transpose
    moveaxis = movedim
    greater, greater_ = gt, gt_
    greater_equal, greater_equal_ = ge, ge_
    less, less_ = lt, lt_
    less_equal, less_equal_ = le, le_
    not_equal, not_equal_ = ne, ne_
    inverse = solvers.inv

    __add__: ClassVar[Operator] = direct(ADD)
    __radd__: ClassVar[Operator] = reflected(ADD)
    __iadd__: ClassVar[Operator] = add_
    __sub__: ClassVar[Operator] = direct(SUB)
    __rsub__: ClassVar[Operator] = reflected(SUB)
    __isub__: ClassVar[Operator] = sub_
    __mul__: ClassVar[Operator] = direct(MUL)
    __rmul__: ClassVar[Operator] = reflected(MUL)
    __imul__: ClassVar[Operator] = mul_
    __truediv__: ClassVar[Operator] = direct(DIV)
    __rtruediv__: ClassVar[Operator] = reflected(DIV)
    __itruediv__: ClassVar[Operator] = div_
    __floordiv__: ClassVar[Operator] = through(floor_divide)
    __rfloordiv__: ClassVar[Operator] = through(floor_divide, True)
    __ifloordiv__: ClassVar[Operator] = floor_divide_
    __mod__: ClassVar[Operator] = through(remainder)
    __rmod__: ClassVar[Operator] = through(remainder, True)
    __imod__: ClassVar[Operator] = remainder_
    __pow__: ClassVar[Operator] = through(pow)
    __rpow__: ClassVar[Operator] = through(pow, True)
    __ipow__: ClassVar[Operator] = pow_
    __and__: ClassVar[Operator] = direct(AND)
    __rand__: ClassVar[Operator] = direct(AND)
    __iand__: ClassVar[Operator] = bitwise_and_
    __or__: ClassVar[Operator] = direct(OR)
    __ror__: ClassVar[Operator] = direct(OR)
    __ior__: ClassVar[Operator] = bitwise_or_
    __xor__: ClassVar[Operator] = direct(XOR)
    __rxor__: ClassVar[Operator] = direct(XOR)
    __ixor__: ClassVar[Operator] = bitwise_xor_
    __lshift__: ClassVar[Operator] = through(bitwise_left_shift)
    __rlshift__: ClassVar[Operator] = through(bitwise_left_shift, True)
    __ilshift__: ClassVar[Operator] = bitwise_left_shift_
    __rshift__: ClassVar[Operator] = through(bitwise_right_shift)
    __rrshift__: ClassVar[Operator] = through(bitwise_right_shift, True)
    __irshift__: ClassVar[Operator] = bitwise_right_shift_
    __matmul__, __rmatmul__ = operators.matmul, operators.reflected_matmul
    __eq__, __ne__ = comparison(EQ), comparison(NE)  # type: ignore[assignment]
    __lt__, __le__, __gt__, __ge__ = comparison(LT), comparison(LE), comparison(GT), comparison(GE)
    __neg__, __abs__, __invert__ = neg, abs, bitwise_not


for _name, _member in (vars(TensorBasics) | vars(TensorMethods)).items():
    if _name not in ("__module__", "__doc__", "__dict__", "__weakref__", "__annotations__"):
        setattr(Tensor, _name, _member)
missing.mark_missing(Tensor, missing.TENSOR_NAMES)

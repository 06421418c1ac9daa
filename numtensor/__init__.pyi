# Generated from the ops' declarations by `python -m tests.support.api_files`. Do not edit.
"""An eager tensor library on Numba, with PyTorch's API, derivatives of any order and vmap."""

import builtins
from collections.abc import Sequence
from numtensor.base.dtypes import Number
from numtensor.core.tensor import Operand
from numtensor.operations.arguments.dims import Dims
from numtensor.operations.histograms import Histogram
from numtensor.operations.linalg.results import LuFactors
from numtensor.operations.linalg.results import QrFactors
from numtensor.operations.linalg.results import Reflectors
from numtensor.operations.linalg.results import SolutionAndMatrix
from numtensor.operations.linalg.results import SvdFactorsWithV
from numtensor.operations.reductions import MinAndMax
from numtensor.operations.reductions import ValuesAndIndices
from numtensor.operations.representation import MantissaAndExponent
from numtensor.operations.solvers import SignAndLog
from typing import Any
from typing import Literal
from typing import overload

from numtensor.base.first_use import load_without_collecting as _load
_methods = _load('numtensor.tensor_api.methods')
from math import e, inf, nan, pi
from typing import TYPE_CHECKING as _TYPE_CHECKING
from numtensor import autograd
from numtensor.autograd.modes import enable_grad, inference_mode, is_grad_enabled, no_grad, set_grad_enabled
from numtensor.base.dtypes import RefusedDtype as _Refused
from numtensor.base.dtypes import bfloat16, bool, complex64, complex128, dtype, finfo, float16, float32, float64, iinfo, int8, int16, int32, int64, promote_types, uint8
from numtensor.base.layout import Size
from numtensor.base.memory_formats import channels_last, channels_last_3d, contiguous_format, memory_format, preserve_format, strided
from numtensor.base.namespaces import publish as _publish
from numtensor.core.devices import device, get_default_device, set_default_device
from numtensor.core.tensor import Tensor
from numtensor.errors import OutOfMemoryError
from numtensor.interop.dlpack import from_dlpack
from numtensor.interop.exchange import from_numpy
from numtensor.kernels.cpu.runtime.threads import get_num_threads, set_num_threads
from numtensor.migrations.pickles import add_moved_modules as _add_moved_modules
from numtensor.operations.creation import get_default_dtype, set_default_dtype
from numtensor.operations.declaring.declaration import ops_in as _ops_in
from numtensor.operations.printing import set_printoptions
from numtensor.operations.random import Generator, default_generator, get_rng_state, initial_seed, manual_seed, seed, set_rng_state
from numtensor.tensor_api.legacy import is_tensor, set_default_tensor_type
from numtensor.tensor_api.legacy import tensor_types as _tensor_types
if _TYPE_CHECKING:
    from numtensor import cuda, return_types
    from numtensor.transforms.vmap import vmap
__version__ = '0.1.0'
float = float32
double = float64
short = int16
int = int32
long = int64
half = float16
cfloat = complex64
cdouble = complex128
chalf = complex32 = _Refused('complex32')
BoolTensor, ByteTensor, CharTensor, ShortTensor, IntTensor, LongTensor = _tensor_types('cpu')[:6]
FloatTensor, DoubleTensor, HalfTensor, BFloat16Tensor = _tensor_types('cpu')[6:10]
from numtensor import distributions as distributions
from numtensor import fft as fft
from numtensor import signal as signal
from numtensor import special as special
from numtensor import overrides as overrides
from numtensor import backends as backends
from numtensor import cpu as cpu
from numtensor import func as func
from numtensor import linalg as linalg
from numtensor import nn as nn
from numtensor import optim as optim
from numtensor import profiler as profiler
from numtensor import amp as amp
from numtensor import distributed as distributed
from numtensor import hub as hub
from numtensor import serialization as serialization
from numtensor import testing as testing
from numtensor import utils as utils
from numtensor.amp.autocast_mode import autocast as autocast
from numtensor.amp.autocast_mode import clear_autocast_cache as clear_autocast_cache
from numtensor.amp.autocast_mode import get_autocast_cpu_dtype as get_autocast_cpu_dtype
from numtensor.amp.autocast_mode import get_autocast_dtype as get_autocast_dtype
from numtensor.amp.autocast_mode import get_autocast_gpu_dtype as get_autocast_gpu_dtype
from numtensor.amp.autocast_mode import is_autocast_cache_enabled as is_autocast_cache_enabled
from numtensor.amp.autocast_mode import is_autocast_cpu_enabled as is_autocast_cpu_enabled
from numtensor.amp.autocast_mode import is_autocast_enabled as is_autocast_enabled
from numtensor.amp.autocast_mode import set_autocast_cache_enabled as set_autocast_cache_enabled
from numtensor.amp.autocast_mode import set_autocast_dtype as set_autocast_dtype
from numtensor.amp.autocast_mode import set_autocast_enabled as set_autocast_enabled
from numtensor.compat.switches import are_deterministic_algorithms_enabled as are_deterministic_algorithms_enabled
from numtensor.compat.switches import get_deterministic_debug_mode as get_deterministic_debug_mode
from numtensor.compat.switches import is_deterministic_algorithms_warn_only_enabled as is_deterministic_algorithms_warn_only_enabled
from numtensor.compat.switches import set_deterministic_debug_mode as set_deterministic_debug_mode
from numtensor.compat.switches import use_deterministic_algorithms as use_deterministic_algorithms
from numtensor.amp import GradScaler as GradScaler
from numtensor import accelerator as accelerator
from numtensor.compilation.compiled import compile as compile
from numtensor.control.branching import cond as cond
from numtensor.userops.custom_op.decorator import custom_op as custom_op
from numtensor.userops.elementwise.decorator import elementwise as elementwise
from numtensor.compat.aliasing import install_as_torch as install_as_torch
from numtensor.serialization import load as load
from numtensor.serialization import save as save
from numtensor.backends import set_float32_matmul_precision as set_float32_matmul_precision
from numtensor.control.looping import while_loop as while_loop

__all__ = [
    "BFloat16Tensor",
    "BoolTensor",
    "ByteTensor",
    "CharTensor",
    "DoubleTensor",
    "FloatTensor",
    "Generator",
    "GradScaler",
    "HalfTensor",
    "IntTensor",
    "LongTensor",
    "OutOfMemoryError",
    "ShortTensor",
    "Size",
    "Tensor",
    "abs",
    "absolute",
    "accelerator",
    "acos",
    "acosh",
    "add",
    "addbmm",
    "addcdiv",
    "addcmul",
    "addmm",
    "addmv",
    "addr",
    "adjoint",
    "alias_copy",
    "all",
    "allclose",
    "amax",
    "amin",
    "aminmax",
    "amp",
    "angle",
    "any",
    "arange",
    "arccos",
    "arccosh",
    "arcsin",
    "arcsinh",
    "arctan",
    "arctan2",
    "arctanh",
    "are_deterministic_algorithms_enabled",
    "argmax",
    "argmin",
    "argsort",
    "argwhere",
    "as_strided",
    "as_strided_copy",
    "as_strided_scatter",
    "as_tensor",
    "asarray",
    "asin",
    "asinh",
    "atan",
    "atan2",
    "atanh",
    "atleast_1d",
    "atleast_2d",
    "atleast_3d",
    "autocast",
    "autograd",
    "backends",
    "baddbmm",
    "bartlett_window",
    "bernoulli",
    "bfloat16",
    "bincount",
    "binomial",
    "bitwise_and",
    "bitwise_left_shift",
    "bitwise_not",
    "bitwise_or",
    "bitwise_right_shift",
    "bitwise_xor",
    "blackman_window",
    "block_diag",
    "bmm",
    "bool",
    "broadcast_shapes",
    "broadcast_tensors",
    "broadcast_to",
    "bucketize",
    "can_cast",
    "cartesian_prod",
    "cat",
    "cdist",
    "cdouble",
    "ceil",
    "cfloat",
    "chain_matmul",
    "chalf",
    "channels_last",
    "channels_last_3d",
    "cholesky",
    "cholesky_inverse",
    "cholesky_solve",
    "chunk",
    "clamp",
    "clamp_max",
    "clamp_min",
    "clear_autocast_cache",
    "clip",
    "clone",
    "column_stack",
    "combinations",
    "compile",
    "complex",
    "complex128",
    "complex32",
    "complex64",
    "concat",
    "concatenate",
    "cond",
    "conj",
    "conj_physical",
    "constant_pad_nd",
    "contiguous_format",
    "copysign",
    "corrcoef",
    "cos",
    "cosh",
    "count_nonzero",
    "cov",
    "cpu",
    "cross",
    "cuda",
    "cummax",
    "cummin",
    "cumprod",
    "cumsum",
    "cumulative_trapezoid",
    "custom_op",
    "default_generator",
    "deg2rad",
    "det",
    "detach",
    "detach_copy",
    "device",
    "diag",
    "diag_embed",
    "diagflat",
    "diagonal",
    "diagonal_copy",
    "diagonal_scatter",
    "diff",
    "digamma",
    "dist",
    "distributed",
    "distributions",
    "div",
    "divide",
    "dot",
    "double",
    "dsplit",
    "dstack",
    "dtype",
    "e",
    "einsum",
    "elementwise",
    "empty",
    "empty_like",
    "empty_permuted",
    "empty_strided",
    "enable_grad",
    "eq",
    "equal",
    "erf",
    "erfc",
    "erfinv",
    "exp",
    "exp2",
    "expand_copy",
    "expm1",
    "eye",
    "fft",
    "fill",
    "finfo",
    "fix",
    "flatten",
    "flip",
    "fliplr",
    "flipud",
    "float",
    "float16",
    "float32",
    "float64",
    "float_power",
    "floor",
    "floor_divide",
    "fmax",
    "fmin",
    "fmod",
    "frac",
    "frexp",
    "frobenius_norm",
    "from_dlpack",
    "from_numpy",
    "frombuffer",
    "full",
    "full_like",
    "func",
    "gather",
    "gcd",
    "ge",
    "geqrf",
    "ger",
    "get_autocast_cpu_dtype",
    "get_autocast_dtype",
    "get_autocast_gpu_dtype",
    "get_default_device",
    "get_default_dtype",
    "get_deterministic_debug_mode",
    "get_num_threads",
    "get_rng_state",
    "gradient",
    "greater",
    "greater_equal",
    "gt",
    "half",
    "hamming_window",
    "hann_window",
    "heaviside",
    "histc",
    "histogram",
    "histogramdd",
    "hsplit",
    "hstack",
    "hub",
    "hypot",
    "i0",
    "igamma",
    "igammac",
    "iinfo",
    "imag",
    "index_add",
    "index_copy",
    "index_fill",
    "index_put",
    "index_put_",
    "index_reduce",
    "index_select",
    "inf",
    "inference_mode",
    "initial_seed",
    "inner",
    "install_as_torch",
    "int",
    "int16",
    "int32",
    "int64",
    "int8",
    "inverse",
    "is_autocast_cache_enabled",
    "is_autocast_cpu_enabled",
    "is_autocast_enabled",
    "is_complex",
    "is_conj",
    "is_deterministic_algorithms_warn_only_enabled",
    "is_floating_point",
    "is_grad_enabled",
    "is_neg",
    "is_nonzero",
    "is_same_size",
    "is_signed",
    "is_tensor",
    "isclose",
    "isfinite",
    "isin",
    "isinf",
    "isnan",
    "isneginf",
    "isposinf",
    "isreal",
    "istft",
    "kaiser_window",
    "kron",
    "kthvalue",
    "lcm",
    "ldexp",
    "le",
    "lerp",
    "less",
    "less_equal",
    "lgamma",
    "linalg",
    "linspace",
    "load",
    "log",
    "log10",
    "log1p",
    "log2",
    "log_softmax",
    "logaddexp",
    "logaddexp2",
    "logcumsumexp",
    "logdet",
    "logical_and",
    "logical_not",
    "logical_or",
    "logical_xor",
    "logit",
    "logspace",
    "logsumexp",
    "long",
    "lt",
    "lu",
    "lu_solve",
    "lu_unpack",
    "manual_seed",
    "masked_fill",
    "masked_scatter",
    "masked_select",
    "matmul",
    "matrix_exp",
    "matrix_power",
    "max",
    "maximum",
    "mean",
    "median",
    "memory_format",
    "meshgrid",
    "min",
    "minimum",
    "mm",
    "mode",
    "moveaxis",
    "movedim",
    "msort",
    "mul",
    "multinomial",
    "multiply",
    "mv",
    "mvlgamma",
    "nan",
    "nan_to_num",
    "nanmean",
    "nanmedian",
    "nanquantile",
    "nansum",
    "narrow",
    "narrow_copy",
    "ne",
    "neg",
    "negative",
    "nextafter",
    "nn",
    "no_grad",
    "nonzero",
    "nonzero_static",
    "norm",
    "normal",
    "not_equal",
    "nuclear_norm",
    "numel",
    "ones",
    "ones_like",
    "optim",
    "orgqr",
    "ormqr",
    "outer",
    "overrides",
    "pad",
    "pca_lowrank",
    "permute",
    "permute_copy",
    "pi",
    "pinverse",
    "poisson",
    "polar",
    "polygamma",
    "positive",
    "pow",
    "preserve_format",
    "prod",
    "profiler",
    "promote_types",
    "put",
    "qr",
    "quantile",
    "rad2deg",
    "rand",
    "rand_like",
    "randint",
    "randint_like",
    "randn",
    "randn_like",
    "randperm",
    "ravel",
    "real",
    "reciprocal",
    "relu",
    "remainder",
    "renorm",
    "repeat_interleave",
    "reshape",
    "resolve_conj",
    "resolve_neg",
    "result_type",
    "return_types",
    "roll",
    "rot90",
    "round",
    "row_stack",
    "rsqrt",
    "rsub",
    "save",
    "scalar_tensor",
    "scatter",
    "scatter_add",
    "scatter_reduce",
    "searchsorted",
    "seed",
    "segment_reduce",
    "select",
    "select_copy",
    "select_scatter",
    "serialization",
    "set_autocast_cache_enabled",
    "set_autocast_dtype",
    "set_autocast_enabled",
    "set_default_device",
    "set_default_dtype",
    "set_default_tensor_type",
    "set_deterministic_debug_mode",
    "set_float32_matmul_precision",
    "set_grad_enabled",
    "set_num_threads",
    "set_printoptions",
    "set_rng_state",
    "sgn",
    "short",
    "sigmoid",
    "sign",
    "signal",
    "signbit",
    "sin",
    "sinc",
    "sinh",
    "slice_copy",
    "slice_scatter",
    "slogdet",
    "softmax",
    "sort",
    "special",
    "split",
    "split_copy",
    "split_with_sizes",
    "split_with_sizes_copy",
    "sqrt",
    "square",
    "squeeze",
    "squeeze_copy",
    "stack",
    "standard_gamma",
    "std",
    "std_mean",
    "stft",
    "strided",
    "sub",
    "subtract",
    "sum",
    "svd",
    "svd_lowrank",
    "swapaxes",
    "swapdims",
    "t",
    "t_copy",
    "take",
    "take_along_dim",
    "tan",
    "tanh",
    "tensor",
    "tensor_split",
    "tensordot",
    "testing",
    "tile",
    "topk",
    "trace",
    "transpose",
    "transpose_copy",
    "trapezoid",
    "trapz",
    "triangular_solve",
    "tril",
    "tril_indices",
    "triu",
    "triu_indices",
    "true_divide",
    "trunc",
    "uint8",
    "unbind",
    "unbind_copy",
    "unflatten",
    "unfold_copy",
    "unique",
    "unique_consecutive",
    "unravel_index",
    "unsafe_chunk",
    "unsafe_split",
    "unsafe_split_with_sizes",
    "unsqueeze",
    "unsqueeze_copy",
    "use_deterministic_algorithms",
    "utils",
    "vander",
    "var",
    "var_mean",
    "vdot",
    "view_as_complex",
    "view_as_real",
    "view_copy",
    "vmap",
    "vsplit",
    "vstack",
    "where",
    "while_loop",
    "xlogy",
    "zeros",
    "zeros_like",
]

def abs(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """|x|, whose derivative at 0 is 0."""
def absolute(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """|x|, whose derivative at 0 is 0."""
def acos(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The inverse cosine."""
def acosh(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The inverse hyperbolic cosine."""
def add(input: Operand, other: Operand, *, alpha: Operand = 1, out: Tensor | None = None) -> Tensor:
    """input + alpha * other"""
def addbmm(input: Tensor, batch1: Tensor, batch2: Tensor, *, beta: Operand = 1, alpha: Operand = 1, out: Tensor | None = None) -> Tensor:
    """beta * input + alpha * bmm(batch1, batch2).sum(0)"""
def addcdiv(input: Tensor, tensor1: Tensor, tensor2: Tensor, *, value: Operand = 1, out: Tensor | None = None) -> Tensor:
    """input + value * tensor1 / tensor2"""
def addcmul(input: Tensor, tensor1: Tensor, tensor2: Tensor, *, value: Operand = 1, out: Tensor | None = None) -> Tensor:
    """input + value * tensor1 * tensor2"""
def addmm(input: Tensor, mat1: Tensor, mat2: Tensor, *, beta: Operand = 1, alpha: Operand = 1, out: Tensor | None = None) -> Tensor:
    """beta * input + alpha * mm(mat1, mat2)"""
def addmv(input: Tensor, mat: Tensor, vec: Tensor, *, beta: Operand = 1, alpha: Operand = 1, out: Tensor | None = None) -> Tensor:
    """beta * input + alpha * mv(mat, vec)"""
def addr(input: Tensor, vec1: Tensor, vec2: Tensor, *, beta: Operand = 1, alpha: Operand = 1, out: Tensor | None = None) -> Tensor:
    """beta * input + alpha * outer(vec1, vec2)"""
def adjoint(input: Tensor) -> Tensor:
    """The conjugate transpose of the last two dims: `input.mT.conj()`."""
def alias_copy(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """A contiguous copy."""
def all(input: Tensor, dim: Dims = None, keepdim: builtins.bool = False, *, out: Tensor | None = None, axis: Dims = ..., keepdims: builtins.bool = ...) -> Tensor:
    """Whether no element over `dim` is zero."""
def allclose(input: Tensor, other: Tensor, rtol: builtins.float = 1e-05, atol: builtins.float = 1e-08, equal_nan: builtins.bool = False) -> builtins.bool:
    """Whether `isclose` holds everywhere."""
def amax(input: Tensor, dim: Dims = (), keepdim: builtins.bool = False, *, out: Tensor | None = None, axis: Dims = ..., keepdims: builtins.bool = ...) -> Tensor:
    """The largest value over `dim`. NaN wins, and ties share the gradient."""
def amin(input: Tensor, dim: Dims = (), keepdim: builtins.bool = False, *, out: Tensor | None = None, axis: Dims = ..., keepdims: builtins.bool = ...) -> Tensor:
    """The smallest value over `dim`. NaN wins, and ties share the gradient."""
def aminmax(input: Tensor, *, dim: Dims = None, keepdim: builtins.bool = False, out: Tensor | Sequence[Tensor] | None = None, axis: Dims = ..., keepdims: builtins.bool = ...) -> MinAndMax:
    """(min, max), which are `amin` and `amax`."""
def angle(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The angle from the positive real axis, from -pi to pi. For a real number it is 0 or pi."""
def any(input: Tensor, dim: Dims = None, keepdim: builtins.bool = False, *, out: Tensor | None = None, axis: Dims = ..., keepdims: builtins.bool = ...) -> Tensor:
    """Whether some element over `dim` is not zero."""
def arange(start: Number | Tensor = 0, end: Number | Tensor | None = None, step: Number | Tensor = 1, *, dtype: dtype | None = None, device: Any = None, requires_grad: builtins.bool = False, out: Tensor | None = None, layout: object = ..., memory_format: object = ..., pin_memory: builtins.bool = ...) -> Tensor:
    """The numbers from `start` up to but not including `end`, `step` apart. A single argument is `end`.

    Derivatives flow to `start` and `step`. `end` only determines how many numbers there are.
    """
def arccos(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The inverse cosine."""
def arccosh(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The inverse hyperbolic cosine."""
def arcsin(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The inverse sine."""
def arcsinh(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The inverse hyperbolic sine."""
def arctan(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The inverse tangent."""
def arctan2(input: Operand, other: Operand, *, out: Tensor | None = None) -> Tensor:
    """The angle of the point (other, input)."""
def arctanh(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The inverse hyperbolic tangent."""
def argmax(input: Tensor, dim: builtins.int | None = None, keepdim: builtins.bool = False, *, out: Tensor | None = None, axis: builtins.int | None = ..., keepdims: builtins.bool = ...) -> Tensor:
    """The first index of the largest value along `dim`, or in the flattened tensor."""
def argmin(input: Tensor, dim: builtins.int | None = None, keepdim: builtins.bool = False, *, out: Tensor | None = None, axis: builtins.int | None = ..., keepdims: builtins.bool = ...) -> Tensor:
    """The first index of the smallest value along `dim`, or in the flattened tensor."""
def argsort(input: Tensor, dim: builtins.int = -1, descending: builtins.bool = False, *, stable: builtins.bool = False, out: Tensor | None = None, axis: builtins.int = ...) -> Tensor:
    """The indices that sort along `dim`. It is always stable, and NaN counts as largest."""
def argwhere(input: Tensor) -> Tensor:
    """A row with the indices of each element that is not zero."""
def as_strided(input: Tensor, size: Any, stride: Any, storage_offset: builtins.int | None = None) -> Tensor:
    """A view of the storage of `input` with any sizes and strides, which by default starts where `input` does.

    Elements may repeat, and their gradients are then added. A view that reaches outside `input` takes its history from
    the base of `input`; elements that lie outside that too are constants.
    """
def as_strided_copy(input: Tensor, size: Any, stride: Any, storage_offset: builtins.int | None = None, *, out: Tensor | None = None) -> Tensor:
    """What `as_strided` shows, in new contiguous memory."""
def as_strided_scatter(input: Tensor, src: Tensor, size: Any, stride: Any, storage_offset: builtins.int | None = None) -> Tensor:
    """A copy of `input` as it would be after `input.as_strided(size, stride, storage_offset).copy_(src)`."""
def as_tensor(data: Any, dtype: dtype | None = None, device: Any = None) -> Tensor:
    """Like `tensor`, but where possible it shares an array's memory and keeps a tensor in the autograd graph."""
def asarray(obj: Any, *, dtype: dtype | None = None, device: Any = None, copy: builtins.bool | None = None, requires_grad: builtins.bool | None = None, layout: object = ..., memory_format: object = ..., pin_memory: builtins.bool = ...) -> Tensor:
    """`as_tensor` in the Array API's spelling, which also takes buffers.

    With `copy=True` the result has memory of its own, and with `copy=False` it raises if it cannot share that of `obj`.
    By default a tensor keeps its history.
    """
def asin(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The inverse sine."""
def asinh(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The inverse hyperbolic sine."""
def atan(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The inverse tangent."""
def atan2(input: Operand, other: Operand, *, out: Tensor | None = None) -> Tensor:
    """The angle of the point (other, input)."""
def atanh(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The inverse hyperbolic tangent."""
def atleast_1d(*tensors: Any) -> Any:
    """Each tensor, or for a 0-d one a view of shape (1,)."""
def atleast_2d(*tensors: Any) -> Any:
    """Each tensor, or for one with fewer than two dims a view of it as a row."""
def atleast_3d(*tensors: Any) -> Any:
    """Each tensor, or for one with fewer than three dims a view of its `atleast_2d` with a last dim of size 1."""
def baddbmm(input: Tensor, batch1: Tensor, batch2: Tensor, *, beta: Operand = 1, alpha: Operand = 1, out: Tensor | None = None) -> Tensor:
    """beta * input + alpha * bmm(batch1, batch2)"""
def bartlett_window(window_length: builtins.int, periodic: builtins.bool = True, *, dtype: dtype | None = None, device: Any = None, requires_grad: builtins.bool = False, layout: object = ..., memory_format: object = ..., pin_memory: builtins.bool = ...) -> Tensor:
    """A triangle, from 0 to 1 and back. A `periodic` window leaves out the last 0."""
def bernoulli(input: Tensor, p: builtins.float | None = None, *, generator: Generator | None = None, out: Tensor | None = None) -> Tensor:
    """Random zeros and ones, where the probability of a one is `input`, or `p` if that is given."""
def bincount(input: Tensor, weights: Tensor | None = None, minlength: builtins.int = 0) -> Tensor:
    """How often each of 0, 1, 2, ... occurs in a vector of integers, or the sum of its `weights`."""
def binomial(count: Tensor, prob: Tensor, generator: Generator | None = None) -> Tensor:
    """The numbers of successes in `count` trials of probability `prob`, as floats. They have no derivative."""
def bitwise_and(input: Operand, other: Operand, *, out: Tensor | None = None) -> Tensor:
    """input & other"""
def bitwise_left_shift(input: Operand, other: Operand, *, out: Tensor | None = None) -> Tensor:
    """input << other"""
def bitwise_not(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """~input"""
def bitwise_or(input: Operand, other: Operand, *, out: Tensor | None = None) -> Tensor:
    """input | other"""
def bitwise_right_shift(input: Operand, other: Operand, *, out: Tensor | None = None) -> Tensor:
    """input >> other, keeping the sign."""
def bitwise_xor(input: Operand, other: Operand, *, out: Tensor | None = None) -> Tensor:
    """input ^ other"""
def blackman_window(window_length: builtins.int, periodic: builtins.bool = True, *, dtype: dtype | None = None, device: Any = None, requires_grad: builtins.bool = False, layout: object = ..., memory_format: object = ..., pin_memory: builtins.bool = ...) -> Tensor:
    """`0.42 - 0.5 * cos(t) + 0.08 * cos(2 * t)` for t from 0 to 2 pi. A `periodic` window leaves out the end."""
def block_diag(*tensors: Tensor) -> Tensor:
    """A block-diagonal matrix made of the given tensors. A vector counts as a row."""
def bmm(input: Tensor, mat2: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The batched matrix product of (B, N, M) and (B, M, P), without broadcasting."""
def broadcast_shapes(*shapes: Any) -> Size:
    """The shape that the given shapes broadcast to."""
def broadcast_tensors(*tensors: Tensor) -> tuple[Tensor, ...]:
    """Views of the tensors, expanded to their common broadcast shape."""
def broadcast_to(input: Tensor, size: Any) -> Tensor:
    """`input.expand(size)`"""
def bucketize(input: Operand, boundaries: Tensor, *, out_int32: builtins.bool = False, right: builtins.bool = False, out: Tensor | None = None) -> Tensor:
    """For each value, how many of the sorted `boundaries` are less than it, or with `right` not greater."""
def can_cast(from_: dtype, to: dtype) -> builtins.bool:
    """Whether `out=` and in-place ops make this conversion: to the same kind of number or a more general one."""
def cartesian_prod(*tensors: Tensor) -> Tensor:
    """A row for each way to take one element from each vector, in the order of `itertools.product`."""
def cat(tensors: Sequence[Tensor], dim: builtins.int = 0, *, out: Tensor | None = None, axis: builtins.int = ...) -> Tensor:
    """The tensors concatenated along `dim`, in their promoted dtype. Tensors of shape [0] match any shape."""
def cdist(x1: Tensor, x2: Tensor, p: builtins.float = 2.0, compute_mode: str = 'use_mm_for_euclid_dist_if_necessary') -> Tensor:
    """The pairwise p-norm distances (..., P, R) between the rows of (..., P, M) and (..., R, M).

    `compute_mode` has no effect. All P * R * M differences are computed, which is accurate even for close points.
    """
def ceil(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """x rounded up to a whole number."""
def chain_matmul(*matrices: Tensor, out: Tensor | None = None) -> Tensor:
    """`linalg.multi_dot` of one or more matrices."""
def cholesky(input: Tensor, upper: builtins.bool = False, *, out: Tensor | None = None) -> Tensor:
    """`linalg.cholesky`"""
def cholesky_inverse(input: Tensor, upper: builtins.bool = False, *, out: Tensor | None = None) -> Tensor:
    """The inverse of the matrix whose Cholesky factor is `input`. It reads one triangle of that."""
def cholesky_solve(input: Tensor, input2: Tensor, upper: builtins.bool = False, *, out: Tensor | None = None) -> Tensor:
    """X such that A @ X = input, where `input2` is the Cholesky factor of A. It reads one triangle of that."""
def chunk(input: Tensor, chunks: builtins.int, dim: builtins.int = 0, *, axis: builtins.int = ...) -> tuple[Tensor, ...]:
    """Split along `dim` into at most `chunks` views of equal size. The last may be shorter."""
def clamp(input: Tensor, min: Operand | None = None, max: Operand | None = None, *, out: Tensor | None = None) -> Tensor:
    """Each element limited to the range [min, max]. Where `min` exceeds `max`, the result is `max`."""
def clamp_max(input: Tensor, max: Operand, *, out: Tensor | None = None) -> Tensor:
    """`clamp` from above."""
def clamp_min(input: Tensor, min: Operand, *, out: Tensor | None = None) -> Tensor:
    """`clamp` from below."""
def clip(input: Tensor, min: Operand | None = None, max: Operand | None = None, *, out: Tensor | None = None) -> Tensor:
    """Each element limited to the range [min, max]. Where `min` exceeds `max`, the result is `max`."""
def clone(input: Tensor, *, memory_format: Any = None) -> Tensor:
    """A copy in new memory, through which gradients flow."""
def column_stack(tensors: Sequence[Tensor], *, out: Tensor | None = None) -> Tensor:
    """The tensors concatenated along dim 1, with vectors treated as columns."""
def combinations(input: Tensor, r: builtins.int = 2, with_replacement: builtins.bool = False) -> Tensor:
    """A row for each way to choose `r` elements of a vector, in the order of `itertools.combinations`."""
def complex(real: Tensor, imag: Tensor, *, out: Tensor | None = None) -> Tensor:
    """real + 1j * imag"""
def concat(tensors: Sequence[Tensor], dim: builtins.int = 0, *, out: Tensor | None = None, axis: builtins.int = ...) -> Tensor:
    """The tensors concatenated along `dim`, in their promoted dtype. Tensors of shape [0] match any shape."""
def concatenate(tensors: Sequence[Tensor], dim: builtins.int = 0, *, out: Tensor | None = None, axis: builtins.int = ...) -> Tensor:
    """The tensors concatenated along `dim`, in their promoted dtype. Tensors of shape [0] match any shape."""
def conj(input: Tensor) -> Tensor:
    """The complex conjugate, or a real tensor itself.

    It acts as a view: it shows later writes to `input`, and writes to it reach `input`.
    """
def conj_physical(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The complex conjugate, in memory of its own. A real tensor comes back itself."""
def constant_pad_nd(input: Tensor, pad: Sequence[builtins.int], value: Operand = 0) -> Tensor:
    """`pad` in the mode "constant"."""
def copysign(input: Operand, other: Operand, *, out: Tensor | None = None) -> Tensor:
    """|input| with the sign of `other`, also that of a zero or a NaN."""
def corrcoef(input: Tensor) -> Tensor:
    """The matrix of Pearson's correlation coefficients between the rows of `input`. For one variable it is 0-d."""
def cos(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The cosine."""
def cosh(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The hyperbolic cosine."""
def count_nonzero(input: Tensor, dim: Dims = None, *, axis: Dims = ...) -> Tensor:
    """How many elements over `dim` are not zero."""
def cov(input: Tensor, *, correction: Operand = 1, fweights: Tensor | None = None, aweights: Tensor | None = None) -> Tensor:
    """The covariance matrix of variables whose observations are the rows of `input`. For one variable it is 0-d.

    The sums of products are divided by `count - correction`. The integers in `fweights` say how often each observation
    counts, and the floats in `aweights` how much it matters.
    """
def cross(input: Tensor, other: Tensor, dim: builtins.int | None = None, *, out: Tensor | None = None, axis: builtins.int | None = ...) -> Tensor:
    """The cross products of the vectors along `dim`, which by default is the first dim of size 3."""
@overload
def cummax(input: Tensor, dim: builtins.int, *, out: Tensor | Sequence[Tensor] | None = None) -> ValuesAndIndices:
    """(values, indices) of the largest element so far along `dim`. NaN wins, and so does the later of equal ones."""
@overload
def cummax(input: Tensor, *, axis: builtins.int, out: Tensor | Sequence[Tensor] | None = None) -> ValuesAndIndices:
    """(values, indices) of the largest element so far along `dim`. NaN wins, and so does the later of equal ones."""
@overload
def cummin(input: Tensor, dim: builtins.int, *, out: Tensor | Sequence[Tensor] | None = None) -> ValuesAndIndices:
    """(values, indices) of the smallest element so far along `dim`. NaN wins, and so does the later of equal ones."""
@overload
def cummin(input: Tensor, *, axis: builtins.int, out: Tensor | Sequence[Tensor] | None = None) -> ValuesAndIndices:
    """(values, indices) of the smallest element so far along `dim`. NaN wins, and so does the later of equal ones."""
@overload
def cumprod(input: Tensor, dim: builtins.int, *, dtype: dtype | None = None, out: Tensor | None = None) -> Tensor:
    """The cumulative product along `dim`. Its derivatives are correct at zeros too."""
@overload
def cumprod(input: Tensor, *, axis: builtins.int, dtype: dtype | None = None, out: Tensor | None = None) -> Tensor:
    """The cumulative product along `dim`. Its derivatives are correct at zeros too."""
@overload
def cumsum(input: Tensor, dim: builtins.int, *, dtype: dtype | None = None, out: Tensor | None = None) -> Tensor:
    """The cumulative sum along `dim`."""
@overload
def cumsum(input: Tensor, *, axis: builtins.int, dtype: dtype | None = None, out: Tensor | None = None) -> Tensor:
    """The cumulative sum along `dim`."""
def cumulative_trapezoid(y: Tensor, x: Tensor | None = None, *, dx: Operand | None = None, dim: builtins.int = -1, axis: builtins.int = ...) -> Tensor:
    """`trapezoid` from the first sample to each later one."""
def deg2rad(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """An angle in degrees, in radians."""
def det(A: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The determinant. Its derivatives are right at singular matrices, too; for large ones `slogdet` is faster."""
def detach(input: Tensor) -> Tensor:
    """A tensor that shares this memory but is outside the autograd graph. No derivative flows through it."""
def detach_copy(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """What `detach` shows, in new memory."""
def diag(input: Tensor, diagonal: builtins.int = 0, *, out: Tensor | None = None) -> Tensor:
    """A matrix with a vector on its diagonal, or a copy of a matrix's diagonal."""
def diag_embed(input: Tensor, offset: builtins.int = 0, dim1: builtins.int = -2, dim2: builtins.int = -1) -> Tensor:
    """Square matrices of zeros with the last dim of `input` on a diagonal."""
def diagflat(input: Tensor, offset: builtins.int = 0) -> Tensor:
    """A matrix with the flattened tensor on a diagonal."""
def diagonal(input: Tensor, offset: builtins.int = 0, dim1: builtins.int = 0, dim2: builtins.int = 1) -> Tensor:
    """The diagonal of two dims, as a new last dim. A positive `offset` lies above the main one."""
def diagonal_copy(input: Tensor, offset: builtins.int = 0, dim1: builtins.int = 0, dim2: builtins.int = 1, *, out: Tensor | None = None) -> Tensor:
    """What `diagonal` shows, in new memory."""
def diagonal_scatter(input: Tensor, src: Tensor, offset: builtins.int = 0, dim1: builtins.int = 0, dim2: builtins.int = 1) -> Tensor:
    """A copy with `src` in place of `input.diagonal(offset, dim1, dim2)`."""
def diff(input: Tensor, n: builtins.int = 1, dim: builtins.int = -1, prepend: Tensor | None = None, append: Tensor | None = None, *, out: Tensor | None = None, axis: builtins.int = ...) -> Tensor:
    """The differences of neighbours along `dim`, taken `n` times."""
def digamma(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The derivative of `lgamma`."""
def dist(input: Tensor, other: Tensor, p: builtins.float = 2) -> Tensor:
    """The p-norm of input - other."""
def div(input: Operand, other: Operand, *, rounding_mode: str | None = None, out: Tensor | None = None) -> Tensor:
    """input / other, in floats unless `rounding_mode` is "floor" or "trunc"."""
def divide(input: Operand, other: Operand, *, rounding_mode: str | None = None, out: Tensor | None = None) -> Tensor:
    """input / other, in floats unless `rounding_mode` is "floor" or "trunc"."""
def dot(input: Tensor, tensor: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The inner product of two vectors."""
def dsplit(input: Tensor, indices_or_sections: builtins.int | Sequence[builtins.int]) -> tuple[Tensor, ...]:
    """Views that split dim 2 at the listed indices, or into that many equal parts."""
def dstack(tensors: Sequence[Tensor], *, out: Tensor | None = None) -> Tensor:
    """The `atleast_3d` of the tensors, concatenated along dim 2."""
def einsum(equation: Any, *operands: Any) -> Tensor:
    """Einstein summation, as described by `equation`. The pair of operands with the smallest product goes first."""
def empty(*sizes: Any, size: Any = None, dtype: dtype | None = None, device: Any = None, requires_grad: builtins.bool = False, out: Tensor | None = None, layout: object = ..., memory_format: object = ..., pin_memory: builtins.bool = ...) -> Tensor:
    """A tensor of unspecified values."""
def empty_like(input: Tensor, *, dtype: dtype | None = None, device: Any = None, requires_grad: builtins.bool = False, layout: object = ..., memory_format: object = ..., pin_memory: builtins.bool = ...) -> Tensor:
    """A tensor of unspecified values, with the shape, dtype, device and memory order of `input`."""
def empty_permuted(size: Any, physical_layout: Any, *, dtype: dtype | None = None, device: Any = None, requires_grad: builtins.bool = False, layout: object = ..., memory_format: object = ..., pin_memory: builtins.bool = ...) -> Tensor:
    """A dense tensor of unspecified values. `physical_layout` lists its dims from the outermost in memory inwards."""
def empty_strided(size: Any, stride: Any, *, dtype: dtype | None = None, device: Any = None, requires_grad: builtins.bool = False, layout: object = ..., memory_format: object = ..., pin_memory: builtins.bool = ...) -> Tensor:
    """A tensor of unspecified values with the given strides."""
def eq(input: Operand, other: Operand, *, out: Tensor | None = None) -> Tensor:
    """input == other"""
def equal(input: Tensor, other: Tensor) -> builtins.bool:
    """Whether the shapes and all elements are equal."""
def erf(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The error function."""
def erfc(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """1 - erf(x), accurate for large x."""
def erfinv(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The inverse of `erf`."""
def exp(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """e ** x"""
def exp2(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """2 ** x"""
def expand_copy(self: Tensor, *sizes: Any, size: Any = None, out: Tensor | None = None) -> Tensor:
    """What `expand` shows, in new memory."""
def expm1(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """exp(x) - 1, accurate near 0."""
def eye(n: builtins.int, m: builtins.int | None = None, *, dtype: dtype | None = None, device: Any = None, requires_grad: builtins.bool = False, out: Tensor | None = None, layout: object = ..., memory_format: object = ..., pin_memory: builtins.bool = ...) -> Tensor:
    """A matrix of `n` rows and `m` columns with ones on its diagonal."""
def fill(input: Tensor, value: Operand) -> Tensor:
    """`fill_` on a copy."""
def fix(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """x rounded towards 0."""
def flatten(input: Tensor, start_dim: builtins.int = 0, end_dim: builtins.int = -1) -> Tensor:
    """`input` with the dims from `start_dim` to `end_dim` merged into one."""
def flip(input: Tensor, *axes: Any, dims: Any = None) -> Tensor:
    """A copy with the order along `dims` reversed."""
def fliplr(input: Tensor) -> Tensor:
    """A copy with dim 1 reversed."""
def flipud(input: Tensor) -> Tensor:
    """A copy with dim 0 reversed."""
def float_power(input: Operand, exponent: Operand, *, out: Tensor | None = None) -> Tensor:
    """input ** exponent, in float64 or complex128."""
def floor(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """x rounded down to a whole number."""
def floor_divide(input: Operand, other: Operand, *, out: Tensor | None = None) -> Tensor:
    """input // other"""
def fmax(input: Operand, other: Operand, *, out: Tensor | None = None) -> Tensor:
    """The larger of each pair. NaN loses, and `input` wins ties."""
def fmin(input: Operand, other: Operand, *, out: Tensor | None = None) -> Tensor:
    """The smaller of each pair. NaN loses, and `input` wins ties."""
def fmod(input: Operand, other: Operand, *, out: Tensor | None = None) -> Tensor:
    """The remainder that has the sign of `input`."""
def frac(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """x - trunc(x)"""
def frexp(input: Tensor, *, out: Tensor | Sequence[Tensor] | None = None) -> MantissaAndExponent:
    """(mantissa, exponent) for which `ldexp` gives `input`, with a mantissa of size 0.5 up to 1.

    Zeros, infinities and NaN are their own mantissas, with the exponent 0.
    """
@overload
def frobenius_norm(input: Tensor, dim: Dims, keepdim: builtins.bool = False, *, out: Tensor | None = None, keepdims: builtins.bool = ...) -> Tensor:
    """`linalg.vector_norm` over one or two dims."""
@overload
def frobenius_norm(input: Tensor, *, axis: Dims, keepdim: builtins.bool = False, out: Tensor | None = None, keepdims: builtins.bool = ...) -> Tensor:
    """`linalg.vector_norm` over one or two dims."""
def frombuffer(buffer: Any, *, dtype: dtype, count: builtins.int = -1, offset: builtins.int = 0, requires_grad: builtins.bool = False) -> Tensor:
    """A 1-d tensor on the bytes of `buffer`, from the byte `offset` on. A read-only or unaligned buffer is copied."""
def full(size: Any, fill_value: Any, *, dtype: dtype | None = None, device: Any = None, requires_grad: builtins.bool = False, out: Tensor | None = None, layout: object = ..., memory_format: object = ..., pin_memory: builtins.bool = ...) -> Tensor:
    """A tensor with one value everywhere. The value's type sets the default dtype."""
def full_like(input: Tensor, fill_value: Any, *, dtype: dtype | None = None, device: Any = None, requires_grad: builtins.bool = False, layout: object = ..., memory_format: object = ..., pin_memory: builtins.bool = ...) -> Tensor:
    """`full` with the shape, dtype, device and memory order of `input`."""
@overload
def gather(input: Tensor, dim: builtins.int, index: Tensor, *, sparse_grad: builtins.bool = False, out: Tensor | None = None) -> Tensor:
    """The elements that `index` selects along `dim`. For dim 1, out[i][j] = input[i][index[i][j]]."""
@overload
def gather(input: Tensor, *, axis: builtins.int, index: Tensor, sparse_grad: builtins.bool = False, out: Tensor | None = None) -> Tensor:
    """The elements that `index` selects along `dim`. For dim 1, out[i][j] = input[i][index[i][j]]."""
def gcd(input: Operand, other: Operand, *, out: Tensor | None = None) -> Tensor:
    """The greatest common divisor, which is 0 for two zeros."""
def ge(input: Operand, other: Operand, *, out: Tensor | None = None) -> Tensor:
    """input >= other"""
def geqrf(input: Tensor, *, out: Tensor | Sequence[Tensor] | None = None) -> Reflectors:
    """A QR factorisation as LAPACK keeps it: R with the vectors of Q's reflections below it, and their scales."""
def ger(input: Tensor, vec2: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The matrix of all products of the elements of two vectors."""
def gradient(input: Tensor, *, spacing: Operand | Sequence[Operand] | None = None, dim: Dims = None, edge_order: builtins.int = 1, axis: Dims = ...) -> tuple[Tensor, ...]:
    """For each dim in `dim`, the derivative along it by central differences, and at the edges by one-sided ones.

    `spacing` is the distance between samples, or a list with an entry for each dim: a distance, or a vector of
    coordinates. The error is of second order in it, and at the edges of `edge_order`, which is 1 or 2.
    """
def greater(input: Operand, other: Operand, *, out: Tensor | None = None) -> Tensor:
    """input > other"""
def greater_equal(input: Operand, other: Operand, *, out: Tensor | None = None) -> Tensor:
    """input >= other"""
def gt(input: Operand, other: Operand, *, out: Tensor | None = None) -> Tensor:
    """input > other"""
def hamming_window(window_length: builtins.int, periodic: builtins.bool = True, alpha: Number | Tensor = 0.54, beta: Number | Tensor = 0.46, *, dtype: dtype | None = None, device: Any = None, requires_grad: builtins.bool = False, layout: object = ..., memory_format: object = ..., pin_memory: builtins.bool = ...) -> Tensor:
    """`alpha - beta * cos(t)` for t from 0 to 2 pi. A `periodic` window leaves out the end."""
def hann_window(window_length: builtins.int, periodic: builtins.bool = True, *, dtype: dtype | None = None, device: Any = None, requires_grad: builtins.bool = False, layout: object = ..., memory_format: object = ..., pin_memory: builtins.bool = ...) -> Tensor:
    """One period of a raised cosine, from 0 to 1 and back. A `periodic` window leaves out the last 0, as `stft` wants."""
def heaviside(input: Tensor, values: Operand, *, out: Tensor | None = None) -> Tensor:
    """1 where `input` is positive, `values` where it is zero, and elsewhere 0."""
def histc(input: Tensor, bins: builtins.int = 100, min: builtins.float = 0, max: builtins.float = 0, *, out: Tensor | None = None) -> Tensor:
    """How many elements lie in each of `bins` equal parts of [min, max]. If those are equal, it spans the elements."""
def histogram(input: Tensor, bins: builtins.int | Tensor = 100, *, range: Sequence[builtins.float] | None = None, weight: Tensor | None = None, density: builtins.bool = False, out: Tensor | Sequence[Tensor] | None = None) -> Histogram:
    """(hist, bin_edges): how many elements, or how much `weight`, lie in each bin. Derivatives flow to `weight`.

    `bins` holds the edges, or says into how many equal parts to cut `range`, which by default spans the elements. A bin
    includes its lower edge, and the last one its upper edge too. With `density` the histogram integrates to 1.
    """
def histogramdd(input: Tensor, bins: builtins.int | Sequence[builtins.int] | Sequence[Tensor], range: Sequence[builtins.float] | None = None, weight: Tensor | None = None, density: builtins.bool = False) -> Histogram:
    """A `histogram` of points, whose coordinates lie along the last dim. `bins` and `range` cover each coordinate."""
def hsplit(input: Tensor, indices_or_sections: builtins.int | Sequence[builtins.int]) -> tuple[Tensor, ...]:
    """Views that split dim 1, or a vector's only dim, at the listed indices or into that many equal parts."""
def hstack(tensors: Sequence[Tensor], *, out: Tensor | None = None) -> Tensor:
    """The tensors concatenated along dim 1, or along dim 0 if they are vectors."""
def hypot(input: Operand, other: Operand, *, out: Tensor | None = None) -> Tensor:
    """sqrt(input ** 2 + other ** 2), without overflow on the way."""
def i0(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The modified Bessel function of the first kind and order 0."""
def igamma(input: Operand, other: Operand, *, out: Tensor | None = None) -> Tensor:
    """The probability below `other` of the gamma distribution with the shape `input`. Both have derivatives."""
def igammac(input: Operand, other: Operand, *, out: Tensor | None = None) -> Tensor:
    """1 - igamma(input, other), accurate in the upper tail."""
def imag(input: Tensor) -> Tensor:
    """A view of the imaginary parts of a complex tensor."""
@overload
def index_add(input: Tensor, dim: builtins.int, index: Tensor, source: Tensor, *, alpha: Operand = 1, out: Tensor | None = None) -> Tensor:
    """A copy with the slices of `alpha * source` added along `dim`, at the positions in `index`."""
@overload
def index_add(input: Tensor, *, axis: builtins.int, index: Tensor, source: Tensor, alpha: Operand = 1, out: Tensor | None = None) -> Tensor:
    """A copy with the slices of `alpha * source` added along `dim`, at the positions in `index`."""
@overload
def index_copy(input: Tensor, dim: builtins.int, index: Tensor, source: Tensor, *, out: Tensor | None = None) -> Tensor:
    """A copy in which the slices along `dim` at the positions in `index` are replaced by those of `source`."""
@overload
def index_copy(input: Tensor, *, axis: builtins.int, index: Tensor, source: Tensor, out: Tensor | None = None) -> Tensor:
    """A copy in which the slices along `dim` at the positions in `index` are replaced by those of `source`."""
@overload
def index_fill(input: Tensor, dim: builtins.int, index: Tensor, value: Operand) -> Tensor:
    """A copy in which the slices along `dim` at the positions in `index` are filled with `value`."""
@overload
def index_fill(input: Tensor, *, axis: builtins.int, index: Tensor, value: Operand) -> Tensor:
    """A copy in which the slices along `dim` at the positions in `index` are filled with `value`."""
def index_put(input: Tensor, indices: Sequence[Tensor | None], values: Tensor, accumulate: builtins.bool = False) -> Tensor:
    """`index_put_` on a copy."""
def index_put_(input: Tensor, indices: Sequence[Tensor | None], values: Tensor, accumulate: builtins.bool = False) -> Tensor:
    """`input[indices] = values`. For duplicate indices the last value wins, or with `accumulate` all are added."""
@overload
def index_reduce(input: Tensor, dim: builtins.int, index: Tensor, source: Tensor, reduce: str, *, include_self: builtins.bool = True, out: Tensor | None = None) -> Tensor:
    """`index_add` that combines the slices for each position by "prod", "mean", "amax" or "amin"."""
@overload
def index_reduce(input: Tensor, *, axis: builtins.int, index: Tensor, source: Tensor, reduce: str, include_self: builtins.bool = True, out: Tensor | None = None) -> Tensor:
    """`index_add` that combines the slices for each position by "prod", "mean", "amax" or "amin"."""
@overload
def index_select(input: Tensor, dim: builtins.int, index: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The slices along `dim` at the positions in the vector `index`."""
@overload
def index_select(input: Tensor, *, axis: builtins.int, index: Tensor, out: Tensor | None = None) -> Tensor:
    """The slices along `dim` at the positions in the vector `index`."""
def inner(input: Tensor, other: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The `dot` of each vector along the last dim of `input` with each of `other`. A 0-d tensor just multiplies."""
def inverse(A: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The inverse."""
def is_complex(input: Tensor) -> builtins.bool:
    """Whether the dtype is complex64 or complex128."""
def is_conj(input: Tensor) -> builtins.bool:
    """Whether it came from `conj`, `adjoint`, `H` or `mH`, and so acts as a view of another tensor."""
def is_floating_point(input: Tensor) -> builtins.bool:
    """Whether the dtype is float16, bfloat16, float32 or float64."""
def is_neg(input: Tensor) -> builtins.bool:
    """Whether it is a real view of a tensor that `is_conj`, such as `z.conj().imag`."""
def is_nonzero(input: Tensor) -> builtins.bool:
    """`bool(input)`, for a tensor of one element."""
def is_same_size(input: Tensor, other: Tensor) -> builtins.bool:
    """Whether the two have one shape."""
def is_signed(input: Tensor) -> builtins.bool:
    """Whether the dtype has negative numbers."""
def isclose(input: Tensor, other: Tensor, rtol: builtins.float = 1e-05, atol: builtins.float = 1e-08, equal_nan: builtins.bool = False) -> Tensor:
    """Where |input - other| <= atol + rtol * |other|."""
def isfinite(input: Tensor) -> Tensor:
    """Where `input` is neither infinite nor NaN."""
def isin(elements: Operand, test_elements: Operand, *, assume_unique: builtins.bool = False, invert: builtins.bool = False, out: Tensor | None = None) -> Tensor:
    """Where `elements` equals any of `test_elements`, or with `invert` none. `assume_unique` has no effect."""
def isinf(input: Tensor) -> Tensor:
    """Where `input` is plus or minus infinity, or has a part that is."""
def isnan(input: Tensor) -> Tensor:
    """Where `input` is NaN."""
def isneginf(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """Where `input` is minus infinity."""
def isposinf(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """Where `input` is plus infinity."""
def isreal(input: Tensor) -> Tensor:
    """Where the imaginary part is 0."""
def istft(input: Tensor, n_fft: builtins.int, hop_length: builtins.int | None = None, win_length: builtins.int | None = None, window: Tensor | None = None, center: builtins.bool = True, normalized: builtins.bool = False, onesided: builtins.bool | None = None, length: builtins.int | None = None, return_complex: builtins.bool = False) -> Tensor:
    """The signal whose `stft` with the same arguments is `input`, or is nearest to it for a real window.

    The windows must leave no sample uncovered. `length` cuts the result or pads it with zeros, as is needed to get
    back a signal whose length is no multiple of `hop_length`. The result is real unless `return_complex` is True.
    """
def kaiser_window(window_length: builtins.int, periodic: builtins.bool = True, beta: Number | Tensor = 12.0, *, dtype: dtype | None = None, device: Any = None, requires_grad: builtins.bool = False, layout: object = ..., memory_format: object = ..., pin_memory: builtins.bool = ...) -> Tensor:
    """`i0(beta * sqrt(1 - t ** 2)) / i0(beta)` for t from -1 to 1. A `periodic` window leaves out the end."""
def kron(input: Tensor, other: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The Kronecker product: a block of `other` times each element of `input`, in any number of dims."""
def kthvalue(input: Tensor, k: builtins.int, dim: builtins.int = -1, keepdim: builtins.bool = False, *, out: Tensor | Sequence[Tensor] | None = None, axis: builtins.int = ..., keepdims: builtins.bool = ...) -> ValuesAndIndices:
    """(values, indices) of the `k`-th smallest along `dim`, counting from 1. Equal elements rank by their indices."""
def lcm(input: Operand, other: Operand, *, out: Tensor | None = None) -> Tensor:
    """The least common multiple, which is 0 if either is."""
def ldexp(input: Tensor, other: Operand, *, out: Tensor | None = None) -> Tensor:
    """input * 2 ** other. It is right even where 2 ** other alone would overflow or vanish."""
def le(input: Operand, other: Operand, *, out: Tensor | None = None) -> Tensor:
    """input <= other"""
def lerp(input: Tensor, end: Tensor, weight: Operand, *, out: Tensor | None = None) -> Tensor:
    """input + weight * (end - input), which is exactly `end` at weight 1."""
def less(input: Operand, other: Operand, *, out: Tensor | None = None) -> Tensor:
    """input < other"""
def less_equal(input: Operand, other: Operand, *, out: Tensor | None = None) -> Tensor:
    """input <= other"""
def lgamma(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """log |gamma(x)|, which is inf at the poles 0, -1, ..."""
def linspace(start: Number | Tensor, end: Number | Tensor, steps: builtins.int, *, dtype: dtype | None = None, device: Any = None, requires_grad: builtins.bool = False, out: Tensor | None = None, layout: object = ..., memory_format: object = ..., pin_memory: builtins.bool = ...) -> Tensor:
    """`steps` evenly spaced numbers, of which the first is exactly `start` and the last exactly `end`."""
def log(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The natural logarithm."""
def log10(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The logarithm to base 10."""
def log1p(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """log(1 + x), accurate near 0."""
def log2(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The logarithm to base 2."""
@overload
def log_softmax(input: Tensor, dim: builtins.int, dtype: dtype | None = None, *, out: Tensor | None = None) -> Tensor:
    """log(softmax(input, dim)), without underflow."""
@overload
def log_softmax(input: Tensor, *, axis: builtins.int, dtype: dtype | None = None, out: Tensor | None = None) -> Tensor:
    """log(softmax(input, dim)), without underflow."""
def logaddexp(input: Operand, other: Operand, *, out: Tensor | None = None) -> Tensor:
    """log(exp(input) + exp(other)), without overflow."""
def logaddexp2(input: Operand, other: Operand, *, out: Tensor | None = None) -> Tensor:
    """log2(2 ** input + 2 ** other), without overflow."""
@overload
def logcumsumexp(input: Tensor, dim: builtins.int, *, out: Tensor | None = None) -> Tensor:
    """log(cumsum(exp(input), dim)), without overflow or underflow."""
@overload
def logcumsumexp(input: Tensor, *, axis: builtins.int, out: Tensor | None = None) -> Tensor:
    """log(cumsum(exp(input), dim)), without overflow or underflow."""
def logdet(input: Tensor) -> Tensor:
    """The logarithm of the determinant, without overflow. For a real matrix it is NaN where that is negative."""
def logical_and(input: Operand, other: Operand, *, out: Tensor | None = None) -> Tensor:
    """Where both are not zero."""
def logical_not(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """Where `input` is zero."""
def logical_or(input: Operand, other: Operand, *, out: Tensor | None = None) -> Tensor:
    """Where at least one is not zero."""
def logical_xor(input: Operand, other: Operand, *, out: Tensor | None = None) -> Tensor:
    """Where exactly one is not zero."""
def logit(input: Tensor, eps: Operand | None = None, *, out: Tensor | None = None) -> Tensor:
    """log(x / (1 - x)), the inverse of `sigmoid`. With `eps`, x is first held between eps and 1 - eps."""
def logspace(start: Number | Tensor, end: Number | Tensor, steps: builtins.int, base: Number | Tensor = 10.0, *, dtype: dtype | None = None, device: Any = None, requires_grad: builtins.bool = False, out: Tensor | None = None, layout: object = ..., memory_format: object = ..., pin_memory: builtins.bool = ...) -> Tensor:
    """`base` to the powers of `linspace(start, end, steps)`."""
@overload
def logsumexp(input: Tensor, dim: Dims, keepdim: builtins.bool = False, *, out: Tensor | None = None, keepdims: builtins.bool = ...) -> Tensor:
    """log(sum(exp(input))) over `dim`, without overflow."""
@overload
def logsumexp(input: Tensor, *, axis: Dims, keepdim: builtins.bool = False, out: Tensor | None = None, keepdims: builtins.bool = ...) -> Tensor:
    """log(sum(exp(input))) over `dim`, without overflow."""
def lt(input: Operand, other: Operand, *, out: Tensor | None = None) -> Tensor:
    """input < other"""
def lu(A: Tensor, pivot: builtins.bool = True, get_infos: builtins.bool = False, *, out: Tensor | Sequence[Tensor] | None = None) -> tuple[Tensor, ...]:
    """The factors and pivots of `linalg.lu_factor_ex`, and with `get_infos` its `info` too."""
def lu_solve(b: Tensor, LU_data: Tensor, LU_pivots: Tensor, *, out: Tensor | None = None) -> Tensor:
    """`linalg.lu_solve(LU_data, LU_pivots, b)`"""
def lu_unpack(LU_data: Tensor, LU_pivots: Tensor, unpack_data: builtins.bool = True, unpack_pivots: builtins.bool = True, *, out: Tensor | Sequence[Tensor] | None = None) -> LuFactors:
    """The P, L and U of `linalg.lu`, from the results of `linalg.lu_factor`. Those that are not asked for are empty."""
def masked_fill(input: Tensor, mask: Tensor, value: Operand) -> Tensor:
    """A copy with `value` where `mask` holds."""
def masked_scatter(input: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    """A copy in which the places where `mask` holds take the elements of `source`, in row-major order."""
def masked_select(input: Tensor, mask: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The elements where `mask` holds, as a vector. The two broadcast."""
def matmul(input: Tensor, other: Tensor, *, out: Tensor | None = None) -> Tensor:
    """input @ other. Leading dims broadcast, and a vector counts as a row on the left and a column on the right."""
def matrix_exp(A: Tensor) -> Tensor:
    """`linalg.matrix_exp`"""
def matrix_power(input: Tensor, n: builtins.int, *, out: Tensor | None = None) -> Tensor:
    """`linalg.matrix_power`"""
@overload
def max(input: Tensor, dim: Tensor | None = None, *, other: Tensor | None = None, out: Tensor | None = None, axis: Tensor | None = ...) -> Tensor:
    """The largest element. With `dim` it returns (values, indices), and with a second tensor it is `maximum`."""
@overload
def max(input: Tensor, dim: builtins.int, keepdim: builtins.bool = False, *, out: Tensor | Sequence[Tensor] | None = None, keepdims: builtins.bool = ...) -> ValuesAndIndices:
    """The largest element. With `dim` it returns (values, indices), and with a second tensor it is `maximum`."""
@overload
def max(input: Tensor, *, axis: builtins.int, keepdim: builtins.bool = False, out: Tensor | Sequence[Tensor] | None = None, keepdims: builtins.bool = ...) -> ValuesAndIndices:
    """The largest element. With `dim` it returns (values, indices), and with a second tensor it is `maximum`."""
def maximum(input: Operand, other: Operand, *, out: Tensor | None = None) -> Tensor:
    """The larger of each pair. NaN wins; ties share the gradient."""
def mean(input: Tensor, dim: Dims = None, keepdim: builtins.bool = False, *, dtype: dtype | None = None, out: Tensor | None = None, axis: Dims = ..., keepdims: builtins.bool = ...) -> Tensor:
    """The mean over `dim`, or over everything. It is finite wherever the true mean is."""
@overload
def median(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The median: the lower of the two middle elements for an even count, and NaN if any element is NaN.

    With `dim` it returns (values, indices). Without `dim`, tied elements share the gradient evenly.
    """
@overload
def median(input: Tensor, dim: builtins.int, keepdim: builtins.bool = False, *, out: Tensor | Sequence[Tensor] | None = None, keepdims: builtins.bool = ...) -> ValuesAndIndices:
    """The median: the lower of the two middle elements for an even count, and NaN if any element is NaN.

    With `dim` it returns (values, indices). Without `dim`, tied elements share the gradient evenly.
    """
@overload
def median(input: Tensor, *, axis: builtins.int, keepdim: builtins.bool = False, out: Tensor | Sequence[Tensor] | None = None, keepdims: builtins.bool = ...) -> ValuesAndIndices:
    """The median: the lower of the two middle elements for an even count, and NaN if any element is NaN.

    With `dim` it returns (values, indices). Without `dim`, tied elements share the gradient evenly.
    """
def meshgrid(*tensors: Any, indexing: str | None = None) -> tuple[Tensor, ...]:
    """Coordinate grids, one for each vector. `indexing="xy"` swaps the first two dims of "ij"."""
@overload
def min(input: Tensor, dim: Tensor | None = None, *, other: Tensor | None = None, out: Tensor | None = None, axis: Tensor | None = ...) -> Tensor:
    """The smallest element. With `dim` it returns (values, indices), and with a second tensor it is `minimum`."""
@overload
def min(input: Tensor, dim: builtins.int, keepdim: builtins.bool = False, *, out: Tensor | Sequence[Tensor] | None = None, keepdims: builtins.bool = ...) -> ValuesAndIndices:
    """The smallest element. With `dim` it returns (values, indices), and with a second tensor it is `minimum`."""
@overload
def min(input: Tensor, *, axis: builtins.int, keepdim: builtins.bool = False, out: Tensor | Sequence[Tensor] | None = None, keepdims: builtins.bool = ...) -> ValuesAndIndices:
    """The smallest element. With `dim` it returns (values, indices), and with a second tensor it is `minimum`."""
def minimum(input: Operand, other: Operand, *, out: Tensor | None = None) -> Tensor:
    """The smaller of each pair. NaN wins; ties share the gradient."""
def mm(input: Tensor, mat2: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The product of two matrices."""
def mode(input: Tensor, dim: builtins.int = -1, keepdim: builtins.bool = False, *, out: Tensor | Sequence[Tensor] | None = None, axis: builtins.int = ..., keepdims: builtins.bool = ...) -> ValuesAndIndices:
    """(values, indices) of the most frequent value along `dim`: the smallest if several are, and its last index."""
def moveaxis(input: Tensor, source: Dims, destination: Dims) -> Tensor:
    """A view with the dims in `source` moved to `destination`. The other dims keep their order."""
def movedim(input: Tensor, source: Dims, destination: Dims) -> Tensor:
    """A view with the dims in `source` moved to `destination`. The other dims keep their order."""
def msort(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The values of `sort` along dim 0."""
def mul(input: Operand, other: Operand, *, out: Tensor | None = None) -> Tensor:
    """input * other"""
def multinomial(input: Tensor, num_samples: builtins.int, replacement: builtins.bool = False, *, generator: Generator | None = None, out: Tensor | None = None) -> Tensor:
    """For each row of weights, `num_samples` indices drawn in proportion to them."""
def multiply(input: Operand, other: Operand, *, out: Tensor | None = None) -> Tensor:
    """input * other"""
def mv(input: Tensor, vec: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The product of a matrix and a vector."""
def mvlgamma(input: Tensor, p: builtins.int, *, out: Tensor | None = None) -> Tensor:
    """The logarithm of the multivariate gamma function of dimension `p`, for an input above (p - 1) / 2."""
def nan_to_num(input: Tensor, nan: Operand | None = 0.0, posinf: Operand | None = None, neginf: Operand | None = None, *, out: Tensor | None = None) -> Tensor:
    """A copy with NaN and the infinities replaced, by default with 0 and the dtype's extreme finite values."""
def nanmean(input: Tensor, dim: Dims = None, keepdim: builtins.bool = False, *, dtype: dtype | None = None, out: Tensor | None = None, axis: Dims = ..., keepdims: builtins.bool = ...) -> Tensor:
    """The `mean` of the elements that are not NaN, and NaN if there are none."""
@overload
def nanmedian(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The `median` of the elements that are not NaN, and NaN if there are none."""
@overload
def nanmedian(input: Tensor, dim: builtins.int, keepdim: builtins.bool = False, *, out: Tensor | Sequence[Tensor] | None = None, keepdims: builtins.bool = ...) -> ValuesAndIndices:
    """The `median` of the elements that are not NaN, and NaN if there are none."""
@overload
def nanmedian(input: Tensor, *, axis: builtins.int, keepdim: builtins.bool = False, out: Tensor | Sequence[Tensor] | None = None, keepdims: builtins.bool = ...) -> ValuesAndIndices:
    """The `median` of the elements that are not NaN, and NaN if there are none."""
def nanquantile(input: Tensor, q: Operand, dim: builtins.int | None = None, keepdim: builtins.bool = False, *, interpolation: str = 'linear', out: Tensor | None = None, axis: builtins.int | None = ..., keepdims: builtins.bool = ...) -> Tensor:
    """The `quantile` of the elements that are not NaN, and NaN if there are none."""
def nansum(input: Tensor, dim: Dims = None, keepdim: builtins.bool = False, *, dtype: dtype | None = None, out: Tensor | None = None, axis: Dims = ..., keepdims: builtins.bool = ...) -> Tensor:
    """The `sum` of the elements that are not NaN."""
@overload
def narrow(input: Tensor, dim: builtins.int, start: builtins.int | Tensor, length: builtins.int) -> Tensor:
    """A view of the `length` slices along `dim` that begin at `start`."""
@overload
def narrow(input: Tensor, *, axis: builtins.int, start: builtins.int | Tensor, length: builtins.int) -> Tensor:
    """A view of the `length` slices along `dim` that begin at `start`."""
@overload
def narrow_copy(input: Tensor, dim: builtins.int, start: builtins.int | Tensor, length: builtins.int, *, out: Tensor | None = None) -> Tensor:
    """What `narrow` shows, in new memory."""
@overload
def narrow_copy(input: Tensor, *, axis: builtins.int, start: builtins.int | Tensor, length: builtins.int, out: Tensor | None = None) -> Tensor:
    """What `narrow` shows, in new memory."""
def ne(input: Operand, other: Operand, *, out: Tensor | None = None) -> Tensor:
    """input != other"""
def neg(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """-x"""
def negative(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """-x"""
def nextafter(input: Tensor, other: Operand, *, out: Tensor | None = None) -> Tensor:
    """The float next to `input` on the way to `other`, or `other` if they are equal."""
@overload
def nonzero(input: Tensor, *, as_tuple: Literal[False] = False, out: Tensor | None = None) -> Tensor:
    """The indices of the elements that are not zero: a row for each, or with `as_tuple` a tensor for each dim."""
@overload
def nonzero(input: Tensor, *, as_tuple: Literal[True], out: Tensor | Sequence[Tensor] | None = None) -> tuple[Tensor, ...]:
    """The indices of the elements that are not zero: a row for each, or with `as_tuple` a tensor for each dim."""
def nonzero_static(input: Tensor, *, size: builtins.int, fill_value: builtins.int = -1, out: Tensor | None = None) -> Tensor:
    """The first `size` rows of `nonzero`, and `fill_value` in those that it lacks. It works under vmap and compile."""
def norm(input: Tensor, p: Any = 'fro', dim: Dims = None, keepdim: builtins.bool = False, *, dtype: dtype | None = None, out: Tensor | None = None, axis: Dims = ..., keepdims: builtins.bool = ...) -> Tensor:
    """`linalg.vector_norm` over `dim`, with "fro" for 2. With "nuc" it is the nuclear norm of matrices."""
def normal(mean: Any = 0.0, std: Any = 1.0, size: Any = None, *, generator: Generator | None = None, dtype: dtype | None = None, device: Any = None, requires_grad: builtins.bool = False, out: Tensor | None = None, layout: object = ..., memory_format: object = ..., pin_memory: builtins.bool = ...) -> Tensor:
    """Random samples from normal distributions. `mean` and `std` may be numbers or tensors.

    With `size`, derivatives flow to them, as through `mean + std * randn(size)`. Without `size`, a derivative that
    reaches the sample raises, where PyTorch silently gives zero. Detach `mean` and `std` to get a constant, or write
    `mean + std * randn_like(mean)` to differentiate.
    """
def not_equal(input: Operand, other: Operand, *, out: Tensor | None = None) -> Tensor:
    """input != other"""
def nuclear_norm(input: Tensor, dim: Dims | builtins.bool = (-2, -1), keepdim: builtins.bool = False, *, out: Tensor | None = None, axis: Dims | builtins.bool = ..., keepdims: builtins.bool = ...) -> Tensor:
    """The sum of the singular values of the matrices over the two dims `dim`."""
def numel(input: Tensor) -> builtins.int:
    """The number of elements."""
def ones(*sizes: Any, size: Any = None, dtype: dtype | None = None, device: Any = None, requires_grad: builtins.bool = False, out: Tensor | None = None, layout: object = ..., memory_format: object = ..., pin_memory: builtins.bool = ...) -> Tensor:
    """A tensor of ones."""
def ones_like(input: Tensor, *, dtype: dtype | None = None, device: Any = None, requires_grad: builtins.bool = False, layout: object = ..., memory_format: object = ..., pin_memory: builtins.bool = ...) -> Tensor:
    """A tensor of ones, with the shape, dtype, device and memory order of `input`."""
def orgqr(input: Tensor, input2: Tensor, *, out: Tensor | None = None) -> Tensor:
    """`linalg.householder_product`"""
def ormqr(input: Tensor, input2: Tensor, input3: Tensor, left: builtins.bool = True, transpose: builtins.bool = False, *, out: Tensor | None = None) -> Tensor:
    """Q @ input3, or with `left=False` input3 @ Q, for the square Q of `geqrf`. With `transpose` it is Q.mH."""
def outer(input: Tensor, vec2: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The matrix of all products of the elements of two vectors."""
def pad(input: Tensor, pad: Sequence[builtins.int], mode: str = 'constant', value: Operand | None = None) -> Tensor:
    """`input` with padding added. `pad` holds the widths before and after each dim, starting from the last dim.

    The modes are "constant" (filled with `value`), "reflect", "symmetric" (which repeats the edge), "replicate" and
    "circular". A width may exceed the size, as in `numpy.pad`. A negative width crops: "circular" crops first
    and wraps what is left, and the other modes pad first.
    """
def pca_lowrank(A: Tensor, q: builtins.int | None = None, center: builtins.bool = True, niter: builtins.int = 2, *, generator: Generator | None = None) -> tuple[Tensor, Tensor, Tensor]:
    """`svd_lowrank` of samples in rows, less their mean. The columns of V are the principal directions."""
def permute(input: Tensor, *order: Any, dims: Any = None) -> Tensor:
    """A view with the dims in the given order."""
def permute_copy(input: Tensor, *order: Any, dims: Any = None, out: Tensor | None = None) -> Tensor:
    """What `permute` shows, in new memory."""
def pinverse(input: Tensor, rcond: builtins.float = 1e-15) -> Tensor:
    """`linalg.pinv`, with a smaller tolerance."""
def poisson(input: Tensor, generator: Generator | None = None) -> Tensor:
    """Samples of the Poisson distributions with the means `input`, in its dtype. They have no derivative."""
def polar(abs: Tensor, angle: Tensor, *, out: Tensor | None = None) -> Tensor:
    """abs * exp(1j * angle)"""
def polygamma(n: builtins.int, input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The n-th derivative of `digamma`."""
def positive(input: Tensor) -> Tensor:
    """+x, which is x itself."""
def pow(input: Operand, exponent: Operand, *, out: Tensor | None = None) -> Tensor:
    """input ** exponent"""
def prod(input: Tensor, dim: Dims = None, keepdim: builtins.bool = False, *, dtype: dtype | None = None, out: Tensor | None = None, axis: Dims = ..., keepdims: builtins.bool = ...) -> Tensor:
    """The product over `dim`, or over everything. Its derivatives are right at zeros, too."""
def put(input: Tensor, index: Tensor, source: Tensor, accumulate: builtins.bool = False) -> Tensor:
    """A copy with `source` written, or added, at `index` in the flattened tensor. It is the counterpart of `take`."""
def qr(input: Tensor, some: builtins.bool = True, *, out: Tensor | Sequence[Tensor] | None = None) -> QrFactors:
    """`linalg.qr` in the mode "reduced", or with `some=False` "complete"."""
def quantile(input: Tensor, q: Operand, dim: builtins.int | None = None, keepdim: builtins.bool = False, *, interpolation: str = 'linear', out: Tensor | None = None, axis: builtins.int | None = ..., keepdims: builtins.bool = ...) -> Tensor:
    """The value at rank `q * (count - 1)` along `dim` or among all elements, and NaN if any element is NaN.

    A vector `q` adds a first dim. Between two ranks, `interpolation` is "linear", "lower", "higher", "midpoint" or
    "nearest". Derivatives flow to `input` and to `q`.
    """
def rad2deg(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """An angle in radians, in degrees."""
def rand(*sizes: Any, size: Any = None, generator: Generator | None = None, dtype: dtype | None = None, device: Any = None, requires_grad: builtins.bool = False, out: Tensor | None = None, layout: object = ..., memory_format: object = ..., pin_memory: builtins.bool = ...) -> Tensor:
    """Random samples from the uniform distribution on [0, 1)."""
def rand_like(input: Tensor, *, generator: Generator | None = None, dtype: dtype | None = None, device: Any = None, requires_grad: builtins.bool = False, layout: object = ..., memory_format: object = ..., pin_memory: builtins.bool = ...) -> Tensor:
    """`rand` with the shape, dtype and device of `input`."""
def randint(low: Any = 0, high: Any = None, size: Any = None, *, generator: Generator | None = None, dtype: dtype | None = None, device: Any = None, requires_grad: builtins.bool = False, out: Tensor | None = None, layout: object = ..., memory_format: object = ..., pin_memory: builtins.bool = ...) -> Tensor:
    """`randint(high, size)` or `randint(low, high, size)`: uniform integers in [low, high)."""
def randint_like(input: Tensor, low: builtins.int = 0, high: builtins.int | None = None, *, generator: Generator | None = None, dtype: dtype | None = None, device: Any = None, requires_grad: builtins.bool = False, layout: object = ..., memory_format: object = ..., pin_memory: builtins.bool = ...) -> Tensor:
    """`randint` with the shape, dtype and device of `input`."""
def randn(*sizes: Any, size: Any = None, generator: Generator | None = None, dtype: dtype | None = None, device: Any = None, requires_grad: builtins.bool = False, out: Tensor | None = None, layout: object = ..., memory_format: object = ..., pin_memory: builtins.bool = ...) -> Tensor:
    """Random samples from the standard normal distribution."""
def randn_like(input: Tensor, *, generator: Generator | None = None, dtype: dtype | None = None, device: Any = None, requires_grad: builtins.bool = False, layout: object = ..., memory_format: object = ..., pin_memory: builtins.bool = ...) -> Tensor:
    """`randn` with the shape, dtype and device of `input`."""
def randperm(n: builtins.int, *, generator: Generator | None = None, dtype: dtype | None = None, device: Any = None, requires_grad: builtins.bool = False, out: Tensor | None = None, layout: object = ..., memory_format: object = ..., pin_memory: builtins.bool = ...) -> Tensor:
    """The integers below `n` in random order."""
def ravel(input: Tensor) -> Tensor:
    """All elements in one contiguous dim."""
def real(input: Tensor) -> Tensor:
    """A view of the real parts. Of a real tensor, that is the tensor itself."""
def reciprocal(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """1 / x"""
def relu(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """max(x, 0), whose derivative at 0 is 0."""
def remainder(input: Operand, other: Operand, *, out: Tensor | None = None) -> Tensor:
    """input % other, which has the sign of `other`."""
@overload
def renorm(input: Tensor, p: builtins.float, dim: builtins.int, maxnorm: Operand, *, out: Tensor | None = None) -> Tensor:
    """A copy in which each slice along `dim` whose p-norm exceeds `maxnorm` is scaled by maxnorm / (norm + 1e-7)."""
@overload
def renorm(input: Tensor, p: builtins.float, *, axis: builtins.int, maxnorm: Operand, out: Tensor | None = None) -> Tensor:
    """A copy in which each slice along `dim` whose p-norm exceeds `maxnorm` is scaled by maxnorm / (norm + 1e-7)."""
def repeat_interleave(input: Tensor, repeats: builtins.int | Tensor | None = None, dim: builtins.int | None = None, *, output_size: builtins.int | None = None, axis: builtins.int | None = ...) -> Tensor:
    """Each slice along `dim`, or each element, repeated in its place. `output_size` lets `repeats` be batched."""
def reshape(input: Tensor, *sizes: Any, shape: Any = None) -> Tensor:
    """The same elements under another shape, where one size may be -1. It is a view if the strides allow one."""
def resolve_conj(input: Tensor) -> Tensor:
    """An independent copy if `is_conj` holds, and otherwise the tensor itself."""
def resolve_neg(input: Tensor) -> Tensor:
    """An independent copy if `is_neg` holds, and otherwise the tensor itself."""
def result_type(tensor1: Operand, tensor2: Operand, /) -> dtype:
    """The dtype that arithmetic on these two gives."""
def roll(input: Tensor, shifts: Dims, dims: Dims = None) -> Tensor:
    """A copy with the elements shifted cyclically along `dims`, or along the flattened tensor."""
def rot90(input: Tensor, k: builtins.int = 1, dims: Sequence[builtins.int] = (0, 1)) -> Tensor:
    """A copy turned by `k` right angles, from the first of the two `dims` towards the second."""
def round(input: Tensor, *, decimals: builtins.int = 0, out: Tensor | None = None) -> Tensor:
    """Each element rounded to `decimals` decimal places. Ties go to the even digit."""
def row_stack(tensors: Sequence[Tensor], *, out: Tensor | None = None) -> Tensor:
    """The tensors concatenated along dim 0, with vectors treated as rows."""
def rsqrt(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """1 / sqrt(x)"""
def rsub(input: Tensor, other: Operand, alpha: Operand = 1) -> Tensor:
    """other - alpha * input"""
def scalar_tensor(s: Any, *, dtype: dtype | None = None, device: Any = None, requires_grad: builtins.bool = False, layout: object = ..., memory_format: object = ..., pin_memory: builtins.bool = ...) -> Tensor:
    """A 0-d tensor. Without `dtype` it has the default float dtype, whatever the type of the number."""
@overload
def scatter(input: Tensor, dim: builtins.int, index: Tensor, src: Operand | None = None, *, value: Operand | None = None, reduce: str | None = None, out: Tensor | None = None) -> Tensor:
    """A copy with `src` written at the positions in `index` along `dim`. For duplicate indices the last value wins."""
@overload
def scatter(input: Tensor, *, axis: builtins.int, index: Tensor, src: Operand | None = None, value: Operand | None = None, reduce: str | None = None, out: Tensor | None = None) -> Tensor:
    """A copy with `src` written at the positions in `index` along `dim`. For duplicate indices the last value wins."""
@overload
def scatter_add(input: Tensor, dim: builtins.int, index: Tensor, src: Tensor, *, out: Tensor | None = None) -> Tensor:
    """A copy with `src` added at the positions in `index` along `dim`."""
@overload
def scatter_add(input: Tensor, *, axis: builtins.int, index: Tensor, src: Tensor, out: Tensor | None = None) -> Tensor:
    """A copy with `src` added at the positions in `index` along `dim`."""
@overload
def scatter_reduce(input: Tensor, dim: builtins.int, index: Tensor, src: Tensor, reduce: str, *, include_self: builtins.bool = True, out: Tensor | None = None) -> Tensor:
    """`scatter` that combines the values for each position by "sum", "prod", "mean", "amax" or "amin"."""
@overload
def scatter_reduce(input: Tensor, *, axis: builtins.int, index: Tensor, src: Tensor, reduce: str, include_self: builtins.bool = True, out: Tensor | None = None) -> Tensor:
    """`scatter` that combines the values for each position by "sum", "prod", "mean", "amax" or "amin"."""
def searchsorted(sorted_sequence: Tensor, input: Operand, *, out_int32: builtins.bool = False, right: builtins.bool = False, side: str | None = None, sorter: Tensor | None = None, out: Tensor | None = None) -> Tensor:
    """For each value, the index at which inserting it keeps the last dim of `sorted_sequence` in order.

    That is before the elements that equal it, or after them with `right` or `side="right"`. NaN counts as largest. A
    vector serves all values, and otherwise each row of values has its own. `sorter` is the `argsort` of unsorted rows.
    """
def segment_reduce(data: Tensor, reduce: str, *, lengths: Tensor | None = None, offsets: Tensor | None = None, dim: builtins.int = 0, unsafe: builtins.bool = False, initial: builtins.float | None = None, axis: builtins.int = ...) -> Tensor:
    """The "sum", "mean", "prod", "max" or "min" of each run of elements along `dim`, or `axis`.

    `lengths` gives the runs' lengths, which must cover the dim unless `unsafe` is set. Or `offsets` gives their starts
    and the last one's end. Each reduction starts from `initial`.
    """
@overload
def select(input: Tensor, dim: builtins.int, index: builtins.int) -> Tensor:
    """The slice at one index of `dim`, without that dim."""
@overload
def select(input: Tensor, *, axis: builtins.int, index: builtins.int) -> Tensor:
    """The slice at one index of `dim`, without that dim."""
@overload
def select_copy(input: Tensor, dim: builtins.int, index: builtins.int, *, out: Tensor | None = None) -> Tensor:
    """What `select` shows, in new memory."""
@overload
def select_copy(input: Tensor, *, axis: builtins.int, index: builtins.int, out: Tensor | None = None) -> Tensor:
    """What `select` shows, in new memory."""
@overload
def select_scatter(input: Tensor, src: Tensor, dim: builtins.int, index: builtins.int) -> Tensor:
    """A copy with `src` in place of `input.select(dim, index)`."""
@overload
def select_scatter(input: Tensor, src: Tensor, *, axis: builtins.int, index: builtins.int) -> Tensor:
    """A copy with `src` in place of `input.select(dim, index)`."""
def sgn(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """input / |input|, and 0 for 0. For real numbers it is `sign`."""
def sigmoid(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """1 / (1 + exp(-x))"""
def sign(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """-1, 0 or 1; 0 for NaN."""
def signbit(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """Where the sign bit is set, as it is for -0.0."""
def sin(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The sine."""
def sinc(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """sin(pi x) / (pi x), which is smooth at 0."""
def sinh(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The hyperbolic sine."""
def slice_copy(input: Tensor, dim: builtins.int = 0, start: builtins.int | None = None, end: builtins.int | None = None, step: builtins.int = 1, *, out: Tensor | None = None, axis: builtins.int = ...) -> Tensor:
    """The slice `start:end:step` along `dim`, in new memory."""
def slice_scatter(input: Tensor, src: Tensor, dim: builtins.int = 0, start: builtins.int | None = None, end: builtins.int | None = None, step: builtins.int = 1, *, out: Tensor | None = None, axis: builtins.int = ...) -> Tensor:
    """A copy with `src` in place of the slice `start:end:step` along `dim`."""
def slogdet(A: Tensor, *, out: Tensor | Sequence[Tensor] | None = None) -> SignAndLog:
    """The sign of the determinant, and the logarithm of its absolute value. A complex sign has the modulus 1."""
@overload
def softmax(input: Tensor, dim: builtins.int, dtype: dtype | None = None, *, out: Tensor | None = None) -> Tensor:
    """exp(input), scaled to sum to 1 along `dim`."""
@overload
def softmax(input: Tensor, *, axis: builtins.int, dtype: dtype | None = None, out: Tensor | None = None) -> Tensor:
    """exp(input), scaled to sum to 1 along `dim`."""
def sort(input: Tensor, dim: builtins.int = -1, descending: builtins.bool = False, *, stable: builtins.bool | None = False, out: Tensor | Sequence[Tensor] | None = None, axis: builtins.int = ...) -> ValuesAndIndices:
    """(values, indices) in order along `dim`. It is always stable, and NaN counts as largest."""
def split(tensor: Tensor, split_size_or_sections: builtins.int | Sequence[builtins.int], dim: builtins.int = 0, *, axis: builtins.int = ...) -> tuple[Tensor, ...]:
    """Split along `dim` into views of the listed sizes, or of one size, where the last may be shorter."""
def split_copy(tensor: Tensor, split_size_or_sections: builtins.int | Sequence[builtins.int], dim: builtins.int = 0, *, out: Tensor | Sequence[Tensor] | None = None, axis: builtins.int = ...) -> tuple[Tensor, ...]:
    """What `split` shows, in new memory."""
def split_with_sizes(input: Tensor, split_sizes: Sequence[builtins.int], dim: builtins.int = 0, *, axis: builtins.int = ...) -> tuple[Tensor, ...]:
    """`split` into views of the listed sizes."""
def split_with_sizes_copy(input: Tensor, split_sizes: Sequence[builtins.int], dim: builtins.int = 0, *, out: Tensor | Sequence[Tensor] | None = None, axis: builtins.int = ...) -> tuple[Tensor, ...]:
    """What `split_with_sizes` shows, in new memory."""
def sqrt(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The square root."""
def square(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """x * x"""
def squeeze(input: Tensor, dim: Dims = None, *dims: builtins.int, axis: Dims = ...) -> Tensor:
    """A view with all dims of size 1 removed, or only those of them that are in `dim`."""
def squeeze_copy(input: Tensor, dim: Dims = None, *dims: builtins.int, out: Tensor | None = None, axis: Dims = ...) -> Tensor:
    """What `squeeze` shows, in new memory."""
def stack(tensors: Sequence[Tensor], dim: builtins.int = 0, *, out: Tensor | None = None, axis: builtins.int = ...) -> Tensor:
    """Tensors of one shape, joined along a new dim."""
def standard_gamma(input: Tensor, generator: Generator | None = None) -> Tensor:
    """Samples of the gamma distributions with the shapes `input` and rate 1. PyTorch calls it `_standard_gamma`.

    A sample has derivatives of any order by its shape: those that keep its quantile fixed. It is never below the
    dtype's smallest normal number, so its logarithm is finite.
    """
def std(input: Tensor, dim: Dims = None, unbiased: builtins.bool | None = None, keepdim: builtins.bool = False, *, correction: builtins.float | None = None, out: Tensor | None = None, axis: Dims = ..., keepdims: builtins.bool = ...) -> Tensor:
    """The square root of `var`. Where it is 0 its derivative is 0, and its second derivative is NaN."""
def std_mean(input: Tensor, dim: Dims = None, unbiased: builtins.bool | None = None, keepdim: builtins.bool = False, *, correction: builtins.float | None = None, axis: Dims = ..., keepdims: builtins.bool = ...) -> tuple[Tensor, Tensor]:
    """`std` and `mean`."""
def stft(input: Tensor, n_fft: builtins.int, hop_length: builtins.int | None = None, win_length: builtins.int | None = None, window: Tensor | None = None, center: builtins.bool = True, pad_mode: str = 'reflect', normalized: builtins.bool = False, onesided: builtins.bool | None = None, return_complex: builtins.bool | None = None, align_to_window: builtins.bool | None = None) -> Tensor:
    """The spectra of frames of `n_fft` samples along the last dim, as (..., bins, frames).

    Frames start `hop_length` apart, by default `n_fft // 4`. Each is multiplied by `window`, which has `win_length`
    elements and stands in its middle. With `center` the signal is padded so that frame t has its middle at sample
    `t * hop_length`. Otherwise the frame starts there or, with `align_to_window`, its window does.

    A real signal gives `n_fft // 2 + 1` bins unless `onesided` is False, and needs `return_complex`: if that is False,
    the real and imaginary parts form a last dim. `normalized` divides by the square root of `n_fft`.
    """
def sub(input: Operand, other: Operand, *, alpha: Operand = 1, out: Tensor | None = None) -> Tensor:
    """input - alpha * other"""
def subtract(input: Operand, other: Operand, *, alpha: Operand = 1, out: Tensor | None = None) -> Tensor:
    """input - alpha * other"""
def sum(input: Tensor, dim: Dims = None, keepdim: builtins.bool = False, *, dtype: dtype | None = None, out: Tensor | None = None, axis: Dims = ..., keepdims: builtins.bool = ...) -> Tensor:
    """The sum over `dim`, or over all elements. Integers and bools are summed in int64.

    Floats are summed in blocks, and the blocks' totals in float64. The result is the same on any number of threads.
    """
def svd(input: Tensor, some: builtins.bool = True, compute_uv: builtins.bool = True, *, out: Tensor | Sequence[Tensor] | None = None) -> SvdFactorsWithV:
    """`linalg.svd` with `full_matrices=not some`, and V in place of Vh. Without `compute_uv`, U and V are zeros."""
def svd_lowrank(A: Tensor, q: builtins.int | None = 6, niter: builtins.int = 2, M: Tensor | None = None, *, generator: Generator | None = None) -> tuple[Tensor, Tensor, Tensor]:
    """U, S and V for about the `q` largest singular values of A - M, from a random sketch.

    Choose `q` a little above the rank that you need. Each of the `niter` rounds, up to 10,000, adds accuracy.
    """
def swapaxes(input: Tensor, axis0: builtins.int, axis1: builtins.int) -> Tensor:
    """`transpose` with NumPy's names."""
def swapdims(input: Tensor, dim0: builtins.int | tuple[builtins.int, ...] | list[builtins.int], dim1: builtins.int | None = None) -> Tensor:
    """A view with two dims swapped. Given one sequence of all dims, as in NumPy, it is `permute`."""
def t(input: Tensor) -> Tensor:
    """The transpose of a matrix. Vectors and scalars stay as they are."""
def t_copy(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """What `t` shows, in new memory."""
def take(input: Tensor, index: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The elements of the flattened tensor at `index`."""
def take_along_dim(input: Tensor, indices: Tensor, dim: builtins.int | None = None, *, out: Tensor | None = None, axis: builtins.int | None = ...) -> Tensor:
    """`gather` that broadcasts the other dims and takes negative indices. With no `dim` it flattens both."""
def tan(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The tangent."""
def tanh(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The hyperbolic tangent."""
def tensor(data: Any, *, dtype: dtype | None = None, device: Any = None, requires_grad: builtins.bool = False, layout: object = ..., memory_format: object = ..., pin_memory: builtins.bool = ...) -> Tensor:
    """A new leaf with a copy of `data`: a number, an array, a tensor, or nested sequences of those.

    In a sequence, a tensor of one element counts as a number. To let gradients flow, use `stack` or `as_tensor`.
    """
def tensor_split(input: Tensor, indices_or_sections: Any = None, dim: builtins.int = 0, *, indices: Any = None, sections: builtins.int | None = None, axis: builtins.int = ...) -> tuple[Tensor, ...]:
    """Split along `dim` at the listed indices, or into exactly that many views, whose sizes differ by at most 1."""
def tensordot(a: Tensor, b: Tensor, dims: Any = 2, *, axes: Any = None, out: Tensor | None = None) -> Tensor:
    """The sum of products over the last `dims` dims of `a` and the first of `b`, or over two lists of dims.

    `axes` is NumPy's name for `dims`.
    """
def tile(input: Tensor, *counts: Any, dims: Any = None) -> Tensor:
    """Like `repeat`, but with fewer counts than dims it repeats the last dims."""
def topk(input: Tensor, k: builtins.int, dim: builtins.int = -1, largest: builtins.bool = True, sorted: builtins.bool = True, *, out: Tensor | Sequence[Tensor] | None = None, axis: builtins.int = ...) -> ValuesAndIndices:
    """(values, indices) of the `k` largest or smallest along `dim`, in order."""
def trace(input: Tensor) -> Tensor:
    """The sum of a matrix's diagonal."""
def transpose(input: Tensor, dim0: builtins.int | tuple[builtins.int, ...] | list[builtins.int], dim1: builtins.int | None = None) -> Tensor:
    """A view with two dims swapped. Given one sequence of all dims, as in NumPy, it is `permute`."""
def transpose_copy(input: Tensor, dim0: builtins.int | tuple[builtins.int, ...] | list[builtins.int], dim1: builtins.int | None = None, *, out: Tensor | None = None) -> Tensor:
    """What `transpose` shows, in new memory."""
def trapezoid(y: Tensor, x: Tensor | None = None, *, dx: Operand | None = None, dim: builtins.int = -1, axis: builtins.int = ...) -> Tensor:
    """The integral along `dim` by the trapezoidal rule, for samples at the points `x`, or `dx` (by default 1) apart."""
def trapz(y: Tensor, x: Tensor | None = None, *, dx: Operand | None = None, dim: builtins.int = -1, axis: builtins.int = ...) -> Tensor:
    """The integral along `dim` by the trapezoidal rule, for samples at the points `x`, or `dx` (by default 1) apart."""
def triangular_solve(b: Tensor, A: Tensor, upper: builtins.bool = True, transpose: builtins.bool = False, unitriangular: builtins.bool = False, *, out: Tensor | Sequence[Tensor] | None = None) -> SolutionAndMatrix:
    """`linalg.solve_triangular` with A or its `transpose`, and a copy of A with the solution's leading dims."""
def tril(input: Tensor, diagonal: builtins.int = 0, *, out: Tensor | None = None) -> Tensor:
    """The lower triangle of the last two dims: a copy with zeros above the given diagonal."""
def tril_indices(row: builtins.int, col: builtins.int, offset: builtins.int = 0, *, dtype: dtype | None = None, device: Any = None, out: Tensor | None = None, layout: object = ..., memory_format: object = ..., pin_memory: builtins.bool = ...) -> Tensor:
    """The rows and the columns of the elements that `tril` keeps of a `row` by `col` matrix, in shape (2, count)."""
def triu(input: Tensor, diagonal: builtins.int = 0, *, out: Tensor | None = None) -> Tensor:
    """The upper triangle of the last two dims: a copy with zeros below the given diagonal."""
def triu_indices(row: builtins.int, col: builtins.int, offset: builtins.int = 0, *, dtype: dtype | None = None, device: Any = None, out: Tensor | None = None, layout: object = ..., memory_format: object = ..., pin_memory: builtins.bool = ...) -> Tensor:
    """The rows and the columns of the elements that `triu` keeps of a `row` by `col` matrix, in shape (2, count)."""
def true_divide(input: Operand, other: Operand, *, out: Tensor | None = None) -> Tensor:
    """input / other, in floats."""
def trunc(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """x rounded towards 0."""
def unbind(input: Tensor, dim: builtins.int = 0, *, axis: builtins.int = ...) -> tuple[Tensor, ...]:
    """All slices along `dim`."""
def unbind_copy(input: Tensor, dim: builtins.int = 0, *, out: Tensor | Sequence[Tensor] | None = None, axis: builtins.int = ...) -> tuple[Tensor, ...]:
    """What `unbind` shows, in new memory."""
@overload
def unflatten(input: Tensor, dim: builtins.int, sizes: Sequence[builtins.int]) -> Tensor:
    """`input` with one dim split into several of the given sizes."""
@overload
def unflatten(input: Tensor, *, axis: builtins.int, sizes: Sequence[builtins.int]) -> Tensor:
    """`input` with one dim split into several of the given sizes."""
def unfold_copy(self: Tensor, dimension: builtins.int, size: builtins.int, step: builtins.int, *, out: Tensor | None = None) -> Tensor:
    """What `unfold` shows, in new memory."""
def unique(input: Tensor, sorted: builtins.bool = True, return_inverse: builtins.bool = False, return_counts: builtins.bool = False, dim: builtins.int | None = None, *, axis: builtins.int | None = ...) -> Any:
    """The distinct elements, or slices along `dim`, sorted. It can also return the inverse indices and the counts."""
def unique_consecutive(input: Tensor, return_inverse: builtins.bool = False, return_counts: builtins.bool = False, dim: builtins.int | None = None, *, axis: builtins.int | None = ...) -> Any:
    """Like `unique`, but it merges only neighbours that are equal, and keeps their order."""
def unravel_index(indices: Tensor, shape: builtins.int | Sequence[builtins.int]) -> tuple[Tensor, ...]:
    """For positions in a flattened tensor of `shape`, the index along each dim. A negative one counts from the end."""
def unsafe_chunk(input: Tensor, chunks: builtins.int, dim: builtins.int = 0, *, axis: builtins.int = ...) -> tuple[Tensor, ...]:
    """Split along `dim` into at most `chunks` views of equal size. The last may be shorter."""
def unsafe_split(self: Tensor, split_size: builtins.int | Sequence[builtins.int], dim: builtins.int = 0, *, axis: builtins.int = ...) -> tuple[Tensor, ...]:
    """`numtensor.split`"""
def unsafe_split_with_sizes(input: Tensor, split_sizes: Sequence[builtins.int], dim: builtins.int = 0, *, axis: builtins.int = ...) -> tuple[Tensor, ...]:
    """`split` into views of the listed sizes."""
@overload
def unsqueeze(input: Tensor, dim: builtins.int) -> Tensor:
    """A view with a new dim of size 1 at `dim`."""
@overload
def unsqueeze(input: Tensor, *, axis: builtins.int) -> Tensor:
    """A view with a new dim of size 1 at `dim`."""
@overload
def unsqueeze_copy(input: Tensor, dim: builtins.int, *, out: Tensor | None = None) -> Tensor:
    """What `unsqueeze` shows, in new memory."""
@overload
def unsqueeze_copy(input: Tensor, *, axis: builtins.int, out: Tensor | None = None) -> Tensor:
    """What `unsqueeze` shows, in new memory."""
def vander(x: Tensor, N: builtins.int | None = None, increasing: builtins.bool = False) -> Tensor:
    """`linalg.vander` of a vector, by default with the highest power first."""
def var(input: Tensor, dim: Dims = None, unbiased: builtins.bool | None = None, keepdim: builtins.bool = False, *, correction: builtins.float | None = None, out: Tensor | None = None, axis: Dims = ..., keepdims: builtins.bool = ...) -> Tensor:
    """The variance over `dim`: the sum of squared deviations over `count - correction`, by default `count - 1`."""
def var_mean(input: Tensor, dim: Dims = None, unbiased: builtins.bool | None = None, keepdim: builtins.bool = False, *, correction: builtins.float | None = None, axis: Dims = ..., keepdims: builtins.bool = ...) -> tuple[Tensor, Tensor]:
    """`var` and `mean`."""
def vdot(input: Tensor, other: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The inner product of two vectors, of which the first is conjugated."""
def view_as_complex(input: Tensor) -> Tensor:
    """A complex view of a float32 or float64 tensor whose last dim holds real and imaginary parts.

    That dim must have stride 1, and the other strides and the storage offset must be even.
    """
def view_as_real(input: Tensor) -> Tensor:
    """A real view of a complex tensor, with the real and imaginary parts along a new last dim of size 2."""
def view_copy(input: Tensor, size: Any, *, out: Tensor | None = None) -> Tensor:
    """What `view` shows for a shape or a dtype, in new memory. Any strides will do."""
def vsplit(input: Tensor, indices_or_sections: builtins.int | Sequence[builtins.int]) -> tuple[Tensor, ...]:
    """Views that split dim 0 at the listed indices, or into that many equal parts."""
def vstack(tensors: Sequence[Tensor], *, out: Tensor | None = None) -> Tensor:
    """The tensors concatenated along dim 0, with vectors treated as rows."""
@overload
def where(condition: Tensor, *, out: Tensor | Sequence[Tensor] | None = None) -> tuple[Tensor, ...]:
    """`input` where `condition` holds, and elsewhere `other`. With one argument, the indices where it holds."""
@overload
def where(condition: Tensor, input: Operand, other: Operand, *, out: Tensor | None = None) -> Tensor:
    """`input` where `condition` holds, and elsewhere `other`. With one argument, the indices where it holds."""
def xlogy(input: Operand, other: Operand, *, out: Tensor | None = None) -> Tensor:
    """input * log(other), and 0 where `input` is 0."""
def zeros(*sizes: Any, size: Any = None, dtype: dtype | None = None, device: Any = None, requires_grad: builtins.bool = False, out: Tensor | None = None, layout: object = ..., memory_format: object = ..., pin_memory: builtins.bool = ...) -> Tensor:
    """A tensor of zeros."""
def zeros_like(input: Tensor, *, dtype: dtype | None = None, device: Any = None, requires_grad: builtins.bool = False, layout: object = ..., memory_format: object = ..., pin_memory: builtins.bool = ...) -> Tensor:
    """A tensor of zeros, with the shape, dtype, device and memory order of `input`."""

# Generated from the ops' declarations by `python -m tests.support.api_files`. Do not edit.

import builtins
from collections.abc import Callable
from collections.abc import Sequence
from numtensor.base import dtypes
from numtensor.base.dtypes import dtype
from numtensor.core.tensor import Operand
from numtensor.core.tensor import Tensor
from numtensor.interop.exchange import Array
from numtensor.operations.arguments.dims import Dims
from numtensor.operations.histograms import Histogram
from numtensor.operations.linalg.results import QrFactors
from numtensor.operations.linalg.results import Reflectors
from numtensor.operations.linalg.results import SolutionAndMatrix
from numtensor.operations.linalg.results import SvdFactorsWithV
from numtensor.operations.random import Generator
from numtensor.operations.reductions import MinAndMax
from numtensor.operations.reductions import ValuesAndIndices
from numtensor.operations.representation import MantissaAndExponent
from numtensor.operations.solvers import SignAndLog
from typing import Any
from typing import Literal
from typing import overload

class DeclaredMethods:
    def abs(self, *, out: Tensor | None = None) -> Tensor:
        """|x|, whose derivative at 0 is 0."""
    def abs_(self) -> Tensor:
        """`abs` in place."""
    def absolute(self, *, out: Tensor | None = None) -> Tensor:
        """|x|, whose derivative at 0 is 0."""
    def absolute_(self) -> Tensor:
        """`abs` in place."""
    def acos(self, *, out: Tensor | None = None) -> Tensor:
        """The inverse cosine."""
    def acos_(self) -> Tensor:
        """`acos` in place."""
    def acosh(self, *, out: Tensor | None = None) -> Tensor:
        """The inverse hyperbolic cosine."""
    def acosh_(self) -> Tensor:
        """`acosh` in place."""
    def add(self, other: Operand, *, alpha: Operand = 1, out: Tensor | None = None) -> Tensor:
        """input + alpha * other"""
    @overload
    def add_(self, other: Operand, *, alpha: Operand = 1) -> Tensor:
        """`add` in place."""
    @overload
    def add_(self, alpha: Operand, other: Operand, /) -> Tensor:
        """`add` in place."""
    def addbmm(self, batch1: Tensor, batch2: Tensor, *, beta: Operand = 1, alpha: Operand = 1, out: Tensor | None = None) -> Tensor:
        """beta * input + alpha * bmm(batch1, batch2).sum(0)"""
    def addbmm_(self, batch1: Tensor, batch2: Tensor, *, beta: Operand = 1, alpha: Operand = 1) -> Tensor:
        """`addbmm` in place."""
    def addcdiv(self, tensor1: Tensor, tensor2: Tensor, *, value: Operand = 1, out: Tensor | None = None) -> Tensor:
        """input + value * tensor1 / tensor2"""
    @overload
    def addcdiv_(self, tensor1: Tensor, tensor2: Tensor, *, value: Operand = 1) -> Tensor:
        """`addcdiv` in place."""
    @overload
    def addcdiv_(self, value: Operand, tensor1: Tensor, tensor2: Tensor, /) -> Tensor:
        """`addcdiv` in place."""
    def addcmul(self, tensor1: Tensor, tensor2: Tensor, *, value: Operand = 1, out: Tensor | None = None) -> Tensor:
        """input + value * tensor1 * tensor2"""
    @overload
    def addcmul_(self, tensor1: Tensor, tensor2: Tensor, *, value: Operand = 1) -> Tensor:
        """`addcmul` in place."""
    @overload
    def addcmul_(self, value: Operand, tensor1: Tensor, tensor2: Tensor, /) -> Tensor:
        """`addcmul` in place."""
    def addmm(self, mat1: Tensor, mat2: Tensor, *, beta: Operand = 1, alpha: Operand = 1, out: Tensor | None = None) -> Tensor:
        """beta * input + alpha * mm(mat1, mat2)"""
    def addmm_(self, mat1: Tensor, mat2: Tensor, *, beta: Operand = 1, alpha: Operand = 1) -> Tensor:
        """`addmm` in place."""
    def addmv(self, mat: Tensor, vec: Tensor, *, beta: Operand = 1, alpha: Operand = 1, out: Tensor | None = None) -> Tensor:
        """beta * input + alpha * mv(mat, vec)"""
    def addmv_(self, mat: Tensor, vec: Tensor, *, beta: Operand = 1, alpha: Operand = 1) -> Tensor:
        """`addmv` in place."""
    def addr(self, vec1: Tensor, vec2: Tensor, *, beta: Operand = 1, alpha: Operand = 1, out: Tensor | None = None) -> Tensor:
        """beta * input + alpha * outer(vec1, vec2)"""
    def addr_(self, vec1: Tensor, vec2: Tensor, *, beta: Operand = 1, alpha: Operand = 1) -> Tensor:
        """`addr` in place."""
    def adjoint(self) -> Tensor:
        """The conjugate transpose of the last two dims: `input.mT.conj()`."""
    def all(self, dim: Dims = None, keepdim: builtins.bool = False, *, out: Tensor | None = None, axis: Dims = ..., keepdims: builtins.bool = ...) -> Tensor:
        """Whether no element over `dim` is zero."""
    def allclose(self, other: Tensor, rtol: builtins.float = 1e-05, atol: builtins.float = 1e-08, equal_nan: builtins.bool = False) -> builtins.bool:
        """Whether `isclose` holds everywhere."""
    def amax(self, dim: Dims = (), keepdim: builtins.bool = False, *, out: Tensor | None = None, axis: Dims = ..., keepdims: builtins.bool = ...) -> Tensor:
        """The largest value over `dim`. NaN wins, and ties share the gradient."""
    def amin(self, dim: Dims = (), keepdim: builtins.bool = False, *, out: Tensor | None = None, axis: Dims = ..., keepdims: builtins.bool = ...) -> Tensor:
        """The smallest value over `dim`. NaN wins, and ties share the gradient."""
    def aminmax(self, *, dim: Dims = None, keepdim: builtins.bool = False, out: Tensor | Sequence[Tensor] | None = None, axis: Dims = ..., keepdims: builtins.bool = ...) -> MinAndMax:
        """(min, max), which are `amin` and `amax`."""
    def angle(self, *, out: Tensor | None = None) -> Tensor:
        """The angle from the positive real axis, from -pi to pi. For a real number it is 0 or pi."""
    def any(self, dim: Dims = None, keepdim: builtins.bool = False, *, out: Tensor | None = None, axis: Dims = ..., keepdims: builtins.bool = ...) -> Tensor:
        """Whether some element over `dim` is not zero."""
    def apply_(self, callable: Callable[[Any], Any]) -> Tensor:
        """Replace each element with `callable(element)`. The loop runs in Python; `elementwise` makes a fast kernel."""
    def arccos(self, *, out: Tensor | None = None) -> Tensor:
        """The inverse cosine."""
    def arccos_(self) -> Tensor:
        """`acos` in place."""
    def arccosh(self, *, out: Tensor | None = None) -> Tensor:
        """The inverse hyperbolic cosine."""
    def arccosh_(self) -> Tensor:
        """`acosh` in place."""
    def arcsin(self, *, out: Tensor | None = None) -> Tensor:
        """The inverse sine."""
    def arcsin_(self) -> Tensor:
        """`asin` in place."""
    def arcsinh(self, *, out: Tensor | None = None) -> Tensor:
        """The inverse hyperbolic sine."""
    def arcsinh_(self) -> Tensor:
        """`asinh` in place."""
    def arctan(self, *, out: Tensor | None = None) -> Tensor:
        """The inverse tangent."""
    def arctan2(self, other: Operand, *, out: Tensor | None = None) -> Tensor:
        """The angle of the point (other, input)."""
    def arctan2_(self, other: Operand) -> Tensor:
        """`atan2` in place."""
    def arctan_(self) -> Tensor:
        """`atan` in place."""
    def arctanh(self, *, out: Tensor | None = None) -> Tensor:
        """The inverse hyperbolic tangent."""
    def arctanh_(self) -> Tensor:
        """`atanh` in place."""
    def argmax(self, dim: builtins.int | None = None, keepdim: builtins.bool = False, *, out: Tensor | None = None, axis: builtins.int | None = ..., keepdims: builtins.bool = ...) -> Tensor:
        """The first index of the largest value along `dim`, or in the flattened tensor."""
    def argmin(self, dim: builtins.int | None = None, keepdim: builtins.bool = False, *, out: Tensor | None = None, axis: builtins.int | None = ..., keepdims: builtins.bool = ...) -> Tensor:
        """The first index of the smallest value along `dim`, or in the flattened tensor."""
    def argsort(self, dim: builtins.int = -1, descending: builtins.bool = False, *, stable: builtins.bool = False, out: Tensor | None = None, axis: builtins.int = ...) -> Tensor:
        """The indices that sort along `dim`. It is always stable, and NaN counts as largest."""
    def argwhere(self) -> Tensor:
        """A row with the indices of each element that is not zero."""
    def as_strided(self, size: Any, stride: Any, storage_offset: builtins.int | None = None) -> Tensor:
        """A view of the storage of `input` with any sizes and strides, which by default starts where `input` does.

        Elements may repeat, and their gradients are then added. A view that reaches outside `input` takes its history from
        the base of `input`; elements that lie outside that too are constants.
        """
    def as_strided_scatter(self, src: Tensor, size: Any, stride: Any, storage_offset: builtins.int | None = None) -> Tensor:
        """A copy of `input` as it would be after `input.as_strided(size, stride, storage_offset).copy_(src)`."""
    def asin(self, *, out: Tensor | None = None) -> Tensor:
        """The inverse sine."""
    def asin_(self) -> Tensor:
        """`asin` in place."""
    def asinh(self, *, out: Tensor | None = None) -> Tensor:
        """The inverse hyperbolic sine."""
    def asinh_(self) -> Tensor:
        """`asinh` in place."""
    def atan(self, *, out: Tensor | None = None) -> Tensor:
        """The inverse tangent."""
    def atan2(self, other: Operand, *, out: Tensor | None = None) -> Tensor:
        """The angle of the point (other, input)."""
    def atan2_(self, other: Operand) -> Tensor:
        """`atan2` in place."""
    def atan_(self) -> Tensor:
        """`atan` in place."""
    def atanh(self, *, out: Tensor | None = None) -> Tensor:
        """The inverse hyperbolic tangent."""
    def atanh_(self) -> Tensor:
        """`atanh` in place."""
    def baddbmm(self, batch1: Tensor, batch2: Tensor, *, beta: Operand = 1, alpha: Operand = 1, out: Tensor | None = None) -> Tensor:
        """beta * input + alpha * bmm(batch1, batch2)"""
    def baddbmm_(self, batch1: Tensor, batch2: Tensor, *, beta: Operand = 1, alpha: Operand = 1) -> Tensor:
        """`baddbmm` in place."""
    def bernoulli(self, p: builtins.float | None = None, *, generator: Generator | None = None, out: Tensor | None = None) -> Tensor:
        """Random zeros and ones, where the probability of a one is `input`, or `p` if that is given."""
    def bernoulli_(self, p: builtins.float | Tensor = 0.5, *, generator: Generator | None = None) -> Tensor:
        """Fill with 1 at probability `p`, and otherwise 0."""
    def bfloat16(self) -> Tensor:
        """`to(numtensor.bfloat16)`"""
    def bincount(self, weights: Tensor | None = None, minlength: builtins.int = 0) -> Tensor:
        """How often each of 0, 1, 2, ... occurs in a vector of integers, or the sum of its `weights`."""
    def bitwise_and(self, other: Operand, *, out: Tensor | None = None) -> Tensor:
        """input & other"""
    def bitwise_and_(self, other: Operand) -> Tensor:
        """`bitwise_and` in place."""
    def bitwise_left_shift(self, other: Operand, *, out: Tensor | None = None) -> Tensor:
        """input << other"""
    def bitwise_left_shift_(self, other: Operand) -> Tensor:
        """`bitwise_left_shift` in place."""
    def bitwise_not(self, *, out: Tensor | None = None) -> Tensor:
        """~input"""
    def bitwise_not_(self) -> Tensor:
        """`bitwise_not` in place."""
    def bitwise_or(self, other: Operand, *, out: Tensor | None = None) -> Tensor:
        """input | other"""
    def bitwise_or_(self, other: Operand) -> Tensor:
        """`bitwise_or` in place."""
    def bitwise_right_shift(self, other: Operand, *, out: Tensor | None = None) -> Tensor:
        """input >> other, keeping the sign."""
    def bitwise_right_shift_(self, other: Operand) -> Tensor:
        """`bitwise_right_shift` in place."""
    def bitwise_xor(self, other: Operand, *, out: Tensor | None = None) -> Tensor:
        """input ^ other"""
    def bitwise_xor_(self, other: Operand) -> Tensor:
        """`bitwise_xor` in place."""
    def bmm(self, mat2: Tensor, *, out: Tensor | None = None) -> Tensor:
        """The batched matrix product of (B, N, M) and (B, M, P), without broadcasting."""
    def bool(self) -> Tensor:
        """`to(numtensor.bool)`"""
    def broadcast_to(self, size: Any) -> Tensor:
        """`input.expand(size)`"""
    def byte(self) -> Tensor:
        """`to(numtensor.uint8)`"""
    def cauchy_(self, median: builtins.float = 0.0, sigma: builtins.float = 1.0, *, generator: Generator | None = None) -> Tensor:
        """Fill with samples from the Cauchy distribution whose quartiles are `median - sigma` and `median + sigma`."""
    def cdouble(self) -> Tensor:
        """`to(numtensor.complex128)`"""
    def ceil(self, *, out: Tensor | None = None) -> Tensor:
        """x rounded up to a whole number."""
    def ceil_(self) -> Tensor:
        """`ceil` in place."""
    def cfloat(self) -> Tensor:
        """`to(numtensor.complex64)`"""
    def char(self) -> Tensor:
        """`to(numtensor.int8)`"""
    def cholesky(self, upper: builtins.bool = False, *, out: Tensor | None = None) -> Tensor:
        """`linalg.cholesky`"""
    def cholesky_inverse(self, upper: builtins.bool = False, *, out: Tensor | None = None) -> Tensor:
        """The inverse of the matrix whose Cholesky factor is `input`. It reads one triangle of that."""
    def cholesky_solve(self, input2: Tensor, upper: builtins.bool = False, *, out: Tensor | None = None) -> Tensor:
        """X such that A @ X = input, where `input2` is the Cholesky factor of A. It reads one triangle of that."""
    def chunk(self, chunks: builtins.int, dim: builtins.int = 0, *, axis: builtins.int = ...) -> tuple[Tensor, ...]:
        """Split along `dim` into at most `chunks` views of equal size. The last may be shorter."""
    def clamp(self, min: Operand | None = None, max: Operand | None = None, *, out: Tensor | None = None) -> Tensor:
        """Each element limited to the range [min, max]. Where `min` exceeds `max`, the result is `max`."""
    def clamp_(self, min: Operand | None = None, max: Operand | None = None) -> Tensor:
        """`clamp` in place."""
    def clamp_max(self, max: Operand, *, out: Tensor | None = None) -> Tensor:
        """`clamp` from above."""
    def clamp_max_(self, max: Operand) -> Tensor:
        """`clamp_max` in place."""
    def clamp_min(self, min: Operand, *, out: Tensor | None = None) -> Tensor:
        """`clamp` from below."""
    def clamp_min_(self, min: Operand) -> Tensor:
        """`clamp_min` in place."""
    def clip(self, min: Operand | None = None, max: Operand | None = None, *, out: Tensor | None = None) -> Tensor:
        """Each element limited to the range [min, max]. Where `min` exceeds `max`, the result is `max`."""
    def clip_(self, min: Operand | None = None, max: Operand | None = None) -> Tensor:
        """`clamp` in place."""
    def clone(self, *, memory_format: Any = None) -> Tensor:
        """A copy in new memory, through which gradients flow."""
    def conj(self) -> Tensor:
        """The complex conjugate, or a real tensor itself.

        It acts as a view: it shows later writes to `input`, and writes to it reach `input`.
        """
    def conj_physical(self, *, out: Tensor | None = None) -> Tensor:
        """The complex conjugate, in memory of its own. A real tensor comes back itself."""
    def conj_physical_(self) -> Tensor:
        """`conj_physical` in place."""
    def contiguous(self, memory_format: Any = None) -> Tensor:
        """This tensor if its elements lie in row-major order, and otherwise such a copy."""
    def copy_(self, other: Operand, non_blocking: builtins.bool = False) -> Tensor:
        """Overwrite with `other`, broadcast and converted."""
    def copysign(self, other: Operand, *, out: Tensor | None = None) -> Tensor:
        """|input| with the sign of `other`, also that of a zero or a NaN."""
    def copysign_(self, other: Operand) -> Tensor:
        """`copysign` in place."""
    def corrcoef(self) -> Tensor:
        """The matrix of Pearson's correlation coefficients between the rows of `input`. For one variable it is 0-d."""
    def cos(self, *, out: Tensor | None = None) -> Tensor:
        """The cosine."""
    def cos_(self) -> Tensor:
        """`cos` in place."""
    def cosh(self, *, out: Tensor | None = None) -> Tensor:
        """The hyperbolic cosine."""
    def cosh_(self) -> Tensor:
        """`cosh` in place."""
    def count_nonzero(self, dim: Dims = None, *, axis: Dims = ...) -> Tensor:
        """How many elements over `dim` are not zero."""
    def cov(self, *, correction: Operand = 1, fweights: Tensor | None = None, aweights: Tensor | None = None) -> Tensor:
        """The covariance matrix of variables whose observations are the rows of `input`. For one variable it is 0-d.

        The sums of products are divided by `count - correction`. The integers in `fweights` say how often each observation
        counts, and the floats in `aweights` how much it matters.
        """
    def cpu(self) -> Tensor:
        """`to("cpu")`"""
    def cross(self, other: Tensor, dim: builtins.int | None = None, *, out: Tensor | None = None, axis: builtins.int | None = ...) -> Tensor:
        """The cross products of the vectors along `dim`, which by default is the first dim of size 3."""
    def cuda(self, device: Any = None, non_blocking: builtins.bool = False) -> Tensor:
        """`to("cuda")`"""
    @overload
    def cummax(self, dim: builtins.int, *, out: Tensor | Sequence[Tensor] | None = None) -> ValuesAndIndices:
        """(values, indices) of the largest element so far along `dim`. NaN wins, and so does the later of equal ones."""
    @overload
    def cummax(self, *, axis: builtins.int, out: Tensor | Sequence[Tensor] | None = None) -> ValuesAndIndices:
        """(values, indices) of the largest element so far along `dim`. NaN wins, and so does the later of equal ones."""
    @overload
    def cummin(self, dim: builtins.int, *, out: Tensor | Sequence[Tensor] | None = None) -> ValuesAndIndices:
        """(values, indices) of the smallest element so far along `dim`. NaN wins, and so does the later of equal ones."""
    @overload
    def cummin(self, *, axis: builtins.int, out: Tensor | Sequence[Tensor] | None = None) -> ValuesAndIndices:
        """(values, indices) of the smallest element so far along `dim`. NaN wins, and so does the later of equal ones."""
    @overload
    def cumprod(self, dim: builtins.int, *, dtype: dtype | None = None, out: Tensor | None = None) -> Tensor:
        """The cumulative product along `dim`. Its derivatives are correct at zeros too."""
    @overload
    def cumprod(self, *, axis: builtins.int, dtype: dtype | None = None, out: Tensor | None = None) -> Tensor:
        """The cumulative product along `dim`. Its derivatives are correct at zeros too."""
    @overload
    def cumprod_(self, dim: builtins.int, *, dtype: dtype | None = None) -> Tensor:
        """`cumprod` in place."""
    @overload
    def cumprod_(self, *, axis: builtins.int, dtype: dtype | None = None) -> Tensor:
        """`cumprod` in place."""
    @overload
    def cumsum(self, dim: builtins.int, *, dtype: dtype | None = None, out: Tensor | None = None) -> Tensor:
        """The cumulative sum along `dim`."""
    @overload
    def cumsum(self, *, axis: builtins.int, dtype: dtype | None = None, out: Tensor | None = None) -> Tensor:
        """The cumulative sum along `dim`."""
    @overload
    def cumsum_(self, dim: builtins.int, *, dtype: dtype | None = None) -> Tensor:
        """`cumsum` in place."""
    @overload
    def cumsum_(self, *, axis: builtins.int, dtype: dtype | None = None) -> Tensor:
        """`cumsum` in place."""
    def deg2rad(self, *, out: Tensor | None = None) -> Tensor:
        """An angle in degrees, in radians."""
    def deg2rad_(self) -> Tensor:
        """`deg2rad` in place."""
    def det(self, *, out: Tensor | None = None) -> Tensor:
        """The determinant. Its derivatives are right at singular matrices, too; for large ones `slogdet` is faster."""
    def detach(self) -> Tensor:
        """A tensor that shares this memory but is outside the autograd graph. No derivative flows through it."""
    def diag(self, diagonal: builtins.int = 0, *, out: Tensor | None = None) -> Tensor:
        """A matrix with a vector on its diagonal, or a copy of a matrix's diagonal."""
    def diag_embed(self, offset: builtins.int = 0, dim1: builtins.int = -2, dim2: builtins.int = -1) -> Tensor:
        """Square matrices of zeros with the last dim of `input` on a diagonal."""
    def diagflat(self, offset: builtins.int = 0) -> Tensor:
        """A matrix with the flattened tensor on a diagonal."""
    def diagonal(self, offset: builtins.int = 0, dim1: builtins.int = 0, dim2: builtins.int = 1) -> Tensor:
        """The diagonal of two dims, as a new last dim. A positive `offset` lies above the main one."""
    def diagonal_scatter(self, src: Tensor, offset: builtins.int = 0, dim1: builtins.int = 0, dim2: builtins.int = 1) -> Tensor:
        """A copy with `src` in place of `input.diagonal(offset, dim1, dim2)`."""
    def diff(self, n: builtins.int = 1, dim: builtins.int = -1, prepend: Tensor | None = None, append: Tensor | None = None, *, out: Tensor | None = None, axis: builtins.int = ...) -> Tensor:
        """The differences of neighbours along `dim`, taken `n` times."""
    def digamma(self, *, out: Tensor | None = None) -> Tensor:
        """The derivative of `lgamma`."""
    def digamma_(self) -> Tensor:
        """`digamma` in place."""
    def dim_order(self) -> tuple[builtins.int, ...]:
        """The dims from the outermost in memory inwards."""
    def dist(self, other: Tensor, p: builtins.float = 2) -> Tensor:
        """The p-norm of input - other."""
    def div(self, other: Operand, *, rounding_mode: str | None = None, out: Tensor | None = None) -> Tensor:
        """input / other, in floats unless `rounding_mode` is "floor" or "trunc"."""
    def div_(self, other: Operand, *, rounding_mode: str | None = None) -> Tensor:
        """`div` in place."""
    def divide(self, other: Operand, *, rounding_mode: str | None = None, out: Tensor | None = None) -> Tensor:
        """input / other, in floats unless `rounding_mode` is "floor" or "trunc"."""
    def divide_(self, other: Operand, *, rounding_mode: str | None = None) -> Tensor:
        """`div` in place."""
    def dot(self, tensor: Tensor, *, out: Tensor | None = None) -> Tensor:
        """The inner product of two vectors."""
    def double(self) -> Tensor:
        """`to(numtensor.float64)`"""
    def dsplit(self, indices_or_sections: builtins.int | Sequence[builtins.int]) -> tuple[Tensor, ...]:
        """Views that split dim 2 at the listed indices, or into that many equal parts."""
    def eq(self, other: Operand, *, out: Tensor | None = None) -> Tensor:
        """input == other"""
    def eq_(self, other: Operand) -> Tensor:
        """`eq` in place."""
    def equal(self, other: Tensor) -> builtins.bool:
        """Whether the shapes and all elements are equal."""
    def erf(self, *, out: Tensor | None = None) -> Tensor:
        """The error function."""
    def erf_(self) -> Tensor:
        """`erf` in place."""
    def erfc(self, *, out: Tensor | None = None) -> Tensor:
        """1 - erf(x), accurate for large x."""
    def erfc_(self) -> Tensor:
        """`erfc` in place."""
    def erfinv(self, *, out: Tensor | None = None) -> Tensor:
        """The inverse of `erf`."""
    def erfinv_(self) -> Tensor:
        """`erfinv` in place."""
    def exp(self, *, out: Tensor | None = None) -> Tensor:
        """e ** x"""
    def exp2(self, *, out: Tensor | None = None) -> Tensor:
        """2 ** x"""
    def exp2_(self) -> Tensor:
        """`exp2` in place."""
    def exp_(self) -> Tensor:
        """`exp` in place."""
    def expand(self, *sizes: Any, size: Any = None) -> Tensor:
        """A view that repeats dims of size 1, and new leading dims, without copying. -1 keeps a dim's size."""
    def expand_as(self, other: Tensor) -> Tensor:
        """`expand(other.shape)`"""
    def expm1(self, *, out: Tensor | None = None) -> Tensor:
        """exp(x) - 1, accurate near 0."""
    def expm1_(self) -> Tensor:
        """`expm1` in place."""
    def exponential_(self, lambd: builtins.float = 1.0, *, generator: Generator | None = None) -> Tensor:
        """Fill with samples from the exponential distribution of rate `lambd`. At a finite rate they are never 0."""
    def fill_(self, value: Operand) -> Tensor:
        """Overwrite every element with one value."""
    def fill_diagonal_(self, fill_value: Operand, wrap: builtins.bool = False) -> Tensor:
        """Overwrite the elements whose indices are all equal. With `wrap`, a tall matrix skips a row and starts again."""
    def fix(self, *, out: Tensor | None = None) -> Tensor:
        """x rounded towards 0."""
    def fix_(self) -> Tensor:
        """`trunc` in place."""
    def flatten(self, start_dim: builtins.int = 0, end_dim: builtins.int = -1) -> Tensor:
        """`input` with the dims from `start_dim` to `end_dim` merged into one."""
    def flip(self, *axes: Any, dims: Any = None) -> Tensor:
        """A copy with the order along `dims` reversed."""
    def fliplr(self) -> Tensor:
        """A copy with dim 1 reversed."""
    def flipud(self) -> Tensor:
        """A copy with dim 0 reversed."""
    def float(self) -> Tensor:
        """`to(numtensor.float32)`"""
    def float_power(self, exponent: Operand, *, out: Tensor | None = None) -> Tensor:
        """input ** exponent, in float64 or complex128."""
    def float_power_(self, exponent: Operand) -> Tensor:
        """`float_power` in place."""
    def floor(self, *, out: Tensor | None = None) -> Tensor:
        """x rounded down to a whole number."""
    def floor_(self) -> Tensor:
        """`floor` in place."""
    def floor_divide(self, other: Operand, *, out: Tensor | None = None) -> Tensor:
        """input // other"""
    def floor_divide_(self, other: Operand) -> Tensor:
        """`floor_divide` in place."""
    def fmax(self, other: Operand, *, out: Tensor | None = None) -> Tensor:
        """The larger of each pair. NaN loses, and `input` wins ties."""
    def fmin(self, other: Operand, *, out: Tensor | None = None) -> Tensor:
        """The smaller of each pair. NaN loses, and `input` wins ties."""
    def fmod(self, other: Operand, *, out: Tensor | None = None) -> Tensor:
        """The remainder that has the sign of `input`."""
    def fmod_(self, other: Operand) -> Tensor:
        """`fmod` in place."""
    def frac(self, *, out: Tensor | None = None) -> Tensor:
        """x - trunc(x)"""
    def frac_(self) -> Tensor:
        """`frac` in place."""
    def frexp(self, *, out: Tensor | Sequence[Tensor] | None = None) -> MantissaAndExponent:
        """(mantissa, exponent) for which `ldexp` gives `input`, with a mantissa of size 0.5 up to 1.

        Zeros, infinities and NaN are their own mantissas, with the exponent 0.
        """
    @overload
    def gather(self, dim: builtins.int, index: Tensor, *, sparse_grad: builtins.bool = False, out: Tensor | None = None) -> Tensor:
        """The elements that `index` selects along `dim`. For dim 1, out[i][j] = input[i][index[i][j]]."""
    @overload
    def gather(self, *, axis: builtins.int, index: Tensor, sparse_grad: builtins.bool = False, out: Tensor | None = None) -> Tensor:
        """The elements that `index` selects along `dim`. For dim 1, out[i][j] = input[i][index[i][j]]."""
    def gcd(self, other: Operand, *, out: Tensor | None = None) -> Tensor:
        """The greatest common divisor, which is 0 for two zeros."""
    def gcd_(self, other: Operand) -> Tensor:
        """`gcd` in place."""
    def ge(self, other: Operand, *, out: Tensor | None = None) -> Tensor:
        """input >= other"""
    def ge_(self, other: Operand) -> Tensor:
        """`ge` in place."""
    def geometric_(self, p: builtins.float, *, generator: Generator | None = None) -> Tensor:
        """Fill with the numbers of trials of probability `p` up to the first success, which counts too.

        A sample that an integer dtype cannot hold raises.
        """
    def geqrf(self, *, out: Tensor | Sequence[Tensor] | None = None) -> Reflectors:
        """A QR factorisation as LAPACK keeps it: R with the vectors of Q's reflections below it, and their scales."""
    def ger(self, vec2: Tensor, *, out: Tensor | None = None) -> Tensor:
        """The matrix of all products of the elements of two vectors."""
    def greater(self, other: Operand, *, out: Tensor | None = None) -> Tensor:
        """input > other"""
    def greater_(self, other: Operand) -> Tensor:
        """`gt` in place."""
    def greater_equal(self, other: Operand, *, out: Tensor | None = None) -> Tensor:
        """input >= other"""
    def greater_equal_(self, other: Operand) -> Tensor:
        """`ge` in place."""
    def gt(self, other: Operand, *, out: Tensor | None = None) -> Tensor:
        """input > other"""
    def gt_(self, other: Operand) -> Tensor:
        """`gt` in place."""
    def half(self) -> Tensor:
        """`to(numtensor.float16)`"""
    def heaviside(self, values: Operand, *, out: Tensor | None = None) -> Tensor:
        """1 where `input` is positive, `values` where it is zero, and elsewhere 0."""
    def heaviside_(self, values: Operand) -> Tensor:
        """`heaviside` in place."""
    def histc(self, bins: builtins.int = 100, min: builtins.float = 0, max: builtins.float = 0, *, out: Tensor | None = None) -> Tensor:
        """How many elements lie in each of `bins` equal parts of [min, max]. If those are equal, it spans the elements."""
    def histogram(self, bins: builtins.int | Tensor = 100, *, range: Sequence[builtins.float] | None = None, weight: Tensor | None = None, density: builtins.bool = False, out: Tensor | Sequence[Tensor] | None = None) -> Histogram:
        """(hist, bin_edges): how many elements, or how much `weight`, lie in each bin. Derivatives flow to `weight`.

        `bins` holds the edges, or says into how many equal parts to cut `range`, which by default spans the elements. A bin
        includes its lower edge, and the last one its upper edge too. With `density` the histogram integrates to 1.
        """
    def hsplit(self, indices_or_sections: builtins.int | Sequence[builtins.int]) -> tuple[Tensor, ...]:
        """Views that split dim 1, or a vector's only dim, at the listed indices or into that many equal parts."""
    def hypot(self, other: Operand, *, out: Tensor | None = None) -> Tensor:
        """sqrt(input ** 2 + other ** 2), without overflow on the way."""
    def hypot_(self, other: Operand) -> Tensor:
        """`hypot` in place."""
    def i0(self, *, out: Tensor | None = None) -> Tensor:
        """The modified Bessel function of the first kind and order 0."""
    def i0_(self) -> Tensor:
        """`i0` in place."""
    def igamma(self, other: Operand, *, out: Tensor | None = None) -> Tensor:
        """The probability below `other` of the gamma distribution with the shape `input`. Both have derivatives."""
    def igamma_(self, other: Operand) -> Tensor:
        """`igamma` in place."""
    def igammac(self, other: Operand, *, out: Tensor | None = None) -> Tensor:
        """1 - igamma(input, other), accurate in the upper tail."""
    def igammac_(self, other: Operand) -> Tensor:
        """`igammac` in place."""
    @overload
    def index_add(self, dim: builtins.int, index: Tensor, source: Tensor, *, alpha: Operand = 1, out: Tensor | None = None) -> Tensor:
        """A copy with the slices of `alpha * source` added along `dim`, at the positions in `index`."""
    @overload
    def index_add(self, *, axis: builtins.int, index: Tensor, source: Tensor, alpha: Operand = 1, out: Tensor | None = None) -> Tensor:
        """A copy with the slices of `alpha * source` added along `dim`, at the positions in `index`."""
    @overload
    def index_add_(self, dim: builtins.int, index: Tensor, source: Tensor, *, alpha: Operand = 1) -> Tensor:
        """`index_add` in place."""
    @overload
    def index_add_(self, *, axis: builtins.int, index: Tensor, source: Tensor, alpha: Operand = 1) -> Tensor:
        """`index_add` in place."""
    @overload
    def index_copy(self, dim: builtins.int, index: Tensor, source: Tensor, *, out: Tensor | None = None) -> Tensor:
        """A copy in which the slices along `dim` at the positions in `index` are replaced by those of `source`."""
    @overload
    def index_copy(self, *, axis: builtins.int, index: Tensor, source: Tensor, out: Tensor | None = None) -> Tensor:
        """A copy in which the slices along `dim` at the positions in `index` are replaced by those of `source`."""
    @overload
    def index_copy_(self, dim: builtins.int, index: Tensor, source: Tensor) -> Tensor:
        """`index_copy` in place."""
    @overload
    def index_copy_(self, *, axis: builtins.int, index: Tensor, source: Tensor) -> Tensor:
        """`index_copy` in place."""
    @overload
    def index_fill(self, dim: builtins.int, index: Tensor, value: Operand) -> Tensor:
        """A copy in which the slices along `dim` at the positions in `index` are filled with `value`."""
    @overload
    def index_fill(self, *, axis: builtins.int, index: Tensor, value: Operand) -> Tensor:
        """A copy in which the slices along `dim` at the positions in `index` are filled with `value`."""
    @overload
    def index_fill_(self, dim: builtins.int, index: Tensor, value: Operand) -> Tensor:
        """`index_fill` in place."""
    @overload
    def index_fill_(self, *, axis: builtins.int, index: Tensor, value: Operand) -> Tensor:
        """`index_fill` in place."""
    def index_put(self, indices: Sequence[Tensor | None], values: Tensor, accumulate: builtins.bool = False) -> Tensor:
        """`index_put_` on a copy."""
    def index_put_(self, indices: Sequence[Tensor | None], values: Tensor, accumulate: builtins.bool = False) -> Tensor:
        """`input[indices] = values`. For duplicate indices the last value wins, or with `accumulate` all are added."""
    @overload
    def index_reduce(self, dim: builtins.int, index: Tensor, source: Tensor, reduce: str, *, include_self: builtins.bool = True, out: Tensor | None = None) -> Tensor:
        """`index_add` that combines the slices for each position by "prod", "mean", "amax" or "amin"."""
    @overload
    def index_reduce(self, *, axis: builtins.int, index: Tensor, source: Tensor, reduce: str, include_self: builtins.bool = True, out: Tensor | None = None) -> Tensor:
        """`index_add` that combines the slices for each position by "prod", "mean", "amax" or "amin"."""
    @overload
    def index_reduce_(self, dim: builtins.int, index: Tensor, source: Tensor, reduce: str, *, include_self: builtins.bool = True) -> Tensor:
        """`index_reduce` in place."""
    @overload
    def index_reduce_(self, *, axis: builtins.int, index: Tensor, source: Tensor, reduce: str, include_self: builtins.bool = True) -> Tensor:
        """`index_reduce` in place."""
    @overload
    def index_select(self, dim: builtins.int, index: Tensor, *, out: Tensor | None = None) -> Tensor:
        """The slices along `dim` at the positions in the vector `index`."""
    @overload
    def index_select(self, *, axis: builtins.int, index: Tensor, out: Tensor | None = None) -> Tensor:
        """The slices along `dim` at the positions in the vector `index`."""
    def inner(self, other: Tensor, *, out: Tensor | None = None) -> Tensor:
        """The `dot` of each vector along the last dim of `input` with each of `other`. A 0-d tensor just multiplies."""
    def int(self) -> Tensor:
        """`to(numtensor.int32)`"""
    def inverse(self, *, out: Tensor | None = None) -> Tensor:
        """The inverse."""
    def is_conj(self) -> builtins.bool:
        """Whether it came from `conj`, `adjoint`, `H` or `mH`, and so acts as a view of another tensor."""
    def is_neg(self) -> builtins.bool:
        """Whether it is a real view of a tensor that `is_conj`, such as `z.conj().imag`."""
    def is_nonzero(self) -> builtins.bool:
        """`bool(input)`, for a tensor of one element."""
    def is_same_size(self, other: Tensor) -> builtins.bool:
        """Whether the two have one shape."""
    def is_signed(self) -> builtins.bool:
        """Whether the dtype has negative numbers."""
    def isclose(self, other: Tensor, rtol: builtins.float = 1e-05, atol: builtins.float = 1e-08, equal_nan: builtins.bool = False) -> Tensor:
        """Where |input - other| <= atol + rtol * |other|."""
    def isfinite(self) -> Tensor:
        """Where `input` is neither infinite nor NaN."""
    def isinf(self) -> Tensor:
        """Where `input` is plus or minus infinity, or has a part that is."""
    def isnan(self) -> Tensor:
        """Where `input` is NaN."""
    def isneginf(self, *, out: Tensor | None = None) -> Tensor:
        """Where `input` is minus infinity."""
    def isposinf(self, *, out: Tensor | None = None) -> Tensor:
        """Where `input` is plus infinity."""
    def isreal(self) -> Tensor:
        """Where the imaginary part is 0."""
    def istft(self, n_fft: builtins.int, hop_length: builtins.int | None = None, win_length: builtins.int | None = None, window: Tensor | None = None, center: builtins.bool = True, normalized: builtins.bool = False, onesided: builtins.bool | None = None, length: builtins.int | None = None, return_complex: builtins.bool = False) -> Tensor:
        """The signal whose `stft` with the same arguments is `input`, or is nearest to it for a real window.

        The windows must leave no sample uncovered. `length` cuts the result or pads it with zeros, as is needed to get
        back a signal whose length is no multiple of `hop_length`. The result is real unless `return_complex` is True.
        """
    def item(self) -> dtypes.Number:
        """The one element, as a Python number."""
    def kron(self, other: Tensor, *, out: Tensor | None = None) -> Tensor:
        """The Kronecker product: a block of `other` times each element of `input`, in any number of dims."""
    def kthvalue(self, k: builtins.int, dim: builtins.int = -1, keepdim: builtins.bool = False, *, out: Tensor | Sequence[Tensor] | None = None, axis: builtins.int = ..., keepdims: builtins.bool = ...) -> ValuesAndIndices:
        """(values, indices) of the `k`-th smallest along `dim`, counting from 1. Equal elements rank by their indices."""
    def lcm(self, other: Operand, *, out: Tensor | None = None) -> Tensor:
        """The least common multiple, which is 0 if either is."""
    def lcm_(self, other: Operand) -> Tensor:
        """`lcm` in place."""
    def ldexp(self, other: Operand, *, out: Tensor | None = None) -> Tensor:
        """input * 2 ** other. It is right even where 2 ** other alone would overflow or vanish."""
    def ldexp_(self, other: Operand) -> Tensor:
        """`ldexp` in place."""
    def le(self, other: Operand, *, out: Tensor | None = None) -> Tensor:
        """input <= other"""
    def le_(self, other: Operand) -> Tensor:
        """`le` in place."""
    def lerp(self, end: Tensor, weight: Operand, *, out: Tensor | None = None) -> Tensor:
        """input + weight * (end - input), which is exactly `end` at weight 1."""
    def lerp_(self, end: Tensor, weight: Operand) -> Tensor:
        """`lerp` in place."""
    def less(self, other: Operand, *, out: Tensor | None = None) -> Tensor:
        """input < other"""
    def less_(self, other: Operand) -> Tensor:
        """`lt` in place."""
    def less_equal(self, other: Operand, *, out: Tensor | None = None) -> Tensor:
        """input <= other"""
    def less_equal_(self, other: Operand) -> Tensor:
        """`le` in place."""
    def lgamma(self, *, out: Tensor | None = None) -> Tensor:
        """log |gamma(x)|, which is inf at the poles 0, -1, ..."""
    def lgamma_(self) -> Tensor:
        """`lgamma` in place."""
    def log(self, *, out: Tensor | None = None) -> Tensor:
        """The natural logarithm."""
    def log10(self, *, out: Tensor | None = None) -> Tensor:
        """The logarithm to base 10."""
    def log10_(self) -> Tensor:
        """`log10` in place."""
    def log1p(self, *, out: Tensor | None = None) -> Tensor:
        """log(1 + x), accurate near 0."""
    def log1p_(self) -> Tensor:
        """`log1p` in place."""
    def log2(self, *, out: Tensor | None = None) -> Tensor:
        """The logarithm to base 2."""
    def log2_(self) -> Tensor:
        """`log2` in place."""
    def log_(self) -> Tensor:
        """`log` in place."""
    def log_normal_(self, mean: builtins.float = 1.0, std: builtins.float = 2.0, *, generator: Generator | None = None) -> Tensor:
        """Fill with samples whose logarithms are normal, with this mean and standard deviation."""
    @overload
    def log_softmax(self, dim: builtins.int, dtype: dtype | None = None, *, out: Tensor | None = None) -> Tensor:
        """log(softmax(input, dim)), without underflow."""
    @overload
    def log_softmax(self, *, axis: builtins.int, dtype: dtype | None = None, out: Tensor | None = None) -> Tensor:
        """log(softmax(input, dim)), without underflow."""
    def logaddexp(self, other: Operand, *, out: Tensor | None = None) -> Tensor:
        """log(exp(input) + exp(other)), without overflow."""
    def logaddexp2(self, other: Operand, *, out: Tensor | None = None) -> Tensor:
        """log2(2 ** input + 2 ** other), without overflow."""
    @overload
    def logcumsumexp(self, dim: builtins.int, *, out: Tensor | None = None) -> Tensor:
        """log(cumsum(exp(input), dim)), without overflow or underflow."""
    @overload
    def logcumsumexp(self, *, axis: builtins.int, out: Tensor | None = None) -> Tensor:
        """log(cumsum(exp(input), dim)), without overflow or underflow."""
    def logdet(self) -> Tensor:
        """The logarithm of the determinant, without overflow. For a real matrix it is NaN where that is negative."""
    def logical_and(self, other: Operand, *, out: Tensor | None = None) -> Tensor:
        """Where both are not zero."""
    def logical_and_(self, other: Operand) -> Tensor:
        """`logical_and` in place."""
    def logical_not(self, *, out: Tensor | None = None) -> Tensor:
        """Where `input` is zero."""
    def logical_not_(self) -> Tensor:
        """`logical_not` in place."""
    def logical_or(self, other: Operand, *, out: Tensor | None = None) -> Tensor:
        """Where at least one is not zero."""
    def logical_or_(self, other: Operand) -> Tensor:
        """`logical_or` in place."""
    def logical_xor(self, other: Operand, *, out: Tensor | None = None) -> Tensor:
        """Where exactly one is not zero."""
    def logical_xor_(self, other: Operand) -> Tensor:
        """`logical_xor` in place."""
    def logit(self, eps: Operand | None = None, *, out: Tensor | None = None) -> Tensor:
        """log(x / (1 - x)), the inverse of `sigmoid`. With `eps`, x is first held between eps and 1 - eps."""
    def logit_(self, eps: Operand | None = None) -> Tensor:
        """`logit` in place."""
    @overload
    def logsumexp(self, dim: Dims, keepdim: builtins.bool = False, *, out: Tensor | None = None, keepdims: builtins.bool = ...) -> Tensor:
        """log(sum(exp(input))) over `dim`, without overflow."""
    @overload
    def logsumexp(self, *, axis: Dims, keepdim: builtins.bool = False, out: Tensor | None = None, keepdims: builtins.bool = ...) -> Tensor:
        """log(sum(exp(input))) over `dim`, without overflow."""
    def long(self) -> Tensor:
        """`to(numtensor.int64)`"""
    def lt(self, other: Operand, *, out: Tensor | None = None) -> Tensor:
        """input < other"""
    def lt_(self, other: Operand) -> Tensor:
        """`lt` in place."""
    def lu(self, pivot: builtins.bool = True, get_infos: builtins.bool = False, *, out: Tensor | Sequence[Tensor] | None = None) -> tuple[Tensor, ...]:
        """The factors and pivots of `linalg.lu_factor_ex`, and with `get_infos` its `info` too."""
    def lu_solve(self, LU_data: Tensor, LU_pivots: Tensor, *, out: Tensor | None = None) -> Tensor:
        """`linalg.lu_solve(LU_data, LU_pivots, b)`"""
    def map_(self, tensor: Tensor, callable: Callable[[Any, Any], Any]) -> Tensor:
        """`apply_` with an element of `tensor`, broadcast, as a second argument."""
    def masked_fill(self, mask: Tensor, value: Operand) -> Tensor:
        """A copy with `value` where `mask` holds."""
    def masked_fill_(self, mask: Tensor, value: Operand) -> Tensor:
        """`masked_fill` in place."""
    def masked_scatter(self, mask: Tensor, source: Tensor) -> Tensor:
        """A copy in which the places where `mask` holds take the elements of `source`, in row-major order."""
    def masked_scatter_(self, mask: Tensor, source: Tensor) -> Tensor:
        """`masked_scatter` in place."""
    def masked_select(self, mask: Tensor, *, out: Tensor | None = None) -> Tensor:
        """The elements where `mask` holds, as a vector. The two broadcast."""
    def matmul(self, other: Tensor, *, out: Tensor | None = None) -> Tensor:
        """input @ other. Leading dims broadcast, and a vector counts as a row on the left and a column on the right."""
    def matrix_exp(self) -> Tensor:
        """`linalg.matrix_exp`"""
    def matrix_power(self, n: builtins.int, *, out: Tensor | None = None) -> Tensor:
        """`linalg.matrix_power`"""
    @overload
    def max(self, dim: Tensor | None = None, *, other: Tensor | None = None, out: Tensor | None = None, axis: Tensor | None = ...) -> Tensor:
        """The largest element. With `dim` it returns (values, indices), and with a second tensor it is `maximum`."""
    @overload
    def max(self, dim: builtins.int, keepdim: builtins.bool = False, *, out: Tensor | Sequence[Tensor] | None = None, keepdims: builtins.bool = ...) -> ValuesAndIndices:
        """The largest element. With `dim` it returns (values, indices), and with a second tensor it is `maximum`."""
    @overload
    def max(self, *, axis: builtins.int, keepdim: builtins.bool = False, out: Tensor | Sequence[Tensor] | None = None, keepdims: builtins.bool = ...) -> ValuesAndIndices:
        """The largest element. With `dim` it returns (values, indices), and with a second tensor it is `maximum`."""
    def maximum(self, other: Operand, *, out: Tensor | None = None) -> Tensor:
        """The larger of each pair. NaN wins; ties share the gradient."""
    def mean(self, dim: Dims = None, keepdim: builtins.bool = False, *, dtype: dtype | None = None, out: Tensor | None = None, axis: Dims = ..., keepdims: builtins.bool = ...) -> Tensor:
        """The mean over `dim`, or over everything. It is finite wherever the true mean is."""
    @overload
    def median(self, *, out: Tensor | None = None) -> Tensor:
        """The median: the lower of the two middle elements for an even count, and NaN if any element is NaN.

        With `dim` it returns (values, indices). Without `dim`, tied elements share the gradient evenly.
        """
    @overload
    def median(self, dim: builtins.int, keepdim: builtins.bool = False, *, out: Tensor | Sequence[Tensor] | None = None, keepdims: builtins.bool = ...) -> ValuesAndIndices:
        """The median: the lower of the two middle elements for an even count, and NaN if any element is NaN.

        With `dim` it returns (values, indices). Without `dim`, tied elements share the gradient evenly.
        """
    @overload
    def median(self, *, axis: builtins.int, keepdim: builtins.bool = False, out: Tensor | Sequence[Tensor] | None = None, keepdims: builtins.bool = ...) -> ValuesAndIndices:
        """The median: the lower of the two middle elements for an even count, and NaN if any element is NaN.

        With `dim` it returns (values, indices). Without `dim`, tied elements share the gradient evenly.
        """
    @overload
    def min(self, dim: Tensor | None = None, *, other: Tensor | None = None, out: Tensor | None = None, axis: Tensor | None = ...) -> Tensor:
        """The smallest element. With `dim` it returns (values, indices), and with a second tensor it is `minimum`."""
    @overload
    def min(self, dim: builtins.int, keepdim: builtins.bool = False, *, out: Tensor | Sequence[Tensor] | None = None, keepdims: builtins.bool = ...) -> ValuesAndIndices:
        """The smallest element. With `dim` it returns (values, indices), and with a second tensor it is `minimum`."""
    @overload
    def min(self, *, axis: builtins.int, keepdim: builtins.bool = False, out: Tensor | Sequence[Tensor] | None = None, keepdims: builtins.bool = ...) -> ValuesAndIndices:
        """The smallest element. With `dim` it returns (values, indices), and with a second tensor it is `minimum`."""
    def minimum(self, other: Operand, *, out: Tensor | None = None) -> Tensor:
        """The smaller of each pair. NaN wins; ties share the gradient."""
    def mm(self, mat2: Tensor, *, out: Tensor | None = None) -> Tensor:
        """The product of two matrices."""
    def mode(self, dim: builtins.int = -1, keepdim: builtins.bool = False, *, out: Tensor | Sequence[Tensor] | None = None, axis: builtins.int = ..., keepdims: builtins.bool = ...) -> ValuesAndIndices:
        """(values, indices) of the most frequent value along `dim`: the smallest if several are, and its last index."""
    def moveaxis(self, source: Dims, destination: Dims) -> Tensor:
        """A view with the dims in `source` moved to `destination`. The other dims keep their order."""
    def movedim(self, source: Dims, destination: Dims) -> Tensor:
        """A view with the dims in `source` moved to `destination`. The other dims keep their order."""
    def msort(self, *, out: Tensor | None = None) -> Tensor:
        """The values of `sort` along dim 0."""
    def mul(self, other: Operand, *, out: Tensor | None = None) -> Tensor:
        """input * other"""
    def mul_(self, other: Operand) -> Tensor:
        """`mul` in place."""
    def multinomial(self, num_samples: builtins.int, replacement: builtins.bool = False, *, generator: Generator | None = None, out: Tensor | None = None) -> Tensor:
        """For each row of weights, `num_samples` indices drawn in proportion to them."""
    def multiply(self, other: Operand, *, out: Tensor | None = None) -> Tensor:
        """input * other"""
    def multiply_(self, other: Operand) -> Tensor:
        """`mul` in place."""
    def mv(self, vec: Tensor, *, out: Tensor | None = None) -> Tensor:
        """The product of a matrix and a vector."""
    def mvlgamma(self, p: builtins.int, *, out: Tensor | None = None) -> Tensor:
        """The logarithm of the multivariate gamma function of dimension `p`, for an input above (p - 1) / 2."""
    def mvlgamma_(self, p: builtins.int) -> Tensor:
        """`mvlgamma` in place."""
    def nan_to_num(self, nan: Operand | None = 0.0, posinf: Operand | None = None, neginf: Operand | None = None, *, out: Tensor | None = None) -> Tensor:
        """A copy with NaN and the infinities replaced, by default with 0 and the dtype's extreme finite values."""
    def nan_to_num_(self, nan: Operand | None = 0.0, posinf: Operand | None = None, neginf: Operand | None = None) -> Tensor:
        """`nan_to_num` in place."""
    def nanmean(self, dim: Dims = None, keepdim: builtins.bool = False, *, dtype: dtype | None = None, out: Tensor | None = None, axis: Dims = ..., keepdims: builtins.bool = ...) -> Tensor:
        """The `mean` of the elements that are not NaN, and NaN if there are none."""
    @overload
    def nanmedian(self, *, out: Tensor | None = None) -> Tensor:
        """The `median` of the elements that are not NaN, and NaN if there are none."""
    @overload
    def nanmedian(self, dim: builtins.int, keepdim: builtins.bool = False, *, out: Tensor | Sequence[Tensor] | None = None, keepdims: builtins.bool = ...) -> ValuesAndIndices:
        """The `median` of the elements that are not NaN, and NaN if there are none."""
    @overload
    def nanmedian(self, *, axis: builtins.int, keepdim: builtins.bool = False, out: Tensor | Sequence[Tensor] | None = None, keepdims: builtins.bool = ...) -> ValuesAndIndices:
        """The `median` of the elements that are not NaN, and NaN if there are none."""
    def nanquantile(self, q: Operand, dim: builtins.int | None = None, keepdim: builtins.bool = False, *, interpolation: str = 'linear', out: Tensor | None = None, axis: builtins.int | None = ..., keepdims: builtins.bool = ...) -> Tensor:
        """The `quantile` of the elements that are not NaN, and NaN if there are none."""
    def nansum(self, dim: Dims = None, keepdim: builtins.bool = False, *, dtype: dtype | None = None, out: Tensor | None = None, axis: Dims = ..., keepdims: builtins.bool = ...) -> Tensor:
        """The `sum` of the elements that are not NaN."""
    @overload
    def narrow(self, dim: builtins.int, start: builtins.int | Tensor, length: builtins.int) -> Tensor:
        """A view of the `length` slices along `dim` that begin at `start`."""
    @overload
    def narrow(self, *, axis: builtins.int, start: builtins.int | Tensor, length: builtins.int) -> Tensor:
        """A view of the `length` slices along `dim` that begin at `start`."""
    @overload
    def narrow_copy(self, dim: builtins.int, start: builtins.int | Tensor, length: builtins.int, *, out: Tensor | None = None) -> Tensor:
        """What `narrow` shows, in new memory."""
    @overload
    def narrow_copy(self, *, axis: builtins.int, start: builtins.int | Tensor, length: builtins.int, out: Tensor | None = None) -> Tensor:
        """What `narrow` shows, in new memory."""
    def ne(self, other: Operand, *, out: Tensor | None = None) -> Tensor:
        """input != other"""
    def ne_(self, other: Operand) -> Tensor:
        """`ne` in place."""
    def neg(self, *, out: Tensor | None = None) -> Tensor:
        """-x"""
    def neg_(self) -> Tensor:
        """`neg` in place."""
    def negative(self, *, out: Tensor | None = None) -> Tensor:
        """-x"""
    def negative_(self) -> Tensor:
        """`neg` in place."""
    def new(self, *args: Any, device: Any = None, layout: object = ..., memory_format: object = ..., pin_memory: builtins.bool = ...) -> Tensor:
        """A tensor with this one's dtype and device: from data, or an empty one from sizes."""
    def new_empty(self, *sizes: Any, size: Any = None, dtype: dtype | None = None, device: Any = None, requires_grad: builtins.bool = False, layout: object = ..., memory_format: object = ..., pin_memory: builtins.bool = ...) -> Tensor:
        """A tensor of unspecified values, with this tensor's dtype and device."""
    def new_empty_strided(self, size: Any, stride: Any, *, dtype: dtype | None = None, device: Any = None, requires_grad: builtins.bool = False, layout: object = ..., memory_format: object = ..., pin_memory: builtins.bool = ...) -> Tensor:
        """`empty_strided` with this tensor's dtype and device."""
    def new_full(self, size: Any, fill_value: Any, *, dtype: dtype | None = None, device: Any = None, requires_grad: builtins.bool = False, layout: object = ..., memory_format: object = ..., pin_memory: builtins.bool = ...) -> Tensor:
        """`full` with this tensor's dtype and device."""
    def new_ones(self, *sizes: Any, size: Any = None, dtype: dtype | None = None, device: Any = None, requires_grad: builtins.bool = False, layout: object = ..., memory_format: object = ..., pin_memory: builtins.bool = ...) -> Tensor:
        """A tensor of ones, with this tensor's dtype and device."""
    def new_tensor(self, data: Any, *, dtype: dtype | None = None, device: Any = None, requires_grad: builtins.bool = False, layout: object = ..., memory_format: object = ..., pin_memory: builtins.bool = ...) -> Tensor:
        """`tensor` with this tensor's dtype and device."""
    def new_zeros(self, *sizes: Any, size: Any = None, dtype: dtype | None = None, device: Any = None, requires_grad: builtins.bool = False, layout: object = ..., memory_format: object = ..., pin_memory: builtins.bool = ...) -> Tensor:
        """A tensor of zeros, with this tensor's dtype and device."""
    def nextafter(self, other: Operand, *, out: Tensor | None = None) -> Tensor:
        """The float next to `input` on the way to `other`, or `other` if they are equal."""
    def nextafter_(self, other: Operand) -> Tensor:
        """`nextafter` in place."""
    @overload
    def nonzero(self, *, as_tuple: Literal[False] = False, out: Tensor | None = None) -> Tensor:
        """The indices of the elements that are not zero: a row for each, or with `as_tuple` a tensor for each dim."""
    @overload
    def nonzero(self, *, as_tuple: Literal[True], out: Tensor | Sequence[Tensor] | None = None) -> tuple[Tensor, ...]:
        """The indices of the elements that are not zero: a row for each, or with `as_tuple` a tensor for each dim."""
    def nonzero_static(self, *, size: builtins.int, fill_value: builtins.int = -1, out: Tensor | None = None) -> Tensor:
        """The first `size` rows of `nonzero`, and `fill_value` in those that it lacks. It works under vmap and compile."""
    def norm(self, p: Any = 'fro', dim: Dims = None, keepdim: builtins.bool = False, *, dtype: dtype | None = None, out: Tensor | None = None, axis: Dims = ..., keepdims: builtins.bool = ...) -> Tensor:
        """`linalg.vector_norm` over `dim`, with "fro" for 2. With "nuc" it is the nuclear norm of matrices."""
    def normal_(self, mean: builtins.float = 0.0, std: builtins.float = 1.0, *, generator: Generator | None = None) -> Tensor:
        """Fill with samples from a normal distribution."""
    def not_equal(self, other: Operand, *, out: Tensor | None = None) -> Tensor:
        """input != other"""
    def not_equal_(self, other: Operand) -> Tensor:
        """`ne` in place."""
    def numpy(self, *, force: builtins.bool = False) -> Array:
        """An array that shares this tensor's memory. Inside a transform, and of a `conj`, it is read-only."""
    def orgqr(self, input2: Tensor, *, out: Tensor | None = None) -> Tensor:
        """`linalg.householder_product`"""
    def ormqr(self, input2: Tensor, input3: Tensor, left: builtins.bool = True, transpose: builtins.bool = False, *, out: Tensor | None = None) -> Tensor:
        """Q @ input3, or with `left=False` input3 @ Q, for the square Q of `geqrf`. With `transpose` it is Q.mH."""
    def outer(self, vec2: Tensor, *, out: Tensor | None = None) -> Tensor:
        """The matrix of all products of the elements of two vectors."""
    def permute(self, *order: Any, dims: Any = None) -> Tensor:
        """A view with the dims in the given order."""
    def pinverse(self, rcond: builtins.float = 1e-15) -> Tensor:
        """`linalg.pinv`, with a smaller tolerance."""
    def polygamma(self, n: builtins.int) -> Tensor:
        """The n-th derivative of `digamma`."""
    def polygamma_(self, n: builtins.int) -> Tensor:
        """`polygamma` in place."""
    def positive(self) -> Tensor:
        """+x, which is x itself."""
    def pow(self, exponent: Operand, *, out: Tensor | None = None) -> Tensor:
        """input ** exponent"""
    def pow_(self, exponent: Operand) -> Tensor:
        """`pow` in place."""
    def prod(self, dim: Dims = None, keepdim: builtins.bool = False, *, dtype: dtype | None = None, out: Tensor | None = None, axis: Dims = ..., keepdims: builtins.bool = ...) -> Tensor:
        """The product over `dim`, or over everything. Its derivatives are right at zeros, too."""
    def put(self, index: Tensor, source: Tensor, accumulate: builtins.bool = False) -> Tensor:
        """A copy with `source` written, or added, at `index` in the flattened tensor. It is the counterpart of `take`."""
    def put_(self, index: Tensor, source: Tensor, accumulate: builtins.bool = False) -> Tensor:
        """`put` in place."""
    def qr(self, some: builtins.bool = True, *, out: Tensor | Sequence[Tensor] | None = None) -> QrFactors:
        """`linalg.qr` in the mode "reduced", or with `some=False` "complete"."""
    def quantile(self, q: Operand, dim: builtins.int | None = None, keepdim: builtins.bool = False, *, interpolation: str = 'linear', out: Tensor | None = None, axis: builtins.int | None = ..., keepdims: builtins.bool = ...) -> Tensor:
        """The value at rank `q * (count - 1)` along `dim` or among all elements, and NaN if any element is NaN.

        A vector `q` adds a first dim. Between two ranks, `interpolation` is "linear", "lower", "higher", "midpoint" or
        "nearest". Derivatives flow to `input` and to `q`.
        """
    def rad2deg(self, *, out: Tensor | None = None) -> Tensor:
        """An angle in radians, in degrees."""
    def rad2deg_(self) -> Tensor:
        """`rad2deg` in place."""
    def random_(self, a: builtins.int | None = None, /, to: builtins.int | None = None, *, generator: Generator | None = None) -> Tensor:
        """Fill with random integers in [a, to), or in [0, a), or from 0 up to the largest that the dtype holds exactly."""
    def ravel(self) -> Tensor:
        """All elements in one contiguous dim."""
    def reciprocal(self, *, out: Tensor | None = None) -> Tensor:
        """1 / x"""
    def reciprocal_(self) -> Tensor:
        """`reciprocal` in place."""
    def relu(self, *, out: Tensor | None = None) -> Tensor:
        """max(x, 0), whose derivative at 0 is 0."""
    def relu_(self) -> Tensor:
        """`relu` in place."""
    def remainder(self, other: Operand, *, out: Tensor | None = None) -> Tensor:
        """input % other, which has the sign of `other`."""
    def remainder_(self, other: Operand) -> Tensor:
        """`remainder` in place."""
    @overload
    def renorm(self, p: builtins.float, dim: builtins.int, maxnorm: Operand, *, out: Tensor | None = None) -> Tensor:
        """A copy in which each slice along `dim` whose p-norm exceeds `maxnorm` is scaled by maxnorm / (norm + 1e-7)."""
    @overload
    def renorm(self, p: builtins.float, *, axis: builtins.int, maxnorm: Operand, out: Tensor | None = None) -> Tensor:
        """A copy in which each slice along `dim` whose p-norm exceeds `maxnorm` is scaled by maxnorm / (norm + 1e-7)."""
    @overload
    def renorm_(self, p: builtins.float, dim: builtins.int, maxnorm: Operand) -> Tensor:
        """`renorm` in place."""
    @overload
    def renorm_(self, p: builtins.float, *, axis: builtins.int, maxnorm: Operand) -> Tensor:
        """`renorm` in place."""
    def repeat(self, *counts: Any, repeats: Any = None) -> Tensor:
        """The whole tensor, tiled the given number of times along each dim. Extra counts add leading dims."""
    def repeat_interleave(self, repeats: builtins.int | Tensor | None = None, dim: builtins.int | None = None, *, output_size: builtins.int | None = None, axis: builtins.int | None = ...) -> Tensor:
        """Each slice along `dim`, or each element, repeated in its place. `output_size` lets `repeats` be batched."""
    def reshape(self, *sizes: Any, shape: Any = None) -> Tensor:
        """The same elements under another shape, where one size may be -1. It is a view if the strides allow one."""
    def reshape_as(self, other: Tensor) -> Tensor:
        """`reshape(other.shape)`"""
    def resize_(self, *sizes: Any, size: Any = None) -> Tensor:
        """Give the tensor any shape. It becomes contiguous, and shows its memory from its first element on.

        If the storage is too small, the tensor moves to a new one, where the new elements are 0. Its aliases stay behind.
        """
    def resize_as_(self, the_template: Tensor) -> Tensor:
        """`resize_` to the shape of another tensor."""
    def resolve_conj(self) -> Tensor:
        """An independent copy if `is_conj` holds, and otherwise the tensor itself."""
    def resolve_neg(self) -> Tensor:
        """An independent copy if `is_neg` holds, and otherwise the tensor itself."""
    def roll(self, shifts: Dims, dims: Dims = None) -> Tensor:
        """A copy with the elements shifted cyclically along `dims`, or along the flattened tensor."""
    def rot90(self, k: builtins.int = 1, dims: Sequence[builtins.int] = (0, 1)) -> Tensor:
        """A copy turned by `k` right angles, from the first of the two `dims` towards the second."""
    def round(self, *, decimals: builtins.int = 0, out: Tensor | None = None) -> Tensor:
        """Each element rounded to `decimals` decimal places. Ties go to the even digit."""
    def round_(self, *, decimals: builtins.int = 0) -> Tensor:
        """`round` in place."""
    def rsqrt(self, *, out: Tensor | None = None) -> Tensor:
        """1 / sqrt(x)"""
    def rsqrt_(self) -> Tensor:
        """`rsqrt` in place."""
    @overload
    def scatter(self, dim: builtins.int, index: Tensor, src: Operand | None = None, *, value: Operand | None = None, reduce: str | None = None, out: Tensor | None = None) -> Tensor:
        """A copy with `src` written at the positions in `index` along `dim`. For duplicate indices the last value wins."""
    @overload
    def scatter(self, *, axis: builtins.int, index: Tensor, src: Operand | None = None, value: Operand | None = None, reduce: str | None = None, out: Tensor | None = None) -> Tensor:
        """A copy with `src` written at the positions in `index` along `dim`. For duplicate indices the last value wins."""
    @overload
    def scatter_(self, dim: builtins.int, index: Tensor, src: Operand | None = None, *, value: Operand | None = None, reduce: str | None = None) -> Tensor:
        """`scatter` in place."""
    @overload
    def scatter_(self, *, axis: builtins.int, index: Tensor, src: Operand | None = None, value: Operand | None = None, reduce: str | None = None) -> Tensor:
        """`scatter` in place."""
    @overload
    def scatter_add(self, dim: builtins.int, index: Tensor, src: Tensor, *, out: Tensor | None = None) -> Tensor:
        """A copy with `src` added at the positions in `index` along `dim`."""
    @overload
    def scatter_add(self, *, axis: builtins.int, index: Tensor, src: Tensor, out: Tensor | None = None) -> Tensor:
        """A copy with `src` added at the positions in `index` along `dim`."""
    @overload
    def scatter_add_(self, dim: builtins.int, index: Tensor, src: Tensor) -> Tensor:
        """`scatter_add` in place."""
    @overload
    def scatter_add_(self, *, axis: builtins.int, index: Tensor, src: Tensor) -> Tensor:
        """`scatter_add` in place."""
    @overload
    def scatter_reduce(self, dim: builtins.int, index: Tensor, src: Tensor, reduce: str, *, include_self: builtins.bool = True, out: Tensor | None = None) -> Tensor:
        """`scatter` that combines the values for each position by "sum", "prod", "mean", "amax" or "amin"."""
    @overload
    def scatter_reduce(self, *, axis: builtins.int, index: Tensor, src: Tensor, reduce: str, include_self: builtins.bool = True, out: Tensor | None = None) -> Tensor:
        """`scatter` that combines the values for each position by "sum", "prod", "mean", "amax" or "amin"."""
    @overload
    def scatter_reduce_(self, dim: builtins.int, index: Tensor, src: Tensor, reduce: str, *, include_self: builtins.bool = True) -> Tensor:
        """`scatter_reduce` in place."""
    @overload
    def scatter_reduce_(self, *, axis: builtins.int, index: Tensor, src: Tensor, reduce: str, include_self: builtins.bool = True) -> Tensor:
        """`scatter_reduce` in place."""
    @overload
    def select(self, dim: builtins.int, index: builtins.int) -> Tensor:
        """The slice at one index of `dim`, without that dim."""
    @overload
    def select(self, *, axis: builtins.int, index: builtins.int) -> Tensor:
        """The slice at one index of `dim`, without that dim."""
    @overload
    def select_scatter(self, src: Tensor, dim: builtins.int, index: builtins.int) -> Tensor:
        """A copy with `src` in place of `input.select(dim, index)`."""
    @overload
    def select_scatter(self, src: Tensor, *, axis: builtins.int, index: builtins.int) -> Tensor:
        """A copy with `src` in place of `input.select(dim, index)`."""
    def sgn(self, *, out: Tensor | None = None) -> Tensor:
        """input / |input|, and 0 for 0. For real numbers it is `sign`."""
    def sgn_(self) -> Tensor:
        """`sgn` in place."""
    def short(self) -> Tensor:
        """`to(numtensor.int16)`"""
    def sigmoid(self, *, out: Tensor | None = None) -> Tensor:
        """1 / (1 + exp(-x))"""
    def sigmoid_(self) -> Tensor:
        """`sigmoid` in place."""
    def sign(self, *, out: Tensor | None = None) -> Tensor:
        """-1, 0 or 1; 0 for NaN."""
    def sign_(self) -> Tensor:
        """`sign` in place."""
    def signbit(self, *, out: Tensor | None = None) -> Tensor:
        """Where the sign bit is set, as it is for -0.0."""
    def sin(self, *, out: Tensor | None = None) -> Tensor:
        """The sine."""
    def sin_(self) -> Tensor:
        """`sin` in place."""
    def sinc(self, *, out: Tensor | None = None) -> Tensor:
        """sin(pi x) / (pi x), which is smooth at 0."""
    def sinc_(self) -> Tensor:
        """`sinc` in place."""
    def sinh(self, *, out: Tensor | None = None) -> Tensor:
        """The hyperbolic sine."""
    def sinh_(self) -> Tensor:
        """`sinh` in place."""
    def slice_scatter(self, src: Tensor, dim: builtins.int = 0, start: builtins.int | None = None, end: builtins.int | None = None, step: builtins.int = 1, *, out: Tensor | None = None, axis: builtins.int = ...) -> Tensor:
        """A copy with `src` in place of the slice `start:end:step` along `dim`."""
    def slogdet(self, *, out: Tensor | Sequence[Tensor] | None = None) -> SignAndLog:
        """The sign of the determinant, and the logarithm of its absolute value. A complex sign has the modulus 1."""
    @overload
    def softmax(self, dim: builtins.int, dtype: dtype | None = None, *, out: Tensor | None = None) -> Tensor:
        """exp(input), scaled to sum to 1 along `dim`."""
    @overload
    def softmax(self, *, axis: builtins.int, dtype: dtype | None = None, out: Tensor | None = None) -> Tensor:
        """exp(input), scaled to sum to 1 along `dim`."""
    def sort(self, dim: builtins.int = -1, descending: builtins.bool = False, *, stable: builtins.bool | None = False, out: Tensor | Sequence[Tensor] | None = None, axis: builtins.int = ...) -> ValuesAndIndices:
        """(values, indices) in order along `dim`. It is always stable, and NaN counts as largest."""
    def split(self, split_size: builtins.int | Sequence[builtins.int], dim: builtins.int = 0, *, axis: builtins.int = ...) -> tuple[Tensor, ...]:
        """`numtensor.split`"""
    def split_with_sizes(self, split_sizes: Sequence[builtins.int], dim: builtins.int = 0, *, axis: builtins.int = ...) -> tuple[Tensor, ...]:
        """`split` into views of the listed sizes."""
    def sqrt(self, *, out: Tensor | None = None) -> Tensor:
        """The square root."""
    def sqrt_(self) -> Tensor:
        """`sqrt` in place."""
    def square(self, *, out: Tensor | None = None) -> Tensor:
        """x * x"""
    def square_(self) -> Tensor:
        """`square` in place."""
    def squeeze(self, dim: Dims = None, *dims: builtins.int, axis: Dims = ...) -> Tensor:
        """A view with all dims of size 1 removed, or only those of them that are in `dim`."""
    def squeeze_(self, dim: Dims = None, *dims: builtins.int, axis: Dims = ...) -> Tensor:
        """`squeeze` in place."""
    def std(self, dim: Dims = None, unbiased: builtins.bool | None = None, keepdim: builtins.bool = False, *, correction: builtins.float | None = None, out: Tensor | None = None, axis: Dims = ..., keepdims: builtins.bool = ...) -> Tensor:
        """The square root of `var`. Where it is 0 its derivative is 0, and its second derivative is NaN."""
    def stft(self, n_fft: builtins.int, hop_length: builtins.int | None = None, win_length: builtins.int | None = None, window: Tensor | None = None, center: builtins.bool = True, pad_mode: str = 'reflect', normalized: builtins.bool = False, onesided: builtins.bool | None = None, return_complex: builtins.bool | None = None, align_to_window: builtins.bool | None = None) -> Tensor:
        """The spectra of frames of `n_fft` samples along the last dim, as (..., bins, frames).

        Frames start `hop_length` apart, by default `n_fft // 4`. Each is multiplied by `window`, which has `win_length`
        elements and stands in its middle. With `center` the signal is padded so that frame t has its middle at sample
        `t * hop_length`. Otherwise the frame starts there or, with `align_to_window`, its window does.

        A real signal gives `n_fft // 2 + 1` bins unless `onesided` is False, and needs `return_complex`: if that is False,
        the real and imaginary parts form a last dim. `normalized` divides by the square root of `n_fft`.
        """
    def storage_offset(self) -> builtins.int:
        """How many elements of the storage lie before this tensor's first."""
    def sub(self, other: Operand, *, alpha: Operand = 1, out: Tensor | None = None) -> Tensor:
        """input - alpha * other"""
    @overload
    def sub_(self, other: Operand, *, alpha: Operand = 1) -> Tensor:
        """`sub` in place."""
    @overload
    def sub_(self, alpha: Operand, other: Operand, /) -> Tensor:
        """`sub` in place."""
    def subtract(self, other: Operand, *, alpha: Operand = 1, out: Tensor | None = None) -> Tensor:
        """input - alpha * other"""
    @overload
    def subtract_(self, other: Operand, *, alpha: Operand = 1) -> Tensor:
        """`sub` in place."""
    @overload
    def subtract_(self, alpha: Operand, other: Operand, /) -> Tensor:
        """`sub` in place."""
    def sum(self, dim: Dims = None, keepdim: builtins.bool = False, *, dtype: dtype | None = None, out: Tensor | None = None, axis: Dims = ..., keepdims: builtins.bool = ...) -> Tensor:
        """The sum over `dim`, or over all elements. Integers and bools are summed in int64.

        Floats are summed in blocks, and the blocks' totals in float64. The result is the same on any number of threads.
        """
    def sum_to_size(self, *sizes: Any, size: Any = None) -> Tensor:
        """The sum over the dims along which a tensor of shape `size` would be broadcast to this one."""
    def svd(self, some: builtins.bool = True, compute_uv: builtins.bool = True, *, out: Tensor | Sequence[Tensor] | None = None) -> SvdFactorsWithV:
        """`linalg.svd` with `full_matrices=not some`, and V in place of Vh. Without `compute_uv`, U and V are zeros."""
    def swapaxes(self, axis0: builtins.int, axis1: builtins.int) -> Tensor:
        """`transpose` with NumPy's names."""
    def swapaxes_(self, axis0: builtins.int, axis1: builtins.int) -> Tensor:
        """`swapaxes` in place."""
    def swapdims(self, dim0: builtins.int | tuple[builtins.int, ...] | list[builtins.int], dim1: builtins.int | None = None) -> Tensor:
        """A view with two dims swapped. Given one sequence of all dims, as in NumPy, it is `permute`."""
    def swapdims_(self, dim0: builtins.int | tuple[builtins.int, ...] | list[builtins.int], dim1: builtins.int | None = None) -> Tensor:
        """`transpose` in place."""
    def t(self) -> Tensor:
        """The transpose of a matrix. Vectors and scalars stay as they are."""
    def t_(self) -> Tensor:
        """`t` in place."""
    def take(self, index: Tensor, *, out: Tensor | None = None) -> Tensor:
        """The elements of the flattened tensor at `index`."""
    def take_along_dim(self, indices: Tensor, dim: builtins.int | None = None, *, out: Tensor | None = None, axis: builtins.int | None = ...) -> Tensor:
        """`gather` that broadcasts the other dims and takes negative indices. With no `dim` it flattens both."""
    def tan(self, *, out: Tensor | None = None) -> Tensor:
        """The tangent."""
    def tan_(self) -> Tensor:
        """`tan` in place."""
    def tanh(self, *, out: Tensor | None = None) -> Tensor:
        """The hyperbolic tangent."""
    def tanh_(self) -> Tensor:
        """`tanh` in place."""
    def tensor_split(self, indices_or_sections: Any = None, dim: builtins.int = 0, *, indices: Any = None, sections: builtins.int | None = None, axis: builtins.int = ...) -> tuple[Tensor, ...]:
        """Split along `dim` at the listed indices, or into exactly that many views, whose sizes differ by at most 1."""
    def tile(self, *counts: Any, dims: Any = None) -> Tensor:
        """Like `repeat`, but with fewer counts than dims it repeats the last dims."""
    def to(self, *args: Any, dtype: Any = None, device: Any = None, non_blocking: builtins.bool = False, copy: builtins.bool = False, layout: object = ..., memory_format: object = ..., pin_memory: builtins.bool = ...) -> Tensor:
        """`to(dtype)`, `to(device)`, `to(device, dtype)` or `to(other)`. It is this tensor itself if nothing changes."""
    def to_numpy(self, *, force: builtins.bool = False) -> Array:
        """An array that shares this tensor's memory. Inside a transform, and of a `conj`, it is read-only."""
    def tolist(self) -> Any:
        """The elements, as nested lists of Python numbers."""
    def topk(self, k: builtins.int, dim: builtins.int = -1, largest: builtins.bool = True, sorted: builtins.bool = True, *, out: Tensor | Sequence[Tensor] | None = None, axis: builtins.int = ...) -> ValuesAndIndices:
        """(values, indices) of the `k` largest or smallest along `dim`, in order."""
    def trace(self) -> Tensor:
        """The sum of a matrix's diagonal."""
    def transpose(self, dim0: builtins.int | tuple[builtins.int, ...] | list[builtins.int], dim1: builtins.int | None = None) -> Tensor:
        """A view with two dims swapped. Given one sequence of all dims, as in NumPy, it is `permute`."""
    def transpose_(self, dim0: builtins.int | tuple[builtins.int, ...] | list[builtins.int], dim1: builtins.int | None = None) -> Tensor:
        """`transpose` in place."""
    def triangular_solve(self, A: Tensor, upper: builtins.bool = True, transpose: builtins.bool = False, unitriangular: builtins.bool = False, *, out: Tensor | Sequence[Tensor] | None = None) -> SolutionAndMatrix:
        """`linalg.solve_triangular` with A or its `transpose`, and a copy of A with the solution's leading dims."""
    def tril(self, diagonal: builtins.int = 0, *, out: Tensor | None = None) -> Tensor:
        """The lower triangle of the last two dims: a copy with zeros above the given diagonal."""
    def tril_(self, diagonal: builtins.int = 0) -> Tensor:
        """`tril` in place."""
    def triu(self, diagonal: builtins.int = 0, *, out: Tensor | None = None) -> Tensor:
        """The upper triangle of the last two dims: a copy with zeros below the given diagonal."""
    def triu_(self, diagonal: builtins.int = 0) -> Tensor:
        """`triu` in place."""
    def true_divide(self, other: Operand, *, out: Tensor | None = None) -> Tensor:
        """input / other, in floats."""
    def true_divide_(self, other: Operand) -> Tensor:
        """`true_divide` in place."""
    def trunc(self, *, out: Tensor | None = None) -> Tensor:
        """x rounded towards 0."""
    def trunc_(self) -> Tensor:
        """`trunc` in place."""
    def type(self, dtype: Any = None, non_blocking: builtins.bool = False) -> Any:
        """This tensor as a dtype, a type such as `FloatTensor`, or its name. With no argument, PyTorch's name for it."""
    def type_as(self, other: Tensor) -> Tensor:
        """This tensor with the dtype and device of `other`."""
    def unbind(self, dim: builtins.int = 0, *, axis: builtins.int = ...) -> tuple[Tensor, ...]:
        """All slices along `dim`."""
    @overload
    def unflatten(self, dim: builtins.int, sizes: Sequence[builtins.int]) -> Tensor:
        """`input` with one dim split into several of the given sizes."""
    @overload
    def unflatten(self, *, axis: builtins.int, sizes: Sequence[builtins.int]) -> Tensor:
        """`input` with one dim split into several of the given sizes."""
    def unfold(self, dimension: builtins.int, size: builtins.int, step: builtins.int) -> Tensor:
        """All windows of `size` along a dim, `step` apart. Each window is a new last dim."""
    def uniform_(self, a: builtins.float = 0.0, /, to: builtins.float = 1.0, *, generator: Generator | None = None) -> Tensor:
        """Fill with numbers that are uniform in [a, to)."""
    def unique(self, sorted: builtins.bool = True, return_inverse: builtins.bool = False, return_counts: builtins.bool = False, dim: builtins.int | None = None, *, axis: builtins.int | None = ...) -> Any:
        """The distinct elements, or slices along `dim`, sorted. It can also return the inverse indices and the counts."""
    def unique_consecutive(self, return_inverse: builtins.bool = False, return_counts: builtins.bool = False, dim: builtins.int | None = None, *, axis: builtins.int | None = ...) -> Any:
        """Like `unique`, but it merges only neighbours that are equal, and keeps their order."""
    def unsafe_chunk(self, chunks: builtins.int, dim: builtins.int = 0, *, axis: builtins.int = ...) -> tuple[Tensor, ...]:
        """Split along `dim` into at most `chunks` views of equal size. The last may be shorter."""
    def unsafe_split(self, split_size: builtins.int | Sequence[builtins.int], dim: builtins.int = 0, *, axis: builtins.int = ...) -> tuple[Tensor, ...]:
        """`numtensor.split`"""
    def unsafe_split_with_sizes(self, split_sizes: Sequence[builtins.int], dim: builtins.int = 0, *, axis: builtins.int = ...) -> tuple[Tensor, ...]:
        """`split` into views of the listed sizes."""
    @overload
    def unsqueeze(self, dim: builtins.int) -> Tensor:
        """A view with a new dim of size 1 at `dim`."""
    @overload
    def unsqueeze(self, *, axis: builtins.int) -> Tensor:
        """A view with a new dim of size 1 at `dim`."""
    @overload
    def unsqueeze_(self, dim: builtins.int) -> Tensor:
        """`unsqueeze` in place."""
    @overload
    def unsqueeze_(self, *, axis: builtins.int) -> Tensor:
        """`unsqueeze` in place."""
    def var(self, dim: Dims = None, unbiased: builtins.bool | None = None, keepdim: builtins.bool = False, *, correction: builtins.float | None = None, out: Tensor | None = None, axis: Dims = ..., keepdims: builtins.bool = ...) -> Tensor:
        """The variance over `dim`: the sum of squared deviations over `count - correction`, by default `count - 1`."""
    def vdot(self, other: Tensor, *, out: Tensor | None = None) -> Tensor:
        """The inner product of two vectors, of which the first is conjugated."""
    def view(self, *sizes: Any, size: Any = None, dtype: Any = None) -> Tensor:
        """Like `reshape`, but it always returns a view, and raises if the strides do not allow one.

        `view(dtype)` reads the same bytes as another dtype, and resizes the last dim to fit. Derivatives flow only between
        a complex dtype and that of its parts.
        """
    def view_as(self, other: Tensor) -> Tensor:
        """`view(other.shape)`"""
    def vsplit(self, indices_or_sections: builtins.int | Sequence[builtins.int]) -> tuple[Tensor, ...]:
        """Views that split dim 0 at the listed indices, or into that many equal parts."""
    @overload
    def where(self) -> tuple[Tensor, ...]:
        """`numtensor.where(condition, self, other)`"""
    @overload
    def where(self, input: Operand, other: Operand) -> Tensor:
        """`numtensor.where(condition, self, other)`"""
    def xlogy(self, other: Operand, *, out: Tensor | None = None) -> Tensor:
        """input * log(other), and 0 where `input` is 0."""
    def xlogy_(self, other: Operand) -> Tensor:
        """`xlogy` in place."""
    def zero_(self) -> Tensor:
        """Overwrite every element with 0."""

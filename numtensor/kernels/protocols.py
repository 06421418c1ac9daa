"""The type of each family of planners, and of a GPU's services. mypy checks both back ends and their callers by these.

Outside `cuda`, import them under `TYPE_CHECKING`: making so many Protocols would slow the start of every program.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Protocol

from numtensor.base.dtypes import dtype
from numtensor.base.layout import Ints, Layout
from numtensor.kernels.backend import Complain, Replay, Run, Steps
from numtensor.kernels.planning.fourier import Transform
from numtensor.kernels.planning.fusion import Formula, Total
from numtensor.kernels.planning.norms import Norm
from numtensor.kernels.planning.padding import Widths
from numtensor.kernels.planning.recurrence import Recurrence
from numtensor.kernels.planning.windows import Divisor, Windows

# The families of every back end.


class Storage(Protocol):
    """Memory that is freed, or goes back to its pool, when the last user is gone."""

    address: int
    version: int  # the time of the last write
    sharing: Any  # false unless another library has had its memory; see `core.sharing`
    level: None


class Memory(Protocol):
    def allocate(self, nbytes: int) -> Storage: ...


class CopyPlanners(Protocol):
    def copy(self, out: Layout, source: Layout | None) -> Run: ...
    def flip(self, out: Layout, source: Layout, dims: Ints) -> Run: ...
    def cat(self, out: Layout, parts: Sequence[Layout], dim: int) -> Run: ...
    def put(self, out: Layout, base: Layout, value: Layout, region: Layout, offset: int) -> Run: ...
    def assemble(self, out: Layout, values: Sequence[Layout], regions: Sequence[tuple[Layout, int]]) -> Run: ...
    def accumulate(self, region: Layout, value: Layout) -> Run: ...


class FourierPlanners(Protocol):
    def transform(self, out: Layout, source: Layout, whole: Transform) -> Run: ...


class FusedPlanners(Protocol):
    def fused(self, formula: Formula, frame: Layout, operands: Sequence[Layout | Total | dtype], cost: int) -> Run: ...


class GeneratePlanners(Protocol):
    def iota(self, out: Layout) -> Run: ...
    def random(self, distribution: str, out: Layout, low: int, high: int) -> Run: ...


class LinalgPlanners(Protocol):
    def linalg(self, name: str, out: Layout, operands: Sequence[Layout], options: tuple[Any, ...]) -> Run: ...


class MatmulPlanners(Protocol):
    def matmul(self, out: Layout, a: Layout, b: Layout, conjugated: tuple[bool, bool]) -> Run: ...


class PadPlanners(Protocol):
    def pad(self, out: Layout, source: Layout, widths: Widths, mode: str) -> Run: ...
    def unpad(self, out: Layout, padded: Layout, widths: Widths, mode: str) -> Run: ...


class PointwisePlanners(Protocol):
    def pointwise(self, name: str, out: Layout, operands: Sequence[Layout | dtype], cost: int = 1) -> Run: ...


class ReducePlanners(Protocol):
    def reduce(self, op: str, out: Layout, source: Layout, dims: Ints) -> Run: ...


class ReplayPlanners(Protocol):
    def sequence(self, steps: Steps) -> Replay: ...


class RowPlanners(Protocol):
    def gather(self, out: Layout, source: Layout, index: Layout, dim: int, complain: Complain) -> Run: ...
    def scatter(
        self, op: str, out: Layout, base: Layout | None, index: Layout, source: Layout, dim: int, complain: Complain
    ) -> Run: ...
    def check_range(self, out: Layout, source: Layout, low: int, high: int, complain: Complain) -> Run: ...
    def require(self, out: Layout, source: Layout, low: int, high: int, complain: Complain) -> Run: ...
    def arg_extreme(self, op: str, out: Layout, source: Layout, dim: int) -> Run: ...
    def scan(self, op: str, out: Layout, source: Layout, dim: int) -> Run: ...
    def recurrence(self, out: Layout, factors: Layout, terms: Layout, dim: int) -> Run: ...
    def argsort(self, out: Layout, source: Layout, dim: int, descending: bool) -> Run: ...
    def search(self, out: Layout, rows: Layout, values: Layout, right: bool) -> Run: ...
    def running_arg_extreme(self, out: Layout, source: Layout, dim: int, largest: bool) -> Run: ...
    def running_log_sum_exp(self, out: Layout, source: Layout, dim: int) -> Run: ...


class TriangularPlanners(Protocol):
    def substitute(self, out: Layout, a: Layout, b: Layout, upper: bool, unit: bool) -> Run: ...


# The optional families.


class AffineNormPlanners(Protocol):
    def normalize(self, tensors: Sequence[Layout], norm: Norm) -> Run: ...
    def channel_sums(self, tensors: Sequence[Layout], norm: Norm) -> Run: ...
    def normalize_backward(self, tensors: Sequence[Layout], norm: Norm) -> Run: ...


class ConvPlanners(Protocol):
    def convolve(
        self, result: int, out: Layout, first: Layout, second: Layout, windows: Windows, groups: int
    ) -> Run: ...


class LabelPlanners(Protocol):
    def pick(
        self, out: Layout, scores: Layout, labels: Layout, dim: int, ignored: int, negates: bool, complain: Complain
    ) -> Run: ...
    def place(
        self, out: Layout, values: Layout, labels: Layout, dim: int, ignored: int, negates: bool, complain: Complain
    ) -> Run: ...


class NormalizationPlanners(Protocol):
    def over_sets(self, name: str, tensors: Sequence[Layout], takes_eps: bool, sets: Ints, centres: bool) -> Run: ...


class PoolPlanners(Protocol):
    def argmax(self, out: Layout, source: Layout, windows: Windows) -> Run: ...
    def take(self, out: Layout, source: Layout, places: Layout, windows: Windows) -> Run: ...
    def take_transposed(self, out: Layout, source: Layout, places: Layout, windows: Windows) -> Run: ...
    def mean(self, out: Layout, source: Layout, windows: Windows, by: Divisor) -> Run: ...
    def mean_transposed(self, out: Layout, source: Layout, windows: Windows, by: Divisor) -> Run: ...


class RecurrencePlanners(Protocol):
    def trace(self, out: Layout, operands: Sequence[Layout], recurrence: Recurrence) -> Run: ...
    def states(self, out: Layout, operands: Sequence[Layout]) -> Run: ...
    def backward(self, out: Layout, operands: Sequence[Layout], recurrence: Recurrence) -> Run: ...


class SoftmaxPlanners(Protocol):
    def softmax(self, out: Layout, source: Layout, logarithmic: bool) -> Run: ...


class SoftmaxAnyDimPlanners(Protocol):
    def softmax(self, out: Layout, source: Layout, logarithmic: bool, later: int) -> Run: ...
    def backward(self, out: Layout, g: Layout, y: Layout, logarithmic: bool, later: int) -> Run: ...


class TopPlanners(Protocol):
    """Parts of an argsort, for less than its price."""

    def top(self, out: Layout, source: Layout, dim: int, descending: bool) -> Run: ...
    def select(self, out: Layout, source: Layout, ranks: Layout, dim: int) -> Run: ...


class UpdatePlanners(Protocol):
    """The CPU's run takes one parameter, and the GPU's all that share a launch."""

    def update(
        self, name: str, options: Sequence[str], param: Layout, used: Sequence[bool], step: Layout | None
    ) -> Run: ...


class WindowArgmaxPlanners(Protocol):
    def window_argmax(self, out: Layout, source: Layout, windows: Windows) -> Run: ...


# The services of a GPU.


class MemoryPool(Protocol):
    reserved: int

    def in_use(self) -> int: ...


class GpuMemory(Memory, Protocol):
    @property
    def tensors(self) -> MemoryPool: ...
    def empty_cache(self) -> None: ...


class GuardedFusedPlanners(FusedPlanners, Protocol):
    def guarded(
        self, formula: Formula, frame: Layout, operands: Sequence[Layout | Total | dtype], cost: int
    ) -> Run: ...


class Gpu(Protocol):
    """What sharing memory with another library needs of the driver, and the GPU's generation."""

    capability: tuple[int, int]

    def device_of(self, address: int) -> int | None: ...
    def finish_stream(self, stream: int) -> None: ...
    def hold_back(self, stream: int) -> None: ...


class Device(Protocol):
    def gpu(self) -> Gpu: ...


class Faults(Protocol):
    """Ways to wait for the GPU. Each raises the error for a bad index that an earlier kernel met."""

    def raise_pending(self) -> None: ...
    def download(self, target: int, source: int, nbytes: int) -> None: ...
    def synchronize(self) -> None: ...


class Recorder(Protocol):
    def needs_host(self) -> None: ...


class TransferPlanners(Protocol):
    def layout_on(self, layout: Layout, device: str) -> Layout: ...
    def transfer(self, out: Layout, source: Layout) -> Run: ...

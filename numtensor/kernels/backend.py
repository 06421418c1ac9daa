"""What a back end provides, as types that mypy checks against both back ends and against their callers.

A *planner* takes layouts and returns a `Run`, which takes the addresses of those tensors and Python numbers. Planners
come in families. Each family is a Protocol here, and a module of the same name in `cpu/` and in `cuda/` implements it.
A `Backend` lists one device's families.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any, Generic, Protocol, TypeVar

from numtensor.base.dtypes import dtype, float32, float64
from numtensor.base.layout import Ints, Layout
from numtensor.kernels.formats import no_kernel
from numtensor.kernels.planning.fusion import Formula, Total
from numtensor.kernels.planning.norms import Norm
from numtensor.kernels.planning.padding import Widths
from numtensor.kernels.planning.windows import Divisor, Windows

Run = Callable[..., Any]
Complain = Callable[[int], Exception]  # makes the error for a bad index
Steps = Sequence[tuple[Run, Sequence[Any]]]  # kernels, each with its arguments
Replay = Callable[[Sequence[int], Sequence[int]], None]
STEP_DTYPES = (float32, float64)  # of an optimiser's count of steps, which `Update` tells apart by their size
Family = TypeVar("Family", covariant=True)


@dataclass(frozen=True, slots=True)
class Capability(Generic[Family]):
    """A family that a back end may lack, or have only for some dtypes. Its ops then take their composite form:

    ```
    if x.dtype in backend_of(x).conv.dtypes:
        ...  # apply the primitive, whose `kernel` calls backend.conv.planners(x.dtype).convolve
    else:
        ...  # multiply the patches
    ```
    """

    _planners: Family | None
    dtypes: Collection[dtype]

    def planners(self, element: dtype) -> Family:
        if self._planners is None or element not in self.dtypes:
            raise no_kernel(element, self.dtypes)
        return self._planners


ABSENT: Capability[Any] = Capability(None, ())


@dataclass(frozen=True, slots=True, kw_only=True)
class Backend:
    """One device's memory and planners."""

    memory: Memory
    copy: Copy
    fused: Fused
    generate: Generate
    linalg: Linalg
    matmul: Matmul
    pad: Pad
    pointwise: Pointwise
    reduce: Reduce
    replay: Sequencing
    rows: Rows
    triangular: Triangular

    affine_norm: Capability[AffineNorm] = ABSENT
    conv: Capability[Conv] = ABSENT
    labels: Capability[Labels] = ABSENT
    normalization: Capability[Normalization] = ABSENT
    pools: Capability[Pools] = ABSENT
    softmax: Capability[Softmax] = ABSENT
    softmax_any_dim: Capability[SoftmaxAnyDim] = ABSENT
    top: Capability[Top] = ABSENT
    update: Capability[Update] = ABSENT
    window_argmax: Capability[WindowArgmax] = ABSENT


@dataclass(frozen=True, slots=True, kw_only=True)
class GpuBackend(Backend):
    """With the services of a device that has memory of its own and runs behind the host."""

    memory: GpuMemory
    fused: GuardedFused
    device: Device
    faults: Faults
    recording: Recording
    transfer: Transfer


# The families of every back end.


class Storage(Protocol):
    """Memory that is freed, or goes back to its pool, when the last user is gone."""

    address: int
    version: int  # the time of the last write
    sharing: Any  # false unless another library has had its memory; see `core.sharing`
    level: None


class Memory(Protocol):
    def allocate(self, nbytes: int) -> Storage: ...


class Copy(Protocol):
    def copy(self, out: Layout, source: Layout | None) -> Run: ...
    def flip(self, out: Layout, source: Layout, dims: Ints) -> Run: ...
    def cat(self, out: Layout, parts: Sequence[Layout], dim: int) -> Run: ...
    def put(self, out: Layout, base: Layout, value: Layout, region: Layout, offset: int) -> Run: ...
    def assemble(self, out: Layout, values: Sequence[Layout], regions: Sequence[tuple[Layout, int]]) -> Run: ...
    def accumulate(self, region: Layout, value: Layout) -> Run: ...


class Fused(Protocol):
    def fused(self, formula: Formula, frame: Layout, operands: Sequence[Layout | Total | dtype], cost: int) -> Run: ...


class Generate(Protocol):
    def iota(self, out: Layout) -> Run: ...
    def random(self, distribution: str, out: Layout, low: int, high: int) -> Run: ...


class Linalg(Protocol):
    def linalg(self, name: str, out: Layout, operands: Sequence[Layout]) -> Run: ...


class Matmul(Protocol):
    def matmul(self, out: Layout, a: Layout, b: Layout) -> Run: ...


class Pad(Protocol):
    def pad(self, out: Layout, source: Layout, widths: Widths, mode: str) -> Run: ...
    def unpad(self, out: Layout, padded: Layout, widths: Widths, mode: str) -> Run: ...


class Pointwise(Protocol):
    def pointwise(self, name: str, out: Layout, operands: Sequence[Layout | dtype], cost: int = 1) -> Run: ...


class Reduce(Protocol):
    def reduce(self, op: str, out: Layout, source: Layout, dims: Ints) -> Run: ...


class Sequencing(Protocol):
    def sequence(self, steps: Steps) -> Replay: ...


class Rows(Protocol):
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


class Triangular(Protocol):
    def substitute(self, out: Layout, a: Layout, b: Layout, upper: bool, unit: bool) -> Run: ...


# The optional families.


class AffineNorm(Protocol):
    def normalize(self, tensors: Sequence[Layout], norm: Norm) -> Run: ...
    def channel_sums(self, tensors: Sequence[Layout], norm: Norm) -> Run: ...
    def normalize_backward(self, tensors: Sequence[Layout], norm: Norm) -> Run: ...


class Conv(Protocol):
    def convolve(
        self, result: int, out: Layout, first: Layout, second: Layout, windows: Windows, groups: int
    ) -> Run: ...


class Labels(Protocol):
    def pick(
        self, out: Layout, scores: Layout, labels: Layout, dim: int, ignored: int, negates: bool, complain: Complain
    ) -> Run: ...
    def place(
        self, out: Layout, values: Layout, labels: Layout, dim: int, ignored: int, negates: bool, complain: Complain
    ) -> Run: ...


class Normalization(Protocol):
    def over_sets(self, name: str, tensors: Sequence[Layout], takes_eps: bool, sets: Ints, centres: bool) -> Run: ...


class Pools(Protocol):
    def argmax(self, out: Layout, source: Layout, windows: Windows) -> Run: ...
    def take(self, out: Layout, source: Layout, places: Layout, windows: Windows) -> Run: ...
    def take_transposed(self, out: Layout, source: Layout, places: Layout, windows: Windows) -> Run: ...
    def mean(self, out: Layout, source: Layout, windows: Windows, by: Divisor) -> Run: ...
    def mean_transposed(self, out: Layout, source: Layout, windows: Windows, by: Divisor) -> Run: ...


class Softmax(Protocol):
    def softmax(self, out: Layout, source: Layout, logarithmic: bool) -> Run: ...


class SoftmaxAnyDim(Protocol):
    def softmax(self, out: Layout, source: Layout, logarithmic: bool, later: int) -> Run: ...
    def backward(self, out: Layout, g: Layout, y: Layout, logarithmic: bool, later: int) -> Run: ...


class Top(Protocol):
    def top(self, out: Layout, source: Layout, dim: int, descending: bool) -> Run: ...


class Update(Protocol):
    """The CPU's run takes one parameter, and the GPU's all that share a launch."""

    def update(
        self, name: str, options: Sequence[str], param: Layout, used: Sequence[bool], step: Layout | None
    ) -> Run: ...


class WindowArgmax(Protocol):
    def window_argmax(self, out: Layout, source: Layout, windows: Windows) -> Run: ...


# The services of a GPU.


class MemoryPool(Protocol):
    reserved: int

    def in_use(self) -> int: ...


class GpuMemory(Memory, Protocol):
    @property
    def tensors(self) -> MemoryPool: ...
    def empty_cache(self) -> None: ...


class GuardedFused(Fused, Protocol):
    def guarded(
        self, formula: Formula, frame: Layout, operands: Sequence[Layout | Total | dtype], cost: int
    ) -> Run: ...


class Gpu(Protocol):
    """What sharing memory with another library needs of the driver."""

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


class Recording(Protocol):
    def needs_host(self) -> None: ...


class Transfer(Protocol):
    def layout_on(self, layout: Layout, device: str) -> Layout: ...
    def transfer(self, out: Layout, source: Layout) -> Run: ...

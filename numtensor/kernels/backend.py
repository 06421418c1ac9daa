"""What a back end provides.

A *planner* takes layouts and returns a `Run`, which takes the addresses of those tensors and Python numbers. Planners
come in families. Each family has its type in `protocols`, and a module in `cpu/` and in `cuda/` implements it.
A `Backend` lists one device's families.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, TypeVar

from numtensor.base.dtypes import dtype, float32, float64
from numtensor.kernels.formats import no_kernel

if TYPE_CHECKING:
    from numtensor.kernels import protocols

Run = Callable[..., Any]
Complain = Callable[[int], Exception]  # makes the error for a bad index
Steps = Sequence[tuple[Run, Sequence[Any]]]  # kernels, each with its arguments
Replay = Callable[[Sequence[int], Sequence[int]], None]
STEP_DTYPES = (float32, float64)  # of an optimiser's count of steps, which `UpdatePlanners` tells apart by their size
Family = TypeVar("Family", covariant=True)


@dataclass(frozen=True, eq=False, repr=False)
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


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Backend:
    """One device's memory and planners."""

    memory: protocols.Memory
    copy: protocols.CopyPlanners
    fourier: protocols.FourierPlanners
    fused: protocols.FusedPlanners
    generate: protocols.GeneratePlanners
    linalg: protocols.LinalgPlanners
    matmul: protocols.MatmulPlanners
    pad: protocols.PadPlanners
    pointwise: protocols.PointwisePlanners
    reduce: protocols.ReducePlanners
    replay: protocols.ReplayPlanners
    rows: protocols.RowPlanners
    triangular: protocols.TriangularPlanners

    affine_norm: Capability[protocols.AffineNormPlanners] = ABSENT
    alignment: Capability[protocols.AlignmentPlanners] = ABSENT
    biased_conv: Capability[protocols.BiasedConvPlanners] = ABSENT
    attention: Capability[protocols.AttentionPlanners] = ABSENT
    class_losses: Capability[protocols.ClassLossPlanners] = ABSENT
    conv: Capability[protocols.ConvPlanners] = ABSENT
    distances: Capability[protocols.DistancePlanners] = ABSENT
    labels: Capability[protocols.LabelPlanners] = ABSENT
    max_pools: Capability[protocols.MaxPoolPlanners] = ABSENT
    mean_pools: Capability[protocols.MeanPoolPlanners] = ABSENT
    normalization: Capability[protocols.NormalizationPlanners] = ABSENT
    places: Capability[protocols.PlacesPlanners] = ABSENT
    products: Capability[protocols.ProductPlanners] = ABSENT
    recurrence: Capability[protocols.RecurrencePlanners] = ABSENT
    resampling: Capability[protocols.ResamplingPlanners] = ABSENT
    sampling: Capability[protocols.SamplingPlanners] = ABSENT
    shuffles: Capability[protocols.ShufflePlanners] = ABSENT
    softmax: Capability[protocols.SoftmaxPlanners] = ABSENT
    spreads: Capability[protocols.SpreadPlanners] = ABSENT
    top: Capability[protocols.TopPlanners] = ABSENT
    update: Capability[protocols.UpdatePlanners] = ABSENT
    whole_norm: Capability[protocols.WholeNormPlanners] = ABSENT
    whole_pools: Capability[protocols.WholePoolPlanners] = ABSENT


class GpuProperties(NamedTuple):
    """What a GPU is. The fields have PyTorch's names."""

    name: str
    major: int
    minor: int
    total_memory: int
    multi_processor_count: int


class Usage(NamedTuple):
    """Bytes of a GPU's memory: those in use, those that a pool has from the driver, and the peak of each."""

    allocated: int
    most_allocated: int
    reserved: int
    most_reserved: int


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class GpuBackend(Backend):
    """With the services of a device that has memory of its own and runs behind the host."""

    memory: protocols.GpuMemory
    fused: protocols.GuardedFusedPlanners
    device: protocols.Device
    faults: protocols.Faults
    recording: protocols.Recorder
    transfer: protocols.TransferPlanners

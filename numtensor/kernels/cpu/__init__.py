"""The CPU back end. Its planners make programs of the kernels in `native`."""

from typing import TYPE_CHECKING

from numtensor.base import dtypes
from numtensor.base.first_use import LazyModule
from numtensor.kernels.backend import Backend, Capability
from numtensor.kernels.cpu.runtime import memory
from numtensor.kernels.formats import COMPUTED, FLOATS, HALVES


class _Planners:
    """The families of planners, each of which is imported when it is first asked for a plan."""

    if TYPE_CHECKING:
        from numtensor.kernels.cpu import (
            alignment,
            attention,
            class_losses,
            conv,
            copy,
            distances,
            fourier,
            fused,
            generate,
            labels,
            linalg,
            matmul,
            normalization,
            pad,
            places,
            pointwise,
            pooling,
            products,
            recurrence,
            reduce,
            replay,
            resampling,
            rows,
            sampling,
            softmax,
            spreads,
            triangular,
            update,
        )
    else:

        def __getattr__(self, name: str) -> LazyModule:
            return LazyModule(f"{__name__}.{name}")


_planners = _Planners()
BACKEND = Backend(
    memory=memory,
    copy=_planners.copy,
    fourier=_planners.fourier,
    fused=_planners.fused,
    generate=_planners.generate,
    linalg=_planners.linalg,
    matmul=_planners.matmul,
    pad=_planners.pad,
    pointwise=_planners.pointwise,
    reduce=_planners.reduce,
    replay=_planners.replay,
    rows=_planners.rows,
    triangular=_planners.triangular,
    biased_conv=Capability(_planners.conv, FLOATS),
    attention=Capability(_planners.attention, FLOATS),
    affine_norm=Capability(_planners.normalization, FLOATS),
    class_losses=Capability(_planners.class_losses, FLOATS),
    alignment=Capability(_planners.alignment, FLOATS),
    conv=Capability(_planners.conv, FLOATS + HALVES),
    distances=Capability(_planners.distances, FLOATS),
    labels=Capability(_planners.labels, FLOATS),
    max_pools=Capability(_planners.pooling, FLOATS),
    normalization=Capability(_planners.normalization, FLOATS),
    places=Capability(_planners.places, (dtypes.bool,)),
    products=Capability(_planners.products, FLOATS),
    recurrence=Capability(_planners.recurrence, FLOATS),
    resampling=Capability(_planners.resampling, FLOATS),
    sampling=Capability(_planners.sampling, FLOATS),
    shuffles=Capability(_planners.rows, (dtypes.float64,)),
    softmax=Capability(_planners.softmax, FLOATS),
    spreads=Capability(_planners.spreads, FLOATS),
    top=Capability(_planners.rows, COMPUTED),
    update=Capability(_planners.update, FLOATS),
    whole_norm=Capability(_planners.normalization, FLOATS),
    whole_pools=Capability(_planners.pooling, FLOATS),
)

"""cuFFT's C functions as its manual defines them, for `stand_in.StandIn`. It replaces `cufft._call`."""

import itertools
from types import SimpleNamespace

from numtensor.base import dtypes
from numtensor.kernels.cuda.runtime import cufft, simulator
from tests.support.cuda.stand_in import Product

TYPES = {0x2A: "R2C", 0x2C: "C2R", 0x29: "C2C", 0x6A: "D2Z", 0x6C: "Z2D", 0x69: "Z2Z"}
KINDS = {"R2C": "rfft", "D2Z": "rfft", "C2R": "irfft", "Z2D": "irfft", -1: "fft", 1: "ifft"}
WORK_BYTES = 24


class Cufft:
    def __init__(self):
        self.plans = {}
        self._handles = itertools.count(1)

    def __call__(self, driver, name, handle, *args):
        if name == "cufftCreate":
            handle._obj.value = next(self._handles)
            self.plans[handle._obj.value] = SimpleNamespace(allocates=True, type_name=None)
        elif name == "cufftDestroy":
            del self.plans[handle.value]
        elif name.startswith("cufftExec"):
            assert self.plans[handle.value].type_name == name.removeprefix("cufftExec")
            self._execute(driver, handle.value, *(each.value for each in args))
        else:
            getattr(self, name)(self.plans[handle.value], *args)

    def cufftSetAutoAllocation(self, plan, allocates):
        assert plan.type_name is None
        plan.allocates = allocates.value

    def cufftMakePlanMany64(
        self, plan, rank, lengths, inembed, istride, idist, onembed, ostride, odist, code, number, work_bytes
    ):
        assert (rank.value, inembed, onembed, plan.allocates) == (len(lengths), None, None, False)
        plan.type_name, plan.lengths, plan.number = TYPES[code.value], tuple(lengths), number.value
        work_bytes._obj.value = WORK_BYTES

    def cufftSetStream(self, plan, stream):
        plan.stream = stream.value

    def cufftSetWorkArea(self, plan, work):
        plan.work = work.value

    def _execute(self, driver, handle, source, target, sign=None):
        plan = self.plans[handle]
        spectrum = dtypes.complex64 if "C" in plan.type_name else dtypes.complex128
        batch = cufft.Batch(KINDS[sign or plan.type_name], plan.lengths, plan.number, spectrum)
        work = plan.work

        def run(*_):
            assert handle in self.plans, "a graph outlived its plan"
            simulator.span(work, WORK_BYTES)[:] = 0xFF
            cufft._simulate(batch, target, source)

        is_captured = driver.api.captured is not None
        assert plan.stream == (driver.capture_stream if is_captured else None)
        if is_captured:
            driver.api.captured.append(Product(run, (0,) * 9))
        else:
            run()

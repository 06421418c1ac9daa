"""The whole models and the sweep of ops, for asv. Each row compiles only its own kernels, so a sample is cheap."""

from . import memory, models, race, sweep

WORKLOADS = models.build() | sweep.build()


def rows_of(group):
    return ([name.partition("/")[2] for name in WORKLOADS if name.startswith(f"{group}/")],)


class _Timed:
    param_names = ("workload",)
    timeout = 600

    def setup(self, name):
        self.call, _ = race.prepare("numtensor", WORKLOADS[f"{self.group}/{name}"], "float32")
        for _ in range(memory.STEPS):
            self.call()

    def track_time(self, name):
        return race.best_seconds(self.call)

    track_time.unit = "seconds"


class Models(_Timed):
    """A step of training or inference of each model."""

    group = "models"
    params = rows_of(group)

    def track_peak_memory(self, name):
        return memory.peak_bytes(f"{self.group}/{name}", "numtensor")

    track_peak_memory.unit = "bytes"


class CompiledModels(Models):
    """The same steps under `numtensor.compile`."""

    group = "models_jit"


class Sweep(_Timed):
    """Single ops and layers, forward and backward."""

    group = "sweep"
    params = rows_of(group)

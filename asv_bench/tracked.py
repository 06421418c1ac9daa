"""Time and peak memory of each workload of the race, for asv to follow from commit to commit."""

import numtensor

from . import race, workloads

WORKLOADS = workloads.build({})


def names_in(group):
    return [name.partition("/")[2] for name in WORKLOADS if name.startswith(f"{group}/")]


def commit_can_run(workload):
    """asv also measures old commits, from before these features."""
    if workload.compiled:
        return hasattr(numtensor, "compile")
    convolves = workload.step in (workloads.conv_and_backward, workloads.gradient_penalty)
    return not convolves or hasattr(numtensor.nn.functional, "conv2d")


def setup_cache():
    """Compiles in a process of its own, or the compiler's memory would count as a workload's."""
    for workload in filter(commit_can_run, WORKLOADS.values()):
        race.prepare("numtensor", workload, "float32")[0]()


setup_cache.timeout = 600


class _Timed:
    param_names = ("workload",)

    def setup(self, name):
        workload = WORKLOADS[f"{type(self).__name__.lower()}/{name}"]
        if not commit_can_run(workload):
            raise NotImplementedError  # asv's way to skip
        self.call, _ = race.prepare("numtensor", workload, "float32")
        self.call()  # loads the kernels and plans the ops

    # Not a `time_` benchmark: asv would time single calls straight after `setup`, which triples a short one.
    def track_time(self, name):
        return min(race.best_seconds(self.call) for _ in range(3))

    track_time.unit = "seconds"


class _TimedAndWeighed(_Timed):
    def peakmem_call(self, name):
        self.call()


class Overhead(_Timed):
    """Tensors so small that only the cost of an op counts."""

    params = (names_in("overhead"),)


class Seeds(_TimedAndWeighed):
    """pad, cat and sum, and their backward."""

    params = (names_in("seeds"),)


class Kernels(_TimedAndWeighed):
    """Pointwise functions, copies, softmax, matmul and convolution."""

    params = (names_in("kernels"),)


class Steps(_TimedAndWeighed):
    """Whole training steps with higher derivatives or vmap."""

    params = (names_in("steps"),)


class Compiled(_TimedAndWeighed):
    """The same steps under `numtensor.compile`."""

    params = (names_in("compiled"),)

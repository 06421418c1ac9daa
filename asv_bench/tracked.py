"""Time and peak memory of each workload of the race, for asv to follow from commit to commit."""

import statistics

import numtensor

from . import race, workloads

WORKLOADS = workloads.build({})
KERNELS = [name for name in WORKLOADS if name.startswith(("seeds/", "kernels/"))]


def names_in(group):
    return [name.partition("/")[2] for name in WORKLOADS if name.startswith(f"{group}/")]


def commit_can_run(workload):
    """asv also measures old commits, from before these features."""
    if any(workload is WORKLOADS[f"scientific/{name}"] for name in names_in("scientific")):
        return hasattr(numtensor, "fft") and hasattr(numtensor.linalg, "svd")
    if any(workload is WORKLOADS[f"layers/{name}"] for name in names_in("layers")):
        return hasattr(numtensor.nn, "LSTM")
    if workload.ours:
        return all(hasattr(numtensor.func, name) for name in ("laplacian", "sparse_jacobian"))
    if workload.compiled:
        return hasattr(numtensor, "compile")
    convolves = workload.step in (workloads.conv_and_backward, workloads.gradient_penalty)
    return not convolves or hasattr(numtensor.nn.functional, "conv2d")


def compile_kernels(chosen):
    for workload in filter(commit_can_run, chosen):
        race.prepare("numtensor", workload, "float32")[0]()


def setup_cache():
    """Compiles in a process of its own, or the compiler's memory would count as a workload's."""
    compile_kernels(workload for name, workload in WORKLOADS.items() if not name.startswith("operators_jit/"))


setup_cache.timeout = 600


class _Timed:
    param_names = ("workload",)
    group = None  # unless it is named as the class is

    def setup(self, name):
        workload = WORKLOADS[f"{self.group or type(self).__name__.lower()}/{name}"]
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


class Scientific(_TimedAndWeighed):
    """Fourier transforms, complex numbers, decompositions, bfloat16, and a neural operator's training step."""

    params = (names_in("scientific"),)


class Layers(_TimedAndWeighed):
    """The training steps of recurrent layers."""

    params = (names_in("layers"),)


class Operators(_TimedAndWeighed):
    """Training steps with Laplacians and high derivatives, and a sparse Jacobian."""

    params = (names_in("operators"),)


class CompiledOperators(_TimedAndWeighed):
    """The same under `numtensor.compile`. Their many fused kernels are built only if these rows are asked for."""

    group = "operators_jit"
    params = (names_in(group),)

    def setup_cache(self):
        compile_kernels(WORKLOADS[f"{self.group}/{name}"] for name in names_in(self.group))

    setup_cache.timeout = 600


class OtherShapes:
    """The geometric mean of the times of Seeds and Kernels at other sizes and in float64."""

    params = ([*workloads.OTHER_SIZES, "float64"],)
    param_names = ("variant",)
    timeout = 600

    def track_time(self, variant):
        resized = workloads.build(workloads.OTHER_SIZES.get(variant, {}))
        chosen = map(resized.get, KERNELS)
        dtype = "float64" if variant == "float64" else "float32"
        return statistics.geometric_mean(race.best_seconds(race.prepare("numtensor", w, dtype)[0]) for w in chosen)

    track_time.unit = "seconds"

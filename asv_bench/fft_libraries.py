"""Time the maintained FFT libraries on one thread, beside numtensor, which runs rocket-fft's transforms.

    python -m asv_bench.fft_libraries

Needs the `peers` extra, and `pip install ducc0` for that column. The libraries take turns in one process, and a figure
is the least CPU time of one call, in microseconds. Each call allocates its result.
"""

import functools
import importlib.util
import time

import numba
import numpy as np
import rocket_fft  # noqa: F401 (it teaches Numba the functions of scipy.fft)
import scipy.fft
import torch

import numtensor

ROUNDS, CALLS = 15, 3
CASES = [  # the input's dtype and shape, and the dims of the transform
    ("float32", (512, 128), (1,)),
    ("float32", (32, 128, 128), (1, 2)),
    ("float32", (32, 120, 120), (1, 2)),
    ("float32", (1024, 1024), (0, 1)),
    ("float64", (64, 64, 64), (0, 1, 2)),
    ("complex64", (256, 1024), (1,)),
    ("complex64", (64, 1009), (1,)),
    ("complex128", (1 << 18,), (0,)),
]


@numba.njit
def rocket_rfftn(x, axes):
    return scipy.fft.rfftn(x, axes=axes)


@numba.njit
def rocket_fftn(x, axes):
    return scipy.fft.fftn(x, axes=axes)


def calls(x, dims):
    """Each library's forward transform, which for a real input is the real one."""
    is_real = np.isrealobj(x)
    name = "rfftn" if is_real else "fftn"
    found = {
        "NumPy": functools.partial(getattr(np.fft, name), x, axes=dims),
        "SciPy": functools.partial(getattr(scipy.fft, name), x, axes=dims),
    }
    if importlib.util.find_spec("ducc0"):
        ducc = importlib.import_module("ducc0").fft
        found["ducc0"] = functools.partial(ducc.r2c if is_real else ducc.c2c, x, axes=dims)
    found["rocket-fft"] = functools.partial(rocket_rfftn if is_real else rocket_fftn, x, np.array(dims))
    for label, T in ("numtensor", numtensor), ("PyTorch", torch):
        found[label] = functools.partial(getattr(T.fft, name), T.tensor(x), dim=dims)
    return found


def least_seconds(contenders):
    best = dict.fromkeys(contenders, float("inf"))
    for _ in range(ROUNDS):
        for label, call in contenders.items():
            for _ in range(CALLS):
                start = time.thread_time()
                call()
                best[label] = min(best[label], time.thread_time() - start)
    return best


def main():
    torch.set_num_threads(1)
    numtensor.set_num_threads(1)
    rng = np.random.default_rng(0)
    for row, (dtype, shape, dims) in enumerate(CASES):
        real, imaginary = rng.standard_normal((2, *shape))
        contenders = calls((real + 1j * imaginary if "complex" in dtype else real).astype(dtype), dims)
        wanted = contenders["NumPy"]()
        for label, call in contenders.items():
            if not np.linalg.norm(np.asarray(call()) - wanted) < 1e-5 * np.linalg.norm(wanted):
                raise SystemExit(f"{label} disagrees with NumPy on {dtype} {shape}")
        if row == 0:
            print(" " * 32, *(f"{label:>10}" for label in contenders))
        times = least_seconds(contenders).values()
        print(f"{f'{len(dims)}-d, {dtype} {shape}':32}", *(f"{1e6 * each:10.0f}" for each in times), flush=True)


if __name__ == "__main__":
    main()

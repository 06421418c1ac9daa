"""Time kernels and whole training steps on a GPU, beside PyTorch.

python -m tests.cuda.benchmark [--mib 256] [--only kernels attention steps]

Results are compared first. A time is the median over rounds of calls in a row, by the wall clock, so it includes
whatever of Python's cost the GPU cannot hide.
"""

from __future__ import annotations

import argparse
import importlib
import math
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from functools import partial
from typing import Any
from unittest import mock

import numtensor
from tests.support.cuda import timed_steps

MODES = ("constant", "reflect", "replicate", "circular")
ROUNDS, CALLS = 7, 20
SHARE_OF_COPY, AGAINST_PYTORCH, BACKWARD_AGAINST_PYTORCH = 0.8, 1.0, 1.5
# A step, whether it is compiled, and the target for its speed-up over PyTorch's default settings.
STEPS = [
    (timed_steps.physics_informed, False, None),
    (timed_steps.physics_informed, True, 3),
    (timed_steps.gradient_penalty, False, None),
    (timed_steps.gradient_penalty, True, 3),
    (timed_steps.resnet18, False, 0.8),
]
COMPARED_STEPS = 3  # the later losses depend on the gradients and on Adam
ATTENTION = [((8, 12, 1024, 64), True), ((16, 12, 512, 64), False)]  # a shape, and whether it is causal
Call = Callable[[], Any]


def kernel_inputs(mib: int) -> list[Any]:
    """Whole numbers, so that every order of summing gives the same result."""
    return [numtensor.randint(-4, 5, (mib // 16, 64, n, n), device="cuda").float() for n in (256, 260)]


def kernel_calls(lib: Any, images: Any, slope: Any) -> Iterator[tuple[str, Call]]:
    """Each reads all of `images`, [N, 64, 256, 256], or of `slope`, which has the shape of their padded form."""
    pad, leaf = lib.nn.functional.pad, images.detach().requires_grad_()
    for mode in MODES:
        yield f"pad, {mode}", partial(pad, images, (2, 2, 2, 2), mode)
    for mode in MODES:
        padded = pad(leaf, (2, 2, 2, 2), mode)
        yield f"pad backward, {mode}", lambda y=padded: lib.autograd.grad(y, leaf, slope, retain_graph=True)[0]
    for count, dim in (2, 0), (4, 1), (2, 3), (64, 1):
        parts = [part.contiguous() for part in images.chunk(count, dim)]
        yield f"cat, {len(parts)} parts along dim {dim}", partial(lib.cat, parts, dim)
    yield "sum, all", images.sum
    yield "sum, inner (rows of 4096)", partial(images.view(-1, 4096).sum, 1)
    yield "sum, outer (4096 columns)", partial(images.view(-1, 4096).sum, 0)
    yield "sum, short rows (of 4)", partial(images.view(-1, 4).sum, 1)
    yield "sum, each channel", partial(images.sum, (0, 2, 3))
    yield "relu", images.relu
    yield "add a bias to each channel", partial(images.add, slope[0, :, :1, :1].contiguous())


def seconds(call: Call, calls: int = CALLS) -> float:
    times = []
    for _ in range(1 + ROUNDS):
        numtensor.cuda.synchronize()  # the libraries share a context, so this waits for both
        started = time.perf_counter()
        for _ in range(calls):
            call()
        numtensor.cuda.synchronize()
        times.append((time.perf_counter() - started) / calls)
    return statistics.median(times[1:])


def print_row(*cells: str) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


def print_header(*titles: str) -> None:
    print()
    print_row(*titles)
    print_row(*["---"] * len(titles))


def time_kernels(torch: Any, mib: int) -> int:
    """Gives the number of wrong results."""
    images, slope = kernel_inputs(mib)
    theirs, wrong = (torch.from_dlpack(images), torch.from_dlpack(slope)), 0
    copy = 2 * (mib << 20) / seconds(partial(torch.empty_like(theirs[0]).copy_, theirs[0]))
    print(f"A copy of {mib} MiB moves {copy / 1e9:.0f} GB/s, counting what it reads and what it writes.")
    small, their_small = images[0, 0, 0], theirs[0][0, 0, 0]
    own, other = seconds(lambda: small + small, 1000), seconds(lambda: their_small + their_small, 1000)
    print(f"Adding 256 numbers takes {own * 1e6:.1f} µs with its launch, and {other * 1e6:.1f} µs in PyTorch.")
    print_header("op", "numtensor, µs", "PyTorch, µs", "speed-up", "of the copy's bandwidth", "targets")
    for (name, ours), (_, peer) in zip(
        kernel_calls(numtensor, images, slope), kernel_calls(torch, *theirs), strict=True
    ):
        result = ours()
        if not torch.equal(torch.from_dlpack(result), peer()):
            print_row(name, "", "", "", "", "WRONG RESULT")
            wrong += 1
            continue
        # The backward of a constant pad has no need to read the border.
        read = slope if "backward" in name and "constant" not in name else images
        own, other = seconds(ours), seconds(peer)
        share = 4 * (read.numel() + result.numel()) / own / copy
        target = BACKWARD_AGAINST_PYTORCH if "backward" in name else AGAINST_PYTORCH
        verdict = "met" if share >= SHARE_OF_COPY and other / own >= target else "missed"
        print_row(name, f"{own * 1e6:.0f}", f"{other * 1e6:.0f}", f"{other / own:.2f}", f"{share:.0%}", verdict)
    return wrong


def attention_inputs(shape: tuple[int, ...]) -> list[Any]:
    """The query, the key, the value and the gradient of the result."""
    return [numtensor.randn(shape, device="cuda") for _ in range(4)]


def attention_call(lib: Any, tensors: list[Any], is_causal: bool) -> Call:
    inputs, slope = [each.detach().requires_grad_() for each in tensors[:3]], tensors[3]

    def call() -> list[Any]:
        result = lib.nn.functional.scaled_dot_product_attention(*inputs, is_causal=is_causal)
        return [result.detach(), *lib.autograd.grad(result, inputs, slope)]

    return call


def time_attention(torch: Any) -> int:
    """Also in the composite form, against which the rule that chooses the fused kernels can be checked."""
    print_header("attention, forward and backward", "numtensor, ms", "unfused, ms", "PyTorch, ms", "speed-up")
    wrong = 0
    for shape, is_causal in ATTENTION:
        name = " x ".join(map(str, shape)) + ", causal" * is_causal
        tensors = attention_inputs(shape)
        ours = attention_call(numtensor, tensors, is_causal)
        peer = attention_call(torch, [torch.from_dlpack(each) for each in tensors], is_causal)
        if not all(torch.allclose(torch.from_dlpack(a), b, rtol=1e-4, atol=1e-4) for a, b in zip(ours(), peer())):
            print_row(name, "", "", "", "WRONG RESULT")
            wrong += 1
            continue
        own, other = seconds(ours, 5), seconds(peer, 5)
        with unfused_attention():
            unfused = seconds(ours, 5)
        print_row(name, *(f"{figure:.2f}" for figure in (own * 1e3, unfused * 1e3, other * 1e3, other / own)))
    return wrong


def unfused_attention() -> AbstractContextManager[Any]:
    return mock.patch("numtensor.kernels.cuda.attention.is_worthwhile", lambda *_: False)


def own_step(build: Callable[..., Any], compiled: bool, weights: Any = None) -> Call:
    step, _ = timed_steps.training_step(numtensor, build, weights)
    return numtensor.compile(step, fullgraph=True) if compiled else step


def time_steps(torch: Any) -> int:
    """PyTorch runs eagerly, since its compiler refuses a double backward. By default it convolves in TF32."""
    print_header("step", "numtensor, ms", "PyTorch, ms", "speed-up", "PyTorch without TF32, ms", "speed-up", "target")
    wrong = 0
    for build, compiled, target in STEPS:
        name = build.__name__.replace("_", " ") + ", compiled" * compiled
        torch.manual_seed(0)
        peer, model = timed_steps.training_step(torch, build)
        ours = own_step(build, compiled, model.state_dict())
        torch.backends.cudnn.allow_tf32 = False
        losses = [(ours().item(), peer().item()) for _ in range(COMPARED_STEPS)]
        agrees = all(math.isclose(*pair, rel_tol=1e-3) for pair in losses)
        wrong += not agrees
        own, exact = seconds(ours, 10), seconds(peer, 10)
        torch.backends.cudnn.allow_tf32 = True
        usual = seconds(peer, 10)
        verdict = "" if target is None else f"{target}x, {'met' if usual / own >= target else 'missed'}"
        figures = own * 1e3, usual * 1e3, usual / own, exact * 1e3, exact / own
        print_row(name, *(f"{figure:.2f}" for figure in figures), verdict if agrees else f"WRONG LOSSES: {losses}")
    return wrong


def run_each_once() -> None:
    """All of numtensor's side, to find which kernels it needs."""
    for _, call in kernel_calls(numtensor, *kernel_inputs(16)):
        call()
    for shape, is_causal in ATTENTION:
        call = attention_call(numtensor, attention_inputs(shape), is_causal)
        call()
        with unfused_attention():
            call()
    for build, compiled, _ in STEPS:
        step = own_step(build, compiled)
        for _ in range(COMPARED_STEPS):
            step()


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--mib", type=int, default=256, help="the size of the kernels' input, a multiple of 16")
    parts = ["kernels", "attention", "steps"]
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    options = parser.parse_args(arguments)
    if options.mib <= 0 or options.mib % 16:
        parser.error("--mib must be a positive multiple of 16")
    torch = importlib.import_module("torch")
    if not torch.cuda.is_available():
        sys.exit("the benchmark needs a real GPU and a CUDA build of PyTorch")
    print(f"{torch.cuda.get_device_name(0)}, PyTorch {torch.__version__}, float32")
    wrong = time_kernels(torch, options.mib) if "kernels" in options.only else 0
    wrong += time_attention(torch) if "attention" in options.only else 0
    wrong += time_steps(torch) if "steps" in options.only else 0
    return 1 if wrong else 0


if __name__ == "__main__":
    sys.exit(main())

"""Small programs that between them use the common kernels, for `python -m numtensor warmup`."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable
from functools import partial

import numtensor as torch
from numtensor import Tensor, nn
from numtensor.cli.info import describe_cache
from numtensor.nn import functional as F

BAR_WIDTH = 30
SHAPES = ((2, 3, 4, 5), (8, 16, 32, 32))  # large tensors have kernels of their own


def _differentiate(*functions: Callable[[Tensor], Tensor]) -> None:
    for shape in SHAPES:
        x = torch.rand(shape).requires_grad_()
        for function in functions:
            (function(x) * 2).sum().backward()


def _train(model: nn.Module, x: Tensor, optimizer_type: Callable[..., torch.optim.Optimizer]) -> None:
    optimizer = optimizer_type(model.parameters(), lr=0.01)
    for _ in range(2):
        optimizer.zero_grad()
        logits, labels = model(x), torch.randint(10, (len(x),))
        F.cross_entropy(logits, labels).backward()
        optimizer.step()
    (logits.argmax(1) == labels[torch.randperm(len(x))]).float().mean()


def _shapes() -> None:
    _differentiate(
        *(lambda x, mode=mode: F.pad(x, (1, 1, 1, 1), mode) for mode in ("constant", "reflect", "replicate")),
        lambda x: torch.cat([x, x], 1)[:, 1:].mT.contiguous(),
    )


def _arithmetic() -> None:
    _differentiate(lambda x: (x + x[:1, :, :1, :1]) * x - x / (x + 1), lambda x: torch.where(x > 0.5, -x, x**2).abs())
    _differentiate(lambda x: x.clamp(0.2, 0.8))


def _functions() -> None:
    _differentiate(torch.exp, torch.log, torch.sqrt, torch.tanh, torch.sigmoid, torch.sin, F.relu, F.silu, F.gelu)


def _reductions() -> None:
    _differentiate(lambda x: x.sum(0).mean(), lambda x: x.sum(-1), lambda x: x.amax(-1), lambda x: x.var((0, 2, 3)))
    _differentiate(lambda x: F.mse_loss(x, torch.rand_like(x)))


def _indexing() -> None:
    _differentiate(lambda x: x[torch.randperm(len(x))], lambda x: x[x > 0.5], lambda x: x.max(1).values)
    _differentiate(lambda x: x.max(-1).values, lambda x: x.topk(1).values)


def _linear() -> None:
    for width in (16, 32, 48, 128):
        model = nn.Sequential(nn.Linear(width, width), nn.LayerNorm(width), nn.Dropout(), nn.Linear(width, 10))
        _train(model, torch.randn(64, width), torch.optim.Adam)
    _differentiate(lambda x: x.flatten(1) @ x[0].flatten())


def _convolution() -> None:
    stem = nn.Conv2d(3, 16, 3, padding=1), nn.BatchNorm2d(16), nn.ReLU(), nn.MaxPool2d(2)
    head = nn.Conv2d(16, 32, 3, stride=2), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(32, 10)
    _train(nn.Sequential(*stem, *head), torch.randn(16, 3, 32, 32), partial(torch.optim.SGD, momentum=0.9))
    _differentiate(lambda x: F.avg_pool2d(x, 2), lambda x: F.interpolate(x, scale_factor=2))
    wide = nn.Conv2d(64, 64, 3, padding=1), nn.Conv2d(64, 128, 1)  # the first takes Winograd's method
    model = nn.Sequential(*wide, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(128, 10))
    _train(model, torch.randn(16, 64, 32, 32).requires_grad_(), torch.optim.SGD)


def _attention() -> None:
    tokens = torch.randint(100, (8, 128))  # with fewer, attention would take its composite form
    encoder = nn.Embedding(100, 64), nn.TransformerEncoderLayer(64, 4, 128, batch_first=True)
    _train(nn.Sequential(*encoder, nn.Flatten(), nn.Linear(128 * 64, 10)), tokens, torch.optim.AdamW)
    _differentiate(lambda x: x.softmax(-1))


GROUPS = {
    group.__name__.strip("_"): group
    for group in (_shapes, _arithmetic, _functions, _reductions, _indexing, _linear, _convolution, _attention)
}


def warm_up(names: list[str], dtype: str) -> None:
    start = time.perf_counter()
    torch.set_default_dtype(getattr(torch, dtype))
    for done, name in enumerate([*names, "done"]):
        bar = f"[{'#' * (BAR_WIDTH * done // len(names)):{BAR_WIDTH}}] {done}/{len(names)} {name:12}"
        print(bar, end="\r" if sys.stderr.isatty() and done < len(names) else "\n", file=sys.stderr, flush=True)
        if done < len(names):
            GROUPS[name]()
    print(f"{time.perf_counter() - start:.0f} s; the kernel cache is {describe_cache()}")

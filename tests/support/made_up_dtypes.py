"""Rows for the table of dtypes that no kernel knows, and ops that must refuse them."""

import pytest

import numtensor as torch
import numtensor.nn.functional as F
from numtensor.base import dtypes
from numtensor.base.dtypes import Kind, Names, Row
from numtensor.base.layout import contiguous
from numtensor.core.tensor import allocate


def _row(name, storage):
    return Row(name, Kind.FLOAT, storage, name, "float64", (), Names(None, None, None, None))


# Each could pass for another: by the start of its name, by its storage, or by its size.
MADE_UP = {"float16_e4": _row("float16_e4", "uint16"), "posit64": _row("posit64", "float64")}


def _step(x):
    parameter = torch.nn.Parameter(x)
    parameter.grad = x.clone()
    torch.optim.SGD([parameter], lr=0.1).step()


# Each takes a square matrix.
COMPUTING = {
    "add": lambda x: x + x,
    "add_": lambda x: x.add_(x),
    "exp": torch.exp,
    "compare": lambda x: x == x,
    "cast from": lambda x: x.float(),
    "cast to": lambda x: torch.ones(3, device=x.device).to(x.dtype),
    "fill": lambda x: x.fill_(1),
    "pad": lambda x: F.pad(x, (1, 1), value=1.0),
    "sum": torch.sum,
    "mean": torch.mean,
    "amax": lambda x: x.amax(0),
    "norm": torch.linalg.vector_norm,
    "cumsum": lambda x: x.cumsum(0),
    "argmax": lambda x: x.argmax(0),
    "sort": lambda x: x.sort(0),
    "topk": lambda x: x.topk(1),
    "index_add": lambda x: x.index_add(0, torch.arange(len(x), device=x.device), x),
    "matmul": lambda x: x @ x,
    "det": torch.linalg.det,
    "solve_triangular": lambda x: torch.linalg.solve_triangular(x, x, upper=True),
    "softmax": lambda x: x.softmax(-1),
    "layer_norm": lambda x: F.layer_norm(x, x.shape[-1:]),
    "conv": lambda x: F.conv2d(x[None, None], x[None, None, :2, :2]),
    "max_pool": lambda x: F.max_pool2d(x[None], 2),
    "randn": torch.randn_like,
    "step": _step,
    "compile": lambda x: torch.compile(lambda y: y * y + y)(x),
}


def added(monkeypatch, row):
    """The dtype of a row, which is in the table until the test ends."""
    monkeypatch.setitem(dtypes._FRACTION_BITS, row.name, {"uint16": 10, "float64": 52}[row.storage])
    dtype = dtypes.from_row(row)
    monkeypatch.setitem(dtypes.BY_NAME, row.name, dtype)
    return dtype


def assert_refused(op, dtype, device):
    """Planners choose other kernels for large tensors, so this tries two sizes."""
    for side in (4, 192):
        x = allocate(contiguous((side, side), dtype, device))
        with pytest.raises((TypeError, RuntimeError), match=rf"(no kernel for dtype|not|dtype) {dtype.name}\b"):
            COMPUTING[op](x)

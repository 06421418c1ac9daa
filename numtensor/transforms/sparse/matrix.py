"""The result of `sparse_jacobian` and `sparse_hessian`."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from numtensor.base import pytree
from numtensor.base.layout import Size
from numtensor.core.state import state
from numtensor.core.tensor import Tensor
from numtensor.history.aliasing import has_derivatives
from numtensor.interop.exchange import Array, read
from numtensor.primitives.copies import clone
from numtensor.primitives.indexing import scatter
from numtensor.primitives.views import expand, reshape, zeros
from numtensor.transforms.sparse.constants import tensor_from


class Entries:
    """Where a matrix has entries. All results with one pattern share it, so its arrays never reach the user."""

    __slots__ = ("columns", "passes", "rows", "shape")

    def __init__(self, rows: Array, columns: Array, shape: tuple[int, int]) -> None:
        self.rows = rows
        self.columns = columns
        self.shape = Size(map(int, shape))
        self.passes = 0


class SparseMatrix:
    """A matrix as a list of entries, sorted by row and then by column. `sparse_jacobian` makes one.

    Row i belongs to element i of the flattened result, and column j to element j of the flattened input. To the
    transforms and `compile` it is a container of `values`, so a function may return it. One that has come out of `vmap`
    has the batch dims in front of `values`, and of `to_dense()`.
    """

    def __init__(self, values: Tensor, entries: Entries) -> None:
        self._values = values
        self._entries = entries

    @property
    def values(self) -> Tensor:
        """The entries, which are differentiable. Some may be zero at this input."""
        return self._values

    @property
    def rows(self) -> Tensor:
        """The row of each entry, as a new int64 tensor."""
        return clone(tensor_from(self._entries.rows, self._values._layout.device))

    @property
    def columns(self) -> Tensor:
        """The column of each entry, as a new int64 tensor."""
        return clone(tensor_from(self._entries.columns, self._values._layout.device))

    @property
    def shape(self) -> Size:
        """The numbers of rows and of columns."""
        return self._entries.shape

    @property
    def passes(self) -> int:
        """How many forward or backward passes the entries took: one for each colour."""
        return self._entries.passes

    def to_dense(self) -> Tensor:
        """A 2-d tensor with zeros between the entries. It is differentiable."""
        entries, layout = self._entries, self._values._layout
        *batch, count = layout.shape
        if count != len(entries.rows):
            raise RuntimeError(f"to_dense: values like {layout} must have their batch dims first; use out_dims=0")
        places = tensor_from(entries.rows * entries.shape[1] + entries.columns, layout.device)
        empty = zeros(layout.resized((*batch, entries.shape.numel())))
        return reshape(scatter(empty, expand(places, layout.shape), self._values, len(batch)), (*batch, *entries.shape))

    def to_scipy(self) -> Any:
        """A copy as a `scipy.sparse.csr_array`, without derivatives. 16-bit floats become float32."""
        from scipy import sparse

        entries, layout = self._entries, self._values._layout
        if layout.ndim > 1:
            raise RuntimeError(
                f"to_scipy: this is a batch of matrices, with values like {layout}; "
                "build each from rows, columns and its own values"
            )
        if state.level is not None and has_derivatives(self._values):
            raise RuntimeError(
                "to_scipy: no derivative can flow through SciPy. Use to_dense(), or rows, columns and values."
            )
        values = read(self._values, "to_scipy", "use to_dense(), or rows, columns and values")
        kind = "int32" if max(len(values), *entries.shape) < 2**31 else "int64"  # SciPy's solvers want 32 bits
        places = entries.rows.astype(kind), entries.columns.astype(kind)
        return sparse.csr_array((values.astype(layout.dtype.compute.numpy), places), tuple(entries.shape))

    def __repr__(self) -> str:
        return f"SparseMatrix(shape={tuple(self.shape)}, entries={len(self._entries.rows)}, passes={self.passes})"


def _with_values(children: Iterable[Any], entries: Entries) -> SparseMatrix:
    (values,) = children
    return SparseMatrix(values, entries)


pytree.register(SparseMatrix, lambda matrix: ([matrix._values], matrix._entries), _with_values)

"""Whole Jacobians and linear maps, from vmap and the two modes."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any

from numtensor.base import pytree
from numtensor.base.layout import Layout
from numtensor.core.state import state, switched
from numtensor.core.tensor import Tensor
from numtensor.history.masks.masked import known, masked
from numtensor.primitives.copies import cast, full
from numtensor.primitives.indexing import iota
from numtensor.primitives.views import move, narrow, reshape
from numtensor.transforms.forward import TangentLevel, push_forward
from numtensor.transforms.reverse import Argnums, Tape, select
from numtensor.transforms.running import matching_leaves, named_after, tensor_leaves
from numtensor.transforms.vmap import vmap


def over_basis(function: Callable[[list[Tensor]], Any], layouts: Sequence[Layout], **options: Any) -> Any:
    """Map over the unit vectors of tensors like `layouts`, laid end to end. Each chunk makes only its own."""
    starts = [0, *itertools.accumulate(layout.numel for layout in layouts)]

    def at(position: Tensor) -> Any:
        hits = [iota(layout.numel, layout.device) == position - start for layout, start in zip(layouts, starts)]
        return function([reshape(cast(hit, layout.dtype), layout.shape) for hit, layout in zip(hits, layouts)])

    return vmap(at, **options)(iota(starts[-1], layouts[0].device))


def _with_masks(units: Sequence[Tensor]) -> list[Any]:
    """The zeros of a unit vector are no values: they only say which row or column is not being asked for."""
    return [masked(unit, known(unit != 0), True) for unit in units]


def split_rows(rows: Tensor, layouts: Sequence[Layout]) -> list[Tensor]:
    starts = itertools.accumulate((layout.numel for layout in layouts), initial=0)
    return [narrow(rows, 0, start, layout.numel) for start, layout in zip(starts, layouts)]


def arranged(blocks: Sequence[Sequence[Any]], output: Any, primals: Any, argnums: Argnums) -> Any:
    """Blocks by output and then by input, as a tree of the output whose leaves are trees of the inputs."""
    like = primals[0] if isinstance(argnums, int) else primals
    return pytree.rebuild(output, [pytree.rebuild(like, row) for row in blocks])


def _layouts(op: str, what: str, tree: Any) -> list[Layout]:
    layouts = [leaf._layout for leaf in tensor_leaves(op, what, tree)]
    if not layouts:
        raise RuntimeError(f"{op}: {what} hold no tensor")
    return layouts


def require_real_side(op: str, side: str, layouts: Sequence[Layout]) -> None:
    """The side whose unit vectors are taken. Those of a complex one would miss its imaginary parts."""
    if any(layout.dtype.is_complex for layout in layouts):
        raise RuntimeError(
            f"{op}: the function's {side} must be real, since a complex number has two derivatives; "
            "write it with view_as_real and view_as_complex"
        )


def jacrev(
    func: Callable[..., Any], argnums: Argnums = 0, *, has_aux: bool = False, chunk_size: int | None = None
) -> Callable[..., Any]:
    """A function that gives the Jacobian of `func` by reverse mode, `chunk_size` rows at a time.

    >>> import numtensor as torch
    >>> torch.func.jacrev(lambda x: x * x)(torch.tensor([1.0, 2.0])).tolist()
    [[2.0, 0.0], [0.0, 4.0]]
    """
    if chunk_size is not None and chunk_size < 1:
        raise ValueError(f"jacrev: chunk_size must be None or a positive int, not {chunk_size!r}")

    @named_after(func, "jacrev")
    def jacobian(*args: Any, **kwargs: Any) -> Any:
        tape = Tape("jacrev", *select("jacrev", func, args, kwargs, argnums), has_aux)
        outputs, recording = _layouts("jacrev", "the function's results", tape.output), state.grad_enabled
        require_real_side("jacrev", "results", outputs)
        rows = over_basis(
            lambda units: tape.pull_back(_with_masks(units), True, recording), outputs, chunk_size=chunk_size
        )
        columns = [
            [reshape(part, y.shape + part._layout.shape[1:]) for part, y in zip(split_rows(each, outputs), outputs)]
            for each in pytree.leaves(rows)
        ]
        result = arranged(list(zip(*columns)), tape.output, tape.primals, argnums)
        return (result, tape.aux) if has_aux else result

    return jacobian


def jacfwd(
    func: Callable[..., Any], argnums: Argnums = 0, has_aux: bool = False, *, randomness: str = "error",
    chunk_size: int | None = None,
) -> Callable[..., Any]:  # fmt: skip
    """A function that gives the Jacobian of `func` by forward mode, which suits few inputs and many outputs."""

    @named_after(func, "jacfwd")
    def jacobian(*args: Any, **kwargs: Any) -> Any:
        of_selected, primals = select("jacfwd", func, args, kwargs, argnums)
        inputs = _layouts("jacfwd", "differentiated inputs", primals)
        require_real_side("jacfwd", "inputs", inputs)

        def column(units: list[Tensor]) -> tuple[Any, Any]:
            tangents = _with_masks(units)
            return push_forward(TangentLevel("jacfwd"), of_selected, primals, tangents, has_aux, strict=False)[1:]

        aux_dim = 0 if has_aux and randomness == "different" else None
        columns, aux = over_basis(column, inputs, out_dims=(0, aux_dim), randomness=randomness, chunk_size=chunk_size)
        blocks = [
            [
                reshape(move(part, 0, part._layout.ndim - 1), part._layout.shape[1:] + x.shape)
                for part, x in zip(split_rows(each, inputs), inputs)
            ]
            for each in pytree.leaves(columns)
        ]
        result = arranged(blocks, columns, primals, argnums)
        if aux_dim is not None:
            aux = pytree.tree_map(lambda each: narrow(each, 0, 0, None), aux)
        return (result, aux) if has_aux else result

    return jacobian


def hessian(func: Callable[..., Any], argnums: Argnums = 0) -> Callable[..., Any]:
    """A function that gives the second derivatives of `func`, by forward over reverse mode.

    >>> import numtensor as torch
    >>> torch.func.hessian(lambda x: x[0] * x[1] ** 2)(torch.tensor([1.0, 3.0])).tolist()
    [[0.0, 6.0], [6.0, 2.0]]
    """
    return jacfwd(jacrev(func, argnums), argnums)


def linearize(func: Callable[..., Any], *primals: Any) -> tuple[Any, Callable[..., Any]]:
    """`func(*primals)`, and a function from tangents to the result's tangent that does not run `func` again.

    It is the transpose of the backward pass, which is linear in the cotangents.
    """
    tape = Tape("linearize", func, primals, has_aux=False)
    outputs = pytree.leaves(tape.output)
    seeds = tuple(full(y._layout.dense(), 0) for y in outputs if y._layout.dtype.has_gradients)

    def pull_back(*floats: Tensor) -> Any:
        supply = iter(floats)
        return tape.pull_back([next(supply) if y._layout.dtype.has_gradients else y for y in outputs], False, True)

    with switched(transposing=True):
        transposed = Tape("linearize", pull_back, seeds, has_aux=False)

    def linear_map(*tangents: Any) -> Any:
        directions = matching_leaves("linearize", "tangents", tangents, "the primals", primals)
        found = iter(transposed.pull_back(directions, True, state.grad_enabled))
        results = [next(found) if y._layout.dtype.has_gradients else full(y._layout.dense(), 0) for y in outputs]
        return pytree.rebuild(tape.output, results)

    return tape.output, linear_map

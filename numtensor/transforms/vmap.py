"""vmap: run a function once, on all samples at a time."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from numtensor.base import pytree
from numtensor.core.conjugates import followers
from numtensor.core.dispatch import apply_all, current
from numtensor.core.level import Hook, Level
from numtensor.core.overriding.classes import copy_class
from numtensor.core.overriding.diverting import DIVERSIONS
from numtensor.core.primitive import Plan, Values
from numtensor.core.tape import Node
from numtensor.core.tensor import Tensor
from numtensor.history.subclasses import in_class_of
from numtensor.kernels.cpu.runtime import capacity
from numtensor.primitives.markers import VMAP_INPUT
from numtensor.primitives.random import RANDOM, Draw, Stream
from numtensor.primitives.shape import cat
from numtensor.primitives.views import expand, move, narrow
from numtensor.transforms.returning import conjugate_below
from numtensor.transforms.running import Defer, named_after, run_at
from numtensor.transforms.write_back import WriteBack


class BatchLevel(Level):
    """A tensor of this level has the shape of one sample.

    Invariant: if it differs between the samples, its inner value has one more dim, in front. If not, the two have the
    same shape. So a write can make a tensor batched: after `y = zeros(2); y[0] = x[0]`, `y._inner` is (size, 2).
    """

    returns_views = False  # its results stand for stacks of samples

    def __init__(self, size: int, randomness: str = "error", draws: dict[Stream, Any] | None = None) -> None:
        super().__init__("vmap")
        self.size = size
        self.randomness = randomness
        self.draws = {} if draws is None else draws  # where each stream stood before its first draw

    def is_batched(self, tensor: Tensor) -> bool:
        return tensor._level is self and tensor._inner._layout.ndim > tensor._layout.ndim

    binds = is_batched

    def enter(self, batch: Tensor) -> Tensor:
        """The stand-in for a batched input. It has the layout and the address of the first sample."""
        layout = batch._layout
        sample_layout = layout.restrided(layout.shape[1:], layout.strides[1:])
        sample = self.stand_in(batch, sample_layout, batch_stride=layout.strides[0])
        if batch._node is not None:
            sample._node = Node(Plan(VMAP_INPUT, None, ()), (batch._node,), sample._layout)
            sample._node.tensor = weakref.ref(sample)
        return sample

    def hook_below(self, tensor: Tensor, hook: Hook) -> Hook:
        if not self.is_batched(tensor):
            return hook
        if tensor._inner is tensor._alias_info.source:
            raise RuntimeError(
                "register_hook: a hook on a sample would stay on the whole input of vmap. Register it on a clone() of "
                "the sample, or on the input outside vmap."
            )
        return vmap(lambda g: g if (new := hook(g)) is None else new, randomness=self.randomness)

    def process(self, plan: Plan, args: Values) -> Tensor:
        inner, batched = [], []
        for arg in args:
            if isinstance(arg, Tensor) and arg._level is self:
                inner.append(arg._inner)
                batched.append(arg._inner._layout.ndim > arg._layout.ndim)
            else:
                inner.append(arg)
                batched.append(False)
        if True in batched:
            return self.wrap(plan.primitive.batch(plan, inner, batched, self.size), plan.layout)
        params = self.for_batch(plan.params) if plan.primitive is RANDOM else plan.params
        return self.wrap(apply_all(plan.primitive, inner, params), plan.layout)

    def for_batch(self, draw: Draw) -> Draw:
        """What is drawn one level down for a draw of one sample."""
        if self.randomness == "error":
            raise RuntimeError(
                "vmap: the function draws random numbers. Pass randomness='different' for new ones in each "
                "sample, or randomness='same' to share them."
            )
        if self.randomness == "same":
            self.draws.setdefault(draw.stream, draw.stream.place())
            return draw
        return draw._replace(layout=draw.layout.resized((self.size, *draw.layout.shape)))


def _check_dims(name: str, dims: Any) -> None:
    for dim in pytree.leaves(dims):
        if dim is not None and (not isinstance(dim, int) or isinstance(dim, bool)):
            raise ValueError(f"vmap: {name} must be an int or None, or containers of those, not {dims!r}")


def _batches(args: Sequence[Any], in_dims: Any) -> tuple[list[Any], list[int], int]:
    """The leaves of `args` with each batch dim moved to the front, which of them have one, and its size."""
    leaves = pytree.leaves(args)
    mapped, sizes = [], []
    dims = [in_dims] * len(leaves) if type(in_dims) is int else pytree.spread(in_dims, args)
    if dims is None:
        raise ValueError(f"vmap: in_dims {in_dims!r} does not match the arguments, which are {pytree.describe(args)}")
    for index, (leaf, dim) in enumerate(zip(leaves, dims)):
        if dim is None:
            continue
        if not isinstance(leaf, Tensor):
            raise ValueError(f"vmap: in_dims is {dim} for an argument of type {type(leaf).__name__}; use None for it")
        ndim = leaf._layout.ndim
        if not -ndim <= dim < ndim:
            raise ValueError(f"vmap: in_dims is {dim} for a tensor of shape {list(leaf._layout.shape)}")
        leaves[index] = move(current(leaf), dim % ndim, 0)
        mapped.append(index)
        sizes.append(leaf._layout.shape[dim])
    if not sizes:
        raise ValueError("vmap: no positional argument is mapped; give in_dims an int for at least one tensor")
    if len(set(sizes)) > 1:
        raise ValueError(f"vmap: the mapped dims must have one size, but have sizes {sizes}")
    return leaves, mapped, sizes[0]


def _out_dims(out_dims: Any, results: Any) -> list[Any]:
    is_single = isinstance(results, Tensor) and isinstance(out_dims, tuple) and len(out_dims) == 1
    dims = pytree.spread(out_dims[0] if is_single else out_dims, results)
    if dims is None:
        raise ValueError(f"vmap: out_dims {out_dims!r} does not match the results, {pytree.describe(results)}")
    return dims


def _leave(level: BatchLevel, result: Any, dim: int | None) -> Any:
    """One result, with the batch dim in front unless `dim` is None."""
    if not isinstance(result, Tensor):
        if dim is not None:
            raise ValueError(f"vmap: the function returned a {type(result).__name__}; give None in out_dims for it")
        return result
    ndim = result._layout.ndim + 1
    if dim is not None and not -ndim <= dim < ndim:
        raise IndexError(f"vmap: out_dims is {dim} for a result that has {ndim} dims with its batch dim")
    inner = conjugate_below(level, result) if followers else None
    if inner is None:
        inner = level.counterpart(result)
    if not level.is_batched(result):
        return inner if dim is None else expand(inner, (level.size, *result._layout.shape))
    if dim is None:
        raise ValueError("vmap: out_dims is None for a result that differs between samples; give it an int")
    return inner


class _Results(NamedTuple):
    """What the function gave for some samples."""

    tree: Any  # as it was returned; only its structure is of use outside the level
    dims: list[int | None]  # for each leaf, where its batch dim is to go
    values: list[Any]  # the leaves one level down, with any batch dim in front


def _in_chunks(
    run: Callable[[BatchLevel, int, Defer], _Results], size: int, chunk_size: int, randomness: str
) -> _Results:
    """`run` on `chunk_size` samples at a time, with the outcome of one run on all of them.

    So every chunk must start from the same state. The random streams that the samples share are rewound, and the
    write-backs wait until the end. A tensor that the samples share is written once, with the last chunk's value.
    """
    draws: dict[Stream, Any] = {}
    chunks: list[_Results] = []
    to_samples: list[WriteBack] = []
    to_shared: list[WriteBack] = []

    def defer(write_back: WriteBack) -> None:
        (to_samples if write_back.is_batched else to_shared).append(write_back)

    try:
        for start in range(0, size, chunk_size):
            for stream, place in draws.items():
                stream.restart(*place)
            to_shared.clear()
            chunks.append(run(BatchLevel(min(chunk_size, size - start), randomness, draws), start, defer))
            if start == 0:  # results that are too large should raise now, and not fill the memory chunk by chunk
                capacity.require(_bytes_on_cpu(chunks[0]) // chunk_size * size)
    finally:
        for write_back in to_samples + to_shared:
            write_back.run()
    last = chunks[-1]
    by_leaf = zip(*[chunk.values for chunk in chunks])
    return last._replace(values=[parts[0] if dim is None else cat(parts, 0) for parts, dim in zip(by_leaf, last.dims)])


def _bytes_on_cpu(results: _Results) -> int:
    layouts = [value._layout for value, dim in zip(results.values, results.dims) if dim is not None]
    return sum(layout.nbytes for layout in layouts if layout.is_on_cpu)


def vmap(
    func: Callable[..., Any],
    in_dims: Any = 0,
    out_dims: Any = 0,
    randomness: str = "error",
    *,
    chunk_size: int | None = None,
) -> Callable[..., Any]:
    """Vectorise `func`: return a function that maps it over a batch dim of its positional arguments.

    `in_dims` and `out_dims` give the position of the batch dim, or None for a value that is not batched. Each is one
    value for all, or a container shaped like the arguments or results. `randomness` is "error", "same" or "different".
    `chunk_size` limits how many samples are computed at a time.

    >>> import numtensor as torch
    >>> torch.vmap(torch.dot, in_dims=(0, None))(torch.eye(2), torch.tensor([3.0, 4.0]))
    tensor([3., 4.])
    """
    if randomness not in ("error", "same", "different"):
        raise RuntimeError(f"vmap: randomness must be 'error', 'same' or 'different', not {randomness!r}")
    if chunk_size is not None and (not isinstance(chunk_size, int) or chunk_size < 1):
        raise ValueError(f"vmap: chunk_size must be None or a positive int, not {chunk_size!r}")
    if type(in_dims) is not int or type(out_dims) is not int:
        _check_dims("in_dims", in_dims)
        _check_dims("out_dims", out_dims)

    @named_after(func, "vmap")
    def mapped_func(*args: Any, **kwargs: Any) -> Any:
        leaves, mapped, size = _batches(args, in_dims)
        given = pytree.leaves(args) if DIVERSIONS else []  # with the classes that moving a dim drops

        def run(level: BatchLevel, start: int = 0, defer: Defer | None = None) -> _Results:
            inputs = list(leaves)
            for index in mapped:
                batch = leaves[index] if level.size == size else narrow(leaves[index], 0, start, level.size)
                inputs[index] = level.enter(batch)
                if given:
                    copy_class(given[index], inputs[index])
            tree = run_at(level, func, pytree.rebuild(args, inputs), kwargs, defer)
            dims = _out_dims(out_dims, tree)
            return _Results(tree, dims, [_leave(level, leaf, dim) for leaf, dim in zip(pytree.leaves(tree), dims)])

        if chunk_size is None or chunk_size >= size:
            results = run(BatchLevel(size, randomness))
        else:
            results = _in_chunks(run, size, chunk_size, randomness)
        pairs = zip(results.values, results.dims)
        moved = [value if dim is None else move(value, 0, dim % value._layout.ndim) for value, dim in pairs]
        if DIVERSIONS:
            moved = list(map(in_class_of, pytree.leaves(results.tree), moved))
        return pytree.rebuild(results.tree, moved)

    return mapped_func

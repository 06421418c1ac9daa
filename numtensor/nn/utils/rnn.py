"""Batches of sequences of different lengths: as a list, padded to one length, or packed for a recurrent layer."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import Any, NamedTuple, Self

import numpy as np

from numtensor.base import dtypes
from numtensor.base.namespaces import publish
from numtensor.core.tensor import Tensor
from numtensor.interop.exchange import read
from numtensor.nn.recurrence.spans import steps_and_ranks, transposed_counts
from numtensor.operations.arguments.dims import as_int
from numtensor.operations.creation import tensor
from numtensor.operations.joining import cat
from numtensor.primitives.copies import cast

__all__ = [
    "PackedSequence",
    "invert_permutation",
    "pack_padded_sequence",
    "pack_sequence",
    "pad_packed_sequence",
    "pad_sequence",
    "unpack_sequence",
    "unpad_sequence",
]


class _PackedFields(NamedTuple):
    data: Tensor
    batch_sizes: Tensor
    sorted_indices: Tensor | None
    unsorted_indices: Tensor | None


class PackedSequence(_PackedFields):
    """Sequences without padding. `data` has the first element of each, from the longest to the shortest, then the
    second of those that have one, and so on. `batch_sizes`, on the CPU, counts the elements of each such step.

    `sorted_indices` gives the place in the batch of each sequence in that order, and `unsorted_indices` is its inverse.
    Both are None if the batch was in that order already.
    """

    __slots__ = ()

    def __new__(
        cls, data: Any, batch_sizes: Any = None, sorted_indices: Tensor | None = None,
        unsorted_indices: Tensor | None = None,
    ) -> Self:  # fmt: skip
        if batch_sizes is None and isinstance(data, (tuple, list)):  # as code that copies any tuple calls it
            return cls(*data)
        if isinstance(batch_sizes, Tensor) and not batch_sizes._layout.is_on_cpu:
            raise ValueError("PackedSequence: batch_sizes must stay on the CPU; make it with pack_padded_sequence")
        if unsorted_indices is None and isinstance(sorted_indices, Tensor):
            unsorted_indices = invert_permutation(sorted_indices)
        return super().__new__(cls, data, batch_sizes, sorted_indices, unsorted_indices)

    def to(self, *args: Any, **kwargs: Any) -> Self:
        """The same with `data.to(...)`. The indices follow it to its device."""
        data = self.data.to(*args, **kwargs)
        if data is self.data:
            return self
        indices = [None if each is None else each.to(data.device) for each in self[2:]]
        return type(self)(data, self.batch_sizes, *indices)

    def cuda(self, *args: Any, **kwargs: Any) -> Self:
        """The same on the GPU."""
        return self.to(*args, **kwargs).to("cuda")

    def cpu(self, *args: Any, **kwargs: Any) -> Self:
        """The same on the CPU."""
        return self.to(*args, **kwargs).to("cpu")

    def pin_memory(self) -> Self:
        """The same with `data.pin_memory()`."""
        return self._replace(data=self.data.pin_memory())

    def is_pinned(self) -> bool:
        """Whether `data` is."""
        return self.data.is_pinned()

    @property
    def is_cuda(self) -> bool:
        """Whether `data` is on the GPU."""
        return self.data.is_cuda

    def double(self) -> Self:
        """The same in float64."""
        return self.to(dtypes.float64)

    def float(self) -> Self:
        """The same in float32."""
        return self.to(dtypes.float32)

    def half(self) -> Self:
        """The same in float16."""
        return self.to(dtypes.float16)

    def long(self) -> Self:
        """The same in int64."""
        return self.to(dtypes.int64)

    def int(self) -> Self:
        """The same in int32."""
        return self.to(dtypes.int32)

    def short(self) -> Self:
        """The same in int16."""
        return self.to(dtypes.int16)

    def char(self) -> Self:
        """The same in int8."""
        return self.to(dtypes.int8)

    def byte(self) -> Self:
        """The same in uint8."""
        return self.to(dtypes.uint8)


def invert_permutation(permutation: Tensor | None) -> Tensor | None:
    """The indices that undo a permutation. None stays None."""
    return None if permutation is None else permutation.argsort()


def _as_counts(op: str, what: str, values: Any) -> list[int]:
    if isinstance(values, Tensor):
        values = read(values, op, f"give all samples the same {what}")
    if isinstance(values, np.ndarray):
        values = values.tolist()
    if not isinstance(values, Iterable) or any(isinstance(each, list) for each in values):
        raise RuntimeError(f"{op}: {what} must be a list of numbers, or a tensor with one dim")
    counts = [int(each) for each in values]
    if any(count != each for count, each in zip(counts, values)):
        raise RuntimeError(f"{op}: {what} must be whole numbers")
    return counts


def _never_rise(counts: Sequence[int]) -> bool:
    return all(a >= b for a, b in pairwise(counts))


def checked_batch_sizes(op: str, packed: PackedSequence) -> list[int]:
    if not isinstance(packed, PackedSequence):
        raise TypeError(f"{op}: expected a PackedSequence, not {type(packed).__name__}")
    sizes = _as_counts(op, "batch_sizes", packed.batch_sizes)
    if not sizes or sizes[-1] < 1 or not _never_rise(sizes) or packed.data.shape[:1] != (sum(sizes),):
        raise RuntimeError(
            f"{op}: batch_sizes must be positive, never rise, and add up to the rows of the data, which has shape "
            f"{list(packed.data.shape)}; make the PackedSequence with pack_padded_sequence"
        )
    return sizes


def _indices(values: np.ndarray, device: Any = "cpu") -> Tensor:
    return tensor(values, dtype=dtypes.int64, device=device)


def _pack(op: str, rows: Tensor, lengths: list[int], starts: Any, stride: int, enforce_sorted: bool) -> PackedSequence:
    """Element t of sequence k is the row `starts[k] + t * stride`."""
    if not lengths or min(lengths) < 1:
        raise RuntimeError(f"{op}: there must be a sequence, and each needs at least one element; leave out empty ones")
    if enforce_sorted and not _never_rise(lengths):
        raise RuntimeError(f"{op}: the sequences must go from the longest to the shortest; pass enforce_sorted=False")
    order = np.argsort(-np.array(lengths), kind="stable")
    batch_sizes = transposed_counts(lengths)
    steps, ranks = steps_and_ranks(batch_sizes)
    data = rows.index_select(0, _indices(starts[order[ranks]] + steps * stride, rows.device))
    if enforce_sorted:
        return PackedSequence(data, _indices(batch_sizes))
    return PackedSequence(
        data, _indices(batch_sizes), *(_indices(each, rows.device) for each in (order, order.argsort()))
    )


def _checked_lengths(op: str, padded: Tensor, lengths: Any, batch_first: bool) -> list[int]:
    if not isinstance(padded, Tensor) or padded.ndim < 2:
        raise RuntimeError(f"{op}: the padded sequences must be a tensor with dims for the steps and the batch")
    steps, batch = padded.shape[1::-1] if batch_first else padded.shape[:2]
    counts = _as_counts(op, "lengths", lengths)
    if len(counts) != batch:
        raise RuntimeError(f"{op}: got {len(counts)} lengths for {batch} sequences; is batch_first set right?")
    if wrong := [count for count in counts if not 0 <= count <= steps]:
        raise RuntimeError(f"{op}: a length is {wrong[0]}, but the padded sequences have {steps} steps")
    return counts


def pack_padded_sequence(
    input: Tensor, lengths: Tensor | Sequence[int], batch_first: bool = False, enforce_sorted: bool = True
) -> PackedSequence:
    """Packs the first `lengths[k]` elements of each sequence of (steps, batch, ...), or (batch, steps, ...).

    With `enforce_sorted`, the lengths must not rise.
    """
    counts = _checked_lengths("pack_padded_sequence", input, lengths, batch_first)
    starts = np.arange(len(counts)) * (input.shape[1] if batch_first else 1)
    stride = 1 if batch_first else len(counts)
    return _pack("pack_padded_sequence", input.flatten(0, 1), counts, starts, stride, enforce_sorted)


def pad_packed_sequence(
    sequence: PackedSequence, batch_first: bool = False, padding_value: float = 0.0, total_length: int | None = None
) -> tuple[Tensor, Tensor]:
    """The padded sequences and their lengths, in the order that they had before packing."""
    batch_sizes = checked_batch_sizes("pad_packed_sequence", sequence)
    length = len(batch_sizes) if total_length is None else as_int("total_length", total_length)
    if length < len(batch_sizes):
        raise ValueError(f"pad_packed_sequence: total_length is {length}, but a sequence has {len(batch_sizes)} steps")
    data, batch = sequence.data, batch_sizes[0]
    steps, ranks = steps_and_ranks(batch_sizes)
    padded = data.new_full((length * batch, *data.shape[1:]), padding_value)
    padded = padded.index_copy(0, _indices(steps * batch + ranks, data.device), data).unflatten(0, (length, batch))
    padded = padded.transpose(0, 1) if batch_first else padded
    lengths = _indices(transposed_counts(batch_sizes))
    if sequence.unsorted_indices is None:
        return padded, lengths
    padded = padded.index_select(0 if batch_first else 1, sequence.unsorted_indices)
    return padded, lengths[sequence.unsorted_indices.cpu()]


def _as_sequences(op: str, sequences: Any) -> list[Tensor]:
    """They get the dtype of the first."""
    if not isinstance(sequences, Iterable):
        raise RuntimeError(f"{op}: expected a list of tensors, not {type(sequences).__name__}")
    found = list(sequences)
    if not found:
        raise RuntimeError(f"{op}: the list of sequences is empty")
    for index, each in enumerate(found):
        if not isinstance(each, Tensor):
            raise TypeError(f"{op}: sequence {index} is a {type(each).__name__}; convert it with as_tensor")
        if not each.ndim or each.shape[1:] != found[0].shape[1:]:
            raise RuntimeError(
                f"{op}: sequences need a first dim, and may differ only in that, but sequence 0 has shape "
                f"{list(found[0].shape)} and sequence {index} has shape {list(each.shape)}"
            )
    return [cast(each, found[0].dtype) for each in found]


def pad_sequence(
    sequences: Tensor | Iterable[Tensor], batch_first: bool = False, padding_value: float = 0.0,
    padding_side: str = "right",
) -> Tensor:  # fmt: skip
    """Sequences of shape (length, ...) as one tensor of (longest, batch, ...), or (batch, longest, ...).

    >>> import numtensor as torch
    >>> torch.nn.utils.rnn.pad_sequence([torch.tensor([1, 2, 3]), torch.tensor([4])], batch_first=True).tolist()
    [[1, 2, 3], [4, 0, 0]]
    """
    if padding_side not in ("left", "right"):
        raise ValueError(f"pad_sequence: padding_side must be 'left' or 'right', not {padding_side!r}")
    found = _as_sequences("pad_sequence", sequences)
    longest = max(len(each) for each in found)
    filler = found[0].new_full((longest, *found[0].shape[1:]), padding_value)
    parts: list[Tensor] = []
    for each in found:
        padding = filler[len(each) :]
        parts += (each, padding) if padding_side == "right" else (padding, each)
    padded = cat(parts).unflatten(0, (len(found), longest))
    return padded if batch_first else padded.transpose(0, 1).contiguous()


def unpad_sequence(
    padded_sequences: Tensor, lengths: Tensor | Sequence[int], batch_first: bool = False
) -> list[Tensor]:
    """A copy of each sequence, without the padding on its right."""
    counts = _checked_lengths("unpad_sequence", padded_sequences, lengths, batch_first)
    sequences = padded_sequences.unbind(0 if batch_first else 1)
    return [sequence[:count].clone() for sequence, count in zip(sequences, counts)]


def pack_sequence(sequences: Iterable[Tensor], enforce_sorted: bool = True) -> PackedSequence:
    """Packs sequences of shape (length, ...). With `enforce_sorted`, their lengths must not rise."""
    found = _as_sequences("pack_sequence", sequences)
    lengths = [len(each) for each in found]
    return _pack("pack_sequence", cat(found), lengths, np.cumsum(lengths) - lengths, 1, enforce_sorted)


def unpack_sequence(packed_sequences: PackedSequence) -> list[Tensor]:
    """The sequences, in the order that they had before packing."""
    batch_sizes = checked_batch_sizes("unpack_sequence", packed_sequences)
    _, ranks = steps_and_ranks(batch_sizes)
    data, _, _, unsorted = packed_sequences
    by_rank = data.index_select(0, _indices(np.argsort(ranks, kind="stable"), data.device))
    sequences = by_rank.split(transposed_counts(batch_sizes).tolist())
    order = range(len(sequences)) if unsorted is None else _as_counts("unpack_sequence", "indices", unsorted)
    return [sequences[rank].clone() for rank in order]


publish(__name__)

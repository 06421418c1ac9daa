"""An object in the zip format of `torch.save`: a pickle, and one member for each block of memory."""

from __future__ import annotations

import json
import pickle
from typing import Any, NamedTuple

from numtensor.base import dtypes, memory_formats
from numtensor.base.layout import Size
from numtensor.core import devices
from numtensor.core.tensor import Tensor
from numtensor.nn.parameter import Buffer, Parameter
from numtensor.serialization import format
from numtensor.serialization import instructions as spell
from numtensor.serialization.blocks import Block, blocks_of, memory_of, own_attributes
from numtensor.serialization.container import Entry
from numtensor.serialization.pickling import Pickler
from numtensor.serialization.refusals import Path, unsavable
from numtensor.serialization.zip_container import ZipContainer, as_entry

_NO_HOOKS = spell.call("collections.OrderedDict")


class _Gap(NamedTuple):
    """Where the function and the arguments that rebuild a tensor go, once all tensors are known."""

    memory: Tensor
    requires_grad: bool
    function_at: int
    arguments_at: int


class _HoldsItself(Exception):
    """A tensor is among its own attributes, for which PyTorch's pickles have no spelling."""


def encode_as_zip(value: Any) -> ZipContainer:
    try:
        return _TensorPickler(sets_attributes_late=False).archive(value)
    except _HoldsItself:
        return _TensorPickler(sets_attributes_late=True).archive(value)


class _TensorPickler(Pickler):
    def __init__(self, sets_attributes_late: bool) -> None:
        super().__init__()
        self.sets_attributes_late = sets_attributes_late
        self.gaps: list[_Gap] = []
        self.begun: set[int] = set()

    def archive(self, value: Any) -> ZipContainer:
        self.value(value, ())
        blocks = blocks_of([gap.memory for gap in self.gaps], mixes_dtypes=True)
        storages = {f"data/{key}": self.fill_gaps(block, str(key)) for key, block in enumerate(blocks)}
        program = b"".join((pickle.PROTO, bytes([self.protocol]), *self.pieces, pickle.STOP))
        records = {"data.pkl": program, "byteorder": b"little", "version": b"3\n"}
        if self.classes:
            records[format.CLASSES] = json.dumps(self.classes).encode()
        return ZipContainer({name: as_entry(content) for name, content in records.items()} | storages)

    def compound(self, value: Any, path: Path) -> None:
        kind = type(value)
        if issubclass(kind, Tensor) and hasattr(kind, "materialize"):  # it belongs to a lazy layer
            raise unsavable(value, path)
        if issubclass(kind, Tensor) and not _pickles_itself(kind):
            self.tensor(value, path)
        elif kind is Size:
            self.pieces.append(spell.call("torch.Size", spell.integers(value)))
        elif kind is devices.device:
            self.call("torch.device", [value.type] if value.index is None else [value.type, value.index], ())
        elif value is memory_formats.strided:
            self.pieces.append(spell.call("torch.serialization._get_layout", spell.text("torch.strided")))
        elif kind in (dtypes.dtype, memory_formats.memory_format):
            self.pieces.append(spell.name_in("torch", value.name))
        elif issubclass(kind, str) and kind.__name__ == "TorchVersion":
            self.pieces.append(spell.text(str(value)))
        else:
            super().compound(value, path)

    def tensor(self, tensor: Tensor, path: Path) -> None:
        if id(tensor) in self.begun:
            raise _HoldsItself
        self.begun.add(id(tensor))
        attributes = own_attributes(tensor)
        self.open_objects += 1
        if attributes and self.sets_attributes_late:
            self.pieces.append(spell.named(format.SET_ATTRIBUTES))
            self.tensor_with({}, tensor, path)
            self.dict_of(attributes, path)
            self.pieces += pickle.TUPLE2, pickle.REDUCE
        else:
            self.tensor_with(attributes, tensor, path)
        self.open_objects -= 1

    def tensor_with(self, attributes: dict[str, Any], tensor: Tensor, path: Path) -> None:
        kind, pieces = type(tensor), self.pieces
        if kind is Buffer:
            attributes = attributes | {format.IS_BUFFER: True}
        if issubclass(kind, Parameter):
            pieces += spell.named("torch._utils._rebuild_parameter" + "_with_state" * bool(attributes)), pickle.MARK
            self.leave_gap(tensor, False)
            pieces += pickle.REDUCE, spell.constant(tensor.requires_grad), _NO_HOOKS
            if attributes:
                self.dict_of(attributes, path)
            pieces.append(pickle.TUPLE)
        elif attributes or kind is not Tensor:
            pieces += spell.named("torch._tensor._rebuild_from_type_v2"), pickle.MARK
            self.leave_gap(tensor, tensor.requires_grad, kind, path)
            self.dict_of(attributes, path)
            pieces.append(pickle.TUPLE)
        else:
            self.leave_gap(tensor, tensor.requires_grad)
        pieces.append(pickle.REDUCE)
        self.remember(tensor)

    def leave_gap(self, tensor: Tensor, requires_grad: bool, kind: type | None = None, path: Path = ()) -> None:
        """For a function and its arguments, with the tensor's class between them if `kind` is given."""
        function_at = len(self.pieces)
        self.pieces.append(b"")
        if kind in (Tensor, Buffer):
            self.pieces.append(spell.named("torch.Tensor"))
        elif kind is not None:
            self.reference(kind, path, tensor)
        memory = memory_of(tensor)
        if memory._layout.device == "meta":
            layout = (
                spell.name_in("torch", memory.dtype.name),
                spell.integers(memory.shape),
                spell.integers(memory.stride()),
            )
            self.pieces[function_at] = spell.named("torch._utils._rebuild_meta_tensor_no_storage")
            self.pieces.append(spell.in_tuple(*layout, spell.constant(requires_grad)))
        else:
            self.gaps.append(_Gap(memory, requires_grad, function_at, len(self.pieces)))
            self.pieces.append(b"")

    def fill_gaps(self, block: Block, key: str) -> Entry:
        first = self.gaps[block.members[0]].memory
        is_typed = all(self.gaps[number].memory.dtype is first.dtype for number in block.members)
        kind = f"torch.{first.dtype.names.pytorch}Storage" if is_typed else "torch.storage.UntypedStorage"
        count = block.entry.nbytes // (first.dtype.itemsize if is_typed else 1)
        description = spell.named(kind), spell.text(key), spell.text(str(first.device)), spell.integer(count)
        storage = spell.in_tuple(spell.text("storage"), *description) + pickle.BINPERSID
        for number in block.members:
            gap = self.gaps[number]
            layout = gap.memory._layout
            strides = layout.dense().strides if number == block.whole and not layout.is_dense else layout.strides
            offset = (gap.memory._address - block.origin) // layout.dtype.itemsize
            place = spell.integer(offset), spell.integers(layout.shape), spell.integers(strides)
            dtype = [] if is_typed else [spell.name_in("torch", layout.dtype.name)]
            self.pieces[gap.function_at] = spell.named(f"torch._utils._rebuild_tensor_v{2 if is_typed else 3}")
            self.pieces[gap.arguments_at] = spell.in_tuple(
                storage, *place, spell.constant(gap.requires_grad), _NO_HOOKS, *dtype
            )
        if block.whole is None:
            return block.entry
        return Entry(block.entry.array.transpose(self.gaps[block.whole].memory._layout.order))


def _pickles_itself(cls: type) -> bool:
    """Whether a subclass of Tensor has a way of its own."""
    owners = (base for base in cls.__mro__ if "__reduce_ex__" in vars(base) or "__reduce__" in vars(base))
    return next(owners) not in (Tensor, Parameter, Buffer, *Tensor.__bases__)

"""Tensors from bytes and numbers that nobody vouches for. Every reader builds its tensors here."""

from __future__ import annotations

import pickle
from collections import OrderedDict
from collections.abc import Callable
from typing import Any

import numpy as np

from numtensor.base import dtypes
from numtensor.base.layout import MAX_RANK, Ints
from numtensor.core import devices
from numtensor.core.overriding.classes import bare
from numtensor.core.tensor import Tensor, handle
from numtensor.history.leaves import requires_grad_
from numtensor.interop.exchange import Array, from_own_array
from numtensor.operations.conversion import become

Placer = Callable[[Tensor, str], Tensor]
MAX_EXTENT = 1 << 56  # of any size or stride, so that products with an item size fit an int64


class CheckpointError(RuntimeError, pickle.UnpicklingError):
    """A file is truncated, damaged or foreign, or holds an object that `load` will not build."""


def expect(value: Any, kind: Any, what: str) -> Any:
    """The message shows no value, since one from a hostile file can take for ever to print."""
    if type(value) not in (kind if type(kind) is tuple else (kind,)):
        raise CheckpointError(f"it is damaged: {what} is of type {type(value).__name__}")
    return value


def extents(values: Any, what: str) -> Ints:
    is_list = isinstance(values, (list, tuple)) and len(values) <= MAX_RANK
    if not is_list or not all(type(each) is int and 0 <= each < MAX_EXTENT for each in values):
        raise CheckpointError(f"it is damaged: {what} is no list of at most {MAX_RANK} sizes")
    return tuple(values)


def elements(content: Any, dtype: str, byte_order: Any = "<") -> Array:
    """Bytes as a flat array in native order."""
    if dtype == "bfloat16":
        return elements(content, "uint16", byte_order).view(dtypes.bfloat16.numpy)
    array = np.frombuffer(content, np.dtype(dtype).newbyteorder(byte_order))
    if dtype == "bool":
        return array.view(np.uint8) != 0  # kernels rely on a bool being 0 or 1
    return array.astype(dtype, copy=not array.flags.writeable or not array.dtype.isnative)


def as_memory(flat: Array, what: str) -> Tensor:
    if dtypes.numpy_name(flat.dtype) not in dtypes.BY_NAME:
        raise unsupported(what, flat.dtype.name)
    return from_own_array(flat)


def unsupported(what: str, dtype: str) -> CheckpointError:
    return CheckpointError(f"{what} has dtype {dtype}, which numtensor lacks; convert it where it was saved")


def view_of(memory: Tensor, offset: Any, shape: Any, strides: Any) -> Tensor:
    """A leaf in the elements of the flat tensor `memory`, all of which it is checked to stay within."""
    (offset,), shape, strides = extents([offset], "an offset"), extents(shape, "a shape"), extents(strides, "a stride")
    own = memory._layout
    if len(shape) != len(strides):
        raise CheckpointError(f"it is damaged: a tensor has shape {list(shape)} and strides {list(strides)}")
    try:
        layout = own.resized(shape) if 0 in shape else own.restrided(shape, strides)
    except RuntimeError as error:
        raise CheckpointError(f"it is damaged: {error}") from None
    if layout.numel and offset + layout.span > own.numel:
        raise CheckpointError(
            f"it is damaged: a tensor of shape {list(shape)} with strides {list(strides)} at offset {offset} "
            f"reaches outside its storage of {own.numel} elements"
        )
    return handle(layout, memory._storage, memory._address + (offset * own.dtype.itemsize if layout.numel else 0))


def leaf(kind: type[Tensor], value: Tensor, requires_grad: Any) -> Tensor:
    if expect(requires_grad, bool, "requires_grad") and not value._layout.dtype.has_gradients:
        raise CheckpointError(f"it is damaged: a tensor of {value._layout.dtype.name} requires a gradient")
    tensor = bare(kind)
    become(tensor, value)
    return requires_grad_(tensor, requires_grad)


def set_attributes(target: Any, attributes: Any) -> None:
    """A user's own attributes. Those that make a tensor work are out of a file's reach."""
    for name, value in expect(attributes, dict, "the table of an object's attributes").items():
        if expect(name, str, "an attribute's name").startswith("_") and hasattr(type(target), name):
            raise CheckpointError(f"it tries to set the internal attribute {name} of a {type(target).__name__}")
        vars(target)[name] = value


def set_attributes_of_dict(target: Any, attributes: dict[Any, Any]) -> None:
    """All but `_metadata`. One with the name of a method would change what reading the dict does."""
    own = [name for name in attributes if type(name) is str and name != "_metadata" and not hasattr(dict, name)]
    set_attributes(target, {name: attributes[name] for name in own})


def with_metadata(state_dict: Any, metadata: Any) -> Any:
    """A state_dict with what each module noted about itself, such as its version."""
    for entry in expect(metadata, (dict, OrderedDict), "a state_dict's metadata").values():
        expect(entry, (dict, OrderedDict), "a module's metadata")
    state_dict._metadata = metadata
    return state_dict


def placer(map_location: Any) -> Placer:
    """place(memory, saved_device) moves memory to where `map_location` wants it."""
    if isinstance(map_location, (str, devices.device)):
        devices.resolve(map_location)
    elif not (map_location is None or isinstance(map_location, dict) or callable(map_location)):
        raise TypeError(f"load: map_location must be a device, a dict or a function, not {type(map_location).__name__}")

    def place(memory: Tensor, saved: str) -> Tensor:
        target = map_location.get(saved) if isinstance(map_location, dict) else map_location
        if callable(target) and (target := _placed_by(target, memory, saved)) is not None:
            return target
        try:
            device = devices.resolve(saved if target is None else target)
        except RuntimeError as error:
            raise CheckpointError(f"it has tensors on {saved[:40]} ({error}); pass map_location='cpu'") from None
        return memory.to(device)

    return place


def _placed_by(function: Callable[..., Any], memory: Tensor, saved: str) -> Tensor | None:
    try:
        moved = function(memory, saved)
    except Exception as error:  # which a reader would otherwise blame on the file
        raise RuntimeError(f"load: the map_location function raised {error!r}") from error
    if moved is not None and not (isinstance(moved, Tensor) and moved.shape == memory.shape and moved.is_contiguous()):
        raise RuntimeError("load: a map_location function must return the memory it got, on any device, or None")
    return moved

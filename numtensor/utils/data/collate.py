"""From a list of samples to a batch."""

from __future__ import annotations

import copy
from collections.abc import Mapping, MutableMapping, Sequence
from typing import Any

import numpy as np

from numtensor.base import dtypes
from numtensor.core import devices
from numtensor.core.tensor import Tensor
from numtensor.interop.exchange import from_own_array
from numtensor.operations.creation import as_tensor, tensor
from numtensor.operations.joining import stack
from numtensor.primitives.transfer import to_device

_REMEDY = "make the samples alike, or pass a collate_fn"


def default_collate(batch: Sequence[Any]) -> Any:
    """Stacks tensors, arrays and numbers along a new first dim, in each place of the samples' tuples and dicts.

    >>> from numtensor.utils.data import default_collate
    >>> default_collate([{"x": (0, 0.5), "name": "a"}, {"x": (1, 1.5), "name": "b"}])
    {'x': [tensor([0, 1]), tensor([0.5000, 1.5000], dtype=numtensor.float64)], 'name': ['a', 'b']}
    """
    if not len(batch):
        raise IndexError("default_collate: the batch is empty")
    first = batch[0]
    if isinstance(first, (str, bytes)):
        return batch
    if isinstance(first, (Tensor, np.ndarray)):
        if len(shapes := {getattr(each, "shape", None) for each in batch}) > 1:
            listed = ", ".join(sorted(str(shape and list(shape)) for shape in shapes))
            raise RuntimeError(f"default_collate: cannot stack samples of the shapes {listed}; {_REMEDY}")
        if all(type(each) is np.ndarray and each.dtype == first.dtype for each in batch):
            return to_device(from_own_array(np.array(batch, order="C")), devices.resolve(None))
        return stack([as_tensor(each) for each in batch])
    if isinstance(first, (int, float, np.generic)):
        return tensor(batch, dtype=dtypes.float64 if isinstance(first, float) else None)
    if isinstance(first, Mapping):
        if any(not isinstance(each, Mapping) or each.keys() != first.keys() for each in batch):
            raise KeyError(f"default_collate: not all samples have the keys {list(first)}; {_REMEDY}")
        return _like(first, {key: default_collate([each[key] for each in batch]) for key in first})
    if isinstance(first, Sequence):
        if any(len(each) != len(first) for each in batch):
            raise RuntimeError(f"default_collate: the samples are sequences of different lengths; {_REMEDY}")
        return _like(first, [default_collate(column) for column in zip(*batch)])
    raise TypeError(f"default_collate: cannot batch a {type(first).__name__}; return a tensor, or pass a collate_fn")


def default_convert(data: Any) -> Any:
    """What a DataLoader without batches does to a sample: NumPy's numeric arrays and scalars become tensors."""
    if isinstance(data, (np.ndarray, np.generic)):
        return data if data.dtype.kind in "OSU" else as_tensor(data)
    if isinstance(data, Mapping):
        return _like(data, {key: default_convert(value) for key, value in data.items()})
    if isinstance(data, Sequence) and not isinstance(data, (str, bytes)):
        return _like(data, [default_convert(each) for each in data])
    return data


def _like(sample: Any, contents: Any) -> Any:
    """Named tuples and mutable mappings keep their type. Other containers become lists and dicts."""
    if isinstance(sample, MutableMapping):
        same = copy.copy(sample)
        same.update(contents)
        return same
    return type(sample)(*contents) if hasattr(sample, "_fields") else contents

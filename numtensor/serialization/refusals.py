"""Why `save` does not take a value."""

from __future__ import annotations

import dataclasses
from collections import OrderedDict
from typing import Any

import numpy as np

from numtensor.core.tensor import Tensor
from numtensor.serialization import format

Path = tuple[Any, ...]  # the keys that lead from the saved object to a value


def too_deep() -> ValueError:
    return ValueError(f"save: containers nest at most {format.MAX_DEPTH} deep; does one hold itself?")


def metadata_of(state_dict: Any, path: Path) -> Any:
    """A copy of what each module noted about itself, if it is what `load` expects."""
    metadata = state_dict._metadata
    if not isinstance(metadata, dict) or not all(type(each) in (dict, OrderedDict) for each in metadata.values()):
        raise TypeError(f"save: the _metadata of {_place(path)} must be a dict with a dict for each module")
    return metadata.copy()


def _place(path: Path) -> str:
    return "obj" + "".join(f"[{key!r}]" for key in path)


def unsavable(value: Any, path: Path) -> TypeError:
    if hasattr(value, "state_dict"):
        remedy = "save its state_dict()"
    elif dataclasses.is_dataclass(value):
        remedy = "save dataclasses.asdict of it"
    elif isinstance(value, Tensor):
        remedy = "run its lazy module once first" if hasattr(value, "materialize") else "save its detach()"
    elif callable(value):
        remedy = "leave it out, and save a model as its state_dict()"
    else:
        remedy = "convert it to tensors, numbers, strings, lists and dicts"
    kind = f"{type(value).__name__} of {value.dtype}" if type(value) is np.ndarray else type(value).__name__
    return TypeError(f"save: {_place(path)} is a {kind}, and a checkpoint holds no code; {remedy}")

"""The names that checkpoints use. Files hold them, so none may change or go. docs/checkpoints.md explains them."""

from __future__ import annotations

from argparse import Namespace
from collections import Counter, OrderedDict, deque
from types import SimpleNamespace
from typing import Any

from numtensor.base.dtypes import NAMES_IN_FILES
from numtensor.core.tensor import Tensor
from numtensor.nn.parameter import Buffer, Parameter

VERSION = 1
METADATA_KEY = "numtensor"
MAX_HEADER_BYTES = 100_000_000  # safetensors reads no more
MAX_DEPTH = 100

COLLECTIONS: dict[str, Any] = {"tuple": tuple, "set": set, "frozenset": frozenset}
MAPPINGS: dict[str, Any] = {"dict": dict, "OrderedDict": OrderedDict, "Counter": Counter}
NAMESPACES: dict[str, Any] = {"Namespace": Namespace, "SimpleNamespace": SimpleNamespace}
TENSORS: dict[str, Any] = {"Tensor": Tensor, "Parameter": Parameter, "Buffer": Buffer}
FACTORIES: dict[str, Any] = {  # of a defaultdict
    "list": list, "dict": dict, "set": set, "int": int, "float": float, "str": str, "Counter": Counter,
    "OrderedDict": OrderedDict, "deque": deque,
}  # fmt: skip
# What numtensor adds to PyTorch's zip format. The member CLASSES has the kind and the fields of each named tuple and
# dataclass, by its name in the pickle, so that `load` can do without the class.
CLASSES = "numtensor/classes.json"
SET_ATTRIBUTES = "numtensor.serialization.set_attributes"
IS_BUFFER = "_is_buffer"  # the attribute by which PyTorch knows a Buffer
IN_PAIRS = "complex128"  # safetensors lacks it, so this node says that a tensor's entry holds pairs of float64
ELEMENT_TYPES = {names.safetensors: dtype for dtype, names in NAMES_IN_FILES.items() if names.safetensors}

"""What each name in a pickle stands for: one of our builders, something that the program admitted, or nothing."""

from __future__ import annotations

import io
from collections.abc import Callable
from typing import Any

from numtensor.base import dtypes, memory_formats
from numtensor.core.tensor import Tensor
from numtensor.nn.module import Module
from numtensor.operations.declaring.declaration import ops_in
from numtensor.serialization import arrays, python_pickles, torch_pickles
from numtensor.serialization.admitted import admitted_by_name
from numtensor.serialization.tensors import CheckpointError, unsupported
from numtensor.serialization.unpickling import Builder, Unpickler, check_finished
from numtensor.serialization.values import known_class

_BUILDERS = torch_pickles.ALLOWED | python_pickles.ALLOWED
_OTHER_NAMES = {"torch.cuda": "torch", **python_pickles.OTHER_NAMES}
_CONSTANTS = {
    "builtins.Ellipsis": ...,
    **{f"numpy.{name}": cls for name, cls in arrays.SCALAR_TYPES.items()},
    **{f"torch.{name}": dtype for name, dtype in dtypes.BY_NAME.items()},
    **{
        f"torch.{name}": each
        for name, each in vars(memory_formats).items()
        if type(each) is memory_formats.memory_format
    },
}
_LACKING_DTYPES = ("uint16", "uint32", "uint64", "float8", "float4", "complex32")


class NotAdmitted(CheckpointError):
    def __init__(self, *names: str) -> None:
        self.names = names
        listed = ", ".join(name[:200] for name in names[:20])
        if any(name.startswith("torch.") for name in names):
            remedy = "In PyTorch, save a state_dict() and plain values."
        else:
            remedy = (
                "If you trust it, load it within `with torch.serialization.safe_globals([...])`, naming those. "
                "For a whole model, import its classes and pass weights_only=False. "
                "For an enum or a named tuple, it is enough to import it first."
            )
        verb = "is" if len(names) == 1 else "are"
        super().__init__(
            f"its pickle refers to {listed}, which {verb} not on the allow-list, since no code from a file is run. "
            + remedy
        )


def _full_name(module: str, name: str) -> str:
    return f"{_OTHER_NAMES.get(module, module)}.{name}"


def has_builder(module: str, name: str) -> bool:
    """Whether this name can never stand for the class or function itself."""
    return _full_name(module, name) in _BUILDERS


def _refuse_reference(reference: Any) -> Any:
    raise CheckpointError("it is damaged: it refers to a storage where none belongs")


class Names:
    """The names of one file. `takes_models` adds the modules that the program has imported, and numtensor's ops."""

    def __init__(self, takes_models: bool = False) -> None:
        self.takes_models = takes_models
        self.admitted = admitted_by_name()
        self.described: dict[str, Any] = {}  # see format.CLASSES
        self.found: dict[tuple[str, str], Any] = {}

    def unpickle(
        self, stream: io.BytesIO, storage: Callable[[Any], Any] = _refuse_reference, is_result: bool = True
    ) -> Any:
        """The next pickle's value. One that is no result may hold the names of classes."""
        value = Unpickler(stream, self.find, storage, self.admitted.values()).run()
        if is_result:
            check_finished(value)
        return value

    def find(self, module: str, name: str) -> Any:
        if (module, name) not in self.found:
            self.found[module, name] = self._look_up(module, name)
        return self.found[module, name]

    def _look_up(self, module: str, name: str) -> Any:
        full = _full_name(module, name)
        if full in _BUILDERS:
            return Builder(full, _BUILDERS[full], full in python_pickles.HASHING)
        if full in _CONSTANTS:
            return _CONSTANTS[full]
        if full in self.admitted:
            return self.admitted[full]
        if module == "torch" and (name.endswith("Storage") or name.startswith(_LACKING_DTYPES)):
            raise unsupported("a tensor", name[:40].removesuffix("Storage"))
        if full in self.described:
            return python_pickles.builder_of_described_class(module, name.partition("#")[0], *self.described[full])
        if builder := python_pickles.builder_of_known_class(module, name):
            return builder
        if self.takes_models and (part := _part_of_a_model(module, name)) is not None:
            return part
        raise NotAdmitted(full)


def _part_of_a_model(module: str, name: str) -> Any:
    """A file can mention these, and fill a blank module with attributes. It cannot call them."""
    if module in ("numtensor", "numtensor.nn.functional"):
        return ops_in("numtensor" if module == "numtensor" else "nn.functional").get(name)
    # PyTorch's layers have attributes other than ours, even where `torch` is a name for numtensor.
    cls = None if module.partition(".")[0] == "torch" else known_class(module, name)
    return cls if cls is not None and issubclass(cls, (Module, Tensor)) and not hasattr(cls, "__del__") else None

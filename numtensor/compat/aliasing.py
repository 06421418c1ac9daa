"""Makes `import torch` give numtensor."""

from __future__ import annotations

import importlib
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType
from typing import Any

from numtensor.base import printed_names
from numtensor.base.namespaces import compatible_listings
from numtensor.compat import lookup, version

# Each package of PyTorch's distribution, and the module that stands in for it.
ROOTS = {"torch": "numtensor", "functorch": "numtensor._functorch"}

# It holds the metadata of a distribution named torch, and a module for each root. Children that `multiprocessing` or
# joblib start are given their parent's `sys.path` before they import anything, so they find numtensor there too.
_SEARCH_PATH = str(Path(__file__).with_name("search_path"))


def own_name(name: str) -> str | None:
    """`numtensor.nn` for `torch.nn`, and None for a name outside PyTorch."""
    root, dot, rest = name.partition(".")
    return ROOTS[root] + dot + rest if root in ROOTS else None


def own_module(name: str) -> ModuleType | None:
    """What `import torch.X` gives: the very module `numtensor.X`, so that no class exists twice."""
    own = own_name(name) or name
    try:
        return importlib.import_module(own)
    except ModuleNotFoundError as error:
        if error.name != own:
            raise
    return lookup.shadowed_module(own) if own in compatible_listings() else None


class _IgnoresOneModule(ModuleType):
    """Python ends an import by binding the module in its package. That must not replace a function of its name."""

    def __setattr__(self, name: str, value: Any) -> None:
        if isinstance(value, ModuleType):
            super().__setattr__("__class__", ModuleType)
        else:
            super().__setattr__(name, value)


class _Aliases:
    """Finds and loads the modules below the roots. For one that is missing, `NamespaceFinder` gives the error."""

    def find_spec(self, name: str, path: Sequence[str] | None = None, target: Any = None) -> ModuleSpec | None:
        if own_name(name) is None or (module := own_module(name)) is None:
            return None
        origin = getattr(module, "__file__", None)
        return ModuleSpec(name, self, origin=origin, loader_state=module, is_package=True)  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        """Python makes a placeholder. Given the real module, it would overwrite that module's `__spec__`."""

    def exec_module(self, placeholder: Any) -> None:
        module: ModuleType = placeholder.__spec__.loader_state
        sys.modules[placeholder.__name__] = module
        if placeholder.__spec__.name not in ROOTS and lookup.is_shadowed(module.__name__):
            parent = sys.modules[module.__name__.rpartition(".")[0]]
            vars(parent)  # it loads what the namespace lacks, which no other class would do
            parent.__class__ = _IgnoresOneModule


_ALIASES = _Aliases()


def install_as_torch() -> None:
    """From now on `import torch` and all its submodules give numtensor, here and in children of `multiprocessing`.

    Call it before anything imports PyTorch; otherwise it raises, and changes nothing. A second call does nothing.
    `torch.__version__` and the metadata of the package `torch` then report the version of the API, 2.13.
    For a script, `python -m numtensor run script.py` does the same.
    """
    package = sys.modules["numtensor"]
    if sys.modules.get("torch") not in (None, package):
        raise RuntimeError(
            "install_as_torch: PyTorch is already imported, and the modules that imported it would keep using it. "
            "Restart Python or the notebook's kernel, and call install_as_torch() before any other import."
        )
    if _SEARCH_PATH not in sys.path:
        # Scripts take the first entry for their own folder, so it stays first unless PyTorch is installed there.
        keeps_first = sys.path and not any(Path(sys.path[0]).glob("torch-*-info"))
        sys.path.insert(1 if keeps_first else 0, _SEARCH_PATH)
    if _ALIASES not in sys.meta_path:
        sys.meta_path.insert(0, _ALIASES)
    vars(package)["__version__"] = version.__version__
    printed_names.package = "torch"
    sys.modules["torch"] = package


def take_over_import(root: str) -> None:
    """Puts numtensor in the place of the module of `search_path` that is being imported."""
    del sys.modules[root]
    install_as_torch()
    sys.modules[root] = importlib.import_module(ROOTS[root])

"""The modules and names that exist only because programs written for PyTorch import them.

A row gives a module, and for each source the names that it takes from there. Paths start below `torch`, sources below
`numtensor`, and "" is the top level. `new=old` renames, and `*` is the source's `__all__`. A row for one of numtensor's
public namespaces adds to it. The packages above a module need no row.
"""

from __future__ import annotations

from numtensor.compat.regrouped import REGROUPED

PATHS: dict[str, dict[str, str]] = {
    **REGROUPED,
    "": {"compat.aliasing": "install_as_torch"},
    "version": {"compat.version": "*"},
    "torch_version": {"compat.version": "TorchVersion __version__"},
    "_functorch": {"func": "*"},
}

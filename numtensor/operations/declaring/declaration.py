"""The `op` decorator, which says where an op appears and in which forms.

    @op("numtensor", "Tensor", out=True, in_place=True, aliases=["clip"])
    def clamp(input: Tensor, min: Operand | None = None, max: Operand | None = None) -> Tensor:

This gives `numtensor.clamp` and `numtensor.clip`, both with `out=`, and the methods `clamp`, `clip`, `clamp_` and
`clip_`. Nobody lists an op a second time: each namespace asks `ops_in` for its own, and the type stubs and the index by
which an op's family is imported on first use are generated from the declarations.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, Literal, NamedTuple, get_args

from numtensor.base import first_use, index
from numtensor.core.observers import F
from numtensor.core.overriding.diverting import overridable
from numtensor.operations.declaring.border import Border, general_border
from numtensor.operations.declaring.in_place import InPlace, Overwrite
from numtensor.operations.declaring.widening import Widens, widening

Owner = Literal["numtensor", "Tensor", "fft", "signal.windows", "linalg", "special", "nn.functional", "nn.utils"]


class Declaration(NamedTuple):
    """What is known of a public op beyond its function's own signature."""

    family: str  # the module whose import declares it
    takes_out: bool = False
    made_from: Callable[..., Any] | None = None  # of an in-place form: the op whose arguments it takes
    in_place: InPlace | None = None  # and how it was made


DECLARATIONS: dict[Callable[..., Any], Declaration] = {}  # by the public function, which is the border's wrapper
_OPS: dict[str, dict[str, Callable[..., Any]]] = {owner: {} for owner in get_args(Owner)}


@cache
def ops_in(owner: Owner) -> first_use.LazyTable:
    """By name, the ops of a namespace or of Tensor. Taking one imports its family."""
    return first_use.LazyTable(index.OPS.get(owner, {}), lambda family, name: _OPS[owner][name])


def declared_so_far(owner: Owner) -> dict[str, Callable[..., Any]]:
    """Those of the families that have been imported, whether or not the index has them."""
    return _OPS[owner]


def op(
    *owners: Owner,
    out: bool = False,
    in_place: InPlace | bool = False,
    aliases: Sequence[str] = (),
    widens: Widens = False,
    name: str | None = None,
    border: Border = general_border,
) -> Callable[[F], F]:
    """Declares a public op.

    - `owners`: where it appears. With "Tensor" it is a method, whose first argument is the tensor.
    - `out`: it also takes `out=`.
    - `in_place`: Tensor gets the form with an underscore. True stands for `Overwrite()`.
    - `aliases`: more names, in each owner and for the in-place form. One like "Tensor.inverse" names its own owner.
    - `widens`: it has several steps, so it takes float16 and bfloat16 as float32, and rounds once at the end.
    - `name`: for a function whose own name is not the public one, as when a factory made it.
    - `border`: the wrapper that callers get, from `border.py`.
    """

    def declare(function: Any) -> Any:
        family = _module_being_imported()
        own_name = name or function.__name__
        names = [own_name, *(alias for alias in aliases if "." not in alias)]
        public = border(widening(function, own_name, widens) if widens else function, own_name, out)
        _register(public, Declaration(family, takes_out=out), owners, names)
        for alias in aliases:
            owner, _, last = alias.rpartition(".")
            if owner:
                _OPS[owner][last] = public
        if in_place:
            style = Overwrite() if in_place is True else in_place
            method = general_border(style.method_for(public), f"{own_name}_", False)
            declaration = Declaration(family, made_from=public, in_place=style)
            _register(method, declaration, ["Tensor"], [f"{each}_" for each in names])
        return public

    return declare


def _module_being_imported() -> str:
    """A function's own module would not do, since one family's factory can make the ops of another."""
    bodies = (frame for frame in first_use.frames_from(sys._getframe(2)) if frame.f_code.co_name == "<module>")
    return next((frame.f_globals["__name__"] for frame in bodies), "")


def _register(public: Any, declaration: Declaration, owners: Sequence[str], names: Sequence[str]) -> None:
    DECLARATIONS[public] = declaration
    overridable(public)
    for owner in owners:
        _OPS[owner].update(dict.fromkeys(names, public))
    # A pickle finds a function by these two attributes, so they give its public path.
    home = owners[0]
    public.__module__ = "numtensor" if home in ("numtensor", "Tensor") else f"numtensor.{home}"
    public.__qualname__ = f"Tensor.{names[0]}" if home == "Tensor" else names[0]

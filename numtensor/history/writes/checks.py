"""The writes that are refused."""

from __future__ import annotations

from numtensor.core.conjugates import ConjugateVersion
from numtensor.core.dispatch import current
from numtensor.core.overlap import overlap
from numtensor.core.state import state, switched
from numtensor.core.tensor import TAKEN_UNDER_NO_GRAD, Tensor
from numtensor.history.aliasing import check_irregular, locate, outermost_base
from numtensor.history.writes.borrowed import take_back
from numtensor.primitives.views import Region


def check_writable(op: str, target: Tensor, gets_history: bool = False) -> None:
    """For a write to the memory of `target`. `gets_history` says that the value to be written requires a gradient."""
    if type(target._storage.version) is ConjugateVersion:
        raise conjugate_refusal(op)
    check_assignable(op, target, gets_history)


def conjugate_refusal(op: str) -> RuntimeError:
    return RuntimeError(
        f"{op}: the result of conj(), adjoint(), H or mH is a copy, and here a write to it would not reach the "
        "original. Write the conjugate values to the original, or take a copy of its own with resolve_conj()."
    )


def check_assignable(op: str, target: Tensor, gets_history: bool = False) -> None:
    """As `check_writable`, for a value that goes to `mutation.write`, which takes conjugates too."""
    take_back(target)
    base = target if target._base is None else target._base
    is_recorded = state.grad_enabled and (gets_history or base._node is not None)
    uses_region = is_recorded or state.level is not None  # which needs a base whose elements are all distinct
    if target._layout.repeats_elements() or (uses_region and base._layout.repeats_elements()):
        raise RuntimeError(
            f"{op}: several elements of the target share one memory location, as after expand(); clone() it first"
        )
    if not state.grad_enabled:
        return
    if base._node is not None and base._node.plan is None:
        what = "a leaf tensor" if base is target else "a view of a leaf tensor"
        raise RuntimeError(
            f"{op}: {what} that requires grad cannot be changed in place while gradients are recorded. "
            "Do it under `with numtensor.no_grad():`, or change a clone()."
        )
    if is_recorded and target._base is not None and target._base_node is TAKEN_UNDER_NO_GRAD:
        raise RuntimeError(
            f"{op}: this view was taken under no_grad and is changed with gradients on. "
            "Take it and change it in the same mode."
        )
    if gets_history:
        check_leaf_views(op, target, base)


def check_leaf_views(op: str, target: Tensor, base: Tensor) -> None:
    """For a write of values that have derivatives, which a view that was made a leaf would drop."""
    views = outermost_base(base)._leaf_views
    for leaf in list(views.values()) if views else ():
        is_alias = leaf._node is not None and leaf._storage is target._storage
        if is_alias and overlap(leaf._address, leaf._layout, target._address, target._layout):
            raise RuntimeError(
                f"{op}: a view of the target is a leaf that requires grad, so it cannot take values that have "
                "derivatives of their own. Make the leaf from a clone() of the view, or from its detach()."
            )


def checked_target(op: str, target: Tensor, gets_history: bool) -> tuple[Tensor, Tensor, Region | None]:
    """The checked target, its base, and its place there. Inside a transform both are tensors of that level."""
    level = state.level
    target = current(target)
    check_writable(op, target, gets_history)
    if level is not None and target._storage.level is not level and id(target._storage) not in level.aliasing.logs:
        level.aliasing.start_log(target._storage)
        target = current(target)  # now that there is a log, a tensor from outside gives its proxy
    base, region = locate(target)
    if region is None and (level is not None or (state.grad_enabled and (gets_history or base._node is not None))):
        check_irregular(op, target, base)
    source = base._alias_info.source
    while source is not None:  # a write-back that would be refused is refused now, at the user's line
        with switched(grad_enabled=state.grad_enabled and bool(level and level.outer_grad_enabled)):
            check_writable(op, source, gets_history and source._node is not None)
        source = (source if source._base is None else source._base)._alias_info.source
    return target, base, region


def check_castable(op: str, result: Tensor, target: Tensor) -> None:
    if result._layout.dtype.kind > target._layout.dtype.kind:
        raise RuntimeError(
            f"{op}: a result of dtype {result._layout.dtype.name} cannot be stored in a tensor of "
            f"{target._layout.dtype.name}; convert the target first"
        )

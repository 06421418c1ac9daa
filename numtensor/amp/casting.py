"""Casts the operands of ops inside `autocast`.

The casts are ordinary ops, made at the border before an op starts. So derivatives, transforms, `checkpoint` and
`compile` need not know of them. Nothing is cached, since no cache could notice each way of changing a weight.

Only the ops that have a policy are intercepted, and only once a program has switched `autocast` on.
"""

from __future__ import annotations

import functools
import sys
import threading
from collections.abc import Callable
from types import FrameType
from typing import Any

from numtensor.amp.policies import CONDITIONS, POLICIES, Policy
from numtensor.base import dtypes, system
from numtensor.base.interrupts import uninterrupted
from numtensor.core.overriding.diverting import has_failed_for_tensor_like, retry
from numtensor.core.state import state
from numtensor.core.tensor import Tensor
from numtensor.operations.declaring.border import intercept
from numtensor.operations.declaring.declaration import ops_in
from numtensor.primitives.copies import cast
from numtensor.tensor_api.operators import make_overridable

# Parts of numtensor, by the start of their modules' names. The first lie between a caller and its op.
_GO_BETWEENS = ("operations.declaring.border.", "tensor_api.", "core.overriding.", "amp.casting.")
# These call ops on the user's behalf: layers, and whatever takes a function, as in `vmap(torch.mm)`.
_ACTING_FOR_USERS = (
    "nn.layers.",
    "nn.functional.multi_head.",
    "nn.module.",
    "autograd.",
    "compilation.",
    "testing.",
    "transforms.",
    "utils.",
)

_lock = threading.RLock()
system.hold_across_fork(_lock)
_is_installed = False


def is_eligible(value: Any, device: str) -> bool:
    """Whether `autocast` for that device may change its dtype."""
    if not isinstance(value, Tensor):
        return False
    element = value._layout.dtype
    return value._layout.device == device and element.is_real_float and element is not dtypes.float64


def _comes_from_user(frame: FrameType | None) -> bool:
    """Composite ops, derivative rules and optimisers call public ops too, and must get the dtypes that they ask for."""
    while frame is not None:
        package, _, part = f"{frame.f_globals.get('__name__')}.".partition(".")
        if package != "numtensor" or not frame.f_code.co_filename.endswith(".py"):  # as for a docstring's example
            return True
        if not part.startswith(_GO_BETWEENS):
            return part.startswith(_ACTING_FOR_USERS)
        frame = frame.f_back
    return True


def _mapped(convert: Callable[[Any], Any], value: Any) -> Any:
    """An op takes tensors alone, or in one list."""
    return type(value)(map(convert, value)) if type(value) in (list, tuple) else convert(value)


def _cast_for(device: str, lower: dtypes.dtype, name: str, args: Any, kwargs: dict[str, Any]) -> Any:
    """The arguments, with the tensors on one device converted."""
    policy = POLICIES[device].get(name)
    values = [each for arg in (*args, *kwargs.values()) for each in (arg if type(arg) in (list, tuple) else (arg,))]
    found = [each._layout.dtype for each in values if is_eligible(each, device)]
    condition = CONDITIONS.get((device, name))
    if policy is None or not found or (condition and not condition(*args, **kwargs)):
        return args, kwargs
    if policy is Policy.REFUSED:
        raise RuntimeError(
            "it is unsafe under autocast, since its gradient can overflow float16; "
            f"leave out the sigmoid and call {name}_with_logits, or call it inside autocast(enabled=False)"
        )
    to = lower if policy is Policy.LOWER else dtypes.float32
    if policy is Policy.WIDEST:
        to = functools.reduce(dtypes.promote_types, found)

    def convert(value: Any) -> Any:
        return cast(value, to) if is_eligible(value, device) else value

    return [_mapped(convert, arg) for arg in args], {key: _mapped(convert, arg) for key, arg in kwargs.items()}


def _with_casts(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
    def call(*args: Any, **kwargs: Any) -> Any:
        modes = state.autocast
        if modes is not None and modes.enabled and _comes_from_user(sys._getframe(1)):
            for device in modes.enabled:
                args, kwargs = _cast_for(device, getattr(modes, device), name, args, kwargs)
        result = function(*args, **kwargs)
        # An operator takes this frame for its caller, and so does not hand a user's call to a tensor-like.
        if result is NotImplemented and has_failed_for_tensor_like(args, kwargs):
            return retry(call, args, kwargs)
        return result

    call.__code__ = call.__code__.replace(co_name=name.rpartition(".")[2])  # for `errors.running_op`
    return call


def ops_named(name: str) -> set[Callable[..., Any]]:
    """The public functions for a name in `POLICIES`, apart from Python's operators."""
    owner, _, last = name.rpartition(".")
    owners: Any = [owner] if owner else ["numtensor", "Tensor", "nn.functional"]
    return {ops_in(each)[last] for each in owners if last in ops_in(each)}


def _intercept_all(ops: dict[str, set[Callable[..., Any]]]) -> None:
    global _is_installed
    for name, functions in ops.items():
        if name.startswith("__"):
            operator = getattr(Tensor, name)
            setattr(Tensor, name, functools.wraps(operator)(_with_casts(name, operator)))
            make_overridable(name, getattr(Tensor, name))  # or a cast would take the class from an operand
        for public in functions:
            intercept(public, functools.partial(_with_casts, name))
    _is_installed = True


def install() -> None:
    """Must have been called before `state.autocast` enables a device."""
    if not _is_installed:
        ops = {name: ops_named(name) for table in POLICIES.values() for name in table}  # it imports their families
        with _lock:
            if not _is_installed:
                uninterrupted(_intercept_all, ops)

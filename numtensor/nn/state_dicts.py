"""A Module's state as a flat dict, and back."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from numtensor.autograd.modes import no_grad
from numtensor.core.tensor import Tensor
from numtensor.nn.parameter import Parameter

if TYPE_CHECKING:
    from numtensor.nn.module import Module

EXTRA = "_extra_state"  # the key of what a module's `get_extra_state` returns


class IncompatibleKeys(NamedTuple):
    missing_keys: list[str]
    unexpected_keys: list[str]

    def __repr__(self) -> str:
        if not self.missing_keys and not self.unexpected_keys:
            return "<All keys matched successfully>"
        return f"IncompatibleKeys(missing_keys={self.missing_keys}, unexpected_keys={self.unexpected_keys})"


def _own(module: Module) -> dict[str, Tensor]:
    members = module._parameters | module._buffers
    return {name: x for name, x in members.items() if x is not None and name not in module._non_persistent_buffers_set}


def _run_hooks(module: Module, moment: str, *args: Any) -> None:
    for hook in list(module._state_hooks.get(moment, {}).values()):
        hook.function(module, *args)


def collect(module: Module, state: dict[str, Any], prefix: str, keep_vars: bool) -> dict[str, Any]:
    _run_hooks(module, "before_save", prefix, keep_vars)
    state.update({prefix + name: x if keep_vars else x.detach() for name, x in _own(module).items()})
    if hasattr(module, "get_extra_state"):
        state[prefix + EXTRA] = module.get_extra_state()
    for name, child in module._modules.items():
        if child is not None:
            child.state_dict(destination=state, prefix=f"{prefix}{name}.", keep_vars=keep_vars)
    _run_hooks(module, "after_save", state, prefix, {})
    return state


def load(root: Module, given: Mapping[str, Any], strict: bool, assign: bool) -> IncompatibleKeys:
    if not isinstance(given, Mapping):
        raise TypeError(f"load_state_dict: expected a dict of tensors, got {type(given).__name__}")
    state, keys = dict(given), IncompatibleKeys([], [])
    errors: list[str] = []
    slots: dict[str, tuple[Module, str]] = {}
    tree = list(root.named_modules(remove_duplicate=False))
    for path, module in tree:
        prefix = f"{path}." if path else ""
        _run_hooks(module, "before_load", state, prefix, {}, strict, *keys, errors)
        names = [*_own(module), *([EXTRA] if hasattr(module, "set_extra_state") else [])]
        slots.update({prefix + name: (module, name) for name in names})
    # Checkpoints older than batch norm's counter lack it, and PyTorch takes them.
    keys.missing_keys.extend(key for key in slots if key not in state and slots[key][1] != "num_batches_tracked")
    keys.unexpected_keys.extend(key for key in state if key not in slots)
    found = [(key, *slot) for key, slot in slots.items() if key in state]
    for key, module, name in found:
        if name != EXTRA and (fault := _misfit(getattr(module, name), state[key], assign)):
            errors.append(f"{key} {fault}")

    # A hook that runs after loading may excuse keys, so only then do they count.
    may_excuse = any(module._state_hooks.get("after_load") for _, module in tree)
    _refuse(root, errors, keys if strict and (errors or not may_excuse) else None)
    targets = {id(getattr(module, name)._storage): key for key, module, name in found if name != EXTRA}
    with no_grad():
        for key, _, name in found:
            if name != EXTRA and not assign and targets.get(id(state[key]._storage), key) != key:
                state[key] = state[key].clone()  # another key's copy would overwrite it
        for key, module, name in found:
            _store(module, name, state[key], assign)
    for _, module in reversed(tree):
        _run_hooks(module, "after_load", keys)
    _refuse(root, [], keys if strict else None)
    return keys


def _misfit(own: Tensor, value: Any, assign: bool) -> str | None:
    if not isinstance(value, Tensor):
        return f"must be a tensor, not {type(value).__name__}"
    if value.shape != own.shape and (own.ndim, value.shape) != (0, (1,)):
        return f"has a size mismatch: {list(value.shape)} in the state and {list(own.shape)} in the model"
    if assign and own.requires_grad and not value.is_floating_point():
        return f"requires a gradient, so it cannot become {value.dtype}"
    return None


def _store(module: Module, name: str, value: Any, assign: bool) -> None:
    if name == EXTRA:
        module.set_extra_state(value)
        return
    own = getattr(module, name)
    value = value if value.shape == own.shape else value.reshape(own.shape)
    if not assign:
        own.copy_(value)
    elif name in module._buffers:
        setattr(module, name, value)
    else:
        parameter = value if isinstance(value, Parameter) else Parameter(value, False)
        setattr(module, name, parameter.requires_grad_(own.requires_grad))


def _refuse(root: Module, errors: list[str], keys: IncompatibleKeys | None) -> None:
    for what, names in zip(("Missing", "Unexpected"), keys or ()):
        if names:
            errors = [*errors, f"{what} key(s): {', '.join(map(repr, names))}; strict=False passes over them"]
    if errors:
        raise RuntimeError("\n  ".join([f"load_state_dict: the state does not fit {type(root).__name__}:", *errors]))

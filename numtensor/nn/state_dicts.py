"""A Module's state as a flat dict, and back."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, NamedTuple

from numtensor.autograd.modes import no_grad
from numtensor.core.tensor import Tensor
from numtensor.history.leaves import RemovableHandle
from numtensor.nn.hooks import Hook, hooks_in, register
from numtensor.nn.parameter import Parameter
from numtensor.nn.uninitialized import is_lazy

if TYPE_CHECKING:
    from numtensor.nn.module import Module

EXTRA = "_extra_state"  # the key of what a module's `get_extra_state` returns
ASSIGN = "assign_to_params_buffers"  # how PyTorch passes `assign` down, in a module's metadata


def joined(prefix: str, name: str) -> str:
    return f"{prefix}.{name}" if prefix else name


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


def register_hook(module: Module, moment: str, hook: Callable[..., Any]) -> RemovableHandle:
    return register(module._state_hooks.setdefault(moment, {}), Hook(hook), False)


def _run_hooks(module: Module, moment: str, *args: Any) -> None:
    for hook in hooks_in(module._state_hooks.get(moment, {})):
        hook.function(module, *args)


def collect(module: Module, state: Any, prefix: str, keep_vars: bool) -> dict[str, Any]:
    if state is None:
        state = OrderedDict()
        vars(state)["_metadata"] = OrderedDict()
    metadata = {"version": module._version}
    getattr(state, "_metadata", {})[prefix[:-1]] = metadata
    _run_hooks(module, "before_save", prefix, keep_vars)
    module._save_to_state_dict(state, prefix, keep_vars)
    for name, child in module._modules.items():
        if child is not None:
            child.state_dict(destination=state, prefix=f"{prefix}{name}.", keep_vars=keep_vars)
    _run_hooks(module, "after_save", state, prefix, metadata)
    return state


def save_own(module: Module, state: dict[str, Any], prefix: str, keep_vars: bool) -> None:
    state.update({prefix + name: x if keep_vars else x.detach() for name, x in _own(module).items()})
    if hasattr(module, "get_extra_state"):
        state[prefix + EXTRA] = module.get_extra_state()


def load(root: Module, given: Mapping[str, Any], strict: bool, assign: bool) -> IncompatibleKeys:
    if not isinstance(given, Mapping):
        raise TypeError(f"load_state_dict: expected a dict of tensors, got {type(given).__name__}")
    tree = list(root.named_modules(remove_duplicate=False))
    is_foreseeable = not any(_runs_users_code(module) for _, module in tree)
    state, metadata = dict(given), getattr(given, "_metadata", {})

    def walk(checks_only: bool) -> IncompatibleKeys:
        keys, errors = IncompatibleKeys([], []), list[str]()

        def visit(module: Module, state: dict[str, Any], prefix: str) -> None:
            own_metadata = {**metadata.get(prefix[:-1], {}), **({ASSIGN: True} if assign else {})}
            if checks_only:
                _fitting(module, state, prefix, assign, True, keys, errors)
            else:
                module._load_from_state_dict(state, prefix, own_metadata, True, *keys, errors)
            shares = _by_child(state, prefix)
            for name, child in module._modules.items():
                if child is not None:
                    visit(child, shares.get(name, {}), f"{prefix}{name}.")
            _run_hooks(module, "after_load", keys)

        visit(root, dict(state), "")
        _refuse(root, errors, keys if strict else None)
        return keys

    if not assign:  # a value that lies in the model may be overwritten before its turn
        owners = {id(x._storage): joined(path, name) for path, module in tree for name, x in _own(module).items()}
        for key, value in state.items():
            owner = owners.get(id(value._storage)) if isinstance(value, Tensor) else None
            if owner is not None and (owner != key or not is_foreseeable):
                state[key] = value.detach().clone()
    if is_foreseeable:
        walk(checks_only=True)
        return walk(checks_only=False)
    with _undone_on_failure({module for _, module in tree}):
        return walk(checks_only=False)


def _runs_users_code(module: Module) -> bool:
    is_overridden = getattr(module._load_from_state_dict, "__func__", None) is not load_own
    return is_overridden or any(module._state_hooks.get(moment) for moment in ("before_load", "after_load"))


@contextmanager
def _undone_on_failure(modules: set[Module]) -> Iterator[None]:
    tables = [(table, dict(table)) for module in modules for table in (module._parameters, module._buffers)]
    members = [x for table, _ in tables for x in table.values() if x is not None]
    tensors = {x: (x.detach(), x.detach().clone()) for x in members if not is_lazy(x)}
    lazy = [(x, type(x), x.data) for x in members if is_lazy(x)]
    try:
        yield
    except Exception:
        for table, entries in tables:
            table.clear()
            table.update(entries)
        for x, (memory, values) in tensors.items():
            if memory._storage.version > values._storage.version:
                memory.copy_(values)
            if x._storage is not memory._storage:
                x.data = memory
        for x, kind, empty in lazy:
            if not is_lazy(x):
                x.data = empty
                x.__class__ = kind
        raise


def _by_child(state: dict[str, Any], prefix: str) -> dict[str, dict[str, Any]]:
    shares: dict[str, dict[str, Any]] = {}
    for key, value in state.items():
        child, dot, _ = str(key).removeprefix(prefix).partition(".")
        if dot and str(key).startswith(prefix):
            shares.setdefault(child, {})[key] = value
    return shares


def load_own(
    self: Module, state_dict: dict[str, Any], prefix: str, local_metadata: dict[str, Any], strict: bool,
    missing_keys: list[str], unexpected_keys: list[str], error_msgs: list[str],
) -> None:  # fmt: skip
    """Load the tensors of this module, without its children's, and add what does not fit to the three lists."""
    keys = IncompatibleKeys(missing_keys, unexpected_keys)
    _run_hooks(self, "before_load", state_dict, prefix, local_metadata, strict, *keys, error_msgs)
    assign = local_metadata.get(ASSIGN, False)
    with no_grad():
        for name in _fitting(self, state_dict, prefix, assign, strict, keys, error_msgs):
            _store(self, name, state_dict[prefix + name], assign)


def _fitting(
    module: Module, state: dict[str, Any], prefix: str, assign: bool, strict: bool, keys: IncompatibleKeys,
    errors: list[str],
) -> list[str]:  # fmt: skip
    """The module's own names that can be loaded. It notes the others in `keys` and `errors`."""
    names, fitting = [*_own(module), *([EXTRA] if hasattr(module, "set_extra_state") else [])], []
    for name in names:
        if (key := prefix + name) not in state:
            if strict and name != "num_batches_tracked":  # older checkpoints lack it, and PyTorch takes them
                keys.missing_keys.append(key)
        elif name != EXTRA and (fault := _misfit(getattr(module, name), state[key], assign)):
            errors.append(f"{key} {fault}")
        else:
            fitting.append(name)
    for key in state if strict else ():
        name, dot, _ = str(key).removeprefix(prefix).partition(".")
        if str(key).startswith(prefix) and (module._modules.get(name) is None if dot else name not in names):
            keys.unexpected_keys.append(key)
    return fitting


def _misfit(own: Tensor, value: Any, assign: bool) -> str | None:
    if not isinstance(value, Tensor):
        return f"must be a tensor, not {type(value).__name__}"
    if is_lazy(value):
        return None if is_lazy(own) else "has no values in the state, since its lazy module had not been called"
    if not is_lazy(own) and value.shape != own.shape and (own.ndim, value.shape) != (0, (1,)):
        return f"has a size mismatch: {list(value.shape)} in the state and {list(own.shape)} in the model"
    if not assign and own.is_meta and not value.is_meta:
        return "is on the meta device in the model, where its values would be lost; pass assign=True"
    if not assign and value.is_meta and not own.is_meta:
        return "is on the meta device in the state, so it has no values to load"
    if assign and own.requires_grad and not value.dtype.has_gradients:
        return f"requires a gradient, so it cannot become {value.dtype}"
    return None


def _store(module: Module, name: str, value: Any, assign: bool) -> None:
    if name == EXTRA:
        module.set_extra_state(value)
        return
    own = getattr(module, name)
    if is_lazy(value):
        return
    if is_lazy(own):
        own.materialize(value.shape)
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

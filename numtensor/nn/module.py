"""Module: a tree of named parameters, buffers and other modules, with a `forward`."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any, ClassVar, Self

from numtensor.base import dtypes
from numtensor.compilation.traits import CallTarget, PackageTraits, register_traits
from numtensor.core import devices
from numtensor.core.tensor import Tensor
from numtensor.history.leaves import RemovableHandle
from numtensor.nn import conversion, hooks, state_dicts
from numtensor.nn.hooks import Hook
from numtensor.nn.parameter import Buffer, Parameter
from numtensor.nn.state_dicts import IncompatibleKeys, joined
from numtensor.operations.creation import empty_like

_REGISTRIES = ("_parameters", "_buffers", "_modules")
_CALL_HOOKS = ("_forward_pre_hooks", "_forward_hooks", "_backward_pre_hooks", "_backward_hooks")
_REMEDIES = {  # for methods of PyTorch's Module
    "share_memory": "Processes share no tensors; send them a state_dict(), or use DistributedDataParallel.",
}


class Module:
    """The base of all models. A subclass assigns its parts in `__init__` and defines `forward`.

    >>> import numtensor as torch
    >>> class Scale(torch.nn.Module):
    ...     def __init__(self):
    ...         super().__init__()
    ...         self.factor = torch.nn.Parameter(torch.tensor(2.0))
    ...     def forward(self, x):
    ...         return self.factor * x
    >>> Scale()(torch.ones(2)).tolist(), list(Scale().state_dict())
    ([2.0, 2.0], ['factor'])
    """

    _shown: ClassVar[str] = ""  # `extra_repr`, as a template over the attributes
    training: bool
    _parameters: dict[str, Any]
    _buffers: dict[str, Any]
    _modules: dict[str, Any]
    _non_persistent_buffers_set: set[str]
    _forward_pre_hooks: dict[int, Any]
    _forward_hooks: dict[int, Any]
    _backward_pre_hooks: dict[int, Any]
    _backward_hooks: dict[int, Any]
    _state_hooks: dict[str, dict[int, Any]]
    _compiled_call: Any = None

    def __init__(self) -> None:
        tables = (*_REGISTRIES, *_CALL_HOOKS)
        vars(self).update({name: {} for name in tables}, training=True, _non_persistent_buffers_set=set())
        vars(self)["_state_hooks"] = {}

    def _unwritten_forward(self, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} has no forward method; define one in the class")

    forward: Callable[..., Any] = _unwritten_forward

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if self._compiled_call is not None:
            return self._compiled_call(self, args, kwargs)
        if self._forward_pre_hooks or self._forward_hooks or self._backward_hooks or self._backward_pre_hooks:
            return hooks.call(self, args, kwargs)
        return self.forward(*args, **kwargs)

    def compile(self, **options: Any) -> None:
        """Send this module's calls through `numtensor.compile`, with these options, from now on."""
        from numtensor.compilation.compiled import compile  # the compiler is loaded on first use

        self._compiled_call = compile(hooks.call, **options)

    def __getstate__(self) -> dict[str, Any]:
        """A deep copy or a pickle shares nothing with this module, so its attributes leave their histories behind."""
        return vars(self) | {name: x.detach() for name, x in _computed_attributes(self).items()}

    def __copy__(self) -> Self:
        """A shallow copy holds the very same tensors, such as fast weights, with their histories."""
        other = type(self).__new__(type(self))
        other.__setstate__(self.__getstate__())
        vars(other).update({name: x for name, x in _computed_attributes(self).items() if name in vars(other)})
        return other

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Subclasses that were written for PyTorch call this."""
        vars(self).update(state)

    # Members

    def __getattr__(self, name: str) -> Any:
        own = self.__dict__
        if "_modules" not in own:
            raise AttributeError(f"{type(self).__name__} has no attribute {name!r}; call super().__init__() first")
        for registry in _REGISTRIES:
            if name in own[registry]:
                return own[registry][name]
        if isinstance(getattr(type(self), name, None), property):
            return object.__getattribute__(self, name)  # raises the property's own error, which Python dropped
        hint = f". {_REMEDIES[name]} docs/limits.md lists what else is missing." if name in _REMEDIES else ""
        raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}{hint}", name=name, obj=self)

    def __setattr__(self, name: str, value: Any) -> None:
        own = self.__dict__
        if isinstance(value, Parameter) or name in own.get("_parameters", ()):
            register(self, "_parameters", name, value, replaces=True)
        elif isinstance(value, Module) or name in own.get("_modules", ()):
            register(self, "_modules", name, value, replaces=True)
        elif isinstance(value, Buffer):
            register(self, "_buffers", name, None, replaces=True)
            self.register_buffer(name, value, value.persistent)
        elif name in own.get("_buffers", ()):
            register(self, "_buffers", name, value)
        else:
            object.__setattr__(self, name, value)

    def __delattr__(self, name: str) -> None:
        for registry in _REGISTRIES:
            if name in self.__dict__.get(registry, ()):
                del self.__dict__[registry][name]
                self._non_persistent_buffers_set.discard(name)
                return
        object.__delattr__(self, name)

    def __dir__(self) -> list[str]:
        names = {*super().__dir__(), *self._parameters, *self._buffers, *self._modules}
        return sorted(name for name in names if name.isidentifier())

    def register_parameter(self, name: str, param: Parameter | None) -> None:
        """Add a parameter. None keeps the name, and is left out of `parameters()` and `state_dict()`."""
        register(self, "_parameters", name, param)

    def register_buffer(self, name: str, tensor: Tensor | None, persistent: bool = True) -> None:
        """Add state that is not trained. It follows `to`, and is in `state_dict()` if `persistent`."""
        register(self, "_buffers", name, tensor)
        (self._non_persistent_buffers_set.discard if persistent else self._non_persistent_buffers_set.add)(name)

    def add_module(self, name: str, module: Module | None) -> None:
        """Register a submodule under `name`."""
        register(self, "_modules", name, module)

    register_module = add_module

    def get_submodule(self, target: str) -> Module:
        """The module at a dotted path. The empty path is this module."""
        module = self
        for name in target.split(".") if target else ():
            child = getattr(module, name, None)
            if not isinstance(child, Module):
                raise AttributeError(f"{type(module).__name__} has no submodule {name!r}, which {target!r} needs")
            module = child
        return module

    def set_submodule(self, target: str, module: Module, strict: bool = False) -> None:
        """Put `module` at a dotted path. With `strict`, one must be there already."""
        if not target or not isinstance(module, Module):
            raise ValueError("set_submodule: expected a path that is not empty, and a Module")
        path, _, name = target.rpartition(".")
        parent = self.get_submodule(path)
        if strict or hasattr(parent, name):
            parent.get_submodule(name)
        setattr(parent, name, module)

    def get_parameter(self, target: str) -> Parameter:
        """The parameter at a dotted path."""
        return _member(self, "_parameters", target)

    def get_buffer(self, target: str) -> Tensor:
        """The buffer at a dotted path."""
        return _member(self, "_buffers", target)

    # Walking the tree

    def named_modules(
        self, memo: set[Module] | None = None, prefix: str = "", remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Module]]:
        """This module and all below it with their dotted paths, parents first."""
        memo = set() if memo is None else memo
        if self not in memo:
            if remove_duplicate:
                memo.add(self)
            yield prefix, self
            for name, child in self._modules.items():
                if child is not None:
                    yield from child.named_modules(memo, joined(prefix, name), remove_duplicate)

    def named_children(self) -> Iterator[tuple[str, Module]]:
        """The modules directly below this one with their names, each once."""
        seen = set()
        for name, child in self._modules.items():
            if child is not None and id(child) not in seen:
                seen.add(id(child))
                yield name, child

    def named_parameters(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Parameter]]:
        """The parameters with their dotted paths."""
        return _named(self, "_parameters", prefix, recurse, remove_duplicate)

    def named_buffers(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Tensor]]:
        """The buffers with their dotted paths."""
        return _named(self, "_buffers", prefix, recurse, remove_duplicate)

    def modules(self, remove_duplicate: bool = True) -> Iterator[Module]:
        """This module and all below it."""
        return (module for _, module in self.named_modules(remove_duplicate=remove_duplicate))

    def children(self) -> Iterator[Module]:
        """The modules directly below this one."""
        return (child for _, child in self.named_children())

    def parameters(self, recurse: bool = True) -> Iterator[Parameter]:
        """The parameters, each once: what an optimiser takes."""
        return (parameter for _, parameter in self.named_parameters(recurse=recurse))

    def buffers(self, recurse: bool = True) -> Iterator[Tensor]:
        """The buffers, each once."""
        return (buffer for _, buffer in self.named_buffers(recurse=recurse))

    def apply(self, fn: Callable[[Module], Any]) -> Self:
        """Call `fn` on every module of the tree, children first."""
        for child in self.children():
            child.apply(fn)
        fn(self)
        return self

    # Modes

    def train(self, mode: bool = True) -> Self:
        """Set `training` throughout the tree. Dropout and batch norm depend on it."""
        if not isinstance(mode, bool):
            raise ValueError(f"train: mode must be a bool, not {type(mode).__name__}")
        self.training = mode
        for child in self.children():
            child.train(mode)
        return self

    def eval(self) -> Self:
        """`train(False)`"""
        return self.train(False)

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        """Unfreeze or freeze all parameters."""
        for parameter in self.parameters():
            parameter.requires_grad_(requires_grad)
        return self

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Set the `.grad` of all parameters to None, or with `set_to_none=False` fill it with zeros."""
        for parameter in self.parameters():
            if set_to_none:
                parameter.grad = None
            elif parameter.grad is not None:
                parameter.grad = parameter.grad.detach().zero_()

    # Dtypes and devices

    _apply = conversion.apply_to_tensors

    def to(self, *args: Any, **kwargs: Any) -> Self:
        """`to(device)`, `to(dtype)`, `to(device, dtype)` or `to(tensor)`, in place. Integers keep their dtype."""
        return conversion.converted(self, conversion.asked_for(*args, **kwargs))

    def cpu(self) -> Self:
        """`to("cpu")`"""
        return self.to("cpu")

    def cuda(self, device: Any = None) -> Self:
        """`to("cuda")`"""
        return self.to("cuda" if device is None else device)

    def double(self) -> Self:
        """`to(float64)`, except that complex tensors stay as they are."""
        return conversion.with_floats_as(self, dtypes.float64)

    def float(self) -> Self:
        """`to(float32)`, except that complex tensors stay as they are."""
        return conversion.with_floats_as(self, dtypes.float32)

    def half(self) -> Self:
        """`to(float16)`, except that complex tensors stay as they are."""
        return conversion.with_floats_as(self, dtypes.float16)

    def bfloat16(self) -> Self:
        """`to(bfloat16)`, except that complex tensors stay as they are."""
        return conversion.with_floats_as(self, dtypes.bfloat16)

    def type(self, dst_type: Any) -> Self:
        """Convert all parameters and buffers, integer ones too."""
        return conversion.converted(self, lambda x: x.type(dst_type))

    def to_empty(self, *, device: Any, recurse: bool = True) -> Self:
        """Give all parameters and buffers new memory on `device`, with unspecified values."""
        devices.resolve(device)
        renew = partial(empty_like, device=device)
        return conversion.converted(self, renew) if recurse else self._apply(renew, recurse=False)

    # State

    _version = 1  # a subclass raises it when its state changes form, and reads it in `_load_from_state_dict`
    _load_from_state_dict = state_dicts.load_own

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        state_dicts.save_own(self, destination, prefix, keep_vars)

    def state_dict(
        self, destination: dict[str, Any] | None = None, prefix: str = "", keep_vars: bool = False
    ) -> dict[str, Any]:
        """The parameters and persistent buffers by dotted path. They are detached, and share their memory."""
        return state_dicts.collect(self, destination, prefix, keep_vars)

    def load_state_dict(
        self, state_dict: Mapping[str, Any], strict: bool = True, assign: bool = False
    ) -> IncompatibleKeys:
        """Copy the parameters and buffers from a `state_dict`, or with `assign` use its tensors directly.

        With `strict` the keys must match exactly. If a key or shape does not match, nothing is changed.
        """
        return state_dicts.load(self, state_dict, strict, assign)

    # Hooks

    def register_forward_pre_hook(
        self, hook: Callable[..., Any], *, prepend: bool = False, with_kwargs: bool = False
    ) -> RemovableHandle:
        """Call `hook(module, args)` before `forward`. What it returns replaces the arguments."""
        return hooks.register(self._forward_pre_hooks, Hook(hook, with_kwargs), prepend)

    def register_forward_hook(
        self, hook: Callable[..., Any], *, prepend: bool = False, with_kwargs: bool = False, always_call: bool = False
    ) -> RemovableHandle:
        """Call `hook(module, args, output)` after `forward`. What it returns replaces the output."""
        return hooks.register(self._forward_hooks, Hook(hook, with_kwargs, always_call), prepend)

    def register_full_backward_pre_hook(self, hook: Callable[..., Any], prepend: bool = False) -> RemovableHandle:
        """Call `hook(module, grad_output)` when a backward pass arrives. It may return a new `grad_output`."""
        return hooks.register(self._backward_pre_hooks, Hook(hook), prepend)

    def register_full_backward_hook(self, hook: Callable[..., Any], prepend: bool = False) -> RemovableHandle:
        """Call `hook(module, grad_input, grad_output)` when a backward pass leaves. It may return a `grad_input`."""
        return hooks.register(self._backward_hooks, Hook(hook), prepend)

    def register_backward_hook(self, hook: Callable[..., Any]) -> RemovableHandle:
        """`register_full_backward_hook`"""
        return self.register_full_backward_hook(hook)

    def register_state_dict_pre_hook(self, hook: Callable[..., Any]) -> RemovableHandle:
        """Call `hook(module, prefix, keep_vars)` before `state_dict` reads this module."""
        return state_dicts.register_hook(self, "before_save", hook)

    def register_state_dict_post_hook(self, hook: Callable[..., Any]) -> RemovableHandle:
        """Call `hook(module, state_dict, prefix, metadata)` after it. The hook may change `state_dict`."""
        return state_dicts.register_hook(self, "after_save", hook)

    def register_load_state_dict_pre_hook(self, hook: Callable[..., Any]) -> RemovableHandle:
        """Call `hook(module, state_dict, prefix, metadata, strict, missing, unexpected, errors)` before loading."""
        return state_dicts.register_hook(self, "before_load", hook)

    def register_load_state_dict_post_hook(self, hook: Callable[..., Any]) -> RemovableHandle:
        """Call `hook(module, incompatible_keys)` after loading. The hook may change both lists of keys."""
        return state_dicts.register_hook(self, "after_load", hook)

    # Private in PyTorch, but libraries call them.

    def _register_state_dict_hook(self, hook: Callable[..., Any]) -> RemovableHandle:
        return self.register_state_dict_post_hook(partial(_replace_state, hook))

    def _register_load_state_dict_pre_hook(self, hook: Any, with_module: bool = False) -> RemovableHandle:
        return self.register_load_state_dict_pre_hook(hook if with_module else partial(_without_first, hook))

    def _get_name(self) -> str:
        return type(self).__name__

    # Printing

    def extra_repr(self) -> str:
        """What `repr` shows of this module itself."""
        return self._shown.format_map(shown_values(self))

    def _child_lines(self) -> list[str]:
        return [f"({name}): {child!r}" for name, child in self._modules.items()]

    def __repr__(self) -> str:
        extra, children = self.extra_repr().splitlines(), self._child_lines()
        if not children and len(extra) <= 1:
            return f"{self._get_name()}({''.join(extra)})"
        body = "\n".join(extra + children).replace("\n", "\n  ")
        return f"{self._get_name()}(\n  {body}\n)"


# These are no methods, since a user's subclass may have private methods of any name.


def _without_first(hook: Callable[..., Any], module: Module, *rest: Any) -> None:
    hook(*rest)


def _replace_state(hook: Callable[..., Any], module: Module, state: dict[str, Any], *rest: Any) -> None:
    """For a hook that may return a new dict."""
    result = hook(module, state, *rest)
    if result is not None and result is not state:
        entries = dict(result)
        state.clear()
        state.update(entries)


def _computed_attributes(module: Module) -> dict[str, Tensor]:
    return {name: x for name, x in vars(module).items() if isinstance(x, Tensor) and not x.is_leaf}


def _is_name_taken(module: Module, registry: str, name: str, replaces: bool) -> bool:
    is_new = name not in module.__dict__[registry]
    if isinstance(getattr(type(module), name, None), property):
        # A property may look the member up, or raise AttributeError and so give way to `__getattr__`.
        return is_new and not (replaces and registry == "_modules") and hasattr(module, name)
    return hasattr(type(module), name) or (is_new and not replaces and hasattr(module, name))


def register(module: Module, registry: str, name: str, value: Any, replaces: bool = False) -> None:
    own, what = module.__dict__, registry[1:-1]
    kind = {"parameter": Parameter, "buffer": Tensor, "module": Module}[what]
    if registry not in own:
        raise AttributeError(f"cannot assign the {what} {name!r} before Module.__init__(); call super().__init__()")
    if not isinstance(name, str):
        raise TypeError(f"the name of a {what} must be a str, not {type(name).__name__}")
    if not name or "." in name:
        raise KeyError(f"the name of a {what} cannot be empty or contain a dot, as {name!r} does")
    if hooks.GLOBAL_TABLES[registry] and isinstance(value, kind):
        value = hooks.on_registration(module, registry, name, value)
    if value is not None and not isinstance(value, kind):
        raise TypeError(f"the {what} {name!r} must be a {kind.__name__} or None, not {type(value).__name__}")
    if _is_name_taken(module, registry, name, replaces):
        raise KeyError(f"cannot add the {what} {name!r}: {type(module).__name__} has an attribute of that name")
    if name not in own[registry]:
        for other in (own, *(own[each] for each in _REGISTRIES)):
            other.pop(name, None)
        module._non_persistent_buffers_set.discard(name)
    own[registry][name] = value


def shown_values(module: Module) -> dict[str, Any]:
    """The attributes, with the parameters and buffers, since an option such as a slope may be one of those."""
    tensors = module._parameters | module._buffers
    return {name: x.detach() for name, x in tensors.items() if x is not None} | vars(module)


def _member(module: Module, registry: str, target: str) -> Any:
    path, _, name = target.rpartition(".")
    owner = module.get_submodule(path)
    if getattr(owner, registry).get(name) is None:
        raise AttributeError(f"{type(owner).__name__} has no {registry[1:-1]} {name!r}")
    return getattr(owner, registry)[name]


def _named(module: Module, registry: str, prefix: str, recurse: bool, unique: bool) -> Iterator[tuple[str, Any]]:
    seen = set()
    for path, owner in module.named_modules(None, prefix, unique) if recurse else [(prefix, module)]:
        for name, tensor in owner.__dict__[registry].items():
            if tensor is not None and not (unique and id(tensor) in seen):
                seen.add(id(tensor))
                yield joined(path, name), tensor


def _read_by_repr(kind: type, attribute: str) -> tuple[str, ...]:
    """`extra_repr` fills in the template `_shown`, and so reads the attributes that are named there."""
    return ("_shown",) if issubclass(kind, Module) and attribute in kind._shown else ()


register_traits(
    PackageTraits(
        package="nn",
        base=Module,
        noun="module",
        plain_functions=("nn.functional",),
        always_read=frozenset(vars(Module())),
        has_many_attributes=True,
        member_tables=_REGISTRIES,
        call_target=CallTarget("forward", unless=(*_CALL_HOOKS, "_compiled_call")),
        indirect_names=_read_by_repr,
    )
)

"""`torch.library` and `torch.ops`: named operators that a library implements in Python."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterable
from typing import Any, NoReturn

from numtensor.autograd.function import Function
from numtensor.autograd.modes import no_grad
from numtensor.base import pytree
from numtensor.core.tensor import Tensor
from numtensor.history.aliasing import has_derivatives

__all__ = [
    "CustomOpDef", "Library", "custom_op", "define", "impl", "impl_abstract", "register_autograd", "register_fake",
    "register_kernel", "register_vmap",
]  # fmt: skip

Implementation = Callable[..., Any]
_ANY_DEVICE = "default"
_MADE_OF_OPS = "autograd"  # an implementation that autograd looks into, so that it needs no formula
_PLACES = {
    "": _MADE_OF_OPS,
    "compositeimplicitautograd": _MADE_OF_OPS,
    "autograd": _MADE_OF_OPS,
    "compositeexplicitautograd": _ANY_DEVICE,
}
_OPERATORS: dict[str, CustomOpDef] = {}  # by "namespace::name"


class CustomOpDef:
    """An operator. Under `vmap` and forward mode it does what an `autograd.Function` with its formula does."""

    def __init__(self, name: str, mutates: bool) -> None:
        namespace, _, own_name = name.partition("::")
        if not namespace.isidentifier() or not own_name:
            raise ValueError(f"an operator's name has the form 'namespace::name', unlike {name!r}")
        self.name = name
        self._mutates = mutates
        self._implementations: dict[str, Implementation] = {}
        self._function = self._with_formula(self._refuse_backward, None)
        _OPERATORS[name] = self

    @property
    def default(self) -> CustomOpDef:
        return self

    def __getattr__(self, overload: str) -> CustomOpDef:
        if (found := _OPERATORS.get(f"{vars(self).get('name')}.{overload}")) is None:
            raise AttributeError(f"the operator has no attribute or overload {overload!r}")
        return found

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        tensors = [leaf for leaf in pytree.leaves((args, kwargs)) if isinstance(leaf, Tensor)]
        device = "cuda" if any(x.is_cuda for x in tensors) else "cpu"
        known = self._implementations
        implementation = known.get(device) or known.get(_ANY_DEVICE)
        if _MADE_OF_OPS in known and (implementation is None or any(map(has_derivatives, tensors))):
            return known[_MADE_OF_OPS](*args, **kwargs)
        if implementation is None:
            raise NotImplementedError(f"{self.name} has no Python implementation for {device}; use register_kernel")
        if self._mutates:
            if any(has_derivatives(x) for x in tensors):
                raise RuntimeError(f"{self.name} writes to its arguments, so it has no derivative; detach them")
            with no_grad():
                return implementation(*args, **kwargs)
        bound = inspect.signature(implementation).bind(*args, **kwargs)
        bound.apply_defaults()
        if any(isinstance(leaf, Tensor) for leaf in pytree.leaves(bound.kwargs)):
            raise NotImplementedError(f"{self.name}: a keyword-only argument cannot be a tensor")
        return self._function.apply(*bound.args, functools.partial(implementation, **bound.kwargs))

    def _refuse_backward(self, *_: Any) -> NoReturn:
        raise RuntimeError(f"{self.name} has no derivative; give it one with register_autograd")

    def _with_formula(self, formula: Implementation, set_up: Implementation | None) -> type[Function]:
        """Its last argument is the implementation, with the keyword-only arguments."""

        def forward(ctx: Any, *args: Any) -> Any:
            *inputs, implementation = args
            ctx.needs_input_grad = ctx.needs_input_grad[:-1]
            output = implementation(*inputs)
            keywords = {"keyword_only_inputs": implementation.keywords} if implementation.keywords else {}
            if set_up is not None:
                set_up(ctx=ctx, inputs=tuple(inputs), output=output, **keywords)
            return output

        def backward(ctx: Any, *grads: Any) -> tuple[Any, ...]:
            ctx.needs_input_grad = ctx.needs_input_grad[:-1]
            found = formula(ctx, *grads)
            return *(found if isinstance(found, tuple) else (found,)), None

        return type(self.name, (Function,), {"forward": staticmethod(forward), "backward": staticmethod(backward)})

    def register_kernel(self, device_types: str | Iterable[str] | None, fn: Implementation | None = None, /) -> Any:
        """Gives it an implementation for some devices, or with None for all. Without `fn` it is a decorator."""
        if fn is None:
            return functools.partial(self.register_kernel, device_types)
        for place in [device_types] if isinstance(device_types, str) else device_types or [_ANY_DEVICE]:
            self._implementations[_PLACES.get(place.lower(), place.lower())] = fn
        return fn

    def register_autograd(self, backward: Implementation, /, *, setup_context: Implementation | None = None) -> None:
        if self._mutates:
            raise RuntimeError(f"{self.name} writes to its arguments, so it cannot have a derivative")
        self._function = self._with_formula(backward, setup_context)

    def register_fake(self, fn: Implementation, /) -> Implementation:
        """`fn` is never needed, since `compile` traces with real tensors."""
        return fn

    def register_vmap(self, func: Implementation | None = None) -> Any:
        """`func` is never needed, since `vmap` works on the implementation itself."""
        return self.register_vmap if func is None else func


def _operator(op: str | CustomOpDef) -> CustomOpDef:
    if isinstance(op, str) and op not in _OPERATORS:
        raise RuntimeError(f"the operator {op} does not exist. Define it first; those of C++ cannot be loaded")
    return _OPERATORS[op] if isinstance(op, str) else op


def custom_op(
    name: str, fn: Implementation | None = None, /, *, mutates_args: str | Iterable[str],
    device_types: str | Iterable[str] | None = None, schema: str | None = None, tags: Any = None,
) -> Any:  # fmt: skip
    """Makes an operator of a function, which autograd does not look into."""
    if fn is None:
        return functools.partial(custom_op, name, mutates_args=mutates_args, device_types=device_types)
    operator = CustomOpDef(name, mutates=bool(mutates_args))
    operator.register_kernel(device_types, fn)
    return functools.update_wrapper(operator, fn, updated=())


def define(qualname: str, schema: str, *, lib: Library | None = None, tags: Any = ()) -> None:
    """Declares an operator. In a schema, `!` marks an argument that is written to."""
    CustomOpDef(qualname, mutates="!" in schema)


def impl(qualname: Any, types: Any, func: Any = None, *, lib: Library | None = None) -> Any:
    if isinstance(qualname, Library):  # the older form: impl(library, name, dispatch_key)
        return _operator(qualname.qualified(types)).register_kernel(func or "")
    return _operator(qualname).register_kernel(types, func)


def register_kernel(op: Any, device_types: Any, func: Any = None, /, *, lib: Library | None = None) -> Any:
    return _operator(op).register_kernel(device_types, func)


def register_autograd(op: Any, backward: Any, /, *, setup_context: Any = None, lib: Library | None = None) -> None:
    _operator(op).register_autograd(backward, setup_context=setup_context)


def register_fake(op: Any, func: Implementation | None = None, /, **_: Any) -> Any:
    """The function is never needed, so the operator need not exist: it may be one of an extension that did not load."""
    return functools.partial(register_fake, op) if func is None else func


impl_abstract = register_vmap = register_fake


class Library:
    """Defines and implements the operators of one namespace."""

    def __init__(self, ns: str, kind: str, dispatch_key: str = "") -> None:
        self.ns = ns
        self.kind = kind
        self.dispatch_key = dispatch_key

    def qualified(self, name: str) -> str:
        return name if "::" in name else f"{self.ns}::{name}"

    def define(self, schema: str, alias_analysis: str = "", *, tags: Any = ()) -> str:
        name = schema.partition("(")[0].strip()
        define(self.qualified(name), schema)
        return name

    def impl(self, op_name: Any, fn: Implementation, dispatch_key: str = "", **_: Any) -> None:
        operator = _operator(self.qualified(op_name) if isinstance(op_name, str) else op_name)
        operator.register_kernel(dispatch_key or self.dispatch_key, fn)


class ExtensionError(OSError, NotImplementedError):
    """Libraries catch OSError around `load_library`, and go on without their compiled operators."""


class _Namespace:
    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, name: str) -> CustomOpDef:
        if (found := _OPERATORS.get(f"{vars(self).get('_name')}::{name}")) is None:
            raise AttributeError(
                f"torch.ops.{vars(self).get('_name')} has no operator {name!r}. numtensor has only those that "
                "torch.library has defined in Python, and neither those of C++ extensions nor those of aten"
            )
        return found


class _Namespaces:
    """As in PyTorch, a namespace can be named before anything is defined in it."""

    def __getattr__(self, name: str) -> _Namespace:
        if name.startswith("__"):
            raise AttributeError(name)
        return _Namespace(name)

    def load_library(self, path: str) -> NoReturn:
        raise ExtensionError(
            f"cannot load {path}: it was compiled against PyTorch's C++ library, which numtensor lacks"
        )


ops = _Namespaces()

"""The border between a caller and an op: the wrapper that `op` puts around every public op.

It takes the keywords that ops share (`out=`, NumPy's `axis` and `keepdims`, and a factory's arguments about memory),
and puts the op's name into errors. It has two forms, since a function of one tensor can be wrapped more cheaply.

Both forms reach the op only through the closure variable `function`. So `autocast` can enter the ops that it changes,
through `intercept`, and a program without it runs no test for it. Nor does a wrapper search its arguments for a
`__torch_function__`, unless the op has failed; `core/overriding` adds that search once a program needs it.

Python's operators and indexing have no wrapper, because every `x + y` would pay for a second call.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from types import FunctionType
from typing import Any

from numtensor.base import memory_formats
from numtensor.core.overriding.diverting import has_failed_for_tensor_like, retry
from numtensor.core.tensor import Tensor
from numtensor.errors import op_wrappers
from numtensor.history.mutation import write
from numtensor.history.repointing import set_data
from numtensor.history.writes.checks import check_castable
from numtensor.operations.arguments.tensors import in_format, not_a_tensor
from numtensor.primitives import copies

Border = Callable[[Any, str, bool], Any]  # from a function, its public name and whether it takes `out=` to its wrapper

NUMPY_KEYWORDS = {"axis": "dim", "keepdims": "keepdim"}
MEMORY_KEYWORDS = frozenset(("layout", "memory_format", "pin_memory"))
_SHARED_KEYWORDS = MEMORY_KEYWORDS | {"out", *NUMPY_KEYWORDS}


def general_border(function: Any, name: str, takes_out: bool) -> Any:
    """The wrapper for any signature."""
    _rename(function, name)
    is_factory = takes_memory_keywords(function)
    for_out = function  # which `intercept` leaves alone

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        try:
            if not kwargs or _SHARED_KEYWORDS.isdisjoint(kwargs):
                return function(*args, **kwargs)
            options = dict(kwargs)
            for theirs, ours in NUMPY_KEYWORDS.items():
                if theirs in options and ours not in options:
                    options[ours] = options.pop(theirs)
            out = options.pop("out", None) if takes_out else None
            if is_factory and isinstance(out, Tensor):
                options = {"dtype": out._layout.dtype, "device": out._layout.device, **options}
            if is_factory and not MEMORY_KEYWORDS.isdisjoint(options):
                result = _placed(function, args, **options)
            else:
                result = (function if out is None else for_out)(*args, **options)
            return result if out is None else _store(name, out, result)
        except (AttributeError, RuntimeError, IndexError, TypeError, ValueError, OverflowError) as error:
            if not has_failed_for_tensor_like(args, kwargs):
                _explain(name, error, [*args, *kwargs.values()])
                raise
        return retry(call, args, kwargs)

    op_wrappers.add(id(call.__code__))  # type: ignore[attr-defined]
    return call


def _holds_one_like(value: Any, given: list[Any]) -> bool:
    """By type, since an op may have sliced an array before it needs a tensor."""
    items = [item for each in given if isinstance(each, (list, tuple)) for item in each]
    return any(type(each) is type(value) for each in given + items)


def _explain(name: str, error: Exception, given: list[Any]) -> None:
    """Puts the op's name into an error, or raises a clearer one."""
    if isinstance(error, AttributeError):
        lacks_member = hasattr(Tensor, error.name or "") and not isinstance(error.obj, Tensor)
        if lacks_member and _holds_one_like(error.obj, given):  # or else the fault is not the caller's
            raise not_a_tensor(name, error.obj) from None
        return
    is_named = str(error).startswith((f"{name}:", f"{name}(")) or hasattr(error, "is_from_earlier_op")
    if len(error.args) == 1 and not is_named:
        error.args = (f"{name}: {error}",)


def unary_border(function: Callable[[Tensor], Tensor], name: str, takes_out: bool) -> Any:
    """The wrapper for ops such as `tanh`, which take one tensor and `out=`, and whose primitives name their errors.

    Models call these in their inner loops, so it packs no arguments. `function` may be a `partial`, which saves a call.
    """
    assert takes_out
    for_out = function

    def call(input: Tensor, *, out: Tensor | None = None) -> Tensor:
        if not isinstance(input, Tensor):
            options = {} if out is None else {"out": out}
            if has_failed_for_tensor_like((input,), options):
                return retry(call, (input,), options)
            raise not_a_tensor(name, input)
        return function(input) if out is None else _store(name, out, for_out(input))

    call.__name__ = name
    call.__doc__ = function.__doc__
    return call


def intercept(wrapper: Any, around: Callable[[Any], Any]) -> None:
    """From now on the wrapper calls `around(function)` in place of its function, unless it is given `out=`."""
    variable = wrapper.__closure__[wrapper.__code__.co_freevars.index("function")]
    variable.cell_contents = around(variable.cell_contents)


def takes_memory_keywords(function: Any) -> bool:
    """Whether it makes a tensor in new memory, which shows in its keyword `device`."""
    return "device" in (function.__kwdefaults__ or ())


def _rename(function: FunctionType, name: str) -> None:
    """Tracebacks and `errors.running_op` read the name from the code, which a factory's functions share."""
    if function.__code__.co_name != name:
        function.__name__ = function.__qualname__ = name
        function.__code__ = function.__code__.replace(co_name=name, co_qualname=name)


def _placed(
    factory: Any, args: Any, layout: Any = None, memory_format: Any = None, pin_memory: bool = False, **kwargs: Any
) -> Tensor:
    """A factory's result under PyTorch's arguments about memory, which change no value."""
    if layout not in (None, memory_formats.strided):
        raise TypeError(f"layout must be numtensor.strided, not {layout!r}; there are no sparse tensors")
    wants_grad = kwargs.pop("requires_grad", False)
    result = in_format(factory(*args, **kwargs), memory_format)
    return result.requires_grad_() if wants_grad else result


def _store(name: str, out: Any, result: Any) -> Any:
    """Write results into `out`, once all of them are known to fit. An empty target takes any shape."""
    several = isinstance(result, tuple)
    results = result if several else (result,)
    targets = out if several else (out,)
    is_sequence = isinstance(targets, (tuple, list))
    if not is_sequence or [isinstance(each, Tensor) for each in targets] != [True] * len(results):
        wanted = f"a tuple of {len(results)} tensors" if several else "a tensor"
        raise TypeError(f"{name}: out must be {wanted}")
    for value, target in zip(results, targets):
        check_castable(name, value, target)
        if target._layout.numel and target._layout.shape != value._layout.shape:
            raise RuntimeError(
                f"{name}: the result has shape {list(value._layout.shape)} and out has "
                f"{list(target._layout.shape)}; pass a tensor of the right shape, or an empty one"
            )
    for value, target in zip(results, targets):
        if target._layout.shape != value._layout.shape:
            set_data(target, copies.full(target._layout.resized(value._layout.shape), 0))
        write(name, target, value)
    if not several:
        return out
    return type(result)(*out) if hasattr(result, "_fields") else type(result)(out)

"""For an op of several steps: float16 and bfloat16 arguments become float32 once, and the results are rounded once.

Left in 16 bits, each step would round, and a square or a sum of exponentials would overflow long before the result.
The casts are ordinary ops, so the backward pass is in float32 too.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, Literal

from numtensor.base.dtypes import dtype, float32
from numtensor.core.tensor import Tensor
from numtensor.history.mutation import write
from numtensor.primitives.copies import cast
from numtensor.primitives.families.pointwise import result_dtype

# True rounds to the dtype that the arguments promote to. A norm layer follows its input, whatever its weights are.
Widens = bool | Literal["to the input's dtype"]


def widening(function: Any, name: str, widens: Widens = True) -> Callable[..., Any]:
    function.__name__ = function.__qualname__ = name  # Python's own errors about arguments use it

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        for each in (*args, *kwargs.values()) if kwargs else args:
            if each._layout.dtype.is_half if isinstance(each, Tensor) else type(each) is dtype and each.is_half:
                return _in_float32(function, args, kwargs, follows_input=widens is not True)
        return function(*args, **kwargs)

    return call


def _in_float32(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any], follows_input: bool) -> Any:
    given = [*args, *kwargs.values()]
    tensors = {id(each): each for each in given if isinstance(each, Tensor)}
    copies = {key: cast(each, float32) for key, each in tensors.items() if each._layout.dtype.is_half}

    def wide(value: Any) -> Any:
        return value.compute if type(value) is dtype else copies.get(id(value), value)

    result = function(*map(wide, args), **{keyword: wide(value) for keyword, value in kwargs.items()})
    for key, copy in copies.items():
        if copy._storage.version:  # written to, as are a batch norm's running statistics, or an input with `inplace`
            write(function.__name__, tensors[key], copy)
        if result is copy:
            result = tensors[key]

    requested = [each for each in given if type(each) is dtype]
    if requested:
        return _rounded(result, requested[0])
    first = kwargs.get("input", given[0])
    deciding = [first] if follows_input else tensors.values()
    return _rounded(result, result_dtype([each._layout for each in deciding]))


def _rounded(result: Any, to: dtype) -> Any:
    if isinstance(result, Tensor):
        return cast(result, to) if to.is_half and result._layout.dtype is float32 else result
    if isinstance(result, (tuple, list)):
        parts = [_rounded(each, to) for each in result]
        return type(result)(*parts) if hasattr(result, "_fields") else type(result)(parts)
    return result

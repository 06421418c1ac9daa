"""`numtensor.custom_op`: a user's array kernel as an op on tensors."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from typing import Any

from numtensor.base import dtypes
from numtensor.core.dispatch import apply
from numtensor.core.tensor import Tensor
from numtensor.operations.arguments.scalars import PLAIN_OPERANDS, as_operand
from numtensor.userops.custom_op.launch import UserKernel, kernels_by_device
from numtensor.userops.custom_op.primitive import CustomCall, CustomOp, LinearCustomOp, UserRules

_NO_INTS = CustomCall()


def _signature(kernels: Sequence[UserKernel]) -> inspect.Signature:
    """That of the op, which is that of each kernel without its output."""
    first = kernels[0]
    for kernel in kernels:
        parameters = kernel.signature.parameters.values()
        if len(parameters) < 2 or any(each.kind > each.POSITIONAL_OR_KEYWORD for each in parameters):
            raise TypeError(
                f"custom_op: a kernel takes its output and then its inputs, each by name; {kernel.name} takes "
                f"{kernel.signature}"
            )
        if len(parameters) != len(first.signature.parameters):
            raise TypeError(
                f"custom_op: all kernels must take the same arguments, but {first.name} takes {first.signature} "
                f"and {kernel.name} takes {kernel.signature}"
            )
    return inspect.Signature(list(first.signature.parameters.values())[1:])


def _check_rule(what: str, rule: Any, names: Sequence[str]) -> None:
    try:
        inspect.signature(rule).bind(*names)
    except TypeError:
        raise TypeError(f"custom_op: {what} must be a function of ({', '.join(names)}), unlike {rule!r}") from None
    except ValueError:  # a built-in, whose signature is unknown
        pass


def _primitive(kernels: dict[str, UserKernel], transposes: dict[str, UserKernel] | None, rules: UserRules) -> CustomOp:
    if transposes is None:
        return CustomOp(kernels, rules)
    if rules.backward is not None or rules.dtype is not None:
        raise ValueError("custom_op: an op with a transpose keeps its dtype and needs no backward; leave those out")
    if transposes.keys() != kernels.keys():
        raise ValueError(f"custom_op: give a transpose for each of {sorted(kernels)}, not for {sorted(transposes)}")
    op, flipped = LinearCustomOp(kernels, rules), LinearCustomOp(transposes, UserRules(grid=rules.grid))
    op.transpose, flipped.transpose = flipped, op
    return op


def custom_op(
    kernel: Any,
    *,
    shape: Callable[..., Sequence[int]],
    dtype: dtypes.dtype | None = None,
    backward: Callable[..., Any] | None = None,
    transpose: Any = None,
    batch: Callable[..., Tensor] | None = None,
    grid: Callable[..., Any] | None = None,
) -> Callable[..., Tensor]:
    """Turns `kernel(out, *args)`, under `@njit` or `@cuda.jit`, into `op(*args)`. Give a tuple for both devices.

    The kernel gets tensors as contiguous, read-only arrays, and fills `out`, which starts as zeros.

    - `shape(*args)` is the shape of `out`. It gets a tensor as its shape, an int as it is, and a float as None.
    - `dtype` is that of `out`; by default that of the float tensors, which are promoted to one.
    - `backward(grad, out, *args)` returns a gradient for each argument, and is written with ops on tensors.
    - `transpose`, in its place, is for an op that is linear in its first argument: the kernel of the transposed map.
    - `batch(*args)` does the op under vmap, with a batch dim in front of every tensor. Without it the kernel runs once
      for each sample.
    - `grid(out, *args)` sees shapes as `shape` does, and gives the blocks and threads of a CUDA launch. By default
      `cuda.grid(1)` covers `out.size`.

    >>> import numba, numtensor as torch
    >>> @numba.njit
    ... def neighbours(out, x):
    ...     for i in range(len(x) - 1):
    ...         out[i] += x[i + 1]
    ...         out[i + 1] += x[i]
    >>> add_neighbours = torch.custom_op(neighbours, shape=lambda x: x, transpose=neighbours)
    >>> add_neighbours(torch.tensor([1.0, 2.0, 4.0]))
    tensor([2., 5., 2.])
    >>> torch.func.grad(lambda x: add_neighbours(x).sum())(torch.ones(3))
    tensor([1., 2., 1.])
    """
    kernels = kernels_by_device("the kernel", kernel)
    transposes = None if transpose is None else kernels_by_device("the transpose", transpose)
    signature = _signature([*kernels.values(), *(transposes or {}).values()])
    names = list(signature.parameters)
    _check_rule("shape", shape, names)
    for what, rule, first in ("backward", backward, ["grad", "out"]), ("batch", batch, []), ("grid", grid, ["out"]):
        if rule is not None:
            _check_rule(what, rule, first + names)
    rules = UserRules(shape, None if dtype is None else dtypes.check("custom_op", dtype), backward, batch, grid)
    primitive, count = _primitive(kernels, transposes, rules), len(signature.parameters)
    name = primitive.label

    def operands(args: Sequence[Any], kwargs: dict[str, Any]) -> list[Any]:
        try:
            bound = signature.bind(*args, **kwargs)
            bound.apply_defaults()
            values = list(map(as_operand, bound.arguments.values()))
        except TypeError as error:
            raise TypeError(f"{name}: {error}") from None
        if not any(isinstance(each, Tensor) for each in values):
            raise TypeError(f"{name}: at least one argument must be a tensor; convert it with numtensor.tensor")
        return values

    def op(*args: Any, **kwargs: Any) -> Tensor:
        values: Sequence[Any] = args
        if kwargs or len(args) != count or type(args[0]) is not Tensor or set(map(type, args)) - PLAIN_OPERANDS:
            values = operands(args, kwargs)
        ints = [each for each in values if isinstance(each, int)]
        return apply(primitive, *values, params=CustomCall(tuple(ints)) if ints else _NO_INTS)

    op.__name__ = op.__qualname__ = name
    op.__doc__, op.__signature__ = next(iter(kernels.values())).function.__doc__, signature  # type: ignore[attr-defined]
    return op

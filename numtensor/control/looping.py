"""`while_loop` and `scan`: loops that hand a *carry* from each step to the next."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from numtensor.base import dtypes, first_use, pytree
from numtensor.base.layout import contiguous
from numtensor.control.branching import as_condition
from numtensor.control.eager import is_traced, level_that_must_see_every_op, run_scan, run_while
from numtensor.control.fallback import staged_or_in_python
from numtensor.control.trees import MismatchError, Template, own_copy, require_callable, require_sequence
from numtensor.core.state import state
from numtensor.core.tensor import Tensor
from numtensor.operations.arguments.dims import as_flag, as_int
from numtensor.primitives.copies import full


class _While:
    """The user's two functions as one step on flat carries, of which the first is the condition."""

    def __init__(self, cond_fn: Callable[..., Any], body_fn: Callable[..., Any], carried: Sequence[Any]) -> None:
        self.cond_fn = cond_fn
        self.body_fn = body_fn
        self.template = Template("while_loop", "carried_inputs", tuple(carried))

    def test(self, carries: Sequence[Tensor]) -> Tensor:
        result = self.cond_fn(*self.template.filled(carries))
        if isinstance(result, (bool, np.bool_)):
            device = carries[0]._layout.device if carries else state.default_device
            return full(contiguous((), dtypes.bool, device), bool(result))
        if isinstance(result, Tensor) and result._layout.dtype is not dtypes.bool:
            raise RuntimeError(f"while_loop: cond_fn must return a bool, not {result._layout}; compare it with a value")
        return as_condition("while_loop", "the result of cond_fn", result)

    def step(self, _: Tensor, *carries: Tensor) -> list[Tensor]:
        given = self.template.filled(carries)
        result = self.body_fn(*given)
        if len(given) == 1 and not isinstance(result, (tuple, list)):
            result = (result,)
        new = self.template.matching("the result of body_fn", result)
        return [self.test(new), *new]


def while_loop(
    cond_fn: Callable[..., Any], body_fn: Callable[..., Any], carried_inputs: tuple[Any, ...] | list[Any]
) -> tuple[Any, ...]:
    """Replace the carried values by `body_fn(*values)` for as long as `cond_fn(*values)` holds, and return the last.

    Unlike a `while`, it lets each sample of a `vmap` take its own number of steps, and `compile` makes it a native
    loop. Each value is a tensor, a number or a container of those, and must keep its shapes and dtypes.

    >>> import numtensor as torch
    >>> halvings = lambda x: torch.while_loop(lambda n, x: x > 1, lambda n, x: (n + 1, x / 2), (0, x))[0]
    >>> torch.vmap(halvings)(torch.tensor([1.0, 8.0, 100.0]))
    tensor([0, 3, 7])
    """
    require_callable("while_loop", cond_fn=cond_fn, body_fn=body_fn)
    require_sequence("while_loop", "carried_inputs", carried_inputs)
    loop = _While(cond_fn, body_fn, carried_inputs)
    carries = list(map(own_copy, loop.template.tensors))
    carries.insert(0, loop.test(carries))
    if not is_traced():
        return loop.template.filled(run_while(loop.step, carries)[1:])
    with first_use.loading():  # eager code need not load the compiler
        from numtensor.control.entering import traced_while
    results = staged_or_in_python(
        "while_loop",
        lambda: traced_while(loop.step, carries, (cond_fn, body_fn)),
        lambda: run_while(loop.step, carries),
    )
    return loop.template.filled(results[1:])


class _Scan:
    """The user's function as a step on flat tensors. The first step sets what the later ones must give."""

    def __init__(self, f: Callable[[Any, Any], Any], init: Any, xs: Any) -> None:
        self.f = f
        self.xs = xs
        self.sequences = [x for x in pytree.leaves(xs) if x is not None]
        for x in self.sequences:
            if not isinstance(x, Tensor):
                raise TypeError(f"scan: xs must be tensors, or containers of them, but has a {type(x).__name__}")
            if not x._layout.ndim:
                raise ValueError("scan: xs has a 0-d tensor, which has no dim to scan along; let f capture it instead")
        self.carry = Template("scan", "init", init, self.sequences)
        self.output: Template | None = None

    def length(self, given: int | None) -> int:
        lengths = [x._layout.shape[0] for x in self.sequences]
        if given is not None:
            lengths.append(as_int("scan: length", given))
        if not lengths:
            raise ValueError("scan: xs has no tensor; give the number of steps as length")
        if len(set(lengths)) > 1:
            also = "" if given is None else ", and length,"
            raise ValueError(f"scan: the first dims of xs{also} must be equal, but are {lengths}")
        if lengths[0] < 0:
            raise ValueError(f"scan: length must not be negative, but is {given}")
        return lengths[0]

    def step(self, *tensors: Tensor) -> list[Tensor]:
        count = len(self.carry.tensors)
        rows = iter(tensors[count:])
        result = self.f(
            self.carry.filled(tensors[:count]), pytree.tree_map(lambda x: x if x is None else next(rows), self.xs)
        )
        if not isinstance(result, (tuple, list)) or len(result) != 2:
            given = f"{len(result)} values" if isinstance(result, (tuple, list)) else f"one {type(result).__name__}"
            raise MismatchError(f"scan: f must return a pair (carry, y), not {given}; y may be None")
        carries = self.carry.matching("the carry that f returns", result[0])
        if self.output is not None:
            return carries + self.output.matching("a later step's y", result[1])
        self.output = Template("scan", "the first step's y", result[1], tensors)
        return carries + self.output.tensors

    def packed(self, results: Sequence[Tensor]) -> tuple[Any, Any]:
        assert self.output is not None
        count = len(self.carry.tensors)
        return self.carry.filled(results[:count]), self.output.filled(results[count:])


def scan(
    f: Callable[[Any, Any], tuple[Any, Any]], init: Any, xs: Any = None, *, length: int | None = None,
    reverse: bool = False,
) -> tuple[Any, Any]:  # fmt: skip
    """Run `carry, y = f(carry, x)` for each row `x` of `xs`, from `init`. Return the last carry and all `y` stacked.

    `init`, `xs` and `y` may be containers of tensors, or None. The carry must keep its shapes and dtypes. Without `xs`,
    `length` is the number of steps. With `reverse` the last row comes first, and each `y` stays at its row's place.
    `compile` traces `f` once, however many steps there are.

    >>> import numtensor as torch
    >>> torch.func.scan(lambda total, x: (total + x, total), 0.0, torch.tensor([1.0, 2.0, 3.0]))
    (tensor(6.), tensor([0., 1., 3.]))
    """
    require_callable("scan", f=f)
    loop = _Scan(f, init, xs)
    steps = loop.length(length)
    arguments = loop.step, loop.carry.tensors, loop.sequences, steps, as_flag("scan: reverse", reverse)
    # Where a level must see every op, a trace holds every step.
    if steps and (not is_traced() or level_that_must_see_every_op()):
        return loop.packed(run_scan(*arguments))
    with first_use.loading():  # eager code need not load the compiler
        from numtensor.control.entering import scan_without_steps, traced_scan

    def in_python() -> list[Tensor]:
        loop.output = None  # an attempt to trace may have set it
        return run_scan(*arguments) if steps else scan_without_steps(*arguments[:3], (f,))

    if not is_traced():
        return loop.packed(in_python())
    return loop.packed(staged_or_in_python("scan", lambda: traced_scan(*arguments, (f,)), in_python))

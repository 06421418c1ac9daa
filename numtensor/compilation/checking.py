"""`check=True`: each replay runs on stand-ins for its inputs, and is compared with the eager call that follows it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from numtensor.autograd.outcomes import OtherGradientsError
from numtensor.base import dtypes, pytree
from numtensor.base.layout import contiguous
from numtensor.compilation.reads.links import same
from numtensor.compilation.variant import Variant
from numtensor.core.tensor import Tensor, handle, shallow_copy
from numtensor.history.leaves import requires_grad
from numtensor.interop.exchange import peek
from numtensor.operations.random import default_generator
from numtensor.primitives.copies import clone
from numtensor.primitives.random import replaying

TOLERANCE = 256  # roundings of the largest element. An optimiser's eager kernel rounds at other points than its trace.


def checked(name: str, variant: Variant, tensors: list[Tensor], numbers: list[float], eager: Callable[[], Any]) -> Any:
    """The results and effects are those of `eager` alone."""
    stand_ins = _stand_ins(variant, tensors)
    streams = list({*default_generator._streams(), *variant.advances})
    try:
        with replaying(*[(stream, stream.place()) for stream in streams]):
            got = variant(stand_ins, numbers)
            places = [stream.place() for stream in streams]
    except OtherGradientsError:  # another variant is due, and is checked in its turn
        raise
    except Exception as error:
        want = eager()  # which raises the same error, or catches it
        if variant.may_catch:
            return want
        raise RuntimeError(f"compile: the replay of {name} raised an error, and eager code did not") from error
    want = eager()
    differences = [*_differences("result", got, want)]
    for variable, stand_in, tensor in zip(variant.inputs, stand_ins, tensors):
        differences += _differences(f"input {variable}", stand_in, tensor)
        if any(each.owner is variable for each in variant.outputs.grads):
            differences += _differences(f"the .grad of input {variable}", stand_in._grad, tensor._grad)
    if places != [stream.place() for stream in streams]:
        differences.append("it draws another count of random numbers")
    if differences:
        raise RuntimeError(
            f"compile: the replay of {name} differs from eager code: {differences[0]}. explain() shows the trace. "
            "Check that each custom op depends on its arguments alone, or leave the function uncompiled."
        )
    return want


def _stand_ins(variant: Variant, tensors: list[Tensor]) -> list[Tensor]:
    """New handles. Those over memory that the replay writes to lie in a copy of it, and overlap as before."""
    stand_ins = [shallow_copy(tensor, tensor._node) for tensor in tensors]
    alias_groups: dict[int, list[Tensor]] = defaultdict(list)
    for place in variant.written:
        if tensors[place]._layout.numel:
            alias_groups[variant.alias_groups[place]].append(stand_ins[place])
    for members in alias_groups.values():
        start = min(each._address for each in members)
        end = max(each._address + each._layout.span * each._layout.dtype.itemsize for each in members)
        whole = contiguous((end - start,), dtypes.uint8, members[0]._layout.device)
        copy = clone(handle(whole, members[0]._storage, start))
        for each in members:
            each._storage, each._address = copy._storage, copy._address + each._address - start
    return stand_ins


def _differences(what: str, got: Any, want: Any) -> Iterator[str]:
    if pytree.describe(got) != pytree.describe(want):
        yield f"{what} is {pytree.describe(got)}, not {pytree.describe(want)}"
        return
    pairs = list(zip(pytree.leaves(got), pytree.leaves(want)))
    for index, (a, b) in enumerate(pairs):
        difference = _difference(a, b)
        if difference is not None:
            yield f"{what}{f' {index}' if len(pairs) > 1 else ''} {difference}"


def _difference(got: Any, want: Any) -> str | None:
    if not (isinstance(got, Tensor) and isinstance(want, Tensor)):
        are_equal = same(tuple(got), tuple(want)) if isinstance(got, tuple) else same(got, want)
        return None if are_equal else f"is {got!r}, not {want!r}"
    facts = [(str(each._layout), each._layout.device, requires_grad(each)) for each in (got, want)]
    if facts[0] != facts[1]:
        return f"has the type, device and requires_grad {facts[0]}, not {facts[1]}"
    a, b = peek(got)[0], peek(want)[0]
    if not want._layout.dtype.is_exact:
        largest = np.abs(b[np.isfinite(b)]).max(initial=0)
        agree = np.isclose(a, b, rtol=0, atol=TOLERANCE * np.finfo(b.dtype).eps * largest, equal_nan=True)
    else:
        agree = np.asarray(a == b)
    if agree.all():
        return None
    at = np.unravel_index(agree.argmin(), agree.shape)
    return f"has {a[at]} at {list(map(int, at))}, not {b[at]}"

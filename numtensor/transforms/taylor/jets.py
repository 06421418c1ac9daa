"""`jet` and `partials`: Taylor mode along one curve, and along the axes of an argument."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

from numtensor.base import dtypes, pytree
from numtensor.base.layout import contiguous
from numtensor.core.dispatch import current
from numtensor.core.state import state
from numtensor.core.tensor import Tensor
from numtensor.history.masks.masked import known, masked
from numtensor.primitives.copies import cast, full
from numtensor.primitives.indexing import iota
from numtensor.primitives.views import constant, reshape, zeros
from numtensor.transforms.jacobians import require_real_side
from numtensor.transforms.reverse import Argnums, select
from numtensor.transforms.running import named_after, tensor_leaves
from numtensor.transforms.taylor.coefficients import Coefficient, scaled
from numtensor.transforms.taylor.indices import Index, closure, unit
from numtensor.transforms.taylor.taylor_level import Derivatives, Results, TaylorLevel

MAX_ORDER = 100  # 35! is already beyond float32
LARGEST_UNSTRETCHED = 20  # order, whose factorial leaves half of float32's range
MAX_DERIVATIVES = 4096  # that `partials` carries for each tensor; the time goes with their square


def _as_primal(leaf: Any) -> Any:
    if not isinstance(leaf, float):
        return leaf
    return full(contiguous((), dtypes.floating(dtypes.int64), state.default_device), float(leaf))


def _as_coefficient(term: Any, x: Tensor, where: str) -> Tensor | None:
    layout = x._layout
    if term is None or (isinstance(term, (int, float)) and term == 0):
        return None
    if isinstance(term, (int, float)):
        return constant(term, layout)
    if isinstance(term, complex) and layout.dtype.is_complex:
        return constant(1, layout) * term
    if not isinstance(term, Tensor):
        raise TypeError(f"jet: {where} must be a tensor, a number like its primal or None, not a {type(term).__name__}")
    if term._layout.shape != layout.shape:
        raise RuntimeError(
            f"jet: {where} has shape {list(term._layout.shape)}, and must have that of its primal, {list(layout.shape)}"
        )
    if term._layout.device != layout.device:
        raise RuntimeError(f"jet: {where} is on {term._layout.device}, and its primal on {layout.device}; use .to()")
    if term._layout.dtype.is_complex and not layout.dtype.is_complex:
        raise RuntimeError(f"jet: {where} is complex, and its primal is real; make that complex too")
    return cast(current(term), layout.dtype)


def _order_of(primals: Any, series: Any) -> int:
    if not isinstance(primals, (tuple, list)) or not primals:
        raise RuntimeError(f"jet: primals must be a non-empty tuple of arguments, not {_kind(primals)}; write (x,)")
    if not isinstance(series, (tuple, list)) or len(series) != len(primals):
        raise RuntimeError(
            f"jet: series must be a tuple with an entry for each of the {len(primals)} primals, not {_kind(series)}; "
            "for one primal write ([first, second, ...],)"
        )
    for number, terms in enumerate(series):
        if not isinstance(terms, (tuple, list)):
            raise RuntimeError(f"jet: series[{number}] must be a list with a term for each order, not {_kind(terms)}")
    lengths = [len(terms) for terms in series]
    if len(set(lengths)) > 1:
        raise ValueError(f"jet: all series must have one length, the order, but have {lengths}; fill them up with None")
    if not 1 <= lengths[0] <= MAX_ORDER:
        raise ValueError(f"jet: a series must have from 1 to {MAX_ORDER} terms, one for each order, not {lengths[0]}")
    return lengths[0]


def _kind(value: Any) -> str:
    name = type(value).__name__
    return f"a {name} of {len(value)}" if isinstance(value, (tuple, list)) else f"a {name}"


def _factors(order: int, factorial_scaled: bool) -> list[float]:
    """From the user's terms to the derivatives that the level carries.

    For Taylor coefficients that is k!, which would overflow. So a long series runs along x(t / stretch).
    """
    if factorial_scaled:
        return [1] * order
    stretch = 2 ** round(math.log2(math.factorial(order)) / order) if order > LARGEST_UNSTRETCHED else 1
    return [math.factorial(k) / stretch**k for k in range(1, order + 1)]


def _seeds(primal: Any, terms: Sequence[Any], number: int, factors: Sequence[float]) -> list[Derivatives]:
    """For each leaf of one primal. Only the zeros at the end stay symbolic, for the invariant of `TaylorLevel`."""
    leaves = pytree.leaves(primal)
    by_leaf: list[list[Tensor | None]] = [[] for _ in leaves]
    for order, term in enumerate(terms, 1):
        where = f"series[{number}][{order - 1}]"
        parts = pytree.spread(term, primal, exact=isinstance(term, Tensor))
        if parts is None:
            raise RuntimeError(
                f"jet: {where} has the structure {pytree.describe(term)}, and its primal {pytree.describe(primal)}"
            )
        for found, part, x in zip(by_leaf, parts, leaves):
            found.append(scaled(_as_coefficient(part, x, where), factors[order - 1]))
    seeds: list[Derivatives] = []
    for found, x in zip(by_leaf, leaves):
        while found and found[-1] is None:
            found.pop()
        seeds.append({(order,): zeros(x._layout) if each is None else each for order, each in enumerate(found, 1)})
    return seeds


def jet(
    fun: Callable[..., Any], primals: Sequence[Any], series: Sequence[Sequence[Any]], *, factorial_scaled: bool = True,
    has_aux: bool = False,
) -> tuple[Any, ...]:  # fmt: skip
    """Taylor mode: `fun(*primals)` and its derivatives along a curve, at a cost quadratic in their order.

    The curve x(t) passes through the primals at t = 0. For each primal, `series` lists its derivatives x', x'', ...
    there, and the result has a list of as many derivatives of `fun(x(t))` in the place of each output. So the series
    `[v, None, None]` gives the first three derivatives along v. These are the conventions of JAX's `jet`.

    A term is like its primal, or is a number for all elements. None or 0 at the end of a series costs nothing. With
    `factorial_scaled=False` the terms are Taylor coefficients, which are the derivatives divided by k!. With `has_aux`,
    `fun` returns (output, aux), and the aux comes third.

    >>> import numtensor as torch
    >>> x = torch.tensor(2.0)
    >>> torch.func.jet(lambda x: x**3, (x,), ([1, 0, 0, 0],))
    (tensor(8.), [tensor(12.), tensor(12.), tensor(6.), tensor(0.)])
    """
    if not callable(fun):
        raise TypeError(f"jet: expected a function, got {type(fun).__name__}")
    indices = [(order,) for order in range(1, _order_of(primals, series) + 1)]
    factors = _factors(len(indices), factorial_scaled)
    primals = pytree.tree_map(_as_primal, tuple(primals))
    tensor_leaves("jet", "primals", primals, floats=True)
    seeds = [
        each
        for number, (primal, terms) in enumerate(zip(primals, series))
        for each in _seeds(primal, terms, number, factors)
    ]
    output, found, aux = TaylorLevel("jet", indices).run(fun, primals, seeds, has_aux)
    results = Results([term for each in seeds for term in each.values()])
    terms = [
        [results.tensor(scaled(each.get(index), 1 / factor), y) for index, factor in zip(indices, factors)]
        for y, each in zip(pytree.leaves(output), found)
    ]
    return (output, pytree.rebuild(output, terms), aux)[: 2 + has_aux]


def _checked_orders(orders: Any) -> list[Index]:
    try:
        indices = [tuple(map(operator.index, index)) for index in orders]
    except TypeError:
        raise TypeError(
            f"partials: orders must be a list of tuples of ints, such as [(0, 1), (2, 0)] or [(4,)], not {orders!r}"
        ) from None
    if not indices or not all(indices) or len(set(map(len, indices))) > 1:
        raise ValueError(f"partials: orders must hold one or more tuples of one length, not {orders!r}")
    for index in indices:
        if min(index) < 0 or sum(index) > MAX_ORDER:
            raise ValueError(f"partials: the orders in {index} must not be negative, nor add up to over {MAX_ORDER}")
    return indices


def _carried(indices: Sequence[Index]) -> list[Index]:
    """The derivatives that the level needs for these."""
    is_small = all(math.prod([order + 1 for order in index]) <= MAX_DERIVATIVES + 1 for index in indices)
    if not is_small or len(carried := closure(indices)) > MAX_DERIVATIVES:
        raise ValueError(
            f"partials: these orders need over {MAX_DERIVATIVES} lower derivatives. Ask for fewer at a time, or use "
            "laplacian or hessian for the second derivatives by many elements."
        )
    return carried


def _unit_vector(x: Tensor, element: int) -> Coefficient:
    """Its zeros are no values: they only say which elements stay as they are."""
    layout = x._layout
    if layout.numel == 1:
        return constant(1, layout)
    hit = reshape(iota(layout.numel, layout.device) == element, layout.shape)
    return masked(cast(hit, layout.dtype), known(hit), True)


def partials(
    func: Callable[..., Any], orders: Sequence[Sequence[int]], argnums: Argnums = 0, has_aux: bool = False
) -> Callable[..., Any]:
    """A function that gives a tuple of mixed partial derivatives of `func`, one for each multi-index in `orders`.

    A multi-index says how often to differentiate by each element of the argument: for `func(p)` with p = (x, t), (2, 1)
    is twice by x and once by t, and (0, 0) is the value. For `func(x, t)` pass `argnums=(0, 1)`, and the elements of
    those arguments are counted in turn. Each derivative is shaped like the result; use `vmap` for many points.

    `func` runs once, and each lower derivative that they need is computed once for all. With `has_aux`, `func` returns
    (output, aux), and the new function returns (derivatives, aux).

    >>> import numtensor as torch
    >>> derivatives = torch.func.partials(lambda p: p[0] ** 4 * p[1], [(0, 1), (1, 0), (4, 1)])
    >>> derivatives(torch.tensor([1.0, 3.0]))
    (tensor(1.), tensor(12.), tensor(24.))
    """
    indices = _checked_orders(orders)
    elements = [element for element, column in enumerate(zip(*indices)) if any(column)]  # only these are variables
    wanted = [tuple([index[element] for element in elements]) for index in indices]
    carried = _carried(wanted)

    @named_after(func, "partials")
    def derivatives(*args: Any, **kwargs: Any) -> Any:
        of_selected, primals = select("partials", func, args, kwargs, argnums)
        leaves = tensor_leaves("partials", "differentiated inputs", primals, floats=True)
        require_real_side("partials", "inputs", [x._layout for x in leaves])
        if (count := sum(x._layout.numel for x in leaves)) != len(indices[0]):
            raise ValueError(
                f"partials: a multi-index needs an order for each of the {count} elements of the argument, but these "
                f"have {len(indices[0])}. Use vmap for a batch of points, and argnums for several arguments."
            )
        seeds: list[Derivatives] = []
        start = 0
        for x in leaves:
            own = [(number, each - start) for number, each in enumerate(elements) if 0 <= each - start < x.numel()]
            seeds.append({unit(number, len(elements)): _unit_vector(x, element) for number, element in own})
            start += x._layout.numel
        output, found, aux = TaylorLevel("partials", carried).run(of_selected, primals, seeds, has_aux)
        results, outputs = Results([]), pytree.leaves(output)

        def at(index: Index) -> Any:
            if not any(index):
                return output
            return pytree.rebuild(output, [results.tensor(each.get(index), y) for y, each in zip(outputs, found)])

        asked = tuple(map(at, wanted))
        return (asked, aux) if has_aux else asked

    return derivatives

"""Runs a formula of `kernels.updates` on each parameter: as one kernel where it can, and otherwise as tensor ops.

Both forms do the same arithmetic in the same order, so they give the same bits. A complex parameter counts as its real
and imaginary parts, each with statistics of its own.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import lru_cache
from itertools import compress
from typing import Any, ClassVar, NamedTuple

from numtensor.base import dtypes
from numtensor.base.layout import Ints, Layout
from numtensor.compilation.settings import Setting, as_input
from numtensor.core import conjugates
from numtensor.core.data_writes import log_write
from numtensor.core.lent_conjugates import rules_out_short_cut
from numtensor.core.observers import observed
from numtensor.core.overriding.diverting import DIVERSIONS
from numtensor.core.state import state, switched
from numtensor.core.tensor import Tensor
from numtensor.core.versions import new_version
from numtensor.history.aliasing import has_derivatives
from numtensor.history.mutation import STEP, write
from numtensor.kernels import BACKENDS
from numtensor.kernels.backend import STEP_DTYPES, Run
from numtensor.kernels.scalar import update_scalars, updates
from numtensor.operations.arithmetic import maximum, minimum
from numtensor.operations.creation import full, full_like
from numtensor.optim.built_in import BuiltInOptimizer, step_count
from numtensor.optim.optimizer import SCHEDULED_OPTIONS, Group, Optimizer, run_closure
from numtensor.optim.overridden import has_own_override, write_step
from numtensor.optim.scalar_state import advance_as_floats, advance_with_ops
from numtensor.primitives.copies import cast, clone
from numtensor.primitives.pointwise import where
from numtensor.primitives.retyping import as_complex, as_real
from numtensor.primitives.views import reshape

_UNUSED_SETTINGS = (0.0,) * updates.SETTING_COUNT
_STATE_OF_OPTIONS = "momentum_buffer", "grad_avg", "max_exp_avg_sq"  # absent if the option was off until now


def hyperparameter(group: Group, name: str, index: int | None = None) -> float | Tensor:
    """Every number that a step takes from a group comes through here. A tracer may answer with a 0-d tensor."""
    value = group[name] if index is None else group[name][index]
    if observed and name in SCHEDULED_OPTIONS and group["params"] and not isinstance(value, Tensor):
        setting = Setting(group, name, index, changes_often=name == "lr", is_switch=name == "momentum")
        if (tensor := as_input(setting, group["params"][0]._layout.device)) is not None:
            return tensor
    return value


def refuse_learnt_options(optimizer: Optimizer, values: list[Any]) -> None:
    """For a step that is not recorded, which would leave their derivatives at zero."""
    for value in values:
        if isinstance(value, Tensor) and state.grad_enabled and value.requires_grad:
            raise RuntimeError(
                f"{type(optimizer).__name__}: an option such as lr is a tensor that needs a derivative, but the step "
                "is not recorded; pass differentiable=True, or the tensor's detach()"
            )


def is_on(value: float | Tensor) -> bool:
    """Whether a term with this coefficient is computed."""
    return isinstance(value, Tensor) or value != 0


class UpdateRule(NamedTuple):
    """All that decides which ops a step runs."""

    formula: str
    options: tuple[str, ...]
    state: tuple[str | None, ...]  # the names of the formula's three state tensors; None for one that is unused
    counts_steps: bool


class _Launches:
    """The GPU's parameters, sorted into launches. Those that may overlap take turns."""

    def __init__(self) -> None:
        self.rows: dict[tuple[Run, int], list[Ints]] = {}  # by kernel and turn
        self._turns: dict[int, tuple[int, int, int]] = {}  # by storage: its last turn, and the bytes that this spans

    def add(self, run: Run, param: Tensor, addresses: Ints) -> None:
        start = param._address
        stop = start + param._layout.nbytes
        turn, low, high = self._turns.get(id(param._storage), (0, start, start))
        if start < high and low < stop:
            turn, low, high = turn + 1, start, stop
        self._turns[id(param._storage)] = turn, min(low, start), max(high, stop)
        self.rows.setdefault((run, turn), []).append((_in_reals(param._layout).numel, start, *addresses))

    def run(self, numbers: list[Any]) -> None:
        """A tensor among the numbers is read by the kernel."""
        given = [update_scalars.Address(each._address) if isinstance(each, Tensor) else each for each in numbers]
        for (run, _), rows in self.rows.items():
            run(rows, *given)


class ElementwiseOptimizer(BuiltInOptimizer):
    """An optimiser that treats each element on its own."""

    _settings: ClassVar[tuple[tuple[str, int | None], ...]]  # the formula's hyperparameters after lr and weight_decay

    def _rule(self, group: Group) -> UpdateRule:
        raise NotImplementedError

    def _writing_method(self, group: Group) -> str:
        """The method by which PyTorch's optimiser of this name changes a parameter."""
        return "add_"

    def _initial_value(self, group: Group, name: str, own: dict[str, Any]) -> float | Tensor:
        return 0.0

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Update each parameter that has a `.grad`. A `closure` is called first, and its result is returned."""
        loss = None if closure is None else run_closure(closure)
        is_plain = state.level is None
        if is_plain and observed:
            is_plain = not rules_out_short_cut(param._grad for group in self.param_groups for param in group["params"])
        for group in self.param_groups:
            rule, params = self._rule(group), group["params"]
            numbers = [hyperparameter(group, "lr"), 0.0, *_UNUSED_SETTINGS]
            if "weight_decay" in group:
                numbers[1] = hyperparameter(group, "weight_decay")
            for position, (name, index) in enumerate(self._settings, 2):
                numbers[position] = hyperparameter(group, name, index)
            if not group["differentiable"]:
                refuse_learnt_options(self, numbers)
            if is_plain and not group["differentiable"]:
                params = self._step_in_memory(group, rule, _for_kernels(numbers, params))
            if params:
                with switched(grad_enabled=bool(group["differentiable"])):
                    self._step_with_ops(group, rule, params, list(map(as_float64, numbers)))
        return loss

    def _step_in_memory(self, group: Group, rule: UpdateRule, numbers: list[Any]) -> list[Tensor]:
        """One kernel for each parameter, or on the GPU for all. Returns the parameters that have none."""
        formula, _, (first, second, third), counts_steps = rule
        lr, weight_decay, v, w, x, y, z = numbers
        scalar_names = update_scalars.names_of(formula)
        plans, states, left = _plans(rule), self.state, []
        together = _Launches()
        has_links = bool(conjugates.followers)
        now = new_version("an optimiser's step")
        for param in group["params"]:
            grad = param._grad
            if grad is None:
                continue
            if DIVERSIONS and has_own_override(param):
                left.append(param)
                continue
            a = b = c = step = param  # which stands in for what is unused
            if first:
                own = states[param]
                try:
                    a, b, c = own[first], own[second] if second else b, own[third] if third else c
                    step = own["step"] if counts_steps else step
                except KeyError:
                    self._start(group, rule, param)
                    a, b, c, step = [own[name] if name else param for name in _names(rule)]
            run = plans(param._layout, grad._layout, a._layout, b._layout, c._layout, step._layout)
            wrapped = param._level or grad._level or a._level or b._level or c._level or step._level
            if run is None or wrapped or grad._storage is param._storage or (has_links and conjugates.involve(param)):
                left.append(param)
                continue
            if param._layout.is_on_cpu:
                if scalar_names:
                    v, w, x, y, z = advance_as_floats(formula, own, step.item() + 1, lr, numbers[2:])
                run(
                    param._address, grad._address, a._address, b._address, c._address, step._address,
                    lr, weight_decay, v, w, x, y, z,
                )  # fmt: skip
            else:
                addresses: Ints = grad._address, a._address, b._address, c._address, step._address
                if scalar_names:
                    scalars = [own[name] for name in scalar_names]
                    if any(each._layout is not step._layout or each._level for each in scalars):
                        left.append(param)
                        continue
                    for each in scalars:
                        addresses += (each._address,)
                        each._storage.version = now
                together.add(run, param, addresses)
            version = param._storage.version
            a._storage.version = b._storage.version = c._storage.version = step._storage.version = now
            if param._is_data:  # it may be one part of a buffer, and spoils only that part
                param._storage.version = version  # which the line above changed, if `param` stands in for any state
                log_write(STEP, param)
            else:
                param._storage.version = now
        if together.rows:
            together.run(numbers)
        return left

    def _step_with_ops(self, group: Group, rule: UpdateRule, params: list[Tensor], numbers: list[Any]) -> None:
        read = clone if state.grad_enabled else lambda value: value  # a tape may save what is overwritten next
        for param in params:
            grad = param.grad
            if grad is None:
                continue
            own = self._start(group, rule, param) if rule.state[0] else {}
            step: Any = 1.0
            if rule.counts_steps:
                count = own["step"] + 1
                write(STEP, own["step"], count)
                step = cast(count, dtypes.float64)
            old = [name and as_real(read(own[name])) for name in rule.state]
            wide = param._layout.dtype.compute
            start, slope = as_real(cast(read(param), wide)), as_real(cast(read(grad), wide))
            formula = _on_tensors(rule, wide.to_real())
            settings: Any = numbers[2:]
            if update_scalars.names_of(rule.formula):
                settings = advance_with_ops(rule.formula, own, step, numbers[0], settings)
            value, new = formula(start, slope, old, step, numbers[0], numbers[1], settings)
            write_step(param, as_complex(value) if wide.is_complex else value, self._writing_method(group))
            for name, each in zip(rule.state, new):
                if name:
                    write(STEP, own[name], as_complex(each) if wide.is_complex else each)

    def _start(self, group: Group, rule: UpdateRule, param: Tensor) -> dict[str, Any]:
        """The parameter's state, with what it lacked.

        That of a 16-bit parameter is float32: a mean square would vanish in float16, and never decay in bfloat16.
        """
        scalar_names = update_scalars.names_of(rule.formula)
        own, names = self.state[param], (*_names(rule), *scalar_names)
        missing = {name: self._initial_value(group, name, own) for name in names if name and name not in own}
        if not missing:
            return own
        with self._making_state(param):
            if "step" in missing:
                own["step"] = step_count(missing.pop("step"), param)
            for name, value in missing.items():
                if name in scalar_names:
                    own[name] = _scalar_state(value, group, param)
                    continue
                in_each_part = value * (1 + 1j) if param._layout.dtype.is_complex else value
                own[name] = full_like(param, in_each_part, dtype=param._layout.dtype.compute)
        return own

    def _check_state(self, group: Group, param: Tensor, loaded: dict[str, Any]) -> None:
        rule = self._rule(group)
        names, scalar_names = [name for name in rule.state if name], update_scalars.names_of(rule.formula)
        for name in scalar_names:
            if name in loaded:  # in the dtype that it had, so that the run goes on with the same bits
                loaded[name] = _scalar_state(loaded[name], group, param)
        shapes = {**dict.fromkeys(names, param.shape), **dict.fromkeys(scalar_names, ())}
        required = [*names[:1], *(name for name in shapes if name not in _STATE_OF_OPTIONS)]
        self._check_shapes(param, loaded, shapes, required)


def _names(rule: UpdateRule) -> tuple[str | None, ...]:
    return *rule.state, "step" if rule.counts_steps else None


def _in_reals(layout: Layout) -> Layout:
    return layout.in_parts(layout.dtype.to_real()) if layout.dtype.is_complex else layout


def _scalar_state(value: float | Tensor, group: Group, param: Tensor) -> Tensor:
    """It has the dtype of the step, as in PyTorch, unless it carries derivatives, which need the parameter's digits."""
    dtype = param._layout.dtype.compute.to_real() if group["differentiable"] else dtypes.default.compute
    return full((), value, dtype=dtype, device=param._layout.device)


def as_float64(value: Any) -> float | Tensor:
    return reshape(cast(value, dtypes.float64), ()) if isinstance(value, Tensor) else float(value)


def _for_kernels(numbers: list[Any], params: list[Tensor]) -> list[Any]:
    """Floats. But a tensor on the GPU stays there if all the parameters do, since reading it would wait."""

    def stays(value: Any) -> bool:
        is_on_gpu = isinstance(value, Tensor) and value.is_cuda and value._level is None
        return is_on_gpu and all(param.is_cuda for param in params)

    if not params or params[0]._layout.is_on_cpu:
        return list(map(float, numbers))
    return [as_float64(each.detach()) if stays(each) else float(each) for each in numbers]


@lru_cache(maxsize=256)
def _plans(rule: UpdateRule) -> Callable[..., Run | None]:
    @lru_cache(maxsize=4096)
    def plan(param: Layout, grad: Layout, a: Layout, b: Layout, c: Layout, step: Layout) -> Run | None:
        def matches(other: Layout, dtype: dtypes.dtype) -> bool:
            alike = (other.shape, other.dtype, other.device) == (param.shape, dtype, param.device)
            return alike and other.has_strides(param.strides)

        kernels = BACKENDS[param.device].update
        reals = _in_reals(param)
        used = [name is not None for name in rule.state]
        if not (reals.dtype in kernels.dtypes and param.is_dense and matches(grad, param.dtype)):
            return None
        if not all(matches(each, param.dtype.compute) for each in compress((a, b, c), used)):
            return None
        if rule.counts_steps and (step.ndim or step.device != param.device or step.dtype not in STEP_DTYPES):
            return None
        counter = step if rule.counts_steps else None
        return kernels.planners(reals.dtype).update(rule.formula, rule.options, reals, used, counter)

    return plan


def _root(x: Any) -> Any:
    """The root of a mean square, with a slope of 0 at 0.

    That is exact for a step m / (root + eps): the root is 0 only if all gradients were, and then so is m.
    """
    if not isinstance(x, Tensor):
        return math.sqrt(x)
    return (where(x == 0, 0, x) if has_derivatives(x) else x).sqrt()


@lru_cache(maxsize=256)
def _on_tensors(rule: UpdateRule, dtype: dtypes.dtype) -> updates.Formula:
    arithmetic = updates.Arithmetic(
        narrow=lambda x: cast(x, dtype) if isinstance(x, Tensor) else x,
        sqrt=_root,
        sign=Tensor.sign,
        maximum=maximum,
        minimum=minimum,
        callable_from_formulas=lambda formula: formula,
    )
    return updates.build(rule.formula, rule.options, arithmetic)

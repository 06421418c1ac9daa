"""The base of all optimisers: parameter groups, state, and `state_dict`."""

from __future__ import annotations

import copy
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any

from numtensor.base import pytree
from numtensor.base.namespaces import add_compatible_names
from numtensor.compilation.traits import PackageTraits, register_traits
from numtensor.core.observers import observed
from numtensor.core.state import switched
from numtensor.core.tensor import Tensor
from numtensor.history.leaves import RemovableHandle
from numtensor.nn.hooks import Hook
from numtensor.operations.creation import empty_like, tensor
from numtensor.optim import hooks, resuming

Group = dict[str, Any]
Params = Iterable[Tensor] | Iterable[Group] | Iterable[tuple[str, Tensor]]
SCHEDULED_OPTIONS = ("lr", "momentum", "betas")  # what schedulers change, and so a compiled step takes as inputs


class _Required:
    def __repr__(self) -> str:
        return "<required parameter>"


required = _Required()  # a default that every group must replace


def check_range(owner: object, limit: float | None = None, **values: Any) -> None:
    """Each value is a number or a tensor of one element, from 0 up to `limit`."""
    for name, value in values.items():
        if isinstance(value, Tensor):
            if value._layout.numel != 1:
                raise ValueError(f"{type(owner).__name__}: {name} as a tensor must have one element")
            if value._level is not None or observed:  # it may be batched, and a graph would pin its value
                continue
        elif not hasattr(value, "__float__"):
            raise TypeError(f"{type(owner).__name__}: {name} must be a number, not {value!r}")
        if not value >= 0 or (limit is not None and value > limit):
            wanted = "at least 0" if limit is None else f"between 0 and {limit}"
            raise ValueError(f"{type(owner).__name__}: {name} must be {wanted}, not {value}")


class Optimizer:
    """The base class. A subclass passes its default options here and defines `step`.

    `params` holds tensors, (name, tensor) pairs, or dicts with "params" and options of their own. `param_groups`
    is the list of those dicts, and `state[parameter]` is a dict for whatever `step` keeps.
    """

    _hook_tables: dict[str, dict[int, Hook]] | None = None  # by moment; wrappers such as Lookahead skip `__init__`

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if getattr(cls.step, "_hooked", None) is not cls.step:  # a decorator copies the mark to its own wrapper
            cls.step = hooks.around(cls.step)  # type: ignore[method-assign]

    def __init__(self, params: Params, defaults: dict[str, Any]) -> None:
        name = type(self).__name__
        if isinstance(params, (Tensor, dict)) or not isinstance(params, Iterable):
            raise TypeError(
                f"{name}: params must be an iterable of tensors or dicts, not a {type(params).__name__}; "
                "pass a list, or model.parameters()"
            )
        self.defaults = defaults
        self.state: defaultdict[Tensor, Any] = defaultdict(dict)
        self.param_groups: list[Group] = []
        given: list[Any] = list(params)
        if not given:
            raise ValueError(f"{name}: got an empty parameter list; was the iterator used up before?")
        for group in given if isinstance(given[0], dict) else [{"params": given}]:
            self.add_param_group(group)

    def add_param_group(self, param_group: Group) -> None:
        """Optimise more parameters. Options that the dict lacks get the optimiser's defaults."""
        owner = type(self).__name__
        if not isinstance(param_group, dict):
            raise TypeError(f"{owner}: a parameter group must be a dict, not a {type(param_group).__name__}")
        if "params" not in param_group:
            raise KeyError(f'{owner}: a parameter group needs the key "params"')
        given = param_group["params"]
        if isinstance(given, (set, frozenset)):
            raise TypeError(f"{owner}: the order of a set changes between runs, which breaks state_dict; use a list")
        entries = [given] if isinstance(given, Tensor) else list(given)
        names = [entry[0] for entry in entries if isinstance(entry, tuple)]
        params = [entry[1] if isinstance(entry, tuple) else entry for entry in entries]
        options = {**self.defaults, **param_group}
        for param in params:
            if not isinstance(param, Tensor):
                raise TypeError(f"{owner}: it optimises tensors, but a parameter is a {type(param).__name__}")
            if not (param.is_leaf or param.retains_grad or options.get("differentiable")):
                raise ValueError(
                    f"{owner}: can't optimize a non-leaf tensor, which gets no .grad; "
                    "call requires_grad_() after .to() or any other op, not before"
                )
        if len(names) not in (0, len(params)) or any(
            ("param_names" in old) != bool(names) for old in self.param_groups
        ):
            raise ValueError(f"{owner}: give names to all parameters or to none")
        for key, value in options.items():
            if value is required:
                raise ValueError(f"{owner}: a parameter group needs a value for {key}")
        if not set(params).isdisjoint(param for old in self.param_groups for param in old["params"]):
            raise ValueError(f"{owner}: some parameters appear in more than one parameter group")
        if len(set(params)) < len(params):
            warnings.warn(f"{owner}: a group lists a parameter twice, so each step moves it twice", stacklevel=3)
        self._check_options(options)
        param_group["params"] = params
        if names:
            param_group["param_names"] = names
        for key, value in self.defaults.items():
            param_group.setdefault(key, value)
        self.param_groups.append(param_group)

    def _check_options(self, group: Group) -> None:
        """Raise if the options of a new or loaded group make no sense."""

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Update the parameters from their `.grad`. A `closure` computes the loss and the gradients first."""
        raise NotImplementedError(f"{type(self).__name__} must define step()")

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Set the `.grad` of all parameters to None, or with `set_to_none=False` fill it with zeros."""
        for group in self.param_groups:
            if set_to_none and not observed:
                for param in group["params"]:
                    param._grad = None
                continue
            for param in group["params"]:
                if set_to_none:
                    param.grad = None
                elif (grad := param.grad) is not None:
                    if grad.requires_grad:
                        grad = param.grad = grad.detach()
                    grad.zero_()

    def state_dict(self) -> dict[str, Any]:
        """The state and the groups, with numbers in place of the parameters. It shares the state's tensors."""
        for hook in hooks.at(self, "before_save"):
            hook(self)
        numbers: dict[Tensor, int] = {}
        for position, param in enumerate(param for group in self.param_groups for param in group["params"]):
            numbers.setdefault(param, position)
        groups = [
            {key: value for key, value in group.items() if key != "params"}
            | {"params": [numbers[param] for param in group["params"]]}
            for group in self.param_groups
        ]
        kept = {numbers[key] if isinstance(key, Tensor) else key: value for key, value in self.state.items()}
        return hooks.through(self, "after_save", {"state": kept, "param_groups": groups})

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Load a copy of a `state_dict`, converted to the parameters' devices and dtypes."""
        owner = f"{type(self).__name__}.load_state_dict"
        state_dict = hooks.through(self, "before_load", dict(state_dict))
        for key in ("state", "param_groups"):
            if key not in state_dict:
                raise KeyError(f"{owner}: there is no {key!r}; pass what an optimiser's state_dict() gave")
        saved_groups = copy.deepcopy(state_dict["param_groups"])
        saved, own = ([len(group["params"]) for group in groups] for groups in (saved_groups, self.param_groups))
        if saved != own:
            raise ValueError(f"{owner}: the saved parameter groups have sizes {saved}, and this optimiser's have {own}")
        params: dict[Any, Tensor] = {}
        groups = []
        for saved_group, group in zip(saved_groups, self.param_groups):
            params.update(zip(saved_group["params"], group["params"]))
            names = {"param_names": group["param_names"]} if "param_names" in group else {}
            groups.append({**self.defaults, **names, **saved_group, "params": group["params"]})
            self._check_options(groups[-1])
        loaded: defaultdict[Any, Any] = defaultdict(dict)
        with switched(grad_enabled=False):
            for key, value in state_dict["state"].items():
                loaded[params.get(key, key)] = _fitted(value, params[key]) if key in params else copy.deepcopy(value)
        for group in groups:
            for param in group["params"]:
                if loaded.get(param):
                    self._check_state(group, param, loaded[param])
        self.state = loaded
        for group, options in zip(self.param_groups, groups):
            for key in group.keys() - options.keys():  # the others keep their order, which `compile` checks
                del group[key]
            group.update(options)
        self.__setstate__({"state": self.state, "param_groups": self.param_groups})
        resuming.histories[self] = resuming.RateHistory(are_loaded=True)
        for hook in hooks.at(self, "after_load"):
            hook(self)

    def _check_state(self, group: Group, param: Tensor, loaded: dict[str, Any]) -> None:
        """Raise if loaded state does not belong to this parameter and algorithm."""

    def register_step_pre_hook(self, hook: Callable[..., Any]) -> RemovableHandle:
        """Call `hook(optimizer, args, kwargs)` before `step`. It may return new (args, kwargs)."""
        return hooks.add(self, "before_step", hook)

    def register_step_post_hook(self, hook: Callable[..., Any]) -> RemovableHandle:
        """Call `hook(optimizer, args, kwargs)` after `step`. In both, `args` starts with the optimiser."""
        return hooks.add(self, "after_step", hook)

    def register_state_dict_pre_hook(self, hook: Callable[..., Any], prepend: bool = False) -> RemovableHandle:
        """Call `hook(optimizer)` before `state_dict`."""
        return hooks.add(self, "before_save", hook, prepend)

    def register_state_dict_post_hook(self, hook: Callable[..., Any], prepend: bool = False) -> RemovableHandle:
        """Call `hook(optimizer, state_dict)` after it. The hook may change the dict, or return another."""
        return hooks.add(self, "after_save", hook, prepend)

    def register_load_state_dict_pre_hook(self, hook: Callable[..., Any], prepend: bool = False) -> RemovableHandle:
        """Call `hook(optimizer, state_dict)` on a shallow copy before loading. It may change that or return another."""
        return hooks.add(self, "before_load", hook, prepend)

    def register_load_state_dict_post_hook(self, hook: Callable[..., Any], prepend: bool = False) -> RemovableHandle:
        """Call `hook(optimizer)` after loading."""
        return hooks.add(self, "after_load", hook, prepend)

    def __getstate__(self) -> dict[str, Any]:
        """As in PyTorch, a copy has no hooks."""
        kept = {name: value for name, value in vars(self).items() if name != "_hook_tables"}
        if self in resuming.histories:
            kept[resuming.KEY_IN_COPIES] = dict(vars(resuming.histories[self]))
        return kept

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Subclasses that were written for PyTorch extend this, to bring a loaded state up to date."""
        vars(self).update(state)
        if (history := vars(self).pop(resuming.KEY_IN_COPIES, None)) is not None:
            resuming.histories[self] = resuming.RateHistory(**history)

    def _patch_step_function(self) -> None:
        """Wrappers that skip `__init__` call it so that `step` runs its hooks, which here it always does."""

    def _accelerator_graph_capture_health_check(self) -> None:
        """PyTorch's subclasses call this in `step`. Here only `compile` captures, and it checks for itself."""

    _cuda_graph_capture_health_check = _accelerator_graph_capture_health_check

    def __repr__(self) -> str:
        lines = [f"{type(self).__name__} ("]
        for index, group in enumerate(self.param_groups):
            lines += [""] * bool(index) + [f"Parameter Group {index}"]
            lines += [f"    {key}: {group[key]}" for key in sorted(group) if key != "params"]
        return "\n".join([*lines, ")"])


def _fitted(saved: Any, param: Tensor) -> Any:
    """A copy of one parameter's saved state."""

    def fit(value: Any) -> Any:
        if not isinstance(value, Tensor):
            return copy.deepcopy(value)
        is_alike = value.dtype.has_gradients and value.dtype.kind is param.dtype.kind
        dtype = param.dtype.compute if is_alike else value.dtype
        if value.shape == param.shape:
            return empty_like(param, dtype=dtype).copy_(value)
        return tensor(value, dtype=dtype, device=param.device)

    loaded = pytree.tree_map(fit, saved)
    if isinstance(saved, dict) and isinstance(saved.get("step"), Tensor):
        loaded["step"] = tensor(saved["step"], device=param.device)
    return loaded


def run_closure(closure: Callable[[], Any]) -> Any:
    with switched(grad_enabled=True):
        return closure()


register_traits(
    PackageTraits(
        package="optim",
        base=Optimizer,
        noun="optimiser",
        indirect_names=lambda kind, attribute: ("vars",),  # by which a `state_dict` hands out all attributes
        lazy_state="state",
        setting_keys=SCHEDULED_OPTIONS,
        setting_readers=("state_dict", "__repr__", "__getstate__"),
    )
)


add_compatible_names(__name__)

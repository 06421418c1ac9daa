"""Modules that hold other modules or parameters as a list or a dict."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, ClassVar, Self

from numtensor.core.tensor import Tensor
from numtensor.nn import hooks
from numtensor.nn.module import Module, register
from numtensor.nn.parameter import Parameter


class _Holder(Module):
    _registry: ClassVar[str] = "_modules"

    @property
    def _items(self) -> dict[str, Any]:
        return self.__dict__[self._registry]

    def _checked(self, value: Any) -> Any:
        if self._registry == "_parameters" and isinstance(value, Tensor) and not isinstance(value, Parameter):
            return Parameter(value)
        kind = Module if self._registry == "_modules" else Parameter
        if value is not None and not isinstance(value, kind):
            raise TypeError(f"{type(self).__name__} holds {kind.__name__}s, not {type(value).__name__}")
        return value

    def __len__(self) -> int:
        return len(self._items)

    def extra_repr(self) -> str:
        described = {name: x if x is None else f"Parameter of {x._layout}" for name, x in self._parameters.items()}
        return "\n".join(f"({name}): {text}" for name, text in described.items() if self._registry == "_parameters")


class _List(_Holder):
    def _key(self, index: int) -> str:
        index, count = operator.index(index), len(self)
        if not -count <= index < count:
            raise IndexError(f"index {index} is out of range for a {type(self).__name__} of length {count}")
        return next(itertools.islice(self._items, index % count, None))

    def _renumber(self, values: list[Any]) -> None:
        self._items.clear()
        self._items.update({str(index): value for index, value in enumerate(values)})

    def _like(self, items: list[tuple[str, Any]]) -> Any:
        return type(self)([value for _, value in items])  # type: ignore[call-arg]

    def __getitem__(self, index: int | slice) -> Any:
        if isinstance(index, slice):
            return self._like(list(self._items.items())[index])
        return self._items[self._key(index)]

    def __setitem__(self, index: int, value: Any) -> None:
        self._put(self._key(index), self._checked(value))

    def _put(self, key: str, value: Any) -> None:
        if hooks.GLOBAL_TABLES[self._registry] and value is not None:
            value = self._checked(hooks.on_registration(self, self._registry, key, value))
        self._items[key] = value

    def __delitem__(self, index: int | slice) -> None:
        values = list(self)
        del values[index]
        self._renumber(values)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._items.values())

    def __iadd__(self, values: Iterable[Any]) -> Self:
        return self.extend(values)

    def __add__(self, values: Iterable[Any]) -> Self:
        return self._like([]).extend(self).extend(values)

    def append(self, value: Any, /) -> Self:
        """Add an item at the end."""
        return self.extend([value])

    def extend(self, values: Iterable[Any], /) -> Self:
        """Add several items at the end."""
        for value in [self._checked(value) for value in values]:
            free = next(key for key in map(str, itertools.count(len(self))) if key not in self._items)
            self._put(free, value)
        return self

    def insert(self, index: int, value: Any, /) -> Self:
        """Insert an item before `index`, and renumber the items."""
        values = list(self)
        values.insert(index, self._checked(value))
        self._renumber(values)
        return self

    def pop(self, key: int | slice) -> Any:
        """Remove and return an item, or a slice of items."""
        value = self[key]
        del self[key]
        return value


class Sequential(_List):
    """Applies its modules in turn. They are given one by one, or with their names in a dict."""

    def __init__(self, *args: Any) -> None:
        super().__init__()
        if len(args) == 1 and isinstance(args[0], Mapping):
            for name, module in args[0].items():
                self.add_module(name, module)
        else:
            self.extend(args)

    def _like(self, items: list[tuple[str, Any]]) -> Any:
        return Sequential(dict(items))

    def __mul__(self, count: int) -> Sequential:
        if operator.index(count) < 1:
            raise ValueError(f"a Sequential can be repeated once or more, not {count} times")
        return Sequential(*list(self) * count)

    __rmul__ = __mul__

    def forward(self, input: Any) -> Any:
        for module in self._modules.values():
            input = module(input)
        return input


class ModuleList(_List):
    """A list whose modules are registered."""

    def __init__(self, modules: Iterable[Module] | None = None) -> None:
        super().__init__()
        self.extend(() if modules is None else modules)

    def _child_lines(self) -> list[str]:
        lines, start = [], 0
        for text, run in itertools.groupby(map(repr, self)):
            count = len(list(run))
            lines.append(f"({start}): {text}" if count == 1 else f"({start}-{start + count - 1}): {count} x {text}")
            start += count
        return lines


class ParameterList(_List):
    """A list whose parameters are registered. A tensor becomes a Parameter."""

    _registry = "_parameters"

    def __init__(self, values: Iterable[Tensor] | None = None) -> None:
        super().__init__()
        self.extend(() if values is None else values)


class _Dict(_Holder):
    def __getitem__(self, key: str) -> Any:
        return self._items[key]

    def __setitem__(self, key: str, value: Any) -> None:
        register(self, self._registry, key, self._checked(value))

    def __delitem__(self, key: str) -> None:
        del self._items[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._items)

    def __contains__(self, key: str) -> bool:
        return key in self._items

    def keys(self) -> Iterable[str]:
        return self._items.keys()

    def values(self) -> Iterable[Any]:
        return self._items.values()

    def items(self) -> Iterable[tuple[str, Any]]:
        return self._items.items()

    def pop(self, key: str) -> Any:
        return self._items.pop(key)

    def clear(self) -> None:
        self._items.clear()

    def update(self, values: Any, /) -> None:
        """Add the entries of a mapping, or (name, value) pairs."""
        for key, value in {key: self._checked(value) for key, value in dict(values).items()}.items():
            self[key] = value


class ModuleDict(_Dict):
    """A dict whose modules are registered."""

    def __init__(self, modules: Any = None) -> None:
        super().__init__()
        self.update({} if modules is None else modules)


class ParameterDict(_Dict):
    """A dict whose parameters are registered. A tensor becomes a Parameter."""

    _registry = "_parameters"

    def __init__(self, parameters: Any = None) -> None:
        super().__init__()
        # As in PyTorch, a plain dict is sorted, which sets the order of `parameters()`.
        self.update(sorted(parameters.items()) if type(parameters) is dict else parameters or {})

    def get(self, key: str, default: Any = None) -> Any:
        return self._items.get(key, default)

    def setdefault(self, key: str, default: Any = None) -> Any:
        if key not in self:
            self[key] = default
        return self[key]

    def popitem(self) -> tuple[str, Any]:
        """Remove and return the last entry."""
        return self._items.popitem()

    def copy(self) -> ParameterDict:
        """Another dict of the same parameters."""
        return ParameterDict(list(self.items()))

    def fromkeys(self, keys: Iterable[str], default: Any = None) -> ParameterDict:
        """A new dict with `default` under each key."""
        return ParameterDict([(key, default) for key in keys])

    def __reversed__(self) -> Iterator[str]:
        return reversed(self._items)

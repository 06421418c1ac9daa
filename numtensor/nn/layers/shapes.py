"""Layers that only rearrange: reshaping and padding."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, ClassVar

from numtensor.core.tensor import Tensor
from numtensor.nn import functional as F
from numtensor.nn.module import Module
from numtensor.operations.arguments.dims import as_ints


class Identity(Module):
    """Returns its input. It takes any arguments, so that it can stand in for any layer."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__()

    def forward(self, input: Any) -> Any:
        return input


class Flatten(Module):
    """Merges a range of dims, by default all but the first."""

    _shown = "start_dim={start_dim}, end_dim={end_dim}"

    def __init__(self, start_dim: int = 1, end_dim: int = -1) -> None:
        super().__init__()
        self.start_dim, self.end_dim = start_dim, end_dim

    def forward(self, input: Tensor) -> Tensor:
        return input.flatten(self.start_dim, self.end_dim)


class Unflatten(Module):
    """Splits one dim into several."""

    _shown = "dim={dim}, unflattened_size={unflattened_size}"

    def __init__(self, dim: int, unflattened_size: Sequence[int]) -> None:
        super().__init__()
        self.dim, self.unflattened_size = dim, unflattened_size

    def forward(self, input: Tensor) -> Tensor:
        return input.unflatten(self.dim, self.unflattened_size)


class _Pad(Module):
    _shown = "{padding}"
    _kind: ClassVar[tuple[int, str]]  # the number of padded dims, and the mode

    def __init__(self, padding: int | Sequence[int]) -> None:
        super().__init__()
        widths, count = as_ints("padding", padding), 2 * self._kind[0]
        self.padding = widths if isinstance(padding, Sequence) else widths * count

    def forward(self, input: Tensor) -> Tensor:
        return F.pad(input, self.padding, self._kind[1])


class _ConstantPad(_Pad):
    _shown = "padding={padding}, value={value}"

    def __init__(self, padding: int | Sequence[int], value: float) -> None:
        super().__init__(padding)
        self.value = value

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if not hasattr(self, "value"):  # in the pickles of ZeroPad layers from release 4b3927b
            self.value = 0.0

    def forward(self, input: Tensor) -> Tensor:
        return F.pad(input, self.padding, "constant", self.value)


class ConstantPad1d(_ConstantPad):
    """Pads the last dim with `value`."""

    _kind = 1, "constant"


class ConstantPad2d(_ConstantPad):
    """Pads the last two dims with `value`."""

    _kind = 2, "constant"


class ConstantPad3d(_ConstantPad):
    """Pads the last three dims with `value`."""

    _kind = 3, "constant"


class ZeroPad1d(ConstantPad1d):
    """Pads the last dim with zeros."""

    _shown = _Pad._shown

    def __init__(self, padding: int | Sequence[int]) -> None:
        super().__init__(padding, 0.0)


class ZeroPad2d(ConstantPad2d):
    """Pads the last two dims with zeros."""

    _shown = _Pad._shown

    def __init__(self, padding: int | Sequence[int]) -> None:
        super().__init__(padding, 0.0)


class ZeroPad3d(ConstantPad3d):
    """Pads the last three dims with zeros."""

    _shown = _Pad._shown

    def __init__(self, padding: int | Sequence[int]) -> None:
        super().__init__(padding, 0.0)


class ReflectionPad1d(_Pad):
    """Pads the last dim with a mirror image."""

    _kind = 1, "reflect"


class ReflectionPad2d(_Pad):
    """Pads the last two dims with a mirror image."""

    _kind = 2, "reflect"


class ReflectionPad3d(_Pad):
    """Pads the last three dims with a mirror image."""

    _kind = 3, "reflect"


class ReplicationPad1d(_Pad):
    """Pads the last dim by repeating the edge."""

    _kind = 1, "replicate"


class ReplicationPad2d(_Pad):
    """Pads the last two dims by repeating the edge."""

    _kind = 2, "replicate"


class ReplicationPad3d(_Pad):
    """Pads the last three dims by repeating the edge."""

    _kind = 3, "replicate"


class CircularPad1d(_Pad):
    """Pads the last dim by wrapping around."""

    _kind = 1, "circular"


class CircularPad2d(_Pad):
    """Pads the last two dims by wrapping around."""

    _kind = 2, "circular"


class CircularPad3d(_Pad):
    """Pads the last three dims by wrapping around."""

    _kind = 3, "circular"

"""What a node saved for backward, and the check that no write has changed it since."""

from __future__ import annotations

from typing import Any

from numtensor.core.primitive import OUT, Values
from numtensor.core.state import state
from numtensor.core.tape import Node
from numtensor.core.tensor import Tensor, twin


def saved_values(node: Node, create_graph: bool) -> Values:
    saved, time = (node.saved, node.time) if type(node.saved) is tuple else node.unpacked()
    has_levels = False
    for value in saved:
        if value is not None and isinstance(value, Tensor):
            if value._storage.version > time or value._stamp > time:
                raise RuntimeError(
                    f"backward: a tensor like {value._layout} that {node.name()} needs has been modified by an "
                    "inplace operation. Change a clone() of it, or use the op without the underscore."
                )
            has_levels = has_levels or value._level is not None
    if has_levels and (lowered := state.lowered):
        values = [each._inner if isinstance(each, Tensor) and each._level in lowered else each for each in saved]
    elif create_graph:
        values = list(saved)
    else:
        return saved
    if create_graph:
        _restore_histories(node, saved, values)
    return values


def _restore_histories(node: Node, saved: Values, values: list[Any]) -> None:
    """The saved result has no node, and neither has an operand that was detached in place after it was saved."""
    if saved[OUT] is not None and values[OUT] is saved[OUT]:
        values[OUT] = twin(saved[OUT], node)
    for position, edge in enumerate(node.edges):
        if edge is None or not isinstance(value := saved[position], Tensor):
            continue
        if value._node is None and value._level is None and value._layout.dtype.is_floating_point:
            values[position] = twin(value, edge)

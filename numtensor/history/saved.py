"""What a node saved for backward, and the check that no write has changed it since."""

from __future__ import annotations

from typing import Any

from numtensor.core.data_writes import LoggedVersion, logged_layout
from numtensor.core.lent_conjugates import catch_up, watched
from numtensor.core.primitive import OUT, Values
from numtensor.core.sharing import Fingerprints, was_overwritten
from numtensor.core.state import state
from numtensor.core.tape import Node
from numtensor.core.tensor import Tensor, shallow_copy
from numtensor.core.versions import writer_of
from numtensor.history.writes.borrowed import pass_on


def changed_by(value: Tensor, time: int, fingerprints: Fingerprints) -> str | None:
    """The write that has changed a tensor since `time`, when the fingerprints were taken, if one has."""
    if culprit := _own_write(value, time):
        return culprit
    if was_overwritten(value, time, fingerprints):
        return "a write through a NumPy array, or another library's, that shares its memory"
    return None


def _own_write(value: Tensor, time: int) -> str | None:
    version = value._storage.version
    if version <= time and value._synced_at <= time:
        return None
    if value._repointed is not None and value._repointed.time > time:
        return value._repointed.op
    while value._level is not None and value._inner._storage is value._storage:
        value = value._inner  # which has all the samples of a vmap
    layout = logged_layout(value)
    if type(version) is LoggedVersion and value._level is None and version.log.itemsize == layout.dtype.itemsize:
        if culprit := version.log.culprit(value._address, layout, time):
            return culprit
        version = version.log.earlier_version
        if version <= time:
            return None
    return writer_of(version) or "a write to its memory"


def _checked(node: Node, value: Tensor, time: int, saved: Values, wanted: Values | None) -> Values:
    """`saved`, less `value` if that has changed and the rule can do without it."""
    assert node.plan is not None
    spare = node.plan.primitive.refined_by
    if spare is not None and saved[spare] is value and changed_by(value, time, node.fingerprints()):
        return [*saved[:spare], None, *saved[spare + 1 :]]
    if spare is not None and saved[spare] is not None and not node.plan.primitive.needs_result:  # that one is enough
        return saved
    if wanted is not None and node.plan.saves:
        needed = [saved[place] for edge, places in zip(wanted, node.plan.saves) if edge is not None for place in places]
        if not any(each is value for each in needed):
            return saved
    if culprit := changed_by(value, time, node.fingerprints()):
        raise RuntimeError(
            f"backward: a tensor like {value._layout} that {node.name()} needs has been modified by an inplace "
            f"operation: {culprit}. Call backward before that write, change a clone(), or use an op that is not "
            "in-place."
        )
    return saved


def has_lost_values(node: Node) -> bool:
    """Whether writes have changed so much of what a node holds that `saved_values` would raise."""
    assert node.saved is not None
    values = {place: x for place, x in enumerate(node.saved) if isinstance(x, Tensor)}
    changed = {place for place, x in values.items() if changed_by(x, node.time, node.fingerprints())}
    if node.plan is None or (spare := node.plan.primitive.refined_by) not in values:
        return bool(changed)
    if spare in changed:
        return len(changed) > 1
    return bool(changed) and node.plan.primitive.needs_result


def saved_values(node: Node, create_graph: bool, wanted: Values | None = None) -> Values:
    """What a node saved. It raises if a write has changed what the gradients along the `wanted` edges need."""
    saved, time = node.saved, node.time
    if saved is None or callable(saved):
        saved, time = node.unpacked()
    if watched:
        catch_up(saved)
    has_levels = False
    for value in saved:
        if value is not None and isinstance(value, Tensor):
            plain = value
            while plain._level is not None:
                plain, has_levels = plain._inner, True
            if value._storage.version > time or value._synced_at > time or plain._storage.sharing:
                saved = _checked(node, value, time, saved, wanted)
    if has_levels and (finished := state.levels_in_backward):
        values = [each._inner if isinstance(each, Tensor) and each._level in finished else each for each in saved]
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
        values[OUT] = shallow_copy(saved[OUT], node)
        pass_on(saved[OUT], values[OUT])
    for position, edge in enumerate(node.edges):
        if edge is None or not isinstance(value := saved[position], Tensor):
            continue
        if value._node is None and value._level is None and value._layout.dtype.has_gradients:
            values[position] = shallow_copy(value, edge)

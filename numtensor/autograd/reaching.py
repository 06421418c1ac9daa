"""Which nodes a backward pass reaches, where that depends on values.

Eager code leaves None as the gradient of what only an untaken branch reads, and an optimiser skips such a parameter.
The node of a traced branch has edges to all that either side reads, and gives zeros along those that it did not use.
So each node gets a *condition*, under which eager code would reach it, and the rule of a branch or a loop narrows that.

| the pass | what is done with the conditions |
| --- | --- |
| is not traced | The rule of each branch reads them, and leaves those gradients out. |
| is traced, and a None would show | The trace assumes their values. `compile` keeps a variant for each outcome. |
| is that of a compiled function's results | Its kernels compute them, and they are read afterwards. |
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from operator import attrgetter

from numtensor.autograd.conditions import ALWAYS, NEVER, Condition, as_flag, either, holds
from numtensor.autograd.custom import rule_of
from numtensor.autograd.outcomes import assume
from numtensor.core.state import state, switched
from numtensor.core.tape import Node
from numtensor.history.engine import leading_to, nodes_behind
from numtensor.history.saved import saved_values
from numtensor.primitives.markers import RuleOutput


def conditions(
    roots: Sequence[Node], targets: Collection[Node] | None, cut: Collection[Node] = (), horizon: int = 0
) -> dict[Node, Condition]:
    """Of the nodes on the way to `targets`, or of all. The arguments are those of the pass, which comes after."""
    nodes = set(nodes_behind(roots, cut))
    if targets is not None:
        nodes &= leading_to(roots, targets)
    found: dict[Node, Condition] = dict.fromkeys(nodes, NEVER) | dict.fromkeys(roots, ALWAYS)
    of_results: dict[Node, dict[int, Condition]] = {}  # for the node of a call with several, by their places
    for node in sorted(nodes, key=attrgetter("time"), reverse=True):
        edges = {place: edge for place, edge in enumerate(node.edges) if edge in nodes}
        if not edges or node.plan is None or node.time < horizon or not found[node]:
            continue
        passed = dict.fromkeys(edges, found[node])
        if isinstance(node.plan.primitive, RuleOutput):
            of_results.setdefault(edges[0], {})[node.plan.params] = found[node]
        elif node in of_results and (rule := rule_of(node)) is not None and rule.branches:
            with switched(grad_enabled=False):
                passed = rule.reaches(saved_values(node, False)[: rule.inputs], of_results[node], edges)
        for place, condition in passed.items():
            found[edges[place]] = either(found[edges[place]], condition)
    return found


def assume_unreached(
    roots: Sequence[Node], targets: Collection[Node] | None, cut: Collection[Node], shows_none: Callable[[Node], bool]
) -> set[Node]:
    """In a trace, the nodes that eager code would not reach this time, among those where that would show."""
    if state.level is not None or not any(observer.traces for observer in state.observers):
        return set()
    found = conditions(roots, targets, cut)
    open_nodes = [node for node in sorted(found, key=attrgetter("time")) if found[node] is not ALWAYS]
    asked = {node: found[node] for node in open_nodes if node.hooks or shows_none(node)}
    is_met = {condition: holds(condition) for condition in dict.fromkeys(asked.values())}
    assume([(as_flag(condition), value) for condition, value in is_met.items() if condition])
    return {node for node, condition in asked.items() if not is_met[condition]}

"""`torch.utils._pytree`: nested containers as a flat list of leaves and a description of the rest."""

from __future__ import annotations

from collections import OrderedDict, defaultdict, deque, namedtuple
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from types import UnionType
from typing import Any, NamedTuple

from numtensor.base import pytree
from numtensor.base.layout import Size

__all__ = [
    "SUPPORTED_NODES", "Context", "GetAttrKey", "KeyPath", "LeafSpec", "MappingKey", "PyTree", "SequenceKey",
    "TreeSpec", "_get_node_type", "_register_pytree_node", "arg_tree_leaves", "key_get", "keystr",
    "register_pytree_node", "tree_all", "tree_all_only", "tree_any", "tree_any_only", "tree_flatten",
    "tree_flatten_with_path", "tree_is_leaf", "tree_iter", "tree_leaves", "tree_leaves_with_path", "tree_map",
    "tree_map_", "tree_map_only", "tree_map_only_", "tree_map_with_path", "tree_structure", "tree_unflatten",
]  # fmt: skip

Context = Any
PyTree = Any
KeyPath = tuple[Any, ...]
IsLeaf = Callable[[Any], bool] | None


@dataclass(frozen=True)
class SequenceKey:
    idx: int

    def __str__(self) -> str:
        return f"[{self.idx}]"

    def get(self, sequence: Any) -> Any:
        return sequence[self.idx]


@dataclass(frozen=True)
class MappingKey:
    key: Any

    def __str__(self) -> str:
        return f"[{self.key!r}]"

    def get(self, mapping: Any) -> Any:
        return mapping[self.key]


@dataclass(frozen=True)
class GetAttrKey:
    name: str

    def __str__(self) -> str:
        return f".{self.name}"

    def get(self, obj: Any) -> Any:
        return getattr(obj, self.name)


class Container(NamedTuple):
    flatten_fn: Callable[[Any], tuple[Iterable[Any], Context]]
    unflatten_fn: Callable[[Iterable[Any], Context], Any]
    keys_of: Callable[[Any], Iterable[Any]] | None


def _sequence(kind: type) -> Container:
    return Container(lambda node: (list(node), None), lambda items, _: kind(items), _positions)


def _mapping(kind: type) -> Container:
    return Container(lambda node: (list(node.values()), list(node)), lambda items, keys: kind(zip(keys, items)), _keys)


def _positions(node: Any) -> Iterable[SequenceKey]:
    return map(SequenceKey, range(len(node)))


def _keys(node: Any) -> Iterable[MappingKey]:
    return map(MappingKey, node)


SUPPORTED_NODES: dict[Any, Container] = {
    tuple: _sequence(tuple),
    list: _sequence(list),
    Size: _sequence(Size),
    dict: _mapping(dict),
    OrderedDict: _mapping(OrderedDict),
    defaultdict: Container(
        lambda node: (list(node.values()), [node.default_factory, list(node)]),
        lambda items, context: defaultdict(context[0], zip(context[1], items)),
        _keys,
    ),
    deque: Container(lambda node: (list(node), node.maxlen), deque, _positions),
    namedtuple: Container(
        lambda node: (list(node), type(node)),
        lambda items, kind: kind(*items),
        lambda node: map(GetAttrKey, node._fields),
    ),
}


def register_pytree_node(
    cls: type, flatten_fn: Callable[[Any], Any], unflatten_fn: Callable[[Any, Any], Any], *,
    serialized_type_name: str | None = None, to_dumpable_context: Any = None, from_dumpable_context: Any = None,
    flatten_with_keys_fn: Callable[[Any], Any] | None = None,
) -> None:  # fmt: skip
    """Makes a class a container, here and for the transforms. The arguments for saving a `TreeSpec` have no use."""
    if cls in SUPPORTED_NODES:
        raise ValueError(f"register_pytree_node: {cls.__name__} is already registered")
    keys_of = flatten_with_keys_fn and (lambda node: [key for key, _ in flatten_with_keys_fn(node)[0]])
    SUPPORTED_NODES[cls] = Container(flatten_fn, unflatten_fn, keys_of)
    pytree.register(cls, flatten_fn, unflatten_fn)


_register_pytree_node = register_pytree_node


def _get_node_type(tree: Any) -> Any:
    kind = type(tree)
    return namedtuple if kind not in SUPPORTED_NODES and issubclass(kind, tuple) and hasattr(kind, "_fields") else kind


def tree_is_leaf(tree: Any, is_leaf: IsLeaf = None) -> bool:
    return (is_leaf is not None and is_leaf(tree)) or _get_node_type(tree) not in SUPPORTED_NODES


@dataclass(repr=False)
class TreeSpec:
    """A tree without its leaves. The `type` of a leaf is None."""

    type: Any
    context: Context
    children_specs: list[TreeSpec]
    num_leaves: int = field(init=False)
    num_nodes: int = field(init=False)

    def __post_init__(self) -> None:
        self.num_leaves = 1 if self.type is None else sum(child.num_leaves for child in self.children_specs)
        self.num_nodes = 1 + sum(child.num_nodes for child in self.children_specs)

    def __hash__(self) -> int:
        return hash((self.type, *self.children_specs))  # a context may be a list

    def __repr__(self) -> str:
        return "*" if self.is_leaf() else f"TreeSpec({self.type.__name__}, {self.context}, {self.children_specs})"

    @property
    def num_children(self) -> int:
        return len(self.children_specs)

    def children(self) -> list[TreeSpec]:
        return list(self.children_specs)

    def child(self, index: int) -> TreeSpec:
        return self.children_specs[index]

    def is_leaf(self) -> bool:
        return self.type is None

    def unflatten(self, leaves: Iterable[Any]) -> Any:
        leaves = list(leaves)
        if len(leaves) != self.num_leaves:
            raise ValueError(f"tree_unflatten: got {len(leaves)} leaves for {self}, which holds {self.num_leaves}")
        return self._filled(iter(leaves))

    def _filled(self, supply: Iterator[Any]) -> Any:
        if self.type is None:
            return next(supply)
        items = [child._filled(supply) for child in self.children_specs]
        return SUPPORTED_NODES[self.type].unflatten_fn(items, self.context)

    def flatten_up_to(self, tree: Any) -> list[Any]:
        """The parts of `tree` at the places of this one's leaves. Dicts are matched by their keys."""
        if self.type is None:
            return [tree]
        kind = _get_node_type(tree)
        items = None
        if {kind, self.type} <= {dict, OrderedDict, defaultdict}:
            keys = self.context[1] if self.type is defaultdict else self.context
            items = [tree[key] for key in keys] if tree.keys() == set(keys) else None
        elif kind is self.type:
            children, context = SUPPORTED_NODES[kind].flatten_fn(tree)
            items = list(children) if kind is deque or context == self.context else None
        if items is None or len(items) != self.num_children:
            raise ValueError(f"the trees do not match: expected {self}, got {tree_structure(tree)}")
        return [leaf for child, item in zip(self.children_specs, items) for leaf in child.flatten_up_to(item)]


class LeafSpec(TreeSpec):
    def __init__(self) -> None:
        super().__init__(None, None, [])


def _split(tree: Any, is_leaf: IsLeaf, found: list[Any], path: KeyPath | None, depth: int = 0) -> TreeSpec:
    """Adds the leaves to `found`, each with its path if one is given."""
    if tree_is_leaf(tree, is_leaf):
        found.append(tree if path is None else (path, tree))
        return LeafSpec()
    if depth >= pytree.MAX_DEPTH:
        raise ValueError(f"containers nest at most {pytree.MAX_DEPTH} deep; does one hold itself?")
    kind = _get_node_type(tree)
    container = SUPPORTED_NODES[kind]
    children, context = container.flatten_fn(tree)
    if path is None:
        return TreeSpec(kind, context, [_split(child, is_leaf, found, None, depth + 1) for child in children])
    if container.keys_of is None:
        raise ValueError(f"paths through a {kind.__name__} need the flatten_with_keys_fn of register_pytree_node")
    keyed = zip(container.keys_of(tree), children)
    return TreeSpec(kind, context, [_split(child, is_leaf, found, (*path, key), depth + 1) for key, child in keyed])


def tree_flatten(tree: Any, is_leaf: IsLeaf = None) -> tuple[list[Any], TreeSpec]:
    found: list[Any] = []
    return found, _split(tree, is_leaf, found, None)


def tree_flatten_with_path(tree: Any, is_leaf: IsLeaf = None) -> tuple[list[tuple[KeyPath, Any]], TreeSpec]:
    found: list[Any] = []
    return found, _split(tree, is_leaf, found, ())


def tree_unflatten(leaves: Iterable[Any], treespec: TreeSpec) -> Any:
    if not isinstance(treespec, TreeSpec):
        raise TypeError(f"tree_unflatten: the second argument must be a TreeSpec, not a {type(treespec).__name__}")
    return treespec.unflatten(leaves)


def tree_leaves(tree: Any, is_leaf: IsLeaf = None) -> list[Any]:
    return tree_flatten(tree, is_leaf)[0]


def tree_leaves_with_path(tree: Any, is_leaf: IsLeaf = None) -> list[tuple[KeyPath, Any]]:
    return tree_flatten_with_path(tree, is_leaf)[0]


def tree_iter(tree: Any, is_leaf: IsLeaf = None) -> Iterator[Any]:
    return iter(tree_leaves(tree, is_leaf))


def tree_structure(tree: Any, is_leaf: IsLeaf = None) -> TreeSpec:
    return tree_flatten(tree, is_leaf)[1]


def arg_tree_leaves(*args: Any, **kwargs: Any) -> list[Any]:
    return tree_leaves((args, kwargs))


def tree_map(func: Callable[..., Any], tree: Any, *rests: Any, is_leaf: IsLeaf = None) -> Any:
    leaves, spec = tree_flatten(tree, is_leaf)
    return spec.unflatten([func(*row) for row in zip(leaves, *[spec.flatten_up_to(rest) for rest in rests])])


def tree_map_(func: Callable[..., Any], tree: Any, *rests: Any, is_leaf: IsLeaf = None) -> Any:
    leaves, spec = tree_flatten(tree, is_leaf)
    for row in zip(leaves, *[spec.flatten_up_to(rest) for rest in rests]):
        func(*row)
    return tree


def tree_map_with_path(func: Callable[..., Any], tree: Any, *rests: Any, is_leaf: IsLeaf = None) -> Any:
    pairs, spec = tree_flatten_with_path(tree, is_leaf)
    rows = zip(pairs, *[spec.flatten_up_to(rest) for rest in rests])
    return spec.unflatten([func(*pair, *others) for pair, *others in rows])


def _test_for(wanted: Any) -> Callable[[Any], bool]:
    return (lambda leaf: isinstance(leaf, wanted)) if isinstance(wanted, (type, tuple, UnionType)) else wanted


def tree_map_only(wanted: Any, /, func: Callable[[Any], Any], tree: Any, is_leaf: IsLeaf = None) -> Any:
    """`tree_map` for the leaves that are of some types, or that pass a test."""
    is_wanted = _test_for(wanted)
    return tree_map(lambda leaf: func(leaf) if is_wanted(leaf) else leaf, tree, is_leaf=is_leaf)


def tree_map_only_(wanted: Any, /, func: Callable[[Any], Any], tree: Any, is_leaf: IsLeaf = None) -> Any:
    is_wanted = _test_for(wanted)
    return tree_map_(lambda leaf: is_wanted(leaf) and func(leaf), tree, is_leaf=is_leaf)


def tree_all(pred: Callable[[Any], bool], tree: Any, is_leaf: IsLeaf = None) -> bool:
    return all(pred(leaf) for leaf in tree_leaves(tree, is_leaf))


def tree_any(pred: Callable[[Any], bool], tree: Any, is_leaf: IsLeaf = None) -> bool:
    return any(pred(leaf) for leaf in tree_leaves(tree, is_leaf))


def tree_all_only(types: Any, /, pred: Callable[[Any], bool], tree: Any, is_leaf: IsLeaf = None) -> bool:
    return tree_all(lambda leaf: not isinstance(leaf, types) or pred(leaf), tree, is_leaf)


def tree_any_only(types: Any, /, pred: Callable[[Any], bool], tree: Any, is_leaf: IsLeaf = None) -> bool:
    return tree_any(lambda leaf: isinstance(leaf, types) and pred(leaf), tree, is_leaf)


def keystr(kp: KeyPath) -> str:
    return "".join(map(str, kp))


def key_get(obj: Any, kp: KeyPath) -> Any:
    for key in kp:
        obj = key.get(obj)
    return obj

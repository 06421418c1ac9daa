"""The names that exist for PyTorch's programs give what they give there. Each case runs on both libraries."""

import importlib
import warnings
from collections import OrderedDict, defaultdict, deque, namedtuple

import numpy as np
import pytest
import torch

import numtensor
from numtensor.base.namespaces import compatible_listings
from numtensor.compat import aliasing, foreach

Point = namedtuple("Point", "x y")
TREE = {"b": [1, (2, None)], "a": Point(3, deque([4], 5)), "c": OrderedDict(z=5), "d": defaultdict(list, k="6")}
# Libraries that support older releases of PyTorch import these.
OF_EARLIER_RELEASES = {
    "numtensor.optim.optimizer._params_t",
    "numtensor.serialization.FILE_LIKE",
    "numtensor.utils.data.dataset.T_co",
}


def on_both(case):
    def test():
        assert_same(case(numtensor), case(torch))

    return test


def assert_same(ours, theirs):
    if isinstance(theirs, torch.Tensor):
        np.testing.assert_allclose(ours.detach().numpy(), theirs.detach().numpy(), rtol=1e-5, atol=1e-6, strict=True)
    elif type(theirs) in (list, tuple):
        for pair in zip(ours, theirs, strict=True):
            assert_same(*pair)
    else:
        assert ours == theirs


def numbers(T, *shape):
    return T.tensor(np.random.default_rng(shape).uniform(0.1, 0.9, shape), dtype=T.float32)


def test_no_listed_name_is_invented():
    """`import *` from a public namespace also gives numtensor's own additions, so only named entries count."""
    invented = []
    for path, listing in compatible_listings().items():
        theirs = "functorch" + path.removeprefix("numtensor._functorch") if "._functorch" in path[:20] else None
        with warnings.catch_warnings(action="ignore"):
            try:
                module = importlib.import_module(theirs or path.replace("numtensor", "torch", 1))
            except ImportError:
                invented.append(path)
                continue
            names = [*listing.places, *listing.refusals]
            invented += [f"{path}.{name}" for name in names if not hasattr(module, name)]
    assert set(invented) == OF_EARLIER_RELEASES


@pytest.mark.parametrize("namespace", ["nn", "optim", "distributions", "utils.data"])
def test_each_class_can_be_imported_from_where_pytorch_defines_it(namespace):
    ours, theirs = (importlib.import_module(f"{library}.{namespace}") for library in ("numtensor", "torch"))
    homes = {name: kind.__module__ for name in dir(ours) if isinstance(kind := getattr(theirs, name, None), type)}
    assert homes
    for name, home in homes.items():
        assert getattr(aliasing.own_module(home), name) is getattr(ours, name)


@on_both
def test_trees(T):
    trees = importlib.import_module(f"{T.__name__}.utils._pytree")
    leaves, spec = trees.tree_flatten(TREE)
    paths = [(trees.keystr(path), trees.key_get(TREE, path)) for path, _ in trees.tree_leaves_with_path(TREE)]
    return [
        leaves, paths, spec.num_leaves, spec.num_nodes, spec.num_children, spec.context,
        trees.tree_unflatten(range(7), spec), spec == trees.tree_structure(trees.tree_map(str, TREE)),
        trees.tree_map(lambda a, b: (a, b), {"p": 1, "q": 2}, {"q": [3], "p": 4}),
        trees.tree_map_only(int, float, TREE), trees.tree_leaves(TREE, lambda node: isinstance(node, tuple)),
        trees.tree_all_only(int, bool, TREE), trees.tree_any(callable, TREE),
        trees.tree_leaves(T.ones(2, 3).shape),
    ]  # fmt: skip


@pytest.mark.parametrize("name", foreach.__all__)
def test_foreach(name):
    def case(T):
        xs, ys = [numbers(T, 3), numbers(T, 2, 2)], [numbers(T, 1, 3)[0], numbers(T, 1, 2, 2)[0]]
        binary = ("add", "sub", "mul", "div", "pow", "clamp_min", "clamp_max", "maximum", "minimum")
        with_factors = [ys, ys], [ys, ys, 2], [ys, ys, [2, 3]], [ys, ys, ys[0][:2]]
        if name == "_foreach_mm":
            return T._foreach_mm(xs[1:], ys[1:])
        forms = {
            **dict.fromkeys(binary, ([ys], [0.5], [[0.3, 0.6]])),
            **dict.fromkeys(("addcmul", "addcdiv"), with_factors),
            "lerp": ([ys, 0.3], [ys, ys]),
            "copy": ([ys],),
            "norm": ([], [1], [float("inf")]),
        }.get(name.removeprefix("_foreach_").rstrip("_"), ([],))
        results = [getattr(T, name)(xs, *form) for form in forms]
        return xs if name.endswith("_") else results

    assert_same(case(numtensor), case(torch))


@on_both
def test_other_spellings(T):
    x, scale, shift = numbers(T, 2, 4, 3), numbers(T, 4), numbers(T, 1, 4)[0]
    with warnings.catch_warnings(action="ignore"):
        upsampled = T.nn.functional.upsample_bilinear(x[None], scale_factor=2)
    flat = T._utils._flatten_dense_tensors([x, scale])
    return [
        T.batch_norm(x, scale, shift, shift, scale, False, 0.1, 1e-3, False), T.group_norm(x, 2, scale, shift),
        T.layer_norm(x, [3]), T.dropout(x, 0.5, False), T.embedding(x[0], T.tensor([3, 0])), T.relu_(x - 0.5),
        T.conv1d(x, numbers(T, 5, 4, 2), None, 1, 1), T.max_pool1d(x, 2), upsampled, flat, T._shape_as_tensor(x),
        T._utils._unflatten_dense_tensors(flat, [x, scale]), T.typename(x), T.typename(OrderedDict()), T.typename(len),
        T.nn.modules.utils._pair(3), T.nn.modules.utils._reverse_repeat_tuple((1, 2), 2),
    ]  # fmt: skip


@on_both
def test_sobol_points(T):
    engine = T.quasirandom.SobolEngine(5)
    return [engine.draw(3), engine.fast_forward(2).draw(4, dtype=T.float64), engine.reset().draw_base2(3)]


@on_both
def test_fusion(T):
    results = []
    for layer, transpose in (T.nn.Conv1d(2, 3, 2, bias=False), False), (T.nn.ConvTranspose1d(2, 3, 2), True):
        norm = T.nn.BatchNorm1d(3).eval()
        for scale, x in enumerate([*layer.parameters(), *norm.parameters(), norm.running_mean, norm.running_var], 1):
            x.data = numbers(T, *x.shape) * scale
        results += T.nn.utils.fuse_conv_bn_eval(layer.eval(), norm, transpose).parameters()
    return results


@on_both
def test_state_dict_helpers(T):
    model = T.nn.ModuleDict({"module": T.nn.Linear(1, 1), "other": T.nn.Linear(1, 1)})
    model._register_state_dict_hook(lambda module, state, prefix, metadata: state.__delitem__("other.bias"))
    state, seen = model.state_dict(), []
    model._register_load_state_dict_pre_hook(lambda state, prefix, *_: seen.append(sorted(state)))
    model.load_state_dict(state, strict=False)
    T.nn.modules.utils.consume_prefix_in_state_dict_if_present(state, "module.")
    return [list(state), sorted(state._metadata), seen]


@on_both
def test_chained_and_stacked_datasets(T):
    class Stream(T.utils.data.IterableDataset):
        def __iter__(self):
            return iter("ab")

    stack = T.utils.data.StackDataset
    return [list(iter(Stream() + Stream())), stack([1, 2], "xy")[1], stack(n=[1, 2], s="xy")[0], len(stack([1, 2]))]

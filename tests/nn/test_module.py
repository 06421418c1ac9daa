"""Module's registries, modes, state and hooks; the containers; and modules under transforms."""

import copy
import gc
import pickle
import weakref
from collections import OrderedDict

import pytest

import numtensor as torch
from numtensor import func, nn
from tests.support.module_overrides import EXPECTED, versioned
from tests.support.op_table import assert_matches


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.scale = nn.Parameter(torch.tensor([2.0, 3.0]))
        self.body = nn.Sequential(nn.Linear(3, 2), nn.BatchNorm1d(2))
        self.register_buffer("steps", torch.tensor(0))
        self.register_buffer("cache", torch.ones(2), persistent=False)
        self.register_parameter("unused", None)

    def forward(self, x, shift=0.0):
        return self.body(x) * self.scale + shift


def names(pairs):
    return [name for name, _ in pairs]


def values(module):
    return [x.clone() for x in module.state_dict().values()]


@pytest.fixture
def x():
    torch.manual_seed(0)
    return torch.randn(4, 3)


def test_members_are_listed_in_order():
    net = Net()
    assert names(net.named_parameters()) == ["scale", "body.0.weight", "body.0.bias", "body.1.weight", "body.1.bias"]
    assert names(net.named_parameters("top", recurse=False)) == ["top.scale"]
    assert names(net.named_buffers())[:3] == ["steps", "cache", "body.1.running_mean"]
    assert names(net.named_modules()) == ["", "body", "body.0", "body.1"]
    assert list(net.children()) == [net.body]
    assert list(net.state_dict())[:3] == ["scale", "steps", "body.0.weight"]
    assert {"scale", "steps", "body", "forward"} <= set(dir(net))
    assert net.get_submodule("body.0") is net.body[0] and net.get_parameter("body.0.bias") is net.body[0].bias
    assert net.get_buffer("steps") is net.steps


def test_shared_members_count_once_but_are_saved_under_each_name():
    layer = nn.Linear(2, 2)
    net = nn.Sequential(layer, layer)
    assert len(list(net.parameters())) == len(list(net.modules())) == 2
    assert len(list(net.named_parameters(remove_duplicate=False))) == len(net.state_dict()) == 4


def test_assignment_moves_a_name_between_registries():
    net = Net()
    net.cache = nn.Parameter(torch.ones(1))
    net.plain = 1
    net.plain = nn.ReLU()
    net.extra = nn.Buffer(torch.ones(1), persistent=False)
    net.steps = torch.tensor(5)
    net.scale = None
    assert list(net.state_dict())[:2] == ["cache", "steps"] and net.state_dict()["steps"].item() == 5
    assert names(net.named_buffers(recurse=False)) == ["steps", "extra"] and isinstance(net.plain, nn.ReLU)
    net.set_submodule("body.1", nn.Identity())
    del net.cache, net.steps
    assert list(net.state_dict()) == ["body.0.weight", "body.0.bias"] and not hasattr(net, "cache")


@pytest.mark.parametrize(
    ("error", "message", "misuse"),
    [
        (TypeError, "must be a Parameter", lambda net: setattr(net, "scale", torch.ones(2))),
        (TypeError, "must be a Module", lambda net: setattr(net, "body", 3)),
        (TypeError, "must be a Tensor", lambda net: setattr(net, "steps", 3)),
        (KeyError, "dot", lambda net: net.register_buffer("a.b", None)),
        (KeyError, "has an attribute", lambda net: net.register_buffer("scale", None)),
        (KeyError, "has an attribute", lambda net: net.add_module("train", nn.ReLU())),
        (AttributeError, "nothing", lambda net: net.nothing),
        (AttributeError, "no submodule 'scale'", lambda net: net.get_submodule("scale")),
        (AttributeError, "no parameter", lambda net: net.get_parameter("steps")),
        (AttributeError, "super", lambda net: setattr(object.__new__(Net), "a", nn.ReLU())),
        (ValueError, "bool", lambda net: net.train("eval")),
        (TypeError, "float and complex dtypes", lambda net: net.to(torch.int64)),
        (TypeError, "unknown arguments", lambda net: net.to(dtpye=torch.float64)),
        (RuntimeError, "names no device", lambda net: net.to("tpu")),
        (RuntimeError, "must stay floats", lambda net: net.type(torch.int64)),
        (TypeError, "callable", lambda net: net.register_forward_hook(3)),
        (TypeError, "dict", lambda net: net.load_state_dict([])),
        (ValueError, "2 or 3 dims", lambda net: net.body[1](torch.ones(2))),
        (ValueError, "more than 1 value", lambda net: net(torch.ones(1, 3))),
        (NotImplementedError, "no forward", lambda net: nn.Module()(1)),
        (TypeError, "expected a tensor", lambda net: nn.Parameter([1.0])),
        (RuntimeError, "float", lambda net: nn.Parameter(torch.tensor([1]))),
    ],
)
def test_misuse_is_named_and_changes_nothing(error, message, misuse):
    net = Net()
    before = values(net)
    with pytest.raises(error, match=message):
        misuse(net)
    assert_matches(values(net), before, tolerance=0)


def test_an_error_in_a_property_keeps_its_cause():
    class Broken(nn.Module):
        size = property(lambda self: self.missing_part)

    with pytest.raises(AttributeError, match="missing_part"):
        _ = Broken().size


def test_a_child_may_have_the_name_of_a_property():
    class Wrapper(nn.Module):
        inner = property(lambda self: self._modules.get("inner"))
        gives_way = property(lambda self: self.missing_part)

    net = Wrapper()
    net.inner = child = nn.Linear(1, 1, bias=False)
    net.gives_way = weight = nn.Parameter(torch.ones(1))
    assert net.inner is child and net.gives_way is weight
    assert list(net.state_dict()) == ["gives_way", "inner.weight"]
    with pytest.raises(KeyError, match="has an attribute of that name"):
        Wrapper().inner = weight


def test_parameter_shares_its_data_and_takes_attributes():
    data = torch.zeros(2)
    parameter = nn.Parameter(data)
    parameter.decays = False
    data += 1
    assert repr(parameter) == "Parameter containing:\ntensor([1., 1.], requires_grad=True)"
    assert type(parameter * 2) is torch.Tensor and parameter.is_leaf and not data.requires_grad
    for other in (copy.deepcopy(parameter), pickle.loads(pickle.dumps(parameter))):
        assert type(other) is nn.Parameter and other.decays is False and other.requires_grad


def test_modes_and_apply_reach_the_whole_tree(x):
    net, seen = Net(), []
    assert not any(module.training for module in net.eval().modules())
    assert net.apply(seen.append) is net and seen == [net.body[0], net.body[1], net.body, net]
    net(x).sum().backward()
    net.zero_grad(set_to_none=False)
    assert net.scale.grad.tolist() == [0, 0]
    net.zero_grad()
    assert net.scale.grad is None and not net.requires_grad_(False)(x).requires_grad


def test_conversion_keeps_parameters_gradients_ties_and_integers(x):
    net = Net()
    net.body.register_buffer("alias", net.cache)
    net(x).sum().backward()
    scale, grad = net.scale, net.scale.grad
    assert net.double() is net and net.scale is scale and net.body.alias is net.cache
    assert (scale.dtype, net.cache.dtype, net.steps.dtype) == (torch.float64, torch.float64, torch.int64)
    assert_matches(scale.grad, grad.double())
    net(x.double()).sum().backward()
    assert net.to(x).scale.grad.dtype is torch.float32


def test_conversion_reaches_what_a_subclass_hides():
    class Tuned(Net):
        def parameters(self):
            return self.body.parameters()

    net = Tuned()
    net.modules = net.buffers = []
    assert net.double().scale.dtype is net.cache.dtype is torch.float64


def test_state_goes_round(x):
    source, target = Net(), Net()
    source(x)
    weight = target.body[0].weight
    assert repr(target.load_state_dict(source.state_dict())) == "<All keys matched successfully>"
    assert_matches(values(target), values(source), tolerance=0)
    assert target.body[0].weight is weight and source.state_dict(keep_vars=True)["scale"] is source.scale
    target.load_state_dict(source.double().state_dict(), assign=True)
    source.scale.detach().fill_(7)
    assert target.scale.tolist() == [7, 7] and isinstance(target.scale, nn.Parameter) and target.scale.requires_grad


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda state: state.pop("body.1.bias"), "Missing key.*body.1.bias"),
        (lambda state: state.update(cache=torch.ones(2)), "Unexpected key.*cache"),
        (lambda state: state.update({"body.1.bias": torch.ones(1)}), r"body.1.bias has a size mismatch: \[1\]"),
        (lambda state: state.update({"body.1.bias": [1, 2]}), "must be a tensor"),
    ],
)
def test_a_state_that_does_not_fit_loads_nothing(change, message):
    net, state = Net(), Net().state_dict()
    before = values(net)
    change(state)
    with pytest.raises(RuntimeError, match=message):
        net.load_state_dict(state)
    assert_matches(values(net), before, tolerance=0)


def test_loading_without_strict_reports_the_keys():
    net = nn.Linear(1, 1)
    assert net.load_state_dict({"bias": torch.ones(1), "x": 1}, strict=False) == (["weight"], ["x"])
    assert net.bias.item() == 1


def test_a_state_may_swap_the_modules_own_tensors():
    net = nn.LayerNorm(2)
    net.load_state_dict({"weight": net.bias, "bias": net.weight})
    assert (net.weight.tolist(), net.bias.tolist()) == ([0, 0], [1, 1])


@pytest.mark.parametrize("case", EXPECTED)
def test_overrides_and_hooks(case):
    assert case(torch) == EXPECTED[case]


@pytest.mark.parametrize("assign", [False, True])
@pytest.mark.parametrize(
    ("rest", "error"),
    [({"1.w": torch.ones(2, 1), "1.total": -1}, RuntimeError), ({}, KeyError)],
    ids=["refuses", "raises"],
)
def test_a_load_that_an_override_stops_is_undone(rest, error, assign):
    net = versioned(torch)
    before, parameters = values(net), list(net.parameters())
    with pytest.raises(error):
        net.load_state_dict({"0.weight": torch.ones(1), **rest}, assign=assign)
    assert_matches(values(net), before, tolerance=0)
    assert all(a is b for a, b in zip(net.parameters(), parameters))


def test_a_subclass_may_have_private_methods_of_common_names():
    own = dict.fromkeys(["_convert", "_register", "_named", "_member", "_hooks"], None)
    net = type("Own", (Net,), own)().double()
    assert net.get_parameter("scale") is next(net.parameters()) and net.scale.dtype is torch.float64
    optimizer = type("Own", (torch.optim.SGD,), own)(net.parameters())
    optimizer.register_step_pre_hook(lambda *_: ((optimizer, lambda: 3), {}))
    assert optimizer.step() == 3


def test_to_empty_keeps_parameters_and_ties():
    net = Net()
    net.body.register_buffer("alias", net.cache)
    scale, old = net.scale, net.scale.detach()
    assert net.to_empty(device="cpu").scale is scale and scale.data_ptr() != old.data_ptr() and scale.requires_grad
    assert net.body.alias is net.cache and net.steps.dtype is torch.int64 and scale.shape == (2,)


def test_a_module_compiled_in_place_follows_its_state_and_so_do_its_copies(x):
    net = nn.Sequential(nn.Linear(3, 2), nn.Tanh())
    net.compile(fullgraph=True)
    for each in (net, net, copy.deepcopy(net), pickle.loads(pickle.dumps(net))):
        each[0].bias.detach().add_(1)
        assert_matches(each(x), each.forward(x))
        assert "tanh" in each._compiled_call.explain()
    net[1] = nn.Identity()
    net.register_forward_hook(lambda _, args, output: -output)
    assert_matches(net(x), -net[0](x))


def test_extra_state_and_state_hooks():
    class Counter(nn.Linear):
        def get_extra_state(self):
            return self.calls

        def set_extra_state(self, calls):
            self.calls = calls

    source, target = (nn.Sequential(Counter(1, 1)) for _ in range(2))
    source[0].register_state_dict_pre_hook(lambda module, *_: setattr(module, "calls", 3))
    source[0].register_state_dict_post_hook(lambda _, state, prefix, __: state.update({"0.old": state.pop("0.bias")}))
    target[0].register_load_state_dict_pre_hook(lambda _, state, prefix, *__: state.update({"0.bias": state["0.old"]}))
    target.register_load_state_dict_post_hook(lambda _, keys: keys.unexpected_keys.remove("0.old"))
    target.load_state_dict(source.state_dict())
    assert target[0].calls == 3 and target[0].bias.item() == source[0].bias.item()


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda net: pickle.loads(pickle.dumps(net))])
def test_copies_are_independent_and_keep_their_ties(duplicate, x):
    net = Net()
    net.body[1].bias = net.body[0].bias
    nn.utils.spectral_norm(net.body[0])
    net(x)
    other = duplicate(net)
    assert_matches(other(x), net(x), tolerance=0)
    assert other.body[1].bias is other.body[0].bias is not net.body[0].bias and "cache" not in other.state_dict()
    other.scale.detach().zero_()
    assert net.scale.tolist() == [2, 3]


def test_a_deep_copy_starts_without_gradients(x):
    net = Net()
    net(x).sum().backward()
    assert [each.grad for each in copy.deepcopy(net).parameters()] == [None] * 5
    assert net.scale.grad is not None


def test_a_subclass_may_extend_setstate():
    class Upgraded(nn.Linear):
        def __setstate__(self, state):
            super().__setstate__(state | {"revision": 2})

    other = copy.deepcopy(Upgraded(3, 2))
    assert (other.revision, other.weight.shape) == (2, (2, 3))


def test_a_module_dies_without_the_collector(x):
    net = Net()
    net.register_full_backward_hook(lambda *_: None)
    net(x.requires_grad_()).sum().backward()
    alive = weakref.ref(net)
    gc.disable()
    try:
        del net
        assert alive() is None
    finally:
        gc.enable()


def test_repr():
    net = nn.ModuleDict(
        {"a": nn.ModuleList([nn.ReLU(True), nn.Tanh(), nn.Tanh()]), "b": nn.Conv1d(1, 2, 3, bias=False)}
    )
    assert repr(net).splitlines() == [
        "ModuleDict(",
        "  (a): ModuleList(",
        "    (0): ReLU(inplace=True)",
        "    (1-2): 2 x Tanh()",
        "  )",
        "  (b): Conv1d(1, 2, kernel_size=(3,), stride=(1,), bias=False)",
        ")",
    ]


def test_forward_hooks_run_in_order_and_may_replace_values():
    net = nn.Identity()
    net.register_forward_pre_hook(lambda _, args: args[0] + "a")
    net.register_forward_pre_hook(
        lambda _, args, kwargs: ((kwargs["given"] + "b",), {}), with_kwargs=True, prepend=True
    )
    net.register_forward_hook(lambda _, args, out: None)
    with net.register_forward_hook(lambda _, args, kwargs, out: out + args[0], with_kwargs=True):
        assert net(given=">") == ">ba>ba"
    assert net(given=">") == ">ba"


def test_always_call_hooks_run_after_an_error():
    net, seen = nn.Linear(1, 1), []
    net.register_forward_hook(lambda *_: seen.append("usual"))
    net.register_forward_hook(lambda *_: seen.append("always"), always_call=True)
    with pytest.raises(RuntimeError):
        net(torch.ones(2))
    assert seen == ["always"]


class Product(nn.Module):
    def forward(self, a, number, b):
        return a * b * number, "text"


def test_backward_hooks_see_and_replace_gradients():
    net, seen = Product(), []
    net.register_full_backward_pre_hook(lambda _, grads: (grads[0] * 10, None))
    net.register_full_backward_hook(lambda _, into, out: seen.append([g and g.item() for g in into + out]))
    net.register_full_backward_hook(lambda _, into, out: (-into[0], None, into[2]))
    a, b = (torch.tensor(value, requires_grad=True) for value in (2.0, 3.0))
    net(a, 2, b)[0].backward()
    assert seen == [[60, None, 40, 10, None]] and (a.grad.item(), b.grad.item()) == (-60, 40)
    net.register_full_backward_hook(lambda *_: (None,))
    with pytest.raises(RuntimeError, match="tuple of 3"):
        net(a, 2, b)[0].backward()


def test_backward_hooks_run_when_only_parameters_need_gradients(x):
    net, seen = nn.Linear(3, 1), []
    net.register_full_backward_hook(lambda _, into, out: seen.append((into, out[0].shape)))
    net(x).sum().backward()
    assert seen == [((None,), (4, 1))]


def test_backward_hooks_leave_higher_derivatives_and_transforms_alone(x):
    net = nn.Sequential(nn.Linear(3, 2), nn.SiLU(inplace=True))
    want = torch.vmap(func.hessian(net))(x), torch.vmap(func.jacrev(func.jacrev(net)))(x)
    for layer in net:
        layer.register_full_backward_hook(lambda *_: None)
    assert_matches((torch.vmap(func.hessian(net))(x), torch.vmap(func.jacrev(func.jacrev(net)))(x)), want)


def test_sequential_as_a_list():
    a, b, c = nn.ReLU(), nn.Tanh(), nn.Sigmoid()
    net = nn.Sequential(OrderedDict(first=a, second=b)).append(c)
    assert names(net[1:].named_children()) == ["second", "2"] and net[-1] is c and net.first is a
    net[0] = c
    assert net.pop(1) is b and list(net.insert(1, a)) == [c, a, c] and list(net._modules) == ["0", "1", "2"]
    assert list(net[:1] * 2 + nn.Sequential(b)) == [c, c, b]
    with pytest.raises(IndexError, match="length 3"):
        net[3]
    with pytest.raises(TypeError, match="holds Modules, not list"):
        net.extend([a, [b]])
    assert len(net) == 3


def test_lists_and_dicts_register_what_they_hold():
    net = nn.Module()
    net.layers, net.heads = nn.ModuleList(), nn.ModuleDict([("z", nn.PReLU())])
    net.layers += (nn.PReLU() for _ in range(2))
    net.heads["a"] = nn.PReLU()
    net.weights, net.named = (
        nn.ParameterList([torch.ones(1)]),
        nn.ParameterDict({"b": torch.ones(1), "a": torch.ones(2)}),
    )
    del net.layers[0]
    want = ["layers.0.weight", "heads.z.weight", "heads.a.weight", "weights.0", "named.a", "named.b"]
    assert names(net.named_parameters()) == want and net.weights[0].requires_grad
    assert "z" in net.heads and list(net.heads.keys()) == ["z", "a"] and net.named.pop("a").shape == (2,)
    assert net.named.get("a") is None and "(b): Parameter of float32[1]" in repr(net)


def test_functional_call_gives_the_gradients_of_backward_and_restores_the_module(x):
    net = Net()
    parameters = dict(net.named_parameters())
    grads = func.grad(lambda given: func.functional_call(net, given, (x,), {"shift": 1.0}).pow(3).sum())(parameters)
    assert all(a is b for a, b in zip(net.parameters(), parameters.values()))
    assert net.body[1].num_batches_tracked.item() == 1
    assert_matches(list(grads.values()), torch.autograd.grad(net(x, 1.0).pow(3).sum(), list(parameters.values())))
    with pytest.raises(RuntimeError):
        func.functional_call(net, {"scale": torch.ones(7), "new": torch.ones(1)}, x)
    assert net.scale is parameters["scale"] and not hasattr(net, "new")


def test_functional_call_ties_and_checks_names():
    net = nn.Sequential(nn.Linear(1, 1, bias=False), nn.Linear(1, 1, bias=False))
    net[1].weight = nn.init.ones_(net[0].weight)
    one, three = torch.ones(1), torch.full((1, 1), 3.0)
    assert func.functional_call(net, [{"0.weight": three}, {}], one, strict=True).item() == 9
    assert func.functional_call(net, {"0.weight": three}, one, tie_weights=False).item() == 3
    for error, message, given in (
        (ValueError, "tied", {"0.weight": three, "1.weight": three + 1}),
        (ValueError, "more than one", [{"0.weight": three}] * 2),
        (RuntimeError, "unexpected keys.*0.wieght", {"0.wieght": three}),
        (TypeError, "must be a tensor", {"0.weight": 3}),
    ):
        with pytest.raises(error, match=message):
            func.functional_call(net, given, one, strict=True)


def test_an_ensemble_under_vmap_trains_each_members_buffers(x):
    members = [Net() for _ in range(3)]
    parameters, buffers = func.stack_module_state(members)
    got = torch.vmap(lambda *state: func.functional_call(members[0], state, x))(parameters, buffers)
    assert_matches(got, torch.stack([member(x) for member in members]))
    assert_matches(list(buffers.values()), list(func.stack_module_state(members)[1].values()))
    assert all(each.is_leaf and each.requires_grad for each in parameters.values())
    for bad in ([], [Net(), Net().eval()], [Net(), Net().requires_grad_(False)]):
        with pytest.raises(RuntimeError, match="stack_module_state"):
            func.stack_module_state(bad)

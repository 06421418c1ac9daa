"""The tables of names, and the small ones among those names."""

import copy
import importlib
import inspect
import pickle
import typing

import pytest

import numtensor as torch
from numtensor import nn
from numtensor.base.namespaces import compatible_listings
from numtensor.compat import aliasing, lookup
from numtensor.compat.regrouped import REGROUPED
from numtensor.compat.version import TorchVersion


def test_every_listed_name_exists():
    modules = {path: aliasing.own_module(path) for path in compatible_listings()}
    absent = [(path, name) for path in modules for name in lookup.names_in(path) if not hasattr(modules[path], name)]
    # `regrouped` says where PyTorch keeps a public class, also for one that numtensor lacks.
    assert not [name for path, name in absent if name[0] == "_" or path.removeprefix("numtensor.") not in REGROUPED]
    for path, name in absent:
        assert name not in modules[path].__all__ + dir(modules[path])


def test_a_name_that_is_not_listed_does_not_exist():
    for module in torch, torch.jit, torch.fx, torch._C, torch.nn.modules.conv, torch.utils.data.dataloader:
        with pytest.raises(AttributeError, match=r"docs/api\.md"):
            module.absent  # noqa: B018
    with pytest.raises(ModuleNotFoundError, match=r"'numtensor\.fx\.absent'.*docs/api\.md"):
        importlib.import_module("numtensor.fx.absent")


def test_each_refused_name_can_be_subclassed_and_raises_with_its_reason():
    for path, listing in compatible_listings().items():
        for name, reason in listing.refusals.items():
            refused = getattr(importlib.import_module(path), name)
            subclass = type("Mine", (nn.Module, refused), {})
            assert not isinstance(nn.ReLU(), refused | subclass)
            for each in refused, subclass:
                with pytest.raises(NotImplementedError) as raised:
                    each(1, a=2)
                assert name in str(raised.value) and reason in str(raised.value)


def test_versions_are_ordered_as_versions():
    version = TorchVersion("2.13.0+numtensor")
    assert version > "2.9.1" and version >= "2.13" and version <= (2, 13, 0) and version < "2.100" and version < (3,)
    assert version > "2.13.0rc1" and not version > "2.13.0" and pickle.loads(pickle.dumps(version)) == version
    with pytest.raises(ValueError, match="not a version"):
        version < "latest"  # noqa: B015


def test_jit_is_plain_python():
    @torch.jit.script
    def double(x):
        return 2 * x if not torch.jit.is_scripting() else x

    class Old(torch.jit.ScriptModule):
        @torch.jit.script_method
        def forward(self, x):
            return self.helper(x)

        @torch.jit.ignore(drop=True)
        def helper(self, x):
            return torch.jit.wait(torch.jit.fork(double, x))

    model = Old()
    assert torch.jit.trace(model, torch.ones(1)) is model is torch.jit.script(model) and model(3) == 6
    assert torch.jit.isinstance({"a": [1, None]}, dict[str, list[int | None]])
    assert not torch.jit.isinstance((1, 2), typing.Tuple[int, str]) and not torch.jit.isinstance([1], list[str])  # noqa: UP006
    with pytest.raises(TypeError, match="expected a function"):
        torch.jit.script(3)


def test_assertions():
    torch._assert(torch.tensor(True), "unseen")
    with pytest.raises(AssertionError, match="the cause"):
        torch._assert(False, "the cause")
    with pytest.raises(ValueError, match="the cause"):
        torch._check_value(False, lambda: "the cause")
    with pytest.raises(RuntimeError, match="the cause"):
        torch.vmap(lambda x: torch._assert_async(x, "the cause") or x)(torch.tensor([1.0, 0.0]))


def test_deterministic_switches_keep_their_values_also_for_a_compiled_function():
    signed = torch.compile(lambda x: -x if torch.are_deterministic_algorithms_enabled() else x * 1, fullgraph=True)
    try:
        assert [signed(torch.ones(())).item() for _ in range(2)] == [1, 1]
        torch.use_deterministic_algorithms(True, warn_only=True)
        assert torch.is_deterministic_algorithms_warn_only_enabled() and torch.get_deterministic_debug_mode() == 1
        assert signed(torch.ones(())).item() == -1
        torch.set_deterministic_debug_mode("error")
        assert torch.get_deterministic_debug_mode() == 2
        with pytest.raises(TypeError):
            torch.use_deterministic_algorithms("yes")
    finally:
        torch.use_deterministic_algorithms(False)


def test_is_compiling_disable_and_reset():
    shifted = torch.compile(lambda x: x + torch.compiler.is_compiling(), fullgraph=True)
    assert [shifted(torch.zeros(())).item() for _ in range(2)] == [1, 1] and not torch.compiler.is_compiling()
    torch.compiler.reset()
    assert "nothing is compiled" in shifted.explain()

    inner = torch.compiler.disable(reason="a test")(lambda x: x + torch.compiler.is_compiling())
    outer = torch.compile(lambda x: inner(x))
    with pytest.warns(UserWarning, match=r"compiler\.disable \(a test\)"):
        assert [outer(torch.zeros(())).item() for _ in range(2)] == [0, 0]
    layer = nn.ReLU()
    assert isinstance(torch.compile(layer), torch._dynamo.OptimizedModule)
    assert torch.compiler.disable(layer) is layer and not isinstance(layer, torch._dynamo.OptimizedModule)
    with pytest.raises(RuntimeError, match=r"compiler\.disable"):
        torch.compile(layer, fullgraph=True)(torch.ones(1))


def test_the_accelerator_is_the_gpu():
    has_gpu = torch.cuda.is_available()
    assert torch.accelerator.is_available() == has_gpu == bool(torch.accelerator.device_count())
    assert torch.accelerator.current_accelerator() == (torch.device("cuda") if has_gpu else None)


def test_a_default_device_that_cannot_be_set_changes_nothing():
    with pytest.raises(RuntimeError, match="names no device"):
        torch.set_default_device("tpu")
    with pytest.raises(RuntimeError), torch.device("cuda:7"):
        pass
    with torch.device("cpu") as device:
        assert torch.get_default_device() == device == torch.ones(1).device


def test_fork_rng():
    torch.manual_seed(1)
    with torch.random.fork_rng():
        inside = torch.rand(2)
    assert torch.rand(2).equal(inside)
    with torch.random.fork_rng(enabled=False):
        inside = torch.rand(2)
    assert not torch.rand(2).equal(inside)


def test_functional_modules_keep_ties_and_leave_the_module_alone():
    first, second = nn.Linear(2, 2), nn.Linear(2, 2, bias=False)
    second.weight = first.weight
    model, x = nn.Sequential(first, second), torch.ones(2)
    function, params = torch._functorch.make_functional(model)
    assert len(params) == 2 and not list(function.parameters()) and params[0] is not first.weight
    grads = torch.func.grad(lambda params: function(params, x).sum())(params)
    torch.testing.assert_close(grads, torch.autograd.grad(model(x).sum(), list(model.parameters())))
    with pytest.raises(ValueError, match="2 parameters"):
        function(params[:1], x)
    with pytest.raises(RuntimeError, match="with_buffers"):
        torch._functorch.make_functional(nn.BatchNorm1d(2))
    models = [nn.Linear(2, 1) for _ in range(3)]
    function, params, buffers = torch._functorch.combine_state_for_ensemble(models)
    together = torch.vmap(function, (0, 0, None))(params, buffers, x)
    torch.testing.assert_close(together, torch.stack([each(x) for each in models]))


def test_a_registered_container_goes_through_the_transforms():
    class Pair:
        def __init__(self, value, scale):
            self.value, self.scale = value, scale

    trees = torch.utils._pytree
    trees.register_pytree_node(Pair, lambda pair: ([pair.value], pair.scale), lambda items, scale: Pair(*items, scale))
    slopes = torch.vmap(torch.func.grad(lambda pair: pair.scale * pair.value**2))(Pair(torch.tensor([1.0, 2.0]), 3))
    assert (slopes.value.tolist(), slopes.scale) == ([6, 12], 3)
    with pytest.raises(ValueError, match="do not match"):
        trees.tree_map(max, Pair(1, 2), Pair(1, 3))
    with pytest.raises(ValueError, match="hold itself"):
        (loop := []).append(loop)
        trees.tree_flatten(loop)


def test_a_copy_of_a_disabled_module_uses_its_own_weights():
    other = copy.deepcopy(torch.compiler.disable(nn.PReLU(init=2.0)))
    nn.init.constant_(other.weight, 3.0)
    assert other(-torch.ones(1)).item() == -3


def test_an_operator_in_python():
    @torch.library.custom_op("test_names::power", mutates_args=())
    def power(x, *, exponent=3):
        return torch.from_numpy(x.numpy() ** exponent)

    x = torch.tensor([1.0, 2.0], requires_grad=True)
    assert torch.ops.test_names.power.default(x, exponent=2).tolist() == [1, 4]
    with pytest.raises(RuntimeError, match="register_autograd"):
        power(x).sum().backward()

    def setup_context(ctx, inputs, keyword_only_inputs, output):
        ctx.exponent = keyword_only_inputs["exponent"]
        ctx.save_for_backward(*inputs)

    def backward(ctx, grad):
        assert ctx.needs_input_grad == (True,)
        return grad * ctx.exponent * power(*ctx.saved_tensors, exponent=ctx.exponent - 1)

    power.register_autograd(backward, setup_context=setup_context)
    assert torch.vmap(torch.func.grad(lambda row: power(row).sum()))(x.detach()[:, None]).tolist() == [[3], [12]]
    (slope,) = torch.autograd.grad(power(x).sum(), x, create_graph=True)
    assert torch.autograd.grad(slope.sum(), x)[0].tolist() == [6, 12]


def test_a_library_of_operators():
    library = torch.library.Library("test_library", "DEF")
    library.define("twice(Tensor x) -> Tensor")
    library.define("clear(Tensor(a!) x) -> ()")
    x = torch.ones(2, requires_grad=True)
    with pytest.raises(NotImplementedError, match="no Python implementation"):
        torch.ops.test_library.twice(x)
    library.impl("twice", lambda x: 2 * x, "CompositeImplicitAutograd")
    library.impl("clear", torch.zero_, "CPU")
    assert torch.autograd.grad(torch.ops.test_library.twice(x).sum(), x)[0].tolist() == [2, 2]
    library.impl("twice", lambda x: torch.from_numpy(2 * x.numpy()), "CPU")  # it serves only where none is needed
    assert torch.autograd.grad(torch.ops.test_library.twice(x).sum(), x)[0].tolist() == [2, 2]
    with pytest.raises(RuntimeError, match="writes to its arguments"):
        torch.ops.test_library.clear(x)
    torch.ops.test_library.clear(x.detach())
    assert x.tolist() == [0, 0] and not hasattr(torch.ops.test_library, "absent")
    with pytest.raises(OSError, match=r"C\+\+"):
        torch.ops.load_library("extension.so")


def test_a_mapped_file_gives_tensors(tmp_path):
    path = tmp_path / "numbers"
    path.write_bytes(content := torch.arange(4, dtype=torch.int32).numpy().tobytes())
    for shared in False, True:
        storage = torch.UntypedStorage.from_file(path, shared, nbytes=16)
        part = torch.asarray(storage[4:12], dtype=torch.int32)
        assert part.tolist() == [1, 2] and torch.asarray(storage[4:4], dtype=torch.uint8).shape == (0,)
        part.zero_()
        assert (path.read_bytes() != content) == shared
    unaligned = torch.UntypedStorage.from_file(path, nbytes=16)[11:15]
    assert torch.asarray(unaligned, dtype=torch.uint8).view(torch.int32).tolist() == [3 << 8]
    with pytest.raises(RuntimeError, match="which has 16"):
        torch.UntypedStorage.from_file(path, nbytes=17)


def test_storages_tell_which_tensors_share_memory():
    whole = torch.arange(6.0)
    part, other = whole[2:4], torch.zeros(1)
    assert part.untyped_storage().data_ptr() == whole.data_ptr() != other.untyped_storage().data_ptr()
    assert (part.untyped_storage().nbytes(), len(part.storage())) == (24, 6)
    other.set_(part.untyped_storage(), 1, (2, 2))[0, 0] = 9
    assert other.tolist() == [[9, 2], [3, 4]] and whole[1] == 9
    assert other.set_(part).data_ptr() == part.data_ptr() and other.set_().shape == (0,)
    with pytest.raises(RuntimeError, match="out of bounds"):
        other.set_(whole.untyped_storage(), 4, (3,))
    with pytest.raises(RuntimeError, match="no derivative"):
        torch.ones(2, requires_grad=True).set_(part)


def test_numpys_spellings_for_code_that_picks_a_module_by_the_type_of_an_array():
    x = torch.arange(24.0).view(2, 3, 4)
    assert torch.transpose(x, (2, 0, 1)).equal(x.permute(2, 0, 1))
    assert torch.tensordot(x, x, axes=((0, 2), (0, 2))).equal(torch.einsum("aib,ajb->ij", x, x))
    with pytest.raises(TypeError, match="two dims"):
        x.transpose(0)
    with pytest.raises(TypeError, match="not both"):
        torch.tensordot(x, x, 0, axes=0)


def test_tensor_split_takes_the_keywords_of_each_of_pytorchs_forms():
    x = torch.arange(4)
    assert [len(part) for part in (*x.tensor_split(indices=(-1,)), *x.tensor_split(sections=2))] == [3, 1, 2, 2]
    with pytest.raises(TypeError, match="either"):
        x.tensor_split(2, indices=[1])


def test_a_library_may_refresh_the_list_of_recurrent_weights():
    layer = nn.GRU(1, 1)
    layer._flat_weights = [getattr(layer, name) for name in layer._flat_weights_names]
    with pytest.raises(ValueError, match="assign to those"):
        layer._flat_weights = [each.detach() for each in layer._flat_weights]


def test_lists_of_tensors_are_grouped_by_the_dtypes_of_the_first():
    utilities = importlib.import_module("numtensor.utils._foreach_utils")
    group = utilities._group_tensors_by_device_and_dtype
    a, b, c = torch.ones(1), torch.ones(1, dtype=torch.float64), torch.zeros(1)
    groups = group([[a, b, c], [None, b, a], []], with_indices=True)
    assert groups == {
        (a.device, a.dtype): ([[a, c], [None, a], []], [0, 2]),
        (b.device, b.dtype): ([[b], [b], []], [1]),
    }
    assert group([[a]]) == {(a.device, a.dtype): ([[a]], [])}
    with pytest.raises(RuntimeError, match=r"lengths \[2, 1\]"):
        group([[a, b], [a]])
    assert utilities._has_foreach_support([a, None, nn.Parameter(c)], a.device)
    assert not utilities._has_foreach_support([a], torch.device("meta"))


def test_a_library_finds_that_the_compiler_has_no_options():
    assert (torch._inductor.list_options(), torch._inductor.list_mode_options("max-autotune")) == ([], {})
    assert torch._inductor.config.max_autotune is False


def test_the_oldest_casts():
    x = torch.tensor([1.5])
    casts = torch._cast_Byte, torch._cast_Char, torch._cast_Short, torch._cast_Long, torch._cast_Half
    assert [cast(x).dtype for cast in casts] == [torch.uint8, torch.int8, torch.int16, torch.int64, torch.float16]
    assert torch._cast_Int(x).tolist() == [1]


def test_the_output_padding_of_a_transposed_convolution_needs_no_layer():
    padding_for = nn.modules.conv._ConvTransposeNd._output_padding
    assert padding_for(None, torch.ones(1, 1, 3, 3), [8, 7], [2, 2], [0, 0], [3, 3], 2) == [1, 0]
    assert padding_for(None, torch.ones(1, 1, 3), [8], [2], [1], [3], 1, dilation=[2]) == [1]


def test_the_signature_of_step_tells_whether_an_optimiser_needs_a_closure():
    def needs_closure(kind):
        return inspect.signature(kind([torch.ones(1)]).step).parameters["closure"].default is inspect.Parameter.empty

    assert needs_closure(torch.optim.LBFGS) and not needs_closure(torch.optim.Adam)


def test_a_wrapper_that_skips_the_optimisers_constructor_runs_its_hooks_once():
    class Wrapper(torch.optim.Optimizer):
        def __init__(self):
            self._patch_step_function()

        def step(self):
            seen.append("step")

    seen, wrapper = [], Wrapper()
    wrapper.register_step_pre_hook(lambda *_: seen.append("hook"))
    wrapper.step()
    assert seen == ["hook", "step"]


def test_the_version_of_a_tensor_grows_with_each_write():
    x = torch.nn.Parameter(torch.ones(2))
    x.grad = torch.ones(2)
    double = torch.compile(lambda: x.detach().mul_(2))
    seen = [x._version]
    for write in x.detach()[0].zero_, torch.optim.SGD([x], 0.1).step, double, double, double:
        write()
        seen.append(x._version)
        assert (x + 1)._version == 0 and x._version == seen[-1] > seen[-2]


def test_a_compiled_function_that_reads_a_version_is_not_replayed():
    x = torch.ones(2)
    before = x._version
    is_changed = torch.compile(lambda: torch.vmap(lambda row: row * (x._version != before))(torch.ones(1)))
    with pytest.warns(UserWarning, match="look_at_version"):
        assert [is_changed().item(), is_changed().item()] == [0, 0]
    x.add_(1)
    assert is_changed().item() == 1

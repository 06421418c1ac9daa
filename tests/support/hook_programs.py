"""Small programs with dual tensors and hooks. Each takes the library, and returns what it saw."""

import contextlib
from importlib import import_module

PROGRAMS = []


def program(function):
    PROGRAMS.append(function)
    return function


def leaf(torch, *values):
    return torch.tensor(values or (1.0, 2.0, 3.0), requires_grad=True)


def linear(torch):
    layer = torch.nn.Linear(3, 2)
    with torch.no_grad():
        layer.weight.copy_(torch.arange(6.0).reshape(2, 3))
        layer.bias.fill_(1.0)
    return layer


def two_results(torch):
    class Pair(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x, y):
            ctx.save_for_backward(x, y)
            ctx.save_for_forward(x, y)
            return x * y, x + y

        @staticmethod
        def backward(ctx, by_product, by_sum):
            x, y = ctx.saved_tensors
            return by_product * y + by_sum, by_product * x + by_sum

        @staticmethod
        def jvp(ctx, dx, dy):
            x, y = ctx.saved_tensors
            return 10 * (dx * y + x * dy), dx + dy  # not the true one, so that it shows

    return Pair.apply


@program
def duals_through_a_module_and_a_function(torch):
    ad = torch.autograd.forward_ad
    with ad.dual_level() as level:
        x = ad.make_dual(torch.tensor([1.0, 2.0, 3.0]), torch.tensor([1.0, 0.0, 2.0]))
        product, total = two_results(torch)(x, x)
        y = linear(torch)(product + total)
        seen = [level, *ad.unpack_dual(y), ad.unpack_dual(torch.ones(1)).tangent, ad.unpack_dual(x.detach()).tangent]
    return seen, ad.unpack_dual(y).tangent, y


@program
def duals_through_writes(torch):
    ad = torch.autograd.forward_ad
    outside = torch.zeros(3)
    with ad.dual_level():
        x = ad.make_dual(torch.tensor([1.0, 2.0, 3.0]), torch.ones(3))
        y = x * 2
        head = y[:2]
        y.mul_(x)
        outside[1:] = head
        seen = plain([*ad.unpack_dual(head), *ad.unpack_dual(outside)])
        y[0] = 7.0
    y.add_(1)
    return seen, outside, head, y


@program
def forward_over_reverse(torch):
    ad = torch.autograd.forward_ad
    with ad.dual_level():
        x = ad.make_dual(leaf(torch), torch.tensor([1.0, 0.0, 2.0]))
        (slope,) = torch.autograd.grad((x * x * x).sum(), x)
        return ad.unpack_dual(slope)


@program
def reverse_over_forward(torch):
    ad = torch.autograd.forward_ad
    direction = leaf(torch, 1.0, 0.0, 2.0)
    with ad.dual_level():
        x = leaf(torch)
        hidden = ad.make_dual(x, direction) * 2
        hidden.retain_grad()
        y = hidden * hidden
        loss = (y + ad.unpack_dual(y).tangent).sum()
        inside = torch.autograd.grad(loss, (x, hidden, direction), retain_graph=True)
        hidden.grad = None
    loss.backward()
    return inside, x.grad, direction.grad, hidden.grad


@program
def vmap_of_duals(torch):
    ad = torch.autograd.forward_ad
    x = torch.tensor([1.0, 2.0, 3.0])
    with ad.dual_level():
        return ad.unpack_dual(torch.vmap(lambda each: each * each)(ad.make_dual(x, x + 1)))


@program
def walking_the_graph(torch):
    x, y = leaf(torch), leaf(torch)
    product, total = two_results(torch)(x, y * 2)
    root = (product * total).grad_fn
    (call, first), (same, second) = root.next_functions
    accumulator = call.next_functions[0][0]
    root.metadata["note"] = 1
    return (
        first, second, total.output_nr, call is same, call is total.grad_fn, call.name(), type(call).__name__,
        type(accumulator).__name__, accumulator.variable is x, accumulator.next_functions, hasattr(root, "variable"),
        accumulator is x.expand_as(x).grad_fn.next_functions[0][0], (x * torch.ones(3)).grad_fn.next_functions[1],
        root.metadata["note"], isinstance(root, torch.autograd.graph.Node),
    )  # fmt: skip


@program
def node_hooks(torch):
    seen = []
    x, scale = leaf(torch), leaf(torch, 2.0)
    y = x * scale
    y.register_hook(lambda g: g + 1)
    y.retain_grad()
    y.grad_fn.register_prehook(lambda grads: (grads[0] * 2,))
    y.grad_fn.register_hook(lambda inputs, outputs: seen.append((inputs, outputs)))
    y.grad_fn.register_hook(lambda inputs, outputs: (inputs[0] * x, None))
    y.grad_fn.register_prehook(lambda grads: seen.append("removed")).remove()
    slope, nothing = torch.autograd.grad(y.sum(), (x, scale), create_graph=True, allow_unused=True)
    return seen, slope, nothing, y.grad, torch.autograd.grad(slope.sum(), (x, scale))


@program
def hooks_on_a_function(torch):
    seen = []
    x, y = leaf(torch), leaf(torch, 4.0, 5.0, 6.0)
    product, _ = two_results(torch)(x, y)
    product.grad_fn.register_prehook(lambda grads: seen.append(grads) or (grads[0] * 2, None))
    product.grad_fn.register_hook(lambda inputs, outputs: seen.append(inputs))
    product.sum().backward()
    return seen, x.grad


@program
def hooks_on_a_leaf(torch):
    seen = []
    x = leaf(torch)
    accumulator = torch.autograd.graph.get_gradient_edge(x).node
    x.register_hook(lambda g: seen.append("tensor"))
    accumulator.register_hook(lambda inputs, outputs: seen.append((inputs, outputs[0].clone(), x.grad.clone())))
    accumulator.register_prehook(lambda grads: seen.append("before") or (grads[0] * 2,))
    x.register_post_accumulate_grad_hook(lambda own: seen.append((own is x, own.grad.clone(), torch.is_grad_enabled())))
    torch.autograd.grad((x * x).sum(), x)
    (x * x).sum().backward()
    (x * x).sum().backward(inputs=[x])
    return seen


@program
def optimiser_in_backward(torch):
    layer = linear(torch)
    optimizers = {each: torch.optim.SGD([each], lr=0.5) for each in layer.parameters()}

    def step(parameter):
        optimizers[parameter].step()
        optimizers[parameter].zero_grad()

    for each in layer.parameters():
        each.register_post_accumulate_grad_hook(step)
    for _ in range(2):
        layer(torch.ones(3)).sum().backward()
    return layer.weight, layer.bias, layer.weight.grad


@program
def hooks_on_several_tensors(torch):
    seen = []
    x, y = leaf(torch), leaf(torch)
    doubled = x * 2
    handle = torch.autograd.graph.register_multi_grad_hook((x, y, doubled), lambda grads: seen.append(list(grads)))
    torch.autograd.graph.register_multi_grad_hook((x, doubled), seen.append, mode="any")
    (doubled * y).sum().backward(retain_graph=True)
    doubled.sum().backward(retain_graph=True)
    handle.remove()
    doubled.sum().backward()
    return seen


@program
def gradient_edges(torch):
    edge_of = torch.autograd.graph.get_gradient_edge
    x = leaf(torch)
    hidden = x * 2
    before = edge_of(hidden)
    _, total = two_results(torch)(hidden.add_(x), x)
    loss = (total * total).sum()
    found = torch.autograd.grad(loss, (before, edge_of(total), edge_of(x)), retain_graph=True)
    from_edge = torch.autograd.grad([edge_of(total)], x, [torch.ones(3)], retain_graph=True)
    torch.autograd.backward(loss, inputs=[edge_of(x)])
    return found, from_edge, x.grad, edge_of(total).output_nr


@program
def packing_saved_tensors(torch):
    hooks = torch.autograd.graph.saved_tensors_hooks
    seen = []
    x = leaf(torch)
    with hooks(lambda saved: seen.append("outer") or saved, lambda packed: packed):
        with hooks(lambda saved: seen.append(saved.tolist()) or saved.tolist(), lambda packed: torch.tensor(packed)):
            product, _ = two_results(torch)(x, x + 1)
            y = product.sqrt()
        with torch.autograd.graph.save_on_cpu():
            y = y * y * x
    (slope,) = torch.autograd.grad(y.sum(), x, create_graph=True)
    return seen, slope, torch.autograd.grad(slope.sum(), x)


@program
def lossy_packing(torch):
    x = leaf(torch)
    with torch.autograd.graph.saved_tensors_hooks(lambda saved: saved.shape, lambda shape: torch.empty(shape).fill_(5)):
        y = x * x
        mapped = torch.vmap(lambda each: each * each)(x)
    return torch.autograd.grad(y.sum(), x), torch.autograd.grad(mapped.sum(), x)


@program
def global_module_hooks(torch):
    everywhere = torch.nn.modules.module
    seen = []
    layer, x = linear(torch), leaf(torch)
    layer.register_forward_pre_hook(lambda module, args: seen.append(args))
    layer.register_forward_hook(lambda module, args, out: seen.append(out))
    with contextlib.ExitStack() as handles:
        for handle in (
            everywhere.register_module_forward_pre_hook(lambda module, args: args[0] * 2),
            everywhere.register_module_forward_hook(lambda module, args, kwargs, out: out + 1, with_kwargs=True),
            everywhere.register_module_full_backward_pre_hook(lambda module, outputs: (outputs[0] * 3,)),
            everywhere.register_module_full_backward_hook(lambda module, *grads: seen.append(grads)),
        ):
            handles.enter_context(handle)
        count = len(everywhere._global_forward_hooks)
        torch.nn.Sequential(layer)(x).sum().backward()
    return seen, count, x.grad, linear(torch)(x)


@program
def global_registration_hooks(torch):
    everywhere = torch.nn.modules.module
    seen = []
    with (
        everywhere.register_module_parameter_registration_hook(lambda module, name, value: seen.append(name)),
        everywhere.register_module_module_registration_hook(lambda module, name, value: seen.append(name)),
        everywhere.register_module_buffer_registration_hook(lambda module, name, value: value + 1),
    ):
        model = torch.nn.Sequential(torch.nn.Linear(1, 1))
        model.register_buffer("first", torch.zeros(1))
        model.second = torch.nn.Buffer(torch.zeros(1))
    return seen, model.first, model.second


@program
def global_optimiser_hooks(torch):
    everywhere = import_module(f"{torch.__name__}.optim.optimizer")
    seen = []
    plain, hooked = (torch.optim.SGD([leaf(torch)], lr=0.5) for _ in range(2))
    hooked.register_step_pre_hook(lambda *_: seen.append("own before"))
    hooked.register_step_post_hook(lambda *_: seen.append("own after"))
    with (
        everywhere.register_optimizer_step_pre_hook(lambda optimizer, *_: seen.append(optimizer is plain)),
        everywhere.register_optimizer_step_post_hook(lambda *_: seen.append("after")),
    ):
        plain.step()
        hooked.step()
    plain.step()
    return seen


def plain(value):
    """Nested lists of Python values, with floats rounded."""
    if hasattr(value, "tolist"):
        value = value.detach().tolist()
    if isinstance(value, (list, tuple)):
        return [plain(each) for each in value]
    return round(value, 3) if isinstance(value, float) else value

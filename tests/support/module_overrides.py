"""Modules that override PyTorch's private methods, and optimisers with hooks. Each case runs on either library."""

import io


def versioned(lib):
    class Versioned(lib.nn.Linear):
        """Version 1 kept `w`, transposed."""

        _version = 2

        def _save_to_state_dict(self, destination, prefix, keep_vars):
            super()._save_to_state_dict(destination, prefix, keep_vars)
            destination[prefix + "total"] = self.weight.detach().sum()

        def _load_from_state_dict(self, state_dict, prefix, metadata, strict, missing, unexpected, errors):
            self.seen = sorted(state_dict), prefix, metadata.get("version"), strict
            if metadata.get("version") is None:
                state_dict[prefix + "weight"] = state_dict.pop(prefix + "w").T
            if state_dict.pop(prefix + "total", 0) < 0:
                errors.append("a negative total")
            super()._load_from_state_dict(state_dict, prefix, metadata, strict, missing, unexpected, errors)
            self.loaded = self.weight.tolist()

    return lib.nn.Sequential(lib.nn.PReLU(), Versioned(2, 1, bias=False))


def state_overrides(lib):
    old, new, file = versioned(lib), versioned(lib), io.BytesIO()
    given = {"0.weight": lib.ones(1), "1.w": lib.tensor([[1.0], [2.0]]), "1.odd": 0, "2.odd": 0}
    keys = old.load_state_dict(given, strict=False)
    lib.save(old.state_dict(), file)
    new.load_state_dict(lib.load(io.BytesIO(file.getvalue())))
    return [tuple(keys), len(given), old[1].seen, new[1].seen, new[1].loaded, new.state_dict()["1.total"].item()]


def apply_overrides(lib):
    class Table(lib.nn.PReLU):
        def _apply(self, fn):
            self.table = fn(lib.ones(1))
            return super()._apply(fn)

    class Pinned(lib.nn.Sequential):
        def _apply(self, fn):
            return self

    model = lib.nn.Sequential(lib.nn.Sequential(Table()), Pinned(lib.nn.PReLU())).double()
    return [x.dtype == lib.float64 for x in (model[0][0].table, *model.parameters())]


def optimiser_hooks(lib):
    log, x = [], lib.ones(1, requires_grad=True)
    x.grad = lib.ones(1)
    optimizer = lib.optim.SGD([x], lr=0.25)
    step = optimizer.step
    handle = optimizer.register_step_pre_hook(lambda _, args, kwargs: (args, {"closure": lambda: 7}))
    optimizer.register_step_post_hook(lambda own, args, kwargs: log.append((args == (own,), *kwargs, x.item())))
    log.append(step())
    handle.remove()
    log.append(step())
    optimizer.register_state_dict_pre_hook(lambda _: log.append("second"))
    optimizer.register_state_dict_pre_hook(lambda _: log.append("first"), prepend=True)
    optimizer.register_state_dict_post_hook(lambda _, state: {"wrapped": state})
    optimizer.register_load_state_dict_pre_hook(lambda _, state: state.pop("wrapped"))
    optimizer.register_load_state_dict_post_hook(lambda own: log.append(own.param_groups[0]["lr"]))
    state = optimizer.state_dict()
    optimizer.param_groups[0]["lr"] = 1.0
    optimizer.load_state_dict(state)
    return log, list(state)


def parameter_dicts(lib):
    table = lib.nn.ParameterDict({"b": lib.ones(1), "a": lib.ones(2)})
    other = table.copy()
    sizes = [len(other.setdefault(key, lib.ones(3))) for key in "ac"]
    order = list(reversed(other))
    return sizes, order, other.popitem()[0], other["a"] is table["a"], list(table.fromkeys("yx").items())


EXPECTED = {
    state_overrides: [
        ([], ["2.odd", "1.odd"]), 4, (["1.odd", "1.w"], "1.", None, True), (["1.total", "1.weight"], "1.", 2, True),
        [[1, 2]], 3,
    ],
    apply_overrides: [True, True, False],
    optimiser_hooks: ([(True, "closure", 0.75), 7, (True, 0.5), None, "first", "second", 0.25], ["wrapped"]),
    parameter_dicts: ([2, 3], ["c", "b", "a"], "c", True, [("y", None), ("x", None)]),
}  # fmt: skip

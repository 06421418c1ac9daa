"""Writes docs/api.md from the docstrings of all public names. Run `python docs/make_api.py`."""

import inspect
import sys
from pathlib import Path

PAGE = Path(__file__).with_name("api.md")
INTRODUCTION = """# API reference

Every public name, with its docstring. `python docs/make_api.py` writes this page; `help()` also shows the examples.
[Porting](porting.md) says what to do about a name that is not here.

Most functions of tensors take `out=`, and NumPy's `axis` and `keepdims` for `dim` and `keepdim`. Factories and `to`
also take `memory_format`, `layout` and `pin_memory`.

Later versions keep these names working, with the names and positions of their arguments. They also keep the import
paths and attributes that PyTorch has too, such as `nn.parameter.Parameter` and `Linear.in_features`, the methods that
[a subclass may override](nn.md#overriding), and reading of [checkpoints](checkpoints.md). All else is internal even
without an underscore: other modules such as `numtensor.core` and `numtensor.operations`, other attributes such as
`dtype.kind`, all of a `grad_fn` but that it has a `name()`, the text of messages, and the bytes of pickles.
"""
MADE_ONLY_BY_US = {"dtype", "memory_format", "Graph"}  # classes whose constructor is internal


def public_modules(module):
    yield module
    for name in getattr(module, "__all__", ()):
        if inspect.ismodule(member := getattr(module, name)):
            yield from public_modules(member)


def is_ours(value):
    return (getattr(value, "__module__", None) or "").startswith("numtensor")


def prose(value):
    """The docstring as one line, without its examples."""
    text = value.__doc__ or ""
    paragraphs = [part for part in inspect.cleandoc(text).split("\n\n") if ">>>" not in part]
    return " ".join(" ".join(paragraphs).split())


class Verbatim(str):
    __repr__ = str.__str__


def bare(parameter):
    """Without its annotation, and without the address of a function that is its default."""
    default = parameter.default
    return parameter.replace(
        annotation=parameter.empty, default=Verbatim(default.__name__) if inspect.isroutine(default) else default
    )


def arguments(function, skip=0):
    if inspect.isclass(function):
        makers = [vars(base).get(name) for base in function.__mro__ for name in ("__init__", "__new__")]
        makers = [getattr(each, "__func__", each) for each in makers]
        maker = next(filter(is_ours, makers), None)
        return arguments(maker, 1) if maker else ""
    parameters = [bare(each) for each in inspect.signature(function).parameters.values()]
    skip *= not parameters or parameters[0].kind is not inspect.Parameter.VAR_POSITIONAL
    return str(inspect.Signature(parameters[skip:]))


def listing(label, names):
    return [f"{label}: {', '.join(f'`{name}`' for name in names)}.", ""] if names else []


def table(rows):
    cells = [[cell.replace("|", r"\|") for cell in each] for each in rows]
    return ["| name | what it does |", "| --- | --- |", *(f"| `{a}` | {b} |" for a, b in cells), ""] if rows else []


def member_rows(name, cls, exported):
    """The methods and properties that a class does not get from another exported class, less silent overrides."""
    for base in cls.__mro__:
        if base is not cls and (id(base) in exported or not is_ours(base)):
            break
        for member, value in vars(base).items():
            value = getattr(value, "__func__", value)
            if member.startswith("_") or inspect.getattr_static(cls, member) is not vars(base)[member]:
                continue
            if not prose(value) and any(member in vars(above) for above in base.__mro__[1:]):
                continue
            if inspect.isfunction(value):
                skip = not isinstance(vars(base)[member], staticmethod)
                yield f"{name}.{member}{arguments(value, skip)}", prose(value)
            elif isinstance(value, property):
                yield f"{name}.{member}", prose(value)


def module_section(module, exported, tensor_type):
    rows, constants = [], []
    for name in sorted(getattr(module, "__all__", ()), key=lambda name: (name.lower(), name)):
        value, path = getattr(module, name), f"{module.__name__}.{name}"
        if inspect.ismodule(value) or value is tensor_type:
            continue
        if not (inspect.isclass(value) or inspect.isroutine(value)):
            constants.append(name)
        elif exported[id(value)] != path:
            rows.append((name, f"The same as `{exported[id(value)]}`."))
        else:
            rows.append((name if name in MADE_ONLY_BY_US else name + arguments(value), prose(value)))
            rows += member_rows(name, value, exported) if inspect.isclass(value) else []
    return [f"## {module.__name__}", "", prose(module), "", *table(rows), *listing("Constants", constants)]


def tensor_section(cls, exported):
    rows, shared, in_place, attributes = [], [], [], []
    for name in sorted(name for name in vars(cls) if not name.startswith("_") and hasattr(cls, name)):
        value = vars(cls)[name]
        if not inspect.isfunction(value):
            documented = isinstance(value, property) and prose(value)
            rows.append((name, prose(value))) if documented else attributes.append(name)
        elif prose(value).endswith("` in place."):
            in_place.append(name)
        elif id(value) in exported and value.__qualname__ == value.__name__:
            shared.append(name)
        else:
            rows.append((name + arguments(value, 1), prose(value)))
    return [
        "## numtensor.Tensor", "", prose(cls), prose(cls.__init__), "", *listing("Attributes", attributes),
        *listing("Methods that are the function of the same name", shared),
        *listing("Methods that write their result into the tensor", in_place), *table(rows),
    ]  # fmt: skip


def page():
    import numtensor

    modules = list(dict.fromkeys(public_modules(numtensor)))
    exported = {}  # the one path under which each object is described: its own name, in the first module that has it
    for wants_own_name in (True, False):
        for module in modules:
            for name in getattr(module, "__all__", ()):
                if not wants_own_name or getattr(getattr(module, name), "__name__", None) == name:
                    exported.setdefault(id(getattr(module, name)), f"{module.__name__}.{name}")
    names = ["numtensor", "numtensor.Tensor", *(module.__name__ for module in modules[1:])]
    contents = ", ".join(f"[{name.removeprefix('numtensor.')}](#{name.lower().replace('.', '')})" for name in names)
    sections = [module_section(module, exported, numtensor.Tensor) for module in modules]
    sections.insert(1, tensor_section(numtensor.Tensor, exported))
    return "\n".join([INTRODUCTION, contents, "", *(line for section in sections for line in section)])


if __name__ == "__main__":
    sys.path.insert(0, str(PAGE.resolve().parents[1]))  # describe this clone, not an installed copy
    PAGE.write_text(page(), encoding="utf-8")

"""Every public name with its signature, as tests/project/public_api.txt records them."""

import inspect
import re
from pathlib import Path

import numtensor
from numtensor.errors import MissingMember

RECORD = Path(__file__).parents[2] / "project" / "public_api.txt"

# Reachable, and outside the promise at the top of docs/api.md.
INTERNAL = {
    "dtype.__new__", "dtype.accumulator", "dtype.compute", "dtype.has_gradients", "dtype.has_wider_accumulator",
    "dtype.is_exact", "dtype.is_integer", "dtype.is_real_float", "dtype.kind", "dtype.name", "dtype.names",
    "dtype.numpy", "dtype.storage", "func.Graph.__init__", "memory_format.__init__",
}  # fmt: skip


# Public, but not in `__all__`: `from numtensor.distributions import *` must not replace a program's own `transforms`.
UNLISTED_NAMESPACES = {"numtensor.distributions": ["constraint_registry", "constraints", "transforms", "utils"]}


def names_in(module):
    return sorted([*module.__all__, *UNLISTED_NAMESPACES.get(module.__name__, ())])


def is_ours(value):
    return str(getattr(value, "__module__", "")).startswith("numtensor")


def shown(default):
    """The same text on every Python."""
    if inspect.isroutine(default) or inspect.isclass(default):
        return default.__name__
    return re.sub(r"<.* at 0x\w+>", "...", repr(default))


def signature(function):
    """Without annotations, which may improve."""
    parameters = [
        each.replace(annotation=each.empty, default=each.empty if each.default is each.empty else shown(each.default))
        for each in inspect.signature(function).parameters.values()
    ]
    return re.sub("['\"]", "", str(inspect.Signature(parameters)))


def members(cls):
    """What a class adds to its public bases."""
    for name in sorted({name for base in cls.__mro__ if is_ours(base) for name in vars(base)}):
        value = inspect.getattr_static(cls, name)
        value = getattr(value, "__func__", value)
        is_operator = name.startswith("__") and inspect.isfunction(value) and is_ours(value) and "annotate" not in name
        if (name[0] != "_" or is_operator) and not isinstance(value, MissingMember):
            yield name, value


def described(path, value, public):
    if inspect.ismodule(value):
        yield path
        for name in names_in(value):
            yield from described(f"{path}.{name}", getattr(value, name), public)
    elif inspect.isclass(value) and is_ours(value):
        bases = [base for base in value.__mro__[1:] if base in public or issubclass(base, Exception)]
        yield f"{path}: class" + (f" of {bases[0].__name__}" if bases else "")
        for name, member in members(value):
            if not any(name in dict(members(base)) and getattr(base, name) == getattr(value, name) for base in bases):
                yield f"{path}.{name}" + (signature(member) if inspect.isfunction(member) else "")
    else:
        yield path + (signature(value) if inspect.isfunction(value) else "")


def namespaces(module=numtensor):
    yield module
    for name in names_in(module):
        if inspect.ismodule(value := getattr(module, name)):
            yield from namespaces(value)


def public_api():
    values = [getattr(module, name) for module in namespaces() for name in module.__all__]
    lines = described("numtensor", numtensor, set(filter(inspect.isclass, values)))
    lines = [line.removeprefix("numtensor.") for line in lines]
    return [line for line in lines if line.partition("(")[0] not in INTERNAL]

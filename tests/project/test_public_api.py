"""No public name or signature changes by accident. Running this file as a script records a change that is meant."""

import inspect
import re
import sys
from pathlib import Path

RECORD = Path(__file__).with_name("public_api.txt")

# Reachable, and outside the promise at the top of docs/api.md.
INTERNAL = {"dtype.__new__", "dtype.kind", "dtype.name", "dtype.numpy", "func.Graph.__init__", "memory_format.__init__"}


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
    from numtensor.base.missing import MissingMember

    for name in sorted({name for base in cls.__mro__ if is_ours(base) for name in vars(base)}):
        value = inspect.getattr_static(cls, name)
        value = getattr(value, "__func__", value)
        is_operator = name.startswith("__") and inspect.isfunction(value) and is_ours(value) and "annotate" not in name
        if (name[0] != "_" or is_operator) and not isinstance(value, MissingMember):
            yield name, value


def described(path, value, public):
    if inspect.ismodule(value):
        yield path
        own = [name for name, each in vars(value).items() if getattr(each, "__module__", "") == value.__name__]
        names = getattr(value, "__all__", [name for name in own if name[0] != "_"])
        for name in sorted(names):
            yield from described(f"{path}.{name}", getattr(value, name), public)
    elif inspect.isclass(value) and is_ours(value):
        bases = [base for base in value.__mro__[1:] if base in public or issubclass(base, Exception)]
        yield f"{path}: class" + (f" of {bases[0].__name__}" if bases else "")
        for name, member in members(value):
            if not any(name in dict(members(base)) and getattr(base, name) == getattr(value, name) for base in bases):
                yield f"{path}.{name}" + (signature(member) if inspect.isfunction(member) else "")
    else:
        yield path + (signature(value) if inspect.isfunction(value) else "")


def classes_in(module):
    for name in getattr(module, "__all__", ()):
        value = getattr(module, name)
        yield from classes_in(value) if inspect.ismodule(value) else [value] * inspect.isclass(value)


def public_api():
    import numtensor

    lines = described("numtensor", numtensor, set(classes_in(numtensor)))
    lines = [line.removeprefix("numtensor.") for line in lines]
    return [line for line in lines if line.partition("(")[0] not in INTERNAL]


def test_names_and_signatures_are_the_recorded_ones():
    recorded, found = set(RECORD.read_text(encoding="utf-8").splitlines()), set(public_api())
    changes = [f"- {each}" for each in sorted(recorded - found)] + [f"+ {each}" for each in sorted(found - recorded)]
    assert not changes, "\n".join(["If you mean this, run `python tests/project/test_public_api.py`:", *changes])


if __name__ == "__main__":
    sys.path.insert(0, str(RECORD.parents[2]))
    RECORD.write_text("\n".join(public_api()) + "\n", encoding="utf-8")

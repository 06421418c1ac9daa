"""What the packages above the compiler, such as `nn` and `optim`, tell it about their classes.

A trace follows a user's Python code instruction by instruction, but not numtensor's own, which would be slow and would
fill the guard with internals. For that code it goes by names: if a function of `nn` that mentions `training` has run,
the guard checks the `training` of each of `nn`'s objects that the call has reached. `PackageTraits` supply what names
cannot show. The compiler knows these packages through those alone, and imports none of them.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import NamedTuple

WRAPPED = "_orig_mod"  # the attribute of a compiled object that gives the original; the name is PyTorch's


class CallTarget(NamedTuple):
    """Calling an instance passes the arguments on to `method`, unless one of the attributes in `unless` is true."""

    method: str
    unless: tuple[str, ...]


class PackageTraits(NamedTuple):
    """Of one package and its base class, which users subclass.

    A guard compares instances by what was read of them, so one can stand for another. It also checks the package's
    public functions and the instances' methods that ran, since users replace those.
    """

    package: str  # as in `numtensor.<package>`
    base: type
    noun: str  # for an instance, in messages
    # The parts of the package, such as "nn.functional", whose code reads no attribute of the package's objects.
    plain_functions: tuple[str, ...] = ()
    # The attributes that are guarded whenever an instance is used.
    always_read: frozenset[str] = frozenset()
    # Whether the guard counts an instance's attributes, which is faster than comparing their names.
    has_many_attributes: bool = False
    # The attributes with the dicts that `base.__getattr__` searches, in its order.
    member_tables: tuple[str, ...] = ()
    # If this is given, `compile(instance)` returns an object of the instance's class, and not a function.
    call_target: CallTarget | None = None
    # Given a class and an attribute, the names by which the package's code reads that attribute without naming it.
    indirect_names: Callable[[type, str], Iterable[str]] = lambda kind, attribute: ()
    # The attribute with a dict that an instance fills when it is first used. Filling it is no reason to warn.
    lazy_state: str | None = None
    # The keys of the package's `Setting`s, and its functions that hand their values to the caller.
    setting_keys: tuple[str, ...] = ()
    setting_readers: tuple[str, ...] = ()


TRAITS: dict[str, PackageTraits] = {}  # by package
# The noun for what each global hook is on, by the id of its handle. No guard sees these, so they count as a mode.
GLOBAL_HOOKS: dict[int, str] = {}


def register_traits(traits: PackageTraits) -> None:
    TRAITS[traits.package] = traits


def traits_of(kind: type) -> PackageTraits | None:
    """For the instances of this class."""
    for traits in TRAITS.values():
        if issubclass(kind, traits.base):
            return traits
    return None


def has_traits(module: str) -> bool:
    return any(module.startswith(f"numtensor.{package}.") for package in TRAITS)


def package_of(module: str) -> str | None:
    """The part of numtensor that a module belongs to. Its code reads attributes of that part's classes alone."""
    top, _, rest = module.partition(".")
    if top != "numtensor":
        return None
    package = rest.partition(".")[0]
    if package in TRAITS and rest.startswith(TRAITS[package].plain_functions):
        return None
    return package

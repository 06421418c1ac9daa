"""Type stubs for the modules and the class whose members come from declarations, which no type checker can follow."""

import ast
import builtins
import functools
import inspect
import re
import sys
import textwrap
import typing
from inspect import Parameter
from pathlib import Path

import numtensor
from numtensor.base.namespaces import load_deferred
from numtensor.operations.declaring import border
from numtensor.operations.declaring.declaration import DECLARATIONS, Owner, ops_in
from numtensor.tensor_api import declared

HEADER = "# Generated from the ops' declarations by `python -m tests.support.api_files`. Do not edit.\n"
MEMORY_KEYWORD_TYPES = {"layout": "object", "memory_format": "object", "pin_memory": "bool"}


def keyword(name, annotation, default=...):
    return Parameter(name, Parameter.KEYWORD_ONLY, annotation=annotation, default=default)


def with_keywords(signature, keywords):
    added = [each for each in keywords if each.name not in signature.parameters]
    return signature.replace(parameters=sorted([*signature.parameters.values(), *added], key=lambda each: each.kind))


def with_numpy_keywords(signature):
    """The overloads that take `axis` and `keepdims`. Where `dim` is required, `axis` needs one of its own."""
    own = signature.parameters
    keywords = [keyword(theirs, own[ours].annotation) for theirs, ours in border.NUMPY_KEYWORDS.items() if ours in own]
    if "dim" not in own or own["dim"].default is not Parameter.empty:
        return [with_keywords(signature, keywords)]
    signature = with_keywords(signature, [each for each in keywords if each.name != "axis"])
    parameters = list(signature.parameters.values())
    place = parameters.index(own["dim"])
    axis = keyword("axis", own["dim"].annotation, Parameter.empty)
    later = [each.replace(kind=Parameter.KEYWORD_ONLY) for each in parameters[place + 1 :]]
    return [signature, signature.replace(parameters=[*parameters[:place], axis, *later])]


def with_leading_factor(signature, factor):
    """The older order of arguments, as in `add_(alpha, other)`."""
    first, *rest = signature.parameters.values()
    ordered = [first, signature.parameters[factor.keyword], *rest[: factor.operands]]
    positional = [each.replace(kind=Parameter.POSITIONAL_ONLY, default=Parameter.empty) for each in ordered]
    return signature.replace(parameters=positional)


def source_of(public):
    """The function whose signature an op has."""
    return inspect.unwrap(DECLARATIONS[public].made_from or public)


def signatures(public):
    """All ways to call an op: its own overloads, with the keywords that the border adds."""
    declaration = DECLARATIONS[public]
    function = source_of(public)
    found = []
    for signature in map(inspect.signature, typing.get_overloads(function) or [function]):
        own = [each for each in signature.parameters.values() if each.name != "out"]
        keywords = []
        if declaration.takes_out:
            gives_one = signature.return_annotation == "Tensor"
            keywords.append(keyword("out", "Tensor | None" if gives_one else "Tensor | Sequence[Tensor] | None", None))
        if border.takes_memory_keywords(function):
            keywords += [keyword(name, MEMORY_KEYWORD_TYPES[name]) for name in sorted(border.MEMORY_KEYWORDS)]
        found += with_numpy_keywords(with_keywords(signature.replace(parameters=own), keywords))
    if factor := getattr(declaration.in_place, "factor", None):
        found.append(with_leading_factor(found[0], factor))
    return found


@functools.cache
def statements_of(module):
    return ast.parse(Path(sys.modules[module].__file__).read_text(encoding="utf-8")).body


def origin(name, module):
    """The module from which `module` has a name."""
    statements = statements_of(module)
    statements += [inner for each in statements if isinstance(each, ast.If) for inner in each.body]  # TYPE_CHECKING
    for statement in statements:
        if isinstance(statement, ast.ImportFrom) and name in [each.name for each in statement.names]:
            return statement.module
    return "collections.abc" if name == "Sequence" else module


class Verbatim(str):
    __repr__ = str.__str__


class Stub:
    """The definitions of some ops, and the imports that their annotations need."""

    def __init__(self, taken_names):
        self.taken_names = taken_names  # ops such as `float` and `bool` hide the built-in types
        self.imports = {"overload": "typing"}

    def annotation(self, text, module):
        def resolve(match):
            name = match[0]
            if name == "None":
                return name
            if hasattr(builtins, name) and name not in vars(sys.modules[module]):
                return f"builtins.{name}" if name in self.taken_names else name
            source = origin(name, module)
            assert self.imports.setdefault(name, source) == source, f"two types are called {name}"
            return name

        return Verbatim(re.sub(r"""(?<![\w.'"])[A-Za-z_]\w*""", resolve, text))

    def parameter(self, parameter, module):
        default = parameter.default
        if default is not Parameter.empty and not isinstance(default, (int, float, str, tuple, type(None))):
            default = Verbatim("...")
        return parameter.replace(annotation=self.annotation(parameter.annotation, module), default=default)

    def definition(self, name, public, is_method):
        module = source_of(public).__globals__["__name__"]
        prose = [part for part in inspect.cleandoc(public.__doc__).split("\n\n") if ">>>" not in part]
        docstring = '"""' + "\n\n".join(prose) + ('\n"""' if len(prose) > 1 or prose[-1].endswith('"') else '"""')
        overloads = signatures(public)
        lines = []
        for signature in overloads:
            parameters = [self.parameter(each, module) for each in signature.parameters.values()]
            if is_method:
                parameters[0] = parameters[0].replace(name="self", annotation=Parameter.empty)
            result = self.annotation(signature.return_annotation, module)
            if len(overloads) > 1:
                lines.append("@overload")
            lines.append(f"def {name}{inspect.Signature(parameters, return_annotation=result)}:")
            lines.append(textwrap.indent(docstring, "    "))
        return "\n".join(lines)

    def definitions(self, ops, is_method=False):
        return "\n".join(self.definition(name, ops[name], is_method) for name in sorted(ops))

    def import_lines(self, present=()):
        wanted = [f"from {module} import {name}" for name, module in self.imports.items() if name not in present]
        return "\n".join(["import builtins", *sorted(wanted)])


def is_for_type_checkers(statement):
    """All that a namespace's source says, but for its docstring, its calls and its lists of names."""
    return not isinstance(statement, ast.Expr) and not ast.unparse(statement).startswith(("__all__", "_DEFERRED"))


def import_of(deferred_name, module):
    source = module._DEFERRED[deferred_name].removesuffix(f".{deferred_name}")
    return f"from {source} import {deferred_name} as {deferred_name}"


def namespace_stub(module, ops):
    stub = Stub(module.__all__)
    definitions = stub.definitions(ops)
    own = [ast.unparse(each) for each in statements_of(module.__name__) if is_for_type_checkers(each)]
    own += [import_of(name, module) for name in vars(module).get("_DEFERRED", ())]
    names = "".join(f'    "{name}",\n' for name in module.__all__)
    imports = stub.import_lines(present=module.__all__)
    parts = [f'{HEADER}"""{module.__doc__}"""', imports, "\n".join(own), f"__all__ = [\n{names}]", definitions]
    return "\n\n".join(parts) + "\n"


def methods_stub():
    methods = ops_in("Tensor")
    stub = Stub(methods)
    definitions = textwrap.indent(stub.definitions(methods, is_method=True), "    ")
    return f"{HEADER}\n{stub.import_lines()}\n\nclass DeclaredMethods:\n{definitions}\n"


def all_stubs():
    """The text of each stub, by its path."""
    load_deferred()
    texts = {declared: methods_stub()}
    for owner in typing.get_args(Owner):
        if owner != "Tensor":
            module = numtensor if owner == "numtensor" else sys.modules[f"numtensor.{owner}"]
            texts[module] = namespace_stub(module, ops_in(owner))
    return {Path(module.__file__).with_suffix(".pyi"): text for module, text in texts.items()}

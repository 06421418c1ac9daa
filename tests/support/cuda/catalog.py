"""Every kernel that the CUDA back end can launch, as (name, *arguments)."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator

import numtensor
from numtensor.base import dtypes
from numtensor.base.layout import contiguous
from numtensor.base.namespaces import load_deferred
from numtensor.compilation.fusion import MAX_OPERANDS
from numtensor.core.primitive import PRIMITIVES
from numtensor.kernels import formats
from numtensor.kernels.cuda import attention, conv
from numtensor.kernels.cuda.pointwise import as_formula
from numtensor.kernels.cuda.runtime.abi import pack_length
from numtensor.kernels.planning.fusion import Formula
from numtensor.kernels.scalar.generated import SOURCES
from numtensor.primitives.copies import drops_imaginary_part
from numtensor.primitives.families.complex import ComplexPointwise, FromReal
from numtensor.primitives.families.pointwise import Pointwise
from numtensor.userops.elementwise.primitive import generated

load_deferred()  # `nn` has primitives too

Kernel = tuple[str | int, ...]
COMPUTED, HALVES = ([each.name for each in group] for group in (formats.COMPUTED, formats.HALVES))
FLOATS, COMPLEX = ([each.name for each in group] for group in (formats.FLOATS, formats.COMPLEX))
NUMBERS = [each.name for each in formats.NUMBERS if not each.is_complex]
SIZES, INDICES = (1, 2, 4, 8, 16), ("int32", "int64")


def _is_for(primitive: Pointwise, dtype: dtypes.dtype) -> bool:
    """Whether operands of this kind reach the primitive's own kernel."""
    if isinstance(primitive, FromReal):
        return dtype in formats.FLOATS
    return primitive.on_complex is primitive if dtype.is_complex else not isinstance(primitive, ComplexPointwise)


def _pointwise() -> Iterator[Kernel]:
    for dtype in dtypes.ALL:
        for to in dtypes.ALL:  # a cast to its own dtype is a fill that no word can hold
            if (to is not dtype or to.itemsize > 8) and not drops_imaginary_part(dtype, to):
                yield "pointwise.loop", "cast", to.name, dtype.name
        for primitive in PRIMITIVES.values():
            if isinstance(primitive, Pointwise) and primitive.name not in SOURCES and _is_for(primitive, dtype):
                operands = [contiguous((1,), dtype, "cuda")] * (primitive.arity or 2)
                try:
                    types = [primitive.out_dtype(operands), *primitive.operand_dtypes(operands)]
                except RuntimeError:  # the op refuses this dtype
                    continue
                yield "pointwise.loop", primitive.name, *(each.name for each in types)


def kernels_with_numbers() -> list[Kernel]:
    """Beside 16-bit floats a Python number keeps the precision of float32. These have one as their last operand."""
    loops = [each for each in dict.fromkeys(_pointwise()) if each[-1] in HALVES and each[-2] == each[-1]]
    return [(*each[:-1], "float32") for each in loops if len(each) > 4 and each[1] in ("add", "mul", "pow", "where")]


def users_function(x, scale, shift, limit):
    y = x * scale + shift
    return math.tanh(y) * 0.5 if y < limit else math.log1p(abs(y)) ** 2


def users_kernels() -> list[Kernel]:
    """Those of one function under `numtensor.elementwise`, which stands for all that users write."""
    op = numtensor.elementwise(users_function)
    name = generated(op.__name__, op._translated(), 4).name
    return [("pointwise.loop", name, *[each] * 5) for each in FLOATS]


def composite_kernels() -> list[Kernel]:
    """Those of a few fused composites: the value, and the gradient and the mask of the first operand."""
    from numtensor.nn.functional import activations, losses

    found: list[Kernel] = []
    for composite in (activations._hardswish, activations._mish, losses._huber_loss, losses._binary_cross_entropy):
        own = composite.primitive
        parts = [own._step(0), *([own._reach(0)] if own.selects(0) else [])]
        for primitive in (own, *(part.primitive for part in parts)):
            for each in FLOATS:
                result = each if primitive.differentiable else "bool"
                found.append(("pointwise.loop", primitive.name, result, *[each] * primitive.arity))
    return found


def fused_kernels() -> list[Kernel]:
    """A few formulas, which stand for all that `compile` makes: a layer, mixed dtypes, a fill, and the widest.

    In packs, two large eager ops take the place of the widest.
    """
    layer = [("mul", "x0", "x1"), ("add", "t0", "x2"), ("tanh", "t1"), ("sub", "x0", "t2"), ("div", "t3", "x1")]
    mixed = (
        ("gt", "bool", ("x0", "x1")), ("cast", "int8", ("x0",)), ("where", "int8", ("t0", "t1", "x2")),
        ("add", "int8", ("t2", "t1")), ("cast", "float32", ("t0",)),
    )  # fmt: skip
    chain = tuple(("add", "float32", (f"t{k - 1}" if k else "x0", f"x{k + 1}")) for k in range(MAX_OPERANDS - 2))
    formulas = [
        Formula((each,) * 4, (1,), (0, 2), tuple((f, each, tuple(args)) for f, *args in layer), ((0, "t4"), (3, "t2")))
        for each in FLOATS
    ] + [
        Formula(
            ("float32", "float32", "int8", "int8", "bool", "float32"),
            (1,),
            (0, 2),
            mixed,
            ((3, "t3"), (4, "t0"), (5, "t4")),
        ),
        Formula(("bool", "int64"), (0,), (), (("cast", "int64", ("x0",)), ("neg", "int64", ("t0",))), ((1, "t1"),)),
        Formula(
            ("float32",) * MAX_OPERANDS, (), (*range(len(chain) + 1),), chain, ((len(chain) + 1, f"t{len(chain) - 1}"),)
        ),
    ]
    kernels = [("fused.loop", each.register(), 1, index) for each in formulas for index in INDICES]
    row, mask = (contiguous((4,), each, "cuda") for each in (dtypes.float32, dtypes.bool))
    formulas[-1:] = as_formula("where", row, [mask, row, dtypes.float32]), as_formula("tanh", row, [row])
    for dtype in formats.HALVES:
        halves = contiguous((4,), dtype, "cuda")
        formulas.append(as_formula("mul", halves, [halves, dtypes.float32]))
    for dtype in formats.COMPLEX:
        pairs = contiguous((4,), dtype, "cuda")
        formulas.append(as_formula("complex_mul", pairs, [pairs, dtype]))
    for each in formulas:
        widest = max(dtypes.BY_NAME[each.operands[k]].itemsize for k in each.walked)
        kernels.append(("fused.loop", each.register(), pack_length(widest), "int32"))
    return kernels


def update_kernels() -> Iterator[Kernel]:
    """Each optimiser with all its options on, and Adam in the other dtypes."""
    for name, element, used, *options in (
        ("sgd", "float32", (1, 0, 0), "momentum", "dampening", "maximize", "penalty"),
        ("adam", "float32", (1, 1, 1), "amsgrad", "shrink"),
        ("adam", "float64", (1, 1, 0)),
        ("adam", "float16", (1, 1, 0)),
        ("adam", "bfloat16", (1, 1, 0)),
        ("nadam", "float32", (1, 1, 0), "shrink"),
        ("asgd", "float32", (1, 0, 0), "penalty"),
        ("rmsprop", "float32", (1, 1, 1), "momentum", "centered"),
        ("adagrad", "float32", (1, 0, 0)),
        ("adadelta", "float32", (1, 1, 0)),
        ("adamax", "float32", (1, 1, 0)),
        ("radam", "float32", (1, 1, 0), "shrink"),
        ("rprop", "float32", (1, 1, 0)),
    ):
        if not dtypes.BY_NAME[element].is_half:  # whose state is float32
            yield "update.prepare", name, element, *options
        yield "update.apply", name, element, *used, *options


def _convolutions() -> Iterator[Kernel]:
    for name, index in itertools.product(FLOATS, INDICES):
        for tile in conv.tiles(getattr(dtypes, name), index):
            yield tile.kernel, name, index, *tile.arguments


def _network_kernels() -> Iterator[Kernel]:
    norms = [f"normalization.{each}" for each in ("moments", "normalize", "backward", "channel_sums")]
    for kernel in ("softmax.forward", "softmax.backward", *norms):
        yield from ((kernel, "float32", length, "int32") for length in (1, 4))
        yield from ((kernel, name, 1, "int64") for name in FLOATS)
    for name in FLOATS:
        yield from (("pooling.over_windows", op, name) for op in ("argmax", "mean"))
        yield from (("pooling.over_image", op, name) for op in ("take", "mean"))
        yield from (("pooling.take", name), ("labels.move", name))


def _attention_kernels() -> Iterator[Kernel]:
    for name in FLOATS:
        for direction, slab_tiles in itertools.product(("forward", "backward"), attention.SLAB_TILES):
            yield f"attention.{direction}", name, slab_tiles
        yield from ((f"attention_shares.{each}", name) for each in ("join_results", "join_gradients"))
        yield from (("attention_survey.survey", name), ("attention_dropout.factors", name))


def _half_reductions() -> Iterator[Kernel]:
    """In one launch, and the first and the second of two."""
    totals = {"sum": "float64", "prod": "float64", "length": "float64", "amax": "float32", "amin": "float32"}
    for name, (op, total) in itertools.product(HALVES, totals.items()):
        yield from (("reduce.tree", op, *types) for types in ((name, name), (name,), (total, name)))


def kernels() -> list[Kernel]:
    found: list[Kernel] = [("generate.iota",), ("generate.random", "integers", "int64"), ("rows.check_range",)]
    found += [("generate.random", kind, name) for kind in ("uniform", "normal") for name in FLOATS]
    found += [("copy.copy_pieces", unit, index) for unit in SIZES for index in INDICES]
    found += [("pad.pad", size, index) for size in SIZES for index in INDICES]
    found += [("pad.unpad", name, index) for name in FLOATS for index in INDICES]
    found += [("reduce.tree", op, name) for name in NUMBERS for op in ("sum", "prod", "amax", "amin")]
    found += [("reduce.tree", "length", name) for name in FLOATS]
    found += [("reduce.tree", "mean", "float64")]
    found += _half_reductions()
    ordered = [each.name for each in dtypes.ALL if each.is_integer] + list(FLOATS)
    found += [(kernel, name) for kernel in ("searching.search", "running.arg_extreme") for name in ordered]
    found += [("running.log_sum_exp", name) for name in FLOATS + COMPLEX]
    found += [("rows.gather", size) for size in SIZES]
    found += [(f"rows.{kernel}", name) for kernel in ("scatter", "arg_extreme", "argsort") for name in NUMBERS]
    found += [("rows.scan", op, name) for name in NUMBERS for op in ("sum", "prod")]
    found += [("rows.scan", "recurrence", name) for name in FLOATS + COMPLEX]
    found += [(*kernel, name) for kernel in (("rows.scatter",), ("rows.scan", "prod")) for name in COMPLEX]
    found += dict.fromkeys(_convolutions())
    found += [("matmul.tiled", name) for name in COMPUTED]
    found += update_kernels()
    found += _network_kernels()
    found += _attention_kernels()
    return found + list(dict.fromkeys(_pointwise()))


def with_samples() -> list[Kernel]:
    """`kernels`, and samples of those that are too many to list."""
    return kernels() + kernels_with_numbers() + users_kernels() + composite_kernels() + fused_kernels()

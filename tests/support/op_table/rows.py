"""What a row holds, and the cases that are drawn from it."""

import functools
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

import numtensor
from tests.support.op_table.comparing import as_list
from tests.support.op_table.operands import ALL, COMPLEX, Dtype, Operand

UNLIKE_THEIR_IN_PLACE_FORMS = ("normal", "bernoulli", "detach", "polygamma")
# Without --all-ops, most tests take these rows and one in `ONE_ROW_IN` of the others. It is the same sample for all
# tests, since the first to use a kernel pays for compiling it.
ALWAYS_IN_SAMPLE = {
    "pad", "cat", "sum", "add", "mul", "where", "matmul", "conv2d", "__getitem__", "__setitem__", "view", "gather",
    "softmax", "layer_norm", "cross_entropy", "rfft", "eigh", "view_as_real", "randn",
}  # fmt: skip
ONE_ROW_IN = 8


def _substitute(value, leaf):
    if type(value) in (list, tuple):
        return type(value)(_substitute(each, leaf) for each in value)
    if type(value) is dict:
        return {name: _substitute(each, leaf) for name, each in value.items()}
    return leaf(value)


@dataclass(frozen=True)
class Sample:
    args: tuple
    kwargs: dict
    dtypes: Sequence[str] = ALL
    error: type | None = None
    difference: str | None = None
    is_real_only: bool = False

    def only(self, dtypes):
        return replace(self, dtypes=dtypes)

    def real_only(self):
        """It is left out in complex dtypes, though its row `takes_complex`."""
        return replace(self, is_real_only=True)

    def unlike_pytorch(self, why):
        """PyTorch gives another answer or another error here, and numtensor differs on purpose."""
        return replace(self, difference=why)


def call(*args, **kwargs):
    return Sample(args, kwargs)


def bad(error, *args, **kwargs):
    """A call that must raise. Its tensors are float32 unless they name a dtype."""
    return Sample(args, kwargs, error=error)


@dataclass(frozen=True)
class Op:
    name: str  # its path from the package: "add", "linalg.solve", "Tensor.view"
    reference: Callable  # the same call on arrays, with the right dtypes in its results
    samples: Sequence[Sample]
    errors: Sequence[Sample] = ()
    dtypes: Sequence[str] = ALL
    takes_out: bool = True
    takes_complex: bool = False  # in each sample that takes float64; or else complex tensors must be refused
    is_rarely_complex: bool = False  # the tests that take long run its complex cases only with --all-dtypes
    is_view: bool = False
    needs_its_strides: bool = False  # it refuses other strides, or means something else for them
    is_differentiable: bool = True  # or else float results must not require a gradient
    is_factory: bool = False  # it needs `device=`
    is_slow: bool = False  # its kernels take long to compile, so even its values are tested only with --all-ops
    through: Callable | None = field(default=None, repr=False)  # (function, *args): for ops that need a set-up

    @property
    def short_name(self):
        return self.name.rpartition(".")[2]

    @property
    def is_in_sample(self):
        is_drawn = zlib.crc32(self.name.encode()) % ONE_ROW_IN == 0
        return not self.is_slow and (is_drawn or self.short_name in ALWAYS_IN_SAMPLE)

    def function(self, library=numtensor):
        found = library
        for part in self.name.split("."):
            found = getattr(found, part)
        return found if callable(found) else found.__get__  # a property

    def in_place(self):
        """The method with an underscore, if there is one."""
        return (
            None
            if self.through or self.is_factory or self.name in UNLIKE_THEIR_IN_PLACE_FORMS
            else getattr(numtensor.Tensor, f"{self.short_name}_", None)
        )

    def cases(self, dtype):
        if dtype in COMPLEX:
            return self._complex_cases(dtype) if self.takes_complex or dtype in self.dtypes else []
        return [Case(self, each, dtype) for each in self.samples if dtype in self.dtypes and dtype in each.dtypes]

    def _complex_cases(self, dtype):
        chosen = [each for each in self.samples if {dtype, "float64"} & set(each.dtypes) and not each.is_real_only]
        cases = [Case(self, each, dtype) for each in chosen]
        return [case for case in cases if all(each.can_be_complex or each.dtype for each in case.operands)]

    def some_complex_cases(self, all_dtypes):
        """For the tests that take long: by default the first case and one other."""
        cases = self.cases("complex128")
        if self.is_rarely_complex and not all_dtypes:
            return []
        if all_dtypes or len(cases) <= 2:
            return cases
        return [cases[0], cases[1 + zlib.crc32(self.name.encode()) % (len(cases) - 1)]]

    def wide_cases(self, all_dtypes):
        """In the widest real dtype that it takes, and in complex128."""
        return (self.cases("float64") or self.cases("int64")) + self.some_complex_cases(all_dtypes)

    def bad_cases(self):
        return [Case(self, each, "float32") for each in self.errors]

    def __str__(self):
        return self.name


class Case:
    """One sample in one dtype. Call it with a tensor for each of its `operands`."""

    def __init__(self, op, sample, dtype):
        self.op, self.sample, self.dtype, self.operands = op, sample, dtype, []
        _substitute((sample.args, sample.kwargs), lambda x: isinstance(x, Operand) and self.operands.append(x))

    @functools.cached_property
    def is_smooth(self):
        """Whether it has derivatives at its values."""
        is_finite = all(np.isfinite(each).all() for each in as_list(self.expected()))
        return is_finite and all(each.is_smooth for each in self.operands)

    def __repr__(self):
        words = [*map(repr, self.sample.args), *(f"{name}={value!r}" for name, value in self.sample.kwargs.items())]
        return f"{self.op}({', '.join(words)}) in {self.dtype}"

    def arrays(self, seed=0):
        """Values for the operands, which depend on nothing but the case and the seed."""
        rng = np.random.default_rng([seed, zlib.crc32(repr(self.operands).encode())])
        dtypes = [each.dtype or self.dtype for each in self.operands]
        return [np.asarray(each.draw(rng, dtype)).astype(dtype) for each, dtype in zip(self.operands, dtypes)]

    def tensors(self, seed=0, device="cpu", library=numtensor):
        return [library.tensor(array, device=device) for array in self.arrays(seed)]

    def arguments(self, values, library=numtensor):
        """(args, kwargs) with `values` in place of the operands."""
        remaining = iter(values)

        def leaf(value):
            if isinstance(value, Dtype):
                return getattr(library, value.name or self.dtype)
            return next(remaining) if isinstance(value, Operand) else value

        return _substitute((self.sample.args, self.sample.kwargs), leaf)

    def __call__(self, *tensors, device=None, function=None, library=numtensor, **options):
        """`device` reaches the factories. `function` stands in for the op, and `options` go to it."""
        args, kwargs = self.arguments(tensors, library)
        if device and self.op.is_factory:
            kwargs["device"] = device
        function = function or self.op.function(library)
        if self.op.through:
            return self.op.through(function, *args, **kwargs, **options)
        return function(*args, **kwargs, **options)

    def expected(self, arrays=None):
        """The reference's results, for `arrays` or those of seed 0."""
        args, kwargs = self.arguments([x.copy() for x in (self.arrays() if arrays is None else arrays)], np)
        with np.errstate(all="ignore"):
            return self.op.reference(*args, **kwargs)

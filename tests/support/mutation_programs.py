"""Seeded random programs of views and in-place writes, as source that runs on NumPy and on numtensor."""

import functools
import random
from dataclasses import dataclass

import numpy as np

import numtensor as torch

BUFFER, CAPTURED = 24, (2, 3)
# How the two inputs lie in one buffer: apart, interleaved, overlapping, crossing, and the same tensor.
INPUTS = [
    lambda b: (b[:12].reshape(3, 4), b[12:].reshape(4, 3)),
    lambda b: (b[::2].reshape(3, 4), b[1::2].reshape(2, 2, 3)),
    lambda b: (b[:12].reshape(3, 4), b[8:20].reshape(4, 3)),
    lambda b: (b.reshape(4, 6)[1:], b.reshape(4, 6).T[::2]),
    lambda b: (b[3:12].reshape(3, 3),) * 2,
]


def numpy_diagonal(x, offset):
    view = x.diagonal(offset, -2, -1)
    view.flags.writeable = True
    return view


def numpy_accumulate(x, index, value):
    np.add.at(x, index, np.array(value))


def numpy_strided(x, shape, strides):
    return np.lib.stride_tricks.as_strided(x, shape, [stride * x.itemsize for stride in strides])


def places(x):
    """The bytes from the first element to each."""
    return [int(np.dot(index, x.strides)) for index in np.ndindex(x.shape)]


NAMES = {"np": np, "torch": torch, "diagonal": numpy_diagonal, "accumulate": numpy_accumulate, "strided": numpy_strided}


@dataclass
class Program:
    """`f(a, b, c)` writes to its inputs and to `c`, which stands for a captured tensor, and returns some variables."""

    seed: int
    numpy_lines: list
    lines: list
    results: list
    inputs: object
    writes_inputs_to_captured: bool  # so vmap must refuse it

    def _function(self, lines):
        names = dict(NAMES)
        exec(self.source(lines), names)
        return names["f"]

    def source(self, lines=None):
        body = [*(lines or self.lines), f"return [{', '.join(self.results)}]"]
        return "def f(a, b, c):\n" + "".join(f"    {line}\n" for line in body)

    @property
    def on_arrays(self):
        return self._function(self.numpy_lines)

    @functools.cached_property
    def on_tensors(self):
        return self._function(self.lines)


class Writer:
    """Runs each line on NumPy as it writes it, to know shapes and aliasing."""

    def __init__(self, seed, cuts):
        self.rng, self.cuts = random.Random(seed), cuts
        self.inputs = self.rng.choice(INPUTS)
        a, b = self.inputs(np.zeros(BUFFER))
        self.values = {"a": a, "b": b, "c": np.zeros(CAPTURED)}
        self.root = {"a": "input", "b": "input", "c": "c"}
        self.varying = {"input"}  # the roots that hold values computed from the inputs
        self.numpy_lines, self.lines = [], []

    def emit(self, numpy_line, line=None):
        exec(numpy_line, dict(NAMES), self.values)
        self.numpy_lines.append(numpy_line)
        self.lines.append(line or numpy_line)

    def define(self, root, numpy_text, text=None):
        name = f"v{len(self.values)}"
        self.emit(f"{name} = {numpy_text}", f"{name} = {text or numpy_text}")
        self.root[name] = root or name
        return name

    def pick(self, fits=lambda value: True):
        names = [name for name, value in self.values.items() if fits(value)]
        return self.rng.choice(names + names[-3:]) if names else None

    def basic_index(self, shape):
        parts = []
        for size in shape[: self.rng.randint(1, len(shape))] if shape else ():
            start = self.rng.randrange(size)
            stop, step = self.rng.randint(start + 1, size), self.rng.choice((1, 1, 2))
            parts.append(self.rng.choice((":", str(start), str(start - size), f"{start}:{stop}:{step}", f"{start}:")))
        return ", ".join([*parts, "..."])

    def view(self):
        x, rng = self.pick(), self.rng
        shape, root = self.values[x].shape, self.root[x]
        kind = rng.choice(("index", "index", "permute", "new", "reshape", "diagonal", "detach"))
        if kind == "permute" and len(shape) > 1:
            order = tuple(rng.sample(range(len(shape)), len(shape)))
            return self.define(root, f"{x}.transpose({order})", f"{x}.permute({order})")
        if kind == "new" and len(shape) < 3:
            return self.define(root, f"{x}[None]")
        if kind == "reshape":  # a view or a copy, as the strides decide
            count = self.values[x].size
            rows = rng.choice([n for n in range(1, count + 1) if count % n == 0])
            name = self.define(root, f"{x}.reshape({rng.choice([(rows, -1), (-1,)])})")
            if not np.shares_memory(self.values[name], self.values[x]):
                self.root[name] = name
                self.flow(name, x)
            return name
        if kind == "diagonal" and len(shape) > 1:
            offset = rng.randint(1 - shape[-2], shape[-1] - 1)
            return self.define(root, f"diagonal({x}, {offset})", f"{x}.diagonal({offset}, -2, -1)")
        if kind == "detach" and self.cuts:
            return self.define(root, f"{x}[...]", f"{x}.detach()")
        return self.define(root, f"{x}[{self.basic_index(shape)}]")

    def flow(self, target, *sources):
        if any(self.root.get(source) in self.varying for source in sources):
            self.varying.add(self.root[target])

    def retyped_view(self):
        """A view as another dtype, or with strides that no index gives."""
        x, rng = self.pick(), self.rng
        value, root = self.values[x], self.root[x]
        if rng.random() < 0.25:
            return self.strided_view(x)
        if self.cuts and rng.random() < 0.2:  # bits have no derivative
            bytes_of = f"{x}[..., None].view(torch.{rng.choice(('uint8', 'int32', 'int64'))})"
            return self.define(root, f"{x}[...]", f"{bytes_of}.view(torch.{value.dtype}).squeeze(-1)")
        if np.iscomplexobj(value):
            part = rng.choice(("real", "imag", None))
            pairs = f"{x}[..., None].view(np.float64)", f"torch.view_as_real({x})"
            return self.define(root, f"{x}.{part}") if part else self.define(root, *pairs)
        start = value.ctypes.data % 16 // 8
        length = (value.shape[-1] - start) // 2 * 2 if value.ndim else 0
        if length and value.strides[-1] == 8 and not any(place % 16 for place in places(value[..., 0])):
            pairs = f"{x}[..., {start}:{start + length}]"
            return self.define(root, f"{pairs}.view(np.complex128)", f"{pairs}.view(torch.complex128)")
        name = self.define(None, f"np.array({x} * (0.6+0.8j), order='C')", f"({x} * (0.6+0.8j)).contiguous()")
        self.flow(name, x)
        return name

    def strided_view(self, x):
        for _ in range(20):
            shape = tuple(self.rng.randint(2, 4) for _ in range(self.rng.randint(1, 2)))
            strides = tuple(self.rng.randint(1, 7) for _ in shape)
            chosen = places(numpy_strided(self.values[x], shape, strides))
            if len(set(chosen) & set(places(self.values[x]))) == len(chosen):
                return self.define(
                    self.root[x], f"strided({x}, {shape}, {strides})", f"{x}.as_strided({shape}, {strides})"
                )
        return None

    def write_bits(self):
        x = self.pick()
        self.emit(f"{x}[...] = -{x}", f"{x}[..., None].view(torch.int64).bitwise_xor_(-2**63)")

    def real(self, name):
        """A variable, or a part of it if it is complex."""
        return f"{name}.{self.rng.choice(('real', 'imag'))}" if np.iscomplexobj(self.values[name]) else name

    def operand(self, shape, like):
        """A name or an expression that broadcasts to `shape` and that `like` can hold, and the variable it reads."""
        readable = str if np.iscomplexobj(self.values[like]) else self.real

        def fits(value):
            return value.ndim <= len(shape) and all(a in (1, b) for a, b in zip(value.shape[::-1], shape[::-1]))

        if self.rng.random() < 0.15:
            return f"{self.rng.uniform(-1, 1):.2f}", None
        name = self.pick(fits) if self.rng.random() < 0.6 else None
        if name is not None:
            return readable(name), name
        name = self.pick()
        count, needed = self.values[name].size, int(np.prod(shape))
        if count >= needed:
            start = self.rng.randint(0, count - needed)
            return f"{readable(name)}.reshape(-1)[{start}:{start + needed}].reshape({shape})", name
        return f"{readable(name)}.mean()", name

    def compute(self):
        x = self.pick()
        shape = self.values[x].shape
        other, source = self.operand(shape, x)
        kind = self.rng.choice(("zeros", "clone", "sin", "product", "sum"))
        if kind == "zeros":
            return self.define(None, f"np.zeros({shape})", f"torch.zeros({shape}, dtype=torch.float64)")
        if kind == "clone":
            name = self.define(None, f"{x}.copy('K')", f"{x}.clone()")
        elif kind == "sin":
            name = self.define(None, f"np.array(np.sin({x}), order='C')", f"{x}.sin().contiguous()")
        else:
            text = f"{x} {'*' if kind == 'product' else '+'} {other}"
            name = self.define(None, f"np.array({text}, order='C')", f"({text}).contiguous()")
        self.flow(name, x, source if kind in ("product", "sum") else None)
        return name

    def write(self):
        x, rng = self.pick(), self.rng
        if self.root[x] == "c" and rng.random() < 0.6:
            x = self.pick()
        shape = self.values[x].shape
        kind = rng.choice(("add", "mul", "mul", "copy", "sin", "zero", "out", "basic", "array", "mask", "sum", "t"))
        index, source = "...", None
        if kind in ("basic", "array", "mask", "sum") and shape:
            chosen = [rng.randrange(-shape[0], shape[0]) for _ in range(rng.randint(1, 3))]
            mask = [rng.random() < 0.5 for _ in range(shape[-1])]
            index = {"basic": self.basic_index(shape), "mask": f"..., {mask}"}.get(kind, f"{chosen}, ...")
        other, read = self.operand(eval(f"{x}[{index}]", self.values.copy()).shape, x)
        if kind == "t" and len(shape) == 2 and self.root[x] not in ("input", "c"):
            lines = f"{x} = {x}.T", f"{x}.t_()"
        elif kind in ("sin", "zero", "t"):
            lines = (f"{x}[...] = 0", f"{x}.zero_()") if kind == "zero" else (f"{x}[...] = np.sin({x})", f"{x}.sin_()")
        elif kind in ("add", "mul", "out"):
            sign, source = "+" if kind == "add" else "*", read
            line = f"torch.mul({x}, {other}, out={x})" if kind == "out" else f"{x}.{kind}_({other})"
            lines = f"{x}[...] = {x} {sign} {other}", line
        elif kind == "sum" and shape:
            value, source = f"torch.as_tensor({other}, dtype={x}.dtype)", read
            lines = f"accumulate({x}, {chosen}, {other})", f"{x}.index_put_((torch.tensor({chosen}),), {value}, True)"
        else:
            source = read
            lines = (
                f"{x}[{index}] = np.array({other})",
                f"{x}.copy_({other})" if kind == "copy" else f"{x}[{index}] = {other}",
            )
        unrecorded = self.cuts and kind != "t" and rng.random() < 0.2
        self.emit(lines[0], f"with torch.no_grad(): {lines[1]}" if unrecorded else lines[1])
        self.flow(x, source)


def generate(seed, cuts=False):
    """With `cuts`, it also uses detach and no_grad, so that finite differences say nothing about its gradients.

    One program in three has complex numbers, views as other dtypes and `as_strided`. Its results are real all the same.
    """
    writer = Writer(seed, cuts)
    steps = [writer.view, writer.view, writer.compute, writer.write, writer.write, writer.write]
    if seed % 3 == 2:
        steps += [writer.retyped_view] * 4 + [writer.write] * 2 + [writer.write_bits] * cuts
    for _ in range(writer.rng.randint(3, 14)):
        writer.rng.choice(steps)()
    results = list(map(writer.real, writer.rng.sample(list(writer.values), 3)))
    return Program(seed, writer.numpy_lines, writer.lines, results, writer.inputs, "c" in writer.varying)

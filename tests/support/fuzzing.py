"""Calls every public op with spoiled arguments, while each tensor lies against a page that may not be touched.

    python -m tests.support.fuzzing --seed 1 --calls 500 [names]

It prints one line for each fault: a crash, a hang, or an exception that is no message. PYTHONMALLOC=debug adds guard
bytes to the kernels' scratch memory.
"""

import argparse
import ctypes
import dis
import faulthandler
import inspect
import math
import mmap
import os
import random
import re
import resource
import signal
import sys
import traceback
import warnings
from typing import NamedTuple

import numpy as np

import numtensor as torch
from numtensor.base.pytree import leaves, tree_map
from numtensor.kernels.cpu.runtime import memory
from tests.support.op_table import OPS, RANDOM_OPS
from tests.support.op_table.operands import X, index
from tests.support.op_table.rows import Op, call

F = torch.nn.functional
LARGEST_TENSOR, ADDRESS_SPACE, SECONDS_FOR_A_CALL = 1 << 22, 3 << 30, 20
MESSAGES = (RuntimeError, IndexError, TypeError, ValueError, BufferError)
SMALL = [0, 1, -1, 2, -2, 3, -3, 4, 5, -5, 7, 17, 64, 65, -100, 1000]
HUGE = [2**31 - 1, 2**31, -(2**31) - 1, 2**32 + 1, 2**40, 2**61, 2**62, 2**63 - 1, -(2**63)]
BEYOND_INT64 = [2**63, 2**64 + 1, -(2**64), 10**30, 10**400]
ODD_FLOATS = [0.0, -0.5, 0.5, 2.0, 1e-320, 1e30, -1e30, 1e308, math.inf, -math.inf, math.nan]
STRANGERS = [None, True, "a", "", b"a", 1j, (), [], [[1]], (None,), {}, ..., slice(1), torch.float64, np.int8(-1)]
WORDS = "same valid reflect replicate circular none sum mean linear bilinear bicubic trilinear area nearest-exact amax"
mprotect = ctypes.CDLL(None).mprotect
mprotect.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int


class Fenced:
    """A storage between two forbidden pages, which touches the first or the second."""

    level, sharing, version, at_the_end = None, None, 0, True

    def __init__(self, nbytes):
        if nbytes > LARGEST_TENSOR:
            raise torch.OutOfMemoryError(f"cannot allocate {nbytes} bytes")
        page = mmap.PAGESIZE
        room = -(-nbytes // page) * page
        self.pages = mmap.mmap(-1, room + 2 * page, mmap.MAP_PRIVATE)
        start = ctypes.addressof(ctypes.c_char.from_buffer(self.pages))
        assert mprotect(start, page, 0) == mprotect(start + page + room, page, 0) == 0
        self.address = start + page + (room - nbytes) * Fenced.at_the_end


def fence_all_tensors():
    memory.take = memory.allocate = Fenced


def functional_samples(name):
    """Good arguments for a function of `nn.functional`."""
    rank = int(name[-2]) if name[-2:] in ("1d", "2d", "3d") else 2
    image, rows, shares = X(2, 4, *[6, 4, 5][:rank]), X(3, 4), X(3, 4, low=0.1, high=0.9)
    by_part_of_name = {
        "conv": [call(image, X(4, 4, *[2] * rank), X(4), 2, 1), call(image, X(4, 2, *[3] * rank), groups=2)],
        "pool": [call(image, 2), call(image, (3,) * rank)],
        "binary_cross": [call(shares, shares, X(4))],
        "cross_entropy": [call(rows, index(3, size=4), X(4)), call(rows, shares)],
        "nll_loss": [call(rows, index(3, size=4), X(4)), call(X(2, 3, 4), index(2, 4, size=3))],
        "batch_norm": [call(image, X(4), X(4, low=1), X(4), X(4), training) for training in (False, True)],
        "group_norm": [call(image, 2, X(4), X(4))],
        "instance_norm": [call(image, X(4), X(4, low=1), X(4), X(4))],
        "_norm": [call(image, (6, 4), X(6, 4))],
        "bilinear": [call(rows, X(3, 2), X(5, 4, 2), X(5))],
        "linear": [call(rows, X(5, 4), X(5))],
        "embedding": [call(index(2, 3, size=3), rows)],
        "unfold": [call(image, (2, 3))],
        "fold": [call(X(2, 8, 6), (3, 4), 2)],
        "interpolate": [call(image, (3, 7), mode="bilinear"), call(image, scale_factor=1.5), call(X(1, 2, 3), 5)],
        "one_hot": [call(index(3, size=4), 4), call(index(3, size=4))],
        "pad": [call(image, (1, 2, 3, 0), mode) for mode in ("constant", "reflect", "replicate", "circular")],
        "shuffle": [call(image, 2)],
        "prelu": [call(image, X(4))],
        "attention": [call(X(2, 2, 3, 4), X(2, 2, 5, 4), X(2, 2, 5, 3), X(3, 5))],
        "threshold": [call(rows, 0.5, 2.0)],
    }
    return next((samples for part, samples in by_part_of_name.items() if part in name), None)


class Target(NamedTuple):
    name: str
    function: object
    cases: list


def parameters(function):
    try:
        return [each for each in inspect.signature(function).parameters.values() if "VAR" not in each.kind.name]
    except (TypeError, ValueError):
        return []


def targets():
    """The rows of the op table with their in-place forms, and then every public function that those leave out."""
    found = {}
    for op in OPS + RANDOM_OPS:
        cases = (op.cases("float32") or op.cases("int64")) + op.bad_cases()
        forms = {op.name: op.function(), f"Tensor.{op.short_name}_": op.in_place()}
        found |= {name: Target(name, function, cases) for name, function in forms.items() if function}
    known = [target.function for target in found.values()]
    for prefix, space in {"": torch, "linalg.": torch.linalg, "nn.functional.": F, "Tensor.": torch.Tensor}.items():
        for name in getattr(space, "__all__", None) or [name for name in dir(space) if name[0] != "_"]:
            function = getattr(space, name, None)
            if not inspect.isfunction(function) or function in known or is_no_op(name):
                continue
            needed = [each for each in parameters(function) if each.default is each.empty]
            guess = [X(3, 4) if "Tensor" in str(each.annotation) or each.name == "self" else 1 for each in needed]
            samples = (space is F and functional_samples(name)) or [call(*guess), call(*guess, 1)]
            found[prefix + name] = Target(prefix + name, function, Op(name, None, samples).cases("float32"))
            known.append(function)
    return list(found.values())


def is_no_op(name):
    """These change the process or its files, or take functions."""
    return name.startswith(("set_", "use_")) or name in ("save", "load", "seed", "cuda", "elementwise", "custom_op")


def wild_int(rng):
    return rng.choice(rng.choices([SMALL, HUGE, BEYOND_INT64], [12, 4, 1])[0])


def wild(rng):
    kind = rng.randrange(8)
    if kind < 3:
        return wild_int(rng)
    if kind == 3:
        return tuple(wild_int(rng) for _ in range(rng.randint(1, 4)))
    return rng.choice(
        [ODD_FLOATS, STRANGERS, [True, False, *WORDS.split()], [torch.ones(2), torch.tensor(3)]][kind - 4]
    )


def spoiled_tensor(rng, x):
    shape, kind = list(x.shape), rng.randrange(10)
    if kind < 3 and x.dtype is torch.int64 and x.numel():
        x = x.clone(memory_format=torch.contiguous_format)
        x.view(-1)[rng.randrange(x.numel())] = rng.choice(rng.choice([SMALL, HUGE]))
        return x
    if kind == 3:
        return x.to(rng.choice([torch.float32, torch.int64, torch.bool]))
    if kind == 4 and shape:  # the same values with gaps, or in another order
        return rng.choice([torch.stack([x, x], -1)[..., 1], x.movedim(0, -1).contiguous().movedim(-1, 0)])
    if kind == 5 and x.is_floating_point():
        return torch.full_like(x, rng.choice([math.nan, math.inf, -1e30, 0.0]))
    place = rng.randint(0, len(shape))
    shape[place : place + rng.randint(0, 1)] = rng.choice([[], [0], [1], [2], [3], [5], [17], [67], [1] * 60])
    values = torch.tensor(np.resize(x.numpy(), math.prod(shape)))
    if kind == 6 and values.numel():
        return values[0].expand(shape[:64])
    return values.view(shape[:64]) if len(shape) <= 64 else values


def spoiled(rng, value):
    if rng.random() < 0.12:
        return wild(rng)
    if isinstance(value, torch.Tensor):
        return spoiled_tensor(rng, value) if value.numel() < 1000 and value.ndim < 20 else value
    if type(value) in (tuple, list) and value:
        items, place = list(value), rng.randrange(len(value))
        items[place : place + 1] = rng.choices([[spoiled(rng, items[place])], [], [items[place]] * 2], [6, 1, 1])[0]
        return type(value)(items)
    if type(value) is slice:
        return slice(*(rng.choice([None, wild_int(rng)]) for _ in range(3)))
    if type(value) is str and value not in WORDS:
        place = rng.randint(0, len(value))
        return value[:place] + rng.choice(["", *"ij,.->"]) + value[place + rng.randint(0, 1) :]
    return wild_int(rng) if type(value) is int else rng.choice(ODD_FLOATS) if type(value) is float else wild(rng)


def spoiled_call(rng, target):
    case = rng.choice(target.cases)
    args, kwargs = case.arguments(case.tensors())
    args, is_method = list(args), target.name.startswith("Tensor.")
    optional = [each for each in parameters(target.function)[len(args) :] if each.name != "device"]
    for _ in range(rng.choice([1, 1, 1, 2, 3])):
        places = [(args, place) for place in range(len(args))] + [(kwargs, name) for name in kwargs]
        if optional and rng.random() < 0.3:
            chosen = rng.choice(optional)
            kwargs[chosen.name] = spoiled(rng, chosen.default)
        elif places:
            holder, key = rng.choice(places)
            value = spoiled(rng, holder[key])
            if isinstance(value, torch.Tensor) or not (is_method and key == 0):
                holder[key] = value
    return args, kwargs


def describe(value):
    if not isinstance(value, torch.Tensor):
        return "10**400" if type(value) is int and value > 10**99 else value
    return f"{value._layout}" + (str(value.tolist()) if value.dtype is torch.int64 and value.numel() < 9 else "")


def exercise(function, args, kwargs, how):
    """The call, a read of all that it returns, and perhaps its backward pass."""
    floats = [x for x in leaves((args, kwargs)) if isinstance(x, torch.Tensor) and x.is_floating_point()]
    if how == "backward":
        for x in floats:
            x.requires_grad_()
    if how == "vmap" and args and isinstance(args[0], torch.Tensor) and args[0].ndim < 60:
        results = torch.vmap(lambda x: function(x, *args[1:], **kwargs), randomness="different")(
            torch.stack([args[0]] * 2)
        )
    else:
        results = function(*args, **kwargs)
    for y in leaves(tuple(results) if isinstance(results, tuple) else results)[:50]:
        if isinstance(y, torch.Tensor) and math.prod(filter(None, y.shape)) <= LARGEST_TENSOR:
            y.detach().clone()
            if y.requires_grad:
                y.backward(torch.ones_like(y), retain_graph=True)


def is_a_message(error, arguments):
    """Whether the library raised it on purpose. Python's own words will do for a wrong type or an endless int."""
    if isinstance(error, OverflowError) and re.search("int.* too (big|large)", str(error), re.IGNORECASE):
        return any(type(each) is int and each in BEYOND_INT64 for each in leaves(arguments))
    last = error.__traceback__
    while last.tb_next:
        last = last.tb_next
    module = last.tb_frame.f_globals["__name__"]
    if not isinstance(error, MESSAGES) or isinstance(error, RecursionError) or module.startswith(("numba", "llvm")):
        return False
    is_raised = dis.opname[last.tb_frame.f_code.co_code[last.tb_lasti]] == "RAISE_VARARGS"
    return (is_raised and module.startswith("numtensor")) or isinstance(error, (TypeError, torch.OutOfMemoryError))


def fuzz(target, seed, calls, announce):
    """The faults of one op, one for each line that raised."""
    faults = {}
    for number in range(calls):
        rng = random.Random(f"{seed} {target.name} {number}")
        Fenced.at_the_end = rng.random() < 0.6
        args, kwargs = spoiled_call(rng, target)
        how = rng.choice(["plain", "backward", "backward", "vmap"])
        text = f"{target.name} {how} {tree_map(describe, (args, kwargs))}"
        announce(text)
        signal.setitimer(signal.ITIMER_PROF, SECONDS_FOR_A_CALL)
        try:
            exercise(target.function, args, kwargs, how)
        except Exception as error:
            if not is_a_message(error, (args, kwargs)):
                ours = [each for each in traceback.extract_tb(error.__traceback__) if "numtensor" in each.filename]
                place = f"{os.path.basename(ours[-1].filename)}:{ours[-1].lineno}" if ours else ""
                faults.setdefault(place, f"{place} {repr(error)[:120]} from {text}")
    return faults.values()


def fuzz_in_children(chosen, seed, calls):
    """A child works through the ops. When it dies, the next one starts at the op after."""
    shared, start = mmap.mmap(-1, 1024), 0
    while start < len(chosen):
        if not (child := os.fork()):
            for place in range(start, len(chosen)):

                def announce(text, place=place):
                    shared[:] = f"{place} {text}".encode()[:1024].ljust(1024)

                announce(f"{chosen[place].name}, before its first call")
                for fault in fuzz(chosen[place], seed, calls, announce):
                    print(fault, flush=True)
            os._exit(0)
        if not (status := os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])):
            return
        if status > 0:
            sys.exit(status)
        place, text = shared[:].decode(errors="replace").strip().split(" ", 1)
        print("hang" if status == -signal.SIGPROF else signal.Signals(-status).name, "from", text, flush=True)
        start = int(place) + 1


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="parts of the names of ops; all by default")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--calls", type=int, default=200, help="for each op")
    options = parser.parse_args()
    chosen = [each for each in targets() if any(name in each.name for name in options.names or [""])]
    warnings.simplefilter("ignore")
    faulthandler.enable()
    faulthandler.register(signal.SIGPROF, chain=True)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    resource.setrlimit(resource.RLIMIT_AS, (ADDRESS_SPACE, ADDRESS_SPACE))
    fence_all_tensors()
    fuzz_in_children(chosen, options.seed, options.calls)
    print(f"called {len(chosen)} ops {options.calls} times each")


if __name__ == "__main__":
    main()

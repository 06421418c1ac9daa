"""Short seeded runs of the fuzzers. `python -m tests.support.fuzzing` makes longer ones."""

import sys

import numpy as np
import pytest

import numtensor as torch
from tests.support.processes import python

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the fences and caps are Linux's")
PARTS = 4  # so that no process runs for minutes


def fuzz(prelude, *arguments):
    code = f"""
from tests.support import fuzzing
from tests.support.fuzzing import *
{prelude}
sys.argv[1:] = {arguments}
main()
"""
    return python(code, PYTHONMALLOC="debug", OPENBLAS_NUM_THREADS="1").splitlines()


@pytest.mark.parametrize("part", range(PARTS))
def test_no_op_leaves_its_buffers_or_fails_without_a_message(part, slow):
    """By default it takes every third op of a part, and fewer calls."""
    step, calls = (PARTS, "150") if slow else (3 * PARTS, "12")
    *faults, summary = fuzz(f"fuzzing.targets = lambda: targets()[{part}::{step}]", "--calls", calls)
    assert not faults
    assert int(summary.split()[1]) > 600 // step


@pytest.mark.parametrize("kind", [np.int64, torch.tensor])
@pytest.mark.parametrize(
    "call",
    [
        lambda n: torch.bincount(torch.tensor([0]), minlength=n),
        lambda n: torch.ones(2).repeat_interleave(torch.tensor([1, 1]), output_size=n),
        lambda n: torch.multinomial(torch.tensor([0.0, 1.0]), n, True),
        lambda n: torch.nn.functional.group_norm(torch.arange(8.0).view(1, 2, 4), n),
        lambda n: torch.nn.functional.max_pool1d(torch.arange(8.0).view(1, 8), 3, n),
    ],
)
def test_what_it_has_found_an_int_of_another_type(call, kind):
    assert call(kind(2)).equal(call(2))


def test_the_fuzzer_finds_planted_faults():
    prelude = """
def shifted(by):
    def read(x):
        x = torch.ones(4)
        x._address += by
        return x + 1
    return read
planted = {"after": shifted(4), "before": shifted(-4), "careless": lambda x: [][0]}
fuzzing.targets = lambda: [Target(*each, Op("", None, [call(X(2))]).cases("float32")) for each in planted.items()]
"""
    after, before, careless, *_ = fuzz(prelude, "--calls", "20")
    assert after.startswith("SIGSEGV from after") and before.startswith("SIGSEGV from before")
    assert "IndexError" in careless


def test_load_under_a_cap_on_memory_and_time():
    """Numbers in the files become huge. `test_loading_bad_files.py` changes single bytes."""
    code = """
import io, random, re, resource, signal, struct
from tests.support.fuzzing import HUGE, SMALL, fence_all_tensors, leaves, torch
from numtensor.serialization import CheckpointError
from tests.support.checkpoints.in_memory import load
from tests.support.checkpoints.pickles import Code, code
from tests.support.checkpoints.zip_format import RICH, zipped
file, grid = io.BytesIO(), torch.arange(6.0).view(2, 3)
file.name = "run.safetensors"
torch.save({"a": [grid.T, grid[1], grid], "b": grid[:, :1].expand(2, 5)}, file)
length = struct.unpack("<Q", file.getvalue()[:8])[0]
header, body = file.getvalue()[8 : 8 + length], file.getvalue()[8 + length :]
def swapped(content, pattern, new):
    found = rng.choice(list(re.finditer(pattern, content, re.DOTALL)))
    return content[: found.start()] + new + content[found.end() :]
def in_json(number):
    text = swapped(header, rb"\\d+", b"%d" % number)
    return struct.pack("<Q", len(text)) + text + body
def in_pickle(number):
    return zipped(Code(swapped(code(RICH), rb"I-?\\d+\\n|K.|J....|\\x8a\\x01.", code(number))))
def in_zip(number):
    content, field = zipped(RICH), (number % 2**64).to_bytes(8, "little")[: rng.choice([2, 4, 8])]
    place = rng.choice([found.start() for found in re.finditer(b"PK", content)]) + rng.randrange(4, 44, 2)
    return content[:place] + field + content[place + len(field) :]
rng, outcomes = random.Random(0), set()
load(file.getvalue())["a"][0].clone(), load(zipped(RICH))
used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used + (1 << 30),) * 2)
fence_all_tensors()
for damage in [in_json, in_pickle, in_zip] * 700:
    content = damage(rng.choice(SMALL + HUGE + [2**28, 2**64]))
    signal.setitimer(signal.ITIMER_PROF, 20)
    try:
        found = load(content)
    except CheckpointError as error:
        assert not isinstance(error.__cause__ or error.__context__, MemoryError), content
        outcomes.add((damage, "refused"))
        continue
    outcomes.add((damage, "loaded"))
    for x in leaves(found):
        if isinstance(x, torch.Tensor) and x.numel():
            x.detach()[(-1,) * x.ndim].item()
print(len(outcomes))
"""
    assert python(code, OPENBLAS_NUM_THREADS="1") == "6"


def test_what_it_has_found_an_endless_triangle_and_a_tuple_for_a_label():
    with pytest.raises(torch.OutOfMemoryError, match="more than any tensor"):
        torch.triu_indices(17, 2**61)
    with pytest.raises(TypeError, match="ignore_index"):
        torch.nn.functional.cross_entropy(torch.ones(1, 3), torch.tensor([0]), ignore_index=(None,))

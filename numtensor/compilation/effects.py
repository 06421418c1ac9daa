"""What a traced call does besides computing new tensors, with one class for each kind.

Each class notes what a replay must repeat, and states when it can. Where it cannot, the class calls `refuse`, and the
call is not replayed. "From outside" means that a tensor was there before the call, and so is an input of the replay.
"""

from __future__ import annotations

from collections.abc import Callable, Collection
from typing import NamedTuple

from numtensor.autograd.anomaly import users_line
from numtensor.base import dtypes
from numtensor.base.layout import contiguous
from numtensor.compilation.reads import arrays
from numtensor.compilation.reads.snapshot import GeneratorOnEntry, Snapshot
from numtensor.compilation.settings import Setting
from numtensor.core.state import switched
from numtensor.core.tape import Node
from numtensor.core.tensor import Tensor
from numtensor.interop.exchange import Array, peek
from numtensor.operations.random import Generator, default_generator
from numtensor.primitives.copies import full
from numtensor.primitives.random import Stream
from numtensor.transforms.steps import TracedTensor

Refuse = Callable[[str], None]  # with the reason, which completes "it runs eagerly, because ..."
TensorSet = dict[Tensor, None]  # in the order of their first mention


class InputWrites:
    """Writes to tensors from outside: to their memory, as by `p.add_(1)`, or to the handle, as by `p.data = q`.

    A replay writes the same memory and repoints the same handles, but records nothing while it does. So **a write must
    leave the history of an input as it was**: `buffer.copy_(w * 2)` is refused if `w` needs a gradient. And **no write
    may reach a NumPy array that the call reads**, since those values are constants of the trace.
    """

    def __init__(self, snapshot: Snapshot, refuse: Refuse) -> None:
        self._snapshot = snapshot
        self._refuse = refuse
        self.storages: set[int] = set()  # by id
        self.repointed: TensorSet = {}

    def wrote(self, target: Tensor) -> None:
        if id(target._storage) in self._snapshot.storages:
            self.storages.add(id(target._storage))

    def among(self, inputs: Collection[Tensor]) -> list[Tensor]:
        """Those whose storage was written, through them or through another tensor."""
        return [tensor for tensor in inputs if id(tensor._storage) in self.storages]

    def check(self, inputs: Collection[Tensor]) -> None:
        written = self.among(inputs)
        for array in self._snapshot.arrays.read.values():
            if arrays.overlap([array.value], written):
                self._refuse(f"it reads the array {array.name}, and writes to a tensor that shares its memory")
        for tensor in inputs:
            node = tensor._node
            if node is not self._snapshot.tensors[id(tensor)].node and node is not None and node.plan:
                self._refuse(f"it gives {self._snapshot.seen[id(tensor)].name} a history by writing to it")


class GradEffects:
    """What the call does to the `.grad` and `requires_grad` of tensors from outside, and its backward passes.

    A replay sets only the final values, once its kernels have run. **A `.grad` is an input only if it is read before it
    is set.** So after `zero_grad()`, what `backward()` finds there is the call's own doing, and the guard need not ask
    whether it was None on entry. **A backward pass must stay among the nodes that the call made**: it is replayed as
    plain kernels, while the graph behind an input differs from call to call.
    """

    def __init__(self, start: int, refuse: Refuse) -> None:
        self._start = start
        self._refuse = refuse
        self.grads_read: TensorSet = {}
        self.grads_set: TensorSet = {}
        self.leaves_set: TensorSet = {}
        self.ran_backward = False

    def read_grad(self, owner: Tensor) -> None:
        if owner not in self.grads_set:
            self.grads_read[owner] = None

    def differentiated(self, node: Node) -> None:
        self.ran_backward = True
        if node.time < self._start:
            self._refuse(f"a backward pass goes on into a graph from outside, at{users_line()}")


class RandomDraw(NamedTuple):
    stream: Stream
    offset: int  # from the stream's position on entry


class RandomDraws:
    """The call's random numbers.

    A number depends only on its stream's seed and its position. So a replay moves each stream on by as much as the call
    did, and gives each kernel its offset from where the stream stood. That yields the numbers of eager code, provided
    that **each generator was there on entry, and the call does not seed it**.

    After a branch or a loop that draws, the offsets depend on values. In such a call each kernel instead *draws in
    turn*: it moves the stream on when it runs. That needs **each draw to start where the last one ended**.
    """

    def __init__(self, snapshot: Snapshot, refuse: Refuse) -> None:
        self._snapshot = snapshot
        self._refuse = refuse
        self._defaults = {each: GeneratorOnEntry.of(each) for each in (default_generator, default_generator._gpu)}
        self.by_step: dict[int, RandomDraw] = {}
        self.are_in_turn = False
        self._ends: dict[Stream, int] = {}  # of the last draw
        self._has_jumped = False

    def _generators(self) -> dict[Generator, GeneratorOnEntry]:
        return self._snapshot.generators | self._defaults

    def _starts(self) -> dict[Stream, int]:
        return {generator._stream: on_entry.position for generator, on_entry in self._generators().items()}

    def drew(self, step: int, stream: Stream, count: int) -> None:
        starts = self._starts()
        if stream not in starts:
            self._refuse(f"it draws from a Generator that it makes itself, or that it hides, at{users_line()}")
        self.by_step[step] = RandomDraw(stream, stream.position - count - starts.get(stream, 0))
        self._has_jumped |= stream.position - count != self._ends.get(stream, starts.get(stream))
        self._ends[stream] = stream.position

    def sought(self, stream: Stream) -> None:
        """A branch or a loop has moved it on."""
        self.are_in_turn = True
        self._ends[stream] = stream.position

    def advances(self) -> dict[Stream, int]:
        """How far the call has moved each stream that it drew from. Draws in turn see to that themselves."""
        if self.are_in_turn:
            return dict.fromkeys(self._ends, 0)
        starts = self._starts()
        return {draw.stream: draw.stream.position - starts.get(draw.stream, 0) for draw in self.by_step.values()}

    def check(self) -> None:
        if any(generator._seedings != on_entry.seedings for generator, on_entry in self._generators().items()):
            self._refuse("it seeds a generator")
        if self.are_in_turn and (self._has_jumped or any(stream.position != end for stream, end in self._ends.items())):
            self._refuse("it rewinds a generator, and draws random numbers in cond, while_loop or scan")


class ValueReads:
    """Values that go from a tensor into Python, as by `item()`, `numpy()` or an `if`.

    What Python does with them is not in the trace. So **only a constant may be read**, which is a tensor that depends
    on no input, like `arange(3).sum()`. And **it must keep its values**, since an array from `numpy()` shares them.
    """

    def __init__(self, refuse: Refuse) -> None:
        self._refuse = refuse
        self._read: list[tuple[Tensor, bytes]] = []

    def read(self, tensor: Tensor, values: Array, is_constant: bool) -> None:
        if is_constant:
            self._read.append((tensor, values.tobytes()))
        else:
            self._refuse(
                f"Python reads the value of a tensor (an `if`, item(), numpy() or a mask) at{users_line()}\n"
                "To branch or loop on a tensor, use numtensor.cond, numtensor.while_loop or numtensor.where."
            )

    def check(self) -> None:
        if any(peek(tensor)[0].tobytes() != then for tensor, then in self._read):
            self._refuse("it changes a tensor whose values Python has read")


class KernelErrors:
    """Errors that depend on a tensor's values, such as that of `cholesky` or of an index out of bounds.

    A replay has no `except` clauses. If the function may catch such an error, a replay that meets it is dropped, and
    the function starts again eagerly. So **no input may be written before an op whose error may be caught**.
    And **the traced call itself must meet no error**, or the trace would be that of the handler.

    The writes inside a loop, a branch or a transform reach an input only when that ends, whereas eager code leaves
    those from before an error. So if an op there may raise, the function starts again too. **A replay that may start
    again first copies the inputs that it writes before an op that may raise**, and restores them after an error.
    """

    def __init__(self, writes: InputWrites, refuse: Refuse) -> None:
        self._writes = writes
        self._refuse = refuse
        self._first_failure: str | None = None  # the user's line
        self.may_be_caught = False
        self.outcomes: list[int] = []  # see `autograd/outcomes.py`
        self._may_raise_inside_level = False
        self._written_before: set[int] = set()  # the ids of the storages, at the last op that may raise

    def may_raise(self, is_inside_level: bool) -> None:
        """An op that may raise has run."""
        self._may_raise_inside_level |= is_inside_level
        if len(self._written_before) < len(self._writes.storages):
            self._written_before = set(self._writes.storages)

    def wrote_back(self) -> None:
        """To an input, when a level ended."""
        self.may_be_caught |= self._may_raise_inside_level

    def must_undo(self, storage: object) -> bool:
        return self.may_be_caught and id(storage) in self._written_before

    def ran_under_handler(self) -> None:
        """An op that may raise."""
        self.may_be_caught = True
        if self._writes.storages:
            self._refuse(f"it may catch an error that depends on values, after a write, at{users_line()}")

    def assumed(self) -> None:
        """An op that checks values on which the trace relies. Its error, too, makes the function start again."""
        self.may_be_caught = True
        if self._writes.storages:
            culprit = "a large determinant's higher derivative or a sparse pattern"
            self._refuse(f"{culprit} relies on a tensor's values, after a write to an input, at{users_line()}")

    def assumed_gradients(self, outcome: int) -> None:
        """An op that checks which gradients are None. After its error another variant starts, or a new trace."""
        self.may_be_caught = True
        self.outcomes.append(outcome)

    def failed(self) -> None:
        self._first_failure = self._first_failure or users_line()

    def check(self) -> None:
        """The call has returned, so it has caught any error that it met."""
        if self._first_failure is not None:
            self._refuse(f"it catches an error that depends on a tensor's values, from{self._first_failure}")


class SettingReads:
    """The numbers that numtensor's own code has asked stand-ins for. `compilation/settings.py` has the invariant."""

    def __init__(self, snapshot: Snapshot, changed_before: Collection[str]) -> None:
        self._snapshot = snapshot
        self._changed_before = changed_before  # the keys of those that have caused a new trace
        self.inputs: dict[TracedTensor, Setting] = {}
        self.constants: list[Setting] = []

    def as_input(self, setting: Setting, device: str) -> Tensor | None:
        if not self._can_be_input(setting):
            return None
        if not (setting.changes_often or setting.key in self._changed_before):
            self.constants.append(setting)
            return None
        with switched(level=None, observers=()):
            return full(contiguous((), dtypes.float64, device), setting.value)

    def _can_be_input(self, setting: Setting) -> bool:
        table, key = setting.table, setting.key
        if id(table) not in self._snapshot.seen or self._snapshot.may_have_read_item(table, key):
            return False
        # The guard of an input skips the whole entry, and so would not find a tensor that stands beside the number.
        return setting.place is None or not any(isinstance(each, Tensor) for each in table[key])

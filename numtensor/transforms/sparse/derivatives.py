"""`sparse_jacobian` and `sparse_hessian`."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from numtensor.base import pytree
from numtensor.core.mask_traits import DependenceKind
from numtensor.core.state import state
from numtensor.core.tensor import Tensor
from numtensor.primitives.copies import full
from numtensor.transforms.jacobians import arranged, require_real_side
from numtensor.transforms.reverse import Argnums, Tape, select, unrecorded
from numtensor.transforms.running import named_after, unwrap_results
from numtensor.transforms.sparse.facts import Facts
from numtensor.transforms.sparse.passes import Schedule
from numtensor.transforms.sparse.recording import Recording, nodes_between
from numtensor.transforms.write_back import WriteBack

MOST_PATTERNS = 32  # that one function keeps; the one that has gone unused for longest makes room


class _Detected(NamedTuple):
    is_symmetric: bool
    facts: Facts
    schedule: Schedule


class Patterns:
    """Those that one function has had.

    The guard of a compiled caller does not look into slots, so a new pattern is no reason for it to trace again.
    """

    __slots__ = ("_chunk_size", "_detected")

    def __init__(self, op: str, chunk_size: int | None) -> None:
        if chunk_size is not None and (type(chunk_size) is not int or chunk_size < 1):
            raise ValueError(f"{op}: chunk_size must be None or a positive int, not {chunk_size!r}")
        self._chunk_size = chunk_size
        self._detected: list[_Detected] = []  # the last one used comes first

    def schedule_for(self, recording: Recording, is_symmetric: bool) -> Schedule:
        for found in self._detected:
            is_alike = found.is_symmetric == is_symmetric and found.schedule.structure == recording.structure
            if is_alike and found.facts.hold_in(recording):
                break
        else:
            found = _detected(recording, is_symmetric, self._chunk_size)
        if not self._detected or found is not self._detected[0]:
            self._detected = [found, *(each for each in self._detected if each is not found)][:MOST_PATTERNS]
        found.facts.check_in_replays(recording)
        return found.schedule


def _detected(recording: Recording, is_symmetric: bool, chunk_size: int | None) -> _Detected:
    """To observers it is a kernel, which lasts until the next op. So `compile` does not follow the code of SciPy."""
    require_real_side(recording.level.name, "inputs", recording.structure.inputs)
    require_real_side(recording.level.name, "results", recording.structure.outputs)
    for observer in state.observers:
        observer.starts()
    try:
        from numtensor.transforms.sparse.compression import compress
        from numtensor.transforms.sparse.patterns import detect

        facts = Facts()
        schedule = compress(detect(recording, facts), recording, is_symmetric, chunk_size)
    except Exception:
        for observer in state.observers:
            observer.failed()
        raise
    return _Detected(is_symmetric, facts, schedule)


def _blocks(
    record: Callable[..., Recording], patterns: Patterns, is_symmetric: Callable[[], bool], argnums: Argnums
) -> tuple[Any, Any]:
    """The matrices, nested as `jacrev` nests its tensors, and the aux."""
    write_backs: list[WriteBack] = []
    try:
        recording = record(write_backs.append)
        matrices = patterns.schedule_for(recording, is_symmetric()).matrices(recording)
    finally:
        for write_back in write_backs:
            write_back.run()
    width = len(recording.inputs)
    rows = [matrices[start : start + width] for start in range(0, len(matrices), width)]
    aux = recording.aux
    if aux is not None:
        aux = unwrap_results(recording.level, aux)
        aux = aux if state.grad_enabled else pytree.tree_map(unrecorded, aux)
    return arranged(rows, recording.output, recording.primals, argnums), aux


def sparse_jacobian(
    func: Callable[..., Any], argnums: Argnums = 0, *, has_aux: bool = False, chunk_size: int | None = None
) -> Callable[..., Any]:
    """A function that gives the Jacobian of `func` as a `SparseMatrix`, in as few passes as its pattern allows.

    The pattern holds for all values of the inputs. It is found on the first call, and again only if `func` runs other
    ops or uses other indices, so keep the returned function. Several inputs or results give several matrices, nested
    as by `jacrev`. `chunk_size` limits how many passes run at a time; by default their size decides.

    >>> import numtensor as torch
    >>> J = torch.func.sparse_jacobian(lambda x: x[1:] * x[:-1])(torch.tensor([1.0, 2.0, 3.0]))
    >>> J.rows.tolist(), J.columns.tolist(), J.values.tolist()
    ([0, 0, 1, 1], [0, 1, 1, 2], [2.0, 1.0, 3.0, 2.0])
    """
    op = "sparse_jacobian"
    patterns = Patterns(op, chunk_size)

    @named_after(func, op)
    def jacobian(*args: Any, **kwargs: Any) -> Any:
        record = partial(Recording, op, *select(op, func, args, kwargs, argnums), has_aux, (args, kwargs))
        matrices, aux = _blocks(record, patterns, lambda: False, argnums)
        return (matrices, aux) if has_aux else matrices

    return jacobian


class _Gradient:
    """The gradient of a function, with its aux."""

    # A user's rule or hook can make the "gradient" any function, whose Jacobian need not be symmetric.
    is_exact = False

    def __init__(self, op: str, func: Callable[..., Any], argnums: Argnums, has_aux: bool) -> None:
        self.op = op
        self.func = func
        self.argnums = argnums
        self.has_aux = has_aux

    def __call__(self, *primals: Any) -> tuple[Any, Any]:
        tape = Tape(self.op, self.func, primals, self.has_aux)
        value = tape.output
        if not isinstance(value, Tensor) or value._layout.numel != 1:
            got = f"shape {list(value._layout.shape)}" if isinstance(value, Tensor) else f"a {type(value).__name__}"
            raise RuntimeError(f"{self.op}: the function must return a tensor with one element, not {got}; sum it")
        require_real_side(self.op, "result", [value._layout])
        nodes = nodes_between(tape.inputs, tape.outputs)
        kinds = {node.plan.primitive.dependence for node in nodes if node.plan is not None}
        self.is_exact = DependenceKind.UNKNOWN not in kinds and not any(node.hooks for node in (*tape.inputs, *nodes))
        grads = tape.pull_back([full(value._layout.dense(), 1)], False, True)
        return grads[0] if isinstance(self.argnums, int) else grads, tape.aux


def sparse_hessian(
    func: Callable[..., Any], argnums: Argnums = 0, *, has_aux: bool = False, chunk_size: int | None = None
) -> Callable[..., Any]:
    """A function that gives the Hessian of the scalar `func` as a `SparseMatrix`, with both of its triangles.

    It is `sparse_jacobian` of the gradient, except that symmetry saves passes.

    >>> import numtensor as torch
    >>> H = torch.func.sparse_hessian(lambda x: (x[0] * x[1:] ** 2).sum())(torch.tensor([1.0, 2.0, 3.0]))
    >>> H.to_dense().tolist(), H.passes
    ([[0.0, 4.0, 6.0], [4.0, 2.0, 0.0], [6.0, 0.0, 2.0]], 2)
    """
    op = "sparse_hessian"
    patterns = Patterns(op, chunk_size)

    @named_after(func, op)
    def hessian(*args: Any, **kwargs: Any) -> Any:
        of_selected, primals = select(op, func, args, kwargs, argnums)
        gradient = _Gradient(op, of_selected, argnums, has_aux)
        record = partial(Recording, op, gradient, primals, True, (args, kwargs))
        matrices, aux = _blocks(record, patterns, lambda: gradient.is_exact, argnums)
        return (matrices, aux) if has_aux else matrices

    return hessian

"""The calls that go up the layers. Imports only go down, so each such call is declared here, with its implementer.

| protocol             | kept in                     | implemented by                                      |
| -------------------- | --------------------------- | --------------------------------------------------- |
| `Synchronizer`       | `core.dispatch`             | `history.aliasing.synchronize`                      |
| `ViewLink`           | `AliasingState.links`       | `operations.subscript.SelectionLink`                |
| `BackwardListener`   | `Tensor._backward_listener` | `nn.parallel._Averaging`                            |
| `Recomputation`      | `Node.saved`                | `utils.segments._Recomputed`                        |
| `ReadListener`       | `state.on_read`             | `autograd.opaque` and `autograd.context.ForwardRun` |
| `GradAccessListener` | `state.on_grad_access`      | `autograd.early_grads.EarlyGrads.deliver`           |

Three base classes here are called into as well, and higher layers derive from them: `Primitive`, `Level` and
`Observer`. Core finds two primitives by name, "copy" and "transfer", to convert and move tensors. And `tensor_api`
gives Tensor its public methods.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Protocol

if TYPE_CHECKING:
    from numtensor.core.level import Level
    from numtensor.core.observers import Observer
    from numtensor.core.tensor import Tensor


class Synchronizer(Protocol):
    """The slow half of `dispatch.current`. It runs primitives, which in turn need the dispatcher."""

    def __call__(self, tensor: Tensor, level: Level | None, may_keep: bool = False, /) -> Tensor:
        """The up-to-date handle through which code that runs at `level` must read `tensor`, or else `may_keep` it."""


class ViewLink(Protocol):
    """Keeps a copy in step with its source, where code outside vmap would have got a view.

    `x[i]` with a 0-d tensor `i` is a view. Under vmap each sample may have another `i`, and no strides describe those
    rows, so they are gathered into a copy. To stay a view for the user, the copy is scattered back after each write to
    it, and gathered again after each write to `x`.
    """

    def written(self, base: Tensor) -> None:
        """Called after each write inside a transform. The link tests whether `base` concerns it."""

    def handles(self) -> list[Tensor]:
        """The tensors that it works on, or none once the copy is gone."""

    def continue_at(self, level: Level, handles: list[Tensor]) -> None:
        """Its transform has ended inside a vmap, and `handles` are what its tensors have become at `level`."""


class BackwardListener(Protocol):
    """Is called once at the end of a backward pass that has filled the `.grad` of any tensor that holds it."""

    order: int  # the lowest is called first, so that all processes of a job exchange gradients in the same order

    def __call__(self) -> None: ...


class Recomputation(Protocol):
    """Stands for saved values that `checkpoint` has dropped, and gives them when it is called with their node."""

    def pass_observer(self) -> Observer | None:
        """What must observe a pass with `create_graph` through that node, if the new graph is to be as light."""


class ReadListener(Protocol):
    """Is called before float values go to Python or NumPy, where no derivative follows them. It may raise."""

    def __call__(self) -> None: ...


class GradAccessListener(Protocol):
    """Is called before a hook reads or sets `.grad`, which a backward pass otherwise fills only at its end."""

    def __call__(self, tensor: Tensor, /) -> None: ...

"""One trace, ready to replay. `building.py` makes it."""

from __future__ import annotations

import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from numtensor.autograd.custom import attach
from numtensor.autograd.outcomes import OtherGradientsError
from numtensor.base import system
from numtensor.base.layout import Layout
from numtensor.compilation.backward import CompiledCall, Derivatives
from numtensor.compilation.effects import RandomDraw
from numtensor.compilation.executable import Executable, ResultPlace
from numtensor.compilation.input_aliasing import InputAliasing
from numtensor.compilation.outputs import Outputs
from numtensor.core.conjugates import followers
from numtensor.core.lent_conjugates import catch_up, watched
from numtensor.core.state import switched
from numtensor.core.tensor import Tensor
from numtensor.core.versions import new_version
from numtensor.history.mutation import update_conjugates
from numtensor.history.repointing import set_data
from numtensor.history.writes.borrowed import take_back
from numtensor.history.writes.checks import check_writable
from numtensor.history.writes.in_memory import copy_into
from numtensor.primitives.copies import clone, full
from numtensor.primitives.random import Stream
from numtensor.transforms.steps import Step, TracedTensor

# A loop moves its stream on only when it ends. A replay that began meanwhile would draw the same numbers.
_drawing_in_turn = threading.RLock()
system.after_fork_in_child(lambda: globals().update(_drawing_in_turn=threading.RLock()))


@dataclass(eq=False)
class Variant:
    steps: list[Step]  # as traced
    inputs: list[TracedTensor]  # the tensors from outside, and then the settings
    setting_layouts: list[Layout]
    written: list[int]  # the places of the inputs whose storage is written
    alias_groups: list[int]  # for each input, the place of the first one with its storage
    aliasing: InputAliasing

    draws: list[RandomDraw]
    advances: dict[Stream, int]
    draws_in_turn: bool  # see `RandomDraws`
    forward: Executable
    may_catch: bool  # after an error of the kernels the function must start again; see `KernelErrors`
    undone: list[int]  # the places of the inputs that then get their values back
    outcomes: list[int]  # that its backward passes assume; see `autograd/outcomes.py`

    outputs: Outputs
    handed: dict[TracedTensor, ResultPlace]  # among the inputs and the results of `forward`
    derivatives: Derivatives | None  # if a result has a history
    backward_runs_users_code: bool

    def __call__(
        self, tensors: list[Tensor], numbers: list[float], is_unchanged: Callable[[], bool] | None = None
    ) -> Any:
        """Takes what the guard has fetched. `is_unchanged` runs the guard again, for `backward_runs_users_code`."""
        outputs = self.outputs
        if watched:
            catch_up(tensors)
        inputs = tensors + list(map(full, self.setting_layouts, numbers))
        starts = {stream: stream.advance(count) for stream, count in self.advances.items()}
        late: list[int] = []  # the kernels' arguments that are no addresses
        for stream, offset in self.draws:
            seed, position = starts[stream]
            late += seed, position + offset
        for place in self.written:
            take_back(inputs[place])
            if followers:
                check_writable("a compiled call", inputs[place].detach())
        earlier = [clone(inputs[place].detach()) for place in self.written] if self.derivatives else []
        to_undo = [(inputs[place], clone(inputs[place].detach())) for place in self.undone] if self.undone else ()
        written = self.written
        try:
            if self.draws_in_turn:
                with _drawing_in_turn:
                    made = self.forward(inputs, late)
            else:
                made = self.forward(inputs, late)
        except Exception as error:
            for target, values in to_undo:
                copy_into(target, values)
            if isinstance(error, OtherGradientsError):
                written = []  # the next variant may leave some of them alone, and then a graph may still use those
            raise
        finally:
            for place in written:
                inputs[place]._storage.version = new_version("a compiled call")
                if followers:
                    update_conjugates(inputs[place])

        at_hand = inputs + made
        handles = dict(zip(self.inputs, inputs))
        handed = {name: where.tensor_in(at_hand) for name, where in self.handed.items()}
        for name in outputs.new_data:  # only now, since new `.data` moves an input
            set_data(handles[name], handed.pop(name))
        handles |= handed
        outputs.restore_state(handles)
        if self.derivatives:
            rule = CompiledCall(self.derivatives, list(starts.items()), is_unchanged)
            results = [handles[name] for name in outputs.differentiable]
            with switched(grad_enabled=True):
                handles.update(zip(outputs.differentiable, attach(rule, *inputs, *results, *made, *earlier)))
            outputs.relate_histories(handles)
        return outputs.returned(handles)

    def __str__(self) -> str:
        inputs = ", ".join(f"{name}: {name.layout}" for name in self.inputs)
        lines = ["# traced", "\n".join(map(str, self.steps)), f"# inputs: {inputs}", str(self.forward)]
        if self.derivatives:
            lines += ["# backward", str(self.derivatives.kernels)]
        return "\n".join(lines)

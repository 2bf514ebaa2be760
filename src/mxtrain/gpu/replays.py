"""Runs a graph's forward and backward passes on fixed buffers, as CUDA graphs or compiled."""

import contextlib
import math
import os
import time
import weakref
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from mxtrain.gpu import devices
from mxtrain.gpu.gradients import differentiate
from mxtrain.gpu.usage import log
from mxtrain.torchops import tuning
from mxtrain.torchops.program import Program

COMPILE_VARIABLE = "MXTRAIN_TORCH_COMPILE"
"""1 compiles every training graph immediately, and 0 never compiles."""
_LEAST_OPERATORS, _LEAST_TO_COMPILE = 5, 20


def uses_graphs(device: torch.device) -> bool:
    return device.type == "cuda" and os.environ.get(tuning.GRAPHS_VARIABLE) != "0"


def can_replay(program: Program, device: torch.device) -> bool:
    if not program.capturable or program.size < _LEAST_OPERATORS:
        return False
    if not uses_graphs(device):
        return os.environ.get(COMPILE_VARIABLE) == "1"
    return device.type != "cuda" or _has_room(device)


def _has_room(device: torch.device) -> bool:
    """Whether enough memory is left for other batch shapes, as a CUDA graph keeps its own."""
    devices.free_unused_memory()
    return torch.cuda.mem_get_info(device)[0] > 2 * torch.cuda.max_memory_allocated(device)


def apply_changes(
    program: Program, inputs: Sequence[Tensor], results: Sequence[Tensor]
) -> list[Tensor]:
    """Update the inputs that MXNet changes in place. Returns `run_whole`'s other results."""
    count = len(results) - len(program.changed)
    if program.changed:
        changed = [inputs[index].data for index in program.indices_of(program.changed)]
        torch._foreach_copy_(changed, [new.detach() for new in results[count:]])
    for index in program.indices_of(program.filled_with_ones):
        inputs[index].data.fill_(1)
    return list(results[:count])


class _Claim:
    """A token that stays alive while a tape needs the activations of the last replay."""


class Replay:
    def __init__(
        self,
        program: Program,
        inputs: Sequence[Tensor],
        fixed: Collection[int],
        device: torch.device,
    ) -> None:
        """The `fixed` inputs are at the same address in every call. The others are copied."""
        self.program, self.device = program, device
        self.wanted = [index for index, x in enumerate(inputs) if x.requires_grad]
        self._copied = [index for index in range(len(inputs)) if index not in fixed]
        self._inputs = [x.data if n in fixed else x.data.clone() for n, x in enumerate(inputs)]
        self.heads: dict[int, Tensor] = {}
        """The gradient of each output that has one."""
        self.claim: Callable[[], _Claim | None] = lambda: None
        self.is_spent = False
        """Set once the script retains its graph. Such a script is better off without replays."""
        self._forward: tuning.Forward = program.run_whole
        self._run: tuning.Capturable = self._passes
        self._calls, self._compile_at = 0, math.inf
        self._tune(compiles=False)
        self._plan_compiling()

    def __call__(self, inputs: Sequence[Tensor]) -> Sequence[Tensor]:
        if self._calls >= self._compile_at:
            self._compile_at = math.inf
            self._tune(compiles=True)
        self._calls += 1
        return _Replayed.apply(self, *inputs) if self.wanted else self.forward(inputs)

    def forward(self, inputs: Sequence[Tensor]) -> tuple[Tensor, ...]:
        for index in self._copied:
            self._inputs[index].copy_(inputs[index].detach())
        self._parts = self._run()
        return tuple(output.clone() for output in next(self._parts))

    def backward(self, heads: Sequence[Tensor]) -> list[Tensor]:
        """Replay the backward pass. The gradients stay valid until the next replay."""
        for index, buffer in self.heads.items():
            buffer.copy_(heads[index])
        return next(self._parts)

    def _passes(self, forward: tuning.Forward | None = None) -> Iterator[list[Tensor]]:
        # New leaves each time: autograd ties a leaf to the stream of its first use.
        leaves = [x.data.requires_grad_(n in self.wanted) for n, x in enumerate(self._inputs)]
        with torch.enable_grad():
            results = (forward or self._forward)(leaves)
        outputs = apply_changes(self.program, self._inputs, results)
        if not self.heads:
            self.heads = {n: torch.zeros_like(x) for n, x in enumerate(outputs) if x.requires_grad}
        yield [output.detach() for output in outputs]
        if self.wanted:
            pairs = [(outputs[index], head) for index, head in self.heads.items()]
            found = differentiate(pairs, (), wanted := [leaves[index] for index in self.wanted])
            yield [
                torch.zeros_like(x) if g is None else g.contiguous()
                for g, x in zip(found, wanted, strict=True)
            ]

    def _tune(self, *, compiles: bool) -> None:
        self._run = self._passes  # frees any graphs' memory
        self._parts = iter(())
        with self._leaving_no_trace():
            if compiles:
                self._compile()
            if uses_graphs(self.device):
                self._run = tuning.captured(self.device, self._passes)

    def _compile(self) -> None:
        start = time.monotonic()
        try:
            # Use PyTorch's eager random numbers, so that a repeated pass draws the same ones.
            (self._forward,) = tuning.compiled(
                [self.program.run_whole], lambda new: list(self._passes(*new)), fallback_random=True
            )
        except tuning.CompileFailed as failure:
            log.warning("%s", failure)
        else:
            seconds = time.monotonic() - start
            log.info("Compiled a graph of %d operators in %.0f s", self.program.size, seconds)

    def _plan_compiling(self) -> None:
        """Decide when to compile. The run's length is unknown, so assume that it is half done."""
        asked = os.environ.get(COMPILE_VARIABLE)
        if not self.wanted or asked == "0" or self.program.size < _LEAST_TO_COMPILE:
            return
        if asked == "1":
            self._compile_at = 0
            return
        with self._leaving_no_trace():
            saved = tuning.SHARE_SAVED_BY_COMPILING * tuning.seconds_of(self.device, self._run)
        # A power of two, so that all ranks are likely to compile in the same step.
        self._compile_at = 2 ** round(
            math.log2(tuning.seconds_to_compile(self.program.size) / saved)
        )

    @contextlib.contextmanager
    def _leaving_no_trace(self) -> Iterator[None]:
        changed = [self._inputs[index] for index in self.program.indices_of(self.program.changed)]
        with tuning.restoring(changed), devices.drawing_from(self.device, None):
            yield


def _taped_anew(context: Any) -> tuple[list[Tensor], list[Tensor]]:
    """Repeat a replayed forward pass, without side effects. Returns its inputs and outputs."""
    with torch.enable_grad(), devices.drawing_from(context.replay.device, context.random_state):
        # Views separate inputs that are the same tensor, or were computed from each other.
        inputs = [x.view_as(x) for x in context.saved_tensors]
        return inputs, context.replay.program.run_whole(inputs)


class _Replayed(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, replay: Replay, *inputs: Tensor) -> tuple[Tensor, ...]:
        context.replay, context.claim, context.tape = replay, _Claim(), None
        replay.claim = weakref.ref(context.claim)
        is_random = replay.program.is_random
        context.random_state = devices.random_state(replay.device) if is_random else None
        context.save_for_backward(*inputs)
        outputs = replay.forward(inputs)
        if replay.heads:
            context.mark_non_differentiable(
                *[x for n, x in enumerate(outputs) if n not in replay.heads]
            )
        return outputs

    @staticmethod
    def backward(context: Any, *heads: Tensor) -> tuple[Tensor | None, ...]:
        replay = context.replay
        if not torch._C._autograd._get_current_graph_task_keep_graph() and context.tape is None:
            found: Sequence[Tensor | None] = replay.backward(heads)
        else:
            # The recorded backward pass overwrites the activations, so it works only once.
            # Recompute them now, before an update can change the weights.
            replay.is_spent = True
            inputs, outputs = context.tape = context.tape or _taped_anew(context)
            pairs, wanted = (
                list(zip(outputs, heads, strict=False)),
                [inputs[n] for n in replay.wanted],
            )
            found = differentiate(pairs, (), wanted, retain=True, create=torch.is_grad_enabled())
        context.claim = None
        by_index = dict(zip(replay.wanted, found, strict=True))
        return None, *map(by_index.get, range(len(context.needs_input_grad) - 1))

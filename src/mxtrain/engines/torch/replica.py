"""One device's replica: a forward and backward pass that stores gradients, and an update."""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from mxtrain.engines.buckets import Layout
from mxtrain.engines.protocol import Arrays, Graph, Step, UpdateRule
from mxtrain.engines.torch.device import Device
from mxtrain.engines.torch.device_dataset import DeviceDataset
from mxtrain.engines.torch.optimizer import NUMBERS, LossScaler, Optimizer
from mxtrain.engines.torch.transfer import BatchTransfer, PendingOutputs
from mxtrain.engines.updates import flushes_tiny_values
from mxtrain.job.logs import log
from mxtrain.torchops import tuning
from mxtrain.torchops.program import Program, Segment

_NUMBERS = "the step's numbers"


@dataclass(frozen=True)
class ReplicaSpec:
    """The parts of the training that are the same on every device."""

    graph: Graph
    program: Program
    segments: Sequence[Segment]
    rule: UpdateRule
    trained: Layout
    aux_states: Layout
    rows: int
    replicas: int
    """The number of replicas across all processes."""
    scales_loss: bool


class Replica:
    def __init__(self, device: Device, spec: ReplicaSpec, weights: Arrays, state: Arrays) -> None:
        self.device, self._spec = device, spec
        program, trained = spec.program, spec.trained
        self.dataset = DeviceDataset(device, spec.graph.inputs)
        specs = self.dataset.specs(spec.rows) | {_NUMBERS: ((NUMBERS,), "float32")}
        self._transfer = BatchTransfer(device, specs)
        aux_size = spec.aux_states.size
        self.summed = torch.zeros(aux_size + trained.size, device=device.place)
        """Aux states, then gradients, so that one all-reduce covers both."""
        self.aux_states, self.gradients = self.summed[:aux_size], self.summed[aux_size:]
        starts = [aux_size + trained.places[each.weights[0]][0] for each in spec.segments[1:]]
        bounds = itertools.pairwise([0, *starts, len(self.summed)])
        self._buckets = [self.summed[start:stop] for start, stop in bounds][::-1]
        self.aux_states.copy_(device.floats(spec.aux_states.pack(weights)))
        self.optimizer = Optimizer(device, spec.rule, trained, weights, state)
        self.weights = self.optimizer.weights
        self.scaler = LossScaler(device, state) if spec.scales_loss else None

        self._trained = views = trained.views(self.weights)
        fixed = program.names_of(program.filled_with_ones)
        self._fixed_gammas = [views[name] for name in fixed if name in views]
        moving = {n: view.detach() for n, view in spec.aux_states.views(self.aux_states).items()}
        self._results = trained.views(self.gradients) | moving
        self.arrays = views | moving
        for name in set(program.variables) - self.arrays.keys() - spec.graph.inputs.keys():
            self.arrays[name] = device.floats(weights[name])

        self._forwards: Sequence[tuning.Forward] = [segment.run for segment in spec.segments]
        self._run_pass: tuning.Capturable = self._pass
        self._run_update: tuning.Capturable = self._update

    def load(self, inputs: Arrays, step: Step) -> None:
        with self.device.computing():
            self._transfer.load(inputs | {_NUMBERS: np.array(self.optimizer.numbers(step))})

    def run_pass(self, seed: int, on_bucket: Callable[[Tensor], object]) -> PendingOutputs:
        """Run both passes. `on_bucket` gets each part of `summed` once its work is queued."""
        with self.device.computing():
            if self._spec.program.is_random:
                self.device.seed(seed)
            for bucket, outputs in zip(self._buckets, self._run_pass(), strict=True):  # noqa: B007
                on_bucket(bucket)
            return self._transfer.unload(outputs)

    def run_update(self, step: Step) -> None:
        with self.device.computing():
            if self._spec.rule.optimizer == "sgld":
                self.device.seed(step.seed)  # the noise must be the same on all replicas
            list(self._run_update())
            if flushes_tiny_values(step):
                self.optimizer.flush_tiny_values()

    def compile(self) -> bool:
        """Compile the pass. Like `capture` and `pass_seconds`, this needs a loaded batch."""
        self._run_pass, self._run_update = self._pass, self._update  # frees any graphs' memory
        try:
            with self.device.computing(), self._restoring_state():
                self._forwards = tuning.compiled(self._forwards, lambda new: list(self._pass(new)))
        except tuning.CompileFailed as failure:
            log.warning("%s", failure)
            return False
        return True

    def capture(self) -> None:
        if self._run_pass == self._pass and self._spec.program.capturable:
            with self.device.computing(), self._restoring_state():
                self._run_pass = tuning.captured(self.device.place, self._pass)
                self._run_update = tuning.captured(self.device.place, self._update)

    def pass_seconds(self) -> float:
        with self.device.computing(), self._restoring_state():
            return tuning.seconds_of(self.device.place, self._run_pass)

    def _pass(self, forwards: Sequence[tuning.Forward] = ()) -> Iterator[list[Tensor]]:
        """Yields the outputs after each segment's backward pass, which fills one bucket."""
        for gamma in self._fixed_gammas:  # MXNet overwrites them too
            gamma.fill_(1)
        program, ids = self._spec.program, self._spec.program.variables
        trained = {name: view.detach().requires_grad_() for name, view in self._trained.items()}
        arrays = self.arrays | trained | self.dataset.samples(self._transfer.inputs)
        values = {value_id: arrays[name] for name, value_id in ids.items()}
        tape = []
        for segment, forward in zip(self._spec.segments, forwards or self._forwards, strict=True):
            # New leaves each time: autograd ties a leaf to the stream of its first use.
            leaves = {
                v: values[v].detach().requires_grad_(values[v].requires_grad) for v in segment.reads
            }
            with torch.enable_grad():
                results = dict(zip(segment.writes, forward([*leaves.values()]), strict=True))
            values |= results
            tape.append((segment, leaves, results))

        loss, *outputs = (values[value_id].detach() for value_id in program.outputs)
        outputs = [output.float() for output in outputs]
        ones = torch.ones_like(loss)
        gradients = {program.outputs[0]: ones * self.scaler.scale if self.scaler else ones}
        aux_states = {name: values[ids[name]] for name in self._spec.aux_states.places}
        while tape:
            segment, leaves, results = tape.pop()
            _backward(leaves, results, gradients)
            done = {name: gradients.pop(ids[name], None) for name in segment.weights}
            self._store(done if tape else done | aux_states)
            yield outputs

    def _store(self, found: Mapping[str, Tensor | None]) -> None:
        # Flatten, so that the strides match and one kernel copies many tensors.
        flat = {name: new.to_dense().reshape(-1) for name, new in found.items() if new is not None}
        if flat:
            torch._foreach_copy_([self._results[name].view(-1) for name in flat], [*flat.values()])

    def _update(self) -> Iterator[list[Tensor]]:
        if self._spec.replicas > 1:
            self.aux_states.div_(self._spec.replicas)
        if self.scaler:
            self.scaler.unscale(self.gradients)
        self.optimizer.update(self.gradients, self._transfer.inputs[_NUMBERS])
        yield []

    def _restoring_state(self) -> Any:
        scale = [self.scaler.numbers] if self.scaler else []
        return tuning.restoring([self.weights, self.summed, *self.optimizer.slots.values(), *scale])


def _backward(
    leaves: dict[int, Tensor], results: dict[int, Tensor], gradients: dict[int, Tensor]
) -> None:
    """Replace the gradients of a segment's results with those of its leaves, keyed by value id."""
    ends = [
        value_id
        for value_id, value in results.items()
        if value.requires_grad and value_id in gradients
    ]
    starts = [value_id for value_id, value in leaves.items() if value.requires_grad]
    if not ends:
        return
    found = torch.autograd.grad(
        [results[value_id] for value_id in ends],
        [leaves[value_id] for value_id in starts],
        [gradients.pop(value_id) for value_id in ends],
        allow_unused=True,
    )
    for value_id, new in zip(starts, found, strict=True):
        if new is not None:  # a later segment may have read the same value
            gradients[value_id] = gradients[value_id] + new if value_id in gradients else new

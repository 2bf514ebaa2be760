"""Forward passes in full float32, so that the reported figures are those of stock MXNet."""

from collections.abc import Sequence

import torch

from mxtrain.engines.sharing import joined, rows_each, shares
from mxtrain.engines.torch.conveyor import Conveyor, Receipt
from mxtrain.engines.torch.device import Device
from mxtrain.engines.torch.program import Program
from mxtrain.engines.torch.tables import Tables
from mxtrain.training.engine import Arrays, Graph, Pending


class Predictor:
    def __init__(self, graph: Graph, weights: Arrays, devices: Sequence[Device]) -> None:
        program, self._rows = Program(graph.symbol, training=False), graph.rows
        rows = rows_each(graph.rows, len(devices))
        self._parts = [_Part(device, program, graph, rows, weights) for device in devices]

    def __call__(self, inputs: Arrays) -> Pending:
        batches = shares(inputs, self._rows, len(self._parts))
        with torch.no_grad(), torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
            receipts = [part.run(batch) for part, batch in zip(self._parts, batches, strict=True)]
        return lambda: joined([wait() for wait in receipts], self._rows)


class _Part:
    def __init__(
        self, device: Device, program: Program, graph: Graph, rows: int, weights: Arrays
    ) -> None:
        self._device, self._program = device, program
        self._tables = Tables(device, graph.inputs)
        self._conveyor = Conveyor(device, self._tables.forms(rows))
        names = set(program.variables) - graph.inputs.keys()
        self._arrays = {name: device.floats(weights[name]) for name in names}

    def run(self, inputs: Arrays) -> Receipt:
        with self._device.computing():
            self._conveyor.load(inputs)
            samples = self._tables.samples(self._conveyor.inputs)
            return self._conveyor.unload(self._program.run(self._arrays | samples)[0])

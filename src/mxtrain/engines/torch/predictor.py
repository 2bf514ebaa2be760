"""Forward passes. In float32 they are exact, so that reported metrics match stock MXNet's."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor

from mxtrain.engines.any_shape import on_mxnet
from mxtrain.engines.protocol import Arrays, Graph, OutputFuture
from mxtrain.engines.sharing import joined, rows_each, shares
from mxtrain.engines.torch.device import Device, to_numpy
from mxtrain.engines.torch.device_dataset import DeviceDataset
from mxtrain.engines.torch.transfer import BatchTransfer, PendingOutputs
from mxtrain.job.errors import some_of
from mxtrain.job.logs import log
from mxtrain.runtime.mxnet_import import mx
from mxtrain.torchops.program import Program
from mxtrain.torchops.tuning import Capturable, captured

BATCHES_BEFORE_CAPTURE = 8
"""Capturing a CUDA graph takes about as long as this many batches, so short runs skip it."""


class Predictor:
    def __init__(
        self,
        graph: Graph,
        weights: Arrays,
        devices: Sequence[Device],
        precision: torch.dtype,
        graphs: bool,
    ) -> None:
        program = Program(graph.symbol, training=False, precision=precision)
        rows = rows_each(graph.rows, len(devices))
        self._parts = [_Part(device, program, graph, rows, weights) for device in devices]
        self._rows, self._captures, self._batches = graph.rows, graphs and program.capturable, 0

    def __call__(self, inputs: Arrays) -> OutputFuture:
        batches = shares(inputs, self._rows, len(self._parts))
        with torch.no_grad(), _without_tensor_float():
            if self._captures and self._batches == BATCHES_BEFORE_CAPTURE:
                for part in self._parts:
                    part.capture()
            pending = [part.run(batch) for part, batch in zip(self._parts, batches, strict=True)]
        self._batches += 1
        return lambda: joined([wait() for wait in pending], self._rows)


def any_shape(
    symbol: str, weights: Arrays, device: Device
) -> Callable[[Arrays], list[NDArray[Any]]]:
    """A forward pass for any shape: it uses no CUDA graph or staging buffers, which fix one."""
    on_host = functools.partial(on_mxnet, weights={}, context=mx.cpu())
    program = Program(symbol, training=False, precision=torch.float32, on_host=on_host)
    if program.untranslated:
        log.warning(
            "These operators have no PyTorch translation, so MXNet runs them on the CPU: %s",
            some_of(list(program.untranslated)),
        )
    kept = {name: device.tensor(weights[name]) for name in program.variables if name in weights}

    def run(inputs: Arrays) -> list[NDArray[Any]]:
        with torch.no_grad(), _without_tensor_float(), device.computing():
            arrays = kept | {name: device.tensor(array) for name, array in inputs.items()}
            return [to_numpy(output) for output in program.run(arrays)]

    return run


@contextlib.contextmanager
def _without_tensor_float() -> Iterator[None]:
    """Turn off TensorFloat-32, which keeps three digits. `mx.gpu()` turns it on for matmuls."""
    products = torch.backends.cuda.matmul
    before, products.allow_tf32 = products.allow_tf32, False
    try:
        with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
            yield
    finally:
        products.allow_tf32 = before


class _Part:
    def __init__(
        self, device: Device, program: Program, graph: Graph, rows: int, weights: Arrays
    ) -> None:
        self._device, self._program = device, program
        self._dataset = DeviceDataset(device, graph.inputs)
        self._transfer = BatchTransfer(device, self._dataset.specs(rows))
        names = set(program.variables) - graph.inputs.keys()
        self._arrays = {name: device.floats(weights[name]) for name in names}
        self._replay: Capturable | None = None

    def capture(self) -> None:
        with self._device.computing():
            self._replay = captured(self._device.place, self._pass)

    def run(self, inputs: Arrays) -> PendingOutputs:
        with self._device.computing():
            self._transfer.load(inputs)
            (outputs,) = (self._replay or self._pass)()
            return self._transfer.unload(outputs)

    def _pass(self) -> Iterator[list[Tensor]]:
        samples = self._dataset.samples(self._transfer.inputs)
        yield [output.float() for output in self._program.run(self._arrays | samples)]

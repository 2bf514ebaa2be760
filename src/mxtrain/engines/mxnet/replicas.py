"""One executor for each device, and the way batches get in and outputs get out."""

import collections
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mxtrain.engines.mxnet.prepared import HostBuffer, forward_pass
from mxtrain.runtime.mxnet_import import mx
from mxtrain.training.engine import Arrays, Graph, Pending


class _Slot(NamedTuple):
    inputs: dict[str, HostBuffer]
    outputs: list[HostBuffer]


class Replicas:
    """Batches pass through a pool of host buffers, so filling one never waits for a device."""

    def __init__(
        self,
        symbol: Any,
        graph: Graph,
        contexts: Sequence[Any],
        arrays: Sequence[Mapping[str, Any]],
        gradients: Sequence[Mapping[str, Any]] | None = None,
    ) -> None:
        self._rows = graph.rows
        self._share = -(-graph.rows // len(contexts))
        self._passes = []
        self._device_arrays = []
        for index, context in enumerate(contexts):
            inputs = {
                name: mx.nd.zeros((self._share, *spec.shape), context, spec.dtype)
                for name, spec in graph.inputs.items()
            }
            own_gradients = dict(gradients[index]) if gradients else {}
            known = {**arrays[index], **inputs}
            executor = symbol.bind(
                context,
                args={name: known[name] for name in symbol.list_arguments()},
                args_grad=own_gradients or None,
                grad_req=dict.fromkeys(own_gradients, "write") or "null",
                aux_states={name: known[name] for name in symbol.list_auxiliary_states()},
            )
            self._passes.append(forward_pass(executor, and_backward=bool(gradients)))
            outputs = executor.outputs[1:] if gradients else executor.outputs  # not the loss
            self._device_arrays.append((inputs, outputs))
        self._started = 0
        self._read: collections.deque[tuple[int, list[_Slot]]] = collections.deque()
        self._newest_read = 0

    def run(self, inputs: Arrays) -> Pending:
        """Start the forward pass and, given gradients, the backward pass."""
        slots, share = self._free_slots(), self._share
        self._started = number = self._started + 1
        if missing := share * len(slots) - self._rows:
            inputs = {name: _padded(name, array, missing) for name, array in inputs.items()}
        for index, slot in enumerate(slots):
            for name, array in inputs.items():
                slot.inputs[name].upload(array[index * share : (index + 1) * share])
            self._passes[index]()
            for buffer in slot.outputs:
                buffer.download()

        def wait() -> list[NDArray[Any]]:
            outputs = [
                np.concatenate([buffer.read() for buffer in by_device])[: self._rows]
                for by_device in zip(*(slot.outputs for slot in slots), strict=True)
            ]
            self._read.append((number, slots))
            self._newest_read = max(self._newest_read, number)
            return outputs

        return wait

    def _free_slots(self) -> list[_Slot]:
        """A batch's own outputs need not depend on all of its inputs; a later batch's do."""
        for place, (number, slots) in enumerate(self._read):
            if number < self._newest_read:
                del self._read[place]
                return slots
        return [
            _Slot({n: HostBuffer(a) for n, a in inputs.items()}, [*map(HostBuffer, outputs)])
            for inputs, outputs in self._device_arrays
        ]


def _padded(name: str, array: NDArray[Any], missing: int) -> NDArray[Any]:
    """Fill the last device up with repeats of real data, whose other inputs are all 0."""
    filler = array[np.arange(missing) % len(array)]
    return np.concatenate([array, filler if name == "data" else np.zeros_like(filler)])

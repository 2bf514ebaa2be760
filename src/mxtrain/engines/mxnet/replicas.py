"""One executor per device, and the transfer of batches and outputs."""

import collections
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from numpy.typing import NDArray

from mxtrain.engines.mxnet.prepared import HostBuffer, forward_pass
from mxtrain.engines.protocol import Arrays, Graph, OutputFuture
from mxtrain.engines.sharing import joined, rows_each, shares
from mxtrain.runtime.mxnet_import import mx


class _Slot(NamedTuple):
    inputs: dict[str, HostBuffer]
    outputs: list[HostBuffer]


class Replicas:
    """Runs a graph on each device. Batches use a pool of host buffers, so filling never blocks."""

    def __init__(
        self,
        symbol: Any,
        graph: Graph,
        contexts: Sequence[Any],
        arrays: Sequence[Mapping[str, Any]],
        gradients: Sequence[Mapping[str, Any]] | None = None,
    ) -> None:
        self._rows = graph.rows
        share = rows_each(graph.rows, len(contexts))
        self._passes = []
        self._device_arrays = []
        for index, context in enumerate(contexts):
            inputs = {
                name: mx.nd.zeros((share, *spec.shape), context, spec.dtype)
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

    def run(self, inputs: Arrays) -> OutputFuture:
        """Start the forward pass and, given gradients, the backward pass."""
        slots = self._free_slots()
        self._started = number = self._started + 1
        parts = shares(inputs, self._rows, len(slots))
        for slot, part, run in zip(slots, parts, self._passes, strict=True):
            for name, array in part.items():
                slot.inputs[name].upload(array)
            run()
            for buffer in slot.outputs:
                buffer.download()

        def wait() -> list[NDArray[Any]]:
            outputs = joined([[each.read() for each in slot.outputs] for slot in slots], self._rows)
            self._read.append((number, slots))
            self._newest_read = max(self._newest_read, number)
            return outputs

        return wait

    def _free_slots(self) -> list[_Slot]:
        """Reuse a batch's buffers once a later batch's outputs are read, or allocate new ones.

        A batch's own outputs may be ready before all of its inputs have been uploaded.
        """
        for position, (number, slots) in enumerate(self._read):
            if number < self._newest_read:
                del self._read[position]
                return slots
        return [
            _Slot({n: HostBuffer(a) for n, a in inputs.items()}, [*map(HostBuffer, outputs)])
            for inputs, outputs in self._device_arrays
        ]

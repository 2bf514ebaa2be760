"""One executor for each device, and the way batches get in and outputs get out."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mxtrain.runtime.mxnet_import import mx
from mxtrain.training.engine import LAG, Arrays, Graph, Pending


class Replicas:
    """Batches pass through a ring of host buffers, so filling one never waits for a device."""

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
        self._first_output = 0 if gradients is None else 1  # the loss stays on the device
        self.executors = []
        self._inputs = []
        for index, context in enumerate(contexts):
            inputs = {
                name: mx.nd.zeros((self._share, *spec.shape), context, spec.dtype)
                for name, spec in graph.inputs.items()
            }
            own_gradients = dict(gradients[index]) if gradients else {}
            known = {**arrays[index], **inputs}
            self._inputs.append(inputs)
            self.executors.append(
                symbol.bind(
                    context,
                    args={name: known[name] for name in symbol.list_arguments()},
                    args_grad=own_gradients or None,
                    grad_req=dict.fromkeys(own_gradients, "write") or "null",
                    aux_states={name: known[name] for name in symbol.list_auxiliary_states()},
                )
            )
        self._ring = itertools.cycle([self._host_buffers() for _ in range(LAG + 1)])

    def load(self, inputs: Arrays) -> None:
        self._staged_inputs, self._staged_outputs = next(self._ring)
        for name, array in inputs.items():
            array = self._padded(name, array)
            for index, staged in enumerate(self._staged_inputs):
                staged[name]._sync_copyfrom(array[index * self._share : (index + 1) * self._share])
                staged[name].copyto(self._inputs[index][name])

    def collect(self) -> Pending:
        staged = self._staged_outputs
        for executor, buffers in zip(self.executors, staged, strict=True):
            for output, buffer in zip(executor.outputs[self._first_output :], buffers, strict=True):
                output.copyto(buffer)

        def wait() -> list[NDArray[Any]]:
            return [
                np.concatenate([buffer.asnumpy() for buffer in by_device])[: self._rows]
                for by_device in zip(*staged, strict=True)
            ]

        return wait

    def _padded(self, name: str, array: NDArray[Any]) -> NDArray[Any]:
        """Fill the last device up with repeats of real data, whose other inputs are all 0."""
        missing = self._share * len(self.executors) - self._rows
        if not missing:
            return array
        filler = array[np.arange(missing) % self._rows]
        return np.concatenate([array, filler if name == "data" else np.zeros_like(filler)])

    def _host_buffers(self) -> tuple[list[dict[str, Any]], list[list[Any]]]:
        def like(array: Any) -> Any:
            device = array.context
            host = mx.cpu_pinned(device.device_id) if device.device_type == "gpu" else device
            return mx.nd.empty(array.shape, host, array.dtype)

        return (
            [{name: like(array) for name, array in inputs.items()} for inputs in self._inputs],
            [list(map(like, each.outputs[self._first_output :])) for each in self.executors],
        )

"""A real executor on the CPU, for the bound symbols that only MXNet itself can run."""

from collections.abc import Sequence
from typing import Any

import torch

from mxtrain.gpu import copies
from mxtrain.gpu.handles import Array, is_held, is_sparse


class HostTwin:
    """A CPU executor with copies of a GPU executor's dense arrays. It shares the sparse ones."""

    def __init__(self, executor: Any, device: torch.device) -> None:
        self._device = device
        self._arguments, self._aux_states = list(executor.arg_arrays), list(executor.aux_arrays)
        self._grads = executor.grad_arrays or [None] * len(self._arguments)
        arguments, grads, aux_states = (
            [None if array is None else copies.on_host(array) for array in arrays]
            for arrays in (self._arguments, self._grads, self._aux_states)
        )
        self.real = executor._symbol.bind(
            copies.CPU, arguments, grads, executor._grad_req, aux_states
        )

    def forward(self, training: bool) -> list[Any]:
        """The outputs: tensors, and real arrays where they are sparse."""
        _send(self._arguments, self.real.arg_arrays)
        _send(self._aux_states, self.real.aux_arrays)
        outputs = self.real.forward(training)
        results = [x if is_sparse(x) else copies.from_real(x, self._device) for x in outputs]
        _fetch(self._aux_states, self.real.aux_arrays)
        return results

    def backward(self, heads: Sequence[Array], training: bool) -> None:
        _send(self._grads, self.real.grad_arrays)
        self.real.backward([copies.on_host(head) for head in heads], training)
        _fetch(self._grads, self.real.grad_arrays)
        _fetch(self._aux_states, self.real.aux_arrays)


def _send(arrays: Sequence[Array | None], twins: Sequence[Array]) -> None:
    for array, twin in zip(arrays, twins, strict=True):
        if array is not None and is_held(array):
            copies.into_real(twin, array.handle.tensor)


def _fetch(arrays: Sequence[Array | None], twins: Sequence[Array]) -> None:
    for array, twin in zip(arrays, twins, strict=True):
        if array is not None and is_held(array):
            copies.write(array, copies.from_real(twin))

"""Copies batches to a device and outputs back, asynchronously."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from mxtrain.engines.protocol import Arrays
from mxtrain.engines.torch.device import Device

TensorSpec = tuple[tuple[int, ...], str]
"""A shape and a type."""
PendingOutputs = Callable[[], list[NDArray[Any]]]
"""Waits for a batch's outputs, which are valid until the next `load`."""
_ALIGNMENT = 256


@dataclass
class _Slot:
    pinned: Tensor
    views: Arrays
    staging: Tensor
    """Receives the upload while the device is still reading the previous batch."""
    done: Any
    outputs: list[Tensor] = field(default_factory=list)


class BatchTransfer:
    """Uploads a batch's arrays as one block of bytes, each in its own dtype."""

    def __init__(self, device: Device, specs: Mapping[str, TensorSpec]) -> None:
        self._device, self._specs = device, specs
        self._places: dict[str, slice] = {}
        size = 0
        for name, (shape, dtype) in specs.items():
            length = math.prod(shape) * np.dtype(dtype).itemsize
            self._places[name] = slice(size, size + length)
            size += -(-length // _ALIGNMENT) * _ALIGNMENT
        self._block = torch.zeros(size, dtype=torch.uint8, device=device.place)
        self.inputs = self._views(self._block)
        """The input tensors. Their addresses never change, as a CUDA graph requires."""
        self._free: list[_Slot] = []

    def load(self, arrays: Arrays) -> None:
        device = self._device
        self._loaded = slot = self._free.pop() if self._free else self._new_slot()
        for name, view in slot.views.items():
            view[...] = arrays[name]
        with device.copying():
            slot.staging.copy_(slot.pinned, non_blocking=True)
        device.stream.wait_stream(device.copy_stream)
        self._block.copy_(slot.staging)

    def unload(self, outputs: Sequence[Tensor]) -> PendingOutputs:
        device, slot = self._device, self._loaded
        slot.outputs = slot.outputs or [device.host_memory(x.shape, x.dtype) for x in outputs]
        for host, output in zip(slot.outputs, outputs, strict=True):
            host.copy_(output, non_blocking=True)
        slot.done.record(device.stream)

        def wait() -> list[NDArray[Any]]:
            slot.done.synchronize()  # recorded after both of the slot's uploads
            self._free.append(slot)
            return [host.numpy() for host in slot.outputs]

        return wait

    def _new_slot(self) -> _Slot:
        device = self._device
        pinned = device.host_memory(self._block.shape, torch.uint8)
        views = {name: view.numpy() for name, view in self._views(pinned).items()}
        staging = torch.empty_like(self._block)
        # The allocator may hand out memory that work queued on the main stream has yet to use.
        device.copy_stream.wait_stream(device.stream)
        return _Slot(pinned, views, staging, device.event())

    def _views(self, block: Tensor) -> dict[str, Tensor]:
        return {
            name: block[self._places[name]].view(getattr(torch, dtype)).view(shape).detach()
            for name, (shape, dtype) in self._specs.items()
        }

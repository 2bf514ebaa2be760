"""Small data sets that stay on the device, where each batch is gathered and augmented."""

from collections.abc import Mapping

import torch
from torch import Tensor
from torch.nn import functional

from mxtrain.engines.protocol import Input
from mxtrain.engines.torch.device import Device
from mxtrain.engines.torch.transfer import TensorSpec

_MATRIX_ENTRIES = 6


class DeviceDataset:
    def __init__(self, device: Device, inputs: Mapping[str, Input]) -> None:
        self._inputs = inputs
        self._resident = {
            name: device.tensor(spec.resident)
            for name, spec in inputs.items()
            if spec.resident is not None
        }

    def specs(self, rows: int) -> dict[str, TensorSpec]:
        """The shape and type of each array that the host sends."""
        return {
            name: ((rows, 1 + _MATRIX_ENTRIES * spec.warped), "float64")
            if name in self._resident
            else ((rows, *spec.shape), spec.dtype)
            for name, spec in self._inputs.items()
        }

    def samples(self, sent: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """The graph's inputs."""
        return {
            name: _gathered(self._resident[name], sent[name])
            if name in self._resident
            else sent[name]
            for name in self._inputs
        }


def _gathered(resident: Tensor, references: Tensor) -> Tensor:
    samples = resident.index_select(0, references[:, 0].long())
    if references.shape[1] == 1:
        return samples
    height, width = samples.shape[2:]
    a, b, c, d, e, f = references[:, 1:, None, None].float().unbind(1)
    x = torch.arange(width, dtype=torch.float32, device=resident.device)
    y = torch.arange(height, dtype=torch.float32, device=resident.device)[:, None]
    # grid_sample's coordinates run from -1 at one outer edge to 1 at the other.
    across = (a * x + b * y + c + 0.5) * (2 / width) - 1
    down = (d * x + e * y + f + 0.5) * (2 / height) - 1
    grid = torch.stack([across, down], dim=3)
    warped = functional.grid_sample(samples.float(), grid, align_corners=False)
    return warped if resident.is_floating_point() else warped.round().to(resident.dtype)

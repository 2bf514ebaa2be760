"""A dense autoencoder. The embedding and the output are linear; other layers end in ReLU."""

from dataclasses import dataclass
from typing import Any

from mxtrain.networks.small import relu
from mxtrain.runtime.mxnet_import import mx


@dataclass(frozen=True)
class Autoencoder:
    widths: tuple[int, ...]
    """The width of the input, then of each encoder layer. Layers count from 1."""

    @property
    def depth(self) -> int:
        return len(self.widths) - 1

    def encode(self, x: Any, layers: range | None = None) -> Any:
        for layer in range(1, self.depth + 1) if layers is None else layers:
            x = _dense(x, f"encoder{layer}", self.widths[layer], linear=layer == self.depth)
        return x

    def decode(self, x: Any, layers: range | None = None) -> Any:
        for layer in reversed(range(1, self.depth + 1) if layers is None else layers):
            x = _dense(x, f"decoder{layer}", self.widths[layer - 1], linear=layer == 1)
        return x


def _dense(x: Any, name: str, units: int, *, linear: bool) -> Any:
    x = mx.sym.FullyConnected(x, num_hidden=units, name=name)
    return x if linear else relu(x, name)

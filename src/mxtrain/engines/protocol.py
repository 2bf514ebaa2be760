"""The seam between the loop and whatever runs a graph."""

import enum
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from numpy.typing import NDArray

from mxtrain.runtime.engine_choice import EngineChoice

Arrays = dict[str, NDArray[Any]]
OutputFuture = Callable[[], list[NDArray[Any]]]
"""Waits for one batch's outputs. Call it once; the engine holds buffers until then."""


@dataclass(frozen=True)
class Input:
    shape: tuple[int, ...]
    """Of one sample."""
    dtype: str
    resident: NDArray[Any] | None = field(default=None, compare=False, repr=False)
    """Every sample, for the device to keep; no larger than `Engine.resident_bytes`.

    Each row of a batch is then a float64 reference: a sample's index and, if `warped`, the 2 by 3
    affine matrix from (x, y, 1) in the augmented image to (x, y) in the resident one.
    """
    warped: bool = False


@dataclass(frozen=True)
class Graph:
    symbol: str
    """MXNet symbol JSON. Outputs have a row for each sample; in training, the first is the loss."""
    inputs: Mapping[str, Input]
    """`data`, `data_1`... and others. A row whose others are 0 must add nothing to the loss."""
    rows: int
    """The rows of each batch on this host."""


@dataclass(frozen=True)
class Multipliers:
    lr: float = 1.0
    decay: float = 1.0


@dataclass(frozen=True)
class UpdateRule:
    optimizer: str
    options: Mapping[str, float]
    """The optimizer's own arguments, under MXNet's names."""
    weight_decay: float
    clip_gradient: float | None
    trainable: Mapping[str, Multipliers]
    """Weights that are not listed stay as they are."""


@dataclass(frozen=True)
class Step:
    number: int
    """The steps of this stage that came before."""
    lr: float
    seed: int
    """For the graph's random operators."""
    keep_gradients: bool = False
    remaining: int = 0
    """The steps left in this stage, by which an engine judges whether tuning is worth it."""


class Trainer(Protocol):
    sync_interval: int
    """Hosts should wait for each other every so many steps."""

    def step(self, inputs: Arrays, step: Step) -> OutputFuture:
        """Start one update on the loss summed over all rows of all hosts. Does not wait for it.

        The result is the graph's outputs after the loss.
        """

    def synchronize(self) -> None:
        """Make all hosts' weights alike, where steps do not. All hosts call this together."""

    def weights(self) -> Arrays:
        """Every weight and running statistic, in float32."""

    def optimizer_state(self) -> Arrays:
        """Named `SLOT/WEIGHT`, so that it does not depend on devices, hosts or engine."""

    def gradients(self) -> Arrays:
        """Those of the last step that kept them."""

    def activations(self, inputs: Arrays, wanted: Callable[[str], object]) -> Arrays:
        """Inner outputs by name, from a pass of their own that changes nothing."""


class Shortcut(enum.Enum):
    """A faster way to run a model whose weights no longer change."""

    ONNX_RUNTIME = "ONNX Runtime"
    FUSED = "MXNet with fused layers"


class Engine(Protocol):
    choice: EngineChoice
    shortcuts: Sequence[Shortcut]
    """Those that a `FastPath` may try, best first."""
    resident_bytes: int
    """The room on each device for an `Input.resident`."""

    def trainer(
        self, graph: Graph, rule: UpdateRule, weights: Arrays, optimizer_state: Arrays
    ) -> Trainer:
        """All hosts call this together, with equal arrays. Missing state starts afresh."""

    def predictor(
        self, graph: Graph, weights: Arrays, *, exact: bool = True
    ) -> Callable[[Arrays], OutputFuture]:
        """Unless it must be `exact`, it may use the precision of training."""

    def runner(self, symbol: str, weights: Arrays) -> Callable[[Arrays], list[NDArray[Any]]]:
        """A forward pass on one device that takes any shapes, and keeps no buffers for them."""

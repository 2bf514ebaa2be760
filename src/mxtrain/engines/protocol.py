"""The interface between the training loop and the engines."""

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
    """The shape of one sample."""
    dtype: str
    resident: NDArray[Any] | None = field(default=None, compare=False, repr=False)
    """The whole data set, to keep on the device. At most `Engine.resident_bytes` in size.

    Each row of a batch is then a float64 reference: a sample's index and, if `warped`, the 2 by 3
    affine matrix from (x, y, 1) in the augmented image to (x, y) in the resident one.
    """
    warped: bool = False


@dataclass(frozen=True)
class Graph:
    symbol: str
    """MXNet symbol JSON. Outputs have a row for each sample; in training, the first is the loss."""
    inputs: Mapping[str, Input]
    """`data`, `data_1`... and other inputs. A row whose other inputs are 0 must add no loss."""
    rows: int
    """The batch size on this host."""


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
    """Multipliers by weight name. Weights that are not listed are frozen."""


@dataclass(frozen=True)
class Step:
    number: int
    """The number of earlier steps in this stage."""
    lr: float
    seed: int
    """The seed for the graph's random operators."""
    keep_gradients: bool = False
    remaining: int = 0
    """The steps left in this stage. Engines use it to decide whether tuning is worth it."""


class Trainer(Protocol):
    sync_interval: int
    """The number of steps after which hosts should wait for each other."""

    def step(self, inputs: Arrays, step: Step) -> OutputFuture:
        """Start one update on the loss summed over all rows of all hosts. Does not wait for it.

        The result is the graph's outputs after the loss.
        """

    def synchronize(self) -> None:
        """Make all hosts' weights equal, if steps do not. All hosts call this together."""

    def weights(self) -> Arrays:
        """Every weight and running statistic, in float32."""

    def optimizer_state(self) -> Arrays:
        """The optimizer's state, keyed `SLOT/WEIGHT`: independent of devices, hosts and engine."""

    def gradients(self) -> Arrays:
        """The gradients of the last step that had `keep_gradients`."""

    def activations(self, inputs: Arrays, wanted: Callable[[str], object]) -> Arrays:
        """Intermediate outputs by name, from a separate pass with no side effects."""


class Shortcut(enum.Enum):
    """A faster way to run a model whose weights no longer change."""

    ONNX_RUNTIME = "ONNX Runtime"
    FUSED = "MXNet with fused layers"


class Engine(Protocol):
    choice: EngineChoice
    shortcuts: Sequence[Shortcut]
    """The shortcuts that a `FastPath` may try, best first."""
    resident_bytes: int
    """The memory available on each device for an `Input.resident`."""

    def trainer(
        self, graph: Graph, rule: UpdateRule, weights: Arrays, optimizer_state: Arrays
    ) -> Trainer:
        """Create a trainer. All hosts call this together, with equal arrays.

        Missing optimizer state is initialized from scratch.
        """

    def predictor(
        self, graph: Graph, weights: Arrays, *, exact: bool = True
    ) -> Callable[[Arrays], OutputFuture]:
        """Create a predictor. Unless `exact`, it may use the training precision."""

    def runner(self, symbol: str, weights: Arrays) -> Callable[[Arrays], list[NDArray[Any]]]:
        """A forward pass on one device that accepts any shapes and keeps no buffers."""

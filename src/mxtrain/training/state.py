"""Everything that changes as a job trains."""

from dataclasses import dataclass, field
from typing import Any

from mxtrain.engines.protocol import Arrays
from mxtrain.job.metrics import Metrics, MetricSums


@dataclass
class Position:
    """The job's position. Data order, learning rate and seeds follow from `stage` and `step`."""

    stage: int = 0
    step: int = 0
    """Steps done in this stage."""
    epoch: int = 0
    """Epochs of this stage that are validated and in `history`."""
    sums: MetricSums = field(default_factory=dict)
    """Training metrics of the open epoch, over all hosts."""
    seconds: float = 0.0
    """Time spent on the open epoch."""
    data_seconds: float = 0.0
    """The part of `seconds` spent waiting for batches."""
    history: list[Metrics] = field(default_factory=list)
    best_epoch: int | None = None
    """The epoch whose weights are in `State.best`."""
    cross_validation: dict[str, Any] | None = None
    """The cross-validation's `metrics` and `estimate`, and the step and settings they are `of`."""


@dataclass
class State:
    """What a checkpoint stores. A task may add fields of `Arrays` or JSON, which are stored too."""

    weights: Arrays
    optimizer: Arrays = field(default_factory=dict)
    best: Arrays = field(default_factory=dict)
    position: Position = field(default_factory=Position)

"""The context in which a task runs, and its result."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from mxtrain.engines.protocol import Arrays
from mxtrain.job.channels import Channel, Channels
from mxtrain.job.communicator import Communicator, Heartbeat
from mxtrain.job.metrics import Metrics
from mxtrain.training.callbacks import Callback
from mxtrain.training.monitor import Statistic

MetricFunction = Callable[[Any, Any], float]
"""From the labels and predictions of some samples to a score. Each is an array, or a `ByName`."""


@dataclass(frozen=True)
class FitOptions:
    """The arguments of `mxtrain.fit` that are not hyperparameters."""

    network: Any = None
    weights: Arrays = field(default_factory=dict)
    arrays: tuple[tuple[Any, Any], tuple[Any, Any] | None] | None = None
    """Samples and labels for training and for validation, in place of the channels.

    Several inputs or labels are a tuple or a dict."""
    metrics: Mapping[str, MetricFunction] = field(default_factory=dict)
    callbacks: Sequence[Callback] = ()
    monitor_statistic: Statistic | None = None
    fresh: bool = False
    fresh_request: str = ""
    """Names this call within its job, so that after a restart `fresh` discards nothing twice."""
    test: Channel | tuple[Any, Any] | None = None
    """Test data, in place of the job's test channel."""
    loss: Any = None
    """A Gluon loss or a function of symbols, or one for each output."""
    loss_weights: Arrays = field(default_factory=dict)


@dataclass(frozen=True)
class JobContext:
    channels: Channels
    comm: Communicator
    heartbeat: Heartbeat
    model_dir: Path
    checkpoint_dir: Path
    output_dir: Path
    tensorboard_dir: Path
    options: FitOptions


@dataclass(frozen=True)
class Result:
    interrupted: bool
    """Whether the run was stopped from outside. Running it again resumes it."""
    step: int
    steps: int
    history: list[Metrics]
    final: Metrics
    """The exported model's metrics, as in metrics.json."""
    weights: Arrays
    """The exported model's weights, by name."""
    model_dir: Path
    held_out: Sequence[Mapping[str, Any]] = ()
    """The model's expected score on new data, as in metrics.json."""

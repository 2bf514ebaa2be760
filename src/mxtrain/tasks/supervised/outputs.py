"""What a task adds to a network: the meaning of its outputs, and the loss that trains them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from mxtrain.data.loading.feed import Batch, EvalSet
from mxtrain.engines.protocol import Arrays, Graph, Input
from mxtrain.job.metrics import Metrics, MetricSums
from mxtrain.tasks.supervised.error_analysis import ErrorAnalysis
from mxtrain.training.plan import StepInput, Validation


class Loss(Protocol):
    """Everything after a network's last layer: the prediction, the loss and the metrics."""

    def prediction(self, scores: Any) -> Any:
        """Turn the network's scores into the exported output."""

    def training_graph(
        self, network: Any, x: Any, sample_axes: int
    ) -> tuple[Any, dict[str, Input]]:
        """Return the loss terms and the prediction for the samples `x`, and the other inputs."""

    def step_input(self, batch: Batch, step: int) -> StepInput: ...

    def epoch_metrics(self, sums: MetricSums) -> Metrics:
        """The training metrics that are not means over samples."""

    def validation(self, graph: Graph, samples: EvalSet, selected: str | None) -> Validation:
        """Build the validation. `selected` names a metric that every epoch must compute."""


@dataclass(frozen=True)
class OutputSpec:
    """Describes the outputs that a network is trained to produce."""

    names: tuple[str, ...]
    """The names of the output's columns. Empty if the output may have any shape."""
    noun: str
    """The word for the columns in messages, as in "10 classes"."""
    loss: Loss
    error_analysis: ErrorAnalysis | None
    card: Mapping[str, Any]
    """The task's fields in model.json."""
    identity: Mapping[str, Any]
    """The task's entries in `TrainingPlan.identity`."""
    constants: Arrays = field(default_factory=dict)
    """The values of the variables that `loss` adds to the graphs."""
    numbered: bool = False
    """The labels are class indices, and `names` are only for display."""
    label_width: int | None = None
    """The number of values in one sample's label. None if the label is an index into `names`."""
    are_classes: bool = False
    label_shapes: Sequence[tuple[int, ...]] = ()
    """The shape of each label for one sample, if the loss receives labels unchanged."""

    @property
    def is_binary(self) -> bool:
        """Whether there are two exclusive classes, so that one score is enough."""
        return self.label_width is None and len(self.names) == 2

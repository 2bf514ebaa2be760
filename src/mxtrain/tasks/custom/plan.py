"""The part of the training plan for a model whose outputs are plain numbers."""

import functools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

from mxtrain.data.dataset import Dataset
from mxtrain.data.loading.feed import Batch, EvalSet, Targets, rows_of
from mxtrain.engines.protocol import Graph, Input
from mxtrain.job.errors import UserError
from mxtrain.job.metrics import LOSS, Metrics, MetricSums
from mxtrain.networks.by_name import one_or_all
from mxtrain.settings.config import Config
from mxtrain.tasks.custom.targets import RawEncoder
from mxtrain.tasks.supervised.outputs import OutputSpec
from mxtrain.tasks.supervised.plan import SupervisedPlanner
from mxtrain.training.context import JobContext, MetricFunction
from mxtrain.training.gathering import GatheringScorer
from mxtrain.training.plan import MainMetric, Outputs, StepInput, Validation


class CustomPlanner(SupervisedPlanner):
    selection_metric = LOSS
    main_metric = MainMetric(
        LOSS.name,
        "mean",
        lambda batch, outputs: outputs[-1].reshape(len(batch.real), -1).sum(axis=1),
    )

    def __init__(self, config: Config, job: JobContext) -> None:
        super().__init__(config, job)
        if not (own := self._initial.own_loss):
            raise UserError(
                "algorithm=custom needs a symbol that ends in MakeLoss, or a `loss` passed to "
                "mxtrain.fit. Provide one, or set algorithm to classify or regress."
            )
        self.target_encoder = RawEncoder(required=own.takes_label)

    def error_rate(self, entry: Metrics) -> float:
        return 1.0  # unknown for a custom loss

    def output_spec(self, config: Config, data: Dataset) -> OutputSpec:
        own, shapes = self._initial.own_loss, data.feed.companions.shapes
        assert own
        labels = {name: shapes[name] for name in data.feed.targets}
        measures = _Measures(
            self._job.options.metrics, list(labels), own.label_names, own.output_names
        )
        first, *_ = forms = list(labels.values())
        return OutputSpec(
            (), "outputs", measures, None, {}, {}, label_width=math.prod(first), label_shapes=forms
        )


@dataclass(frozen=True)
class _Measures:
    """A `Loss` that only computes the user's metrics. The user's loss does the rest."""

    metrics: Mapping[str, MetricFunction]
    targets: Sequence[str]
    label_names: Sequence[str]
    output_names: Sequence[str]

    def prediction(self, scores: Any) -> Any:
        return scores

    def step_input(self, batch: Batch, step: int) -> StepInput:
        return StepInput({}, functools.partial(self._measure, self.metrics, batch))

    def epoch_metrics(self, sums: MetricSums) -> Metrics:
        return {}

    def validation(self, graph: Graph, samples: EvalSet, selected: str | None) -> Validation:
        own = {name: functools.partial(self._score, each) for name, each in self.metrics.items()}
        measure = functools.partial(self._measure, {})
        return Validation(graph, samples, measure, lambda is_final: [GatheringScorer(own)])

    def training_graph(
        self, network: Any, x: Any, sample_axes: int
    ) -> tuple[Any, dict[str, Input]]:
        raise AssertionError("The user's loss makes the graph.")

    def _score(self, metric: MetricFunction, targets: Targets, *outputs: NDArray[Any]) -> float:
        labels = one_or_all([targets[name] for name in self.targets], self.label_names)
        return float(metric(labels, one_or_all(outputs, self.output_names)))

    def _measure(
        self, metrics: Mapping[str, MetricFunction], batch: Batch, outputs: Outputs
    ) -> MetricSums:
        """Sum the user's metrics over a batch, ignoring the last output, which is the loss."""
        sums = {"samples": (count := float(batch.real.sum()))}
        for name, metric in metrics.items():
            targets, real = (
                rows_of(batch.targets, batch.real),
                [x[batch.real] for x in outputs[:-1]],
            )
            sums[name] = self._score(metric, targets, *real) * count if count else 0.0
        return sums

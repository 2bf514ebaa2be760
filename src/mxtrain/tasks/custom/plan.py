"""The part of the training plan for a model whose outputs are plain numbers."""

import functools
from collections.abc import Mapping
from typing import Any

from numpy.typing import NDArray

from mxtrain.data.dataset import Dataset
from mxtrain.data.loading.feed import Batch, EvalSet, Targets
from mxtrain.engines.protocol import Graph, Input
from mxtrain.job.errors import UserError
from mxtrain.job.metrics import LOSS, Metrics, MetricSums
from mxtrain.settings.config import Config
from mxtrain.tasks.custom.targets import RawEncoder
from mxtrain.tasks.supervised.outputs import OutputSpec
from mxtrain.tasks.supervised.plan import SupervisedPlanner
from mxtrain.training.context import JobContext, MetricFunction
from mxtrain.training.gathering import GatheringScorer
from mxtrain.training.plan import Figure, Outputs, StepInput, Validation


class CustomPlanner(SupervisedPlanner):
    selection_metric = LOSS
    figure = Figure(
        LOSS.name,
        "mean",
        lambda batch, outputs: outputs[1].reshape(len(batch.real), -1).sum(axis=1),
    )

    def __init__(self, config: Config, job: JobContext) -> None:
        super().__init__(config, job)
        if not (own := self._initial.own_loss):
            raise UserError(
                "algorithm=custom needs a symbol that ends in MakeLoss, or a `loss` given to "
                "mxtrain.fit. Give one, or set algorithm to classify or regress."
            )
        self.target_encoder = RawEncoder(required=own.takes_label)

    def error_rate(self, entry: Metrics) -> float:
        return 1.0  # only the user can tell

    def output_spec(self, config: Config, data: Dataset) -> OutputSpec:
        measures, width = _Measures(self._job.options.metrics), self.target_encoder.width
        return OutputSpec((), "outputs", measures, None, card={}, identity={}, label_width=width)


class _Measures:
    """All that the task adds to the user's loss is the user's metrics."""

    def __init__(self, metrics: Mapping[str, MetricFunction]) -> None:
        self._metrics = metrics

    def prediction(self, scores: Any) -> Any:
        return scores

    def step_input(self, batch: Batch, step: int) -> StepInput:
        return StepInput({}, functools.partial(_measure, self._metrics, batch))

    def epoch_metrics(self, sums: MetricSums) -> Metrics:
        return {}

    def validation(self, graph: Graph, samples: EvalSet, selected: str | None) -> Validation:
        def of_targets(metric: MetricFunction, targets: Targets, outputs: NDArray[Any]) -> float:
            return metric(targets["label"], outputs)

        own = {name: functools.partial(of_targets, each) for name, each in self._metrics.items()}
        measure = functools.partial(_measure, {})
        return Validation(graph, samples, measure, lambda is_final: [GatheringScorer(own)])

    def training_graph(
        self, network: Any, x: Any, sample_axes: int
    ) -> tuple[Any, dict[str, Input]]:
        raise AssertionError("The user's loss makes the graph.")


def _measure(metrics: Mapping[str, MetricFunction], batch: Batch, outputs: Outputs) -> MetricSums:
    labels, predictions = batch.targets["label"][batch.real], outputs[0][batch.real]
    sums = {"samples": float(count := len(labels))}
    for name, metric in metrics.items():
        sums[name] = float(metric(labels, predictions)) * count if count else 0.0
    return sums

"""The classification loss and metrics.

The graph's loss is always sum(target * log p). Labels, smoothing, class weights, padding, the minus
sign and the division by the global batch all live in `target`, made here on the host.
"""

import functools
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mxtrain.data.loading.feed import Batch, EvalSet, Targets
from mxtrain.engines.protocol import Graph, Input
from mxtrain.job.errors import UserError
from mxtrain.job.metrics import Metrics, MetricSums
from mxtrain.runtime.mxnet_import import mx
from mxtrain.tasks.classes import ClassEncoder
from mxtrain.tasks.classify import BY_RANKS
from mxtrain.tasks.classify.decoder import metric_sums
from mxtrain.tasks.classify.metrics import (
    MOST_RANKED_CLASSES,
    MOST_RANKED_SCORES,
    ClassScorer,
    can_rank,
)
from mxtrain.tasks.classify.settings import ClassifySettings
from mxtrain.training.context import MetricFunction
from mxtrain.training.gathering import GatheringScorer
from mxtrain.training.plan import Scorer, StepInput, Validation

_RANKED_IN_EACH_EPOCH = 10
"""With more classes, AUC and average precision are too slow to compute in every epoch."""


class ClassificationLoss:
    def __init__(
        self,
        settings: ClassifySettings,
        seed: int,
        classes: ClassEncoder,
        metrics: Mapping[str, MetricFunction],
    ) -> None:
        self._settings, self._seed, self._metrics = settings, seed, metrics
        self._classes, self._multi_label = len(classes.names), classes.multi_label
        self._class_weights = _class_weights(settings, classes)

    def prediction(self, scores: Any) -> Any:
        activation = mx.sym.sigmoid if self._multi_label else mx.sym.softmax
        return activation(scores, name="probabilities")

    def training_graph(
        self, network: Any, x: Any, sample_axes: int
    ) -> tuple[Any, dict[str, Input]]:
        """Return the loss terms and probabilities for the samples `x`, and the other inputs."""
        # Multi-label targets are the positives for all classes, followed by the negatives.
        inputs = {"target": Input((self._classes * (1 + self._multi_label),), "float32")}
        target = mx.sym.var("target")
        if self._settings.mixup_alpha:
            inputs |= dict.fromkeys(("mixup", "row_weight"), Input((1,), "float32"))
            x, target = _mixup(x, target, sample_axes)
        logits = network(data=x)
        if self._multi_label:
            both = mx.sym.concat(-logits, logits, dim=1)
            logarithms = -mx.sym.Activation(both, act_type="softrelu")
        else:
            logarithms = mx.sym.log_softmax(logits)
        loss = mx.sym.elemwise_mul(logarithms, target, name="loss")
        return mx.sym.Group([loss, self.prediction(logits)]), inputs

    def step_input(self, batch: Batch, step: int) -> StepInput:
        inputs = {**batch.inputs, "target": self._targets(self._labels(batch.targets))}
        weight = (batch.real * np.float32(-1 / batch.global_count))[:, None]
        if alpha := self._settings.mixup_alpha:
            drawn = np.random.default_rng([self._seed, step]).beta(alpha, alpha)
            # The partner gets the smaller weight, so a row's own label stays the more likely.
            share = batch.real[:, None] * np.float32(min(drawn, 1 - drawn))
            inputs |= {"mixup": share, "row_weight": weight}
        else:
            inputs["target"] *= weight
        return StepInput(inputs, functools.partial(self.measure, batch, self._metrics))

    def measure(
        self, batch: Batch, metrics: Mapping[str, MetricFunction], outputs: list[NDArray[Any]]
    ) -> MetricSums:
        labels, scores = self._labels(batch.targets), outputs[0]
        if not batch.real.all():
            labels, scores = labels[batch.real], scores[batch.real]
        sums = metric_sums(labels, scores, self._settings.top_k or 0)
        for name, metric in metrics.items():
            sums[name] = float(metric(labels, scores)) * len(labels) if len(labels) else 0.0
        return sums

    def epoch_metrics(self, sums: MetricSums) -> Metrics:
        return {}

    def validation(self, graph: Graph, samples: EvalSet, selected: str | None) -> Validation:
        def of_targets(metric: MetricFunction, targets: Targets, scores: NDArray[Any]) -> float:
            return metric(self._labels(targets), scores)

        own = {name: functools.partial(of_targets, each) for name, each in self._metrics.items()}
        has_room, built_in = can_rank(self._classes, samples.size), selected not in own
        is_selected = built_in and selected in [metric.name for metric in BY_RANKS]
        if is_selected and not has_room:
            raise UserError(
                f"selection_metric={selected} supports at most {MOST_RANKED_CLASSES:,} classes "
                f"and {MOST_RANKED_SCORES:,} scores (samples times classes). Use macro_f1 instead."
            )
        always = is_selected or self._classes <= _RANKED_IN_EACH_EPOCH

        def scorers(is_final: bool) -> list[Scorer]:
            ranks = has_room and (always or is_final)
            return [
                ClassScorer(self._classes, self._multi_label, ranks=ranks),
                GatheringScorer(own),
            ]

        return Validation(
            graph,
            samples,
            lambda batch, outputs: self.measure(batch, {}, outputs),
            scorers,
        )

    def _labels(self, targets: Targets) -> NDArray[Any]:
        return targets["label"].astype(np.float32) if self._multi_label else targets["label"]

    def _targets(self, labels: NDArray[Any]) -> NDArray[Any]:
        smoothing = self._settings.label_smoothing
        if self._multi_label:
            yes = labels * (1 - smoothing) + smoothing / 2
            weighted = yes if self._class_weights is None else yes * self._class_weights
            return np.concatenate([weighted, 1 - yes], axis=1, dtype=np.float32)
        target = np.full((len(labels), self._classes), smoothing / self._classes, np.float32)
        target[np.arange(len(labels)), labels] = 1 - smoothing + smoothing / self._classes
        if self._class_weights is not None:
            target *= self._class_weights[labels, None]
        return target


def _mixup(x: Any, target: Any, sample_axes: int) -> tuple[Any, Any]:
    """Blend each row with the matching row of the reversed batch, on the device."""

    def blended(rows: Any, share: Any) -> Any:
        return rows + mx.sym.broadcast_mul(mx.sym.reverse(rows, axis=0) - rows, share)

    share = mx.sym.var("mixup")
    # Padding rows must not be blended in, so both they and their partners get a share of 0.
    share = mx.sym.minimum(share, mx.sym.reverse(share, axis=0))
    return (
        blended(x, share.reshape((-1, *(1,) * sample_axes))),
        mx.sym.broadcast_mul(blended(target, share), mx.sym.var("row_weight")),
    )


def _class_weights(settings: ClassifySettings, classes: ClassEncoder) -> NDArray[Any] | None:
    if settings.class_weights:
        if len(settings.class_weights) != len(classes.names):
            raise UserError(
                f"class_weights has {len(settings.class_weights)} values, but the data has "
                f"{len(classes.names)} classes. Pass one per class, in class order."
            )
        return np.array(settings.class_weights, np.float32)
    if not settings.use_weighted_loss:
        return None
    counts = np.maximum(classes.counts, 1)
    if classes.multi_label:  # a class's positives then weigh as much as its negatives
        return (np.maximum(classes.samples - counts, 1) / counts).astype(np.float32)
    return (classes.samples / np.count_nonzero(classes.counts) / counts).astype(np.float32)

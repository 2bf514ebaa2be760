"""Trains by a user's loss, and leaves the prediction and the other metrics to the task."""

import functools
import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mxtrain.data.loading.feed import Batch, EvalSet
from mxtrain.engines.protocol import Arrays, Graph, Input
from mxtrain.job.errors import UserError
from mxtrain.job.metrics import Metrics, MetricSums
from mxtrain.model.input import LABEL
from mxtrain.networks.losses import ROW_WEIGHT, OwnLoss
from mxtrain.networks.network import Network, Shape, two_scores
from mxtrain.runtime.mxnet_import import mx
from mxtrain.tasks.classes import SIGNED
from mxtrain.tasks.supervised.outputs import OutputSpec
from mxtrain.training.plan import Outputs, StepInput, Validation


class OwnLossTraining:
    """A `Loss` whose network is `whole`, which has the user's loss among its outputs."""

    def __init__(
        self, own: OwnLoss, spec: OutputSpec, network: Network, sample: Shape, x: Any, replicas: int
    ) -> None:
        if replicas > 1 and any(term.valid_above is not None for term in own.terms):
            raise UserError(
                "MakeLoss with normalization=valid divides by a count over the whole batch, which "
                "no one device has. Use normalization=batch or null, or train on one device."
            )
        self._task_loss, self._x = spec.loss, x
        self._own, self._spec = own, spec
        self._takes_label, by_index = own.takes_label, own.kind.by_index
        self._scores = scores = network.shapes(sample)[1]
        self._shape = own.label_shape(network, sample, _label_forms(spec, scores, by_index))
        self._is_signed = spec.are_classes and not by_index
        self._is_signed &= own.kind.signed or spec.names == SIGNED
        self.whole = own.joined(network, self._shape)
        self.whole.guard_shared_convolutions()

    def prediction(self, scores: Any) -> Any:
        scores = scores if self._scores else scores.reshape((0, 1))
        if not self._spec.are_classes:
            scores = self._own.link(scores)
        elif self._spec.is_binary and self._scores != (2,):
            scores = two_scores(scores)
        return self._task_loss.prediction(scores)

    def training_graph(
        self, network: Any, x: Any, sample_axes: int
    ) -> tuple[Any, dict[str, Input]]:
        scores, minimised, losses = network(data=x)
        inputs = {name: Input(shape, "float32") for name, shape in self.whole.other_inputs.items()}
        return mx.sym.Group([minimised, self.prediction(scores), losses]), inputs

    def step_input(self, batch: Batch, step: int) -> StepInput:
        weight = (batch.real * np.float32(1 / batch.global_count))[:, None]
        measure = self._task_loss.step_input(batch, step).measure
        inputs = self._inputs(batch) | {ROW_WEIGHT: weight}
        return StepInput(inputs, functools.partial(_with_loss, measure, batch))

    def epoch_metrics(self, sums: MetricSums) -> Metrics:
        return self._task_loss.epoch_metrics(sums)

    def validation(self, graph: Graph, samples: EvalSet, selected: str | None) -> Validation:
        plain = self._task_loss.validation(graph, samples, selected)
        scores, _, losses = self.whole.symbol(data=self._x)
        label = {LABEL: Input(self._shape, "float32")} if self._takes_label else {}
        symbol = mx.sym.Group([self.prediction(scores), losses]).tojson()

        def measure(batch: Batch, outputs: Outputs) -> MetricSums:
            return _with_loss(functools.partial(plain.measure, batch), batch, outputs)

        scoring = Graph(symbol, {**graph.inputs, **label}, graph.rows)
        return replace(plain, measure=measure, scoring_graph=scoring, inputs=self._inputs)

    def _inputs(self, batch: Batch) -> Arrays:
        if not self._takes_label:
            return batch.inputs
        labels: NDArray[Any] = batch.targets["label"]
        if labels.ndim == 1 and (classes := math.prod(self._shape)) > 1:
            labels = labels[:, None] == np.arange(classes)
        labels = labels.astype(np.float32).reshape(-1, *self._shape)
        return {**batch.inputs, LABEL: 2 * labels - 1 if self._is_signed else labels}


def _with_loss(
    measure: Callable[[Outputs], MetricSums], batch: Batch, outputs: Outputs
) -> MetricSums:
    return measure(outputs) | {"loss": float(outputs[1][batch.real].sum(dtype=np.float64))}


def _label_forms(spec: OutputSpec, scores: Shape, by_index: bool) -> list[Shape]:
    """The shapes that one sample's label can be given in, the likeliest first."""
    if spec.label_width is None:  # it is one class, as an index or as flags
        return [(), (1,)] if by_index else [scores, (), (1,)]
    forms = [scores, (), (spec.label_width,), scores[1:], scores[:-1]]
    return [form for form in forms if math.prod(form) == spec.label_width]

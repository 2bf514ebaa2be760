"""Trains with a user's loss, and leaves the prediction and the other metrics to the task."""

import functools
import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mxtrain.data.loading.feed import Batch, EvalSet
from mxtrain.engines.protocol import Arrays, Graph, Input
from mxtrain.job.errors import UserError
from mxtrain.job.metrics import Metrics, MetricSums
from mxtrain.model.input import LABEL, numbered
from mxtrain.networks.losses import ROW_WEIGHT, OwnLoss
from mxtrain.networks.network import Network, Shape, Shapes, two_scores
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
                "A head with normalization=valid divides by a count over the whole batch, so the "
                "batch cannot be split across devices. Use normalization=batch or null, or train "
                "on one device."
            )
        self._task_loss, self._x = spec.loss, x
        self._own, self._spec = own, spec
        by_index, outputs = own.kind.by_index, network.infer(sample)[1]
        for name, shape in zip(own.output_names, outputs, strict=False):
            if shape[:1] != (2,):
                raise UserError(
                    f"The output {name} of {network.name} has the shape {shape} for a batch of 2, "
                    "so it does not have one row per sample. Put the batch axis first, or remove "
                    "this output."
                )
        self._scores = [shape[1:] for shape in outputs]
        self._labels = own.label_shapes(network, sample, _label_forms(spec, self._scores, by_index))
        count = max(len(spec.label_shapes), 1)
        self._targets = dict(zip(numbered(LABEL, count), numbered("label", count), strict=True))
        self._is_signed = spec.are_classes and not by_index
        self._is_signed &= own.kind.signed or spec.names == SIGNED
        self.whole = own.joined(network, self._labels)
        self.whole.guard_shared_convolutions()

    def prediction(self, scores: Any) -> Any:
        if len(self._scores) > 1:
            return mx.sym.Group([link(x) for link, x in zip(self._own.links, scores, strict=True)])
        scores = scores if self._scores[0] else scores.reshape((0, 1))
        if not self._spec.are_classes:
            scores = self._own.links[0](scores)
        elif self._spec.is_binary and self._scores != [(2,)]:
            scores = two_scores(scores)
        return self._task_loss.prediction(scores)

    def training_graph(
        self, network: Any, x: Any, sample_axes: int
    ) -> tuple[Any, dict[str, Input]]:
        *scores, minimised, losses = network(data=x)
        inputs = self._label_inputs | {ROW_WEIGHT: Input((1,), "float32")}
        return mx.sym.Group([minimised, self.prediction(mx.sym.Group(scores)), losses]), inputs

    @property
    def _label_inputs(self) -> dict[str, Input]:
        return {name: Input(shape, "float32") for name, shape in self._labels.items()}

    def step_input(self, batch: Batch, step: int) -> StepInput:
        weight = (batch.real * np.float32(1 / batch.global_count))[:, None]
        measure = self._task_loss.step_input(batch, step).measure
        inputs = self._inputs(batch) | {ROW_WEIGHT: weight}
        return StepInput(inputs, functools.partial(_with_loss, measure, batch))

    def epoch_metrics(self, sums: MetricSums) -> Metrics:
        return self._task_loss.epoch_metrics(sums)

    def validation(self, graph: Graph, samples: EvalSet, selected: str | None) -> Validation:
        plain = self._task_loss.validation(graph, samples, selected)
        *scores, _, losses = self.whole.symbol(data=self._x)
        symbol = mx.sym.Group([self.prediction(mx.sym.Group(scores)), losses]).tojson()

        def measure(batch: Batch, outputs: Outputs) -> MetricSums:
            return _with_loss(functools.partial(plain.measure, batch), batch, outputs)

        scoring = Graph(symbol, {**graph.inputs, **self._label_inputs}, graph.rows)
        return replace(
            plain, measure=measure, scoring_graph=scoring, inputs=self._inputs, outputs=len(scores)
        )

    def _inputs(self, batch: Batch) -> Arrays:
        inputs = dict(batch.inputs)
        for name, shape in self._labels.items():
            labels: NDArray[Any] = batch.targets[self._targets[name]]
            if labels.ndim == 1 and (classes := math.prod(shape)) > 1:
                labels = labels[:, None] == np.arange(classes)
            elif labels.shape[1:] != shape and _channels_last(labels.shape[1:]) == shape:
                labels = np.moveaxis(labels, 1, -1)
            labels = labels.astype(np.float32, order="C").reshape(-1, *shape)
            inputs[name] = 2 * labels - 1 if self._is_signed else labels
        return inputs


def _with_loss(
    measure: Callable[[Outputs], MetricSums], batch: Batch, outputs: Outputs
) -> MetricSums:
    return measure(outputs) | {"loss": float(outputs[-1][batch.real].sum(dtype=np.float64))}


def _label_forms(spec: OutputSpec, scores: list[Shape], by_index: bool) -> Iterator[Shapes]:
    """The candidate shapes for one sample's labels, most likely first."""
    first = scores[0]
    if spec.label_width is None:  # it is one class, as an index or as flags
        options = [[(), (1,)] if by_index else [first, (), (1,)]]
    elif len(spec.label_shapes) < 2:
        own = spec.label_shapes[0] if spec.label_shapes else (spec.label_width,)
        options = [_alike(own, [*scores, (), own, (spec.label_width,), first[1:], first[:-1]])]
    else:
        options = [_alike(own, [own, *scores, ()]) for own in spec.label_shapes]
    for forms, own in zip(options, spec.label_shapes, strict=False):
        if own not in scores and _channels_last(own) in scores:
            forms.insert(0, _channels_last(own))
    names = numbered(LABEL, len(options))
    return (dict(zip(names, each, strict=True)) for each in itertools.product(*options))


def _channels_last(label: Shape) -> Shape:
    """The channels-last shape of a label image, which was transposed along with its image."""
    return (*label[1:], label[0]) if len(label) == 3 else label


def _alike(label: Shape, forms: list[Shape]) -> list[Shape]:
    """The shapes in `forms` that a label can be reshaped to without scrambling its axes."""

    def fits(form: Shape) -> bool:
        ours, theirs = ([size for size in each if size > 1] for each in (label, form))
        is_flat = min(len(ours), len(theirs)) < 2
        return ours == theirs or (is_flat and math.prod(ours) == math.prod(theirs))

    return list(filter(fits, dict.fromkeys(forms)))

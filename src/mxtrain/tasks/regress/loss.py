"""The regression loss and metrics.

The network learns scaled targets, and the graph's last two nodes turn its output back into the
user's units. Padding and the division by the global batch live in `row_weight`.
"""

import functools
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mxtrain.data.loading.feed import Batch, EvalSet, Targets
from mxtrain.engines.protocol import Arrays, Graph, Input
from mxtrain.job.metrics import Metrics, MetricSums
from mxtrain.model.input import OUTPUT_CONSTANTS, RESCALED, Normalization
from mxtrain.runtime.mxnet_import import mx
from mxtrain.tasks.regress.metrics import QuantityScorer, averaged, error_sums, from_errors
from mxtrain.tasks.regress.settings import RegressSettings
from mxtrain.training.context import MetricFunction
from mxtrain.training.gathering import GatheringScorer
from mxtrain.training.plan import Outputs, StepInput, Validation

_MOST_FOR_TRAINING_RMSE = 256
"""Training RMSE needs one sum per target, and the hosts exchange the sums at every step."""


class RegressionLoss:
    def __init__(
        self,
        settings: RegressSettings,
        moments: Normalization,
        scaling: Normalization,
        metrics: Mapping[str, MetricFunction],
    ) -> None:
        """`moments` describe the training targets, and `scaling` is applied to them to train."""
        self._settings, self._metrics = settings, metrics
        self._variance, self._width = np.square(moments.std), len(moments.std)
        self._mean, self._std = np.array(scaling.mean), np.array(scaling.std)
        rooted = (
            self._width if self._width <= _MOST_FOR_TRAINING_RMSE and "rmse" not in metrics else 0
        )
        self._squared_names = [f"sum:{n}" for n in range(rooted)]

    @property
    def constants(self) -> Arrays:
        rows = (each.astype(np.float32)[None] for each in (self._std, self._mean))
        return dict(zip(OUTPUT_CONSTANTS, rows, strict=True))

    def prediction(self, scores: Any) -> Any:
        # The multipliers keep them constant for anyone who trains the exported model further.
        std, mean = (
            mx.sym.var(name, shape=(1, self._width), lr_mult=0, wd_mult=0)
            for name in OUTPUT_CONSTANTS
        )
        rescaled = mx.sym.broadcast_mul(scores, std, name=RESCALED)
        return mx.sym.broadcast_add(rescaled, mean, name="prediction")

    def training_graph(
        self, network: Any, x: Any, sample_axes: int
    ) -> tuple[Any, dict[str, Input]]:
        inputs = {"target": Input((self._width,), "float32"), "row_weight": Input((1,), "float32")}
        scores = network(data=x)
        terms = self._terms(mx.sym, scores - mx.sym.var("target"))
        loss = mx.sym.broadcast_mul(terms, mx.sym.var("row_weight"), name="loss")
        return mx.sym.Group([loss, self.prediction(scores)]), inputs

    def step_input(self, batch: Batch, step: int) -> StepInput:
        inputs = {
            **batch.inputs,
            "target": ((batch.targets["label"] - self._mean) / self._std).astype(np.float32),
            "row_weight": (batch.real * np.float32(1 / batch.global_count / self._width))[:, None],
        }
        return StepInput(inputs, functools.partial(self._measure_step, batch))

    def epoch_metrics(self, sums: MetricSums) -> Metrics:
        squared = np.array([sums[name] for name in self._squared_names]) / sums["samples"]
        return {"rmse": float(np.sqrt(squared).mean())} if len(squared) else {}

    def validation(self, graph: Graph, samples: EvalSet, selected: str | None) -> Validation:
        def of_targets(metric: MetricFunction, targets: Targets, output: NDArray[Any]) -> float:
            return metric(targets["label"], output)

        own = {name: functools.partial(of_targets, each) for name, each in self._metrics.items()}
        return Validation(
            graph, samples, self._measure_loss, lambda _: [QuantityScorer(), GatheringScorer(own)]
        )

    def _terms(self, module: Any, errors: Any) -> Any:
        """Each error's loss. `module` is numpy or mx.sym, which name these functions alike."""
        if self._settings.loss == "squared":
            return module.square(errors) * 0.5
        size, delta = module.abs(errors), self._settings.huber_delta
        if self._settings.loss == "absolute":
            return size
        inner = module.minimum(size, delta)
        return module.square(inner) * (0.5 / delta) + (size - inner)

    def _measure_loss(self, batch: Batch, outputs: Outputs) -> MetricSums:
        errors = (outputs[0] - batch.targets["label"])[batch.real]
        loss = float(self._terms(np, errors / self._std).sum()) / self._width
        return {"samples": float(len(errors)), "loss": loss}

    def _measure_step(self, batch: Batch, outputs: Outputs) -> MetricSums:
        truth, predictions = batch.targets["label"][batch.real], outputs[0][batch.real]
        sums = self._measure_loss(batch, outputs)
        errors, count = error_sums(truth, predictions), len(truth)
        # With the whole set's variance, R² is a mean over samples too.
        averages = averaged(from_errors(errors / max(count, 1), self._variance))
        sums |= {name: averages[name] * count for name in ("mae", "r2")}
        sums.update(zip(self._squared_names, errors[0].tolist(), strict=False))
        for name, metric in self._metrics.items():
            sums[name] = float(metric(truth, predictions)) * len(truth) if len(truth) else 0.0
        return sums

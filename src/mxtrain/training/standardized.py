"""Trains a dense layer on standardized features, and gives it back as a layer on the raw ones."""

from collections.abc import Callable
from typing import Any

import numpy as np

from mxtrain.engines.protocol import Arrays, Engine, Graph, OutputFuture, Step, UpdateRule
from mxtrain.runtime.mxnet_import import mx
from mxtrain.training.features import FeatureCache

_MEAN, _SCALE, _SLOT = "features_mean", "features_scale", "standardized/"
_VARIANCE_FLOOR = 0.01
"""The least variance, as a share of the mean, so a near-constant feature is not blown up."""


def standardized(features: Any, width: int) -> Any:
    mean, scale = (mx.sym.var(name, shape=(1, width)) for name in (_MEAN, _SCALE))
    return mx.sym.broadcast_mul(mx.sym.broadcast_sub(features, mean), scale)


class StandardizedTrainer:
    """A `Trainer` for a graph that has `standardized` before its last layer, which starts at 0.

    The layer as it trains is kept with the optimizer's state, so that resuming is exact.
    """

    def __init__(
        self,
        engine: Engine,
        cache: FeatureCache,
        layer: list[str],
        graph: Graph,
        rule: UpdateRule,
        weights: Arrays,
        optimizer_state: Arrays,
    ) -> None:
        """`layer` names its weight and its bias."""
        mean, variance = cache.moments()
        scale = (variance + _VARIANCE_FLOOR * variance.mean() + 1e-12) ** -0.5
        self._layer, self._start = layer, weights
        self._mean, self._scale = mean.astype(np.float32), scale.astype(np.float32)
        own = {n: optimizer_state.get(_SLOT + n, np.zeros_like(weights[n])) for n in layer}
        own |= {_MEAN: self._mean[None], _SCALE: self._scale[None]}
        self._inner = engine.trainer(graph, rule, weights | own, optimizer_state)
        self.sync_interval = self._inner.sync_interval

    def step(self, inputs: Arrays, step: Step) -> OutputFuture:
        return self._inner.step(inputs, step)

    def synchronize(self) -> None:
        self._inner.synchronize()

    def weights(self) -> Arrays:
        weight, bias = map(self._inner.weights().get, self._layer)
        weight = weight * self._scale
        bias = bias - (weight * self._mean).sum(axis=1)
        return self._start | dict(zip(self._layer, (weight, bias), strict=True))

    def optimizer_state(self) -> Arrays:
        trained = self._inner.weights()
        return self._inner.optimizer_state() | {_SLOT + n: trained[n] for n in self._layer}

    def gradients(self) -> Arrays:
        return self._inner.gradients()

    def activations(self, inputs: Arrays, wanted: Callable[[str], object]) -> Arrays:
        return self._inner.activations(inputs, wanted)

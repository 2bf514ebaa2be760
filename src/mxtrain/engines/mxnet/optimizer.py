"""MXNet's own optimizers, with all their state in arrays or derived from the step number."""

from typing import Any

from mxtrain.engines.buckets import Layout
from mxtrain.engines.mxnet.prepared import Operator
from mxtrain.engines.protocol import Arrays, Step, UpdateRule
from mxtrain.engines.updates import (
    SMALLEST_STATE,
    SMALLEST_WEIGHT,
    adam_correction,
    flushes_tiny_values,
    nadam_product,
    named_slot,
    saved_slot,
)
from mxtrain.runtime.mxnet_import import mx

_ADAMS = ("adam", "adamw")


class SegmentOptimizer:
    """Updates one flat run of weights that have the same multipliers, on one device."""

    def __init__(
        self, rule: UpdateRule, layout: Layout, weights: Any, gradients: Any, state: Arrays
    ) -> None:
        name = next(iter(layout.places))
        self._kind = rule.optimizer
        self._layout, self._weights, self._gradients = layout, weights, gradients
        self._lr_mult = rule.trainable[name].lr
        self._decay = rule.weight_decay * rule.trainable[name].decay
        options: dict[str, Any] = dict(rule.options)
        if self._kind == "lars":
            options["momentum_correction"] = False  # it would remember the last lr
        self._optimizer = mx.optimizer.create(
            "adam" if self._kind == "adamw" else self._kind,
            wd=0.0 if self._kind == "adamw" else self._decay,
            clip_gradient=rule.clip_gradient,
            param_idx2name={0: name},  # LARS exempts biases by name
            **options,
        )
        self._optimizer.wd_mult = {}
        self._state = self._optimizer.create_state(0, weights)
        parts = self._state if isinstance(self._state, tuple) else (self._state,)
        self._slots = {index: part for index, part in enumerate(parts) if part is not None}
        for index, slot in self._slots.items():
            if saved := saved_slot(index, layout, state):
                slot[:] = layout.pack(saved, slot.asnumpy())

        self._prepared = self._prepare()

    def update(self, step: Step) -> None:
        self._apply(step)
        if flushes_tiny_values(step):
            self._weights *= self._weights.abs() >= SMALLEST_WEIGHT
            for slot in self._slots.values():
                slot *= slot.abs() >= SMALLEST_STATE

    def _apply(self, step: Step) -> None:
        optimizer, lr = self._optimizer, step.lr * self._lr_mult
        if self._kind == "adamw" and self._decay:
            self._weights *= 1 - lr * self._decay
        if self._prepared:
            if self._kind in _ADAMS:  # the operator leaves the bias correction to its caller
                lr *= adam_correction(optimizer.beta1, optimizer.beta2, step.number + 1)
            self._prepared(lr)
            return
        optimizer.lr = lr
        optimizer._index_update_count[0] = step.number
        if self._kind == "nadam":
            # MXNet advances this product once per tensor, but it should be once per step.
            optimizer.m_schedule = nadam_product(optimizer.beta1, step.number)
        elif self._kind == "adamax":
            # MXNet divides by this state, which stays 0 for a weight that has had no gradient.
            mx.nd.clip(self._state[1], 1e-30, 1e38, out=self._state[1])
        optimizer.update(0, self._weights, self._gradients, self._state)

    def _prepare(self) -> Operator | None:
        """For the common optimizers, the one operator that MXNet's class would call."""
        optimizer = self._optimizer
        if self._kind in _ADAMS:
            name, own = "adam_update", ["beta1", "beta2", "epsilon"]
        elif self._kind in ("sgd", "nag") and optimizer.momentum:
            name, own = f"{self._kind}_mom_update", ["momentum"]
        else:
            return None
        return Operator(
            name,
            [self._weights, self._gradients, *self._slots.values()],
            self._weights,
            lr=0,
            wd=optimizer.wd,
            clip_gradient=optimizer.clip_gradient or -1,
            **{key: getattr(optimizer, key) for key in own},
        )

    def state(self) -> Arrays:
        return {
            name: array
            for index, slot in self._slots.items()
            for name, array in named_slot(index, self._layout, slot.asnumpy()).items()
        }

"""Updates all of a device's weights together. Values that change between steps live in tensors."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from mxtrain.engines.buckets import Layout
from mxtrain.engines.protocol import Arrays, Step, UpdateRule
from mxtrain.engines.torch.device import Device, to_numpy
from mxtrain.engines.torch.formulas import FACTORS, FORMULAS, Update, factors
from mxtrain.engines.updates import (
    GROWTH_INTERVAL,
    INITIAL_SCALE,
    LOSS_SCALE,
    PER_TENSOR,
    SCALE_LIMITS,
    SMALLEST_STATE,
    SMALLEST_WEIGHT,
    named_slot,
    saved_slot,
)
from mxtrain.runtime.mxnet_import import mx

NUMBERS = 1 + FACTORS
_SPARED_BY_LARS = ("gamma", "beta", "bias")


class Optimizer:
    def __init__(
        self, device: Device, rule: UpdateRule, layout: Layout, weights: Arrays, state: Arrays
    ) -> None:
        self._kind, self._layout = rule.optimizer, layout
        self.weights = device.floats(layout.pack(weights))
        self._stock = mx.optimizer.create(
            "adam" if self._kind == "adamw" else self._kind,
            clip_gradient=rule.clip_gradient,
            **rule.options,
        )
        # MXNet's optimizer defines the slots. Each starts as zeros or as a copy of the weights.
        fresh = self._stock.create_state(0, mx.nd.ones(1, mx.cpu()))
        self.slots = {
            index: device.floats(
                layout.pack(
                    saved_slot(index, layout, state),
                    layout.pack(weights) if part.asscalar() else None,
                )
            )
            for index, part in enumerate(fresh if isinstance(fresh, tuple) else (fresh,))
            if part is not None
        }

        lengths = np.diff([*(offset for offset, _ in layout.places.values()), layout.size])

        def for_each_value(by_tensor: Sequence[float]) -> Tensor:
            alike = len(set(by_tensor)) == 1
            return device.floats(by_tensor[:1] if alike else np.repeat(by_tensor, lengths))

        decays = [rule.weight_decay * rule.trainable[name].decay for name in layout.places]
        self._lr_mults = for_each_value([rule.trainable[name].lr for name in layout.places])
        self._decays = for_each_value(decays) if any(decays) else None
        if self._kind in PER_TENSOR:
            spared = _SPARED_BY_LARS if self._kind == "lars" else ()
            self._scaled = device.tensor(np.array([not n.endswith(spared) for n in layout.places]))
            self._tensor_decays = device.floats(decays)
            self._owners = device.tensor(np.arange(len(lengths), dtype=np.int32).repeat(lengths))

    def numbers(self, step: Step) -> list[float]:
        """The step's scalars for `update`. They are uploaded with the batch."""
        return [step.lr, *factors(self._kind, self._stock, step.number + 1)]

    def update(self, gradients: Tensor, numbers: Tensor) -> None:
        lr, *others = numbers.unbind()
        FORMULAS[self._kind](
            Update(
                stock=self._stock,
                weights=self.weights,
                gradients=gradients,
                slots=self.slots,
                lr=lr * self._lr_mults,
                decay=self._decays,
                factors=others,
                trust=self._trust,
            )
        )

    def flush_tiny_values(self) -> None:
        self.weights.mul_(self.weights.abs() >= SMALLEST_WEIGHT)
        for slot in self.slots.values():
            slot.mul_(slot.abs() >= SMALLEST_STATE)

    def state(self) -> Arrays:
        return {
            name: array
            for index, slot in self.slots.items()
            for name, array in named_slot(index, self._layout, to_numpy(slot)).items()
        }

    def _trust(self, other: Tensor, ratio: Callable[[Tensor, Tensor, Tensor], Tensor]) -> Tensor:
        ours, theirs = (
            torch.stack(torch._foreach_norm(list(self._layout.views(flat).values())))
            for flat in (self.weights, other)
        )
        applies = self._scaled & (ours > 0) & (theirs > 0)
        ratios = torch.where(applies, ratio(ours, theirs, self._tensor_decays), 1)
        return ratios.index_select(0, self._owners)


class LossScaler:
    """As in the MXNet engine: a step that overflows gets a gradient of 0 and halves the scale."""

    def __init__(self, device: Device, state: Arrays) -> None:
        self.numbers = device.floats(state.get(LOSS_SCALE, (INITIAL_SCALE, 0)))
        self.scale, self._clean_steps = self.numbers.unbind()

    def unscale(self, gradients: Tensor) -> None:
        """Unscale in place. Pass the summed gradients, so that all replicas agree on overflow."""
        finite = gradients.isfinite().all()
        gradients.div_(self.scale).masked_fill_(~finite, 0)
        grow = self._clean_steps.add_(1).mul_(finite) >= GROWTH_INTERVAL
        self.scale.mul_((1 + finite) / 2 * (1 + grow)).clamp_(*SCALE_LIMITS)
        self._clean_steps.mul_(~grow)

    def state(self) -> Arrays:
        return {LOSS_SCALE: to_numpy(self.numbers)}

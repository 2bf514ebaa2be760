"""The learning rate as a pure function of the step."""

import math
from collections.abc import Callable

from mxtrain.settings.schedule import ScheduleSettings

# Epoch fractions such as 0.1 are inexact, and must not move a drop by a step.
_ROUNDING = 1e-9


def schedule(
    settings: ScheduleSettings, base: float, steps_per_epoch: int, steps: int
) -> Callable[[int], float]:
    """The learning rate of step 0, 1, ... `steps` - 1."""
    warmup = round(settings.warmup_epochs * steps_per_epoch)
    shape = settings.schedule_shape

    def after_warmup(step: int) -> float:
        epoch = step / steps_per_epoch + _ROUNDING
        if shape == "factor":
            return base * settings.lr_factor ** math.floor(epoch / (settings.lr_factor_epoch or 1))
        if shape == "milestones":
            passed = sum(epoch >= milestone for milestone in settings.lr_scheduler_step or ())
            return base * settings.lr_factor**passed
        if shape == "constant":
            return base
        done = min(1.0, (step - warmup) / max(1, steps - warmup))
        cosine = (1 + math.cos(math.pi * done)) / 2
        left = (1 - done) ** settings.poly_power if shape == "poly" else cosine
        return settings.target_lr + (base - settings.target_lr) * left

    def lr(step: int) -> float:
        if step >= warmup:
            return after_warmup(step)
        if settings.warmup_mode == "constant":
            return settings.warmup_lr
        return settings.warmup_lr + (base - settings.warmup_lr) * (step + 1) / warmup

    return lr

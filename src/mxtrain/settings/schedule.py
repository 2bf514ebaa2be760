"""Hyperparameters for the learning rate schedule."""

from collections.abc import Iterator
from typing import Literal

from pydantic import PositiveFloat

from mxtrain.settings.declare import Group, setting, with_setting, with_value

_IMPLIED_BY = {"lr_factor_epoch": "factor", "lr_scheduler_step": "milestones", "poly_power": "poly"}

_WARMING_UP = with_setting("warmup_epochs")


class ScheduleSettings(Group):
    lr_schedule: Literal["constant", "factor", "milestones", "step", "poly", "cosine"] | None = (
        setting(
            None,
            "The learning rate schedule. `cosine` follows half a cosine from `learning_rate` down "
            "to `target_lr`, starting after warm-up. `step` means `milestones` if only "
            "`lr_scheduler_step` is set, and `factor` otherwise. Default: `poly` if `poly_power` "
            "is set, `milestones` if `lr_scheduler_step` is, `factor` if `lr_factor_epoch` or "
            "just `lr_factor` is, and otherwise `cosine`.",
            "lr_mode",
            "lr_scheduler",
        )
    )
    lr_factor: float = setting(
        0.1,
        "The factor that multiplies the learning rate at each drop.",
        "lr_scheduler_factor",
        "lr_decay",
        ge=0,
        le=1,
        only=with_value("lr_schedule", "factor", "milestones"),
    )
    lr_factor_epoch: float | None = setting(
        None,
        "Number of epochs between learning rate drops, which may be fractional. 0 is the same as "
        "leaving it unset. Default: 1.",
        "lr_decay_period",
        ge=0,
        only=with_value("lr_schedule", "factor"),
    )
    lr_scheduler_step: tuple[PositiveFloat, ...] | None = setting(
        None,
        "The epochs after which the learning rate drops, such as `30,60`.",
        "lr_multifactor",
        "lr_decay_epoch",
        "lr_step_epochs",
        only=with_value("lr_schedule", "milestones"),
    )
    poly_power: float = setting(
        2.0,
        "The exponent of polynomial decay. The learning rate is `target_lr` + (`learning_rate` - "
        "`target_lr`) * (1 - t)^`poly_power`, where t goes from 0 after warm-up to 1 at the end.",
        gt=0,
        only=with_value("lr_schedule", "poly"),
    )
    target_lr: float = setting(
        0.0,
        "The learning rate at the end of training.",
        "final_lr",
        ge=0,
        only=with_value("lr_schedule", "poly", "cosine"),
    )
    warmup_epochs: float = setting(
        0.0, "Length of the learning rate warm-up in epochs, which may be fractional.", ge=0
    )
    warmup_lr: float = setting(
        0.0, "The learning rate at the start of warm-up.", "warmup_begin_lr", ge=0, only=_WARMING_UP
    )
    warmup_mode: Literal["linear", "constant"] = setting(
        "linear",
        "`linear` rises from `warmup_lr` and reaches `learning_rate` at the last warm-up step. "
        "`constant` stays at `warmup_lr`.",
        only=_WARMING_UP,
    )

    def conflicts(self) -> Iterator[str]:
        if not self.lr_schedule and len(implied := self._implied()) > 1:
            yield f"{' and '.join(implied)} belong to different schedules; set lr_schedule."
        if self.schedule_shape == "milestones" and not self.lr_scheduler_step:
            yield "lr_schedule=milestones needs lr_scheduler_step, such as 30,60."
        if self.warmup_epochs and self.warmup_mode == "constant" and not self.warmup_lr:
            yield ("warmup_mode=constant would warm up with a learning rate of 0; set warmup_lr.")

    @property
    def schedule_shape(self) -> str:
        if self.lr_schedule == "step":
            by_milestones = self.lr_scheduler_step and not self.lr_factor_epoch
            return "milestones" if by_milestones else "factor"
        if self.lr_schedule:
            return self.lr_schedule
        if implied := self._implied():
            return _IMPLIED_BY[implied[0]]
        return "factor" if self.is_set("lr_factor") else "cosine"

    @property
    def chooses_schedule(self) -> bool:
        return bool(self.lr_schedule or self._implied() or self.is_set("lr_factor"))

    def _implied(self) -> list[str]:
        return [name for name in _IMPLIED_BY if self.is_set(name) and getattr(self, name)]

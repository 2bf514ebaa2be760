"""The engine's speed settings, and the estimate of whether compiling is worth it."""

from dataclasses import dataclass

import torch

from mxtrain.job.communicator import Heartbeat
from mxtrain.torchops.tuning import SHARE_SAVED_BY_COMPILING, seconds_to_compile


@dataclass(frozen=True)
class Tuning:
    precision: torch.dtype
    graphs: bool
    compiles: bool | None
    """Whether to use torch.compile. None means only if it is worth it."""
    timeout: float
    """The seconds that the supervisor allows for each device's compilation."""
    heartbeat: Heartbeat


def worth_compiling(
    pass_seconds: float, steps: int, operators: int, devices: int, timeout: float
) -> tuple[bool, str]:
    """Whether compiling would save time, and the reason for the log."""
    each = seconds_to_compile(operators)
    cost, saving = devices * each, SHARE_SAVED_BY_COMPILING * pass_seconds * steps
    reason = f"it would take about {cost:.0f} s and save about {saving:.0f} s"
    if saving > cost and each > timeout / 2:
        return False, f"{reason}, but startup_timeout leaves too little time"
    return saving > cost, reason

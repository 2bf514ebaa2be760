"""Metric lines, the regexes that find them, and metrics.json."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mxtrain.job.files import json_bytes, write_whole
from mxtrain.job.logs import log

METRICS_FORMAT = 1
SPLITS = ("Train", "Validation", "Test")
HELD_OUT = SPLITS[1:]
_MOST_DECIMALS = 20
_NUMBER = r"([-+0-9.eE]+)"

Metrics = dict[str, float]
MetricSums = dict[str, float]
"""Each metric added up over samples, and their count under `samples`.

A name that starts with `sum:` is an intermediate sum, not a metric.
"""


SPEED_REGEXES = {
    "train:throughput": rf"Speed: {_NUMBER} samples/sec",
    "train:learning_rate": rf"samples/sec lr={_NUMBER}",
}


@dataclass(frozen=True)
class Metric:
    """One value that a task logs after each epoch."""

    name: str
    title: str
    higher_is_better: bool
    splits: tuple[str, ...] = SPLITS
    suffix: str = ""
    """A regular expression for what follows the name in the log."""

    def regexes(self) -> dict[str, str]:
        pattern = f"{self.name}{self.suffix}={_NUMBER}"
        return {f"{s.lower()}:{self.name}": rf"Epoch\[\d+\] {s}-{pattern}" for s in self.splits}


LOSS = Metric("loss", "Loss", higher_is_better=False)
OBJECTIVE = Metric("objective", "The selection metric", True, splits=("Validation",))


def add_sums(total: MetricSums, more: MetricSums) -> None:
    for name, value in more.items():
        total[name] = total.get(name, 0.0) + value


def means(sums: MetricSums) -> Metrics:
    count = sums.get("samples")
    names = (name for name in sums if name != "samples" and not name.startswith("sum:"))
    return {name: sums[name] / count for name in names} if count else {}


def log_epoch(
    epoch: int, split: str, metrics: Mapping[str, float], selected: str | None = None
) -> None:
    """Log an epoch's metrics in the format of AWS's built-in algorithm.

    The `selected` validation metric is repeated under a fixed name, which one regex finds.
    """
    if split == "Validation" and selected and selected in metrics:
        metrics = {**metrics, OBJECTIVE.name: metrics[selected]}
    for name, value in metrics.items():
        if name != "samples":
            log.info("Epoch[%d] %s-%s=%s", epoch, split, name, as_text(value))


def as_text(value: float, decimals: int = 6) -> str:
    """Format a metric, with more decimals if a small value would lose its digits."""
    if 0 < abs(value) < 1:
        decimals = min(max(decimals, 3 - math.floor(math.log10(abs(value)))), _MOST_DECIMALS)
    return f"{value:.{decimals}f}"


def write_metrics(
    folder: Path,
    status: str,
    history: Sequence[Metrics],
    final: Metrics,
    details: Mapping[str, Any],
) -> None:
    content = {
        "format_version": METRICS_FORMAT,
        "status": status,
        "history": [_for_json(entry) for entry in history],
        "final": _for_json(final),
        **details,
    }
    write_whole(folder / "metrics.json", json_bytes(content))


def _for_json(metrics: Metrics) -> dict[str, float | None]:
    """Replace NaN, which a user's metric may be and JSON does not allow, with null."""
    return {name: value if math.isfinite(value) else None for name, value in metrics.items()}

"""Which epoch is best, and when to stop early."""

import math
from collections.abc import Sequence

from mxtrain.job.metrics import Metric, Metrics
from mxtrain.settings.run import RunSettings
from mxtrain.training.state import State


def remember_if_best(state: State, metric: Metric) -> None:
    """Keep the latest weights if they score best. A resumed job may have changed the metric."""
    history, best = state.position.history, state.position.best_epoch
    to_beat = -math.inf if best is None else _score(history[best], metric)
    if _score(history[-1], metric) > to_beat:
        state.position.best_epoch, state.best = len(history) - 1, state.weights


def should_stop_early(history: Sequence[Metrics], metric: Metric, settings: RunSettings) -> bool:
    """Decide from the history alone, so that a resumed job decides as the first run did."""
    if not settings.early_stopping or len(history) < settings.early_stopping_min_epochs:
        return False
    best, stale, tolerance = -math.inf, 0, settings.early_stopping_tolerance
    for score in (_score(each, metric) for each in history if f"validation_{metric.name}" in each):
        improved = score > (best + abs(best) * tolerance if math.isfinite(best) else best)
        best, stale = max(best, score), 0 if improved else stale + 1
    return stale >= settings.early_stopping_patience


def _score(entry: Metrics, metric: Metric) -> float:
    """The metric as a score to maximize. A missing or NaN value is the worst."""
    value = entry.get(f"validation_{metric.name}", math.nan)
    return -math.inf if math.isnan(value) else value if metric.higher_is_better else -value

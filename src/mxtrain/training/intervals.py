"""The 95% interval of a metric, from its scores on independent blocks of samples."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

Interval = tuple[float, float]
_OVERLAP_OF_A_FOLD = 0.125


def score_and_interval(
    kind: str, counts: NDArray[Any], sums: NDArray[Any], *, are_periods: bool, folds: int = 1
) -> tuple[float, Interval | None]:
    """Return a metric and its interval. `kind` is a `MainMetric`'s, and `sums` has a row per block.

    The standard error is the jackknife's. If the blocks `are_periods`, the interval is for one more
    period and not for the mean of all, since a model's score drifts with time.
    """
    from scipy.special import stdtrit

    def score(means: NDArray[Any]) -> NDArray[Any]:
        return (np.sqrt(means.clip(0)) if kind == "root" else means).mean(axis=-1)

    samples, blocks = counts.sum(), len(counts)
    value = float(score(sums.sum(axis=0) / samples))
    if blocks < 2 or not math.isfinite(value):
        return value, None
    without_one = score((sums.sum(axis=0) - sums) / (samples - counts)[:, None])
    variance = float(without_one.var()) * (blocks - 1) * (blocks + 1 if are_periods else 1)
    # Folds train on each other's samples, so their errors are correlated.
    overlap = 1 if are_periods else 1 + _OVERLAP_OF_A_FOLD * (folds - 1)
    t = float(stdtrit(blocks - 1, 0.975))
    if kind == "share":
        # Without a single error, the variance says nothing, and only the count does.
        effective = value * (1 - value) / variance if variance > 1e-18 else samples
        return value, _wilson(
            value, min(effective, samples) / overlap, t if effective < samples else 1.96
        )
    if kind == "root" and are_periods and (each := score(sums / counts[:, None])).all():
        # One bad period would dominate the jackknife.
        logs = np.log(each)
        margin = t * float(logs.std(ddof=1)) * math.sqrt(1 + 1 / blocks)
        low, high = np.exp(logs.mean() + np.array([-margin, margin])).tolist()
        return value, (min(low, value), max(high, value))
    margin = t * math.sqrt(variance * overlap)
    if kind == "mean" or not value:
        return value, (value - margin, value + margin)
    factor = math.exp(min(margin / value, 30))  # an error is never below 0, and is skewed upwards
    return value, (value / factor, value * factor)


def _wilson(share: float, samples: float, z: float) -> Interval:
    centre = share * samples + z**2 / 2
    margin = z * math.sqrt(samples * share * (1 - share) + z**2 / 4)
    return max((centre - margin) / (samples + z**2), 0), min(
        (centre + margin) / (samples + z**2), 1
    )

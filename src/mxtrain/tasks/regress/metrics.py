"""RMSE, MAE and R², as scikit-learn defines them: for each target, and then their mean."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from mxtrain.data.loading.feed import Targets
from mxtrain.job.communicator import Communicator
from mxtrain.job.metrics import Metrics

PerTarget = dict[str, NDArray[Any]]
"""For each metric, one value per target."""


class QuantityScorer:
    """Computes RMSE, MAE and R² across hosts, which exchange only sums."""

    def __init__(self) -> None:
        self._truth: list[NDArray[Any]] = []
        self._errors: Any = 0.0

    def add(self, targets: Targets, predictions: NDArray[Any], *_: NDArray[Any]) -> None:
        self._truth.append(targets["label"])
        self._errors += error_sums(targets["label"], predictions)

    def metrics(self, comm: Communicator) -> Metrics:
        return averaged(self.by_target(comm))

    def by_target(self, comm: Communicator) -> PerTarget:
        count, _, variance = moments(np.concatenate(self._truth), comm)
        return from_errors(_total(self._errors, comm) / count, variance)


def error_sums(truth: NDArray[Any], predictions: NDArray[Any]) -> NDArray[Any]:
    """The sums of squared and of absolute errors, as two rows with a column per target."""
    errors = predictions - truth
    return np.stack([np.square(errors).sum(axis=0), np.abs(errors).sum(axis=0)])


def moments(values: NDArray[Any], comm: Communicator) -> tuple[int, NDArray[Any], NDArray[Any]]:
    """The count of all hosts' rows, and each column's mean and variance."""
    count = sum(comm.all_gather(len(values)))
    mean = _total(values.sum(axis=0), comm) / max(count, 1)
    variance = _total(np.square(values - mean).sum(axis=0), comm) / max(count, 1)
    variance[variance <= np.square(1e-10 * mean)] = 0  # just rounding error in the mean
    return count, mean, variance


def from_errors(mean_errors: NDArray[Any], variance: NDArray[Any]) -> PerTarget:
    """Each target's metrics. R² for a constant target is 1 if predicted exactly, and 0 if not."""
    squared, absolute = mean_errors
    unexplained = np.divide(squared, variance, out=np.sign(squared), where=variance > 0)
    return {"rmse": np.sqrt(squared), "mae": absolute, "r2": 1 - unexplained}


def averaged(per_target: PerTarget) -> Metrics:
    return {name: float(values.mean()) for name, values in per_target.items()}


def _total(own: NDArray[Any], comm: Communicator) -> NDArray[Any]:
    return np.sum(comm.all_gather(own.tolist()), axis=0)

"""Projects each table row to a low-dimensional point, so that similar rows stay close."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mxtrain.data.samples import Samples
from mxtrain.data.tables.columns import Category
from mxtrain.job.communicator import Communicator

DIMENSIONS = 8
_VALUES_AT_ONCE = 1 << 22
_MISSING = 2.0
"""Where a missing value lies, in standard deviations from the mean."""


def points_of(sets: Sequence[Samples], width: int, hosts: Communicator) -> list[NDArray[Any]]:
    """For each set, (rows, DIMENSIONS). Each dimension is a random sum of different columns."""
    weights = np.random.default_rng(0).uniform(0.5, 1, width) / np.sqrt(width)
    weights *= np.random.default_rng(1).choice([-1, 1], width)
    points = [np.zeros((len(samples), DIMENSIONS), np.float32) for samples in sets]
    step = max(1, _VALUES_AT_ONCE // max(1, *hosts.all_gather(sum(map(len, sets)))))
    for first in range(0, width, step):
        columns = np.arange(first, min(first + step, width))
        parts = [_values(samples, columns) for samples in sets]
        with np.errstate(over="ignore"):
            own = [np.nansum(parts[0] ** power, axis=0).tolist() for power in (0, 1, 2)]
        count, total, squares = np.sum(hosts.all_gather(own), axis=0)
        mean = total / np.maximum(count, 1)
        std = np.sqrt(np.maximum(squares / np.maximum(count, 1) - mean**2, 0))
        directions = np.eye(DIMENSIONS)[columns % DIMENSIONS] * weights[columns, None]
        for found, values in zip(points, parts, strict=True):
            values = np.nan_to_num((values - mean) / np.where(std, std, 1), nan=_MISSING)
            found += values @ directions
    return points


def _values(samples: Samples, columns: NDArray[Any]) -> NDArray[Any]:
    if not len(samples):
        return np.empty((0, len(columns)))
    content: Any = samples.content
    rows = content.reshape(len(content), -1)[:, columns[0] : columns[-1] + 1]
    values = rows[samples.positions].astype(np.float64)
    for index, column in enumerate(columns.tolist() if samples.schema else ()):
        if samples.schema and isinstance(samples.schema.columns[column], Category):
            values[:, index] = np.sin(values[:, index] * 2.4 + 1)  # their order means nothing
    return values

"""Exact quantiles of columns whose rows may be spread over several hosts."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mxtrain.job.communicator import Communicator

_CELLS_AT_ONCE = 1 << 22


def quantiles(
    rows: NDArray[Any], positions: NDArray[Any], shares: Sequence[float], shards: Communicator
) -> NDArray[Any]:
    """(shares, columns), like `nanquantile` with method="lower". 0 for an empty column."""
    step = min(1024, _CELLS_AT_ONCE // (1 + max(shards.all_gather(len(positions)))) + 1)
    found = np.empty((len(shares), rows.shape[1]), np.float32)
    for part in (slice(first, first + step) for first in range(0, rows.shape[1], step)):
        columns = np.ascontiguousarray(rows[:, part].T, np.float32).take(positions, axis=1)
        columns.sort()  # NaN goes to the end
        found[:, part] = _bisect(columns, shares, shards).T
    return np.nan_to_num(found)


def _bisect(columns: NDArray[Any], shares: Sequence[float], shards: Communicator) -> NDArray[Any]:
    """Find each quantile bit by bit, so that hosts exchange only counts of smaller values."""
    filled = np.sum(shards.all_gather((~np.isnan(columns)).sum(axis=1).tolist()), axis=0)
    ranks = np.outer(np.maximum(filled - 1, 0), shares).astype(np.int64)
    found = np.zeros(ranks.shape, np.uint32)
    for bit in reversed(range(32)):
        trial = found | np.uint32(1 << bit)
        smaller = [c.searchsorted(t).tolist() for c, t in zip(columns, _float(trial), strict=True)]
        found = np.where(np.sum(shards.all_gather(smaller), axis=0) <= ranks, trial, found)
    return _float(found)


def _float(keys: NDArray[Any]) -> NDArray[Any]:
    """The float32 values that these order-preserving integer keys encode."""
    return np.where(keys >> 31, keys ^ np.uint32(1 << 31), ~keys).view(np.float32)

"""Quantiles of columns, from the rows of all hosts or a seeded sample of them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mxtrain.job.communicator import Communicator, all_gather_bytes

_MOST_ROWS = 100_000
_MOST_CELLS = 1 << 23


def gather_rows(rows: NDArray[Any], positions: NDArray[Any], shards: Communicator) -> NDArray[Any]:
    """The same float32 rows on every host: all of them, or an equal share of each shard."""
    most = min(_MOST_ROWS, _MOST_CELLS // rows.shape[1])
    if (total := sum(shards.all_gather(len(positions)))) > most:
        count = -(-len(positions) * most // total)
        positions = np.sort(np.random.default_rng(0).choice(positions, count, replace=False))
    parts = all_gather_bytes(shards, rows[positions].astype(np.float32).tobytes())
    return np.frombuffer(b"".join(parts), np.float32).reshape(-1, rows.shape[1])


def quantiles(rows: NDArray[Any], shares: Sequence[float]) -> NDArray[Any]:
    """(shares, columns), as `nanquantile` with method="lower" but faster. 0 for an empty column."""
    ordered = np.sort(np.vstack([rows, np.full(rows.shape[1], np.nan, rows.dtype)]), axis=0)
    last = np.maximum((~np.isnan(rows)).sum(axis=0) - 1, 0)  # NaN is sorted to the end
    found = np.take_along_axis(ordered, np.outer(shares, last).astype(np.int64), axis=0)
    return np.nan_to_num(found) + 0  # -0 becomes 0

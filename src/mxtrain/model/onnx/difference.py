"""How far an output is from MXNet's."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

_LEAST_SCALE = 0.1
"""A floor for the scale, since an output that is almost zero is mostly rounding error."""
_MASKED = 1e9
"""A value of this size may stand for infinity, so it is left out of the scale."""
_MOST_COLUMNS = 8


def difference(
    found: NDArray[Any], expected: NDArray[Any], least_scale: float = _LEAST_SCALE
) -> float:
    """The largest absolute difference, relative to the largest expected value."""
    finite = np.isfinite(expected)
    if found.shape != expected.shape or not np.isfinite(found[finite]).all():
        return math.inf
    if not np.array_equal(found[~finite], expected[~finite], equal_nan=True):
        return math.inf
    found, expected = (np.where(finite, each, 0).astype(np.float64) for each in (found, expected))
    # In rows of detections, the coordinates would dwarf the scores.
    is_table = expected.ndim > 2 and expected.shape[-1] <= _MOST_COLUMNS < expected.shape[-2]
    axes = tuple(range(expected.ndim - is_table))
    sizes = np.abs(expected)
    scale = np.maximum(sizes, sizes.max(axes, initial=least_scale, where=sizes < _MASKED))
    return float((np.abs(found - expected) / scale).max(initial=0))

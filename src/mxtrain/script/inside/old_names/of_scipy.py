"""Replacements for APIs removed from SciPy since version 1.7."""

import math
from collections.abc import Callable, Sequence
from typing import Any


def derivative(
    func: Callable[..., Any],
    x0: Any,
    dx: float = 1.0,
    n: int = 1,
    args: Sequence[Any] = (),
    order: int = 3,
) -> Any:
    """The `n`th derivative, by central differences over `order` points."""
    import numpy as np

    if order <= n or order % 2 == 0:
        raise ValueError(f"order must be odd and greater than n={n}, not {order}.")
    steps = np.arange(order) - order // 2
    weights = math.factorial(n) * np.linalg.inv(np.vander(steps, increasing=True))[n]
    values = (func(x0 + step * dx, *args) for step in steps)
    return sum(weight * value for weight, value in zip(weights, values, strict=True)) / dx**n


def dense(matrix: Any) -> Any:
    return matrix.toarray()


def binom_test(x: Any, n: Any = None, p: float = 0.5, alternative: str = "two-sided") -> float:
    """`x` is the number of successes, or a pair of successes and failures."""
    import numpy as np
    from scipy.stats import binomtest

    counts = np.atleast_1d(x).astype(int)
    return binomtest(counts[0], counts.sum() if len(counts) == 2 else int(n), p, alternative).pvalue


def itemfreq(a: Any) -> Any:
    import numpy as np

    return np.column_stack(np.unique(a, return_counts=True))


def median_absolute_deviation(
    x: Any,
    axis: int | None = 0,
    center: Any = None,
    scale: float = 1.4826,
    nan_policy: str = "propagate",
) -> Any:
    """Unlike median_abs_deviation, this multiplies by the scale, and scales by default."""
    import numpy as np
    from scipy.stats import median_abs_deviation

    return scale * median_abs_deviation(x, axis, center or np.median, nan_policy=nan_policy)

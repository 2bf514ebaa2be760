"""Divides the training samples into a part to train on and a part to evaluate on.

The arrays here cover the samples of all hosts.
"""

from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from mxtrain.data.randomness import SPLIT, random_stream
from mxtrain.settings.samples import FOLDS

BLOCKS = 200
"""The maximum blocks in a held-out set. Their independent scores give the confidence interval."""
_PERIODS = 5
_SHARE_OF_A_PERIOD = 0.1


class Part(NamedTuple):
    trained: NDArray[Any]
    held: NDArray[Any]
    blocks: NDArray[Any]
    """The block of each sample, whether it is held out or not."""


class Splitter(Protocol):
    def split(self, share: float) -> Part: ...

    def fold(self, number: int, count: int) -> Part:
        """One of `count` parts that hold out different samples."""


class GroupSplitter:
    """Holds out whole groups, taking the same share from each stratum."""

    def __init__(self, groups: NDArray[Any], strata: NDArray[Any], seed: int) -> None:
        """`groups` gives, for each sample, the index of the first sample in its group."""
        firsts, self._groups = np.unique(groups, return_inverse=True)
        shuffled = random_stream(seed, SPLIT).permutation(len(firsts))
        self._order = shuffled[np.argsort(strata[firsts][shuffled], kind="stable")]
        self._strata = strata[firsts][self._order]
        self._indices = np.argsort(self._order)[self._groups]
        self._blocks = (np.argsort(shuffled) % BLOCKS)[self._groups]

    def split(self, share: float) -> Part:
        """Hold out `share` of the groups, but leave every stratum a group to train on."""
        _, starts, sizes = np.unique(self._strata, return_index=True, return_counts=True)
        if share * len(self._groups) >= 0.5:  # hold out at least one of a few large groups
            share = max(share, 1 / len(self._order))
        # Rounding the running total, not each stratum, keeps the share true with many small strata.
        wanted = np.diff(np.floor(np.cumsum(sizes) * share + 0.5), prepend=0)
        index_in_stratum = np.arange(len(self._order)) - np.repeat(starts, sizes)
        held = (index_in_stratum < np.repeat(np.minimum(wanted, sizes - 1), sizes))[self._indices]
        return Part(~held, held, self._blocks)

    def fold(self, number: int, count: int) -> Part:
        held = self._indices % FOLDS == number
        return Part(~held, held, self._blocks)


class TimeSplitter:
    """Holds out the latest rows. Equal times stay together, and undated rows are trained on."""

    def __init__(self, times: NDArray[Any]) -> None:
        known = np.sort(times[~np.isnan(times)])
        later = 1 - np.searchsorted(known, times, "right") / max(len(known), 1)
        self._later = np.where(times > known[:1].min(initial=np.inf), later + 1e-9, np.inf)
        """For each row, the share of the rows that come after it."""

    def split(self, share: float) -> Part:
        return self._between(0, share, _PERIODS)

    def fold(self, number: int, count: int) -> Part:
        """Hold out a tenth of the rows, earlier for each fold. Later rows are not trained on."""
        start = number * _SHARE_OF_A_PERIOD
        return self._between(start, start + _SHARE_OF_A_PERIOD, -(-_PERIODS // count))

    def _between(self, start: float, end: float, periods: int) -> Part:
        blocks = self._later.clip(0, 1) / (end - start) * periods
        trained = self._later >= end
        return Part(trained, ~trained & (self._later >= start), blocks.astype(np.int64) % BLOCKS)

"""Splits a job's training set, on any number of hosts. All hosts make the same calls."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mxtrain.data.gathering import all_gather_rows
from mxtrain.data.holdout import copies
from mxtrain.data.holdout.matching import Matcher
from mxtrain.data.holdout.splitters import GroupSplitter, Part, Splitter, TimeSplitter
from mxtrain.data.holdout.times import times_by
from mxtrain.data.loading.feed_builder import LabelledSet
from mxtrain.data.tables.schema import TableSchema
from mxtrain.settings.data import DataSettings


class Split(NamedTuple):
    train: LabelledSet
    held: LabelledSet
    blocks: NDArray[Any]
    """For each of this host's held-out samples."""


@dataclass
class TrainingSet:
    whole: LabelledSet
    strata: NDArray[Any]
    """A number for each of this host's samples. A split takes the same share of each number."""
    are_classes: bool
    schema: TableSchema | None
    settings: DataSettings
    matcher: Matcher
    is_old: bool
    """The job resumes a checkpoint that split each shard by itself, at random."""
    has_ungrouped_copies: bool = False
    _splitter: tuple[Splitter, NDArray[Any]] | None = None

    def __post_init__(self) -> None:
        self._shards, self._times = self.matcher.shards(self.whole), None
        if (split_by := self.settings.split_by) and split_by != "random":
            self._times = times_by(split_by, self.whole.samples, self.schema, self._shards)

    @property
    def is_dated(self) -> bool:
        return self._times is not None

    def split(self) -> Split:
        share = self.settings.validation_split
        if not self.is_old:
            return self._own(lambda splitter: splitter.split(share))
        singles = np.arange(len(self.strata))
        return self._sets(GroupSplitter(singles, self.strata, self.settings.seed).split(share))

    def fold(self, number: int) -> Split:
        return self._own(lambda splitter: splitter.fold(number, self.settings.validation_folds))

    def _make_splitter(self) -> tuple[Splitter, NDArray[Any]]:
        """With the place that it gives to each sample of all shards."""
        whole, order = self.whole, np.arange(self.whole.total)
        if self._times is not None:
            return TimeSplitter(self._times), order
        if whole.sharded:  # a restarted job's hosts may get other shards
            order = np.argsort(self.matcher.digests(whole), kind="stable")
        strata = all_gather_rows(self._shards, self.strata.astype(np.int64))[order]
        _, classes, sizes = np.unique(
            strata * self.are_classes, return_inverse=True, return_counts=True
        )
        likenesses = list(self.matcher.likenesses([whole], order, may_decode=True))
        groups, self.has_ungrouped_copies = copies.grouped(likenesses, sizes[classes])
        return GroupSplitter(groups, strata, self.settings.seed), np.argsort(order)

    def _own(self, part_of: Callable[[Splitter], Part]) -> Split:
        splitter, places = self._splitter = self._splitter or self._make_splitter()
        own = places[self.matcher.own_part(self.whole)]
        return self._sets(Part(*(each[own] for each in part_of(splitter))))

    def _sets(self, part: Part) -> Split:
        def chosen(mask: NDArray[Any]) -> LabelledSet:
            whole, sizes = self.whole, self._shards.all_gather(int(mask.sum()))
            return LabelledSet(whole.samples.select(mask), whole.sharded, sizes, whole.targets)

        return Split(chosen(part.trained), chosen(part.held), part.blocks[part.held])

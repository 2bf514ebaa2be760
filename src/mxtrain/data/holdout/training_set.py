"""Splits a job's training set, on any number of hosts. All hosts make the same calls."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mxtrain.data.dataset import TargetEncoder
from mxtrain.data.gathering import all_gather_rows
from mxtrain.data.holdout import copies
from mxtrain.data.holdout.matching import Matcher
from mxtrain.data.holdout.split_keys import SplitKey
from mxtrain.data.holdout.splitters import GroupSplitter, Part, Splitter, TimeSplitter
from mxtrain.data.loading.feed import rows_of
from mxtrain.data.loading.feed_builder import LabelledSet
from mxtrain.job.communicator import Communicator
from mxtrain.settings.data import DataSettings


class Split(NamedTuple):
    train: LabelledSet
    held: LabelledSet
    blocks: NDArray[Any]
    """The block of each of this host's held-out samples."""


@dataclass
class TrainingSet:
    whole: LabelledSet
    encoder: TargetEncoder
    key: SplitKey | None
    settings: DataSettings
    matcher: Matcher
    is_old: bool
    """Whether the job resumes a checkpoint that split each shard separately, at random."""
    has_ungrouped_copies: bool = False
    _splitter: tuple[Splitter, NDArray[Any]] | None = None

    @property
    def is_dated(self) -> bool:
        return bool(self.key and self.key.are_times)

    @property
    def _shards(self) -> Communicator:
        return self.matcher.shards(self.whole)

    def split(self) -> Split:
        share = self.settings.validation_split
        if not self.is_old:
            return self._own(lambda splitter: splitter.split(share))
        strata = self.encoder.strata(rows_of(self.whole.targets, self.whole.samples.positions))
        singles = GroupSplitter(np.arange(len(strata)), strata, self.settings.seed)
        return self._sets(singles.split(share))

    def fold(self, number: int) -> Split:
        return self._own(lambda splitter: splitter.fold(number, self.settings.validation_folds))

    def _make_splitter(self) -> tuple[Splitter, NDArray[Any]]:
        """The splitter, and each sample's index in the splitter's order, for all shards."""
        whole, order = self.whole, np.arange(self.whole.total)
        if self.key and self.key.are_times:
            return TimeSplitter(self.key.values), order
        if whole.sharded:  # a restarted job's hosts may get other shards
            order = np.argsort(self.matcher.digests(whole), kind="stable")
        targets = rows_of(whole.targets, whole.samples.positions)
        strata = self.encoder.strata(
            {name: all_gather_rows(self._shards, own)[order] for name, own in targets.items()}
        )
        _, classes, sizes = np.unique(
            strata * (not self.encoder.kind.continuous), return_inverse=True, return_counts=True
        )
        likenesses = list(self.matcher.likenesses([whole], order, may_decode=True))
        groups, self.has_ungrouped_copies = copies.grouped(likenesses, sizes[classes])
        if self.key:
            groups = copies.with_same_key(groups, self.key.values[order])
        return GroupSplitter(groups, strata, self.settings.seed), np.argsort(order)

    def _own(self, part_of: Callable[[Splitter], Part]) -> Split:
        splitter, indices = self._splitter = self._splitter or self._make_splitter()
        own = indices[self.matcher.own_part(self.whole)]
        return self._sets(Part(*(each[own] for each in part_of(splitter))))

    def _sets(self, part: Part) -> Split:
        def chosen(mask: NDArray[Any]) -> LabelledSet:
            whole, sizes = self.whole, self._shards.all_gather(int(mask.sum()))
            return LabelledSet(whole.samples.select(mask), whole.sharded, sizes, whole.targets)

        return Split(chosen(part.trained), chosen(part.held), part.blocks[part.held])

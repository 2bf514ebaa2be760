"""Gathers sample digests and signatures from all hosts, and finds the duplicates."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from mxtrain.data.fingerprint import digests_of, label_digests
from mxtrain.data.gathering import all_gather_rows
from mxtrain.data.holdout import copies
from mxtrain.data.holdout.points import points_of
from mxtrain.data.images.scan import EncodedImages, Scanner
from mxtrain.data.images.signatures import SIGNATURE, signatures
from mxtrain.data.loading.feed_builder import LabelledSet
from mxtrain.data.samples import LazySamples, Samples
from mxtrain.data.shapes import chunks
from mxtrain.job.communicator import Communicator, SingleHost
from mxtrain.settings.summary import DataSummary


@dataclass(frozen=True)
class Matcher:
    """Finds duplicate samples. All hosts make the same calls, and get the same answers."""

    summary: DataSummary
    hosts: Communicator
    scanner: Scanner

    def shards(self, of: LabelledSet) -> Communicator:
        return self.hosts if of.sharded else SingleHost()

    def own_part(self, of: LabelledSet) -> slice:
        """Where this host's samples lie among those of all shards."""
        first = sum(of.sizes[: self.shards(of).rank])
        return slice(first, first + len(of.samples))

    def digests(self, of: LabelledSet) -> NDArray[Any]:
        return all_gather_rows(self.shards(of), digests_of(of.samples))

    def likenesses(
        self, sets: Sequence[LabelledSet], order: NDArray[Any], *, may_decode: bool
    ) -> Iterator[copies.Likeness]:
        """Likenesses among the samples of these sets, concatenated and then put in `order`."""
        if any(isinstance(each.samples.content, LazySamples) for each in sets):
            return iter(())
        if sets[0].samples.is_exact or len(sets[0].samples.inputs) > 1:
            return copies.of_equals(np.concatenate([self.digests(each) for each in sets])[order])
        if not self.summary.is_image:
            width = max(self.hosts.all_gather(_width(sets[0].samples)))
            parts = points_of([each.samples for each in sets], width, self.hosts)
            points = self._joined(sets, parts)[order]
            labels = self._joined(sets, [label_digests(each) for each in sets])[order]
            return copies.of_rows(points, labels)
        digests = np.concatenate([self.digests(each) for each in sets])[order]
        found, undecoded = None, [(s := e.samples.scan) and s.signatures is None for e in sets]
        if may_decode or not any(self.hosts.all_gather(any(undecoded))):
            found = self._joined(sets, [self._signatures(each) for each in sets])[order]
        return copies.of_images(digests, found, are_photos=self.summary.has_photos)

    def copies_of_training(self, train: LabelledSet, other: LabelledSet) -> NDArray[Any]:
        """A mask of this host's `other` samples that certainly duplicate a training sample."""
        count = train.total + other.total
        likenesses = self.likenesses([train, other], np.arange(count), may_decode=False)
        certain = list(itertools.takewhile(lambda each: each.is_sure, likenesses))
        # Identical files are always duplicates, however many. The rest may only look alike.
        groups = copies.grouped(certain[:1], np.full(count, 2 * count)).numbers
        alike = copies.grouped(certain, np.full(count, count // 10)).numbers
        return (np.minimum(groups, alike) < train.total)[train.total :][self.own_part(other)]

    def groups_within(self, of: LabelledSet) -> NDArray[Any]:
        """A group number for each of this host's samples, shared by duplicates within the set."""
        likenesses = list(self.likenesses([of], np.arange(of.total), may_decode=False))
        firsts = copies.grouped(likenesses, np.full(of.total, of.total // 5)).numbers
        return np.unique(firsts, return_inverse=True)[1][self.own_part(of)]

    def _joined(self, sets: Sequence[LabelledSet], parts: Sequence[NDArray[Any]]) -> NDArray[Any]:
        pairs = zip(sets, parts, strict=True)
        return np.concatenate([all_gather_rows(self.shards(each), own) for each, own in pairs])

    def _signatures(self, of: LabelledSet) -> NDArray[Any]:
        samples, content = of.samples, of.samples.content
        if not len(samples):
            return np.zeros(0, SIGNATURE)
        if isinstance(content, np.ndarray):
            found = [signatures(content[rows]) for rows in chunks(content)]
            return np.concatenate(found)[samples.positions]
        scan, images = samples.scan, cast(EncodedImages, content)
        if not scan or scan.signatures is None:
            replicas = SingleHost() if of.sharded else self.hosts
            scan = self.scanner.scan(
                images, samples.positions, replicas, len(samples), decodes=True
            )
        assert scan.signatures is not None
        return scan.signatures[scan.at(samples.positions)]


def _width(samples: Samples) -> int:
    content: Any = samples.content
    return int(np.prod(content.shape[1:])) if len(samples) else 0

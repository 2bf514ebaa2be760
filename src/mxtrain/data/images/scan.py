"""Reads every image in a set once before training, to check it and to fingerprint it."""

import hashlib
import itertools
from collections.abc import Callable, Mapping
from concurrent.futures import Executor
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from mxtrain.data.gathering import all_gather_rows
from mxtrain.data.images.signatures import SIGNATURE, THUMBNAIL_SIDE, signatures
from mxtrain.data.skipped import BadSample
from mxtrain.job.communicator import Communicator, all_gather_large
from mxtrain.job.progress import progress

_FACTS = np.dtype([("digest", np.uint64), ("range", np.int32, 2)])
_IMAGES_OF_A_TASK, _TASKS_AT_ONCE = 64, 64
_NOT_DEEP = (1, 0)


class EncodedImages(Protocol):
    def read(self, position: int) -> bytes:
        """One image file's bytes. Safe to call from several threads."""


@dataclass(frozen=True)
class Scan:
    """A scan's results. Each array has an entry for each of the `positions`, which are sorted."""

    positions: NDArray[Any]
    digests: NDArray[Any]
    ranges: NDArray[Any]
    """The lowest and highest value of each 16-bit image. Other images have an empty range."""
    signatures: NDArray[Any] | None
    """None if the images were not decoded."""
    problems: Mapping[int, str]
    """What is wrong with each damaged image, by its position."""

    def at(self, positions: NDArray[Any]) -> NDArray[Any]:
        return np.searchsorted(self.positions, positions)


@dataclass(frozen=True)
class Scanner:
    workers: Executor
    show_progress: Callable[[], None] = lambda: None
    is_old: bool = False
    """See `ReadOptions`."""

    def scan(
        self,
        images: EncodedImages,
        positions: NDArray[Any],
        replicas: Communicator,
        allowed_bad: int,
        *,
        decodes: bool,
    ) -> Scan:
        """Scan the images, split among the replicas. Stops after over `allowed_bad` problems."""
        positions = np.sort(positions)
        own = np.array_split(positions, len(replicas.hosts))[replicas.rank]
        facts, found = np.zeros(len(own), _FACTS), np.zeros(len(own) * decodes, SIGNATURE)
        problems: dict[int, str] = {}

        def read(first: int) -> None:
            part = slice(first, first + _IMAGES_OF_A_TASK)
            thumbnails = np.zeros((len(found[part]), THUMBNAIL_SIDE, THUMBNAIL_SIDE, 3), np.uint8)
            for row, position in enumerate(own[part].tolist()):
                try:
                    content = images.read(position)
                    if self.is_old and content[4:8] in (b"ftyp", b"jP  "):
                        raise BadSample(
                            "the job was started by a release that could not read this image format"
                        )
                    facts[first + row] = _examine(content, thumbnails[row] if decodes else None)
                except BadSample as problem:
                    problems[position] = str(problem)
            if decodes:
                found[part] = signatures(thumbnails.transpose(0, 3, 1, 2))

        tasks = iter(range(0, len(own), _IMAGES_OF_A_TASK))
        with progress("Checking images", len(own)) as advance:
            while len(problems) <= allowed_bad and (
                some := [*itertools.islice(tasks, _TASKS_AT_ONCE)]
            ):
                for first, _ in zip(some, self.workers.map(read, some), strict=True):
                    advance(first)
                self.show_progress()
        first_problems = sorted(problems.items())[: allowed_bad + 1]
        facts, found = (all_gather_rows(replicas, each) for each in (facts, found))
        return Scan(
            *(positions, facts["digest"], facts["range"], found if decodes else None),
            dict(itertools.chain(*all_gather_large(replicas, first_problems))),
        )


def _examine(content: bytes, thumbnail: NDArray[Any] | None) -> tuple[int, tuple[int, int]]:
    """An image's digest and range. It is decoded only if there is a `thumbnail` to fill."""
    import cv2

    from mxtrain.data.images.decoding import check_complete, decode, deep_range, levels_for

    values = deep_range(content)
    if thumbnail is None:
        check_complete(content)
    else:
        pixels = decode(
            content, 3, values and levels_for(*values), lambda *sides: min(sides) / THUMBNAIL_SIDE
        )
        thumbnail[:] = cv2.resize(pixels, thumbnail.shape[:2], interpolation=cv2.INTER_AREA)
    digest = int.from_bytes(hashlib.sha256(content).digest()[:8])
    return digest, values or _NOT_DEEP

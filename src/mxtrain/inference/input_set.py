"""Samples that were read together, and are scored together."""

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from mxtrain.data.samples import ABSENT, Labels, Samples
from mxtrain.inference.named import Part
from mxtrain.inference.passes import Shapes
from mxtrain.inference.signature import shapes_of


@dataclass(frozen=True)
class InputSet:
    title: str
    samples: Samples
    batches: Callable[[int], Iterator[Part]]
    """Takes a batch size, and yields batches that are ready for the graph."""
    shapes: Shapes
    """The input shapes of the first sample."""
    labels: Mapping[str, Sequence[Any]] = field(default_factory=dict)
    """Labels stored with the inputs, indexed by output name and then by sample position."""

    @classmethod
    def of_parts(cls, title: str, parts: list[Part], where: Callable[[int], str]) -> "InputSet":
        positions = np.concatenate([part.positions for part in parts])
        samples = unlabelled(None, int(positions[-1]) + 1, where).select(positions)
        return cls(title, samples, functools.partial(_batches, parts), shapes_of(parts[0].batch))


def unlabelled(content: Any, count: int, where: Callable[[int], str]) -> Samples:
    return Samples.of(content, Labels(np.full((count, 1), ABSENT)), where, np.arange(count))


def _batches(parts: list[Part], size: int) -> Iterator[Part]:
    for positions, batch in parts:
        for rows in (slice(at, at + size) for at in range(0, len(positions), size)):
            yield Part(positions[rows], {name: array[rows] for name, array in batch.items()})

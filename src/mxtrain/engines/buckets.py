"""Lays many tensors out in a few flat arrays.

The executor reads and writes views of them. Summing, updating and copying then take one
operation for each bucket or segment, not one for each tensor.
"""

import itertools
import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mxtrain.engines.protocol import Arrays

BUCKET_FLOATS = 2 << 20
# cuDNN's fast kernels want 64-byte alignment.
_ALIGNMENT = 16


@dataclass(frozen=True)
class Layout:
    places: Mapping[str, tuple[int, tuple[int, ...]]]
    """Each tensor's offset and shape."""
    size: int

    @classmethod
    def of(cls, shapes: Mapping[str, tuple[int, ...]]) -> "Layout":
        places, offset = {}, 0
        for name, shape in shapes.items():
            places[name] = (offset, shape)
            offset += -(-math.prod(shape) // _ALIGNMENT) * _ALIGNMENT
        return cls(places, offset)

    def views(self, flat: Any) -> dict[str, Any]:
        """Views of each tensor in a flat MXNet or numpy array."""
        return {
            name: flat[offset : offset + math.prod(shape)].reshape(shape)
            for name, (offset, shape) in self.places.items()
        }

    def pack(self, arrays: Arrays, start: NDArray[Any] | None = None) -> NDArray[Any]:
        """Copy the arrays of this layout into `start`, or into a new array of zeros."""
        flat = np.zeros(self.size, np.float32) if start is None else start
        for name, view in self.views(flat).items():
            if name in arrays:
                view[...] = arrays[name]
        return flat


@dataclass(frozen=True)
class Bucket:
    layout: Layout
    segments: Sequence[tuple[int, Layout]]
    """Runs of tensors that one optimizer call can update together, with their offsets."""


def plan_buckets(
    shapes: Mapping[str, tuple[int, ...]], group_of: Callable[[str], Hashable]
) -> list[Bucket]:
    """Split `shapes` into buckets, in order. Within a bucket, each group is contiguous."""
    runs: list[list[str]] = [[]]
    filled = 0
    for name, shape in shapes.items():
        if filled and filled + math.prod(shape) > BUCKET_FLOATS:
            runs.append([])
            filled = 0
        runs[-1].append(name)
        filled += math.prod(shape)

    buckets = []
    for run in runs:
        groups: dict[Hashable, dict[str, tuple[int, ...]]] = {}
        for name in run:
            groups.setdefault(group_of(name), {})[name] = shapes[name]
        layouts = [Layout.of(group) for group in groups.values()]
        offsets = itertools.accumulate((layout.size for layout in layouts), initial=0)
        whole = Layout.of({name: shapes[name] for group in groups.values() for name in group})
        buckets.append(Bucket(whole, list(zip(offsets, layouts, strict=False))))
    return buckets

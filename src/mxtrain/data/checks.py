"""Looks for damaged samples and dark 16-bit images before training."""

import contextlib
import itertools
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mxtrain.data.description import DataDescription
from mxtrain.data.loading.feed import DecodePool
from mxtrain.data.samples import EncodedImages, LazySamples, Samples
from mxtrain.data.shapes import chunks
from mxtrain.data.skipped import BadSample, SkippedSamples
from mxtrain.job.communicator import Communicator
from mxtrain.job.logs import log

_CHECKED_AT_ONCE = 4096
_PROBED_FOR_DEPTH = 16
_LEAST_DEEP_PEAK = 1 << 12


def without_damaged(
    samples: Samples, skipped: SkippedSamples, workers: DecodePool, replicas: Communicator
) -> Samples:
    """Drop the damaged samples, and count them as skipped. Each replica decodes a part."""
    content = samples.content
    if samples.schema:  # it has checked the rows, and NaN stands for a missing value
        return samples
    if isinstance(content, np.ndarray):
        problems = dict.fromkeys(
            _not_finite(content), "it holds NaN, infinity or too large a number"
        )
    elif isinstance(content, LazySamples):
        return samples
    elif skipped.allowed:  # else the first damaged image ends the job whenever it is met
        log.info("Checking %d images, because max_bad_samples is set.", len(samples))
        own = samples.positions[replicas.rank :: len(replicas.hosts)]
        found = replicas.all_gather(_undecodable(content, own, skipped.allowed, workers))
        problems = dict(sorted(map(tuple, itertools.chain(*found))))
    else:
        return samples
    bad = np.isin(samples.positions, list(problems))
    for position in samples.positions[bad].tolist():
        skipped.add(samples.where(position), problems[position])
    return samples.select(~bad)


def _not_finite(array: NDArray[Any]) -> list[int]:
    if array.dtype.kind != "f":
        return []
    found = []
    for rows in chunks(array):
        with np.errstate(over="ignore"):
            finite = np.isfinite(array[rows].astype(np.float32, copy=False))
        found += (
            np.flatnonzero(~finite.reshape(len(finite), -1).all(axis=1)) + rows.start
        ).tolist()
    return found


def _undecodable(
    images: EncodedImages, positions: NDArray[Any], allowed: int, workers: DecodePool
) -> list[tuple[int, str]]:
    from mxtrain.data.images.decoding import decode

    def check(some: NDArray[Any]) -> list[tuple[int, str]]:
        problems = []
        for position in some.tolist():
            try:
                decode(images.read(position), 1, lambda height, width: 8)
            except BadSample as problem:
                problems.append((position, str(problem)))
        return problems

    found: list[tuple[int, str]] = []
    for first in range(0, len(positions), _CHECKED_AT_ONCE):
        some = positions[first : first + _CHECKED_AT_ONCE]
        found.extend(
            itertools.chain(*workers.map(check, (some[s] for s in workers.slices(len(some)))))
        )
        if len(found) > allowed:
            break
    return found[: allowed + 1]


def check_bit_depth(samples: Samples, description: DataDescription) -> None:
    """Decoding keeps the high byte of 16, which leaves little of an image that uses the low."""
    content, peaks = samples.content, {}
    if isinstance(content, np.ndarray | LazySamples):
        return
    from mxtrain.data.images.decoding import deep_peak

    for position in samples.spread(_PROBED_FOR_DEPTH).tolist():
        with contextlib.suppress(BadSample):  # whoever decodes it will say so
            if (peak := deep_peak(content.read(position))) is not None:
                peaks[position] = peak
    if peaks and (top := max(peaks.values())) < _LEAST_DEEP_PEAK:
        description.warn(
            f"{samples.where(next(iter(peaks)))} and others are 16-bit images whose values reach "
            f"only {top:,} of 65,535, so they are read as {'all' if top < 256 else 'nearly'} "
            "black. Scale them to the full range, or save them with 8 bits."
        )

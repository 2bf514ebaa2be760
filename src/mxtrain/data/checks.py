"""Finds damaged samples before training, and measures the range of 16-bit images."""

import dataclasses
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mxtrain.data.gathering import all_gather_rows
from mxtrain.data.images.scan import Scanner
from mxtrain.data.samples import LazySamples, Samples
from mxtrain.data.shapes import chunks
from mxtrain.data.skipped import SkippedSamples
from mxtrain.job.communicator import Communicator
from mxtrain.job.logs import log
from mxtrain.model.input import Levels

MOST_DECODED = 250_000
"""In a larger set, images are read but not decoded, unless a setting requires decoding."""
_SHARE_WITHIN_RANGE = 0.95
"""The share of 16-bit images that the range must cover, so stuck pixels don't darken the rest."""


def without_damaged(
    samples: Samples, skipped: SkippedSamples, scanner: Scanner | None, replicas: Communicator
) -> Samples:
    """Drop the damaged samples, and count them as skipped. Image files need a `scanner`."""
    content = samples.content
    if samples.schema or isinstance(content, LazySamples):  # a schema checks its own rows
        return samples
    if isinstance(content, np.ndarray):
        found = (position for array in samples.inputs.values() for position in not_finite(array))
        problems = dict.fromkeys(found, "it contains NaN, infinity or too large a number")
    elif scanner:
        log.info("Checking %d images.", len(samples))
        decodes = len(samples) <= MOST_DECODED or skipped.allowed > 0
        scan = scanner.scan(content, samples.positions, replicas, skipped.allowed, decodes=decodes)
        samples, problems = dataclasses.replace(samples, scan=scan), dict(scan.problems)
    else:
        return samples
    bad = np.isin(samples.positions, list(problems))
    for position in samples.positions[bad].tolist():
        skipped.add(samples.where(position), problems[position])
    return samples.select(~bad)


def levels_in_use(samples: Samples, shards: Communicator) -> Levels:
    """The value range of the 16-bit images. Cameras and scanners often use only a small part."""
    ranges = scan.ranges[scan.at(samples.positions)] if (scan := samples.scan) else np.empty((0, 2))
    deep = all_gather_rows(shards, ranges[ranges[:, 0] <= ranges[:, 1]].astype(np.int32))
    if not len(deep):
        return None
    from mxtrain.data.images.decoding import levels_for

    lowest = np.quantile(deep[:, 0], 1 - _SHARE_WITHIN_RANGE, method="lower")
    return levels_for(
        int(lowest), int(np.quantile(deep[:, 1], _SHARE_WITHIN_RANGE, method="higher"))
    )


def not_finite(array: NDArray[Any]) -> list[int]:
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

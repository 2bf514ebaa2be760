"""Looks the data over before training: damaged samples, and what tells it from other data."""

import contextlib
import hashlib
import itertools
import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mxtrain.data.description import DataDescription
from mxtrain.data.formats.recordio import Records
from mxtrain.data.images.files import ImageFiles
from mxtrain.data.loading.feed import DecodePool, Targets
from mxtrain.data.samples import EncodedImages, LazySamples, Samples
from mxtrain.data.shapes import chunks
from mxtrain.data.skipped import BadSample, SkippedSamples
from mxtrain.job.communicator import Communicator
from mxtrain.job.errors import UserError, some_of
from mxtrain.job.logs import log

_HASHED_IMAGES = 64
_HASHED_ROWS = 1024
_HASHED_VALUES = 1 << 23
_CHECKED_AT_ONCE = 4096
_PROBED_FOR_DEPTH = 16
_LEAST_DEEP_PEAK = 1 << 12


def without_damaged(
    samples: Samples, skipped: SkippedSamples, workers: DecodePool, sharers: Communicator
) -> Samples:
    """`sharers` are the hosts that hold these same samples; each decodes a part of them."""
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
        own = samples.positions[sharers.rank :: len(sharers.hosts)]
        found = sharers.all_gather(_undecodable(content, own, skipped.allowed, workers))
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


def identity(samples: Samples, targets: Targets) -> dict[str, Any]:
    """Facts that do not depend on paths or times. Of what is on disk, only a spread is read."""
    content, digest = samples.content, hashlib.sha256()
    if isinstance(content, np.ndarray):
        at_once = min(_HASHED_ROWS, _HASHED_VALUES // max(1, math.prod(content.shape[1:])) + 1)
        rows = samples.spread(at_once) if isinstance(content, np.memmap) else samples.positions
        for first in range(0, len(rows), at_once):
            with np.errstate(over="ignore"):
                digest.update(content[rows[first : first + at_once]].astype(np.float32).tobytes())
    elif isinstance(content, LazySamples):
        digest.update(content.compute(samples.spread(_HASHED_IMAGES).tolist(), 0).tobytes())
    else:
        for position in samples.spread(_HASHED_IMAGES).tolist():
            with contextlib.suppress(BadSample):  # whoever decodes it will say so
                digest.update(content.read(position))
    labels = b"".join(array[samples.positions].tobytes() for array in targets.values())
    return {
        "samples": len(samples),
        **({"labels": hashlib.sha256(labels).hexdigest()[:16]} if targets else {}),
        "content": digest.hexdigest()[:16],
    }


def file_sizes(samples: Samples, shards: Communicator) -> dict[str, Any]:
    """A fact that changes when any image is replaced by one of another size.

    Files and records have keys of their own, since a job may go on from a list to its records.
    """
    content, kind, sizes = samples.content, "", []
    if isinstance(content, ImageFiles | Records):
        kind = "file" if isinstance(content, ImageFiles) else "record"
        sizes = content.sizes(samples.positions.tolist())
    if len(shards.hosts) > 1:  # which host holds which image may change between runs
        kinds, totals = zip(*shards.all_gather([kind, sum(sizes)]), strict=True)
        return {f"{max(kinds)} bytes": sum(totals)} if max(kinds) else {}
    digest = hashlib.sha256(np.array(sizes, "<i8").tobytes()).hexdigest()[:8]
    return {f"{kind} bytes": sum(sizes), f"{kind} sizes": digest} if kind else {}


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


def require_same(samples: Samples, channel: str, sharers: Communicator) -> None:
    if len(sharers.hosts) == 1:
        return
    facts = identity(samples, {"as written": samples.labels.values})
    facts["classes"] = hashlib.sha256(ascii(samples.labels.names).encode()).hexdigest()[:16]
    leader, *_ = hosts = sharers.all_gather(facts)
    differing = [
        f"{host} ({theirs['samples']} samples)"
        if theirs["samples"] != leader["samples"]
        else f"{host} (other {', '.join(key for key in leader if theirs[key] != leader[key])})"
        for host, theirs in zip(sharers.hosts, hosts, strict=True)
        if theirs != leader
    ]
    if differing:
        raise UserError(
            f"The {channel} data on {some_of(differing)} is not that on {sharers.hosts[0]} "
            f"({leader['samples']} samples). Give every host the same files, or set the channel's "
            "distribution to ShardedByS3Key."
        )

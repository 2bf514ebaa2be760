"""Fingerprints that identify a set of samples, to compare hosts and to resume safely."""

import contextlib
import functools
import hashlib
import json
import math
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mxtrain.data.formats.record_framing import Records
from mxtrain.data.images.files import ImageFiles
from mxtrain.data.loading.feed import Targets
from mxtrain.data.loading.feed_builder import LabelledSet
from mxtrain.data.samples import LazySamples, Samples
from mxtrain.data.shapes import chunks
from mxtrain.data.skipped import BadSample
from mxtrain.data.tables.schema import TableSchema
from mxtrain.job.communicator import Communicator
from mxtrain.job.errors import UserError, some_of
from mxtrain.model.input import INTEGERS

_HASHED_IMAGES = 64
_HASHED_ROWS = 1024
_HASHED_VALUES = 1 << 23


def of_training_set(
    train: LabelledSet, schema: TableSchema | None, with_labels: bool, shards: Communicator
) -> dict[str, Any]:
    facts = {"samples": train.total} | _file_sizes(train.samples, shards)
    if not train.sharded:  # shards may be assigned to different hosts on each run
        facts |= identity(train.samples, train.targets if with_labels else {})
    if schema:
        columns = json.dumps(schema.as_json()["columns"]).encode()
        facts["columns"] = hashlib.sha256(columns).hexdigest()[:16]
    return facts


def of_contents(
    whole: LabelledSet, schema: TableSchema | None, with_labels: bool, shards: Communicator
) -> dict[str, Any]:
    """A fingerprint that changes with any sample, but not with their order or their host."""
    digests = digests_of(whole.samples)
    digests = _mixed(digests + label_digests(whole)) if with_labels else digests
    total = sum(shards.all_gather(int(digests.sum(dtype=np.uint64)))) % 2**64
    names = schema.needed_names if schema else ()
    return {"contents": f"{total:016x}"} | ({"column names": names} if names else {})


def digests_of(samples: Samples) -> NDArray[Any]:
    """A uint64 digest of each sample's inputs; 0 for samples that user code generates."""
    if samples.scan:
        return samples.scan.digests[samples.scan.at(samples.positions)]
    if isinstance(samples.content, np.ndarray) and len(samples):
        return _digests_of_all(samples.inputs.values())[samples.positions]
    return np.zeros(len(samples), np.uint64)


def label_digests(of: LabelledSet) -> NDArray[Any]:
    if not (len(of.samples) and of.targets):
        return np.zeros(len(of.samples), np.uint64)
    return _digests_of_all(of.targets.values())[of.samples.positions]


def _digests_of_all(arrays: Iterable[NDArray[Any]]) -> NDArray[Any]:
    """One digest per row over all the arrays. Swapping two arrays changes the digests."""
    return functools.reduce(lambda ours, more: _mixed(ours) + more, map(_row_digests, arrays))


def _words(rows: NDArray[Any], *, as_floats: bool = False) -> NDArray[Any]:
    """The bits of each value as a float32, plus the rounding remainder of a large integer."""
    with np.errstate(over="ignore", invalid="ignore"):
        floats = rows.astype(np.float32, order="C")
        if as_floats or rows.dtype.name not in INTEGERS:
            return floats.view(np.uint32)
        lost = (rows - floats.astype(np.int64)).astype(np.uint32)
        return floats.view(np.uint32) + lost * np.uint32(0x9E3779B1)


def _row_digests(array: NDArray[Any]) -> NDArray[Any]:
    factors = _mixed(np.arange(1, math.prod(array.shape[1:]) + 1, dtype=np.uint64)) | np.uint64(1)
    with np.errstate(over="ignore"):
        parts = (_words(array[rows]) for rows in chunks(array))
        sums = [part.reshape(len(part), -1) @ factors for part in parts]
    return _mixed(np.concatenate(sums))


def _mixed(values: NDArray[Any]) -> NDArray[Any]:
    """SplitMix64's finalizer, in which every input bit affects every output bit."""
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
        values = (values ^ (values >> np.uint64(shift))) * np.uint64(factor)
    return values


def identity(samples: Samples, targets: Targets) -> dict[str, Any]:
    """A fingerprint independent of paths and timestamps. Data on disk is only sampled."""
    digest, labels = hashlib.sha256(), hashlib.sha256()
    are_floats = len(samples.inputs) == 1 and not samples.is_exact  # as the network gets them
    for content in samples.inputs.values():
        if isinstance(content, np.ndarray):
            step = min(_HASHED_ROWS, _HASHED_VALUES // max(1, math.prod(content.shape[1:])) + 1)
            rows = samples.spread(step) if isinstance(content, np.memmap) else samples.positions
            for first in range(0, len(rows), step):
                part = content[rows[first : first + step]]
                digest.update(_words(part, as_floats=are_floats).tobytes())
        elif isinstance(content, LazySamples):
            digest.update(content.compute(samples.spread(_HASHED_IMAGES).tolist(), 0).tobytes())
        else:
            for position in samples.spread(_HASHED_IMAGES).tolist():
                with contextlib.suppress(BadSample):  # reported when it is decoded
                    digest.update(content.read(position))
    for array in targets.values():
        for part in chunks(array):
            rows = array[samples.positions[part]]
            labels.update((_words(rows) if array.ndim > 2 else rows).tobytes())
    return {
        "samples": len(samples),
        **({"labels": labels.hexdigest()[:16]} if targets else {}),
        "content": digest.hexdigest()[:16],
    }


def _file_sizes(samples: Samples, shards: Communicator) -> dict[str, Any]:
    """A fingerprint that changes when any image is replaced by one of a different size.

    Files and records use separate keys, since a job may resume from RecordIO after using a list.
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


def require_same(samples: Samples, channel: str, replicas: Communicator) -> None:
    if len(replicas.hosts) == 1:
        return
    written = samples.labels.arrays or (samples.labels.values,)
    facts = identity(samples, {str(index): array for index, array in enumerate(written)})
    facts["classes"] = hashlib.sha256(ascii(samples.labels.names).encode()).hexdigest()[:16]
    leader, *_ = hosts = replicas.all_gather(facts)
    differing = [
        f"{host} ({theirs['samples']} samples)"
        if theirs["samples"] != leader["samples"]
        else f"{host} (different {', '.join(key for key in leader if theirs[key] != leader[key])})"
        for host, theirs in zip(replicas.hosts, hosts, strict=True)
        if theirs != leader
    ]
    if differing:
        raise UserError(
            f"The {channel} data on {some_of(differing)} differs from the data on "
            f"{replicas.hosts[0]} ({leader['samples']} samples). Put the same files on every host, "
            "or set the channel's distribution to ShardedByS3Key."
        )

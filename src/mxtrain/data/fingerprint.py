"""Facts that tell one set of samples from another, to compare hosts and to resume safely."""

import contextlib
import hashlib
import json
import math
from typing import Any

import numpy as np

from mxtrain.data.formats.record_framing import Records
from mxtrain.data.images.files import ImageFiles
from mxtrain.data.loading.feed import Targets
from mxtrain.data.loading.feed_builder import LabelledSet
from mxtrain.data.samples import LazySamples, Samples
from mxtrain.data.skipped import BadSample
from mxtrain.data.tables.schema import TableSchema
from mxtrain.job.communicator import Communicator
from mxtrain.job.errors import UserError, some_of

_HASHED_IMAGES = 64
_HASHED_ROWS = 1024
_HASHED_VALUES = 1 << 23


def of_training_set(
    train: LabelledSet, schema: TableSchema | None, with_labels: bool, shards: Communicator
) -> dict[str, Any]:
    facts = {"samples": train.total} | _file_sizes(train.samples, shards)
    if not train.sharded:  # else which host holds which sample may change between runs
        facts |= identity(train.samples, train.targets if with_labels else {})
    if schema:
        columns = json.dumps(schema.as_json()["columns"]).encode()
        facts["columns"] = hashlib.sha256(columns).hexdigest()[:16]
    return facts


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


def _file_sizes(samples: Samples, shards: Communicator) -> dict[str, Any]:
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


def require_same(samples: Samples, channel: str, replicas: Communicator) -> None:
    if len(replicas.hosts) == 1:
        return
    facts = identity(samples, {"as written": samples.labels.values})
    facts["classes"] = hashlib.sha256(ascii(samples.labels.names).encode()).hexdigest()[:16]
    leader, *_ = hosts = replicas.all_gather(facts)
    differing = [
        f"{host} ({theirs['samples']} samples)"
        if theirs["samples"] != leader["samples"]
        else f"{host} (other {', '.join(key for key in leader if theirs[key] != leader[key])})"
        for host, theirs in zip(replicas.hosts, hosts, strict=True)
        if theirs != leader
    ]
    if differing:
        raise UserError(
            f"The {channel} data on {some_of(differing)} is not that on {replicas.hosts[0]} "
            f"({leader['samples']} samples). Give every host the same files, or set the channel's "
            "distribution to ShardedByS3Key."
        )

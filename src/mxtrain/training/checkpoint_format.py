"""A checkpoint as bytes: one safetensors file of named arrays and JSON, under one checksum."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import Field, asdict, dataclass, field, fields
from typing import Any

import numpy as np
import safetensors.numpy
from safetensors import SafetensorError

from mxtrain.engines.protocol import Arrays
from mxtrain.job.errors import UserError
from mxtrain.training.state import Position, State

CHECKPOINT_FORMAT = 1


class Damaged(Exception):
    pass


@dataclass(frozen=True)
class Checkpoint:
    state: State
    identity: dict[str, Any]
    """The facts that must match for a job to resume from this checkpoint."""
    settings: dict[str, Any]
    """The settings, which a resumed job may change."""
    sources: dict[str, str] | None = None
    """The source of each setting. The oldest checkpoints lack these, and are unresolved."""
    changes: Sequence[str] = ()
    """Each setting that changed when the job was resumed, with the step."""
    reasons: Mapping[str, str] = field(default_factory=dict)
    """Why the recipe chose each of its settings."""
    kind_of_job: list[Any] | None = None


def encode(checkpoint: Checkpoint) -> bytes:
    arrays: Arrays = {}
    position = asdict(checkpoint.state.position)
    for key, stored in _stored_fields(type(checkpoint.state)).items():
        value = getattr(checkpoint.state, stored.name)
        if stored.type == Arrays:
            arrays |= {f"{key}/{name}": np.ascontiguousarray(a) for name, a in value.items()}
        else:
            position[key] = value
    description = {
        "format_version": CHECKPOINT_FORMAT,
        "position": position,
        "identity": checkpoint.identity,
        "settings": checkpoint.settings,
        "sources": checkpoint.sources,
        "changes": checkpoint.changes,
        "reasons": checkpoint.reasons,
        "kind_of_job": checkpoint.kind_of_job,
    }
    arrays["json"] = np.frombuffer(json.dumps(description).encode(), np.uint8)
    arrays["sha256"] = np.frombuffer(digest(arrays), np.uint8)
    return safetensors.numpy.save(arrays)


def decode(content: bytes, state_type: type[State] = State) -> Checkpoint:
    try:
        arrays = safetensors.numpy.load(content)
        stated = arrays.pop("sha256").tobytes()
    except (SafetensorError, KeyError, TypeError, ValueError):
        raise Damaged("it is truncated or its header is damaged") from None
    # The checksum comes first in every format version, or a flipped bit could pose as a new one.
    if stated != digest(arrays):
        raise Damaged("its checksum does not match")
    description = json.loads(arrays.pop("json").tobytes())
    if description["format_version"] > CHECKPOINT_FORMAT:
        raise UserError(
            f"The newest checkpoint has format {description['format_version']}, and this mxtrain "
            f"reads up to {CHECKPOINT_FORMAT}. Use the newer image that wrote it."
        )
    stored = description["position"]
    for key, array in arrays.items():
        part, _, name = key.partition("/")
        stored.setdefault(part, {})[name] = array
    position = Position(**{f.name: stored[f.name] for f in fields(Position) if f.name in stored})
    values = {f.name: stored[key] for key, f in _stored_fields(state_type).items() if key in stored}
    return Checkpoint(
        state_type(**values, position=position),
        description["identity"],
        description["settings"],
        description.get("sources"),
        description.get("changes", ()),
        description.get("reasons", {}),
        description.get("kind_of_job"),
    )


def _stored_fields(state_type: type[State]) -> dict[str, Field[Any]]:
    """The state's fields by their names in the file, which are part of the format."""
    own = (each for each in fields(state_type) if each.name != "position")
    return {each.metadata.get("stored_as", each.name): each for each in own}


def digest(arrays: Arrays) -> bytes:
    """SHA-256 over each array's name, type, shape and content."""
    total = hashlib.sha256()
    for name in sorted(arrays):
        array = np.ascontiguousarray(arrays[name])
        total.update(json.dumps([name, array.dtype.str, array.shape]).encode())
        total.update(array.data)
    return total.digest()

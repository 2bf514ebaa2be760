"""The two ways to a job's data: from its channels, and from arrays."""

import contextlib
import re
from pathlib import Path
from typing import Any

from mxtrain.data.assembly import Assembly, Part
from mxtrain.data.batches import Data, Purpose
from mxtrain.data.readers import ChannelReader
from mxtrain.data.readers.arrays import array_samples
from mxtrain.data.readers.reading import Reading
from mxtrain.data.samples import no_samples
from mxtrain.job.channels import Channel, Channels
from mxtrain.job.errors import UserError
from mxtrain.job.settings.data import DataSettings
from mxtrain.job.team import Team

_LABELLED = Purpose()


def open_data(
    channels: Channels,
    settings: DataSettings,
    team: Team,
    output_dir: Path | None = None,
    purpose: Purpose = _LABELLED,
) -> Data:
    """Every host calls this once, from its main thread. `output_dir` gets the skipped samples."""
    with contextlib.ExitStack() as resources:
        assembly = Assembly(settings, team, resources, purpose)
        reading = Reading(settings, assembly.skipped, resources, purpose.needs_labels)
        for path in (channel.path for channel in channels.by_name.values()):
            reading.folders.append(path.resolve().parent if path.is_file() else path)
        reader, lists = ChannelReader(channels.train, reading, team), channels.get("train_lst")
        train = assembly.checked("training", reader.read("train", lists), reader.is_sharded(lists))
        _require_samples(train, channels.train)

        lists = channels.get("validation_lst")
        if channels.validation:
            reader = ChannelReader(channels.validation, reading, team)
            samples = reader.read("validation", lists)
        else:
            samples = reader.read_held_out(lists)
        validation = assembly.checked("validation", samples, reader.is_sharded(lists))
        if channels.validation:
            _require_samples(validation, channels.validation)

        stated = re.search(r"label-format\s*=\s*(multi-hot|class-id)", channels.train.content_type)
        label_format = stated[1] if stated else None
        return assembly.finish(train, validation, label_format, reading, output_dir)


def data_from_arrays(
    train: tuple[Any, Any],
    validation: tuple[Any, Any] | None,
    settings: DataSettings,
    team: Team,
    purpose: Purpose = _LABELLED,
) -> Data:
    """Each pair is (samples, labels), shaped as in an NPZ file, and the same on every host."""
    with contextlib.ExitStack() as resources:
        assembly = Assembly(settings, team, resources, purpose)
        parts = []
        for name, pair in (("training", train), ("validation", validation)):
            samples = no_samples() if pair is None else array_samples(f"The {name} array", *pair)
            parts.append(assembly.checked(name, samples, sharded=False))
        if not parts[0].total:
            raise UserError("The training array holds no samples.")
        return assembly.finish(parts[0], parts[1])


def _require_samples(part: Part, channel: Channel) -> None:
    if not part.total:
        raise UserError(
            f"The channel {channel.name} ({channel.path}) holds no usable samples. "
            "Check its address and its files."
        )

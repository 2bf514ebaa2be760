"""Opens the files, folders, arrays and encoded images that a trained model is asked to score."""

import contextlib
import itertools
import math
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from mxtrain.data import checks, table_samples
from mxtrain.data.channels import image_tables
from mxtrain.data.channels.channel import ChannelReader
from mxtrain.data.channels.contents import is_submission
from mxtrain.data.channels.inventory import Inventory
from mxtrain.data.channels.listing import Folders, kind_of, list_files
from mxtrain.data.description import DataDescription
from mxtrain.data.formats.arrays import array_samples
from mxtrain.data.formats.reader import Reading, ReadOptions
from mxtrain.data.formats.table.files import peek
from mxtrain.data.images.files import ImageFiles, image_id, is_image_name
from mxtrain.data.images.scan import Scanner
from mxtrain.data.loading.feed import Batch, DecodePool, Feed
from mxtrain.data.loading.loader import Loader
from mxtrain.data.loading.order import Order
from mxtrain.data.samples import ABSENT, LabelKind, Labels, Samples
from mxtrain.data.shapes import input_of_model
from mxtrain.data.skipped import SkippedSamples
from mxtrain.data.splits import Role, split_of
from mxtrain.data.tables.schema import TableSchema
from mxtrain.inference.errors import BadInput
from mxtrain.inference.rows import rows_in, transform_frame, transform_rows
from mxtrain.job.access import check_reachable
from mxtrain.job.channels import Channel
from mxtrain.job.communicator import SingleHost
from mxtrain.job.errors import UserError
from mxtrain.job.logs import log
from mxtrain.model.card import ModelCard
from mxtrain.model.input import ModelInput
from mxtrain.runtime.cpus import usable_cpus
from mxtrain.settings.data import DataSettings

_MOST_COLUMNS_OF_LABELS = 60
"""A wider table holds pixels, and its folder need not be searched for images."""


@dataclass(frozen=True)
class InputSet:
    """Samples that were read together, and are scored together."""

    title: str
    samples: Samples
    input: ModelInput
    opened_by: "InputReader"

    def batches(self, size: int) -> Iterator[Batch]:
        """The last may end in padding."""
        order = Order([len(self.samples)], min(size, len(self.samples)), 0, 1, seed=None)
        loader = Loader(self.samples, self.input)
        feed = Feed(order, self.samples, {}, loader, self.opened_by.workers)
        with contextlib.closing(feed.batches(0, order.steps)) as batches:
            yield from batches


class InputReader(Folders):
    """Reads samples for one model. They can be used until it is closed."""

    def __init__(self, card: ModelCard, schema: TableSchema | None, settings: DataSettings) -> None:
        super().__init__()
        self._card, self._schema, self._settings = card, schema, settings
        self.skipped, self._description = (
            SkippedSamples(settings.max_bad_samples),
            DataDescription(),
        )
        self.workers = DecodePool(usable_cpus())
        self.callback(self.workers.shutdown, cancel_futures=True)

    def read_paths(
        self, paths: Sequence[Path], held_out: Role = "remaining", id_column: str | None = None
    ) -> list[InputSet]:
        """A path with a training set and others gives two sets; `held_out` picks the second."""
        card, schema, found = self._card, self._schema, []
        kind = LabelKind(required=False, continuous=bool(card.targets), several=card.multi_label)
        options = ReadOptions(self._settings, kind, "prediction", id_column)
        options = replace(options, class_names=frozenset(card.classes), target_names=card.targets)
        options = replace(options, layout=schema.layout, schema=schema) if schema else options
        for path in paths:
            check_reachable(path)
        for are_images, run in itertools.groupby(paths, _is_image_file):
            if are_images:
                files = list(map(str, run))
                found.append(
                    ("the images", _unlabelled(ImageFiles(files), len(files), files.__getitem__))
                )
            else:
                found += (
                    each for path in run for each in self._read_data_set(path, options, held_out)
                )
        return self._prepared(found)

    def read(self, given: Any) -> list[InputSet]:
        """Whatever `Model.predict` takes."""
        given = [given] if isinstance(given, bytes | bytearray | str | os.PathLike) else given
        given = given.asnumpy() if hasattr(given, "asnumpy") else given
        items = given if isinstance(given, list | tuple) else ()
        if items and all(isinstance(each, str | os.PathLike) for each in items):
            return self.read_paths(list(map(Path, items)))
        if items and all(isinstance(each, bytes | bytearray) for each in items):
            samples = _unlabelled(_ImageBytes(items), len(items), "image {}".format)
        else:
            samples = self._table_rows(given) or self._of_array(given)
        return self._prepared([("the samples", samples)])

    def _prepared(self, found: list[tuple[str, Samples]]) -> list[InputSet]:
        sets = []
        for title, samples in found:
            samples = self._shaped(samples)
            # Otherwise the first damaged image ends the run whenever it is met.
            scanner = Scanner(self.workers) if self.skipped.allowed else None
            samples = checks.without_damaged(samples, self.skipped, scanner, SingleHost())
            if len(samples):
                sets.append(InputSet(title, samples, input_of_model(samples, self._card), self))
        self.skipped.agree(SingleHost(), sharded=False)
        self.skipped.report(None)
        for warning in self._description.warnings:
            log.warning("%s", warning)
        return sets

    def _shaped(self, samples: Samples) -> Samples:
        """A row with as many numbers as the model's samples have is one of them."""
        content, shape, schema = samples.content, self._card.input_shape, self._schema
        if not isinstance(content, np.ndarray):
            image_input(self._card)  # it says why, if the model takes no images
        elif samples.schema and len(shape) == 1:
            return samples
        elif schema and len(shape) == 1 and content.shape[1:] == (len(schema.columns),) != shape:
            return samples.with_content(self._transform(content), schema)  # an array of its rows
        elif shape and content.shape[1:] in ((math.prod(shape),), (1, *shape)):
            return samples.with_content(content.reshape(-1, *shape))
        return samples

    def _table_rows(self, given: Any) -> Samples | None:
        """None for an array that is the network's input as it is."""
        if not (schema := self._schema) or len(self._card.input_shape) != 1:
            return None
        is_array = isinstance(given, np.ndarray) and given.dtype.kind in "buif"
        if is_array and schema.is_plain and np.isfinite(given).all():
            return None
        if (rows := self._transform(given)) is None:
            return None
        return _unlabelled(rows, len(rows), "row {}".format).with_content(rows, schema)

    def _transform(self, given: Any) -> Any:
        assert self._schema
        if hasattr(given, "iloc") and given.ndim == 2:
            return transform_frame(given, self._schema, self._settings)
        rows = rows_in(given)
        return transform_rows(rows, self._schema, self._settings, "Row {}".format) if rows else None

    def _of_array(self, given: Any) -> Samples:
        try:
            array, shape = np.asarray(given), self._card.input_shape or None
        except ValueError:
            raise BadInput("The samples differ in shape or kind. Give them one.") from None
        is_one_image = shape and len(shape) == 3 and shape[0] == 3 and array.ndim == 3  # any layout
        array = array[None] if is_one_image or array.shape == shape else array
        if array.dtype.kind in "buif" and array.ndim and shape in (None, array.shape[1:]):
            return _unlabelled(array, len(array), "the array, sample {}".format)
        return array_samples("The array", array)

    def _read_data_set(
        self, path: Path, options: ReadOptions, held_out: Role
    ) -> list[tuple[str, Samples]]:
        lists, folder = None, path
        # train/1.png and test/1.png may both exist, and a list's name tells which it means.
        is_held_out = split_of(path.name) in ("validation", "test") or is_submission(path.name, ())
        if self._names_images(path, options):
            lists, folder = Channel(f"{path}_lst", path), path.parent
            options = replace(options, layout=None, schema=None)
        channel = Channel(str(folder), folder)
        reader = ChannelReader(channel, options, self, Inventory(), SingleHost())
        first = self._taken(
            reader.read("validation" if lists and is_held_out else "train", lists, options)
        )
        others = None if lists else self._taken(reader.read_held_out(held_out, None, options))
        if not first and not others:
            raise UserError(f"{path} holds no samples. Check the path.")
        if others:
            return [(f"{path} (training set)", first), (f"{path} (held-out set)", others)]
        return [(str(path), first)]

    def _taken(self, reading: Reading) -> Samples:
        samples = table_samples.transformed(reading, self._schema, self._settings)
        self._description.add(reading.findings, self.shortened)
        for where, problem in reading.findings.bad.items():
            self.skipped.add(where, problem)
        return samples

    def _names_images(self, path: Path, options: ReadOptions) -> bool:
        """Whether a file is a list of the images in or below its own folder."""
        kind = None if path.is_dir() else kind_of(path.name)
        rows = peek(str(path), options) if kind in ("table", "manifest") else []
        if kind == "list" or image_tables.has_image_names(rows):
            return True
        takes_images = len(self._card.input_shape) == 3 and not self._schema
        if not (takes_images and rows) or len(rows[0]) > _MOST_COLUMNS_OF_LABELS:
            return False
        ids = {image_id(name) for name in list_files(path.parent) if is_image_name(name)}
        return image_tables.column_of_ids(rows, ids) is not None


def image_input(card: ModelCard) -> ModelInput:
    shape = required_shape(card, "Images need")
    if len(shape) != 3 or shape[0] not in (1, 3) or card.input_dtype == "float32":
        raise BadInput(
            f"The model takes numbers of shape {shape}, not grey or RGB pixels from 0 to 255. "
            "Give it arrays like those that it was trained on."
        )
    return replace(card.input, dtype="uint8")


def required_shape(card: ModelCard, who: str) -> tuple[int, ...]:
    if not card.input_shape:
        raise BadInput(
            f"{who} the shape of the model's input, which its files do not give. Set "
            "image_shape or input_shape, or add a model-shapes.json."
        )
    return card.input_shape


@dataclass(frozen=True)
class _ImageBytes:
    contents: Sequence[bytes]

    def read(self, position: int) -> bytes:
        return bytes(self.contents[position])


def _unlabelled(content: Any, count: int, where: Callable[[int], str]) -> Samples:
    return Samples.of(content, Labels(np.full((count, 1), ABSENT)), where, np.arange(count))


def _is_image_file(path: Path) -> bool:
    return is_image_name(path.name) and not path.is_dir()

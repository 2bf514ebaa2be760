"""Opens the files, folders, arrays and encoded images that a trained model is asked to score."""

import contextlib
import functools
import itertools
import math
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mxtrain.data import checks, table_samples
from mxtrain.data.channels import image_tables
from mxtrain.data.channels.channel import ChannelReader
from mxtrain.data.channels.contents import is_submission
from mxtrain.data.channels.inventory import Inventory
from mxtrain.data.channels.listing import Folders, is_predictions_file, kind_of, list_files
from mxtrain.data.description import DataDescription
from mxtrain.data.formats.arrays import array_samples
from mxtrain.data.formats.reader import Reading, ReadOptions
from mxtrain.data.formats.table.files import peek
from mxtrain.data.images.files import ImageFiles, image_id, is_image_name
from mxtrain.data.images.scan import Scanner
from mxtrain.data.loading.feed import DecodePool, Feed
from mxtrain.data.loading.loader import Loader
from mxtrain.data.loading.order import Order
from mxtrain.data.samples import LabelKind, Samples
from mxtrain.data.shapes import input_of_model
from mxtrain.data.skipped import BadSample, SkippedSamples, refusal
from mxtrain.data.splits import Role, split_of
from mxtrain.data.tables.schema import TableSchema
from mxtrain.engines.protocol import Arrays
from mxtrain.inference.errors import BadInput, needs_names
from mxtrain.inference.framing import framed
from mxtrain.inference.images import ImageForm, required
from mxtrain.inference.input_set import InputSet, unlabelled
from mxtrain.inference.named import Part, by_name, is_named, parts_of, refusing
from mxtrain.inference.named_files import JSON_FILE, NAMED_FILE, read_named_file
from mxtrain.inference.rows import rows_in, transform_frame, transform_rows
from mxtrain.inference.signature import Signature, shapes_of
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
"""A wider table is assumed to contain pixels, so its folder is not searched for images."""


class InputReader(Folders):
    """Reads samples for one model. The samples are valid until the reader is closed."""

    def __init__(
        self,
        card: ModelCard,
        signature: Signature,
        images: ImageForm | str,
        schema: TableSchema | None,
        settings: DataSettings,
    ) -> None:
        super().__init__()
        self._signature, self._images = signature, images
        self._schema, self._settings, self._has_several = schema, settings, len(card.inputs) > 1
        self._whole_card = card
        # Training's readers put the channels first, and `_batches` restores the model's layout.
        self._form = images if isinstance(images, ImageForm) and images.has_size else None
        first = self._form.input if self._form else card.input
        self._card = card.model_copy(update={"inputs": {card.first_input: first}})
        is_classifier = signature.is_flat and first.is_image
        is_resized = first.resize or (first.is_scaled and first.dtype)
        self._takes_as_given = self._has_several or not (
            schema or is_classifier or (self._form and is_resized)
        )
        """Whether an array that fits the graph is passed to it unchanged."""
        has_masks = first.is_image and first.dtype and not signature.is_flat and not schema
        self._prefers_named = has_masks or (
            self._takes_as_given and not (signature.is_plain and card.column_names)
        )
        self.skipped, self._description = (
            SkippedSamples(settings.max_bad_samples),
            DataDescription(),
        )
        self.workers = DecodePool(usable_cpus())
        self.callback(self.workers.shutdown, cancel_futures=True)

    def read_paths(
        self, paths: Sequence[Path], held_out: Role = "remaining", id_column: str | None = None
    ) -> list[InputSet]:
        """A path with several splits yields the training set and the split chosen by `held_out`."""
        card, schema = self._card, self._schema
        found: list[InputSet] = []
        kind = LabelKind(required=False, continuous=bool(card.targets), several=card.multi_label)
        options = ReadOptions(self._settings, kind, "prediction", id_column)
        options = replace(options, class_names=frozenset(card.classes), target_names=card.targets)
        options = replace(options, layout=schema.layout, schema=schema) if schema else options
        for path in paths:
            check_reachable(path)
        for are_images, run in itertools.groupby(paths, _is_image_file):
            if are_images:
                files = list(map(str, run))
                images = unlabelled(ImageFiles(files), len(files), files.__getitem__)
                found += self._prepared([("the images", images)])
            for path in () if are_images else run:
                named = self._read_named(path, options)
                found += named or self._prepared(self._read_data_set(path, options, held_out))
        return self._reported(found)

    def read(self, given: Any) -> list[InputSet]:
        """Reads any input that `Model.predict` accepts."""
        given = [given] if isinstance(given, bytes | bytearray | str | os.PathLike) else given
        given = given.asnumpy() if hasattr(given, "asnumpy") else given
        items = given if isinstance(given, list | tuple) else ()
        if items and all(isinstance(each, str | os.PathLike) for each in items):
            return self.read_paths(list(map(Path, items)))
        if items and all(isinstance(each, bytes | bytearray) for each in items):
            samples = unlabelled(_ImageBytes(items), len(items), "image {}".format)
        elif parts := self._as_given(given):
            return [InputSet.of_parts("the samples", parts, "sample {}".format)]
        else:
            samples = self._table_rows(given) or self._of_array(given)
        return self._reported(self._prepared([("the samples", samples)]))

    def _as_given(self, given: Any) -> list[Part]:
        """Batches input that fits the graph. Empty if a table or image reader must prepare it."""
        if self._has_several and hasattr(given, "iloc"):
            given = {name: np.array(given[name].tolist()) for name in given.columns}
        if not self._takes_as_given and (self._schema or not is_named(given)):
            return []
        if self._has_several and isinstance(given, tuple) and not is_named(given):
            given = by_name(given, self._signature)
        try:
            given = framed(given, self._whole_card, self._signature)
            return parts_of(given, self._signature, refusing("Sample {}".format))
        except BadInput as problem:
            first = self._card.input  # training may have moved the channels first
            is_image = self._form or (first.is_image and first.is_scalable and first.dtype)
            if is_named(given) or self._has_several or not is_image or problem.status != 400:
                raise
        return []

    def _read_named(self, path: Path, options: ReadOptions) -> list[InputSet]:
        """Reads files of named arrays. Empty if the path needs one of training's readers."""
        files, is_json = [path], JSON_FILE.search(path.name) and not self._schema
        if self._has_several:
            found = (file for name, file in list_files(path).items() if NAMED_FILE.search(name))
            if not (files := [Path(file) for file in found if not is_predictions_file(file)]):
                raise UserError(f"{path}: {needs_names(self._signature.inputs)}")
        elif not (
            path.is_file() and NAMED_FILE.search(path.name) and (is_json or self._prefers_named)
        ):
            return []
        card, signature = self._whole_card, self._signature
        sets = (read_named_file(file, card, signature, options, self.skipped) for file in files)
        return [each for each in sets if each]

    def _prepared(self, found: list[tuple[str, Samples]]) -> list[InputSet]:
        sets = []
        for title, samples in found:
            if self._has_several:
                raise needs_names(self._signature.inputs)
            samples = self._shaped(samples)
            # Scan only if bad samples may be skipped; otherwise the first one ends the run anyway.
            scanner = Scanner(self.workers) if self.skipped.allowed else None
            samples = checks.without_damaged(samples, self.skipped, scanner, SingleHost())
            if not len(samples):
                continue
            if self._form or isinstance(samples.content, np.ndarray):
                spec = input_of_model(samples, self._card)
                batches = functools.partial(self._batches, samples, spec)
                try:
                    blank = self._shaped_rows(np.zeros((1, *spec.shape), spec.dtype))
                except BadInput:
                    raise BadInput(
                        f"The model does not take the samples of {title}, which have the shape "
                        f"{spec.shape}. For a table, check label_column and ignore_columns."
                    ) from None
            else:
                batches = functools.partial(self._one_by_one, samples)
                blank = next(batches(1)).batch
            sets.append(InputSet(title, samples, batches, shapes_of(blank)))
        return sets

    def _batches(self, samples: Samples, spec: ModelInput, size: int) -> Iterator[Part]:
        order = Order([len(samples)], min(size, len(samples)), 0, 1, seed=None)
        feed = Feed(order, samples, {}, Loader(samples, spec), self.workers)
        with contextlib.closing(feed.batches(0, order.steps)) as batches:
            for batch in batches:
                (rows,), count = batch.inputs.values(), batch.global_count  # the rest is padding
                typed = self._signature.typed(self._shaped_rows(rows[:count]))
                yield Part(samples.positions[batch.indices[:count]], typed)

    def _one_by_one(self, samples: Samples, _: int) -> Iterator[Part]:
        """Yields images one at a time, since each keeps its own aspect ratio."""
        content: Any = samples.content
        for position in samples.positions.tolist():
            try:
                image = required(self._images).prepared(content.read(position), self._signature)
            except BadSample as problem:
                raise refusal(samples.where(position), problem) from None
            yield Part(np.array([position]), {self._card.first_input: image[None]})

    def _shaped_rows(self, rows: NDArray[Any]) -> Arrays:
        rows = self._form.laid_out(rows) if self._form else rows
        return self._signature.shaped({self._card.first_input: rows}, is_one=False)

    def _reported(self, sets: list[InputSet]) -> list[InputSet]:
        self.skipped.agree(SingleHost(), sharded=False)
        self.skipped.report(None)
        for warning in self._description.warnings:
            log.warning("%s", warning)
        return sets

    def _shaped(self, samples: Samples) -> Samples:
        """Reshapes flat rows to the model's input shape, if their length matches it."""
        content, shape, schema = samples.content, self._card.input_shape, self._schema
        if not isinstance(content, np.ndarray):
            required(self._images)  # raises with the reason if the model takes no images
        elif samples.schema and len(shape) == 1:
            return samples
        elif schema and len(shape) == 1 and content.shape[1:] == (len(schema.columns),) != shape:
            return samples.with_content(self._transform(content), schema)  # raw table rows
        elif shape and content.shape[1:] in ((math.prod(shape),), (1, *shape)):
            return samples.with_content(content.reshape(-1, *shape))
        return samples

    def _table_rows(self, given: Any) -> Samples | None:
        """Transforms table rows with the model's schema. None if `given` needs no transform."""
        if not (schema := self._schema) or len(self._card.input_shape) != 1:
            return None
        is_array = isinstance(given, np.ndarray) and given.dtype.kind in "buif"
        if is_array and schema.is_plain and np.isfinite(given).all():
            return None
        if (rows := self._transform(given)) is None:
            return None
        return unlabelled(rows, len(rows), "row {}".format).with_content(rows, schema)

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
            raise BadInput("The samples must all have the same shape and type.") from None
        is_one_image = shape and len(shape) == 3 and shape[0] == 3 and array.ndim == 3  # any layout
        array = array[None] if is_one_image or array.shape == shape else array
        if array.dtype.kind in "buif" and array.ndim and shape in (None, array.shape[1:]):
            return unlabelled(array, len(array), "the array, sample {}".format)
        return array_samples("The array", array)

    def _read_data_set(
        self, path: Path, options: ReadOptions, held_out: Role
    ) -> list[tuple[str, Samples]]:
        lists, folder = None, path
        # train/1.png and test/1.png may both exist, and the list's name decides which is meant.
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
            raise UserError(f"{path} contains no samples. Check the path.")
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


@dataclass(frozen=True)
class _ImageBytes:
    contents: Sequence[bytes]

    def read(self, position: int) -> bytes:
        return bytes(self.contents[position])


def _is_image_file(path: Path) -> bool:
    return is_image_name(path.name) and not path.is_dir()

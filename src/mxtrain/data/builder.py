"""Builds a job's `Dataset` from its samples: their targets, a held-out part, scaling and feeds."""

import contextlib
import re
from pathlib import Path
from typing import Any

from mxtrain.data import checks, fingerprint, scaling, shapes
from mxtrain.data.channels.inventory import Inventory
from mxtrain.data.channels.listing import Folders
from mxtrain.data.dataset import Dataset, TargetEncoder
from mxtrain.data.description import Findings
from mxtrain.data.formats.reader import ReadOptions
from mxtrain.data.images.augmentation import Augmentation
from mxtrain.data.loading.feed import DecodePool, EvalSet, rows_of
from mxtrain.data.loading.feed_builder import FeedBuilder, LabelledSet
from mxtrain.data.loading.order import held_out
from mxtrain.data.samples import LazySamples
from mxtrain.data.set_reader import ArrayPair, SetReader
from mxtrain.data.tables.schema import Retype, TableSchema
from mxtrain.job.channels import Channel, Channels
from mxtrain.job.communicator import Communicator
from mxtrain.job.errors import UserError
from mxtrain.job.logs import log
from mxtrain.model.input import ModelInput
from mxtrain.runtime.cpus import usable_cpus
from mxtrain.settings.data import DataSettings
from mxtrain.settings.summary import DataSummary


class DatasetBuilder(contextlib.ExitStack):
    """All hosts call one `read_` method, resolve the settings with its summary, and call `build`.

    Closing it stops the data set's threads and removes its scratch folders.
    """

    # The `read_` methods set these.
    _train: LabelledSet
    _validation: LabelledSet
    _came_with_validation: bool
    _label_facts: dict[str, Any]
    _surveys: list[shapes.Survey]

    def __init__(self, settings: DataSettings, encoder: TargetEncoder, comm: Communicator) -> None:
        super().__init__()
        self._settings, self._encoder, self._workers = settings, encoder, DecodePool(usable_cpus())
        self._folders = self.enter_context(Folders())
        self.callback(self._workers.shutdown, cancel_futures=True)
        self._sets = SetReader(
            ReadOptions(settings, encoder.kind), self._folders, self._workers, comm
        )
        self._description = self._sets.description
        self._test_lists: Channel | None = None
        self._output_dir: Path | None = None

    def read_channels(
        self,
        channels: Channels,
        output_dir: Path | None = None,
        initial_schema: TableSchema | None = None,
        retype: Retype | None = None,
    ) -> DataSummary:
        """Read the training and validation sets. `output_dir` gets the list of skipped samples."""
        self._test_lists, self._output_dir = channels.get("test_lst"), output_dir
        train, validation = self._sets.read_channels(channels, initial_schema, retype)
        stated = re.search(r"label-format\s*=\s*(multi-hot|class-id)", channels.train.content_type)
        return self._encode_and_split(train, validation, stated[1] if stated else None)

    def read_arrays(self, train: ArrayPair, validation: ArrayPair | None) -> DataSummary:
        if not (split := self._sets.read_arrays("training", train)).total:
            raise UserError("The training array holds no samples.")
        return self._encode_and_split(split, self._sets.read_arrays("validation", validation), None)

    def build(
        self,
        settings: DataSettings,
        model_input: ModelInput,
        test: Channel | ArrayPair | None = None,
        robust: bool = False,
    ) -> Dataset:
        """Measure the scaling, by quantiles if `robust`, and make the feeds.

        `settings` are the resolved ones. Nothing is learnt or chosen from the `test` set.
        """
        self._settings, sets = settings, self._sets
        if settings.validation_split and not self._validation.total:  # a recipe has asked for it
            rest, held = self._hold_out(self._train)
            if held.total:  # there is none to spare where each class has one sample
                self._take_sets(rest, held)
        train, schema = self._train, sets.options.schema
        self._describe_sets()
        has_labels, shards = self._encoder.kind.required, sets.shards(train.sharded)
        facts = fingerprint.of_training_set(train, schema, has_labels, shards)
        shapes.check_fit(self._surveys, model_input)
        augmentation = Augmentation.of(settings, model_input)
        if model_input.is_image and model_input.dtype != "uint8":
            log.warning(
                "The pixels are not whole numbers from 0 to 255; the model will expect the same."
            )
        normalization = scaling.measure(
            train, schema, model_input, self._workers, sets.hosts, robust
        )
        feeds = self._feed_builder(model_input, settings.image_cache_mb << 20)
        feed = feeds.for_training(train, augmentation)
        # The validation set is read every epoch, so it gets the cache next.
        validation, in_order = map(feeds.for_evaluation, (self._validation, train))
        test_set = self._test_set(test, model_input) if test else None
        self._description.unused_files, warnings = sets.inventory.unused()
        sets.inventory = Inventory()  # the names of a million files take room
        for theirs in sets.hosts.all_gather(
            [*self._description.warnings, *map(self._folders.shortened, warnings)]
        ):
            for warning in theirs:  # each shard has its own
                self._description.warn(warning)
        return Dataset(
            inputs=feed.inputs,
            normalization=normalization,
            global_batch=settings.global_batch(len(sets.hosts.hosts)),
            local_batch=feed.local_batch,
            steps_per_epoch=feed.order.steps,
            fingerprint=self._label_facts | facts,
            schema=schema,
            feed=feed,
            train=in_order,
            validation=validation,
            test=test_set,
            target_names=sets.options.target_names,
            description=self._description,
            save_skipped=self._save_skipped,
        )

    def _feed_builder(self, model_input: ModelInput, cache_bytes: int) -> FeedBuilder:
        return FeedBuilder(
            self._settings,
            model_input,
            self._sets.ranks,
            self._workers,
            cache_bytes,
            self._folders.shortened,
        )

    def _test_set(self, source: Channel | ArrayPair, model_input: ModelInput) -> EvalSet | None:
        """A test set that cannot be used is only a warning: a competition's has no labels."""
        sets, description = self._sets, self._description
        if not self._encoder.kind.required:
            description.warn("The channel test is not used.")
            return None
        try:
            with sets.failing_together():
                test = self._encoded(sets.read_test(source, self._test_lists))
                if not test.total:
                    raise UserError("It holds no usable samples.")
                shapes.check_fit(
                    shapes.survey(self._train.samples, test.samples, sets.hosts), model_input
                )
                found = self._feed_builder(model_input, cache_bytes=0).for_evaluation(test)
        except UserError as error:
            description.sets = [each for each in description.sets if each.name != "test"]
            description.warn(f"The test data will not be scored. {error}")
            return None
        description.sets[-1].samples, description.bad_samples = test.total, len(sets.skipped)
        return found

    def _save_skipped(self) -> None:
        if self._output_dir:
            self._sets.skipped.save(self._output_dir)

    def _encoded(self, split: LabelledSet) -> LabelledSet:
        samples, targets = self._encoder.encode(split.samples, self._sets.skipped)
        return self._sets.with_agreed_sizes(samples, targets, split.sharded)

    def _encode_and_split(
        self, train: LabelledSet, validation: LabelledSet, label_format: str | None
    ) -> DataSummary:
        settings, sets, encoder = self._settings, self._sets, self._encoder
        shards = sets.shards(train.sharded)
        formats = frozenset(filter(None, (each.format_key for each in self._description.sets)))
        encoder.check(train.samples, shards, self._description)
        encoder.fit(train.samples, label_format, shards)
        train, validation = self._encoded(train), self._encoded(validation)
        if sets.ranks.rank == 0:
            sets.skipped.report(self._output_dir)
        if settings.num_training_samples not in (None, train.total):
            log.warning(
                "num_training_samples is %d, but the data has %d samples; going by the data.",
                *(settings.num_training_samples, train.total),
            )
        self._came_with_validation = validation.total > 0
        if settings.validation_split and train.total and not self._came_with_validation:
            train, validation = self._hold_out(train)
            if not validation.total:
                raise UserError(
                    f"validation_split={settings.validation_split} of {train.total} samples leaves "
                    "none to validate on. Raise it, or leave it out."
                )
        self._take_sets(train, validation)
        self._surveys = shapes.survey(train.samples, validation.samples, sets.hosts)
        trained, schema = [each for each in self._surveys if each.is_training], sets.options.schema
        return DataSummary(
            formats=formats,
            shard_sizes=tuple(train.sizes),
            came_with_validation=self._came_with_validation,
            shapes=frozenset(tuple(shape) for each in trained for shape in each.shapes),
            are_files=trained[0].are_files,
            has_8bit_pixels=all(each.has_8bit_pixels for each in self._surveys),
            numeric_inputs=schema.features.numeric if schema else None,
            is_repeatable=not isinstance(train.samples.content, LazySamples),
        )

    def _take_sets(self, train: LabelledSet, validation: LabelledSet) -> None:
        """Keep the sets, once the task has checked the training labels."""
        self._train, self._validation = train, validation
        targets, shards = (
            rows_of(train.targets, train.samples.positions),
            self._sets.shards(train.sharded),
        )
        self._label_facts = self._encoder.summarize(targets, shards, self._description)

    def _describe_sets(self) -> None:
        description = self._description
        if not self._came_with_validation:
            share = f"held out by validation_split={self._settings.validation_split}"
            description.sets[1] = Findings("validation", form=share)
        for described, each in zip(description.sets, (self._train, self._validation), strict=True):
            described.samples = each.total
            checks.check_bit_depth(each.samples, description)
        description.sets = [each for each in description.sets if each.samples]
        description.bad_samples = len(self._sets.skipped)

    def _hold_out(self, whole: LabelledSet) -> tuple[LabelledSet, LabelledSet]:
        strata = self._encoder.strata(rows_of(whole.targets, whole.samples.positions))
        held = held_out(strata, self._settings.validation_split, self._settings.seed)
        train, validation = (
            self._sets.with_agreed_sizes(whole.samples.select(mask), whole.targets, whole.sharded)
            for mask in (~held, held)
        )
        return train, validation

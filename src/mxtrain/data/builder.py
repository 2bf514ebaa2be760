"""Builds a job's `Dataset` from its samples: targets, a held-out split, scaling and feeds."""

import contextlib
import dataclasses
import functools
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from mxtrain.data import checks, fingerprint, scaling, shapes
from mxtrain.data.channels.inventory import Inventory
from mxtrain.data.channels.listing import Folders
from mxtrain.data.dataset import Dataset, HeldOut, TargetEncoder
from mxtrain.data.description import Findings
from mxtrain.data.formats.program import ArrayPair
from mxtrain.data.formats.reader import ReadOptions
from mxtrain.data.holdout.giveaways import giveaway_columns
from mxtrain.data.holdout.matching import Matcher
from mxtrain.data.holdout.split_keys import SplitColumns, SplitKey
from mxtrain.data.holdout.splitters import BLOCKS
from mxtrain.data.holdout.training_set import Split, TrainingSet
from mxtrain.data.images.augmentation import Augmentation
from mxtrain.data.images.scan import Scanner
from mxtrain.data.loading.companions import followers
from mxtrain.data.loading.feed import DecodePool, rows_of
from mxtrain.data.loading.feed_builder import FeedBuilder, LabelledSet, check_alike
from mxtrain.data.samples import LazySamples
from mxtrain.data.set_reader import SetReader
from mxtrain.data.tables.schema import Retype, TableSchema
from mxtrain.job.channels import Channel, Channels
from mxtrain.job.communicator import Communicator
from mxtrain.job.errors import UserError, some_of
from mxtrain.job.logs import log
from mxtrain.model.input import FULL_RANGE, ModelInput
from mxtrain.runtime.cpus import usable_cpus
from mxtrain.settings.data import DataSettings
from mxtrain.settings.summary import DataSummary, Wanted


class DatasetBuilder(contextlib.ExitStack):
    """All hosts call one `read_` method, resolve the settings with its summary, and call `build`.

    Closing the builder stops the data set's threads and removes its scratch folders.
    """

    # The `read_` methods set these.
    _train: LabelledSet
    _validation: LabelledSet
    _label_facts: dict[str, Any]
    _surveys: list[shapes.Survey]
    _matcher: Matcher
    _key: SplitKey | None

    def __init__(
        self,
        settings: DataSettings,
        encoder: TargetEncoder,
        comm: Communicator,
        show_progress: Callable[[], None],
        *,
        is_old: bool,
    ) -> None:
        """See `ReadOptions` for `is_old`."""
        super().__init__()
        self._settings, self._encoder, self._workers = settings, encoder, DecodePool(usable_cpus())
        self._folders = self.enter_context(Folders())
        self.callback(self._workers.shutdown, cancel_futures=True)
        self._scanner = Scanner(self._workers, show_progress, is_old)
        options = ReadOptions(settings, encoder.kind, is_old=is_old)
        self._sets = SetReader(options, self._folders, self._scanner, comm)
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

    def read_arrays(
        self, train: ArrayPair, validation: ArrayPair | None, wanted: Wanted
    ) -> DataSummary:
        self._sets.wanted = wanted
        if not (split := self._sets.read_arrays("training", train)).total:
            raise UserError("The training array contains no samples.")
        return self._encode_and_split(split, self._sets.read_arrays("validation", validation), None)

    def build(
        self,
        settings: DataSettings,
        model_input: ModelInput,
        test: Channel | ArrayPair | None = None,
        robust: bool = False,
    ) -> Dataset:
        """Measure the scaling (from quantiles if `robust`) and build the feeds.

        `settings` must already be resolved. Nothing is learnt or chosen from the `test` set.
        """
        self._settings, sets, whole = settings, self._sets, self._train
        schema, shards = sets.options.schema, sets.shards(whole.sharded)
        key, kind = self._key if settings.split_by else None, self._encoder.kind
        training_set = TrainingSet(
            whole, self._encoder, key, settings, self._matcher, sets.options.is_old
        )
        held_out = self._hold_out(training_set)
        self._describe_sets()
        facts = fingerprint.of_training_set(self._train, schema, kind.required, shards)
        facts |= fingerprint.of_contents(whole, schema, kind.required, shards)
        shapes.check_fit(self._surveys, model_input)
        check_alike(self._train, self._validation, model_input, sets.wanted.inputs)
        if model_input.is_image and model_input.dtype != "uint8":
            log.info(
                "The pixels are not integers from 0 to 255, so the model will expect inputs on the "
                "same scale as this data."
            )
        fields = functools.partial(self._trained_on, model_input=model_input, robust=robust)
        test_set = self._test_set(test, model_input) if test else None
        if test_set:
            held_out["test"] = functools.partial(self._given, test_set, "of the test data")
        self._report_unused_files()

        def folds() -> Iterator[Dataset]:
            for number in range(settings.validation_folds):
                if (split := training_set.fold(number)).train.total and split.held.total:
                    yield dataclasses.replace(
                        data,
                        **fields(split.train, self._validation, split.held),
                        fingerprint={**data.fingerprint, "fold": (number, settings.split_by)},
                        held_out={"test": functools.partial(self._of_split, training_set, split)},
                    )

        data = Dataset(
            **fields(self._train, self._validation, test_set),
            global_batch=settings.global_batch(len(sets.hosts.hosts)),
            fingerprint=self._label_facts | facts,
            schema=schema,
            target_names=sets.options.target_names,
            description=self._description,
            save_skipped=self._save_skipped,
            held_out=held_out,
            folds=folds,
        )
        return data

    def _trained_on(
        self,
        train: LabelledSet,
        validation: LabelledSet,
        test: LabelledSet | None,
        model_input: ModelInput,
        robust: bool,
    ) -> dict[str, Any]:
        """The `Dataset` fields that depend on which samples are in which set."""
        sets, reflects = self._sets, bool(followers(train.samples, train.targets))
        augmentation = Augmentation.of(self._settings, model_input, reflects=reflects)
        normalization = scaling.measure(
            train, sets.options.schema, model_input, self._workers, sets.hosts, robust
        )
        feeds = self._feed_builder(model_input, self._settings.image_cache_mb << 20)
        feed = feeds.for_training(train, augmentation)
        return {
            # An empty shard's feed contains only padding, which needs no preprocessing.
            "inputs": feed.inputs | {next(iter(feed.inputs)): model_input},
            "normalization": normalization,
            "local_batch": feed.local_batch,
            "steps_per_epoch": feed.order.steps,
            "feed": feed,
            # The validation set is read every epoch, so it gets the cache next.
            "validation": feeds.for_evaluation(validation),
            "train": feeds.for_evaluation(train),
            "test": test and self._feed_builder(model_input, cache_bytes=0).for_evaluation(test),
        }

    def _hold_out(self, training_set: TrainingSet) -> dict[str, Callable[[], HeldOut]]:
        """Split a validation set off the training set, if the job needs one."""
        share = self._settings.validation_split
        if self._validation.total:
            given = functools.partial(self._given, self._validation, "of the validation data")
            return {"validation": given}
        if not share:
            return {}
        if not (split := training_set.split()).held.total:
            return {}  # no sample can be spared if every class has only one
        self._take_sets(split.train, split.held)
        form = f"held out by validation_split={share}"
        self._description.sets[1] = Findings("validation", form=form)
        return {"validation": functools.partial(self._of_split, training_set, split)}

    def _of_split(self, training_set: TrainingSet, split: Split) -> HeldOut:
        settings, is_dated = self._settings, training_set.is_dated
        how = "held out" if settings.validation_split else "in cross-validation"
        if is_dated:
            how += f", which are later in {settings.split_by} than the training rows"
        elif training_set.key:
            how += f", each with a value of {settings.split_by} that was not trained on"
        if training_set.is_old and settings.validation_split:
            return self._given(split.held, how)
        return HeldOut(how, split.blocks, is_dated, training_set.has_ungrouped_copies)

    def _given(self, other: LabelledSet, method: str) -> HeldOut:
        """Describe a set that was not split off here, and so may duplicate training samples."""
        are_copies = self._matcher.copies_of_training(self._train, other)
        groups = self._matcher.groups_within(other)
        return HeldOut(method, np.where(are_copies, -1, groups % BLOCKS))

    def _find_split_key(self) -> None:
        """Choose the column to split the rows by, and warn about columns that leak the label."""
        whole, schema, kind = self._train, self._sets.options.schema, self._encoder.kind
        schema = None if self._settings.image_shape else schema  # its columns are pixels
        shards, split_by = self._sets.shards(whole.sharded), self._settings.split_by
        leaks = (
            giveaway_columns(whole, schema, kind.continuous, shards)
            if schema and kind.required
            else []
        )
        columns, self._key = SplitColumns(whole.samples, schema, shards), None
        if split_by != "random" and not self._validation.total:
            self._key = columns.stated(split_by) if split_by else columns.found(leaks)
        if schema and leaks:
            self._description.warn(
                f"Column {some_of(list(map(schema.layout.feature_name, leaks)))} may leak the "
                "label: on its own it predicts the label almost perfectly. If it will not be "
                "available at prediction time, or will have different values in new rows, add it "
                "to ignore_columns."
            )

    def _report_unused_files(self) -> None:
        sets, description = self._sets, self._description
        description.unused_files, warnings = sets.inventory.unused(description.refuse)
        sets.inventory = Inventory()  # free the file names: there may be millions
        own = [*description.warnings, *map(self._folders.shortened, warnings)]
        for theirs in sets.hosts.all_gather(own):
            for warning in theirs:  # each shard has different warnings
                description.warn(warning)

    def _feed_builder(self, model_input: ModelInput, cache_bytes: int) -> FeedBuilder:
        return FeedBuilder(
            self._settings,
            model_input,
            self._sets.ranks,
            self._workers,
            cache_bytes,
            self._folders.shortened,
        )

    def _test_set(self, source: Channel | ArrayPair, model_input: ModelInput) -> LabelledSet | None:
        """Read the test set. An unusable one is only a warning: competitions ship it unlabelled."""
        sets, description = self._sets, self._description
        if not self._encoder.kind.required:
            description.warn("The test channel is not used.")
            return None
        try:
            with sets.failing_together():
                test = self._encoded(sets.read_test(source, self._test_lists))
                if not test.total:
                    raise UserError("It contains no usable samples.")
                shapes.check_fit(
                    shapes.survey(self._train.samples, test.samples, sets.hosts), model_input
                )
                check_alike(self._train, test, model_input, sets.wanted.inputs)
        except UserError as error:
            description.sets = [each for each in description.sets if each.name != "test"]
            description.warn(f"The test data will not be scored. {error}")
            return None
        description.sets[-1].samples, description.bad_samples = test.total, len(sets.skipped)
        return test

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
            log.info(
                "num_training_samples is %d, but the data has %d samples; using the actual count.",
                *(settings.num_training_samples, train.total),
            )
        self._take_sets(train, validation)
        self._surveys = shapes.survey(train.samples, validation.samples, sets.hosts)
        trained, schema = [each for each in self._surveys if each.is_training], sets.options.schema
        self._find_split_key()
        summary = DataSummary(
            formats=formats,
            shard_sizes=tuple(train.sizes),
            came_with_validation=validation.total > 0,
            shapes=frozenset(tuple(shape) for each in trained for shape in each.shapes),
            are_files=trained[0].are_files,
            has_8bit_pixels=all(each.has_8bit_pixels for each in self._surveys),
            numeric_inputs=schema.features.numeric if schema else None,
            is_repeatable=not isinstance(train.samples.content, LazySamples),
            levels=FULL_RANGE
            if sets.options.is_old
            else checks.levels_in_use(train.samples, shards),
            split_by=self._key.split_by if self._key else None,
            is_dated=bool(self._key and self._key.are_times),
            integers=train.samples.integers,
        )
        self._matcher = Matcher(summary, sets.hosts, self._scanner)
        return summary

    def _take_sets(self, train: LabelledSet, validation: LabelledSet) -> None:
        """Store the sets, and have the task check and summarize the training labels."""
        self._train, self._validation = train, validation
        targets, shards = (
            rows_of(train.targets, train.samples.positions),
            self._sets.shards(train.sharded),
        )
        self._label_facts = self._encoder.summarize(targets, shards, self._description)

    def _describe_sets(self) -> None:
        description = self._description
        for described, each in zip(description.sets, (self._train, self._validation), strict=True):
            described.samples = each.total
        description.sets = [each for each in description.sets if each.samples]
        description.bad_samples = len(self._sets.skipped)

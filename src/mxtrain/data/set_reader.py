"""Reads the training, validation and test sets, and checks them with the other hosts."""

import contextlib
import dataclasses
from collections.abc import Iterator

from mxtrain.data import checks, fingerprint, table_samples
from mxtrain.data.channels.channel import ChannelReader
from mxtrain.data.channels.inventory import Inventory
from mxtrain.data.channels.listing import Folders
from mxtrain.data.description import DataDescription, Findings
from mxtrain.data.formats.program import ArrayPair, program_samples
from mxtrain.data.formats.reader import Reading, ReadOptions
from mxtrain.data.images.scan import Scanner
from mxtrain.data.loading.feed import Targets
from mxtrain.data.loading.feed_builder import LabelledSet
from mxtrain.data.samples import Samples, no_samples
from mxtrain.data.shapes import as_images
from mxtrain.data.skipped import SkippedSamples
from mxtrain.data.tables.schema import Retype, TableSchema
from mxtrain.job.access import check_reachable
from mxtrain.job.channels import Channel, Channels
from mxtrain.job.communicator import Communicator, SingleHost, failing_together
from mxtrain.job.errors import UserError
from mxtrain.job.ranks import HostCommunicator
from mxtrain.settings.summary import Wanted


class SetReader:
    """Calls the readers and combines their findings. All hosts make the same calls."""

    def __init__(
        self, options: ReadOptions, folders: Folders, scanner: Scanner, ranks: Communicator
    ) -> None:
        self.options = options
        """Once the training set is read, the options also record what later sets must match."""
        self.wanted = Wanted()
        self.ranks, self.inventory = ranks, Inventory()
        self.description = DataDescription(is_lenient=options.is_lenient)
        self.skipped = SkippedSamples(options.settings.max_bad_samples)
        self._folders, self._scanner = folders, scanner

    @property
    def hosts(self) -> Communicator:
        """One rank of each host. A host's ranks read the same files, and divide each batch."""
        return HostCommunicator(self.ranks)

    def read_channels(
        self, channels: Channels, initial: TableSchema | None, retype: Retype | None
    ) -> tuple[LabelledSet, LabelledSet]:
        for channel in channels.by_name.values():
            self._folders.add_channel(channel.path)
        reader, lists = self._open(channels.train), channels.get("train_lst")
        reading, sharded = reader.read("train", lists, self.options), reader.is_sharded(lists)
        shards, settings = self.shards(sharded), self.options.settings
        samples, schema = table_samples.fit_schema(reading, settings, shards, initial, retype)
        train = self._checked("training", samples, reading.findings, sharded)
        _require_samples(train, channels.train)
        # A host with an empty shard has seen no names.
        names = self.hosts.all_gather([reading.findings.target_names, samples.labels.names or ()])
        self.options = dataclasses.replace(
            self.options,
            purpose="validation",
            layout=schema.layout if schema else reading.layout,
            schema=schema,
            class_names=frozenset(name for _, classes in names for name in classes),
            target_names=tuple(max((targets for targets, _ in names), key=len)),
        )
        lists = channels.get("validation_lst")
        if channels.validation:
            reader = self._open(channels.validation)
            reading = reader.read("validation", lists, self.options)
        else:
            reading = reader.read_held_out("validation", lists, self.options)
        validation = self._later_set("validation", reading, reader.is_sharded(lists))
        if channels.validation:
            _require_samples(validation, channels.validation)
        return train, validation

    def read_arrays(self, name: str, pair: ArrayPair | None) -> LabelledSet:
        samples = no_samples()
        if pair is not None:
            samples = program_samples(f"The {name} array", pair, self.wanted, self.options)
        return self._checked(name, samples, self.options.new_findings(), sharded=False)

    def read_test(self, source: Channel | ArrayPair, lists: Channel | None) -> LabelledSet:
        if not isinstance(source, Channel):
            return self.read_arrays("test", source)
        if len(self.wanted.inputs) > 1 or self.wanted.label_count > 1:
            raise UserError(
                "Files can only provide one input and one label. Pass arrays, as you did for "
                "training."
            )
        self._folders.add_channel(source.path)
        reader = self._open(source)
        return self._later_set(
            "test", reader.read("test", lists, self.options), reader.is_sharded(lists)
        )

    def with_agreed_sizes(self, samples: Samples, targets: Targets, sharded: bool) -> LabelledSet:
        """Count the skipped and the usable samples with the other hosts."""
        self.skipped.agree(self.hosts, sharded)
        sizes = self.hosts.all_gather(len(samples)) if sharded else [len(samples)]
        return LabelledSet(samples, sharded, sizes, targets)

    def shards(self, sharded: bool) -> Communicator:
        return self.hosts if sharded else SingleHost()

    @contextlib.contextmanager
    def failing_together(self) -> Iterator[None]:
        """Raise an error from any host on all hosts, so that they can drop a set together."""
        ranks = self.ranks
        try:
            with failing_together(ranks) as guarded:
                self.ranks = guarded
                yield
        finally:
            self.ranks = ranks

    def _open(self, channel: Channel) -> ChannelReader:
        if channel.mode != "Pipe" and not channel.sharded:
            check_reachable(channel.path, f"The channel {channel.name}: ")
        return ChannelReader(channel, self.options, self._folders, self.inventory, self.hosts)

    def _later_set(self, name: str, reading: Reading, sharded: bool) -> LabelledSet:
        samples = table_samples.transformed(reading, self.options.schema, self.options.settings)
        return self._checked(name, samples, reading.findings, sharded)

    def _checked(
        self, name: str, samples: Samples, findings: Findings, sharded: bool
    ) -> LabelledSet:
        findings.name = name
        self.description.add(findings, self._folders.shortened)
        for where, problem in findings.bad.items():
            self.skipped.add(where, problem)
        sharded = sharded and len(self.hosts.hosts) > 1
        fingerprint.require_same(samples, name, SingleHost() if sharded else self.hosts)
        samples = as_images(samples, self.options.settings)
        replicas = SingleHost() if sharded else self.ranks
        samples = checks.without_damaged(samples, self.skipped, self._scanner, replicas)
        return self.with_agreed_sizes(samples, {}, sharded)


def _require_samples(split: LabelledSet, channel: Channel) -> None:
    if not split.total:
        raise UserError(
            f"The {channel.name} channel ({channel.path}) contains no usable samples. Check its "
            "path or S3 URI, and its files."
        )

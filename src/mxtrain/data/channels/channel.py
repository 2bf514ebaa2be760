"""Passes a channel's files to the reader for their format, and records which go unused."""

from collections.abc import Collection, Mapping

from mxtrain.data import splits
from mxtrain.data.channels.contents import (
    LISTS,
    ChannelFiles,
    among_shards,
    choose_format,
    find_files,
)
from mxtrain.data.channels.inventory import Inventory
from mxtrain.data.channels.listed_images import with_image_files
from mxtrain.data.channels.listing import Folders
from mxtrain.data.description import Findings, Guess, Names
from mxtrain.data.formats.folders import ClassFolders
from mxtrain.data.formats.locations import ListedImages
from mxtrain.data.formats.reader import Reading, ReadOptions, Source
from mxtrain.data.formats.registry import FORMATS
from mxtrain.data.images.files import ImageFiles
from mxtrain.data.skipped import NoLabels
from mxtrain.data.splits import Role
from mxtrain.data.text import detected_encoding
from mxtrain.job.channels import Channel
from mxtrain.job.communicator import Communicator, SingleHost
from mxtrain.job.errors import UserError, some_of
from mxtrain.job.escaping import escaped
from mxtrain.job.logs import log

_MOST_DESCRIBED_FILES = 8


class ChannelReader:
    """Reads the sets in one channel. All hosts make the same calls."""

    def __init__(
        self,
        channel: Channel,
        options: ReadOptions,
        folders: Folders,
        inventory: Inventory,
        comm: Communicator,
    ) -> None:
        self._channel, self._folders, self._inventory = channel, folders, inventory
        self._shards = comm if channel.sharded else SingleHost()
        self._damaged_in_pipe = options.new_findings()
        own = find_files(channel, options, folders, self._damaged_in_pipe.add_bad)
        self._contents, self._outline = among_shards(own, self._shards)
        self._format = choose_format(self._outline, channel.content_type)
        self._packed_images = 0
        self._is_training = options.purpose == "training" and not options.is_lenient
        inventory.add_channel(channel.name, self._contents, self._format)

    def is_sharded(self, lists: Channel | None) -> bool:
        return self._channel.sharded or bool(lists and self._uses(lists) and lists.sharded)

    def read(self, role: Role, lists: Channel | None, options: ReadOptions) -> Reading:
        contents, key = self._contents, self._format
        if lists and self._uses(lists):
            return self._read_with_lists(role, lists, options)
        if key is None and contents.files and not self._channel.sharded:
            formats = ", ".join(each.title for each in FORMATS.values() if each.extensions)
            raise UserError(
                f"{self._channel.path} contains no data in a supported format, only "
                f"{some_of(list(contents.files), 5)}. Use one of these formats: {formats}."
            )
        if key is None:
            return Reading.empty(options)
        return self._read_set(key, self._files_of(key, role), role, contents, options)

    def read_held_out(self, role: Role, lists: Channel | None, options: ReadOptions) -> Reading:
        """Read the validation set from the training channel, if it has one."""
        if lists and self._uses(lists):
            return self._read_with_lists(role, lists, options)
        if not (key := self._format):
            return Reading.empty(options)
        files = self._files_of(key, role)
        if key == "image":
            folders = ClassFolders(self._outline[key])
            found = bool(folders.sets) if role == "remaining" else folders.holds_both_sets
        elif not (
            found := bool(splits.held_out_split(self._set_names(self._outline[key]).values()))
        ):
            files = {n: path for n, path in files.items() if FORMATS[key].holds_both_sets(path)}
            found = bool(files)
        if not found:
            return Reading.empty(options)
        log.info("There is no validation channel; using the held-out set in the training channel.")
        try:
            return self._read_set(key, files, role, self._contents, options, may_lack_labels=True)
        except NoLabels:
            if key != "image":  # class folders list the training images here too
                named = (path for name, path in files.items() if splits.split_of(name))
                self._inventory.mark_unused(dict.fromkeys(named, ("it has no labels", False)))
            return Reading.empty(options)

    def _files_of(self, key: str, role: Role) -> dict[str, str]:
        """The files of one set. The class-folder reader gets all files and selects for itself."""
        files = self._contents.named(key)
        chosen = files if key == "image" else self._chosen(files, self._outline[key], role)
        return {name: files[name] for name in chosen}

    def _chosen(self, names: Collection[str], among: Collection[str], role: Role) -> list[str]:
        roles = self._set_names(among)
        chosen = set(splits.choose(roles.values(), roles.values(), role))
        return [name for name in names if roles[name] in chosen]

    def _set_names(self, names: Collection[str]) -> dict[str, str]:
        return splits.with_implied_sets(names) if self._is_training else {n: n for n in names}

    def _uses(self, lists: Channel) -> bool:
        """Whether the list channel applies: jobs often still pass it after moving to RecordIO."""
        return "image" in self._outline or "recordio" not in self._outline

    def _read_with_lists(self, role: Role, lists: Channel, options: ReadOptions) -> Reading:
        if self._channel.sharded and lists.sharded:
            raise UserError(
                f"The channels {self._channel.name} and {lists.name} are both sharded, so a host's "
                f"list would not match the images on that host. Make {lists.name} FullyReplicated."
            )
        on_bad = self._damaged_in_pipe.add_bad
        contents = find_files(lists, options, self._folders, on_bad, holds_lists=True)
        key = next((key for key in LISTS if contents.named(key)), None)
        if key is None and lists.sharded:
            return Reading.empty(options)
        if key is None:
            raise UserError(
                f"{lists.path} contains no .lst file. Check the channel's path or S3 URI."
            )
        self._inventory.add_channel(lists.name, contents, key)
        self._inventory.add_channel(self._channel.name, self._contents, key)
        if lists.sharded:  # the other hosts' lists name the rest
            self._inventory.mark_used(self._contents.named("image").values())
        files = contents.named(key)
        files = {name: files[name] for name in self._chosen(files, files, role)}
        return self._read_set(key, files, role, contents, options)

    def _read_set(
        self,
        key: str,
        files: dict[str, str],
        role: Role,
        contents: ChannelFiles,
        options: ReadOptions,
        may_lack_labels: bool = False,
    ) -> Reading:
        """Run the format's reader, find the images that it lists, and note the files used."""
        title = FORMATS[key].title
        names = "" if key == "image" or contents.pipe else f": {some_of(list(files), 4)}"
        log.info(
            "Reading %s data from the %s channel as %s%s.",
            role,
            self._channel.name,
            title,
            escaped(names),
        )
        optional = {
            path
            for name, path in (files if key != "image" else {}).items()
            if may_lack_labels or (len(files) > 1 and splits.may_lack_labels(name))
        }
        ids = self._contents.image_ids if key == "image table" else ()
        source = Source(files, role, self._outline.get(key, ()), contents.pipe, ids, optional)
        samples, findings, layout = (
            FORMATS[key].read(source, options) if files else Reading.empty(options)
        )
        if isinstance(listed := samples.content, ListedImages):
            # A list from another channel is the same on all hosts, however the images are sharded.
            shards = SingleHost() if contents is self._contents else self._shards
            samples = with_image_files(
                samples, listed, self._contents.files, role, shards, options, findings
            )
        findings.channel, findings.form, findings.format_key = self._channel.name, title, key
        findings.bad |= self._damaged_in_pipe.bad
        self._damaged_in_pipe.bad.clear()
        self._inventory.mark_unused(findings.skipped_files)
        if key != "image":
            self._account_for(files, contents.pipe, options, findings)
        if key == "recordio":
            self._account_for_packed(files, len(samples))
        if isinstance(samples.content, ImageFiles):
            self._inventory.mark_used(samples.content.paths)
        return Reading(samples, findings, layout)

    def _account_for(
        self,
        files: Mapping[str, str],
        pipe: str | None,
        options: ReadOptions,
        findings: Findings,
    ) -> None:
        used = [name for name, path in files.items() if path not in findings.skipped_files]
        self._inventory.mark_used(files[name] for name in used)
        findings.files = Names.of([pipe] if pipe else used)
        is_text = findings.format_key in (*LISTS, "table") and not options.settings.encoding
        for name in used[:_MOST_DESCRIBED_FILES] if is_text else ():
            if not (found := detected_encoding(files[name])).startswith("utf"):
                log.info(
                    "Reading %s as %s. If the text looks garbled, set encoding.",
                    escaped(name),
                    found,
                )
                findings.guesses.append(Guess(f"the encoding of {name}", found, [], "encoding"))

    def _account_for_packed(self, records: Mapping[str, str], count: int) -> None:
        """Explain the unused list and images that im2rec leaves next to its records."""
        images, self._packed_images = self._contents.named("image"), self._packed_images + count
        skipped = {
            path: ("the .rec file next to it is read instead", False)
            for name, path in self._contents.files.items()
            if name.rpartition(".")[0] + ".rec" in records and name.endswith((".idx", ".lst"))
        }
        if len(images) <= self._packed_images:
            skipped |= dict.fromkeys(
                images.values(), ("the RecordIO files contain at least as many images", False)
            )
        self._inventory.mark_unused(skipped)

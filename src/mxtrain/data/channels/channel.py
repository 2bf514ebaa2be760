"""Hands a channel's files to the reader of their format, and accounts for the others."""

from collections.abc import Mapping

from mxtrain.data import splits
from mxtrain.data.channels.contents import LISTS, ChannelFiles, choose_format, find_files
from mxtrain.data.channels.inventory import Inventory
from mxtrain.data.channels.listing import Folders
from mxtrain.data.channels.references import with_image_files
from mxtrain.data.description import Findings, Guess, Names
from mxtrain.data.formats.folders import ClassFolders
from mxtrain.data.formats.locations import ListedImages
from mxtrain.data.formats.numpy_files import npz_holds_both_sets
from mxtrain.data.formats.reader import Reading, ReadOptions, Source
from mxtrain.data.formats.registry import FORMATS
from mxtrain.data.images.files import ImageFiles
from mxtrain.data.samples import no_samples
from mxtrain.data.splits import Role
from mxtrain.data.tables.layout import NoLabels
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
        self._contents = find_files(channel, options, folders, self._damaged_in_pipe.add_bad)
        # One shard alone can mislead: a lone class folder looks like a wrapping folder.
        self._outline: dict[str, list[str]] = {}
        for outline in self._shards.all_gather(self._contents.outline()):
            for kind, names in outline.items():
                self._outline.setdefault(kind, []).extend(names)
        self._format = choose_format(self._outline, channel.content_type)
        self._packed_images = 0
        inventory.add_channel(channel.name, self._contents, self._format)

    def is_sharded(self, lists: Channel | None) -> bool:
        return self._channel.sharded or bool(lists and self._uses(lists) and lists.sharded)

    def read(
        self, role: Role, lists: Channel | None, options: ReadOptions, *, optional: bool = False
    ) -> Reading:
        """If the set is `optional`, its files that have no labels are skipped."""
        contents, key = self._contents, self._format
        if lists and self._uses(lists):
            return self._read_with_lists(role, lists, options)
        if key is None and contents.files and not self._channel.sharded:
            raise UserError(
                f"{self._channel.path} holds no data of a known format, only "
                f"{some_of(list(contents.files), 5)}. Give it class folders of images, tables "
                "(CSV, Excel, Parquet or JSON), or .rec, .lst, .manifest, .npz, .npy or IDX files."
            )
        if key is None:
            return Reading(no_samples(), options.new_findings())
        files = contents.named(key)
        if key != "image":
            files = {name: files[name] for name in splits.choose(files, self._outline[key], role)}
        try:
            return self._read_set(key, files, role, contents, options, optional)
        except NoLabels:
            if not optional:
                raise
        unlabelled = (
            path for name, path in files.items() if key != "image" and splits.split_of(name)
        )
        self._inventory.add_reading((), dict.fromkeys(unlabelled, ("it has no labels", False)))
        return Reading(no_samples(), options.new_findings())

    def read_held_out(self, role: Role, lists: Channel | None, options: ReadOptions) -> Reading:
        """Read the validation set that a training channel may hold, for a job with no other."""
        key, files = self._format, self._contents.named(self._format or "")
        if key == "image":
            folders = ClassFolders(self._outline[key])
            found = bool(folders.sets) if role == "remaining" else folders.holds_both_sets
        else:
            found = splits.held_out_split(self._outline.get(key or "", ())) is not None
        if key == "npz" and files and not found:
            found = all(map(npz_holds_both_sets, files.values()))
        if not found and not (lists and self._uses(lists)):
            return Reading(no_samples(), options.new_findings())
        log.info("There is no validation channel; using the held-out set in the training channel.")
        return self.read(role, lists, options, optional=True)

    def _uses(self, lists: Channel) -> bool:
        """Whether the list channel counts: jobs often keep it after a move to RecordIO."""
        return "image" in self._outline or "recordio" not in self._outline

    def _read_with_lists(self, role: Role, lists: Channel, options: ReadOptions) -> Reading:
        if self._channel.sharded and lists.sharded:
            raise UserError(
                f"The channels {self._channel.name} and {lists.name} are both sharded, so a host's "
                f"list would not name its own images. Make {lists.name} FullyReplicated."
            )
        on_bad = self._damaged_in_pipe.add_bad
        contents = find_files(lists, options, self._folders, on_bad, holds_lists=True)
        key = next((key for key in LISTS if contents.named(key)), None)
        if key is None and lists.sharded:
            return Reading(no_samples(), options.new_findings())
        if key is None:
            raise UserError(f"{lists.path} holds no .lst file. Check the channel's address.")
        self._inventory.add_channel(lists.name, contents, key)
        self._inventory.add_channel(self._channel.name, self._contents, key)
        if lists.sharded:  # the other hosts' lists name the rest
            self._inventory.add_reading(self._contents.named("image").values(), {})
        files = contents.named(key)
        files = {name: files[name] for name in splits.choose(files, files, role)}
        return self._read_set(key, files, role, contents, options, False, self._shards)

    def _read_set(
        self,
        key: str,
        files: dict[str, str],
        role: Role,
        contents: ChannelFiles,
        options: ReadOptions,
        optional: bool,
        sharers: Communicator | None = None,
    ) -> Reading:
        """`sharers` are the hosts that read these same lists, each for its shard of the images."""
        title = FORMATS[key].title
        names = "" if key == "image" or contents.pipe else f": {some_of(list(files), 4)}"
        log.info(
            "Reading the %s data of %s as %s%s.", role, self._channel.name, title, escaped(names)
        )
        may_lack_labels = {
            path
            for name, path in (files if key != "image" else {}).items()
            if optional or (len(files) > 1 and splits.may_lack_labels(name))
        }
        ids = self._contents.image_ids if key == "image table" else ()
        source = Source(
            files, role, self._outline.get(key, ()), contents.pipe, ids, may_lack_labels
        )
        reading = Reading(no_samples(), options.new_findings())
        samples, findings, layout = FORMATS[key].read(source, options) if files else reading
        if isinstance(listed := samples.content, ListedImages):
            images, comm = self._contents.files, sharers or SingleHost()
            samples = with_image_files(samples, listed, images, role, comm, findings)
        findings.channel, findings.form, findings.format_key = self._channel.name, title, key
        findings.bad |= self._damaged_in_pipe.bad
        self._damaged_in_pipe.bad.clear()
        if key != "image":
            self._account_for(files, contents.pipe, role, options, findings)
        if key == "recordio":
            self._account_for_packed(files, len(samples))
        if isinstance(samples.content, ImageFiles):
            self._inventory.add_reading(samples.content.paths, {})
        return Reading(samples, findings, layout)

    def _account_for(
        self,
        files: Mapping[str, str],
        pipe: str | None,
        role: Role,
        options: ReadOptions,
        findings: Findings,
    ) -> None:
        self._inventory.add_reading(files.values(), findings.skipped_files)
        used = [name for name, path in files.items() if path not in findings.skipped_files]
        findings.files = Names.of([pipe] if pipe else used)
        is_text = findings.format_key in (*LISTS, "table") and not options.settings.encoding
        for name in used[:_MOST_DESCRIBED_FILES] if is_text else ():
            if not (found := detected_encoding(files[name])).startswith("utf"):
                log.info(
                    "Reading %s as %s. If its names come out wrong, set encoding.",
                    escaped(name),
                    found,
                )
                findings.guesses.append(Guess(f"the encoding of {name}", found, [], "encoding"))
        sets = {name: splits.split_of(name.rpartition("/")[2]) for name in used}
        held_out = [name for name in used if sets[name] in ("validation", "test")]
        is_training = role == "train" and options.labels.required and not self._channel.sharded
        if is_training and held_out and None in sets.values():
            findings.warnings.append(
                f"{some_of(held_out, 3)} is trained on, since no file beside it is called train. "
                "To validate on it, put train in the others' names."
            )

    def _account_for_packed(self, records: Mapping[str, str], count: int) -> None:
        """im2rec leaves its list and images beside the records, which then stand for them."""
        images, self._packed_images = self._contents.named("image"), self._packed_images + count
        skipped = {
            path: ("the records beside it stand for it", False)
            for name, path in self._contents.files.items()
            if name.rpartition(".")[0] + ".rec" in records and name.endswith((".idx", ".lst"))
        }
        if len(images) <= self._packed_images:
            skipped |= dict.fromkeys(images.values(), ("the records hold as many images", False))
        self._inventory.add_reading((), skipped)

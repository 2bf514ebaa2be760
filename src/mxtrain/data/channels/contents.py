"""Finds a channel's files, including those in archives and pipes, and detects their formats."""

import contextlib
import functools
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from mxtrain.data import splits
from mxtrain.data.channels import image_tables, listing, pipes
from mxtrain.data.formats.manifests import is_manifest
from mxtrain.data.formats.reader import ReadOptions
from mxtrain.data.formats.record_framing import OnBad
from mxtrain.data.formats.registry import FORMATS
from mxtrain.data.formats.table.files import file_type, peek
from mxtrain.data.images.files import image_id, is_image_content, is_image_name
from mxtrain.data.limits import check_plain_file
from mxtrain.job.archives import unpack_archive
from mxtrain.job.channels import Channel
from mxtrain.job.communicator import Communicator, all_gather_large
from mxtrain.job.errors import UserError
from mxtrain.job.escaping import escaped
from mxtrain.job.logs import log

LISTS = [key for key, each in FORMATS.items() if each.lists_images]
OTHER_TYPE = "the tables next to it have a different file type"
_NOT_DATA = re.compile(r"(?i)(^|/)(readme|license|licence|_success)[^/]*$|\.(md|idx|ipynb|py)$")
_NO_IMAGE = re.compile(
    r"(?i)\.(txt|xml|json|ya?ml|md|idx|py|html?|xmp|psd|dng|nef|cr2|arw|pef|sr2)$"
)
"""Labels and notes (possibly one file per image), and camera raw files, which look like TIFFs."""
_JPEG_2000 = re.compile(r"(?i)\.(jp2|j2k|jpx)$")
_MAY_BE_IDX = re.compile(r"(?i)(images?|labels?)(\.idx|\.bin)?(\.gz)?$")

Outline = dict[str, list[str]]
"""File names, grouped by kind."""


@dataclass(frozen=True)
class ChannelFiles:
    files: Mapping[str, str]
    """Each file's path, by its name in the channel."""
    kinds: Mapping[str, str]
    """A key of `FORMATS`, or "archive", for each name that may be data."""
    not_data: Mapping[str, str] = field(default_factory=dict)
    """By path, why a file that looks like data is not treated as data."""
    pipe: str | None = None
    """The pipe's name for messages, if the only file is a copy of a pipe."""

    @functools.cached_property
    def image_ids(self) -> frozenset[str]:
        return frozenset(map(image_id, self.named("image")))

    def named(self, kind: str) -> dict[str, str]:
        return {name: self.files[name] for name, found in self.kinds.items() if found == kind}

    def outline(self) -> Outline:
        """The names of each kind. One image per folder is enough to show the layout."""
        outline = {}
        for kind in set(self.kinds.values()):
            names = list(self.named(kind))
            if kind == "image":
                names = list({name.rpartition("/")[0]: name for name in names}.values())
            outline[kind] = names
        return outline


def find_files(
    channel: Channel,
    options: ReadOptions,
    folders: listing.Folders,
    on_bad: OnBad,
    *,
    holds_lists: bool = False,
) -> ChannelFiles:
    """Find and classify the files. With `holds_lists`, they list another channel's images."""
    classify = functools.partial(_classified, options, channel.sharded or holds_lists)
    if channel.mode == "Pipe":
        copy, kind = pipes.receive(channel, folders.new_scratch(), on_bad)
        kind = "manifest" if kind == "table" and is_manifest(str(copy), options.settings) else kind
        files, kinds = ({"pipe": str(copy)}, {"pipe": kind}) if kind else ({}, {})
        found = ChannelFiles(files, kinds, pipe=str(pipes.fifo_of(channel)))
    else:
        found = classify(listing.list_files(channel.path))
    packed, tables = found.named("archive"), found.named("table").values()
    loose = {name: path for name, path in found.files.items() if name not in packed}
    # An archive next to its extracted files is skipped; one next to only its labels is unpacked.
    if packed and set(found.kinds.values()) <= {"archive", *LISTS}:
        found = classify(loose | _unpack(packed, folders))
    elif packed and not found.named("image"):
        heads = (peek(path, options) for path in tables)
        if any(image_tables.may_label_images(rows, options) for rows in heads):
            with contextlib.suppress(UserError):  # the archives may be unrelated
                images = {n: p for n, p in _unpack(packed, folders).items() if is_image_name(n)}
                with_images = classify(loose | images)
                found = with_images if with_images.named("image table") else found
    if holds_lists and set(LISTS).isdisjoint(found.kinds.values()):
        kinds = {n: "image table" if kind == "table" else kind for n, kind in found.kinds.items()}
        return replace(found, kinds=kinds)
    return found


def among_shards(own: ChannelFiles, shards: Communicator) -> tuple[ChannelFiles, Outline]:
    """This host's files, classified in view of all shards, and the outline of all hosts' files.

    One shard alone can mislead: a lone class folder looks like a wrapping folder, and a lone
    submission template looks like the data.
    """

    def outline_of(files: ChannelFiles) -> Outline:
        outline: Outline = {}
        for part in all_gather_large(shards, files.outline()):
            for kind, names in part.items():
                outline.setdefault(kind, []).extend(names)
        return outline

    outline = outline_of(own)
    if "image table" in outline and "image" not in outline:
        kinds = {n: "table" if kind == "image table" else kind for n, kind in own.kinds.items()}
        outline = outline_of(own := replace(own, kinds=kinds))
    if len(tables := outline.get("table", [])) < 2 or not (others := _other_tables(tables)):
        return own, outline
    kinds = {name: kind for name, kind in own.kinds.items() if name not in others}
    not_data = {own.files[name]: reason for name, reason in others.items() if name in own.files}
    own = replace(own, kinds=kinds, not_data={**own.not_data, **not_data})
    return own, outline_of(own)


def choose_format(outline: Outline, content_type: str) -> str | None:
    keys = [key for key in FORMATS if key in outline]
    if "image" in keys and re.match(r"application/x-image|image/", content_type):
        keys = [key for key in keys if key != "recordio"]
    if len({name.rpartition("/")[0] for name in outline.get("image", ())} - {""}) < 2:
        keys.sort(key="image".__eq__)  # an image or two next to a table is just a preview
    return next(iter(keys), None)


def is_submission(name: str, tables: Collection[str]) -> bool:
    """Whether a table is a competition's submission template, whose labels are placeholders."""

    def is_named(name: str, pattern: str) -> bool:
        words = splits.words_of(name.rpartition("/")[2])
        return (
            bool(re.search(pattern, "".join(words))) and splits.split_of(" ".join(words)) != "train"
        )

    pattern = "submission|template|samplesub"
    has_data_beside = (not is_named(other, pattern) for other in tables)
    return is_named(name, pattern) and (is_named(name, "sample") or any(has_data_beside))


def _unpack(packed: Mapping[str, str], folders: listing.Folders) -> dict[str, str]:
    """The files of all archives, as if they had been unpacked into one folder."""
    files: dict[str, str] = {}
    for name, path in packed.items():
        # Name the folder after the archive, so that messages about its files mention the archive.
        folder = folders.new_scratch() / Path(path).name
        folder.mkdir()
        log.info("Unpacking %s.", escaped(path))
        check_plain_file(path, path)
        unpack_archive(Path(path), folder)
        inside, stem = listing.list_files(folder), listing.ARCHIVE.sub("", name)
        if all("/" not in member and is_image_name(member) for member in inside):
            prefix = f"{stem}/"  # one archive per class, as in ImageNet
        else:
            prefix = f"{split}/" if (split := splits.split_of(stem)) else ""
        for member, real in inside.items():
            listing.add_file(files, prefix + member, real)
    return files


def _classified(
    options: ReadOptions, images_elsewhere: bool, files: dict[str, str]
) -> ChannelFiles:
    """Find each file's kind. `images_elsewhere`: another shard or channel may have images."""
    kinds = _kinds(files, options)
    not_data = _not_data(files, kinds, options) if len(kinds) > 1 else {}
    kinds = {name: kind for name, kind in kinds.items() if name not in not_data}
    if images_elsewhere or {"image", "archive"} & set(kinds.values()):
        tables = [name for name, kind in kinds.items() if kind == "table"]
        images = [name for name, kind in kinds.items() if kind == "image"]
        ids = frozenset(map(image_id, images) if tables else ())
        for name in tables:
            rows = peek(files[name], options)
            if image_tables.has_image_names(rows) or (
                images and image_tables.labels_images_by_id(rows, images, ids, options)
            ):
                kinds[name] = "image table"
    return ChannelFiles(files, kinds, {files[name]: why for name, why in not_data.items()})


def _kinds(files: Mapping[str, str], options: ReadOptions) -> dict[str, str]:
    """Detect each file's kind from its extension or, failing that, from its content."""
    kinds = {name: kind for name in files if (kind := listing.kind_of(name))}
    if options.is_old:
        kinds = {name: kind for name, kind in kinds.items() if not _JPEG_2000.search(name)}
    if not kinds:  # JSON counts only here: next to other data it is usually metadata
        unknown = [name for name in files if not _NOT_DATA.search(name)]
        unknown = [name for name in unknown if not name.lower().endswith(".json")] or unknown
        kinds = {name: kind for name in unknown if (kind := _sniff(Path(files[name])))}
    for name, path in files.items():
        is_unknown = name not in kinds and not options.is_old and not _NO_IMAGE.search(name)
        if is_unknown and _sniff(Path(path)) == "image":  # such as img1 or x.jpg_large
            kinds[name] = "image"
        elif name not in kinds and _MAY_BE_IDX.search(name) and _sniff(Path(path)) == "idx":
            kinds[name] = "idx"
        elif kinds.get(name) == "table" and is_manifest(path, options.settings):
            kinds[name] = "manifest"
    return {name: kinds[name] for name in files if name in kinds}


def _not_data(
    files: Mapping[str, str], kinds: Mapping[str, str], options: ReadOptions
) -> dict[str, str]:
    """The tables and manifests that must not be read as samples, with the reason for each."""
    found = {}
    for name in (name for name, kind in kinds.items() if kind in ("table", "manifest")):
        if not options.settings.label_column and listing.is_predictions_file(files[name]):
            found[name] = "it contains predictions written by mxtrain"
        elif re.search(r"(^|/)manifests/intermediate/", name):
            found[name] = "it is intermediate output from a labelling job"
    tables = [name for name, kind in kinds.items() if kind == "table" and name not in found]
    return found | _other_tables(tables)


def _other_tables(names: Collection[str]) -> dict[str, str]:
    """The tables to skip because of the other tables present, with the reason for each."""
    template = "it is a submission template, whose labels are placeholders"
    found = {name: template for name in names if is_submission(name, names)}
    types = {name: file_type(name) for name in names if name not in found}
    first = min(types.values(), default=0)
    return found | {name: OTHER_TYPE for name, own in types.items() if own > first}


def _sniff(path: Path) -> str | None:
    with contextlib.suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                start = file.read(4096)
            return "image" if is_image_content(start) else listing.kind_of_content(start)
    return None

"""Tracks every file in a job's channels, and reports which were not used and why."""

import collections
import contextlib
import os
import re
from collections.abc import Callable, Iterable, Mapping

from mxtrain.data.channels.contents import OTHER_TYPE, ChannelFiles
from mxtrain.data.description import Names, UnusedFiles
from mxtrain.data.formats.folders import ClassFolders
from mxtrain.data.formats.registry import FORMATS
from mxtrain.job.errors import some_of

_UNREADABLE_IMAGE = re.compile(
    r"(?i)\.(jxl|pdf|dcm|dicom|nii|svg|psd|exr|hdr|tga|ico|pcx|dng|nef|cr[23]|arw|raf|orf|rw2|raw)$"
)
_MAY_HOLD_LABELS = re.compile(r"(?i)(label|annotation)[^/]*$|\.(feather|arrow)$")


class Inventory:
    def __init__(self) -> None:
        self._channels: dict[str, tuple[ChannelFiles, str | None]] = {}
        self._used: set[str] = set()
        self._reasons: dict[str, tuple[str, bool]] = {}

    def add_channel(self, name: str, contents: ChannelFiles, format_key: str | None) -> None:
        self._channels[name] = contents, format_key
        self._reasons |= {
            path: (reason, reason == OTHER_TYPE) for path, reason in contents.not_data.items()
        }

    def mark_used(self, paths: Iterable[str]) -> None:
        self._used.update(paths)

    def mark_unused(self, reasons: Mapping[str, tuple[str, bool]]) -> None:
        """Record, by path, why a file was not used and whether to warn about it."""
        self._reasons |= reasons

    def unused(self, refuse: Callable[[str], None]) -> tuple[list[UnusedFiles], list[str]]:
        """The files that no set used, and warnings about any that may contain lost samples."""
        unused, warnings = [], []
        for channel, (contents, format_key) in self._channels.items():
            groups = collections.defaultdict(list)
            for name, path in contents.files.items():
                if path not in self._used and not self._is_used_elsewhere(name, path):
                    kind = contents.kinds.get(name)
                    reason, warn = self._reasons.get(path) or _usual_reason(name, kind, format_key)
                    groups[reason, warn, kind == "image"].append(name)
            if format_key == "image" and (lost := _folders_of_unreadable_images(contents)):
                refuse(
                    f"The images in {some_of(lost, 4)} are in an unsupported format, so their "
                    "class would be left out. Convert them to JPEG or PNG, or remove the folder."
                )
            for (reason, warn, are_images), names in groups.items():
                unused.append(UnusedFiles(channel, reason, Names.of(names)))
                what = _images(names) if are_images else some_of(names, 4)
                if warn:
                    warnings.append(f"Not used in the {channel} channel: {what}, because {reason}.")
        return unused, warnings

    def _is_used_elsewhere(self, name: str, path: str) -> bool:
        """Whether another channel used the same file: a folder is often passed as two channels."""
        for contents, _ in self._channels.values():
            if (other := contents.files.get(name)) in self._used:
                with contextlib.suppress(OSError):
                    return os.stat(path).st_size == os.stat(other).st_size  # noqa: PTH116
        return False


def _folders_of_unreadable_images(contents: ChannelFiles) -> list[str]:
    """The class folders that contain only unreadable images, each with an example file."""
    names = [name for name in contents.files if _UNREADABLE_IMAGE.search(name)]
    folders, depth = ClassFolders([*contents.named("image")] if names else []).of_role("train")
    classes = {folder[: depth + 1] for folder in folders if len(folder) > depth}
    paths = (name.split("/") for name in names)
    found = {tuple(path[: depth + 1]): path[-1] for path in paths if len(path) > depth + 1}
    parents = {each[:-1] for each in classes}
    lost = (folder for folder in found if folder not in classes and folder[:-1] in parents)
    return [f"{'/'.join(folder)}/ ({found[folder]})" for folder in lost]


def _usual_reason(name: str, kind: str | None, format_key: str | None) -> tuple[str, bool]:
    """Why a file of this kind is not used in a channel of that format, and whether to warn."""
    if kind is None or format_key is None:
        return "mxtrain does not read this file type", bool(_MAY_HOLD_LABELS.search(name))
    read_as = FORMATS[format_key]
    if kind == "archive":
        return "archives next to other data are not unpacked", False
    if kind == "image" and read_as.lists_images:
        return f"the labels come from {read_as.title} that does not include them", True
    if kind == format_key == "image":
        return "they are not in the class folders of any set that this job reads", True
    if kind == format_key:
        return "the file name indicates a set that this job does not read", True
    reason = f"the channel is read as {read_as.title}"
    if {kind, format_key} == {"image", "table"}:
        reason += " (to take image labels from the table, set image_column and label_column)"
    return reason, True


def _images(names: list[str]) -> str:
    folders = collections.Counter(name.rpartition("/")[0] or "." for name in names)
    counts = some_of([f"{count:,} in {folder}/" for folder, count in folders.items()], 4)
    return f"{len(names):,} image{'s' * (len(names) > 1)} ({counts})"

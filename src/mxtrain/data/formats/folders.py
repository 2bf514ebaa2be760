"""Class folders: cat/1.jpg, dog/2.jpg."""

import re
from collections.abc import Sequence

import numpy as np

from mxtrain.data import splits
from mxtrain.data.description import Findings, Names
from mxtrain.data.formats.reader import Reading, ReadOptions, Source
from mxtrain.data.formats.tags import means_unlabelled
from mxtrain.data.images.files import ImageFiles
from mxtrain.data.samples import ABSENT, Labels, Samples
from mxtrain.data.skipped import NoLabels
from mxtrain.data.splits import Role
from mxtrain.job.errors import some_of

_COUNTED = re.compile(
    r"(?i)(part|batch|chunk|shard|session|set|day|cam|video|clip)[\W_]*\d+|\d{4}-[\d-]+"
)


def read_folders(source: Source, options: ReadOptions) -> Reading:
    layout, findings, role = ClassFolders(source.outline), options.new_findings(), source.role
    folders, depth = layout.of_role(role)
    named = [(tuple(name.split("/")[:-1]), path) for name, path in source.files.items()]
    named = [entry for entry in named if entry[0] in folders]
    classes = sorted({folder[: depth + 1] for folder in folders if len(folder) > depth})
    findings.files = Names.of(["/".join(folder) + "/" for folder in classes])
    findings.label, needs_labels = "the name of each image's folder", options.labels.required
    # A competition's test images come in one folder, such as test/unknown.
    is_unknown = len(classes) == 1 and classes[0][-1] not in layout.classes and role != "train"
    if layout.sets and is_unknown and needs_labels and not classes[0][-1].isdecimal():
        raise NoLabels(
            f"{'/'.join(classes[0])} is not one of the training classes. Sort its images into one "
            "folder per class."
        )
    if role == "train" and options.purpose == "training":
        depth += _classes_are_deeper(folders, depth, options, findings)
    elif options.class_names and (outer := {f[depth] for f in folders if len(f) > depth + 1}):
        inner = {folder[depth + 1] for folder in folders if len(folder) > depth + 1}
        depth += outer.isdisjoint(options.class_names) and inner <= set(options.class_names)
    if needs_labels and named and all(len(folder) <= depth for folder in folders):
        raise NoLabels(
            f"{named[0][1]} and the images next to it have no labels. Sort them into one folder "
            "per class, or add a .lst file, a manifest, or a table of file names and labels."
        )
    codes: dict[str, int] = {}
    names = {folder[depth] for folder in folders if len(folder) > depth and not options.is_old}
    unlabelled = set(filter(means_unlabelled, names.difference(options.class_names)))
    paths, labels = list[str](), list[float]()
    for folder, path in named:
        name = folder[depth] if len(folder) > depth else None
        is_unlabelled = name in unlabelled
        if is_unlabelled and needs_labels:
            findings.skip_file(path, "they have no labels", warn=False)
        elif name or not needs_labels:
            paths.append(path)
            labels.append(
                codes.setdefault(name, len(codes)) if name and not is_unlabelled else ABSENT
            )
        else:
            findings.add_bad(path, "it is not inside a class folder")
    found = Labels(np.array(labels, np.float64).reshape(-1, 1), tuple(codes))
    samples = Samples.of(ImageFiles(paths), found, paths.__getitem__, np.arange(len(paths)))
    return Reading(samples, findings)


def _classes_are_deeper(
    folders: set[tuple[str, ...]], depth: int, options: ReadOptions, findings: Findings
) -> bool:
    """Whether the subfolders are the classes. They can be only if they recur in outer folders."""
    pairs = {folder[depth : depth + 2] for folder in folders if len(folder) > depth + 1}
    outer = sorted({folder[depth] for folder in folders if len(folder) > depth})
    inner, stated = sorted({name for _, name in pairs}), options.settings.num_classes
    are_counted = all(_COUNTED.fullmatch(name) for name in inner)
    if len(inner) < 2 or len(pairs) < 1.5 * len(inner) or are_counted or stated == len(outer):
        return False
    if stated == len(inner) and not options.is_old:
        return True
    remedy = f"To choose, set num_classes to {len(outer)} or to {len(inner)}."
    if len(outer) == len(inner):
        remedy = (
            f"To use the outer folders, set num_classes={len(outer)}; to use the inner ones, move "
            "them up a level."
        )
    findings.refuse(
        f"The classes could be the folders {some_of(outer, 4)}, or their subfolders "
        f"{some_of(inner, 4)}. {remedy}"
    )
    return False


class ClassFolders:
    """The layout of class folders, inferred from the image names on all hosts."""

    def __init__(self, names: Sequence[str]) -> None:
        self._folders = {tuple(name.split("/")[:-1]) for name in names}
        depth = _wrapping_depth(self._folders)
        tops = {folder[depth] for folder in self._folders if len(folder) > depth}
        # Folders named train and test are classes if they contain images rather than subfolders.
        nested = {folder[depth] for folder in self._folders if len(folder) > depth + 1}
        self.holds_both_sets = splits.held_out_split(nested) is not None
        # Competitions put a test folder without labels beside the training folder.
        only_training = "train" in map(splits.split_of, nested) and all(map(splits.split_of, tops))
        are_sets = self.holds_both_sets or only_training
        self.sets = list(filter(splits.split_of, nested)) if are_sets else []
        self._depth, self._tops = depth, tops

    @property
    def classes(self) -> set[str]:
        """The classes of the training set."""
        folders, depth = self.of_role("train")
        return {folder[depth] for folder in folders if len(folder) > depth}

    def of_role(self, role: Role) -> tuple[set[tuple[str, ...]], int]:
        """The folders of a set, and the depth of the path component that names the class."""
        depth, folders = self._depth, self._folders
        if not self.sets:
            return folders, depth
        chosen = set(splits.choose(self.sets, self.sets, "train" if role == "remaining" else role))
        wanted = {(top,) for top in (self._tops - chosen if role == "remaining" else chosen)}
        folders = {folder for folder in folders if folder[depth : depth + 1] in wanted}
        return folders, max(depth + 1, _wrapping_depth(folders))


def _wrapping_depth(folders: set[tuple[str, ...]]) -> int:
    """Count the folders that wrap all the others. An image's parent folder never counts."""
    depth = 0
    while True:
        below = [folder for folder in folders if len(folder) > depth]
        if len({folder[depth] for folder in below}) != 1 or max(map(len, below)) == depth + 1:
            return depth
        depth += 1

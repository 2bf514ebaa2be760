"""Class folders: cat/1.jpg, dog/2.jpg."""

from collections.abc import Sequence

import numpy as np

from mxtrain.data import splits
from mxtrain.data.description import Names
from mxtrain.data.formats.reader import Reading, ReadOptions, Source
from mxtrain.data.images.files import ImageFiles
from mxtrain.data.samples import ABSENT, Labels, Samples
from mxtrain.data.skipped import NoLabels
from mxtrain.data.splits import Role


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
            f"{'/'.join(classes[0])} is not a class of the training images. Put its images in one "
            "folder for each class."
        )
    if deeper := sorted(folder for folder in folders if len(folder) > depth + 1):
        findings.warnings.append(
            f"Folders inside class folders are not classes: {'/'.join(deeper[0])} counts as "
            f"{deeper[0][depth]}. If the inner ones are the classes, move them up."
        )
    if needs_labels and named and all(len(folder) <= depth for folder in folders):
        raise NoLabels(
            f"{named[0][1]} and the images beside it have no labels. Put them in one folder for "
            "each class, or add a .lst file, a manifest or a table of names and labels."
        )
    codes: dict[str, int] = {}
    paths, labels = list[str](), list[float]()
    for folder, path in named:
        if len(folder) > depth or not needs_labels:
            paths.append(path)
            labels.append(codes.setdefault(folder[depth], len(codes)) if folder[depth:] else ABSENT)
        else:
            findings.add_bad(path, "it lies outside the class folders")
    found = Labels(np.array(labels, np.float64).reshape(-1, 1), tuple(codes))
    samples = Samples.of(ImageFiles(paths), found, paths.__getitem__, np.arange(len(paths)))
    return Reading(samples, findings)


class ClassFolders:
    """The layout of class folders, found from the names of images on all hosts."""

    def __init__(self, names: Sequence[str]) -> None:
        self._folders = {tuple(name.split("/")[:-1]) for name in names}
        depth = _wrapping_depth(self._folders)
        tops = {folder[depth] for folder in self._folders if len(folder) > depth}
        # Folders named train and test that hold images, not folders, are classes.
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
        """The folders of a set, and the depth at which they name a class."""
        depth, folders = self._depth, self._folders
        if not self.sets:
            return folders, depth
        chosen = set(splits.choose(self.sets, self.sets, "train" if role == "remaining" else role))
        wanted = {(top,) for top in (self._tops - chosen if role == "remaining" else chosen)}
        folders = {folder for folder in folders if folder[depth : depth + 1] in wanted}
        return folders, max(depth + 1, _wrapping_depth(folders))


def _wrapping_depth(folders: set[tuple[str, ...]]) -> int:
    """Count the folders that wrap all others. The last above the images is always a class."""
    depth = 0
    while True:
        below = [folder for folder in folders if len(folder) > depth]
        if len({folder[depth] for folder in below}) != 1 or max(map(len, below)) == depth + 1:
            return depth
        depth += 1

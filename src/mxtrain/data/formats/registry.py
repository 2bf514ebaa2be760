"""The table of data formats."""

import re
from collections.abc import Callable
from dataclasses import dataclass

from mxtrain.data.formats import folders, idx, lists, manifests, numpy_files, recordio
from mxtrain.data.formats.reader import Reader
from mxtrain.data.formats.table import files as table_files
from mxtrain.data.formats.table import reader as tables
from mxtrain.data.images.files import IMAGE_EXTENSIONS


@dataclass(frozen=True)
class Format:
    title: str
    read: Reader
    extensions: str | None = None
    """A regex for its file extensions. None if only a file's content shows the format."""
    lists_images: bool = False
    """Whether its files list images, which may be in another channel."""
    label_is_guessed: bool = False
    """Whether the reader picks the label from several columns or arrays."""
    holds_both_sets: Callable[[str], bool] = lambda path: False
    """Whether a file contains a validation set as well as a training set."""


FORMATS = {
    "manifest records": Format(
        "an augmented manifest", recordio.read_manifest_records, label_is_guessed=True
    ),
    "recordio": Format("RecordIO", recordio.read_records, r"\.(rec|recordio)"),
    "list": Format("a list of images", lists.read_lists, r"\.lst", lists_images=True),
    "manifest": Format(
        "JSON Lines",
        manifests.read_manifests,
        r"\.manifest",
        lists_images=True,
        label_is_guessed=True,
    ),
    "image table": Format(
        "a table of images", tables.read_image_tables, lists_images=True, label_is_guessed=True
    ),
    "image": Format("class folders", folders.read_folders, IMAGE_EXTENSIONS),
    "idx": Format("IDX", idx.read_idx_files, idx.EXTENSIONS),
    "npz": Format(
        "NPZ",
        numpy_files.read_npz_files,
        r"\.npz",
        label_is_guessed=True,
        holds_both_sets=numpy_files.npz_holds_both_sets,
    ),
    "npy": Format("NPY", numpy_files.read_npy_files, r"\.npy", label_is_guessed=True),
    "table": Format("a table", tables.read_tables, table_files.EXTENSIONS, label_is_guessed=True),
}
"""In order of priority, for a channel with several formats. For example, im2rec leaves its list and
images next to the records."""


def format_of(name: str) -> str | None:
    """The format that a file's extension indicates."""
    end = name[-24:].lower()
    for key, each in FORMATS.items():
        if each.extensions and re.search(f"(?:{each.extensions})$", end):
            return key
    return None

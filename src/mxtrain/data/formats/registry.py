"""The table of data formats."""

import re
from dataclasses import dataclass

from mxtrain.data.formats import folders, idx, lists, manifests, numpy_files, records
from mxtrain.data.formats.reader import Reader
from mxtrain.data.formats.table import files as table_files
from mxtrain.data.formats.table import reader as tables
from mxtrain.data.images.files import IMAGE_EXTENSIONS


@dataclass(frozen=True)
class Format:
    title: str
    read: Reader
    extensions: str | None = None
    """A pattern for the end of its files' names. None: only a file's content shows the format."""
    lists_images: bool = False
    """Its files name images, which may be in another channel."""
    holds_only_labels: bool = False
    """The labels cannot be some other column that was taken for them."""


FORMATS = {
    "manifest records": Format("an augmented manifest", records.read_manifest_records),
    "recordio": Format("RecordIO", records.read_records, r"\.(rec|recordio)", False, True),
    "list": Format("a list of images", lists.read_lists, r"\.lst", True, True),
    "manifest": Format("JSON Lines", manifests.read_manifests, r"\.manifest", True),
    "image table": Format("a table of images", tables.read_image_tables, None, True),
    "image": Format("class folders", folders.read_folders, IMAGE_EXTENSIONS, False, True),
    "idx": Format("IDX", idx.read_idx_files, idx.EXTENSIONS, False, True),
    "npz": Format("NPZ", numpy_files.read_npz_files, r"\.npz"),
    "npy": Format("NPY", numpy_files.read_npy_files, r"\.npy"),
    "table": Format("a table", tables.read_tables, table_files.EXTENSIONS),
}
"""A channel with files of several formats is read in the first. im2rec, for one, leaves its list
and images beside the records."""


def format_of(name: str) -> str | None:
    """The format that a file's extension shows."""
    end = name[-24:].lower()
    for key, each in FORMATS.items():
        if each.extensions and re.search(f"(?:{each.extensions})$", end):
            return key
    return None

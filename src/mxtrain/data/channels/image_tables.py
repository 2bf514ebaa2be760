"""Decides whether a table next to images contains their labels or a separate set of features."""

import re
from collections.abc import Collection

from mxtrain.data import splits
from mxtrain.data.formats.folders import ClassFolders
from mxtrain.data.formats.labels import LABEL_NAMES
from mxtrain.data.formats.reader import ReadOptions
from mxtrain.data.formats.table.roles import id_column
from mxtrain.data.formats.tags import are_flags
from mxtrain.data.images.files import is_image_name
from mxtrain.data.tables.cells import Row, by_column, folded, usual_width
from mxtrain.data.tables.numbers import is_number, is_text

_PART = re.compile(r"(?i)(.*[\W_])?(part|batch|chunk|shard|images?|imgs?)[\W_]?\d+")
_MOST_COLUMNS_FOR_IDS = 200


def has_image_names(rows: list[Row]) -> bool:
    return any(is_image_name(cell) for row in rows[:30] for cell in row[:_MOST_COLUMNS_FOR_IDS])


def column_of_ids(rows: list[Row], ids: Collection[str]) -> int | None:
    """The column that consists mostly of these image ids, if there is one."""
    width = min(usual_width(rows), _MOST_COLUMNS_FOR_IDS)
    column, matches = id_column(by_column(rows, width), range(width), ids)
    return column if matches and matches * 2 > min(len(rows) - 1, len(ids)) else None


def labels_images_by_id(
    rows: list[Row], images: list[str], ids: Collection[str], options: ReadOptions
) -> bool:
    """Whether a table labels images by id. Ids never override a layout that is already usable."""
    settings, known = options.settings, options.layout
    if known and known.image is None:
        return False
    if settings.image_column and rows:
        stated = folded(settings.image_column)
        return is_number(stated) or stated in map(folded, rows[0])
    if (column := column_of_ids(rows, ids)) is None:
        return False
    if known:
        return True
    classes = ClassFolders(images).classes
    if len(classes) > 1 and not splits.are_splits(classes):
        return bool(settings.label_column) or all(map(_PART.fullmatch, classes))
    in_one_folder = len({name.rpartition("/")[0] for name in images} - {""}) <= 1
    return not (in_one_folder and _has_features(rows, column, options))


def may_label_images(rows: list[Row], options: ReadOptions) -> bool:
    """Whether a table cannot be a feature table, so archives next to it are worth opening."""
    first = by_column(rows[1:], 1)[0]
    has_ids = len(set(first)) == len(first) > 1
    is_only_labels = has_ids and (is_text(first) or not _has_features(rows, 0, options))
    return is_only_labels or bool(options.settings.image_column)


def _has_features(rows: list[Row], id_at: int, options: ReadOptions) -> bool:
    """Whether a table can be trained on by itself, without the images."""
    settings, width, kind = options.settings, usual_width(rows), options.labels
    names, cells = list(map(folded, rows[0])), by_column(rows[1:], width)
    if is_text(cells[id_at]) and not settings.ignore_columns and kind.required:
        return False
    others = [c for c in range(width) if c != id_at and names[c] not in ("", "unnamed: 0")]
    numeric = [c for c in others if not is_text(cells[c]) and names[c] not in LABEL_NAMES]
    has_flags = len(others) > 1 and not options.is_old and all(are_flags(cells[c]) for c in others)
    if not settings.label_column and (has_flags or (kind.several and len(numeric) == len(others))):
        return False  # a column of flags for each class
    labels = len((settings.label_column or "").split(",")) if kind.required else 0
    return len(numeric) > max(0, labels - (len(others) - len(numeric)))

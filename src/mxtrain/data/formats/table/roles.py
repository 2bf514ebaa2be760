"""Works out from a table's first rows which columns are labels, features, images or ignored."""

import collections
import dataclasses
from collections.abc import Collection, Iterable, Sequence

from mxtrain.data.formats.labels import LABEL_NAMES
from mxtrain.data.formats.reader import ReadOptions
from mxtrain.data.formats.table.header import Header
from mxtrain.data.formats.table.label_guess import guess_labels, is_words
from mxtrain.data.formats.tags import are_flags
from mxtrain.data.images.files import image_id, is_image_name
from mxtrain.data.skipped import NoLabels
from mxtrain.data.tables.cells import Row, by_column, mostly, never_repeats
from mxtrain.data.tables.layout import ColumnNames, Layout, named_columns
from mxtrain.job.errors import UserError, excerpt, some_of


def find_layout(
    origin: str,
    rows: Sequence[Row],
    header: Header,
    options: ReadOptions,
    *,
    image_ids: Collection[str] | None = None,
    join_key: Sequence[int] | None = None,
) -> Layout:
    """Assign each column its role.

    With `image_ids`, the table lists images. With a `join_key`, even an empty one, the labels are
    in a separate file.
    """
    settings, names, width = options.settings, header.names, header.width
    needs_labels = options.labels.required and join_key is None
    if width < 2 and needs_labels:
        raise NoLabels(
            f"{origin} has one column, starting with {excerpt(rows[0][0])}, but training needs "
            "features and a label. Separate them with commas, semicolons or tabs (see delimiter), "
            "or put the labels in a separate file, as in data.csv and labels.csv."
        )
    matched = options.layout and _like_earlier(origin, options, needs_labels, names, width)
    if matched and options.purpose != "prediction" and (matched.labels or not needs_labels):
        return matched
    ignored = {
        *named_columns(origin, "ignore_columns", settings.ignore_columns, names, width),
        *named_columns(origin, "--id-column", options.id_column, names, width),
        *(join_key or ()),
    }
    stated = settings.label_column if join_key is None else None
    labels = named_columns(origin, "label_column", stated, names, width)
    if matched and options.layout and options.purpose == "prediction":
        # A trained model's features are fixed, but the user may still name the label column.
        known = labels or tuple(column for column in matched.labels if column not in ignored)
        if (names and options.layout.header) or {*ignored, *known}.isdisjoint(matched.features):
            return dataclasses.replace(matched, labels=known)
    cells = by_column(rows[header.start :], width)
    takes_several = options.labels.several or options.labels.continuous
    if len(labels) > 1 and not (takes_several or are_flags([x for c in labels for x in cells[c]])):
        raise UserError(
            "label_column names several columns, which needs multi_label=true or algorithm=regress."
        )
    if names and names[0] in ("", "unnamed: 0"):  # the row numbers that pandas and R write
        ignored.add(0)
    free = [column for column in range(width) if column not in ignored and column not in labels]
    image = next((column for column in free if mostly(is_image_name, cells[column])), None)
    if image_ids is not None:
        chosen = named_columns(origin, "image_column", settings.image_column, names, width)
        image = chosen[0] if chosen else _image_column(image, cells, free, names, image_ids)
    free = [column for column in free if column != image]
    if not needs_labels and not labels:
        free = _without_row_names(names, cells, free, most_texts=int(join_key is None))
    if not labels and free and join_key is None:
        labels = guess_labels(origin, names, cells, free, options, of_images=image is not None)
    features = () if image is not None else tuple(c for c in free if c not in labels)
    if (needs_labels and not labels) or (image is None and not features):
        wanted = "a label and features" if needs_labels else "features"
        raise UserError(
            f"{origin} has too few usable columns: it needs {wanted}. Check ignore_columns."
        )
    return Layout(width, names, labels, features, image)


def id_column(
    columns: Sequence[Row], among: Iterable[int], ids: Collection[str]
) -> tuple[int | None, int]:
    """The column that matches the most image ids, and how many it matches."""
    found = {
        column: len({key for key in map(image_id, columns[column]) if key in ids})
        for column in among
        if len(set(columns[column])) * 2 > len(columns[column])
    }
    best = max(found, key=found.__getitem__, default=None)
    return best, 0 if best is None else found[best]


def _image_column(
    of_file_names: int | None,
    cells: list[Row],
    among: list[int],
    names: ColumnNames,
    ids: Collection[str],
) -> int | None:
    if of_file_names is not None:
        return of_file_names
    column, matches = id_column(cells, among, ids)
    index, index_matches = id_column(cells, [0], ids)
    has_index = names is not None and not names[0]  # pandas may have kept the ids there
    if has_index and (index_matches > 2 * matches or mostly(is_image_name, cells[0])):
        return index
    return column


def _like_earlier(
    origin: str, options: ReadOptions, needs_labels: bool, names: ColumnNames, width: int
) -> Layout | None:
    """The training table's layout, adapted to a table with the same columns in any order."""
    first = options.layout
    assert first
    if not needs_labels:
        first = _without_absent_labels(first, names, width)
    elif not first.labels and width <= first.width:
        raise NoLabels(
            f"{origin} has no labels. Put them in a separate file next to it, as you did for "
            "training."
        )
    if names is None or first.header is None or names == first.header:
        return dataclasses.replace(first, header=names) if width == first.width else None
    unused = options.schema.unused if options.schema else ()
    features = [column for feature, column in enumerate(first.features) if feature not in unused]
    used = [*first.labels, *features, *([] if first.image is None else [first.image])]
    counts = collections.Counter(names)
    if lacking := [column for column in used if counts[first.header[column]] != 1]:
        listed = some_of(list(map(first.column_name, lacking)))
        raise (NoLabels if set(lacking) & set(first.labels) else UserError)(
            f"{origin} must have exactly one column for each of {listed}, like the first training "
            "table. Fix its columns, or remove it from the channel."
        )
    by_name = {name: column for column, name in enumerate(names)}
    moved = {column: by_name[first.header[column]] for column in used}
    return Layout(
        width,
        names,
        tuple(moved[column] for column in first.labels),
        tuple(moved.get(column, 0) for column in first.features),  # any cell will do if unused
        None if first.image is None else moved[first.image],
    )


def _without_absent_labels(first: Layout, names: ColumnNames, width: int) -> Layout:
    """The training table's layout without its labels, if this table has none."""
    if names and first.header:
        has_labels = first.labels and all(first.header[c] in names for c in first.labels)
        kept = list(range(first.width)) if has_labels else list(first.features)
    elif first.labels and width == first.width - len(first.labels):
        kept = [column for column in range(first.width) if column not in first.labels]
    else:
        kept = list(first.features if width == len(first.features) else range(first.width))
    if first.image is not None or len(kept) == first.width:
        return first
    header = tuple(first.header[column] for column in kept) if first.header else None
    moved = {column: index for index, column in enumerate(kept)}
    return Layout(len(kept), header, (), tuple(moved[column] for column in first.features))


def _without_row_names(
    names: ColumnNames, cells: list[Row], free: list[int], most_texts: int
) -> list[int]:
    """Drop text columns that never repeat (row names). With other text, the schema decides."""
    kept = [
        column
        for column in free
        if (names and names[column] in LABEL_NAMES)
        or not (is_words(cells[column]) and never_repeats(cells[column]))
    ]
    return kept if sum(is_words(cells[column]) for column in kept) <= most_texts else free

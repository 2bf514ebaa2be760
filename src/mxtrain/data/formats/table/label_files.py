"""Labels in a separate table, as in data.csv with labels.csv, or X_train with y_train."""

import re
from collections.abc import Mapping
from typing import Any

from mxtrain.data.description import Findings
from mxtrain.data.formats.labels import LABEL_NAMES, LESSER_LABEL_NAMES
from mxtrain.data.formats.reader import ReadOptions
from mxtrain.data.formats.table.files import EXTENSIONS, open_table, peek
from mxtrain.data.formats.table.header import Header, HeaderFinder
from mxtrain.data.formats.table.rows import RowFilter
from mxtrain.data.images.files import without_zeros
from mxtrain.data.splits import parse_pair_name
from mxtrain.data.tables.cells import Row, as_text, by_column, folded, never_repeats, usual_width
from mxtrain.data.tables.layout import named_columns
from mxtrain.data.tables.numbers import is_number, is_text, parse_number
from mxtrain.job.errors import UserError


def pair_label_files(files: Mapping[str, str], options: ReadOptions) -> dict[str, str]:
    """Map the path of each table that has a separate label file to that file's path."""
    stems = {name: re.sub(rf"(?i)({EXTENSIONS}|\.txt|\.json)$", "", name) for name in files}
    parsed = {name: parse_pair_name(stem, any_name=True) for name, stem in stems.items()}
    data = {name: found[0] for name, found in parsed.items() if found and not found[1]}
    pairs = {}
    for name, found in parsed.items():
        if not found or not found[1]:
            continue
        partners = [other for other, rest in data.items() if rest == found[0]] or list(data)
        if len(partners) == 1 and files[partners[0]] not in pairs:
            ours, theirs = peek(files[name], options), peek(files[partners[0]], options)
            if ours and theirs and _holds_only_labels(ours, theirs):
                pairs[files[partners[0]]] = files[name]
    return pairs


def _holds_only_labels(rows: list[Row], features: list[Row]) -> bool:
    """Whether a table is a label file. Tables of the same shape are parts of one set instead."""
    width = usual_width(rows)
    if not any(map(is_number, [*rows[0], *features[0]])):  # headers, which share at most an id
        return len(set(map(folded, rows[0])) & set(map(folded, features[0]))) <= 1
    are_flags = all(parse_number(cell) in (0, 1) for row in rows[1:] for cell in row[1:width])
    has_own_header = not rows[0][0].strip() or not any(map(is_number, rows[0]))
    is_apart = width != usual_width(features) or has_own_header
    return width == 1 or (is_apart and (width == 2 or are_flags))


class LabelFile:
    """A table of labels, joined to a table of features by a shared id or else row by row."""

    def __init__(self, path: str, options: ReadOptions) -> None:
        self.path = path
        file = open_table(path, path, options, _is_one_cell)
        rows = [row for _, row in file.head]
        header = Header(file.names, 0, len(file.names)) if file.names else _header(rows, options)
        self._names, width = header.names, header.width
        row_filter = RowFilter.after(file.head, header.start, width, bool(header.written))
        self._frame = file.body(row_filter, range(width)).frame
        self._ids = list(map(_id_of, self._frame[0].tolist()))
        is_flag = set(self._ids) <= {"0", "1"} and not (self._names and not self._names[0])
        self._has_ids = width > 1 and len(set(self._ids)) > 0.9 * len(self._ids) and not is_flag
        stated = options.settings.label_column
        named = [c for c in range(width) if self._names and self._names[c] in LABEL_NAMES]
        self._labels = named_columns(path, "label_column", stated, self._names, width) or tuple(
            named[:1] or range(1 if self._has_ids else 0, width)
        )
        self.label_names = (
            [header.written[c].strip() for c in self._labels] if header.written else []
        )

    def join_key(self, header: Header, rows: list[Row]) -> tuple[int, ...]:
        """The id column that the feature table shares with this file, if there is one."""
        if not self._has_ids:
            return ()
        if self._names and header.names:
            if self._names[0] in header.names:
                return (header.names.index(self._names[0]),)
            if not self._names[0]:  # pandas' row numbers
                return ()
        first = by_column(rows[header.start :], 1)[0]
        return (0,) if never_repeats(first) and set(map(_id_of, first)) <= set(self._ids) else ()

    def joined(self, origin: str, frame: Any, key: tuple[int, ...], findings: Findings) -> Any:
        """A DataFrame with the labels for each row of `frame`, empty where this file has none."""
        labels = self._frame[list(self._labels)]
        findings.label = f"{self.path}, {'joined by id' if key else 'row by row'}"
        if key:
            if not never_repeats(self._ids):
                raise UserError(f"{self.path} has duplicate ids. Keep one row per id.")
            ids = list(map(_id_of, frame[key[0]].tolist()))
            if spare := len(set(self._ids).difference(ids)):
                findings.warnings.append(
                    f"{spare:,} labels in {self.path} are not used, because their ids are not in "
                    f"{origin}."
                )
            return labels.set_axis(self._ids).reindex(ids).reset_index(drop=True)
        # With one label more than there are rows, the first is a header. pandas writes 0 there.
        if len(labels) == len(frame) + 1 and not self._names:
            first = list(map(as_text, self._frame.iloc[0].tolist()))
            if first == list(map(str, range(len(first)))) or self._ids[0] not in self._ids[1:]:
                findings.add_non_sample("headers", self.path.rpartition("/")[2])
                labels = labels.iloc[1:].reset_index(drop=True)
        if len(labels) != len(frame):
            raise UserError(
                f"{self.path} has {len(labels):,} labels, but {origin} has {len(frame):,} rows. "
                "Provide one label per row, or add an id column with the same name to both files."
            )
        return labels


def _is_one_cell(line: str) -> bool:
    """Whether a line is one label. Spaces and bars may be part of a label, so they don't split."""
    words = line.split()
    has_id = len(words) > 1 and is_number(words[0].strip('"'))
    return not has_id and not re.search(r"[\t;,]", line)


def _header(rows: list[Row], options: ReadOptions) -> Header:
    if usual_width(rows) > 1:
        return HeaderFinder(rows, options, ()).find()
    name, below = folded(rows[0][0]), [row[0] for row in rows[1:]]
    is_named = name in (*LABEL_NAMES, *LESSER_LABEL_NAMES, "x") and rows[0][0] not in below
    if is_named or (not is_number(name) and below and not is_text(below)):
        return Header(rows[0][:1], 1, 1)
    return Header(None, 0, 1)


def _id_of(cell: Any) -> str:
    return without_zeros(as_text(cell))

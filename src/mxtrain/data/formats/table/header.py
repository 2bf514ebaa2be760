"""Distinguishes a table's titles and header from its first sample."""

import enum
import itertools
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from mxtrain.data.formats.labels import LABEL_NAMES, LESSER_LABEL_NAMES
from mxtrain.data.formats.reader import ReadOptions
from mxtrain.data.images.files import image_id, is_image_name
from mxtrain.data.tables.cells import (
    Row,
    by_column,
    filled_width,
    folded,
    is_missing,
    mostly,
    never_repeats,
    usual_width,
)
from mxtrain.data.tables.columns import Category
from mxtrain.data.tables.numbers import is_number, is_text, parse_number

_COLUMN_WORDS = (*LESSER_LABEL_NAMES, "species", "type", "kind", "group", "name", "id", "sample")
_MOST_TITLE_ROWS = 20
_LONGEST_CHANCE_COUNT = 8
"""A longer row of 0, 1, 2... is a header, not a sample."""
_ROWS_FOR_A_RANGE = 10

Pairs = list[tuple[str, Row]]
"""The filled cells of one row, each with the cells below it."""


class Verdict(enum.Enum):
    """What a table's first full row is. A verdict that is only likely causes a warning."""

    HEADER, LIKELY_HEADER, LIKELY_SAMPLE, SAMPLE = range(4)


@dataclass(frozen=True)
class Header:
    written: Row | None
    """The columns' names as the file has them."""
    start: int
    """How many of the first rows are titles or the header."""
    width: int
    doubtful: int | None = None
    """The index of a row that could be either a sample or a title or header."""

    @property
    def names(self) -> tuple[str, ...] | None:
        return tuple(map(folded, self.written)) if self.written else None


class HeaderFinder:
    """A header is the first row that fills the table's width, if it is unlike the rows below."""

    def __init__(
        self, rows: Sequence[Row], options: ReadOptions, image_ids: Collection[str]
    ) -> None:
        self._rows, self._options, self._image_ids = rows, options, image_ids
        self._is_mixed = bool(options.schema and not options.schema.is_plain)
        self._width = self._find_width()
        stated = map(folded, (options.settings.label_column or "").split(","))
        self._stated_labels = {name for name in stated if name and not is_number(name)}
        self._label_names = {*LABEL_NAMES, *self._stated_labels}

    def find(self) -> Header:
        stated, rows = self._options.settings.header, self._rows
        if not stated and self._starts_with_known_categories():
            return Header(None, 0, self._width)
        index = 0
        while index < min(len(rows) - 1, _MOST_TITLE_ROWS) and self._is_title(index):
            index += 1
        verdict = self._judge(index) if stated is None else None
        is_header = stated or verdict in (Verdict.HEADER, Verdict.LIKELY_HEADER)
        in_doubt = verdict in (Verdict.LIKELY_HEADER, Verdict.LIKELY_SAMPLE)
        if not (is_header and self._is_full(index)):
            return self._without_header(index, in_doubt)
        # A title may be as wide as the table.
        while self._label_names.isdisjoint(map(folded, rows[index])) and self._is_header_too(
            index + 1
        ):
            index += 1
        names = rows[index][: filled_width(rows[index])]
        return Header(names, index + 1, len(names), index if in_doubt else None)

    def _without_header(self, start: int, in_doubt: bool) -> Header:
        """Classify the short rows before `start`: titles, incomplete samples, or R's header."""
        rows, width, doubtful = self._rows, self._width, start if in_doubt else None
        columns = by_column(rows[start:], width)
        for index, row in enumerate(rows[:start]):
            pairs = [pair for pair in zip(row, columns, strict=False) if pair[0].strip()]
            # NA fits any column. Release 0.1.0 read it as a word of a title.
            filled = [pair for pair in pairs if self._options.is_old or not is_missing(pair[0])]
            are_values = [self._is_value(cell) for cell, _ in filled]
            fits = any(are_values) and are_values == [mostly(self._is_value, c) for _, c in filled]
            # Such a row has no label, so it is a sample only for a trained model.
            is_all_missing = bool(pairs and self._options.schema) and not filled
            if self._has_class_name(pairs) or ((fits or is_all_missing) and len(row) >= width):
                return Header(None, index, width)
            doubtful = index if fits else doubtful
        may_be_header = start and self._options.settings.header is not False
        if may_be_header and self._leaves_out_row_names(rows[start - 1], columns[0]):
            return Header(["", *rows[start - 1]], start, width)
        return Header(None, start, width, doubtful)

    def _find_width(self) -> int:
        """The column count. Trailing empty cells count if all rows have them, or training did."""
        rows, known = self._rows, self._options.layout
        width, lengths = usual_width(rows), {len(row) for row in rows}
        if len(lengths) > 1:
            return width
        if known and self._options.schema:
            fitting = {known.width, known.width - len(known.labels), len(known.features)}
            is_meant = lengths <= fitting and (self._is_mixed or width not in fitting)
            return len(rows[0]) if is_meant else width
        widest, second, *_ = [*sorted(map(filled_width, rows), reverse=True), 0]
        return widest if widest == second and any(map(is_number, rows[0])) else width

    def _starts_with_known_categories(self) -> bool:
        """Whether row 1 has known categories. Such a sample could be mistaken for a header."""
        schema, row = self._options.schema, self._rows[0]
        if not schema or len(row) != self._width:
            return False
        cells, names = set(map(folded, row)), {*(schema.layout.header or ())} - {""}
        if 2 * len(cells & names) > min(len(names), len(row)):
            return False
        known = (
            n for column in schema.columns if isinstance(column, Category) for n in column.names
        )
        return not cells.isdisjoint(map(folded, filter(None, known)))

    def _is_title(self, index: int) -> bool:
        return not self._is_full(index) and not self._is_value(self._rows[index][0])

    def _is_full(self, index: int) -> bool:
        """Whether a row fills the table's width. Only a column of row names may be unnamed."""
        cells = [cell.strip() for cell in self._rows[index][: filled_width(self._rows[index])]]
        if len(cells) == self._width == 2 and not cells[0]:
            return _are_row_names(by_column(self._rows[index + 1 :], 1)[0])
        return len(cells) >= self._width and sum(map(bool, cells)) >= self._width - 1

    def _pairs(self, index: int) -> Pairs:
        row = self._rows[index]
        below = by_column([other for other in self._rows[index:] if other != row], self._width)
        # The last cells come first, since they are the furthest from any title.
        return [
            (cell, cells[::-1]) for cell, cells in zip(row, below, strict=False) if cell.strip()
        ]

    def _is_class_name(self, cell: str, column: Row) -> bool:
        """Whether a word recurs in its column, which makes it a value and not the column's name."""
        return not self._is_value(cell) and cell in column

    def _has_class_name(self, pairs: Pairs) -> bool:
        return any(itertools.starmap(self._is_class_name, pairs))

    def _is_header_too(self, index: int) -> bool:
        if index >= min(len(self._rows), _MOST_TITLE_ROWS) or not self._is_full(index):
            return False
        pairs = [pair for pair in self._pairs(index) if not is_missing(pair[0])]
        above_values = [cell for cell, column in pairs if mostly(self._is_value, column)]
        is_text_only = bool(above_values) and not any(map(self._is_value, above_values))
        return is_text_only and not self._has_class_name(pairs)

    def _judge(self, index: int) -> Verdict:
        pairs, schema = self._pairs(index), self._options.schema
        names = {folded(cell) for cell, _ in pairs}
        needed = schema.needed_names if schema and self._is_mixed else ()
        if names & self._stated_labels or (needed and names.issuperset(needed)):
            return Verdict.HEADER
        # A cell that recurs below is a value, although a column may be named after one.
        unique = [pair for pair in pairs if not self._is_class_name(*pair)]
        filled = [(cell, column) for cell, column in unique if not is_missing(cell)]
        above_values = [cell for cell, column in filled if mostly(self._is_value, column)]
        if 2 * sum(map(self._is_value, above_values)) < len(above_values):
            return Verdict.HEADER
        if any(folded(cell) in self._label_names for cell, _ in unique):
            return Verdict.HEADER
        if len(unique) < len(pairs):
            return Verdict.SAMPLE
        if not any(map(self._is_value, names)):
            return Verdict.HEADER
        return self._judge_numbers(self._rows[index], filled)

    def _judge_numbers(self, row: Row, pairs: Pairs) -> Verdict:
        """Judge a row with numbers, which may be column names: years, wavelengths or 0, 1, 2."""
        known, names = self._options.layout, tuple(folded(cell) for cell, _ in pairs)
        words = [(cell, column) for cell, column in pairs if not self._is_value(cell)]
        numbers = [(cell, column) for cell, column in pairs if parse_number(cell) is not None]
        if known and known.header and (features := known.feature_names):
            is_same = names in (tuple(filter(None, known.header)), features)
            if is_same or (words and {*names}.issuperset(features)):
                is_count = not words and names[0] in ("0", "1")
                return Verdict.LIKELY_HEADER if is_count else Verdict.HEADER
        is_sample_likely = known and (not known.header or self._is_mixed)
        if is_sample_likely and (words or self._options.purpose == "prediction"):
            return Verdict.SAMPLE
        if not words:
            return self._judge_count(row, numbers)
        if not all(is_text(column) for _, column in words):
            return Verdict.SAMPLE
        is_named = any(folded(cell) in _COLUMN_WORDS for cell, _ in words)
        if _are_column_numbers(numbers):
            return Verdict.HEADER if is_named else Verdict.LIKELY_HEADER
        if is_named and any(not never_repeats(column) for _, column in words):
            return Verdict.LIKELY_HEADER
        # A class that appears only in the first row may be the column's name.
        has_few_classes = any(0 < 5 * len(set(cells)) <= len(cells) for _, cells in words)
        return Verdict.LIKELY_SAMPLE if has_few_classes else Verdict.SAMPLE

    def _judge_count(self, row: Row, numbers: Pairs) -> Verdict:
        """Judge a row like 0, 1, 2..., which may be pandas' default header or a sample."""
        cells = [cell.strip() for cell in row[: filled_width(row)]]
        if not cells[0] and cells[1:] == list(map(str, range(len(cells) - 1))):
            has_index = _are_row_names(by_column(self._rows[1:], 1)[0])
            return Verdict.HEADER if has_index else Verdict.SAMPLE
        if len(cells) < 3 or cells != list(map(str, range(len(cells)))):
            return Verdict.SAMPLE
        if len(cells) > _LONGEST_CHANCE_COUNT:
            return Verdict.HEADER
        stands_out = len(cells) > 3 and any(itertools.starmap(_stands_out, numbers))
        return Verdict.LIKELY_HEADER if stands_out else Verdict.LIKELY_SAMPLE

    def _leaves_out_row_names(self, row: Row, first_column: Row) -> bool:
        """Whether `row` is a header from R's write.table, one cell shorter than the rows."""
        if len(row) != self._width - 1 or len(first_column) < 3 or not all(map(str.strip, row)):
            return False
        if any(cell[0].isdigit() for cell in row):  # dates start with a digit, R's names never
            return False
        if len(row) == 1:  # else it is far more often a title
            return row == ["x"] and first_column == [str(n + 1) for n in range(len(first_column))]
        return _are_row_names(first_column)

    def _is_value(self, cell: str) -> bool:
        ids = self._image_ids
        return is_number(cell) or is_image_name(cell) or bool(ids and image_id(cell) in ids)


def _are_row_names(cells: Row) -> bool:
    are_numbers = all(cell.strip().isdecimal() for cell in cells)
    return bool(cells) and never_repeats(cells) and (are_numbers or is_text(cells))


def _are_column_numbers(pairs: Pairs) -> bool:
    """Whether cells are wavelengths, years or the like: in order, and unlike the cells below."""
    steps = _steps([cell for cell, _ in pairs])
    if not steps or not (min(steps) > 0 or max(steps) < 0):
        return False
    if sum(itertools.starmap(_stands_out, pairs)) * 2 > len(pairs):
        return True
    rows = list(zip(*(column for _, column in pairs), strict=False))
    is_even = len(steps) > 1 and len(set(steps)) == 1 and len(rows) >= _ROWS_FOR_A_RANGE
    return is_even and all(len(set(_steps(row))) > 1 for row in rows)


def _steps(cells: Sequence[str]) -> list[float]:
    values = (parse_number(cell) or 0.0 for cell in cells)
    return [round(after - before, 9) for before, after in itertools.pairwise(values)]


def _stands_out(cell: str, column: Row) -> bool:
    """Whether a number is formatted unlike the numbers below it, or is far outside their range."""
    value, values = parse_number(cell), [v for v in map(parse_number, column) if v is not None]
    if value is None or not values:
        return False
    if cell.strip().isdecimal() and mostly(lambda other: "." in other or "," in other, column):
        return True
    low, high = min(values), max(values)
    if len(values) < _ROWS_FOR_A_RANGE:
        return abs(value) > 10 * max(1, -low, high)
    return abs(value - (low + high) / 2) > high - low

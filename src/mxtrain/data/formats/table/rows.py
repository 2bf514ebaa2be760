"""Separates a table file's samples from its titles, comments and empty lines."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

from numpy.typing import NDArray

from mxtrain.data.tables.cells import Row, as_text, filled_width, folded
from mxtrain.data.tables.numbers import DecimalMark

_HEAD_ROWS, _LEAST_HEAD_ROWS = 200, 8
_HEAD_CHARACTERS = 1 << 18

NumberedRow = tuple[int, Row]
T = TypeVar("T")


class Body(NamedTuple):
    frame: Any
    """A pandas DataFrame with a row for each sample, and columns numbered from 0."""
    line_numbers: NDArray[Any]
    """Each row's line or row number in the file."""
    decimal_marks: dict[int, DecimalMark]
    """The decimal mark of each column that was already parsed as floats."""


@dataclass
class RowFilter:
    first: int
    """The number of the first row after the titles and the header."""
    width: int
    header: Row
    """The header's cells, if there is one. Concatenated tables repeat it."""
    not_samples: dict[int, str] = field(default_factory=dict)
    """What each non-sample row is, by row number."""
    bad: dict[int, str] = field(default_factory=dict)

    @classmethod
    def after(
        cls, head: list[NumberedRow], start: int, width: int, has_header: bool
    ) -> "RowFilter":
        """The filter for a table whose first `start` filled rows are titles or its header."""
        last = head[start - 1] if start else (0, [])
        return cls(last[0] + 1, width, last[1] if has_header else [])

    def sample(self, number: int, cells: Sequence[Any]) -> Sequence[Any] | None:
        """A sample's cells, or None. A bad row is kept, empty, to stay aligned with label files."""
        row = [cell if isinstance(cell, str) else as_text(cell) for cell in cells]
        if what := _without_cells(row):
            self.not_samples[number] = what
        elif self.header and row[0] == self.header[0] and _names(row) == _names(self.header):
            self.not_samples[number] = "headers" if number < self.first else "repeated headers"
        elif number < self.first:
            self.not_samples[number] = "titles"
        elif len(row) < self.width or filled_width(row) > self.width:
            self.bad[number] = (
                f"it has {filled_width(row)} cells, but the table has {self.width} columns"
            )
            return [""] * self.width
        else:
            return cells[: self.width]
        return None

    @staticmethod
    def filled(rows: Iterable[NumberedRow]) -> Iterator[NumberedRow]:
        return (numbered for numbered in rows if not _without_cells(numbered[1]))


def _without_cells(row: Row) -> str | None:
    if not (width := filled_width(row)):
        return "empty lines"
    return "comments" if width == 1 and row[0].startswith("#") else None


def _names(row: Row) -> list[str]:
    return list(map(folded, row[: filled_width(row)]))


def head_of(items: Iterable[T], size: Callable[[T], int]) -> list[T]:
    """Enough leading rows of a table to infer its structure."""
    head, total = [], 0
    for item in items:
        head.append(item)
        total += size(item)
        if len(head) >= _HEAD_ROWS or (len(head) >= _LEAST_HEAD_ROWS and total > _HEAD_CHARACTERS):
            break
    return head

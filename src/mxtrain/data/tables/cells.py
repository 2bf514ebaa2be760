"""A table's cells as text, and the ways in which people write a missing value."""

import collections
import datetime
import numbers
import re
from collections.abc import Callable, Sequence
from typing import Any

from mxtrain.data.text import composed

Row = list[str]

BLANKS = ("", "n/a", "#n/a", "nan", "null", "?", "<na>")
"""Cells that count as missing values in any column, labels included."""
MISSING_WORDS = ("na", "none", "nat", "nil", "-", "missing", "unlabeled", "unlabelled")
"""Missing values among numbers and dates, which may be classes: NA is also North America."""
_MISSING = frozenset((*BLANKS, *MISSING_WORDS, ".", "\\n", "--", "\u2013", "\u2014", "0000-00-00"))
_INFINITY_OR_EXCEL_ERROR = re.compile(r"[-+]?(inf|infinity|∞)|#(\S+[!?]|nv|#+)")


def is_typed_number(cell: Any) -> bool:
    """Whether a cell is a number and not text, as in a workbook, Parquet or JSON."""
    return not isinstance(cell, str) and isinstance(cell, numbers.Number)


def cells_of(frame: Any) -> Any:
    """The cells of a DataFrame or a column as one array, row by row, with "" for a missing one."""
    return frame.astype(object).where(frame.notna(), "").to_numpy().ravel()


def as_text(cell: Any) -> str:
    if isinstance(cell, float) and cell.is_integer():
        return str(int(cell))
    if isinstance(cell, datetime.timedelta):
        sign, rest = "-" if cell.days < 0 else "", datetime.timedelta(0, abs(cell.total_seconds()))
        return f"{sign}{rest.days} days {rest - datetime.timedelta(rest.days)}"
    return "" if cell is None else str(cell).strip()


def folded(name: str) -> str:
    """A column name, normalized for comparison."""
    # numpy.savetxt starts a header with "#".
    return " ".join(composed(name).lstrip("# ").split()).casefold()


def is_missing(text: str, stated: Sequence[str] = ()) -> bool:
    """Whether a cell among numbers or dates is a missing value. `stated` adds more markers."""
    text = text.strip().casefold()
    return text in _MISSING or text in stated or bool(_INFINITY_OR_EXCEL_ERROR.fullmatch(text))


def filled_width(row: Row) -> int:
    """The number of cells in a row, not counting empty ones at its end."""
    width = len(row)
    while width and not row[width - 1].strip():
        width -= 1
    return width


def usual_width(rows: Sequence[Row]) -> int:
    widths = collections.Counter(map(filled_width, rows))
    return max(widths, key=lambda found: (widths[found], found), default=0)


def by_column(rows: Sequence[Row], width: int) -> list[Row]:
    """The cells of each column, without the empty ones."""
    return [
        [row[column] for row in rows if column < len(row) and row[column].strip()]
        for column in range(width)
    ]


def mostly(test: Callable[[str], object], cells: Row) -> bool:
    return sum(bool(test(cell)) for cell in cells[:50]) * 2 > len(cells[:50])


def never_repeats(cells: Row) -> bool:
    return len(set(cells)) == len(cells)

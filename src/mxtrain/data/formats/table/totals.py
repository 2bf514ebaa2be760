"""Finds the row of sums that a spreadsheet often has below its data."""

import math
import re
from typing import Any

from mxtrain.data.tables.cells import as_text
from mxtrain.data.tables.numbers import read_amount, shown_mark
from mxtrain.job.errors import UserError

_TOTAL = re.compile(r"(?i)((grand )?total[es]?|sum|summe|gesamt(summe)?|итого|合計):?")
_SEARCHED_ROWS = 3
_PROBED_ROWS = 200
_LEAST_TERMS = 10
"""With fewer numbers than this, a sum matches by chance too often."""


def rows_before_totals(frame: Any, origin: str) -> int:
    """The number of rows above a totals row near the end; all rows if there is no such row."""
    for index in reversed(range(len(frame))[-_SEARCHED_ROWS:]):
        start = [frame[column].iloc[index : index + 1].dropna() for column in frame.columns[:3]]
        texts = ["".join(map(as_text, cell)) for cell in start]
        if not (is_named := any(map(_TOTAL.fullmatch, texts))) and texts[0]:
            continue
        for _, cells in frame.items():
            total, first = sum(_values(cells.iloc[index : index + 1])), cells.iloc[:index]
            # This quick check avoids parsing every cell of nearly all columns.
            if total <= max(map(abs, _values(first.iloc[:_PROBED_ROWS])), default=math.inf):
                continue
            if len(terms := _values(first)) < (3 if is_named else _LEAST_TERMS):
                continue
            if math.isclose(sum(terms), total, rel_tol=1e-3):
                return index
            if is_named and math.isclose(sum(terms), 2 * total, rel_tol=1e-3):
                raise UserError(
                    f"{origin} contains rows of subtotals. Remove them, so that every row is a "
                    "sample."
                )
    return len(frame)


def _values(cells: Any) -> list[float]:
    """The numbers in a Series, other than 0."""
    texts = list(map(as_text, cells.dropna().tolist()))
    amounts, has_comma = filter(None, map(read_amount, texts)), shown_mark(texts) == "comma"
    return list(filter(None, (each.comma if has_comma else each.point for each in amounts)))

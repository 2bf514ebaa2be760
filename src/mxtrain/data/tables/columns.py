"""The types of feature column. Each reads one cell as one number; NaN is a missing value.

model.json omits fields that have their default values, so the defaults are part of its format.
"""

import functools
import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from mxtrain.data.tables.cells import BLANKS, as_text, is_missing, is_typed_number
from mxtrain.data.tables.dates import DateOrder, days_since_1970, needs_order, shown_order
from mxtrain.data.tables.numbers import (
    COMMON_SIGNS,
    Amount,
    DecimalMark,
    is_currency,
    read_amount,
)
from mxtrain.data.text import composed
from mxtrain.job.errors import excerpt, some_of

CellReader = Callable[[Any], float]

_UNCLEAR_MARK = (
    "in which the decimal mark is not clear (set decimal_mark to point or comma, and write all "
    "numbers that way)"
)
_SEE_ALSO = "(see missing_values and, for training, categorical_columns and ignore_columns)"
_UNITS_WITH_A_POINT = ("$", "£", "¥", "₹", "₩", "usd", "gbp", "jpy", "inr")
_PADDED_WHOLE = re.compile(r"0*(\d+)(?:\.0*)?")


class BadCell(Exception):
    """A cell does not fit its column. The message follows "column 'x' contains 'y', "."""


@dataclass(frozen=True)
class Style:
    """How a table or a request formats one column's cells, as stated or as detected."""

    stated_mark: DecimalMark | None = None
    stated_order: DateOrder | None = None
    shown_mark: DecimalMark | None = None
    """The decimal mark detected in this column or, failing that, in all the other columns."""
    missing_values: tuple[str, ...] = ()


@dataclass(frozen=True)
class Number:
    kind: Literal["number"] = "number"
    fill: float | None = 0.0
    """The median, which replaces a missing value. None: a missing value is an error."""
    flagged: bool = False
    """Whether training had missing values, so that the network has an input that flags them."""
    units: tuple[str, ...] = ("",)
    """The units that a cell may have; "" allows a bare number."""
    decimal_mark: DecimalMark | None = None
    largest: float | None = None
    """With a decimal comma, the largest value in training."""
    markers: tuple[str, ...] = ()
    """Words that marked a missing value in training, such as `unknown`."""

    def reader(self, cells: Sequence[Any], style: Style) -> CellReader:
        """A cell parser. The cells' own decimal mark overrides the training table's."""
        known = style.stated_mark or style.shown_mark
        mark, missing = known or self.decimal_mark, (*style.missing_values, *self.markers)
        takes_floats = mark != "comma" and "" in self.units

        def read(cell: Any) -> float:
            if takes_floats and isinstance(cell, str) and "_" not in cell:
                try:  # the usual case, and ten times as fast
                    return value if math.isfinite(value := float(cell)) else _no_number(cell)
                except ValueError:
                    pass
            if is_missing(text := as_text(cell), missing):
                return math.nan
            if is_typed_number(cell):
                # JSON's integers have no limit.
                value = float(cell) if abs(cell) < 1e300 else math.inf
                return self._value(Amount(value, value), mark)
            if not (amount := read_amount(text)):
                raise BadCell(f"which is not a number {_SEE_ALSO}")
            if not known and mark == "comma" and self._may_have_point(amount):
                raise BadCell(_UNCLEAR_MARK)
            return self._value(amount, mark)

        return read

    def _may_have_point(self, amount: Amount) -> bool:
        """Whether the point looks decimal despite training's comma: 3.125 among values near 3."""
        as_point, as_comma = abs(amount.point or 0), abs(amount.comma or 0)
        return amount.is_ambiguous and as_comma > max(as_point, 10 * (self.largest or math.inf))

    def _value(self, amount: Amount, mark: DecimalMark | None) -> float:
        if amount.unit not in self.units and (amount.unit or amount.point != 0):
            if not self.units[-1] and not is_currency(amount.unit):
                raise BadCell(f"which is not a number {_SEE_ALSO}")
            usual = f"are in {excerpt(self.units[-1])}" if self.units[-1] else "have no unit"
            raise BadCell(f"but its other values {usual}. Write them all in one unit {_SEE_ALSO}")
        value = amount.comma if mark == "comma" else amount.point
        has_grouping_comma = amount.is_ambiguous and abs(value or 0) > abs(amount.comma or 0)
        if value is None or (
            not mark and has_grouping_comma and amount.unit not in _UNITS_WITH_A_POINT
        ):
            raise BadCell(_UNCLEAR_MARK)
        return value

    def describe(self) -> str:
        return f"a number in {excerpt(self.units[-1])}" if self.units[-1] else "a number"


def _no_number(text: str) -> float:
    """The value of a non-finite cell: `inf` and `nan` are missing, while 1e999 is too large."""
    return math.inf if text.strip()[-1].isdigit() else math.nan


@dataclass(frozen=True)
class Date:
    kind: Literal["date"] = "date"
    fill: float = 0.0
    flagged: bool = False
    origin: int = 0
    """The first day in training, in days since 1970. Values are the days since then."""
    has_time: bool = False
    order: DateOrder | None = None
    """How to read 1/2/2024. None if training had no such dates."""
    last_year: int = 2068
    """Two-digit years fall in the 100 years that end with this one."""
    language: str | None = None
    """The language of the months' names, if it is not English."""

    def reader(self, cells: Sequence[Any], style: Style) -> CellReader:
        """A cell parser. The day/month order is detected only if training did not fix it."""
        order = style.stated_order or self.order or shown_order(map(as_text, cells))

        def read(cell: Any) -> float:
            if is_missing(text := as_text(cell), style.missing_values):
                return math.nan
            if (days := days_since_1970(text, order, self.last_year, self.language)) is not None:
                return days - self.origin
            if needs_order(text):
                problem = f"which is not a date in the order {order}"
                problem = problem if order else "whose day and month are not clear"
                raise BadCell(f"{problem} (write dates as 2024-12-31; see date_order)")
            raise BadCell(f"which is not a date {_SEE_ALSO}")

        return read

    def describe(self) -> str:
        return "a date and time" if self.has_time else "a date"


@dataclass(frozen=True)
class Category:
    kind: Literal["category"] = "category"
    names: tuple[str, ...] = ()
    """A cell is read as its index among these, and as NaN if it is not one of them."""

    def reader(self, cells: Sequence[Any], style: Style) -> CellReader:
        indices = self._indices

        def read(cell: Any) -> float:
            if (name := category_name(cell, style.missing_values)) in indices:
                return indices[name]
            return indices.get(name.casefold(), indices.get(as_number_name(name), math.nan))

        return read

    @functools.cached_property
    def _indices(self) -> dict[str, int]:
        """Each name's index. Failing an exact match, case is ignored, and 1.50 matches 1.5."""
        exact = {name: index for index, name in enumerate(self.names)}
        loose = {name.casefold(): index for name, index in reversed(exact.items())}
        numbers = {as_number_name(name): index for name, index in exact.items() if "." in name}
        return numbers | loose | exact

    def describe(self) -> str:
        names = [excerpt(name) for name in self.names if name]
        blank = " and missing values" if "" in self.names else ""
        return f"{len(names):,} categories ({some_of(names, 3)}){blank}"


def category_name(cell: Any, missing_values: Sequence[str]) -> str:
    """A cell's normalized category. A missing value is a category too, named ""."""
    name = " ".join(composed(as_text(cell)).split())
    if name.casefold() in (*BLANKS, "na", *missing_values):
        return ""
    whole = _PADDED_WHOLE.fullmatch(name)  # spreadsheets drop zeros, and pandas adds .0
    return whole[1] if whole else name


def as_number_name(name: str) -> str:
    """The shortest spelling of a category that is a number, such as 1.5 for $1.50."""
    amount = read_amount(name)
    if not amount or amount.unit not in ("", *COMMON_SIGNS):
        return name
    with np.errstate(over="ignore"):
        value = np.float32(amount.comma if amount.point is None else amount.point)
    return np.format_float_positional(value, trim="-")


@dataclass(frozen=True)
class Unused:
    kind: Literal["unused"] = "unused"
    reason: str = "an id or free text"
    has_input: bool = False
    """Whether the network still has an input for the column, which is always 0."""

    def reader(self, cells: Sequence[Any], style: Style) -> CellReader:
        return lambda cell: 0.0

    def describe(self) -> str:
        return f"{self.reason}; not used"


Column = Number | Date | Category | Unused

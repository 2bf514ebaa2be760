"""Infers from a column's name and values whether it contains numbers, dates, categories or ids."""

import collections
import dataclasses
import math
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import numpy as np

from mxtrain.data.splits import words_of
from mxtrain.data.tables import dates
from mxtrain.data.tables.cells import as_text, is_missing, is_typed_number
from mxtrain.data.tables.columns import Category, Column, Date, Number, Unused, category_name
from mxtrain.data.tables.numbers import (
    DURATION,
    Amount,
    DecimalMark,
    is_currency,
    read_amount,
    shown_mark,
)
from mxtrain.data.tables.value_counts import ValueCounts
from mxtrain.job.errors import UserError, excerpt, some_of
from mxtrain.settings.data import DataSettings

MAX_CATEGORIES = 16_384
"""The limit for all columns together."""
ID = Unused(reason="an id")
ROW_COUNTER = Unused(reason="a row counter")
_PROBED_FOR_DATES = 1000
_FEW_VALUES = 32
_FEW_WORDS = 8
_LEAST_USES = 3
_DISTINCT_SHARE_OF_IDS = 0.9
_LEAST_ROWS_FOR_IDS = 10
_LEAST_GROUPED_VALUES = 20
_SCALING_UNIT = re.compile(r"%|‰|h:mm:ss|\W*(k|m|mn|mio|b|bn|million|billion)")
"""A bare number among these units is on a different scale: 0.638 vs 63.8%, or 950 vs 1.2k."""
# These match a column's name as lower-case words with spaces between.
_ID_NAME = re.compile(r"(.* )?id|id .*|unnamed \d+|level 0|rownames")
_SERIAL_NAME = re.compile(r"(.* )?(number|no|nr|num|key|phone|\w{3,}id)|index|row")
_CODE_NAME = re.compile(r"(.* )?(code|sku|plz|cep|fips|(zip|post|postal|pin)code)|(.* )?zip( .*)?")
_TIME_NAME = re.compile(r"(.* )?(t|time|timestamp|year|month|week|day|hour|minute|age)s?( .*)?")
DATE_NAME = re.compile(
    r"(.* )?((?!\w*(candi|up|man|vali)date)\w*date|\w*datum|fecha|dob|born|birthday|dt)( .*)?"
    r"|(.* )?\w+ed (at|on)|joined|created|updated|modified|hired"
)
_QUANTITY_NAME = re.compile(r"(.* )?(to date|of code|since|until|days|count|total|per)( .*)?")
_TIME_OF_DAY = re.compile(r"([01]?\d|2[0-3]):\d\d(:\d\d(\.\d+)?)?")

Counts = Mapping[Any, float]


def as_words(name: str) -> str:
    return " ".join(words_of(name))


@dataclasses.dataclass(frozen=True)
class ColumnTyper:
    """Infers the type of one column. Categories get their names later, from `name_categories`."""

    name: str
    """The name as written in the header; "" if there is no header."""
    title: str
    """The column's name in messages."""
    counts: ValueCounts
    settings: DataSettings
    table_mark: DecimalMark | None
    warn: Callable[[str], None]

    def find(self) -> Column:
        if not (cells := self._filled(self.counts.sample())):
            return Unused(reason="empty")
        if _are_dates(self._filled(self.counts.sample(_PROBED_FOR_DATES))):
            return self.date_column()
        amounts = amounts_among(cells)
        words = {as_text(cell): n for cell, n in cells.items() if cell not in amounts}
        number = number_column(cells, self.table_mark, self.title, self.settings.decimal_mark)
        if words:
            return self._with_words(number, words, cells)
        return self._without_unit(number) if number.units == ("",) else number

    def date_column(self, last_year: int | None = None) -> Date:
        texts = list(map(as_text, self.counts.series.index.tolist()))
        order = self.settings.date_order or dates.shown_order(texts)
        language = dates.find_language(texts)

        def read(last_year: int) -> Any:
            days = (dates.days_since_1970(text, order, last_year, language) for text in texts)
            return np.array([day for day in days if day is not None and not math.isnan(day)])

        if not order and (unclear := [text for text in texts if dates.needs_order(text)]):
            raise UserError(
                f"Column {self.title} contains dates such as {excerpt(max(unclear))}, in which "
                "either the day or the month could come first. Set date_order to day_first or "
                "month_first."
            )
        days = read(last_year or dates.USUAL_LAST_YEAR)
        if not last_year:
            years = days.astype("datetime64[D]").astype("datetime64[Y]").astype(int) + 1970
            last_year = dates.last_year_of_century(np.unique(years).tolist())
            days = read(last_year) if any(map(dates.needs_century, texts)) else days
        origin, has_time = math.floor(min(days, default=0)), bool((days % 1).any())
        return Date("date", 0.0, False, origin, has_time, order, last_year, language)

    def refuse_if_year_may_lead(self) -> None:
        if dates.may_start_with_year(texts := list(map(as_text, self.counts.sample()))):
            raise UserError(
                f"Column {self.title} contains dates such as {excerpt(max(texts))}, which could "
                "start or end with the year. Write the years with four digits."
            )

    def _filled(self, cells: Counts) -> Counts:
        missing = self.settings.missing_texts
        return {cell: n for cell, n in cells.items() if not is_missing(as_text(cell), missing)}

    def _with_words(self, number: Number, words: Counts, cells: Counts) -> Column:
        """Type a column of numbers and text. The text is typos, missing values or categories."""
        uses, rows = sum(words.values()), sum(cells.values())
        are_few = len(words) <= _FEW_WORDS
        has_many_numbers = len(cells) > _FEW_VALUES and rows - uses > _FEW_VALUES
        if 2 * uses > rows and not (are_few and has_many_numbers):
            return Category()
        if len(cells) <= _FEW_VALUES and number.units[-1] and not is_currency(number.units[-1]):
            return Category()  # 4GB, 8GB, other
        is_scale = len(cells) <= _FEW_VALUES and min(words.values()) >= _LEAST_USES  # 1, 2, 3+
        are_bounds = 2 * sum(bool(read_amount(word.lstrip("<>~"))) for word in words) > len(words)
        are_codes = uses > 0.1 * rows and not are_few and not are_bounds  # 1601, PC 17599
        if uses >= max(2 * _LEAST_USES, 0.02 * rows) and (is_scale or are_codes):
            self.warn(
                f"Column {self.title} is mostly numbers, but also has {uses:,.0f} text values such "
                f"as {excerpt(min(words))}, so its values are read as categories. If that is "
                "right, add it to categorical_columns; if the text marks missing values, set "
                "missing_values."
            )
            return Category()
        markers = sorted(word for word, count in words.items() if count >= _LEAST_USES)
        if not (markers and are_few):
            return number
        self.warn(
            f"Column {self.title} is numeric, but {sum(map(words.__getitem__, markers)):,.0f} "
            f"cells contain {some_of(list(map(excerpt, markers)))}, which is read as a missing "
            "value. If that is right, add the text to missing_values; if not, replace it with a "
            "number."
        )
        return dataclasses.replace(number, markers=tuple(sorted({m.casefold() for m in markers})))

    def _without_unit(self, number: Number) -> Column:
        """Type a column of plain numbers, which may really be dates, ids or codes."""
        name, missing = as_words(self.name.replace("#", " number ")), self.settings.missing_texts
        name = "" if _QUANTITY_NAME.fullmatch(name) else name  # sales_to_date is not a date
        counts = self.counts.series
        if counts.index.dtype.kind not in "fiu":
            counts = counts[[not is_missing(as_text(c), missing) for c in counts.index.tolist()]]
        try:
            values = np.array(counts.index.tolist(), np.float64)
        except ValueError:  # grouped thousands, or true and false
            return number
        if DATE_NAME.fullmatch(name) and all(
            is_missing(text, missing)
            or dates.days_since_1970(text, None, dates.USUAL_LAST_YEAR, None) is not None
            for text in map(as_text, self.counts.sample())
        ):
            return self.date_column()
        rows, distinct = int(counts.sum()), len(np.unique(values))
        if rows < _LEAST_ROWS_FOR_IDS or not np.isfinite(values).all() or (values % 1).any():
            return number
        if _ID_NAME.fullmatch(name) and distinct > 2:
            return ID if distinct >= _DISTINCT_SHARE_OF_IDS * rows else Category()
        if _CODE_NAME.fullmatch(name) and 2 < distinct <= rows / _LEAST_USES:
            return Category()
        # With this many real measurements in so small a range, 99.9% of columns have a repeat.
        is_counter = distinct == rows and rows**2 > 14 * (np.ptp(values) + 1)
        is_serial = distinct >= _DISTINCT_SHARE_OF_IDS * rows and values.max() < 10 * values.min()
        if _TIME_NAME.fullmatch(as_words(self.name)):
            return number
        if _SERIAL_NAME.fullmatch(name) and (is_counter or is_serial):
            return ID
        return ROW_COUNTER if is_counter else number


def are_values(texts: Collection[str]) -> bool:
    """Whether most of these strings are numbers or dates."""
    cells = dict.fromkeys(texts, 1)
    return 2 * len(amounts_among(cells)) > len(cells) or _are_dates(cells)


def _are_dates(cells: Counts) -> bool:
    """Whether over half of the rows contain a time of day, or a date that is not a plain number."""
    amounts, rows = amounts_among(cells), sum(cells.values())
    if times := [as_text(cell) for cell, amount in amounts.items() if amount.unit == DURATION]:
        # 26:34:08 is a duration, and so is 5:45 beside 1:06:41.
        return all(map(_TIME_OF_DAY.fullmatch, times)) and len({t.count(":") for t in times}) == 1
    words = {as_text(cell): uses for cell, uses in cells.items() if cell not in amounts}
    if 2 * sum(words.values()) <= rows:
        return False
    language = dates.find_language(words)
    return rows < 2 * sum(
        uses
        for text, uses in words.items()
        if any(
            dates.days_since_1970(text, o, dates.USUAL_LAST_YEAR, language) is not None
            for o in dates.ORDERS
        )
    )


def amounts_among(cells: Counts) -> dict[Any, Amount]:
    """The cells that are numbers. Letters after a number are a unit only if most cells agree."""
    found = {c: Amount(c, c) if is_typed_number(c) else read_amount(as_text(c)) for c in cells}
    amounts = {cell: amount for cell, amount in found.items() if amount}
    words = {unit for *_, unit in amounts.values() if unit and not is_currency(unit)}
    with_word = [cell for cell, amount in amounts.items() if amount.unit in words]
    # 12 kg beside 300 g is a mistake, while 1st and 2nd or 12A and 14B are categories.
    is_measured = len(with_word) > _FEW_VALUES and any(
        re.search(r"\d[ .,]", as_text(cell)) for cell in with_word
    )
    are_units = len(words) <= (_FEW_WORDS if is_measured else 1)
    if are_units and 2 * sum(cells[cell] for cell in with_word) > sum(cells.values()):
        return amounts
    return {cell: amount for cell, amount in amounts.items() if amount.unit not in words}


def number_column(
    cells: Counts, table_mark: DecimalMark | None, title: str, stated: DecimalMark | None
) -> Number:
    """A column of numbers in the unit that most of these cells have."""
    amounts, uses = amounts_among(cells), collections.defaultdict[str, float](float)
    for cell, amount in amounts.items():
        uses[amount.unit] += cells[cell]
    bare = uses.pop("", 0)
    unit = max(sorted(uses), key=uses.__getitem__, default="")
    units: tuple[str, ...] = ("", unit) if unit else ("",)
    if _SCALING_UNIT.fullmatch(unit):
        units = (unit,) if uses[unit] >= bare else ("",)
    mark = stated or shown_mark(cells)
    if not mark and (mark := _mark_by_grouping(amounts)) and table_mark not in (None, mark):
        raise UserError(
            f"Column {title} seems to use the {table_mark} as a thousands separator, but other "
            "columns use it as the decimal mark. Write all numbers the same way, or set "
            "decimal_mark."
        )
    return Number(units=units, decimal_mark=mark or table_mark)


def _mark_by_grouping(amounts: Mapping[Any, Amount]) -> DecimalMark | None:
    """Infer the mark from grouping: many values like 31.884, next to 950 and 720, are thousands."""
    ambiguous = [as_text(cell) for cell, amount in amounts.items() if amount.is_ambiguous]
    hundreds = sum(not a.is_ambiguous and 100 <= abs(a.point or 0) < 1000 for a in amounts.values())
    if len(ambiguous) < _LEAST_GROUPED_VALUES or hundreds < _LEAST_USES:
        return None
    return "point" if "," in ambiguous[0] else "comma"


def frequent_names(counts: ValueCounts, name_of: Callable[[Any], str]) -> list[tuple[int, str]]:
    """(count, name) of the categories that are frequent enough to learn, most frequent first."""
    uses = collections.Counter({"": counts.rows - int(counts.series.sum())})
    for cell, count in zip(counts.series.index.tolist(), counts.series.tolist(), strict=True):
        uses[name_of(cell)] += count
    least = 1 if len(+uses) <= _FEW_VALUES else _LEAST_USES
    kept = ((count, name) for name, count in uses.items() if count >= least)
    return sorted(kept, key=lambda pair: (-pair[0], pair[1]))


def hardly_repeats(counts: ValueCounts) -> bool:
    filled = counts.series[~counts.series.index.isin(["", "NA"])]
    return len(filled) > max(1, _DISTINCT_SHARE_OF_IDS * filled.sum())


def name_categories(
    counts: Mapping[int, ValueCounts], missing_values: Sequence[str]
) -> dict[int, Column]:
    """Choose each column's categories. Over the limit, the largest columns lose their rarest."""
    names = {
        feature: [
            name for _, name in frequent_names(own, lambda c: category_name(c, missing_values))
        ]
        for feature, own in counts.items()
    }
    ranks = sorted(rank for own in names.values() for rank in range(len(own)))
    most = ranks[MAX_CATEGORIES] if len(ranks) > MAX_CATEGORIES else None
    return {
        feature: Category(names=tuple(own[:most])) if own[:most] else Unused()
        for feature, own in names.items()
    }

"""Sorts dates and periods that are written as text chronologically."""

import calendar
import math
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mxtrain.data.tables import dates
from mxtrain.data.tables.numbers import is_number

_PART_OF_A_YEAR = re.compile(r"(?i)((?:19|20)\d\d)(?:[-/ ]?[qmwh]|[-/])(\d\d?)")
_QUARTER_FIRST = re.compile(r"(?i)q([1-4])[-/ ]((?:19|20)\d\d)")
_NAMED_MONTH = re.compile(r"(?i)([a-z]{3})[a-z]*[-/ ](\d\d|\d{4})")
_MONTHS = [name.lower() for name in calendar.month_abbr]


def times_of(texts: Sequence[str]) -> NDArray[Any]:
    """Numbers that increase with time, for 2024-03-01, 2024Q1, Mar-24 and similar; else NaN."""
    order = dates.shown_order(texts)
    return np.array([_time_of(text.strip(), order) for text in texts], np.float64)


def are_times(texts: Sequence[str]) -> bool:
    filled = [text for text in texts if text.strip()]
    has_digits = bool(filled) and all(re.search(r"\d", text) for text in filled)
    return has_digits and not np.isnan(times_of(filled)).any()


def are_periods(texts: Sequence[str]) -> bool:
    """Whether the strings are all months, weeks or quarters."""
    periods = [_period_of(text.strip()) for text in texts if text.strip()]
    return bool(periods) and all(periods)


def _time_of(text: str, order: dates.DateOrder | None) -> float:
    if is_number(text):
        return math.nan
    time = _period_of(text) or dates.days_since_1970(text, order, dates.USUAL_LAST_YEAR, None)
    return math.nan if time is None else time


def _period_of(text: str) -> int | None:
    if found := _PART_OF_A_YEAR.fullmatch(text):
        return int(found[1]) * 100 + int(found[2])
    if found := _QUARTER_FIRST.fullmatch(text):
        return int(found[2]) * 100 + int(found[1])
    if (found := _NAMED_MONTH.fullmatch(text)) and (month := found[1].lower()) in _MONTHS:
        year = int(found[2])
        if len(found[2]) == 2:
            year = dates.USUAL_LAST_YEAR - (dates.USUAL_LAST_YEAR - year) % 100
        return year * 100 + _MONTHS.index(month)
    return None

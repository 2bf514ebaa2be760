"""Dates and times as people write them.

dateutil reads English dates, and dateparser those of other languages. Both are slow, so the time is
split off first and each day is read once. Neither is left to guess the order or the century.
"""

import collections
import contextlib
import datetime
import functools
import math
import re
from collections.abc import Iterable, Sequence
from typing import Any, Literal

DateOrder = Literal["day_first", "month_first"]

ORDERS: tuple[DateOrder, ...] = ("day_first", "month_first")
USUAL_LAST_YEAR = 2068
"""Two-digit years end here, as in POSIX, until a column's own century is known."""
_EPOCH = datetime.date(1970, 1, 1)
_EXCEL_DAYS_AT_EPOCH = 25_569
_EXCEL_SERIALS = (3000, 110_000)  # 1908 to 2201
_REAL_YEARS = range(1678, 2262)
"""Years outside this range are placeholders: databases write 9999-12-31 or 0001-01-01."""
_MOST_CHARACTERS = 80
_MOST_PROBES = 24
# The zone is dropped: the time on the clock is what a model can use.
_WITH_TIME = re.compile(
    r"(?i)(?P<day>.*?)[ T,:_]*(?<!\d)(?P<h>\d\d?):(?P<m>[0-5]\d)(?::(?P<s>[0-5]\d))?(?:[.,]\d+)?"
    r"(?: ?(?P<half>[ap])\.?m\b\.?)?(?: ?(?:[-+]\d\d(?::?\d\d)?|\(?[a-z][a-z_/ ]*\)?)){0,3}"
    r"(?P<year> \d{4})?"
)
_ORDERED = re.compile(r"(?<![\d/.-])(\d\d?)[-./, ]+(\d\d?)[-./, ]+(\d\d|\d{4})\.?$")
_YEAR = re.compile(r"\d{4}")
_WORD = re.compile(r"[^\W\d_]+")
_DAY_AND_YEAR = re.compile(r"\D*(\d\d?\D+(\d\d|\d{4})|\d{4}\D+\d\d?(\D+\d\d?)?)\D*")


def days_since_1970(
    text: str, order: DateOrder | None, last_year: int, language: str | None
) -> float | None:
    """Parse a date. None if the text is not a date, and NaN if it is a missing-date placeholder.

    A two-digit year falls in the century that ends in `last_year`. Without an `order`, 1/2/2024 is
    not read, but 13/2/2024 is.
    """
    if len(text) > _MOST_CHARACTERS:
        return None
    if re.fullmatch(r"\d{4,6}(\.\d+)?", text):
        low, high = _EXCEL_SERIALS
        return float(text) - _EXCEL_DAYS_AT_EPOCH if low <= float(text) < high else None
    if re.fullmatch(r"1\d{12}", text):  # pandas writes milliseconds to JSON
        return int(text) / 86_400_000
    written, seconds = split_time(text)
    if not written:  # a time of day
        date = datetime.date(1900, 1, 1) if text else None
    else:
        date = _parse_day(written, order, language) if seconds <= 86_400 else None
    if date and written and not _YEAR.search(written):
        try:
            date = date.replace(year=last_year - (last_year - date.year) % 100)
        except ValueError:  # 29 February
            return None
    if date is None or date.year not in _REAL_YEARS:
        return math.nan if date else None
    return ((date - _EPOCH).days * 86_400 + seconds) / 86_400


def split_time(text: str) -> tuple[str, int]:
    """The day as it is written, and the seconds since midnight."""
    if ":" not in text or not (match := _WITH_TIME.fullmatch(text[:_MOST_CHARACTERS])):
        return text, 0
    day, hours, minutes, seconds, half, year = match.groups("")
    hour = int(hours) % 12 + 12 * (half.lower() == "p") if half else int(hours)
    return day + year, 3600 * hour + 60 * int(minutes) + int(seconds or 0)


def needs_order(text: str) -> bool:
    """Whether a date starts with its day and month as numbers, as 1/2/2024 does."""
    return bool(_ORDERED.search(split_time(text)[0][:_MOST_CHARACTERS]))


def may_start_with_year(texts: Iterable[str]) -> bool:
    """Whether dates like 23-02-17 end in what looks more like days than like years."""
    found = [
        re.fullmatch(r"(\d\d)\D(?:0\d|1[0-2])\D([0-2]\d|3[01])", split_time(t)[0]) for t in texts
    ]
    firsts, lasts = ({match[group] for match in found if match} for group in (1, 2))
    return 2 * found.count(None) < len(found) and len(lasts) > max(20, len(firsts))


def needs_century(text: str) -> bool:
    return not _YEAR.search(split_time(text)[0])


def shown_order(texts: Iterable[str]) -> DateOrder | None:
    """The day/month order of most of the unambiguous dates."""
    votes = collections.Counter[bool]()
    for day in {split_time(text)[0] for text in texts}:
        if len(day) <= _MOST_CHARACTERS and (numbers := _ORDERED.search(day)):
            first, second = int(numbers[1]), int(numbers[2])
            votes[first > 12] += (first > 12) != (second > 12)
    if votes[True] == votes[False]:
        return None
    return "day_first" if votes[True] > votes[False] else "month_first"


def find_language(texts: Iterable[str]) -> str | None:
    """The language of dates that are not in English, if the texts are such dates."""
    days = sorted({split_time(text)[0] for text in texts})
    likely = [day for day in days if _WORD.search(day) and _DAY_AND_YEAR.fullmatch(day)]
    if 2 * len(likely) <= len(days):
        return None
    one_for_each_word = {tuple(_WORD.findall(day)): day for day in likely}
    probes = [day for day in one_for_each_word.values() if not _parse_day(day, None, None)]
    found: list[str] = []
    for day in probes[:_MOST_PROBES]:
        if not (locale := _dateparser(None).get_date_data(day).locale) and not found:
            return None  # a failure takes long, as it tries every language
        found += [locale] if locale and locale not in found else []
    # Languages share some of their months' names.
    return max(
        found,
        key=lambda language: sum(bool(_parse_day(d, None, language)) for d in probes[:100]),
        default=None,
    )


def last_year_of_century(years: Iterable[int]) -> int:
    """The last year of the 100-year window that keeps these two-digit years closest together."""
    digits, today = sorted({year % 100 for year in years}), datetime.date.today().year
    gaps = {start: (start - digits[index - 1] - 1) % 100 for index, start in enumerate(digits)}
    first = max(gaps, key=gaps.__getitem__, default=None)
    if first is None or gaps[first] < 3:  # they fill the century, as birth years can
        return today
    middle = first + (99 - gaps[first]) // 2
    return 1940 + (middle - 40) % 100 + 50  # so that the middle lies between 1940 and 2039


@functools.lru_cache(maxsize=1 << 16)
def _parse_day(text: str, order: DateOrder | None, language: str | None) -> datetime.date | None:
    with contextlib.suppress(ValueError):
        return datetime.date.fromisoformat(text)
    if numbers := _ORDERED.search(text):
        if len(text[: numbers.start()].split()) > 1 or re.search(r"\d", text[: numbers.start()]):
            return None  # only a weekday may come first
        first, second, year = map(int, numbers.groups())
        year += 2000 * (len(numbers[3]) == 2)
        readings = set()
        for each in [order] if order else ORDERS:
            day, month = (first, second) if each == "day_first" else (second, first)
            with contextlib.suppress(ValueError):
                readings.add(datetime.date(year, month, day))
        return readings.pop() if len(readings) == 1 else None
    if re.fullmatch(r"\d{4}\W\d\d?", text) and not re.fullmatch(r"(19|20)\d\d\W\d\d", text):
        return None  # 2024-08 is a month, and 5200-08 a code
    if not (_YEAR.search(text) or (_WORD.search(text) and _DAY_AND_YEAR.fullmatch(text))):
        return None
    from dateutil import parser

    with contextlib.suppress(ValueError, ArithmeticError):
        # dateutil fills missing fields from a default, so two defaults reveal whether it did.
        defaults = datetime.datetime(2000, 1, 1), datetime.datetime(2004, 3, 1)
        one, other = (parser.parse(text, default=each, ignoretz=True).date() for each in defaults)
        return one if one == other else None
    parsed = language and _dateparser(language).get_date_data(text).date_obj
    return parsed.date() if parsed else None


@functools.cache
def _dateparser(language: str | None) -> Any:
    from dateparser.date import DateDataParser

    settings: Any = {"STRICT_PARSING": True, "PARSERS": ["absolute-time"]}
    locales: Sequence[str] | None = [language] if language else None
    return DateDataParser(locales=locales, settings=settings)

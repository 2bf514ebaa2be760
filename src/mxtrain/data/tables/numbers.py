"""Numbers as people write them: with either decimal mark, grouped thousands, and a unit."""

import collections
import functools
import itertools
import re
from collections.abc import Iterable
from typing import Any, Literal, NamedTuple

from mxtrain.data.tables.cells import Row, is_missing, mostly

DecimalMark = Literal["point", "comma"]

COMMON_SIGNS = ("$", "€", "£", "¥", "₹", "%")
DURATION = "h:mm:ss"
"""The unit of 26:34:08, 34:08 and `1 day 02:34:08`, which are read as seconds."""
_CURRENCY = (
    r"(?i:[a-z]{0,3}[$¢£¥֏৳฿៛\u20a0-\u20c0\uff04\uffe5\uffe6][a-z]{0,3}|%"
    r"|(?:usd|eur|gbp|jpy|cny|rmb|inr|cad|aud|nzd|chf|sek|nok|dkk|isk|pln|czk|huf|ron|bgn|try|rub"
    r"|uah|brl|mxn|ars|clp|cop|pen|zar|ngn|kes|egp|mad|aed|sar|qar|ils|pkr|bdt|lkr|thb|vnd|idr|myr"
    r"|sgd|php|hkd|twd|krw|kr|fr|rs|rp|rm|zł|kč)\.?)"
)
_AMOUNT = re.compile(
    rf"([-+(]?) ?({_CURRENCY})? ?([-+(]?) ?"
    r"([.,]?\d(?:[\d.,' ]*\d)?(?:[.,]-*)?(?:[eE][-+]?\d+)?)"
    r"([-)]?) ?([^\d\s()+.,:-][^\d()-]{0,11}(?:(?<=m)[23])?)?([-)]?)"
)
_DURATION = re.compile(r"(-?)(?:(\d+) days?,? )?(?:(\d+):(?=\d\d:))?(\d+):([0-5]\d(?:\.\d+)?)")
_TYPOGRAPHY = str.maketrans("\u2212\u2013\xa0\u202f\u2009\u2019\uff0d\uff0e\uff0c", "--   '-.,")
_SIGNS = {"": 1, "+": 1, "-": -1, "()": -1}
_CONSTANTS = {"true": 1.0, "false": 0.0}
_MOST_CHARACTERS = 400
_MOST_VOTES = 1000


def _digits(decimal: str, grouping: str) -> tuple[re.Pattern[str], dict[int, int | None]]:
    """The pattern of a number with these marks, and the translation that lets `float` read it."""
    group = f"[{grouping}' ]"
    indian = rf"[1-9]\d?(?:{group}\d\d)+{group}\d{{3}}"  # 12,34,567
    whole = rf"\d+|[1-9]\d{{0,2}}(?:{group}\d{{3}})+|{indian}"
    # Swiss and German prices end in a dash: 12.- and 12,-
    pattern = rf"(?:(?:{whole})(?:[{decimal}](?:\d*|-+))?|[{decimal}]\d+)(?:[eE][-+]?\d+)?"
    return re.compile(pattern), str.maketrans(decimal, ".", f"{grouping}' ")


_DIGITS = _digits(".", ","), _digits(",", ".")


class Amount(NamedTuple):
    """A cell's value under each decimal mark, or None where that mark cannot read it."""

    point: float | None
    comma: float | None
    unit: str = ""

    @property
    def is_ambiguous(self) -> bool:
        """True for 1.250 and 1,250."""
        return None not in (self.point, self.comma) and self.point != self.comma


@functools.lru_cache(maxsize=4096)
def read_amount(text: str) -> Amount | None:
    text = text.translate(_TYPOGRAPHY).strip() if len(text) <= _MOST_CHARACTERS else ""
    if (constant := _CONSTANTS.get(text.lower())) is not None:
        return Amount(constant, constant)
    if duration := _DURATION.fullmatch(text):
        days, hours, minutes, seconds = map(float, duration.groups("0")[1:])
        total = _SIGNS[duration[1]] * (86_400 * days + 3600 * hours + 60 * minutes + seconds)
        return Amount(total, total, DURATION)
    if text.strip("- ") != text and "-" in text and is_currency(unit := text.strip("- ")):
        return Amount(0.0, 0.0, unit.casefold())  # how Excel's accounting format shows 0
    if not (match := _AMOUNT.fullmatch(text)):
        return None
    first, prefix, second, digits, third, suffix, fourth = match.groups("")
    factor = _SIGNS.get(first + second + third + fourth)
    point, comma = (
        factor * float(digits.translate(plain).rstrip("-"))
        if factor and pattern.fullmatch(digits)
        else None
        for pattern, plain in _DIGITS
    )
    unit = (prefix + suffix).casefold().rstrip(". ")
    unit = unit.removesuffix("s") if len(suffix) > 2 else unit  # 1 day, 2 days
    return None if point is comma is None else Amount(point, comma, unit)


def is_currency(unit: str) -> bool:
    """Whether a unit is a currency or a per cent sign. Either marks a cell as a number."""
    return bool(re.fullmatch(_CURRENCY, unit))


def shown_mark(cells: Iterable[Any]) -> DecimalMark | None:
    """The decimal mark of most of the unambiguous cells."""
    texts = (cell for cell in cells if isinstance(cell, str) and ("," in cell or "." in cell))
    amounts = (a for a in map(read_amount, texts) if a and None in (a.point, a.comma))
    votes = collections.Counter(a.comma is None for a in itertools.islice(amounts, _MOST_VOTES))
    if votes[True] == votes[False]:
        return None
    return "point" if votes[True] > votes[False] else "comma"


def parse_number(text: str) -> float | None:
    """The value of a number with no unit, such as a label. A lone comma is a decimal mark."""
    amount = read_amount(text.replace(",", "."))
    return amount.point if amount and not amount.unit else None


def is_number(text: str) -> bool:
    """Whether text is a number. The only unit allowed is a currency: `2019 sales` is a name."""
    return bool((amount := read_amount(text)) and (not amount.unit or is_currency(amount.unit)))


def is_fraction(text: str) -> bool:
    return (parse_number(text) or 0) % 1 != 0


def is_text(cells: Row) -> bool:
    """Whether a column contains mostly words."""
    cells = [cell for cell in cells if not is_missing(cell)]
    return bool(cells) and not mostly(is_number, cells)

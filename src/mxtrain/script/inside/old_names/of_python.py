"""Replacements for APIs removed from the standard library since Python 3.8."""

import collections
import math
from collections.abc import Callable, Set
from typing import Any

ArgSpec = collections.namedtuple("ArgSpec", "args varargs keywords defaults")


def getargspec(func: Callable[..., Any]) -> ArgSpec:
    import inspect

    full = inspect.getfullargspec(func)
    if full.kwonlyargs or full.annotations:
        raise ValueError("getargspec cannot describe keyword-only parameters or annotations.")
    return ArgSpec(full.args, full.varargs, full.varkw, full.defaults)


def gcd(a: int, b: int) -> int:
    """The divisor has the sign of `b`, or of `a` if that is 0."""
    return -math.gcd(a, b) if (b or a) < 0 else math.gcd(a, b)


def unescape(parser: Any, s: str) -> str:
    import html

    return html.unescape(s)


def without_encoding(
    function: Callable[..., Any], /, *args: Any, encoding: Any = None, **kwargs: Any
) -> Any:
    """Drop the `encoding` keyword, which json.loads forwards to JSONDecoder."""
    return function(*args, **kwargs)


def factorial(function: Callable[..., int], /, x: Any) -> int:
    return function(int(x) if isinstance(x, float) and x.is_integer() else x)


def seed(function: Callable[..., None], /, a: Any = None, version: int = 2) -> None:
    """Seed with the hash of any other object, such as a numpy integer or a date, as before."""
    is_plain = a is None or isinstance(a, int | float | str | bytes | bytearray)
    function(a if is_plain else hash(a) % 2**64, version)


def sample(function: Callable[..., Any], /, population: Any, *args: Any, **kwargs: Any) -> Any:
    sequence = tuple(population) if isinstance(population, Set) else population
    return function(sequence, *args, **kwargs)


def shuffle(
    function: Callable[..., None], /, x: Any, random: Callable[[], float] | None = None
) -> None:
    if random is None:
        return function(x)
    for last in range(len(x) - 1, 0, -1):
        other = int(random() * (last + 1))
        x[last], x[other] = x[other], x[last]


def getchildren(element: Any) -> list[Any]:
    return list(element)


def getiterator(element: Any, tag: str | None = None) -> list[Any]:
    return list(element.iter(tag))

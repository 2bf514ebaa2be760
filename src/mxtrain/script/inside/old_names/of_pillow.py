"""Replacements for the text measurement methods removed in Pillow 10."""

from typing import Any

Size = tuple[int, int]


def getsize(
    font: Any,
    text: str,
    direction: str | None = None,
    features: list[str] | None = None,
    language: str | None = None,
    stroke_width: int = 0,
) -> Size:
    """The height counts from the top of the line, not from the top of the ink."""
    left, _, right, bottom = font.getbbox(text, "", direction, features, language)
    return right - left + 2 * stroke_width, bottom + 2 * stroke_width


def getoffset(font: Any, text: str) -> Size:
    return font.getbbox(text)[:2]


def getsize_multiline(
    font: Any, text: str, direction: str | None = None, spacing: int = 4, *args: Any, **kwargs: Any
) -> Size:
    widths = [getsize(font, line, direction, *args, **kwargs)[0] for line in text.split("\n")]
    height = getsize(font, "A", direction, *args, **kwargs)[1]
    return max(widths), len(widths) * (height + spacing) - spacing


def textsize(
    draw: Any,
    text: str,
    font: Any = None,
    spacing: int = 4,
    direction: str | None = None,
    *args: Any,
    **kwargs: Any,
) -> Size:
    font = font or draw.getfont()
    if "\n" in text:
        return getsize_multiline(font, text, direction, spacing, *args, **kwargs)
    return getsize(font, text, direction, *args, **kwargs)

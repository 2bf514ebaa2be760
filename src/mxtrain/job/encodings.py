"""Undoes the ways in which SageMaker's clients turn hyperparameters into text.

A value arrives as `str(value)`, as JSON, or as JSON twice. Text alone cannot say which, so the
declared type decides: `1.10` stays text where text is expected.
"""

import contextlib
import json
import re
import types
import typing
from collections.abc import Mapping
from typing import Any, Literal

MAX_VALUE_LENGTH = 65_536
_UNSET = ("", "none", "null")


def decode(value: Any, annotation: Any) -> Any:
    """Shape `value` for pydantic to check against `annotation`. None means "use the default"."""
    if isinstance(value, str):
        if len(value) > MAX_VALUE_LENGTH:
            raise ValueError(f"is over the limit of {MAX_VALUE_LENGTH} characters")
        value = unquote(value)
    kind = _bare(annotation)
    origin = typing.get_origin(kind)
    choices = typing.get_args(kind) if origin is Literal else ()
    if value is None or (isinstance(value, str) and value.lower() in _UNSET):
        return "none" if "none" in choices and value == "none" else None
    if origin is tuple:
        return [_scalar(item, typing.get_args(kind)[0]) for item in _items(value)] or None
    if origin is dict:
        return {
            _item(key): _scalar(item, typing.get_args(kind)[1]) for key, item in _pairs(value)
        } or None
    if choices and isinstance(value, str) and isinstance(choices[0], str):
        return value.lower()
    return _scalar(value, type(choices[0]) if choices else kind)


def decode_for_script(raw: Mapping[str, Any]) -> dict[str, Any]:
    """Decode one layer of JSON where possible, as AWS's images do for a script."""
    values = dict(raw)
    for key, text in raw.items():
        with contextlib.suppress(ValueError, TypeError, RecursionError):
            values[key] = json.loads(text)
    return values


def unquote(text: str) -> str:
    """Strip up to two layers of JSON string quoting."""
    for _ in range(2):
        text = text.strip()
        if not text.startswith('"'):
            break
        try:
            text = json.loads(text)
        except ValueError:
            break
    return text.strip()


def _bare(annotation: Any) -> Any:
    """The type without `| None` and without constraints."""
    if typing.get_origin(annotation) in (typing.Union, types.UnionType, typing.Annotated):
        return _bare(typing.get_args(annotation)[0])
    return annotation


def _scalar(value: Any, annotation: Any) -> Any:
    kind = _bare(annotation)
    if isinstance(value, bool) and kind is not bool:
        return str(value)  # pydantic would take True for 1
    if kind is int and isinstance(value, str):
        for parse in (int, float):  # tuners send "32.0", people write "1e3"
            try:
                return parse(value)
            except ValueError:
                continue
    return value


def _item(text: Any) -> str:
    return str(text).strip().strip("'\"")


def _items(value: Any) -> list[Any]:
    if isinstance(value, list | tuple):
        return list(value)
    if not isinstance(value, str):
        return [value]
    # The `x` of 3x224x224 separates too.
    parts = re.split(r"[,\s]+|(?<=\d)x(?=\d)", value.strip("[]()"))
    return [_item(part) for part in parts if part]


def _pairs(value: Any) -> list[tuple[Any, Any]]:
    if isinstance(value, dict):
        return list(value.items())
    entries = [entry for entry in str(value).strip("{}").split(",") if entry.strip()]
    matches = [re.fullmatch(r"(.+)[=:](.+)", entry.strip(), re.DOTALL) for entry in entries]
    if not all(matches):
        raise ValueError("should be pairs such as name=0.1,other=2")
    return [(match[1], _item(match[2])) for match in matches if match]

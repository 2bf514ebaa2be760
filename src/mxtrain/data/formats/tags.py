"""Parses the various ways of writing several classes for one sample."""

import contextlib
import json
import re
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mxtrain.data.tables.cells import as_text, cells_of

_SEPARATORS = r"[|;,\n]"
_RARER_SEPARATORS = "#+/& "
"""Separators that also occur in names (C#, hot dog), so the other labels must confirm them."""
_SET, _UNSET = {"1", "true", "yes", "x"}, {"0", "false", "no"}
_NO_CLASS = re.compile(
    r"(?i)[\W_]*(no[\W_]?labels?|not[\W_]?labell?ed|to[\W_]?label|un(labell?ed|tagged|sorted))[\W_]*|\{\}"
)


def means_unlabelled(name: str) -> bool:
    """Whether a name is one that labelling tools use for unlabelled samples."""
    return bool(_NO_CLASS.fullmatch(name))


def tags_of(text: str, separator: str = "") -> list[str]:
    """The classes in `cat|dog`, `['cat', 'dog']`, `{"choices": [...]}` or `{"cat": true}`."""
    if text.startswith("{"):
        with contextlib.suppress(ValueError, RecursionError):
            return _in_json(json.loads(text))
    parts = re.split(_SEPARATORS, text.strip("[]{} "))
    parts = [tag for part in parts for tag in part.split(separator)] if separator else parts
    return [tag for part in parts if (tag := part.strip(" '\""))]


def rarer_separator(texts: Collection[str], known: Collection[str] = ()) -> str:
    """The less common character that separates the tags in these labels, if there is one."""
    if any(len(tags_of(text)) > 1 for text in texts):
        return ""
    tags = sorted({tag for text in texts for tag in tags_of(text)})

    def separates(mark: str) -> bool:
        if known:
            return any({*tags_of(tag, mark)} <= {*known} for tag in tags if tag not in known)
        return _share_tags([tags_of(tag, mark) for tag in tags])

    return next((m for m in _RARER_SEPARATORS if m in "".join(tags) and separates(m)), "")


def combined_label(names: Sequence[str]) -> str | None:
    """A class name that is really several classes combined, if there is one."""
    for mark in ("", *(mark for mark in _RARER_SEPARATORS if mark in "".join(names))):
        labels = [tags_of(name, mark) for name in names]
        alone = {tags[0] for tags in labels if len(tags) == 1}
        # A few words combined into labels of many lengths are tags, even if none appears alone.
        words, lengths = {tag for tags in labels for tag in tags}, set(map(len, labels))
        are_mixed = len(lengths) > 2 and len(labels) >= 1.5 * len(words)
        is_shared = _share_tags(labels)
        for name, tags in zip(names, labels, strict=True):
            is_marked = not mark and (name[:1] in "[{" or ("|" in name and is_shared))
            if len(tags) > 1 and (are_mixed or is_marked or alone.issuperset(tags)):
                return name
    return None


def flags_of(frame: Any) -> NDArray[Any] | None:
    """A DataFrame with one flag column per class, as booleans. None if it has other values."""
    import pandas as pd

    codes, cells = pd.factorize(cells_of(frame))
    texts = [_as_flag(as_text(cell)) for cell in cells.tolist()]
    if frame.shape[1] < 2 or not are_flags(texts):
        return None
    return np.array([text in _SET for text in texts])[codes].reshape(frame.shape)


def are_flags(cells: Collection[str]) -> bool:
    """Whether cells are yes/no flags. Next to 0 and 1, an empty cell is missing rather than no."""
    texts = set(map(_as_flag, cells))
    return bool(texts) and (texts <= _SET | _UNSET or texts <= _SET | {""} or texts == {"1", "-1"})


def _as_flag(cell: str) -> str:
    return cell.strip().lower().removesuffix(".0")


def _share_tags(labels: Sequence[list[str]]) -> bool:
    """Whether these different labels have different lengths, and some tags in common."""
    tags = [tag for each in labels for tag in each]
    return len(set(map(len, labels))) > 1 and len(set(tags)) < len(tags)


def _in_json(value: Any) -> list[str]:
    if isinstance(value, dict):
        parts = ([key] if each is True else _in_json(each) for key, each in value.items())
        return [tag for part in parts for tag in part]
    if isinstance(value, list):
        return [tag for each in value for tag in _in_json(each)]
    return [] if value in (None, "") or value is False else [as_text(value)]

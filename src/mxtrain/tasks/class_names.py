"""Decides when two labels are the same class, and when numbers are names rather than indices."""

import collections
import re
import unicodedata
from collections.abc import Collection, Mapping, Sequence

from mxtrain.job.errors import UserError, excerpt, some_of

_YES, _NO = ("yes", "y", "true", "t", "1"), ("no", "n", "false", "f", "0")
_SHORT_WORDS = ("no", "ok", "f", "m")


def spelling_keys(names: Collection[str]) -> dict[str, str]:
    """Map each name to a key that ignores case, spacing and stray punctuation.

    If all the names mean yes or no, the keys are "yes" and "no".
    """
    keys = {name: _plain(name) or name for name in names}
    if set(keys.values()) <= {*_YES, *_NO}:
        return {name: "yes" if key in _YES else "no" for name, key in keys.items()}
    return keys


def _plain(name: str) -> str:
    letters = (each for each in name if unicodedata.category(each) != "Cf")  # drop invisible ones
    text = unicodedata.normalize("NFKC", "".join(letters)).casefold()
    return " ".join(re.sub(r"(?<=[a-z])[-_](?=[a-z])", " ", text).split()).strip(".,;'\" ")


def merged_spellings(counts: Mapping[str, int], num_classes: int | None) -> list[str]:
    """The most common spelling of each class, sorted. `num_classes` can keep spellings apart."""
    groups, keys = collections.defaultdict(list), spelling_keys(counts)
    for name in sorted(counts, key=lambda name: (-counts[name], name)):
        groups[keys[name]].append(name)
    if num_classes == len(counts):
        return sorted(counts)
    # Short labels, such as letters and genotypes, can differ by case alone.
    short = [
        g for key, g in groups.items() if len(g) > 1 and len(key) < 3 and key not in _SHORT_WORDS
    ]
    if short and not num_classes:
        raise UserError(
            f"The labels {some_of([' and '.join(map(excerpt, group)) for group in short], 3)} "
            "could be spellings of the same class, or different classes. Set "
            f"num_classes={len(groups)} to merge them, or num_classes={len(counts)} to keep them "
            "apart."
        )
    return sorted(group[0] for group in groups.values())


def are_codes(numbers: Sequence[float], num_classes: int | None) -> bool:
    """Whether these sorted numbers are class names, as years are. -1 may mean unlabelled."""
    if num_classes:
        return len(numbers) == num_classes and list(numbers) != list(range(num_classes))
    if len(numbers) < 2 or any(number % 1 for number in numbers):
        return False
    # If they were indices, most classes would have no samples.
    return numbers[0] >= 0 and numbers[-1] + 1 > 2 * len(numbers)


def are_numeric_codes(names: Sequence[str]) -> bool:
    """Whether a model's classes came from numbers that are not their indices."""
    if not all(re.fullmatch(r"-?\d{1,10}(\.\d+)?", name, re.ASCII) for name in names):
        return False
    numbers = list(map(float, names))
    return numbers == sorted(numbers) != list(range(len(numbers)))

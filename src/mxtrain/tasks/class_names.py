"""Tells when two labels are the same class, and when numbers are names and not indices."""

import collections
import unicodedata
from collections.abc import Collection, Mapping, Sequence

from mxtrain.job.errors import UserError, excerpt, some_of

_SHORT_WORDS = ("no", "ok", "y", "n", "t", "f", "m")


def spelling_key(name: str) -> str:
    """What names have in common if they differ only in case, width, spacing or a stray mark."""
    plain = " ".join(unicodedata.normalize("NFKC", name).casefold().split())
    return plain.strip(".,;'\" ") or name


def merged_spellings(counts: Mapping[str, int], num_classes: int | None) -> list[str]:
    """The commonest spelling of each class, sorted. `num_classes` can keep all of them apart."""
    groups = collections.defaultdict(list)
    for name in sorted(counts, key=lambda name: (-counts[name], name)):
        groups[spelling_key(name)].append(name)
    if num_classes == len(counts):
        return sorted(counts)
    # Letters and genotypes differ by their case alone.
    short = [
        g for key, g in groups.items() if len(g) > 1 and len(key) < 3 and key not in _SHORT_WORDS
    ]
    if short and not num_classes:
        raise UserError(
            f"The labels {some_of([' and '.join(map(excerpt, group)) for group in short], 3)} "
            f"could be one class each, or several. Set num_classes={len(groups)} to join them, or "
            f"num_classes={len(counts)} to keep them apart."
        )
    return sorted(group[0] for group in groups.values())


def are_codes(numbers: Collection[int], num_classes: int | None) -> bool:
    """Whether whole numbers name classes, as years do. As indices, most would have no samples."""
    if num_classes:
        return len(numbers) == num_classes <= max(numbers)
    return len(numbers) > 1 and max(numbers) + 1 > 2 * len(numbers)


def are_numeric_codes(names: Sequence[str]) -> bool:
    """Whether a model's classes came from numbers that are not their indices."""
    if not all(name.removeprefix("-").isdecimal() and len(name) < 20 for name in names):
        return False
    numbers = list(map(int, names))
    return numbers == sorted(numbers) != list(range(len(numbers)))

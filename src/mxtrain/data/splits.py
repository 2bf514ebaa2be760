"""Infers from a file's name which set it belongs to, and whether it contains labels."""

import re
from collections.abc import Collection, Iterable
from typing import Literal

Role = Literal["train", "validation", "test", "remaining"]
"""The set that is wanted. `remaining` is all but the training set: validation and test together."""

# In order of preference: a test set is used for validation only if there is no validation set.
_WORDS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("validation", "val", "valid", "dev", "eval"), "validation"),
    **dict.fromkeys(("test", "testing", "t10k"), "test"),
}
_RUN_TOGETHER = re.compile(r"(?i)(?<![a-z])(train|test|val|valid)(?:set|data)(?![a-z])")
_HOLDOUT = re.compile(r"(?i)h[oe]ld[-_ ]?out")
_LABEL_WORDS = ("y", "label", "labels", "target", "targets")
_DATA_WORDS = ("x", "data", "image", "images", "imgs", "features", "inputs")


def words_of(name: str) -> list[str]:
    return re.findall(r"t10k|[^\W\d_]+|\d+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())


def parse_pair_name(name: str, *, any_name: bool = False) -> tuple[tuple[str, ...], bool] | None:
    """A name without its word for samples or labels, and whether it names labels.

    With `any_name`, a name with neither word is treated as naming samples.
    """
    folder, _, base = name.rpartition("/")
    words = words_of(base)
    rest = (folder, *(word for word in words if word not in (*_LABEL_WORDS, *_DATA_WORDS)))
    has_pair_word = any(word in (*_LABEL_WORDS, *_DATA_WORDS) for word in words)
    if not has_pair_word and not any_name:
        return None
    return rest, names_labels(base)


def names_labels(name: str) -> bool:
    return any(word in _LABEL_WORDS for word in words_of(name.rpartition("/")[2]))


def may_lack_labels(name: str) -> bool:
    """Whether a file may be unlabelled: a competition's test set, or a labelling job's input."""
    base = name.rpartition("/")[2]
    return split_of(base) == "test" or base.lower().endswith((".manifest", ".jsonl"))


def are_splits(names: Collection[str]) -> bool:
    """Whether names differ in their split alone, as train_images and test_images do."""
    rests = {
        tuple(word for word in words_of(name) if word not in _WORDS and not word.isdecimal())
        for name in names
    }
    found = set(map(split_of, names))
    return len(found) > 1 and None not in found and len(rests - {()}) <= 1


def split_of(name: str) -> str | None:
    """The split named in a path such as `data/x_train.npy`. The last matching word wins."""
    words = re.findall(r"t10k|[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())
    return next((_WORDS[word] for word in reversed(words) if word in _WORDS), None)


def held_out_split(names: Iterable[str]) -> str | None:
    """The split to validate on, if these names include one as well as a training split."""
    splits = set(map(split_of, names))
    if "train" not in splits:
        return None
    return next((split for split in ("validation", "test") if split in splits), None)


def with_implied_sets(names: Collection[str]) -> dict[str, str]:
    """Rewrite a training channel's names so that `split_of` finds the set that each implies.

    Next to test.csv or holdout.csv, data.csv is the training set. Next to stress_test.csv it is
    not.
    """
    spelt = {name: _RUN_TOGETHER.sub(r"\1 ", _HOLDOUT.sub("test", name)) for name in names}
    unnamed = [name for name in names if split_of(spelt[name]) is None]
    usual = {*_WORDS, *_LABEL_WORDS, *_DATA_WORDS, "set", "part", *words_of(" ".join(unnamed))}
    held_out = (spelt[name] for name in names if split_of(spelt[name]) in ("validation", "test"))
    if any(all(word in usual or word.isdecimal() for word in words_of(name)) for name in held_out):
        spelt |= {name: f"{name} train" for name in unnamed}
    return spelt


def choose(names: Iterable[str], among: Iterable[str], role: Role) -> list[str]:
    """The `names` that belong to `role`. `among` has the names from all hosts."""
    among = list(among)
    held_out = held_out_split(among)
    found = set(map(split_of, among)) - {None}
    if role == "test" and "test" in found and len(found) > 1:
        held_out = "test"
    if held_out is None:
        return list(names)
    wanted = {"train": ("train", None), "remaining": ("validation", "test")}.get(role, (held_out,))
    return [name for name in names if split_of(name) in wanted]

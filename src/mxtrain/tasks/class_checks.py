"""Checks that the labels are plausible as classes."""

import collections
import re
from collections.abc import Mapping

import numpy as np

from mxtrain.data import splits
from mxtrain.data.description import DataDescription
from mxtrain.data.formats.registry import FORMATS
from mxtrain.data.formats.tags import combined_label, means_unlabelled
from mxtrain.data.samples import REGRESSION_ADVICE, Samples
from mxtrain.data.tables.cells import MISSING_WORDS
from mxtrain.data.tables.column_types import as_words
from mxtrain.data.tables.numbers import parse_number, read_amount
from mxtrain.job.communicator import Communicator
from mxtrain.job.errors import UserError, excerpt, some_of
from mxtrain.settings.samples import MAX_CLASSES
from mxtrain.tasks.class_names import spelling_keys

_SAMPLES_TO_JUDGE = 10
_VALUES_OF_A_QUANTITY = 20
_TEST_FOLDERS = ("test", "val", "validation")
_QUANTITY_NAME = re.compile(
    r"(.* )?(age|price|count|amount|score|quantity|sales|days|years|total)( .*)?"
)


def check_classes(
    train: Samples,
    shards: Communicator,
    description: DataDescription,
    one_each: bool,
    num_classes: int | None,
) -> None:
    """Reject labels that do not look like classes, unless `num_classes` confirms them.

    `one_each` means that each sample has exactly one label.
    """
    counts, are_names = _label_counts(train, shards, one_each)
    training = description.sets[0]
    files = f" in {training.files}" if training.files.count == 1 else ""
    source = f"The labels ({training.label}{files})" if training.label else "The labels"
    if are_names:
        _check_names(counts, source, description, one_each, num_classes)
    if not one_each or not counts or num_classes == len(counts):
        return
    numbers = {} if are_names else {float(text): count for text, count in counts.items()}
    _check_whole(numbers, counts.total(), source)
    if num_classes:
        return
    if are_names and training.format_key != "image" and all(map(read_amount, counts)):
        numbers = {float(digits[0]): 1 for text in counts if (digits := re.findall(r"\d+", text))}
    elif len(numbers) < _VALUES_OF_A_QUANTITY and set(numbers) != {-1, 1}:
        _check_indices(numbers, source, description)
    name = as_words(" ".join(training.target_names))
    if (problem := _as_a_quantity(numbers, name)) or (
        training.format_key
        and FORMATS[training.format_key].label_is_guessed
        and (problem := _too_rare(counts))
    ):
        description.refuse(
            f"{source} {problem} If they are classes, set num_classes={len(counts)}."
        )


def _label_counts(
    train: Samples, shards: Communicator, one_each: bool
) -> tuple[collections.Counter[str], bool]:
    labels, own = train.labels, collections.Counter[str]()
    if labels.names is not None or one_each:
        values = labels.values[train.positions]
        found, counts = np.unique(values[np.isfinite(values)], return_counts=True)
        for value, count in zip(found[: MAX_CLASSES + 1].tolist(), counts.tolist(), strict=False):
            own[labels.names[int(value)] if labels.names else f"{value:.10g}"] += count
    hosts = shards.all_gather([own, bool(labels.names)])
    total = sum((collections.Counter(theirs) for theirs, _ in hosts), collections.Counter[str]())
    return total, any(are_names for _, are_names in hosts)


def _check_names(
    counts: Mapping[str, int],
    source: str,
    description: DataDescription,
    one_each: bool,
    num_classes: int | None,
) -> None:
    names = sorted(counts)
    if splits.are_splits(names):
        raise UserError(
            f"{source} are {some_of(list(map(excerpt, names)))}, which are dataset splits, not "
            "classes. Put each split's images in one folder per class, add a table of image names "
            "and labels, or set label_column. To join a table to the images, set image_column."
        )
    if num_classes:
        return
    confirm = f"set num_classes={len(set(spelling_keys(names).values()))}"
    sets = [name for name in names if splits.split_of(name)]
    is_written = description.sets[0].format_key != "image"  # folder names are deliberate
    has_test_folder = not is_written and any(name.lower() in _TEST_FOLDERS for name in names)
    if has_test_folder or {"train"} < set(map(splits.split_of, sets)):
        description.refuse(
            f"The classes {some_of(list(map(excerpt, sets)))} are named like dataset splits. If "
            "they are splits, pass the training split's folder or set label_column. If they are "
            f"classes, {confirm}."
        )
    if one_each and (combined := combined_label(names)):
        description.refuse(
            f"{source} combine several classes, as in {excerpt(combined)}. Set multi_label=true "
            f"or, if each combination is a separate class, {confirm}."
        )
    for name in (
        n for n in names if is_written and (n.lower() in MISSING_WORDS or means_unlabelled(n))
    ):
        description.refuse(
            f"The label {excerpt(name)} on {counts[name]:,} samples could be a class or a missing "
            f"label. Remove those samples or, if it is a class, {confirm}."
        )


def _check_whole(numbers: Mapping[float, int], samples: int, source: str) -> None:
    """Reject labels that look like a quantity. A few invalid indices are just bad samples."""
    odd = [value for value in numbers if value % 1 or not 0 <= value < MAX_CLASSES]
    are_few = len(numbers) < min(_VALUES_OF_A_QUANTITY, samples / 2) and not any(
        v % 1 or v < 0 for v in odd
    )
    if len(odd) > 2 and not are_few and sum(numbers[value] for value in odd) > samples / 5:
        shown = some_of([f"{value:.10g}" for value in odd[:3]])
        raise UserError(
            f"{source} are numbers such as {shown}, which are not class indices. If they are not "
            f"the labels, set label_column. If they are: {REGRESSION_ADVICE} If each is "
            f"a class, set num_classes={len(numbers)}."
        )


def _check_indices(numbers: Mapping[float, int], source: str, description: DataDescription) -> None:
    """Reject a common label that is not a valid index, instead of skipping it as a bad sample."""
    odd = [
        value for value, n in numbers.items() if (value < 0 or value % 1) and n >= _SAMPLES_TO_JUDGE
    ]
    if odd:
        description.refuse(
            f"{source} include {odd[0]:.10g}, which is not a class index. If each number is a "
            f"class, set num_classes={len(numbers)}. If it marks unlabelled samples, remove them."
        )


def _as_a_quantity(numbers: Mapping[float, int], name: str) -> str:
    """Describe why the labels in the column `name` look like a quantity, or return "".

    Real classes are few, or are numbered consecutively from 0 or 1.
    """
    whole = [value for value in numbers if value % 1 == 0 and value >= 0]
    is_named = bool(_QUANTITY_NAME.fullmatch(name))
    if len(whole) < _VALUES_OF_A_QUANTITY or not (is_named or max(whole) > 1.1 * len(whole)):
        return ""
    return (
        f"look like a measured quantity: {len(whole):,} different numbers from {min(whole):.0f} to "
        f"{max(whole):.0f}. If they are not the labels, set label_column. If they are: "
        f"{REGRESSION_ADVICE}"
    )


def _too_rare(counts: collections.Counter[str]) -> str:
    samples, single = counts.total(), sum(count == 1 for count in counts.values())
    if samples < _SAMPLES_TO_JUDGE or single <= samples / 2:
        return ""
    are_numbers = all(parse_number(text) is not None for text in counts)
    return (
        f"{'never' if single == samples else 'hardly ever'} repeat, like ids: {samples:,} "
        f"samples make {len(counts):,} classes. Set label_column to the real label. "
        f"{f'If they are the labels: {REGRESSION_ADVICE}' * are_numbers}"
    ).strip()

"""Checks that what was taken for the labels can be classes."""

import collections
from collections.abc import Mapping

import numpy as np

from mxtrain.data import splits
from mxtrain.data.description import DataDescription
from mxtrain.data.formats.registry import FORMATS
from mxtrain.data.samples import REGRESSION_ADVICE, Samples
from mxtrain.data.tables.cells import MISSING_WORDS
from mxtrain.data.tables.numbers import parse_number
from mxtrain.job.communicator import Communicator
from mxtrain.job.errors import UserError, excerpt, some_of
from mxtrain.settings.data import MAX_CLASSES

_SAMPLES_TO_JUDGE = 10
_VALUES_OF_A_QUANTITY = 20
_FEWEST_OF_A_CLASS = 5


def check_classes(
    train: Samples,
    shards: Communicator,
    description: DataDescription,
    one_each: bool,
    num_classes: int | None,
) -> None:
    """With `one_each`, a sample has one label. `num_classes` vouches for the classes."""
    counts, are_names = _label_counts(train, shards, one_each)
    training = description.sets[0]
    files = f" in {training.files}" if training.files.count == 1 else ""
    source = f"The labels ({training.label}{files})" if training.label else "The labels"
    if are_names:
        _check_names(counts, source, description)
    if not one_each or not counts:
        return
    numbers = {} if are_names else {float(text): count for text, count in counts.items()}
    _check_whole(numbers, counts.total(), source)
    if num_classes:
        return
    problem, is_certain = _too_many(counts, numbers)
    # Where no column was chosen as the label, a rare class is meant.
    is_chosen = training.format_key and FORMATS[training.format_key].label_is_guessed
    if problem and is_certain and is_chosen:
        raise UserError(f"{source} {problem} If they are classes, set num_classes.")
    if problem:
        description.warn(f"{source} {problem} If they are classes, num_classes ends this warning.")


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


def _check_names(counts: Mapping[str, int], source: str, description: DataDescription) -> None:
    names = sorted(counts)
    if splits.are_splits(names):
        raise UserError(
            f"{source} are {some_of(list(map(excerpt, names)))}, which name sets and not classes. "
            "Put the images of each set in one folder for each class, add a table of their names "
            "and labels, or set label_column; to join a table to the images, set image_column."
        )
    sets = [name for name in names if splits.split_of(name)]
    if {"train"} < set(map(splits.split_of, sets)):
        description.warn(
            f"The classes {some_of(list(map(excerpt, sets)))} are named like sets of data. If they "
            "are, give the job the training set's folder, or set label_column."
        )
    for name in (name for name in names if name.lower() in MISSING_WORDS):
        description.warn(
            f"The label {excerpt(name)} of {counts[name]:,} samples is taken for a class. If it "
            "stands for a missing label, remove those samples, or empty it and set max_bad_samples."
        )


def _check_whole(numbers: Mapping[float, int], samples: int, source: str) -> None:
    """A few labels that are no index are bad samples. Many different ones are a quantity."""
    odd = [value for value in numbers if value % 1 or not 0 <= value < MAX_CLASSES]
    if len(odd) > 2 and sum(numbers[value] for value in odd) > samples / 5:
        shown = some_of([f"{value:.10g}" for value in odd[:3]])
        raise UserError(
            f"{source} are numbers such as {shown}, which are not class indices. If they are not "
            f"the labels, set label_column. If they are: {REGRESSION_ADVICE}"
        )


def _too_many(counts: collections.Counter[str], numbers: Mapping[float, int]) -> tuple[str, bool]:
    """Say what is wrong if there are too many classes, and whether it cannot be right."""
    samples, single = counts.total(), sum(count == 1 for count in counts.values())
    if samples < _SAMPLES_TO_JUDGE:
        return "", False
    quantity = f"If they are the labels: {REGRESSION_ADVICE}"
    if single >= 0.9 * samples:
        are_numbers = all(parse_number(text) is not None for text in counts)
        return (
            f"{'never' if single == samples else 'hardly ever'} repeat, as ids do: {samples:,} "
            f"samples make {len(counts):,} classes. Set label_column to the real label. "
            f"{quantity * are_numbers}"
        ).strip(), True
    indices = [value for value in numbers if value % 1 == 0 and 0 <= value < MAX_CLASSES]
    # Classes are numbered without gaps, from 0 or 1.
    if len(indices) >= _VALUES_OF_A_QUANTITY and max(indices) > len(indices):
        is_sparse = max(indices) > 1.1 * len(indices)
        return (
            f"look like a measured quantity: {len(indices):,} different numbers from "
            f"{min(indices):.0f} to {max(indices):.0f}, which would make {max(indices) + 1:,.0f} "
            f"classes. If they are not the labels, set label_column. {quantity}"
        ), is_sparse and samples < _FEWEST_OF_A_CLASS * len(indices)
    if single > samples / 2:
        return f"make {single:,} classes of one sample each. Check label_column.", False
    return "", False

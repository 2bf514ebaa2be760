"""Encodes labels as classes, for classification and for scoring a clustering."""

import collections
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mxtrain.data.description import DataDescription
from mxtrain.data.loading.feed import Targets
from mxtrain.data.samples import ABSENT, LabelKind, Labels, Samples
from mxtrain.data.skipped import SkippedSamples
from mxtrain.job.communicator import Communicator, all_gather_large
from mxtrain.job.errors import UserError, excerpt, some_of
from mxtrain.job.logs import log
from mxtrain.settings.config import Config
from mxtrain.settings.samples import MAX_CLASSES
from mxtrain.tasks.class_checks import check_classes
from mxtrain.tasks.class_names import are_codes, are_numeric_codes, merged_spellings, spelling_keys

UNLABELLED = -1
SIGNED = ("-1", "1")
"""Labels of exactly -1 and 1, as SVMs use, are class names rather than indices."""
_MAX_MULTI_LABEL_CELLS = 1 << 32
_MAX_CODE = 10**10


@dataclass
class ClassEncoder:
    """A `TargetEncoder` whose one array, `label`, holds a class index or a row of flags."""

    multi_label: bool = False
    num_classes: int | None = None
    required: bool = True
    names: tuple[str, ...] = ()
    """The class names, which are the same on every host."""
    counts: tuple[int, ...] = ()
    """The number of training samples in each class, over all hosts."""
    samples: int = 0
    label_format: str | None = None
    """`multi-hot` or `class-id` where the channel's content type says so."""
    numbered: bool = False
    """The training labels are class indices, even if the data also gives them names."""
    keeps_indices: bool = False
    """Always treat numbers as indices, however sparse, since a user's network has fixed outputs."""
    is_old: bool = False
    """See `ReadOptions.is_old`."""

    @property
    def kind(self) -> LabelKind:
        return LabelKind(self.required, several=self.multi_label)

    def check(self, train: Samples, shards: Communicator, description: DataDescription) -> None:
        if self.required:
            one_each = not self.multi_label and train.labels.values.shape[1] == 1
            check_classes(train, shards, description, one_each, self.num_classes)

    def fit(self, train: Samples, label_format: str | None, shards: Communicator) -> None:
        """Find the classes. Numbers are indices; names are sorted as strings, as im2rec does."""
        labels, titles = _agreed_titles(train.labels, shards)
        labels = labels.by_name() if _are_signs(train, shards) else labels
        values = labels.values[train.positions]
        uses, numbers, count = {}, [], max(titles, default=-1) + 1
        if labels.names is not None:
            codes, counts = np.unique(values[values != ABSENT], return_counts=True)
            uses = {labels.names[int(code)]: int(n) for code, n in zip(codes, counts, strict=True)}
            if len(uses) > MAX_CLASSES:
                raise UserError(
                    f"{train.where(int(train.positions[0]))} and the samples after it have more "
                    f"than the limit of {MAX_CLASSES:,} different labels. Check label_column."
                )
        elif _is_hot(labels, values, label_format):
            count = int(np.bincount((values != ABSENT).sum(axis=1)).argmax())
        else:
            count = max(count, int(values[_is_index(values, MAX_CLASSES)].max(initial=-1)) + 1)
            numbers = np.unique(values[np.abs(values) < _MAX_CODE])[:MAX_CLASSES].tolist()
        hosts = all_gather_large(shards, [uses, numbers, count])
        total = sum((collections.Counter(host[0]) for host in hosts), collections.Counter[str]())
        count, wanted = max(host[2] for host in hosts), self.num_classes
        names = (
            sorted(total) if self.is_old or not self.required else merged_spellings(total, wanted)
        )
        if names and count:
            raise UserError(
                f"Some shards have numeric labels, and others have names ({some_of(names)}). Use "
                "the same kind of label in all shards."
            )
        numbers = sorted({number for host in hosts for number in host[1]})
        may_be_codes = not (
            names or titles or self.is_old or self.keeps_indices or self.multi_label
        )
        if may_be_codes and numbers and are_codes(numbers, wanted):
            names = [f"{number:.10g}" for number in numbers]
        self.numbered = not names
        if not names:
            count = wanted or count
            names = [titles.get(number, str(number)) for number in range(count)]
            names = names if len(set(names)) == count else list(map(str, range(count)))
        elif wanted and wanted != len(names):
            raise UserError(
                f"num_classes={wanted}, but the training data has {len(names)} classes: "
                f"{some_of(names)}. Correct num_classes or leave it out."
            )
        self.names, self.label_format = tuple(names), label_format

    def encode(self, samples: Samples, skipped: SkippedSamples) -> tuple[Samples, Targets]:
        if samples.labels.titles:
            samples = replace(samples, labels=self._by_title(samples.labels))
        elif samples.labels.names is None and self._names_numbers(samples.labels):
            samples = replace(samples, labels=samples.labels.by_name())
        targets, good, hot = self._read(samples)
        if self.required:
            for position in samples.positions[~good].tolist():
                skipped.add(samples.where(position), self._problem(samples.labels, position, hot))
            return samples.select(good), {"label": targets}
        # If labels are only used for scoring, keep samples whose label is unusable.
        given = (samples.labels.values[samples.positions] != ABSENT).any(axis=1)
        if len(unusable := samples.positions[given & ~good]):
            first = int(unusable[0])
            log.warning(
                "%d samples are left out of the accuracy. The first is %s: %s.",
                *(len(unusable), samples.where(first), self._problem(samples.labels, first, hot)),
            )
        targets = targets.astype(np.int8) if self.multi_label else targets
        targets[samples.positions[~(good & given.any())]] = UNLABELLED
        return samples, {"label": targets}

    def strata(self, targets: Targets) -> NDArray[Any]:
        labels = targets["label"]
        if not self.required:
            return np.zeros(len(labels))
        if self.multi_label:  # stratify each sample by its rarest class
            return (labels / np.maximum(labels.sum(axis=0), 1).astype(np.float32)).argmax(axis=1)
        return labels

    def summarize(
        self, train: Targets, shards: Communicator, description: DataDescription
    ) -> dict[str, Any]:
        labels, names = train["label"], self.names
        own = (
            labels.sum(axis=0, dtype=np.int64)
            if self.multi_label
            else np.bincount(labels[labels != UNLABELLED], minlength=len(names))
        )
        self.samples, *counts = np.sum(shards.all_gather([len(labels), *own.tolist()]), 0).tolist()
        self.counts = tuple(counts)
        in_use = [name for name, count in zip(names, counts, strict=True) if count]
        if self.required and (len(names if self.multi_label else in_use) < 2 or not in_use):
            raise UserError(
                f"Training needs samples of 2 or more classes, but the data has {self.samples} "
                f"samples of: {some_of(in_use) or 'no class'}. Check the labels and label_column. "
                "Class folders must be at the same level in the channel."
            )
        if unseen := [name for name, count in zip(names, counts, strict=True) if not count]:
            description.warn(f"These classes have no training samples: {some_of(unseen)}.")
        # Naming numbered classes does not change the data, so earlier checkpoints still resume.
        known_as = map(str, range(len(names))) if self.numbered else names
        facts = {"classes": list(known_as), "class counts": counts}
        is_named = self.numbered and names != tuple(facts["classes"])
        return facts | ({"class names": names} if is_named else {}) if self.required else {}

    @staticmethod
    def has_labels(targets: Targets) -> bool:
        return bool((targets["label"] != UNLABELLED).any())

    def balance(self) -> dict[str, int]:
        return dict(zip(self.names, self.counts, strict=True))

    def labels_of(self, targets: Targets) -> list[Any]:
        return self.decode(targets["label"])

    def decode(self, labels: NDArray[Any]) -> list[Any]:
        """Each row's class name, its list of names, or None if it is unlabelled."""
        if labels.ndim == 1:
            return [self.names[label] if label >= 0 else None for label in labels.tolist()]
        return [
            [self.names[index] for index in np.flatnonzero(row)] if row.min() >= 0 else None
            for row in labels
        ]

    def _read(self, samples: Samples) -> tuple[NDArray[Any], NDArray[Any], bool]:
        """Return the targets by position, a mask of valid samples, and whether labels are flags."""
        labels, values, count = samples.labels, samples.labels.values, len(self.names)
        if self.multi_label and len(values) * count > _MAX_MULTI_LABEL_CELLS:
            raise UserError(
                f"{len(values):,} samples of {count:,} classes are over the multi_label limit of "
                f"{_MAX_MULTI_LABEL_CELLS:,} flags. Use fewer classes, or shard the channel."
            )
        present = values != ABSENT
        hot = _is_hot(labels, values[samples.positions], self.label_format)
        if hot:
            good = (_is_index(values, 2) == present).all(axis=1) & (present.sum(axis=1) == count)
            chosen = values == 1
            indices = np.broadcast_to(np.arange(values.shape[1]), values.shape)
        else:
            indices = values if labels.names is None else self._indices(labels.names, values)
            chosen = _is_index(indices, count)
            good = (chosen == present).all(axis=1)
        if not self.multi_label:
            good &= chosen.sum(axis=1) == 1

        rows, columns = np.nonzero(chosen & (indices < count))
        found = indices[rows, columns].astype(np.int64)
        targets: NDArray[Any]
        if self.multi_label:
            targets = np.zeros((len(values), count), np.uint8)
            targets[rows, found] = 1
        else:
            targets = np.zeros(len(values), np.int64)
            targets[rows] = found
        return targets, good[samples.positions], hot

    def _by_title(self, labels: Labels) -> Labels:
        """Match classes by name first, since another labelling job may number them differently."""
        names, known = self.names, set(self.names)

        def name_of(number: float) -> str:
            text = f"{number:.10g}"
            title = labels.titles.get(int(number)) if text.isdecimal() else None
            is_index = text.isdecimal() and number < len(names)
            if title not in known and is_index and (self.numbered or not title or text in known):
                return names[int(number)]
            return title or text

        return labels.by_name(name_of)

    def _names_numbers(self, labels: Labels) -> bool:
        """Whether numeric labels are class names. If they include 0, then 0 must be a name too."""
        if not are_numeric_codes(self.names):
            return False
        return "0" in self.names or self.names == SIGNED or not (labels.values == 0).any()

    def _indices(self, names: tuple[str, ...], codes: NDArray[Any]) -> NDArray[Any]:
        index_of = {str(index): index for index in range(len(self.names) * self.numbered)}
        index_of |= {name: index for index, name in enumerate(self.names)}
        keys = spelling_keys({*self.names, *names})
        alike = {keys[name]: index for index, name in enumerate(self.names)}
        if self.is_old or len(alike) < len(self.names):  # then spelling distinguishes the classes
            alike = {}
        found = (index_of.get(name, alike.get(keys[name], -1)) for name in names)
        table = np.array([*found, -1])
        return table[np.where(codes == ABSENT, -1, codes).astype(np.int64)]

    def _problem(self, labels: Labels, position: int, hot: bool) -> str:
        row = labels.values[position]
        row, count = row[row != ABSENT], len(self.names)
        shown = some_of([f"{value:.10g}" for value in row])
        if hot and (len(row) != count or not _is_index(row, 2).all()):
            return f"its labels ({shown}) should be {count} flags of 0 or 1, one for each class"
        if labels.names is not None:
            for name in (labels.names[int(code)] for code in row):
                if self._indices((name,), np.zeros(1))[0] < 0:
                    known = some_of(list(self.names))
                    return f"its class {excerpt(name)} is not in the training data ({known})"
        elif not hot and not _is_index(row, count).all():
            wrong = row[~_is_index(row, count)][0]
            if count < 2:
                return f"its label {wrong:.10g} is not a whole number from 0 to {MAX_CLASSES - 1}"
            return (
                f"its label {wrong:.10g} is not a whole number from 0 to {count - 1} "
                f"(the job has {count} classes; see num_classes)"
            )
        given = int((row == 1).sum()) if hot else len(row)
        return f"it has {given or 'no'} labels, which needs multi_label=true"


def classes_to_learn(config: Config) -> ClassEncoder:
    return ClassEncoder(
        config.task.multi_label, config.data.num_classes, is_old=config.facts.is_old
    )


def classes_to_score_by(config: Config) -> ClassEncoder:
    return ClassEncoder(
        num_classes=config.data.num_classes, required=False, is_old=config.facts.is_old
    )


def _agreed_titles(labels: Labels, shards: Communicator) -> tuple[Labels, dict[int, str]]:
    """The names of the class numbers. If shards number them differently, label by name instead."""
    hosts = shards.all_gather([list(labels.titles.items()), bool(labels.names)])
    pairs = {(number, title) for titles, _ in hosts for number, title in titles}
    is_one_to_one = len(dict(pairs)) == len({title for _, title in pairs}) == len(pairs)
    if is_one_to_one and not any(has_names for _, has_names in hosts):
        return labels, dict(pairs)
    return labels.by_name() if labels.titles else labels, {}


def _are_signs(train: Samples, shards: Communicator) -> bool:
    labels = train.labels
    values = labels.values[train.positions]
    are_plain = labels.names is None and not labels.titles and values.shape[1] == 1
    found = np.unique(values[values != ABSENT])[:3].tolist() if are_plain else [0]
    return {value for theirs in shards.all_gather(found) for value in theirs} == {-1, 1}


def _is_index(values: NDArray[Any], count: int) -> NDArray[Any]:
    return (values >= 0) & (values < count) & (values == np.floor(values))


def _is_hot(labels: Labels, values: NDArray[Any], label_format: str | None) -> bool:
    """Whether most rows are flags, one per class, rather than class numbers."""
    if labels.names is not None or labels.titles or values.shape[1] < 2 or not len(values):
        return False
    if label_format:
        return label_format == "multi-hot"
    flags, present = _is_index(values, 2), values != ABSENT
    return bool(((flags == present).all(axis=1) & (flags.sum(axis=1) > 1)).mean() > 0.5)

"""Encodes labels as regression targets: a row of numbers for each sample."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mxtrain.data.description import DataDescription
from mxtrain.data.loading.feed import Targets
from mxtrain.data.samples import ABSENT, LabelKind, Labels, Samples
from mxtrain.data.skipped import SkippedSamples
from mxtrain.data.tables.numbers import parse_number
from mxtrain.job.communicator import Communicator
from mxtrain.job.errors import UserError, excerpt, some_of
from mxtrain.job.logs import log
from mxtrain.model.input import Normalization
from mxtrain.settings.config import Config
from mxtrain.tasks.regress.metrics import moments

MAX_TARGETS = 10_000
_LARGEST = 1e30  # leaves room in float32 for a prediction that is far off
_COARSEST_STEP = 0.1
"""The largest allowed float32 spacing of the output, in standard deviations of the target."""
_STRATA, _ROWS_OF_A_STRATUM = 10, 50


@dataclass
class QuantityEncoder:
    """A `TargetEncoder` whose one array, `label`, holds float64 rows. NaN marks no label."""

    required: bool = True
    width: int = 0
    """The number of targets per sample. `fit` finds it, unless it comes from a model."""
    moments: Normalization | None = None
    """Each target's mean and standard deviation over all hosts. Set by `summarize`."""

    @property
    def kind(self) -> LabelKind:
        return LabelKind(self.required, continuous=True)

    def check(self, train: Samples, shards: Communicator, description: DataDescription) -> None:
        words = [name for name in train.labels.names or () if parse_number(name) is None]
        values = _numbers(train.labels)[train.positions]
        own = [words[:3], int(np.isnan(values).sum()), int((values != ABSENT).sum())]
        shown, texts, labels = zip(*shards.all_gather(own), strict=True)
        if any(shown) and 2 * sum(texts) >= sum(labels):
            label = description.sets[0].label
            raise UserError(
                f"The labels{f' ({label})' * bool(label)} are text such as "
                f"{some_of(list(map(excerpt, max(shown, key=len))))}, and algorithm=regress needs "
                "numbers. Set label_column to a column of numbers or, for classes, set "
                "algorithm=classify."
            )

    def fit(self, train: Samples, label_format: str | None, shards: Communicator) -> None:
        """Set the number of targets to the most common count among the samples."""
        if self.width:
            return
        counts = np.bincount((train.labels.values[train.positions] != ABSENT).sum(axis=1))
        hosts = shards.all_gather(counts[: MAX_TARGETS + 2].tolist() if len(counts) else [])
        totals = np.zeros(MAX_TARGETS + 2)
        for theirs in hosts:
            totals[: len(theirs)] += theirs
        self.width = int(totals[1:].argmax()) + 1
        if self.width > MAX_TARGETS or max(shards.all_gather(len(counts))) > MAX_TARGETS + 1:
            raise UserError(
                f"A sample has more than the limit of {MAX_TARGETS:,} targets. Use fewer."
            )

    def encode(self, samples: Samples, skipped: SkippedSamples) -> tuple[Samples, Targets]:
        values = _numbers(samples.labels)
        targets = np.full((len(values), self.width), np.nan)
        targets[:, : values.shape[1]] = values[:, : self.width]
        given = (values != ABSENT).sum(axis=1)
        usable = (given == self.width) & (np.abs(targets) <= _LARGEST).all(axis=1)
        targets[~usable] = np.nan
        good = usable[samples.positions]
        if self.required:
            for position in samples.positions[~good].tolist():
                skipped.add(samples.where(position), self._problem(samples.labels, position))
            return samples.select(good), {"label": targets}
        if len(unusable := samples.positions[~good & (given[samples.positions] > 0)]):
            first = int(unusable[0])
            log.warning(
                "%d samples are left out of the metrics. The first is %s: %s.",
                *(len(unusable), samples.where(first), self._problem(samples.labels, first)),
            )
        return samples, {"label": targets}

    def labels_of(self, targets: Targets) -> list[Any]:
        rows = targets["label"].tolist()
        return [None if np.isnan(row[0]) else row[0] if len(row) == 1 else row for row in rows]

    def balance(self) -> dict[str, int]:
        return {}

    def strata(self, targets: Targets) -> NDArray[Any]:
        """Quantiles of the first target, so that a small validation set spans its range."""
        first = targets["label"][:, 0]
        count = min(max(len(first) // _ROWS_OF_A_STRATUM, 1), _STRATA)
        return first.argsort(kind="stable").argsort() * count // max(len(first), 1)

    def summarize(
        self, train: Targets, shards: Communicator, description: DataDescription
    ) -> dict[str, Any]:
        _, mean, variance = moments(train["label"], shards)
        std = np.sqrt(variance)
        if not std.any():
            raise UserError(
                f"Every training sample has the label {some_of([f'{v:.10g}' for v in mean])}, so "
                "there is nothing to learn. Check the labels and label_column."
            )
        if not std.all():
            constant = some_of(list(map(str, np.flatnonzero(std == 0))))
            description.warn(f"The targets at these zero-based indices are constant: {constant}.")
        # Rounding to float32 makes them independent of how the rows are sharded.
        self.moments = Normalization(*map(tuple, np.array([mean, std], np.float32).tolist()))
        if (
            np.spacing(np.abs(mean).astype(np.float32))
            > _COARSEST_STEP * np.where(std, std, np.inf)
        ).any():
            description.refuse(
                "The labels vary too little relative to their magnitude for the model's float32 "
                "output, which has 7 digits. Subtract a constant from them, such as a start date "
                "from timestamps."
            )
        pairs = zip(mean.tolist(), std.tolist(), strict=True)
        description.sets[0].label_values = some_of([f"{m:.6g} ± {s:.4g}" for m, s in pairs], 6)
        return {
            "target mean in deviations": (mean / np.where(std, std, 1)).round(3).tolist(),
            "target deviation": [float(f"{value:.4g}") for value in std],
        }

    def _problem(self, labels: Labels, position: int) -> str:
        present = labels.values[position] != ABSENT
        if present.sum() != self.width:
            return f"it has {present.sum()} labels instead of {self.width}"
        row = labels.values[position][present]
        if labels.names is not None:
            texts = (labels.names[int(code)] for code in row)
            wrong = [text for text in texts if parse_number(text) is None]
            return f"its label {excerpt(wrong[0])} is not a number" if wrong else "it is too large"
        wrong = row[~(np.abs(row) <= _LARGEST)][0]
        return f"its label {wrong:.10g} is not a number between -{_LARGEST:g} and {_LARGEST:g}"


def quantities_to_learn(config: Config) -> QuantityEncoder:
    return QuantityEncoder()


def numbered_names(width: int, stem: str = "target") -> tuple[str, ...]:
    return tuple(f"{stem}_{n}" for n in range(width)) if width > 1 else (stem,)


def _numbers(labels: Labels) -> NDArray[Any]:
    """The labels as numbers. Numeric names, such as folders named by age, count; others are NaN."""
    if labels.names is None:
        return labels.values.astype(np.float64, copy=False)
    numbers = (parse_number(name) for name in labels.names)
    table = np.array([*(np.nan if each is None else each for each in numbers), ABSENT])
    return table[np.where(labels.values == ABSENT, -1, labels.values).astype(np.int64)]

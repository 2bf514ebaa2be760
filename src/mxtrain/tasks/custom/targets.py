"""Passes labels through unchanged: any numeric arrays for each sample, or none."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mxtrain.data.checks import not_finite
from mxtrain.data.description import DataDescription
from mxtrain.data.loading.feed import Targets
from mxtrain.data.samples import LabelKind, Labels, Samples
from mxtrain.data.skipped import SkippedSamples
from mxtrain.job.communicator import Communicator
from mxtrain.job.errors import UserError, excerpt, some_of
from mxtrain.model.input import numbered
from mxtrain.settings.config import Config


@dataclass
class RawEncoder:
    """A `TargetEncoder` whose arrays are `label`, `label_1` and so on."""

    required: bool
    shape: tuple[int, ...] = (0,)
    """The shape of one sample's first label."""
    is_sharded: bool = False

    @property
    def kind(self) -> LabelKind:
        return LabelKind(self.required, continuous=True)

    def check(self, train: Samples, shards: Communicator, description: DataDescription) -> None:
        names = max(shards.all_gather(list(train.labels.names or ())[:3]), key=len)
        if names and self.required:
            raise UserError(
                f"The labels are text such as {some_of(list(map(excerpt, names)))}, but the loss "
                "is not recognized as a classification loss. If it is one, set algorithm=classify."
            )

    def fit(self, train: Samples, label_format: str | None, shards: Communicator) -> None:
        first = (*train.labels.arrays, train.labels.values)[0]
        shapes = shards.all_gather([len(train) > 0, math.prod(first.shape[1:]), first.shape[1:]])
        self.shape, self.is_sharded = tuple(max(shapes)[-1]), len(shapes) > 1

    def encode(self, samples: Samples, skipped: SkippedSamples) -> tuple[Samples, Targets]:
        arrays, problem = samples.labels.arrays, "its labels contain NaN or infinity"
        if arrays:  # shards may have different dtypes
            arrays = tuple(each.astype(np.float32) if self.is_sharded else each for each in arrays)
            good = np.ones(len(arrays[0]), bool)
            good[[position for array in arrays for position in not_finite(array)]] = False
        else:
            rows, good = self._rows(samples.labels)
            arrays, problem = (rows,), f"its label is not {math.prod(self.shape)} finite numbers"
        targets = dict(zip(numbered("label", len(arrays)), arrays, strict=True))
        if not self.required:
            return samples, targets
        for position in samples.positions[~good[samples.positions]].tolist():
            skipped.add(samples.where(position), problem)
        return samples.select(good[samples.positions]), targets

    def _rows(self, labels: Labels) -> tuple[NDArray[Any], NDArray[Any]]:
        """Return the labels as float32 in the training labels' shape, and a mask of valid rows."""
        width = math.prod(self.shape)
        values = labels.values[:, :width]
        rows = np.full((len(values), width), np.nan, np.float32)
        with np.errstate(over="ignore"):
            rows[:, : values.shape[1]] = values
        good = np.isfinite(rows).all(axis=1) & (labels.names is None)
        good &= ~np.isfinite(labels.values[:, width:]).any(axis=1)
        return rows.reshape(len(rows), *self.shape), good

    def labels_of(self, targets: Targets) -> list[Any]:
        return [row.tolist() if np.isfinite(row).all() else None for row in targets["label"]]

    def balance(self) -> dict[str, int]:
        return {}

    def strata(self, targets: Targets) -> NDArray[Any]:
        return np.zeros(len(targets["label"]))

    def summarize(
        self, train: Targets, shards: Communicator, description: DataDescription
    ) -> dict[str, Any]:
        return {}


def labels_to_show(config: Config) -> RawEncoder:
    return RawEncoder(required=False)

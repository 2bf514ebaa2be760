"""Labels as they are: a row of numbers for each sample, or none."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mxtrain.data.description import DataDescription
from mxtrain.data.loading.feed import Targets
from mxtrain.data.samples import LabelKind, Samples
from mxtrain.data.skipped import SkippedSamples
from mxtrain.job.communicator import Communicator
from mxtrain.job.errors import UserError, excerpt, some_of
from mxtrain.settings.config import Config


@dataclass
class RawEncoder:
    """A `TargetEncoder` whose one array, `label`, holds float32 rows."""

    required: bool
    width: int = 0

    @property
    def kind(self) -> LabelKind:
        return LabelKind(self.required, continuous=True)

    def check(self, train: Samples, shards: Communicator, description: DataDescription) -> None:
        names = max(shards.all_gather(list(train.labels.names or ())[:3]), key=len)
        if names and self.required:
            raise UserError(
                f"The labels are text such as {some_of(list(map(excerpt, names)))}, and the loss "
                "does not show that it is for classes. If it is, set algorithm=classify."
            )

    def fit(self, train: Samples, label_format: str | None, shards: Communicator) -> None:
        self.width = max(shards.all_gather(train.labels.values.shape[1]))

    def encode(self, samples: Samples, skipped: SkippedSamples) -> tuple[Samples, Targets]:
        values = samples.labels.values[:, : self.width]
        labels = np.full((len(values), self.width), np.nan, np.float32)
        with np.errstate(over="ignore"):
            labels[:, : values.shape[1]] = values
        if not self.required:
            return samples, {"label": labels}
        good = np.isfinite(labels).all(axis=1) & (samples.labels.names is None)
        good &= ~np.isfinite(samples.labels.values[:, self.width :]).any(axis=1)
        for position in samples.positions[~good[samples.positions]].tolist():
            skipped.add(samples.where(position), f"its label is not {self.width} finite numbers")
        return samples.select(good[samples.positions]), {"label": labels}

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

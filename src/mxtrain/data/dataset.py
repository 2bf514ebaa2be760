"""A job's data as a task sees it, and what a task supplies to have its labels encoded."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Protocol

from numpy.typing import NDArray

from mxtrain.data.description import DataDescription
from mxtrain.data.loading.feed import EvalSet, Feed, Targets
from mxtrain.data.samples import LabelKind, Samples
from mxtrain.data.skipped import SkippedSamples
from mxtrain.data.tables.schema import TableSchema
from mxtrain.job.communicator import Communicator
from mxtrain.model.input import ModelInput, Normalization


class TargetEncoder(Protocol):
    """Turns labels as they were written into named arrays. All hosts make the same calls."""

    @property
    def kind(self) -> LabelKind: ...

    def check(self, train: Samples, shards: Communicator, description: DataDescription) -> None:
        """Refuse labels that cannot be what the task learns, and warn of those that may not be."""

    def fit(self, train: Samples, label_format: str | None, shards: Communicator) -> None:
        """Learn the encoding from the training samples of all shards."""

    def encode(self, samples: Samples, skipped: SkippedSamples) -> tuple[Samples, Targets]:
        """The samples that can be used, and the targets by position."""

    def labels_of(self, targets: Targets) -> list[Any]:
        """Each row's label as a JSON value, or None if it has none."""

    def balance(self) -> dict[str, int]:
        """The training samples of each class, once `summarize` has counted them."""

    def strata(self, targets: Targets) -> NDArray[Any]:
        """A number for each row. A validation split takes the same share of each number."""

    def summarize(
        self, train: Targets, shards: Communicator, description: DataDescription
    ) -> dict[str, Any]:
        """Check the training targets, and give facts about them for `Dataset.fingerprint`."""


@dataclass(frozen=True)
class HeldOut:
    """How a validation or test set relates to the training samples."""

    method: str
    """Where its samples come from, in words that follow their count."""
    blocks: NDArray[Any]
    """For each of this host's samples: its block, or -1 for a copy of a training sample."""
    is_later: bool = False
    """Its rows are dated after those that were trained on, and each block is a period."""
    may_hold_copies: bool = False


@dataclass(frozen=True)
class Dataset:
    """A job's samples as one host sees them. All hosts agree on every figure."""

    inputs: Mapping[str, ModelInput]
    """By their names in the network."""
    normalization: Normalization
    """The scale of the first input in the training data; the same for any number of hosts."""
    global_batch: int
    local_batch: int
    """The rows of each of this rank's batches."""
    steps_per_epoch: int
    fingerprint: Mapping[str, Any]
    """JSON facts under readable keys that tell this training set from another, for resuming."""
    schema: TableSchema | None
    """None unless the data is a table of features."""
    feed: Feed
    """The shuffled and augmented training batches, each a pure function of seed and step."""
    train: EvalSet
    validation: EvalSet
    """Its size is 0 when the job has no validation data."""
    test: EvalSet | None
    """The set on which the exported model is scored once."""
    target_names: tuple[str, ...]
    """The columns or attributes that hold the labels, if the data names them."""
    description: DataDescription
    save_skipped: Callable[[], None]
    """Lists the skipped samples among the results, once the job is known to go ahead."""
    held_out: Mapping[str, Callable[[], HeldOut]]
    """For "validation" and "test", if the job has them. All hosts call these together."""
    folds: Callable[[], Iterator["Dataset"]]
    """For cross-validation: data sets that train on a part of `train`, and test on another."""

    @property
    def input(self) -> ModelInput:
        """The first input, which is the one that is augmented and scaled."""
        return next(iter(self.inputs.values()))

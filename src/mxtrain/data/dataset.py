"""A job's data as a task sees it, and the interface through which a task encodes its labels."""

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
    """Turns raw labels into named arrays. All hosts make the same calls."""

    @property
    def kind(self) -> LabelKind: ...

    def check(self, train: Samples, shards: Communicator, description: DataDescription) -> None:
        """Reject labels that the task cannot learn, and warn about doubtful ones."""

    def fit(self, train: Samples, label_format: str | None, shards: Communicator) -> None:
        """Learn the encoding from the training samples of all shards."""

    def encode(self, samples: Samples, skipped: SkippedSamples) -> tuple[Samples, Targets]:
        """The samples that can be used, and the targets by position."""

    def labels_of(self, targets: Targets) -> list[Any]:
        """Each row's label as a JSON value, or None if it has none."""

    def balance(self) -> dict[str, int]:
        """The number of training samples per class, once `summarize` has counted them."""

    def strata(self, targets: Targets) -> NDArray[Any]:
        """Each row's stratum. A validation split takes the same share of every stratum."""

    def summarize(
        self, train: Targets, shards: Communicator, description: DataDescription
    ) -> dict[str, Any]:
        """Check the training targets, and return facts about them for `Dataset.fingerprint`."""


@dataclass(frozen=True)
class HeldOut:
    """How a validation or test set relates to the training samples."""

    method: str
    """Where the samples come from, as a phrase that follows their count."""
    blocks: NDArray[Any]
    """The block of each of this host's samples, or -1 for a duplicate of a training sample."""
    is_later: bool = False
    """Whether the rows are dated after the training rows. Each block is then a time period."""
    may_hold_copies: bool = False


@dataclass(frozen=True)
class Dataset:
    """A job's samples as one host sees them. All hosts agree on the counts and statistics."""

    inputs: Mapping[str, ModelInput]
    """The inputs, by their names in the network."""
    normalization: Normalization
    """The scale of the first input in the training data; the same for any number of hosts."""
    global_batch: int
    local_batch: int
    """The number of rows in each of this rank's batches."""
    steps_per_epoch: int
    fingerprint: Mapping[str, Any]
    """JSON values, under readable keys, that identify this training set when resuming."""
    schema: TableSchema | None
    """None unless the data is a table of features."""
    feed: Feed
    """The shuffled and augmented training batches, each a pure function of seed and step."""
    train: EvalSet
    validation: EvalSet
    """Empty when the job has no validation data."""
    test: EvalSet | None
    """The set on which the exported model is scored once."""
    target_names: tuple[str, ...]
    """The columns or attributes that contain the labels, if the data names them."""
    description: DataDescription
    save_skipped: Callable[[], None]
    """Writes the list of skipped samples to the output, once the job is certain to run."""
    held_out: Mapping[str, Callable[[], HeldOut]]
    """Describes "validation" and "test", if the job has them. All hosts call these together."""
    folds: Callable[[], Iterator["Dataset"]]
    """The cross-validation folds. Each trains on part of `train` and tests on another part."""

    @property
    def input(self) -> ModelInput:
        """The first input, which is the one that is augmented and scaled."""
        return next(iter(self.inputs.values()))

"""The `Task` interface: everything that differs between algorithms."""

from __future__ import annotations

import pkgutil
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, Protocol

from mxtrain.job.metrics import Metric
from mxtrain.settings.config import Config, Facts
from mxtrain.settings.declare import Group
from mxtrain.settings.resolve import Rule

if TYPE_CHECKING:  # the supervisor reads a task's settings, and loads neither numpy nor MXNet
    from numpy.typing import NDArray

    from mxtrain.data.dataset import Dataset, TargetEncoder
    from mxtrain.engines.protocol import Arrays, Engine
    from mxtrain.model.card import ModelCard
    from mxtrain.training.context import JobContext
    from mxtrain.training.plan import TrainingPlan


@dataclass(frozen=True)
class Task:
    name: str
    """The value of `algorithm`."""
    title: str
    settings: type[Group]
    rules: Sequence[Rule]
    """The rules that set the task's defaults, for any group, in order of precedence."""
    metrics: Sequence[Metric]
    target_encoder: Callable[[Config], TargetEncoder]
    """The same encoder as the planner's, so that `inspect` needs neither the planner nor MXNet."""
    planner: Callable[[Config, JobContext], Planner]
    decoder: Callable[[ModelCard], Decoder] | None
    """None if the model's outputs are plain numbers."""
    refuses: Sequence[str] = ()
    """Shared hyperparameters that this task rejects."""
    remedy: str = ""
    """The advice shown when one of those is set."""
    headline: Sequence[str] = ()
    """The metrics that sum up a job in one line."""
    files: Mapping[str, str] = field(default_factory=dict)
    """Files that the task may write to output/data. The job's summary lists those with a title."""
    demo_settings: Mapping[str, str] = field(default_factory=dict)
    """The hyperparameters with which `mxtrain local --demo` learns its digits."""
    learns: Literal["classes", "quantities", "outputs"] | None = None
    """If set, the task accepts a user's loss, and is the default for labels of this kind."""
    output_kinds: Sequence[str] = ()
    """The task decodes a model without a model.json if its `output_kind` is one of these."""
    name_outputs: Callable[[int, Sequence[str]], Mapping[str, Any]] | None = None
    """Builds such a model's card fields from its output width and the data's label names."""


def lazily(name: str) -> Callable[..., Any]:
    """The class or function `module:name`, which is imported only when it is first called."""
    return lambda *arguments: pkgutil.resolve_name(name)(*arguments)


class Planner(Protocol):
    """Prepares one job, both before and after its data is read."""

    @property
    def target_encoder(self) -> TargetEncoder: ...

    def add_facts(self, facts: Facts) -> Facts:
        """Add the facts that the starting weights imply."""

    def find_weights(self, config: Config) -> None:
        """Get the published weights that the job starts from, if there are any."""

    def plan(self, config: Config, data: Dataset, engine: Engine) -> TrainingPlan:
        """Build the graphs, loss included, and the stages that train them."""


class Decoder(Protocol):
    """Interprets the first output of a trained model."""

    @property
    def field(self) -> str:
        """The name of the prediction's field or column."""

    @property
    def names(self) -> Sequence[Any]:
        """The name of each column of the output."""

    @property
    def gives_probabilities(self) -> bool: ...

    def decode(self, outputs: NDArray[Any]) -> tuple[list[Any], NDArray[Any] | None]:
        """Each row's prediction as a JSON value and, with probabilities, the confidence in it."""

    def evaluator(self, *, detailed: bool) -> Evaluator:
        """Create an evaluator. Only a `detailed` one supports `details`, and may keep outputs."""


class Evaluator(Protocol):
    """Compares a model's outputs with the labels of one data set."""

    @property
    def target_encoder(self) -> TargetEncoder: ...

    def has_labels(self, targets: Arrays) -> bool: ...

    def add(self, targets: Arrays, outputs: NDArray[Any]) -> list[Any]:
        """Add a batch. Return each row's label as a JSON value, or None if it has none."""

    def metrics(self) -> dict[str, Any]:
        """The main metrics, and `samples`, the number of labelled samples."""

    def details(self) -> dict[str, Any]:
        """Additional metrics, such as those for each class."""

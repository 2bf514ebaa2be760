"""What a task is: all that differs from one algorithm to another."""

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
    """Its defaults for any group, in order of precedence."""
    metrics: Sequence[Metric]
    target_encoder: Callable[[Config], TargetEncoder]
    """The planner's encoder, for `inspect`, which does without the planner and MXNet."""
    planner: Callable[[Config, JobContext], Planner]
    decoder: Callable[[ModelCard], Decoder] | None
    """None: its outputs are plain numbers."""
    refuses: Sequence[str] = ()
    """Shared hyperparameters that are a mistake with this task."""
    remedy: str = ""
    """What to set in their place."""
    headline: Sequence[str] = ()
    """The metrics that sum up a job in one line."""
    files: Mapping[str, str] = field(default_factory=dict)
    """Those that it may write to output/data, with a title for each that a summary points to."""
    demo_settings: Mapping[str, str] = field(default_factory=dict)
    """The hyperparameters with which `mxtrain local --demo` learns its digits."""
    learns: Literal["classes", "quantities", "outputs"] | None = None
    """It takes a user's network and loss, and is chosen for a loss that shows such labels."""
    output_kinds: Sequence[str] = ()
    """It decodes the models without a model.json whose `output_kind` is one of these."""
    name_outputs: Callable[[int, Sequence[str]], Mapping[str, Any]] | None = None
    """For such a model, the card's fields from the output's width and the data's label names."""


def lazily(name: str) -> Callable[..., Any]:
    """The class or function `module:name`, which is imported only when it is first called."""
    return lambda *arguments: pkgutil.resolve_name(name)(*arguments)


class Planner(Protocol):
    """Prepares one job: before the data is read, and after."""

    @property
    def target_encoder(self) -> TargetEncoder: ...

    def add_facts(self, facts: Facts) -> Facts:
        """Add what the starting weights imply."""

    def find_weights(self, config: Config) -> None:
        """Get the published weights that the job starts from, if there are any."""

    def plan(self, config: Config, data: Dataset, engine: Engine) -> TrainingPlan:
        """Build the graphs, loss included, and the stages that train them."""


class Decoder(Protocol):
    """Gives meaning to the first output of a trained model."""

    @property
    def field(self) -> str:
        """What a prediction is called."""

    @property
    def names(self) -> Sequence[Any]:
        """What each column of the output stands for."""

    @property
    def gives_probabilities(self) -> bool: ...

    def decode(self, outputs: NDArray[Any]) -> tuple[list[Any], NDArray[Any] | None]:
        """Each row's prediction as a JSON value and, with probabilities, the confidence in it."""

    def evaluator(self, *, detailed: bool) -> Evaluator:
        """Only a `detailed` one is asked for its `details`, for which it may keep the outputs."""


class Evaluator(Protocol):
    """Compares a model's outputs with the labels of one data set."""

    @property
    def target_encoder(self) -> TargetEncoder: ...

    def has_labels(self, targets: Arrays) -> bool: ...

    def add(self, targets: Arrays, outputs: NDArray[Any]) -> list[Any]:
        """Take a batch. Returns each row's label as a JSON value, or None if it has none."""

    def metrics(self) -> dict[str, Any]:
        """The main figures and `samples`, the count of those with labels."""

    def details(self) -> dict[str, Any]:
        """Further figures, such as each class's."""

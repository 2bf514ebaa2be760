"""What a task hands to the loop."""

from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol

from numpy.typing import NDArray

from mxtrain.data.loading.feed import Batch, EvalSet, Targets
from mxtrain.engines.protocol import Arrays, Graph, Trainer, UpdateRule
from mxtrain.job.communicator import Communicator
from mxtrain.job.metrics import Metric, Metrics, MetricSums
from mxtrain.model.card import ModelCard
from mxtrain.training.state import State

Outputs = list[NDArray[Any]]


@dataclass(frozen=True)
class StepInput:
    """One host's batch, ready for an engine."""

    inputs: Arrays
    measure: Callable[[Outputs], MetricSums]
    """Scores the graph's outputs for this batch."""


class Scorer(Protocol):
    """Computes metrics that are not a mean over samples."""

    def add(self, targets: Targets, output: NDArray[Any], /, *others: NDArray[Any]) -> None:
        """Take the samples of one batch, which may be none, and the model's outputs for them."""

    def metrics(self, comm: Communicator) -> Metrics:
        """Compute the metrics. All hosts call this together, and the leader's result is used."""


@dataclass(frozen=True)
class Validation:
    graph: Graph
    samples: EvalSet
    measure: Callable[[Batch, Outputs], MetricSums]
    scorers: Callable[[bool], Sequence[Scorer]] = lambda is_final: ()
    """Makes new scorers for each pass. The final pass, on the exported model, may cost more."""
    scoring_graph: Graph | None = None
    """The graph to run if `measure` needs more outputs than `graph` has."""
    inputs: Callable[[Batch], Arrays] | None = None
    """Makes the inputs of `scoring_graph`."""
    outputs: int = 1
    """How many of the graph's outputs, from the first, are the model's."""


@dataclass(frozen=True)
class MainMetric:
    """The metric that sums up a model on held-out samples, and gets an interval."""

    name: str
    kind: Literal["share", "root", "mean"]
    """A mean from 0 to 1; the mean of the roots of several means; or any mean."""
    of_rows: Callable[[Batch, Outputs], NDArray[Any]]
    """The values that are averaged: one for each row of a batch or, for `root`, several."""


@dataclass(frozen=True)
class Stage:
    """A run of steps with one graph and one optimizer. Its hooks may raise `Interrupted`."""

    graph: Graph
    rule: UpdateRule
    steps: int
    steps_per_epoch: int
    lr: Callable[[int], float]
    batches: Callable[[int, int], Generator[StepInput, None, None]]
    """Yields the batches of the steps from the first argument up to the second."""
    validation: Validation | None = None
    name: str = ""
    """The stage's name, if the job has several."""
    on_start: Callable[[Any], None] = lambda state: None
    """Runs before the first step of a start or a resume."""
    on_epoch_end: Callable[[Any], Metrics] = lambda state: {}
    """Returns more training metrics."""
    has_converged: Callable[[Metrics], bool] = lambda entry: False
    """Judges an epoch's entry in the history. Only the last stage may end this way."""
    is_preliminary: bool = False
    """Whether only the stage's end counts for the best epoch, early stopping and checkpoints."""
    skip_reason: Callable[[Metrics], str | None] = lambda entry: None
    """Why the job should end before this stage, judged by the last entry in the history."""
    trainer: Callable[[Graph, UpdateRule, Arrays, Arrays], Trainer] | None = None
    """Makes a trainer in place of the engine's."""


@dataclass(frozen=True)
class TrainingPlan:
    title: str
    stages: Sequence[Stage]
    initial_weights: Callable[[], Arrays]
    identity: dict[str, Any]
    """The facts that a checkpoint must match, in addition to the data and shared settings."""
    exported_symbol: str
    card: ModelCard
    report_sections: Callable[[Arrays], list[str]]
    """HTML about the exported weights. All hosts call it together; the leader's result counts."""
    selection_metric: Metric | None = None
    """The validation metric by which the best epoch is kept, and training stops early."""
    main_metric: MainMetric | None = None
    test: Validation | None = None
    """The test set, on which only the exported model is scored."""
    fixed_weights: Arrays = field(default_factory=dict)
    """The exported weights that no stage uses. Checkpoints leave them out."""
    state_type: type[State] = State
    finalize: Callable[[Any], Metrics] | None = None
    """Finishes the state and returns the final metrics, in place of an epoch's."""
    length_setting: str = "epochs"
    """The hyperparameter that makes a finished job train further."""

    @property
    def steps(self) -> int:
        return sum(stage.steps for stage in self.stages)

    def steps_done(self, state: State) -> int:
        position = state.position
        return sum(stage.steps for stage in self.stages[: position.stage]) + position.step

"""The metrics of exactly the weights that a job exports."""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from mxtrain.data.dataset import Dataset
from mxtrain.job.communicator import Communicator, failing_together
from mxtrain.job.errors import UserError
from mxtrain.job.metrics import Metrics
from mxtrain.settings.data import DataSettings
from mxtrain.training.cross_validation import cross_validate
from mxtrain.training.held_out import Estimate, Measurement
from mxtrain.training.loop import LoopContext
from mxtrain.training.plan import TrainingPlan, Validation
from mxtrain.training.state import State

FOLD_SETTINGS = ("validation_folds", "split_by")


@dataclass
class FinalScores:
    """Scores the final model on validation and test data. All hosts make the same calls."""

    plan: TrainingPlan
    plan_for: Callable[[Dataset], TrainingPlan]
    data: Dataset
    context: LoopContext
    settings: DataSettings
    metrics: Metrics = field(default_factory=dict)
    estimates: list[Estimate] = field(default_factory=list)

    def cross_validate(self, state: State) -> bool:
        """Leave a new result in `state` if the job needs one, so that running it again is quick."""
        comm, has_validation = self.context.job.comm, self.plan.stages[-1].validation
        if has_validation or not self.settings.validation_folds or self._stored(state):
            return False
        try:
            found = cross_validate(self.data, self.plan_for, self.context, self._measurement(comm))
        except UserError as error:  # the model is worth more than its score
            if len(comm.hosts) > 1:  # the others may be in the middle of a step
                raise
            self.data.description.warn(f"Cross-validation failed. {error}")
            return False
        if found:
            state.position.cross_validation = {
                "of": self._subject(state),
                "metrics": found[0],
                "estimate": dataclasses.asdict(found[1]),
            }
        return bool(found)

    def _subject(self, state: State) -> list[Any]:
        return [self.plan.steps_done(state), *(getattr(self.settings, n) for n in FOLD_SETTINGS)]

    def _stored(self, state: State) -> dict[str, Any] | None:
        stored = state.position.cross_validation
        return stored if stored and stored["of"] == self._subject(state) else None

    def measure(self, state: State) -> None:
        plan, position, settings = self.plan, state.position, self.context.settings
        if validation := plan.stages[position.stage].validation:
            skipped_a_stage = position.stage + 1 < len(plan.stages)
            chose = settings.keeps_best or settings.early_stopping or skipped_a_stage
            self._score("validation", validation, state, self.context.job.comm, chose_model=chose)
        elif stored := self._stored(state):
            self._add(stored["metrics"], Estimate(**stored["estimate"]))
        if plan.test:
            try:
                with failing_together(self.context.job.comm) as comm:
                    self._score("test", plan.test, state, comm, chose_model=False)
            except UserError as error:  # a damaged test image must not cost the model
                self.data.description.warn(f"The test data was not scored. {error}")

    def _measurement(self, comm: Communicator) -> Measurement:
        assert self.plan.main_metric
        return Measurement(
            self.plan.main_metric, self.context.engine, comm, self.context.job.heartbeat
        )

    def _score(
        self, name: str, samples: Validation, state: State, comm: Communicator, *, chose_model: bool
    ) -> None:
        self.context.job.heartbeat.beat("starting")  # looking for copies may take a while
        measurement = self._measurement(comm)
        measurement.add(samples, state.best or state.weights, self.data.held_out[name]())
        self._add(*measurement.result(name, chose_model=chose_model))

    def _add(self, metrics: Metrics, estimate: Estimate) -> None:
        self.metrics |= {f"{estimate.set}_{name}": value for name, value in metrics.items()}
        self.estimates.append(estimate)

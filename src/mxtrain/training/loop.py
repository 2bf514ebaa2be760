"""The one training loop: step, maybe validate, maybe save."""

import collections
import contextlib
import math
import time
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np

from mxtrain.engines.protocol import Engine, Step
from mxtrain.job.communicator import Interrupted
from mxtrain.job.errors import UserError
from mxtrain.job.logs import log
from mxtrain.job.metrics import Metrics, MetricSums, add_sums, log_epoch, means
from mxtrain.job.progress import progress
from mxtrain.settings.run import RunSettings
from mxtrain.training.callbacks import Progress
from mxtrain.training.context import JobContext
from mxtrain.training.evaluation import try_one_batch, validate
from mxtrain.training.monitor import Monitor
from mxtrain.training.pending import LAG, PendingBatches
from mxtrain.training.plan import StepInput, TrainingPlan
from mxtrain.training.selection import remember_if_best, should_stop_early
from mxtrain.training.speedometer import Speedometer
from mxtrain.training.state import Position, State
from mxtrain.training.throttle import HistoryThrottle, LogThrottle

Ending = Literal["finished", "converged", "stopped early", "stopped by callback"]
_FULLY_LOGGED_EPOCHS = 10


@dataclass(frozen=True)
class LoopContext:
    """The settings, engine and hooks that the loop works with."""

    settings: RunSettings
    seed: int
    job: JobContext
    engine: Engine
    save_checkpoint: Callable[[State], str | None]
    """Saves a checkpoint, and returns its name on the host that wrote it."""
    record_epoch: Callable[[State], None]


def train(plan: TrainingPlan, state: State, context: LoopContext) -> Ending:
    """Advance `state` through the stages. It is saved even when this raises `Interrupted`."""
    while True:
        index, stages = state.position.stage, plan.stages
        if stages[index].name and context.job.comm.rank == 0:
            log.info("Stage %d of %d: %s", index + 1, len(stages), stages[index].name)
        stages[index].on_start(state)
        ending = _StageLoop(plan, state, context).run()
        if ending != "finished" or index + 1 == len(stages):
            return ending
        history = state.position.history
        if reason := stages[index + 1].skip_reason(history[-1] if history else {}):
            if context.job.comm.rank == 0:
                log.info("%s", reason)
            return "converged"
        state.optimizer, state.position = {}, Position(index + 1, history=history)
        if stages[index].is_preliminary and context.settings.keeps_best and plan.selection_metric:
            remember_if_best(state, plan.selection_metric)


class _StageLoop:
    def __init__(self, plan: TrainingPlan, state: State, context: LoopContext) -> None:
        self._plan, self._state, self._context = plan, state, context
        self._position = position = state.position
        self._stage = stage = plan.stages[position.stage]
        self._settings, self._engine = context.settings, context.engine
        self._comm, self._heartbeat = context.job.comm, context.job.heartbeat
        self._selection_metric = None if stage.is_preliminary else plan.selection_metric
        self._is_leader = self._comm.rank == 0
        # The steps and epochs that users see keep counting from one stage to the next.
        self._earlier_steps = plan.steps_done(state) - position.step
        self._earlier_epochs = len(position.history) - position.epoch
        self._heartbeat.beat("starting")
        self._trainer = (stage.trainer or self._engine.trainer)(
            stage.graph, stage.rule, state.weights, state.optimizer
        )
        self._pending = PendingBatches(self._heartbeat)
        self._sums_by_host = [collections.deque[MetricSums]() for _ in self._comm.hosts]
        self._monitor = Monitor(self._settings, context.job.options.monitor_statistic)
        self._speedometer = Speedometer()
        is_short = stage.steps <= _FULLY_LOGGED_EPOCHS * stage.steps_per_epoch
        first = math.inf if is_short or self._settings.is_set("log_interval") else 2
        self._speed_lines, self._epoch_lines = LogThrottle(first), LogThrottle(first)
        self._unlogged: Callable[[], None] | None = None
        """Logs the latest epoch, if the throttle held it back."""
        self._saved_at = self._timed_at = time.monotonic()
        self._saved = (position.step, position.epoch)
        self._first_step = self._fetched_step = position.step
        self._throttle, self._callback_stop = HistoryThrottle(), False

    def run(self) -> Ending:
        batches = self._stage.batches(self._position.step, self._stage.steps)
        bar = progress("Training steps", self._plan.steps)
        with contextlib.closing(batches), self._saving_at_the_end(), bar as advance:
            self._maybe_end_epoch()  # an interruption may have cut its validation short
            while not (ending := self._ending()):
                requests = self._agree_on_requests()
                if "interrupt" in requests:
                    raise Interrupted
                if "stop" in requests:
                    return "stopped by callback"
                if "save" in requests:
                    self._save()
                self._step(batches)
                advance(self._global_step)
                self._maybe_end_epoch()
            goes_on = ending == "finished" and self._stage is not self._plan.stages[-1]
            if goes_on and self._gather_requests(stop=self._callback_stop):
                return "stopped by callback"  # in the stage's last step
            return ending

    @property
    def _global_step(self) -> int:
        return self._earlier_steps + self._position.step

    @property
    def _global_epoch(self) -> int:
        return self._earlier_epochs + self._position.epoch

    def _ending(self) -> Ending | None:
        position, selection_metric = self._position, self._selection_metric
        if position.step >= self._stage.steps:
            return "finished"
        if position.epoch and position.step % self._stage.steps_per_epoch == 0:
            if self._stage.has_converged(position.history[-1]):
                return "converged"
            own_history = position.history[self._earlier_epochs :]
            if selection_metric and should_stop_early(
                own_history, selection_metric, self._settings
            ):
                return "stopped early"
        return None

    def _agree_on_requests(self) -> set[str]:
        """Return the requests to stop or save that any host makes before this step."""
        if not self._callback_stop:
            self._notify("on_step_start", self._position.step)
        if self._position.step % self._trainer.sync_interval:
            return set()
        is_due = time.monotonic() - self._saved_at >= self._settings.checkpoint_seconds
        return self._gather_requests(
            interrupt=self._heartbeat.stop_requested,
            stop=self._callback_stop,
            save=self._is_leader and is_due,
        )

    def _step(self, batches: Iterator[StepInput]) -> None:
        position, stage, asked_at = self._position, self._stage, time.monotonic()
        batch, number = next(batches), position.step
        position.data_seconds += time.monotonic() - asked_at
        monitored = self._is_leader and self._monitor.is_due(self._global_step + 1)
        seed = zlib.crc32(f"{self._context.seed} {position.stage} {number}".encode())
        step = Step(number, stage.lr(number), seed, monitored, stage.steps - number)
        self._pending.add(batch, self._trainer.step(batch.inputs, step))
        position.step += 1
        if number == self._first_step and stage.validation:  # fail now, not after an epoch
            try_one_batch(stage.validation, self._state.weights, self._engine)
        if monitored:
            self._monitor.report(self._global_step, self._trainer, batch.inputs)
        interval = self._settings.log_interval
        if interval and (position.step + 1) % interval == 0:
            self._pending.measure(leave=LAG)  # fresh metrics for the next step's line
        is_due = self._is_leader and interval and position.step % interval == 0
        if is_due and self._speed_lines.allows():
            in_epoch = number % stage.steps_per_epoch + 1
            self._speedometer.report(self._global_epoch, in_epoch, step.lr)
        self._notify("on_step_end", number)

    def _maybe_end_epoch(self) -> None:
        """At the end of an epoch, validate, record the metrics, and save if a checkpoint is due."""
        position, length = self._position, self._stage.steps_per_epoch
        start = position.epoch * length
        if not start < position.step == min(start + length, self._stage.steps):
            return
        self._fetch_state()
        position.history.append(entry := self._measure_epoch())
        if self._settings.keeps_best and self._selection_metric:
            remember_if_best(self._state, self._selection_metric)
        self._notify("on_epoch_end", position.step - 1, entry)
        position.epoch, position.sums = position.epoch + 1, {}
        position.seconds = position.data_seconds = 0.0
        self._context.record_epoch(self._state)
        is_due = (every := self._settings.checkpoint_epochs) and position.epoch % every == 0
        if (
            is_due
            and not self._stage.is_preliminary
            and self._throttle.allows(len(position.history))
        ):
            self._save()
        self._speedometer.end_epoch(time.monotonic() - self._timed_at)
        self._timed_at = time.monotonic()

    def _measure_epoch(self) -> Metrics:
        """Log the epoch's metrics, and return its entry in the history."""
        stage, state, position = self._stage, self._state, self._position
        validation: Metrics = {}
        if stage.validation:
            validation = validate(
                stage.validation, state.weights, self._engine, self._comm, self._heartbeat
            )
        train = means(position.sums) | stage.on_epoch_end(state)
        self._check_finite(math.isfinite(validation.get("loss", 0)), "The validation loss")
        selected = self._settings.selection_metric
        if selected and validation and selected not in validation:
            raise UserError(
                f"selection_metric={selected} is not among this job's validation metrics: "
                f"{', '.join(name for name in validation if name != 'samples')}. It may need other "
                "settings, or validation data of more than one class."
            )
        entry = {
            "epoch": self._global_epoch,
            "step": self._global_step,
            **({"stage": position.stage} if stage.name else {}),
            "learning_rate": stage.lr(position.step - 1),
            "seconds": position.seconds,
            "data_seconds": position.data_seconds,
            "samples": int(position.sums.get("samples", 0)),
            **{f"train_{name}": value for name, value in train.items()},
            **{f"validation_{name}": value for name, value in validation.items()},
        }
        epoch, seconds = self._global_epoch, position.seconds

        def log_metrics() -> None:
            log_epoch(epoch, "Train", train)
            log.info("Epoch[%d] Time cost=%.3f", epoch, seconds)
            log_epoch(epoch, "Validation", validation, selected)

        self._unlogged = log_metrics if self._is_leader else None
        if self._epoch_lines.allows():
            self._log_latest_epoch()
        return entry

    def _log_latest_epoch(self) -> None:
        if self._unlogged:
            self._unlogged()
        self._unlogged = None

    def _gather_requests(self, **requests: bool) -> set[str]:
        """Exchange requests and new metric sums. Hosts wait for each other, not for a device."""
        ours = [name for name, wanted in requests.items() if wanted]
        messages = self._comm.all_gather([ours, self._pending.take()])
        for queue, (_, sums) in zip(self._sums_by_host, messages, strict=True):
            queue.extend(sums)
        # Step by step, so that rounding does not depend on when each host's sums arrived.
        while all(self._sums_by_host):
            for sums in [queue.popleft() for queue in self._sums_by_host]:
                self._check_finite(math.isfinite(sums["loss"]), "The loss")
                add_sums(self._position.sums, sums)
                self._speedometer.add(sums)
        return {name for theirs, _ in messages for name in theirs}

    def _fetch_state(self) -> None:
        """Wait for the device, and bring the state up to date with it."""
        state, position = self._state, self._position
        if self._fetched_step == position.step:
            return
        self._pending.measure()
        self._gather_requests()
        self._trainer.synchronize()
        before = state.weights
        state.weights, state.optimizer = self._trainer.weights(), self._trainer.optimizer_state()
        for name, array in (state.weights | state.optimizer).items():
            if array is not before.get(name):  # else it is frozen
                self._check_finite(bool(np.isfinite(array).all()), name)
        self._fetched_step, now = position.step, time.monotonic()
        position.seconds += now - self._timed_at
        self._timed_at = now

    def _save(self) -> None:
        self._fetch_state()
        if self._saved != (current := (self._position.step, self._position.epoch)):
            if (name := self._context.save_checkpoint(self._state)) and not self._unlogged:
                log.info("Saved %s", name)
            self._heartbeat.beat()
        self._saved, self._saved_at = current, time.monotonic()

    @contextlib.contextmanager
    def _saving_at_the_end(self) -> Iterator[None]:
        """Save at the end and on an interruption. After an error, the state cannot be trusted."""
        try:
            try:
                yield
            finally:
                self._log_latest_epoch()
        except Interrupted:
            self._save()
            raise
        self._save()

    def _check_finite(self, finite: bool, what: str) -> None:
        if not finite:
            raise UserError(
                f"{what} became NaN or infinite by step {self._global_step}. Lower "
                "learning_rate, add warmup_epochs or clip_gradient, and check the data for "
                "extreme values. Earlier checkpoints are untouched; a new run resumes from them."
            )

    def _notify(self, event: str, lr_step: int, metrics: Metrics | None = None) -> None:
        if not (callbacks := self._context.job.options.callbacks):
            return
        so_far = {f"train_{name}": value for name, value in means(self._position.sums).items()}
        current = Progress(
            epoch=self._global_epoch,
            step=self._global_step,
            steps=self._plan.steps,
            learning_rate=self._stage.lr(lr_step),
            metrics=dict(metrics or so_far),
            is_leader=self._is_leader,
            weights=self._trainer.weights,
            stop=lambda: setattr(self, "_callback_stop", True),
            stage=self._stage.name,
        )
        for callback in callbacks:
            getattr(callback, event)(current)

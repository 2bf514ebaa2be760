"""What every task does around the loop: resume, save, export the weights, report."""

import dataclasses
import tempfile
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import Any

from mxtrain.data.dataset import Dataset
from mxtrain.engines.protocol import Arrays, Engine
from mxtrain.job.communicator import Interrupted
from mxtrain.job.files import json_bytes, write_whole
from mxtrain.job.logs import log
from mxtrain.job.metrics import SPLITS, Metric, Metrics, log_epoch, write_metrics
from mxtrain.job.output_folder import SETTINGS_NAME, output_files
from mxtrain.model.card import CARD_NAME
from mxtrain.model.export import export_model
from mxtrain.model.onnx_export import export_onnx
from mxtrain.recipes.auto import kind_of_job
from mxtrain.report.page import REPORT_NAME, paragraph, write_report
from mxtrain.report.tensorboard import EventFile
from mxtrain.settings.config import Config
from mxtrain.settings.run import RunSettings
from mxtrain.training.checkpoint_format import Checkpoint
from mxtrain.training.checkpoints import CheckpointFolder
from mxtrain.training.context import JobContext, Result
from mxtrain.training.final_scores import FOLD_SETTINGS, FinalScores
from mxtrain.training.held_out import NO_ESTIMATE
from mxtrain.training.loop import LoopContext, train
from mxtrain.training.migration import BEGAN_OLD
from mxtrain.training.plan import TrainingPlan
from mxtrain.training.resume import (
    START_AFRESH,
    changed_by_user,
    changed_settings,
    record_fresh_start,
    starting_checkpoint,
    starts_afresh,
)
from mxtrain.training.state import State
from mxtrain.training.throttle import HistoryThrottle

_NOT_OF_THE_MODEL = ("seconds", "data_seconds", "samples", "learning_rate")


class Session:
    def __init__(
        self,
        plan: TrainingPlan,
        plan_for: Callable[[Dataset], TrainingPlan],
        metrics: Sequence[Metric],
        config: Config,
        data: Dataset,
        job: JobContext,
        engine: Engine,
        task_files: Collection[str],
    ) -> None:
        self._plan, self._metrics, self._config = plan, metrics, config
        self._job, self._engine = job, engine
        self._is_leader, self._shown_settings = job.comm.rank == 0, config.with_sources()
        self._description, self._task_files = data.description, task_files
        self._save_skipped = data.save_skipped
        self._checkpoints = CheckpointFolder(job.checkpoint_dir, config.run.checkpoint_keep)
        self._events = EventFile(job.tensorboard_dir)
        self._changes: list[str] = []
        self._wrote_settings = False
        self._metrics_throttle = HistoryThrottle()
        hooks = (self._save_checkpoint, self._record_epoch)
        self._context = LoopContext(config.run, config.data.seed, job, engine, *hooks)
        self._scores = FinalScores(plan, plan_for, data, self._context, config.data)
        scaling = plan.card.normalization
        self._identity = plan.identity | {
            "algorithm": config.algorithm,
            "input shape": data.input.shape,
            "resize": data.input.resize,
            "image_fit": data.input.fit,
            "range of 16-bit images": data.input.levels,
            BEGAN_OLD: config.facts.is_old,
            **{f"data {name}": fact for name, fact in data.fingerprint.items()},
            "global_batch_size": data.global_batch,
            "seed": config.data.seed,
            "optimizer": config.optimizer.optimizer,
            "input mean": [float(f"{value:.4g}") for value in scaling.mean],
            "input deviation": [float(f"{value:.4g}") for value in scaling.std],
        }

    def run(self) -> Result:
        plan, job, checkpoint = self._plan, self._job, self._resume_or_reset()
        state = checkpoint.state
        resumed_step, resumed_epochs = plan.steps_done(state), len(state.position.history)
        interrupted = False
        try:
            self._train(checkpoint)
            final = plan.finalize(state) if plan.finalize else self._measure(state, resumed_epochs)
        except Interrupted:
            interrupted = True
            final = {} if plan.finalize else _epoch_metrics(state, resumed_epochs)
        step, history = plan.steps_done(state), state.position.history
        weights, final = self._exported_weights(state), {"step": step, **final}
        has_model = job.comm.all_gather((job.model_dir / CARD_NAME).exists())[0]
        if interrupted and step == resumed_step and has_model:
            log.info("Nothing was trained, so the earlier model is kept.")
        else:
            status = "interrupted" if interrupted else "completed"
            self._write_results(status, state, final, resumed_epochs)
        if not interrupted:
            self._checkpoints.clear_features()
        job.comm.all_gather(None)  # no host returns before the files are complete
        job.heartbeat.beat("idle")
        held_out = list(map(dataclasses.asdict, self._scores.estimates))
        return Result(
            interrupted, step, plan.steps, history, final, weights, job.model_dir, held_out
        )

    def _exported_weights(self, state: State) -> Arrays:
        return self._plan.fixed_weights | (state.best or state.weights)

    def _write_results(
        self, status: str, state: State, final: Metrics, resumed_epochs: int
    ) -> None:
        weights, history = self._exported_weights(state), state.position.history
        self._job.heartbeat.beat("starting")  # exporting may take far longer than a step
        if self._is_leader:
            self._export(state, weights, complete=status == "completed")
            self._write_metrics(status, history, final)
            if status == "completed":
                _log_final_metrics(final, history, resumed_epochs, self._config.run)
            self._events.update(history)
            log.info("Model written to %s", self._job.model_dir.resolve())
        try:
            self._report(status, history, final, weights)
        except Exception as error:  # the model is worth more than its report
            log.warning("The report was not written: %r", error)
        for warning in self._description.warnings if self._is_leader else ():
            log.warning("%s", warning)  # again, since few read a long log from its start
        for statement in self._statements(status) if self._is_leader else ():
            log.info("%s", statement)

    def _statements(self, status: str) -> list[str]:
        if status != "completed" or not self._plan.main_metric:
            return []
        return [estimate.text for estimate in self._scores.estimates] or [NO_ESTIMATE]

    def _resume_or_reset(self) -> Checkpoint:
        plan, job, settings = self._plan, self._job, self._config.run
        fresh = starts_afresh(job)
        checkpoint = starting_checkpoint(
            self._checkpoints, job.comm, plan, self._checkpoint_of, fresh=fresh
        )
        state = checkpoint.state
        if state.position.step and job.options.weights:
            log.warning(
                "Resuming from a checkpoint, whose weights replace the network's. To start from "
                "the network's weights, pass fresh=True or another output folder."
            )
        if not settings.keeps_best:
            state.best, state.position.best_epoch = {}, None
        if self._is_leader and settings.export_onnx:
            job.heartbeat.beat("starting")
            with tempfile.TemporaryDirectory() as folder:  # fail now, not after the training
                export_onnx(
                    Path(folder, "model.onnx"),
                    plan.exported_symbol,
                    self._exported_weights(state),
                    plan.card,
                )
        if self._is_leader and not state.position.step:  # the job has passed all its checks
            self._discard_earlier_job(checkpoints=fresh)
            if fresh:
                record_fresh_start(job)
        if self._is_leader:
            self._save_skipped()
        return checkpoint

    def _discard_earlier_job(self, *, checkpoints: bool) -> None:
        """Delete an earlier job's output. Its model stays until this job has one."""
        if checkpoints:
            self._checkpoints.clear()
        self._checkpoints.clear_snapshots()
        for file in output_files(self._job.output_dir, self._task_files):
            file.unlink()

    def _train(self, checkpoint: Checkpoint) -> None:
        plan, config, state = self._plan, self._config, checkpoint.state
        resumed_step, changes = (
            plan.steps_done(state),
            changed_settings(checkpoint, self._checkpoint_of(state)),
        )
        for change in changes if self._is_leader else ():
            log.info("Changed since the checkpoint: %s", change)
        self._changes = [
            *checkpoint.changes,
            *(f"After step {resumed_step}: {each}" for each in changes),
        ]
        if not resumed_step:
            self._write_settings()
        ending = train(plan, state, self._context)
        if had_finished := plan.steps_done(state) == resumed_step > 0:
            self._shown_settings, self._changes = (
                _settings_of(checkpoint, config),
                list(checkpoint.changes),
            )
            if self._is_leader:
                log.info(
                    "Training had already finished, so nothing was trained and changed settings "
                    "do not apply. To train further, raise %s. To start again, %s.",
                    *(plan.length_setting, START_AFRESH),
                )
        elif self._is_leader and ending != "finished":
            log.info("Training ended at step %d: %s", plan.steps_done(state), ending)
        now = self._checkpoint_of(state)
        # With changed settings, the folds would not train as the model did.
        differs = had_finished and changed_by_user(checkpoint, now, FOLD_SETTINGS)
        if (
            ending != "stopped by callback"
            and not differs
            and self._scores.cross_validate(state)
            and self._is_leader
        ):
            self._checkpoints.save(checkpoint if had_finished else now)

    def _measure(self, state: State, resumed_epochs: int) -> Metrics:
        self._scores.measure(state)
        of_epoch = _epoch_metrics(state, resumed_epochs)
        return of_epoch | self._scores.metrics | of_epoch  # in its order, and as it was logged

    def _export(self, state: State, weights: Arrays, *, complete: bool) -> None:
        plan, settings, folder = self._plan, self._config.run, self._job.model_dir
        card = plan.card.model_copy(update={"complete": complete})

        snapshots = self._checkpoints.snapshots(up_to=state.position.epoch)
        with_onnx = complete and settings.export_onnx
        export_model(folder, plan.exported_symbol, weights, card, snapshots, with_onnx=with_onnx)

    def _write_settings(self) -> None:
        if self._is_leader and not self._wrote_settings:
            values, sources = self._config.values(), self._config.sources
            content = {
                name: {"value": values[name], "source": sources.get(name, "default")}
                for name in sorted(values)
            }
            write_whole(file := self._job.output_dir / SETTINGS_NAME, json_bytes(content))
            log.info("All settings are in %s", file.resolve())
            self._wrote_settings = True

    def _write_metrics(self, status: str, history: list[Metrics], final: Metrics) -> None:
        settings = {
            name: {"value": value, "source": by} for name, value, by in self._shown_settings
        }
        details = {
            "settings": settings,
            "changed_settings": self._changes,
            **self._description.as_json(),
        }
        details["recipe"] = self._config.choices()
        details["held_out"] = list(map(dataclasses.asdict, self._scores.estimates))
        write_metrics(self._job.output_dir, status, history, final, details)

    def _report(self, status: str, history: list[Metrics], final: Metrics, weights: Arrays) -> None:
        plan, folder = self._plan, self._job.output_dir
        if self._is_leader:
            (folder / REPORT_NAME).unlink(missing_ok=True)  # an earlier run's
        if not self._config.run.report:
            return
        sections = plan.report_sections(weights) if status == "completed" else []
        self._job.heartbeat.beat("starting")  # drawing may also take longer than a step
        if self._is_leader:
            write_report(
                folder,
                title=plan.title,
                status=status,
                stages=[stage.name for stage in plan.stages],
                history=history,
                final=final,
                metric_titles={metric.name: metric.title for metric in self._metrics},
                settings=self._shown_settings,
                choices=self._config.choices(),
                sections=[*sections, *map(paragraph, self._changes)],
                data=self._description.rows(),
                warnings=self._description.warnings,
                statements=self._statements(status),
            )

    def _checkpoint_of(self, state: State) -> Checkpoint:
        config = self._config
        return Checkpoint(
            state,
            self._identity,
            config.values(),
            dict(config.sources),
            self._changes,
            config.reasons,
            kind_of_job(config),
        )

    def _save_checkpoint(self, state: State) -> str | None:
        self._write_settings()  # a resumed job's settings count once it has saved something
        return self._checkpoints.save(self._checkpoint_of(state)).name if self._is_leader else None

    def _record_epoch(self, state: State) -> None:
        if not self._is_leader:
            return
        history, every = state.position.history, self._config.run.checkpoint_frequency
        if self._metrics_throttle.allows(len(history)):
            self._write_metrics("incomplete", history, {})
        self._events.update(history)
        if every and state.position.epoch % every == 0:
            self._checkpoints.save_snapshot(state.position.epoch, state.weights)


def _settings_of(checkpoint: Checkpoint, config: Config) -> list[tuple[str, Any, Any]]:
    """The settings that made a checkpoint's weights."""
    saved, now = checkpoint.settings, config.values()
    if checkpoint.sources is not None:
        return [(name, saved[name], source) for name, source in sorted(checkpoint.sources.items())]
    names = (
        name
        for name in sorted(saved)
        if name in config.sources or saved[name] != now.get(name, saved[name])
    )
    return [(name, saved[name], "checkpoint") for name in names if saved[name] is not None]


def _log_final_metrics(
    final: Metrics, history: list[Metrics], resumed_epochs: int, settings: RunSettings
) -> None:
    """A tuner ranks a job by its last metric lines, so they must be the exported model's."""
    last = len(history) - 1
    logged = history[last] if final.get("epoch") == last >= resumed_epochs else {}
    for split in SPLITS:
        prefix = f"{split.lower()}_"
        new = (key for key in final if key.startswith(prefix) and key not in logged)
        own = {key.removeprefix(prefix): final[key] for key in new}
        log_epoch(int(final.get("epoch", max(last, 0))), split, own, settings.selection_metric)


def _epoch_metrics(state: State, resumed_epochs: int) -> Metrics:
    """The metrics of the epoch that produced the exported weights, if there is one."""
    position = state.position
    index = len(position.history) - 1 if position.best_epoch is None else position.best_epoch
    if not state.best and (index < 0 or position.history[index]["step"] != position.step):
        return {}
    return {
        name: value
        for name, value in position.history[index].items()
        if name not in _NOT_OF_THE_MODEL
        # An earlier run's validation data may have been different.
        and (index >= resumed_epochs or not name.startswith("validation_"))
    }

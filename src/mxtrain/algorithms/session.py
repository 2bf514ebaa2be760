"""What every algorithm does around the loop: resume, save, pick the weights, report."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from mxtrain.algorithms.context import Context, Result
from mxtrain.job.files import check_writable
from mxtrain.job.logs import log
from mxtrain.job.metrics import Metrics, write_metrics
from mxtrain.job.model_card import ModelCard
from mxtrain.results.export import export_model
from mxtrain.training.checkpoint_format import Checkpoint
from mxtrain.training.checkpoints import CheckpointFolder
from mxtrain.training.engine import Arrays, Engine
from mxtrain.training.loop import Ending, Rig, run_stages
from mxtrain.training.monitor import Monitor
from mxtrain.training.resume import starting_state
from mxtrain.training.stage import Stage
from mxtrain.training.state import State
from mxtrain.training.validation import validate


@dataclass(frozen=True)
class Recipe:
    stages: Sequence[Stage]
    initial_weights: Callable[[], Arrays]
    identity: dict[str, Any]
    """What a checkpoint must have alike to be this job's."""
    exported_symbol: str
    card: ModelCard
    brings_weights: bool = False
    """The initial weights are a program's own, which `identity` cannot vouch for."""


def check_folders(context: Context) -> None:
    """Fail now, not after the training."""
    if context.team.rank == 0:
        for folder in (context.model_dir, context.checkpoint_dir, context.output_dir):
            check_writable(folder)


class Session:
    def __init__(self, recipe: Recipe, context: Context, engine: Engine) -> None:
        self._recipe, self._context, self._engine = recipe, context, engine
        self._leads = context.team.rank == 0
        self._folder = CheckpointFolder(context.checkpoint_dir, context.settings.checkpoint_keep)
        self._settings = context.settings.model_dump(mode="json")

    def run(self) -> Result:
        recipe, context = self._recipe, self._context
        state = starting_state(
            self._folder, context.team, recipe.identity, self._settings, recipe.initial_weights
        )
        resumed_step, resumed_epochs = state.position.step, len(state.position.history)
        if resumed_step and recipe.brings_weights:
            log.warning(
                "The checkpoint's weights replace the network's own. To start from its own, "
                "use another output folder."
            )
        if not context.settings.keeps_best:
            state.best, state.position.best_epoch, state.position.best_score = {}, None, None
        rig = Rig(
            context.settings,
            self._engine,
            context.team,
            context.pulse,
            Monitor(context.settings, context.monitor_statistic),
            self._save,
            self._record_epoch,
            context.callbacks,
        )
        ending = run_stages(recipe.stages, state, rig)
        position, interrupted = state.position, ending == "interrupted"
        if self._leads and not interrupted and position.step == resumed_step > 0:
            log.info("The checkpoint already has all its training; raise epochs to train on")
        elif self._leads and ending != "finished":
            log.info("Training ended at step %d: %s", position.step, ending.replace("_", " "))

        weights = state.best or state.weights
        if self._leads:
            card = recipe.card.model_copy(update={"complete": not interrupted})
            wanted = position.epoch if context.settings.checkpoint_frequency else 0
            snapshots = self._folder.snapshots(up_to=wanted)
            export_model(context.model_dir, recipe.exported_symbol, weights, card, snapshots)
        final = self._final(state, weights, ending, resumed_epochs)
        if final is None:
            final, interrupted = {"step": position.step}, True
        if self._leads:
            status = "interrupted" if interrupted else "completed"
            write_metrics(context.output_dir, status, position.history, final)
            log.info("Model written: %s", _brief(final))
        context.team.gather(None)  # nobody goes on before the files are whole
        context.pulse.advance("idle")
        steps = recipe.stages[position.stage].steps
        return Result(
            interrupted, position.step, steps, position.history, final, weights, context.model_dir
        )

    def _final(
        self, state: State, weights: Arrays, ending: Ending, resumed_epochs: int
    ) -> Metrics | None:
        """The figures of exactly the exported weights; None if there is no time to measure."""
        position, context = state.position, self._context
        index = len(position.history) - 1 if position.best_epoch is None else position.best_epoch
        is_epoch = bool(state.best) or (
            index >= 0 and position.history[index]["step"] == position.step
        )
        final: Metrics = dict(position.history[index]) if is_epoch else {"step": position.step}
        for name in ("seconds", "learning_rate"):
            final.pop(name, None)
        if is_epoch and index >= resumed_epochs:
            return final
        # Not measured by this run, whose validation data may be different.
        final = {name: value for name, value in final.items() if not name.startswith("validation_")}
        validation = self._recipe.stages[position.stage].validation
        if ending == "interrupted" or not validation:
            return final
        scores = validate(validation, weights, self._engine, context.team, context.pulse)
        if scores is None:
            return None
        return final | {f"validation_{name}": value for name, value in scores.items()}

    def _save(self, state: State) -> None:
        if self._leads:
            file = self._folder.save(Checkpoint(state, self._recipe.identity, self._settings))
            log.info("Saved %s", file.name)

    def _record_epoch(self, state: State) -> None:
        if not self._leads:
            return
        write_metrics(self._context.output_dir, "incomplete", state.position.history, {})
        every = self._context.settings.checkpoint_frequency
        if every and state.position.epoch % every == 0:
            self._folder.save_snapshot(state.position.epoch, state.weights)


def _brief(final: Metrics) -> str:
    return ", ".join(f"{name} {value:.8g}" for name, value in final.items())

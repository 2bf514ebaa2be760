"""Finds the checkpoint that a job starts from, and refuses another job's."""

import json
from collections.abc import Callable, Collection
from typing import Any

from mxtrain.job.communicator import Communicator
from mxtrain.job.errors import UserError, excerpt, some_of
from mxtrain.job.files import write_whole
from mxtrain.job.logs import log
from mxtrain.job.output_folder import FRESH_MARKER
from mxtrain.settings.config import ResumedRecipe
from mxtrain.training.checkpoint_format import Checkpoint, decode, encode
from mxtrain.training.checkpoints import CheckpointFolder
from mxtrain.training.context import JobContext
from mxtrain.training.migration import BEGAN_OLD, upgraded
from mxtrain.training.plan import TrainingPlan
from mxtrain.training.state import State

BUILT_IN_LOSS = "built in"
START_AFRESH = "use --fresh (fresh=True in mxtrain.fit), or a new checkpoint folder"
_STARTED_AFRESH = ".started-afresh"


def starts_afresh(job: JobContext) -> bool:
    request, record = job.options.fresh_request, job.checkpoint_dir / _STARTED_AFRESH
    is_restart = bool(request) and record.exists() and record.read_text() == request
    return (job.options.fresh and not is_restart) or (job.checkpoint_dir / FRESH_MARKER).exists()


def record_fresh_start(job: JobContext) -> None:
    (job.checkpoint_dir / FRESH_MARKER).unlink(missing_ok=True)
    if request := job.options.fresh_request:
        write_whole(job.checkpoint_dir / _STARTED_AFRESH, request.encode())


def resumed_recipe(job: JobContext) -> ResumedRecipe | None:
    """The recipe of the leader's newest checkpoint, on every host. The oldest have none."""
    found = None
    resumes = job.comm.rank == 0 and not starts_afresh(job)
    if resumes and (saved := CheckpointFolder(job.checkpoint_dir, keep=0).peek()):
        saved = upgraded(saved)
        chosen = (name for name, source in (saved.sources or {}).items() if source == "recipe")
        choices = {name: saved.settings[name] for name in chosen}
        found = [saved.settings.get("recipe") or "plain", choices, saved.reasons, saved.kind_of_job]
        found.append(saved.identity[BEGAN_OLD])
    leaders = job.comm.all_gather(found)[0]
    return ResumedRecipe(*leaders) if leaders else None


def starting_checkpoint(
    folder: CheckpointFolder,
    comm: Communicator,
    plan: TrainingPlan,
    checkpoint_of: Callable[[State], Checkpoint],
    *,
    fresh: bool,
) -> Checkpoint:
    """The leader's newest checkpoint, or one of the initial weights, on every host.

    Hosts never see each other's new files, so only the leader's folder can be trusted.
    """
    content = b""
    if comm.rank == 0:
        newest = None if fresh else folder.newest()
        content = newest or encode(checkpoint_of(plan.state_type(plan.initial_weights())))
    checkpoint = upgraded(decode(comm.broadcast(content), plan.state_type))
    if comm.rank == 0 and (position := checkpoint.state.position).step:
        _check_same_job(folder, checkpoint, checkpoint_of(checkpoint.state))
        of_stage = f" of stage {position.stage + 1}" if position.stage else ""
        log.info(
            "Resuming after step %d%s, in epoch %d", position.step, of_stage, len(position.history)
        )
    return checkpoint


def changed_settings(before: Checkpoint, now: Checkpoint) -> list[str]:
    settings, sources = now.settings, now.sources or {}
    if before.sources is None:  # then only what users set can be compared
        settings = {name: settings[name] for name in sources if sources[name] == "user"}
    return _differences(before.settings, settings)


def changed_by_user(before: Checkpoint, now: Checkpoint, but: Collection[str] = ()) -> list[str]:
    """The changes to settings that the user gives now, or gave then."""
    sources = [*(before.sources or {}).items(), *(now.sources or {}).items()]
    given = {name for name, source in sources if source == "user"}.difference(but)
    return _differences(before.settings, {name: now.settings.get(name) for name in given})


def _check_same_job(folder: CheckpointFolder, before: Checkpoint, now: Checkpoint) -> None:
    # Checkpoints that name no loss were trained by the built-in one.
    if not (differences := _differences({"loss": BUILT_IN_LOSS} | before.identity, now.identity)):
        return
    if all(each.startswith("shape of") and "None" in each for each in differences):
        differences = [
            f"the weights have different names ({differences[0]}). Gluon numbers each new block, "
            "so give yours a prefix"
        ]
    # A setting says more than the shapes and digests that follow from it.
    differences = list(dict.fromkeys([*changed_by_user(before, now), *differences]))
    raise UserError(
        f"The checkpoints in {folder.path.resolve()} belong to another job. To start again, "
        f"{START_AFRESH}. To resume, restore what changed: {some_of(differences, 6)}."
    )


def _differences(before: dict[str, Any], now: dict[str, Any], prefix: str = "") -> list[str]:
    """Describe each changed value. Keys on one side only are another release's, and skipped."""
    now = json.loads(json.dumps(now))
    found = []
    for name in (name for name in before if name in now and before[name] != now[name]):
        old, new = before[name], now[name]
        if isinstance(old, dict) and isinstance(new, dict):
            old, new = ({**dict.fromkeys([*old, *new]), **side} for side in (old, new))
            found += _differences(old, new, f"{prefix}{name} ")
        else:
            found.append(f"{prefix}{name} was {excerpt(old)} and is now {excerpt(new)}")
    return found

"""Protects what is in a local job's output folder, and clears it for `--fresh`."""

import contextlib
import shutil
from collections.abc import Iterator
from pathlib import Path

from mxtrain.job.output_folder import FRESH_MARKER, check_replaceable, file_versions, not_ours
from mxtrain.job.paths import Paths
from mxtrain.tasks.registry import TASK_FILES

_OF_A_LOCAL_JOB = ".mxtrain/hosts"


def check_output(paths: Paths, *, is_script: bool, fresh: bool) -> None:
    """Refuse an output folder with files that the job could overwrite and mxtrain did not write."""
    is_ours = (paths.root / _OF_A_LOCAL_JOB).exists()
    at_risk = [] if is_ours else [paths.model]
    if fresh:
        at_risk = [each for each in _folders(paths) if not _claim_on(paths, each).exists()]
    if is_script and (files := [file for each in at_risk for file in each.glob("*")]):
        raise not_ours(files)
    if not (is_script and is_ours):
        check_replaceable(paths, TASK_FILES)


def _folders(paths: Paths) -> list[Path]:
    return [paths.model, paths.checkpoints, paths.output]


def _claim_on(paths: Paths, folder: Path) -> Path:
    """The marker file that shows that the folder was empty when a job first used it."""
    return paths.root / ".mxtrain" / f"owns-{folder.name}"


class EarlierResults:
    """The results that were there before this run."""

    def __init__(self, paths: Paths) -> None:
        self._paths = paths
        self._succeeded = paths.success.exists()
        self._versions = self._current_versions()
        self._checkpoints = file_versions(paths.checkpoints)

    @contextlib.contextmanager
    def discarded(self, *, wanted: bool, is_script: bool) -> Iterator[None]:
        """Clear a script's results now, or have the built-in worker do it after its checks."""
        paths = self._paths
        marker = paths.checkpoints / FRESH_MARKER
        marker.unlink(missing_ok=True)  # left by a run that was killed
        for folder in _folders(paths):
            if not any(folder.glob("*")):
                _claim_on(paths, folder).touch()
        if wanted and is_script:
            for entry in [entry for folder in _folders(paths) for entry in folder.glob("*")]:
                if entry.is_dir() and not entry.is_symlink():
                    shutil.rmtree(entry)
                else:
                    entry.unlink()
        elif wanted and paths.checkpoints.exists():
            marker.touch()
        try:
            yield
        finally:
            marker.unlink(missing_ok=True)

    @property
    def has_trained(self) -> bool:
        return file_versions(self._paths.checkpoints) != self._checkpoints

    def restore_success(self) -> bool:
        """After a run that failed and changed nothing, a finished job is still finished."""
        if unharmed := self._succeeded and self._current_versions() == self._versions:
            self._paths.failure.unlink(missing_ok=True)
            self._paths.success.touch()
        return unharmed

    def _current_versions(self) -> list[dict[str, int]]:
        paths = self._paths
        metrics = file_versions(paths.output_data, "metrics.json")
        return [file_versions(paths.model), file_versions(paths.checkpoints), metrics]

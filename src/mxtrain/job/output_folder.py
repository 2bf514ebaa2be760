"""Protects an output folder: decides which files a job may replace, and locks it."""

import contextlib
import fcntl
import re
from collections.abc import Collection, Iterator
from pathlib import Path

from mxtrain.job.errors import UserError, some_of
from mxtrain.job.files import cannot_write, read_json
from mxtrain.job.paths import Paths

SETTINGS_NAME = "resolved-settings.json"
FRESH_MARKER = ".start-afresh"
"""A file that tells the next worker to discard the checkpoints beside it once it can train."""

_MODEL_FILE = re.compile(r"model(-\d{4,}\.params|-symbol\.json|-shapes\.json|\.json|\.onnx)")
# A job that fails before its first epoch ends can leave only these.
_EARLY_FILES = (SETTINGS_NAME, "skipped-samples.jsonl")
_OUTPUT_FILES = ("metrics.json", "report.html", *_EARLY_FILES)


def model_files(folder: Path) -> list[Path]:
    """The files in the folder whose names an export writes."""
    return sorted(file for file in folder.glob("*") if _MODEL_FILE.fullmatch(file.name))


def output_files(folder: Path, of_tasks: Collection[str]) -> list[Path]:
    """The files in the folder whose names a job writes to output/data."""
    return sorted(file for file in folder.glob("*") if file.name in (*_OUTPUT_FILES, *of_tasks))


def check_replaceable(paths: Paths, task_files: Collection[str]) -> None:
    """Refuse a folder in which a job would replace or delete what mxtrain did not write."""
    for folder in (paths.root, paths.model, paths.checkpoints, paths.output, paths.output_data):
        if folder.exists() and not folder.is_dir():
            raise UserError(
                f"{folder} is a file, but the job needs a folder. Choose another output folder."
            )
    # A job that was killed may have left some of its files without the one that has a version.
    has_checkpoints = any(paths.checkpoints.glob("checkpoint-*.safetensors"))
    foreign = [
        file
        for files, versioned in (
            (model_files(paths.model), paths.model / "model.json"),
            (output_files(paths.output_data, task_files), paths.output_data / "metrics.json"),
        )
        if not (_has_version(versioned) if versioned.exists() else has_checkpoints)
        for file in files
        if file.name not in _EARLY_FILES
    ]
    if foreign:
        raise not_ours(foreign)


@contextlib.contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Keep other jobs out of an output folder."""
    try:
        (folder / ".mxtrain").mkdir(parents=True, exist_ok=True)
        lock = (folder / ".mxtrain" / "lock").open("w")
    except OSError as error:
        raise cannot_write(folder, error) from None
    with lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise UserError(
                f"Another job is running in {folder}. Wait, or choose another output folder."
            ) from None
        try:
            yield
        finally:
            fcntl.flock(lock, fcntl.LOCK_UN)  # a forked data loader may still have the file open


def not_ours(files: list[Path]) -> UserError:
    return UserError(
        f"The job would replace {some_of(list(map(str, files)), 4)}, which mxtrain did not write. "
        "Choose another output folder, or move those files."
    )


def _has_version(file: Path) -> bool:
    with contextlib.suppress(UserError):
        return isinstance(content := read_json(file), dict) and "format_version" in content
    return False


def file_versions(folder: Path, pattern: str = "*") -> dict[str, int]:
    """When each file in a folder last changed, by its path within the folder."""
    files = (file for file in folder.rglob(pattern) if file.name != FRESH_MARKER)
    return {str(file.relative_to(folder)): file.lstat().st_mtime_ns for file in files}

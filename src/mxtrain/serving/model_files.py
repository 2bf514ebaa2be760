"""A model's files on disk: unpacking them, and keeping the version that was loaded first."""

import asyncio
import contextlib
import dataclasses
import os
import shutil
import tempfile
from pathlib import Path

from mxtrain.job.archives import is_tar, unpack_archive
from mxtrain.job.errors import UserError
from mxtrain.serving.messages import HttpError, WorkerSpec, folder_of

MAX_ARCHIVE_DEPTH = 2
MAX_KEPT_BYTES = 1 << 30
MAX_KEPT_FILES = 10_000
_WEIGHTS = (".params", ".safetensors")
_DESCRIPTIONS = ("model.json", "model-shapes.json")
_IGNORED_PREFIXES = (".", "__MACOSX", "__pycache__")


class Scratch:
    """A temporary folder created on first use, so that most models need no writable disk."""

    def __init__(self) -> None:
        self._folder: Path | None = None

    def __call__(self) -> Path:
        self._folder = self._folder or Path(tempfile.mkdtemp(prefix="mxtrain-serve-"))
        return self._folder

    def holds(self, path: Path) -> bool:
        return self._folder is not None and path.is_relative_to(self._folder)

    def remove(self) -> None:
        if self._folder:
            shutil.rmtree(self._folder, ignore_errors=True)


def is_archive(path: Path) -> bool:
    return path.is_file() and (is_tar(path) or path.suffix.lower() in (".zip", ".gz"))


def is_weights(file: Path) -> bool:
    return file.suffix.lower() in _WEIGHTS


def list_model_files(model: Path) -> list[Path]:
    """A model's files, following symlinks and skipping hidden files and virtual environments.

    If `model` is one file of a pair, the only subfolder searched is code/.
    """
    files, seen = [], set()
    for name, folders, names in os.walk(folder_of(model), followlinks=True):
        if (real := os.path.realpath(name)) in seen or "pyvenv.cfg" in names:
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(each for each in folders if not each.startswith(_IGNORED_PREFIXES))
        if Path(name) == model.parent:
            folders[:] = {"code"}.intersection(folders)
        files += [Path(name, each) for each in sorted(names) if not each.startswith(".")]
    return [file for file in files if file.is_file()]


async def unpacked(archive: Path, scratch: Scratch) -> Path:
    depth = len(list(scratch().glob("model-*")))
    if depth == MAX_ARCHIVE_DEPTH:
        raise UserError(f"{archive.name} is nested inside two other archives. Pack the model once.")
    folder = scratch() / f"model-{depth}"
    folder.mkdir()
    await asyncio.to_thread(unpack_archive, archive, folder)
    return folder


def only_archive(files: list[Path]) -> Path | None:
    """The archive in a folder that has no weights, as when a model was packed twice."""
    archives = list(filter(is_tar, files))
    return archives[0] if len(archives) == 1 and not any(map(is_weights, files)) else None


def _defines_model(file: Path) -> bool:
    return is_weights(file) or file.suffix in (".json", ".py")


class FirstVersion:
    """Gives replacement workers the originally loaded model, even if its folder has changed."""

    def __init__(self, model: Path, scratch: Scratch, *, may_copy: bool) -> None:
        self._model, self._folder = model, folder_of(model)
        self._files, self._copy = self._list(), None
        is_small = (
            len(self._files) <= MAX_KEPT_FILES
            and sum(size for size, _ in self._files.values()) <= MAX_KEPT_BYTES
        )
        is_fixed = scratch.holds(model) or os.statvfs(model).f_flag & os.ST_RDONLY
        if may_copy and is_small and not is_fixed:
            with contextlib.suppress(OSError):  # without a copy, changes are still detected
                self._copy = self._copied(scratch() / "first-version")

    def spec_for_replacement(self, spec: WorkerSpec) -> WorkerSpec:
        """Raises HttpError if the model has changed and there is no copy."""
        now = self._list()
        # A script may write files next to its model, and that must not block a new worker.
        watched = [file for file in self._files if self._copy or _defines_model(file)]
        watched += [file for file in now if is_weights(file) or file.name in _DESCRIPTIONS]
        if all(now.get(file) == self._files.get(file) for file in watched):
            return spec
        if not self._copy:
            raise HttpError(
                500, f"{self._model} has changed since it was loaded. Load the model again."
            )
        script = spec.script and spec.script._replace(folder=self._in_copy(spec.script.folder))
        return dataclasses.replace(spec, model=self._in_copy(spec.model), script=script)

    def _in_copy(self, path: str) -> str:
        if not self._copy or not Path(path).is_relative_to(self._folder):
            return path
        return str(self._copy / Path(path).relative_to(self._folder))

    def _list(self) -> dict[Path, tuple[int, int]]:
        """Each file's size and ctime. Unlike mtime, ctime cannot be preserved by a copy."""
        found = {}
        for file in list_model_files(self._model):
            with contextlib.suppress(FileNotFoundError):
                status = file.stat()
                found[file] = status.st_size, status.st_ctime_ns
        return found

    def _copied(self, target: Path) -> Path:
        try:
            for file in self._files:
                copy = target / file.relative_to(self._folder)
                copy.parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(file, copy)
        except OSError:
            shutil.rmtree(target, ignore_errors=True)
            raise
        return target

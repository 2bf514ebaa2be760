"""The checkpoint folder. Only the leader reads and writes it, except for each rank's features."""

import contextlib
import itertools
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np

from mxtrain.engines.protocol import Arrays
from mxtrain.job.errors import UserError
from mxtrain.job.files import PARTIAL_SUFFIX, write_whole
from mxtrain.job.logs import log
from mxtrain.training.checkpoint_format import Checkpoint, Damaged, decode, encode
from mxtrain.training.state import State

_CHECKPOINT = re.compile(r"checkpoint-(\d+)-(\d+)\.safetensors")
_SNAPSHOT = re.compile(r"epoch-(\d+)\.safetensors")
_FEATURES = re.compile(r"features-(\d+)-(\d+)\.safetensors")
# SageMaker's agent puts these beside a file while and after it uploads it.
_UPLOADING = ".sagemaker-uploading"
_UPLOADED = ".sagemaker-uploaded"


class CheckpointFolder:
    def __init__(self, path: Path, keep: int) -> None:
        self.path = path
        self._keep = keep
        self._damaged: set[Path] = set()

    def save(self, checkpoint: Checkpoint) -> Path:
        position = checkpoint.state.position
        file = self.path / f"checkpoint-{position.stage}-{position.step:09d}.safetensors"
        self._write(file, encode(checkpoint))
        self._damaged.discard(file)
        self._prune()
        return file

    def newest(self) -> bytes | None:
        """The content of the newest intact checkpoint."""
        for file in self.path.glob(f"*.safetensors{PARTIAL_SUFFIX}"):
            file.unlink()  # a save that was killed
        for file in reversed(self._files(_CHECKPOINT)):
            try:
                content = _read(file)
                decode(content)
            except Damaged as reason:
                log.warning("Skipping the damaged checkpoint %s: %s", file, reason)
                self._damaged.add(file)
            else:
                return content
        if self._damaged:
            log.warning("No checkpoint in %s is intact, so training starts again", self.path)
        return None

    def peek(self) -> Checkpoint | None:
        """The checkpoint that `newest` will give. It logs and changes nothing."""
        for file in reversed(self._files(_CHECKPOINT)):
            with contextlib.suppress(Damaged):
                return decode(_read(file))
        return None

    def clear(self) -> None:
        """Delete the checkpoints, oldest first, so that a kill meanwhile leaves the newest."""
        for file in self._files(_CHECKPOINT):
            _delete(file)
        self.clear_features()

    def clear_features(self) -> None:
        for file in self._files(_FEATURES):
            _delete(file)

    def save_features(self, rank: int, first: int, key: str, batches: Sequence[Arrays]) -> None:
        """Save a rank's batches of features from `first` on. `key` identifies their source."""
        arrays = {name: np.concatenate([each[name] for each in batches]) for name in batches[0]}
        identity = {"key": key, "sizes": [len(each["rows"]) for each in batches]}
        self._write(
            self._features_file(rank, first), encode(Checkpoint(State(arrays), identity, {}))
        )

    def features(self, rank: int, first: int, key: Callable[[], str]) -> list[Arrays]:
        """The batches that `save_features` saved under this key, if any."""
        if (file := self._features_file(rank, first)).exists():
            with contextlib.suppress(Damaged):
                saved = decode(_read(file))
                ends, arrays = np.cumsum([0, *saved.identity["sizes"]]), saved.state.weights
                if saved.identity["key"] == key():
                    parts = itertools.starmap(slice, itertools.pairwise(ends))
                    return [{name: arrays[name][part] for name in arrays} for part in parts]
        return []

    def _features_file(self, rank: int, first: int) -> Path:
        return self.path / f"features-{rank}-{first:09d}.safetensors"

    def clear_snapshots(self) -> None:
        for file in self._files(_SNAPSHOT):
            _delete(file)

    def save_snapshot(self, epochs: int, weights: Arrays) -> None:
        """Keep weights for the final export here, as a restarted job has lost its model folder."""
        content = encode(Checkpoint(State(weights), {}, {}))
        self._write(self.path / f"epoch-{epochs:04d}.safetensors", content)

    def snapshots(self, up_to: int) -> Iterator[tuple[int, Arrays]]:
        for file in self._files(_SNAPSHOT):
            (epochs,) = _numbers(_SNAPSHOT, file)
            try:
                if epochs <= up_to:
                    yield epochs, decode(_read(file)).state.weights
            except Damaged as reason:
                log.warning("Not exporting %s: %s", file, reason)

    def _write(self, file: Path, content: bytes) -> None:
        write_whole(file, content)
        _marker(file, _UPLOADED).unlink(missing_ok=True)  # it was about the earlier content

    def _files(self, pattern: re.Pattern[str]) -> list[Path]:
        found = (file for file in self.path.glob("*.safetensors") if pattern.fullmatch(file.name))
        return sorted(found, key=lambda file: _numbers(pattern, file))

    def _prune(self) -> None:
        files = self._files(_CHECKPOINT)
        oldest_kept = [file for file in files if file not in self._damaged][-self._keep :][0]
        # SageMaker mirrors deletions, and uploads may lag: S3 must never be left with none.
        in_s3 = [f for f in files if f not in self._damaged and _marker(f, _UPLOADED).exists()][-1:]
        for file in files[: files.index(oldest_kept)]:
            # Deleting a file would break its upload, so a later save deletes it.
            is_uploading = (
                _marker(file, _UPLOADING).exists() and not _marker(file, _UPLOADED).exists()
            )
            if not is_uploading and file not in in_s3:
                _delete(file)


def _delete(file: Path) -> None:
    for doomed in (file, _marker(file, _UPLOADING), _marker(file, _UPLOADED)):
        with contextlib.suppress(OSError):
            doomed.unlink()


def _numbers(pattern: re.Pattern[str], file: Path) -> tuple[int, ...]:
    match = pattern.fullmatch(file.name)
    return tuple(map(int, match.groups())) if match else ()


def _marker(file: Path, suffix: str) -> Path:
    return file.with_name(file.name + suffix)


def _read(file: Path) -> bytes:
    try:
        return file.read_bytes()
    except OSError as error:
        raise UserError(f"Cannot read {file}: {error.strerror}. Make it readable.") from None

"""The job's input channels, and the role of each."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mxtrain.job.errors import UserError

TRAIN_NAMES = ("train", "training")
VALIDATION_NAMES = ("validation", "val", "valid", "eval", "test")
_OTHER_NAMES = ("train_lst", "validation_lst", "test_lst", "model", "code", "sm_drivers")


@dataclass(frozen=True)
class Channel:
    name: str
    path: Path
    """A folder, or one file in a local job. In Pipe mode, the FIFOs' name without `_N`."""
    mode: str = "File"
    sharded: bool = False
    content_type: str = ""
    record_wrapped: bool = False


@dataclass(frozen=True)
class Channels:
    folder: Path
    by_name: Mapping[str, Channel]

    @classmethod
    def find(cls, folder: Path, config: Mapping[str, Any]) -> "Channels":
        """The channels that `config` declares or, if it declares none, those in `folder`."""
        if not config and folder.is_dir():
            config = {entry.name: {} for entry in folder.iterdir() if entry.is_dir()}
        found = {
            name: Channel(
                name,
                _as_users_know_it(folder / name),
                mode=entry.get("TrainingInputMode") or "File",
                sharded=entry.get("S3DistributionType") == "ShardedByS3Key",
                content_type=entry.get("ContentType") or "",
                record_wrapped=entry.get("RecordWrapperType") == "RecordIO",
            )
            for name, entry in sorted(config.items())
        }
        return cls(folder, found)

    def get(self, *names: str) -> Channel | None:
        """The first of these channels that the job has, whatever its letter case."""
        folded = {name.lower(): channel for name, channel in self.by_name.items()}
        return next((folded[name] for name in names if name in folded), None)

    @property
    def train(self) -> Channel:
        if channel := self.get(*TRAIN_NAMES):
            return channel
        unclaimed = [
            channel
            for name, channel in self.by_name.items()
            if name.lower() not in (*VALIDATION_NAMES, *_OTHER_NAMES)
        ]
        if len(unclaimed) == 1:
            return unclaimed[0]
        raise UserError(
            f"There is no training channel (found: {', '.join(self.by_name) or 'none'}). Name one "
            f"'train', or mount the data at {self.folder / 'train'}."
        )

    @property
    def validation(self) -> Channel | None:
        return self.get(*VALIDATION_NAMES)

    @property
    def test(self) -> Channel | None:
        """The test channel, unless it serves as the validation data because there is no other."""
        channel = self.get("test")
        return None if channel == self.validation else channel

    @property
    def unused(self) -> list[str]:
        used = (self.train, self.validation, self.test)
        return [
            name
            for name, channel in self.by_name.items()
            if channel not in used and name.lower() not in _OTHER_NAMES
        ]


def _as_users_know_it(path: Path) -> Path:
    """Follow a local job's link to its channel, so that messages name the user's folder."""
    return path.resolve() if path.is_symlink() and path.is_dir() else path

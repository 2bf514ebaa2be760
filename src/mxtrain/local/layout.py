"""The folders of a local job: one real /opt/ml tree for each host."""

import contextlib
import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path

from mxtrain.job.errors import UserError
from mxtrain.job.files import json_bytes
from mxtrain.job.output_folder import locked
from mxtrain.job.paths import Paths

RESULT_FOLDERS = ("model", "checkpoints", "output")


class LocalJob:
    """A job's output folder. The leader writes straight into it, and other hosts cannot see it."""

    def __init__(self, folder: Path, hosts: int) -> None:
        self.paths = Paths(folder)
        self._private = folder / ".mxtrain"
        self.downloads = self._private / "downloads"
        names = [f"algo-{number}" for number in range(1, hosts + 1)]
        self.trees = {name: Paths(self._private / "hosts" / name) for name in names}
        self.leader = min(names)
        self.has_script = False
        self._restored: set[tuple[Path, int]] = set()

    def check_apart_from(self, channels: Mapping[str, Path]) -> None:
        root = self.paths.root.resolve()
        for name, path in channels.items():
            real = path.resolve()
            written = any(real.is_relative_to(root / folder) for folder in RESULT_FOLDERS)
            if written or root.is_relative_to(real):
                raise UserError(
                    f"--output {self.paths.root} would write into the channel {name} ({path}). "
                    "Choose a folder outside the channels."
                )

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        with locked(self.paths.root):
            try:
                yield
            finally:
                for tree in self.trees.values():  # a script's hyperparameters may be secret
                    (tree.config / "hyperparameters.json").unlink(missing_ok=True)

    def lay_out(
        self, channels: Mapping[str, Path], hyperparameters: Mapping[str, str], *, linked: bool
    ) -> None:
        """Create each host's tree. Channels and results are symlinks if `linked`, else mounts."""
        shutil.rmtree(self._private / "hosts", ignore_errors=True)
        for folder in RESULT_FOLDERS:
            (self.paths.root / folder).mkdir(exist_ok=True)
        for stale in (self.paths.failure, self.paths.success):
            stale.unlink(missing_ok=True)
        self.has_script = "sagemaker_program" in hyperparameters
        declared = {"TrainingInputMode": "File", "S3DistributionType": "FullyReplicated"}
        for host, tree in self.trees.items():
            tree.config.mkdir(parents=True)
            tree.channels.mkdir()
            for name, content in {
                "hyperparameters": hyperparameters,
                "inputdataconfig": dict.fromkeys(channels, declared),
                "resourceconfig": {"current_host": host, "hosts": sorted(self.trees)},
            }.items():
                (file := tree.config / f"{name}.json").touch(0o600)
                file.write_bytes(json_bytes(content))
            mounts = self.channel_mounts(channels) | self.result_mounts(host)
            for inside, outside in mounts.items():
                target = tree.root / inside
                target.parent.mkdir(exist_ok=True)
                if linked:
                    target.symlink_to(outside)
                elif outside.is_dir():
                    target.mkdir()  # or Docker would make it, as root
                else:
                    target.touch()
            if self.has_script and host != self.leader:
                # SageMaker restores a script's checkpoints to every host.
                shutil.copytree(self.paths.checkpoints, tree.checkpoints)
                self._restored |= set(map(_version, tree.checkpoints.rglob("*")))

    @staticmethod
    def channel_mounts(channels: Mapping[str, Path]) -> dict[Path, Path]:
        """Each channel's path within a tree, and the file or folder that belongs there."""
        return {
            Path("input/data", name, "" if path.is_dir() else path.name): path
            for name, path in channels.items()
        }

    def result_mounts(self, host: str) -> dict[Path, Path]:
        folders = RESULT_FOLDERS if host == self.leader else ()
        return {Path(folder): self.paths.root / folder for folder in folders}

    def collect(self) -> None:
        """Merge the other hosts' files into DIR, as SageMaker merges them into one archive."""
        for host, tree in self.trees.items():
            if host == self.leader:
                continue
            for ours, theirs in (
                (self.paths.model, tree.model),
                (self.paths.output_data, tree.output_data),
            ):
                if theirs.is_dir():
                    shutil.copytree(theirs, ours, dirs_exist_ok=True)
            for file in tree.checkpoints.rglob("*"):
                self._keep_checkpoint(file, file.relative_to(tree.checkpoints))
            if tree.failure.exists() and not self.paths.failure.exists():
                shutil.copy(tree.failure, self.paths.failure)

    def _keep_checkpoint(self, file: Path, name: Path) -> None:
        """Keep another host's checkpoint, unless it is only the copy that was restored to it."""
        if file.is_file() and _version(file) not in self._restored:
            (self.paths.checkpoints / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(file, self.paths.checkpoints / name)


def _version(file: Path) -> tuple[Path, int]:
    return file, file.lstat().st_mtime_ns

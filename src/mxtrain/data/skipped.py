"""Unusable samples: their errors, the max_bad_samples limit, and the list of skipped ones."""

import json
from pathlib import Path

from mxtrain.job.communicator import Communicator
from mxtrain.job.errors import UserError
from mxtrain.job.escaping import escaped
from mxtrain.job.files import write_whole
from mxtrain.job.logs import log

LIST_NAME = "skipped-samples.jsonl"
_LOGGED = 10


class NoLabels(UserError):
    """The samples lack the labels that the job needs, as in a competition's test set."""


class BadSample(Exception):
    """One sample is unusable. The message says why; the code that catches it adds the location."""


def refusal(where: str, problem: object, allowed: int = 0) -> UserError:
    where, problem = escaped(where), escaped(str(problem))
    if not allowed:
        return UserError(
            f"{where}: {problem}. Fix or remove this sample, or set max_bad_samples to skip bad "
            "samples."
        )
    return UserError(
        f"{where}: {problem}. There are now more bad samples than max_bad_samples={allowed}. Fix "
        "the data, or raise the limit."
    )


class SkippedSamples:
    """Tracks skipped samples. They are only skipped before training, so all hosts agree."""

    def __init__(self, allowed: int) -> None:
        self.allowed = allowed
        self._problems: dict[str, str] = {}
        self._agreed: list[tuple[str, str]] = []

    def add(self, where: str, problem: object) -> None:
        self._problems[where] = str(problem)
        self._check(len(self._problems) + len(self._agreed), where, problem)

    def agree(self, comm: Communicator, sharded: bool) -> None:
        """Merge the samples added since the last call, from every shard or from one replica."""
        own = list(self._problems.items()) if sharded or comm.rank == 0 else []
        self._problems.clear()
        for host, problems in zip(comm.hosts, comm.all_gather(own), strict=True):
            for where, problem in problems:
                self._agreed.append((f"{where} on {host}" if sharded else where, problem))
                self._check(len(self._agreed), *self._agreed[-1])

    def __len__(self) -> int:
        return len(self._agreed)

    def report(self, folder: Path | None) -> None:
        """Log the skipped samples, and the `folder` in which `save` will list them."""
        if not self._agreed:
            return
        for where, problem in self._agreed[:_LOGGED]:
            log.warning("Skipped %s: %s.", escaped(where), escaped(problem))
        listed = f"; {folder.resolve() / LIST_NAME} lists them" if folder else ""
        log.warning("Bad samples skipped: %d%s.", len(self._agreed), listed)

    def save(self, folder: Path) -> None:
        lines = [json.dumps({"sample": at, "problem": why}) + "\n" for at, why in self._agreed]
        if lines:
            write_whole(folder / LIST_NAME, "".join(lines).encode())
        else:
            (folder / LIST_NAME).unlink(missing_ok=True)  # left by an earlier run

    def _check(self, count: int, where: str, problem: object) -> None:
        if count > self.allowed:
            raise refusal(where, problem, self.allowed)

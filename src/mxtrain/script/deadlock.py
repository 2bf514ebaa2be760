"""Detects deadlocks between ranks by comparing their counts of kvstore and MPI calls."""

import itertools
import time
from collections.abc import Callable
from dataclasses import dataclass

from mxtrain.script.status_dir import SyncCounts
from mxtrain.supervisor.outcome import COMPLETED, Outcome

# Time allowed for delivery of a message that a rank sent just before it exited.
_IN_FLIGHT_SECONDS = 1.5
_EVEN_BATCHES = (
    "A synchronous kvstore needs the same number of batches on every host. Trim the shards to the "
    "same length, or use dist_async."
)
_SAME_CALLS = (
    "Every host must create the same kvstores, and call init and mxtrain.fit the same number of "
    "times."
)
_SAME_COLLECTIVES = (
    "Every rank must make the same collective calls. If the ranks have different batch counts, "
    "trim their shards to the same length."
)


@dataclass(frozen=True)
class RankStatus:
    rank: int
    label: str
    counts: SyncCounts
    outcome: Outcome | None

    @property
    def has_left(self) -> bool:
        """Whether the rank has stopped making calls, for a reason other than failure."""
        return self.outcome.status != "failed" if self.outcome else bool(self.counts.left_mpi)


class DeadlockDetector:
    def __init__(self, timeout: float, clock: Callable[[], float] = time.monotonic) -> None:
        self.ranks: dict[int, RankStatus] = {}
        self._timeout = timeout
        self._clock = clock
        self._changed_at: dict[int, float] = {}

    def record(self, status: RankStatus) -> None:
        self.ranks[status.rank] = status
        self._changed_at[status.rank] = self._clock()

    def find_in_kvstore(self) -> Outcome | None:
        """Return the job's outcome if a rank is waiting for a call that another will never make."""
        settled = self._clock() - max(self._changed_at.values(), default=0) > self._timeout
        behind = [each for each in self.ranks.values() if each.outcome or each.counts.waiting]
        for one, other in itertools.product(behind, self.ranks.values()):
            ours, theirs = one.counts, other.counts
            if one.outcome == COMPLETED:
                if reason := _kvstore_wait(ours, theirs, other.label):
                    return Outcome.failure(one.label, reason)
            elif not settled:
                continue  # the other rank may still save a checkpoint or reach the barrier
            elif one.outcome:
                if _kvstore_wait(ours, theirs, other.label):
                    return one.outcome
            elif theirs.steps > ours.steps and theirs.barriers < ours.barriers:
                return Outcome.failure(
                    one.label,
                    f"uneven batch counts: the script is waiting at a barrier after {ours.steps} "
                    f"steps, while {other.label} is waiting for it in step {ours.steps + 1}. "
                    f"{_EVEN_BATCHES}",
                )
        return None

    def find_in_mpi(self) -> dict[int, Outcome]:
        """Map each rank that is waiting for an exited rank to the failure to report."""
        left = [each for each in self.ranks.values() if each.has_left]
        rest = [each for each in self.ranks.values() if not each.has_left]
        return {
            other.rank: Outcome.failure(
                one.label,
                f"the script ended while {other.label} was waiting for it {where}. "
                f"{_SAME_COLLECTIVES}",
            )
            for one, other in itertools.product(reversed(left), rest)
            if (where := self._mpi_wait(one, other))
        }

    def find_horovod_stall(self) -> Outcome | None:
        """Detect a Horovod timeout with no exited rank. Ranks that have not noticed are stuck."""
        ranks = self.ranks.values()
        gave_up = [each.rank for each in ranks if each.outcome and each.outcome.is_effect]
        running = [each for each in ranks if not each.outcome and not each.has_left]
        if not gave_up or not running or any(each.has_left for each in ranks):
            return None
        if self._clock() - min(self._changed_at[rank] for rank in gave_up) < _IN_FLIGHT_SECONDS:
            return None
        return Outcome.failure(
            running[0].label,
            "the script stalled, and Horovod gave up waiting for it. If one step can take that "
            "long, raise sagemaker_mxtrain_stall_timeout.",
            retryable=True,
        )

    def _mpi_wait(self, left: RankStatus, other: RankStatus) -> str | None:
        ours, theirs = left.counts, other.counts
        if other.outcome:
            return "in a Horovod operation" if other.outcome.is_effect and ours.in_mpi else None
        if theirs.in_mpi and not ours.in_mpi:
            return "to start Horovod or MPI"
        if self._clock() - self._changed_at[other.rank] < _IN_FLIGHT_SECONDS:
            return None
        if theirs.in_collective and theirs.collectives > ours.collectives:
            return f"in MPI collective call number {theirs.collectives}"
        return "to send a message" if theirs.awaited == left.rank + 1 else None


def _kvstore_wait(ended: SyncCounts, other: SyncCounts, name: str) -> str | None:
    if other.joins > ended.joins:
        return f"the script ended while {name} was waiting for it to join training. {_SAME_CALLS}"
    if other.steps > ended.steps:
        return (
            f"uneven batch counts: the script ended after {ended.steps} steps, while {name} "
            f"was waiting for it in step {ended.steps + 1}. {_EVEN_BATCHES}"
        )
    if other.barriers > ended.barriers:
        return f"the script ended while {name} was waiting for it at a barrier. {_SAME_CALLS}"
    return None

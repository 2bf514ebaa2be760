"""Finds, from the hosts' tallies, a script whose hosts will wait for each other for ever."""

import itertools
from collections.abc import Callable, Mapping

from mxtrain.cluster.board import Tally
from mxtrain.cluster.outcome import COMPLETED, Outcome

_EVEN_BATCHES = (
    "A synchronous kvstore needs the same number of batches on every host. Cut the shards to one "
    "length, or use dist_async."
)
_SAME_CALLS = "Every host must make the same kvstores, and call init and mxtrain.fit as often."


class Lockstep:
    def __init__(self, patience: float, clock: Callable[[], float]) -> None:
        self._patience = patience
        self._clock = clock
        self._tallies: dict[str, Tally] = {}
        self._changed_at = clock()

    def hear(self, host: str, tally: Tally) -> None:
        self._tallies[host] = tally
        self._changed_at = self._clock()

    def deadlock(self, ended: Mapping[str, Outcome]) -> Outcome | None:
        """The job's verdict, if one host waits for something that another will never do."""
        settled = self._clock() - self._changed_at > self._patience
        behind = [host for host, tally in self._tallies.items() if host in ended or tally.waiting]
        for host, other in itertools.product(behind, self._tallies):
            ours, theirs = self._tallies[host], self._tallies[other]
            if ended.get(host) == COMPLETED:
                if reason := _left_behind(ours, theirs, other):
                    return Outcome.failure(host, reason)
            elif not settled:
                continue  # the other may yet save a checkpoint, or arrive at the barrier
            elif host in ended:
                if _left_behind(ours, theirs, other):
                    return ended[host]
            elif theirs.steps > ours.steps and theirs.barriers < ours.barriers:
                return Outcome.failure(
                    host,
                    f"uneven batch counts: the script waits at a barrier after {ours.steps} steps, "
                    f"while {other} waits for it in step {ours.steps + 1}. {_EVEN_BATCHES}",
                )
        return None

    def warnings(self) -> list[str]:
        """About a job that has succeeded, but hardly as its author meant."""
        tallies, found = self._tallies.values(), []
        if len(tallies) > 1 and not any(tally.joins for tally in tallies):
            found.append(
                f"The script never joined a distributed kvstore, so its {len(tallies)} hosts "
                "shared no gradients. Use kvstore='dist_sync', or one host."
            )
        if tallies and not any(tally.saved for tally in tallies):
            found.append("The script saved no model. Write it to the folder in SM_MODEL_DIR.")
        return found


def _left_behind(ended: Tally, other: Tally, name: str) -> str | None:
    if other.joins > ended.joins:
        return f"the script ended while {name} waits for it to join the training. {_SAME_CALLS}"
    if other.steps > ended.steps:
        return (
            f"uneven batch counts: the script ended after {ended.steps} steps, while {name} "
            f"waits for it in step {ended.steps + 1}. {_EVEN_BATCHES}"
        )
    if other.barriers > ended.barriers:
        return f"the script ended while {name} waits for it at a barrier. {_SAME_CALLS}"
    return None

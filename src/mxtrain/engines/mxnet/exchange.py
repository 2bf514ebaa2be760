"""Sums arrays over all devices of all hosts, through MXNet's kvstore.

The servers only sum. With the update on them, MXNet cannot save the optimizer's state and
ignores multipliers and changes of the rate.
"""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

from mxtrain.job.team import Team
from mxtrain.runtime.mxnet_import import mx

# A process can join the servers only once, and a key that is registered twice hangs them.
_keys = itertools.count()


@functools.cache
def _distributed_store(kind: str) -> Any:
    store = mx.kv.create(kind)
    # Otherwise a worker that raised waits at exit for the others, who wait for its gradients.
    mx.base.check_call(mx.base._LIB.MXKVStoreSetBarrierBeforeExit(store.handle, 0))
    return store


class Exchange:
    def __init__(self, kind: str, team: Team, devices: int) -> None:
        by_host = team.gather(devices)
        self.replicas: int = sum(by_host)
        self.first_replica: int = sum(by_host[: team.rank])
        self._team = team
        self._store = None
        if kind.startswith("dist"):
            self._store = _distributed_store(kind)
        elif devices > 1:
            self._store = mx.kv.create(kind)

    def summer(self, groups: Sequence[Sequence[Any]]) -> Callable[[], None]:
        """A function that replaces each group (one array for each device) by its sum."""
        store = self._store
        if store is None:
            return lambda: None
        keys = [next(_keys) for _ in groups]
        # Registering is itself a push. If it is still under way when the first gradients are
        # pushed, it is summed with them: so zeros of its own, and every host waits for it.
        store.init(keys, [mx.nd.zeros_like(group[0]) for group in groups])
        mx.nd.waitall()
        self._team.gather(None)

        def sum_groups() -> None:
            for order, (key, group) in enumerate(zip(keys, groups, strict=True)):
                store.pushpull(key, group, out=group, priority=-order)

        return sum_groups

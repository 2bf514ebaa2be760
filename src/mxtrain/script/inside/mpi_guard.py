"""Records when a rank starts and leaves Horovod or mpi4py, and which MPI call it waits in."""

import atexit
import functools
import json
import os
import sys
import threading
from collections.abc import Callable
from typing import Any

from mxtrain.script.status_dir import StatusDir

QUEUED_SECONDS = 600
"""How long a rank that leaves Horovod waits for the others to join its queued operations."""
_COLLECTIVES = (
    *("barrier", "bcast", "gather", "scatter", "allgather", "alltoall", "reduce", "allreduce"),
    *("scan", "exscan"),
)
_BUFFER_COLLECTIVES = ("Gatherv", "Scatterv", "Allgatherv", "Alltoallv", "Reduce_scatter")
_SOURCE_POSITIONS = {"recv": 1, "Recv": 1, "probe": 0, "Probe": 0}


def guard_horovod(basics: Any, status_dir: StatusDir) -> None:
    """Patch horovod.common.basics, which implements `hvd.init` and `hvd.shutdown`."""
    horovod = basics.HorovodBasics
    init = horovod.init

    @functools.wraps(init)
    def noting_init(*args: Any, **kwargs: Any) -> None:
        if "OMPI_COMM_WORLD_RANK" not in os.environ and len(json.loads(os.environ["SM_HOSTS"])) > 1:
            print(
                "WARNING: hvd.init() found only one rank, so each host will train alone. Set the "
                "hyperparameter sagemaker_mpi_enabled=true.",
                file=sys.stderr,
            )
        status_dir.set(in_mpi=1, left_mpi=0)
        init(*args, **kwargs)

    horovod.init = noting_init
    horovod.shutdown = _after_queued_operations(_leaving(horovod.shutdown, status_dir))


def guard_mpi4py(mpi: Any, status_dir: StatusDir) -> None:
    world = mpi.COMM_WORLD

    def collective(name: str) -> Callable[..., Any]:
        def call(comm: Any, *args: Any, **kwargs: Any) -> Any:
            on_world = int(comm == world)  # a communicator split from it has this class too
            status_dir.count(collectives=on_world, in_collective=on_world)
            try:
                return getattr(mpi.Intracomm, name)(comm, *args, **kwargs)
            finally:
                status_dir.count(in_collective=-on_world)

        return call

    def receiving(name: str, position: int) -> Callable[..., Any]:
        def call(comm: Any, *args: Any, **kwargs: Any) -> Any:
            source = args[position] if len(args) > position else kwargs.get("source", -1)
            status_dir.count(receives=1)
            status_dir.set(awaited=int(source) + 1 if comm == world and source >= 0 else 0)
            try:
                return getattr(mpi.Intracomm, name)(comm, *args, **kwargs)
            finally:
                status_dir.set(awaited=0)

        return call

    names = [*_COLLECTIVES, *map(str.capitalize, _COLLECTIVES), *_BUFFER_COLLECTIVES]
    methods = {name: collective(name) for name in (*names, "Split", "Dup")}
    methods |= {name: receiving(name, position) for name, position in _SOURCE_POSITIONS.items()}
    # Intracomm is compiled and cannot be patched, so subclass it.
    counting = type("Intracomm", (mpi.Intracomm,), methods)
    mpi.COMM_WORLD = counting(world)
    mpi.Finalize = _leaving(mpi.Finalize, status_dir)
    atexit.register(status_dir.set, left_mpi=1)  # mpi4py finalizes after all atexit handlers


def _leaving(shut_down: Callable[..., Any], status_dir: StatusDir) -> Callable[..., Any]:
    @functools.wraps(shut_down)
    def leave(*args: Any) -> Any:
        status_dir.set(left_mpi=1)
        return shut_down(*args)

    return leave


def _after_queued_operations(shut_down: Callable[..., Any]) -> Callable[..., Any]:
    """Finish queued allreduces first, since one rank's shutdown cancels them on every rank."""

    @functools.wraps(shut_down)
    def leave(*args: Any) -> None:
        # If no other rank ever joins the operation, the timer's shutdown ends the wait.
        limit = threading.Timer(QUEUED_SECONDS, shut_down, args)
        limit.start()
        try:
            if mx := sys.modules.get("mxnet"):
                mx.nd.waitall()
        finally:
            limit.cancel()
            limit.join()
            shut_down(*args)

    return leave

"""Joins the hosts' parts of an array."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from mxtrain.job.communicator import Communicator, all_gather_bytes


def all_gather_rows(comm: Communicator, rows: NDArray[Any]) -> NDArray[Any]:
    """All hosts' rows, concatenated in host order. They must have the same type and width."""
    if len(comm.hosts) == 1:
        return rows
    content = b"".join(all_gather_bytes(comm, rows.tobytes()))
    return np.frombuffer(content, rows.dtype).reshape(-1, *rows.shape[1:])

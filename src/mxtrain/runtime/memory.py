"""How much memory this process may really use."""

import functools
import os
from pathlib import Path

from mxtrain.runtime.cgroups import cgroup_values


@functools.cache
def half_the_memory(root: Path = Path("/")) -> int:
    """Half of the machine's memory or the container's limit, whichever is less."""
    limits = cgroup_values(root, "memory", v1=["memory.limit_in_bytes"], v2="memory.max")
    machine = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return min([machine, *(values[0] for values in limits)]) // 2

"""How many CPUs this process may really use."""

import os
from pathlib import Path

from mxtrain.runtime.cgroups import cgroup_values

THREADS_VARIABLE = "MXTRAIN_CPUS"
"""Overrides the CPU count. `mxtrain local` sets it to divide one machine among its hosts."""


def usable_cpus(root: Path = Path("/")) -> int:
    """The smaller of the affinity mask and the cgroup quota. `os.cpu_count` ignores both."""
    override = os.environ.get(THREADS_VARIABLE, "")
    if override.isdecimal() and int(override) > 0:
        return int(override)
    limits = cgroup_values(root, "cpu", v1=["cpu.cfs_quota_us", "cpu.cfs_period_us"], v2="cpu.max")
    quotas = (max(1, values[0] // values[1]) for values in limits if len(values) == 2)
    return min([len(os.sched_getaffinity(0)), *quotas])


def available_threads() -> int:
    first = os.environ.get("OMP_NUM_THREADS", str(usable_cpus())).partition(",")[0].strip()
    return max(1, int(first)) if first.isdecimal() else 1

"""Reads a container's resource limits from cgroups v1 or v2."""

from collections.abc import Iterator
from pathlib import Path


def cgroup_values(root: Path, controller: str, v1: list[str], v2: str) -> Iterator[list[int]]:
    """The numbers in the given files, for this process's cgroup and each ancestor with a limit."""
    for line in _read(root / "proc/self/cgroup").splitlines():
        _, controllers, group = line.split(":", 2)
        if controllers and controller not in controllers.split(","):
            continue
        mount, files = (controller, v1) if controllers else ("", [v2])
        own = Path(group.lstrip("/"))
        for folder in (root / "sys/fs/cgroup" / mount / each for each in (own, *own.parents)):
            words = " ".join(_read(folder / file) for file in files).split()
            if words and all(map(str.isdecimal, words)):  # "max" and -1 stand for no limit
                yield list(map(int, words))


def _read(file: Path) -> str:
    try:
        return file.read_text()
    except OSError:
        return ""

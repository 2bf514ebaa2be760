"""The files that each host leaves in its model folder. SageMaker merges them into one archive."""

import contextlib
import hashlib
import itertools
from collections.abc import Mapping
from pathlib import Path

_MOST_FILES = 20_000


def digests(folder: Path, since: float) -> dict[str, str]:
    """By name, for the files that have changed since that time."""
    found = {}
    for path in itertools.islice(folder.rglob("*"), _MOST_FILES):
        with contextlib.suppress(OSError):
            if path.is_file() and path.stat().st_ctime >= since:
                with path.open("rb") as file:
                    digest = hashlib.file_digest(file, "sha256").hexdigest()
                found[str(path.relative_to(folder))] = digest
    return found


def clash(by_host: Mapping[str, Mapping[str, str]]) -> str | None:
    """Which hosts wrote different files of one name, if any did."""
    for (host, ours), (other, theirs) in itertools.combinations(sorted(by_host.items()), 2):
        if names := sorted(name for name in ours if theirs.get(name, ours[name]) != ours[name]):
            return (
                f"{host} and {other} wrote different files named {names[0]!r} to their model "
                "folders, and the archive keeps only one of them."
            )
    return None

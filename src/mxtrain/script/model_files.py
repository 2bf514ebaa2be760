"""Detects clashes between the hosts' model files, which SageMaker merges into one archive."""

import contextlib
import hashlib
import itertools
from collections.abc import Mapping
from pathlib import Path

_MAX_FILES = 20_000


def digests(folder: Path, since: float) -> dict[str, str]:
    """The SHA-256 of each file changed after `since`, by relative path."""
    found = {}
    for path in itertools.islice(folder.rglob("*"), _MAX_FILES):
        with contextlib.suppress(OSError):
            if path.is_file() and path.stat().st_ctime >= since:
                with path.open("rb") as file:
                    digest = hashlib.file_digest(file, "sha256").hexdigest()
                found[str(path.relative_to(folder))] = digest
    return found


def clash(by_host: Mapping[str, Mapping[str, str]]) -> str | None:
    """Describe the first case of two hosts writing different content under one file name."""
    for (host, ours), (other, theirs) in itertools.combinations(sorted(by_host.items()), 2):
        if names := sorted(name for name in ours if theirs.get(name, ours[name]) != ours[name]):
            return (
                f"{host} and {other} wrote different files named {names[0]!r} to their model "
                "folders, and the archive keeps only one of them."
            )
    return None

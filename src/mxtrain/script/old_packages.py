"""Decides when code written for AWS's images needs old package versions, not just old names."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

OLD_PACKAGES_VARIABLE = "MXTRAIN_OLD_PACKAGES"
_IMPORTS_MXTRAIN = re.compile(
    rb"(?:^|;)[ \t]*(?:from[ \t]+|import[ \t]+(?:[\w. \t]+,[ \t]*)*)mxtrain\b", re.MULTILINE
)


def old_packages_for(code: Path) -> Path | None:
    """The folder containing pandas 1, which goes first on the import path of scripts in `code`.

    Code that imports mxtrain was not written for AWS's images, and `mxtrain.fit` needs pandas 2.
    """
    folder = os.environ.get(OLD_PACKAGES_VARIABLE)
    if not folder or any(map(_IMPORTS_MXTRAIN.search, _sources(code, "*.py"))):
        return None
    return Path(folder)


def may_call_pip(code: Path) -> bool:
    return any(re.search(rb"\bpip3?\b", each) for each in _sources(code, "*.py"))


def needs_old_protobuf(packages: Path) -> bool:
    """Whether a package has modules from protoc before 3.19 (mxboard does), needing protobuf 3."""
    return not (packages / "google/protobuf").exists() and any(
        b"FieldDescriptor(" in each and b"_USE_C_DESC" not in each
        for each in _sources(packages, "*_pb2.py")
    )


def _sources(folder: Path, pattern: str) -> Iterator[bytes]:
    files = (file for file in folder.rglob(pattern) if file.is_file() and os.access(file, os.R_OK))
    return map(Path.read_bytes, files)

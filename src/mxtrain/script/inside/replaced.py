"""Warns a script that uses mxtrain's Python API if it has installed incompatible packages."""

import functools
import sys
from types import ModuleType


def warn_of_replaced_packages(api: ModuleType) -> None:
    if note := replaced_packages_note():
        print(f"WARNING: {note}", file=sys.stderr)


@functools.cache
def replaced_packages_note() -> str:
    """Describe the incompatible packages, or return an empty string if there are none."""
    unmet = _unmet_requirements()
    return unmet and (
        f"mxtrain.fit and mxtrain.load need {unmet}. Use those versions in the script's "
        "requirements, or train without these functions."
    )


def _unmet_requirements() -> str:
    """Unmet requirements of mxtrain, and of pydantic, which an old typing_extensions breaks."""
    from importlib import metadata

    from packaging.requirements import Requirement

    unmet = []
    for requirement in map(Requirement, _requirements_of("mxtrain") + _requirements_of("pydantic")):
        if requirement.specifier and not requirement.marker:
            try:
                found = metadata.version(requirement.name)
            except metadata.PackageNotFoundError:
                continue
            if not requirement.specifier.contains(found, prereleases=True):
                unmet.append(f"{requirement} (the script has {found})")
    return ", ".join(unmet)


def _requirements_of(package: str) -> list[str]:
    from importlib import metadata

    return [line for each in metadata.distributions(name=package) for line in each.requires or ()]

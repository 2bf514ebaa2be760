"""Tells a script that uses mxtrain's Python API when its packages are not those that it needs."""

import functools
import sys
from types import ModuleType


def warn_of_replaced_packages(api: ModuleType) -> None:
    if note := replaced_packages_note():
        print(f"WARNING: {note}", file=sys.stderr)


@functools.cache
def replaced_packages_note() -> str:
    """Empty if all is well."""
    unmet = _unmet_demands()
    return unmet and (
        f"mxtrain.fit and mxtrain.load need {unmet}. Ask for those versions in the script's "
        "requirements, or train without them."
    )


def _unmet_demands() -> str:
    """mxtrain's own, and those of pydantic, which breaks beside an old typing_extensions."""
    from importlib import metadata

    from packaging.requirements import Requirement

    unmet = []
    for demand in map(Requirement, _demands_of("mxtrain") + _demands_of("pydantic")):
        if demand.specifier and not demand.marker:
            try:
                found = metadata.version(demand.name)
            except metadata.PackageNotFoundError:
                continue
            if not demand.specifier.contains(found, prereleases=True):
                unmet.append(f"{demand} (the script has {found})")
    return ", ".join(unmet)


def _demands_of(package: str) -> list[str]:
    from importlib import metadata

    return [line for each in metadata.distributions(name=package) for line in each.requires or ()]

"""Makes pip relax, with a warning, version pins that worked on AWS's images but cannot work here.

This patches pip itself, because pins also come from package metadata and a script's own pip calls.
"""

import copy
import fcntl
import functools
import os
import re
import sys
from pathlib import Path
from typing import Any

from mxtrain.runtime.import_hooks import after_import

MXNET_VERSION = "1.9.1"
_LOCK_VARIABLE = "MXTRAIN_PIP_TURN"
# These packages would shadow the job's MXNet, need GUI libraries, or refuse to install.
_OTHER_NAMES = {
    r"(aws-mx|aws-mxnet|mxnet)(-(cu\d+(mkl)?|mkl|native))?": "mxnet",
    "opencv-python": "opencv-python-headless",
    "opencv-contrib-python": "opencv-contrib-python-headless",
    "sklearn": "scikit-learn",
}
# Earlier versions have no wheel for Python 3.11, and their source fails or takes long to compile.
_OLDEST = {
    "aiohttp": "3.8.3",
    "cffi": "1.15.1",
    "dgl": "1.0.0",
    "greenlet": "1.1.3",
    "grpcio": "1.49.1",
    "h5py": "3.8.0",
    "horovod": "0.28.1",
    "llvmlite": "0.40.0",
    "lxml": "4.9.2",
    "matplotlib": "3.6.0",
    "mpi4py": "3.1.4",
    "mxnet": MXNET_VERSION,
    "numba": "0.57.0",
    "onnx": "1.13.0",
    "onnxruntime": "1.15.0",
    "opencv-contrib-python-headless": "4.5.5.62",
    "opencv-python-headless": "4.5.5.62",
    "pandas": "1.5.0",
    "pillow": "9.2.0",
    "pyarrow": "10.0.1",
    "pyyaml": "6.0",
    "pyzmq": "24.0.1",
    "scikit-image": "0.20.0",
    "scikit-learn": "1.1.3",
    "scipy": "1.9.2",
    "sentencepiece": "0.1.98",
    "shap": "0.42.0",
    "statsmodels": "0.13.3",
}
_STILL_BUILDS = {"pyyaml": "5.3.1"}
# Earlier versions install, but the images' pandas, Matplotlib and scikit-learn reject them. Pinned
# in an old `pip freeze`, they would make pip try every version of those three.
_OLDEST |= {
    "cycler": "0.10",
    "joblib": "1.2.0",
    "kiwisolver": "1.3.1",
    "pyparsing": "3.0.0",
    "python-dateutil": "2.8.1",
    "pytz": "2020.1",
    "threadpoolctl": "3.1.0",
}
# Earlier pydantic versions break on current `typing`, and GluonTS before 0.7 requires one.
_OLDEST_FOR_PACKAGES = _OLDEST | {"pydantic": "1.7,<2"}


@functools.cache
def install() -> None:
    after_import("pip._internal.req.req_install", _relax_requirements)
    after_import("pip._internal.commands.install", _ignore_user_option)
    after_import("pip._internal.commands.install", _lock_installs)


def lower_limits() -> list[str]:
    """Minimum versions as pip constraints, so a conflict does not build ever older releases."""
    return [f"{name}>={version}" for name, version in (_OLDEST | _STILL_BUILDS).items()]


def _ignore_user_option(module: Any) -> None:
    """Ignore --user: pip rejects it in a virtual environment, and this one is already private."""
    module.decide_user_install = lambda *args, **kwargs: False


def _lock_installs(module: Any) -> None:
    """Serialize installs: serving workers and MPI ranks all run pip in one shared environment."""
    run = module.InstallCommand.run

    @functools.wraps(run)
    def locked(*args: Any) -> Any:
        if _LOCK_VARIABLE in os.environ:  # a build's nested pip, whose parent holds the lock
            return run(*args)
        with Path(sys.prefix, "pyvenv.cfg").open() as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            os.environ[_LOCK_VARIABLE] = "1"
            try:
                return run(*args)
            finally:
                del os.environ[_LOCK_VARIABLE]

    module.InstallCommand.run = locked


def _relax_requirements(module: Any) -> None:
    """Patch InstallRequirement, which pip creates for every requirement, whatever its source."""
    initialize = module.InstallRequirement.__init__

    @functools.wraps(initialize)
    def adapting(self: Any, req: Any, comes_from: Any, *args: Any, **kwargs: Any) -> None:
        initialize(self, req, comes_from, *args, **kwargs)
        # pip has already dropped the requirements of extras that were not requested.
        if req and not self.link and ("extra" in str(self.markers) or self.match_markers()):
            self.req = _relaxed(req, getattr(comes_from, "name", None))

    module.InstallRequirement.__init__ = adapting


def _relaxed(requirement: Any, parent: str | None) -> Any:
    from importlib import metadata

    asked = re.sub(r"[-_.]+", "-", requirement.name).lower()
    name = next((new for old, new in _OTHER_NAMES.items() if re.fullmatch(old, asked)), asked)
    table = _OLDEST_FOR_PACKAGES if parent else _OLDEST
    oldest = metadata.version(name) if name == "numpy" else table.get(name)
    source = f", required by {parent}," if parent else ""
    described = f"{requirement.name}{requirement.specifier}{source}"
    adapted = copy.copy(requirement)  # pip caches them
    adapted.name = name
    if oldest and _requires_older_than(
        requirement.specifier, oldest.split(",")[0], _STILL_BUILDS.get(name)
    ):
        adapted.specifier = type(requirement.specifier)(f">={oldest}")
        _say(f"WARNING: {described} is too old to work here. Using {name}>={oldest}.")
    elif name != asked:
        _say(f"{described} is treated as {name}{requirement.specifier}.")
    else:
        return requirement
    return adapted


def _requires_older_than(specifier: Any, oldest: str, exception: str | None) -> bool:
    if exception and specifier.contains(exception):
        return False
    limits = (each for each in specifier if each.operator in ("==", "===", "~=", "<", "<="))
    return any(
        _numbers(limit.version) <= _numbers(oldest) and not limit.contains(oldest)
        for limit in limits
    )


def _numbers(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", version)]


@functools.cache  # pip revisits each requirement many times
def _say(message: str) -> None:
    print(message, file=sys.stderr)

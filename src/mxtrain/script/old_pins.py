"""Has pip pass over demands that held on AWS's images and cannot be met here, with a warning.

It works inside pip, because they also come from packages' metadata and from a script's own calls.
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
_TURN_VARIABLE = "MXTRAIN_PIP_TURN"
# These would hide the job's MXNet, need a display's libraries, or refuse to be installed.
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
# Earlier versions install, but the images' pandas, Matplotlib and scikit-learn refuse them. Left in
# an old `pip freeze`, they would have pip try every version of those three.
_OLDEST |= {
    "cycler": "0.10",
    "joblib": "1.2.0",
    "kiwisolver": "1.3.1",
    "pyparsing": "3.0.0",
    "python-dateutil": "2.8.1",
    "pytz": "2020.1",
    "threadpoolctl": "3.1.0",
}
# Earlier versions misread today's `typing`, and GluonTS before 0.7 asks for one.
_OLDEST_FOR_PACKAGES = _OLDEST | {"pydantic": "1.7,<2"}


@functools.cache
def install() -> None:
    after_import("pip._internal.req.req_install", _adapt_demands)
    after_import("pip._internal.commands.install", _ignore_user_option)
    after_import("pip._internal.commands.install", _take_turns)


def lower_limits() -> list[str]:
    """As constraints, they keep pip from trying the source of ever older versions in a conflict."""
    return [f"{name}>={version}" for name, version in (_OLDEST | _STILL_BUILDS).items()]


def _ignore_user_option(module: Any) -> None:
    """pip refuses --user in a virtual environment, which is the script's own already."""
    module.decide_user_install = lambda *args, **kwargs: False


def _take_turns(module: Any) -> None:
    """A server's workers and a host's ranks share the environment, and all run the script's pip."""
    run = module.InstallCommand.run

    @functools.wraps(run)
    def in_turn(*args: Any) -> Any:
        if _TURN_VARIABLE in os.environ:  # a build's own pip, whose parent has the turn
            return run(*args)
        with Path(sys.prefix, "pyvenv.cfg").open() as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            os.environ[_TURN_VARIABLE] = "1"
            try:
                return run(*args)
            finally:
                del os.environ[_TURN_VARIABLE]

    module.InstallCommand.run = in_turn


def _adapt_demands(module: Any) -> None:
    """pip makes an InstallRequirement of each demand, whatever its source."""
    initialize = module.InstallRequirement.__init__

    @functools.wraps(initialize)
    def adapting(self: Any, req: Any, comes_from: Any, *args: Any, **kwargs: Any) -> None:
        initialize(self, req, comes_from, *args, **kwargs)
        # pip has already dropped those of extras that nobody asked for.
        if req and not self.link and ("extra" in str(self.markers) or self.match_markers()):
            self.req = _attainable(req, getattr(comes_from, "name", None))

    module.InstallRequirement.__init__ = adapting


def _attainable(demand: Any, parent: str | None) -> Any:
    from importlib import metadata

    asked = re.sub(r"[-_.]+", "-", demand.name).lower()
    name = next((new for old, new in _OTHER_NAMES.items() if re.fullmatch(old, asked)), asked)
    table = _OLDEST_FOR_PACKAGES if parent else _OLDEST
    oldest = metadata.version(name) if name == "numpy" else table.get(name)
    source = f", which {parent} asks for," if parent else ""
    described = f"{demand.name}{demand.specifier}{source}"
    adapted = copy.copy(demand)  # pip caches them
    adapted.name = name
    if oldest and _ends_before(demand.specifier, oldest.split(",")[0], _STILL_BUILDS.get(name)):
        adapted.specifier = type(demand.specifier)(f">={oldest}")
        _say(f"WARNING: {described} is too old to work here. Using {name}>={oldest}.")
    elif name != asked:
        _say(f"{described} is taken to mean {name}{demand.specifier}.")
    else:
        return demand
    return adapted


def _ends_before(specifier: Any, oldest: str, exception: str | None) -> bool:
    if exception and specifier.contains(exception):
        return False
    limits = (each for each in specifier if each.operator in ("==", "===", "~=", "<", "<="))
    return any(
        _numbers(limit.version) <= _numbers(oldest) and not limit.contains(oldest)
        for limit in limits
    )


def _numbers(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", version)]


@functools.cache  # pip comes back to a demand many times
def _say(message: str) -> None:
    print(message, file=sys.stderr)

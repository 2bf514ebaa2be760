"""Imports MXNet 1.9.1 on today's Python and numpy: `from mxtrain.runtime.mxnet_import import mx`.

Importing MXNet needs numpy names and a standard module that no longer exist. They are patched in
during the import and removed afterwards, so other code sees an unmodified numpy.
"""

import contextlib
import importlib
import os
import re
import sys
import types
import warnings
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

import numpy

from mxtrain.runtime.cpus import usable_cpus
from mxtrain.runtime.libmxnet import load_library

_CONSTANTS = {
    "bool": bool,
    "int": int,
    "PZERO": 0.0,
    "NZERO": -0.0,
    "Inf": numpy.inf,
    "Infinity": numpy.inf,
    "PINF": numpy.inf,
    "NINF": -numpy.inf,
    "NaN": numpy.nan,
    "NAN": numpy.nan,
}


def _removed_function(name: str) -> Callable[..., NoReturn]:
    """A stub for a removed numpy function. MXNet lists these in `mx.np` but never calls them."""

    def removed(*args: Any, **kwargs: Any) -> NoReturn:
        raise NotImplementedError(f"numpy {numpy.__version__} has no {name}")

    removed.__name__ = name
    removed.__doc__ = ""
    return removed


@contextlib.contextmanager
def _removed_numpy_names() -> Iterator[None]:
    original: Any = numpy.__getattr__  # type: ignore[attr-defined,unused-ignore]

    def answer(name: str) -> Any:
        caller = sys._getframe(1).f_globals.get("__name__", "")
        try:
            return original(name)
        except AttributeError:
            if not caller.startswith("mxnet") or name.startswith("__"):
                raise
            return _CONSTANTS[name] if name in _CONSTANTS else _removed_function(name)

    vars(numpy)["__getattr__"] = answer
    try:
        yield
    finally:
        vars(numpy)["__getattr__"] = original


@contextlib.contextmanager
def _stand_in_modules() -> Iterator[None]:
    # MXNet optionally imports these for test helpers and a base class, which takes a second.
    modules: dict[str, Any] = {"scipy.stats": None, "sklearn.base": None}
    if sys.version_info >= (3, 12):
        version: Any = types.ModuleType("distutils.version")
        version.LooseVersion = version.StrictVersion = lambda text: [
            int(number) for number in re.findall(r"\d+", text)
        ]
        modules |= {"distutils": types.ModuleType("distutils"), "distutils.version": version}
    added = {name: module for name, module in modules.items() if name not in sys.modules}
    sys.modules.update(added)
    try:
        yield
    finally:
        for name in added:
            del sys.modules[name]


def _import_mxnet() -> Any:
    # By default MXNet counts the machine's cores, not the ones that this process may use.
    os.environ.setdefault("OMP_NUM_THREADS", str(usable_cpus()))
    os.environ.setdefault("MXNET_SUBGRAPH_VERBOSE", "0")
    # By default MKL-DNN caches kernels for every shape that a server has ever seen.
    os.environ.setdefault("MXNET_MKLDNN_CACHE_NUM", "512")
    load_library()  # its errors name the remedy
    with warnings.catch_warnings(), _removed_numpy_names(), _stand_in_modules():
        warnings.simplefilter("ignore")
        return importlib.import_module("mxnet")


mx: Any = _import_mxnet()

"""Reads the pickle in which MXNet sends an optimizer, and lets nothing else through."""

import io
import pickle
from collections.abc import Sequence
from importlib.machinery import PathFinder
from typing import Any

from mxtrain.job.errors import UserError

_LIBRARIES = ("mxnet", "gluoncv", "gluonnlp")
# What plain objects, containers and numpy's numbers are rebuilt from, by protocol 0's names.
_PLAIN_DATA = {
    "copy_reg": {"_reconstructor"},
    "__builtin__": {"object", "set", "frozenset", "xrange", "dict", "list", "long", "float"},
    "_codecs": {"encode"},
    "collections": {"OrderedDict", "defaultdict", "deque"},
    "numpy": {"dtype", "ndarray"},
    "numpy.core.multiarray": {"scalar", "_reconstruct"},
    "numpy._core.multiarray": {"scalar", "_reconstruct"},
}
_ON_THE_WORKERS = (
    "update on the workers: Trainer(update_on_kvstore=False), or MXNET_UPDATE_ON_KVSTORE=0"
)


def load_optimizer(mx: Any, content: bytes, folders: Sequence[str]) -> Any:
    """Classes may come from MXNet's libraries, or from the script's own modules in `folders`."""
    bases = (mx.optimizer.Optimizer, mx.lr_scheduler.LRScheduler)

    class Restricted(pickle.Unpickler):
        def find_class(self, module: str, name: str) -> Any:
            if name in _PLAIN_DATA.get(module, ()):
                return super().find_class(module, name)
            if module == "__main__":
                raise UserError(
                    f"The servers cannot load {name}, which is defined in the main script. Move "
                    f"it to a module of its own, or {_ON_THE_WORKERS}."
                )
            # An import runs code too, so the module is judged first.
            package = module.partition(".")[0]
            if package in _LIBRARIES or PathFinder.find_spec(package, list(folders)):
                found = super().find_class(module, name)
                if isinstance(found, type) and issubclass(found, bases):
                    return found
            raise UserError(
                f"The optimizer holds {module}.{name}, but the servers load only subclasses of "
                f"Optimizer and LRScheduler, and plain data. Remove it, or {_ON_THE_WORKERS}."
            )

    optimizer = Restricted(io.BytesIO(content)).load()
    if not isinstance(optimizer, mx.optimizer.Optimizer):
        raise UserError(f"The servers were sent {type(optimizer).__name__}, not an Optimizer.")
    return optimizer

"""A script's parameter server: it also runs the optimizer that the workers send it."""

import io
import pickle
import sys
import types
from collections.abc import Callable, Sequence
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any

from mxtrain.job.errors import UserError
from mxtrain.launch.parameter_server import Server, fail, serve
from mxtrain.runtime.libmxnet import ACCUMULATE
from mxtrain.script.inside import old_names
from mxtrain.script.old_packages import old_packages_for
from mxtrain.script.requirements import ScriptVenv
from mxtrain.script.spec import ScriptSpec
from mxtrain.script.status_dir import StatusDir
from mxtrain.supervisor.outcome import describe_error

_LIBRARIES = ("mxnet", "gluoncv", "gluonnlp")
# What pickle needs for plain objects, containers and numpy numbers, under protocol 0's names.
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


class OptimizingServer(Server):
    _wrapper: Any = None

    def _on_command(self, head: int, command: bytes, unused: int) -> None:
        if command == ACCUMULATE.encode():
            super()._on_command(head, command, unused)
        elif head == 0:
            _call_or_exit(self._set_optimizer, command)

    def _set_optimizer(self, content: bytes) -> None:
        status_dir, spec = StatusDir.of_this_job(), ScriptSpec.of_this_job()
        assert status_dir
        folders = [str(spec.file.parent), spec.code, str(ScriptVenv(status_dir.folder).packages)]
        # Importing this part of MXNet would start a second server.
        stock = "mxnet.kvstore.kvstore_server"
        sys.modules.setdefault(stock, types.ModuleType(stock))
        from mxtrain.runtime.mxnet_import import mx

        if self._wrapper is None:  # keep a single wrapper: collecting it frees the store
            self._wrapper = mx.kv.KVStore(self._store)
            sys.path[:0] = [*folders, *map(str, filter(None, [old_packages_for(Path(spec.code))]))]
            old_names.install()
        update = mx.optimizer.get_updater(load_optimizer(mx, content, folders))
        self._wrapper._set_updater(lambda *arguments: _call_or_exit(update, *arguments))


def load_optimizer(mx: Any, content: bytes, folders: Sequence[str]) -> Any:
    """Unpickle an optimizer, with classes from MXNet's libraries or the modules in `folders`."""
    bases = (mx.optimizer.Optimizer, mx.lr_scheduler.LRScheduler)

    class Restricted(pickle.Unpickler):
        def find_class(self, module: str, name: str) -> Any:
            if name in _PLAIN_DATA.get(module, ()):
                return super().find_class(module, name)
            if module == "__main__":
                raise UserError(
                    f"The parameter servers cannot load {name}, which is defined in the main "
                    f"script. Move it to a separate module, or {_ON_THE_WORKERS}."
                )
            # An import runs code too, so the module is checked first.
            package = module.partition(".")[0]
            if package in _LIBRARIES or PathFinder.find_spec(package, list(folders)):
                found = super().find_class(module, name)
                if isinstance(found, type) and issubclass(found, bases):
                    return found
            raise UserError(
                f"The optimizer refers to {module}.{name}, but the parameter servers load only "
                "subclasses of Optimizer and LRScheduler, and plain data. Remove it, or "
                f"{_ON_THE_WORKERS}."
            )

    optimizer = Restricted(io.BytesIO(content)).load()
    if not isinstance(optimizer, mx.optimizer.Optimizer):
        raise UserError(f"The servers were sent {type(optimizer).__name__}, not an Optimizer.")
    return optimizer


def _call_or_exit(work: Callable[..., object], *arguments: Any) -> None:
    """Exit on an exception. ctypes would swallow it, and the weights would silently be wrong."""
    try:
        work(*arguments)
    except BaseException as error:
        fail(describe_error(error, "the optimizer")[:700])


if __name__ == "__main__":
    serve(OptimizingServer)

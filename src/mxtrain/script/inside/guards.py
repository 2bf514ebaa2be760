"""Exception and import hooks, installed in every Python process of a script."""

import atexit
import collections
import ctypes
import functools
import importlib
import os
import sys
import traceback
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType, TracebackType
from typing import Any, NoReturn

import mxtrain
from mxtrain.runtime.import_hooks import after_import, before_import
from mxtrain.script.inside.mpi_guard import guard_horovod, guard_mpi4py
from mxtrain.script.inside.onnx_converters import fix_converters
from mxtrain.script.inside.replaced import replaced_packages_note, warn_of_replaced_packages
from mxtrain.script.inside.worker_updates import update_on_workers
from mxtrain.script.spec import ScriptSpec
from mxtrain.script.status_dir import StatusDir

WORKER_VARIABLE = "MXTRAIN_WORKER_PID"
_TRAINING_CALLS = {
    "horovod.mxnet": ("DistributedTrainer", "DistributedOptimizer"),
    "mxtrain.api": ("fit",),
}
_ZOO_REMEDY = (
    "Without network access, put the model zoo's .params file in a models/ folder of a channel, "
    "and set the environment variable MXNET_HOME to that channel's folder."
)
_mxnet_hooks: list[Callable[[Any], None]] = []
# Kept until exit: freeing one kvstore takes the whole process out of the cluster.
_stores: list[Any] = []


def after_mxnet(hook: Callable[[Any], None]) -> None:
    _mxnet_hooks.append(hook)


@functools.cache  # Python reads a virtual environment's .pth files twice
def install() -> None:
    if not (status_dir := StatusDir.of_this_job()):
        return
    sys.meta_path.insert(0, _MxnetImport())
    _report_uncaught_exceptions(status_dir)
    after_mxnet(lambda _: mxtrain.enable_gpus())
    # Importing Horovod may be what first imports MXNet, which adds a hook for after this import.
    before_import("horovod.mxnet", lambda _: None)
    after_mxnet(functools.partial(_guard_kvstores, status_dir=status_dir))
    after_mxnet(update_on_workers)
    before_import("mxtrain.api", warn_of_replaced_packages)
    after_import("mxnet.onnx.mx2onnx", fix_converters)
    after_import("horovod.common.basics", functools.partial(guard_horovod, status_dir=status_dir))
    if ScriptSpec.of_this_job().mpi:
        # Importing mpi4py.MPI starts MPI, which waits for every rank.
        before_import("mpi4py.MPI", lambda _: status_dir.set(in_mpi=1))
        after_import("mpi4py.MPI", functools.partial(guard_mpi4py, status_dir=status_dir))
    if not ScriptSpec.of_this_job().trains:
        for module, names in _TRAINING_CALLS.items():
            after_import(module, functools.partial(_exit_at, names))


def _exit_at(names: Sequence[str], module: ModuleType) -> None:
    for name in names:
        target = getattr(module, name)
        if isinstance(target, type):
            target.__init__ = _leave_training  # type: ignore[misc]
        else:
            setattr(module, name, _leave_training)


def _leave_training(*args: Any, **kwargs: Any) -> NoReturn:
    """Exit, or this host would train a separate model that replaces the job's in the archive."""
    print("Stopping the script before training starts: this host's instance group does not train.")
    sys.exit(0)


class _MxnetImport:
    """An import hook that loads MXNet the way mxtrain does, then installs the guards."""

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name != "mxnet" or not (real := PathFinder.find_spec(name)):
            return None
        spec = ModuleSpec(name, self, origin=real.origin)  # type: ignore[arg-type]
        spec.submodule_search_locations = real.submodule_search_locations
        return spec

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        sys.meta_path.remove(self)
        del sys.modules["mxnet"]  # the importer gets whatever replaces this empty module
        # The script is already importing one of these two modules; this imports the other.
        ours = importlib.import_module("mxtrain.runtime.mxnet_import")
        mx = vars(ours)["mx"] = importlib.import_module("mxnet")  # the hooks import it from there
        for hook in _mxnet_hooks:
            hook(mx)


def _report_uncaught_exceptions(status_dir: StatusDir) -> None:
    previous = sys.excepthook

    def report(
        kind: type[BaseException], error: BaseException, trace: TracebackType | None
    ) -> None:
        previous(kind, error, trace)
        from mxtrain.supervisor.outcome import describe_error

        # The script handles its own subprocesses' failures, unless other hosts depend on them.
        is_worker = os.environ.get(WORKER_VARIABLE) == str(os.getpid())
        if is_worker or _stores:
            spec = ScriptSpec.of_this_job()
            who = spec.program if is_worker else sys.argv[0]
            code = os.path.realpath(spec.code)
            first, _, rest = describe_error(error, who, own_code=code).partition("\n")
            frames = traceback.extract_tb(trace)
            is_zoo = {"get_model_file", "download"} <= {frame.name for frame in frames}
            is_api = any("/mxtrain/api/" in frame.filename for frame in frames)
            notes = [_ZOO_REMEDY if is_zoo else "", replaced_packages_note() if is_api else ""]
            status_dir.report_error("\n".join(filter(None, [first, *notes, rest])).rstrip())

    sys.excepthook = report


def _guard_kvstores(mx: Any, status_dir: StatusDir) -> None:
    """Make a distributed kvstore start the parameter servers, and count its calls."""
    create = mx.kvstore.create

    @functools.wraps(create)
    def guarded(name: Any = "local") -> Any:
        is_worker = os.environ.get("DMLC_ROLE", "worker") == "worker"
        if not is_worker or not isinstance(name, str) or "dist" not in name.lower():
            return create(name)
        if not ScriptSpec.of_this_job().trains:
            _leave_training()
        status_dir.count(joins=1)
        port = status_dir.server_variables()["DMLC_PS_ROOT_PORT"]
        if os.environ.get("DMLC_PS_ROOT_PORT", port) != port:
            return create(name)  # the script runs its own servers
        status_dir.ask_for_servers()
        store = create(name)
        _stores.append(store)
        # Otherwise a worker that raised waits at exit for the others, which wait for its gradients.
        mx.base.check_call(mx.base._LIB.MXKVStoreSetBarrierBeforeExit(store.handle, 0))
        _count_calls(store, status_dir, synchronous="_async" not in name.lower())
        _finish_sparse_pulls(store)
        return store

    mx.kvstore.create = mx.kvstore.base.create = guarded
    atexit.register(_free_stores, mx)


def _free_stores(mx: Any) -> None:
    """Free the kvstores before exit. If their threads outlive it, the process aborts."""
    for store in reversed(_stores):
        handle, store.handle = store.handle, ctypes.c_void_p()
        mx.base.check_call(mx.base._LIB.MXKVStoreFree(handle))


def _finish_sparse_pulls(store: Any) -> None:
    """Make `row_sparse_pull` wait for its rows.

    MXNet keeps one list of rows for each key. A later push or pull of that key can overwrite it
    while this pull is still in flight, which aborts the worker or the server.
    """
    pull = store.row_sparse_pull

    def wait(arrays: Any) -> None:
        for each in arrays if isinstance(arrays, list | tuple) else [arrays]:
            wait(each) if isinstance(each, list | tuple) else each.wait_to_read()

    def waiting(key: Any, out: Any = None, *args: Any, **kwargs: Any) -> None:
        pull(key, out, *args, **kwargs)
        wait(out)

    store.row_sparse_pull = waiting


def _count_calls(store: Any, status_dir: StatusDir, *, synchronous: bool) -> None:
    pushes: collections.Counter[Any] = collections.Counter()
    steps = 0

    def push(method: Callable[..., Any], key: Any, *args: Any, **kwargs: Any) -> None:
        nonlocal steps
        method(key, *args, **kwargs)
        for each in key if isinstance(key, list | tuple) else (key,):
            pushes[each] += 1
            if pushes[each] > steps:
                steps += 1
                status_dir.count(steps=1)

    def barrier(method: Callable[..., Any], *args: Any, **kwargs: Any) -> None:
        status_dir.count(barriers=1, waiting=1)
        try:
            method(*args, **kwargs)
        finally:
            status_dir.count(waiting=-1)

    for name in ("init", "broadcast", "_barrier"):
        setattr(store, name, functools.partial(barrier, getattr(store, name)))
    for name in ("push", "pushpull") if synchronous else ():
        setattr(store, name, functools.partial(push, getattr(store, name)))

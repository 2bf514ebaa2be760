"""Makes Gluon's Trainer and Module update their weights on the workers, as they do on one host.

By default MXNet updates on the servers, with a copy of the optimizer from the first step. That copy
misses later learning rate changes and Gluon's multipliers, and its state cannot be saved.
"""

import contextlib
import functools
import inspect
import os
from collections.abc import Iterable, Iterator
from typing import Any

_VARIABLE = "MXNET_UPDATE_ON_KVSTORE"


def update_on_workers(mx: Any) -> None:
    _note_own_optimizers(mx.kv.KVStore)
    _change_trainer(mx.gluon.Trainer)
    _change_module(mx.mod.Module)


def _note_own_optimizers(store_class: Any) -> None:
    set_optimizer = store_class.set_optimizer

    @functools.wraps(set_optimizer)
    def noting(store: Any, optimizer: Any) -> None:
        set_optimizer(store, optimizer)
        store.mxtrain_has_optimizer = True

    store_class.set_optimizer = noting


def _sums_on_servers(store: Any) -> bool:
    """Whether the servers only need to sum gradients. With `dist_async` they must also update.

    `store` is a kvstore, its name or None.
    """
    kind = store if isinstance(store, str) else getattr(store, "type", "")
    return "dist" in kind and "async" not in kind and not hasattr(store, "mxtrain_has_optimizer")


@contextlib.contextmanager
def _by_default_on_workers(applies: bool) -> Iterator[None]:
    """Set the variable for one call only, so local kvstores and a script's setting are kept."""
    if not applies or _VARIABLE in os.environ:
        yield
        return
    os.environ[_VARIABLE] = "0"
    try:
        yield
    finally:
        del os.environ[_VARIABLE]


def _wait_for(arrays: Iterable[Any]) -> None:
    """Wait for the initial weights, or the first gradients can overtake and replace them."""
    for array in arrays:
        array.wait_to_read()


def _change_trainer(trainer_class: Any) -> None:
    init_kvstore, init_params = trainer_class._init_kvstore, trainer_class._init_params
    update = trainer_class._update

    def choosing(trainer: Any) -> None:
        # MXNet ignores the variable for sparse arrays, or if `update_on_kvstore` is set.
        with _by_default_on_workers(_sums_on_servers(trainer._kvstore_params["kvstore"])):
            init_kvstore(trainer)

    def waiting(trainer: Any) -> None:
        new = [each for each in trainer._params_to_init if each._data and each._stype == "default"]
        init_params(trainer)
        if trainer._distributed:
            _wait_for(array for each in new for array in each._data)

    def updating_alike(trainer: Any, ignore_stale_grad: bool = False) -> None:
        """Update weights that only another host used too, or the hosts would diverge."""
        if ignore_stale_grad and trainer._distributed and not trainer._update_on_kvstore:
            for each in trainer._params:
                for array in each.list_data() if each.grad_req != "null" else ():
                    array._fresh_grad = True
        update(trainer, ignore_stale_grad)

    trainer_class._init_kvstore, trainer_class._init_params = choosing, waiting
    trainer_class._update = updating_alike


def _change_module(module_class: Any) -> None:
    init_optimizer = module_class.init_optimizer

    @functools.wraps(init_optimizer)
    def choosing(module: Any, *arguments: Any, **options: Any) -> None:
        given = inspect.signature(init_optimizer).bind(module, *arguments, **options).arguments
        group, before = module._exec_group, module._kvstore
        arrays = [*group.param_arrays, *(group.grad_arrays or ())] if group else []
        is_dense = all(each[0] is None or each[0].stype == "default" for each in arrays if each)
        with _by_default_on_workers(is_dense and _sums_on_servers(given.get("kvstore"))):
            init_optimizer(module, *arguments, **options)
        store = module._kvstore
        if store is before or not _sums_on_servers(store) or module._update_on_kvstore:
            return
        # MXNet leaves each host with its own random weights in this case.
        for name, copies in zip(module._param_names, group.param_arrays, strict=True):
            store.pull(name, out=copies)
        _wait_for(array for copies in group.param_arrays for array in copies)
        module._params_dirty = True
        # The servers identified weights by name. Here each device's copy has its own index.
        devices = range(len(module._context))
        module._optimizer.idx2name = dict(enumerate(n for n in group.param_names for _ in devices))

    module_class.init_optimizer = choosing

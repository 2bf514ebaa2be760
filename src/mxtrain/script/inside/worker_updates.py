"""Has Gluon's Trainer and Module update their weights on the workers, as they do on one host.

On the servers, MXNet's default, the optimizer is a copy from the first step: it misses later
learning rates and Gluon's multipliers, and its state cannot be saved.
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
    """`store` is a kvstore, its name or None. With `dist_async` the servers have to update."""
    kind = store if isinstance(store, str) else getattr(store, "type", "")
    return "dist" in kind and "async" not in kind and not hasattr(store, "mxtrain_has_optimizer")


@contextlib.contextmanager
def _by_default_on_workers(applies: bool) -> Iterator[None]:
    """For one call, since a store of one host and a script's own setting are left alone."""
    if not applies or _VARIABLE in os.environ:
        yield
        return
    os.environ[_VARIABLE] = "0"
    try:
        yield
    finally:
        del os.environ[_VARIABLE]


def _wait_for(arrays: Iterable[Any]) -> None:
    """Or the first gradients can overtake the first weights, and come back in their place."""
    for array in arrays:
        array.wait_to_read()


def _change_trainer(trainer_class: Any) -> None:
    init_kvstore, init_params = trainer_class._init_kvstore, trainer_class._init_params
    update = trainer_class._update

    def choosing(trainer: Any) -> None:
        # For sparse weights and gradients, and with `update_on_kvstore`, it ignores the variable.
        with _by_default_on_workers(_sums_on_servers(trainer._kvstore_params["kvstore"])):
            init_kvstore(trainer)

    def waiting(trainer: Any) -> None:
        new = [each for each in trainer._params_to_init if each._data and each._stype == "default"]
        init_params(trainer)
        if trainer._distributed:
            _wait_for(array for each in new for array in each._data)

    def updating_alike(trainer: Any, ignore_stale_grad: bool = False) -> None:
        """A weight that only another host has used has a gradient too, and must follow it."""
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
        # The servers knew the weights by name. Here each device's copy has an index of its own.
        devices = range(len(module._context))
        module._optimizer.idx2name = dict(enumerate(n for n in group.param_names for _ in devices))

    module_class.init_optimizer = choosing

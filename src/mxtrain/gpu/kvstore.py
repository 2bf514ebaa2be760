"""A kvstore's methods for arrays on GPUs.

A single-host store keeps a dense key on a GPU from its first push. Everything else goes to the real
store through host copies: other hosts' gradients, sparse arrays and compression.
"""

import contextlib
import zlib
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from mxtrain.gpu import copies, queue
from mxtrain.gpu.handles import Array, Handle, NDArray, is_held, is_sparse, listed, wrap
from mxtrain.runtime.mxnet_import import mx

_STOCK = {
    name: getattr(mx.kv.KVStore, name).__wrapped__
    for name in ("init", "broadcast", "push", "pull", "pushpull", "row_sparse_pull")
}


def _by_key(key: Any, value: Any) -> dict[Any, list[Array]]:
    if not isinstance(key, list | tuple):
        return {key: listed(value)}
    assert len(key) == len(value), "there must be a value for each key"
    grouped: dict[Any, list[Array]] = {}
    for each, arrays in zip(key, value, strict=True):
        grouped.setdefault(each, []).extend(listed(arrays))
    return grouped


def _residents(store: Any) -> dict[Any, Array]:
    return vars(store).setdefault("mxtrain_residents", {})


def init(store: Any, key: Any, value: Any) -> None:
    for each, arrays in _by_key(key, value).items():
        _STOCK["init"](store, each, [copies.on_host(array) for array in arrays])


def broadcast(store: Any, key: Any, value: Any, out: Any, priority: int = 0) -> None:
    outs = _by_key(key, out)
    for each, arrays in _by_key(key, value).items():
        with _received(outs[each]) as real:
            _STOCK["broadcast"](store, each, [*map(copies.on_host, arrays)], real, priority)


def push(store: Any, key: Any, value: Any, priority: int = 0) -> None:
    for each, arrays in _by_key(key, value).items():
        if _stays_on_gpu(store, each, arrays):
            _push_here(store, each, arrays)
        else:
            _STOCK["push"](store, each, _sent(store, arrays), priority)


def pull(
    store: Any, key: Any, out: Any = None, priority: int = 0, ignore_sparse: bool = True
) -> None:
    assert out is not None
    for each, arrays in _by_key(key, out).items():
        if each in _residents(store):
            wanted = [array for array in arrays if not (ignore_sparse and is_sparse(array))]
            _copy(_residents(store)[each], wanted)
        else:
            with _received(arrays) as real:
                _STOCK["pull"](store, each, real, priority, ignore_sparse)


def pushpull(store: Any, key: Any, value: Any, out: Any = None, priority: int = 0) -> None:
    outs = _by_key(key, value if out is None else out)
    for each, arrays in _by_key(key, value).items():
        if _stays_on_gpu(store, each, arrays):
            _push_here(store, each, arrays)
            pull(store, each, outs[each])
        else:
            with _received(outs[each]) as real:
                _STOCK["pushpull"](store, each, _sent(store, arrays), real, priority)


def row_sparse_pull(
    store: Any, key: Any, out: Any = None, priority: int = 0, row_ids: Any = None
) -> None:
    def on_host(arrays: Any) -> Any:
        return copies.on_host(arrays) if isinstance(arrays, NDArray) else [*map(on_host, arrays)]

    assert out is not None and row_ids is not None
    if _residents(store).keys() & _by_key(key, out):
        raise mx.MXNetError("row_sparse_pull needs a key that was initialized as row_sparse.")
    _STOCK["row_sparse_pull"](store, key, on_host(out), priority, on_host(row_ids))


def _sent(store: Any, arrays: Sequence[Array]) -> list[Array]:
    """Real arrays for a push, summed first for a dist store. A local one compresses per device."""
    if len(arrays) > 1 and all(map(is_held, arrays)) and "dist" in store.type:
        total = _empty_like(arrays[0])
        _sum_later(queue.Phase.SUM, arrays, [total])
        arrays = [total]
    return [copies.on_host(array, mx.cpu(array.context.device_id)) for array in arrays]


@contextlib.contextmanager
def _received(outs: Sequence[Array]) -> Iterator[list[Array]]:
    """Real arrays to pull into. Their values are then copied to `outs`."""
    held = [array for array in outs if is_held(array)]
    staged = [mx.nd.empty(held[0].shape, copies.CPU, held[0].dtype)] if held else []
    yield [*staged, *(copies.on_host(array) for array in outs if not is_held(array))]
    if held:
        copies.upload_later(staged[0], held)


def _stays_on_gpu(store: Any, key: Any, arrays: Sequence[Array]) -> bool:
    residents = _residents(store)
    if key in residents:
        return True
    is_local = "dist" not in store.type and not vars(store).get("mxtrain_compresses")
    if (
        not is_local
        or key not in vars(store).get("mxtrain_dense_keys", ())
        or not all(map(is_held, arrays))
    ):
        return False
    # Spread the updates over the GPUs. Optimizers count steps per GPU, so a key stays on one.
    number = key if isinstance(key, int) else zlib.crc32(key.encode())
    stored = _empty_like(arrays[number % len(arrays)])
    pull(store, key, stored)
    residents[key] = stored
    return True


def _push_here(store: Any, key: Any, arrays: Sequence[Array]) -> None:
    stored = _residents(store)[key]
    total = stored if store._updater is None else _empty_like(stored)
    if not all(is_held(x) and (x.shape, x.dtype) == (stored.shape, stored.dtype) for x in arrays):
        with mx.autograd.pause():
            mx.nd.add_n(*[array.as_nd_ndarray() for array in arrays]).copyto(total)
    else:
        _sum_later(queue.Phase.SUM, arrays, [total])
    if store._updater is not None:
        with mx.autograd.pause():
            store._updater(key, total, stored)


def _copy(stored: Array, outs: Sequence[Array]) -> None:
    if all(is_held(x) and (x.shape, x.dtype) == (stored.shape, stored.dtype) for x in outs):
        _sum_later(queue.Phase.COPY, [stored], outs)
        return
    with mx.autograd.pause():
        for out in outs:
            stored.copyto(out.as_nd_ndarray())


def _empty_like(array: Array) -> Array:
    tensor = torch.empty_like(array.handle.tensor, memory_format=torch.contiguous_format)
    return wrap(Handle(tensor, array.handle.place))


def _sum_later(phase: queue.Phase, sources: Sequence[Array], targets: Sequence[Array]) -> None:
    """Queue setting each target to the sum of the sources."""
    if targets:
        handles = [array.handle for array in (*sources, *targets)]
        common = len(sources), handles[0].tensor.dtype, *(handle.place for handle in handles)
        tensors = [handle.tensor for handle in handles]
        queue.add(phase, _sum_all, common, tensors, tensors)


def _sum_all(common: Any, items: list[list[Tensor]]) -> None:
    """Run the queued sums, moving all keys between two devices as one block."""
    count, _, *places = common
    columns, device = list(zip(*items, strict=True)), places[count].device
    total = flattened(columns[0]).to(device)
    for column in columns[1:count]:
        total += flattened(column).to(device)
    for column, place in zip(columns[count:], places[count:], strict=True):
        unflatten_into(column, total.to(place.device))


def flattened(tensors: Sequence[Tensor]) -> Tensor:
    return torch.cat([x.reshape(-1) for x in tensors])


def unflatten_into(tensors: Sequence[Tensor], flat: Tensor) -> None:
    parts = flat.split([x.numel() for x in tensors])
    torch._foreach_copy_(
        list(tensors), [part.view(x.shape) for part, x in zip(parts, tensors, strict=True)]
    )

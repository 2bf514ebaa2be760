"""Redirects MXNet's front end to PyTorch wherever a gpu context or one of its arrays appears.

PyTorch is imported on the first such call. MXNet is frozen, so the patched names cannot change.
"""

import ctypes
import functools
import operator
import sys
from collections.abc import Callable, Sequence
from typing import Any

from mxtrain.gpu import choice, startup
from mxtrain.gpu.handles import GPU_TYPE, OURS, Array, Handle, NDArray, involves_gpu, listed
from mxtrain.gpu.startup import implementation
from mxtrain.job.errors import UserError
from mxtrain.runtime.import_hooks import after_import, before_import
from mxtrain.runtime.mxnet_import import mx

_LIBRARY = mx.base._LIB
_LATE_METRICS = (
    *("Accuracy", "TopKAccuracy", "Perplexity", "CrossEntropy", "NegativeLogLikelihood"),
    *("MAE", "MSE", "RMSE", "Loss"),
)
_COLLECTIVES = (
    *("allreduce", "allreduce_", "grouped_allreduce", "grouped_allreduce_", "allgather"),
    *("grouped_allgather", "broadcast", "broadcast_", "alltoall", "reducescatter"),
    "grouped_reducescatter",
)


def install(*, reports_gpus: bool) -> None:
    """Patch MXNet. Without PyTorch no GPUs are reported, so scripts can fall back to the CPU."""
    _redirect_arrays()
    _redirect_operators()
    _redirect_autograd()
    _redirect_graphs()
    _redirect_kvstores()
    _redirect_random_seed()
    _refuse_the_rest()
    _keep_horovod_local()
    after_import("horovod.mxnet", _redirect_horovod)
    if reports_gpus:
        _report_gpus()


def _replace(owner: Any, name: str, new: Any) -> None:
    """Replace an attribute, also in the package's other modules that imported it by name."""
    old = getattr(owner, name)
    setattr(owner, name, new)
    if isinstance(owner, type(sys)):
        package = owner.__name__.partition(".")[0]
        for module_name, module in list(sys.modules.items()):
            if module_name.partition(".")[0] == package and vars(module).get(name) is old:
                setattr(module, name, new)


def _either(stock: Any, target: str, when: Callable[..., object], *extra: Any) -> Any:
    @functools.wraps(stock, updated=())
    def either(*arguments: Any, **options: Any) -> Any:
        if when(*arguments, **options):
            return implementation(target)(*extra, *arguments, **options)
        return stock(*arguments, **options)

    return either


def _redirect(
    owner: Any, name: str, target: str, when: Callable[..., object] = involves_gpu
) -> None:
    _replace(owner, name, _either(getattr(owner, name), target, when))


def _surround(
    owner: Any, name: str, target: str, when: Callable[..., object] = involves_gpu
) -> None:
    """Like `_redirect`, but the target gets the stock function as its first argument."""
    stock = getattr(owner, name)
    _replace(owner, name, _either(stock, target, when, stock))


def _held(array: Array, *_: Any, **__: Any) -> bool:
    return type(array.handle) is Handle


def _ours(array: Array, *_: Any, **__: Any) -> bool:
    return type(array.handle) in OURS


def _redirect_arrays() -> None:
    base, numpy_array = mx.nd._internal.NDArrayBase, mx.np.ndarray

    def initialize(array: Array, handle: Any, writable: bool = True) -> None:
        array.handle, array.writable = handle, writable

    def free(array: Array, real: Any = _LIBRARY.MXNDArrayFree, held: type = Handle) -> None:
        if type(array.handle) is not held:
            real(array.handle)

    base.__init__, base.__del__ = initialize, free
    for owner, name, read, kinds in (
        *((NDArray, name, name, (Handle,)) for name in ("shape", "dtype", "stype")),
        (NDArray, "context", "place.context", OURS),
        (numpy_array, "ctx", "place.context", OURS),
    ):
        setattr(owner, name, _read_from_handle(getattr(owner, name), read, kinds))
    for owner, name, target in (
        (NDArray, "reshape", "reshape"),
        (NDArray, "_at", "at"),
        (NDArray, "_slice", "rows"),
        (NDArray, "_get_nd_basic_indexing", "basic_indexing"),
        (numpy_array, "_get_np_basic_indexing", "basic_indexing"),
        (NDArray, "as_np_ndarray", "as_numpy_style"),
        (numpy_array, "as_nd_ndarray", "as_classic"),
        (NDArray, "asnumpy", "asnumpy"),
        (NDArray, "_sync_copyfrom", "copy_from_numpy"),
        (NDArray, "wait_to_read", "wait_to_read"),
        (NDArray, "_to_shared_mem", "to_shared_memory"),
    ):
        _redirect(owner, name, f"arrays:{target}", _held)
    _redirect(NDArray, "__getstate__", "arrays:pickled_state", _ours)
    _redirect(NDArray, "__setstate__", "arrays:restore_state", lambda _, saved: "gpu" in saved)
    for module in (mx.nd.ndarray, mx.np.multiarray):
        _redirect(module, "_new_alloc_handle", "arrays:allocate")
    _redirect(mx.np.multiarray, "_reshape_view", "arrays:reshape", _held)
    _redirect(mx.nd.sparse, "_new_alloc_handle", "arrays:allocate_sparse")
    _redirect(mx.nd.ndarray, "waitall", "arrays:wait_for_all", lambda: startup.is_started)
    _redirect(mx.nd.ndarray, "to_dlpack_for_read", "arrays:to_dlpack")
    _redirect(mx.nd.ndarray, "to_dlpack_for_write", "arrays:to_dlpack")
    _redirect(mx.nd.ndarray, "from_dlpack", "arrays:from_dlpack", _is_cuda_capsule)
    name = "MXNDArraySyncCopyFromNDArray"
    _redirect(
        _LIBRARY, name, "arrays:copy_into_sparse", lambda _, source, __: type(source) is Handle
    )
    for saving in (mx.nd.utils, mx.npx.utils):
        saving.c_handle_array = _either(
            mx.base.c_handle_array, "arrays:handles_to_save", involves_gpu
        )
    for name in _LATE_METRICS:
        _surround(getattr(mx.metric, name), "update", "metrics:update")


def _read_from_handle(stock: Any, name: str, kinds: tuple[type, ...]) -> property:
    read, read_real = operator.attrgetter(name), stock.fget
    return property(
        lambda array: read(array.handle) if type(array.handle) in kinds else read_real(array),
        doc=stock.__doc__,
    )


def _is_cuda_capsule(dlpack: Any) -> bool:
    capsule, name = ctypes.py_object(dlpack), b"dltensor"
    if not ctypes.pythonapi.PyCapsule_IsValid(capsule, name):
        return False
    address = ctypes.pythonapi.PyCapsule_GetPointer(capsule, name)
    return mx.nd.ndarray.DLTensor.from_address(address).ctx.device_type == GPU_TYPE


def _redirect_operators() -> None:
    real = mx.nd.register._imperative_invoke

    def invoke(
        handle: int, inputs: Sequence[Array], keys: Any, values: Any, out: Any, *rest: Any
    ) -> Any:
        for array in inputs if out is None else (*inputs, *listed(out)):
            if type(array.handle) in OURS:
                break
        else:  # `ctx` matters only if no array determines the device
            context = values[keys.index("ctx")] if "ctx" in keys else None
            if inputs or out is not None or not _names_gpu(context):
                return real(handle, inputs, keys, values, out, *rest)
        return implementation("imperative:invoke")(handle, inputs, keys, values, out, *rest)

    _replace(mx.nd.register, "_imperative_invoke", invoke)
    packed = mx.nd.numpy._api_internal
    _redirect(packed, "zeros", "imperative:numpy_zeros", lambda _, __, context: _names_gpu(context))
    _redirect(packed, "tensordot", "imperative:numpy_tensordot")


def _names_gpu(context: Any) -> bool:
    return str(context).startswith("gpu")


def _redirect_autograd() -> None:
    for owner in (NDArray, mx.np.ndarray):
        _redirect(owner, "attach_grad", "gradients:attach_grad", _ours)
        _redirect(owner, "detach", "arrays:detach", _ours)
        owner.grad = property(_either(owner.grad.fget, "gradients:grad_of", _ours))
    fresh = NDArray._fresh_grad
    NDArray._fresh_grad = property(
        _either(fresh.fget, "gradients:is_fresh", _ours),
        _either(fresh.fset, "gradients:set_fresh", _ours),
    )
    _redirect(NDArray, "backward", "gradients:array_backward")
    _redirect(mx.autograd, "backward", "gradients:backward")
    _redirect(mx.contrib.autograd, "backward", "gradients:old_backward")
    _redirect(mx.autograd, "grad", "gradients:grad")
    for module in (mx.autograd, mx.contrib.autograd):
        _redirect(module, "mark_variables", "gradients:mark_variables")
    _redirect(
        *(mx.autograd.Function, "__call__", "gradients:call_function"),
        lambda _, *inputs: mx.autograd.is_recording() and involves_gpu(*inputs),
    )


def _redirect_graphs() -> None:
    class CachedOp(mx.nd.CachedOp):
        def __init__(self, sym: Any, flags: Any = ()) -> None:
            super().__init__(sym, flags)
            self.symbol, self.input_count, self.graph = sym, len(sym.list_inputs()), None
            self.fixed = frozenset(dict(flags).get("param_indices", ()))
            self.is_static = bool(dict(flags).get("static_shape"))

        __call__ = _either(mx.nd.CachedOp.__call__, "graphs:call_cached_op", involves_gpu)

    _replace(mx.nd._internal, "CachedOp", CachedOp)
    _redirect(mx.sym.Symbol, "bind", "binding:bind")
    _redirect(mx.sym.Symbol, "simple_bind", "binding:simple_bind")


def _redirect_kvstores() -> None:
    store, create = mx.kv.KVStore, mx.kv.create

    def noting_keys(method: Any) -> Any:
        @functools.wraps(method)
        def note(self: Any, key: Any, value: Any, *arguments: Any, **options: Any) -> None:
            method(self, key, value, *arguments, **options)
            pairs = (
                zip(key, value, strict=True) if isinstance(key, list | tuple) else [(key, value)]
            )
            dense = (each for each, arrays in pairs if listed(arrays)[0].stype == "default")
            vars(self).setdefault("mxtrain_dense_keys", set()).update(dense)

        return note

    def compress(
        self: Any, compression_params: Any, stock: Any = store.set_gradient_compression
    ) -> None:
        stock(self, compression_params)
        self.mxtrain_compresses = True

    store.init, store.broadcast = noting_keys(store.init), noting_keys(store.broadcast)
    store.set_gradient_compression = compress
    for name in ("init", "broadcast", "push", "pull", "pushpull", "row_sparse_pull"):
        _redirect(store, name, f"kvstore:{name}", _concerns_gpu)
    # The CPU build has no `nccl` store, and `device` computes the same sums.
    _replace(
        mx.kv,
        "create",
        functools.wraps(create)(lambda name="local": create("device" if name == "nccl" else name)),
    )


def _concerns_gpu(store: Any, *arguments: Any, **options: Any) -> bool:
    return bool(vars(store).get("mxtrain_residents")) or involves_gpu(*arguments, **options)


def _keep_horovod_local() -> None:
    """Stop Horovod from making MXNet's symbols global: PyTorch would crash on MXNet's oneDNN."""
    name, usual = "horovod.mxnet.mpi_ops", ctypes.RTLD_GLOBAL
    if name in sys.modules and "torch" not in sys.modules:
        raise UserError("Call mxtrain.enable_gpus() before you import Horovod.")
    before_import(name, lambda _: setattr(ctypes, "RTLD_GLOBAL", ctypes.RTLD_LOCAL))
    after_import(name, lambda _: setattr(ctypes, "RTLD_GLOBAL", usual))


def _redirect_horovod(hvd: Any) -> None:
    for name in _COLLECTIVES:
        _surround(hvd, name, "horovod:through_host")
    _surround(hvd.DistributedOptimizer, "_do_allreduce", "horovod:sum_for_optimizer")
    _surround(
        hvd.DistributedTrainer,
        "_allreduce_grads",
        "horovod:sum_for_trainer",
        lambda trainer: involves_gpu(trainer._contexts),
    )


def _redirect_random_seed() -> None:
    stock = mx.random.seed

    @functools.wraps(stock)
    def seed(seed_state: int, ctx: Any = "all") -> None:
        index = mx.Context(ctx).device_id if ctx != "all" and _names_gpu(ctx) else None
        if index is None:
            stock(seed_state, ctx)
        if index is None and ctx != "all":
            return
        if startup.is_started:
            implementation("devices:seed")(int(seed_state), index)
        else:
            startup.seeds = {**({} if index is None else startup.seeds), index: int(seed_state)}

    _replace(mx.random, "seed", seed)


def _report_gpus() -> None:
    def count_gpus(count: Any) -> int:
        count._obj.value = len(choice.visible_gpus())
        return 0

    def measure_memory(index: ctypes.c_int, free: Any, total: Any) -> int:
        index = getattr(index, "value", index)
        free._obj.value, total._obj.value = implementation("devices:memory_info")(index)
        return 0

    _LIBRARY.MXGetGPUCount, _LIBRARY.MXGetGPUMemoryInformation64 = count_gpus, measure_memory
    _redirect(mx.Context, "empty_cache", "devices:empty_cache")
    mx.runtime.Feature.enabled = property(lambda it: it._enabled or it.name in ("CUDA", "CUDNN"))


def _refuse_the_rest() -> None:
    def always(*_: Any, **__: Any) -> bool:
        return True

    def is_tensorrt(_: Any, backend: str, *__: Any, **___: Any) -> bool:
        return backend.lower() == "tensorrt"

    for owner, name, when, what, remedy in (
        (mx.autograd, "get_symbol", involves_gpu, "autograd.get_symbol", "Use HybridBlock.export"),
        (mx.rtc.CudaModule, "__init__", always, "mx.rtc", "Write the kernel with operators"),
        (mx.sym.Symbol, "optimize_for", involves_gpu, "optimize_for on a GPU", "Use hybridize"),
        (mx.sym.Symbol, "optimize_for", is_tensorrt, "TensorRT", "Use hybridize"),
        (mx.sym.Symbol, "get_backend_symbol", is_tensorrt, "TensorRT", "Bind the symbol itself"),
    ):
        message = f"{what} does not work when mx.gpu() runs on PyTorch. {remedy} instead."
        _replace(owner, name, _refusing(getattr(owner, name), when, message))


def _refusing(stock: Any, when: Callable[..., object], message: str) -> Any:
    @functools.wraps(stock)
    def refuse(*arguments: Any, **options: Any) -> Any:
        if when(*arguments, **options):
            raise UserError(message)
        return stock(*arguments, **options)

    return refuse

"""`bind` and `simple_bind` on a gpu context, which `Module` is built on."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from mxtrain.gpu import copies
from mxtrain.gpu.arrays import zeros
from mxtrain.gpu.executors import Executor, Shape, infer_shapes, within
from mxtrain.gpu.graphs import Graph
from mxtrain.gpu.handles import Array, NDArray
from mxtrain.runtime.mxnet_import import mx


class _Spec(NamedTuple):
    shape: Shape
    dtype: Any
    stype: str = "default"


def bind(
    symbol: Any,
    ctx: Any,
    args: Any,
    args_grad: Any = None,
    grad_req: Any = "write",
    aux_states: Any = None,
    group2ctx: Any = None,
    shared_exec: Any = None,
) -> Executor:
    if not isinstance(ctx, mx.Context):
        raise TypeError("Context type error")
    names = symbol.list_arguments()
    arguments = _in_order("args", args, names)
    grads = None if args_grad is None else _in_order("args_grad", args_grad, names, optional=True)
    aux_states = _in_order("aux_states", aux_states or [], symbol.list_auxiliary_states())
    return Executor(symbol, ctx, arguments, grads, _requests(grad_req, names), aux_states)


def _in_order(what: str, given: Any, names: Sequence[str], *, optional: bool = False) -> list[Any]:
    if isinstance(given, dict):
        if not optional and (missing := [name for name in names if name not in given]):
            raise ValueError(f"key `{missing[0]}` is missing in `{what}`")
        given = [given.get(name) for name in names]
    if not isinstance(given, list) or not all(
        isinstance(x, NDArray) or (x is None and optional) for x in given
    ):
        raise TypeError("Only accept list of NDArrays or dict of str to NDArray")
    if len(given) != len(names):
        raise ValueError(f"Length of {what} does not match the number of arguments")
    return given


def _requests(given: Any, names: Sequence[str]) -> list[str]:
    if isinstance(given, dict):
        given = [given.get(name, "null") for name in names]
    requests = (
        [given or "null"] * len(names) if given is None or isinstance(given, str) else list(given)
    )
    if len(requests) != len(names) or not set(requests) <= {"null", "write", "add"}:
        raise ValueError("grad_req must be null, write or add, either once or for each argument.")
    return requests


def simple_bind(
    symbol: Any,
    ctx: Any,
    grad_req: Any = "write",
    type_dict: Mapping[str, Any] | None = None,
    stype_dict: Mapping[str, str] | None = None,
    group2ctx: Mapping[str, Any] | None = None,
    shared_arg_names: Sequence[str] | None = None,
    shared_exec: Any = None,
    shared_buffer: dict[str, Array] | None = None,
    **given: Any,
) -> Executor:
    names, graph, declared = symbol.list_arguments(), Graph(symbol), symbol.attr_dict()
    requests, shapes = (
        _requests(grad_req, names),
        {k: v for k, v in given.items() if isinstance(v, tuple)},
    )
    specs: list[Any]
    if graph.reason_for_host or _has_sparse(graph, stype_dict):
        real = symbol.simple_bind(copies.CPU, requests, type_dict, stype_dict, **shapes)
        specs, grad_specs, aux_specs = (
            [None if x is None else _Spec(x.shape, x.dtype, x.stype) for x in arrays]
            for arrays in (real.arg_arrays, real.grad_arrays, real.aux_arrays)
        )
    else:
        try:
            specs, aux_specs = _dense_specs(symbol, shapes, type_dict)
        except mx.MXNetError as error:
            raise RuntimeError(f"simple_bind error. Arguments: {given}\n{error}") from None
        grad_specs = specs

    def allocate(name: str, spec: Any, key: str | None = None) -> Array:
        """Allocate an array. With a `key`, a BucketingModule's executors share its memory."""
        context = (group2ctx or {}).get(declared.get(name, {}).get("__ctx_group__"), ctx)
        if key is None or shared_buffer is None or spec.stype != "default":
            return zeros(spec.shape, context, spec.dtype, spec.stype)
        array = within(shared_buffer[key], spec.shape, spec.dtype) if key in shared_buffer else None
        if array is None:
            array = shared_buffer[key] = zeros(spec.shape, context, spec.dtype)
        return array

    def shared(arrays: Mapping[str, Array], name: str, spec: Any) -> Array:
        if (arrays[name].shape, arrays[name].dtype) != spec[:2]:
            raise RuntimeError(f"simple_bind error. {name} differs from the shared executor's.")
        return arrays[name]

    arguments, grads = [], []
    for name, spec, grad_spec, request in zip(names, specs, grad_specs, requests, strict=True):
        assert spec is not None
        is_weight = name in (shared_arg_names or ())
        if is_weight and shared_exec and spec.stype != "csr":
            arguments.append(shared(shared_exec.arg_dict, name, spec))
            grads.append(None if request == "null" else shared_exec.grad_dict[name])
        else:
            keys = (None, None) if is_weight else (name, f"grad of {name}")
            arguments.append(allocate(name, spec, keys[0]))
            grads.append(None if request == "null" else allocate(name, grad_spec, keys[1]))
    aux_states = [
        shared(shared_exec.aux_dict, name, spec) if shared_exec else allocate(name, spec)
        for name, spec in zip(symbol.list_auxiliary_states(), aux_specs, strict=True)
    ]
    return Executor(symbol, ctx, arguments, grads, requests, aux_states, graph)


def _has_sparse(graph: Graph, stypes: Mapping[str, str] | None) -> bool:
    declared = [node.get("attrs", {}) for node in graph.nodes]
    return any(
        each.get("__storage_type__", "0") != "0" or each.get("sparse_grad") in ("True", "1")
        for each in declared
    ) or any(stype != "default" for stype in (stypes or {}).values())


def _dense_specs(symbol: Any, shapes: Mapping[str, Shape], types: Mapping[str, Any] | None) -> Any:
    """The specs of the arguments, and of the auxiliary states."""
    if types is None:  # arguments without a declared type are then float32
        declared = symbol.attr_dict()
        types = {
            n: np.float32 for n in symbol.list_arguments() if "__dtype__" not in declared.get(n, ())
        }
    known = {name: types[name] for name in symbol.list_inputs() if name in types}
    own_types, _, aux_types = symbol._infer_type_impl(True, **known)
    if None in [*own_types, *aux_types]:
        raise mx.MXNetError("Some arguments' types cannot be inferred. Add them to type_dict.")
    own_shapes, aux_shapes = infer_shapes(symbol, shapes)
    return [*map(_Spec, own_shapes, own_types)], [*map(_Spec, aux_shapes, aux_types)]

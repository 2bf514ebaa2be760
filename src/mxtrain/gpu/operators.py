"""An operator on a gpu context. Its translation is used if it matches MXNet's inferred shapes."""

import contextlib
import ctypes
import functools
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from mxtrain.gpu import usage
from mxtrain.gpu.handles import Array, memory_of, numpy_type
from mxtrain.job.errors import UserError
from mxtrain.runtime.mxnet_import import mx
from mxtrain.torchops.attributes import Untranslatable
from mxtrain.torchops.kernel import Kernel
from mxtrain.torchops.operators import translate

_LIBRARY, _check = mx.base._LIB, mx.base.check_call
_MOST_VERDICTS = 1024
# A script may change these at every step, and no shape or type depends on them.
_ONLY_VALUES = ("scalar", "value", "low", "high", "loc", "a_min", "a_max")
_OWN_LOSSES = ("Custom", "SVMOutput")


@functools.cache
def _handle_of(name: str) -> int:
    handle = ctypes.c_void_p()
    _check(_LIBRARY.NNGetOpHandle(name.encode(), ctypes.byref(handle)))
    return handle.value or 0


@functools.cache
def describe(handle: int) -> tuple[str, str]:
    """An operator's canonical name, and the attribute that gives its number of inputs."""
    name, counter = ctypes.c_char_p(), ctypes.c_char_p()
    lists = [ctypes.POINTER(ctypes.c_char_p)() for _ in range(3)]
    parts = [name, ctypes.c_char_p(), ctypes.c_uint(), *lists, counter, ctypes.c_char_p()]
    _check(_LIBRARY.MXSymbolGetAtomicSymbolInfo(ctypes.c_void_p(handle), *map(ctypes.byref, parts)))
    return (name.value or b"").decode(), (counter.value or b"").decode()


@functools.lru_cache(maxsize=4096)
def _verdicts(*operator: Any) -> dict[Any, bool]:
    """A cache of whether an operator's translation is valid, by input shapes and types."""
    return {}


class Operator:
    """An operator with its attributes.

    On the first call with given input shapes and types, the shapes and types of the translation's
    results are compared with MXNet's inference. If they differ or either side fails, MXNet runs the
    operator, and so gives its own result or its own error.
    """

    def __init__(self, name: str, attributes: Mapping[str, str], training: bool) -> None:
        self.name, self.attributes, self.training = name, attributes, training
        self.handle = _handle_of(name)
        self.kernel: Kernel | None = None
        self._reason = "its translation does not cover these shapes or types"
        try:
            self.kernel = translate(name, attributes, training=training)
        except Untranslatable as error:
            self._reason = " with ".join(["it has no translation", *error.args])
            if error.args and error.args[0].startswith("ndev="):
                raise UserError(
                    "SyncBatchNorm cannot share its statistics between GPUs when mx.gpu() runs on "
                    "PyTorch. Use BatchNorm, or train on one GPU with num_devices=1."
                ) from None
        except (ValueError, IndexError):
            self._reason = "its attributes are not understood"
        self.is_loss = self.kernel.is_loss if self.kernel else name in _OWN_LOSSES
        shaping = [item for item in attributes.items() if item[0] not in _ONLY_VALUES]
        self._verdicts = _verdicts(name, training, *shaping)

    def is_proven_for(self, inputs: Sequence[Tensor]) -> bool:
        return self.kernel is not None and self._verdicts.get(_signature(inputs), False)

    def translated(self, inputs: Sequence[Tensor], device: torch.device) -> Sequence[Tensor] | None:
        """The kernel's results, or None if MXNet must run it."""
        signature = _signature(inputs)
        verdict = self._verdicts.get(signature)
        if self.kernel is None or verdict is False:
            return None
        expected = None if verdict else self._inferred(inputs)
        try:
            results = (
                self.kernel(inputs or [torch.empty(0, device=device)])
                if verdict or expected
                else ()
            )
        except torch.OutOfMemoryError:
            raise
        except (RuntimeError, ValueError, IndexError, TypeError, Untranslatable):
            return None  # the values may be at fault, so cache nothing
        if verdict is None:
            outputs = results[: len(results) - len(self.kernel.changes)]
            found = [(tuple(x.shape), numpy_type(x.dtype)) for x in outputs]
            if len(self._verdicts) >= _MOST_VERDICTS:
                self._verdicts.clear()
            self._verdicts[signature] = verdict = found == expected and all(
                map(torch.numel, outputs)
            )
        if verdict:
            usage.count_translated()
        return results if verdict else None

    def on_host(self, arrays: list[Array], out: list[Array] | None = None) -> Sequence[Array]:
        attributes = {**self.attributes, **({"ctx": "cpu(0)"} if "ctx" in self.attributes else {})}
        keys, values = list(attributes), list(attributes.values())
        invoke = mx.nd.register._imperative_invoke
        return invoke(self.handle, arrays, keys, values, out, False, True)

    def count_fallback(self, reason: str | None = None) -> None:
        name = self.attributes.get("op_type", "") if self.name == "Custom" else ""
        usage.count_fallback(
            f"The CustomOp {name!r}" if name else self.name, reason or self._reason
        )

    def _inferred(self, inputs: Sequence[Tensor]) -> list[Any] | None:
        """The shape and the type of each output."""
        is_numpy = mx.is_np_shape() or mx.base._is_np_op(self.name)
        if not all(x.numel() and (x.ndim or is_numpy) for x in inputs):
            return None
        handle, names = self.handle, [f"x{n}" for n in range(len(inputs))]
        counter = describe(handle)[1]
        given = {**({counter: len(inputs)} if counter else {}), **self.attributes}
        with (
            contextlib.suppress(mx.MXNetError, ValueError, IndexError, TypeError),
            mx.np_shape(is_numpy),
        ):
            symbol = mx.sym._internal._symbol_creator(
                handle,
                [*map(mx.sym.var, names)],
                {},
                [*given],
                [*given.values()],
                "op",
                False,
                False,
            )
            if len(symbol.list_inputs()) == len(inputs):
                named = dict(zip(names, inputs, strict=True))
                shapes = symbol._infer_shape_impl(
                    True, **{n: tuple(x.shape) for n, x in named.items()}
                )
                types = symbol._infer_type_impl(
                    True, **{n: numpy_type(x.dtype) for n, x in named.items()}
                )
                return list(zip(shapes[1], types[1], strict=True))
        return None


def _signature(inputs: Sequence[Tensor]) -> Any:
    return mx.is_np_shape(), *[(x.shape, x.dtype) for x in inputs]


def owned(results: Sequence[Tensor], inputs: Sequence[Tensor]) -> list[Tensor]:
    """Copy any result that shares memory or is neither row-major nor channels-last."""
    seen, fresh = {memory_of(x) for x in inputs}, []
    for x in results:
        is_dense = x.is_contiguous() or x.is_contiguous(memory_format=torch.channels_last)
        if memory_of(x) in seen or not is_dense:
            x = x.clone(memory_format=torch.contiguous_format)
        seen.add(memory_of(x))
        fresh.append(x)
    return fresh

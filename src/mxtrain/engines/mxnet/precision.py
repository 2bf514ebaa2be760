"""float16 arithmetic on float32 master weights, with a loss scale that lives on the device."""

import importlib
import json
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mxtrain.engines.updates import GROWTH_INTERVAL, INITIAL_SCALE, SCALE_LIMITS
from mxtrain.runtime.mxnet_import import mx


def in_half_precision(symbol: Any, inputs: Sequence[str]) -> Any:
    """Cast around convolutions and dense layers. Weights, gradients and the loss stay float32."""
    amp = importlib.import_module("mxnet.contrib.amp")
    # AMP does not cast these operators' inputs, so float16 would meet float32 labels or weights.
    joining = {
        node["op"] for node in json.loads(symbol.tojson())["nodes"] if len(node["inputs"]) > 1
    }
    mixing = joining.intersection(amp.list_lp16_fp32_ops("float16")) - {"BatchNorm"}
    return amp.convert_symbol(
        symbol,
        "float16",
        fp32_ops=[*amp.list_fp32_ops("float16"), *sorted(mixing)],
        conditional_fp32_ops=[
            (name, key, [*values, "prelu"] if name == "LeakyReLU" else values)
            for name, key, values in amp.list_conditional_fp32_ops("float16")
        ],
        data_names=list(inputs),
    )


class LossScaler:
    """Halves the scale on overflow, and doubles it after a run of steps without one.

    Skipping the update would need a device sync at every step, so a step that overflows gets a zero
    gradient instead.
    """

    def __init__(self, context: Any, saved: NDArray[Any] | None) -> None:
        scale, clean_steps = (INITIAL_SCALE, 0) if saved is None else saved
        self.scale = mx.nd.array([scale], context)
        self._clean_steps = mx.nd.array([clean_steps], context)

    def unscale(self, gradients: Sequence[Any]) -> None:
        """Unscale in place. Pass the summed gradients, so that all replicas agree on overflow."""
        finite = mx.nd.multi_all_finite(*gradients, num_arrays=len(gradients))
        for gradient in gradients:
            row = mx.nd.broadcast_div(gradient, self.scale).reshape(1, -1)
            mx.nd.where(finite, row, mx.nd.zeros_like(row)).reshape(-1).copyto(gradient)
        clean_steps = (self._clean_steps + 1) * finite
        grow = clean_steps >= GROWTH_INTERVAL
        factor = (1 + finite) / 2 * (1 + grow)
        mx.nd.clip(self.scale * factor, *SCALE_LIMITS, out=self.scale)
        self._clean_steps = clean_steps * (1 - grow)

    def state(self) -> NDArray[Any]:
        return np.concatenate([self.scale.asnumpy(), self._clean_steps.asnumpy()])

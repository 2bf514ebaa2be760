"""Vision transformers (DINOv2 and ViT), and their publishers' weights under our names."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mxtrain.job.errors import UserError
from mxtrain.job.logs import log
from mxtrain.model.input import DATA, Normalization
from mxtrain.networks.preprocessing import IMAGENET
from mxtrain.runtime.mxnet_import import mx

Arrays = dict[str, NDArray[Any]]
POSITIONS = "position_embedding"
"""The name of a weight of shape (1, width, rows, columns), so a saved model records its grid."""
_HEAD_WIDTH = 64


@dataclass(frozen=True)
class Transformer:
    width: int
    depth: int
    patch: int = 14
    eps: float = 1e-6
    layer_scale: bool = True
    normalization: Normalization = IMAGENET
    """The normalization that the published weights expect."""

    def classifier(self, classes: int, shape: tuple[int, ...]) -> Any:
        features = self.features(mx.sym.var(DATA), shape)
        return mx.sym.FullyConnected(features, num_hidden=classes, name="head")

    def features(self, images: Any, shape: tuple[int, ...]) -> Any:
        """The class token and the mean of the patches, side by side."""
        x = self._tokens(images, shape)
        ones = _zeros_like(x.slice_axis(2, 0, 1)) + 1
        for block in (f"block{index}" for index in range(self.depth)):
            attended = self._attention(self._norm(x, f"{block}_norm1"), block)
            x = x + self._scaled(attended, ones, f"{block}_scale1")
            hidden = _dense(self._norm(x, f"{block}_norm2"), f"{block}_fc1", 4 * self.width)
            # On a CPU, MXNet fuses this form of GELU into the layer before it.
            hidden = mx.sym.LeakyReLU(hidden, act_type="gelu", name=f"{block}_gelu")
            x = x + self._scaled(
                _dense(hidden, f"{block}_fc2", self.width), ones, f"{block}_scale2"
            )
        x = self._norm(x, "norm")
        first, patches = x.slice_axis(1, 0, 1), x.slice_axis(1, 1, None)
        return mx.sym.concat(first.flatten(), patches.mean(axis=1), dim=1, name="features")

    def layers_after(self, weight: str) -> int:
        """How many blocks, and then the head, lie between a weight and the output."""
        if block := re.match(r"block(\d+)_", weight):
            return self.depth - int(block[1])
        return 0 if weight.startswith(("head_", "norm_")) else self.depth + 1

    def _tokens(self, images: Any, shape: tuple[int, ...]) -> Any:
        rows, columns = (side // self.patch for side in shape[1:])
        if not rows or not columns:
            raise UserError(
                f"This network cuts images into patches of {self.patch} pixels, but images of "
                f"{shape[1]} by {shape[2]} are too small. Set image_shape, for example to 224."
            )
        if shape[1] % self.patch or shape[2] % self.patch:
            log.warning(
                "Patches of %d pixels cover only %d by %d of each image's %d by %d; set "
                "image_shape to a multiple of the patch size to use the whole image",
                *(self.patch, rows * self.patch, columns * self.patch, *shape[1:]),
            )
        square, start = (self.patch, self.patch), mx.init.Normal(0.02)
        x = mx.sym.Convolution(
            images, kernel=square, stride=square, num_filter=self.width, name="patches"
        )
        positions = mx.sym.var(POSITIONS, shape=(1, self.width, rows, columns), init=start)
        x = mx.sym.broadcast_add(x, positions).reshape((0, 0, -1)).transpose((0, 2, 1))
        token = mx.sym.var("class_token", shape=(1, 1, self.width), init=start)
        # The zeros give the token the batch's size, which the graph does not know.
        zeros = _zeros_like(x.slice_axis(1, 0, 1))
        return mx.sym.concat(mx.sym.broadcast_add(zeros, token), x, dim=1)

    def _attention(self, x: Any, block: str) -> Any:
        """MXNet's own interleaved_matmul_selfatt operators are slower than batch_dot on a CPU."""
        heads = self.width // _HEAD_WIDTH
        query, key, value = (
            _dense(x, f"{block}_{part}", self.width)
            .reshape((0, 0, heads, _HEAD_WIDTH))
            .transpose((0, 2, 1, 3))
            for part in ("query", "key", "value")
        )
        scores = mx.sym.batch_dot(query * _HEAD_WIDTH**-0.5, key, transpose_b=True)
        mixed = mx.sym.batch_dot(scores.softmax(axis=-1), value)
        joined = mixed.transpose((0, 2, 1, 3)).reshape((0, 0, -1))
        return _dense(joined, f"{block}_projection", self.width)

    def _norm(self, x: Any, name: str) -> Any:
        return mx.sym.LayerNorm(x, axis=-1, eps=self.eps, name=name)

    def _scaled(self, x: Any, ones: Any, name: str) -> Any:
        """On a CPU, a dense layer on `ones` spreads the factors 5 times as fast as a broadcast."""
        if not self.layer_scale:
            return x
        factors = mx.sym.var(f"{name}_gamma", shape=(self.width, 1))
        return x * _dense(ones, name, self.width, weight=factors, no_bias=True)


def _zeros_like(x: Any) -> Any:
    return mx.sym.BlockGrad(x) * 0


def _dense(x: Any, name: str, units: int, **options: Any) -> Any:
    return mx.sym.FullyConnected(x, num_hidden=units, flatten=False, name=name, **options)


TRANSFORMERS = {
    "dinov2_small": Transformer(384, 12),
    "dinov2_base": Transformer(768, 12),
    "dinov2_large": Transformer(1024, 24),
    "vit_base_patch16": Transformer(
        768, 12, 16, 1e-12, layer_scale=False, normalization=Normalization((127.5,), (127.5,))
    ),
}

_PREFIX = re.compile(r"^(dinov2|vit)\.")
_PATCHES = "embeddings.patch_embeddings.projection"
_LAYERS = {
    **{_PATCHES: "patches", "layernorm": "norm", "classifier": "head"},
    **{f"attention.attention.{part}": part for part in ("query", "key", "value")},
    **{"attention.output.dense": "projection", "mlp.fc1": "fc1", "mlp.fc2": "fc2"},
    **{"layer_scale1": "scale1", "layer_scale2": "scale2"},
    **{"layernorm_before": "norm1", "layernorm_after": "norm2"},
    **{"intermediate.dense": "fc1", "output.dense": "fc2"},
}


def published_as(arrays: Mapping[str, NDArray[Any]]) -> str | None:
    """The network that weights saved by Hugging Face's `transformers` belong to, if any."""
    shapes = {_PREFIX.sub("", name): array.shape for name, array in arrays.items()}
    for name, model in TRANSFORMERS.items():
        if shapes.get(f"{_PATCHES}.weight") == (model.width, 3, model.patch, model.patch):
            return name
    return None


def from_published(published: Mapping[str, NDArray[Any]]) -> Arrays:
    arrays = {_PREFIX.sub("", name): array for name, array in published.items()}
    token = arrays.pop("embeddings.cls_token", None)
    positions = arrays.pop("embeddings.position_embeddings", None)
    ours = {
        _our_name(name): array[:, None] if name.endswith("lambda1") else array
        for name, array in arrays.items()
        if not name.startswith(("pooler.", "embeddings.mask_token"))  # for other tasks
    }
    if token is None or positions is None:
        return ours
    side, width = math.isqrt(positions.shape[1] - 1), positions.shape[2]
    if side * side + 1 == positions.shape[1]:
        ours["class_token"] = token + positions[:, :1]  # they are only ever used as a sum
        ours[POSITIONS] = positions[0, 1:].T.reshape(1, width, side, side)
    if "head_weight" in ours and ours["head_weight"].shape[1] == width:
        # ViT's own head reads the class token alone.
        ours["head_weight"] = np.pad(ours["head_weight"], ((0, 0), (0, width)))
    return ours


def _our_name(name: str) -> str:
    block, layer, kind = re.findall(r"^(?:encoder\.layer\.(\d+)\.)?(.*?)\.?([^.]*)$", name)[0]
    layer = _LAYERS.get(layer, layer)
    if layer.startswith(("norm", "scale")):
        kind = "beta" if kind == "bias" else "gamma"
    return f"block{block}_{layer}_{kind}" if block else f"{layer}_{kind}"


def resized_positions(positions: NDArray[Any], grid: tuple[int, ...]) -> NDArray[Any]:
    """Resizes as the publishers do: OpenCV's bicubic kernel is PyTorch's, without antialiasing."""
    import cv2

    rows, columns = (
        cv2.resize(np.eye(old), (old, new), interpolation=cv2.INTER_CUBIC)
        for old, new in zip(positions.shape[2:], grid, strict=True)
    )
    return np.asarray(rows @ positions @ columns.T, np.float32)

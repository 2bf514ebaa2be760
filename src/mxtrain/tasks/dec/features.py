"""Fixed image features, computed once, that the encoder reads instead of pixels."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from mxtrain.engines.protocol import Arrays
from mxtrain.job.errors import UserError
from mxtrain.model.input import DATA, ModelInput
from mxtrain.networks import gradient_histograms
from mxtrain.networks.network import Network
from mxtrain.networks.sources import SavedModel
from mxtrain.networks.transfer import backbone_weights
from mxtrain.networks.transformers import TRANSFORMERS
from mxtrain.runtime.mxnet_import import mx
from mxtrain.settings.config import Config
from mxtrain.training.features import FeatureCache
from mxtrain.training.state import State

_MEAN, _SCALE = "feature_mean", "feature_scale"


@dataclass(frozen=True)
class Features:
    symbol: Any
    """Maps the normalized images, `data`, to rows that each have a mean square of 1."""
    weights: Arrays
    width: int

    @classmethod
    def of(cls, config: Config, images: ModelInput, saved: SavedModel | None) -> "Features | None":
        """The job's features, or None for `features=input`. `saved` has a transformer's weights."""
        if (name := config.task.features) == "input":
            return None
        if config.task.augment or config.data.augments:
            raise UserError(
                f"features={name} are computed once, so the images cannot be augmented. Turn "
                "augmentation off, or set features=input."
            )
        if not images.is_image or min(images.shape[1:]) < 3:
            raise UserError(
                f"features={name} needs images of at least 3 by 3 pixels, but the samples have "
                f"shape {images.shape}. Remove features, or set image_shape if the samples are "
                "rows of pixels."
            )
        data = mx.sym.var(DATA)
        if saved:
            rows = TRANSFORMERS[name].features(data, images.shape)
            weights = backbone_weights(saved, Network.of(name, rows), images.shape)
            width = 2 * TRANSFORMERS[name].width
        else:
            rows, weights = gradient_histograms.gradient_histograms(data, images.shape)
            width = gradient_histograms.WIDTH
        size = mx.sym.sqrt(mx.sym.mean(rows.square(), axis=1, keepdims=True) + 1e-12)
        return cls(mx.sym.broadcast_div(rows, size, name="input_features"), weights, width)


def centred(rows: Any, width: int) -> Any:
    """Centre and scale the features, so that what all images share does not dominate."""
    x = mx.sym.broadcast_sub(rows, mx.sym.var(_MEAN, shape=(1, width)))
    return mx.sym.broadcast_mul(x, mx.sym.var(_SCALE, shape=(1, 1)))


def identity_scaling(width: int) -> Arrays:
    """Placeholder weights for `centred`, used until `prepare` has seen the data."""
    return {_MEAN: np.zeros((1, width), np.float32), _SCALE: np.ones((1, 1), np.float32)}


def prepare(cache: FeatureCache, state: State) -> None:
    """Compute the features and, at a job's start, their mean and one scale for all of them."""
    cache.compute()
    if not state.position.stage and not state.position.step:
        mean, variance = cache.moments()
        scale = np.full((1, 1), (variance.mean() + 1e-10) ** -0.5, np.float32)
        state.weights = state.weights | {_MEAN: mean[None].astype(np.float32), _SCALE: scale}

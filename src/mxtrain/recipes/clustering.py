"""The defaults of clustering: its features, presets, augmentation and step counts."""

from typing import Any

from mxtrain.recipes.defaults import augmentation_preset
from mxtrain.recipes.inputs import network_input
from mxtrain.settings.config import Config
from mxtrain.settings.network import BACKBONE, TRANSFORMER_MODELS
from mxtrain.settings.summary import SMALL_IMAGE_SIDE

MAX_SPECTRAL_CLUSTERS = 200
_GLOBAL_BATCH = 256
# A dense layer on a whole photo would have a hundred million weights.
_SHRUNK_SIDE = 32
_PAPER_STEPS_BETWEEN_DROPS = 20_000
_WARPS = {"max_rotation": 10.0, "max_shear": 0.3, "min_scale": 0.9, "max_scale": 1.1}
_SHARED = {"weight_decay": 0.0, "dropout": 0.2}
_PRESETS: dict[str, dict[str, Any]] = {
    "default": {
        **_SHARED,
        "optimizer": "adam",
        "layerwise_steps": 0,
        "xavier_type": "uniform",
        "xavier_magnitude": 1.0,
    },
    "paper": {
        **_SHARED,
        "optimizer": "sgd",
        "learning_rate": 0.1,
        "refine_learning_rate": 0.01,
        "initializer": "normal",
        "augment": False,
        "kmeans_restarts": 20,
        "layerwise_steps": 50_000,
        "autoencoder_steps": 100_000,
        "refine_steps": 20_000,
    },
}
_SMALLEST_SIDE = 16
_BACKBONE_BATCH = 32


def automatic_features(config: Config) -> Config:
    """Choose features for photos and small grey images. Other data is clustered directly."""
    if config.run.recipe != "auto" or not config.facts.data:
        return config
    if "features" not in config.sources:
        config = _choose_features(config)
    if config.task.features == "input":
        return config
    if config.task.features != "gradients" and not config.data.batch_size:
        reason = "A larger batch of photos would take too long in the pretrained network."
        config = config.with_choice(reason, global_batch_size=_BACKBONE_BATCH)
    elif not config.data.batch_size:
        config = config.with_defaults("preset", {"global_batch_size": _GLOBAL_BATCH})
    steps = min(max(20 * config.steps_per_epoch, 500), 10_000)
    config = config.with_choice(
        "With precomputed features, a small encoder and about 20 passes are enough.",
        encoder_units=(256, 128, 10),
        autoencoder_steps=steps,
    )
    if config.task.num_clusters > MAX_SPECTRAL_CLUSTERS:
        return config
    reason = "On these features, spectral clustering finds groups better than k-means does."
    return config.with_choice(reason, spectral_steps=steps)


def _choose_features(config: Config) -> Config:
    found = network_input(config)
    if not found.is_image:
        return config
    channels, *sides = found.shape
    if max(sides) > SMALL_IMAGE_SIDE:
        if found.dtype != "uint8" or channels not in (1, 3) or min(sides) < _SMALLEST_SIDE:
            return config
        reason = "Pretrained features capture a photo's subject much better than its pixels do."
        return config.with_choice(reason, features=BACKBONE)
    is_augmented = config.task.augment or augmentation_preset(config).data.augments
    if channels == 1 and min(sides) >= _SMALLEST_SIDE and not is_augmented:
        reason = "For small grey images, edges are more informative than brightness."
        return config.with_choice(reason, features="gradients")
    return config


def preset(config: Config) -> Config:
    batch = {"global_batch_size": None if config.data.batch_size else _GLOBAL_BATCH}
    return config.with_defaults("preset", _PRESETS[config.task.preset] | batch)


def image_defaults(config: Config) -> Config:
    if not config.facts.data or not (found := network_input(config)).is_image:
        return config
    if config.task.features in TRANSFORMER_MODELS:  # they were trained on colour
        shape = config.data.image_shape or found.shape
        if found.shape[0] != 3 and len(config.data.image_shape or ()) < 3:
            config = config.with_values("data", {"image_shape": (3, *shape[-2:])})
    if config.task.features != "input":
        return config
    side = min(found.shape[1:])
    if not config.data.image_shape and max(found.shape[1:]) > SMALL_IMAGE_SIDE:
        side = _SHRUNK_SIDE
        config = config.with_defaults("data", {"image_shape": (found.shape[0], side, side)})
    by_default = not augmentation_preset(config).data.augments
    if config.run.recipe == "auto":  # setting one augmentation leaves the others at their defaults
        by_default = not config.data.augmentation_type
    if not (by_default if config.task.augment is None else config.task.augment):
        return config
    # Below 10 pixels, even a one-pixel shift changes the image too much.
    shift = round(side / 10) if side >= 10 else 0
    return config.with_defaults("preset", {"random_crop": True, "crop_padding": shift, **_WARPS})


def step_counts(config: Config) -> Config:
    if not config.facts.data:
        return config
    steps = config.steps_per_epoch
    defaults: dict[str, Any] = {
        "autoencoder_steps": min(max(250 * steps, 1000), 30_000),
        "refine_steps": min(max(50 * steps, 200), 10_000),
        "update_interval": min(max(4 * steps, 50), 2000),
    }
    if config.task.preset == "paper" and not config.schedule.chooses_schedule:
        defaults["lr_factor_epoch"] = _PAPER_STEPS_BETWEEN_DROPS / steps
    return config.with_defaults("data", defaults)

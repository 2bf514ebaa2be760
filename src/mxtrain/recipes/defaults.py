"""The plain defaults, which apply where no recipe has chosen anything else."""

from typing import Any

from mxtrain.recipes.inputs import network_input
from mxtrain.settings.config import Config
from mxtrain.settings.network import PRETRAINED_NETWORK, PRETRAINED_SHAPE, TRANSFORMER_MODELS
from mxtrain.settings.samples import DEFAULT_BATCH, MAX_CHANNELS
from mxtrain.settings.summary import SMALL_IMAGE_SIDE

_CROP = {"random_crop": True, "random_flip": True}
_COLOUR = {"hue_shift": 36, "saturation_shift": 50, "lightness_shift": 50}
_AFFINE = {"max_rotation": 10.0, "max_shear": 0.1, "max_stretch": 0.25}
_AUGMENTATION_PRESETS: dict[str | None, dict[str, Any]] = {
    None: {},
    "crop": _CROP,
    "crop_color": _CROP | _COLOUR,
    "crop_color_transform": _CROP | _COLOUR | _AFFINE,
}
_FINE_TUNING_LR = 2e-4


def initial_model_defaults(config: Config) -> Config:
    implied, shape = config.facts.implied_settings, config.data.image_shape
    if shape and len(shape) == 2 and "image_shape" in implied:  # only the channels were missing
        return config.with_values("initial model", implied)
    return config.with_defaults("initial model", implied)


def published_network(config: Config) -> Config:
    """The network and input for `use_pretrained_model`, where no `model` channel implies them."""
    data, facts, shape = config.facts.data, config.facts, config.data.image_shape
    if not (data and config.network.use_pretrained_model) or facts.fine_tuning or facts.has_graph:
        return config
    is_old_way = facts.is_old and config.sources["use_pretrained_model"] == "user"
    keeps_size = config.run.recipe == "auto" and config.network.network_name and not is_old_way
    if not config.network.network_name:
        config = config.with_defaults("initial model", {"network": PRETRAINED_NETWORK})
    found = network_input(config).shape if keeps_size and data.is_image else None
    if len(shape or ()) == 3 or (
        found and (found[0] == 3 or config.network.network_name in TRANSFORMER_MODELS)
    ):
        return config
    sides = (found or shape or PRETRAINED_SHAPE)[-2:]
    return config.with_values("initial model", {"image_shape": (3, *sides)})


def default_network(config: Config) -> Config:
    if not config.facts.data or config.facts.has_graph or config.network.network_name:
        return config
    found = network_input(config)
    for_images = "cnn" if max(found.shape[-2:]) <= SMALL_IMAGE_SIDE else "resnet18_v1"
    return config.with_defaults("data", {"network": for_images if found.is_image else "mlp"})


def default_optimizer(config: Config) -> Config:
    """Default to Adam: a squared error's gradient is unbounded, so SGD tends to diverge."""
    if not config.facts.data or "momentum" in config.sources:
        return config
    lr = _FINE_TUNING_LR if config.fine_tuning and "optimizer" not in config.sources else None
    return config.with_defaults("default", {"optimizer": "adam", "learning_rate": lr})


def augmentation_preset(config: Config) -> Config:
    return config.with_defaults("preset", _AUGMENTATION_PRESETS[config.data.augmentation_type])


def remaining_defaults(config: Config) -> Config:
    if not config.facts.data:
        return config
    # With several inputs, one may have three axes without being an image.
    if (found := network_input(config)).is_image and found.shape[0] <= MAX_CHANNELS:
        config = config.with_defaults("data", {"image_shape": found.shape, "resize": found.resize})
    if config.schedule.lr_schedule == "step":  # an alias for `factor` or `milestones`
        config = config.with_values("user", {"lr_schedule": config.schedule.schedule_shape})
    defaults = {
        "batch_size": None if config.data.global_batch_size else DEFAULT_BATCH,
        "learning_rate": _learning_rate(config),
        "lr_schedule": config.schedule.schedule_shape,
    }
    return config.with_defaults("default", defaults)


def _learning_rate(config: Config) -> float:
    if (optimizer := config.optimizer.optimizer) in ("sgd", "nag", "dcasgd"):
        return 0.005 if config.fine_tuning else 0.05
    return {"ftrl": 0.1, "lars": 1.0, "adagrad": 0.01}.get(optimizer, 0.001)

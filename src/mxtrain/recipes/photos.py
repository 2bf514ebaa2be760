"""The recipe for photos: a head on a pretrained backbone, then fine-tuning where it is worth it."""

import math
import statistics

from mxtrain.recipes.defaults import augmentation_preset
from mxtrain.recipes.inputs import PHOTO_SIDE, network_input
from mxtrain.settings.config import Config
from mxtrain.settings.data import DataSettings
from mxtrain.settings.network import BACKBONE, SMALL_NETWORKS, TIMM_MODELS, TRANSFORMER_MODELS
from mxtrain.settings.summary import SMALL_IMAGE_SIDE, DataSummary

LEAST_ERRORS_TO_FINE_TUNE = 300
"""The threshold for the number of training photos times the head's validation error rate."""
_LEAST_TO_FINE_TUNE = 2000
_LEAST_SIDE = 42
"""Three of the backbone's patches of 14 pixels."""
_MANY = 50_000
_WIDE = 2
_ADAMS = ("adam", "adamw")


def starting_weights(config: Config) -> Config:
    if not _applies(config) or config.facts.has_graph or config.facts.fine_tuning:
        return config
    found, name = network_input(config), config.network.network_name
    is_refused = config.sources.get("use_pretrained_model") and not config.fine_tuning
    if found.dtype != "uint8" or found.shape[0] not in (1, 3) or is_refused:
        return config
    if name:
        may_change = config.summary.is_repeatable and len(config.data.image_shape or ()) < 3
        in_colour = found.shape[0] == 3 or may_change
        has_weights = name in TRANSFORMER_MODELS or (name in TIMM_MODELS and in_colour)
        reason = f"{name} has published pretrained weights."
        if not has_weights:
            reason = (
                f"{name} trains from scratch, because no pretrained weights are available for it."
            )
        chosen = None if name in SMALL_NETWORKS else has_weights
        return config.with_choice(reason, use_pretrained_model=chosen)
    if not _are_photos(config):
        return config
    return config.with_choice(
        "The data is photos, and this pretrained backbone gives good features for them.",
        network=BACKBONE,
        use_pretrained_model=True,
    )


def framing(config: Config) -> Config:
    """Use the whole image instead of a centre crop. Clustering skips this rule: it did worse."""
    data, settings = config.facts.data, augmentation_preset(config).data
    if config.run.recipe != "auto" or not data or not data.is_image or not data.is_repeatable:
        return config
    # A `random_crop` moves within the margin that `resize` leaves.
    if settings.resize or settings.random_crop or not (found := network_input(config)).is_scaled:
        return config
    ratios = [max(shape[1:]) / min(shape[1:]) for shape in data.shapes]
    if data.has_photos and max(found.shape[1:]) < PHOTO_SIDE and statistics.median(ratios) < _WIDE:
        return config  # at a low resolution, the centre crop does better
    return config.with_choice("Cropping could cut off the subject.", image_fit="whole")


def photo_recipe(config: Config) -> Config:
    if not _applies(config) or not config.fine_tuning:
        return config
    data = config.summary
    if not config.data.batch_size:
        config = config.with_choice(
            f"Chosen for {data.samples:,} photos. It does not depend on the number of hosts.",
            global_batch_size=32 if data.samples < _MANY else 64,
        )
    if not data.is_repeatable:  # it does its own augmentation, so features cannot be cached
        return _fine_tuning(config, data)
    config = _what_trains(config, data)
    config = config.with_choice(
        "The head uses the same learning rate as the backbone.", head_lr_mult=1.0
    )
    if config.network.freeze_backbone and not augments(config):
        return _head_alone(config, data)
    return _fine_tuning(config, data)


def _applies(config: Config) -> bool:
    """Whether the photo recipe applies. A custom loss may read any layer and have any scale."""
    data = config.facts.data
    is_auto = config.run.recipe == "auto" and not config.facts.has_own_loss
    return bool(is_auto and data and data.is_image)


def _are_photos(config: Config) -> bool:
    sides = network_input(config).shape[1:]
    longest = max(*sides, *network_input(config, DataSettings()).shape[1:])
    return longest > SMALL_IMAGE_SIDE and min(sides) >= _LEAST_SIDE


def _what_trains(config: Config, data: DataSummary) -> Config:
    """Choose `freeze_backbone`, or leave it unset for the head's validation errors to decide."""
    if not _are_photos(config):
        reason = "The images are too small for a frozen backbone to work well."
        return config.with_choice(reason, freeze_backbone=False)
    if data.samples < _LEAST_TO_FINE_TUNE and not augments(config):
        return config.with_choice(
            f"Fine-tuning on fewer than {_LEAST_TO_FINE_TUNE:,} photos is rarely worth the time, "
            "so only the head is trained. Set freeze_backbone=false to fine-tune.",
            freeze_backbone=True,
        )
    asks_for_more = augments(config.without(["random_resized_crop"])) or (
        "epochs" in config.sources and config.run.epochs != _fine_tuning_epochs(data)
    )
    if asks_for_more or data.samples < _LEAST_TO_FINE_TUNE:
        reason = "The job sets augmentation or epochs, which implies fine-tuning."
        return config.with_choice(reason, freeze_backbone=False)
    return config


def augments(config: Config) -> bool:
    return augmentation_preset(config).data.augments or bool(config.get("mixup_alpha"))


def head_lr(steps: int) -> float:
    """Adam's learning rate for a head on standardized features. A short run needs a higher one."""
    return float(f"{min(max(0.03 / math.sqrt(steps), 0.001), 0.005):.2g}")


def head_weight_decay(config: Config, samples: int) -> float:
    """The head's weight decay. scikit-learn's penalty is for a summed loss, and ours is a mean."""
    return float(f"{config.task.head_penalty / samples:.2g}")


def _fine_tuning_epochs(data: DataSummary) -> int:
    return 5 if data.samples < _MANY else 3


def _head_epochs(samples: int) -> int:
    return min(max(round(500_000 / samples), 5), 30)


def _head_alone(config: Config, data: DataSummary) -> Config:
    config = config.with_choice(
        "Chosen so that the head matches logistic or ridge regression.",
        epochs=_head_epochs(data.samples),
        optimizer=None if "momentum" in config.sources else "adam",
    )
    if config.optimizer.optimizer == "adam":
        config = config.with_choice(
            "Chosen so that the head matches logistic or ridge regression.",
            learning_rate=head_lr(config.run.epochs * config.steps_per_epoch),
            weight_decay=head_weight_decay(config, data.samples),
        )
    return config.with_choice(
        "An epoch takes less time than writing a checkpoint.", checkpoint_epochs=0
    )


def _fine_tuning(config: Config, data: DataSummary) -> Config:
    is_transformer = config.network.network_name in TRANSFORMER_MODELS
    config = config.with_choice(
        "Training the head first keeps its early errors from damaging the pretrained backbone.",
        head_epochs=_head_epochs(data.samples) if data.is_repeatable else None,
    )
    reason = "Chosen to adapt the pretrained network without erasing what it has learned."
    optimizer = None if "momentum" in config.sources else "adamw"
    config = config.with_choice(reason, epochs=_fine_tuning_epochs(data), optimizer=optimizer)
    config = config.with_choice(
        reason,
        warmup_epochs=config.run.epochs / 10 if config.schedule.warmup_mode == "linear" else None,
        layer_lr_decay=0.8 if is_transformer else None,
    )
    if config.optimizer.optimizer in _ADAMS:
        config = config.with_choice(
            reason,
            learning_rate=0.0001 if is_transformer else 0.001,
            weight_decay=0.05 if config.optimizer.optimizer == "adamw" else None,
        )
    has_crops = augmentation_preset(config).data.random_crop
    if config.task.crops_keep_labels and data.is_repeatable and not has_crops:
        config = config.with_choice(
            "Mild random crops add variety. Flipping is left off, because it could change a label.",
            random_resized_crop=True,
            min_crop_area=0.6,
        )
    if data.came_with_validation or config.data.validation_split:
        other = "the head alone" if config.network.head_epochs else "an earlier epoch"
        reason = f"The exported model then never scores worse on validation than {other}."
        config = config.with_choice(reason, keep_best=True)
    return config

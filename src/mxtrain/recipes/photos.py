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
"""The training photos times the head's share of errors in validation: what is left to learn."""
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
        reason = f"{name} has published weights."
        if not has_weights:
            reason = f"{name} trains from scratch, as there are no weights to fetch for it."
        chosen = None if name in SMALL_NETWORKS else has_weights
        return config.with_choice(reason, use_pretrained_model=chosen)
    if not _are_photos(config):
        return config
    return config.with_choice(
        "The data is photos, which this backbone describes well without any training.",
        network=BACKBONE,
        use_pretrained_model=True,
    )


def framing(config: Config) -> Config:
    """Clustering keeps its crop: it found the subjects of whole photos much less well."""
    data, settings = config.facts.data, augmentation_preset(config).data
    if config.run.recipe != "auto" or not data or not data.is_image or not data.is_repeatable:
        return config
    # A `random_crop` moves within the margin that `resize` leaves.
    if settings.resize or settings.random_crop or not (found := network_input(config)).is_scaled:
        return config
    ratios = [max(shape[1:]) / min(shape[1:]) for shape in data.shapes]
    if data.has_photos and max(found.shape[1:]) < PHOTO_SIDE and statistics.median(ratios) < _WIDE:
        return config  # few pixels are better spent on the centre
    return config.with_choice("A crop could lose the subject.", image_fit="whole")


def photo_recipe(config: Config) -> Config:
    if not _applies(config) or not config.fine_tuning:
        return config
    data = config.summary
    if not config.data.batch_size:
        config = config.with_choice(
            f"It suits {data.samples:,} photos, and gives the same model on any number of hosts.",
            global_batch_size=32 if data.samples < _MANY else 64,
        )
    if not data.is_repeatable:  # so its features cannot be kept, and it has its own augmentation
        return _fine_tuning(config, data)
    config = _what_trains(config, data)
    config = config.with_choice("The head uses the same learning rate.", head_lr_mult=1.0)
    if config.network.freeze_backbone and not augments(config):
        return _head_alone(config, data)
    return _fine_tuning(config, data)


def _applies(config: Config) -> bool:
    """A user's loss may read any layer, and nothing is known of its scale."""
    data = config.facts.data
    is_auto = config.run.recipe == "auto" and not config.facts.has_own_loss
    return bool(is_auto and data and data.is_image)


def _are_photos(config: Config) -> bool:
    sides = network_input(config).shape[1:]
    longest = max(*sides, *network_input(config, DataSettings()).shape[1:])
    return longest > SMALL_IMAGE_SIDE and min(sides) >= _LEAST_SIDE


def _what_trains(config: Config, data: DataSummary) -> Config:
    """With `freeze_backbone` left open, the head's errors decide whether fine-tuning follows."""
    if not _are_photos(config):
        reason = "A head alone learns little from images this small."
        return config.with_choice(reason, freeze_backbone=False)
    if data.samples < _LEAST_TO_FINE_TUNE and not augments(config):
        return config.with_choice(
            f"Fine-tuning on under {_LEAST_TO_FINE_TUNE:,} photos is seldom worth its time, so "
            "each goes through the backbone once. Set freeze_backbone=false to fine-tune.",
            freeze_backbone=True,
        )
    asks_for_more = augments(config.without(["random_resized_crop"])) or (
        "epochs" in config.sources and config.run.epochs != _fine_tuning_epochs(data)
    )
    if asks_for_more or data.samples < _LEAST_TO_FINE_TUNE:
        reason = "The job's augmentation or epochs are for fine-tuning."
        return config.with_choice(reason, freeze_backbone=False)
    return config


def augments(config: Config) -> bool:
    return augmentation_preset(config).data.augments or bool(config.get("mixup_alpha"))


def head_lr(steps: int) -> float:
    """Adam's learning rate for a head on standardized features. A short run needs a higher one."""
    return float(f"{min(max(0.03 / math.sqrt(steps), 0.001), 0.005):.2g}")


def head_weight_decay(config: Config, samples: int) -> float:
    """The penalty is on the summed loss, as in scikit-learn, and ours is the mean."""
    return float(f"{config.task.head_penalty / samples:.2g}")


def _fine_tuning_epochs(data: DataSummary) -> int:
    return 5 if data.samples < _MANY else 3


def _head_epochs(samples: int) -> int:
    return min(max(round(500_000 / samples), 5), 30)


def _head_alone(config: Config, data: DataSummary) -> Config:
    config = config.with_choice(
        "They fit the head as logistic or ridge regression would.",
        epochs=_head_epochs(data.samples),
        optimizer=None if "momentum" in config.sources else "adam",
    )
    if config.optimizer.optimizer == "adam":
        config = config.with_choice(
            "They fit the head as logistic or ridge regression would.",
            learning_rate=head_lr(config.run.epochs * config.steps_per_epoch),
            weight_decay=head_weight_decay(config, data.samples),
        )
    return config.with_choice("An epoch takes less time than a checkpoint.", checkpoint_epochs=0)


def _fine_tuning(config: Config, data: DataSummary) -> Config:
    is_transformer = config.network.network_name in TRANSFORMER_MODELS
    config = config.with_choice(
        "A head that is fitted first does not scramble the backbone with its errors.",
        head_epochs=_head_epochs(data.samples) if data.is_repeatable else None,
    )
    reason = "They adapt a pretrained network without losing what it knows."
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
            "Mild crops vary the photos. Mirroring is left out, as it could change a label.",
            random_resized_crop=True,
            min_crop_area=0.6,
        )
    if data.came_with_validation or config.data.validation_split:
        other = "the head alone" if config.network.head_epochs else "an earlier epoch"
        reason = f"The model is then never worse in validation than {other}."
        config = config.with_choice(reason, keep_best=True)
    return config

"""Hyperparameters for the samples' shape, batches and validation splits."""

from collections.abc import Iterator
from typing import Literal

from pydantic import PositiveInt, field_validator

from mxtrain.settings.declare import Condition, Group, setting

MAX_CLASSES = 100_000
MAX_CHANNELS = 4
MAX_INPUT_SIDE = 4096
DEFAULT_BATCH = 64
FOLDS = 5
_MAX_BATCH = 1 << 20

ON_IMAGES = Condition("to images", lambda config: config.summary.is_image)
_NO_OWN_VALIDATION = Condition(
    "where the job has no validation data", lambda c: not c.facts.data.came_with_validation
)


class SampleSettings(Group):
    seed: int = setting(
        0,
        "Random seed for the initial weights, the sample order, augmentation and validation "
        "splits.",
        "random_seed",
        ge=0,
        lt=2**63,
    )
    batch_size: int | None = setting(
        None,
        "Samples per step on each host, split across its devices. Default: 64.",
        "mini_batch_size",
        gt=0,
        le=_MAX_BATCH,
    )
    global_batch_size: int | None = setting(
        None,
        "Samples per step across all hosts. Use it instead of `batch_size` if the job may resume "
        "on a different number of hosts.",
        gt=0,
        le=_MAX_BATCH,
    )
    image_shape: tuple[PositiveInt, ...] | None = setting(
        None,
        "The network's input shape: `channels,height,width`, `height,width`, or the side of a "
        "square. At most 4 channels and 4,096 pixels per side. With a table, each row is then "
        "read as an image in channel, row, column order. Default: the data's own shape for "
        "arrays, and for files that all have one size of up to 224 pixels; for files of mixed "
        "sizes up to 64 pixels, a square of the largest shorter side; otherwise `3,224,224`.",
        "image_size",
        "input_size",
    )
    resize: int | None = setting(
        None,
        "Scales each image so that its shorter side has this length, before cropping. Implies "
        "`image_fit=crop`. Default: 8/7 of the input's side for photos that need scaling (256 for "
        "224).",
        gt=0,
        le=2 * MAX_INPUT_SIDE,
        only=ON_IMAGES,
    )
    image_fit: Literal["crop", "whole"] = setting(
        "crop",
        "How to fit an image to the input shape. `crop` scales it and cuts out the centre; "
        "`whole` stretches the whole image to the input's height and width. `recipe=auto` usually "
        "chooses `whole`, unless `resize` or `random_crop` is set.",
        only=ON_IMAGES,
    )
    num_classes: int | None = setting(
        None,
        "Number of classes. With numeric labels, it can add classes above the highest one. It "
        "also resolves ambiguous labels, such as `A` and `a`, or numbers that look like a "
        "quantity. Default: detected from the data.",
        "classes",
        gt=1,
        le=MAX_CLASSES,
    )
    num_training_samples: int | None = setting(
        None,
        "Number of training samples, accepted for compatibility. The job always counts the "
        "samples itself, and logs any difference. Setting it together with `num_classes`, and "
        "without `network` or `recipe=auto`, gives a classifier the defaults of AWS's built-in "
        "algorithm.",
        "num_examples",
        gt=0,
    )
    validation_split: float = setting(
        0.0,
        "Fraction of the training samples to hold out for validation. The split is stratified by "
        "class, or by the first target for regression, and keeps near-duplicates together. For a "
        "dated table it takes the latest rows.",
        ge=0,
        lt=1,
        only=_NO_OWN_VALIDATION,
    )
    validation_folds: int = setting(
        0,
        "Number of cross-validation folds to run. The exported model still trains on all samples. "
        "Each fold trains an extra model without a fifth of the samples and evaluates it on that "
        "fifth, which adds up to 80% of the training time. For a dated table, each fold holds out "
        "a tenth and trains only on earlier rows.",
        ge=0,
        le=FOLDS,
        only=Condition(
            "without validation data or validation_split",
            lambda c: not (c.facts.data.came_with_validation or c.data.validation_split),
        ),
    )
    split_by: str | None = setting(
        None,
        "How to split a table for validation. Name a column of dates or numbers to hold out the "
        "latest rows, or a column of ids to keep each id's rows together. `random` ignores both. "
        "Default: detected from the data.",
        only=_NO_OWN_VALIDATION,
    )
    max_bad_samples: int = setting(
        0,
        "Number of unreadable or invalid samples to skip, over all hosts and channels, before the "
        "job fails. They are listed in `output/data/skipped-samples.jsonl`.",
        ge=0,
        le=10_000,
    )
    image_cache_mb: int = setting(
        1024,
        "Memory per host, in MiB, for caching small decoded images. The training set is cached "
        "first and then the validation set, each only if all of it fits.",
        ge=0,
        only=ON_IMAGES,
    )

    @field_validator("image_shape")
    @classmethod
    def _possible_shape(cls, shape: tuple[int, ...] | None) -> tuple[int, ...] | None:
        if shape is None:
            return None
        if not 1 <= len(shape) <= 3:
            raise ValueError("should be channels,height,width, or height,width, or one side")
        if len(shape) == 3 and shape[0] > MAX_CHANNELS:
            raise ValueError(f"should start with 1 to {MAX_CHANNELS} channels, as in 3,224,224")
        return shape * 2 if len(shape) == 1 else shape

    def global_batch(self, hosts: int) -> int:
        return self.global_batch_size or (self.batch_size or DEFAULT_BATCH) * hosts

    def conflicts(self) -> Iterator[str]:
        if max(self.image_shape or (0,)) > MAX_INPUT_SIDE:
            yield f"image_shape has a side over the limit of {MAX_INPUT_SIDE} pixels."
        if self.batch_size and self.global_batch_size:
            yield "batch_size and global_batch_size are both set; keep one."
        if self.resize and self.image_shape and self.resize < min(self.image_shape[-2:]):
            yield (
                f"resize={self.resize} is smaller than the crop size in image_shape; increase it."
            )
        if self.resize and self.image_fit == "whole":
            yield "resize applies only to cropping, and image_fit=whole does not crop; keep one."

"""Hyperparameters of reading, batching and augmenting data."""

from collections.abc import Iterator
from typing import Literal

from pydantic import PositiveInt

from mxtrain.job.settings.declare import Group, setting


class DataSettings(Group):
    seed: int = setting(
        0, "Decides initial weights, sample order and augmentation.", "random_seed", ge=0, lt=2**63
    )
    batch_size: int | None = setting(
        None,
        "Samples per step on each host, split over its devices. Default: 64.",
        "mini_batch_size",
        gt=0,
    )
    global_batch_size: int | None = setting(
        None, "Samples per step on all hosts together, in place of `batch_size`.", gt=0
    )
    image_shape: tuple[PositiveInt, ...] | None = setting(
        None, "The network's input as channels,height,width. Default: found from the data."
    )
    resize: int | None = setting(
        None, "The length that an image's shorter side is scaled to before it is cropped.", gt=0
    )
    num_classes: int | None = setting(
        None, "The number of classes. Default: found from the data.", "classes", gt=1
    )
    num_training_samples: int | None = setting(
        None, "The number of training samples. Default: found from the data.", "num_examples", gt=0
    )
    multi_label: bool = setting(False, "A sample may belong to any number of classes.")
    augmentation_type: Literal["crop", "crop_color", "crop_color_transform"] | None = setting(
        None, "A preset of random crops and flips, colour shifts and affine changes."
    )

    def conflicts(self) -> Iterator[str]:
        if self.batch_size and self.global_batch_size:
            yield "batch_size and global_batch_size are both set; keep one."

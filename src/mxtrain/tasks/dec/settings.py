"""The hyperparameters of clustering."""

from collections.abc import Iterator
from typing import Annotated, Literal

from pydantic import Field

from mxtrain.recipes.clustering import MAX_SPECTRAL_CLUSTERS
from mxtrain.settings.declare import Group, setting, with_setting
from mxtrain.settings.network import TRANSFORMER_MODELS
from mxtrain.settings.samples import ON_IMAGES

MAX_CLUSTERS = 10_000
_Width = Annotated[int, Field(gt=0, le=100_000)]
_REFINING = with_setting("refine_steps")


class DecSettings(Group):
    num_clusters: int | None = setting(
        None,
        "Number of clusters to find. It is required, and cannot exceed the number of samples.",
        "n_clusters",
        "num_centers",
        gt=1,
        le=MAX_CLUSTERS,
    )
    preset: Literal["default", "paper"] = setting(
        "default",
        "Defaults for the settings that you leave unset. `default` uses Adam at 0.001 and uniform "
        "Xavier initialization of magnitude 1. `paper` follows the DEC paper: SGD at 0.1, divided "
        "by 10 every 20,000 steps; normal initialization; layer-wise pretraining; and no "
        "augmentation. Both use a global batch of 256 and no weight decay.",
    )
    features: Literal["input", "gradients", *TRANSFORMER_MODELS] = setting(  # type: ignore[valid-type]
        "input",
        "The encoder's input. `input` is the samples themselves. `gradients` is histograms of "
        "image gradients, in 8 directions over 7 by 7 cells. A transformer's name gives that "
        "pretrained network's features. Features are computed once, so they rule out "
        "augmentation. `recipe=auto` chooses `dinov2_small` for photos, and `gradients` for grey "
        "images of 16 to 64 pixels.",
    )
    encoder_units: tuple[_Width, ...] = setting(
        (500, 500, 2000, 10),
        "Widths of the encoder's layers; the last is the embedding. With `features` other than "
        "`input`, `recipe=auto` chooses `256,128,10`.",
        "layer_sizes",
        min_length=1,
        max_length=20,
    )
    augment: bool | None = setting(
        None,
        "Randomly shifts and zooms images by up to a tenth, rotates them by up to 10 degrees and "
        "shears them by up to 0.3. Default: on with `features=input`, unless `augmentation_type` "
        "or `preset=paper` is set or, under `recipe=plain`, any other augmentation.",
        only=ON_IMAGES,
    )
    layerwise_steps: int | None = setting(
        None,
        "Steps of denoising pretraining for each layer. Default: 0, or 50,000 with `preset=paper`.",
        ge=0,
    )
    autoencoder_steps: int | None = setting(
        None,
        "Steps of pretraining for the whole autoencoder. Default: 250 passes over the data, "
        "limited to between 1,000 and 30,000 steps; 100,000 with `preset=paper`. With `features` "
        "other than `input`, `recipe=auto` chooses 20 passes, between 500 and 10,000 steps.",
        "pretrain_steps",
        gt=0,
    )
    spectral_steps: int = setting(
        0,
        "Steps in which the encoder learns to reproduce a spectral clustering of its input, which "
        "refinement then starts from. Supports at most 200 clusters. With 0, refinement starts "
        "from k-means on the embedding. With `features` other than `input`, `recipe=auto` chooses "
        "20 passes, between 500 and 10,000 steps.",
        ge=0,
    )
    kmeans_restarts: int = setting(
        50,
        "Number of k-means runs, on up to 100,000 samples. The run with the lowest inertia is "
        "kept. `preset=paper` uses 20.",
        gt=0,
        le=1000,
    )
    refine_steps: int | None = setting(
        None,
        "Maximum number of refinement steps, rounded up to a multiple of `update_interval`; 0 "
        "skips refinement. Default: 50 passes over the data, limited to between 200 and 10,000 "
        "steps; 20,000 with `preset=paper`.",
        ge=0,
    )
    refine_learning_rate: float | None = setting(
        None,
        "The constant learning rate for refinement. Default: `learning_rate`, or 0.01 with "
        "`preset=paper`.",
        ge=0,
        only=_REFINING,
    )
    update_interval: int | None = setting(
        None,
        "Steps between updates of the target distribution, which is computed from all samples "
        "without augmentation. Default: 4 passes over the data, limited to between 50 and 2,000 "
        "steps.",
        gt=0,
        only=_REFINING,
    )
    tolerance: float = setting(
        0.001,
        "Refinement stops when less than this fraction of the samples change cluster between two "
        "target updates.",
        "tol",
        ge=0,
        le=1,
        only=_REFINING,
    )
    alpha: float = setting(
        1.0,
        "Degrees of freedom of the Student's t kernel that gives the soft cluster assignments.",
        gt=0,
    )

    def conflicts(self) -> Iterator[str]:
        if not self.num_clusters:
            yield ("algorithm=dec needs num_clusters; set it to 2 or more.")
        elif self.spectral_steps and self.num_clusters > MAX_SPECTRAL_CLUSTERS:
            yield (
                f"spectral_steps supports at most {MAX_SPECTRAL_CLUSTERS} clusters; set it to 0."
            )

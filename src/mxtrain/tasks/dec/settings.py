"""The hyperparameters of clustering."""

from collections.abc import Iterator
from typing import Annotated, Literal

from pydantic import Field

from mxtrain.recipes.clustering import MAX_SPECTRAL_CLUSTERS
from mxtrain.settings.data import ON_IMAGES
from mxtrain.settings.declare import Group, setting, with_setting
from mxtrain.settings.network import TRANSFORMER_MODELS

MAX_CLUSTERS = 10_000
_Width = Annotated[int, Field(gt=0, le=100_000)]
_REFINING = with_setting("refine_steps")


class DecSettings(Group):
    num_clusters: int | None = setting(
        None, "How many clusters to find.", "n_clusters", "num_centers", gt=1, le=MAX_CLUSTERS
    )
    preset: Literal["default", "paper"] = setting(
        "default", "The preset that fills in what is not set. `paper` is the published one."
    )
    features: Literal["input", "gradients", *TRANSFORMER_MODELS] = setting(  # type: ignore[valid-type]
        "input",
        "What the encoder reads: the samples themselves, histograms of an image's gradients, or "
        "the features of a pretrained network.",
    )
    encoder_units: tuple[_Width, ...] = setting(
        (500, 500, 2000, 10),
        "The widths of the encoder's layers; the last is the embedding.",
        "layer_sizes",
        min_length=1,
        max_length=20,
    )
    augment: bool | None = setting(
        None,
        "Shifts, rotates, shears and zooms images. Default: on, unless `augmentation_type` is set "
        "or, with `recipe=plain`, any augmentation.",
        only=ON_IMAGES,
    )
    layerwise_steps: int | None = setting(
        None, "Steps of denoising pretraining for each layer. Default: 0.", ge=0
    )
    autoencoder_steps: int | None = setting(
        None,
        "Steps on the whole autoencoder. Default: 250 passes, within 1,000 to 30,000.",
        "pretrain_steps",
        gt=0,
    )
    spectral_steps: int = setting(
        0,
        "Steps in which the encoder learns a spectral clustering of its input, from which "
        "refinement then starts. With 0 it starts from k-means on the embedding.",
        ge=0,
    )
    kmeans_restarts: int = setting(50, "Runs of k-means; the tightest counts.", gt=0, le=1000)
    refine_steps: int | None = setting(
        None,
        "The most steps of refinement, rounded up to whole update intervals; 0 ends after "
        "k-means. Default: 50 passes over the data, within 200 to 10,000.",
        ge=0,
    )
    refine_learning_rate: float | None = setting(
        None, "The constant rate of refinement. Default: `learning_rate`.", ge=0, only=_REFINING
    )
    update_interval: int | None = setting(
        None,
        "Steps between refreshes of the target. Default: 4 passes, within 50 to 2,000.",
        gt=0,
        only=_REFINING,
    )
    tolerance: float = setting(
        0.001,
        "Refinement ends when under this share of samples change cluster at a refresh.",
        "tol",
        ge=0,
        le=1,
        only=_REFINING,
    )
    alpha: float = setting(1.0, "The degrees of freedom of Student's t.", gt=0)

    def conflicts(self) -> Iterator[str]:
        if not self.num_clusters:
            yield "algorithm=dec needs num_clusters, from 2 up."
        elif self.spectral_steps and self.num_clusters > MAX_SPECTRAL_CLUSTERS:
            yield f"spectral_steps takes at most {MAX_SPECTRAL_CLUSTERS} clusters; set it to 0."

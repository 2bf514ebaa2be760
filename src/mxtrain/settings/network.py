"""Hyperparameters for the network and its starting weights."""

import difflib
from collections.abc import Iterator
from typing import Any, Literal

from pydantic import PositiveFloat, PositiveInt, field_validator

from mxtrain.settings.declare import Condition, Group, setting, with_value

_RESNET_DEPTHS = (18, 34, 50, 101, 152)
_WIDTHS = ("1.0", "0.75", "0.5", "0.25")
SMALL_RESNET_DEPTHS = (20, 32, 44, 56, 110)

# Listed here so that a mistyped name is refused without importing MXNet.
GLUON_ZOO = (
    *(f"resnet{depth}_v{version}" for version in (1, 2) for depth in _RESNET_DEPTHS),
    *(f"vgg{depth}{suffix}" for suffix in ("", "_bn") for depth in (11, 13, 16, 19)),
    *(f"densenet{depth}" for depth in (121, 161, 169, 201)),
    *(f"{family}{width}" for family in ("mobilenet", "mobilenetv2_") for width in _WIDTHS),
    *("alexnet", "squeezenet1.0", "squeezenet1.1", "inceptionv3"),
)
TRANSFORMER_MODELS = {
    **{f"dinov2_{size}": f"facebook/dinov2-{size}" for size in ("small", "base", "large")},
    "vit_base_patch16": "google/vit-base-patch16-224",
}
BACKBONE = "dinov2_small"
"""The automatic recipes' network for photos. The Docker images include its weights."""
PRETRAINED_NETWORK, PRETRAINED_SHAPE = "resnet18_v1", (3, 224, 224)
"""The network and input shape assumed for starting weights that specify neither."""
SMALL_NETWORKS = ("mlp", "cnn", "table_mlp")
"""Networks whose layers depend on the settings and the data, not just on the name."""
NETWORKS = (
    *(*SMALL_NETWORKS, *TRANSFORMER_MODELS, *GLUON_ZOO, "resnet200_v2"),
    *(f"resnet{depth}_v1b" for depth in _RESNET_DEPTHS),
    *(f"cifar_resnet{depth}_v{version}" for version in (1, 2) for depth in SMALL_RESNET_DEPTHS),
)
_OTHER_SPELLINGS = {
    **{f"resnet{depth}": f"resnet{depth}_v1b" for depth in _RESNET_DEPTHS},
    **{f"resnet{depth}": f"cifar_resnet{depth}_v1" for depth in SMALL_RESNET_DEPTHS},
    "inception_v3": "inceptionv3",
    **{name.replace("_", "-"): name for name in TRANSFORMER_MODELS},
    **{repository: name for name, repository in TRANSFORMER_MODELS.items()},
    **dict.fromkeys(("vit_b_16", "vit_base_patch16_224"), "vit_base_patch16"),
}
TIMM_MODELS = {
    **{f"resnet{depth}_v1b": f"timm/resnet{depth}.a1_in1k" for depth in _RESNET_DEPTHS},
    # Without bottlenecks, v1 and v1b are the same network.
    **{f"resnet{depth}_v1": f"timm/resnet{depth}.a1_in1k" for depth in (18, 34)},
}


def is_symbol_file(network: str | None) -> bool:
    return network is not None and network.lower().endswith(".json")


def _builds(config: Any, *networks: str) -> bool:
    return not config.facts.has_graph and config.network.network_name in networks


_BY_NAME = Condition("when the network is not a symbol", lambda c: not c.facts.has_graph)
_MLP = Condition(
    "to a new `mlp` or `table_mlp`", lambda config: _builds(config, "mlp", "table_mlp"), "network"
)
_TABLE_MLP = Condition("to a new `table_mlp`", lambda c: _builds(c, "table_mlp"), "network")
_HAS_DROPOUT = Condition(
    "to a new `mlp`, `cnn` or `table_mlp`, or with layerwise_steps",
    lambda config: _builds(config, *SMALL_NETWORKS) or config.get("layerwise_steps"),
    "network",
)
_XAVIER = with_value("initializer", "xavier")
_FINE_TUNING = Condition("with starting weights", lambda config: config.fine_tuning)


class NetworkSettings(Group):
    network: str | None = setting(
        None,
        "The name of a built-in network, or the path of a symbol file (`NAME.json`, at most "
        "100,000 nodes) within any channel. Default: the network in the `model` channel. Without "
        "one, `recipe=auto` chooses `dinov2_small` for photos and `table_mlp` for tables. "
        "Otherwise it is `mlp` for feature rows, `cnn` for images of up to 64 pixels and "
        "`resnet18_v1` for larger ones.",
        "model",
        "model_name",
        "arch",
    )
    network_output: str | None = setting(
        None,
        "The output or layer of a symbol or block to use as the prediction, by name or zero-based "
        "index.",
        only=Condition("to a symbol or block", lambda config: config.facts.has_graph),
        coerce_numbers_to_str=True,
    )
    num_layers: Literal[18, 20, 32, 34, 44, 50, 56, 101, 110, 152, 200] | None = setting(
        None,
        "Selects a ResNet of this depth, instead of `network`. Depths 20, 32, 44, 56 and 110 are "
        "the CIFAR ResNets, for images of about 32 pixels.",
        only=_BY_NAME,
    )
    hidden_units: tuple[PositiveInt, ...] = setting(
        (128, 64), "Widths of the hidden layers.", "num_hidden", max_length=100, only=_MLP
    )
    embedded_features: int = setting(
        0,
        "Number of leading inputs that also get a periodic embedding. Default: all of a table's "
        "numeric inputs, if there are at most 128.",
        ge=0,
        only=_TABLE_MLP,
    )
    ensemble_size: int = setting(
        1,
        "Number of ensemble members. Each is a set of hidden layers that trains on its own loss, "
        "and the model averages their scores. Default: up to 4, and fewer for a large table.",
        ge=1,
        le=32,
        only=_TABLE_MLP,
    )
    dropout: float = setting(
        0.0,
        "Dropout probability after dense layers. For `dec`, it is the noise in layer-wise "
        "pretraining, and defaults to 0.2.",
        ge=0,
        lt=1,
        only=_HAS_DROPOUT,
    )

    initializer: Literal["xavier", "msra", "normal"] = setting(
        "xavier", "How weights are initialized. A symbol's `init` attributes override it.", "init"
    )
    xavier_type: Literal["uniform", "gaussian"] = setting(
        "gaussian",
        "The distribution that Xavier initialization draws from.",
        "rnd_type",
        only=_XAVIER,
    )
    xavier_factor: Literal["avg", "in", "out"] = setting(
        "in",
        "Whether Xavier and MSRA initialization scale by fan-in, fan-out or their average.",
        "factor_type",
        only=with_value("initializer", "xavier", "msra"),
    )
    xavier_magnitude: float = setting(
        2.0, "The magnitude of Xavier initialization.", "magnitude", gt=0, only=_XAVIER
    )
    normal_std: float = setting(
        0.01,
        "Standard deviation of the initial weights.",
        "sigma",
        gt=0,
        only=with_value("initializer", "normal"),
    )

    normalization: Literal["data", "robust", "imagenet", "none"] | None = setting(
        None,
        "How the input is normalized, inside the exported graph. `data` uses the training set's "
        "mean and standard deviation, and `imagenet` uses ImageNet's. `robust` uses each "
        "feature's median and interquartile range, or the next wider range if that is 0. Default: "
        "what the starting weights expect; otherwise `data`, or `robust` for `table_mlp`.",
    )
    rgb_mean: tuple[float, ...] | None = setting(
        None,
        "The mean to subtract from each channel, on a scale of 0 to 255. Use it instead of "
        "`normalization`.",
        "mean_rgb",
    )
    rgb_std: tuple[PositiveFloat, ...] | None = setting(
        None,
        "The standard deviation to divide each channel by, on the same scale as `rgb_mean`.",
        "std_rgb",
    )

    use_pretrained_model: bool = setting(
        False,
        "Starts from published weights: the publisher's for a vision transformer, or timm's "
        "ImageNet weights for the v1b ResNets, `resnet18_v1` and `resnet34_v1`. The Docker images "
        "include `dinov2_small`; others are downloaded from Hugging Face. Weights in a `model` "
        "channel take precedence.",
        "pretrained",
        "use_pretrained",
    )
    load_epoch: int | None = setting(
        None,
        "The epoch NNNN of the `PREFIX-NNNN.params` file to load from the `model` channel. "
        "Default: the highest.",
        ge=0,
    )
    allow_missing_weights: bool = setting(
        False,
        "Warns instead of failing when some starting weights are missing, have a different shape "
        "or do not belong to the network.",
        only=_FINE_TUNING,
    )
    head_lr_mult: float = setting(
        10.0,
        "Learning rate multiplier for a newly initialized head when fine-tuning.",
        gt=0,
        only=_FINE_TUNING,
    )
    head_epochs: int = setting(
        0,
        "Number of epochs that train only the head, before the `epochs` of fine-tuning. They use "
        "backbone features that are computed once, and the automatic recipe's optimizer settings "
        "for a head.",
        ge=0,
        only=_FINE_TUNING,
    )
    layer_lr_decay: float = setting(
        1.0,
        "Layer-wise learning rate decay: each transformer block's learning rate is this fraction "
        "of the next block's.",
        "layer_decay",
        gt=0,
        le=1,
        only=with_value("network", *TRANSFORMER_MODELS),
    )
    freeze_backbone: bool | None = setting(
        None,
        "Trains only the head, and freezes BatchNorm's statistics. Without augmentation or mixup, "
        "each image goes through the backbone only once. Default: off, but `recipe=auto` decides "
        "from the data.",
        "freeze",
    )

    @field_validator("network")
    @classmethod
    def _known_network(cls, name: str | None) -> str | None:
        if name is None or is_symbol_file(name):
            return name
        name = _OTHER_SPELLINGS.get(name.lower(), name.lower())
        if name in (*NETWORKS, "resnet"):
            return name
        close = difflib.get_close_matches(name, NETWORKS, n=1)
        advice = f"did you mean {close[0]}?" if close else "`mxtrain describe` lists them."
        raise ValueError(f"unknown network; {advice}")

    def conflicts(self) -> Iterator[str]:
        if self.num_layers and self.network not in (None, "resnet"):
            yield "network and num_layers are both set; keep one."
        if self.network == "resnet" and not self.num_layers:
            yield (
                "network=resnet needs num_layers; set it, or use a full name such as resnet50_v1b."
            )
        if self.normalization and (self.rgb_mean or self.rgb_std):
            yield "normalization and rgb_mean or rgb_std are both set; keep one."

    @property
    def is_robust(self) -> bool:
        return self.normalization == "robust"

    @property
    def network_name(self) -> str | None:
        """The network that `network` or `num_layers` asks for."""
        if self.num_layers in SMALL_RESNET_DEPTHS:
            return f"cifar_resnet{self.num_layers}_v2"
        if self.num_layers:
            return "resnet200_v2" if self.num_layers == 200 else f"resnet{self.num_layers}_v1b"
        return self.network

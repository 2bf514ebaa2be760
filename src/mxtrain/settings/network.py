"""Hyperparameters of the network and the weights it starts from."""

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
"""The automatic recipes' network for photos. The images hold its weights."""
PRETRAINED_NETWORK, PRETRAINED_SHAPE = "resnet18_v1", (3, 224, 224)
"""What starting weights are taken to be for, where nothing says."""
SMALL_NETWORKS = ("mlp", "cnn", "table_mlp")
"""Their names do not settle their layers."""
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


_BY_NAME = Condition("where no symbol gives the network", lambda c: not c.facts.has_graph)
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
        "`mlp`, `cnn`, `table_mlp`, a zoo name, or a symbol file in a channel. Default: the "
        "`model` channel's network, else `table_mlp` for tables, `mlp` for other rows, "
        "`cnn` up to 64 pixels, `resnet18_v1` above.",
        "model",
        "model_name",
        "arch",
    )
    network_output: str | None = setting(
        None,
        "Which output or layer of a symbol or block predicts: its name, or its place from 0.",
        only=Condition("to a symbol or block", lambda config: config.facts.has_graph),
        coerce_numbers_to_str=True,
    )
    num_layers: Literal[18, 20, 32, 34, 44, 50, 56, 101, 110, 152, 200] | None = setting(
        None, "A ResNet of this depth, in place of `network`.", only=_BY_NAME
    )
    hidden_units: tuple[PositiveInt, ...] = setting(
        (128, 64), "The widths of the hidden layers.", "num_hidden", max_length=100, only=_MLP
    )
    embedded_features: int = setting(
        0,
        "How many of the first inputs also get a periodic embedding. Default: a table's numbers, "
        "if there are at most 128.",
        ge=0,
        only=_TABLE_MLP,
    )
    ensemble_size: int = setting(
        1,
        "How many sets of hidden layers train side by side; the model averages their scores. "
        "Default: up to 4, the fewer the larger the table.",
        ge=1,
        le=32,
        only=_TABLE_MLP,
    )
    dropout: float = setting(
        0.0,
        "Dropout after dense layers. For `dec`, the layer-wise stages' noise, 0.2 by default.",
        ge=0,
        lt=1,
        only=_HAS_DROPOUT,
    )

    initializer: Literal["xavier", "msra", "normal"] = setting(
        "xavier", "How weights start, unless a symbol says otherwise.", "init"
    )
    xavier_type: Literal["uniform", "gaussian"] = setting(
        "gaussian", "Xavier's distribution.", "rnd_type", only=_XAVIER
    )
    xavier_factor: Literal["avg", "in", "out"] = setting(
        "in",
        "The fan that Xavier and MSRA divide by.",
        "factor_type",
        only=with_value("initializer", "xavier", "msra"),
    )
    xavier_magnitude: float = setting(2.0, "Xavier's scale.", "magnitude", gt=0, only=_XAVIER)
    normal_std: float = setting(
        0.01, "The deviation of `normal`.", "sigma", gt=0, only=with_value("initializer", "normal")
    )

    normalization: Literal["data", "robust", "imagenet", "none"] | None = setting(
        None,
        "The input scaling inside the graph. Default: what the starting weights expect, "
        "else `data` (the training set's mean and deviation). `robust` takes the median and "
        "the interquartile range of each feature.",
    )
    rgb_mean: tuple[float, ...] | None = setting(
        None, "The mean to subtract from each channel, on the 0 to 255 scale.", "mean_rgb"
    )
    rgb_std: tuple[PositiveFloat, ...] | None = setting(
        None, "The deviation to divide each channel by.", "std_rgb"
    )

    use_pretrained_model: bool = setting(
        False,
        "Starts a ResNet or a vision transformer from its published weights, fetched from "
        "Hugging Face unless there is a `model` channel.",
        "pretrained",
        "use_pretrained",
    )
    load_epoch: int | None = setting(
        None, "Which PREFIX-NNNN.params of the `model` channel to start from.", ge=0
    )
    allow_missing_weights: bool = setting(
        False,
        "Goes on, with a warning, when the starting weights fit only in part.",
        only=_FINE_TUNING,
    )
    head_lr_mult: float = setting(
        10.0, "The rate multiplier of a new head when fine-tuning.", gt=0, only=_FINE_TUNING
    )
    head_epochs: int = setting(
        0,
        "Epochs before `epochs` in which the head alone is fitted, on features computed once.",
        ge=0,
        only=_FINE_TUNING,
    )
    layer_lr_decay: float = setting(
        1.0,
        "A block's rate as a share of the next block's.",
        "layer_decay",
        gt=0,
        le=1,
        only=with_value("network", *TRANSFORMER_MODELS),
    )
    freeze_backbone: bool | None = setting(
        None,
        "Trains the head alone; BatchNorm keeps its statistics. Without augmentation, each image "
        "goes through the backbone once. Default: off; `auto` decides by the data.",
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
        raise ValueError(f"no network has this name; {advice}")

    def conflicts(self) -> Iterator[str]:
        if self.num_layers and self.network not in (None, "resnet"):
            yield "network and num_layers are both set; keep one."
        if self.network == "resnet" and not self.num_layers:
            yield "network=resnet needs num_layers, or give a full name such as resnet50_v1b."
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

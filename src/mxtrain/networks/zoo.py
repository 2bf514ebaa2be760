"""The built-in networks, by name."""

import re
from typing import Any

from mxtrain.job.errors import UserError
from mxtrain.model.input import DATA
from mxtrain.networks import resnets, small
from mxtrain.networks.network import Network
from mxtrain.networks.table_mlp import table_mlp
from mxtrain.networks.transformers import TRANSFORMERS
from mxtrain.runtime.mxnet_import import mx
from mxtrain.settings.network import NetworkSettings

_FIXED_POOL_FAMILIES = ("squeezenet", "densenet", "inception")


def built_in(name: str, classes: int, shape: tuple[int, ...], settings: NetworkSettings) -> Network:
    if name == "table_mlp" and (len(shape) != 1 or settings.embedded_features > shape[0]):
        raise UserError(
            "network=table_mlp takes rows of features, at least as many as embedded_features, but "
            f"the samples have the shape {shape}. Choose another network, or lower "
            "embedded_features."
        )
    if name not in ("mlp", "table_mlp") and len(shape) != 3:
        raise UserError(
            f"network={name} takes images, but the data is rows of {shape[0]} features. "
            "Use network=mlp, or set image_shape if the rows are pixels."
        )
    # A fresh manager, so that generated names do not depend on what was built before.
    with mx.name.NameManager():
        if name == "mlp":
            symbol = small.mlp(classes, settings.hidden_units, settings.dropout)
        elif name == "table_mlp":
            layers = settings.ensemble_size, settings.hidden_units, settings.dropout
            symbol = table_mlp(classes, shape[0], settings.embedded_features, *layers)
        elif name == "cnn":
            symbol = small.cnn(classes, max(shape[1:]), settings.dropout)
        elif name in TRANSFORMERS:
            symbol = TRANSFORMERS[name].classifier(classes, shape)
        elif match := re.fullmatch(r"resnet(\d+)_v1b", name):
            symbol = resnets.resnet_v1b(int(match[1]), classes)
        elif match := re.fullmatch(r"cifar_resnet(\d+)_v(\d)", name):
            symbol = resnets.small_resnet(int(match[1]), int(match[2]), classes)
        else:
            return _from_gluon(name, classes)
    return Network.of(name, symbol, is_built_in=True)


def gluon_names(block: Any) -> dict[str, str]:
    return {key: weight.name for key, weight in block._collect_params_with_prefix().items()}


def _from_gluon(name: str, classes: int) -> Network:
    vision = mx.gluon.model_zoo.vision
    if name == "resnet200_v2":
        widths = [64, 256, 512, 1024, 2048]
        block = vision.ResNetV2(vision.BottleneckV2, [3, 24, 36, 3], widths, classes, prefix="")
    else:
        block = vision.get_model(name, classes=classes, prefix="")
    symbol = block(mx.sym.var(DATA))
    network = Network.of(name, symbol, other_names=gluon_names(block), is_built_in=True)
    for node in network.nodes:
        # Gluon stamps these on every weight, which would override the hyperparameters.
        for key in ("__lr_mult__", "__wd_mult__"):
            node["attrs"].pop(key, None)
        if "weight" in node["name"]:
            node["attrs"].pop("__init__", None)
    if name.startswith(_FIXED_POOL_FAMILIES):
        # Their last pooling is sized for one input size; global pooling is equivalent at that size.
        last_pool = [node for node in network.nodes if node["op"] == "Pooling"][-1]
        last_pool["attrs"]["global_pool"] = "True"
    return network

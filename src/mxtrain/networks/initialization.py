"""Fresh weights, from MXNet's own initialisers."""

from typing import Any

from numpy.typing import NDArray

from mxtrain.job.errors import UserError
from mxtrain.networks.network import Network, Shapes
from mxtrain.runtime.mxnet_import import mx
from mxtrain.settings.network import NetworkSettings


def random_weights(
    network: Network, shapes: Shapes, settings: NetworkSettings, seed: int
) -> dict[str, NDArray[Any]]:
    initializer = {
        "xavier": mx.init.Xavier(
            settings.xavier_type, settings.xavier_factor, settings.xavier_magnitude
        ),
        "msra": mx.init.MSRAPrelu(settings.xavier_factor, slope=0),
        "normal": mx.init.Normal(settings.normal_std),
    }[settings.initializer]
    attributes = {node["name"]: node["attrs"] for node in network.nodes if node["op"] == "null"}
    mx.random.seed(seed % 2**31, mx.cpu())
    weights = {}
    for name, shape in shapes.items():
        array = mx.nd.zeros(shape, mx.cpu())
        # MXNet picks the initialiser by the suffix of the weight's name.
        known = name.endswith(("weight", "bias", "gamma", "beta")) or "__init__" in attributes[name]
        try:
            initializer(mx.init.InitDesc(name if known else "weight", attributes[name]), array)
        except (ValueError, AssertionError) as error:
            raise UserError(
                f"Cannot initialise {name} {shape} of {network.name}: {error} Give that variable "
                "an `init`, or supply its value in the model channel."
            ) from None
        weights[name] = array.asnumpy()
    return weights

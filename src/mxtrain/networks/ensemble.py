"""An ensemble of bodies that share one head. Each trains on its own loss; scores are averaged."""

import json
from collections.abc import Collection, Sequence
from typing import Any

from mxtrain.networks.network import Network
from mxtrain.runtime.mxnet_import import mx

_MEMBERS, _MEAN = "ensemble_members", "ensemble_mean"


def mean_of_members(features: Sequence[Any]) -> Any:
    """Averages the members' features. A dense head on the result gives their mean score."""
    if len(features) == 1:
        return features[0]
    total = mx.sym.add_n(*features, name=_MEMBERS)
    return mx.sym._internal._mul_scalar(total, scalar=1 / len(features), name=_MEAN)


def members_apart(network: Network) -> tuple[Any, int]:
    """A symbol that outputs each member's rows in turn, and the number of members."""
    graph = json.loads(json.dumps(network.graph))
    by_name = {node["name"]: node for node in graph["nodes"]}
    if _MEMBERS not in by_name or _MEAN not in by_name:
        return network.symbol, 1
    count = len(by_name[_MEMBERS]["inputs"])
    by_name[_MEMBERS].update(op="Concat", attrs={"dim": "0", "num_args": str(count)})
    by_name[_MEAN].update(op="_copy", attrs={})
    return mx.sym.load_json(json.dumps(graph)), count


def for_each_member(outputs: Any, inputs: Collection[str], count: int) -> Any:
    """Gives a training graph of `members_apart` the inputs and outputs of a single network."""
    if count == 1:
        return outputs
    repeated = {name: mx.sym.concat(*[mx.sym.var(name)] * count, dim=0) for name in inputs}
    means = (mx.sym.mean(each.reshape((-4, count, -1, 0)), axis=0) for each in outputs(**repeated))
    return mx.sym.Group(list(means))

"""Turns a user's symbol or Gluon block into a network, by cutting or replacing its loss head."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from mxtrain.job.errors import UserError, some_of
from mxtrain.job.files import read_json
from mxtrain.job.logs import log
from mxtrain.model.input import DATA, NORMALIZED, RESCALED
from mxtrain.networks.network import ONE_LOGIT, UNSTATED_ROUNDING, Network, Node, last_line
from mxtrain.runtime.mxnet_import import mx

MAX_NODES = 100_000
_SOFTMAX_HEADS = ("SoftmaxOutput", "Softmax", "SoftmaxActivation", "softmax", "log_softmax")
_SIGMOID_HEADS = ("LogisticRegressionOutput", "sigmoid")
# Their backward pass ignores what comes after them.
LOSSES = (
    *("SoftmaxOutput", "Softmax", "LogisticRegressionOutput", "LinearRegressionOutput"),
    *("MAERegressionOutput", "SVMOutput", "MakeLoss", "make_loss", "softmax_cross_entropy"),
    *("CTCLoss", "ctc_loss", "_contrib_CTCLoss", "_contrib_ctc_loss"),
)
SHAPING = ("Flatten", "Reshape", "squeeze", "_copy")
_TRUE = ("True", "true", "1")
_HEAD_DEFAULTS = {
    "grad_scale": ("1", "1.0"),
    "smooth_alpha": ("0", "0.0"),
    "temperature": ("None", "1", "1.0"),
    "multi_output": ("False", "0"),
    "use_ignore": ("False", "0"),
}


def read_symbol(file: Path) -> Any:
    graph = read_json(file)
    _check_wiring(file, graph)
    for node in graph["nodes"]:
        old = node.get("param")  # what the attributes were called until MXNet 0.9
        if (
            node.get("op") == "Pooling"
            and isinstance(old, dict)
            and "pooling_convention" not in old
        ):
            old[UNSTATED_ROUNDING] = "1"
    try:
        return mx.sym.load_json(json.dumps(graph, ensure_ascii=False))
    except (mx.MXNetError, ValueError) as error:
        raise UserError(
            f"MXNet 1.9 cannot load the symbol {file}: {last_line(error)} Export it again."
        ) from None


def ends_in_module_head(symbol: Any) -> bool:
    return first_head(symbol)["op"] in LOSSES


def output_kind(symbol: Any) -> str:
    """`softmax`, `sigmoid`, `values` for a regression's head, or else `scores`."""
    head = first_head(symbol)
    if _is_sigmoid(head):
        return "sigmoid"
    if head["op"] in _SOFTMAX_HEADS and head["op"] != "log_softmax":
        return "softmax"
    return "values" if head["op"] in LOSSES and head["op"] != "SVMOutput" else "scores"


def _is_sigmoid(node: Node) -> bool:
    return node["op"] in _SIGMOID_HEADS or node["attrs"].get("act_type") == "sigmoid"


def first_head(symbol: Any) -> Node:
    graph = json.loads(symbol.tojson())
    return {"attrs": {}} | graph["nodes"][graph["heads"][0][0]]


def is_true(attrs: Mapping[str, str], name: str) -> bool:
    return attrs.get(name) in _TRUE


def with_multipliers(symbol: Any, block: Any) -> Any:
    """A copy of a block's symbol, with the multipliers that the block's weights have now."""
    network, weights = Network.of("", symbol), block.collect_params()
    for node in network.nodes:
        # Gluon caches a weight's symbol, with the multipliers that it had at its first use.
        if node["op"] == "null" and node["name"] in weights.keys():  # noqa: SIM118
            weight = weights[node["name"]]
            lr = 0 if weight.grad_req == "null" else weight.lr_mult
            node["attrs"].update(__lr_mult__=str(lr), __wd_mult__=str(weight.wd_mult))
    return network.symbol


def from_symbol(name: str, symbol: Any, *, multi_label: bool | None, outputs: int = 1) -> Network:
    """With `multi_label` None the outputs are not classes, and a final activation stays."""
    symbol = _main_output(name, symbol) if outputs == 1 else symbol
    network = Network.of(name, symbol)
    nodes, heads = network.nodes, network.graph["heads"]
    if len(heads) != outputs:
        raise several_outputs(name, list(symbol))
    last = nodes[heads[0][0]]
    inner = last
    while inner["op"] in SHAPING:
        inner = nodes[inner["inputs"][0][0]]
    is_sigmoid, one_logit = _is_sigmoid(last), _is_sigmoid(inner) and network.stated_width == 1
    is_inner_head = inner is not last and (one_logit or inner["op"] in _SOFTMAX_HEADS)
    if multi_label is not None and is_inner_head:  # such as a softmax, then a Flatten
        check_head(name, inner, fits=one_logit or not multi_label)
        inner.update(op="_copy", attrs={}, inputs=inner["inputs"][:1])
    if multi_label is not None and (is_sigmoid or last["op"] in _SOFTMAX_HEADS):
        check_head(name, last, fits=one_logit or is_sigmoid == multi_label)
        heads[0] = last["inputs"][0]
    for node in nodes:
        if node["name"] == NORMALIZED:  # one of our models: its scaling is put back later
            node.update(op="null", name=DATA, inputs=[], attrs={})
        elif node["name"] == RESCALED:
            heads[0] = node["inputs"][0]
        elif node["name"] == ONE_LOGIT:
            heads[0], one_logit = nodes[node["inputs"][0][0]]["inputs"][0], True
    # This drops the nodes that were cut off.
    network = Network.of(name, network.symbol, may_have_one_logit=one_logit)
    for node in network.nodes:
        if node["op"] in LOSSES:
            raise UserError(
                f"{name}: {node['name']} is a {node['op']}, which cannot be translated. End the "
                "symbol in plain scores, or in a head for its labels, such as SoftmaxOutput, "
                "LinearRegressionOutput or MakeLoss."
            )
    tidy(network)
    return network


def tidy(network: Network) -> None:
    """Give the network float32 weights with dense gradients, and name its input `data`."""
    for node in network.nodes:
        if node["op"] == "Custom":
            raise UserError(
                f"{network.name}: {node['name']} is a Custom operator, which cannot be translated "
                "or run without its Python code. Rewrite it with MXNet's built-in operators."
            )
        if is_true(node["attrs"], "sparse_grad"):
            del node["attrs"]["sparse_grad"]
        to_float32(node)
    variables = [node for node in network.nodes if node["op"] == "null"]
    data = next((node for node in variables if node["name"] == DATA), variables[0])
    data.update(name=DATA, attrs={})


def several_outputs(name: str, outputs: list[Any]) -> UserError:
    listed = ", ".join(f"{each.name} ({first_head(each)['op']})" for each in outputs)
    return UserError(
        f"{name} has {len(outputs)} outputs: {listed}. Pass mxtrain.fit a `loss` for them, or set "
        "network_output to the name or 0-based index of the output to predict with."
    )


def _main_output(name: str, symbol: Any) -> Any:
    """GoogLeNet and Inception have auxiliary classifiers, which branch off before the main one."""
    outputs = list(symbol)
    if len(outputs) < 2 or any(output_kind(each) != "softmax" for each in outputs):
        return symbol
    depths = [len(each.get_internals().list_outputs()) for each in outputs]
    if depths.count(max(depths)) > 1:
        return symbol
    main = outputs[depths.index(max(depths))]
    others = some_of([each.name for each in outputs if each is not main])
    log.warning("Training %s on its deepest output, %s, and ignoring %s", name, main.name, others)
    return main


def to_float32(node: Node) -> None:
    """Make a node use float32, whatever type the symbol was exported in."""
    node["attrs"].pop("__dtype__", None)
    if node["attrs"].get("dtype") == "float16":
        node["attrs"]["dtype"] = "float32"


def check_head(name: str, head: Node, *, fits: bool) -> None:
    described = f"{name}: its head {head['name']} ({head['op']})"
    if not fits:
        raise UserError(
            f"{described} does not match the labels: a sigmoid needs multi_label=true and a "
            "softmax needs multi_label=false. Change multi_label, or end the symbol before its "
            "head."
        )
    for attribute, harmless in _HEAD_DEFAULTS.items():
        if (value := head["attrs"].get(attribute, harmless[0])) not in harmless:
            raise UserError(
                f"{described} has {attribute}={value}, which cannot be translated. Remove it; "
                "label_smoothing, class_weights or learning_rate may have the same effect."
            )


def _check_wiring(file: Path, graph: Any) -> None:
    """MXNet follows these indices unchecked, and a wrong one crashes the process."""
    try:
        nodes = graph["nodes"]
        if len(nodes) > MAX_NODES:
            raise UserError(f"{file} is over the limit of {MAX_NODES:,} nodes.")
        wired = all(
            0 <= source[0] < index for index, node in enumerate(nodes) for source in node["inputs"]
        )
        ends = [*graph["arg_nodes"], *(head[0] for head in graph["heads"])]
        if wired and graph["heads"] and all(0 <= end < len(nodes) for end in ends):
            return
    except (TypeError, KeyError, IndexError):
        pass
    raise UserError(f"{file} is not a valid MXNet symbol. Write it with Symbol.save or export.")

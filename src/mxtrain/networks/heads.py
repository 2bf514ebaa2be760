"""Parts a user's symbol, and any loss function beside it, into a network's scores and a loss."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from mxtrain.job.errors import UserError, excerpt, some_of
from mxtrain.model.input import DATA, LABEL
from mxtrain.networks.loss_kinds import LossKind, kind_of, made_from
from mxtrain.networks.losses import PREDICTION, OwnLoss, Term, without_batch_reduction
from mxtrain.networks.network import Network
from mxtrain.networks.symbols import (
    SHAPING,
    check_head,
    first_head,
    is_true,
    output_kind,
    several_outputs,
    with_multipliers,
)
from mxtrain.runtime.mxnet_import import mx

Link = Callable[[Any], Any]
_MAKE_LOSS = ("MakeLoss", "make_loss")
_SOFTMAX_OUTPUTS = ("SoftmaxOutput", "Softmax")
_REGRESSION_OUTPUTS = ("LinearRegressionOutput", "MAERegressionOutput", "LogisticRegressionOutput")
_OWN_HEADS = (*_REGRESSION_OUTPUTS, "SVMOutput", *_MAKE_LOSS)
"""Those of Module's heads that are not the built-in cross-entropy."""
_HEADS = (*_OWN_HEADS, *_SOFTMAX_OUTPUTS)
_LAYERS = ("FullyConnected", "Convolution", "Deconvolution", "Embedding", "BatchNorm", "RNN")


def split_loss(name: str, symbol: Any, function: Any, choice: str | None) -> tuple[Any, Any]:
    """The symbol up to its scores, and an `OwnLoss` unless a built-in one is to train it.

    `function` takes the place of the symbol's own loss, and `choice` is `network_output`.
    """
    outputs, chosen = list(symbol), _chosen(name, symbol, choice) if choice else None
    if chosen is not None and (_op(chosen) in _HEADS or not _with_op(outputs, _MAKE_LOSS)):
        outputs, chosen = [chosen], None
    if _with_op(outputs, _MAKE_LOSS) or (len(outputs) == 1 and _computes_label(outputs[0])):
        whole = _of_whole_symbol(name, outputs, chosen)
        if function is None:
            return whole.symbol[0], whole
        outputs = [whole.link(whole.symbol[0])]
    if len(outputs) > 1:
        if all(output_kind(each) == "softmax" for each in outputs) and function is None:
            return symbol, None  # these may be auxiliary classifiers
        raise several_outputs(name, outputs)
    output = outputs[0]
    scores, link = _before_link(output)
    if function is not None:
        # A loss takes the scores before a head of Module's, but after a plain activation.
        return scores, of_function(function, link, applies_link=_op(output) not in _HEADS)
    if _op(output) not in _OWN_HEADS:
        return output, None
    variable = mx.sym.var(PREDICTION)
    value, term, kind = _of_head(name, output, variable, mx.sym.var(LABEL))
    return scores, OwnLoss(_op(output), mx.sym.Group([variable, value]), (term,), kind, link)


def has_own_head(symbol: Any) -> bool:
    return symbol is not None and _with_op(list(symbol), _OWN_HEADS)


def of_function(function: Any, link: Link | None = None, *, applies_link: bool = False) -> OwnLoss:
    """`function` is a Gluon loss, or any function from two symbols to one."""
    name = f"The loss {getattr(function, '__name__', type(function).__name__)}"
    variable, link = mx.sym.var(PREDICTION), link or _unchanged
    prediction = mx.sym.cast(variable, "float32")  # the network may compute in 16 bits
    prediction = link(prediction) if applies_link else prediction
    if isinstance(function, type):
        raise UserError(f"{name} is a class. Give an instance of it: {function.__name__}().")
    try:
        value = function(prediction, mx.sym.var(LABEL))
        if not isinstance(value, mx.sym.Symbol) or len(value) != 1:
            raise TypeError("it must return one symbol")
        if PREDICTION not in value.list_arguments():
            raise TypeError("its result does not depend on the prediction")
    except Exception as error:
        raise UserError(
            f"{name} cannot be made a part of the graph: {excerpt(str(error), 300)}. It is called "
            "once, with the symbols of a prediction and a label, so it can use the operators of "
            "mx.sym, but no shapes, values or arrays."
        ) from error
    parts = without_batch_reduction(value) or [(value, 1.0, False)]
    values = [rows for rows, _, _ in parts]
    kind = kind_of(mx.sym.Group([prediction, *values]))
    if isinstance(function, mx.gluon.loss.PoissonNLLLoss):
        kind = LossKind("quantities")
        link = mx.sym.exp if function._from_logits and link is _unchanged else link
    elif isinstance(function, mx.gluon.loss.HingeLoss | mx.gluon.loss.SquaredHingeLoss):
        kind = LossKind("classes", binary=True, signed=True)
    elif isinstance(function, mx.gluon.loss.LogisticLoss):
        kind = replace(kind, signed=function._label_format == "signed")
    terms = tuple(Term(scale) for _, scale, _ in parts)
    symbol = mx.sym.Group([variable, *values])
    if isinstance(function, mx.gluon.Block):
        symbol = with_multipliers(symbol, function)
    return OwnLoss(name, symbol, terms, kind, link)


def _of_head(name: str, head: Any, scores: Any, label: Any) -> tuple[Any, Term, LossKind]:
    """A loss whose gradient is the one that a head of Module's makes up."""
    node = first_head(head)
    op, attrs = node["op"], node["attrs"]
    scale = float(attrs.get("grad_scale", 1))
    if op in _SOFTMAX_OUTPUTS:
        check_head(name, node | {"attrs": attrs | {"grad_scale": "1"}}, fits=True)
        term = Term(scale, 1 + (attrs.get("normalization", "null") != "null"))
        value = -mx.sym.pick(mx.sym.log_softmax(scores), label)
        return value, term, LossKind("classes", by_index=True)
    label = mx.sym.reshape_like(label, scores)
    if op == "SVMOutput":
        short = mx.sym.relu(float(attrs.get("margin", 1)) - scores * label)
        value = short if is_true(attrs, "use_linear") else mx.sym.square(short)
        scale = float(attrs.get("regularization_coefficient", 1))
        return value, Term(scale), LossKind("classes", signed=True)
    value, kind = mx.sym.square(scores - label) / 2, LossKind("quantities")
    if op == "MAERegressionOutput":
        value = mx.sym.abs(scores - label)
    elif op == "LogisticRegressionOutput":
        value = mx.sym.Activation(scores, "softrelu") - scores * label
        kind = LossKind("classes", binary=True)
    return value.reshape((0, -1)).mean(axis=1), Term(scale), kind


def _of_make_loss(head: Any) -> list[tuple[Any, Term]]:
    value, attrs = head.get_children()[0], first_head(head)["attrs"]
    scale, normalization = float(attrs.get("grad_scale", 1)), attrs.get("normalization")
    if parts := without_batch_reduction(value):  # MakeLoss then sees a batch of one
        return [(rows, Term(scale * weight, 1 + is_mean)) for rows, weight, is_mean in parts]
    threshold = float(attrs.get("valid_thresh", 0)) if normalization == "valid" else None
    return [(value, Term(scale, 1 + (normalization == "batch"), threshold))]


def _of_whole_symbol(name: str, outputs: list[Any], chosen: Any) -> OwnLoss:
    """All of its heads train it together, as they do in Module."""
    parts, candidates = [], [] if chosen is None else [chosen]
    for output in outputs:
        if _op(output) in _MAKE_LOSS:
            parts += _of_make_loss(output)
            continue
        if _op(output) == "SVMOutput":
            raise UserError(f"{name}: SVMOutput must be its only head, with a plain label.")
        if _op(output) in _HEADS:
            parts.append(_of_head(name, output, *output.get_children())[:2])
        if chosen is None:
            candidates.append(output)
    values, terms = [value for value, _ in parts], tuple(term for _, term in parts)
    whole = Network.of(name, mx.sym.Group([*candidates, *values]))
    label, heads = _name_label(whole, len(candidates)), whole.graph["heads"]
    sources = made_from(whole.nodes, [label])
    places = [
        at
        for at, each in enumerate(candidates)
        if _op(each) in _HEADS or not sources[heads[at][0]]  # not a metric
    ]
    if len(places) > 1:
        raise several_outputs(name, [candidates[at] for at in places])
    first = heads[places[0]] if places else [_compared_with_label(whole, label), 0, 0]
    heads[: len(candidates)] = [first]
    prediction, *values = whole.symbol
    scores, link = _before_link(prediction)
    seen = scores if _op(prediction) in _HEADS else _unblocked(prediction)
    kind = kind_of(mx.sym.Group([seen, *values]))
    return OwnLoss(f"The loss of {name}", mx.sym.Group([scores, *values]), terms, kind, link)


def _name_label(whole: Network, first_term: int) -> int:
    """Give the label its fixed name, and return its place, or -1 if there is none."""
    nodes = whole.nodes
    feeding = whole.ancestors(at for at, node in enumerate(nodes) if node["op"] in _LAYERS)
    places = [
        at
        for at in whole.ancestors(head[0] for head in whole.graph["heads"][first_term:])
        if nodes[at]["op"] == "null" and at not in feeding and nodes[at]["name"] != DATA
        if "label" in nodes[at]["name"] or not {"__shape__", "__init__"} & nodes[at]["attrs"].keys()
    ]
    if len(places) > 1:
        raise UserError(
            f"{whole.name} has the labels {some_of(sorted(nodes[at]['name'] for at in places))}, "
            "and a job has one array of them. Slice them from one variable, or choose one head "
            "with network_output. If one is a weight, give it a `shape`."
        )
    for at in places:
        nodes[at].update(name=LABEL, attrs={})
    return places[0] if places else -1


def _compared_with_label(whole: Network, label: int) -> int:
    """The place of the prediction in a symbol whose only outputs are losses."""
    nodes = whole.nodes
    if label < 0:  # an autoencoder's is its input
        label = next((at for at, node in enumerate(nodes) if node["name"] == DATA), label)
    layers = [at for at, node in enumerate(nodes) if node["op"] in _LAYERS]
    sources, chains = made_from(nodes, [label, *layers]), []
    for node in nodes:
        inputs = [edge[0] for edge in node["inputs"]]
        if any(sources[at] == {label} for at in inputs):
            for at in (at for at in inputs if sources[at] and label not in sources[at]):
                chains.append(chain := [at])
                while len(nodes[chain[-1]]["inputs"]) == 1:
                    chain.append(nodes[chain[-1]]["inputs"][0][0])
    # In y * log(p) + (1 - y) * log(1 - p) both chains lead back to p. No logarithm predicts.
    for chain in chains:
        logarithms = [place for place, at in enumerate(chain) if nodes[at]["op"] == "log"]
        del chain[: logarithms[-1] + 1 if logarithms else 0]
        if logarithms and nodes[chain[0]]["op"] == "_plus_scalar":  # it keeps the logarithm finite
            del chain[0]
    shared = set.intersection(*map(set, chains or [[]]))
    if shared := {at for at in shared if nodes[at]["op"] not in SHAPING}:
        return max(shared)
    raise UserError(
        f"{whole.name} has only a loss as its output, and does not show what it predicts. Set "
        "network_output to the name of that layer, or add it as an output with BlockGrad."
    )


def _chosen(name: str, symbol: Any, choice: str) -> Any:
    outputs = list(symbol)
    if choice.isdecimal() and int(choice) < len(outputs):
        return outputs[int(choice)]
    for each in (*outputs, *reversed(list(symbol.get_internals()))):
        if choice in (each.name, *each.list_outputs()) and each.get_children() is not None:
            return each
    raise UserError(
        f"network_output={excerpt(choice)}: {name} has no such output or layer. Its outputs are "
        f"{some_of([each.name for each in outputs])}; give a name, or a place from 0."
    )


def _before_link(output: Any) -> tuple[Any, Link]:
    """The scores before a head or a last activation, and the function that predicts from them."""
    output = _unblocked(output)
    node, kind = first_head(output), output_kind(output)
    options = {key: value for key, value in node["attrs"].items() if not key.startswith("__")}
    link: Link = _unchanged
    if node["op"] in ("Flatten", "Reshape", "squeeze"):
        scores, inner = _before_link(output.get_children()[0])
        shaped = functools.partial(getattr(mx.sym, node["op"]), **options)
        return (output, link) if inner is link else (scores, lambda each: shaped(inner(each)))
    if node["op"] in ("softmax", "log_softmax"):
        link = functools.partial(getattr(mx.sym, node["op"]), **options)
    elif kind in ("softmax", "sigmoid"):
        link = getattr(mx.sym, kind)
    elif node["op"] not in _HEADS:
        return output, link
    return output.get_children()[0], link


def _computes_label(output: Any) -> bool:
    """Whether a regression head's label is more than a variable, as an autoencoder's is."""
    if _op(output) not in _REGRESSION_OUTPUTS:
        return False
    scores, label = output.get_children()
    return _op(label) != "null" or label.name in scores.list_arguments()


def _unblocked(symbol: Any) -> Any:
    return symbol.get_children()[0] if _op(symbol) == "BlockGrad" else symbol


def _unchanged(symbol: Any) -> Any:
    return symbol


def _with_op(outputs: Sequence[Any], ops: Sequence[str]) -> bool:
    return any(_op(each) in ops for each in outputs)


def _op(symbol: Any) -> str:
    return first_head(symbol)["op"]

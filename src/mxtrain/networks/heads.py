"""Splits a user's symbol, with any separate loss function, into a network's scores and a loss."""

import functools
from collections.abc import Sequence
from typing import Any

from mxtrain.job.errors import UserError, excerpt, some_of
from mxtrain.model.card import output_names
from mxtrain.model.input import DATA, LABEL, numbered
from mxtrain.networks.loss_functions import Output, of_functions, unchanged
from mxtrain.networks.loss_kinds import LossKind, kind_of, made_from
from mxtrain.networks.losses import PREDICTION, Link, OwnLoss, Term, without_batch_reduction
from mxtrain.networks.network import Network, Node
from mxtrain.networks.symbols import (
    SHAPING,
    check_head,
    first_head,
    is_true,
    output_kind,
    several_outputs,
)
from mxtrain.networks.variables import LAYERS, Keys, names_in
from mxtrain.runtime.mxnet_import import mx

_MAKE_LOSS = ("MakeLoss", "make_loss")
_SOFTMAX_OUTPUTS = ("SoftmaxOutput", "Softmax")
_REGRESSION_OUTPUTS = ("LinearRegressionOutput", "MAERegressionOutput", "LogisticRegressionOutput")
_OWN_HEADS = (*_REGRESSION_OUTPUTS, "SVMOutput", *_MAKE_LOSS)
"""Module's loss heads, other than the built-in cross-entropy."""
HEADS = (*_OWN_HEADS, *_SOFTMAX_OUTPUTS)
_ABOVE_ZERO = 1e-30
"""Added to a pixel's loss, so that the pixel counts as valid even if its loss rounds to 0."""
_LABELLED = (*_REGRESSION_OUTPUTS, *_SOFTMAX_OUTPUTS)


def split_loss(
    name: str, symbol: Any, function: Any, choice: str | None, labels: Keys = (None,)
) -> tuple[Any, OwnLoss | None]:
    """The symbol up to its scores, and an `OwnLoss` unless a built-in loss applies.

    `function` replaces the symbol's own loss, and `choice` is `network_output`.
    """
    outputs, chosen = list(symbol), chosen_output(name, symbol, choice) if choice else None
    if chosen is not None and (_op(chosen) in HEADS or not _with_op(outputs, _MAKE_LOSS)):
        outputs, chosen = [chosen], None
    are_several = len(outputs) > 1 and function is None
    are_classes = all(output_kind(each) == "softmax" and not _is_by_pixel(each) for each in outputs)
    if are_several and are_classes and len(labels) < 2:
        return symbol, None  # these may be auxiliary classifiers
    names = output_names(mx.sym.Group(outputs))
    if _with_op(outputs, HEADS if are_several else _MAKE_LOSS) or (
        len(outputs) == 1 and _computes_label(outputs[0])
    ):
        whole = _of_whole_symbol(name, outputs, chosen, labels if function is None else None)
        if function is None:
            return whole.scores, whole
        outputs = [link(each) for link, each in zip(whole.links, whole.scores, strict=True)]
        names = whole.output_names or names[:1]
    if function is not None:
        all_scores, links = zip(*map(_before_link, outputs), strict=True)
        # A loss takes the scores before a Module loss head, but after a plain activation.
        described = list(map(Output, names, links, (_op(each) not in HEADS for each in outputs)))
        return mx.sym.Group(all_scores), of_functions(function, described, labels)
    if len(outputs) > 1:
        raise several_outputs(name, outputs)
    output = outputs[0]
    scores, link = _before_link(output)
    if not _is_own_head(output):
        return output, None
    variable = mx.sym.var(PREDICTION)
    value, term, kind = _of_head(name, output, variable, mx.sym.var(LABEL))
    return scores, OwnLoss(_op(output), mx.sym.Group([variable, value]), (term,), kind, (link,))


def needs_splitting(saved: Any, function: Any, labels: Keys) -> bool:
    """Whether a saved symbol has a custom loss head, or several outputs with a loss or labels."""
    has_uses = function is not None or len(labels) > 1
    return any(map(_is_own_head, saved)) or (len(saved) > 1 and has_uses)


def _of_head(name: str, head: Any, scores: Any, label: Any) -> tuple[Any, Term, LossKind]:
    """An explicit loss with the same gradient as a Module loss head."""
    node = first_head(head)
    op, attrs = node["op"], node["attrs"]
    scale = float(attrs.get("grad_scale", 1))
    if _is_by_pixel(head):
        translated = {key: attrs[key] for key in attrs.keys() & {"smooth_alpha"}}
        check_head(name, node | {"attrs": translated}, fits=True)
        return *_of_pixels(attrs, scores, label), LossKind(by_index=True)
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


def _of_pixels(attrs: dict[str, str], scores: Any, label: Any) -> tuple[Any, Term]:
    """The loss of a SoftmaxOutput with `multi_output`, which has a class for each pixel."""
    scale, normalization = float(attrs.get("grad_scale", 1)), attrs.get("normalization", "null")
    scores, label = scores.reshape((0, 0, -1)), label.reshape((0, -1))
    value = -mx.sym.pick(mx.sym.log_softmax(scores, axis=1), label, axis=1)
    if is_true(attrs, "use_ignore"):
        value = (value + _ABOVE_ZERO) * (label != float(attrs.get("ignore_label", -1)))
        if normalization == "valid":
            return value, Term(scale, valid_above=0)
    return value.mean(axis=1), Term(scale, 1 + (normalization != "null"))


def _of_make_loss(head: Any) -> list[tuple[Any, Term]]:
    value, attrs = head.get_children()[0], first_head(head)["attrs"]
    scale, normalization = float(attrs.get("grad_scale", 1)), attrs.get("normalization")
    if parts := without_batch_reduction(value):  # MakeLoss then sees a batch of one
        return [(rows, Term(scale * weight, 1 + is_mean)) for rows, weight, is_mean in parts]
    threshold = float(attrs.get("valid_thresh", 0)) if normalization == "valid" else None
    return [(value, Term(scale, 1 + (normalization == "batch"), threshold))]


def _of_whole_symbol(name: str, outputs: list[Any], chosen: Any, keys: Keys | None) -> OwnLoss:
    """The combined loss of all the symbol's heads, as in Module. `keys` name the data's labels."""
    parts, candidates = [], [] if chosen is None else [chosen]
    for output in outputs:
        if _op(output) in _MAKE_LOSS:
            parts += _of_make_loss(output)
            continue
        if _op(output) == "SVMOutput":
            raise UserError(f"{name}: SVMOutput must be its only head, with a plain label.")
        if _op(output) in HEADS:
            parts.append(_of_head(name, output, *output.get_children())[:2])
        if chosen is None:
            candidates.append(output)
    values, terms = [value for value, _ in parts], tuple(term for _, term in parts)
    whole = Network.of(name, mx.sym.Group([*candidates, *values]))
    labels, heads = _label_indices(whole, len(candidates)), whole.graph["heads"]
    label_names = _name_labels(whole, labels, outputs, keys)
    sources = made_from(whole.nodes, labels)
    indices = [
        at
        for at, each in enumerate(candidates)
        if _op(each) in HEADS or not sources[heads[at][0]]  # not a metric
    ]
    kept, names = [heads[at] for at in indices], [candidates[at] for at in indices]
    heads[: len(candidates)] = kept = kept or [[at, 0, 0] for at in _predictions(whole, labels)]
    symbol = list(whole.symbol)
    predictions, values = symbol[: len(kept)], symbol[len(kept) :]
    scores, links = zip(*map(_before_link, predictions), strict=True)
    kind = LossKind()
    if len(kept) == 1 and len(labels) < 2:
        seen = scores[0] if _op(predictions[0]) in HEADS else _unblocked(predictions[0])
        kind = kind_of(mx.sym.Group([seen, *values]))
    by_variable = dict(zip(numbered(LABEL, len(label_names)), label_names, strict=True))
    read = [each.get_children()[1].name if _op(each) in _LABELLED else "" for each in predictions]
    by_output = tuple(by_variable.get(each, "") for each in read)
    return OwnLoss(
        f"The loss of {name}",
        mx.sym.Group([*scores, *values]),
        terms,
        kind,
        links,
        output_names(mx.sym.Group(names or predictions)) if len(kept) > 1 else (),
        label_names,
        by_output if any(by_output) else (),
    )


def _label_indices(whole: Network, first_term: int) -> list[int]:
    """The variables that only the loss reads, and that do not look like weights."""
    nodes = whole.nodes
    feeding = whole.ancestors(at for at, node in enumerate(nodes) if node["op"] in LAYERS)
    inputs = numbered(DATA, len(nodes))
    return [
        at
        for at in sorted(whole.ancestors(head[0] for head in whole.graph["heads"][first_term:]))
        if nodes[at]["op"] == "null" and at not in feeding and nodes[at]["name"] not in inputs
        if "label" in nodes[at]["name"] or not {"__shape__", "__init__"} & nodes[at]["attrs"].keys()
    ]


def _name_labels(
    whole: Network, indices: list[int], outputs: list[Any], keys: Keys | None
) -> tuple[str, ...]:
    """Renames the label variables to their internal names. Returns their names in the data."""
    own = [whole.nodes[at]["name"] for at in indices]
    names = names_in(keys or ())
    if keys is not None and max(len(own), len(keys)) > 1:
        # The data may name a label after its head.
        heads = {x.get_children()[1].name: x.name for x in outputs if _op(x) in _LABELLED}
        found = [each if each in names else heads.get(each, each) for each in own]
        if len(own) != len(keys) or (names and set(found) != set(names)):
            raise UserError(
                f"{whole.name} has the labels {some_of(own) or '(none)'}, but the data has "
                f"{some_of(list(names)) or len(keys)}. Pass an array for each, by name or in this "
                "order, or choose one head with network_output. If one of these variables is a "
                "weight, declare its `shape`."
            )
        names = tuple(found) if names else ()
    for at, name in zip(indices, numbered(LABEL, len(indices)), strict=True):
        whole.nodes[at].update(name=name, attrs={})
    return names


def _predictions(whole: Network, labels: list[int]) -> list[int]:
    """The node indices of the predictions in a symbol whose only outputs are losses."""
    # An autoencoder's label is its input.
    labels = labels or [at for at, node in enumerate(whole.nodes) if node["name"] == DATA]
    found = [_compared_with(whole.nodes, label, labels) for label in labels]
    if indices := [at for at in dict.fromkeys(found) if at is not None]:
        return indices
    raise UserError(
        f"{whole.name} has only a loss as its output, so its prediction cannot be identified. Set "
        "network_output to the layer that predicts, or add it as an output with BlockGrad."
    )


def _compared_with(nodes: list[Node], label: int, labels: list[int]) -> int | None:
    layers = [at for at, node in enumerate(nodes) if node["op"] in LAYERS]
    sources, chains = made_from(nodes, [*labels, *layers]), []
    for node in nodes:
        inputs = [edge[0] for edge in node["inputs"]]
        if any(sources[at] == {label} for at in inputs):
            for at in (at for at in inputs if sources[at] and sources[at].isdisjoint(labels)):
                chains.append(chain := [at])
                while len(nodes[chain[-1]]["inputs"]) == 1:
                    chain.append(nodes[chain[-1]]["inputs"][0][0])
    # In y * log(p) + (1 - y) * log(1 - p) both chains lead back to p. A log is not a prediction.
    for chain in chains:
        logarithms = [step for step, at in enumerate(chain) if nodes[at]["op"] == "log"]
        del chain[: logarithms[-1] + 1 if logarithms else 0]
        if logarithms and nodes[chain[0]]["op"] == "_plus_scalar":  # it keeps the logarithm finite
            del chain[0]
    shared = set.intersection(*map(set, chains or [[]]))
    return max((at for at in shared if nodes[at]["op"] not in SHAPING), default=None)


def chosen_output(name: str, symbol: Any, choice: str) -> Any:
    outputs = list(symbol)
    if choice.isdecimal() and int(choice) < len(outputs):
        return outputs[int(choice)]
    for each in (*outputs, *reversed(list(symbol.get_internals()))):
        if choice in (each.name, *each.list_outputs()) and each.get_children() is not None:
            return each
    raise UserError(
        f"network_output={excerpt(choice)}: {name} has no such output or layer. Its outputs are "
        f"{some_of([each.name for each in outputs])}; pass a name or a 0-based index."
    )


def _before_link(output: Any) -> tuple[Any, Link]:
    """The scores before a head or a last activation, and the function that predicts from them."""
    output = _unblocked(output)
    node, kind = first_head(output), output_kind(output)
    options = {key: value for key, value in node["attrs"].items() if not key.startswith("__")}
    link: Link = unchanged
    if node["op"] in ("Flatten", "Reshape", "squeeze"):
        scores, inner = _before_link(output.get_children()[0])
        shaped = functools.partial(getattr(mx.sym, node["op"]), **options)
        return (output, link) if inner is link else (scores, lambda each: shaped(inner(each)))
    if node["op"] in ("softmax", "log_softmax"):
        link = functools.partial(getattr(mx.sym, node["op"]), **options)
    elif _is_by_pixel(output):
        link = functools.partial(mx.sym.softmax, axis=1)
    elif kind in ("softmax", "sigmoid"):
        link = getattr(mx.sym, kind)
    elif node["op"] not in HEADS:
        return output, link
    return output.get_children()[0], link


def _computes_label(output: Any) -> bool:
    """Whether a regression head's label is more than a variable, as an autoencoder's is."""
    if _op(output) not in _REGRESSION_OUTPUTS:
        return False
    scores, label = output.get_children()
    return _op(label) != "null" or label.name in scores.list_arguments()


def _is_own_head(output: Any) -> bool:
    return _op(output) in _OWN_HEADS or _is_by_pixel(output)


def _is_by_pixel(output: Any) -> bool:
    return _op(output) in _SOFTMAX_OUTPUTS and is_true(first_head(output)["attrs"], "multi_output")


def _unblocked(symbol: Any) -> Any:
    return symbol.get_children()[0] if _op(symbol) == "BlockGrad" else symbol


def _with_op(outputs: Sequence[Any], ops: Sequence[str]) -> bool:
    return any(_op(each) in ops for each in outputs)


def _op(symbol: Any) -> str:
    return first_head(symbol)["op"]

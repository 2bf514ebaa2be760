"""Builds an `OwnLoss` from the Gluon losses or functions that a user passes."""

import inspect
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from mxtrain.job.errors import UserError, excerpt, some_of
from mxtrain.model.input import LABEL, numbered
from mxtrain.networks.by_name import one_or_all
from mxtrain.networks.loss_kinds import LossKind, kind_of
from mxtrain.networks.losses import PREDICTION, Link, OwnLoss, Term, without_batch_reduction
from mxtrain.networks.symbols import with_multipliers
from mxtrain.networks.variables import Keys, names_in
from mxtrain.runtime.mxnet_import import mx


def unchanged(symbol: Any) -> Any:
    return symbol


class Output(NamedTuple):
    """One of a network's outputs."""

    name: str = "output"
    link: Link = unchanged
    applies_link: bool = False
    """Whether the loss gets the prediction instead of the raw scores."""


def functions_in(loss: Any) -> list[Any]:
    if isinstance(loss, Mapping):
        return list(loss.values())
    return list(loss) if isinstance(loss, list | tuple) else [loss]


def of_functions(
    loss: Any, outputs: Sequence[Output] = (Output(),), labels: Keys = (None,)
) -> OwnLoss:
    """`loss` is one function of all outputs and labels, or a list or dict with one per output."""
    scores = [mx.sym.var(name) for name in numbered(PREDICTION, len(outputs))]
    floats = [mx.sym.cast(each, "float32") for each in scores]  # the network may compute in 16 bits
    predictions = [o.link(x) if o.applies_link else x for o, x in zip(outputs, floats, strict=True)]
    variables = [mx.sym.var(name) for name in numbered(LABEL, len(labels))]
    names, by_output = tuple(each.name for each in outputs), names_in(labels)[: len(labels) == 1]
    label_of = {0: 0} if len(outputs) == len(labels) == 1 else {}
    if _is_for_each(loss, len(outputs), len(labels)):
        functions, names = _for_each_output(loss, names)
        label_of = _label_indices(functions, names, labels)
        calls = [(functions[at], [predictions[at], variables[label_of[at]]]) for at in label_of]
        by_output = tuple(
            labels[label_of[at]] or "" if at in label_of else "" for at in range(len(names))
        )
        if len(set(by_output) - {""}) == len(names) > 1 and not isinstance(loss, Mapping):
            names = by_output
    elif _takes_them_flat(loss, len(outputs), len(labels)):
        calls = [(loss, [*predictions, *variables])]
    else:
        variables = variables or [mx.sym.var(LABEL)]
        calls = [(loss, [one_or_all(predictions, names), one_or_all(variables, names_in(labels))])]
    parts = [part for function, arguments in calls for part in _called(function, arguments)]
    values = [rows for rows, _, _ in parts]
    symbol = mx.sym.Group([*scores, *values])
    for function in (each for each, _ in calls if isinstance(each, mx.gluon.Block)):
        symbol = with_multipliers(symbol, function)
    own = OwnLoss(
        "The loss " + " + ".join(_name(function) for function, _ in calls),
        symbol,
        tuple(Term(scale) for _, scale, _ in parts),
        LossKind(),
        tuple(each.link for each in outputs),
        output_names=names if len(names) > 1 or isinstance(loss, Mapping) else (),
        label_names=names_in(labels),
        class_axes=tuple(
            (label_of[at], at, function._axis)
            for at, (function, _) in zip(label_of, calls, strict=False)
            if type(function) is mx.gluon.loss.SoftmaxCrossEntropyLoss and function._sparse_label
        ),
        labels_by_output=by_output if any(by_output) and len(by_output) == len(names) else (),
    )
    if len(outputs) > 1 or len(labels) > 1:
        return own
    return _with_kind(own, calls[0][0], kind_of(mx.sym.Group([*predictions, *values])))


def _with_kind(own: OwnLoss, function: Any, kind: LossKind) -> OwnLoss:
    if isinstance(function, mx.gluon.loss.PoissonNLLLoss):
        is_logarithm = function._from_logits and own.links == (unchanged,)
        links = (mx.sym.exp,) if is_logarithm else own.links
        return replace(own, kind=LossKind("quantities"), links=links)
    if isinstance(function, mx.gluon.loss.HingeLoss | mx.gluon.loss.SquaredHingeLoss):
        kind = LossKind("classes", binary=True, signed=True)
    elif isinstance(function, mx.gluon.loss.LogisticLoss):
        kind = replace(kind, signed=function._label_format == "signed")
    return replace(own, kind=kind)


def _name(function: Any) -> str:
    return getattr(function, "__name__", type(function).__name__)


def _called(function: Any, arguments: list[Any]) -> list[tuple[Any, float, bool]]:
    name = f"The loss {_name(function)}"
    if isinstance(function, type):
        raise UserError(f"{name} is a class. Pass an instance: {function.__name__}().")
    try:
        value = function(*arguments)
        if not isinstance(value, mx.sym.Symbol) or len(value) != 1:
            raise TypeError("it must return one symbol")
        if not any(each.startswith(PREDICTION) for each in value.list_arguments()):
            raise TypeError("its result does not depend on the prediction")
    except Exception as error:
        raise UserError(
            f"{name} cannot be added to the graph: {excerpt(str(error), 300)}. It is called once, "
            "with symbols for the prediction and the label (or lists of them, if there are "
            "several), so it can use mx.sym operators, but not shapes, values or arrays."
        ) from error
    return without_batch_reduction(value) or [(value, 1.0, False)]


def _is_for_each(loss: Any, outputs: int, labels: int) -> bool:
    if isinstance(loss, Mapping | list | tuple):
        return True
    is_gluons = type(loss).__module__ == mx.gluon.loss.__name__
    if outputs == 1 or not is_gluons or _takes_them_flat(loss, outputs, labels):
        return False
    if labels != outputs:
        raise UserError(
            f"The network has {outputs} outputs, but the loss {_name(loss)} takes one. Pass a list "
            "with a loss or None for each, or set network_output to the output to train."
        )
    return True


def _takes_them_flat(function: Any, outputs: int, labels: int) -> bool:
    """Whether the loss expects an argument for each output and label, as TripletLoss does."""
    is_block = isinstance(function, mx.gluon.HybridBlock)
    try:
        signature = inspect.signature(function.hybrid_forward if is_block else function)
    except (TypeError, ValueError):  # calling it will say what is wrong
        return False
    weights = function._reg_params if is_block else ()
    taken = [each for each in signature.parameters.values() if each.name not in weights][is_block:]
    positional = [each for each in taken if each.kind <= each.POSITIONAL_OR_KEYWORD]
    required, count = sum(each.default is each.empty for each in positional), outputs + labels
    if any(each.kind == each.VAR_POSITIONAL for each in taken):
        return count >= max(required, 2)
    # A third argument with a default is a sample's weight, and never a second output's label.
    return required == count or (
        required < count <= len(positional) and (outputs == 1 or required > 2)
    )


def _for_each_output(loss: Any, names: tuple[str, ...]) -> tuple[list[Any], tuple[str, ...]]:
    """Each output's loss, or None, and its name. A dict's keys pick outputs, or else name them."""
    if isinstance(loss, Mapping):
        known = [
            next((key for key in loss if name in (key, f"{key}_output")), None) for name in names
        ]
        if set(known) >= loss.keys():
            chosen = tuple(key or name for key, name in zip(known, names, strict=True))
            return [loss.get(key) for key in known], chosen
    functions = (
        functions_in(loss) if isinstance(loss, Mapping | list | tuple) else [loss] * len(names)
    )
    if len(functions) != len(names) or all(each is None for each in functions):
        raise UserError(
            f"There are {sum(each is not None for each in functions)} losses for the outputs "
            f"{some_of(list(names))}. Pass one for each, in this order, or None for an output that "
            "has no loss."
        )
    return functions, tuple(loss) if isinstance(loss, Mapping) else names


def _label_indices(functions: list[Any], names: tuple[str, ...], labels: Keys) -> dict[int, int]:
    """For each output that has a loss, the index of its label."""
    trained = [at for at, each in enumerate(functions) if each is not None]
    if len(labels) == 1:
        return dict.fromkeys(trained, 0)
    stems = {at: (names[at], names[at].removesuffix("_output")) for at in trained}
    named = {at: labels.index(each) for at in trained for each in stems[at] if each in labels}
    if len(labels) == len(trained) and len(named) in (0, len(trained)):
        return named or {at: index for index, at in enumerate(trained)}
    raise UserError(
        f"There are losses for {some_of([names[at] for at in trained])}, but the data's labels are "
        f"{some_of(list(names_in(labels))) or len(labels)}. Pass a label for each loss, by the "
        "same names or in the same order."
    )

"""A user-defined loss, as a sum of terms that each have a row for every sample."""

import functools
import hashlib
import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from mxtrain.job.errors import UserError
from mxtrain.model.input import DATA, LABEL, numbered
from mxtrain.networks.loss_kinds import LossKind
from mxtrain.networks.network import Network, Shape, Shapes, last_line
from mxtrain.networks.symbols import first_head, is_true, tidy
from mxtrain.runtime.mxnet_import import mx

PREDICTION = "loss_prediction"
ROW_WEIGHT = "loss_row_weight"
"""The input that weights each row: 1 / the global batch size, or 0 for padding."""
_TRIED_ROWS = (7, 11)
Link = Callable[[Any], Any]


@dataclass(frozen=True)
class Term:
    scale: float = 1.0
    divisions: int = 1
    """How many times its gradient is divided by the global batch size."""
    valid_above: float | None = None
    """If set, its gradient is also divided by how many of the batch's values are above this."""


@dataclass(frozen=True)
class OwnLoss:
    name: str
    symbol: Any
    """The scores of each output, then each term. The scores are the variables that PREDICTION
    numbers, unless the loss is a part of the network's own symbol, where it may read any layer."""
    terms: tuple[Term, ...]
    kind: LossKind
    links: tuple[Link, ...]
    """From each output's scores to its prediction, for a task that has no rule of its own."""
    output_names: tuple[str, ...] = ()
    """The outputs' names. Empty to use the names in the exported symbol."""
    label_names: tuple[str, ...] = ()
    """The data's names, if it has any, for the variables that LABEL numbers."""
    labels_by_output: tuple[str, ...] = ()
    class_axes: tuple[tuple[int, int, int], ...] = ()
    """For each plain cross-entropy: the label's index, the output's index and the class axis."""

    @property
    def scores(self) -> Any:
        return mx.sym.Group(list(self.symbol)[: len(self.links)])

    @property
    def labels(self) -> list[str]:
        """The label variables that the loss reads."""
        return [name for name in self.symbol.list_arguments() if name.startswith(LABEL)]

    @property
    def includes_network(self) -> bool:
        return PREDICTION not in self.symbol.list_arguments()

    @property
    def takes_label(self) -> bool:
        return bool(self.labels)

    @property
    def is_plain_logistic(self) -> bool:
        return self.name == "LogisticRegressionOutput" and self.terms == (Term(),)

    def digest(self, weights: Mapping[str, Any]) -> str:
        """A hash of the operators, their scaling, and the constants among `weights`."""
        graph = Network.of(self.name, self.symbol)
        trained = graph.multipliers("lr_mult")
        constants = [weights[name].tolist() for name in weights if trained.get(name) == 0]
        described = repr([graph.structure(), self.terms, self.kind.signed, constants])
        return hashlib.sha256(described.encode()).hexdigest()[:12]

    def joined(self, network: Network, labels: Shapes) -> Network:
        """Attaches the loss. The outputs are the scores, the objective and each sample's loss."""
        joined, count = list(self._on(network)), len(self.links)
        scores, values = joined[:count], joined[count:]
        weight, weighted, plain = mx.sym.var(ROW_WEIGHT), [], []
        for value, term in zip(map(_as_rows, values), self.terms, strict=True):
            plain.append(total := mx.sym.sum(value, axis=1, keepdims=True) * term.scale)
            factor = functools.reduce(mx.sym.elemwise_mul, [weight] * term.divisions)
            if term.valid_above is not None:
                valid = mx.sym.sum(mx.sym.broadcast_mul(value > term.valid_above, weight > 0))
                factor = mx.sym.broadcast_div(factor, mx.sym.maximum(valid, 1))
            weighted.append(total * mx.sym.BlockGrad(factor))
        outputs = [*scores, mx.sym.add_n(*weighted, name="loss"), mx.sym.add_n(*plain)]
        inputs = {**network.other_inputs, ROW_WEIGHT: (1,), **labels}
        return Network.of(network.name, mx.sym.Group(outputs), other_inputs=inputs)

    def label_shapes(self, network: Network, sample: Shape, forms: Iterable[Shapes]) -> Shapes:
        """The first of `forms` with which the loss yields a separate value for each sample."""
        scores = [shape[1:] for shape in network.infer(sample)[1]]
        symbol, given = (
            self.symbol,
            dict(zip(numbered(PREDICTION, len(scores)), scores, strict=True)),
        )
        if self.includes_network:
            symbol, given = self._on(network), {DATA: sample, **network.other_inputs}
        problem, tried, read = None, [], symbol.list_arguments()
        for form in ({name: each[name] for name in each if name in read} for each in forms):
            if form in tried:
                continue
            tried.append(form)
            inputs = {name: given[name] for name in given if name in read} | form
            try:
                if _is_per_sample(symbol, inputs):
                    return form
                problem = ""
            except mx.MXNetError as error:
                problem = f"MXNet says: {last_line(error)}" if problem is None else problem
        if problem:
            raise UserError(
                f"{self.name} does not take predictions of shape {_listed(scores)} with labels of "
                f"shape {' or '.join(_listed(each.values()) for each in tried[:5])}. Check the "
                f"last layer and the labels. {problem}"
            )
        raise UserError(
            f"{self.name} does not give each sample a loss that depends on that sample alone, so "
            "padding and the number of hosts would change the result. Keep the batch axis first, "
            "and reduce only the others. For a penalty on the weights, set weight_decay."
        )

    def _on(self, network: Network) -> Any:
        if not self.includes_network:
            names = numbered(PREDICTION, len(self.links))
            return self.symbol(**dict(zip(names, network.symbol, strict=True)))
        whole = Network.of(network.name, self.symbol)
        tidy(whole)
        if network.drops_channel_axis:
            whole.drop_channel_axis()
        return whole.symbol


def _listed(shapes: Iterable[Shape]) -> str:
    return " and ".join(map(str, shapes))


def _as_rows(symbol: Any) -> Any:
    return mx.sym.reshape(symbol, (0, -1))


def without_batch_reduction(symbol: Any) -> list[tuple[Any, float, bool]] | None:
    """For a weighted sum of sums or means over the batch: each one's rows, weight and `is_mean`."""
    node, inputs = first_head(symbol), symbol.get_children()
    op, attrs = node["op"], node.get("attrs", {})
    axis, scalar = attrs.get("axis", "None").strip("()[], "), float(attrs.get("scalar", 1))
    if op in ("sum", "mean") and axis in ("None", "", "0") and not is_true(attrs, "exclude"):
        rows = _as_rows(inputs[0])
        return [(rows.mean(axis=1) if op == "mean" and axis != "0" else rows, 1.0, op == "mean")]
    if op == "softmax_cross_entropy":
        return [(-mx.sym.pick(mx.sym.log_softmax(inputs[0]), inputs[1]), 1.0, False)]
    factors = {
        **dict.fromkeys(("elemwise_add", "broadcast_add", "add_n"), (1.0,) * len(node["inputs"])),
        **dict.fromkeys(("elemwise_sub", "broadcast_sub"), (1.0, -1.0)),
        **{"_mul_scalar": (scalar,), "_div_scalar": (1 / (scalar or 1),), "negative": (-1.0,)},
    }
    found = []
    for index, factor in enumerate(factors.get(op, ())):
        if not (parts := without_batch_reduction(inputs[index])):
            return None
        found += [(rows, scale * factor, is_mean) for rows, scale, is_mean in parts]
    return found or None


def _is_per_sample(symbol: Any, inputs: dict[str, Shape]) -> bool:
    """Raises MXNetError if the shapes do not fit."""
    found = set()
    for rows in _TRIED_ROWS:
        batches = {name: (rows, *shape) for name, shape in inputs.items()}
        arguments, outputs, aux_states = symbol.infer_shape_partial(**batches)  # it prints nothing
        if not all(shape and 0 not in shape for shape in arguments + outputs):
            raise mx.MXNetError("the shape of one of its variables is not known.")
        found.add(tuple(shape[1:] if shape[0] == rows else rows for shape in outputs))
    if len(found) > 1:
        return False
    # Shapes do not show a softmax or a mean over the batch, but a change to the other rows does.
    random = np.random.default_rng(0)

    def drawn(name: str, shape: Shape) -> Any:
        is_matrix, std = name not in inputs and len(shape) > 1, math.prod(shape[1:]) ** -0.5
        return mx.nd.array(random.normal(0, std, shape) if is_matrix else random.random(shape))

    arrays = list(map(drawn, symbol.list_arguments(), arguments))
    statistics = list(map(drawn, symbol.list_auxiliary_states(), aux_states))
    executor, firsts = symbol.bind(mx.cpu(), arrays, None, "null", statistics), []
    for _ in range(2):
        mx.random.seed(0, mx.cpu())
        firsts.append(np.concatenate([out.asnumpy()[:1].ravel() for out in executor.forward()]))
        for array in map(executor.arg_dict.get, inputs):
            array[1:] = 2 * random.random(array[1:].shape)
    return np.allclose(firsts[0], firsts[1], 1e-4, 1e-6, equal_nan=True)

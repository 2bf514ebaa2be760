"""Infers the contents of model.json for a bare model: one that mxtrain did not export."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal, NamedTuple

from mxtrain.engines.protocol import Arrays
from mxtrain.inference.images import CHANNELS, ImageForm, form_of
from mxtrain.inference.passes import row_width
from mxtrain.inference.signature import Signature
from mxtrain.job.errors import UserError, excerpt, some_of
from mxtrain.model.card import ModelCard, output_names
from mxtrain.model.input import DATA, ModelInput
from mxtrain.networks.heads import chosen_output
from mxtrain.networks.inference import for_inference, input_names, without_losses
from mxtrain.networks.network import Network, Shape
from mxtrain.networks.preprocessing import UNSCALED, chosen_normalization, normalized_input
from mxtrain.networks.sources import SavedModel
from mxtrain.networks.symbols import SHAPING, output_kind
from mxtrain.runtime.mxnet_import import mx
from mxtrain.settings.config import Config
from mxtrain.tasks.registry import TASKS

InputShapes = Sequence[int] | Mapping[str, Sequence[int]]
"""The sample shape of the first input, or sample shapes by input name."""
Scores = Literal["logits", "dense", "other"] | None
"""The kind of a single output with no final activation: `logits` if it is known to be class
scores, or `dense` if it comes from a dense layer, as in a classifier."""

_TRIAL_SIDE = 256
_LAYERS = ("FullyConnected", "Convolution")


class Described(NamedTuple):
    """A graph that is ready to run, with its weights and metadata."""

    symbol: Any
    weights: Arrays
    card: ModelCard
    signature: Signature
    images: ImageForm | str
    """The image format that the model expects, or the reason why it cannot take images."""
    scores: Scores = None
    whole: Any = None
    """The exported symbol, if it has outputs besides the prediction, as a clustering model does."""


def described(
    path: Path, saved: SavedModel, config: Config, given: InputShapes | None, classes: Sequence[str]
) -> Described:
    name, weights, choice = str(path), dict(saved.arrays), config.network.network_output
    chosen = chosen_output(name, saved.symbol, choice) if choice else saved.symbol
    chosen = without_losses(chosen, weights)
    symbol, (rows, stated) = for_inference(chosen, weights), _saved_shapes(name, saved.shapes)
    names = input_names(name, symbol, weights, list(stated))
    shapes = _shapes(names, stated, given)
    if len(names) == 1:
        symbol, shapes = symbol(**{names[0]: mx.sym.var(DATA)}), {DATA: shapes[names[0]]}
    inputs = {n: ModelInput(shape or (), "float32" * (shape == ())) for n, shape in shapes.items()}
    kind = output_kind(chosen) if len(symbol) == 1 else None
    card = ModelCard(
        inputs=inputs,
        outputs=output_names(symbol),
        labels=tuple(_label_of(output, weights, names) for output in chosen),
        algorithm=next((t.name for t in TASKS.values() if kind in t.output_kinds), "custom"),
        network=path.name or name,
        classes=tuple(map(str, classes or range(config.data.num_classes or 0))),
        multi_label=kind == "sigmoid",
        normalization=chosen_normalization(config.network, UNSCALED) or UNSCALED,
    )
    # The order of the inputs in the graph may not be the order that the model's author intended.
    is_ordered = all(each in stated or re.fullmatch(r"data\d*", each) for each in inputs)
    signature = Signature(symbol, weights, inputs, rows, is_ordered=is_ordered)
    card, images = _with_image_options(card, signature, config)
    if isinstance(images, ImageForm) and not images.has_size and _is_unscaled(symbol, config):
        images = (
            "The model's files do not say how to scale pixels. Set normalization to imagenet, or "
            "to none for raw values from 0 to 255, or set rgb_mean and rgb_std."
        )
    scores = _kind_of_scores(symbol, card) if kind == "scores" else None
    if card.normalization != UNSCALED or config.network.normalization in ("data", "robust"):
        scaled, constants = _scaling(card, images, config)
        symbol, weights = symbol(**{card.first_input: scaled}), weights | constants
    if card.inputs != inputs or card.normalization != UNSCALED:
        signature = Signature(symbol, weights, card.inputs, rows, is_ordered=is_ordered)
    if all(each.has_shape for each in card.inputs.values()) and not signature.usual:
        raise UserError(
            f"{name} does not take samples of shape "
            f"{some_of([str(each.shape) for each in card.inputs.values()])}. Correct image_shape, "
            "input_shape or model-shapes.json."
        )
    _check_classes(name, card, signature, len(symbol))
    return Described(symbol, weights, card, signature, images, scores)


def _label_of(output: Any, weights: Arrays, inputs: list[str]) -> str:
    """The name of a loss head's label variable, or "" if there is none."""
    return next((n for n in output.list_inputs() if n not in weights and n not in inputs), "")


def _saved_shapes(name: str, entries: Any) -> tuple[int, dict[str, Shape]]:
    """The batch size and each input's shape, from the content of model-shapes.json."""
    if entries is None:
        return 1, {}
    try:
        batches = {str(each.get("name", at)): each["shape"] for at, each in enumerate(entries)}
        if all(type(size) is int and size > 0 for shape in batches.values() for size in shape):
            return min(each[0] for each in batches.values()), {
                n: tuple(s[1:]) for n, s in batches.items()
            }
    except (AttributeError, LookupError, TypeError, ValueError):
        pass
    raise UserError(
        f'{name}: model-shapes.json should look like [{{"name": "data", "shape": [1, 784]}}].'
    )


def _shapes(
    names: list[str], stated: Mapping[str, Shape], given: InputShapes | None
) -> dict[str, Shape | None]:
    shapes = {name: stated.get(name) for name in names}
    if len(names) == 1 and names[0] not in stated:  # AWS's own image ignores the name too
        shapes[names[0]] = next(iter(stated.values()), None)
    named = given if isinstance(given, Mapping) else {names[0]: given} if given else {}
    named = {names[0] if (n, len(names)) == (DATA, 1) else n: tuple(s) for n, s in named.items()}
    if unknown := [excerpt(name) for name in named if name not in names]:
        raise UserError(
            f"input_shape names {some_of(unknown)}, but the model's inputs are {some_of(names)}."
        )
    return shapes | named


def _with_image_options(
    card: ModelCard, signature: Signature, config: Config
) -> tuple[ModelCard, ImageForm | str]:
    """Applies the image options, and tries both layouts to detect where the channels go."""
    data, first, known = config.data, card.input, form_of(card, is_bare=True)
    others = tuple(each.shape for each in list(card.inputs.values())[1:])
    *stated, height, width = data.image_shape or (_TRIAL_SIDE, _TRIAL_SIDE)
    usual = [known.input.shape[0]] if isinstance(known, ImageForm) else CHANNELS
    layouts = [(channels, is_last) for is_last in (False, True) for channels in stated or usual]
    trials = {(c, last): (height, width, c) if last else (c, height, width) for c, last in layouts}
    taken = (key for key, shape in trials.items() if signature.passes((shape, *others)))
    layout = None if first.has_shape and not data.image_shape else next(taken, None)
    if data.image_shape:
        first = replace(first, shape=trials[layout or layouts[0]])
    shape = trials[layout] if layout else first.shape
    is_classifier = not shape or row_width(signature.passes((shape, *others)))
    # A classifier gets a centre crop. Other models predict for the whole image, so nothing is cut.
    keeps_fit = is_classifier or data.resize or "image_fit" in config.sources
    first = replace(first, resize=data.resize, fit=data.image_fit if keeps_fit else "whole")
    card = card.model_copy(update={"inputs": card.inputs | {card.first_input: first}})
    if first.has_shape:
        return card, form_of(card, is_bare=True)
    if not layout or is_classifier:
        return card, (
            "The model's files do not specify its input shape, which is needed to read images. "
            "Set image_shape, or add a model-shapes.json."
        )
    return card, ImageForm(replace(first, shape=(layout[0], 0, 0)), layout[1])


def _is_unscaled(symbol: Any, config: Config) -> bool:
    """Whether neither the options nor the graph scale the pixels before the first layer."""
    nodes = Network.of("", symbol).nodes
    sources = (nodes[node["inputs"][0][0]] for node in nodes if node["op"] in _LAYERS)
    is_set = config.sources.keys() & {"normalization", "rgb_mean", "rgb_std"}
    return not is_set and any(source["name"] == DATA for source in sources)


def _scaling(card: ModelCard, images: ImageForm | str, config: Config) -> tuple[Any, Arrays]:
    form = images if isinstance(images, ImageForm) else ImageForm(card.input)
    shape = form.input.shape
    if config.network.normalization in ("data", "robust") or not shape:
        raise UserError(
            "To scale the input, set image_shape, and either normalization=imagenet or rgb_mean "
            "and rgb_std."
        )
    scaled, constants = normalized_input(
        card.normalization, shape, channels_last=form.channels_last
    )
    return scaled(**{DATA: mx.sym.var(card.first_input)}), constants


def _kind_of_scores(symbol: Any, card: ModelCard) -> Scores:
    network = Network.of("", symbol)
    node = network.nodes[network.graph["heads"][0][0]]
    while node["op"] in SHAPING:
        node = network.nodes[node["inputs"][0][0]]
    if card.classes or node["op"] == "log_softmax":
        return "logits"
    return "dense" if node["op"] in _LAYERS else "other"


def _check_classes(name: str, card: ModelCard, signature: Signature, outputs: int) -> None:
    if card.classes and (outputs > 1 or (signature.usual and not signature.is_flat)):
        raise UserError(
            f"{name} does not output one row of class scores per sample. Leave out the classes, "
            "or set network_output to an output that does."
        )
    if card.classes and (width := row_width(signature.usual)) not in (0, len(card.classes)):
        raise UserError(f"{name} has {width} outputs, but {len(card.classes)} class names.")

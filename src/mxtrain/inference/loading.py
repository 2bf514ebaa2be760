"""Loads any MXNet model with one input: ours, a script's, or a bare symbol with its weights."""

import math
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from mxtrain.engines import open_engine
from mxtrain.inference.model import Model, Shape
from mxtrain.job.communicator import SingleHost
from mxtrain.job.errors import UserError, some_of
from mxtrain.job.logs import log
from mxtrain.model.card import CARD_NAME, ModelCard
from mxtrain.model.input import DATA, ModelInput
from mxtrain.networks.preprocessing import UNSCALED, chosen_normalization, normalized_input
from mxtrain.networks.sources import SavedModel, read_model_channel
from mxtrain.networks.symbols import for_inference, output_kind
from mxtrain.runtime.engine_choice import choose_engine
from mxtrain.settings.cluster import ClusterSettings
from mxtrain.settings.config import Config, Facts
from mxtrain.settings.resolve import resolve
from mxtrain.tasks.registry import SCHEMA, TASKS, parse_hyperparameters

_OF_READING = (
    *("label_column", "ignore_columns", "image_column", "header", "decimal_mark", "encoding"),
    *("delimiter", "date_order", "missing_values", "max_bad_samples"),
)
_OF_DEVICES = ("engine", "gpus", "num_gpus")
_OF_THE_INPUT = ("image_shape", "resize", "normalization", "rgb_mean", "rgb_std")
"""These say what model.json would, for a model that has none."""
_ACCEPTED = (*_OF_READING, "batch_size", *_OF_DEVICES, "load_epoch")
_BATCH_VALUES, _BATCH_LIMITS = 1 << 18, (32, 1024)


def load_model(
    path: Path,
    hyperparameters: Mapping[str, Any] | None = None,
    *,
    input_shape: Shape | None = None,
    classes: Sequence[str] | None = None,
) -> Model:
    """`path` is a folder, a model.tar.gz, either file of a pair, or the prefix of a pair."""
    raw = hyperparameters or {}
    if others := sorted(SCHEMA.names_of(raw) - {*_ACCEPTED, *_OF_THE_INPUT}):
        raise _not_taken(others)
    config = resolve(parse_hyperparameters(raw), Facts())
    saved = _read(path, config.network.load_epoch)
    symbol = for_inference(str(path), saved.symbol, saved.arrays).symbol
    weights, (saved_rows, *saved_shape) = dict(saved.arrays), _saved_shape(path, saved)
    if card := saved.card:
        given = [name for name in _OF_THE_INPUT if name in config.sources]
        if given := given + ["input_shape"] * bool(input_shape) + ["classes"] * bool(classes):
            raise _not_taken(given)
        if not card.complete:
            log.warning("This model's job was interrupted; run it again to finish it.")
    else:
        card = _card_for(path, saved, config, input_shape or tuple(saved_shape), classes or ())
        if card.normalization != UNSCALED:
            scaled, constants = normalized_input(card.normalization, card.input_shape)
            symbol, weights = symbol(data=scaled), weights | constants
    least, most = _BATCH_LIMITS
    rows = _BATCH_VALUES // math.prod(card.input_shape or (_BATCH_VALUES,))
    model = Model(
        symbol,
        {name: weights[name] for name in symbol.list_inputs() if name not in card.inputs},
        card,
        open_engine(_devices(config), SingleHost()),
        reading=config.data,
        batch_size=config.data.batch_size or min(max(rows, least), most),
        saved_batch_size=saved_rows,
        gives_logits=not saved.card and output_kind(saved.symbol) == "scores",
    )
    if card.input_shape:
        width = math.prod(model.output_shape(card.input_shape))
        if card.classes and len(card.classes) != width:
            raise UserError(f"{path} has {width} outputs, but {len(card.classes)} class names.")
    return model


def _not_taken(names: list[str]) -> UserError:
    return UserError(
        f"This model does not take {some_of(names)}; only {', '.join(_ACCEPTED)}. A model with no "
        f"{CARD_NAME} also takes {', '.join(_OF_THE_INPUT)}."
    )


def _read(path: Path, epoch: int | None) -> SavedModel:
    if (path / "model" / CARD_NAME).exists():  # a local job's --output
        path = path / "model"
    prefix = None
    if pair := re.fullmatch(r"(.*?)(?:-symbol\.json|(?:-(\d{4,}))?\.params)", path.name):
        prefix, epoch = pair[1], int(pair[2]) if pair[2] else epoch
    elif not path.exists() and path.with_name(f"{path.name}-symbol.json").exists():
        prefix = path.name
    if not path.exists() and (pair or prefix is None):
        raise UserError(f"The model {path} does not exist. Check the path.")
    saved = read_model_channel(path if prefix is None else path.parent, epoch, prefix)
    if saved.symbol is None:
        raise UserError(
            f"{path} holds weights but no -symbol.json of the same prefix, so the network is not "
            "known. Save the model with Module.save_checkpoint or HybridBlock.export."
        )
    return saved


def _saved_shape(path: Path, saved: SavedModel) -> Shape:
    """That of a batch, as model-shapes.json gives it."""
    match saved.shapes:
        case None:
            return (1,)
        case [{"shape": [*sizes]}, *_] if sizes and all(type(n) is int and n > 0 for n in sizes):
            return tuple(sizes)
    raise UserError(
        f'{path}: model-shapes.json should be like [{{"name": "data", "shape": [1, 784]}}].'
    )


def _card_for(
    path: Path, saved: SavedModel, config: Config, shape: Shape, classes: Sequence[str]
) -> ModelCard:
    """What is known of a model that mxtrain did not export."""
    if sides := config.data.image_shape:
        shape = (shape[0] if len(shape) == 3 else 3, *sides)[-3:]
    normalization = chosen_normalization(config.network, UNSCALED) or UNSCALED
    if config.network.normalization in ("data", "robust") or (
        normalization != UNSCALED and not shape
    ):
        raise UserError(
            "Scaling the input needs image_shape, and rgb_mean and rgb_std or imagenet."
        )
    kind = output_kind(saved.symbol)
    return ModelCard(
        inputs={DATA: ModelInput(tuple(shape), "", config.data.resize, config.data.image_fit)},
        algorithm=next(task.name for task in TASKS.values() if kind in task.output_kinds),
        network=path.name or str(path),
        classes=tuple(map(str, classes)),
        multi_label=kind == "sigmoid",
        normalization=normalization,
    )


def _devices(config: Config) -> ClusterSettings:
    """The first GPU if it works, else the CPU, unless the hyperparameters choose."""
    if config.sources.keys() & {"gpus", "num_gpus"}:
        return config.cluster
    try:
        gpus = len(choose_engine(config.cluster).gpus[:1])
    except UserError:
        if "engine" in config.sources:
            raise
        log.warning("This machine's GPU cannot be used (see `mxtrain doctor`); using the CPU.")
        gpus = 0
    return config.cluster.model_copy(update={"num_gpus": gpus})

"""Loads any MXNet model: one saved by mxtrain or by a script, or a bare symbol with weights."""

import math
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from mxtrain.engines import open_engine
from mxtrain.inference import bare
from mxtrain.inference.images import form_of
from mxtrain.inference.model import Model
from mxtrain.inference.signature import Signature
from mxtrain.job.communicator import SingleHost
from mxtrain.job.errors import UserError, some_of
from mxtrain.job.logs import log
from mxtrain.model.card import CARD_NAME, ModelCard, output_names
from mxtrain.model.options import BARE_MODEL_OPTIONS
from mxtrain.networks.heads import chosen_output
from mxtrain.networks.inference import for_inference, input_names
from mxtrain.networks.sources import SavedModel, read_model_channel
from mxtrain.runtime.engine_choice import choose_engine
from mxtrain.settings.cluster import ClusterSettings
from mxtrain.settings.config import Config, Facts
from mxtrain.settings.resolve import resolve
from mxtrain.tasks.registry import SCHEMA, parse_hyperparameters

_OF_READING = (
    *("label_column", "ignore_columns", "image_column", "header", "decimal_mark", "encoding"),
    *("delimiter", "date_order", "missing_values", "max_bad_samples"),
)
_OF_DEVICES = ("engine", "gpus", "num_gpus")
_ACCEPTED = (*_OF_READING, "batch_size", *_OF_DEVICES, "load_epoch", "network_output")
_BATCH_VALUES, _BATCH_LIMITS = 1 << 18, (32, 1024)


def load_model(
    path: Path,
    hyperparameters: Mapping[str, Any] | None = None,
    *,
    input_shape: bare.InputShapes | None = None,
    classes: Sequence[str] | None = None,
) -> Model:
    """`path` is a folder, a model.tar.gz, either file of a pair, or the prefix of a pair."""
    raw = hyperparameters or {}
    if others := sorted(SCHEMA.names_of(raw) - {*_ACCEPTED, *BARE_MODEL_OPTIONS}):
        raise _not_taken(others)
    config = resolve(parse_hyperparameters(raw), Facts())
    saved = _read(path, config.network.load_epoch)
    if saved.card:
        given = [name for name in BARE_MODEL_OPTIONS if name in SCHEMA.names_of(raw)]
        if given := given + ["input_shape"] * bool(input_shape) + ["classes"] * bool(classes):
            raise _not_taken(given)
        found = _described(path, saved, saved.card, config.network.network_output)
    else:
        found = bare.described(path, saved, config, input_shape, classes or ())
    least, most = _BATCH_LIMITS
    sizes = (
        math.prod(i.shape) if i.has_shape else _BATCH_VALUES for i in found.card.inputs.values()
    )
    return Model(
        found,
        open_engine(_devices(config), SingleHost()),
        reading=config.data,
        batch_size=config.data.batch_size or min(max(_BATCH_VALUES // sum(sizes), least), most),
    )


def _described(
    path: Path, saved: SavedModel, card: ModelCard, choice: str | None
) -> bare.Described:
    if not card.complete:
        log.warning("This model's job was interrupted; run it again to finish it.")
    symbol = for_inference(saved.symbol, saved.arrays)
    card = card.model_copy(update={"outputs": card.outputs or output_names(symbol)})
    inputs = input_names(str(path), symbol, saved.arrays, list(card.inputs))
    if inputs != list(card.inputs) or len(card.outputs) != len(symbol):
        raise UserError(
            f"{path}: {CARD_NAME} belongs to a different model. Copy the whole model again."
        )
    whole = None
    if choice:
        index = str(card.outputs.index(choice)) if choice in card.outputs else choice
        symbol = chosen_output(str(path), symbol, index)
        plain = {"algorithm": "custom", "classes": (), "targets": (), "labels": ()}
        card = card.model_copy(update={**plain, "outputs": output_names(symbol)})
    elif card.column_names and len(symbol) > 1:
        whole, symbol = symbol, symbol[0]
        card = card.model_copy(update={"outputs": card.outputs[:1]})
    used = {name: each for name, each in card.inputs.items() if name in symbol.list_inputs()}
    card = card.model_copy(update={"inputs": used})
    signature, images = Signature(symbol, saved.arrays, used), form_of(card, is_bare=False)
    return bare.Described(symbol, saved.arrays, card, signature, images, whole=whole)


def _not_taken(names: list[str]) -> UserError:
    return UserError(
        f"This model does not take {some_of(names)}. Its options are {', '.join(_ACCEPTED)}. A "
        f"model with no {CARD_NAME} also takes {', '.join(BARE_MODEL_OPTIONS)}."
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
            f"{path} has weights but no -symbol.json with the same prefix, so the network is "
            "unknown. Save the model with Module.save_checkpoint or HybridBlock.export."
        )
    return saved


def _devices(config: Config) -> ClusterSettings:
    """The first GPU if it works, else the CPU, unless the hyperparameters say otherwise."""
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

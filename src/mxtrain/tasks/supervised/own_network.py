"""A user's network: its symbol and loss, and the inputs and labels that they expect."""

from pathlib import Path
from typing import Any

from mxtrain.job.channels import Channels
from mxtrain.job.errors import UserError, excerpt
from mxtrain.model.card import ModelCard
from mxtrain.model.input import DATA
from mxtrain.networks import heads, symbols
from mxtrain.networks.losses import OwnLoss
from mxtrain.networks.network import Network
from mxtrain.networks.variables import Keys, keys_of, names_in, symbol_of, with_numbered_inputs
from mxtrain.runtime.mxnet_import import mx
from mxtrain.settings.config import Config
from mxtrain.settings.network import NetworkSettings, is_symbol_file
from mxtrain.settings.summary import Wanted
from mxtrain.tasks.registry import TASKS
from mxtrain.training.context import JobContext

Names = tuple[str, ...]


def input_keys(job: JobContext) -> Keys:
    return keys_of(job.options.arrays[0][0]) if job.options.arrays else [None]


def label_keys(job: JobContext) -> Keys:
    return keys_of(job.options.arrays[0][1]) if job.options.arrays else [None]


def own_symbol(settings: NetworkSettings, job: JobContext) -> tuple[str, Any, Names] | None:
    """The name, symbol and input names of the program's network, or of a `network` file."""
    given, name = job.options.network, settings.network_name
    if isinstance(given, mx.sym.Symbol):
        return "the symbol", *with_numbered_inputs("The symbol", given, input_keys(job))
    if isinstance(given, mx.gluon.HybridBlock):
        return type(given).__name__, *symbol_of(given, input_keys(job))
    if given is not None:
        raise UserError(
            f"The network must be a HybridBlock, a Symbol or a name, not {type(given).__name__}."
        )
    if name and is_symbol_file(name):
        symbol = symbols.read_symbol(_find_file(name, job.channels))
        return Path(name).name, *saved_inputs(Path(name).name, symbol, job)
    return None


def saved_inputs(
    name: str, symbol: Any, job: JobContext, card: ModelCard | None = None
) -> tuple[Any, Names]:
    return with_numbered_inputs(name, symbol, input_keys(job), list(card.inputs) if card else ())


def network_and_loss(
    name: str, symbol: Any, config: Config, job: JobContext, classes: bool
) -> tuple[Network, OwnLoss | None]:
    function, choice = job.options.loss, config.network.network_output
    scores, own = heads.split_loss(name, symbol, function, choice, label_keys(job))
    multi_label, outputs = bool(config.get("multi_label")), len(own.links) if own else 1
    # A plain logistic head equals the built-in loss, for one logit or an explicit multi_label=true.
    is_built_in = classes and not (multi_label and config.sources["multi_label"] != "user")
    if own and own.is_plain_logistic and is_built_in:
        scores, own = mx.sym.sigmoid(scores), None
    elif own and function is None and "loss" in config.sources and outputs == 1:
        scores, own = own.links[0](scores), None
    cut = multi_label if classes and not own else None
    return symbols.from_symbol(name, scores, multi_label=cut, outputs=outputs), own


def wanted_by(
    network: Network | None,
    inputs: Names | None,
    own: OwnLoss | None,
    config: Config,
    job: JobContext,
) -> Wanted:
    """The inputs and labels that the job needs. `inputs` is None for a built-in network."""
    keys, labels = input_keys(job), label_keys(job)
    if inputs is None and len(keys) > 1:
        raise UserError(
            f"The data has {len(keys)} inputs, but a built-in network takes one. Concatenate "
            "them, or pass a HybridBlock or a Symbol that takes them all."
        )
    if len(labels) > 1 and not own:
        raise UserError(
            f"The data has {len(labels)} labels, but the built-in loss takes one. Pass a `loss` "
            "that takes them all, or stack them into one array."
        )
    if own and max(len(labels), len(own.links)) > 1 and TASKS[config.algorithm].learns != "outputs":
        raise UserError(
            f"algorithm={config.algorithm} takes one output and one label. Remove `algorithm`, or "
            "choose one output with network_output."
        )
    if network and inputs and len(inputs) > 1 and DATA not in network.symbol.list_arguments():
        raise UserError(
            f"The prediction of {network.name} does not depend on the input {inputs[0]}. Remove "
            "that input."
        )
    return Wanted(
        inputs or (keys[0] or DATA,),
        bool(network and network.takes_ids),
        own.label_names if own and own.label_names else names_in(labels),
        max(len(labels), 1),
    )


def _find_file(name: str, channels: Channels) -> Path:
    others = (channel for channel in channels.by_name.values() if channel.name != "model")
    for channel in filter(None, [channels.get("model"), *others]):
        # In `fit`, a channel may be the file itself.
        if (file := channel.path if channel.path.name == name else channel.path / name).is_file():
            return file
    if Path(name).is_file():
        return Path(name)
    raise UserError(
        f"network={excerpt(name)}: no channel contains this file. Put it in the `model` channel, "
        "and set `network` to its path within the channel."
    )

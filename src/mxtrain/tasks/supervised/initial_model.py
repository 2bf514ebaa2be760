"""What a job starts from: its network, its earlier weights, and the input they expect."""

import copy
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Any

from mxtrain.data.dataset import Dataset
from mxtrain.data.formats.program import in_order
from mxtrain.job.errors import UserError
from mxtrain.job.files import visible_files
from mxtrain.job.logs import log
from mxtrain.model.input import Normalization
from mxtrain.networks import heads, sources, symbols, zoo
from mxtrain.networks.loss_functions import of_functions
from mxtrain.networks.losses import OwnLoss
from mxtrain.networks.network import Network, Shape, two_scores
from mxtrain.networks.preprocessing import IMAGENET, UNSCALED, chosen_normalization
from mxtrain.networks.pretrained import WeightsUnavailable, pretrained_weights
from mxtrain.networks.sources import SavedModel
from mxtrain.networks.transformers import TRANSFORMERS, published_as
from mxtrain.runtime.mxnet_import import mx
from mxtrain.settings.config import Config
from mxtrain.settings.network import (
    NETWORKS,
    PRETRAINED_NETWORK,
    PRETRAINED_SHAPE,
    SMALL_NETWORKS,
    NetworkSettings,
)
from mxtrain.settings.summary import Wanted
from mxtrain.tasks.supervised.outputs import OutputSpec
from mxtrain.tasks.supervised.own_network import (
    label_keys,
    network_and_loss,
    own_symbol,
    saved_inputs,
    wanted_by,
)
from mxtrain.training.checkpoint_format import digest
from mxtrain.training.context import JobContext

_LARGE_STD = 10


@dataclass(frozen=True)
class InitialModel:
    implied_settings: dict[str, Any]
    """The settings that the starting weights expect."""
    network: Network | None
    """None for a built-in network, which is built once the data is known."""
    saved: SavedModel | None
    is_block: bool
    """The network is a Gluon block. It gets the weights back, so it must work on unscaled input."""
    own_loss: OwnLoss | None
    """None for the task's built-in loss."""
    sample_axes: int | None
    """The number of axes of one in-memory sample."""
    wanted: Wanted
    published: str | None = None
    """The network whose published weights are used. A resumed job does not need to fetch them."""

    @property
    def is_in_checkpoint(self) -> bool:
        return bool(self.published and not self.saved)

    def with_published_weights(self, config: Config, job: JobContext) -> "InitialModel":
        if self.saved or not config.network.use_pretrained_model:
            return self
        name = config.network.network_name or PRETRAINED_NETWORK
        try:
            saved = pretrained_weights(name, job.checkpoint_dir, job.comm)
        except WeightsUnavailable:
            if not config.facts.resumed:
                raise
            saved = None
        return replace(self, saved=saved, published=name)

    @classmethod
    def find(cls, config: Config, job: JobContext, *, classes: bool) -> "InitialModel":
        settings, shape, function = config.network, config.data.image_shape, job.options.loss
        name, multi_label = settings.network_name, bool(config.get("multi_label"))
        network, is_block = None, isinstance(job.options.network, mx.gluon.Block)
        own_loss, labels, inputs = None, label_keys(job), None
        if given := own_symbol(settings, job):
            label, symbol, inputs = given
            network, own_loss = network_and_loss(label, symbol, config, job, classes)
            if is_block:
                network.other_names = zoo.gluon_names(job.options.network)
                network.may_have_one_logit = True

        saved = _find_saved_model(settings, job, symbol_given=network is not None)
        card = saved.card if saved else None
        if saved and not network:
            if card and card.network in NETWORKS and card.network not in SMALL_NETWORKS:
                name = name or card.network
            elif saved.symbol is not None and settings.network in (None, "resnet"):
                label = card.network if card else saved.name
                symbol, inputs = saved_inputs(label, saved.symbol, job, card)
                if heads.needs_splitting(symbol, function, labels) or settings.network_output:
                    network, own_loss = network_and_loss(label, symbol, config, job, classes)
                else:
                    had_sigmoid = symbols.output_kind(saved.symbol) == "sigmoid"
                    was_multi_label = multi_label if classes and not card else had_sigmoid
                    network = symbols.from_symbol(label, symbol, multi_label=was_multi_label)
            elif not name and not saved.from_pytorch:
                raise UserError(
                    f"{saved.name} contains weights but no symbol. Set `network` to the network "
                    "that they belong to, or add its -symbol.json to the model channel."
                )
            name = name or (None if network else published_as(saved.arrays) or PRETRAINED_NETWORK)

        implied_settings: dict[str, Any] = {} if settings.network_name else {"network": name}
        if card and card.network == "table_mlp":  # its multipliers are tuned for AdamW
            implied_settings |= {"optimizer": "adamw"}
        if card and card.input.fit == "whole" and not config.data.resize:
            implied_settings |= {"image_fit": "whole"}
        if card and not shape and len(card.input_shape) == 3:
            implied_settings |= {"image_shape": card.input_shape, "resize": card.resize}
        elif saved and not card and not network and name not in SMALL_NETWORKS:
            sides = (shape or PRETRAINED_SHAPE)[-2:]
            implied_settings |= {"image_shape": (3, *sides)} if len(shape or ()) < 3 else {}
        if function is not None and not own_loss:
            own_loss = of_functions(function, labels=labels)
        arrays = job.options.arrays
        axes = len(getattr(in_order(arrays[0][0])[0], "shape", ())) - 1 if arrays else None
        wanted = wanted_by(network, inputs, own_loss, config, job)
        return cls(implied_settings, network, saved, is_block, own_loss, axes, wanted)

    @property
    def identity(self) -> dict[str, Any]:
        """This model's entries in `TrainingPlan.identity`."""
        weights = self.published or (self.saved and digest(self.saved.arrays).hex()[:12])
        return {"starting weights": weights}

    @property
    def gives_own_units(self) -> bool:
        """Whether the user's own last layer or loss fixes the scale of the outputs."""
        is_bounded = self.network and symbols.output_kind(self.network.symbol) != "scores"
        return bool(self.is_block or self.own_loss or is_bounded)

    def network_for(self, settings: NetworkSettings, data: Dataset, spec: OutputSpec) -> Network:
        """Build the network for the data's inputs, with the outputs that `spec` needs."""
        shape, others = data.input.shape, list(data.inputs.items())[1:]
        own, width = self.own_loss, len(spec.names) or spec.label_width or 1
        wants_one_logit = spec.is_binary and own is not None and own.kind.binary
        network = copy.deepcopy(self.network) or zoo.built_in(
            str(settings.network_name), 1 if wants_one_logit else width, shape, settings
        )
        network.other_inputs = {name: each.shape for name, each in others}
        has_new_axis = self.sample_axes == 2 and data.input.is_image
        if self.network and has_new_axis and self._wants_two_axes(network, shape):
            network.drop_channel_axis()
        if spec.names:
            self._fit_outputs(network, shape, spec, wants_one_logit)
        network.guard_shared_convolutions()
        return network

    def _fit_outputs(
        self, network: Network, shape: Shape, spec: OutputSpec, wants_one_logit: bool
    ) -> None:
        own, width, output = self.own_loss, len(spec.names), network.shapes(shape)[1]
        if output in ((), (1,)) and width <= 1 + spec.is_binary:
            as_it_is = wants_one_logit or network.may_have_one_logit or not output
            if own and (as_it_is or width == 1):
                return
            if as_it_is:
                logit = network.symbol.reshape((0, 1)) if not output else network.symbol
                scores = two_scores(logit) if spec.is_binary else logit
                network.graph, output = Network.of(network.name, scores).graph, (width,)
        # A custom loss may interpret the outputs differently, such as quantiles of one target.
        is_fixed = own and (own.includes_network or not (spec.are_classes or self.saved))
        if output != (width,) and not self.is_block and not is_fixed:
            width = 1 if wants_one_logit else width
            log.info("Resizing the head of %s from %s to %d outputs", network.name, output, width)
            network.resize_head(width)
        if (output := network.shapes(shape)[1]) != (width,):
            raise UserError(
                f"{network.name} gives outputs of shape {output} for samples of shape {shape}, "
                f"not one for each of {width} {spec.noun}. Check its last layer and image_shape"
                + (", or set algorithm=custom if its loss expects this shape." if own else ".")
            )

    def _wants_two_axes(self, network: Network, shape: Shape) -> bool:
        """Whether the network takes a 2-D sample, such as (time, features), not an image."""

        def shapes_for(sample: Shape) -> Any:
            try:
                return network.shapes(sample)
            except UserError:
                return None

        if (as_image := shapes_for(shape)) and not self.own_loss:
            return False
        return shapes_for(shape[1:]) not in (None, as_image)

    def normalization(self, config: Config, network: Network, data: Dataset) -> Normalization:
        chosen = chosen_normalization(config.network, data.normalization)
        if len(data.inputs) > 1 and config.get("mixup_alpha"):
            raise UserError("mixup_alpha supports one input, but the data has several. Remove it.")
        is_asked = chosen not in (None, UNSCALED) or chosen is data.normalization
        if network.takes_ids and (is_asked or config.get("mixup_alpha")):
            raise UserError(
                f"{network.name} uses its input as ids, which cannot be scaled or blended. Remove "
                "normalization, rgb_mean, rgb_std and mixup_alpha."
            )
        if len(data.inputs) == 1:
            return UNSCALED if network.takes_ids else chosen or self._default_normalization(data)
        has_twin = sum(each.is_image for each in data.inputs.values()) > 1
        if is_asked and (has_twin or not data.input.is_scalable):
            raise UserError(
                "With several inputs, normalization scales only the first, which must be a row of "
                "features or the only image. Remove normalization, and scale the inputs in the "
                "network."
            )
        card = self.saved.card if self.saved else None
        return chosen or (card.normalization if card else UNSCALED)

    def _default_normalization(self, data: Dataset) -> Normalization:
        if (saved := self.saved) and saved.card:
            return saved.card.normalization
        name = published_as(saved.arrays) if saved else None
        if name := self.published or name:
            expected = TRANSFORMERS[name].normalization if name in TRANSFORMERS else IMAGENET
            grey = Normalization((fmean(expected.mean),), (fmean(expected.std),))
            return grey if data.input.shape[0] == 1 else expected
        if saved:
            # Module's models were trained on raw pixels, Gluon's and timm's on scaled ones.
            from_module = saved.symbol is not None and symbols.ends_in_module_head(saved.symbol)
            guess = "imagenet" if not from_module and data.input.shape[0] == 3 else "none"
            log.info("Using normalization=%s, as is usual for models like %s", guess, saved.name)
            return IMAGENET if guess == "imagenet" else UNSCALED
        if self.own_loss and not self.own_loss.takes_label:  # the input is the target
            return UNSCALED
        if self.is_block and max(data.normalization.std) > _LARGE_STD:
            log.warning("The block's input is not normalized. Set normalization=data to scale it.")
        return UNSCALED if self.is_block else data.normalization


def _find_saved_model(
    settings: NetworkSettings, job: JobContext, *, symbol_given: bool
) -> SavedModel | None:
    if channel := job.channels.get("model"):
        files = visible_files(channel.path)
        if not (symbol_given and all(file.suffix.lower() == ".json" for file in files)):
            return sources.read_model_channel(channel.path, settings.load_epoch)
    if settings.load_epoch is not None and not settings.use_pretrained_model:
        raise UserError(
            "load_epoch is set, but there is no `model` channel with weights. Add one, or remove "
            "load_epoch."
        )
    return None

"""The stages in which only a network's head trains, on features that are computed once."""

import copy
import functools
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from mxtrain.data.dataset import Dataset
from mxtrain.engines.protocol import Arrays, Engine, Graph, UpdateRule
from mxtrain.job.logs import log
from mxtrain.job.metrics import Metrics
from mxtrain.model.input import DATA
from mxtrain.networks.backbone import Cut, cut_frozen
from mxtrain.networks.network import Network
from mxtrain.recipes import photos
from mxtrain.runtime.mxnet_import import mx
from mxtrain.settings.config import Config
from mxtrain.settings.optimizer import OptimizerSettings
from mxtrain.settings.schedule import ScheduleSettings
from mxtrain.training.batch_source import BatchSource, graph_inputs
from mxtrain.training.context import JobContext
from mxtrain.training.features import FeatureCache
from mxtrain.training.plan import Stage, Validation
from mxtrain.training.schedule import schedule
from mxtrain.training.standardized import StandardizedTrainer, standardized
from mxtrain.training.state import State
from mxtrain.training.update_rule import update_rule

_MOST_FEATURES = 8192
_BIAS_LR_MULT = 100
"""With centred features only the bias can learn class frequencies, so it needs larger steps."""


@dataclass
class FrozenStages:
    """Builds a job's stages from the full training stage, using cached features where possible."""

    config: Config
    data: Dataset
    engine: Engine
    job: JobContext
    network: Network
    scaled_input: Any
    loss: Any
    error_rate: Callable[[Metrics], float]
    """Returns the validation error rate from an epoch's metrics."""
    _cached: tuple[FeatureCache, Validation | None] | None = None

    def stages(self, full_stage: Stage) -> list[Stage]:
        config = self.config
        if config.network.head_epochs and config.fine_tuning:
            if first := self._head_first(full_stage):
                return [
                    first,
                    replace(full_stage, name="fine-tuning", skip_reason=self._skip_reason),
                ]
            log.info("Skipping head_epochs, because the backbone's output cannot be cached.")
        wants_all_layers = config.run.monitor_interval and config.run.monitor_activations
        if not config.network.freeze_backbone or photos.augments(config) or wants_all_layers:
            return [full_stage]
        cut = self._cut(full_stage.rule)
        return [
            self._on_features(full_stage, cut, config.run.recipe == "auto") if cut else full_stage
        ]

    def validation_for(self, full_stage: Stage, weights: Arrays) -> Validation | None:
        """The validation to use: on cached features, if they are still valid for `weights`."""
        if self._cached and self._cached[0].holds_for(weights):
            return self._cached[1]
        return full_stage.validation

    def _head_first(self, full_stage: Stage) -> Stage | None:
        steps = self.config.network.head_epochs * full_stage.steps_per_epoch
        decay = photos.head_weight_decay(self.config, self.data.train.size)
        settings = OptimizerSettings(optimizer="adam", weight_decay=decay)
        rule = update_rule(settings, dict.fromkeys(self.network.head_weights(), 1.0), {})
        lr = schedule(ScheduleSettings(), photos.head_lr(steps), full_stage.steps_per_epoch, steps)
        first = replace(full_stage, name="head", rule=rule, steps=steps, lr=lr, is_preliminary=True)
        cut = self._cut(rule)
        return self._on_features(first, cut, standardize=True) if cut else None

    def _skip_reason(self, entry: Metrics) -> str | None:
        is_open = self.config.run.recipe == "auto" and self.config.network.freeze_backbone is None
        if not is_open or not self.data.validation.size:
            return None
        errors = self.error_rate(entry) * self.data.train.size
        if not errors < photos.LEAST_ERRORS_TO_FINE_TUNE:
            return None
        return (
            "Skipping fine-tuning. At its validation error rate, the head gets about "
            f"{errors:.0f} of {self.data.train.size:,} photos wrong, too few for fine-tuning to "
            "be worth it. Set freeze_backbone=false to fine-tune anyway."
        )

    def _cut(self, rule: UpdateRule) -> Cut | None:
        facts = self.config.facts.data
        is_one_image = self.data.input.is_image and len(self.data.inputs) == 1
        if not (is_one_image and facts and facts.is_repeatable):
            return None
        frozen = copy.deepcopy(self.network)
        frozen.freeze_aux_states()
        cut = cut_frozen(frozen, self.data.input.shape, rule.trainable)
        return cut if cut and cut.width <= _MOST_FEATURES else None

    def _on_features(self, stage: Stage, cut: Cut, standardize: bool) -> Stage:
        loss, run, engine = self.loss, self.config.run, self.engine
        backbone = cut.backbone(data=self.scaled_input)
        cache = FeatureCache(
            backbone, cut.width, self.data, engine, self.job, run.checkpoint_seconds, exact=False
        )
        data, x = cache.data, mx.sym.var(DATA)
        predicting = Graph(loss.prediction(cut.rest).tojson(), graph_inputs(data), data.local_batch)
        validation = stage.validation and loss.validation(
            predicting, data.validation, run.selection_metric
        )
        self._cached = cache, validation
        if standardize and cut.is_dense_head:
            layer, x = self.network.head_weights(), standardized(x, cut.width)
            trainer = functools.partial(StandardizedTrainer, engine, cache, layer)
            stage = replace(stage, rule=_with_quick_bias(stage.rule, layer[1]), trainer=trainer)
        source = BatchSource(data, engine.resident_bytes)
        symbol, other_inputs = loss.training_graph(cut.rest, x, 1)

        def on_start(state: State) -> None:
            cache.use(state.weights)
            if state.position.step < stage.steps:
                cache.compute()

        return replace(
            stage,
            graph=Graph(symbol.tojson(), source.inputs | other_inputs, data.local_batch),
            batches=functools.partial(source.batches, loss.step_input),
            validation=validation,
            on_start=on_start,
        )


def _with_quick_bias(rule: UpdateRule, bias: str) -> UpdateRule:
    if rule.optimizer != "adam" or not (own := rule.trainable.get(bias)):
        return rule
    quick = replace(own, lr=own.lr * _BIAS_LR_MULT)
    return replace(rule, trainable={**rule.trainable, bias: quick})

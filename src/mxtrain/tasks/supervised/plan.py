"""Puts data, network and loss together into a training plan."""

import abc
import copy
import functools
from dataclasses import replace

from mxtrain.data.dataset import Dataset
from mxtrain.engines.protocol import Arrays, Engine, Graph, UpdateRule
from mxtrain.job.errors import UserError, excerpt, some_of
from mxtrain.job.logs import log
from mxtrain.job.metrics import Metric, Metrics
from mxtrain.model.card import ModelCard
from mxtrain.model.input import DATA, INTEGERS
from mxtrain.networks.ensemble import for_each_member, members_apart
from mxtrain.networks.ids import cast_where_needed
from mxtrain.networks.initialization import random_weights
from mxtrain.networks.network import Network, Shape
from mxtrain.networks.preprocessing import UNSCALED, normalized_input
from mxtrain.networks.transfer import Transfer, plan_transfer
from mxtrain.networks.transformers import TRANSFORMERS
from mxtrain.networks.variables import renamed
from mxtrain.runtime.mxnet_import import mx
from mxtrain.settings.config import Config, Facts
from mxtrain.tasks.supervised.data_checks import (
    check_class_indices,
    check_has_no_head,
    check_ids,
    check_labels_can_follow,
)
from mxtrain.tasks.supervised.frozen import FrozenStages
from mxtrain.tasks.supervised.initial_model import InitialModel
from mxtrain.tasks.supervised.outputs import OutputSpec
from mxtrain.tasks.supervised.own_loss import OwnLossTraining
from mxtrain.training.batch_source import BatchSource, graph_inputs
from mxtrain.training.context import JobContext
from mxtrain.training.plan import MainMetric, Stage, TrainingPlan
from mxtrain.training.resume import BUILT_IN_LOSS
from mxtrain.training.schedule import schedule
from mxtrain.training.update_rule import update_rule


class SupervisedPlanner(abc.ABC):
    selection_metric: Metric
    main_metric: MainMetric
    learns_classes = False

    def __init__(self, config: Config, job: JobContext) -> None:
        self._job = job
        self._initial = InitialModel.find(config, job, classes=self.learns_classes)

    @abc.abstractmethod
    def output_spec(self, config: Config, data: Dataset) -> OutputSpec: ...

    @abc.abstractmethod
    def error_rate(self, entry: Metrics) -> float:
        """An epoch's validation error rate, as a measure of how much is left to learn."""

    def find_weights(self, config: Config) -> None:
        self._initial = self._initial.with_published_weights(config, self._job)

    def add_facts(self, facts: Facts) -> Facts:
        return replace(
            facts,
            fine_tuning=self._initial.saved is not None,
            has_graph=self._initial.network is not None,
            has_own_loss=self._initial.own_loss is not None,
            wanted=self._initial.wanted,
            implied_settings=self._initial.implied_settings,
            initial_card=saved.card if (saved := self._initial.saved) else None,
        )

    def plan(self, config: Config, data: Dataset, engine: Engine) -> TrainingPlan:
        initial, spec, shape = self._initial, self.output_spec(config, data), data.input.shape
        loss, width = spec.loss, len(spec.names)
        if config.run.early_stopping and not data.validation.size:
            raise UserError(
                "early_stopping needs a validation channel or validation_split. Add one."
            )
        whole = network = initial.network_for(config.network, data, spec)
        normalization = initial.normalization(config, network, data)
        is_own = len(data.inputs) > 1 and normalization == UNSCALED and not data.input.is_image
        x, constants = mx.sym.var(DATA), Arrays()
        if data.input.is_scalable and not is_own:
            x, constants = normalized_input(normalization, shape)
        structure = None if network.is_built_in else network.structure()
        integers = {n: each.dtype for n, each in data.inputs.items() if each.dtype in INTEGERS}
        cast_where_needed(network, integers)
        check_labels_can_follow(config, data, initial)
        if own := initial.own_loss:
            devices = max(config.facts.gpus or config.cluster.cpu_contexts, 1)
            replicas = devices * len(self._job.comm.hosts)
            loss = training = OwnLossTraining(own, spec, network, shape, x, replicas)
            cast_where_needed(whole := training.whole, integers)
            ends = some_of([each.name for each in network.symbol])
            log.info("%s trains the network up to %s", own.name, ends)
        shapes, _ = whole.shapes(shape)
        transfer = self._transfer(config, network, shape, spec)
        of_loss = {
            name: array for name, array in self._job.options.loss_weights.items() if name in shapes
        }
        names = dict(zip(data.inputs, initial.wanted.inputs, strict=True))
        if not config.facts.is_old:  # a job that began without these checks must still finish
            if own:
                check_has_no_head(own)
            if own and not spec.are_classes:  # a classifier has made its own indices
                check_class_indices(own, network, data)
            if initial.network:
                check_ids(whole, data, names, self._job.options.weights)

        exported = loss.prediction(network.symbol(data=x))
        predicting = Graph(exported.tojson(), graph_inputs(data), data.local_batch)
        validation = loss.validation(predicting, data.validation, config.run.selection_metric)
        trained = copy.deepcopy(whole)  # the exported graph must stay trainable
        if config.network.freeze_backbone:
            trained.freeze_aux_states()
        source = BatchSource(data, engine.resident_bytes)
        # Mixup and a user's own loss take a whole batch, so with them the members train as one.
        as_one = initial.own_loss or config.get("mixup_alpha")
        scores, members = (trained.symbol, 1) if as_one else members_apart(trained)
        symbol, inputs = loss.training_graph(scores, x, len(shape))
        symbol = for_each_member(symbol, inputs, members)
        lr, steps = config.optimizer.learning_rate or 0.0, config.run.epochs * data.steps_per_epoch
        stage = Stage(
            graph=Graph(symbol.tojson(), source.inputs | inputs, data.local_batch),
            rule=_update_rule(config, network, whole, transfer),
            steps=steps,
            steps_per_epoch=data.steps_per_epoch,
            lr=schedule(config.schedule, lr, data.steps_per_epoch, steps),
            batches=functools.partial(source.batches, loss.step_input),
            validation=validation if data.validation.size else None,
            on_epoch_end=lambda state: loss.epoch_metrics(state.position.sums),
        )
        frozen = FrozenStages(config, data, engine, self._job, network, x, loss, self.error_rate)
        stages = [stage] if own else frozen.stages(stage)  # a user's loss may read any layer
        named = f" in {width} {spec.noun}: {some_of(list(map(excerpt, spec.names)), 10)}"
        log.info(
            "%d training and %d validation samples%s",
            *(data.train.size, data.validation.size, named if width else ""),
        )
        log.info(
            "Training %s with %s for %d epochs of %d steps, global batch %d, learning rate %g (%s)",
            *(network.name, config.optimizer.optimizer, config.run.epochs, data.steps_per_epoch),
            *(data.global_batch, lr, config.schedule.schedule_shape),
        )

        def initial_weights() -> Arrays:
            if initial.is_in_checkpoint:
                raise UserError(
                    f"The published weights of {initial.published} are not available. Put them in "
                    "the `model` channel."
                )
            missing = {name: shapes[name] for name in shapes if name not in transfer.whole}
            fresh = random_weights(whole, missing, config.network, config.data.seed)
            return transfer.onto(fresh) | of_loss | constants | spec.constants

        return TrainingPlan(
            title=f"{network.name}, {width:,} {spec.noun}" if width else network.name,
            stages=stages,
            initial_weights=initial_weights,
            identity={
                "network": network.name,
                "network structure": structure,
                **initial.identity,
                "shapes of the other inputs": list(network.other_inputs.values()),
                "the head is fitted first": len(stages) > 1,
                "loss": f"your own, {own.digest(of_loss)}" if own else BUILT_IN_LOSS,
                **spec.identity,
                "steps in an epoch": data.steps_per_epoch,  # the largest shard decides it
                "shape of": shapes,
            },
            exported_symbol=renamed(exported, names).tojson(),
            card=ModelCard(
                # An input that only the loss reads, such as a sample's weight, is not the model's.
                inputs={names[n]: data.inputs[n] for n in names if n in exported.list_arguments()},
                outputs=own.output_names if own else (),
                labels=own.labels_by_output if own and not spec.names else initial.wanted.labels,
                algorithm=config.algorithm,
                network=network.name,
                normalization=normalization,
                table=data.schema.as_json() if data.schema else None,
                **spec.card,
            ),
            report_sections=lambda weights: (
                spec.error_analysis.run(
                    frozen.validation_for(stage, weights), self._job, engine, weights
                )
                if spec.error_analysis
                else []
            ),
            test=loss.validation(predicting, data.test, None) if data.test else None,
            selection_metric=self.selection_metric,
            main_metric=self.main_metric,
        )

    def _transfer(
        self, config: Config, network: Network, sample: Shape, spec: OutputSpec
    ) -> Transfer:
        if self._initial.is_in_checkpoint:
            return Transfer({}, {}, new_head=True)
        shapes, _ = network.shapes(sample)
        own = {name: array for name, array in self._job.options.weights.items() if name in shapes}
        transfer = Transfer(own, {}, new_head=False)
        if source := self._initial.saved:
            partial = config.network.allow_missing_weights
            transfer = plan_transfer(
                source, network, shapes, spec.names, partial=partial, numbered=spec.numbered
            )
        if config.network.freeze_backbone and not transfer.whole:
            raise UserError("freeze_backbone needs a `model` channel or use_pretrained_model.")
        return transfer


def _update_rule(
    config: Config, network: Network, whole: Network, transfer: Transfer
) -> UpdateRule:
    """Build the update rule. `whole` is the network together with any weights of its loss."""
    head, stated = network.head_weights(), whole.multipliers("lr_mult")
    inputs, of_network = (DATA, *whole.other_inputs), network.symbol.list_arguments()
    lr_mults = {n: stated.get(n, 1.0) for n in whole.symbol.list_arguments() if n not in inputs}
    transformer = TRANSFORMERS.get(network.name)
    for name in lr_mults:
        if transformer:
            lr_mults[name] *= config.network.layer_lr_decay ** transformer.layers_after(name)
        if name in head and transfer.new_head:
            lr_mults[name] *= config.network.head_lr_mult
        elif name not in head and name in of_network and config.network.freeze_backbone:
            lr_mults[name] = 0.0
    return update_rule(config.optimizer, lr_mults, whole.multipliers("wd_mult"))

"""The stages of a clustering job: each layer, the autoencoder, spectral clusters, refinement."""

import dataclasses
import functools
import json
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mxtrain.data.dataset import Dataset
from mxtrain.data.loading.feed import Batch
from mxtrain.engines.protocol import Graph, UpdateRule
from mxtrain.job.errors import UserError
from mxtrain.job.metrics import MetricSums
from mxtrain.settings.config import Config
from mxtrain.tasks.dec.graphs import Graphs
from mxtrain.tasks.dec.refinement import Refinement
from mxtrain.training.plan import Stage, StepInput
from mxtrain.training.schedule import schedule

# The log, callbacks and checkpoints count this many pretraining steps as one epoch.
PRETRAINING_EPOCH = 500


def stages_of(
    config: Config,
    data: Dataset,
    graphs: Graphs,
    rule: UpdateRule,
    refinement: Refinement,
    prepare: Callable[[Any], None],
) -> list[Stage]:
    """Build the stages. Every host calls `prepare` with the state before pretraining."""
    settings, lr = config.task, config.optimizer.learning_rate or 0.0

    def pretraining(name: str, graph: Graph, steps: int, only: str = "") -> Stage:
        return Stage(
            graph,
            _rule_for(name, rule, graph, only),
            steps,
            PRETRAINING_EPOCH,
            schedule(config.schedule, lr, data.steps_per_epoch, steps),
            functools.partial(graphs.source.batches, _reconstruction_input),
            name=name,
            on_start=prepare,
        )

    stages = [
        pretraining(f"layer {layer}", graphs.one_layer(layer), steps, only=f"coder{layer}_")
        for layer in range(1, graphs.autoencoder.depth + 1)
        if (steps := settings.layerwise_steps)
    ]
    stages.append(
        pretraining("autoencoder", graphs.whole_autoencoder(), settings.autoencoder_steps or 0)
    )
    graph, interval = graphs.refinement(), settings.update_interval or 1
    if settings.spectral_steps:
        stages.append(
            dataclasses.replace(
                pretraining("spectral", graph, settings.spectral_steps),
                batches=functools.partial(graphs.source.batches, refinement.spectral_input),
                on_start=refinement.on_spectral_start,
            )
        )
    refine_lr = lr if settings.refine_learning_rate is None else settings.refine_learning_rate
    last = Stage(
        graph,
        _rule_for("refinement", rule, graph),
        -(-(settings.refine_steps or 0) // interval) * interval,
        interval,
        lambda _: refine_lr,
        functools.partial(graphs.source.batches, refinement.step_input),
        name="refinement",
        on_start=refinement.on_start,
        on_epoch_end=refinement.on_epoch_end,
        has_converged=refinement.has_converged,
    )
    return [*stages, last]


def _rule_for(stage: str, rule: UpdateRule, graph: Graph, only: str = "") -> UpdateRule:
    used = {node["name"] for node in json.loads(graph.symbol)["nodes"]}
    trainable = {name: by for name, by in rule.trainable.items() if name in used and only in name}
    if not trainable:
        raise UserError(
            f"lr_mult freezes every weight in the {stage} stage. Leave at least one above 0."
        )
    return dataclasses.replace(rule, trainable=trainable)


def _reconstruction_input(batch: Batch, step: int) -> StepInput:
    """Train on half the mean squared error, but log the full error."""
    weight = batch.real * np.float32(0.5 / batch.global_count)
    return StepInput({**batch.inputs, "row_weight": weight}, functools.partial(_error, batch.real))


def _error(real: NDArray[Any], outputs: list[NDArray[Any]]) -> MetricSums:
    return {"samples": float(real.sum()), "loss": float(outputs[0][real].sum(dtype=np.float64))}

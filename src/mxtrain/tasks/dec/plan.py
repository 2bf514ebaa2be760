"""Puts data, graphs and stages together into a clustering's training plan."""

import functools
import math

import numpy as np

from mxtrain.data.dataset import Dataset
from mxtrain.engines.protocol import Arrays, Engine
from mxtrain.job.errors import UserError
from mxtrain.job.logs import log
from mxtrain.model.card import ModelCard
from mxtrain.model.input import DATA, Normalization
from mxtrain.networks.initialization import random_weights
from mxtrain.networks.network import Network
from mxtrain.networks.preprocessing import chosen_normalization, normalized_input
from mxtrain.networks.pretrained import pretrained_weights
from mxtrain.networks.sources import SavedModel, read_model_channel
from mxtrain.networks.transformers import TRANSFORMERS
from mxtrain.runtime.mxnet_import import mx
from mxtrain.settings.config import Config, Facts
from mxtrain.tasks.classes import classes_to_score_by
from mxtrain.tasks.dec.embedder import Embedder
from mxtrain.tasks.dec.features import Features, identity_scaling, prepare
from mxtrain.tasks.dec.graphs import CENTRES, Graphs
from mxtrain.tasks.dec.refinement import DecState, Refinement
from mxtrain.tasks.dec.results import ClusterResults
from mxtrain.tasks.dec.stages import stages_of
from mxtrain.training.batch_source import BatchSource
from mxtrain.training.checkpoint_format import digest
from mxtrain.training.context import JobContext
from mxtrain.training.features import FeatureCache
from mxtrain.training.plan import TrainingPlan
from mxtrain.training.update_rule import update_rule


class DecPlanner:
    def __init__(self, config: Config, job: JobContext) -> None:
        unused_weights = job.channels.get("model") and config.task.features not in TRANSFORMERS
        if unused_weights or job.options.network is not None or job.options.metrics:
            raise UserError(
                "algorithm=dec takes no network, starting weights or metric. Remove them or, if "
                "the weights are a pretrained transformer's, set `features` to its name."
            )
        self.target_encoder = classes_to_score_by(config)
        self._job, self._backbone = job, functools.cache(self._read_backbone)

    def add_facts(self, facts: Facts) -> Facts:
        return facts

    def find_weights(self, config: Config) -> None:
        self._backbone(config.task.features)

    def plan(self, config: Config, data: Dataset, engine: Engine) -> TrainingPlan:
        settings, clusters, seed = config.task, config.task.num_clusters, config.data.seed
        if clusters > data.train.size:
            raise UserError(
                f"num_clusters={clusters} is more than the {data.train.size} training samples. "
                "Lower it, or add data."
            )
        saved = self._backbone(settings.features)
        normalization = chosen_normalization(config.network, data.normalization)
        if saved and not normalization:
            normalization = (saved.card or TRANSFORMERS[settings.features]).normalization
        normalization = normalization or _default_normalization(data)
        model_input, (scaled, constants) = (
            data.input,
            normalized_input(normalization, data.input.shape),
        )
        features, cache = Features.of(config, model_input, saved), None
        if features:
            rows, seconds = features.symbol(data=scaled), config.run.checkpoint_seconds
            cache = FeatureCache(rows, features.width, data, engine, self._job, seconds, exact=True)
            cache.use(features.weights | constants)
            data, constants = cache.data, constants | identity_scaling(features.width)
        source = BatchSource(data, engine.resident_bytes)
        graphs = Graphs(config, data, None if features else normalization, source)
        exported = graphs.exported()(data=rows) if features else graphs.exported()
        net = graphs.autoencoder
        network = Network.of("autoencoder", net.decode(net.encode(mx.sym.var(DATA))))
        shapes, _ = network.shapes(net.widths[:1])
        rule = update_rule(config.optimizer, dict.fromkeys([*shapes, CENTRES], 1.0), {})
        embedder = Embedder(graphs.embedding(), net.widths[-1], engine, self._job)
        inputs = Embedder(graphs.encoder_input(), net.widths[0], engine, self._job)
        refinement = Refinement(settings, seed, data.train, embedder, inputs)
        on_start = functools.partial(prepare, cache) if cache else lambda state: None
        stages = stages_of(config, data, graphs, rule, refinement, on_start)
        results = ClusterResults(
            data, self.target_encoder.names, settings.alpha, embedder, refinement
        )
        name = "-".join(map(str, [settings.features] * bool(features) + [*net.widths]))
        log.info(
            "Finding %d clusters with a %s encoder and %s, global batch %d. Steps: %s",
            *(clusters, name, config.optimizer.optimizer, data.global_batch),
            ", ".join(f"{stage.name} {stage.steps}" for stage in stages),
        )

        def initial_weights() -> Arrays:
            centres = {CENTRES: np.zeros(graphs.centres_shape, np.float32)}
            return random_weights(network, shapes, config.network, seed) | centres | constants

        return TrainingPlan(
            title=f"{name}, {clusters:,} clusters",
            stages=stages,
            initial_weights=initial_weights,
            identity={
                "network": name,
                "starting weights": saved and digest(saved.arrays).hex()[:12],
                "num_clusters": clusters,
                "alpha": settings.alpha,
                "stages": [stage.name for stage in stages],
                "update_interval": settings.update_interval,
            },
            exported_symbol=exported.tojson(),
            card=ModelCard(
                inputs={DATA: model_input},
                algorithm=config.algorithm,
                network=name,
                classes=tuple(map(str, range(clusters))),
                normalization=normalization,
                table=data.schema.as_json() if data.schema else None,
            ),
            report_sections=results.report_sections,
            state_type=DecState,
            finalize=results.finalize,
            length_setting="refine_steps",
            fixed_weights=features.weights if features else {},
        )

    def _read_backbone(self, features: str) -> SavedModel | None:
        if features not in TRANSFORMERS:
            return None
        if channel := self._job.channels.get("model"):
            return read_model_channel(channel.path, None)
        without = "set features=input to cluster the pixels themselves"
        return pretrained_weights(features, self._job.checkpoint_dir, self._job.comm, without)


def _default_normalization(data: Dataset) -> Normalization:
    """Each feature of a row is standardised; pixels get a mean square of 1, as in the paper."""
    measured = data.normalization
    if not data.input.is_image:
        return measured
    squares = [mean**2 + std**2 for mean, std in zip(measured.mean, measured.std, strict=True)]
    return Normalization((0.0,), (math.sqrt(sum(squares) / len(squares)),))

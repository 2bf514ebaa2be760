"""The graphs of each stage, and of the exported model."""

import math
from typing import Any

from mxtrain.data.dataset import Dataset
from mxtrain.engines.protocol import Graph, Input
from mxtrain.model.input import DATA, Normalization
from mxtrain.networks.autoencoder import Autoencoder
from mxtrain.networks.preprocessing import normalized_input
from mxtrain.runtime.mxnet_import import mx
from mxtrain.settings.config import Config
from mxtrain.tasks.dec.features import centred
from mxtrain.training.batch_source import BatchSource, graph_inputs

CENTRES = "cluster_centres"


class Graphs:
    def __init__(
        self,
        config: Config,
        data: Dataset,
        normalization: Normalization | None,
        source: BatchSource,
    ) -> None:
        """`normalization` is None for precomputed features, whose scaling is in the weights."""
        self.source = source
        settings, self._dropout, self._rows = config.task, config.network.dropout, data.local_batch
        self._alpha = settings.alpha
        self._inputs = graph_inputs(data)
        if normalization:
            x, _ = normalized_input(normalization, data.input.shape)
        else:
            x = centred(mx.sym.var(DATA), data.input.shape[0])
        self._x = mx.sym.flatten(x, name="input_flat")
        self.autoencoder = Autoencoder((math.prod(data.input.shape), *settings.encoder_units))
        self.centres_shape = (settings.num_clusters or 0, settings.encoder_units[-1])
        self._embedding = mx.sym.identity(self.autoencoder.encode(self._x), name="embedding")

    def one_layer(self, layer: int) -> Graph:
        """A denoising autoencoder for one layer, with the layers below it frozen."""
        net, own, share = self.autoencoder, range(layer, layer + 1), self._dropout
        clean = mx.sym.BlockGrad(net.encode(self._x, range(1, layer)), name="clean")
        code = net.encode(mx.sym.Dropout(clean, p=share, name="noisy_input"), own)
        restored = net.decode(mx.sym.Dropout(code, p=share, name="noisy_code"), own)
        return self._reconstruction(restored, clean)

    def whole_autoencoder(self) -> Graph:
        return self._reconstruction(self.autoencoder.decode(self._embedding), self._x)

    def refinement(self) -> Graph:
        """The loss is sum(target * log q), where `target` holds -p over the global batch."""
        log_q = mx.sym.log_softmax(self._closeness(), name="log_probabilities")
        loss = mx.sym.elemwise_mul(log_q, mx.sym.var("target"), name="loss")
        return self._graph(
            [loss, log_q], **self.source.inputs, target=Input(self.centres_shape[:1], "float32")
        )

    def encoder_input(self) -> Graph:
        return self._graph([self._x])

    def embedding(self) -> Graph:
        return self._graph([self._embedding])

    def exported(self) -> Any:
        probabilities = mx.sym.softmax(self._closeness(), name="probabilities")
        return mx.sym.Group([probabilities, self._embedding])

    def _closeness(self) -> Any:
        """The logarithm of Student's t kernel, so that its softmax is the soft assignment."""
        alpha, centres = self._alpha, mx.sym.var(CENTRES, shape=self.centres_shape)
        differences = mx.sym.broadcast_sub(
            mx.sym.expand_dims(self._embedding, axis=1), mx.sym.expand_dims(centres, axis=0)
        )
        distances = mx.sym.sum(mx.sym.square(differences), axis=2)
        return mx.sym.log(1 + distances / alpha) * (-(alpha + 1) / 2)

    def _reconstruction(self, restored: Any, clean: Any) -> Graph:
        error = mx.sym.mean(mx.sym.square(restored - clean), axis=1, name="error")
        loss = mx.sym.elemwise_mul(error, mx.sym.var("row_weight"), name="loss")
        return self._graph([loss, error], **self.source.inputs, row_weight=Input((), "float32"))

    def _graph(self, outputs: list[Any], **inputs: Input) -> Graph:
        return Graph(mx.sym.Group(outputs).tojson(), self._inputs | inputs, self._rows)

"""Default handler functions for those that a script omits, as on AWS's MXNet image."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from mxtrain.job.errors import UserError, some_of
from mxtrain.job.files import read_json
from mxtrain.runtime.mxnet_import import mx
from mxtrain.serving.config import HandlerConfig
from mxtrain.serving.handlers.decoding import BodyDecoder, DecodedSamples
from mxtrain.serving.handlers.encoding import Layout, encode_outputs
from mxtrain.serving.handlers.media_types import choose_reply_format
from mxtrain.serving.messages import JSON, HttpError

_MODEL_FILES = ("model-symbol.json", "model-0000.params", "model-shapes.json")


def default_model_fn(model_dir: str) -> Any:
    """Loads a Module with batch size 1 on the CPU, which is what scripts for AWS's image expect."""
    if missing := [name for name in _MODEL_FILES if not Path(model_dir, name).is_file()]:
        raise UserError(
            f"{model_dir} lacks {some_of(missing)}. Export the model under those names, or define "
            "model_fn in the script."
        )
    inputs: Any = read_json(Path(model_dir, "model-shapes.json"))
    shapes = [(each["name"], (1, *each["shape"][1:])) for each in inputs]
    symbol, weights, aux_states = mx.model.load_checkpoint(str(Path(model_dir, "model")), 0)
    module = mx.mod.Module(symbol, [name for name, _ in shapes], label_names=None)
    module.bind(shapes, for_training=False)
    # Only a loss layer's label may be missing; a missing weight would be left random.
    known = {*module.data_names, *weights, *aux_states}
    if missing := [n for n in symbol.list_inputs() if n not in known and not n.endswith("label")]:
        raise UserError(f"{model_dir} lacks the weights {some_of(missing)}. Export them again.")
    module.set_params(weights, aux_states, allow_missing=True)
    return module


class Defaults:
    """`input_fn`, `predict_fn` and `output_fn` for one model."""

    def __init__(self, model: Any, config: HandlerConfig) -> None:
        self._config = config
        self._is_module = isinstance(model, mx.mod.BaseModule)
        self.can_predict = self._is_module or callable(model)
        shapes: Any = model.data_shapes if self._is_module and model.binded else ()
        self._batch_size, *shape = list(shapes[0][1]) if len(shapes) == 1 else [1]
        self._decoder = BodyDecoder(tuple(shape) or None, config)
        self._device = _device_of(model)
        self.samples: DecodedSamples | None = None
        """What `input_fn` read for the current request, if it was the default."""

    def input_fn(self, body: bytes, content_type: str) -> Any:
        self.samples = self._decoder.decode(body, content_type)
        if not len(self.samples.array):
            return None
        array = mx.nd.array(self.samples.array, self._device)
        if self._is_module:
            return mx.io.NDArrayIter(array, batch_size=self._batch_size, last_batch_handle="pad")
        return array

    def predict_fn(self, data: Any, model: Any) -> Any:
        try:
            return model.predict(data) if self._is_module else model(data)
        except mx.MXNetError as error:
            # A block does not declare its input shape, so a wrong one only shows as a failure.
            if self.samples is None or self._is_module or "shape" not in str(error).lower():
                raise
            raise HttpError(
                400, f"The model does not take samples of the shape {self.samples.array.shape[1:]}."
            ) from None

    def output_fn(self, prediction: Any, accept: str) -> tuple[bytes, str]:
        media_type = choose_reply_format(accept, None).media_type
        if media_type in (JSON, None) and not isinstance(prediction, mx.nd.NDArray | np.ndarray):
            return json.dumps(prediction, default=_as_list).encode(), JSON
        scores = np.atleast_1d(_as_numpy(prediction))
        samples = self.samples
        lines = samples.lines if samples and len(samples.array) == len(scores) else None
        layout = Layout(media_type, self._config.batch_transform, lines)
        reply = encode_outputs({"prediction": scores}, layout)
        return reply.body, reply.headers["content-type"]


def _device_of(model: Any) -> Any:
    if isinstance(model, mx.gluon.Block):
        for parameter in model.collect_params().values():
            return parameter.list_ctx()[0]
    return mx.cpu()


def _as_numpy(value: Any) -> Any:
    return value.asnumpy() if isinstance(value, mx.nd.NDArray) else np.asarray(value)


def _as_list(value: Any) -> Any:
    if not isinstance(value, mx.nd.NDArray | np.ndarray | np.generic):
        raise TypeError(f"{type(value).__name__} cannot be written as JSON. Define output_fn.")
    return _as_numpy(value).tolist()

"""Serves a model that has no script, through the same path as `mxtrain.load`."""

import collections
import math
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mxtrain.inference.errors import BadInput
from mxtrain.inference.loading import load_model
from mxtrain.inference.model import Model
from mxtrain.job.logs import log
from mxtrain.serving.config import HandlerConfig
from mxtrain.serving.handlers.decoding import NPY_MAGIC, Decoder, Samples
from mxtrain.serving.handlers.encoding import encode_rankings, encode_scores
from mxtrain.serving.handlers.failures import describe_exception
from mxtrain.serving.handlers.media_types import (
    CUSTOM_ATTRIBUTES,
    IMAGE,
    NPY,
    OCTET_STREAM,
    ReplyFormat,
    choose_reply_format,
    parse_media_type,
)
from mxtrain.serving.handlers.table_rows import table_decoder
from mxtrain.serving.messages import HttpError, Reply, Request, WorkerSpec

MAX_REPLY_NUMBERS = 50_000_000
_SMALL_MODEL_BYTES = 4 << 20
_EXECUTORS_BYTES = 256 << 20


class _Decoded(NamedTuple):
    samples: Samples
    reply_format: ReplyFormat


class BuiltInHandler:
    can_batch = True

    def __init__(self, model: Model, config: HandlerConfig, decoding_threads: int = 1) -> None:
        self._model, self._config = model, config
        self._decode_body: Callable[[bytes, str], Samples] = Decoder(
            model.input_shape, config
        ).decode
        if schema := model.table:
            self._decode_body = table_decoder(schema, config)
        self._map = ThreadPoolExecutor(decoding_threads).map if decoding_threads > 1 else map
        self._outputs_per_row = self._run_blank_sample()
        self.summary = f"samples of the shape {model.input_shape or 'that requests give'}"

    @classmethod
    def load(cls, spec: WorkerSpec) -> "BuiltInHandler":
        if spec.gpu is not None:
            visible = os.environ.get("CUDA_VISIBLE_DEVICES")
            own = visible.split(",")[spec.gpu] if visible else str(spec.gpu)
            os.environ["CUDA_VISIBLE_DEVICES"] = own
        # As on AWS's image, these weights win over any others in the folder.
        usual = Path(spec.model, "model-0000.params")
        model = load_model(usual if usual.is_file() else Path(spec.model))
        if spec.gpu is None:
            model.batch_size = min(model.batch_size, _largest_useful_batch(model))
        return cls(model, spec.handler, spec.decoding_threads)

    def handle(self, requests: Sequence[Request]) -> list[Reply]:
        decoded = list(self._map(self._decode, requests))
        replies = {place: each for place, each in enumerate(decoded) if isinstance(each, Reply)}
        groups: dict[tuple[int, ...], dict[int, _Decoded]] = collections.defaultdict(dict)
        for place, each in enumerate(decoded):
            if isinstance(each, _Decoded):
                groups[each.samples.array.shape[1:]][place] = each
        for group in groups.values():
            replies.update(zip(group, self._predict(list(group.values())), strict=True))
        return [replies[place] for place in range(len(requests))]

    def _decode(self, request: Request) -> _Decoded | Reply:
        headers = request.headers
        try:
            reply_format = choose_reply_format(
                headers.get("accept", ""),
                self._config.default_accept,
                headers.get(CUSTOM_ATTRIBUTES, ""),
            )
            samples = self._read_samples(request.body, headers.get("content-type", ""))
        except HttpError as error:
            return error.reply
        except BadInput as error:
            return Reply.of_error(400, str(error))
        except MemoryError:
            return Reply.of_error(413, "There is not enough memory for this body. Send less.")
        if len(samples.array) * self._outputs_per_row > MAX_REPLY_NUMBERS:
            most = MAX_REPLY_NUMBERS // self._outputs_per_row
            return Reply.of_error(
                413, f"The reply would be too large. Send at most {most:,} rows at a time."
            )
        return _Decoded(samples, reply_format)

    def _read_samples(self, body: bytes, content_type: str) -> Samples:
        media_type, _ = parse_media_type(content_type)
        if media_type == OCTET_STREAM and body.startswith(NPY_MAGIC):
            return self._decode_body(body, NPY)
        if media_type not in (IMAGE, OCTET_STREAM):
            return self._decode_body(body, content_type)
        try:
            sample = self._model.prepare_image(body, max_pixels=self._config.max_pixels)
        except BadInput as error:
            hint = "" if media_type == IMAGE else " Unless it is an image, set the Content-Type."
            raise HttpError(400, f"{error}{hint}") from None
        return Samples(sample[np.newaxis], is_image=True)

    def _predict(self, group: list[_Decoded]) -> list[Reply]:
        """One forward pass for requests whose samples have the same shape."""
        arrays = [each.samples.array for each in group]
        batch = np.concatenate(arrays) if len(group) > 1 else arrays[0]
        try:
            scores = self._model.first_output(batch) if len(batch) else np.empty((0, 1))
        except Exception as error:
            if len(group) > 1:  # so that only the request at fault fails
                return [reply for each in group for reply in self._predict([each])]
            if isinstance(error, BadInput):
                return [Reply.of_error(400, str(error))]
            log.error("The prediction failed.", exc_info=error)
            self._run_blank_sample()  # if that fails too, this worker ends and is replaced
            return [Reply.of_error(500, f"The prediction failed: {describe_exception(error)}")]
        replies, start = [], 0
        for each, array in zip(group, arrays, strict=True):
            replies.append(self._encode(scores[start : start + len(array)], *each))
            start += len(array)
        return replies

    def _encode(self, scores: NDArray[Any], samples: Samples, reply_format: ReplyFormat) -> Reply:
        media_type, top_k = reply_format
        batch_transform = self._config.batch_transform
        if np.isnan(scores).any():
            sample = np.argwhere(np.isnan(scores))[0, 0] + 1
            return Reply.of_error(
                422, f"The model gives NaN for sample {sample}. Check the range of its values."
            )
        if top_k is None:
            return encode_scores(scores, samples, media_type, batch_transform=batch_transform)
        try:
            rankings = self._model.top_k(scores, top_k) if len(scores) else []
        except BadInput as error:
            return Reply.of_error(400, str(error))
        return encode_rankings(rankings, samples, media_type, batch_transform=batch_transform)

    def _run_blank_sample(self) -> int:
        """Proves that the model runs, and returns how many numbers it gives for a sample."""
        if self._model.input_shape is None:
            return 1
        blank = np.zeros((1, *self._model.input_shape), np.float32)
        return math.prod(self._model.first_output(blank).shape)


def _largest_useful_batch(model: Model) -> int:
    """On a CPU. Each power of two gets an executor, with its own copy of the weights."""
    arrays = model.weights.values()
    size = max(1, sum(array.nbytes for array in arrays))
    if size > _SMALL_MODEL_BYTES and any(array.ndim > 2 for array in arrays):
        return 1  # a large convolutional network is no faster in batches
    return 1 << min(max(_EXECUTORS_BYTES // size - 1, 0), 16)

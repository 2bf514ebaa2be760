"""Serves a model that has no script, through the same path as `mxtrain.load`."""

import collections
import itertools
import math
import os
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mxtrain.engines.protocol import Arrays, Shortcut
from mxtrain.inference.errors import BadInput, TooLarge
from mxtrain.inference.loading import load_model
from mxtrain.inference.model import Model
from mxtrain.inference.passes import Shapes
from mxtrain.inference.runner import Output
from mxtrain.inference.signature import row_count, shapes_of
from mxtrain.job.errors import some_of
from mxtrain.job.logs import log
from mxtrain.model.options import parse_input_shapes
from mxtrain.serving.config import HandlerConfig
from mxtrain.serving.handlers.decoding import (
    ARRAY_TYPES,
    NPY_MAGIC,
    BodyDecoder,
    DecodedSamples,
    unknown_type,
)
from mxtrain.serving.handlers.encoding import Layout, encode_outputs, encode_rankings
from mxtrain.serving.handlers.failures import describe_exception
from mxtrain.serving.handlers.forms import FORM, file_in_form
from mxtrain.serving.handlers.media_types import (
    CUSTOM_ATTRIBUTES,
    IMAGE,
    NPY,
    NPZ,
    OCTET_STREAM,
    choose_reply_format,
    parse_media_type,
)
from mxtrain.serving.handlers.named_bodies import NPZ_MAGIC, has_names, read_named
from mxtrain.serving.handlers.table_rows import table_decoder
from mxtrain.serving.messages import HttpError, Reply, Request, WorkerSpec

MAX_REPLY_NUMBERS = 50_000_000
_SLICE_NUMBERS = 4_000_000
_TYPES = (*ARRAY_TYPES, NPZ)
_SMALL_MODEL_BYTES = 4 << 20
_EXECUTORS_BYTES = 256 << 20
_EXPECTED_SAMPLES = 1_000_000


class _Body(NamedTuple):
    batches: list[Arrays]
    """The request's samples, in order. All samples in a batch have the same shape."""
    lines: Sequence[bool] | None = None
    is_image: bool = False
    later: Iterable[Arrays] = ()
    """The rest of a large table, whose batches are made one at a time."""
    later_rows: int = 0

    @property
    def rows(self) -> int:
        return sum(map(row_count, self.batches)) + self.later_rows


class _Decoded(NamedTuple):
    body: _Body
    layout: Layout
    top_k: int | None
    shapes: Shapes | None
    """The samples' shapes, if they can share a forward pass with other requests."""


class BuiltInHandler:
    can_batch = True

    def __init__(self, model: Model, config: HandlerConfig, decoding_threads: int = 1) -> None:
        self._model, self._config, self._signature = model, config, model.signature
        self._read_plain: Callable[[bytes, str], DecodedSamples] | None = None
        if schema := model.table:
            self._read_plain = table_decoder(schema, config)
        elif model.signature.is_plain:
            self._read_plain = BodyDecoder(model.input_shape, config).decode
        self._map = ThreadPoolExecutor(decoding_threads).map if decoding_threads > 1 else map
        self._types = ("image/jpeg", "image/png", IMAGE) * model.takes_images + _TYPES
        self._run_blank_sample()
        self.largest_body = self._largest_body()
        shapes = (
            f"{n} {each.shape}" if each.has_shape else n for n, each in model.card.inputs.items()
        )
        self.summary = f"inputs {some_of(list(shapes))}; outputs {some_of([*model.output_names])}"

    @classmethod
    def load(cls, spec: WorkerSpec) -> "BuiltInHandler":
        if spec.gpu is not None:
            visible = os.environ.get("CUDA_VISIBLE_DEVICES")
            own = visible.split(",")[spec.gpu] if visible else str(spec.gpu)
            os.environ["CUDA_VISIBLE_DEVICES"] = own
        # As on AWS's image, these weights take priority over any others in the folder.
        usual = Path(spec.model, "model-0000.params")
        options = dict(spec.handler.model_options)
        path = usual if usual.is_file() and "load_epoch" not in options else Path(spec.model)
        shapes = parse_input_shapes([options.pop("input_shape", "")])
        model = load_model(path, options, input_shape=shapes)
        if spec.gpu is None:
            model.expect(_EXPECTED_SAMPLES)
            model.batch_size = min(model.batch_size, _largest_useful_batch(model))
        return cls(model, spec.handler, spec.decoding_threads)

    def handle(self, requests: Sequence[Request]) -> list[Reply]:
        decoded = list(self._map(self._decode, requests))
        replies = {index: each for index, each in enumerate(decoded) if isinstance(each, Reply)}
        groups: dict[Shapes | int, dict[int, _Decoded]] = collections.defaultdict(dict)
        for index, each in enumerate(decoded):
            if isinstance(each, _Decoded):
                groups[each.shapes or index][index] = each
        for group in groups.values():
            replies.update(zip(group, self._predict(list(group.values())), strict=True))
        return [replies[index] for index in range(len(requests))]

    def _decode(self, request: Request) -> _Decoded | Reply:
        headers, config = request.headers, self._config
        try:
            media_type, top_k = choose_reply_format(
                headers.get("accept", ""), config.default_accept, headers.get(CUSTOM_ATTRIBUTES, "")
            )
            body = self._read(request.body, headers.get("content-type", ""))
            shapes = self._checked_shapes(body)
        except (HttpError, BadInput) as error:
            return Reply.of_error(error.status, str(error))
        except MemoryError:
            return Reply.of_error(413, "Not enough memory for this body. Send less at a time.")
        layout = Layout(media_type, config.batch_transform, body.lines, body.is_image)
        return _Decoded(body, layout, top_k, shapes)

    def _read(self, body: bytes, content_type: str) -> _Body:
        if parse_media_type(content_type)[0] == FORM:
            body, content_type = file_in_form(body)
        media_type, first = parse_media_type(content_type)[0], self._model.input_names[0]
        if media_type == OCTET_STREAM and body.startswith((NPY_MAGIC, NPZ_MAGIC)):
            media_type = content_type = NPY if body.startswith(NPY_MAGIC) else NPZ
        if media_type == OCTET_STREAM and not self._model.takes_images:
            raise BadInput(f"Set the Content-Type to one of {', '.join(_TYPES)}.")
        if media_type in (IMAGE, OCTET_STREAM):
            return _Body([{first: self._read_image(body, media_type)[np.newaxis]}], is_image=True)
        if media_type not in _TYPES:
            raise unknown_type(content_type, self._types)
        is_row = self._model.table and media_type != NPZ  # JSON keys are then column names
        if not self._read_plain or (not is_row and has_names(body, media_type)):
            return _Body(*read_named(body, content_type, self._signature, self._config))
        samples = self._read_plain(body, content_type)
        total, lines = len(samples.array), samples.lines
        # One-hot encoding can make a row far wider than it is in the body.
        size = max(1, _SLICE_NUMBERS // samples.features.width if samples.features else total)
        slices = ({first: samples.inputs(slice(n, n + size))} for n in range(0, total, size))
        batches = list(itertools.islice(slices, 1))
        return _Body(batches, lines, later=slices, later_rows=max(0, total - size))

    def _read_image(self, body: bytes, media_type: str) -> NDArray[Any]:
        try:
            return self._model.prepare_image(body, max_pixels=self._config.max_pixels)
        except TooLarge as error:
            raise TooLarge(f"{error} Send a smaller one, or raise MXTRAIN_MAX_PIXELS.") from None
        except BadInput as error:
            hint = f" For other data, set the Content-Type to one of {', '.join(_TYPES)}."
            raise BadInput(f"{error}{'' if media_type == IMAGE else hint}") from None

    def _checked_shapes(self, body: _Body) -> Shapes | None:
        """Returns `_Decoded.shapes`. Raises TooLarge if the reply would be too large."""
        numbers, size, passes = 0, 0, None
        for batch in body.batches:
            passes = self._signature.passes_for(batch)
            size = passes.output_size if passes else 0
            numbers += size * row_count(batch)
        if (numbers := numbers + size * body.later_rows) > MAX_REPLY_NUMBERS:
            most = MAX_REPLY_NUMBERS * body.rows // numbers
            remedy = f"at most {most:,} rows at a time" if most else "a smaller sample"
            hint = ": lower the job's MaxPayloadInMB" * self._config.batch_transform
            raise TooLarge(f"The reply would be too large. Send {remedy}{hint}.")
        is_one_batch = len(body.batches) == 1 and not body.later_rows
        can_share = is_one_batch and passes and passes.kind != "whole"
        return shapes_of(body.batches[0]) if can_share else None

    def _predict(self, group: list[_Decoded]) -> list[Reply]:
        """One forward pass for requests whose samples have the same shape."""
        model, batches = self._model, [batch for each in group for batch in each.body.batches]
        if len(group) > 1:
            batches = [
                {n: np.concatenate([each[n] for each in batches]) for n in model.input_names}
            ]
        try:
            outputs = model.run_all(itertools.chain(batches, group[0].body.later))
        except Exception as error:
            if len(group) > 1:  # so that only the request at fault fails
                return [reply for each in group for reply in self._predict([each])]
            if isinstance(error, BadInput):
                return [Reply.of_error(error.status, str(error))]
            log.error("The prediction failed.", exc_info=error)
            self._run_blank_sample()  # if that fails too, this worker ends and is replaced
            return [Reply.of_error(500, f"The prediction failed: {describe_exception(error)}")]
        replies, start = [], 0
        for each in group:
            rows = slice(start, start := start + each.body.rows)
            try:
                replies.append(self._encode({n: out[rows] for n, out in outputs.items()}, each))
            except (HttpError, BadInput) as error:
                replies.append(Reply.of_error(error.status, str(error)))
        return replies

    def _encode(self, outputs: dict[str, Output], request: _Decoded) -> Reply:
        for output in outputs.values():
            if isinstance(output, list) or np.isnan(output).any():
                for number in (n for n, row in enumerate(output, 1) if np.isnan(row).any()):
                    raise HttpError(
                        422,
                        f"The model returned NaN for sample {number}. Check its range of values.",
                    )
        if request.top_k is None:
            return encode_outputs(outputs, request.layout)
        first = outputs[self._model.output_names[0]]
        rankings = self._model.top_k(first, request.top_k) if len(first) else []
        return encode_rankings(rankings, request.layout)

    def _largest_body(self) -> int | None:
        """The largest text body whose reply fits the limit, even if every value is one digit."""
        model, inputs = self._model, self._model.card.inputs.values()
        if not all(each.has_shape for each in inputs):
            return None
        passes = self._signature.passes(tuple(each.shape for each in inputs))
        values = (
            len(model.table.columns) if model.table else sum(math.prod(i.shape) for i in inputs)
        )
        return 2 * values * MAX_REPLY_NUMBERS // max(1, passes.output_size) if passes else None

    def _run_blank_sample(self) -> None:
        """Checks that the model runs, if its input shapes are known."""
        inputs, signature = self._model.card.inputs, self._signature
        if all(each.has_shape for each in inputs.values()):
            blank = {n: np.zeros((1, *each.shape), np.float32) for n, each in inputs.items()}
            self._model.run(signature.typed(signature.shaped(blank)))


def _largest_useful_batch(model: Model) -> int:
    """The largest useful batch size on a CPU. Each power of two needs a copy of the weights."""
    if model.shortcut is Shortcut.ONNX_RUNTIME:  # it shares one copy among all sizes
        return model.batch_size
    arrays = model.weights.values()
    size = max(1, sum(array.nbytes for array in arrays))
    if size > _SMALL_MODEL_BYTES and any(array.ndim > 2 for array in arrays):
        return 1  # a large convolutional network is no faster in batches
    return 1 << min(max(_EXECUTORS_BYTES // size - 1, 0), 16)

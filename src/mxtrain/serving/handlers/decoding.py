"""Turns a body of JSON, JSON Lines, CSV or NPY into samples, or says what is wrong with it."""

import csv
import encodings
import functools
import io
import math
from collections.abc import Callable, Sequence
from encodings.aliases import aliases
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mxtrain.job.errors import excerpt
from mxtrain.job.json_text import NotJson, parse_json
from mxtrain.serving.config import HandlerConfig
from mxtrain.serving.handlers.media_types import CSV, JSON_LINES, NPY, parse_media_type
from mxtrain.serving.messages import JSON, HttpError

if TYPE_CHECKING:  # a script's requirements may have replaced this module's dependencies
    from mxtrain.data.tables.features import TableFeatures

NPY_MAGIC = b"\x93NUMPY"
ARRAY_TYPES = (JSON, JSON_LINES, CSV, NPY)
_MAX_NPY_HEADER_BYTES = 4096
_CHARSETS = {*aliases, *aliases.values(), "utf_8_sig", "koi8_u", "cp874"}

Shape = tuple[int, ...]


class DecodedSamples(NamedTuple):
    array: NDArray[Any]
    """The samples, along the first axis."""
    lines: Sequence[bool] | None = None
    """Which lines of the body had a sample, if the reply needs one line for each."""
    features: "TableFeatures | None" = None
    """Expands the rows of a table's `array` into the network's input."""

    def inputs(self, rows: slice = slice(None)) -> NDArray[Any]:
        return self.features(self.array[rows]) if self.features else self.array[rows]


class BodyDecoder:
    def __init__(self, shape: Shape | None, config: HandlerConfig) -> None:
        """`shape` is the shape of one sample, if known."""
        self._shape, self._config = shape, config
        self._size = math.prod(shape) if shape else None

    def decode(self, body: bytes, content_type: str) -> DecodedSamples:
        media_type, parameters = parse_media_type(content_type)
        if media_type not in ARRAY_TYPES:
            raise unknown_type(content_type, ARRAY_TYPES)
        if media_type == NPY:
            return DecodedSamples(self._of_array(np.atleast_1d(read_npy(body))))
        text = decode_text(body, parameters.get("charset", "utf-8"))
        if media_type == JSON:
            return self._read_json(text)
        if media_type == CSV:
            return self._read_csv_text(text)
        return self.read_lines(text, self._read_json_lines)

    def read_lines(self, text: str, read: Callable[[list[str]], NDArray[Any]]) -> DecodedSamples:
        """Parses lines with `read`, which gets blank ones too so that its line numbers match."""
        lines, filled = split_lines(text, self._config)
        is_empty = filled is not None and not any(filled)
        return DecodedSamples(
            np.empty((0, *(self._shape or ())), np.float32) if is_empty else read(lines), filled
        )

    def _read_json(self, text: str) -> DecodedSamples:
        try:
            content = parse_json(text)
        except NotJson as error:
            if are_joined_records(text, error, self._config):
                return self.read_lines(text, self._read_json_lines)
            raise _bad(f"The body is not JSON: {error}.") from None
        return DecodedSamples(self._of_json(content))

    def _of_json(self, content: Any) -> NDArray[Any]:
        return self._of_array(_to_array(content, "The body"))

    def _read_csv_text(self, text: str) -> DecodedSamples:
        return self.read_lines(text, self._read_csv)

    def _read_json_lines(self, lines: list[str]) -> NDArray[Any]:
        samples: list[NDArray[Any]] = []
        for number, line in enumerate(lines, 1):
            if _is_blank(line):
                continue
            where = f"Line {number}"
            sample = _to_array(load_json(line, where), where)
            if sample.ndim > 1 and len(sample) == 1 and sample.shape != self._shape:
                sample = sample[0]
            if self._shape and sample.shape in ((self._size,), self._shape):
                sample = sample.reshape(self._shape)
            wanted = self._shape or (samples[0] if samples else sample).shape
            if sample.shape != wanted:
                raise _bad(
                    f"{where} has the shape {sample.shape}, but the expected shape is {wanted}."
                )
            samples.append(sample)
        return self._checked(np.stack(samples))

    def _read_csv(self, lines: list[str]) -> NDArray[Any]:
        rows = [line for line in lines if not _is_blank(line)]
        try:
            table = np.loadtxt(rows, np.float32, None, ",", ndmin=2, quotechar='"')
        except ValueError:
            raise _explain_csv(lines) from None
        if len(table) != len(rows) or not np.isfinite(table).all():
            raise _explain_csv(lines)
        if self._shape is None:
            return table
        # The SDK's CSV serializer writes an image with one line for each of its rows.
        is_image_rows = table.shape[1] == self._shape[-1] and table.size % (self._size or 1) == 0
        if table.shape[1] == self._size or (is_image_rows and not self._config.batch_transform):
            return table.reshape(-1, *self._shape)
        raise _bad(
            f"Each line has {table.shape[1]} values, but the model takes {self._size}. Send only "
            "the features, with no label or id."
        )

    def _of_array(self, array: NDArray[Any]) -> NDArray[Any]:
        shape, size = self._shape, self._size
        if shape is None or array.shape[1:] == shape:
            return self._checked(array)
        without_ones = tuple(length for length in shape if length != 1)
        allowed = ((size,), shape, without_ones)
        if array.shape[1:] in allowed or array.shape in allowed:
            return self._checked(array.reshape(-1, *shape))
        raise _bad(
            f"The body has the shape {array.shape}, but the model takes N samples as "
            f"(N, {', '.join(map(str, shape))})" + (f" or (N, {size})." if len(shape) > 1 else ".")
        )

    def _checked(self, batch: NDArray[Any]) -> NDArray[Any]:
        self._check_rows(len(batch))
        if batch.dtype != np.float32:
            with np.errstate(over="ignore"):
                batch = batch.astype(np.float32)
        if not np.isfinite(batch).all():
            sample = np.argwhere(~np.isfinite(batch))[0, 0] + 1
            raise _bad(f"Sample {sample} has a null, a NaN or a number too large for float32.")
        return batch

    def _check_rows(self, count: int) -> None:
        check_rows(count, self._config)


def unknown_type(content_type: str, known: Sequence[str]) -> HttpError:
    return HttpError(
        415,
        f"The Content-Type {excerpt(content_type)} is not supported. Send one of "
        f"{', '.join(known)}.",
    )


def are_joined_records(text: str, error: NotJson, config: HandlerConfig) -> bool:
    """Whether a JSON body does not parse because batch transform has joined its lines."""
    return config.batch_transform and (_is_blank(text) or error.has_several_values)


def check_rows(count: int, config: HandlerConfig) -> None:
    if count > config.max_rows:
        raise HttpError(
            413,
            f"The body has {count:,} rows; the limit is {config.max_rows:,}. Send fewer at a "
            "time, or raise MXTRAIN_MAX_ROWS.",
        )


def split_lines(text: str, config: HandlerConfig) -> tuple[list[str], list[bool] | None]:
    """Returns all lines, and the value for `DecodedSamples.lines`."""
    check_rows(text.count("\n") + (not text.endswith("\n")), config)
    lines = text.removesuffix("\n").split("\n") if text else []
    filled = [not _is_blank(line) for line in lines]
    if not (any(filled) or (lines and config.batch_transform)):
        raise _bad("The body is empty.")
    return lines, filled if config.batch_transform else None


def decode_text(body: bytes, charset: str) -> str:
    try:
        # Python's other codecs are not character sets, and punycode takes quadratic time.
        if charset != "utf-8" and encodings.normalize_encoding(charset) not in _CHARSETS:
            raise LookupError
        return body.decode(charset).removeprefix("\ufeff")
    except LookupError:
        raise HttpError(415, f"The charset {excerpt(charset)} is unknown. Send UTF-8.") from None
    except ValueError:
        raise _bad(
            f"The body is not {excerpt(charset)} text. Check the Content-Type, and its charset."
        ) from None


def _bad(message: str) -> HttpError:
    return HttpError(400, message)


def _is_blank(line: str) -> bool:
    return not line or line.isspace()


def load_json(text: str, where: str) -> Any:
    try:
        return parse_json(text)
    except NotJson as error:
        raise _bad(f"{where} is not JSON: {error}.") from None


def _to_array(content: object, where: str) -> NDArray[Any]:
    if isinstance(content, dict):
        content = content.get("features")
    if not isinstance(content, list):
        raise _bad(f"{where} must be a list of numbers, or of such lists, with nothing around it.")
    try:
        with np.errstate(over="ignore"):
            array = np.array(content, np.float32)
    except (ValueError, TypeError, OverflowError) as error:
        reason = "its lists differ in length" if "sequence" in str(error) else str(error)[:100]
        raise _bad(f"{where} is not an array of numbers: {reason}.") from None
    if not array.size:
        raise _bad(f"{where} contains no numbers.")
    return array


def _explain_csv(lines: list[str]) -> HttpError:
    """Describes the first problem in a CSV body that numpy could not read."""
    width = None
    for number, line in enumerate(lines, 1):
        if _is_blank(line):
            continue
        cells = split_csv_line(line, number)
        for column, cell in enumerate(cells, 1):
            if not _is_float32(cell):
                return _bad(
                    f"Line {number}, column {column}: {excerpt(cell)} is not a finite number. Send "
                    "only comma-separated numbers with decimal points, and no header or title."
                )
        width = width or len(cells)
        if len(cells) != width:
            return _bad(f"Line {number} has {len(cells)} values, but the first has {width}.")
    return _bad("The body is not a table of comma-separated numbers.")


def split_csv_line(line: str, number: int, delimiter: str = ",") -> list[str]:
    try:
        return next(csv.reader([line], delimiter=delimiter, skipinitialspace=True, strict=True))
    except csv.Error:
        raise _bad(
            f"Line {number} is not one row of CSV. Close each quote, and end each line with LF or "
            "CRLF."
        ) from None


def _is_float32(cell: str) -> bool:
    try:
        return abs(float(cell)) <= float(np.finfo(np.float32).max)
    except ValueError:
        return False


def read_npy(body: bytes) -> NDArray[Any]:
    """Parses an NPY body. numpy's loader would allocate whatever size the header claims."""
    if not body.startswith(NPY_MAGIC):
        raise _bad("The body is not an NPY file. Write it with numpy.save.")
    length_end = 10 if body[6:7] == b"\x01" else 12
    start = length_end + int.from_bytes(body[8:length_end], "little")
    shape, is_fortran, dtype = _read_npy_header(body[: min(start, _MAX_NPY_HEADER_BYTES)])
    if dtype.kind not in "biuf":
        raise _bad(
            f"The NPY array has dtype {excerpt(str(dtype))}, not numbers. Pickles are not accepted."
        )
    if min(shape, default=1) < 1:
        raise _bad(f"The NPY array has the shape {shape}, so it contains no samples.")
    wanted = math.prod(shape) * dtype.itemsize
    if len(body) - start != wanted:
        raise _bad(f"The NPY array needs {wanted:,} bytes, but has {len(body) - start:,}.")
    return np.frombuffer(body, dtype, offset=start).reshape(shape, order="F" if is_fortran else "C")


@functools.lru_cache(maxsize=64)  # parsing one takes longer than a small model's forward pass
def _read_npy_header(header: bytes) -> tuple[Shape, bool, np.dtype[Any]]:
    npy: Any = np.lib.format
    stream = io.BytesIO(header)
    try:
        is_first_version = npy.read_magic(stream) == (1, 0)
        read = npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0
        shape, is_fortran, dtype = read(stream)
        np.empty((1,) * len(shape))  # rejects too many dimensions
    except Exception:  # numpy's parser raises many exception types on damaged headers
        raise _bad("The NPY header is damaged. Write the body with numpy.save.") from None
    return tuple(map(int, shape)), is_fortran, dtype

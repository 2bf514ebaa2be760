"""Turns a body into batches for a model with several inputs, ids, or inputs whose shape varies."""

import contextlib
import io
import re
import zipfile
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mxtrain.engines.protocol import Arrays
from mxtrain.inference import named
from mxtrain.inference.errors import BadInput, TooLarge
from mxtrain.inference.signature import Signature
from mxtrain.job.errors import excerpt
from mxtrain.job.json_text import NotJson
from mxtrain.serving.config import MEGABYTE, HandlerConfig
from mxtrain.serving.handlers.decoding import (
    are_joined_records,
    check_rows,
    decode_text,
    read_npy,
    split_csv_line,
    split_lines,
)
from mxtrain.serving.handlers.media_types import CSV, JSON_LINES, NPY, NPZ, parse_media_type
from mxtrain.serving.messages import JSON

MAX_NPZ_BYTES = 256 * MEGABYTE
MAX_NPZ_ARRAYS = 256
NPZ_MAGIC = b"PK\x03\x04"
_OBJECT = re.compile(rb"(\xef\xbb\xbf)?\s*(\[\s*)?\{")


def has_names(body: bytes, media_type: str) -> bool:
    return media_type == NPZ or (media_type in (JSON, JSON_LINES) and bool(_OBJECT.match(body)))


def read_named(
    body: bytes, content_type: str, signature: Signature, config: HandlerConfig
) -> tuple[list[Arrays], Sequence[bool] | None]:
    """Returns the batches, and the value for `DecodedSamples.lines`."""
    media_type, parameters = parse_media_type(content_type)
    if media_type in (NPY, NPZ):
        return _whole(
            read_npy(body) if media_type == NPY else _read_npz(body), signature, config
        ), None
    text = decode_text(body, parameters.get("charset", "utf-8"))
    if media_type == JSON:
        content = named.parsed(text)
        if not (isinstance(content, NotJson) and are_joined_records(text, content, config)):
            return _whole(content, signature, config), None
    lines, filled = split_lines(text, config)
    numbers = [number for number, line in enumerate(lines, 1) if line.strip()]
    refuse, rows = (
        named.refusing(lambda index: f"Line {numbers[index]}"),
        [lines[n - 1] for n in numbers],
    )
    if media_type != CSV:
        parts = named.parts_of_samples(map(named.parsed, rows), signature, refuse)
    elif (table := _table(rows)) is None:
        samples = (_csv_sample(row, n, signature) for row, n in zip(rows, numbers, strict=True))
        parts = named.parts_of_samples(samples, signature, refuse)
    else:
        columns = named.by_name(table if len(signature.inputs) == 1 else tuple(table.T), signature)
        parts = named.parts_of_stack(np.arange(len(table)), columns, signature, refuse)
    return [part.batch for part in parts], filled


def _whole(content: Any, signature: Signature, config: HandlerConfig) -> list[Arrays]:
    for values in content.values() if isinstance(content, dict) else [content]:
        if isinstance(values, list) or (isinstance(values, np.ndarray) and values.ndim):
            check_rows(len(values), config)
    parts = named.parts_of(content, signature, named.refusing(lambda index: f"Sample {index + 1}"))
    return [part.batch for part in parts]


def _table(rows: list[str]) -> NDArray[Any] | None:
    """Parses CSV lines in one step, if they are equally long and exact in float64."""
    with contextlib.suppress(ValueError):
        table = np.loadtxt(rows, np.float64, None, ",", ndmin=2, quotechar='"') if rows else None
        if table is not None and len(table) == len(rows) and np.abs(table).max() < 2**53:
            return table
    return None


def _csv_sample(line: str, number: int, signature: Signature) -> Any:
    """Parses a line: all values of the model's only input, or one number for each input."""
    try:
        values = named.numbers(split_csv_line(line, number))
    except BadInput:
        return BadInput(f"{excerpt(line)} is not comma-separated numbers. Send no header.")
    return values if len(signature.inputs) == 1 else tuple(values)


def _read_npz(body: bytes) -> Arrays:
    try:
        with zipfile.ZipFile(io.BytesIO(body)) as archive:
            members = archive.infolist()
            if len(members) > MAX_NPZ_ARRAYS or sum(m.file_size for m in members) > MAX_NPZ_BYTES:
                raise TooLarge(
                    f"The NPZ body is over the limit of {MAX_NPZ_ARRAYS} arrays and "
                    f"{MAX_NPZ_BYTES // MEGABYTE} MiB unpacked. Send less at a time."
                )
            # Other compression methods cannot be stopped at a member's declared size.
            if any(
                m.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) for m in members
            ):
                raise zipfile.BadZipFile
            contents = {m.filename: archive.open(m).read(m.file_size) for m in members}
    except (TooLarge, MemoryError):
        raise
    except Exception:  # zipfile raises many exception types on damaged files
        raise BadInput("The body is not a whole NPZ file. Write it with numpy.savez.") from None
    return {name.removesuffix(".npy"): read_npy(content) for name, content in contents.items()}

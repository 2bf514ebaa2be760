"""Writes a model's outputs in the formats of AWS's default handlers and built-in algorithm."""

import io
import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from mxtrain.inference.npz import write_npz
from mxtrain.report.spreadsheet import csv_bytes
from mxtrain.serving.handlers.media_types import CSV, JSON_LINES, NPY, NPZ
from mxtrain.serving.messages import JSON, HttpError, Reply

Ranking = Sequence[tuple[str | int, float]]
"""One sample's best classes with their probabilities, the best first."""


class Layout(NamedTuple):
    """The parts of a request that determine its reply's format."""

    media_type: str | None
    """None if the client accepts any type."""
    batch_transform: bool
    lines: Sequence[bool] | None = None
    """Which lines of the body had a sample, if the reply needs one line for each."""
    is_image: bool = False


def encode_outputs(outputs: Mapping[str, Any], layout: Layout) -> Reply:
    """Each output is an array or, if its rows differ in shape, a list of arrays."""
    media_type, (first, *others) = layout.media_type, outputs.values()
    if others and media_type in (CSV, NPY):
        raise HttpError(
            406, f"{media_type} cannot hold several outputs. Accept {JSON}, {JSON_LINES} or {NPZ}."
        )
    if media_type in (NPY, NPZ):
        if any(isinstance(each, list) for each in outputs.values()):
            raise HttpError(406, f"The samples' outputs differ in shape. Accept {JSON}.")
        stream = io.BytesIO()
        if media_type == NPY:
            np.save(stream, first.astype(np.float64))
        else:
            write_npz(stream, outputs)
        return Reply(200, {"content-type": media_type}, stream.getvalue())
    if media_type == CSV:
        return _lines(CSV, (",".join(map(repr, row.ravel().tolist())) for row in first), layout)
    named = {name: _as_lists(each) for name, each in outputs.items()}
    is_transformed_image = media_type is None and layout.is_image and layout.batch_transform
    if media_type == JSON_LINES or is_transformed_image:
        keys, rows = named if others else ["prediction"], zip(*named.values(), strict=True)
        lines = (json.dumps(dict(zip(keys, row, strict=True))) for row in rows)
        return _lines(media_type or JSON, lines, layout)
    return _json(named, layout)


def encode_rankings(rankings: Sequence[Ranking], layout: Layout) -> Reply:
    if layout.media_type == CSV:
        return _lines(CSV, map(_csv_line, rankings), layout)
    entries = [
        {"classes": [name for name, _ in pairs], "probabilities": [share for _, share in pairs]}
        for pairs in rankings
    ]
    if layout.media_type == JSON_LINES:
        return _lines(JSON_LINES, map(json.dumps, entries), layout)
    return _json({"": entries}, layout)


def _as_lists(output: Any) -> list[Any]:
    return [row.tolist() for row in output] if isinstance(output, list) else output.tolist()


def _json(named: Mapping[str, list[Any]], layout: Layout) -> Reply:
    if layout.lines is not None:
        # Each line gets what it would get alone, so the job's BatchStrategy changes nothing.
        lines = (_text(named, slice(n, n + 1)) for n in range(sum(layout.lines)))
        return _lines(JSON, lines, layout)
    body = _text(named, 0 if layout.is_image else slice(None)).encode()
    return Reply(200, {"content-type": JSON}, body + b"\n" * layout.batch_transform)


def _text(named: Mapping[str, list[Any]], rows: slice | int) -> str:
    chosen = {name: entries[rows] for name, entries in named.items()}
    return json.dumps(chosen if len(chosen) > 1 else chosen.popitem()[1])


def _lines(media_type: str, lines: Iterable[str], layout: Layout) -> Reply:
    """Every line ends in a newline, so that joined replies are still one line for each record."""
    remaining = iter(lines)
    if layout.lines is not None:
        lines = (next(remaining) if is_filled else "" for is_filled in layout.lines)
    text = "".join([line + "\n" for line in lines])
    return Reply(200, {"content-type": media_type}, text.encode())


def _csv_line(ranking: Ranking) -> str:
    row = csv_bytes([[cell for pair in ranking for cell in pair]]).decode()
    return " ".join(row.splitlines())  # a class name may contain a line break

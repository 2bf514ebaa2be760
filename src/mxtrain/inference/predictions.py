"""Writes predictions as CSV, JSON Lines or NPZ, without ever overwriting an input."""

import itertools
import json
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import IO, Any

import numpy as np

from mxtrain.data.channels.listing import is_predictions_file, kind_of, list_files
from mxtrain.inference.npz import write_npz
from mxtrain.inference.runner import Output, joined
from mxtrain.inference.scoring import ScoredBatch, Scoring
from mxtrain.job.errors import UserError
from mxtrain.report.spreadsheet import csv_bytes
from mxtrain.tasks.task import Decoder

_DECIMALS = 6


def check_apart(output: Path, inputs: Sequence[Path]) -> None:
    """Refuses to overwrite an input or a model file. Earlier predictions may be replaced."""
    if not output.is_file():
        return
    among = any(output.samefile(path) for path in inputs if path.exists())
    if not among and not is_predictions_file(str(output)):
        files = (file for path in inputs if path.is_dir() for file in list_files(path).values())
        # A list may name any image, and a model has files beside the one that was given.
        among = kind_of(output.name) == "image" or output.name.endswith((".params", "-symbol.json"))
        among = among or any(Path(file).exists() and output.samefile(file) for file in files)
    if among:
        raise UserError(f"--output {output} would overwrite an input. Choose another name.")


class PredictionWriter:
    """Writes one row per sample. Without a decoder, a row contains the model's raw outputs."""

    def __init__(
        self,
        file: IO[bytes],
        form: str,
        decoder: Decoder | None,
        shortened: Callable[[str], str],
        *,
        labelled: bool,
        probabilities: bool,
        id_column: str | None,
        largest: bool,
    ) -> None:
        """With `largest`, a row of raw outputs also gets its argmax as the prediction."""
        self._file, self._form, self._decoder, self._shortened = file, form, decoder, shortened
        self._labelled, self._probabilities, self._id_column = labelled, probabilities, id_column
        self._largest = largest
        self._header: list[str] | None = None

    def write(self, scorings: Sequence[Scoring]) -> None:
        batches = ((each, batch) for each in scorings for batch in each.batches())
        if self._form == "npz":
            self._write_npz([self._sources(each, batch) | batch.outputs for each, batch in batches])
            return
        for columns in itertools.starmap(self._columns, batches):
            if self._form == "csv":
                self._write_csv(columns)
            else:
                rows = zip(*columns.values(), strict=True)
                lines = (json.dumps(dict(zip(columns, row, strict=True))) + "\n" for row in rows)
                self._file.write("".join(lines).encode())

    def _sources(self, scoring: Scoring, batch: ScoredBatch) -> dict[str, Any]:
        samples, positions = scoring.inputs.samples, batch.positions.tolist()
        columns = {"sample": [self._shortened(samples.where(position)) for position in positions]}
        if self._id_column:
            columns["id"] = [samples.ids[position] for position in positions]
        return columns

    def _columns(self, scoring: Scoring, batch: ScoredBatch) -> dict[str, list[Any]]:
        sources, decoder = self._sources(scoring, batch), self._decoder
        columns: dict[str, list[Any]] = {"sample": sources.pop("sample")}
        first: Any = next(iter(batch.outputs.values()))
        if not decoder:
            if self._largest:
                columns["prediction"] = [int(row.argmax()) for row in first]
            named = {name: _as_lists(output) for name, output in batch.outputs.items()}
            rows = [dict(zip(named, row, strict=True)) for row in zip(*named.values(), strict=True)]
            columns["output"] = rows if len(named) > 1 else named.popitem()[1]
        else:
            columns[decoder.field], confidences = decoder.decode(first)
            if confidences is not None:
                columns["confidence"] = confidences.astype(float).round(_DECIMALS).tolist()
        if self._labelled:
            # A row without labels has the same columns as the others.
            cell = columns[decoder.field][0] if decoder else None
            blank = dict.fromkeys(cell) if isinstance(cell, dict) else None
            columns["label"] = [blank if each is None else each for each in batch.labels]
        columns |= sources
        if decoder and self._probabilities:
            names, shares = list(map(str, decoder.names)), first.astype(float).round(_DECIMALS)
            columns["probabilities"] = [
                dict(zip(names, row, strict=True)) for row in shares.tolist()
            ]
        return columns

    def _write_csv(self, columns: dict[str, list[Any]]) -> None:
        flat: dict[str, Any] = {}
        for title, cells in columns.items():
            if title == "probabilities":
                flat |= {f"p({name})": [cell[name] for cell in cells] for name in cells[0]}
            elif title == "output":
                named = cells if isinstance(cells[0], dict) else [{None: each} for each in cells]
                for name in named[0]:
                    rows = zip(*(np.ravel(each[name]).tolist() for each in named), strict=True)
                    suffix = "" if name is None else f"({name})"
                    flat |= {f"output_{n}{suffix}": each for n, each in enumerate(rows)}
            elif isinstance(cells[0], dict):
                flat |= {f"{title}({name})": [cell[name] for cell in cells] for name in cells[0]}
            else:
                flat[title] = ["|".join(c) if isinstance(c, list) else c for c in cells]
        if self._header not in (None, list(flat)):
            raise _uneven("CSV")
        header, self._header = [] if self._header else [list(flat)], list(flat)
        self._file.write(csv_bytes([*header, *zip(*flat.values(), strict=True)]))

    def _write_npz(self, parts: list[dict[str, Any]]) -> None:
        arrays = {name: joined([np.asarray(part[name]) for part in parts]) for name in parts[0]}
        if any(isinstance(each, list) for each in arrays.values()):
            raise _uneven("NPZ")
        write_npz(self._file, {name: np.asarray(each) for name, each in arrays.items()})


def _as_lists(output: Output) -> list[Any]:
    if isinstance(output, list):
        return [_as_lists(row) for row in output]
    # Going through a string drops the spurious digits of a float32 widened to float64.
    return (output.astype(str).astype(float) if output.dtype.kind == "f" else output).tolist()


def _uneven(form: str) -> UserError:
    return UserError(
        f"The samples' outputs differ in shape, which {form} cannot store. Use --format jsonl, or "
        "make all inputs the same shape, for example with image_shape."
    )

"""Writes predictions as CSV or JSON Lines, and never over an input."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import IO, Any

from mxtrain.data.channels.listing import is_predictions_file, kind_of, list_files
from mxtrain.inference.scoring import ScoredBatch, Scoring
from mxtrain.job.errors import UserError
from mxtrain.report.spreadsheet import csv_bytes
from mxtrain.tasks.task import Decoder

_DECIMALS = 6


def check_apart(output: Path, inputs: Sequence[Path]) -> None:
    """Only earlier predictions may be replaced among the inputs and the model's files."""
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
    """Without a decoder, a row holds the model's outputs as they are."""

    def __init__(
        self,
        file: IO[bytes],
        form: str,
        decoder: Decoder | None,
        *,
        labelled: bool,
        probabilities: bool,
        id_column: str | None,
    ) -> None:
        self._file, self._is_csv, self._decoder = file, form == "csv", decoder
        self._labelled, self._probabilities, self._id_column = labelled, probabilities, id_column
        self._needs_header = self._is_csv

    def write(self, scoring: Scoring) -> None:
        for batch in scoring.batches():
            columns = self._columns(scoring, batch)
            if self._is_csv:
                self._write_csv(columns)
            else:
                rows = zip(*columns.values(), strict=True)
                lines = (json.dumps(dict(zip(columns, row, strict=True))) + "\n" for row in rows)
                self._file.write("".join(lines).encode())

    def _columns(self, scoring: Scoring, batch: ScoredBatch) -> dict[str, list[Any]]:
        samples, reader, decoder = scoring.inputs.samples, scoring.inputs.opened_by, self._decoder
        positions = batch.positions.tolist()
        columns: dict[str, list[Any]] = {
            "sample": [reader.shortened(samples.where(position)) for position in positions]
        }
        if not decoder:
            # As text, a float32 has only the digits that it holds.
            columns["output"] = batch.outputs.astype(str).astype(float).tolist()
        else:
            columns[decoder.field], confidences = decoder.decode(batch.outputs)
            if confidences is not None:
                columns["confidence"] = confidences.astype(float).round(_DECIMALS).tolist()
        if self._labelled:
            # A row without labels has the same columns as the others.
            first = columns[decoder.field][0] if decoder else None
            blank = dict.fromkeys(first) if isinstance(first, dict) else None
            columns["label"] = [blank if each is None else each for each in batch.labels]
        if self._id_column:
            columns["id"] = [samples.ids[position] for position in positions]
        if decoder and self._probabilities:
            names, shares = (
                list(map(str, decoder.names)),
                batch.outputs.astype(float).round(_DECIMALS),
            )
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
                flat |= {f"output_{n}": each for n, each in enumerate(zip(*cells, strict=True))}
            elif isinstance(cells[0], dict):
                flat |= {f"{title}({name})": [cell[name] for cell in cells] for name in cells[0]}
            else:
                flat[title] = ["|".join(c) if isinstance(c, list) else c for c in cells]
        header, self._needs_header = [list(flat)] * self._needs_header, False
        self._file.write(csv_bytes([*header, *zip(*flat.values(), strict=True)]))

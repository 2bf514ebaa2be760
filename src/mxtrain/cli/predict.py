"""`mxtrain predict`: scores samples with a trained model."""

import argparse
import contextlib
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from mxtrain.cli.model_options import model_of
from mxtrain.inference.passes import row_width
from mxtrain.inference.predictions import PredictionWriter, check_apart
from mxtrain.inference.scoring import Scoring, decoder_for
from mxtrain.job.errors import UserError
from mxtrain.job.files import cannot_write, replacing
from mxtrain.job.metrics import as_text
from mxtrain.job.progress import hide_progress, is_terminal

_FORMATS = {".jsonl": "jsonl", ".ndjson": "jsonl", ".json": "jsonl", ".npz": "npz"}


def run(options: argparse.Namespace) -> int:
    output, id_column = options.output, options.id_column
    if output:
        check_apart(output, [options.model, *options.inputs])
    elif is_terminal(sys.stdout):  # a bar would overwrite the predictions
        hide_progress()
    model = model_of(options)
    form = options.format or _FORMATS.get(output.suffix.lower() if output else "", "csv")
    is_raw = options.raw or form == "npz"
    with model.input_reader() as reader:
        sets = reader.read_paths(options.inputs, id_column=id_column)
        for each in (each for each in sets if id_column and not each.samples.ids):
            raise UserError(f"--id-column needs a table or JSON Lines, not {each.title}.")
        if not sets:
            raise UserError("The inputs have no usable samples. Check their files.")
        decoder = None if is_raw else decoder_for(model, sets, asked=options.probabilities)
        if options.probabilities and not (is_raw or (decoder and decoder.gives_probabilities)):
            raise UserError(
                "This model predicts quantities, not probabilities. Remove --probabilities."
            )
        scorings = [Scoring(model, decoder, each, reader.skipped) for each in sets]
        is_row = row_width(model.signature.passes(sets[0].shapes)) > 1
        with _opened(output) as file:
            PredictionWriter(
                file,
                form,
                decoder,
                reader.shortened,
                labelled=any(each.has_labels for each in scorings),
                probabilities=options.probabilities,
                id_column=id_column,
                largest=model.scores == "dense" and is_row and not is_raw,
            ).write(scorings)
    for scoring in scorings:
        if metrics := scoring.metrics():
            count = metrics.pop("samples")
            scores = ", ".join(f"{name} {as_text(value, 4)}" for name, value in metrics.items())
            print(f"{scoring.inputs.title}: {scores} on {count} samples", file=sys.stderr)
    if output:
        count = sum(len(each.samples) for each in sets)
        print(f"Wrote {count} predictions to {output}", file=sys.stderr)
    return 0


@contextlib.contextmanager
def _opened(output: Path | None) -> Iterator[IO[bytes]]:
    if output and (output.is_file() or output.is_dir() or not output.exists()):
        with replacing(output) as partial, partial.open("wb") as file:
            yield file
        return
    try:  # standard output, or a device such as /dev/null
        with open(output or sys.stdout.fileno(), "wb", closefd=bool(output)) as device:
            yield device
    except BrokenPipeError:
        raise
    except OSError as error:
        raise cannot_write(output or Path("standard output"), error) from None

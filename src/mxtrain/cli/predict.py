"""`mxtrain predict`: scores samples with a trained model."""

import argparse
import contextlib
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from mxtrain.cli.model_options import model_of
from mxtrain.inference.predictions import PredictionWriter, check_apart
from mxtrain.inference.scoring import Scoring, decoder_for
from mxtrain.job.errors import UserError
from mxtrain.job.files import cannot_write, replacing
from mxtrain.job.metrics import as_text


def run(options: argparse.Namespace) -> int:
    output, id_column = options.output, options.id_column
    if output:
        check_apart(output, [options.model, *options.inputs])
    model = model_of(options)
    is_json = output and output.suffix.lower() in (".jsonl", ".ndjson", ".json")
    with model.input_reader() as reader:
        sets = reader.read_paths(options.inputs, id_column=id_column)
        for each in (each for each in sets if id_column and not each.samples.ids):
            raise UserError(f"--id-column needs tables or JSON Lines, which {each.title} is not.")
        decoder = None if options.raw else decoder_for(model, sets)
        if options.probabilities and decoder and not decoder.gives_probabilities:
            raise UserError(
                "This model gives quantities, not probabilities. Remove --probabilities."
            )
        scorings = [Scoring(model, decoder, each) for each in sets]
        with _opened(output) as file:
            writer = PredictionWriter(
                file,
                options.format or ("jsonl" if is_json else "csv"),
                decoder,
                labelled=any(each.has_labels for each in scorings),
                probabilities=options.probabilities,
                id_column=id_column,
            )
            for scoring in scorings:
                writer.write(scoring)
    for scoring in scorings:
        if metrics := scoring.metrics():
            count = metrics.pop("samples")
            figures = ", ".join(f"{name} {as_text(value, 4)}" for name, value in metrics.items())
            print(f"{scoring.inputs.title}: {figures} on {count} samples", file=sys.stderr)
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

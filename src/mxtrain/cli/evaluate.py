"""`mxtrain evaluate`: every metric of a trained model on labelled data, as JSON."""

import argparse
import json

from mxtrain.cli.model_options import model_of
from mxtrain.inference.scoring import evaluate
from mxtrain.job.errors import UserError


def run(options: argparse.Namespace) -> int:
    model, results = model_of(options), []
    for path in options.inputs:
        with model.input_reader() as reader:
            if not (sets := reader.read_paths([path], held_out="validation")):
                raise UserError(f"{path} has no usable samples. Check its files.")
            # If the input has a training set and a held-out set, only the second is scored.
            chosen = sets if len(model.input_names) > 1 else sets[-1:]
            results += [evaluate(model, each, reader.skipped) for each in chosen]
    print(json.dumps(results if len(results) > 1 else results[0], indent=2, allow_nan=False))
    return 0

"""`mxtrain serve`: answers HTTP requests with a model."""

import argparse
import os

from mxtrain.cli.arguments import script_of
from mxtrain.job.logs import log, start_logging
from mxtrain.job.paths import Paths
from mxtrain.serving.config import MODEL_OPTIONS, read_server_config, variable_of
from mxtrain.serving.server import serve


def run(options: argparse.Namespace) -> int:
    start_logging("serve")
    flags = {name: getattr(options, name) for name in MODEL_OPTIONS}
    given = {variable_of(name): " ".join(words) for name, words in flags.items() if words}
    if options.entry_point or options.source_dir:
        code, program = script_of(options)
        given |= {"SAGEMAKER_PROGRAM": program, "SAGEMAKER_SUBMIT_DIRECTORY": str(code)}
    model = options.model
    if model and (model / ".mxtrain").is_dir():  # the output folder of a local job
        model = Paths(model).model
    config = read_server_config(os.environ | given, model, options.host, options.port)
    log.setLevel(config.log_level)
    serve(config)
    return 0

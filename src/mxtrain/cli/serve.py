"""`mxtrain serve`: answers HTTP requests with a model."""

import argparse
import os
from pathlib import Path

from mxtrain.cli.arguments import script_of
from mxtrain.job.logs import log, start_logging
from mxtrain.local.scripts import model_and_script
from mxtrain.serving.config import MODEL_OPTIONS, read_server_config, variable_of
from mxtrain.serving.script_code import has_handlers
from mxtrain.serving.server import serve


def run(options: argparse.Namespace) -> int:
    start_logging("serve")
    flags = {name: getattr(options, name) for name in MODEL_OPTIONS}
    given = {variable_of(name): " ".join(words) for name, words in flags.items() if words}
    model, trained_by = model_and_script(options.model) if options.model else (None, None)
    script = script_of(options) if options.entry_point or options.source_dir else None
    has_code = model and (model / "code").exists()
    is_chosen = script or has_code or os.environ.get("SAGEMAKER_PROGRAM")
    if trained_by and not is_chosen and has_handlers(Path(*trained_by)):
        script = trained_by
        log.info("Using the handlers in the training job's copy of %s", script[1])
    if script:
        given |= {"SAGEMAKER_SUBMIT_DIRECTORY": str(script[0]), "SAGEMAKER_PROGRAM": script[1]}
    config = read_server_config(os.environ | given, model, options.host, options.port)
    log.setLevel(config.log_level)
    serve(config)
    return 0

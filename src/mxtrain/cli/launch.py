"""`mxtrain launch`: script mode for a job whose client has bypassed the image's entrypoint."""

import argparse

from mxtrain.cli.train import run_job


def run(options: argparse.Namespace) -> int:
    return run_job(launched=[options.program, *options.arguments])

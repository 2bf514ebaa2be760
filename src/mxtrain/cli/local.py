"""`mxtrain local`: a whole job on this machine."""

import argparse

from mxtrain.cli.arguments import hyperparameters_of, pairs
from mxtrain.local.run import run_local


def run(options: argparse.Namespace) -> int:
    return run_local(
        pairs("--channel", "NAME=PATH", options.channel),
        hyperparameters_of(options),
        output=options.output,
        hosts=options.hosts,
        image=options.image,
        upload=options.upload,
        demo=options.demo,
        fresh=options.fresh,
        command=options.command,
    )

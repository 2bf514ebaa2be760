"""`mxtrain inspect`: what a job would read and choose."""

import argparse
import json
import logging
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from mxtrain.cli.arguments import hyperparameters_of, pairs
from mxtrain.data.description import DataDescription
from mxtrain.job.access import check_reachable
from mxtrain.job.channels import Channel, Channels
from mxtrain.job.errors import UserError
from mxtrain.job.escaping import escaped
from mxtrain.job.logs import log, start_logging
from mxtrain.tasks.inspection import inspect_job
from mxtrain.tasks.registry import parse_hyperparameters

_SHOWN_CLASSES = 20
_BAR = 30


def run(options: argparse.Namespace) -> int:
    start_logging("inspect", stream=sys.stderr)  # standard output is for the result
    log.setLevel(logging.WARNING)
    given = parse_hyperparameters(hyperparameters_of(options))
    sources = [f"train={options.data}"] * bool(options.data) + options.channel
    description, found = inspect_job(given, _channels(pairs("--channel", "NAME=PATH", sources)))
    if options.json:
        print(json.dumps(description.as_json() | found, indent=2))
    else:
        print("\n".join(map(escaped, _lines(description, found))))
    return 0


def _channels(sources: Mapping[str, str]) -> Channels:
    if not sources:
        raise UserError("There is no data. Pass a folder or a file, or --channel train=PATH.")
    channels = {}
    for name, source in sources.items():
        if not source or source.startswith("s3://"):
            raise UserError(f"The channel {name} needs a path on this machine. Download it first.")
        channels[name] = Channel(name, Path(source).expanduser().absolute())
        check_reachable(channels[name].path)
    return Channels(Path.cwd(), channels)


def _lines(description: DataDescription, found: Mapping[str, Any]) -> Iterator[str]:
    yield from (f"{title}: {text}" for title, text in description.rows())
    shape, steps = found["input"]["shape"], found["input"]["steps_per_epoch"]
    yield f"Input: shape {','.join(map(str, shape))}; steps per epoch: {steps:,}"
    if found["balance"]:
        yield from ("", f"Training samples per class ({len(found['balance']):,} classes)")
        yield from _balance(found["balance"])
    yield from ("", "Some samples")
    for sample in found["samples"]:
        features = ", ".join(f"{value:g}" for value in sample["features"])
        more = ", ..." * (len(shape) == 1 and shape[0] > len(sample["features"]))
        label = "no label" if sample["label"] is None else repr(sample["label"])
        yield f"  {sample['sample']}: {label}" + (f" [{features}{more}]" if features else "")
    yield from ("", "Settings")
    for name, entry in found["settings"].items():
        yield f"  {name}={entry['value']} ({entry['source']})"
    if found["recipe"]:
        yield from ("", "Recipe", *(f"  {choice}" for choice in found["recipe"]))
    for warning in description.warnings:
        yield from ("", f"WARNING: {warning}")


def _balance(counts: Mapping[str, int]) -> Iterator[str]:
    """A bar for each class or, if there are many, for the most and least frequent."""
    names, half = list(counts), _SHOWN_CLASSES // 2
    if hidden := max(0, len(names) - _SHOWN_CLASSES):
        names.sort(key=counts.__getitem__, reverse=True)
        names = names[:half] + names[-half:]
    width, most = min(40, max(map(len, names))), max(1, *counts.values())
    for index, name in enumerate(names):
        if hidden and index == half:
            yield f"  and {hidden:,} classes between these"
        yield f"  {name:<{width}} {counts[name]:>9,} {'#' * round(_BAR * counts[name] / most)}"

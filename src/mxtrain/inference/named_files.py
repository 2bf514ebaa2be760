"""Reads NPZ, NPY, JSON and JSON Lines files that contain a model's inputs, ready for the graph."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from mxtrain.data.formats.arrays import array_samples
from mxtrain.data.formats.numpy_files import read_named_arrays
from mxtrain.data.formats.reader import ReadOptions
from mxtrain.data.samples import ABSENT, Labels
from mxtrain.data.skipped import SkippedSamples
from mxtrain.data.text import COMPRESSED, read_lines
from mxtrain.inference import named
from mxtrain.inference.errors import BadInput
from mxtrain.inference.framing import framed
from mxtrain.inference.input_set import InputSet
from mxtrain.inference.signature import Signature
from mxtrain.job.errors import UserError
from mxtrain.job.json_text import NotJson
from mxtrain.model.card import ModelCard

JSON_FILE = re.compile(rf"(?i)\.(json|jsonl|ndjson){COMPRESSED}$")
NAMED_FILE = re.compile(rf"{JSON_FILE.pattern}|\.np[yz]$")
_FIRST_LABELS = ("label", "labels", "y", "target", "targets", "arr_1")


def read_named_file(
    path: Path, card: ModelCard, signature: Signature, options: ReadOptions, skipped: SkippedSamples
) -> InputSet | None:
    """Returns None if the model has one input and the file's data does not fit it directly."""
    is_text, has_one_input = bool(JSON_FILE.search(path.name)), len(card.inputs) == 1
    encoding = options.settings.encoding
    content: Any
    lines, content = _read_json(path, encoding) if is_text else ([], read_named_arrays(path))
    by_sample = bool(lines) or (isinstance(content, list) and named.is_named(content))
    first = content[0] if by_sample else content
    keys = (named.input_keys(card.inputs, first) if isinstance(first, Mapping) else None) or {}
    value = next((first[key] for key in keys.values()), first)
    if has_one_input and not isinstance(value, list | np.ndarray):
        return None  # such as the rows of a table, or a manifest

    column = options.settings.label_column
    wanted = [label_names(card, index, column) for index in range(len(card.outputs))]
    wanted = [[name for name in names if name not in keys.values()] for names in wanted]
    content = framed(content, card, signature, [name for names in wanted for name in names])

    def where(position: int) -> str:
        return f"{path}, line {lines[position]}" if lines else f"{path}, sample {position}"

    def skip(position: int, problem: BadInput) -> None:
        skipped.add(where(position), str(problem).rstrip("."))

    try:
        parts = (named.parts_of_samples if by_sample else named.parts_of)(content, signature, skip)
    except BadInput as problem:
        if has_one_input and not is_text:  # training's readers know more layouts
            return None
        raise UserError(f"{path}: {problem}") from None
    if not parts:
        raise UserError(f"{path} contains no usable samples. Check its content.")
    found = InputSet.of_parts(str(path), parts, where)
    samples, labels = found.samples, {}
    for name, names in zip(card.outputs, wanted, strict=True):
        if (values := _column(content, names)) is not None:
            if len(values) < len(samples.labels.values) or (
                len(values) != len(samples) and not skipped.allowed
            ):
                raise UserError(
                    f"{path} has {len(samples)} samples, but {len(values)} labels for {name}. "
                    "Each sample needs exactly one label."
                )
            labels[name] = values
    if len(card.outputs) == 1 and labels and (rows := _label_rows(str(path), *labels.values())):
        samples = replace(samples, labels=rows)
    ids = _column(content, [options.id_column])
    samples = samples if ids is None else replace(samples, ids=list(map(str, ids)))
    return replace(found, samples=samples, labels=labels)


def label_names(card: ModelCard, index: int, label_column: str | None = None) -> list[str]:
    """The keys under which a file may store the labels of one output."""
    if label_column and index == 0:
        return [label_column]
    output = card.outputs[index]
    layer = output.removesuffix("_output")
    usual = _FIRST_LABELS if index == 0 else ()
    names = (*card.labels[index : index + 1], output, layer, f"{layer}_label", *usual)
    return list(dict.fromkeys(filter(None, names)))


def _column(content: Any, names: Sequence[str | None]) -> Sequence[Any] | None:
    """Every sample's value under the first of `names` that is present."""
    for name in names:
        if isinstance(content, Mapping) and name in content:
            values = content[name]
            return values if isinstance(values, list) or np.ndim(values) else [values]
        if isinstance(content, list):
            values = [each.get(name) if isinstance(each, Mapping) else None for each in content]
            if any(each is not None for each in values):
                return values
    return None


def _label_rows(origin: str, labels: Sequence[Any]) -> Labels | None:
    """Classification or regression labels. None for other kinds, such as masks."""
    known = np.array([each is not None for each in labels])
    try:
        found = np.asarray([each for each in labels if each is not None])
    except ValueError:
        return None
    if found.ndim > 2 or not found.size or found.dtype == object:
        return None
    rows = array_samples(origin, np.zeros(len(found)), found).labels
    values = np.full((len(labels), rows.values.shape[1]), ABSENT)
    values[known] = rows.values
    return replace(rows, values=values)


def _read_json(path: Path, encoding: str | None) -> tuple[list[int], Any]:
    """Returns line numbers and each line's value, or no line numbers and a single JSON value."""
    lines = list(read_lines(str(path), encoding))
    filled = [number for number, line in enumerate(lines, 1) if line.strip()]
    if not filled:
        raise UserError(f"{path} contains no samples. Check the path.")
    is_one_value = ".json" in map(str.lower, path.suffixes)
    if is_one_value or lines[filled[0] - 1].lstrip().startswith("["):
        whole = named.parsed("".join(lines))
        if isinstance(whole, NotJson) and is_one_value and not whole.has_several_values:
            raise UserError(f"{path} is not JSON: {whole}. Save it again.")
        if not isinstance(whole, NotJson) and (is_one_value or named.is_named(whole)):
            return [], whole
    return filled, [named.parsed(lines[number - 1]) for number in filled]

"""Makes samples from arrays passed to the Python API, which may have several inputs and labels."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from mxtrain.data.formats.arrays import are_images, array_samples, beside, mapped
from mxtrain.data.formats.reader import ReadOptions
from mxtrain.data.samples import Labels, LazySamples, Samples
from mxtrain.job.errors import UserError, some_of
from mxtrain.model.input import DATA, numbered
from mxtrain.settings.summary import Wanted

ArrayPair = tuple[Any, Any]
"""Samples and labels, identical on all hosts. Each is an array, or a tuple or dict of arrays."""


def in_order(given: Any) -> list[Any]:
    if isinstance(given, Mapping):
        return list(given.values())
    return list(given) if isinstance(given, tuple) else [given]


def program_samples(origin: str, pair: ArrayPair, wanted: Wanted, options: ReadOptions) -> Samples:
    inputs = _arranged(origin, "inputs", pair[0], wanted.inputs, len(wanted.inputs))
    labels = _arranged(origin, "labels", pair[1], wanted.labels, wanted.label_count)
    # Release 0.1.0 read ids like any other array: as floats, in rows or images.
    if len(inputs) == len(labels) == 1 and (options.is_old or not wanted.takes_ids):
        return array_samples(origin, inputs[0], labels[0], options=options)
    titles = [f"{origin} {name}" if len(inputs) > 1 else origin for name in wanted.inputs]
    first, *others = inputs = list(map(_numbers, titles, inputs))
    if len(counts := [each.shape[0] for each in inputs]) > counts.count(counts[0]):
        listed = some_of([f"{n} for {name}" for name, n in zip(wanted.inputs, counts, strict=True)])
        raise UserError(
            f"{origin}s have different numbers of samples: {listed}. Every input needs the same "
            "number."
        )
    is_exact = not are_images(first.shape) and bool(others or wanted.takes_ids)
    # An input that keeps its shape needs none of a table's or an image's checks.
    stand_in = np.zeros(counts[0], np.uint8) if is_exact else first
    samples = array_samples(origin, stand_in, labels[0], options=options)
    contents = [_typed(first) if is_exact else samples.content]
    contents += [_typed(beside(first, each)) for each in others]
    samples = dataclasses.replace(
        samples,
        inputs=dict(zip(numbered(DATA, len(contents)), contents, strict=True)),
        is_exact=is_exact,
    )
    if len(labels) == 1:
        return samples
    arrays = tuple(beside(first, _numbers(f"{origin} of labels", each)) for each in labels)
    if any(len(each) != counts[0] for each in arrays):
        raise UserError(
            f"{origin} has {counts[0]} samples, but labels of shape "
            f"{some_of([str(each.shape) for each in arrays])}. Each label array needs one row per "
            "sample."
        )
    return dataclasses.replace(samples, labels=Labels(samples.labels.values, arrays=arrays))


def _arranged(origin: str, kind: str, given: Any, names: Sequence[str], count: int) -> list[Any]:
    arrays, is_named = in_order(given), isinstance(given, Mapping) and len(names) > 1
    if len(arrays) != count or (is_named and set(given) != set(names)):
        found = some_of(list(given)) if isinstance(given, Mapping) else len(arrays)
        raise UserError(
            f"{origin}s have these {kind}: {found}. The job takes "
            f"{some_of(list(names)) if len(names) > 1 else count}, so pass all data in that form."
        )
    return [given[name] for name in names] if is_named else arrays


def _numbers(title: str, given: Any) -> Any:
    try:
        array = given if isinstance(given, np.memmap | LazySamples) else np.asarray(given)
    except ValueError:
        raise UserError(
            f"{title} has rows of different lengths. Pad them to the same length."
        ) from None
    if array.dtype.kind not in "buif" or not array.shape or 0 in array.shape[1:]:
        raise UserError(
            f"{title} has type {array.dtype} and shape {array.shape}. It must be numeric, with "
            "rows of equal length: encode strings as integers from 0, and pad sequences."
        )
    return array


def _typed(array: Any) -> Any:
    """Convert integers to int32 or int64, which MXNet supports, unless they are pixels."""
    if array.dtype.kind not in "iu":
        return array
    if len(array.shape) == 4:
        is_small = array.dtype.itemsize < 4
        return array if is_small else mapped(array, lambda rows: rows.astype(np.float32))
    dtype = np.promote_types(array.dtype, np.int32) if array.dtype != np.uint64 else np.int64
    return mapped(array, lambda rows: rows.astype(dtype, copy=False))

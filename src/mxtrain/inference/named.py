"""Batches samples whose input arrays are passed by name, from Python, a file or a request."""

import contextlib
import itertools
import warnings
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mxtrain.engines.protocol import Arrays
from mxtrain.inference.errors import BadInput, needs_names
from mxtrain.inference.signature import Signature, row_count, shapes_of
from mxtrain.job.errors import excerpt, some_of
from mxtrain.job.json_text import NotJson, parse_json

_ONLY_INPUT = ("data", "features", "x", "inputs", "instances", "image", "images", "arr_0")
"""Common names for the input of a single-input model."""
_SAMPLES_AT_A_TIME = 4096
_MOST_AXES = 16

# Before 1.24, numpy warns about ragged lists. `numbers` rejects them.
warnings.filterwarnings("ignore", "Creating an ndarray from ragged nested sequences")

OnBad = Callable[[int, BadInput], None]
"""Called with the index of a bad sample and its error. Raises unless the sample may be skipped."""


class Part(NamedTuple):
    """Consecutive samples of one shape, ready for the graph."""

    positions: NDArray[Any]
    batch: Arrays


def input_keys(inputs: Collection[str], keys: Collection[Any]) -> dict[str, Any] | None:
    """Maps each input to its key in the data. None if any input has no key."""
    if all(name in keys for name in inputs):
        return {name: name for name in inputs}
    found = [key for key in _ONLY_INPUT if key in keys] or list(keys)
    return dict(zip(inputs, found, strict=True)) if len(inputs) == len(found) == 1 else None


def is_named(given: Any) -> bool:
    """Whether `given` is a mapping or a list of mappings."""
    first = given[0] if isinstance(given, list | tuple) and given else given
    return isinstance(first, Mapping)


def parts_of(given: Any, signature: Signature, on_bad: OnBad) -> list[Part]:
    """Batches `given`, which has either an array per input or a mapping per sample."""
    # AWS's clients wrap the samples in "instances".
    if isinstance(given, Mapping) and is_named(given.get("instances")):
        given = given["instances"]
    if isinstance(given, list | tuple) and is_named(given):
        return parts_of_samples(given, signature, on_bad)
    values = by_name(given, signature)
    try:
        arrays = {name: numbers(each) for name, each in values.items()}
    except BadInput:  # for example, sequences of different lengths
        counts = {
            len(each) if isinstance(each, Sequence | np.ndarray) else 0 for each in values.values()
        }
        if len(counts) > 1 or 0 in counts or any(isinstance(v, str) for v in values.values()):
            raise
        rows = zip(*values.values(), strict=True)
        samples = [dict(zip(values, row, strict=True)) for row in rows]
        return parts_of_samples(samples, signature, on_bad)
    batch = signature.shaped(arrays)
    return _typed(np.arange(row_count(batch)), batch, signature, on_bad)


def parts_of_samples(samples: Iterable[Any], signature: Signature, on_bad: OnBad) -> list[Part]:
    parts, numbered = [], enumerate(samples)
    while chunk := list(itertools.islice(numbered, _SAMPLES_AT_A_TIME)):
        for indices, stacked in _stacks(chunk, signature, on_bad):
            parts += parts_of_stack(indices, stacked, signature, on_bad)
    runs = (list(run) for _, run in itertools.groupby(parts, lambda part: shapes_of(part.batch)))
    return [
        Part(
            np.concatenate([part.positions for part in run]),
            {name: np.concatenate([part.batch[name] for part in run]) for name in signature.inputs},
        )
        for run in runs
    ]


def parts_of_stack(
    indices: NDArray[Any], stacked: Arrays, signature: Signature, on_bad: OnBad
) -> list[Part]:
    """Batches stacked arrays, in which each row is one sample or a batch of one."""
    try:
        first = signature.shaped(
            {name: each[0, ...] for name, each in stacked.items()}, is_one=True
        )
    except BadInput as problem:
        for index in indices.tolist():
            on_bad(index, problem)
        return []
    batch = {n: a[:, 0] if a.shape[1:] == first[n].shape else a for n, a in stacked.items()}
    return _typed(indices, signature.shaped(batch, is_one=False), signature, on_bad)


def _stacks(
    chunk: list[tuple[int, Any]], signature: Signature, on_bad: OnBad
) -> Iterator[tuple[NDArray[Any], Arrays]]:
    """The indices and inputs of each run of consecutive samples with the same shape."""
    try:
        samples = [by_name(sample, signature) for _, sample in chunk]
        stacked = {name: numbers([each[name] for each in samples]) for name in signature.inputs}
    except BadInput as problem:
        if len(chunk) == 1:
            on_bad(chunk[0][0], problem)
        for half in (chunk[: len(chunk) // 2], chunk[len(chunk) // 2 :]) if len(chunk) > 1 else ():
            yield from _stacks(half, signature, on_bad)
    else:
        yield np.array([index for index, _ in chunk]), stacked


def parsed(text: str) -> Any:
    """Parses JSON. Invalid text returns its error, which is raised when the value is used."""
    try:
        return parse_json(text)
    except NotJson as error:
        return error


def numbers(value: Any) -> NDArray[Any]:
    """Converts an array or nested lists to a numeric array."""
    # numpy would read MXNet's arrays one number at a time.
    if isinstance(value, list) and value and hasattr(value[0], "asnumpy"):
        value = [each.asnumpy() for each in value]
    try:
        array = np.asarray(value.asnumpy() if hasattr(value, "asnumpy") else value)
    except ValueError:
        raise BadInput("The input's lists differ in length. Pad them to the same shape.") from None
    if array.ndim > _MOST_AXES:
        raise BadInput(f"The input has {array.ndim} axes; the limit is {_MOST_AXES}.")
    for dtype in (np.int64, np.float64) if array.dtype.kind == "U" else ():
        with contextlib.suppress(ValueError, OverflowError):
            return array.astype(dtype)  # JSON often has ids in quotes
    if array.dtype.kind not in "buif":
        raise BadInput("The values must be numbers, in lists of equal length.")
    return array


def by_name(given: Any, signature: Signature) -> dict[str, Any]:
    names = list(signature.inputs)
    if isinstance(given, BadInput):
        raise given
    if isinstance(given, NotJson):
        raise BadInput(f"The input is not JSON: {given}.")
    if isinstance(given, Mapping):
        if keys := input_keys(names, given):
            return {name: given[key] for name, key in keys.items()}
        found = some_of([excerpt(key) for key in given]) or "none"
        raise BadInput(f"The model's inputs are {some_of(names)}, but the names given are {found}.")
    if len(names) == 1:
        return {names[0]: given}
    if isinstance(given, tuple) and len(given) == len(names) and signature.is_ordered:
        return dict(zip(names, given, strict=True))
    raise needs_names(names)


def _typed(
    positions: NDArray[Any], batch: Arrays, signature: Signature, on_bad: OnBad
) -> list[Part]:
    """Converts a batch to the graph's types, bisecting it to isolate any bad samples."""
    try:
        return [Part(positions, signature.typed(batch))]
    except BadInput as problem:
        if len(positions) == 1:
            on_bad(int(positions[0]), problem)
            return []
    middle = len(positions) // 2
    return [
        part
        for half in (slice(middle), slice(middle, None))
        for part in _typed(
            positions[half], {n: a[half] for n, a in batch.items()}, signature, on_bad
        )
    ]


def refusing(where: Callable[[int], str]) -> OnBad:
    def refuse(index: int, problem: BadInput) -> None:
        raise type(problem)(f"{where(index)}: {problem}") from None

    return refuse

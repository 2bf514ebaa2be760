"""Reads the in-memory data passed to `fit`: pairs of arrays, a Gluon Dataset or a DataIter."""

import collections
import contextlib
import functools
import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mxtrain.api.iterators import as_array, is_iterator, of_iterator
from mxtrain.data.formats.program import ArrayPair, in_order
from mxtrain.data.samples import LazySamples, spread
from mxtrain.job.errors import UserError
from mxtrain.networks.loss_functions import functions_in
from mxtrain.networks.variables import input_range, keys_of
from mxtrain.runtime.mxnet_import import mx

_PROBED_SAMPLES = 16
_gluon = mx.gluon.data
_Splitter = Callable[[Any], ArrayPair]


def samples_and_labels(given: Any, name: str, network: Any, loss: Any) -> ArrayPair:
    """Return the samples and labels of the set called `name`. The labels may be None."""
    origin, inputs = f"The {name} {type(given).__name__}", input_range(network)
    if is_iterator(given):
        return of_iterator(given, origin, network)
    if isinstance(given, _gluon.Dataset):
        labels = max(sum(each is not None for each in functions_in(loss)), 1)
        return _of_dataset(given, f"The {name} Dataset", functools.partial(_split, inputs, labels))
    if isinstance(given, _gluon.DataLoader):
        raise UserError(
            f"The {name} data is a DataLoader, which controls its own sample order, so it cannot "
            "be sharded across hosts or resumed. Pass its Dataset instead, and set batch_size."
        )
    if not isinstance(given, tuple | list) or len(given) != 2:
        raise UserError(
            "train and validation must both be paths, or both be Python objects: (samples, "
            "labels) pairs, Gluon Datasets or DataIters. Pass several inputs as ((a, b), labels)."
        )
    samples, labels = given
    if not keys_of(samples):
        raise UserError(f"The {name} data contains no samples.")
    if 1 < inputs[0] <= len(getattr(samples, "columns", ())) <= inputs[1]:
        samples = dict(samples.items())  # a DataFrame with a column for each input
    # A sequence of arrays may also be one array per sample.
    is_one_each = (
        inputs[0] == 1 and _count(samples) == _count(labels) and not isinstance(labels, Mapping)
    )
    samples = _arrays(samples, not is_one_each and (labels is not None or inputs[1] > 1))
    return samples, _arrays(labels, _count(labels) != _count(in_order(samples)[0]))


def _count(given: Any) -> int | None:
    shape = getattr(given, "shape", ())
    return len(given) if shape or isinstance(given, Sequence) else None


def _arrays(given: Any, may_be_several: bool) -> Any:
    """Convert to an array or a list of rows, or to a tuple or dict of those."""
    if isinstance(given, Mapping):
        return {str(name): as_array(each) for name, each in given.items()}
    if not isinstance(given, tuple | list):
        return as_array(given)
    parts = list(map(as_array, given))
    are_arrays = isinstance(given, tuple) or all(isinstance(each, np.ndarray) for each in parts)
    return (
        tuple(parts)
        if may_be_several and are_arrays and parts and None not in map(_count, parts)
        else parts
    )


def _split(inputs: tuple[int, float], labels: int, item: Any) -> ArrayPair:
    """Split a Dataset's item into sample and label. `inputs` is the network's range of inputs."""
    if not isinstance(item, tuple):
        return item, None
    fewest, most = inputs
    is_nested = isinstance(item[0], tuple | Mapping)
    count = 1 if is_nested else int(min(max(len(item) - labels, fewest), most))
    sample, label = (part[0] if len(part) == 1 else part for part in (item[:count], item[count:]))
    return sample, label if len(item) > count else None


def _like(form: Any, parts: Sequence[Any]) -> Any:
    """Arrange `parts` in the same structure as `form`: a dict, a tuple or a single value."""
    if isinstance(form, Mapping):
        return dict(zip(form, parts, strict=True))
    return tuple(parts) if isinstance(form, tuple) else parts[0]


def _of_dataset(dataset: Any, origin: str, split: _Splitter) -> ArrayPair:
    if not len(dataset):
        raise UserError(f"{origin} contains no samples.")
    if type(dataset) is _gluon.ArrayDataset and len(dataset._data) > 1:
        samples, _ = split(columns := tuple(map(as_array, dataset._data)))
        if all(isinstance(each, np.ndarray) for each in in_order(samples)) and not _nests(columns):
            return split(tuple(map(_column, columns)))
    reader = _DatasetReader(dataset, origin, split)
    return reader.samples, reader.labels


def _nests(columns: Sequence[Any]) -> bool:
    return any(isinstance(each[0], tuple | Mapping) for each in columns)


def _column(values: Any) -> Any:
    values = as_array(values)
    return values if isinstance(values, np.ndarray) else [as_array(each) for each in values]


def _stored_labels(dataset: Any) -> Any:
    """The labels, if this kind of Gluon Dataset can return them without reading the samples."""
    kind, inner = type(dataset), getattr(dataset, "_data", None)
    if kind is _gluon.dataset._LazyTransformDataset:
        keeps_labels = isinstance(dataset._fn, _gluon.dataset._TransformFirstClosure)
        return _stored_labels(inner) if keeps_labels else None
    if kind is _gluon.ArrayDataset and len(dataset._data) == 2:
        return _column(dataset._data[1])
    if kind is _gluon.vision.ImageFolderDataset and dataset._transform is None:
        return [label for _, label in dataset.items]
    is_downloaded = kind.__getitem__ is _gluon.dataset._DownloadedDataset.__getitem__  # as MNIST is
    if is_downloaded and dataset._transform is None:
        return as_array(dataset._label)
    return None


@contextlib.contextmanager
def _seeded(seed: int) -> Iterator[None]:
    """Seed Python, numpy and MXNet, since Gluon's transforms draw from all three."""
    of_python, of_numpy = random.getstate(), np.random.get_state()
    random.seed(seed)
    np.random.seed(seed)
    mx.random.seed(seed, mx.cpu())
    try:
        yield
    finally:
        random.setstate(of_python)
        np.random.set_state(of_numpy)


class _DatasetReader:
    """Keeps a Dataset's labels, and asks it for the samples batch by batch."""

    def __init__(self, dataset: Any, origin: str, split: _Splitter) -> None:
        self._dataset, self._origin, self._split = dataset, origin, split
        with _seeded(0):
            sample, label = self._form = split(dataset[0])
            self._first, _ = self._item(0)
            is_plain = label is not None and not isinstance(label, tuple | Mapping)
            columns: list[Any] = [_stored_labels(dataset) if is_plain else None]
            if columns[0] is None:
                count = 0 if label is None else len(dataset)
                columns = list(zip(*(self._item(at)[1] for at in range(count)), strict=True))
        if any(len({np.shape(each) for each in column}) > 1 for column in columns):
            raise UserError(f"{origin} has labels of different shapes. Pad them to the same shape.")
        self._labels = list(map(np.asarray, columns))
        self.labels = _like(label, self._labels) if columns else None
        # A batch's inputs are requested one at a time, but must come from the same read.
        self._batch = functools.lru_cache(1)(self._compute)
        lazy = [
            LazySamples((len(dataset), *each.shape), each.dtype, functools.partial(self._rows, at))
            for at, each in enumerate(self._first)
        ]
        self.samples = _like(sample, lazy)
        probed = tuple(spread(len(dataset), _PROBED_SAMPLES).tolist())
        if not all(map(np.array_equal, self._compute(probed, 1), self._compute(probed, 1))):
            raise UserError(
                f"{origin} returns different samples each time, even with the same seed, so a run "
                "could not be resumed exactly. Make its transforms use `random`, `numpy.random` "
                "or `mx.random`, which are seeded at each step, instead of their own generator."
            )

    def _rows(self, index: int, positions: Sequence[int], seed: int) -> NDArray[Any]:
        return self._batch(tuple(positions), seed)[index].copy()

    def _compute(self, positions: tuple[int, ...], seed: int) -> list[NDArray[Any]]:
        arrays = [np.empty((len(positions), *each.shape), each.dtype) for each in self._first]
        with _seeded(seed):
            for row, position in enumerate(positions):
                for array, part in zip(arrays, self._checked(position), strict=True):
                    array[row] = part
        return arrays

    def _item(self, position: int) -> tuple[list[NDArray[Any]], list[NDArray[Any]]]:
        """One item's inputs and labels, in the same order as the first item's."""
        found = []
        for part, form in zip(self._split(self._dataset[position]), self._form, strict=True):
            if collections.Counter(keys_of(part)) != collections.Counter(keys_of(form)):
                raise UserError(
                    f"{self._origin}, sample {position}, has a different structure from the first "
                    "sample. Every sample must have the same inputs and labels."
                )
            values = [part[name] for name in form] if isinstance(form, Mapping) else in_order(part)
            found.append([np.asarray(as_array(each)) for each in values if each is not None])
        return found[0], found[1]

    def _checked(self, position: int) -> list[NDArray[Any]]:
        (inputs, labels), where = self._item(position), f"{self._origin}, sample {position},"
        for each, first in zip(inputs, self._first, strict=True):
            if each.shape != first.shape or not np.can_cast(each.dtype, first.dtype, "same_kind"):
                raise UserError(
                    f"{where} is {each.dtype} of shape {each.shape}, but the first is "
                    f"{first.dtype} of shape {first.shape}. Make them match with a transform, "
                    "such as Resize."
                )
            if each.dtype.kind not in "buif" or not np.isfinite(each).all():
                raise UserError(f"{where} contains text, NaN or infinity. Correct or remove it.")
        if not all(map(np.array_equal, labels, (each[position] for each in self._labels))):
            raise UserError(
                f"{where} returned a different label than before, but labels are read only once. "
                "Random transforms must change only the sample. To transform a mask with its "
                "image, use mxtrain's augmentation, such as random_flip."
            )
        return inputs

"""The data that a program hands to `fit`: pairs of arrays, a Gluon Dataset or an NDArrayIter."""

import contextlib
import hashlib
import random
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mxtrain.data.samples import LazySamples, spread
from mxtrain.job.errors import UserError, some_of
from mxtrain.runtime.mxnet_import import mx

_PROBED_SAMPLES = 16
_gluon = mx.gluon.data


def samples_and_labels(given: Any, name: str) -> tuple[Any, Any]:
    """`name` is `training` or `validation`. Without labels, the second is None."""
    if isinstance(given, mx.io.NDArrayIter):
        return _of_iterator(given, f"The {name} NDArrayIter")
    if isinstance(given, _gluon.Dataset):
        return _of_dataset(given, f"The {name} Dataset")
    if isinstance(given, _gluon.DataLoader | mx.io.DataIter):
        remedy = "the Dataset behind it" if isinstance(given, _gluon.DataLoader) else "its files"
        raise UserError(
            f"The {name} data is a {type(given).__name__}, which gives samples only in its own "
            f"order, so it cannot be shared among hosts or resumed. Give {remedy}, and batch_size."
        )
    if not isinstance(given, tuple | list) or len(given) != 2:
        raise UserError(
            "train and validation must both be paths, or both be in the program: (samples, labels) "
            "pairs, Gluon Datasets or NDArrayIters."
        )
    return _array(given[0]), _array(given[1])


def _array(value: Any) -> Any:
    return value.asnumpy() if hasattr(value, "asnumpy") else value


def _of_iterator(iterator: Any, origin: str) -> tuple[Any, Any]:
    for kind, named in (("inputs", iterator.data), ("labels", iterator.label)):
        if len(named) > 1:
            raise UserError(
                f"{origin} has the {kind} {some_of([name for name, _ in named])}, and a model has "
                "one array of each. Join them, and slice them apart in the symbol."
            )
    arrays = [np.asarray(_array(array)) for _, array in (*iterator.data, *iterator.label)]
    if iterator.layout.find("N") > 0:
        raise UserError(f"{origin} has the layout {iterator.layout}. Put the samples' axis first.")
    if iterator.shuffle:
        # It has shuffled its arrays, differently on each host and in each run. Any order will do
        # that follows from the samples alone.
        keys = [
            hashlib.sha256(b"".join(part.tobytes() for part in row)).digest()
            for row in zip(*arrays, strict=True)
        ]
        order = sorted(range(len(keys)), key=keys.__getitem__)
        arrays = [array[order] for array in arrays]
    return arrays[0], arrays[1] if iterator.label else None


def _of_dataset(dataset: Any, origin: str) -> tuple[Any, Any]:
    if not len(dataset):
        raise UserError(f"{origin} holds no samples.")
    if type(dataset) is _gluon.ArrayDataset and len(dataset._data) == 2:
        samples = dataset._data[0]
        if isinstance(samples, np.ndarray | mx.nd.NDArray):
            return _array(samples), _stored_labels(dataset)
    reader = _DatasetReader(dataset, origin)
    return LazySamples((len(dataset), *reader.shape), reader.dtype, reader.compute), reader.labels


def _stored_labels(dataset: Any) -> Any:
    """The labels of those of Gluon's data sets that can give them without reading the samples."""
    kind, inner = type(dataset), getattr(dataset, "_data", None)
    if kind is _gluon.dataset._LazyTransformDataset:
        keeps_labels = isinstance(dataset._fn, _gluon.dataset._TransformFirstClosure)
        return _stored_labels(inner) if keeps_labels else None
    if kind is _gluon.ArrayDataset and len(dataset._data) == 2:
        labels = _array(dataset._data[1])
        return labels if isinstance(labels, np.ndarray) else [_array(each) for each in labels]
    if kind is _gluon.vision.ImageFolderDataset and dataset._transform is None:
        return [label for _, label in dataset.items]
    is_downloaded = kind.__getitem__ is _gluon.dataset._DownloadedDataset.__getitem__  # as MNIST is
    if is_downloaded and dataset._transform is None:
        return _array(dataset._label)
    return None


@contextlib.contextmanager
def _seeded(seed: int) -> Iterator[None]:
    """Gluon's transforms draw from all three of these generators."""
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

    def __init__(self, dataset: Any, origin: str) -> None:
        self._dataset, self._origin = dataset, origin
        with _seeded(0):
            first, label = self._item(0)
            self.shape, self.dtype = first.shape, first.dtype
            labels = _stored_labels(dataset)
            if labels is None and label is not None:
                labels = [self._item(index)[1] for index in range(len(dataset))]
        if labels is not None and len({np.shape(each) for each in labels}) > 1:
            raise UserError(f"{origin} has labels of different shapes. Pad them to one.")
        self.labels = None if labels is None else np.asarray(labels)
        probed = spread(len(dataset), _PROBED_SAMPLES).tolist()
        if not np.array_equal(self.compute(probed, 1), self.compute(probed, 1)):
            raise UserError(
                f"{origin} gives other samples each time, whatever the seed, so a run could not be "
                "resumed exactly. Let its transforms draw from `random`, `numpy.random` or "
                "`mx.random`, which are seeded for each step, not from a generator of their own."
            )

    def compute(self, positions: Sequence[int], seed: int) -> NDArray[Any]:
        rows = np.empty((len(positions), *self.shape), self.dtype)
        with _seeded(seed):
            for row, position in enumerate(positions):
                rows[row] = self._checked(position)
        return rows

    def _item(self, position: int) -> tuple[NDArray[Any], Any]:
        item = self._dataset[position]
        parts = item if isinstance(item, tuple) else (item,)
        if len(parts) > 2:
            raise UserError(
                f"{self._origin} gives {len(parts)} things for each sample, and only a sample and "
                "its label can be used. Join the others to the label, and slice it in the loss."
            )
        sample, *label = (np.asarray(_array(part)) for part in parts)
        return sample, label[0] if label else None

    def _checked(self, position: int) -> NDArray[Any]:
        (sample, label), where = self._item(position), f"{self._origin}, sample {position},"
        if sample.shape != self.shape or not np.can_cast(sample.dtype, self.dtype, "same_kind"):
            raise UserError(
                f"{where} is {sample.dtype} of shape {sample.shape}, but the first is {self.dtype} "
                f"of shape {self.shape}. Make all alike with a transform, such as Resize."
            )
        if sample.dtype.kind not in "buif" or not np.isfinite(sample).all():
            raise UserError(f"{where} holds text, NaN or infinity. Correct or remove it.")
        if self.labels is not None and not np.array_equal(label, self.labels[position]):
            raise UserError(
                f"{where} has another label than when the labels were read, which is done once. "
                "Let random transforms change the sample alone."
            )
        return sample

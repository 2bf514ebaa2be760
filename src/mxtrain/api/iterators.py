"""Reads an MXNet data iterator into arrays, in an order independent of its shuffling."""

import hashlib
import re
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mxtrain.api.unwritten_rows import UnwrittenRows
from mxtrain.job.errors import UserError
from mxtrain.networks.variables import block_arguments
from mxtrain.runtime.memory import half_the_memory
from mxtrain.runtime.mxnet_import import mx

_MOST_PASSES = 4


def is_iterator(given: Any) -> bool:
    return isinstance(given, mx.io.DataIter) or hasattr(given, "provide_data")


def batch_size_of(given: Any) -> int | None:
    described = getattr(given, "provide_data", None)
    return int(described[0][1][0]) if described else None


def as_array(value: Any) -> Any:
    """Convert an MXNet or pandas array to numpy. A pandas index is ignored."""
    if hasattr(value, "asnumpy"):
        return value.asnumpy()
    return value.to_numpy() if hasattr(value, "to_numpy") else value


def of_iterator(iterator: Any, origin: str, network: Any) -> tuple[Any, Any]:
    """Return the samples and labels. Several of either are a dict if named, or else a tuple."""
    if not (inputs := getattr(iterator, "provide_data", None)):
        raise UserError(f"{origin} does not describe its batches. Add a `provide_data` attribute.")
    for described in (iterator, *inputs):
        if (layout := getattr(described, "layout", "N")).find("N") > 0:
            raise UserError(f"{origin} has the layout {layout}. Put the batch axis first.")
    if isinstance(iterator, mx.io.NDArrayIter):
        arrays = [np.asarray(as_array(array)) for _, array in (*iterator.data, *iterator.label)]
        arrays = _sorted(arrays, _digests(arrays)) if iterator.shuffle else arrays
    else:
        arrays = _read(iterator, origin)
    names = [each[0] for each in inputs]
    labels = [each[0] for each in getattr(iterator, "provide_label", None) or ()]
    if isinstance(network, mx.gluon.HybridBlock) and not block_arguments(network)[0].keys() & names:
        names = []  # Gluon's loops pass a batch's arrays in order
    return _keyed(arrays[: len(inputs)], names), _keyed(arrays[len(inputs) :], labels)


def _keyed(arrays: list[NDArray[Any]], names: list[str]) -> Any:
    if len(arrays) < 2:
        return arrays[0] if arrays else None
    if len(names) != len(arrays):
        return tuple(arrays)
    named = dict(zip(names, arrays, strict=True))
    # NDArrayIter names a list's arrays _0_data, _1_data and so on, and sorts them as strings.
    if all(re.match(r"_\d+_", name) for name in names):
        return tuple(named[name] for name in sorted(names, key=lambda n: int(n.split("_")[1])))
    return named


def _digests(arrays: Sequence[NDArray[Any]]) -> list[bytes]:
    rows = zip(*arrays, strict=True)
    return [hashlib.sha256(b"".join(part.tobytes() for part in row)).digest() for row in rows]


def _sorted(arrays: Iterable[NDArray[Any]], digests: list[bytes]) -> list[NDArray[Any]]:
    """Sort samples by content, since an iterator shuffles differently on each host and run."""
    order = sorted(range(len(digests)), key=digests.__getitem__)
    return [array[order] for array in arrays]


def _read(iterator: Any, origin: str) -> list[NDArray[Any]]:
    """Read the iterator until two passes agree.

    MXNet's own iterators pad a pass with the first samples of the next, which then lacks them. A
    last batch that needs no padding may still report an earlier batch's `pad`.
    """
    before: list[list[bytes]] = []
    carried: list[_Rows] = []
    unwritten = UnwrittenRows(iterator)
    for _ in range(_MOST_PASSES):
        while not (found := _one_pass(iterator, origin, unwritten)):
            carried = []
        real, padding = found
        readings = [real, carried + real, carried + real + padding]
        keys = [[digest for rows in reading for digest in rows.digests] for reading in readings]
        if not keys[-1]:
            raise UserError(f"{origin} contains no samples.")
        for index in (index for index in range(len(keys)) if sorted(keys[index]) in before):
            iterator.reset()
            columns = zip(*(rows.arrays for rows in readings[index]), strict=True)
            return _sorted(map(np.concatenate, columns), keys[index])
        before, carried = [sorted(each) for each in keys if each], padding
        del found, real, readings
    raise UserError(
        f"{origin} returns different samples in each pass, so it cannot be sharded across hosts "
        "or resumed. Turn off its random augmentation, and use mxtrain's, such as random_flip. It "
        "must also keep its last batch and report that batch's `pad`, as with round_batch=True."
    )


class _Rows(NamedTuple):
    arrays: list[NDArray[Any]]
    digests: list[bytes]

    def part(self, rows: slice) -> "_Rows":
        return _Rows([array[rows] for array in self.arrays], self.digests[rows])


def _one_pass(
    iterator: Any, origin: str, unwritten: UnwrittenRows
) -> tuple[list[_Rows], list[_Rows]] | None:
    """Return each batch's samples and the last batch's padding, or None to ask for another pass."""
    iterator.reset()
    batches, pads, room, first = [], [], half_the_memory() // 3, None
    for batch in iterator:
        arrays = [np.array(as_array(each)) for each in (*batch.data, *(batch.label or ()))]
        form = [(array.shape[1:], array.dtype.name) for array in arrays]
        if form != (first := first or form) or len({len(array) for array in arrays}) > 1:
            raise UserError(
                f"{origin} has batches of different shapes: {first} and {form}. Put the batch "
                "axis first, and pad all samples to the same length."
            )
        if (room := room - sum(array.nbytes for array in arrays)) < 0:
            raise UserError(
                f"{origin} has to be read into memory, but it needs over a sixth of the memory or "
                "never ends. Pass the path of its files or a Gluon Dataset instead, which are "
                "read on demand."
            )
        batches.append(_Rows(arrays, _digests(arrays)))
        pads.append(batch.pad or 0)
        skipped = unwritten.count(batch)
    if not batches:
        return [], []
    if type(iterator).__module__ == mx.io.DataIter.__module__:  # it reuses batches, `pad` and all
        if not pads[-1] and skipped is None:
            return None
        pads = [0] * len(batches[1:]) + [pads[-1] or skipped]
    counts = [len(rows.digests) - pad for rows, pad in zip(batches, pads, strict=True)]
    real = [rows.part(slice(count)) for rows, count in zip(batches, counts, strict=True)]
    return real, [batches[-1].part(slice(counts[-1], None))]

"""Finds the rows at the end of a batch that ImageRecordIter has not written.

With round_batch=False it reports no padding, and leaves those rows as they were in memory. It
reuses a few buffers, so a mark in each one's labels shows which rows it skips the next time.
"""

from typing import Any

import numpy as np

from mxtrain.runtime.mxnet_arrays import address_of
from mxtrain.runtime.mxnet_import import mx

_MARK = -(2.0**126)


class UnwrittenRows:
    def __init__(self, iterator: Any) -> None:
        sources = iterator.iters if isinstance(iterator, mx.io.PrefetchingIter) else [iterator]
        # Other iterators may hand out the user's own arrays.
        self._has_buffers = all(isinstance(each, mx.io.MXDataIter) for each in sources)
        self._marked: set[int] = set()

    def count(self, batch: Any) -> int | None:
        """Count the unwritten rows, or return None if the batch's buffer is new.

        This overwrites the batch's labels, so copy them first.
        """
        if not self._has_buffers or batch.data[0].ndim != 4 or batch.label[0].dtype != np.float32:
            return 0
        labels = batch.label[0]
        address = address_of(labels)
        is_marked = labels.asnumpy().reshape(len(labels), -1)[:, 0] == _MARK
        count = int(is_marked.sum()) if address in self._marked else None
        mx.nd.full(labels.shape, _MARK, labels.context, out=labels).wait_to_read()
        self._marked.add(address)
        return count

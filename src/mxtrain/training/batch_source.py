"""How training samples reach the engine: batch by batch, or kept whole on the device."""

import contextlib
import itertools
from collections.abc import Callable, Generator

from mxtrain.data.dataset import Dataset
from mxtrain.data.loading.feed import Batch
from mxtrain.engines.protocol import Input
from mxtrain.job.logs import log
from mxtrain.training.plan import StepInput


def graph_inputs(data: Dataset) -> dict[str, Input]:
    return {name: Input(each.shape, each.dtype) for name, each in data.inputs.items()}


class BatchSource:
    def __init__(self, data: Dataset, resident_bytes: int) -> None:
        self._feed, loader = data.feed, data.feed.loader
        samples = loader.all_samples(resident_bytes) if resident_bytes else None
        self._is_resident = samples is not None
        is_augmented = self._is_resident and loader.augmentation is not None
        self.inputs = graph_inputs(data)
        self.inputs[next(iter(data.inputs))] = Input(
            data.input.shape, data.input.dtype, samples, is_augmented
        )
        if samples is not None:
            log.info("The training samples stay on the device (%.1f MB)", samples.nbytes / 1e6)

    def batches(
        self, prepare: Callable[[Batch, int], StepInput], start: int, stop: int
    ) -> Generator[StepInput, None, None]:
        """Yield `prepare(batch, step)` for the steps from `start` to `stop`."""
        with contextlib.closing(self._feed.batches(start, stop, self._is_resident)) as batches:
            yield from map(prepare, batches, itertools.count(start))

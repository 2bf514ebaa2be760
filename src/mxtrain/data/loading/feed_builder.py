"""Builds this rank's feeds for a job's training, validation and test sets."""

import base64
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from mxtrain.data.images.augmentation import Augmentation
from mxtrain.data.loading.companions import Companions
from mxtrain.data.loading.feed import DecodePool, EvalSet, Feed, Targets, WaitMeter, rows_of
from mxtrain.data.loading.loader import Loader
from mxtrain.data.loading.order import Order
from mxtrain.data.samples import Labels, Samples
from mxtrain.job.communicator import Communicator
from mxtrain.job.errors import UserError, some_of
from mxtrain.job.logs import log
from mxtrain.job.ranks import HostCommunicator, local_rank, local_size
from mxtrain.model.input import ModelInput
from mxtrain.runtime.memory import half_the_memory
from mxtrain.settings.data import DataSettings

_FILLER_BYTES = 4 << 20


@dataclass(frozen=True)
class LabelledSet:
    """The training, the validation or the test set."""

    samples: Samples
    sharded: bool
    sizes: list[int]
    """The sample count of each shard, or just the total if the set is not sharded."""
    targets: Targets

    @property
    def total(self) -> int:
        return sum(self.sizes)

    def order(self, settings: DataSettings, comm: Communicator, seed: int | None = None) -> Order:
        hosts = len(comm.hosts)
        return Order(self.sizes, settings.global_batch(hosts), comm.rank, hosts, seed)


def check_alike(
    train: LabelledSet, other: LabelledSet, model_input: ModelInput, names: Sequence[str]
) -> None:
    """Check that another set's extra inputs and labels have the same shapes as in training."""
    if not (len(train.samples) and len(other.samples)):
        return
    ours, theirs = (
        Companions(each.samples, each.targets, Loader(each.samples, model_input)).shapes
        for each in (train, other)
    )
    inputs = dict(zip(train.samples.inputs, names, strict=False))
    for name in (name for name in ours if ours[name] != theirs[name]):
        raise UserError(
            f"{other.samples.where(int(other.samples.positions[0]))} has "
            f"{f'the input {inputs[name]} with' if name in inputs else 'a label with'} shape "
            f"{theirs[name]}, but the shape in the training data is {ours[name]}. All data must "
            "have the same shapes."
        )


class FeedBuilder:
    """Builds feeds, which share one image cache in call order. All ranks make the same calls."""

    def __init__(
        self,
        settings: DataSettings,
        model_input: ModelInput,
        ranks: Communicator,
        workers: DecodePool,
        cache_bytes: int,
        short_name: Callable[[str], str],
    ) -> None:
        self._settings, self._input = settings, model_input
        self._ranks, self._comm = ranks, HostCommunicator(ranks)
        self._workers, self._short_name = workers, short_name
        self._cache_left = min(cache_bytes, half_the_memory())

    def for_training(self, split: LabelledSet, augmentation: Augmentation | None) -> Feed:
        if max(split.sizes) > 1.25 * min(split.sizes) and self._comm.rank == 0:
            log.warning(
                "The shards are uneven (%s samples), so hosts with fewer samples pad their "
                "batches. Split the data into more files of equal size.",
                some_of([str(size) for size in split.sizes]),
            )
        return self._feed(split, augmentation, training=True)

    def for_evaluation(self, split: LabelledSet) -> EvalSet:
        return EvalSet(
            self._feed(split, None, training=False),
            split.sizes,
            lambda position: self._short_name(split.samples.where(position)),
        )

    def _feed(self, split: LabelledSet, augmentation: Augmentation | None, training: bool) -> Feed:
        settings, spec, samples, targets = self._settings, self._input, split.samples, split.targets
        order = split.order(settings, self._comm, settings.seed if training else None)
        if split.total and 0 in split.sizes:
            filler = self._filler(split, order.local_batch)
            # Pad with a real label too: a user's loss may be infinite at 0, even with weight 0.
            first = rows_of(targets, samples.positions[:1])
            lent = max(self._comm.all_gather([each.tolist() for each in first.values()]), key=any)
            if not len(samples):
                samples, spec, augmentation = filler, ModelInput(spec.shape, spec.dtype), None
                targets = {
                    name: np.array(row * order.local_batch, array.dtype)
                    for (name, array), row in zip(targets.items(), lent, strict=True)
                }
        rank, ranks = local_rank(self._ranks), local_size(self._ranks)
        loader = Loader(samples, spec, augmentation, training, self._cache_left // ranks)
        self._cache_left -= loader.cached_bytes * ranks
        meter = WaitMeter(self._workers.count) if training else None
        return Feed(order, samples, targets, loader, self._workers, meter, rank, ranks)

    def _filler(self, split: LabelledSet, rows: int) -> Samples:
        """Padding for a host with an empty shard. Blank images would skew BatchNorm's means."""
        spec = self._input
        size = math.prod(spec.shape) * np.dtype(spec.dtype).itemsize
        count, lent = min(rows, _FILLER_BYTES // size), ""
        if self._comm.rank == split.sizes.index(max(split.sizes)) and count:
            batch = Loader(split.samples, spec).take(split.samples.spread(count))
            lent = base64.b64encode(batch.tobytes()).decode()
        content = base64.b64decode("".join(self._comm.all_gather(lent))) or bytes(size)
        array = np.frombuffer(content, spec.dtype).reshape(-1, *spec.shape)
        return Samples.of(
            array, Labels(np.zeros((len(array), 1))), str, np.arange(rows) % len(array)
        )

"""Runs a fixed graph over a data set once, and serves its outputs in place of the samples."""

import contextlib
import functools
import hashlib
import json
import os
import tempfile
import time
from collections.abc import Callable, Generator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mxtrain.data.dataset import Dataset
from mxtrain.data.loading.feed import Batch, EvalSet
from mxtrain.engines.fast_path import FastPath
from mxtrain.engines.protocol import Arrays, Engine, Graph, Shortcut
from mxtrain.job.communicator import Interrupted
from mxtrain.job.errors import UserError
from mxtrain.job.logs import log
from mxtrain.job.progress import progress
from mxtrain.job.ranks import local_size
from mxtrain.model.card import ModelCard
from mxtrain.model.input import Normalization
from mxtrain.runtime.cpus import available_threads
from mxtrain.training.batch_source import graph_inputs
from mxtrain.training.checkpoint_format import digest
from mxtrain.training.checkpoints import CheckpointFolder
from mxtrain.training.context import JobContext
from mxtrain.training.gathering import all_gather_arrays

_MOST_BYTES_IN_MEMORY = 256 << 20
_CPU_ROWS = 8
"""A few images at a time keep a layer's output in a CPU's cache."""
_PIXELS, _NUMBERS = Normalization((127.5,), (64.0,)), Normalization((0.0,), (1.0,))
_LOG_SECONDS = 30
_MOMENT_ROWS = 4096


@dataclass(frozen=True)
class _FeatureSet(EvalSet):
    original: EvalSet
    compute: Callable[[], None]

    def batches(self) -> Generator[Batch, None, None]:
        self.compute()
        return super().batches()

    def name(self, index: int) -> str:
        return self.original.name(index)

    def sample(self, index: int) -> NDArray[Any]:
        return self.original.sample(index)


class FeatureCache:
    """Stores a frozen backbone's features. `data` is the data set with features as its samples.

    All hosts call `compute` together before they train on it. `data.train` and `data.validation`
    compute their own when they are first read. Either may raise `Interrupted`.
    """

    def __init__(
        self,
        symbol: Any,
        width: int,
        data: Dataset,
        engine: Engine,
        job: JobContext,
        checkpoint_seconds: float,
        *,
        exact: bool,
    ) -> None:
        """`symbol` gives a row of `width` features for each sample, with no randomness.

        The training features must be `exact` only if the job's final metrics come from them.
        """
        self._exact = exact
        self._names = [name for name in symbol.list_inputs() if name not in data.inputs]
        rows = data.local_batch if engine.choice.gpus else min(data.local_batch, _CPU_ROWS)
        inputs = graph_inputs(data)
        self._graph, self._engine, self._job = Graph(symbol.tojson(), inputs, rows), engine, job
        self._fingerprint, self._checkpoint_seconds = data.fingerprint, checkpoint_seconds
        self._folder = CheckpointFolder(job.checkpoint_dir, keep=0)
        self._weights: Arrays = {}
        self._fast_path: FastPath | None = None
        scale = _PIXELS if data.input.dtype == "uint8" else _NUMBERS
        self._card = ModelCard(
            algorithm="", network="", inputs={**data.inputs}, normalization=scale
        )
        self._originals = {"training": data.train, "validation": data.validation}
        self._rows = {
            name: _empty_rows(len(samples.feed.positions), width)
            for name, samples in self._originals.items()
        }
        self._computed: set[str] = set()
        train, validation = (
            _FeatureSet(
                samples.feed.over(self._rows[name]),
                *(samples.sizes, samples.where, samples),
                functools.partial(self._compute, name),
            )
            for name, samples in self._originals.items()
        )
        feed = data.feed.over(self._rows["training"])
        self.data = replace(
            data, inputs=feed.inputs, feed=feed, train=train, validation=validation, test=None
        )

    def use(self, weights: Arrays) -> None:
        """Set the graph's weights. Call this first; it computes nothing yet."""
        if not self.holds_for(weights):
            self._weights = {name: weights[name] for name in self._names}
            self._computed.clear()
            self._fast_path = None

    def holds_for(self, weights: Arrays) -> bool:
        return all(
            np.array_equal(self._weights.get(name, ()), weights[name]) for name in self._names
        )

    def compute(self) -> None:
        for name in self._originals:
            self._compute(name)

    def moments(self) -> tuple[NDArray[Any], NDArray[Any]]:
        """Each feature's mean and variance over all training samples, the same on every host."""
        sizes, rows = self._originals["training"].sizes, self._rows["training"]
        count = len(rows) if len(sizes) == 1 else sizes[self._host]
        sums = np.zeros((2, rows.shape[1]))
        for first in range(0, count, _MOMENT_ROWS):
            part = rows[first : min(first + _MOMENT_ROWS, count)].astype(np.float64)
            sums += part.sum(axis=0), np.square(part).sum(axis=0)
        if len(sizes) > 1:
            ranks = all_gather_arrays(self._job.comm, {"sums": sums})
            by_host = dict(zip(self._job.comm.hosts, ranks, strict=True))
            sums = np.sum([each["sums"] for each in by_host.values()], axis=0)
        mean, square = sums / sum(sizes)
        return mean, np.maximum(square - mean**2, 0)

    @property
    def _host(self) -> int:
        hosts = self._job.comm.hosts
        return list(dict.fromkeys(hosts)).index(hosts[self._job.comm.rank])

    def _compute(self, name: str) -> None:
        samples, comm = self._originals[name], self._job.comm
        if name in self._computed or not samples.size:
            return
        # Validation gives each rank the same rows every time; training, any of its host's.
        sharded, host = len(samples.sizes) > 1, comm.hosts[comm.rank]
        is_shared = name == "training" and not (sharded and len(set(comm.hosts)) == len(comm.hosts))
        parts = self._saving(samples) if name == "training" else self._parts(samples, 0)
        report = _Reporter(name, samples, is_silent=comm.rank > 0)
        bar = progress(f"Features of {name} samples", samples.size)
        with contextlib.closing(parts), bar as advance:
            for step, part in enumerate(parts, 1):
                ranks = all_gather_arrays(comm, part) if is_shared else []
                own = [it for it, at in zip(ranks, comm.hosts, strict=False) if at == host]
                for each in (own if sharded else ranks) or [part]:
                    self._rows[name][each["indices"]] = each["rows"]
                advance(report(step))
        self._computed.add(name)
        if all(each in self._computed or not it.size for each, it in self._originals.items()):
            self._fast_path = None  # and its copy of the weights

    def _path(self) -> FastPath:
        """Choose the fast path by all hosts' samples, so the host count does not affect it."""
        if not self._fast_path:
            in_bulk = self.data.local_batch >= available_threads()
            self._fast_path = FastPath(
                self._engine, self._graph.symbol, self._weights, self._card, in_bulk=in_bulk
            )
            self._fast_path.expect(sum(each.size for each in self._originals.values()))
        return self._fast_path

    def _parts(self, samples: EvalSet, start: int) -> Generator[Arrays, None, None]:
        """For each batch from `start` on, this rank's samples' `indices` and `rows`."""
        comm, heartbeat = self._job.comm, self._job.heartbeat
        heartbeat.beat("starting")
        exact = self._exact or samples is not self._originals["training"]
        predict = self._path().predictor(self._graph, exact=exact)
        takes_any_count = self._path().shortcut is Shortcut.ONNX_RUNTIME
        nothing = self._rows["training"][:0]
        with contextlib.closing(samples.feed.batches(start, samples.feed.order.steps)) as batches:
            for batch in batches:
                if any(comm.all_gather(heartbeat.stop_requested)):
                    raise Interrupted
                count = int(batch.real.sum())
                size = max(1, count) if takes_any_count else self._graph.rows
                pieces = (np.arange(first, first + size) for first in range(0, count, size))
                started = [
                    predict({n: a.take(at, 0, mode="clip") for n, a in batch.inputs.items()})
                    for at in pieces
                ]
                rows = np.concatenate([nothing, *(wait()[0] for wait in started)])
                heartbeat.beat()
                yield {"indices": batch.indices[:count], "rows": rows[:count]}

    def _saving(self, samples: EvalSet) -> Generator[Arrays, None, None]:
        """Yield all of `_parts`. A long pass saves them with the checkpoints, and resumes."""
        comm, key = self._job.comm, functools.cache(lambda: self._key(samples))
        done = 0
        while all(comm.all_gather(bool(saved := self._folder.features(comm.rank, done, key)))):
            self._job.heartbeat.beat()
            done += len(saved)
            yield from saved
        if done and comm.rank == 0:
            log.info("Resuming with the saved features of %d batches", done)
        unsaved: list[Arrays] = []
        saved_at, is_long = time.monotonic(), done > 0
        most = max(1, _MOST_BYTES_IN_MEMORY // 4 // self._rows["training"].shape[1])
        try:
            for part in self._parts(samples, done):
                unsaved.append(part)
                yield part
                is_due = time.monotonic() - saved_at >= self._checkpoint_seconds
                if comm.all_gather(is_due or len(unsaved) * samples.feed.local_batch > most)[0]:
                    self._folder.save_features(comm.rank, done, key(), unsaved)
                    done, unsaved = done + len(unsaved), []
                    saved_at, is_long = time.monotonic(), True
        except Interrupted:
            is_long = True
            raise
        finally:
            if is_long and unsaved:
                self._folder.save_features(comm.rank, done, key(), unsaved)

    def _key(self, samples: EvalSet) -> str:
        """A digest of everything that determines this rank's features."""
        comm = self._job.comm
        facts = [self._fingerprint, samples.sizes, samples.feed.order.local_batch, local_size(comm)]
        facts += [len(comm.hosts), samples.feed.loader.input, self._engine.choice.engine]
        facts += [shortcut.name] if (shortcut := self._path().shortcut) else []
        # Not the nodes' names, whose numbers differ from one graph to the next.
        facts += [
            (node["op"], node.get("attrs")) for node in json.loads(self._graph.symbol)["nodes"]
        ]
        total = hashlib.sha256(repr(facts).encode() + digest(self._weights))
        for index in range(samples.sizes[self._host] if len(samples.sizes) > 1 else 0):
            total.update(os.fsencode(samples.name(index)))  # a host may get another shard
        return total.hexdigest()


class _Reporter:
    """Logs the progress of a pass."""

    def __init__(self, name: str, samples: EvalSet, *, is_silent: bool) -> None:
        self._name, self._size, self._steps = name, samples.size, samples.feed.order.steps
        self._is_silent, self._logged_step = is_silent, 0
        self._started = self._logged_at = time.monotonic()
        self._log("Computing the features of the %d %s samples, once", samples.size, name)

    def __call__(self, step: int) -> int:
        """Return the number of samples done after this step."""
        now, done = time.monotonic(), self._size * step // self._steps
        if step == self._steps:
            self._log("Computed the features in %.1f s", now - self._started)
        elif now - self._logged_at >= _LOG_SECONDS:
            left = (now - self._logged_at) / (step - self._logged_step) * (self._steps - step)
            self._log("Computed %d of %d, about %.0f s left", done, self._size, left)
            self._logged_at, self._logged_step = now, step
        return done

    def _log(self, *message: Any) -> None:
        if not self._is_silent:
            log.info(*message)


def _empty_rows(count: int, width: int) -> NDArray[Any]:
    """An array for the features. A large one is mapped from a temporary file."""
    size = count * width * 4
    if size <= _MOST_BYTES_IN_MEMORY:
        return np.zeros((count, width), np.float32)
    with tempfile.TemporaryFile() as file:
        try:
            os.posix_fallocate(file.fileno(), 0, size)  # a full disk would otherwise be a SIGBUS
        except OSError as error:
            raise UserError(
                f"The features of {count:,} samples take {size / 1e9:.1f} GB in "
                f"{tempfile.gettempdir()}: {error.strerror}. Make room there, or set TMPDIR."
            ) from None
        return np.memmap(file, np.float32, shape=(count, width))

"""Makes data sets, and opens them as one host or as several on threads."""

import contextlib
import io
import json
import logging
import os
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import HealthCheck, settings
from PIL import Image

from mxtrain.job.channels import Channel, Channels
from mxtrain.job.errors import UserError
from mxtrain.job.logs import log
from tests.support.datasets import open_data

CLASSES = ("ant", "bee", "cat")
quick = settings(
    max_examples=40,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)


def pixels(seed, height=12, width=12):
    return np.random.default_rng(seed).integers(0, 256, (height, width, 3), np.uint8)


def smooth(height=120, width=160):
    """Red grows to the right and green downwards, so a pixel tells where it came from."""
    rows, columns = np.mgrid[:height, :width]
    planes = [columns * 255 / (width - 1), rows * 255 / (height - 1), rows * 0 + 90]
    return np.stack(planes, axis=-1).round().astype(np.uint8)


def encoded(image, kind="PNG", **options):
    buffer = io.BytesIO()
    (image if isinstance(image, Image.Image) else Image.fromarray(image)).save(
        buffer, kind, **options
    )
    return buffer.getvalue()


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def images(count=12, kind="PNG", size=(12, 12)):
    """(name, label, file content), in the order of class folders."""
    made = [(n * 3 // count, encoded(pixels(n, *size), kind)) for n in range(count)]
    suffix = {"PNG": "png", "JPEG": "jpg"}[kind]
    return [
        (f"{CLASSES[label]}/{n:03}.{suffix}", label, content)
        for n, (label, content) in enumerate(made)
    ]


def write_folders(root, entries):
    root.mkdir(parents=True, exist_ok=True)
    for name, _, content in entries:
        write(root / name, content)
    return root


def list_text(entries):
    return "".join(f"{n}\t{label:f}\t{name}\n" for n, (name, label, _) in enumerate(entries))


def write_raw_records(path, records):
    """With MXNet's own writer."""
    from mxtrain.runtime.mxnet_import import mx

    path.parent.mkdir(parents=True, exist_ok=True)
    writer = mx.recordio.MXRecordIO(str(path), "w")
    for record in records:
        writer.write(record)
    writer.close()
    return path


def packed(label, index, content):
    from mxtrain.runtime.mxnet_import import mx

    if isinstance(label, list):  # MXNet's own way to do this is gone from numpy 2
        header = mx.recordio.pack(mx.recordio.IRHeader(0, 0, index, 0), b"")
        return len(label).to_bytes(4, "little") + header[4:] + np.float32(label).tobytes() + content
    return mx.recordio.pack(mx.recordio.IRHeader(0, label, index, 0), content)


def write_records(path, entries, order=None):
    order = range(len(entries)) if order is None else order
    return write_raw_records(path, [packed(entries[n][1], n, entries[n][2]) for n in order])


def serve_pipe(fifo, content):
    """Make a FIFO, and write to it once a reader comes, as SageMaker does."""
    fifo.parent.mkdir(parents=True, exist_ok=True)
    os.mkfifo(fifo)
    threading.Thread(target=fifo.write_bytes, args=(content,), daemon=True).start()


def channels(**given):
    found = {
        name: value if isinstance(value, Channel) else Channel(name, value)
        for name, value in given.items()
        if value is not None
    }
    return Channels(found["train"].path.parent, found)


def opened(train, validation=None, *, comm=None, lists=None, output=None, **hyperparameters):
    found = channels(train=train, validation=validation, train_lst=lists)
    return open_data(found, comm, output, **hyperparameters)


def real_rows(batches):
    batches = list(batches)
    data = np.concatenate([batch.inputs["data"][batch.real] for batch in batches])
    labels = np.concatenate([batch.targets["label"][batch.real] for batch in batches])
    return data, labels, np.concatenate([batch.indices[batch.real] for batch in batches])


def epoch(data):
    """The training samples and their labels, in the data set's own order."""
    samples, labels, indices = real_rows(data.feed.batches(0, data.steps_per_epoch))
    order = np.argsort(indices)
    return samples[order].tolist(), labels[order].tolist()


def read(*arguments, **options):
    with contextlib.closing(opened(*arguments, **options)) as data:
        return (*epoch(data), data.classes)


def warnings_of(*arguments, **options):
    with contextlib.closing(opened(*arguments, **options)) as data:
        return data.description.warnings


def refusal(*arguments, **options):
    with pytest.raises(UserError) as caught:
        read(*arguments, **options)
    return str(caught.value)


def read_or_refused(*arguments, **options):
    """Any other outcome, such as an exception that is not for the user, fails the test."""
    try:
        samples, labels, _ = read(*arguments, **options)
    except UserError as error:
        assert len(str(error)) > 20
    else:
        assert len(samples) == len(labels) > 0


@contextlib.contextmanager
def logged():
    lines, level = [], log.level
    handler = logging.Handler()
    handler.emit = lambda record: lines.append(record.getMessage())
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    try:
        yield lines
    finally:
        log.removeHandler(handler)
        log.setLevel(level)


class _ThreadCommunicator:
    def __init__(self, rank, barrier, messages):
        self.rank, self._barrier, self._messages = rank, barrier, messages
        self.hosts = tuple(f"algo-{n + 1}" for n in range(len(messages)))

    def all_gather(self, value):
        self._messages[self.rank] = json.dumps(value, allow_nan=False)
        self._barrier.wait()
        values = [json.loads(text) for text in self._messages]
        self._barrier.wait()
        return values


def on_hosts(count, work):
    """`work(team)` on each of `count` hosts. Hosts that fall out of step break the barrier."""
    barrier, messages = threading.Barrier(count, timeout=20), [None] * count

    def host(rank):
        try:
            return work(_ThreadCommunicator(rank, barrier, messages))
        except BaseException:
            barrier.abort()
            raise

    with ThreadPoolExecutor(count) as pool:
        hosts = [pool.submit(host, rank) for rank in range(count)]
    errors = [error for one in hosts if (error := one.exception())]
    if errors:
        raise min(errors, key=lambda error: isinstance(error, threading.BrokenBarrierError))
    return [one.result() for one in hosts]

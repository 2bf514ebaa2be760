"""Pipe mode. The first pass is copied to disk, so that it can be shuffled, sharded and resumed."""

import itertools
import os
import select
import time
from pathlib import Path

from mxtrain.data.channels.listing import kind_of_content
from mxtrain.data.formats.record_framing import OnBad, RecordFile
from mxtrain.data.formats.recordio import unpacked
from mxtrain.data.images.files import is_image_content
from mxtrain.data.skipped import BadSample, refusal
from mxtrain.job.channels import Channel
from mxtrain.job.errors import JobError, UserError
from mxtrain.job.logs import log

TIMEOUT_SECONDS = 600.0
_BLOCK_BYTES = 1 << 20
_SNIFFED_BYTES = 4096
_REPORT_BYTES = 1 << 30


def fifo_of(channel: Channel) -> Path:
    return channel.path.with_name(f"{channel.path.name}_0")


def receive(channel: Channel, folder: Path, on_bad: OnBad) -> tuple[Path, str | None]:
    """Copy the pipe into `folder`. Return the copy and its kind (None for an empty pipe)."""
    fifo, copy = fifo_of(channel), folder / channel.name
    _drain(fifo, copy)
    kind = _kind(copy)
    if kind == "recordio":
        file = RecordFile(str(copy), str(fifo))
        found = itertools.islice(file.scan(lambda where, problem: None, _SNIFFED_BYTES), 4)
        heads = [head for *_, head in found]
        if any(map(is_image_content, heads)):
            return copy, "manifest records"
        # RecordWrapperType is often set for .rec files that have no second wrapping.
        if channel.record_wrapped and not any(is_image_content(unpacked(head)) for head in heads):
            copy = _unwrap(file, copy.with_name(f"{copy.name}-objects"), on_bad)
            kind = _kind(copy)
    if kind is None and copy.stat().st_size:
        raise UserError(
            f"{fifo} contains neither RecordIO nor a table. To pipe images, use an augmented "
            "manifest with RecordWrapperType=RecordIO. Other formats need File or FastFile mode."
        )
    return copy, kind


def _kind(path: Path) -> str | None:
    with path.open("rb") as file:
        return kind_of_content(file.read(_SNIFFED_BYTES))


def _drain(fifo: Path, copy: Path) -> None:
    deadline = time.monotonic() + TIMEOUT_SECONDS
    if not fifo.exists():
        log.info("Waiting for the pipe %s.", fifo)
    while not fifo.exists():
        if time.monotonic() > deadline:
            raise _silent(fifo)
        time.sleep(0.05)
    total = 0
    try:
        descriptor = os.open(fifo, os.O_RDONLY | os.O_NONBLOCK)
    except OSError as error:
        raise UserError(f"Cannot open {fifo}: {error.strerror}. Check its permissions.") from None
    # Before a writer connects, read() would return EOF immediately, whereas poll() waits.
    waiter = select.poll()
    waiter.register(descriptor, select.POLLIN)
    try:
        with copy.open("wb") as out:
            while True:
                if not waiter.poll(TIMEOUT_SECONDS * 1000):
                    raise _silent(fifo)
                if not (block := os.read(descriptor, _BLOCK_BYTES)):
                    break
                total += out.write(block)
                if total % _REPORT_BYTES < len(block):
                    log.info("Received %d GiB from %s.", total >> 30, fifo)
    except OSError as error:
        raise _no_room(fifo, copy, error) from None
    finally:
        os.close(descriptor)


def _unwrap(file: RecordFile, objects: Path, on_bad: OnBad) -> Path:
    """Write the stream as it would have arrived without RecordWrapperType."""
    try:
        with objects.open("wb") as out:
            for number, offset, size, head in file.scan(on_bad, _SNIFFED_BYTES):
                try:
                    out.write(file.read(offset, size))
                except BadSample as problem:
                    raise refusal(f"{file.origin}, record {number}", problem) from None
                if b"\0" not in head and kind_of_content(head) == "table":
                    out.write(b"\n")
        Path(file.path).unlink()
    except OSError as error:
        raise _no_room(file.origin, objects, error) from None
    return objects


def _silent(fifo: Path) -> JobError:
    return JobError(
        f"No data arrived from the pipe {fifo} for {TIMEOUT_SECONDS:.0f} seconds. Check the "
        "channel's S3 URI, or use File mode."
    )


def _no_room(fifo: object, copy: Path, error: OSError) -> UserError:
    return UserError(
        f"Cannot copy the pipe {fifo} to {copy}: {error.strerror}. Increase volume_size to fit the "
        "data, or use FastFile mode, which needs no disk space."
    )

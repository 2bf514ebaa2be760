"""Shares a fixed amount of memory among the request bodies that are still arriving.

When it runs out, active uploads pause and finish one at a time, and stalled ones are dropped.
"""

import asyncio
import time
from collections.abc import Callable

from uvicorn.protocols.http.flow_control import FlowControl

from mxtrain.serving.config import MEGABYTE
from mxtrain.serving.messages import HttpError

MAX_UPLOAD_BYTES = 256 * MEGABYTE
MIN_BYTES_PER_SECOND = 64 << 10
_USUAL_BYTES = 6 * MEGABYTE
"""The largest body that SageMaker sends to an endpoint."""


class Uploads:
    def __init__(self, max_body_bytes: int) -> None:
        self.room = max(MAX_UPLOAD_BYTES, 2 * max_body_bytes)
        self.in_progress: dict[Upload, None] = {}
        self.waiting: set[Upload] = set()
        self.favoured: Upload | None = None

    def make_room(self) -> None:
        if self.room >= 0 and not self.waiting:
            return
        second_ago = time.monotonic() - 1
        for each in list(self.in_progress):
            if each not in self.waiting and each.progressed_at < second_ago:
                each.drop(HttpError(503, "The server is busy, and this upload was too slow."))
        if self.room >= 0:
            # Resume only as many as can finish. The newest go first, or they could queue behind
            # many that are about to stall.
            newest = (each for each in reversed(self.in_progress) if each in self.waiting)
            for each in list(newest)[: 1 + self.room // _USUAL_BYTES]:
                each.resume()
        elif self.waiting and not self.favoured:
            self.favoured = max(self.waiting, key=lambda each: each.size)
            self.favoured.resume()


class Upload(FlowControl):
    """One connection's upload. It acts as uvicorn's flow control, so it can pause reading."""

    def __init__(
        self, transport: asyncio.Transport, uploads: Uploads, drop: Callable[[HttpError], None]
    ) -> None:
        super().__init__(transport)
        self._all, self.drop = uploads, drop
        self.size, self.progressed_at = 0, 0.0

    def add(self, count: int) -> None:
        uploads, before = self._all, self.size
        self.size += count
        uploads.room -= count
        if not before:
            uploads.in_progress[self], self.progressed_at = None, time.monotonic()
        if self.size // MIN_BYTES_PER_SECOND > before // MIN_BYTES_PER_SECOND:
            self.progressed_at = time.monotonic()
            if uploads.room < 0 and uploads.favoured is not self:
                uploads.waiting.add(self)
                self.pause_reading()
                asyncio.get_running_loop().call_soon(uploads.make_room)

    def end(self) -> None:
        uploads = self._all
        uploads.room += self.size
        self.size = 0
        uploads.in_progress.pop(self, None)
        if uploads.waiting:
            uploads.waiting.discard(self)
            asyncio.get_running_loop().call_soon(uploads.make_room)
        if uploads.favoured is self:
            uploads.favoured = None

    def resume(self) -> None:
        self._all.waiting.remove(self)
        self.progressed_at = time.monotonic()
        self.resume_reading()

    def resume_reading(self) -> None:
        if self not in self._all.waiting:
            super().resume_reading()

"""Limits on clients: the number of connections, header size and time.

uvicorn's fast parser has no such limits, and its `limit_concurrency` would reject `/ping` too.
When connections run out, the one that has been idle longest is closed.
"""

import asyncio
import collections
import contextlib
import fcntl
import http
import resource
import socket
import sys
import termios
from typing import Any

import httptools
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from mxtrain.serving.config import ServerConfig
from mxtrain.serving.messages import JSON, HttpError, Reply
from mxtrain.serving.uploads import Upload, Uploads

MAX_CONNECTIONS = 4096
MAX_HEADER_BYTES = 16 << 10
MAX_HEADERS = 100
MAX_PIPELINED = 16
HEADER_SECONDS = 10
# Longer than proxies keep an idle connection, so that we never close one as they reuse it.
IDLE_SECONDS = 650
_WATCH_SECONDS = 0.25


class Connections:
    """The open connections, ordered with the longest idle first."""

    def __init__(self, config: ServerConfig) -> None:
        self.open: collections.OrderedDict[Connection, None] = collections.OrderedDict()
        self.timeout, self.header_seconds = config.timeout, min(HEADER_SECONDS, config.timeout)
        self.uploads = Uploads(config.max_body_bytes)
        # The other half of the file descriptors is for workers and model files.
        self._max_connections = min(MAX_CONNECTIONS, _allow_files(4 * MAX_CONNECTIONS) // 2)

    def add(self, connection: "Connection") -> None:
        if len(self.open) >= self._max_connections:
            for oldest in self.open:
                if not oldest.awaits_reply:
                    oldest.drop(HttpError(503, "The server has too many connections. Try again."))
                    break
        self.open[connection] = None

    def drop_all(self, error: HttpError) -> None:
        for connection in [each for each in self.open if not each.awaits_reply]:
            connection.drop(error)

    async def enforce_deadlines(self) -> None:
        loop = asyncio.get_running_loop()
        while True:
            await asyncio.sleep(_WATCH_SECONDS)
            for connection in list(self.open):
                connection.check(loop.time())
            self.uploads.make_room()


class Connection(HttpToolsProtocol):
    """uvicorn's HTTP connection, with the limits enforced."""

    def __init__(self, all_connections: Connections, **arguments: Any) -> None:
        super().__init__(**arguments)
        self._all = all_connections
        self._framing_bytes = 0
        """Bytes since the last piece of a body: headers, or a chunk's own header or trailers."""
        self._received = self._answered = self._unsent_bytes = 0
        self._is_in_request = self._is_half_closed = False
        self._unanswered: list[Any] = []
        self._deadline = self._read_deadline = self.loop.time() + IDLE_SECONDS

    @property
    def awaits_reply(self) -> bool:
        """Whether the client is waiting for the server, rather than the other way round."""
        return self._received > self._answered and not self._unsent_bytes

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self.flow = self._upload = Upload(transport, self._all.uploads, self.drop)
        self._all.add(self)

    def connection_lost(self, exc: Exception | None) -> None:
        self._forget()
        super().connection_lost(exc)

    def drop(self, error: HttpError | None = None) -> None:
        """Closes immediately, sending `error` if it would be the client's next expected reply."""
        if error and self._is_in_request and self._received == self._answered:
            self.transport.write(_as_http(error.reply))
        self._forget()
        self.transport.abort()

    def check(self, now: float) -> None:
        if (unsent := self._count_unsent()) != self._unsent_bytes:
            self._unsent_bytes, self._read_deadline = unsent, now + self._all.timeout
        elif (unsent and now > self._read_deadline) or (self._is_half_closed and self._was_reset()):
            self.drop()
        elif now > self._deadline and not self.awaits_reply:
            self.drop(HttpError(408, "The request did not arrive in time. Send it again."))

    def data_received(self, data: bytes) -> None:
        self._unset_keepalive_if_required()
        self._all.open.move_to_end(self)
        self._framing_bytes += len(data)
        try:
            self._parse(data)
        except (HttpError, httptools.HttpParserError) as error:
            own = (each for each in (error, error.__context__) if isinstance(each, HttpError))
            self.drop(next(own, HttpError(400, "The request is not valid HTTP/1.1.")))

    def _parse(self, data: bytes) -> None:
        while data:
            try:
                self.parser.feed_data(data)
                break
            except httptools.HttpParserUpgrade as upgrade:
                # Java's client and curl offer an HTTP/2 upgrade, which makes the parser skip the
                # body. So feed the request to a new parser, without the offer.
                data = self._head_without_upgrade() + data[upgrade.args[0] :]
                self.parser = httptools.HttpRequestParser(self)
        if self._framing_bytes > MAX_HEADER_BYTES or len(self.headers or ()) > MAX_HEADERS:
            raise _too_many_headers()

    def on_message_begin(self) -> None:
        if len(self.pipeline) >= MAX_PIPELINED:
            raise HttpError(429, "Too many requests are pipelined.")
        super().on_message_begin()
        self._is_in_request, self._deadline = True, self.loop.time() + self._all.header_seconds

    def on_headers_complete(self) -> None:
        if len(self.headers) > MAX_HEADERS or (
            self._framing_bytes > MAX_HEADER_BYTES  # which may count the body's start
            and len(self.url) + sum(len(n) + len(v) for n, v in self.headers) > MAX_HEADER_BYTES
        ):
            raise _too_many_headers()
        self._framing_bytes, self._deadline = 0, self.loop.time() + self._all.timeout
        if not self.parser.should_upgrade():
            super().on_headers_complete()
            self._unanswered.append(self.cycle)

    def on_body(self, body: bytes) -> None:
        self._framing_bytes = 0
        if self._received >= self._answered:  # a rejected request's body is discarded
            self._upload.add(len(body))
        super().on_body(body)

    def on_message_complete(self) -> None:
        if not self.parser.should_upgrade():
            self._received += 1
            self._framing_bytes, self._is_in_request = 0, False
            self._deadline = self.loop.time() + IDLE_SECONDS
            self._upload.end()
            super().on_message_complete()

    def on_response_complete(self) -> None:
        self._answered += 1
        del self._unanswered[:1]
        if self._answered > self._received:
            self._upload.end()
            if self.expect_100_continue:
                self.transport.close()  # the client may or may not send the body now
        else:
            seconds = self._all.timeout if self._is_in_request else IDLE_SECONDS
            self._deadline = self.loop.time() + seconds
        if self._is_half_closed and self._answered >= self._received:
            self.transport.close()
        super().on_response_complete()

    def eof_received(self) -> bool:  # type: ignore[override]
        """Distinguishes a client that has disconnected from one that has only finished sending.

        Both look the same until the reply's first byte, which the former answers with a reset.
        """
        self._is_half_closed = self._received > self._answered
        is_only_request = self._received == self._answered + 1 and not self._is_in_request
        if is_only_request and not self.cycle.response_started:
            self.cycle.transport = _FirstByteSent(self.transport)  # type: ignore[assignment]
        return self._is_half_closed

    def _was_reset(self) -> bool:
        own_socket = self.transport.get_extra_info("socket")
        return bool(own_socket and own_socket.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR))

    def _head_without_upgrade(self) -> bytes:
        method, version = self.parser.get_method(), self.parser.get_http_version().encode()
        if method == b"CONNECT":
            raise HttpError(405, "This server is not a proxy.")
        headers = [b"%b: %b\r\n" % each for each in self.headers if each[0] != b"upgrade"]
        return b"%b %b HTTP/%b\r\n%b\r\n" % (method, self.url, version, b"".join(headers))

    def _count_unsent(self) -> int:
        """Unsent bytes, including the kernel's queue, which a slow reader takes long to drain."""
        if not (own := self.transport.get_write_buffer_size()):
            return 0
        queued = fcntl.ioctl(self.transport.get_extra_info("socket"), termios.TIOCOUTQ, bytes(4))
        return own + int.from_bytes(queued, sys.byteorder)

    def _forget(self) -> None:
        self._upload.end()
        self._all.open.pop(self, None)
        while self._unanswered:  # uvicorn notifies only the last of several pipelined requests
            cycle = self._unanswered.pop()
            cycle.disconnected = True
            cycle.message_event.set()


class _FirstByteSent:
    """A transport on which the H of the next `HTTP/1.1` has been sent ahead."""

    def __init__(self, transport: asyncio.Transport) -> None:
        self._transport, self._sent = transport, 1
        transport.write(b"H")

    def write(self, data: bytes) -> None:
        self._transport.write(data[self._sent :])
        self._sent = 0

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transport, name)


def _too_many_headers() -> HttpError:
    return HttpError(
        431,
        f"A request may have at most {MAX_HEADERS} headers, {MAX_HEADER_BYTES >> 10} KiB in total.",
    )


def _as_http(reply: Reply) -> bytes:
    head = (
        f"HTTP/1.1 {reply.status} {http.HTTPStatus(reply.status).phrase}\r\n"
        f"content-type: {JSON}\r\ncontent-length: {len(reply.body)}\r\nconnection: close\r\n\r\n"
    )
    return head.encode() + reply.body


def _allow_files(wanted: int) -> int:
    """Raises this process's limit on open files as far as it may, and returns the limit."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with contextlib.suppress(OSError, ValueError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(wanted, hard)), hard))
    return resource.getrlimit(resource.RLIMIT_NOFILE)[0]

"""Bounded JSON messages over a socket."""

import contextlib
import json
import socket
import struct
import threading
from collections.abc import Callable, Iterator
from typing import Any

MAX_MESSAGE_BYTES = 16 << 20
_MAX_HANDSHAKE_BYTES = 256 << 10
_HANDSHAKE_SECONDS = 5.0
_MAX_PENDING_HANDSHAKES = 256
_HEADER = struct.Struct("!4sQ")
_MAGIC = b"mxt1"

Message = dict[str, Any]


class Disconnected(Exception):
    """The other end closed, stayed silent too long, or does not speak this protocol."""


class WrongPeer(Disconnected):
    """Something is listening on that port, but it is not this job."""


class Connection:
    def __init__(self, link: socket.socket) -> None:
        self.socket = link
        self._sending = threading.Lock()
        if link.family != socket.AF_UNIX:
            link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def send(self, message: Message) -> None:
        self.send_bytes(json.dumps(message).encode())

    def notify(self, kind: str, **details: Any) -> None:
        """Send a message, and leave it to the reading thread to notice a lost connection."""
        with contextlib.suppress(Disconnected):
            self.send({"kind": kind, **details})

    def receive(self, limit: int = MAX_MESSAGE_BYTES) -> Message:
        try:
            message = json.loads(self.receive_bytes(limit))
        except (ValueError, RecursionError):
            raise Disconnected("it sent something other than JSON") from None
        if not isinstance(message, dict):
            raise Disconnected("it sent something other than a JSON object")
        return message

    def messages(self) -> Iterator[Message]:
        """Every message until the connection ends."""
        with contextlib.suppress(Disconnected):
            while True:
                yield self.receive()

    def send_bytes(self, content: bytes) -> None:
        try:
            with self._sending:
                self.socket.sendall(_HEADER.pack(_MAGIC, len(content)) + content)
        except OSError as error:
            raise Disconnected(str(error)) from None

    def receive_bytes(self, limit: int) -> bytearray:
        magic, size = _HEADER.unpack(self._read(_HEADER.size))
        if magic != _MAGIC or size > limit:
            raise Disconnected("it sent an unrecognized or oversized message")
        return self._read(size)

    def close(self) -> None:
        self.socket.close()

    def _read(self, size: int) -> bytearray:
        content = bytearray(size)
        rest = memoryview(content)
        while rest:
            try:
                received = self.socket.recv_into(rest)
            except OSError as error:
                raise Disconnected(str(error)) from None
            if not received:
                raise Disconnected("the connection closed")
            rest = rest[received:]
        return content


def in_background(work: Callable[..., object], *args: Any) -> threading.Thread:
    thread = threading.Thread(target=work, args=args, daemon=True)
    thread.start()
    return thread


def accept_peers(
    listener: socket.socket, identity: str, on_connect: Callable[[Connection, Message], object]
) -> None:
    """Pass each connection whose handshake has `identity` to `on_connect`, and drop all others."""
    slots = threading.Semaphore(_MAX_PENDING_HANDSHAKES)

    def check(link: socket.socket) -> None:
        try:
            link.settimeout(_HANDSHAKE_SECONDS)
            connection = Connection(link)
            handshake = connection.receive(_MAX_HANDSHAKE_BYTES)
            if handshake.get("job") != identity:
                raise Disconnected("it belongs to another job")
            link.settimeout(None)
            connection.send({"job": identity})
            on_connect(connection, handshake)
        except (Disconnected, OSError):
            link.close()
        finally:
            slots.release()

    def accept() -> None:
        with contextlib.suppress(OSError):  # the listener was closed
            while slots.acquire():
                # One thread each, so that a silent client does not block the others.
                in_background(check, listener.accept()[0])

    in_background(accept)


def connect_to_peer(
    address: str, port: int, identity: str, *, timeout: float = _HANDSHAKE_SECONDS, **details: Any
) -> Connection:
    """Connect to a listener that `accept_peers` serves, or will serve within `timeout`."""
    try:
        connection = Connection(socket.create_connection((address, port), timeout))
    except OSError as error:
        raise Disconnected(error.strerror or str(error)) from None
    try:
        connection.send({"job": identity, **details})
        # A socket can connect to itself on loopback, and would then read its own handshake.
        if connection.receive(_MAX_HANDSHAKE_BYTES) != {"job": identity}:
            raise Disconnected("it belongs to another job")
    except Disconnected:
        connection.close()
        raise WrongPeer(f"another program is using its port {port}") from None
    connection.socket.settimeout(None)
    return connection

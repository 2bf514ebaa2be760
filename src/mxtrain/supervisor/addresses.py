"""Resolves the addresses of a job's hosts, and chooses the ports they connect on."""

import contextlib
import os
import socket

from mxtrain.job.config import Hosts
from mxtrain.job.errors import UserError

LOOPBACK_VARIABLE = "MXTRAIN_LOOPBACK"
"""If set to 1, every host name resolves to this machine."""
PORT_VARIABLE = "MXTRAIN_PORT"
_FIRST_PORT = 7391
_PORT_COUNT = 4


def control_ports() -> range:
    """The candidate ports. The leader takes the first free one, and the other hosts try each."""
    first = os.environ.get(PORT_VARIABLE, str(_FIRST_PORT))
    if not first.isdecimal() or not 0 < int(first) <= 65536 - _PORT_COUNT:
        raise UserError(f"{PORT_VARIABLE} must be a port number up to {65536 - _PORT_COUNT}.")
    return range(int(first), int(first) + _PORT_COUNT)


def resolve(host: str) -> str | None:
    """The host's IPv4 address (MXNet's servers need IPv4), or None if it is not in DNS yet."""
    if os.environ.get(LOOPBACK_VARIABLE) == "1":
        return "127.0.0.1"
    try:
        return socket.gethostbyname(host)
    except (OSError, UnicodeError):
        return None


def own_address(hosts: Hosts) -> str | None:
    """This host's address on the route to its peers.

    The declared interface may not exist and the host's own name may resolve to loopback, so
    the routing table is asked. Connecting a UDP socket sends nothing.
    """
    for peer in hosts.all:
        if peer != hosts.current and (address := resolve(peer)):
            with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as probe:
                if probe.connect_ex((address, _FIRST_PORT)) == 0:
                    return probe.getsockname()[0]
    return None


def listen_for_peers(address: str) -> socket.socket:
    for port in control_ports():
        with contextlib.suppress(OSError):
            return socket.create_server((address, port), backlog=256)
    raise ports_taken(address)


def ports_taken(where: str) -> UserError:
    ports = control_ports()
    return UserError(
        f"ports {ports[0]} to {ports[-1]} on {where} are all taken by other programs. Free one, "
        f"or set the environment variable {PORT_VARIABLE} to another port on every host."
    )


def reserve_port(address: str, port: int = 0) -> socket.socket:
    """Reserve a port, by default any free one. It is not reassigned, but a server can bind it."""
    holder = socket.socket()
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    try:
        holder.bind((address, port))
    except OSError:
        holder.close()
        raise
    return holder

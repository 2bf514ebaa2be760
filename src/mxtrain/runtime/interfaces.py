"""The machine's network interfaces."""

import contextlib
import fcntl
import socket

_GET_ADDRESS = 0x8915  # SIOCGIFADDR
_REQUEST_BYTES, _ADDRESS_BYTES = 40, slice(20, 24)


def interface_of(address: str) -> str | None:
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as probe:
        for _, name in socket.if_nameindex():
            with contextlib.suppress(OSError):  # it has no IPv4 address
                reply = fcntl.ioctl(probe, _GET_ADDRESS, name.encode().ljust(_REQUEST_BYTES, b"\0"))
                if socket.inet_ntoa(reply[_ADDRESS_BYTES]) == address:
                    return name
    return None

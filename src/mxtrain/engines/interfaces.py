"""This host's network interfaces."""

import contextlib
import fcntl
import socket

from mxtrain.job.errors import UserError

_GET_ADDRESS = 0x8915  # SIOCGIFADDR
_REQUEST_BYTES, _ADDRESS_BYTES = 40, slice(20, 24)


def interface_of(address: str) -> str:
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as probe:
        for _, name in socket.if_nameindex():
            with contextlib.suppress(OSError):  # it has no IPv4 address
                reply = fcntl.ioctl(probe, _GET_ADDRESS, name.encode().ljust(_REQUEST_BYTES, b"\0"))
                if socket.inet_ntoa(reply[_ADDRESS_BYTES]) == address:
                    return name
    raise UserError(
        f"No network interface has {address} as its first address. Set the environment variable "
        "NCCL_SOCKET_IFNAME to the interface that reaches the other hosts."
    )

"""Which of this machine's users is at the other end of a TCP connection."""

import ipaddress
import struct
from contextlib import suppress
from typing import Any

# As getpeername() gives it: the IP address and the port come first.
Endpoint = tuple[Any, ...]

_ESTABLISHED = "01"


def user_id(client: Endpoint, server: Endpoint) -> int | None:
    """Return the client's uid, or None if it is on another machine or this is not Linux."""
    # Either end may reach an IPv4 address through an IPv6 socket.
    for table, size in (("tcp", 4), ("tcp6", 16)):
        wanted = f" {_in_proc(client, size)} {_in_proc(server, size)} {_ESTABLISHED} "
        with suppress(OSError), open(f"/proc/net/{table}", encoding="ascii") as sockets:
            for line in sockets:
                if wanted in line:
                    return int(line.split()[7])
    return None


def _in_proc(endpoint: Endpoint, size: int) -> str:
    """Format an endpoint as /proc/net does: 32-bit words in the machine's byte order."""
    packed = ipaddress.ip_address(endpoint[0]).packed
    mapped_prefix = bytes(10) + b"\xff\xff"
    packed = packed.removeprefix(mapped_prefix)
    if len(packed) < size:
        packed = mapped_prefix + packed
    words = "".join(f"{word:08X}" for (word,) in struct.iter_unpack("=I", packed))
    return f"{words}:{endpoint[1]:04X}"

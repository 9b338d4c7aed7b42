"""The addresses at which a listening socket can be reached."""

import ipaddress
import re
import socket

import psutil

from gpufleet_proto.errors import InputError
from gpufleet_proto.tokens import join_address, split_address

_VIRTUAL_INTERFACES = ("docker", "br-", "veth", "virbr", "cni", "flannel")


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def is_wildcard(host: str) -> bool:
    return host in ("0.0.0.0", "::")


def reachable_addresses(listen: str) -> list[str]:
    """Return the addresses to advertise. Agents try each, and trust only the pinned CA."""
    host, port = split_address(listen)
    if not is_wildcard(host):
        return [listen]
    own = [
        address.address
        for interface, addresses in psutil.net_if_addrs().items()
        for address in addresses
        if address.family == socket.AF_INET and not is_loopback(address.address)
        if not interface.startswith(_VIRTUAL_INTERFACES)
    ]
    names = re.findall(r"^[A-Za-z0-9.-]+$", socket.gethostname())
    # Loopback first: it costs another machine nothing, and this one then needs no network.
    return [join_address(name, port) for name in dict.fromkeys(["127.0.0.1", *own[:4], *names])]


def cannot_listen(address: str, flag: str) -> InputError:
    """Return the error for a failed bind. gRPC gives no reason, so a plain socket finds it."""
    host, port = split_address(address)
    why = "it cannot be bound"
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        socket.create_server((host, port), family=family).close()
    except OSError as error:
        why = (error.strerror or why).partition(" (")[0].lower()
    return InputError(f"Cannot listen on {address}: {why}. Free it, or choose another with {flag}.")

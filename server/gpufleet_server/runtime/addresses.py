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
    """An agent tries each in turn, and sends nothing to one that does not show the pinned CA."""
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
    return [join_address(one, port) for one in dict.fromkeys(["127.0.0.1", *own[:4], *names])]


def cannot_listen(address: str, flag: str) -> InputError:
    """gRPC does not say why binding failed, so it is tried again with a plain socket."""
    host, port = split_address(address)
    why = "it cannot be bound"
    try:
        socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET
        ).close()
    except OSError as error:
        why = (error.strerror or why).partition(" (")[0].lower()
    return InputError(f"Cannot listen on {address}: {why}. Free it, or choose another with {flag}.")

"""What an address in the settings means for a listener."""

import ipaddress
import socket
from typing import NamedTuple

from agentfense_proto.errors import InvalidConfigurationError

LOOPBACK_HOSTS = ("127.0.0.1", "::1")


class Listening(NamedTuple):
    loopback: tuple[str, ...]
    """At most one address of each family."""
    other: str | None
    port: int

    @classmethod
    def on(cls, address: str) -> "Listening":
        host, _, port = address.rpartition(":")
        if host == "localhost":
            return cls(_available(LOOPBACK_HOSTS), None, int(port))
        parsed = ipaddress.ip_address(host.strip("[]") or ("::" if _available(("::",)) else "0.0.0.0"))
        if parsed.is_loopback:
            return cls((str(parsed),), None, int(port))
        loopback = (
            _available(LOOPBACK_HOSTS[: 1 if parsed.version == 4 else 2]) if parsed.is_unspecified else ()
        )
        return cls(loopback, str(parsed), int(port))


def with_port(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def cannot_listen(address: str) -> InvalidConfigurationError:
    return InvalidConfigurationError(
        f"Cannot listen on {address}", hint="Stop the program that has that port, or name another address."
    )


def _available(hosts: tuple[str, ...]) -> tuple[str, ...]:
    """A host may have IPv6 turned off."""
    found = []
    for host in hosts:
        try:
            with socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET) as probe:
                probe.bind((host, 0))
        except OSError:
            continue
        found.append(host)
    return tuple(found)

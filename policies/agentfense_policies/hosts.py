"""Where a connection goes, and the patterns that name such places."""

import re
from contextlib import suppress
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address, ip_network
from typing import NamedTuple

IpAddress = IPv4Address | IPv6Address

WEB_PORTS = (80, 443)
_NAME = re.compile(r"(?=.{1,253}$)([a-z0-9_-]{1,63}\.)*[a-z0-9_-]{1,63}")
# The C library reads 2130706433, 127.1 and 0x7f.1 as addresses.
_ENDS_IN_A_NUMBER = re.compile(r"(^|\.)(\d+|0x[0-9a-f]*)$")
_HOST_AND_PORT = re.compile(r"(?:\[(?P<v6>[^\]]+)\]|(?P<other>[^:]+))(?::(?P<port>\*|[0-9]{1,5}))?")
_GLOBAL_UNICAST, _NAT64 = IPv6Network("2000::/3"), IPv6Network("64:ff9b::/96")
# Python counts these as global, in some or all of its versions. The last is Azure's link to a VM's host.
_NOT_PUBLIC = tuple(map(IPv4Network, ("192.0.0.0/24", "224.0.0.0/4", "168.63.129.16/32")))


def plain_address(text: str) -> IpAddress:
    address = ip_address(text)
    return (address.ipv4_mapped if isinstance(address, IPv6Address) else None) or address


def is_public(address: IpAddress) -> bool:
    if isinstance(address, IPv4Address):
        return address.is_global and not any(address in network for network in _NOT_PUBLIC)
    if carried := IPv4Address(address.packed[-4:]) if address in _NAT64 else address.sixtofour:
        return is_public(carried)
    return address in _GLOBAL_UNICAST and address.is_global


class Target(NamedTuple):
    host: str
    """A name in lower case, or an address in its usual spelling."""
    port: int

    @classmethod
    def parse(cls, written: str, default_port: int | None = None) -> "Target":
        host, port = _split(written)
        if port == "*" or not (port or default_port):
            raise ValueError(f"{written[:300]!r} names no port")
        number = int(port or default_port or 0)
        with suppress(ValueError):
            return cls(str(plain_address(host)), number)
        return cls(_checked_name(host), number)

    @property
    def address(self) -> IpAddress | None:
        return ip_address(self.host) if ":" in self.host or _ENDS_IN_A_NUMBER.search(self.host) else None

    @property
    def as_entry(self) -> str:
        """What a profile would list for it."""
        return str(self).rpartition(":")[0] if self.port in WEB_PORTS else str(self)

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


class HostPattern(NamedTuple):
    host: str | IPv4Network | IPv6Network
    """A name, `*.` and a name, `*` alone, or addresses."""
    ports: tuple[int, ...]
    """Empty for every port."""

    @classmethod
    def parse(cls, written: str, usual_ports: tuple[int, ...] = WEB_PORTS) -> "HostPattern":
        host, port = _split(written.strip())
        ports = () if port == "*" or (host == "*" and not port) else (int(port),) if port else usual_ports
        if host == "*":
            return cls(host, ports)
        if "/" in host:
            return cls(ip_network(host), ports)
        with suppress(ValueError):
            return cls(ip_network(plain_address(host)), ports)
        wildcard = "*." if host.startswith("*.") else ""
        return cls(wildcard + _checked_name(host.removeprefix(wildcard).encode("idna").decode()), ports)

    def matches(self, target: Target) -> bool:
        address = target.address
        if self.ports and target.port not in self.ports:
            return False
        if not isinstance(self.host, str):
            return address is not None and address in self.host
        if address is not None:
            return self.host == "*" and is_public(address)
        return target.host.endswith(self.host[1:]) if self.host[0] == "*" else target.host == self.host


def _split(written: str) -> tuple[str, str | None]:
    parts = _HOST_AND_PORT.fullmatch(written.lower()) if "%" not in written else None
    if not parts or (parts["port"] not in (None, "*") and not 0 < int(parts["port"]) < 65_536):
        raise ValueError(
            f"{written[:300]!r} is not a host such as example.com, example.com:8443, 192.0.2.1 or [2001:db8::1]"
        )
    return parts["v6"] or parts["other"], parts["port"]


def _checked_name(written: str) -> str:
    name = written.removesuffix(".")
    if not _NAME.fullmatch(name) or _ENDS_IN_A_NUMBER.search(name):
        raise ValueError(f"{written[:300]!r} is neither a host's name nor an address")
    return name

"""Opens the connections that a profile allows, to the very addresses that were checked."""

import os
import socket
import ssl
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import cached_property, lru_cache
from typing import NamedTuple

import h11
import psutil

from agentfense_policies.hosts import IpAddress, Target, plain_address
from agentfense_policies.network import Profile, Refusal, Route

_SECONDS_FOR_EACH_ADDRESS, _HANDSHAKE_SECONDS = 10, 30
_OWN_PORT = Refusal("it is a port of this server", "")


class RefusedError(Exception):
    def __init__(self, target: Target, refusal: Refusal) -> None:
        self.target, self.refusal = target, refusal


class Dialled(NamedTuple):
    socket: socket.socket
    address: IpAddress
    route: Route | None


class Dialler:
    def __init__(self, uid: int) -> None:
        self._uid = uid
        self.own_ports: set[int] = set()

    def dial(
        self, profile: Profile, target: Target, hold: Callable[[socket.socket], None], *, is_tunnel: bool
    ) -> Dialled:
        """`hold` gets each socket before it is used. Without `is_tunnel`, it may end at an upstream proxy."""
        route = profile.route_for(target)
        try:
            addresses = self._checked(profile, target, _resolve(target))
        except socket.gaierror:
            if route is None:
                raise
            addresses = []  # Behind a proxy, a host often cannot look up outside names.
        if route is None:
            return Dialled(*self._connect(addresses, target.port, hold), None)
        connection, address = self._connect(_resolve(route.proxy), route.proxy.port, hold)
        if is_tunnel:
            with ExitStack() as undo:
                _ask_for_tunnel(undo.enter_context(connection), route, target)
                undo.pop_all()
        return Dialled(connection, address, route)

    def dial_tls(self, profile: Profile, target: Target, hold: Callable[[socket.socket], None]) -> Dialled:
        plain = self.dial(profile, target, hold, is_tunnel=True)
        with ExitStack() as undo, plain.socket:
            secured = undo.enter_context(
                self._tls.wrap_socket(
                    plain.socket,
                    server_hostname=target.host,
                    do_handshake_on_connect=False,
                )
            )
            hold(secured)
            secured.settimeout(_HANDSHAKE_SECONDS)
            secured.do_handshake()
            secured.settimeout(None)
            undo.pop_all()
        return plain._replace(socket=secured)

    @cached_property
    def _tls(self) -> ssl.SSLContext:
        return ssl.create_default_context()

    def _checked(self, profile: Profile, target: Target, addresses: Sequence[IpAddress]) -> list[IpAddress]:
        """An upstream proxy may pick any of them, so with one, all must pass."""
        refusals = {}
        for address in addresses:
            is_own = (
                address.is_loopback
                or address.is_unspecified
                or address in _own_addresses(int(time.monotonic()))
            )
            if is_own and target.port in self.own_ports:
                raise RefusedError(target, _OWN_PORT)
            if refusal := profile.refusal_of_address(target, address, is_own=is_own):
                refusals[address] = refusal
        passed = [address for address in addresses if address not in refusals]
        if refusals and (not passed or profile.route_for(target)):
            raise RefusedError(target, max(refusals.values(), key=lambda each: each.can_be_granted))
        return passed

    def _connect(
        self, addresses: Sequence[IpAddress], port: int, hold: Callable[[socket.socket], None]
    ) -> tuple[socket.socket, IpAddress]:
        failure = OSError("it has no address")
        for address in addresses:
            try:
                with ExitStack() as undo:
                    family = socket.AF_INET if address.version == 4 else socket.AF_INET6
                    connection = undo.enter_context(socket.socket(family))
                    hold(connection)
                    # Services on this host that go by a socket's owner must not take it for root's.
                    os.fchown(connection.fileno(), self._uid, self._uid)
                    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    connection.settimeout(_SECONDS_FOR_EACH_ADDRESS)
                    connection.connect((str(address), port))
                    connection.settimeout(None)
                    undo.pop_all()
                return connection, address
            except OSError as error:
                failure = error
        raise failure


def proxy_headers(route: Route) -> list[tuple[bytes, bytes]]:
    return [(b"Proxy-Authorization", route.authorization)] if route.authorization else []


def _resolve(target: Target) -> list[IpAddress]:
    if address := target.address:
        return [address]
    found = socket.getaddrinfo(target.host, target.port, type=socket.SOCK_STREAM)
    return list(dict.fromkeys(plain_address(str(each[4][0])) for each in found))


@lru_cache(maxsize=1)
def _own_addresses(_second: int) -> set[IpAddress]:
    return {
        plain_address(each.address.partition("%")[0])
        for interface in psutil.net_if_addrs().values()
        for each in interface
        if each.family in (socket.AF_INET, socket.AF_INET6)
    }


def _ask_for_tunnel(proxy: socket.socket, route: Route, target: Target) -> None:
    http, authority = h11.Connection(h11.CLIENT), str(target).encode()
    headers = [(b"Host", authority), *proxy_headers(route)]
    proxy.settimeout(_HANDSHAKE_SECONDS)
    proxy.sendall(http.send(h11.Request(method="CONNECT", target=authority, headers=headers)))
    http.send(h11.EndOfMessage())
    while not isinstance(answer := http.next_event(), h11.Response):
        if answer is h11.NEED_DATA:
            http.receive_data(proxy.recv(1))  # What follows the answer belongs to the tunnel.
    if answer.status_code // 100 != 2:
        raise ConnectionRefusedError(f"the upstream proxy answered {answer.status_code}")
    proxy.settimeout(None)

"""One connection from a sandbox to its proxy, with all the requests on it."""

import re
import socket
import ssl
import threading
from collections.abc import Callable
from contextlib import suppress
from http import HTTPStatus
from typing import NamedTuple, Protocol

import h11

from agentfense_policies.hosts import Target
from agentfense_policies.network import Profile, Refusal
from agentfense_runtimes.network.dial import Dialled, Dialler, RefusedError, proxy_headers
from agentfense_runtimes.network.messages import (
    MAX_HEAD_BYTES,
    for_the_answer,
    has_body,
    header,
    next_event,
    pass_body,
)
from agentfense_runtimes.network.relay import Flow, hang_up, tunnel
from agentfense_runtimes.polling import is_readable, poller

_URL = re.compile(rb"(?i:http)://(?P<authority>[^/?#@]+)(?P<path>[/?].*)?")
_FOR_THE_PROXY = {b"proxy-connection", b"proxy-authorization"}
_LINGER_SECONDS = 1
_WOULD_SHOW_THE_CREDENTIAL = Refusal("TRACE and upgrades cannot carry the profile's credential", "")


class Traffic(NamedTuple):
    target: Target
    address: str
    """That of the upstream proxy, if there was one."""
    sent: int
    received: int
    error: str | None = None


class Owner(Protocol):
    profile: Profile
    dialler: Dialler
    on_traffic: Callable[[Traffic], None]

    def hold(self, connection: socket.socket) -> None:
        """It is hung up when the sandbox ends."""

    def refuse(self, connection: socket.socket, target: Target, refusal: Refusal) -> None: ...


class _Link(NamedTuple):
    target: Target
    dialled: Dialled
    outward: Flow
    inward: Flow


class Conversation:
    def __init__(self, owner: Owner, client: socket.socket) -> None:
        self._owner, self._profile, self._client = owner, owner.profile, client
        self._link: _Link | None = None
        self._unread = b""
        self._tunnelled: bytes | None = None
        """The authority of a CONNECT in which the client speaks plain HTTP."""
        self._has_answered = self._link_is_reusable = False

    def serve(self) -> None:
        try:
            while self._serve_request():
                self._has_answered = False
        except RefusedError as refused:
            self._owner.refuse(self._client, refused.target, refused.refusal)
            self._fail(HTTPStatus.FORBIDDEN, f"{refused.target} is refused: {refused.refusal.reason}")
        except ValueError as error:
            self._fail(HTTPStatus.BAD_REQUEST, str(error))
        except OSError as error:
            self._fail(HTTPStatus.BAD_GATEWAY, str(error))
        except h11.ProtocolError:  # Its text may quote a header, and so a credential.
            self._fail(HTTPStatus.BAD_GATEWAY, "The request or its answer is not valid HTTP, or broke off")
        finally:
            self._close_link()

    def _serve_request(self) -> bool:
        """False if the connection cannot carry another."""
        near = h11.Connection(h11.SERVER, MAX_HEAD_BYTES)
        if self._unread:
            near.receive_data(self._unread)
        try:
            request = next_event(near, Flow(self._client, self._client))
        except h11.RemoteProtocolError as error:
            raise ValueError(f"This is not an HTTP request: {str(error)[:200]}") from None
        if not isinstance(request, h11.Request):
            return False
        if header(request, b"content-length") and header(request, b"transfer-encoding"):
            raise ValueError("The request has two lengths")
        if request.method == b"CONNECT":
            return self._connect(Target.parse(request.target.decode()), near.trailing_data[0])
        return self._forward(request, near)

    def _connect(self, target: Target, early: bytes) -> bool:
        self._check(target)
        has_credentials = bool(self._profile.credentials_for(target))
        link = self._open_link(target, is_tunnel=True) if not has_credentials or target.port != 80 else None
        self._has_answered = True
        self._client.sendall(b"HTTP/1.1 200 Connection established\r\n\r\n")
        # Node's fetch tunnels plain HTTP too, which gets the credential like any other.
        if has_credentials and (early or self._first_byte(link))[:1].isupper():
            self._close_link()
            self._unread, self._tunnelled = early, target.as_entry.encode() + b":443" * (target.port == 443)
            return True
        link = link or self._open_link(target, is_tunnel=True)
        link.outward.send(early)
        tunnel(link.outward, link.inward)
        return False

    def _first_byte(self, link: _Link | None) -> bytes:
        """Empty if the server speaks first."""
        ready = poller(self._client.fileno(), *([link.dialled.socket.fileno()] if link else ())).poll()
        return self._client.recv(1, socket.MSG_PEEK) if self._client.fileno() in dict(ready) else b""

    def _forward(self, request: h11.Request, near: h11.Connection) -> bool:
        url = _URL.fullmatch(
            b"http://" + self._tunnelled + request.target if self._tunnelled else request.target
        )
        if url is None or (self._tunnelled and url["authority"] != self._tunnelled):
            raise ValueError("This is a proxy: ask for an http:// URL, or use CONNECT")
        target = Target.parse(url["authority"].decode(), 80)
        self._check(target)
        added = [(each.header, each.value) for each in self._profile.credentials_for(target)]
        route, is_echoed = self._profile.route_for(target), request.method.upper() in (b"TRACE", b"TRACK")
        if (is_echoed and route and route.authorization) or (
            added and (is_echoed or header(request, b"upgrade"))
        ):
            raise RefusedError(target, _WOULD_SHOW_THE_CREDENTIAL)
        link = self._link
        if link is None or link.target != target or is_readable(link.dialled.socket.fileno()):
            link = self._open_link(target, is_tunnel=False, has_credentials=bool(added))

        path, authority = b"/" + (url["path"] or b"").removeprefix(b"/"), url["authority"]
        if added:
            authority = authority.removesuffix(b":80")
        elif link.dialled.route:
            # It gets the spelling that was checked, and so cannot read another host in it.
            added = proxy_headers(link.dialled.route)
            path = b"http://" + str(target).removesuffix(":80").encode() + path
        # A Host that differs from the URL would pick another site on the same address.
        dropped = {b"host", *_FOR_THE_PROXY, *(name.lower() for name, _ in added)}
        kept = [(name, value) for name, value in request.headers.raw_items() if name.lower() not in dropped]
        far = h11.Connection(h11.CLIENT, MAX_HEAD_BYTES)
        headers = [(b"Host", authority), *kept, *added]
        link.outward.send(far.send(h11.Request(method=request.method, target=path, headers=headers)))
        if near.they_are_waiting_for_100_continue:
            self._client.sendall(b"HTTP/1.1 100 Continue\r\n\r\n")
        can_go_on = self._exchange(request, near, far, link)
        if not self._link_is_reusable:
            self._close_link()
        return can_go_on

    def _exchange(self, request: h11.Request, near: h11.Connection, far: h11.Connection, link: _Link) -> bool:
        """A server may answer before it has read the body, or while it does."""
        was_sent = threading.Event()

        def send_body() -> None:
            try:
                self._unread = pass_body(request, near, far, link.outward)
                was_sent.set()
            except (OSError, h11.ProtocolError):
                with suppress(OSError):
                    # It then knows that no more will come, and what it has said can be read.
                    socket.socket.shutdown(link.dialled.socket, socket.SHUT_WR)

        # Two threads may not use one TLS connection.
        if not has_body(request) or isinstance(link.dialled.socket, ssl.SSLSocket):
            send_body()
            return self._answer(near, far, link) and was_sent.is_set()
        sender = threading.Thread(target=send_body, name="body", daemon=True)
        sender.start()
        try:
            return self._answer(*for_the_answer(request), link) and was_sent.wait(_LINGER_SECONDS)
        finally:
            if not was_sent.wait(_LINGER_SECONDS * sender.is_alive()):
                hang_up(link.dialled.socket, self._client)
            sender.join()

    def _answer(self, near: h11.Connection, far: h11.Connection, link: _Link) -> bool:
        while True:
            response = next_event(far, link.inward)
            if not isinstance(response, h11.Response | h11.InformationalResponse):
                raise ConnectionAbortedError("The server closed the connection without an answer")
            if response.status_code >= 200 or response.status_code == HTTPStatus.SWITCHING_PROTOCOLS:
                break
        self._has_answered = True
        head = type(response)(
            status_code=response.status_code, reason=response.reason, headers=response.headers
        )
        link.inward.send(near.send(head))
        if response.status_code == HTTPStatus.SWITCHING_PROTOCOLS:
            link.inward.send(far.trailing_data[0])
            link.outward.send(self._unread)
            tunnel(link.outward, link.inward)
            return False
        self._link_is_reusable = not pass_body(response, far, near, link.inward) and _is_persistent(response)
        return (
            near.their_http_version == b"1.1"
            and h11.MUST_CLOSE not in near.states.values()
            and not _asks_to_close(response)
        )

    def _check(self, target: Target) -> None:
        if refusal := self._profile.refusal_of(target):
            raise RefusedError(target, refusal)

    def _open_link(self, target: Target, *, is_tunnel: bool, has_credentials: bool = False) -> _Link:
        self._close_link()
        dialler, hold = self._owner.dialler, self._owner.hold
        try:
            if has_credentials:
                secure = target._replace(port=443) if target.port == 80 else target
                dialled = dialler.dial_tls(self._profile, secure, hold)
            else:
                dialled = dialler.dial(self._profile, target, hold, is_tunnel=is_tunnel)
        except OSError as error:
            self._owner.on_traffic(Traffic(target, "", 0, 0, str(error)))
            way = " through the upstream proxy" * bool(self._profile.route_for(target))
            raise ConnectionError(f"Cannot reach {target}{way}: {error}") from None
        self._link = _Link(
            target, dialled, Flow(self._client, dialled.socket), Flow(dialled.socket, self._client)
        )
        return self._link

    def _close_link(self) -> None:
        link, self._link = self._link, None
        if link:
            link.dialled.socket.close()
            self._owner.on_traffic(
                Traffic(link.target, str(link.dialled.address), link.outward.bytes, link.inward.bytes)
            )

    def _fail(self, status: HTTPStatus, text: str) -> None:
        if self._has_answered:
            return
        body = f"agentfense: {text}\n".encode()
        head = f"HTTP/1.1 {status.value} {status.phrase}\r\nContent-Type: text/plain; charset=utf-8\r\n"
        with suppress(OSError):
            self._client.settimeout(_LINGER_SECONDS)
            self._client.sendall(
                f"{head}Content-Length: {len(body)}\r\nConnection: close\r\n\r\n".encode() + body
            )
            # Closing with input unread sends a reset, which may overtake the answer.
            self._client.shutdown(socket.SHUT_WR)
            for _ in range(64):
                if not self._client.recv(1 << 16):
                    return


def _is_persistent(response: h11.Response | h11.InformationalResponse) -> bool:
    return response.http_version == b"1.1" and not _asks_to_close(response)


def _asks_to_close(response: h11.Response | h11.InformationalResponse) -> bool:
    return b"close" in header(response, b"connection").lower()

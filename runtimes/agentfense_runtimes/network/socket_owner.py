"""Asks the kernel who owns the other end of a loopback connection."""

import os
import socket
import struct
from ipaddress import IPv4Address, IPv6Address
from typing import NamedTuple

from agentfense_proto.errors import HostCapabilityError

Address = tuple[IPv4Address | IPv6Address, int]

_NETLINK_SOCK_DIAG, _SOCK_DIAG_BY_FAMILY, _NLM_F_REQUEST = 4, 20, 1
SOCKET = (socket.AF_NETLINK, socket.SOCK_DGRAM, _NETLINK_SOCK_DIAG)
_ESTABLISHED = 1
_NO_COOKIE = b"\xff" * 8
_HEADER = struct.Struct("IHHII")
_REQUEST = struct.Struct("BBxxI36sI8s")  # inet_diag_req_v2
_ANSWER = struct.Struct("xB2x48x12xII")  # Of inet_diag_msg: the state, the uid and the inode.
_MAX_SPARE_SOCKETS = 8

_spare_sockets: list[socket.socket] = []


class Owner(NamedTuple):
    uid: int
    inode: int


def owner_of(caller: Address, server: Address) -> int | None:
    """Asked anew for each call, because ports are reused."""
    try:
        kernel = _spare_sockets.pop()
    except IndexError:
        kernel = socket.socket(*SOCKET)
    owner = None
    try:
        owner = look_up(kernel, caller, server)
        return owner.uid if owner else None
    finally:
        # After anything unusual, an answer may still be on its way, and must not serve the next caller.
        if owner and len(_spare_sockets) < _MAX_SPARE_SOCKETS:
            _spare_sockets.append(kernel)
        else:
            kernel.close()


def look_up(kernel: socket.socket, caller: Address, server: Address) -> Owner | None:
    """One exact lookup. A listing, which is what libraries offer, grows with the host's connections."""
    near, far = caller[0].packed, server[0].packed
    if len(near) != len(far):
        return None
    family = socket.AF_INET if len(near) == 4 else socket.AF_INET6
    ends = struct.pack("!HH16s16s", caller[1], server[1], near, far)
    request = _REQUEST.pack(family, socket.IPPROTO_TCP, 1 << _ESTABLISHED, ends, 0, _NO_COOKIE)
    kernel.send(
        _HEADER.pack(_HEADER.size + len(request), _SOCK_DIAG_BY_FAMILY, _NLM_F_REQUEST, 0, 0) + request
    )
    answer, (sender, _) = kernel.recvfrom(4096)
    if sender != 0 or _HEADER.unpack_from(answer)[1] != _SOCK_DIAG_BY_FAMILY:
        return None
    state, uid, inode = _ANSWER.unpack_from(answer, _HEADER.size)
    # A socket that was closed after sending shows as root's, and a lookup may also find a listening one.
    return Owner(uid, inode) if state == _ESTABLISHED and inode else None


def check_available() -> None:
    with (
        socket.create_server(("127.0.0.1", 0)) as server,
        socket.create_connection(server.getsockname()) as caller,
    ):
        near, far = ((IPv4Address(host), port) for host, port in (caller.getsockname(), server.getsockname()))
        if owner_of(near, far) != os.geteuid():
            raise HostCapabilityError(
                "The kernel does not tell who owns a socket", hint="Run 'modprobe tcp_diag'."
            )

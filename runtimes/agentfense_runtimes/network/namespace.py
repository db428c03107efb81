"""Sockets that the server holds, but that live in a sandbox's network."""

import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

from agentfense_runtimes import kernel

_CONNECT_SECONDS = 10


def socket_inside(
    sandbox: int, family: int = socket.AF_INET, kind: int = socket.SOCK_STREAM, protocol: int = 0
) -> socket.socket:
    """`sandbox` is its pidfd. A thread can join a network alone, and this one ends without doing more."""

    def make() -> socket.socket:
        kernel.join_namespaces(sandbox, kernel.CLONE_NEWNET)
        return socket.socket(family, kind, protocol)

    with ThreadPoolExecutor(1) as thread:
        return thread.submit(make).result()


def connect_inside(sandbox: int, port: int) -> socket.socket:
    """A server on `localhost` may have either of its addresses."""
    try:
        return _connect(sandbox, socket.AF_INET, "127.0.0.1", port)
    except ConnectionRefusedError as refusal:
        try:
            return _connect(sandbox, socket.AF_INET6, "::1", port)
        except OSError:
            raise refusal from None


def _connect(sandbox: int, family: int, host: str, port: int) -> socket.socket:
    with ExitStack() as undo:
        connection = undo.enter_context(socket_inside(sandbox, family))
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        connection.settimeout(_CONNECT_SECONDS)
        connection.connect((host, port))
        connection.settimeout(None)
        undo.pop_all()
    return connection

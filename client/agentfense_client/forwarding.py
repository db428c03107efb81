"""A port on this machine that leads to a server in a sandbox."""

import socket
import socketserver
import struct
import threading
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from typing import Self

from agentfense_client.blocking import finish, iterate
from agentfense_client.connection import Connection
from agentfense_client.transport import Requests
from agentfense_proto.errors import InvalidConfigurationError, SandboxError
from agentfense_proto.sandbox_pb2 import ForwardChunk
from agentfense_proto.tree_chunks import PART_BYTES

HOST = "127.0.0.1"
_RESET_ON_CLOSE = struct.pack("ii", 1, 0)


class _Listener(socketserver.ThreadingTCPServer):
    daemon_threads = allow_reuse_address = True
    request_queue_size = 128


class Forwarding:
    """Listens on loopback until it is closed. Each connection has a thread, under either kind of client."""

    def __init__(
        self,
        connection: Connection,
        first: ForwardChunk,
        local_port: int,
        on_error: Callable[[SandboxError], object] | None,
    ) -> None:
        self._connection, self._first, self._on_error = connection, first, on_error
        self._open: set[socket.socket] = set()
        try:
            self._listener = _Listener((HOST, local_port), lambda local, *_: self._carry(local))  # type: ignore[arg-type]
        except (OSError, OverflowError) as error:
            raise InvalidConfigurationError(
                f"Cannot listen on port {local_port}: {error}", hint="Name another local port, or 0 for any."
            ) from None
        self.port: int = self._listener.server_address[1]
        threading.Thread(target=self._listener.serve_forever, args=[0.05], daemon=True).start()

    @property
    def address(self) -> str:
        return f"{HOST}:{self.port}"

    def close(self) -> None:
        self._listener.shutdown()
        self._listener.server_close()
        for local in list(self._open):
            with suppress(OSError):
                local.shutdown(socket.SHUT_RDWR)
        finish(self._connection.transport.close())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        self.close()

    def _carry(self, local: socket.socket) -> None:
        def chunks() -> Iterator[ForwardChunk]:
            yield self._first
            while data := local.recv(PART_BYTES):
                yield ForwardChunk(data=data)

        self._open.add(local)
        requests = Requests(chunks())
        try:
            local.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            with closing(iterate(self._connection.responses("Forward", requests))) as responses:
                for response in responses:
                    local.sendall(response.data)
                    if response.is_end:
                        local.shutdown(socket.SHUT_WR)
        except (OSError, SandboxError) as error:
            if self._on_error and isinstance(error, SandboxError) and not requests.failure:
                self._on_error(error)
            with suppress(OSError):  # What broke off must not look complete.
                local.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, _RESET_ON_CLOSE)
        finally:
            self._open.discard(local)
            with suppress(OSError):
                local.shutdown(socket.SHUT_RD)
            local.close()

"""Carries bytes between sockets, without their passing through Python."""

import fcntl
import os
import select
import socket
import ssl
import threading
from contextlib import suppress

PIECE_BYTES = 1 << 20
_PATIENCE_MILLISECONDS = 30_000


def await_data(source: socket.socket, receiver: socket.socket) -> None:
    """A receiver that has closed looks like one that only sends no more, so it is waited for a while longer."""
    if isinstance(source, ssl.SSLSocket) and source.pending():
        return
    poll = select.poll()
    poll.register(receiver, select.POLLRDHUP)
    poll.register(source, select.POLLIN)  # Last, since they may be one socket.
    ready = dict(poll.poll())
    if source.fileno() not in ready:
        poll.modify(receiver, 0)
        if source.fileno() not in dict(poll.poll(_PATIENCE_MILLISECONDS)):
            raise ConnectionAbortedError("no one is left to receive it")


class Flow:
    """One direction of a connection. Both sockets must be blocking."""

    def __init__(self, source: socket.socket, sink: socket.socket) -> None:
        self.source, self.sink = source, sink
        self.bytes = 0

    def receive(self, most: int = 1 << 16) -> bytes:
        await_data(self.source, self.sink)
        return self.source.recv(most)

    def send(self, data: bytes) -> None:
        self.sink.sendall(data)
        self.bytes += len(data)

    def carry(self, count: float = float("inf")) -> bool:
        """False if the source ended first."""
        end = self.bytes + count
        if isinstance(self.source, ssl.SSLSocket) or isinstance(self.sink, ssl.SSLSocket):
            while self.bytes < end and (data := self.receive(int(min(end - self.bytes, PIECE_BYTES)))):
                self.send(data)
        elif count:
            self._splice(end)
        return self.bytes == end

    def carry_to_end(self) -> None:
        try:
            self.carry()
            self.sink.shutdown(socket.SHUT_WR)
        except OSError:
            hang_up(self.source, self.sink)

    def _splice(self, end: float) -> None:
        reader, writer = os.pipe()
        try:
            with suppress(OSError):  # A small pipe is only slower.
                fcntl.fcntl(writer, fcntl.F_SETPIPE_SZ, PIECE_BYTES)
            while self.bytes < end:
                await_data(self.source, self.sink)
                if not (
                    held := os.splice(self.source.fileno(), writer, int(min(end - self.bytes, PIECE_BYTES)))
                ):
                    return
                self.bytes += held
                while held:
                    held -= os.splice(reader, self.sink.fileno(), held)
        finally:
            os.close(reader)
            os.close(writer)


def tunnel(outward: Flow, inward: Flow) -> None:
    other = threading.Thread(target=outward.carry_to_end, name="tunnel", daemon=True)
    other.start()
    inward.carry_to_end()
    other.join()


def hang_up(*connections: socket.socket) -> None:
    """Wakes every thread that waits on them. Closing is left to their owner."""
    for connection in connections:
        with suppress(OSError):
            socket.socket.shutdown(connection, socket.SHUT_RDWR)  # SSLSocket's own would also drop the TLS.

"""The two pipes that carry a command's output to the server."""

import fcntl
import os
from collections.abc import Callable
from contextlib import ExitStack, suppress
from enum import IntEnum

from agentfense_runtimes.polling import poller

_MODE = 0o600
_DEFAULT_PIPE, _LARGEST_PIPE = 1 << 16, 1 << 20


class Stream(IntEnum):
    """Numbered as `OutputType` is on the wire."""

    STDOUT = 1
    STDERR = 2


Chunk = tuple[Stream, bytes]


class OutputPipes:
    """The server holds the write ends too, so a pipe's end of file never stands for a command's end."""

    def __init__(
        self, uid: int, make_pipe: Callable[[Stream], tuple[int, int]] = lambda _: os.pipe()
    ) -> None:
        self.readers: dict[int, Stream] = {}
        self.writers: list[int] = []
        with ExitStack() as undo:
            undo.callback(self.close)
            for stream in Stream:
                reader, writer = make_pipe(stream)
                self.readers[reader] = stream
                self.writers.append(writer)
                os.set_blocking(reader, False)
                os.fchown(writer, uid, uid)  # `> /dev/stderr` opens the pipe anew, as its owner.
            undo.pop_all()
        self._poll = poller(*self.readers)

    def read(self, readers: list[int], most: int = _LARGEST_PIPE // 2) -> list[Chunk]:
        """Half a pipe stays in the CPU's cache on its way out, and the command can write meanwhile."""
        chunks = []
        for reader in readers:
            with suppress(BlockingIOError):
                data = os.read(reader, most)
                chunks.append((self.readers[reader], data))
                if len(data) == _DEFAULT_PIPE:
                    # It was full. Larger messages carry a flood several times as fast.
                    with suppress(OSError):
                        fcntl.fcntl(reader, fcntl.F_SETPIPE_SZ, _LARGEST_PIPE)
        return chunks

    def read_rest(self) -> list[Chunk]:
        """One read empties a pipe, so a background writer cannot keep this going."""
        return self.read([reader for reader, _ in self._poll.poll(0)], _LARGEST_PIPE)

    def reset(self) -> None:
        """Undoes what a command may leave on them: node, for one, makes its output non-blocking."""
        for writer in self.writers:
            fcntl.fcntl(writer, fcntl.F_SETFL, 0)
            os.fchmod(writer, _MODE)

    def close(self, take_reader: Callable[[int], None] = os.close) -> None:
        while self.writers:
            os.close(self.writers.pop())
        while self.readers:
            take_reader(self.readers.popitem()[0])

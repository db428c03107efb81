"""A pseudo-terminal from the sandbox's own /dev/pts."""

import fcntl
import os
import struct
import termios
import threading
from collections.abc import Callable
from contextlib import ExitStack

from agentfense_proto.errors import TerminalUnavailableError
from agentfense_runtimes import kernel
from agentfense_runtimes.output_pipes import Chunk, OutputPipes, Stream

_TIOCSPTLCK, _TIOCGPTPEER = 0x4004_5431, 0x5441
_FLAGS = os.O_RDWR | os.O_NOCTTY | os.O_CLOEXEC
_READS_TO_EMPTY = 64  # A terminal gives 4 KiB a read, and holds less than 128 KiB.


class Terminal(OutputPipes):
    """All of its output counts as stdout."""

    def __init__(self, root: int, uid: int, rows: int, columns: int) -> None:
        self._closing = threading.Lock()
        try:
            with ExitStack() as undo:
                self.controller = kernel.open_in_root(root, "/dev/pts/ptmx", _FLAGS | os.O_NONBLOCK)
                undo.callback(os.close, self.controller)
                fcntl.ioctl(self.controller, _TIOCSPTLCK, bytes(4))
                self.device = fcntl.ioctl(self.controller, _TIOCGPTPEER, _FLAGS)
                undo.callback(os.close, self.device)
                os.fchown(self.device, uid, uid)
                undo.pop_all()
        except OSError as error:
            raise TerminalUnavailableError(
                f"The sandbox cannot open a terminal: {error.strerror}",
                hint="Close some terminals, raise the host's kernel.pty.max, or run it without one.",
            ) from None
        self.readers = {self.controller: Stream.STDOUT}
        self.writers = [self.device]
        self.resize(rows, columns)

    def resize(self, rows: int, columns: int) -> None:
        with self._closing:
            if self.readers:
                size = struct.pack("4H", min(rows, 0xFFFF), min(columns, 0xFFFF), 0, 0)
                fcntl.ioctl(self.controller, termios.TIOCSWINSZ, size)

    def read_rest(self) -> list[Chunk]:
        chunks: list[Chunk] = []
        while len(chunks) < _READS_TO_EMPTY and (more := self.read(list(self.readers))):
            chunks += more
        return chunks

    def close(self, take_reader: Callable[[int], None] = os.close) -> None:
        """Hangs up, as closing a terminal's window does."""
        with self._closing:
            super().close()

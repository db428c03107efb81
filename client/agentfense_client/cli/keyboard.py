"""This process's own input, which goes to a command or answers a question."""

import errno
import os
import select
import sys
import threading
from collections.abc import Iterator

import click

PLAIN_TEXT = "\x1b\\\x1b[0m\x1b(B\x0f"
"""A command's output may have left the terminal hiding text, or drawing it in other letters."""


class OwnInput:
    """Once it is closed, it takes nothing more that is typed."""

    def __init__(self) -> None:
        self._is_closed = False
        self._reading = threading.Lock()
        self._can_wait = sys.platform != "win32"

    def close(self) -> None:
        if self._can_wait and os.isatty(0):
            with self._reading:
                self._is_closed = True

    def __iter__(self) -> Iterator[bytes]:
        while not self._is_closed:
            try:
                if self._can_wait:
                    select.select([0], [], [])
                with self._reading:
                    data = b"" if self._is_closed else os.read(0, 1 << 19)
            except BlockingIOError:  # Whoever started this process left its input non-blocking.
                continue
            except OSError as error:
                if error.errno not in (errno.EBADF, errno.EIO):  # Closed, or a terminal that has hung up.
                    raise
                return
            if not data:
                return
            yield data


def can_ask() -> bool:
    return os.isatty(0) and os.isatty(2)


def confirmed(question: str) -> bool:
    """What was typed ahead does not count, nor does what a command's output made the terminal send."""
    if sys.platform != "win32":
        import termios

        termios.tcflush(0, termios.TCIFLUSH)
    try:
        return click.confirm(question, err=True)
    except click.Abort:
        return False

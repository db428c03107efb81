"""Keeps the head and the tail of a command's output, in bounded memory."""

import time
from collections import deque

_MARK_BYTES = 100
_DROPPED_BYTES_A_SECOND = 100 << 20


def pause_for_dropped(size: int) -> None:
    """Output that no one will see is taken slowly, so that `yes` does not keep the server from other calls."""
    time.sleep(size / _DROPPED_BYTES_A_SECOND)


class Capture:
    def __init__(self, limit: int) -> None:
        """Output of up to `limit` bytes is kept whole."""
        self.total = 0
        self._half = limit // 2 + 1
        self._head = bytearray()
        self._tail: deque[bytes] = deque()
        self._tail_size = 0

    def add(self, data: bytes) -> None:
        self.total += len(data)
        if len(self._head) < self._half:
            self._head += data
            return
        self._tail.append(data)
        self._tail_size += len(data)
        while self._tail_size - len(self._tail[0]) >= self._half:
            self._tail_size -= len(self._tail.popleft())

    def end(self, size: int) -> str:
        return self.kept()[-size:].decode(errors="replace")

    def text_size(self) -> int:
        kept = self.kept()
        return self.total + (0 if kept.isascii() else len(kept.decode(errors="replace").encode()) - len(kept))

    def text(self, budget: int) -> str:
        """Valid UTF-8 of at most `budget` bytes, with a mark where the middle was left out."""
        kept = self.kept()
        if len(kept) == self.total <= budget:
            text = kept.decode(errors="replace")
            if text.isascii() or len(text.encode()) <= budget:
                return text
        side = min((budget - _MARK_BYTES) // 2, self._half)
        head = tail = min(side, len(kept) // 2)
        # An invalid byte becomes a replacement character of three.
        while len((start := kept[:head].decode(errors="replace")).encode()) > side:
            head = head * 3 // 4
        while len((end := kept[len(kept) - tail :].decode(errors="replace")).encode()) > side:
            tail = tail * 3 // 4
        left_out = self.total - head - tail
        return f"{start}\n[... {left_out} bytes truncated: stream the command to get all ...]\n{end}"

    def kept(self) -> bytes:
        return b"".join([self._head, *self._tail])


def fit(stdout: Capture, stderr: Capture, budget: int) -> tuple[str, str]:
    """The smaller may take up to half of the budget, and the larger gets the rest."""
    if 3 * (stdout.total + stderr.total) <= budget // 2:  # Even if every byte is invalid.
        return stdout.text(budget), stderr.text(budget)
    smaller, larger = sorted((stdout, stderr), key=Capture.text_size)
    smaller_text = smaller.text(budget // 2)
    larger_text = larger.text(budget - len(smaller_text.encode()))
    return (smaller_text, larger_text) if smaller is stdout else (larger_text, smaller_text)

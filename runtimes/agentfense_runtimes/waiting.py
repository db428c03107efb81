"""The shells that wait for a command, in all sandboxes. Each holds memory and descriptors, so only the latest stay."""

import resource
import threading
import time
from collections.abc import Callable

_KEPT_SECONDS = 30
_DESCRIPTORS_FOR_EACH = 96  # It needs about fifteen, and the rest are for the sandboxes themselves.


class Waiting:
    def __init__(self) -> None:
        self._most = resource.getrlimit(resource.RLIMIT_NOFILE)[0] // _DESCRIPTORS_FOR_EACH
        self._lock = threading.Lock()
        self._since: dict[object, tuple[float, Callable[[], None]]] = {}

    def add(self, shell: object, dismiss: Callable[[], None]) -> None:
        with self._lock:
            self._since[shell] = (time.monotonic(), dismiss)
            oldest = self._since.pop(next(iter(self._since))) if len(self._since) > self._most else None
        if oldest:
            oldest[1]()

    def remove(self, shell: object) -> None:
        with self._lock:
            self._since.pop(shell, None)

    def dismiss_old(self) -> None:
        with self._lock:
            old = [
                dismiss for since, dismiss in self._since.values() if since < time.monotonic() - _KEPT_SECONDS
            ]
        for dismiss in old:
            dismiss()

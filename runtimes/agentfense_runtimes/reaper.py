"""Frees what an ended sandbox held, off the path of the call that ended it."""

import logging
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

log = logging.getLogger(__name__)

_THREADS = 8  # A container takes a while to go.
_MAX_BEHIND = 32


class Reaper:
    def __init__(self) -> None:
        self._threads = ThreadPoolExecutor(_THREADS, "reaper")
        self._places = threading.Semaphore(_MAX_BEHIND)

    def close(self) -> None:
        self._threads.shutdown()

    def free(self, work: Callable[[], None]) -> None:
        """Waits if it is far behind, so that sandboxes cannot be ended faster than they are freed."""
        self._places.acquire()
        self._threads.submit(self._run, work)

    def _run(self, work: Callable[[], None]) -> None:
        try:
            work()
        except Exception:
            log.exception("what a sandbox held could not be freed")
        finally:
            self._places.release()

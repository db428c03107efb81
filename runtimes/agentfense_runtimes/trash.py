"""Removes folders off the request's path."""

import logging
import os
import secrets
import subprocess
import threading
from contextlib import suppress
from pathlib import Path

log = logging.getLogger(__name__)

_BATCH_SECONDS = 0.5


class Trash:
    def __init__(self, folder: Path) -> None:
        folder.mkdir(exist_ok=True)
        self._folder = folder
        self._filled, self._closing = threading.Event(), threading.Event()
        self._filled.set()
        self._thread = threading.Thread(target=self._work, name="trash")
        self._thread.start()

    def discard(self, folder: Path) -> None:
        with suppress(FileNotFoundError):
            folder.rename(self._folder / secrets.token_hex(8))
        self._filled.set()

    def close(self) -> None:
        self._closing.set()
        self._filled.set()
        self._thread.join()

    def _work(self) -> None:
        closing = False
        while not closing:
            self._filled.wait()
            self._filled.clear()
            closing = self._closing.wait(_BATCH_SECONDS)
            try:
                self._empty()
            except OSError as error:  # Out of descriptors or processes. The next discard tries again.
                log.warning("could not empty the trash: %s", error)

    def _empty(self) -> None:
        names = os.listdir(self._folder)
        for start in range(0, len(names), 1000):
            # Unlike shutil.rmtree, rm copes with any depth, and does not hold the GIL.
            command = ["rm", "-rf", "--one-file-system", "--", *names[start : start + 1000]]
            removal = subprocess.run(command, cwd=self._folder, capture_output=True, check=False)
            if removal.returncode:
                log.warning("could not empty the trash: %r", removal.stderr[-500:])

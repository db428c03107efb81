"""Keeps the store whole through a power cut, without a sync on any call's path.

Rows can reach the disk before the blobs that they name. So each commit also stores how to undo it, and the
blobs that it replaced stay, until its own blobs are synced. After a reboot, what is still undoable is undone.
"""

import errno
import logging
import os
import threading
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

from agentfense_runtimes import kernel
from agentfense_server.database import Database

log = logging.getLogger(__name__)

_INTERVAL_SECONDS = 0.3
_PATIENCE_SECONDS = 300
_MOST_SYNCED_SINGLY = 64  # Past this, one sync of the whole file system is quicker.


def has_rebooted(database: Database) -> bool:
    return database.rows("SELECT boot_id FROM instance")[0][0] not in ("", _boot_id())


def _boot_id() -> str:
    return Path("/proc/sys/kernel/random/boot_id").read_text()


class Syncer:
    def __init__(self, database: Database, folder: Path) -> None:
        self._database, self._folder = database, folder
        self._lock = threading.Lock()
        self._paths: set[str] = set()
        self._commits: list[int] = []
        self._clean_ups: list[Callable[[], None]] = []
        self._wanted, self._urgent, self._closing = threading.Event(), threading.Event(), threading.Event()
        database.on_write = self._wanted.set
        self._thread = threading.Thread(target=self._work, name="sync")
        self._thread.start()

    def settle(self) -> None:
        """Once recovery is done, and before any call."""
        kernel.sync_file_system(str(self._folder))
        with self._database.transaction() as connection:
            connection.execute("DELETE FROM undoable")
            connection.execute("UPDATE instance SET boot_id = ?", (_boot_id(),))
        self._database.sync()

    def after_sync(
        self, clean_up: Callable[[], None], *, commits: Iterable[int] = (), paths: Iterable[str] = ()
    ) -> None:
        """Syncs the paths, makes the commits final, and then runs `clean_up`."""
        with self._lock:
            self._paths.update(paths)
            self._commits += commits
            self._clean_ups.append(clean_up)
        self._wanted.set()

    def wait(self) -> None:
        """Returns once all commits so far are final."""
        done = threading.Event()
        self.after_sync(done.set)
        self._urgent.set()
        if not done.wait(_PATIENCE_SECONDS):
            raise OSError(errno.EIO, "the store cannot be synced")

    def close(self) -> None:
        self._closing.set()
        self._urgent.set()
        self._wanted.set()
        self._thread.join()

    def _work(self) -> None:
        closing = False
        while not closing:
            self._wanted.wait()
            self._urgent.wait(_INTERVAL_SECONDS)
            self._urgent.clear()
            closing = self._closing.is_set()
            self._wanted.clear()
            if self._closing.is_set():
                self._wanted.set()
            with self._lock:
                batch = self._paths, self._commits, self._clean_ups
                self._paths, self._commits, self._clean_ups = set(), [], []
            try:
                self._sync(*batch)
            except Exception as error:
                log.error("the store could not be synced, which will be tried again: %s", error)
                with self._lock:
                    self._paths |= batch[0]
                    self._commits[:0], self._clean_ups[:0] = batch[1], batch[2]
                self._wanted.set()

    def _sync(self, paths: set[str], commits: list[int], clean_ups: list[Callable[[], None]]) -> None:
        if len(paths) > _MOST_SYNCED_SINGLY:
            kernel.sync_file_system(str(self._folder))
        else:
            for path in (*paths, *{os.path.dirname(path) for path in paths}):
                with suppress(FileNotFoundError):
                    kernel.sync_path(path)
        if commits:
            with self._database.transaction(is_news=False) as connection:
                connection.executemany("DELETE FROM undoable WHERE id = ?", zip(commits))
        self._database.sync()
        for clean_up in clean_ups:
            clean_up()

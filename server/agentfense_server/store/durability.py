"""Keeps the store whole through a power cut, without a sync on any call's path.

Rows can reach the disk before the blobs that they name. So a commit's rows wait in a table of their own, and the
blobs that it replaced stay, until its own blobs are synced. After a reboot, what still waits is dropped.
"""

import errno
import logging
import os
import threading
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from agentfense_runtimes import kernel
from agentfense_server.store.database import Database

log = logging.getLogger(__name__)

_INTERVAL_SECONDS = 0.3
_PATIENCE_SECONDS = 300
_MOST_SYNCED_SINGLY = 64  # Past this, one sync of the whole file system is quicker.
_WAITING = "FROM unsynced WHERE codebase = :codebase AND generation <= :generation"
_MAKE_FINAL = (
    f"INSERT OR REPLACE INTO entries SELECT codebase, path, kind, mode, mtime_ns, size, content, blob {_WAITING} "
    "ORDER BY generation",
    f"DELETE FROM entries WHERE kind = -1 AND codebase = :codebase AND path IN (SELECT path {_WAITING} AND kind = -1)",
    "UPDATE codebases SET updated_ns = last.updated_ns, size = last.total_size, file_count = last.file_count "
    f"FROM (SELECT * {_WAITING} ORDER BY generation DESC LIMIT 1) AS last WHERE number = :codebase",
    f"DELETE {_WAITING}",
)


def has_rebooted(database: Database) -> bool:
    return database.rows("SELECT boot_id FROM instance")[0][0] not in ("", _boot_id())


def _boot_id() -> str:
    return Path("/proc/sys/kernel/random/boot_id").read_text()


class Syncer:
    def __init__(self, database: Database, folder: Path) -> None:
        self._database, self._folder = database, folder
        self._lock = threading.Lock()
        self._paths: set[str] = set()
        self._commits: dict[int, int] = {}
        self._clean_ups: list[Callable[[], None]] = []
        self._wanted, self._urgent, self._closing = threading.Event(), threading.Event(), threading.Event()
        database.on_write = self._want
        self._thread = threading.Thread(target=self._work, name="sync")
        self._thread.start()

    def settle(self) -> None:
        """Before the codebases are read."""
        if has_rebooted(self._database):
            query = "SELECT id, count(*) FROM unsynced JOIN codebases ON number = codebase GROUP BY id"
            for identifier, count in self._database.rows(query):
                log.warning(
                    "%s: %d changes from just before the host went down are undone", identifier, count
                )
            self._database.write("DELETE FROM unsynced")
        kernel.sync_file_system(str(self._folder))
        self._make_final(
            dict(self._database.rows("SELECT codebase, max(generation) FROM unsynced GROUP BY 1"))
        )
        self._database.write("UPDATE instance SET boot_id = ?", _boot_id())
        self._database.sync()

    def after_sync(
        self, clean_up: Callable[[], None], *, commits: Mapping[int, int] = {}, paths: Iterable[str] = ()
    ) -> None:
        """Syncs the paths, makes the commits final, and then runs `clean_up`.

        `commits` has the latest generation of each codebase, by its number.
        """
        with self._lock:
            self._paths.update(paths)
            self._commits |= commits
            self._clean_ups.append(clean_up)
        self._want()

    def _want(self) -> None:
        if not self._wanted.is_set():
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
                self._paths, self._commits, self._clean_ups = set(), {}, []
            try:
                self._sync(*batch)
            except Exception as error:
                log.error("the store could not be synced, which will be tried again: %s", error)
                with self._lock:
                    self._paths |= batch[0]
                    self._commits, self._clean_ups[:0] = batch[1] | self._commits, batch[2]
                self._wanted.set()

    def _sync(self, paths: set[str], commits: Mapping[int, int], clean_ups: list[Callable[[], None]]) -> None:
        if len(paths) > _MOST_SYNCED_SINGLY:
            kernel.sync_file_system(str(self._folder))
        else:
            for path in (*paths, *{os.path.dirname(path) for path in paths}):
                with suppress(FileNotFoundError):
                    kernel.sync_path(path)
        self._make_final(commits)
        self._database.sync()
        for clean_up in clean_ups:
            clean_up()

    def _make_final(self, commits: Mapping[int, int]) -> None:
        with self._database.transaction(is_news=False) as connection:
            for codebase, generation in commits.items():
                for statement in _MAKE_FINAL:
                    connection.execute(statement, {"codebase": codebase, "generation": generation})

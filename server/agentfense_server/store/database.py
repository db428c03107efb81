"""A SQLite file with a format version."""

import os
import sqlite3
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from agentfense_proto.errors import InvalidConfigurationError
from agentfense_runtimes import kernel


class Database:
    def __init__(self, path: Path, migrations: Sequence[str], *, is_shared: bool = False) -> None:
        """Each migration takes the format up by one, whole or not at all."""
        self.path = path
        self.on_write: Callable[[], None] = lambda: None
        self._lock = threading.RLock()
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            os.close(os.open(path, os.O_RDONLY | os.O_CREAT, 0o600))
            self._connection = sqlite3.connect(path, check_same_thread=False, isolation_level=None)
            try:
                self._migrate(migrations, is_shared)
            except BaseException:
                self._connection.close()
                raise
        except (sqlite3.DatabaseError, OSError) as error:
            raise InvalidConfigurationError(
                f"Cannot open {path}: {error}",
                hint="Stop any other server on it, restore it, or name a new file.",
            ) from None

    def _migrate(self, migrations: Sequence[str], is_shared: bool) -> None:
        (version,) = self._connection.execute("PRAGMA user_version").fetchone()
        if version > len(migrations):
            raise InvalidConfigurationError(
                f"{self.path} has format {version}, and this server reads up to {len(migrations)}",
                hint="Upgrade the server, or use another data folder.",
            )
        # Where one process owns the file, an exclusive lock spares each transaction the locking calls.
        quick = () if is_shared else ("locking_mode=EXCLUSIVE", "journal_mode=WAL", "synchronous=NORMAL")
        for pragma in (*quick, "foreign_keys=ON"):
            self._connection.execute(f"PRAGMA {pragma}")
        for number, migration in enumerate(migrations[version:], version + 1):
            self._connection.executescript(f"BEGIN; {migration} PRAGMA user_version={number}; COMMIT;")

    def close(self) -> None:
        with self._lock:
            self._connection.close()

    def sync(self) -> None:
        """Makes all commits so far durable, without holding up others."""
        with suppress(FileNotFoundError):
            kernel.sync_path(f"{self.path}-wal")

    @contextmanager
    def transaction(self, *, is_news: bool = True) -> Iterator[sqlite3.Connection]:
        with self._lock, self._connection:
            self._connection.execute("BEGIN")
            yield self._connection
        if is_news:
            self.on_write()

    def rows(self, query: str, *parameters: object) -> list[Any]:
        with self._lock:
            return self._connection.execute(query, parameters).fetchall()

    def write(self, statement: str, *parameters: object) -> int:
        """Returns the number of the row that it inserted, if any."""
        with self._lock:
            number = self._connection.execute(statement, parameters).lastrowid
        self.on_write()
        return number or 0

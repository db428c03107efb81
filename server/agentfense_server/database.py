"""The SQLite file that holds all state but the files' contents."""

import hashlib
import os
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from agentfense_proto.errors import InvalidConfigurationError

FORMAT_VERSION = 1

# Paths are BLOBs, because a command may make names that are not UTF-8.
_SCHEMA = """
CREATE TABLE instance (id TEXT NOT NULL);
INSERT INTO instance VALUES (lower(hex(randomblob(6))));
CREATE TABLE codebases (
    number INTEGER PRIMARY KEY AUTOINCREMENT,
    id TEXT NOT NULL UNIQUE,
    name TEXT NOT NULL,
    owner_id TEXT NOT NULL,
    created_ns INTEGER NOT NULL,
    updated_ns INTEGER NOT NULL,
    size INTEGER NOT NULL,
    file_count INTEGER NOT NULL
);
CREATE TABLE entries (
    codebase INTEGER NOT NULL REFERENCES codebases ON DELETE CASCADE,
    path BLOB NOT NULL,
    kind INTEGER NOT NULL,
    mode INTEGER NOT NULL,
    mtime_ns INTEGER NOT NULL,
    size INTEGER NOT NULL,
    content BLOB NOT NULL,
    blob TEXT NOT NULL,
    PRIMARY KEY (codebase, path)
) WITHOUT ROWID;
CREATE TABLE kept_versions (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    codebase INTEGER NOT NULL REFERENCES codebases ON DELETE CASCADE,
    path BLOB NOT NULL,
    reason TEXT NOT NULL,
    sandbox_id TEXT NOT NULL,
    kept_ns INTEGER NOT NULL,
    blob TEXT NOT NULL
);
CREATE INDEX kept_by_codebase ON kept_versions (codebase);
CREATE TABLE sandboxes (
    number INTEGER PRIMARY KEY AUTOINCREMENT,
    id TEXT NOT NULL UNIQUE,
    record BLOB NOT NULL,  -- A sandbox.v1.Sandbox message.
    view TEXT NOT NULL  -- The view under its workspace. Empty once all its changes are published.
);
CREATE TABLE manifests (
    sandbox_id TEXT NOT NULL,
    path BLOB NOT NULL,
    seen TEXT NOT NULL,  -- JSON; null where the sandbox removed the path.
    PRIMARY KEY (sandbox_id, path)
) WITHOUT ROWID;
"""


class Database:
    def __init__(self, path: Path) -> None:
        self._lock = threading.Lock()
        path.parent.mkdir(parents=True, exist_ok=True)
        os.close(os.open(path, os.O_RDONLY | os.O_CREAT, 0o600))
        self._connection = sqlite3.connect(path, check_same_thread=False)
        (version,) = self._connection.execute("PRAGMA user_version").fetchone()
        if version > FORMAT_VERSION:
            self._connection.close()
            raise InvalidConfigurationError(
                f"{path} has format {version}, and this server reads up to {FORMAT_VERSION}",
                hint="Upgrade the server, or use another data folder.",
            )
        # One process owns the file, and an exclusive lock spares each transaction the locking calls.
        for pragma in ("locking_mode=EXCLUSIVE", "journal_mode=WAL", "synchronous=NORMAL", "foreign_keys=ON"):
            self._connection.execute(f"PRAGMA {pragma}")
        if version == 0:
            self._connection.executescript(f"BEGIN; {_SCHEMA} PRAGMA user_version={FORMAT_VERSION}; COMMIT;")
        # A copy of the file is another server, which must not take this one's cgroups and containers for its own.
        identity = f"{self.rows('SELECT id FROM instance')[0][0]} {path.resolve()}"
        self.instance = hashlib.sha256(os.fsencode(identity)).hexdigest()[:12]

    def close(self) -> None:
        with self._lock:
            self._connection.close()

    @contextmanager
    def transaction(self) -> Iterator[sqlite3.Connection]:
        with self._lock, self._connection:
            yield self._connection

    def rows(self, query: str, *parameters: object) -> list[Any]:
        with self._lock:
            return self._connection.execute(query, parameters).fetchall()

    def write(self, statement: str, *parameters: object) -> int:
        """Returns the number of the row that it inserted, if any."""
        with self.transaction() as connection:
            return connection.execute(statement, parameters).lastrowid or 0

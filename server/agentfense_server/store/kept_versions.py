"""The versions of files that a codebase set aside, so that they are not lost."""

import logging
import os
import sqlite3
import time
from collections.abc import Sequence
from typing import NamedTuple

from agentfense_runtimes.workspace.records import Kept
from agentfense_server.store.database import Database

log = logging.getLogger(__name__)

MAX_KEPT_VERSIONS = 10_000
_MAX_LOGGED = 10


class KeptVersion(NamedTuple):
    id: int
    path: bytes
    reason: str
    sandbox_id: str
    kept_ns: int
    blob: str


def kept_versions(database: Database, codebase: int) -> list[KeptVersion]:
    query = "SELECT id, path, reason, sandbox_id, kept_ns, blob FROM kept_versions WHERE codebase = ?"
    return [KeptVersion(*row) for row in database.rows(f"{query} ORDER BY id DESC", codebase)]


def store_kept(
    connection: sqlite3.Connection, codebase: int, sandbox_id: str, kept: Sequence[Kept]
) -> set[str]:
    """Returns the blobs of the oldest versions, which made room."""
    now = time.time_ns()
    connection.executemany(
        "INSERT INTO kept_versions VALUES (NULL, ?, ?, ?, ?, ?, ?)",
        (
            (codebase, os.fsencode(path), reason, sandbox_id, now, entry.blob if entry else "")
            for path, reason, entry in kept
        ),
    )
    for version in kept[:_MAX_LOGGED]:
        log.warning("%s: kept a version of %r aside: %s", sandbox_id, version.path, version.reason)
    oldest = connection.execute(
        "SELECT id, blob FROM kept_versions WHERE codebase = ? ORDER BY id DESC LIMIT -1 OFFSET ?",
        (codebase, MAX_KEPT_VERSIONS),
    ).fetchall()
    connection.executemany("DELETE FROM kept_versions WHERE id = ?", ((each,) for each, _ in oldest))
    return {blob for _, blob in oldest}

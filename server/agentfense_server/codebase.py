"""One codebase: its entries in memory and in SQLite, and the record of what changed when."""

import json
import logging
import os
import sqlite3
import time
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

from agentfense_proto.errors import CodebaseNotFoundError
from agentfense_runtimes.workspace.blobs import Blobs
from agentfense_runtimes.workspace.records import FOLDER, Entry, Kept, Seen, seen_to_json
from agentfense_runtimes.workspace.sharing import Sharing
from agentfense_runtimes.workspace.tree import Tree
from agentfense_server.database import Database

log = logging.getLogger(__name__)

MAX_KEPT_VERSIONS = 10_000
_MAX_KEPT_LOGGED = 10
_SPARE_JOURNAL_LENGTH = 10_000


class CodebaseRow(NamedTuple):
    number: int
    id: str
    name: str
    owner_id: str
    created_ns: int
    updated_ns: int
    size: int
    file_count: int


class KeptVersion(NamedTuple):
    id: int
    path: bytes
    reason: str
    sandbox_id: str
    kept_ns: int
    blob: str


class Codebase:
    """`entries`, `changed_since` and `commit` need `sharing.lock`."""

    def __init__(self, database: Database, row: CodebaseRow, blobs: Blobs) -> None:
        self.row = row
        self.id = row.id
        self.blobs = blobs
        self.sharing = Sharing()
        self.generation = 0
        self.is_deleted = False
        self._database = database
        self._journal: dict[str, int] = {}
        """Each changed path with the generation that last changed it, oldest first."""
        self._journal_start = 0

    @cached_property
    def entries(self) -> Tree[Entry]:
        tree: Tree[Entry] = Tree()
        query = "SELECT path, kind, mode, mtime_ns, size, content, blob FROM entries WHERE codebase = ?"
        for path, *values in self._database.rows(query, self.row.number):
            tree.put(os.fsdecode(path), Entry(*values))
        return tree

    def check_exists(self) -> None:
        if self.is_deleted:
            raise CodebaseNotFoundError(codebase_id=self.id)

    def changed_since(self, generation: int) -> list[str] | None:
        if generation < self._journal_start:
            return None
        changed = []
        for path, changed_at in reversed(self._journal.items()):
            if changed_at <= generation:
                break
            changed.append(path)
        return changed

    def commit(
        self,
        changes: Mapping[str, Entry | None],
        *,
        sandbox_id: str = "",
        seen: Mapping[str, Seen | None] = {},
        kept: Sequence[Kept] = (),
    ) -> None:
        self.check_exists()
        replaced = [entry for path in changes if (entry := self.entries.get(path))]
        added = [entry for entry in changes.values() if entry]
        row = self.row
        with self._database.transaction() as connection:
            if changes:
                row = self._store_changes(connection, changes, replaced, added)
            if seen:
                connection.executemany(
                    "INSERT OR REPLACE INTO manifests VALUES (?, ?, ?)",
                    (
                        (sandbox_id, os.fsencode(path), json.dumps(record and seen_to_json(record)))
                        for path, record in seen.items()
                    ),
                )
            expired_blobs = self._store_kept(connection, sandbox_id, kept) if kept else set()
        self.row = row
        if changes:
            self._apply(changes)
        still_used = {entry.blob for entry in (*added, *(version.entry for version in kept)) if entry}
        for blob in (({entry.blob for entry in replaced} - still_used) | expired_blobs) - {""}:
            self.blobs.remove(blob)

    def kept_versions(self) -> list[KeptVersion]:
        query = "SELECT id, path, reason, sandbox_id, kept_ns, blob FROM kept_versions WHERE codebase = ?"
        return [
            KeptVersion(*row) for row in self._database.rows(f"{query} ORDER BY id DESC", self.row.number)
        ]

    def remove_unused_blobs(self) -> None:
        """For after a crash, before any upload: a blob is written before its row, and removed after it."""
        query = (
            "SELECT blob FROM entries WHERE codebase = ? "
            "UNION ALL SELECT blob FROM kept_versions WHERE codebase = ?"
        )
        used = {blob for (blob,) in self._database.rows(query, self.row.number, self.row.number)}
        for blob in set(os.listdir(self.blobs.folder)) - used:
            self.blobs.remove(blob)

    def _store_changes(
        self,
        connection: sqlite3.Connection,
        changes: Mapping[str, Entry | None],
        replaced: list[Entry],
        added: list[Entry],
    ) -> CodebaseRow:
        number, size, count = self.row.number, self.row.size, self.row.file_count
        for sign, entries in ((-1, replaced), (1, added)):
            size += sign * sum(entry.size for entry in entries)
            count += sign * sum(entry.kind != FOLDER for entry in entries)
        if len(added) < len(changes):
            connection.executemany(
                "DELETE FROM entries WHERE codebase = ? AND path = ?",
                ((number, os.fsencode(path)) for path, entry in changes.items() if entry is None),
            )
        connection.executemany(
            "INSERT OR REPLACE INTO entries VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
            ((number, os.fsencode(path), *entry) for path, entry in changes.items() if entry),
        )
        now = time.time_ns()
        connection.execute(
            "UPDATE codebases SET updated_ns = ?, size = ?, file_count = ? WHERE number = ?",
            (now, size, count, number),
        )
        return self.row._replace(updated_ns=now, size=size, file_count=count)

    def _store_kept(self, connection: sqlite3.Connection, sandbox_id: str, kept: Sequence[Kept]) -> set[str]:
        """Returns the blobs of the oldest versions, which made room."""
        number, now = self.row.number, time.time_ns()
        connection.executemany(
            "INSERT INTO kept_versions VALUES (NULL, ?, ?, ?, ?, ?, ?)",
            (
                (number, os.fsencode(path), reason, sandbox_id, now, entry.blob if entry else "")
                for path, reason, entry in kept
            ),
        )
        for version in kept[:_MAX_KEPT_LOGGED]:
            log.warning(
                "%s: kept a version of %r aside for %s: %s", self.id, version.path, sandbox_id, version.reason
            )
        oldest = connection.execute(
            "SELECT id, blob FROM kept_versions WHERE codebase = ? ORDER BY id DESC LIMIT -1 OFFSET ?",
            (number, MAX_KEPT_VERSIONS),
        ).fetchall()
        connection.executemany("DELETE FROM kept_versions WHERE id = ?", ((each,) for each, _ in oldest))
        return {blob for _, blob in oldest}

    def _apply(self, changes: Mapping[str, Entry | None]) -> None:
        if len(self._journal) > 2 * len(self.entries.by_path) + _SPARE_JOURNAL_LENGTH:
            self._journal.clear()
            self._journal_start = self.generation
        self.generation += 1
        for path, entry in changes.items():
            if entry is None:
                self.entries.discard(path)
            else:
                self.entries.put(path, entry)
            self._journal.pop(path, None)
            self._journal[path] = self.generation

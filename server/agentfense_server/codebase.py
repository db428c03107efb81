"""One codebase: its entries in memory and in SQLite, and the record of what changed when."""

import json
import logging
import os
import sqlite3
import time
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

from agentfense_proto.errors import CodebaseNotFoundError
from agentfense_runtimes.workspace.blobs import Blobs
from agentfense_runtimes.workspace.records import (
    FOLDER,
    Entry,
    Kept,
    Seen,
    entry_from_json,
    entry_to_json,
    seen_to_json,
)
from agentfense_runtimes.workspace.sharing import Sharing
from agentfense_runtimes.workspace.tree import Tree
from agentfense_server.audit import Audit
from agentfense_server.database import Database
from agentfense_server.durability import Syncer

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
    tenant: str


class KeptVersion(NamedTuple):
    id: int
    path: bytes
    reason: str
    sandbox_id: str
    kept_ns: int
    blob: str


class Store(NamedTuple):
    """What all codebases share."""

    database: Database
    syncer: Syncer
    audit: Audit
    check_storage: Callable[[str, int], None]
    """Raises if the tenant may not store that many more bytes."""


class Codebase:
    """`entries`, `changed_since` and `commit` need `sharing.lock`."""

    def __init__(self, store: Store, row: CodebaseRow, blobs: Blobs) -> None:
        self.row = row
        self.id = row.id
        self.blobs = blobs
        self.sharing = Sharing()
        self.generation = 0
        self.is_deleted = False
        self._store, self._database = store, store.database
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

    def stored(self, path: str) -> Entry | None:
        with self.sharing.lock:
            return self.entries.get(path)

    def check_room_for(self, size: int) -> None:
        self._store.check_storage(self.row.tenant, size)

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
        if not sandbox_id:  # What a sandbox wrote is taken in any case, since it would otherwise be lost.
            self.check_room_for(sum(entry.size for entry in added) - sum(entry.size for entry in replaced))
        row, commit = self.row, None
        with self._database.transaction() as connection:
            if changes:
                before = json.dumps([(path, entry_to_json(self.entries.get(path))) for path in changes])
                commit = connection.execute(
                    "INSERT INTO undoable VALUES (NULL, ?, ?)", (row.number, before)
                ).lastrowid
                row = self._store_changes(connection, changes, replaced, added)
            if seen:
                connection.executemany(
                    "INSERT OR REPLACE INTO manifests VALUES (?, ?, ?)",
                    (
                        (sandbox_id, os.fsencode(path), json.dumps(record and seen_to_json(record)))
                        for path, record in seen.items()
                    ),
                )
            expired_blobs = (
                self._store_kept(connection, sandbox_id.partition("/")[0], kept) if kept else set()
            )
        self.row = row
        if changes:
            self._apply(changes)
        still_used = {entry.blob for entry in (*added, *(version.entry for version in kept)) if entry}
        if changes or kept:
            unused = ({entry.blob for entry in replaced} - still_used) | expired_blobs
            paths = map(self.blobs.path, still_used - {""})
            self._store.syncer.after_sync(lambda: self._remove_blobs(unused), commit=commit, paths=paths)
            self._audit(changes, sandbox_id.partition("/")[0], kept)

    def undo_unsynced(self) -> None:
        """After a power cut, before anything else."""
        query = "SELECT before FROM undoable WHERE codebase = ? ORDER BY id DESC"
        rows = self._database.rows(query, self.row.number)
        restored = {
            path: entry_from_json(values) for (before,) in rows for path, values in json.loads(before)
        }
        if restored:
            log.warning(
                "%s: %d changes from just before the host went down are undone", self.id, len(restored)
            )
            replaced = [entry for path in restored if (entry := self.entries.get(path))]
            with self._database.transaction() as connection:
                self.row = self._store_changes(
                    connection, restored, replaced, [each for each in restored.values() if each]
                )
                connection.execute("DELETE FROM undoable WHERE codebase = ?", (self.row.number,))
            self._apply(restored)

    def _remove_blobs(self, blobs: set[str]) -> None:
        for blob in blobs - {""}:
            self.blobs.remove(blob)

    def _audit(self, changes: Mapping[str, Entry | None], sandbox_id: str, kept: Sequence[Kept]) -> None:
        events: list[dict[str, object]] = [
            {"codebase": self.id, "path": path, "change": "written" if entry else "removed"}
            for path, entry in changes.items()
        ]
        events += [
            {"codebase": self.id, "path": each.path, "change": "kept aside", "reason": each.reason}
            for each in kept
        ]
        self._store.audit.record_each(
            "publish" if sandbox_id else "upload", self.row.tenant, sandbox_id, events
        )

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

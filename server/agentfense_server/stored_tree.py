"""The entries of a codebase or a branch: in SQLite, in memory, and in the record of what changed when."""

import json
import logging
import os
import sqlite3
import time
from collections.abc import Collection, Mapping
from functools import cached_property
from typing import NamedTuple

from agentfense_runtimes.workspace.records import FOLDER, Entry, entry_from_json, to_json
from agentfense_runtimes.workspace.tree import Tree
from agentfense_server.database import Database

log = logging.getLogger(__name__)

REMOVED = Entry(0, 0, 0)
"""The row of a path that a branch lacks, whatever its parent has."""
_SPARE_JOURNAL_LENGTH = 10_000

Rows = Mapping[str, Entry | None]
"""None drops a row."""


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
    parent: int | None


class StoredTree:
    """Each row owns its blob. All but `row` needs the codebase's lock."""

    def __init__(self, database: Database, row: CodebaseRow) -> None:
        self.row = row
        self.generation = 0
        self._database = database
        self._journal: dict[str, int] = {}
        """Each changed path with the generation that last changed it, oldest first."""
        self._journal_start = 0

    @cached_property
    def own(self) -> Tree[Entry | None]:
        """None is a branch's removal."""
        tree: Tree[Entry | None] = Tree()
        query = "SELECT path, kind, mode, mtime_ns, size, content, blob FROM entries WHERE codebase = ?"
        for path, *values in self._database.rows(query, self.row.number):
            tree.put(os.fsdecode(path), Entry(*values) if values[0] else None)
        return tree

    def own_paths(self) -> Collection[str]:
        return self.own.by_path.keys()

    def changed_since(self, generation: int) -> list[str] | None:
        if generation < self._journal_start:
            return None
        changed = []
        for path, changed_at in reversed(self._journal.items()):
            if changed_at <= generation:
                break
            changed.append(path)
        return changed

    def undo_unsynced(self) -> None:
        """After a power cut, before anything else."""
        query = "SELECT before FROM undoable WHERE codebase = ? ORDER BY id DESC"
        records = self._database.rows(query, self.row.number)
        restored = {
            path: entry_from_json(values) for (before,) in records for path, values in json.loads(before)
        }
        if restored:
            log.warning(
                "%s: %d changes from just before the host went down are undone", self.row.id, len(restored)
            )
            with self._database.transaction() as connection:
                row = self.write_rows(connection, restored)
                connection.execute("DELETE FROM undoable WHERE codebase = ?", (self.row.number,))
            self.remember(row, restored)

    def write_undo(self, connection: sqlite3.Connection, rows: Rows) -> int:
        own = self.own.by_path
        before = [(path, own[path] or REMOVED if path in own else None) for path in rows]
        query = "INSERT INTO undoable VALUES (NULL, ?, ?)"
        return connection.execute(query, (self.row.number, to_json(before))).lastrowid or 0

    def write_rows(self, connection: sqlite3.Connection, rows: Rows) -> CodebaseRow:
        """Returns what `remember` needs once the transaction has succeeded."""
        number, size, count = self.row.number, self.row.size, self.row.file_count
        for path, new in rows.items():
            for sign, entry in ((-1, self.own.get(path)), (1, new)):
                if entry and entry.kind not in (FOLDER, REMOVED.kind):
                    size, count = size + sign * entry.size, count + sign
        if dropped := [(number, os.fsencode(path)) for path, entry in rows.items() if entry is None]:
            connection.executemany("DELETE FROM entries WHERE codebase = ? AND path = ?", dropped)
        connection.executemany(
            "INSERT OR REPLACE INTO entries VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
            ((number, os.fsencode(path), *entry) for path, entry in rows.items() if entry),
        )
        now = time.time_ns()
        connection.execute(
            "UPDATE codebases SET updated_ns = ?, size = ?, file_count = ? WHERE number = ?",
            (now, size, count, number),
        )
        return self.row._replace(updated_ns=now, size=size, file_count=count)

    def remember(self, row: CodebaseRow, rows: Rows) -> None:
        if len(self._journal) > 2 * len(self.own.by_path) + _SPARE_JOURNAL_LENGTH:
            self._journal.clear()
            self._journal_start = self.generation
        self.row = row
        self.generation += 1
        for path, entry in rows.items():
            if entry is None:
                self.own.discard(path)
            else:
                self.own.put(path, entry if entry.kind else None)
            self._journal.pop(path, None)
            self._journal[path] = self.generation

"""The entries of a codebase or a branch: in SQLite, in memory, and in the record of what changed when."""

import os
import sqlite3
import time
from collections.abc import Collection, Mapping
from functools import cached_property
from typing import NamedTuple

from agentfense_runtimes.workspace.records import FOLDER, Entry
from agentfense_runtimes.workspace.tree import Tree
from agentfense_server.store.database import Database

REMOVED = Entry(0, 0, 0)
"""The row of a path that a branch lacks, whatever its parent has."""
_DROPPED = Entry(-1, 0, 0)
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
        """None is a branch's removal. It is read before the first commit, so no row is unsynced yet."""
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

    def write_rows(self, connection: sqlite3.Connection, rows: Rows) -> CodebaseRow:
        """Returns what `remember` needs once the transaction has succeeded."""
        number, size, count, own = self.row.number, self.row.size, self.row.file_count, self.own.by_path
        for path, new in rows.items():
            for sign, entry in ((-1, own.get(path)), (1, new)):
                if entry and entry.kind not in (FOLDER, REMOVED.kind):
                    size, count = size + sign * entry.size, count + sign
        after = (self.generation + 1, now := time.time_ns(), size, count)
        connection.executemany(
            "INSERT INTO unsynced VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
            ((number, os.fsencode(path), *(entry or _DROPPED), *after) for path, entry in rows.items()),
        )
        return self.row._replace(updated_ns=now, size=size, file_count=count)

    def stored_blobs(self) -> list[str]:
        query = "SELECT blob FROM entries WHERE codebase = ? UNION ALL SELECT blob FROM unsynced WHERE codebase = ?"
        return [blob for (blob,) in self._database.rows(query, self.row.number, self.row.number)]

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

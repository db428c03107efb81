"""A codebase and its branches, and the one way in which they change.

A branch stores only where it differs from its parent. A *pin* is a branch of the codebase itself. It stays as the
codebase was, because it takes each path's old version just before that changes. Any other branch has a parent
that never changes.
"""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack
from functools import cached_property
from typing import NamedTuple, cast

from agentfense_proto.errors import CodebaseNotFoundError
from agentfense_runtimes.workspace.blobs import Blobs
from agentfense_runtimes.workspace.records import Entry, Kept, Seen, is_same_version, to_json
from agentfense_runtimes.workspace.sharing import Sharing
from agentfense_runtimes.workspace.tree import Layer, Readable
from agentfense_server.audit import Audit
from agentfense_server.store.database import Database
from agentfense_server.store.durability import Syncer
from agentfense_server.store.kept_versions import KeptVersion, kept_versions, store_kept
from agentfense_server.store.stored_tree import REMOVED, CodebaseRow, Rows, StoredTree

Changes = Mapping[str, Entry | None]


class Store(NamedTuple):
    """What all codebases share."""

    database: Database
    syncer: Syncer
    audit: Audit
    check_storage: Callable[[str, int], None]
    """Raises if the tenant may not store that many more bytes."""


class Codebase(StoredTree):
    """A branch is one too. It has its codebase's id, lock and folder of blobs."""

    def __init__(
        self, store: Store, row: CodebaseRow, blobs: Blobs, parent: "Codebase | None" = None
    ) -> None:
        super().__init__(store.database, row)
        self.store, self.blobs, self.parent = store, blobs, parent
        self.root: Codebase = parent.root if parent else self
        self.id = self.root.row.id
        self.sharing: Sharing = Sharing(parent.sharing.lock if parent else None)
        self.is_deleted = False
        self.last_copy: tuple[int, Codebase] | None = None
        """With the generation that it was made of."""
        self.branches: set[Codebase] = set()
        self.pins: set[Codebase] = set()
        if parent:
            self.root.branches.add(self)
        if parent is self.root:
            self.root.pins.add(self)

    @cached_property
    def entries(self) -> Readable[Entry]:
        return Layer(self.parent.entries, self.own) if self.parent else cast(Readable[Entry], self.own)

    def check_exists(self) -> None:
        if self.is_deleted:
            raise CodebaseNotFoundError(codebase_id=self.id)

    def stored(self, path: str) -> Entry | None:
        with self.sharing.lock:
            return self.entries.get(path)

    def check_room_for(self, size: int) -> None:
        self.store.check_storage(self.row.tenant, size)

    def kept_versions(self) -> list[KeptVersion]:
        return kept_versions(self.store.database, self.row.number)

    def commit(
        self,
        changes: Changes,
        *,
        sandbox_id: str = "",
        seen: Mapping[str, Seen | None] = {},
        kept: Sequence[Kept] = (),
        copies: Mapping["Codebase", Changes] = {},
    ) -> None:
        """The blobs of `changes` become its own. Those of `copies`, for any of the family, are linked."""
        self.check_exists()
        if not sandbox_id:  # What a sandbox wrote is taken in any case, since it would otherwise be lost.
            self.check_room_for(self.growth_by(changes))
        root, (database, syncer, *_), author = self.root, self.store, sandbox_id.partition("/")[0]
        with ExitStack() as undo:

            def linked(entry: Entry | None) -> Entry | None:
                if not (entry and entry.blob):
                    return entry
                undo.callback(self.blobs.remove, name := self.blobs.duplicate(entry.blob))
                return entry._replace(blob=name)

            plans: dict[Codebase, Rows] = {
                tree: {path: linked(row) for path, row in tree._rows_for(more, True).items()}
                for tree, more in copies.items()
            }
            plans.setdefault(self, self._rows_for(changes, False))
            for pin in root.pins if plans.get(root) else ():
                first_changed = plans[root].keys() - pin.own_paths()
                plans[pin] = {path: linked(root.entries.get(path)) or REMOVED for path in first_changed}
            plans = {tree: rows for tree, rows in plans.items() if rows}
            unused = {
                entry.blob for tree, rows in plans.items() for path in rows if (entry := tree.own.get(path))
            }
            # Nothing of a branch may show in its codebase, so there the later write simply wins.
            if self.parent:
                unused |= {entry.blob for path, _, entry in kept if entry and entry != self.entries.get(path)}
                kept = []
            unused -= {each.entry.blob for each in kept if each.entry}
            with database.transaction() as connection:
                written = [tree.write_rows(connection, rows) for tree, rows in plans.items()]
                if seen:
                    connection.executemany(
                        "INSERT OR REPLACE INTO manifests VALUES (?, ?, ?)",
                        ((sandbox_id, os.fsencode(path), to_json(record)) for path, record in seen.items()),
                    )
                if kept:
                    unused |= store_kept(connection, root.row.number, author, kept)
            undo.pop_all()
        for (tree, rows), row in zip(plans.items(), written, strict=True):
            tree.remember(row, rows)
        if plans or kept or unused:
            new = [
                *(entry for rows in plans.values() for entry in rows.values()),
                *(each.entry for each in kept),
            ]
            paths = [self.blobs.path(entry.blob) for entry in new if entry and entry.blob]
            commits = {tree.row.number: tree.generation for tree in plans}
            syncer.after_sync(lambda: self.remove_blobs(unused), commits=commits, paths=paths)
            self._audit(
                "commit" if copies else "publish" if author else "upload", plans.get(root, {}), author, kept
            )

    def growth_by(self, changes: Changes) -> int:
        replaced = (self.own.get(path) for path in changes)
        return sum(entry.size for entry in changes.values() if entry) - sum(
            entry.size for entry in replaced if entry
        )

    def remove_blobs(self, blobs: Iterable[str]) -> None:
        for blob in filter(None, blobs):
            self.blobs.remove(blob)

    def remove_unused_blobs(self) -> None:
        """For after a crash, before any upload: a blob is written before its row, and removed after it."""
        used = {version.blob for version in self.kept_versions()}
        for tree in (self, *self.branches):
            used.update(tree.stored_blobs())
        self.remove_blobs(set(os.listdir(self.blobs.folder)) - used)

    def _rows_for(self, changes: Changes, may_inherit: bool) -> Rows:
        if self.parent is None:
            return changes
        inherited = self.parent.entries.get
        return {
            path: None
            if (may_inherit or not entry) and is_same_version(entry, inherited(path))
            else entry or REMOVED
            for path, entry in changes.items()
        }

    def _audit(self, kind: str, changes: Changes, sandbox_id: str, kept: Sequence[Kept]) -> None:
        events: list[dict[str, object]] = [
            {"codebase": self.id, "path": path, "change": "written" if entry else "removed"}
            for path, entry in changes.items()
        ]
        events += [
            {"codebase": self.id, "path": each.path, "change": "kept aside", "reason": each.reason}
            for each in kept
        ]
        self.store.audit.record_each(kind, self.row.tenant, sandbox_id, events)

"""All codebases of a data folder."""

import threading
import time
from pathlib import Path

from agentfense_proto.errors import CodebaseNotFoundError, InvalidConfigurationError
from agentfense_runtimes.trash import Trash
from agentfense_runtimes.workspace.blobs import Blobs
from agentfense_server.access.quotas import Quotas
from agentfense_server.audit import Audit
from agentfense_server.store.branches import remove_branches_but
from agentfense_server.store.codebase import Codebase, Store
from agentfense_server.store.database import Database
from agentfense_server.store.durability import Syncer
from agentfense_server.store.stored_tree import CodebaseRow


class Codebases:
    def __init__(
        self,
        database: Database,
        syncer: Syncer,
        audit: Audit,
        quotas: Quotas,
        folder: Path,
        trash: Trash,
        max_file_bytes: int,
        keep_free: int,
    ) -> None:
        self._store = Store(database, syncer, audit, self._check_storage)
        self._quotas, self._folder, self._trash = quotas, folder, trash
        self._max_file_bytes, self._keep_free = max_file_bytes, keep_free
        self._by_id: dict[str, Codebase] = {}
        self._creating = threading.Lock()
        folder.mkdir(exist_ok=True)
        syncer.settle()
        by_number: dict[int, Codebase] = {}
        for row in map(CodebaseRow._make, database.rows("SELECT * FROM codebases ORDER BY number")):
            parent = by_number[row.parent] if row.parent else None
            codebase = by_number[row.number] = (
                Codebase(self._store, row, parent.blobs, parent) if parent else self._add(row)
            )
            if codebase.row.file_count and not (folder / codebase.id).is_dir():
                raise InvalidConfigurationError(
                    f"The database has the codebase {codebase.id}, but {folder} does not",
                    hint="Set storage.codebase_path as it was, or move that folder's content here.",
                )
            (folder / codebase.id).mkdir(exist_ok=True)
        for codebase in self.all():
            codebase.remove_unused_blobs()
        for mark in folder.glob("*.deleted"):
            self._finish_deletion(mark)

    def create(self, identifier: str, name: str, owner_id: str, tenant: str) -> Codebase:
        with self._creating:
            if identifier in self._by_id:
                return self.get(identifier)
            self._quotas.check(tenant, "max_codebases", len(self._of(tenant)) + 1)
            now = time.time_ns()
            values = (identifier, name, owner_id, now, now, 0, 0, tenant, None)
            (self._folder / identifier).mkdir(exist_ok=True)
            number = self._store.database.write(
                "INSERT INTO codebases VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?)", *values
            )
            self._store.syncer.after_sync(lambda: None, paths=[str(self._folder / identifier)])
            return self._add(CodebaseRow(number, *values))

    def get(self, identifier: str) -> Codebase:
        if codebase := self._by_id.get(identifier):
            return codebase
        raise CodebaseNotFoundError(codebase_id=identifier)

    def all(self) -> list[Codebase]:
        return list(self._by_id.values())

    def delete(self, codebase: Codebase) -> None:
        """Needs the codebase's lock, and that no sandbox refers to it."""
        codebase.check_exists()
        remove_branches_but(codebase, [])
        # The files stay until the deletion is durable. The mark lets a later start finish it.
        mark = self._folder / f"{codebase.id}.deleted"
        mark.touch()
        self._store.database.write("DELETE FROM codebases WHERE id = ?", codebase.id)
        codebase.is_deleted = True
        del self._by_id[codebase.id]
        self._store.syncer.after_sync(lambda: self._finish_deletion(mark))

    def is_over_quota(self, tenant: str) -> bool:
        return 0 < self._quotas.limit(tenant, "max_storage") < self._stored_by(tenant)

    def _finish_deletion(self, mark: Path) -> None:
        with self._creating:
            if mark.stem not in self._by_id:
                self._trash.discard(self._folder / mark.stem)
            mark.unlink(missing_ok=True)

    def _check_storage(self, tenant: str, more: int) -> None:
        if more > 0 and self._quotas.limit(tenant, "max_storage"):
            self._quotas.check(tenant, "max_storage", self._stored_by(tenant) + more)

    def _stored_by(self, tenant: str) -> int:
        trees = (tree for codebase in self._of(tenant) for tree in (codebase, *codebase.branches.copy()))
        return sum(tree.row.size for tree in trees if not (tree.parent and tree.row.name == "base"))

    def _of(self, tenant: str) -> list[Codebase]:
        return [codebase for codebase in self.all() if codebase.row.tenant == tenant]

    def _add(self, row: CodebaseRow) -> Codebase:
        blobs = Blobs(self._folder / row.id, self._max_file_bytes, self._keep_free)
        codebase = self._by_id[row.id] = Codebase(self._store, row, blobs)
        return codebase

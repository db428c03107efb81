"""The branches of isolated sandboxes, and all snapshots. Each lasts while a sandbox needs it."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import NamedTuple

from agentfense_runtimes.disk import DiskUse
from agentfense_server.sandboxes.stored_workspace import Storage
from agentfense_server.store import branches
from agentfense_server.store.codebase import Codebase
from agentfense_server.store.durability import Syncer


class Snapshot(NamedTuple):
    id: str
    sandbox_id: str
    """Empty if it was taken only for a fork, or was deleted while others still build on it."""
    head: Codebase
    base: Codebase
    created_ns: int
    private_use: DiskUse


class Isolation(NamedTuple):
    head: Codebase
    """The sandbox's files."""
    base: Codebase
    """What they are compared with: the codebase at the start, and what the sandbox has committed since."""
    origin: str
    """The snapshot beneath its /tmp and $HOME, if any."""


@dataclass
class _Family:
    isolations: dict[str, Isolation] = field(default_factory=dict)
    snapshots: dict[str, Snapshot] = field(default_factory=dict)


class Isolations:
    """Every method that changes something needs the codebase's lock."""

    def __init__(self, storage: Storage, syncer: Syncer, codebases: Iterable[Codebase], folder: Path) -> None:
        self._storage, self._syncer, self._database, self._folder = storage, syncer, storage.database, folder
        self._families: dict[Codebase, _Family] = {}
        by_number = {branch.row.number: branch for each in codebases for branch in each.branches}
        with self._database.transaction() as connection:  # A crash may have come between two steps.
            ownerless = "WHERE sandbox_id NOT IN (SELECT id FROM sandboxes)"
            connection.execute(f"DELETE FROM isolations {ownerless}")
            connection.execute(f"UPDATE snapshots SET sandbox_id = '' {ownerless}")
        for sandbox_id, head, base, origin in self._database.rows("SELECT * FROM isolations"):
            self._family(by_number[head]).isolations[sandbox_id] = Isolation(
                by_number[head], by_number[base], origin
            )
        names = set()
        for name, owner, head, base, created_ns, *use in self._database.rows("SELECT * FROM snapshots"):
            snapshot = Snapshot(name, owner, by_number[head], by_number[base], created_ns, DiskUse(*use))
            self._family(snapshot.head).snapshots[name] = snapshot
            names.add(name)
        folder.mkdir(exist_ok=True)
        for name in {each.name for each in folder.iterdir()} - names:
            storage.trash.discard(folder / name)
        for codebase in {branch.root for branch in by_number.values()}:
            self.remove_unneeded(codebase)

    def of(self, codebase: Codebase, sandbox_id: str) -> Isolation | None:
        return family.isolations.get(sandbox_id) if (family := self._families.get(codebase)) else None

    def snapshots(self, codebase: Codebase) -> list[Snapshot]:
        return list(family.snapshots.values()) if (family := self._families.get(codebase)) else []

    def snapshot(self, codebase: Codebase, snapshot_id: str) -> Snapshot | None:
        return family.snapshots.get(snapshot_id) if (family := self._families.get(codebase)) else None

    def folder_of(self, snapshot_id: str) -> Path:
        return self._folder / snapshot_id

    def isolate(self, sandbox_id: str, codebase: Codebase, origin: Snapshot | None = None) -> Isolation:
        head, base = (origin.head, origin.base) if origin else (branches.pin(codebase),) * 2
        isolation = Isolation(
            branches.new_branch(head, "head"), branches.new_branch(base, "base"), origin.id if origin else ""
        )
        self.save(sandbox_id, isolation)
        return isolation

    def save(self, sandbox_id: str, isolation: Isolation) -> None:
        head, base, origin = isolation
        query = "INSERT OR REPLACE INTO isolations VALUES (?, ?, ?, ?)"
        self._database.write(query, sandbox_id, head.row.number, base.row.number, origin)
        self._family(head).isolations[sandbox_id] = isolation

    def hold(self, snapshot: Snapshot) -> None:
        """Keeps its branches until the server stops. It needs a `sandbox_id` for that."""
        self._family(snapshot.head).snapshots[snapshot.id] = snapshot

    def save_snapshot(self, snapshot: Snapshot) -> None:
        name, owner, head, base, created_ns, use = snapshot
        query = "INSERT OR REPLACE INTO snapshots VALUES (?, ?, ?, ?, ?, ?, ?)"
        self._database.write(query, name, owner, head.row.number, base.row.number, created_ns, *use)
        self.hold(snapshot)

    def release(self, codebase: Codebase, sandbox_id: str) -> None:
        """For a sandbox that is gone."""
        if family := self._families.get(codebase):
            if family.isolations.pop(sandbox_id, None):
                self._database.write("DELETE FROM isolations WHERE sandbox_id = ?", sandbox_id)
            for snapshot in [each for each in family.snapshots.values() if each.sandbox_id == sandbox_id]:
                self.save_snapshot(snapshot._replace(sandbox_id=""))
        if codebase.branches:
            self.remove_unneeded(codebase)

    def remove_unneeded(self, codebase: Codebase) -> None:
        family = self._family(codebase)
        origins = {each.origin for each in family.isolations.values()}
        for name in [
            each.id for each in family.snapshots.values() if not each.sandbox_id and each.id not in origins
        ]:
            self._database.write("DELETE FROM snapshots WHERE id = ?", name)
            del family.snapshots[name]
            self._syncer.after_sync(partial(self._storage.trash.discard, self.folder_of(name)))
        users: list[Isolation | Snapshot] = [*family.isolations.values(), *family.snapshots.values()]
        for branch in branches.remove_branches_but(
            codebase, [tree for each in users for tree in (each.head, each.base)]
        ):
            self._storage.views.forget(branch)
        if not users:
            del self._families[codebase]

    def _family(self, member: Codebase) -> _Family:
        return self._families.setdefault(member.root, _Family())

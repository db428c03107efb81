"""Takes and restores the snapshots of a sandbox."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple
from weakref import WeakKeyDictionary

from agentfense_proto.errors import ResourceLimitExceededError, SnapshotNotFoundError
from agentfense_runtimes import kernel
from agentfense_runtimes.disk import DiskUse
from agentfense_server.identifiers import identifier
from agentfense_server.review.isolations import Isolations, Snapshot
from agentfense_server.sandboxes.sandbox import Sandbox
from agentfense_server.sandboxes.stored_workspace import Storage
from agentfense_server.store import branches

MAX_SNAPSHOTS = 100


class _Latest(NamedTuple):
    snapshot_id: str
    state: object


class Snapshots:
    def __init__(self, isolations: Isolations, storage: Storage) -> None:
        self._isolations, self._storage = isolations, storage
        self._latest: WeakKeyDictionary[Sandbox, _Latest] = WeakKeyDictionary()

    def of(self, sandbox: Sandbox) -> list[Snapshot]:
        with sandbox.lock:
            own = (
                each for each in self._isolations.snapshots(sandbox.codebase) if each.sandbox_id == sandbox.id
            )
        return sorted(own, key=lambda each: each.created_ns)

    def get(self, sandbox: Sandbox, snapshot_id: str) -> Snapshot:
        found = self._isolations.snapshot(sandbox.codebase, snapshot_id)
        if found is None or found.sandbox_id != sandbox.id:
            raise SnapshotNotFoundError(snapshot_id=snapshot_id[:100], sandbox_id=sandbox.id)
        return found

    def take(self, sandbox: Sandbox, snapshot_id: str) -> Snapshot:
        with sandbox.lock:
            earlier = {each.id: each for each in self.of(sandbox)}
            if snapshot_id in earlier:
                return earlier[snapshot_id]
            if len(earlier) >= MAX_SNAPSHOTS:
                raise ResourceLimitExceededError("snapshots", str(MAX_SNAPSHOTS), hint="Delete one first.")
            used = DiskUse(
                *map(sum, zip(DiskUse(), *(each.private_use for each in earlier.values()), strict=True))
            )
            snapshot = self._take(sandbox, snapshot_id, used)
        sandbox.audit("snapshot", status="taken", id=snapshot_id)
        return snapshot

    @contextmanager
    def for_fork(self, sandbox: Sandbox, snapshot_id: str) -> Iterator[Snapshot]:
        """Without an id, of the present state. Forks share one for as long as nothing happens in the sandbox."""
        with sandbox.lock:
            if snapshot_id:
                yield self.get(sandbox, snapshot_id)
                return
            with sandbox.space.tree.sharing.published():
                latest = self._latest.get(sandbox)
                known = latest and self._isolations.snapshot(sandbox.codebase, latest.snapshot_id)
                if latest and known and latest.state == sandbox.state_mark():
                    yield known
                    return
            snapshot = self._take(sandbox, identifier("snap", ""), DiskUse())
            try:
                yield snapshot
            finally:
                self.delete(sandbox, snapshot.id)

    def delete(self, sandbox: Sandbox, snapshot_id: str) -> None:
        with sandbox.lock, sandbox.codebase.sharing.lock:
            self._isolations.save_snapshot(self.get(sandbox, snapshot_id)._replace(sandbox_id=""))
            self._isolations.remove_unneeded(sandbox.codebase)

    def restore(self, sandbox: Sandbox, snapshot_id: str) -> None:
        with sandbox.lock:
            isolation, snapshot = sandbox.space.isolation(), self.get(sandbox, snapshot_id)
            with sandbox.paused(), sandbox.codebase.sharing.lock:
                head = isolation.head
                head.commit(
                    {}, sandbox_id=sandbox.id, copies={head: branches.differences(head, snapshot.head)}
                )
                sandbox.space.drop_private_folders()
                self._isolations.save(sandbox.id, isolation._replace(origin=snapshot.id))
                self._isolations.remove_unneeded(sandbox.codebase)
        sandbox.audit("snapshot", status="restored", id=snapshot_id)

    def _take(self, sandbox: Sandbox, snapshot_id: str, used_by_others: DiskUse) -> Snapshot:
        codebase, folder, private = (
            sandbox.codebase,
            self._isolations.folder_of(snapshot_id),
            sandbox.space.private_folders(),
        )
        with sandbox.space.tree.sharing.published():
            state = sandbox.state_mark()
            if sandbox.space.is_isolated:
                codebase.check_room_for(sandbox.space.tree.row.size)
                head, base = (
                    branches.frozen_copy(each, sandbox.id) for each in sandbox.space.isolation()[:2]
                )
            else:
                head = base = branches.pin(codebase)
            snapshot = Snapshot(snapshot_id, sandbox.id, head, base, time.time_ns(), DiskUse())
            self._isolations.hold(snapshot)

        origin = self._isolations.snapshot(
            codebase, sandbox.space.isolation().origin if sandbox.space.is_isolated else ""
        )
        # What it got from its parent does not count, but a restore must not raise its limit.
        inherited = origin.private_use if origin and origin.sandbox_id != sandbox.id else DiskUse()

        def check_room(use: DiskUse, more_bytes: int) -> None:
            self._storage.disks.check_free(more_bytes)
            if passed := sandbox.space.disk.limit_passed_by(
                used_by_others.plus(use).plus(DiskUse(-inherited.bytes, -inherited.files))
            ):
                hint = "The /tmp and $HOME of all its snapshots must fit that. Delete snapshots or files."
                raise ResourceLimitExceededError(*passed, hint=hint)

        try:
            snapshot = snapshot._replace(private_use=private.copy_to(folder, check_room))
            # It is recorded only once it is whole on disk, so that a power cut cannot leave a part of it.
            if snapshot.private_use.files:
                kernel.sync_file_system(str(folder))
            codebase.store.syncer.wait()
            with codebase.sharing.lock:
                self._isolations.save_snapshot(snapshot)
        except BaseException:
            with codebase.sharing.lock:
                self._isolations.hold(snapshot._replace(sandbox_id=""))
                self._isolations.remove_unneeded(codebase)
            raise
        self._latest[sandbox] = _Latest(snapshot_id, state)
        return snapshot

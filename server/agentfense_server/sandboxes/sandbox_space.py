"""Where one sandbox's files are, whether it runs or not: its tree, its workspace, its /tmp and $HOME, and its disk."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import cached_property, partial

from agentfense_policies.policy import Policy
from agentfense_proto import sandbox_pb2
from agentfense_proto.errors import NotIsolatedError
from agentfense_runtimes.disk import DiskUse, SandboxDisk
from agentfense_runtimes.private_folders import PrivateFolders
from agentfense_runtimes.workspace.copying import BLOCK_BYTES
from agentfense_server.review.isolations import Isolation, Isolations
from agentfense_server.sandboxes.sandbox_files import SandboxFiles
from agentfense_server.sandboxes.sandbox_requests import is_isolated
from agentfense_server.sandboxes.stored_workspace import Storage, StoredWorkspace
from agentfense_server.store.branches import lineage
from agentfense_server.store.codebase import Codebase


class SandboxSpace:
    def __init__(
        self,
        storage: Storage,
        isolations: Isolations,
        record: sandbox_pb2.Sandbox,
        codebase: Codebase,
        policy: Policy,
        view: str,
        lock: AbstractContextManager[object],
        check_exists: Callable[[], None],
    ) -> None:
        """`lock` is the sandbox's, and is taken before the codebase's."""
        self._storage, self._isolations, self._codebase, self._policy = storage, isolations, codebase, policy
        self._id, self._lock, self._check_exists = record.id, lock, check_exists
        self._limit = DiskUse(record.resources.disk_bytes, record.resources.disk_files)
        self._folder = storage.sandboxes_folder / record.id
        self._files: SandboxFiles | None = None
        self._private: PrivateFolders | None = None
        self.is_isolated = is_isolated(record.labels)
        self.workspace = StoredWorkspace(storage, record.id, lambda: self.tree, policy, view)

    @property
    def tree(self) -> Codebase:
        """Where its work is published: its codebase, or its own branch of that."""
        return self.isolation().head if self.is_isolated else self._codebase

    def isolation(self) -> Isolation:
        """The codebase is pinned at the first use, which is usually the start."""
        if not self.is_isolated:
            raise NotIsolatedError(sandbox_id=self._id)
        if isolation := self._isolations.of(self._codebase, self._id):
            return isolation
        with self._codebase.sharing.published():
            self._check_exists()
            return self._isolations.of(self._codebase, self._id) or self._isolations.isolate(
                self._id, self._codebase
            )

    @cached_property
    def disk(self) -> SandboxDisk:
        """Needs the lock the first time."""
        return SandboxDisk(self._folder, self._limit, project=int(self._id[-8:], 16) >> 2 | 1 << 30)

    def make_room_for_others(self, size: int, count: int) -> None:
        """Each version replaces the one before, so there is never more of them than the tree holds."""
        entries = len(self.tree.entries)
        stored = sum(each.row.size for each in (self._codebase, *lineage(self.tree)))
        self.disk.allow(DiskUse(size, count), DiskUse(stored + entries * BLOCK_BYTES, entries))

    def files(self) -> SandboxFiles:
        if files := self._files:
            return files
        with self._lock:
            private = self.private_folders()
            check_room = partial(self._storage.disks.check_room, self.disk)
            self._files = self._files or SandboxFiles(self.tree, self._policy, private, check_room)
            return self._files

    def private_folders(self) -> PrivateFolders:
        """Needs the lock."""
        self._check_exists()
        if self._private is None:
            origin = self.is_isolated and self.isolation().origin
            beneath = self._isolations.folder_of(origin) if origin else None
            # The disk's folder is under its quota before anything is in it.
            self._private = PrivateFolders(self.disk.folder, self._storage.uid, beneath)
        return self._private

    def drop_private_folders(self) -> None:
        self.private_folders().discard(self._storage.trash)
        self._private = self._files = None
        self.disk.is_measured = False

    def state_mark(self) -> object:
        """It changes with every change that no command made."""
        trees = self.isolation()[:2] if self.is_isolated else (self._codebase,)
        return [each.generation for each in trees], self._private, self._files.writes if self._files else 0

    def publish_finished(self) -> None:
        if self.workspace.view:
            self.tree.sharing.publish_finished()

    def discard(self) -> None:
        if self._private:
            self._private.close()
        with self._codebase.sharing.lock:
            self._isolations.release(self._codebase, self._id)
        self._storage.trash.discard(self._folder)

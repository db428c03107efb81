"""A sandbox's workspace on disk and in SQLite, which outlasts the server until all of it is published."""

import json
import logging
import os
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from agentfense_policies.policy import Policy
from agentfense_runtimes.trash import Trash
from agentfense_runtimes.workspace.placement import Placement
from agentfense_runtimes.workspace.records import Seen, seen_from_json
from agentfense_runtimes.workspace.view import TREE, View
from agentfense_runtimes.workspace.view_cache import ViewCache
from agentfense_runtimes.workspace.workspace import Workspace
from agentfense_server.sandboxes.disk_watch import DiskWatch
from agentfense_server.store.codebase import Codebase
from agentfense_server.store.database import Database

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Storage:
    database: Database
    views: ViewCache
    trash: Trash
    sandboxes_folder: Path
    uid: int
    disks: DiskWatch


def set_workspaces_aside(database: Database, work_folder: Path) -> None:
    """For after a power cut. A workspace is never synced, so any file in it may be torn."""
    for (sandbox_id,) in database.rows("SELECT id FROM sandboxes WHERE view != ''"):
        changes = work_folder / "sandboxes" / sandbox_id / "overlay" / "upper" / TREE
        if changes.is_dir():
            aside = work_folder / "unpublished" / f"{sandbox_id}-{int(time.time())}"
            aside.parent.mkdir(exist_ok=True)
            changes.rename(aside)
            log.warning(
                "%s: the host went down under it. What it had written is in %s, maybe torn", sandbox_id, aside
            )
    with database.transaction() as connection:
        connection.execute("UPDATE sandboxes SET view = ''")
        connection.execute("DELETE FROM manifests")


class StoredWorkspace:
    def __init__(
        self, storage: Storage, sandbox_id: str, tree: Callable[[], Codebase], policy: Policy, view: str
    ) -> None:
        """`tree` gives its codebase or branch, and is first called at the mount."""
        self.view = view
        """Empty unless there is an upper folder that may hold changes."""
        self._storage, self._sandbox_id, self._tree = storage, sandbox_id, tree
        self._policy = self._view_policy = policy
        self._annexes: set[StoredWorkspace] = set()
        self._folder = storage.sandboxes_folder / sandbox_id / "overlay"
        self._mounted: Workspace | None = None
        if view:
            storage.trash.discard(self._folder.with_name("annexes"))
        if view and not self._folder.exists():  # As when storage.mount_path is in /tmp.
            log.error("%s: its workspace is gone, with whatever was not yet published", sandbox_id)
            self._forget()

    @property
    def folder(self) -> Path:
        return self._folder.parent

    def mount(self) -> Workspace:
        with self._tree().sharing.lock:
            if self._mounted is None:
                self._mounted = self._recover() if self.view else self._mount_new()
            else:
                self._mounted.remount()
            return self._mounted

    def annex(self, name: str, raised: Policy) -> "StoredWorkspace":
        """For a granted command. It shares this one's view, and does not outlast the server."""
        annex = StoredWorkspace(self._storage, f"{self._sandbox_id}/annexes/{name}", self._tree, raised, "")
        annex._view_policy = self._policy
        self._annexes.add(annex)
        return annex

    def close_annex(self, annex: "StoredWorkspace", *, discard_changes: bool = False) -> None:
        annex.unmount(discard_changes=discard_changes)
        self._annexes.discard(annex)
        self._storage.trash.discard(annex.folder)

    def unmount(self, *, discard_changes: bool) -> None:
        """Publishes first. If that fails, the workspace stays as it is, so nothing is lost."""
        for annex in list(self._annexes):
            self.close_annex(annex, discard_changes=discard_changes)
        if not self.view:
            return
        workspace, storage = self._mounted or self.mount(), self._storage
        with self._tree().sharing.lock:
            self._tree().sharing.leave(workspace, discard_changes=discard_changes)
            self._forget()
            workspace.close()
        storage.trash.discard(self._folder)
        storage.views.release(workspace.view)

    def _placement(self, policy: Policy) -> Placement:
        return Placement(policy, self._tree().blobs, self._storage.uid)

    def _workspace(self, view: View, manifest: dict[str, Seen | None], behind: set[str] | None) -> Workspace:
        placement = self._placement(self._policy)
        return Workspace(self._sandbox_id, self._tree(), placement, view, self._folder, manifest, behind)

    def _forget(self) -> None:
        with self._storage.database.transaction() as connection:
            connection.execute("UPDATE sandboxes SET view = '' WHERE id = ?", (self._sandbox_id,))
            connection.execute("DELETE FROM manifests WHERE sandbox_id = ?", (self._sandbox_id,))
        self.view, self._mounted = "", None

    def _mount_new(self) -> Workspace:
        storage = self._storage
        storage.trash.discard(self._folder)
        view, behind = storage.views.acquire(self._tree(), self._placement(self._view_policy))
        try:
            workspace = self._workspace(view, {}, behind)
            try:
                storage.database.write(
                    "UPDATE sandboxes SET view = ? WHERE id = ?", view.folder.name, self._sandbox_id
                )
            except BaseException:
                workspace.close()
                raise
        except BaseException:
            storage.views.release(view)
            raise
        self.view = view.folder.name
        return workspace

    def _recover(self) -> Workspace:
        manifest: dict[str, Seen | None] = {}
        query = "SELECT path, seen FROM manifests WHERE sandbox_id = ?"
        for path, text in self._storage.database.rows(query, self._sandbox_id):
            values = json.loads(text)
            manifest[os.fsdecode(path)] = values and seen_from_json(values)
        view = self._storage.views.recover(self.view)
        workspace = self._workspace(view, manifest, None)
        self._tree().sharing.mark_dirty(workspace)
        return workspace

"""One sandbox's files: an overlay on a view, and the manifest that ties it to the codebase."""

import errno
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from agentfense_policies.policy import Policy
from agentfense_policies.rules import Level
from agentfense_runtimes import layout
from agentfense_runtimes.launcher import Mount
from agentfense_runtimes.workspace.catch_up import CatchUp
from agentfense_runtimes.workspace.copying import BLOCK_BYTES
from agentfense_runtimes.workspace.overlay import Overlay
from agentfense_runtimes.workspace.placement import Placement
from agentfense_runtimes.workspace.publish import Publication
from agentfense_runtimes.workspace.records import Codebase, Kept, Manifest, Seen, is_same_version
from agentfense_runtimes.workspace.scan import scan
from agentfense_runtimes.workspace.view import TREE, View

_MAX_PATHS_PUBLISHED_SINGLY = 64


class SandboxEndedError(Exception):
    """The sandbox was stopped, or its first process has died."""


class Workspace:
    """Every method but `mount` needs the codebase's lock."""

    def __init__(
        self,
        sandbox_id: str,
        codebase: Codebase,
        placement: Placement,
        view: View,
        folder: Path,
        stored_manifest: Mapping[str, Seen | None],
        behind: set[str] | None = None,
    ) -> None:
        """`behind` is where the view may differ from the codebase. With None, that is anywhere."""
        self.sandbox_id = sandbox_id
        self.policy = placement.policy
        self.view = view
        self.folder = folder
        self.has_view_files = view.has_view_files
        self.has_processes: Callable[[], bool] = lambda: False
        self.on_incoming: Callable[[int, int], None] = lambda size, count: None
        self.commands_under_way: set[object] = set()
        self.is_closed = False
        self.last_command_end = 0.0
        self._codebase, self._placement = codebase, placement
        self._generation = -1 if behind is None else codebase.generation
        self._outdated = behind or set()
        self._already_kept: set[object] = set()
        self._manifest = Manifest(view.listing)
        for path, seen in stored_manifest.items():
            self._manifest.set(path, seen)
        self._overlay = Overlay(view.layers, folder)

    def close(self) -> None:
        self.is_closed = True
        self._overlay.close()

    def mount(self) -> Mount:
        return Mount(self._overlay.mount, layout.WORKSPACE, subfolder=TREE)

    def remount(self) -> None:
        """For a start after a stop that could not publish: a mount cannot be attached a second time."""
        self._overlay.close()
        self._overlay = Overlay(self.view.layers, self.folder)

    def is_busy(self) -> bool:
        return bool(self.commands_under_way) or self.has_processes()

    def publish(self, scope: str = "", *, beneath: bool = True) -> None:
        """With a scope: only that path, its ancestors and what is beneath it."""
        if self._overlay.is_untouched():
            return
        codebase = self._codebase
        publication = Publication(
            codebase, self.policy, self._overlay, self._manifest, has_processes=self.is_busy()
        )
        changes, used = publication.edit.changes.by_path, set()
        try:
            publication.plan(scan(self._overlay, self._manifest, scope, beneath=beneath))
            # A refused file whose stamp could not be trusted yet is read again, but need not be kept again.
            kept = [each for each in publication.kept if _identity(each) not in self._already_kept]
            seen = {path: new for path, new in publication.seen.items() if new != self._manifest.get(path)}
            if changes or seen or kept:
                codebase.commit(changes, sandbox_id=self.sandbox_id, seen=seen, kept=kept)
            self._already_kept = set(map(_identity, publication.kept)) or self._already_kept
            used = {entry.blob for entry in (*changes.values(), *(each.entry for each in kept)) if entry}
        finally:
            for blob in set(publication.new_blobs) - used:
                codebase.blobs.remove(blob)
        for path, new in seen.items():
            self._manifest.set(path, new)
        self._outdated |= publication.to_restore

    def may_have_changes(self) -> bool:
        return not self._overlay.is_untouched() and any(scan(self._overlay, self._manifest, "", beneath=True))

    def catch_up(self, *, is_dirty: bool) -> None:
        if self._generation == self._codebase.generation and not self._outdated:
            return
        outdated = self._find_outdated()
        if is_dirty and outdated:  # What is about to be replaced may hold a write that is not yet published.
            for scope in [""] if len(outdated) > _MAX_PATHS_PUBLISHED_SINGLY else list(outdated):
                self.publish(scope)
            outdated = self._find_outdated()
        with self._catching_up(outdated) as catch_up:
            catch_up.apply(outdated)

    def reopen(self, granted: Mapping[str, Level], view_policy: Policy) -> None:
        """For a workspace whose policy is above that of its view at those paths, once it has caught up."""
        beneath = {path for top in granted for path in (top, *self._codebase.entries.descendants(top))} - {""}
        raised = {path for path in beneath if self.policy.level(path) > view_policy.level(path)}
        with self._catching_up(raised) as catch_up:
            catch_up.reopen(raised, [path for path, level in granted.items() if level is Level.WRITE])
        if catch_up.raced:  # No process is in it yet.
            raise OSError(errno.ENOSPC, "the granted files could not be placed")

    @contextmanager
    def _catching_up(self, paths: set[str]) -> Iterator[CatchUp]:
        incoming = [entry for path in paths if (entry := self._codebase.entries.get(path))]
        self.on_incoming(sum(entry.size + BLOCK_BYTES for entry in incoming), len(incoming))
        with self._overlay.stage() as stage:
            catch_up = CatchUp(self._codebase.entries, self._placement, self._overlay, stage, self._manifest)
            try:
                yield catch_up
            finally:
                self.has_view_files |= catch_up.placed_view_file
                if catch_up.seen:
                    self._codebase.commit({}, sandbox_id=self.sandbox_id, seen=catch_up.seen)
        self._outdated = catch_up.raced

    def keep_enterable(self) -> None:
        """`chmod 0 .` would otherwise lock every later command out."""
        mode = os.fstat(self._overlay.tree).st_mode
        if mode & 0o500 != 0o500:
            os.fchmod(self._overlay.tree, mode & 0o7777 | 0o700)

    def _find_outdated(self) -> set[str]:
        entries = self._codebase.entries
        changed = self._codebase.changed_since(self._generation)
        if changed is None:
            changed = [*entries.descendants(""), *self._manifest.descendants("")]
        self._generation = self._codebase.generation
        self._outdated = {
            path
            for path in (*changed, *self._outdated)
            if not is_same_version(
                seen.entry if (seen := self._manifest.get(path)) else None, entries.get(path)
            )
        }
        return self._outdated


def _identity(kept: Kept) -> object:
    return kept.path, kept.entry and (kept.entry.content, kept.entry.mtime_ns)

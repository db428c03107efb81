"""Brings a codebase's changes into a mounted workspace, whose view must not change."""

import errno
import os
import secrets
import stat
from collections.abc import Callable, Collection
from contextlib import suppress

from agentfense_policies.rules import Level
from agentfense_runtimes.workspace.making import make_file, set_rights
from agentfense_runtimes.workspace.overlay import PATH_CHANGED, Overlay
from agentfense_runtimes.workspace.placement import Placement
from agentfense_runtimes.workspace.records import FOLDER, Entry, Manifest, Seen, is_same_version
from agentfense_runtimes.workspace.tree import Readable, ancestors_of, name_of, parent_of

# A sandbox that is at its quota must still get to run the command that frees it.
_RACED = (*PATH_CHANGED, errno.EISDIR, errno.EEXIST, errno.ENOTEMPTY, errno.EDQUOT, errno.ENOSPC)


class CatchUp:
    """Everything is made in the stage, out of the sandbox's reach, and then renamed into place."""

    def __init__(
        self, entries: Readable[Entry], placement: Placement, overlay: Overlay, stage: int, manifest: Manifest
    ) -> None:
        self.seen: dict[str, Seen | None] = {}
        self.raced: set[str] = set()
        """Paths that a running process got in the way of."""
        self.placed_view_file = False
        self._entries, self._placement, self._policy = entries, placement, placement.policy
        self._overlay, self._stage, self._manifest = overlay, stage, manifest
        self._lost_a_child: set[str] = set()

    def apply(self, paths: Collection[str]) -> None:
        outermost_first = sorted(paths)
        for path in reversed(outermost_first):
            self._attempt(self._clear, path)
        for path in outermost_first:
            self._attempt(self._place, path)
        for folder in sorted(self._lost_a_child, reverse=True):
            self._attempt(self._settle_folder, folder)

    def reopen(self, raised: Collection[str], writable: Collection[str]) -> None:
        """Places anew the paths whose level is above the view's, and lets new names be made at `writable`."""
        folders = {"", *(folder for path in (*raised, *writable) for folder in ancestors_of(path))}
        for path in sorted(folders.union(writable, *map(self._manifest.descendants, writable))):
            if (seen := self._manifest.get(path)) and seen.kind == FOLDER and seen.protected:
                self._ensure_folder(path, protected=True)
        for path in raised:
            if (seen := self._manifest.get(path)) and seen.protected:
                self._record(path, seen._replace(entry=None))
                self._lost_a_child.add(path)
        for path in writable:
            self._prepare_ancestors(path, for_protected=False)
        self.apply(raised)

    def _attempt(self, step: Callable[[str], None], path: str) -> None:
        try:
            step(path)
        except OSError as error:
            if error.errno not in _RACED:
                raise
            self.raced.add(path)

    def _record(self, path: str, seen: Seen | None) -> None:
        self.seen[path] = seen
        self._manifest.set(path, seen)

    def _clear(self, path: str) -> None:
        seen, entry = self._manifest.get(path), self._entries.get(path)
        if seen is None or seen.entry is None or (entry is not None and entry.kind == seen.kind):
            return
        if seen.kind != FOLDER:
            with suppress(FileNotFoundError), self._overlay.open(parent_of(path)) as parent:
                os.unlink(name_of(path), dir_fd=parent)
            self._forget(path)
        elif path in self._policy.write_folders or not self._remove_folder(path):
            self._record(path, seen._replace(entry=None))

    def _place(self, path: str) -> None:
        entry, level = self._entries.get(path), self._policy.level(path)
        seen = self._manifest.get(path)
        if entry is None or level is Level.NONE or (seen is not None and is_same_version(seen.entry, entry)):
            return
        protected = level is not Level.WRITE
        self._prepare_ancestors(path, protected)
        if entry.kind == FOLDER:
            self._ensure_folder(
                path, protected or (seen is not None and seen.kind == FOLDER and seen.protected)
            )
            return
        if seen is not None and seen.kind == FOLDER:
            self._evict(path)
        staged = secrets.token_hex(8)
        make_file(self._stage, staged, self._placement.file_plan(entry, level), self._placement.blobs.room)
        self._move_in(staged, path)
        self._record(path, Seen(entry.kind, entry, protected))
        self.placed_view_file |= level is Level.VIEW

    def _prepare_ancestors(self, path: str, for_protected: bool) -> None:
        """Outermost first: once a folder is root's and sticky, its root-owned children cannot be moved."""
        ancestors = ["", *ancestors_of(path)]
        wanted = []
        for folder in reversed(ancestors):
            seen = self._manifest.get(folder)
            is_there = seen is not None and seen.kind == FOLDER
            if seen is not None and is_there and (seen.protected or not for_protected):
                break
            for_protected = for_protected or not self._placement.is_open_folder(folder)
            wanted.append((folder, for_protected))
        for folder, protected in reversed(wanted):
            self._ensure_folder(folder, protected)

    def _ensure_folder(self, path: str, protected: bool) -> None:
        seen, entry = self._manifest.get(path), self._entries.get(path)
        if seen is None or seen.kind != FOLDER:
            if seen is not None or self._is_special(path):
                self._evict(path)
            with suppress(FileExistsError), self._overlay.open(parent_of(path)) as parent:
                os.mkdir(name_of(path), 0o700, dir_fd=parent)
        with self._overlay.open(path) as folder:
            set_rights(folder, self._placement.folder_rights(path, entry, protected=protected))
        self._record(path, Seen(FOLDER, entry, protected))

    def _is_special(self, path: str) -> bool:
        """A FIFO or a socket, of which the manifest knows nothing."""
        with suppress(FileNotFoundError), self._overlay.open(path, os.O_PATH | os.O_NOFOLLOW) as found:
            return stat.S_IFMT(os.fstat(found).st_mode) in (stat.S_IFIFO, stat.S_IFSOCK)
        return False

    def _settle_folder(self, path: str) -> None:
        """A folder was listed, or was root's, for the sake of children that may now be gone."""
        seen = self._manifest.get(path)
        if seen is None or seen.kind != FOLDER or not seen.protected:
            return
        children = [self._manifest.get(child) for child in self._manifest.children(path)]
        if self._placement.is_open_folder(path):
            if not any(child and child.protected for child in children):
                self._ensure_folder(path, protected=False)
        elif path and not children and path not in self._policy.write_folders:
            is_listed_itself = self._policy.level(path) is not Level.NONE and self._entries.get(path)
            if not is_listed_itself:
                self._remove_folder(path)

    def _move_in(self, staged: str, path: str) -> None:
        try:
            with self._overlay.open(parent_of(path)) as parent:
                os.rename(staged, name_of(path), src_dir_fd=self._stage, dst_dir_fd=parent)
        except OSError:
            os.unlink(staged, dir_fd=self._stage)
            raise

    def _remove_folder(self, path: str) -> bool:
        try:
            with suppress(FileNotFoundError), self._overlay.open(parent_of(path)) as parent:
                os.rmdir(name_of(path), dir_fd=parent)
        except OSError as error:
            if error.errno != errno.ENOTEMPTY:
                raise
            return False
        self._forget(path)
        return True

    def _evict(self, path: str) -> None:
        """Makes way for something of another kind. Publish has already kept what was there."""
        with suppress(FileNotFoundError), self._overlay.open(parent_of(path)) as parent:
            os.rename(name_of(path), secrets.token_hex(8), src_dir_fd=parent, dst_dir_fd=self._stage)
        self._forget(path)

    def _forget(self, path: str) -> None:
        for gone in (*self._manifest.descendants(path), path):
            self._record(gone, None)
        self._lost_a_child.update(["", *ancestors_of(path)])

"""Files as one sandbox may use them: the codebase through its rules, and its own /tmp and $HOME.

It works on the store and not inside the sandbox, so it also serves a stopped one. Paths here are absolute,
as a command would write them.
"""

import io
import os
import posixpath
import time
from collections.abc import Callable, Iterator

from agentfense_policies.policy import Policy
from agentfense_policies.rules import Level
from agentfense_proto.errors import FileNotFoundError, PermissionDeniedError
from agentfense_runtimes import layout
from agentfense_runtimes.private_folders import PrivateFolders
from agentfense_runtimes.workspace.overlay import PATH_CHANGED
from agentfense_runtimes.workspace.records import FILE, FOLDER, FOLDER_MODE, SYMLINK, Entry
from agentfense_runtimes.workspace.tree import ancestors_of, parent_of
from agentfense_server.sandboxes.private_files import PrivateFiles
from agentfense_server.services.file_messages import Listing
from agentfense_server.store import codebase_files
from agentfense_server.store.codebase import Codebase
from agentfense_server.store.incoming_file import as_upload, checked_content

_MAX_SYMLINKS = 40
_OWNERS_CHANNEL = (
    "A sandbox's file calls follow its rules. The codebase's owner can use client.{call}(codebase_id, path), "
    "to which no rule applies. To open the path to the sandbox, create it with extend_preset(..., overrides=[...])."
)


class SandboxFiles:
    def __init__(
        self,
        codebase: Codebase,
        policy: Policy,
        private: PrivateFolders,
        check_room: Callable[[int], None],
    ) -> None:
        self._check_room = check_room
        self.writes = 0
        self._codebase, self._policy = codebase, policy
        self._private = {inside: PrivateFiles(private, inside) for inside in layout.PRIVATE}

    def open_file(self, written: str) -> io.FileIO:
        return self.open_listed(self._shown(*self._resolve(written, "read")))

    def open_listed(self, shown: str) -> io.FileIO:
        """For a path as `listing` gives it, so with no symlink on the way."""
        area, path = self._split(posixpath.join(layout.WORKSPACE, shown), "read")
        if area == layout.WORKSPACE:
            if (entry := self._entry(area, path)) is None or entry.kind != FOLDER:
                self._require(Level.READ, "read", path)
            if entry is None and path:
                raise self._not_found(shown)
            return codebase_files.open_file(self._codebase, path)
        if (entry := self._entry(area, path)) and entry.kind == FOLDER:
            raise codebase_files.invalid_path(self._codebase, shown, "it is a folder", "Use list_files().")
        if file := entry and self._private[area].open_file(path):
            return file
        raise self._not_found(shown)

    def write(self, written: str, chunks: Iterator[bytes], size: int, mode: int | None) -> None:
        announced = size if size >= 0 else self._codebase.blobs.max_bytes
        with as_upload(self._codebase, written):
            area, path = self._resolve(written, "write")
            if written.endswith("/"):
                raise codebase_files.invalid_path(
                    self._codebase, written, "it names a folder", "Name a file."
                )
            if mode is None and (entry := self._entry(area, path)) and entry.kind == FILE:
                mode = entry.mode
            if area == layout.WORKSPACE:
                self._require(Level.WRITE, "write", path)
                for folder in ancestors_of(path):
                    if self._policy.level(folder) is not Level.WRITE and not self._is_there(folder):
                        self._require(Level.WRITE, "write", folder)
                self._check_room(announced)
                codebase_files.upload(self._codebase, path, chunks, size, mode)
                return
            self._check_room(announced)
            try:
                self._private[area].write(path, *checked_content(self._codebase, written, chunks, size, mode))
            except OSError as error:
                if path and error.errno not in PATH_CHANGED and not isinstance(error, IsADirectoryError):
                    raise
                cause = "it is a folder, or lies beneath something that is none"
                raise codebase_files.invalid_path(self._codebase, written, cause, "Name a file.") from None
            self.writes += 1

    def listing(self, written: str, *, recursive: bool) -> tuple[str, Listing]:
        """The folder's own path, and its entries. Those of the workspace are relative to it."""
        area, top = self._resolve(written, "list")
        if area == layout.WORKSPACE:
            return top, self._workspace_listing(top, recursive)
        entry = self._entry(area, top)
        if entry is None:
            raise self._not_found(written)
        found = (
            self._private[area].listing(top, recursive=recursive) if entry.kind == FOLDER else [(top, entry)]
        )
        return self._shown(area, top), [(self._shown(area, path), entry) for path, entry in found]

    def _workspace_listing(self, top: str, recursive: bool) -> Listing:
        prefix = f"{top}/" if top else ""
        with self._codebase.sharing.published(top):
            entries = self._codebase.entries
            entry = entries.get(top)
            if entry and entry.kind != FOLDER:
                self._require(Level.VIEW, "list", top)
                return [(top, entry)]
            paths = entries.descendants(top) if recursive else entries.children(top)
            found = {path: entries[path] for path in paths if self._is_listed(path)}
            for named in self._policy.write_folders:
                for folder in (*ancestors_of(named), named):
                    if folder.startswith(prefix) and (recursive or parent_of(folder) == top):
                        stored = entries.get(folder) or Entry(FOLDER, FOLDER_MODE, time.time_ns())
                        if stored.kind == FOLDER:
                            found.setdefault(folder, stored)
        if top and not found and top not in self._policy.write_folders:
            self._require(Level.VIEW, "list", top)
            if entry is None:
                raise self._not_found(top)
        return sorted(found.items())

    def _is_there(self, folder: str) -> bool:
        if any(f"{named}/".startswith(f"{folder}/") for named in self._policy.write_folders):
            return True
        with self._codebase.sharing.lock:
            return self._stored(folder) is not None and self._is_listed(folder)

    def _is_listed(self, path: str) -> bool:
        level = self._policy.level
        return level(path) is not Level.NONE or any(
            level(each) is not Level.NONE for each in self._codebase.entries.descendants(path)
        )

    def _resolve(self, written: str, operation: str) -> tuple[str, str]:
        """Follows the symlinks that the sandbox can see, and returns the area and the path in it."""
        if written == "~" or written.startswith("~/"):
            written = layout.HOME + written[1:]
        elif not self._area_of(written):  # As in the published SDK, /output/x is the workspace's output/x.
            written = f"{layout.WORKSPACE}/{written}"
        codebase_files.normalised(self._codebase, written.replace("..", "__"))  # Refuses illegal names.
        pending, reached, links = written.split("/")[::-1], "/", 0
        while pending:
            step = posixpath.normpath(posixpath.join(reached, pending.pop()))
            target = self._symlink_target(step)
            if target is None:
                reached = step
                continue
            links += 1
            if links > _MAX_SYMLINKS or len(step) + len(target) > 2 * 4096:
                raise codebase_files.invalid_path(
                    self._codebase, written, "its symlinks loop", "Mend the link."
                )
            pending += target.split("/")[::-1]
            if target.startswith("/"):
                reached = "/"
        area, path = self._split(reached, operation)
        return area, codebase_files.normalised(self._codebase, path)

    def _symlink_target(self, inside: str) -> str | None:
        if area := self._area_of(inside):
            path = inside[len(area) + 1 :]
            entry = self._entry(area, path) if path else None
            return os.fsdecode(entry.content) if entry and entry.kind == SYMLINK else None
        return (
            layout.WORKSPACE + inside
            if inside[1:] in layout.linked_folders(self._policy.write_folders)
            else None
        )

    def _entry(self, area: str, path: str) -> Entry | None:
        """A hidden path is not there."""
        if area != layout.WORKSPACE:
            return self._private[area].entry(path)
        return self._stored(path) if path and self._policy.level(path) is not Level.NONE else None

    def _stored(self, path: str) -> Entry | None:
        with self._codebase.sharing.published(path, beneath=False):
            return self._codebase.entries.get(path)

    def _area_of(self, inside: str) -> str | None:
        return next(
            (area for area in (layout.WORKSPACE, *self._private) if f"{inside}/".startswith(f"{area}/")), None
        )

    def _split(self, inside: str, operation: str) -> tuple[str, str]:
        if area := self._area_of(inside):
            return area, inside[len(area) + 1 :]
        raise PermissionDeniedError(
            operation,
            inside,
            f"File calls reach only {layout.WORKSPACE}, {layout.TMP} and {layout.HOME}.",
            hint="Use a path in one of those, or run a command.",
        )

    def _shown(self, area: str, path: str) -> str:
        return path if area == layout.WORKSPACE else posixpath.join(area, path).rstrip("/")

    def _require(self, level: Level, operation: str, path: str) -> None:
        decision = self._policy.decide(path)
        if path and decision.level < level:
            call = {"read": "download_file", "write": "upload_file", "list": "list_files"}[operation]
            inside = f"{layout.WORKSPACE}/{path}"
            raise PermissionDeniedError(
                operation,
                inside,
                message=f"Permission denied: cannot {operation} {inside}: {decision.reason}",
                hint=_OWNERS_CHANNEL.format(call=call),
                rule=decision.pattern,
            )

    def _not_found(self, shown: str) -> FileNotFoundError:
        return FileNotFoundError(
            self._codebase.id,
            shown,
            message=f"File {shown!r} was not found",
            hint="list_files() shows what is there.",
        )

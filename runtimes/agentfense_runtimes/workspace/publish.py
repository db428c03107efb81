"""Copies a sandbox's changes into its codebase, each checked against the policy again."""

import errno
import os
import stat
import time

from agentfense_policies.policy import Policy
from agentfense_policies.rules import Level
from agentfense_runtimes.workspace.copying import chunks_and_holes
from agentfense_runtimes.workspace.overlay import PATH_CHANGED, Overlay
from agentfense_runtimes.workspace.records import (
    FILE,
    FOLDER,
    MAX_PATH_BYTES,
    SYMLINK,
    Codebase,
    Entry,
    Kept,
    Manifest,
    Seen,
    Stamp,
    add_missing_folders,
    is_same_version,
    stamp_of,
    storable_mtime,
)
from agentfense_runtimes.workspace.scan import Differences
from agentfense_runtimes.workspace.tree import Layer, name_of, parent_of

_CLOCK_REALTIME_COARSE = 5  # The clock of file times.
_OVERLAPPED = "a sandbox that had not seen this version changed the path later"


class Publication:
    """Plans one publish. Neither the codebase nor the manifest changes until the plan is committed."""

    def __init__(
        self, codebase: Codebase, policy: Policy, overlay: Overlay, manifest: Manifest, *, has_processes: bool
    ) -> None:
        self.edit = Layer(codebase.entries)
        self.seen: dict[str, Seen | None] = {}
        self.kept: list[Kept] = []
        self.to_restore: set[str] = set()
        """Paths where the sandbox's change was not taken, so it needs the codebase's version again."""
        self.new_blobs: list[str] = []
        self._blobs = codebase.blobs
        self._policy, self._overlay, self._manifest = policy, overlay, manifest
        self._has_processes = has_processes
        self._started_ns = time.clock_gettime_ns(_CLOCK_REALTIME_COARSE)

    def plan(self, differences: Differences) -> None:
        for path in reversed(differences.gone):
            self._remove(path)
        for path, status in differences.present:
            kind = stat.S_IFMT(status.st_mode)
            if kind == FOLDER:
                self._add_folder(path, status)
            elif kind in (FILE, SYMLINK):  # Sockets and FIFOs belong to their processes.
                self._add_file(path, kind)
        for path, kind in differences.too_deep:
            self.seen[path] = Seen(kind, None)
            self.kept.append(Kept(path, f"its path is longer than {MAX_PATH_BYTES} bytes", None))

    def _before(self, path: str) -> Entry | None:
        """The codebase's version that the sandbox started from."""
        seen = self.seen[path] if path in self.seen else self._manifest.get(path)
        return seen.entry if seen else None

    def _remove(self, path: str) -> None:
        before, current = self._before(path), self.edit.get(path)
        self.seen[path] = None
        if before is None or current is None:
            return
        if self._policy.level(path) is not Level.WRITE or current.kind != before.kind:
            self.to_restore.add(path)
        elif not self.edit.children(path):  # A folder stays for its hidden files, and for others' new ones.
            if current.kind != FOLDER and not current.looks_like(before):
                self.kept.append(Kept(path, _OVERLAPPED, current))
            self.edit.set(path, None)

    def _add_folder(self, path: str, status: os.stat_result) -> None:
        entry = Entry(FOLDER, status.st_mode & 0o777, storable_mtime(status))
        accepted = status.st_uid != 0 and self._make_way(path, entry) is None
        if accepted:
            self._replace(path, entry)
        self.seen[path] = Seen(FOLDER, entry if accepted else None, protected=status.st_uid == 0)

    def _add_file(self, path: str, kind: int) -> None:
        before, current = self._before(path), self.edit.get(path)
        try:
            entry, stamp = self._read_symlink(path) if kind == SYMLINK else self._read_file(path)
        except OSError as error:
            # A process has replaced it or holds a lease on it, and keeps the sandbox dirty.
            if error.errno in (*PATH_CHANGED, errno.EAGAIN, errno.ENXIO, errno.EINVAL):
                return
            raise

        result: Entry | None = entry
        if (
            entry.looks_like(before)
            and before
            and (entry.mtime_ns == before.mtime_ns or not is_same_version(current, before))
        ):
            # It was only opened, linked or touched, which must not undo another's write.
            result = before
        elif refusal := self._make_way(path, entry):
            self.kept.append(Kept(path, refusal, entry if entry.content else None))
            result = before
            if self._policy.level(path) is not Level.WRITE:
                result = None
                self.to_restore.add(path)
        else:
            self._replace(path, entry)
        self.seen[path] = Seen(kind, result, stamp=stamp)

    def _make_way(self, path: str, entry: Entry) -> str | None:
        """Adds the folders that the path needs, or returns why it is refused."""
        decision = self._policy.decide(path)
        if decision.level is not Level.WRITE:
            return f"it may not be written: {decision.reason}"
        if entry.size > self._blobs.max_bytes:
            return f"it is larger than {self._blobs.max_bytes} bytes"
        if entry.kind != FOLDER and self.edit.children(path):
            return "the codebase has a folder there, with files that the sandbox did not have"
        parent = self.edit.get(parent_of(path))
        if parent is not None and parent.kind == FOLDER:
            return None
        obstacle = add_missing_folders(self.edit, path, entry.mtime_ns)
        return obstacle and f"the codebase has a file at {obstacle!r}"

    def _replace(self, path: str, entry: Entry) -> None:
        current = self.edit.get(path)
        if (
            current
            and current.kind != FOLDER
            and not any(map(current.looks_like, (entry, self._before(path))))
        ):
            self.kept.append(Kept(path, _OVERLAPPED, current))
        self.edit.set(path, entry)

    def _read_symlink(self, path: str) -> tuple[Entry, Stamp | None]:
        with self._overlay.open(parent_of(path)) as folder:
            status = os.lstat(name_of(path), dir_fd=folder)
            target = os.readlink(os.fsencode(name_of(path)), dir_fd=folder)
        return Entry(SYMLINK, 0o777, storable_mtime(status), len(target), target), self._settled(status)

    def _read_file(self, path: str) -> tuple[Entry, Stamp | None]:
        being_written = self._has_processes and self._overlay.is_open_for_writing(path)
        with self._overlay.open(path, os.O_RDONLY | os.O_NONBLOCK) as descriptor:
            status = os.fstat(descriptor)
            if not stat.S_ISREG(status.st_mode):
                raise FileNotFoundError(errno.ENOENT, "no longer a file")
            entry = Entry(FILE, status.st_mode & 0o777, storable_mtime(status), status.st_size)
            if entry.size > self._blobs.max_bytes:
                return entry, stamp_of(status)
            blob = self._blobs.add(chunks_and_holes(descriptor, entry.size), entry.mode, entry.mtime_ns)
        self.new_blobs.append(blob.name)
        entry = entry._replace(size=blob.size, content=blob.digest, blob=blob.name)
        return entry, None if being_written else self._settled(status)

    def _settled(self, status: os.stat_result) -> Stamp | None:
        """A second write in the same clock tick would leave the stamp as it is."""
        return stamp_of(status) if status.st_ctime_ns < self._started_ns else None

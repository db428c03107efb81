"""Turns a local folder into the entries of an upload, leaving out what the codebase already has."""

import hashlib
import os
import stat
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

from agentfense_client.ignore_rules import IgnoreRules
from agentfense_client.local_tree import LocalEntry, walk
from agentfense_client.types import Transfer
from agentfense_proto.codebase_pb2 import TreeEntry
from agentfense_proto.errors import UploadError
from agentfense_proto.tree_chunks import PART_BYTES

Progress = Callable[[Transfer], object]

_HAS_MODES = os.name == "posix"


class TreeSender:
    def __init__(
        self, codebase_id: str, prefix: str, stored: Mapping[str, TreeEntry], progress: Progress | None
    ) -> None:
        """`stored` is what the codebase has beneath `prefix`, by its path from there."""
        self.transfer = Transfer()
        self._codebase_id, self._stored, self._progress = codebase_id, stored, progress
        self._prefix = f"{prefix}/" if prefix else ""

    def entries(self, root: Path, rules: IgnoreRules, *, delete: bool) -> Iterator[TreeEntry]:
        present, rules_in = set(), {"": rules}
        try:
            for local in walk(root, rules, rules_in):
                if not local.is_ignored:
                    present.add(local.path)
                    yield from self._entries_for(local)
                    if self._progress:
                        self._progress(self.transfer)
        except OSError as error:
            path = str(error.filename or root)
            hint = "Make it readable, or name it in .sandboxignore."
            raise UploadError(
                path, self._codebase_id, f"Cannot read it: {error.strerror}.", hint=hint
            ) from None
        if delete:
            for path in self._stored.keys() - present:
                if not self._is_ignored(path, rules_in):
                    self.transfer.removed += self._stored[path].kind != TreeEntry.KIND_FOLDER
                    yield TreeEntry(kind=TreeEntry.KIND_REMOVED, path=os.fsencode(self._prefix + path))

    def _is_ignored(self, path: str, rules_in: Mapping[str, IgnoreRules]) -> bool:
        """What a sandbox built in an ignored place is not deleted for being absent here."""
        rules, reached = rules_in[""], ""
        for name in path.split("/"):
            reached = f"{reached}/{name}" if reached else name
            if rules.ignores(reached, is_folder=self._stored[reached].kind == TreeEntry.KIND_FOLDER):
                return True
            rules = rules_in.get(reached, rules)
        return False

    def _entries_for(self, local: LocalEntry) -> Iterator[TreeEntry]:
        status, stored = local.found.stat(follow_symlinks=False), self._stored.get(local.path)
        entry = TreeEntry(
            path=os.fsencode(self._prefix + local.path),
            mode=status.st_mode & 0o777 if _HAS_MODES else None,
            mtime_ns=min(max(status.st_mtime_ns, 0), 2**63 - 1),
        )
        if stat.S_ISREG(status.st_mode):
            entry.size = status.st_size
            yield from self._file_entries(local, entry, stored)
        elif stat.S_ISDIR(status.st_mode):
            entry.kind = TreeEntry.KIND_FOLDER
            if stored is None or stored.kind != entry.kind or (_HAS_MODES and stored.mode != entry.mode):
                yield entry
        elif stat.S_ISLNK(status.st_mode):
            entry.kind = TreeEntry.KIND_SYMLINK
            entry.data = os.fsencode(os.readlink(local.found.path).replace(os.sep, "/"))
            if stored is None or (stored.kind, stored.data) != (entry.kind, entry.data):
                yield entry
        else:
            self.transfer.skipped[local.path] = "it is a socket, a FIFO or a device"

    def _file_entries(
        self, local: LocalEntry, entry: TreeEntry, stored: TreeEntry | None
    ) -> Iterator[TreeEntry]:
        with open(local.found.path, "rb", buffering=0) as file:
            # Size and time would miss an edit that keeps both, so the content decides.
            if stored is not None and stored.sha256 and stored.size == entry.size:
                if hashlib.file_digest(file, "sha256").digest() == stored.sha256:
                    self.transfer.unchanged += 1
                    if stored.mtime_ns != entry.mtime_ns or (_HAS_MODES and stored.mode != entry.mode):
                        entry.sha256 = stored.sha256
                        yield entry
                    return
                file.seek(0)
            self.transfer.files += 1
            missing = entry.size
            while True:
                data = file.read(min(missing, PART_BYTES))
                if missing and not data:
                    raise UploadError(local.path, self._codebase_id, "It shrank while it was being read.")
                entry.data = data
                missing -= len(data)
                self.transfer.bytes += len(data)
                yield entry
                if not missing:
                    return
                if self._progress:
                    self._progress(self.transfer)
                entry = TreeEntry(kind=TreeEntry.KIND_MORE_DATA)

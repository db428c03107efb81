"""Turns a level into an owner and a mode. This, not the gate, is what holds a command to the rules."""

from dataclasses import dataclass

from agentfense_policies.policy import Policy
from agentfense_policies.rules import Level
from agentfense_runtimes.workspace import making
from agentfense_runtimes.workspace.blobs import Blobs, readable_mode
from agentfense_runtimes.workspace.records import FOLDER_MODE, SYMLINK, Entry

_ROOT = 0
_OPEN_TO_NEW_NAMES = 0o1777  # With the sticky bit, only a file's owner may remove or rename it.


@dataclass(frozen=True)
class Placement:
    policy: Policy
    blobs: Blobs
    uid: int

    def file_plan(self, entry: Entry, level: Level) -> making.FilePlan:
        kind, mode, mtime_ns, size, content, blob = entry
        if kind == SYMLINK:
            return making.SYMLINK, content, size, mode, self.uid if level is Level.WRITE else _ROOT, mtime_ns
        if level is Level.WRITE:
            return making.COPY, self.blobs.path(blob), size, mode, self.uid, mtime_ns
        if level is Level.READ:
            return making.LINK, self.blobs.path(blob), size, readable_mode(mode), _ROOT, mtime_ns
        return making.STUB, "", size, 0, _ROOT, mtime_ns

    def is_open_folder(self, path: str) -> bool:
        """Whether the folder is the sandbox's own, as long as it holds nothing protected."""
        if not path:
            return self.policy.may_write_beneath(path)
        return self.policy.level(path) is Level.WRITE

    def folder_rights(self, path: str, entry: Entry | None, *, protected: bool) -> making.Rights:
        if protected:
            return _ROOT, _OPEN_TO_NEW_NAMES if self.policy.may_write_beneath(path) else FOLDER_MODE
        return self.uid, entry.mode if entry else FOLDER_MODE

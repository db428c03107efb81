"""Turns a level into an owner and a mode. This, not the gate, is what holds a command to the rules."""

import errno
import os
from dataclasses import dataclass

from agentfense_policies.policy import Policy
from agentfense_policies.rules import Level
from agentfense_runtimes.workspace.blobs import Blobs, readable_mode
from agentfense_runtimes.workspace.records import FOLDER_MODE, SYMLINK, Entry

_UMASK = 0o022
_NEW_FILE = os.O_WRONLY | os.O_CREAT | os.O_EXCL
_OPEN_TO_NEW_NAMES = 0o1777  # With the sticky bit, only a file's owner may remove or rename it.


@dataclass(frozen=True)
class Placement:
    policy: Policy
    blobs: Blobs
    uid: int

    def make_file(self, folder: int, name: str, entry: Entry, level: Level) -> None:
        """The folder must be out of every sandbox's reach."""
        times = (entry.mtime_ns, entry.mtime_ns)
        if entry.kind == SYMLINK:
            os.symlink(entry.content, name, dir_fd=folder)
            if level is Level.WRITE:
                os.chown(name, self.uid, self.uid, dir_fd=folder, follow_symlinks=False)
            os.utime(name, ns=times, dir_fd=folder, follow_symlinks=False)
            return
        if level is Level.READ and self._link(folder, name, entry):
            return
        mode = {Level.WRITE: entry.mode, Level.READ: readable_mode(entry.mode)}.get(level, 0)
        descriptor = os.open(name, _NEW_FILE, mode, dir_fd=folder)
        try:
            if level is Level.VIEW:
                os.ftruncate(descriptor, entry.size)
            else:
                self.blobs.copy_into(entry.blob, descriptor, entry.size)
            if mode & _UMASK:
                os.fchmod(descriptor, mode)
            if level is Level.WRITE:
                os.fchown(descriptor, self.uid, self.uid)
            os.utime(descriptor, ns=times)
        finally:
            os.close(descriptor)

    def is_open_folder(self, path: str) -> bool:
        """Whether the folder is the sandbox's own, as long as it holds nothing protected."""
        if not path:
            return self.policy.may_write_beneath(path)
        return self.policy.level(path) is Level.WRITE

    def own_folder(self, descriptor: int, path: str, entry: Entry | None, *, protected: bool) -> None:
        if protected:
            os.fchown(descriptor, 0, 0)
            os.fchmod(descriptor, _OPEN_TO_NEW_NAMES if self.policy.may_write_beneath(path) else FOLDER_MODE)
        else:
            os.fchmod(descriptor, entry.mode if entry else FOLDER_MODE)
            os.fchown(descriptor, self.uid, self.uid)

    def _link(self, folder: int, name: str, entry: Entry) -> bool:
        try:
            os.link(self.blobs.path(entry.blob), name, dst_dir_fd=folder)
        except OSError as error:
            if error.errno not in (errno.EXDEV, errno.EMLINK):
                raise
            return False
        return True

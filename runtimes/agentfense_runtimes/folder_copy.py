"""Copies a folder that commands may be changing. Unlike `cp -a`, no swapped-in symlink can lead it elsewhere."""

import errno
import os
import stat
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

from agentfense_proto.errors import InvalidPathError
from agentfense_runtimes import kernel
from agentfense_runtimes.disk import DiskUse
from agentfense_runtimes.workspace.copying import chunks_and_holes
from agentfense_runtimes.workspace.overlay import PATH_CHANGED
from agentfense_runtimes.workspace.records import stamp_of
from agentfense_runtimes.workspace.tree import join

_FOLDER = os.O_RDONLY | os.O_DIRECTORY
_BEING_CHANGED = (*PATH_CHANGED, errno.EAGAIN, errno.ENXIO, errno.EINVAL)


class FolderCopy:
    """Holes and hard links stay what they are. Sockets and FIFOs are left out."""

    def __init__(self, check_room: Callable[[DiskUse, int], None]) -> None:
        """`check_room` gets what will be in use, and the bytes that are about to be written."""
        self.use = DiskUse()
        self._check_room = check_room
        self._linked: dict[object, str] = {}

    def run(self, source: int, target: Path) -> None:
        target.mkdir()
        self._linked.clear()
        root, pending = os.open(target, os.O_PATH), [""]
        try:
            while pending:
                folder = pending.pop()
                try:
                    pending += [join(folder, name) for name in self._fill(source, root, folder)]
                except OSError as error:
                    if error.errno == errno.ENAMETOOLONG:
                        raise InvalidPathError(
                            f"The path of {folder[:100]!r}... is too long for a snapshot", hint="Remove it."
                        ) from None
                    if error.errno not in _BEING_CHANGED:
                        raise
        finally:
            os.close(root)

    def _fill(self, source_root: int, target_root: int, folder: str) -> list[str]:
        subfolders = []
        with ExitStack() as held:
            held.callback(os.close, source := kernel.open_beneath(source_root, folder, _FOLDER))
            held.callback(os.close, target := kernel.open_beneath(target_root, folder, _FOLDER))
            for name in set(os.listdir(source)):
                try:
                    status = os.lstat(name, dir_fd=source)
                    if stat.S_ISDIR(status.st_mode):
                        os.mkdir(name, dir_fd=target)
                        subfolders.append(name)
                    elif stat.S_ISLNK(status.st_mode):
                        os.symlink(os.readlink(name, dir_fd=source), name, dir_fd=target)
                        os.chown(name, status.st_uid, status.st_gid, dir_fd=target, follow_symlinks=False)
                    elif first := self._linked.get(identity := (status.st_dev, *stamp_of(status))):
                        os.link(first, name, src_dir_fd=target_root, dst_dir_fd=target, follow_symlinks=False)
                    elif stat.S_ISREG(status.st_mode):
                        self._copy_file(source, target, name)
                        if status.st_nlink > 1:
                            self._linked[identity] = join(folder, name)
                    self._take(DiskUse(0, 1))
                except OSError as error:
                    if error.errno not in _BEING_CHANGED:
                        raise
            _copy_attributes(os.fstat(source), target)
        return subfolders

    def _copy_file(self, source_folder: int, target_folder: int, name: str) -> None:
        with ExitStack() as held:
            held.callback(
                os.close, source := kernel.open_beneath(source_folder, name, os.O_RDONLY | os.O_NONBLOCK)
            )
            if not stat.S_ISREG((status := os.fstat(source)).st_mode):
                return
            flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
            with open(os.open(name, flags, 0, dir_fd=target_folder), "wb") as target:
                for chunk in chunks_and_holes(source, status.st_size):
                    if isinstance(chunk, int):
                        target.truncate(target.seek(chunk, os.SEEK_CUR))
                    else:
                        self._take(DiskUse(len(chunk), 0))
                        target.write(chunk)
                target.flush()
                _copy_attributes(status, target.fileno())

    def _take(self, more: DiskUse) -> None:
        self.use = self.use.plus(more)
        self._check_room(self.use, more.bytes)


def _copy_attributes(status: os.stat_result, target: int) -> None:
    os.fchown(target, status.st_uid, status.st_gid)
    os.fchmod(target, status.st_mode & 0o1777)
    os.utime(target, ns=(status.st_mtime_ns, status.st_mtime_ns))

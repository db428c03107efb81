"""Files in a sandbox's /tmp or $HOME. Commands may be changing them, so no step follows a symlink."""

import errno
import io
import os
import secrets
import shutil
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO

from agentfense_runtimes import kernel
from agentfense_runtimes.private_folders import PrivateFolders
from agentfense_runtimes.workspace.overlay import PATH_CHANGED
from agentfense_runtimes.workspace.records import FILE, FOLDER, MAX_PATH_BYTES, SYMLINK, Entry, storable_mtime
from agentfense_runtimes.workspace.tree import ancestors_of, join, name_of, parent_of

_FOLDER = os.O_RDONLY | os.O_DIRECTORY


class PrivateFiles:
    """Paths are relative to the folder."""

    def __init__(self, folders: PrivateFolders, inside: str) -> None:
        self._folders, self._inside, self._uid = folders, inside, folders.uid

    def entry(self, path: str) -> Entry | None:
        with _unless_gone(), self._open(parent_of(path), _FOLDER) as parent:
            return _entry(parent, name_of(path) or ".")
        return None

    def listing(self, top: str, *, recursive: bool) -> list[tuple[str, Entry]]:
        found, pending = [], [top]
        while pending:
            folder = pending.pop()
            with _unless_gone(), self._open(folder, _FOLDER) as descriptor:
                for name in os.listdir(descriptor):
                    path = join(folder, name)
                    if len(os.fsencode(path)) <= MAX_PATH_BYTES and (entry := _entry(descriptor, name)):
                        found.append((path, entry))
                        if recursive and entry.kind == FOLDER:
                            pending.append(path)
        return sorted(found)

    def open_file(self, path: str) -> io.FileIO | None:
        with _unless_gone(), self._open(path, os.O_RDONLY | os.O_NONBLOCK) as descriptor:
            if stat.S_ISREG(os.fstat(descriptor).st_mode):
                return io.FileIO(os.dup(descriptor))
        return None

    def write(self, path: str, chunks: Iterator[bytes], mode: int) -> None:
        """The file has no name until it is whole."""
        with open(os.open(self._folders.folder, os.O_RDWR | os.O_TMPFILE, 0), "w+b") as file:
            file.writelines(chunks)
            file.flush()
            for folder in ancestors_of(path):
                self._make_folder(folder)
            with self._open(parent_of(path), _FOLDER) as parent:
                staged = f".{secrets.token_hex(8)}"
                self._place(file, parent, staged, mode)
                try:
                    os.rename(staged, name_of(path), src_dir_fd=parent, dst_dir_fd=parent)
                except OSError:
                    os.unlink(staged, dir_fd=parent)
                    raise

    def _place(self, file: BinaryIO, parent: int, name: str, mode: int) -> None:
        def hand_over(descriptor: int) -> None:
            os.fchown(descriptor, self._uid, self._uid)
            os.fchmod(descriptor, mode)

        hand_over(file.fileno())
        try:
            os.link(f"/proc/self/fd/{file.fileno()}", name, dst_dir_fd=parent, follow_symlinks=True)
        except OSError as error:
            if error.errno != errno.EXDEV:  # The folder is an overlay.
                raise
            with open(os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0, dir_fd=parent), "wb") as copy:
                file.seek(0)
                shutil.copyfileobj(file, copy)
                hand_over(copy.fileno())

    def _make_folder(self, path: str) -> None:
        with self._open(parent_of(path), _FOLDER) as parent, suppress(FileExistsError):
            os.mkdir(name_of(path), dir_fd=parent)
            os.chown(name_of(path), self._uid, self._uid, dir_fd=parent, follow_symlinks=False)

    @contextmanager
    def _open(self, path: str, flags: int) -> Iterator[int]:
        with self._folders.opened(self._inside) as root:
            descriptor = kernel.open_beneath(root, path, flags)
        try:
            yield descriptor
        finally:
            os.close(descriptor)


@contextmanager
def _unless_gone() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in PATH_CHANGED:
            raise


def _entry(folder: int, name: str) -> Entry | None:
    with suppress(OSError):
        status = os.lstat(name, dir_fd=folder)
        kind = stat.S_IFMT(status.st_mode)
        if kind in (FILE, FOLDER, SYMLINK):
            target = os.readlink(os.fsencode(name), dir_fd=folder) if kind == SYMLINK else b""
            size = 0 if kind == FOLDER else status.st_size
            return Entry(kind, status.st_mode & 0o777, storable_mtime(status), size, target)
    return None

"""Makes files and folders from plans that are plain data, in the server or in a process of its own."""

import errno
import marshal
import os
from contextlib import suppress

from agentfense_runtimes import kernel
from agentfense_runtimes.workspace.copying import Room, copy_into

SYMLINK, LINK, COPY, STUB = range(4)
_UMASK = 0o022
_NEW_FILE = os.O_WRONLY | os.O_CREAT | os.O_EXCL
_FOLDER = os.O_RDONLY | os.O_DIRECTORY

FilePlan = tuple[int, bytes | str, int, int, int, int]
"""How it is made, a symlink's target or a blob's path, and its size, mode, owner and time."""
Rights = tuple[int, int]
"""An owner and a mode."""
FolderPlan = tuple[str, list[str], dict[str, FilePlan], Rights, int | None]
"""Its path, the names of its folders, its files by name, its rights and its time."""


def make_file(folder: int, name: str, plan: FilePlan, room: Room) -> None:
    """The folder must be out of every sandbox's reach."""
    how, source, size, mode, owner, mtime_ns = plan
    if how == SYMLINK:
        os.symlink(source, name, dir_fd=folder)
        os.chown(name, owner, owner, dir_fd=folder, follow_symlinks=False)
        os.utime(name, ns=(mtime_ns, mtime_ns), dir_fd=folder, follow_symlinks=False)
        return
    if how == LINK and _link(folder, name, source):
        return
    descriptor = os.open(name, _NEW_FILE, mode, dir_fd=folder)
    try:
        if how == STUB:
            os.ftruncate(descriptor, size)
        elif size:
            copy_into(source, descriptor, size, room)
        if mode & _UMASK:
            os.fchmod(descriptor, mode)
        if owner:
            os.fchown(descriptor, owner, owner)
        os.utime(descriptor, ns=(mtime_ns, mtime_ns))
    finally:
        os.close(descriptor)


def set_rights(folder: int, rights: Rights) -> None:
    """A folder is root's before it is opened to new names, so that its earlier owner cannot undo the mode."""
    owner, mode = rights
    if not owner:
        os.fchown(folder, 0, 0)
    os.fchmod(folder, mode)
    if owner:
        os.fchown(folder, owner, owner)


def fill_folders(tree: str, plans: list[FolderPlan], keep_free: int) -> None:
    """Several processes may each do a part of one tree, in any order."""
    root, room = os.open(tree, os.O_PATH), Room(keep_free)
    try:
        for path, folders, files, rights, mtime_ns in plans:
            descriptor = _open_or_make(root, path)
            try:
                for name in folders:
                    _ensure_folder(descriptor, name)
                for name, plan in files.items():
                    make_file(descriptor, name, plan, room)
                set_rights(descriptor, rights)
                if mtime_ns is not None:
                    os.utime(descriptor, ns=(mtime_ns, mtime_ns))
            finally:
                os.close(descriptor)
    finally:
        os.close(root)


def main() -> None:
    """Its input is arguments for `fill_folders`, each as one string. Its output is an error number, or 0."""
    os.umask(_UMASK)
    try:
        with open(0, "rb") as runs:
            while runs.peek(1):
                fill_folders(*marshal.loads(marshal.load(runs)))
    except OSError as error:
        print(error.errno, flush=True)
    else:
        print(0, flush=True)
    os._exit(0)


def _open_or_make(root: int, path: str) -> int:
    with suppress(FileNotFoundError):
        return kernel.open_beneath(root, path, _FOLDER)
    reached = os.dup(root)
    for name in path.split("/"):
        parent = reached
        try:
            _ensure_folder(parent, name)
            reached = kernel.open_beneath(parent, name, _FOLDER)
        finally:
            os.close(parent)
    return reached


def _ensure_folder(parent: int, name: str) -> None:
    with suppress(FileExistsError):
        os.mkdir(name, dir_fd=parent)


def _link(folder: int, name: str, blob: bytes | str) -> bool:
    try:
        os.link(blob, name, dst_dir_fd=folder)
    except OSError as error:
        if error.errno not in (errno.EXDEV, errno.EMLINK):
            raise
        return False
    return True

"""Finds what a path means to the process that passed it."""

import errno
import os
import posixpath
from typing import NamedTuple

from agentfense_runtimes import kernel

_MAX_SYMLINKS = 40


class Resolved(NamedTuple):
    path: str
    """Absolute inside the sandbox, with no symlink in it."""
    exists: bool
    as_written: str


def resolve(root: int, pid: int, folder: int, written: str, *, follow_last: bool) -> Resolved:
    """Raises OSError for a path that names no place in the file system, such as a pipe."""
    if not written:
        raise OSError(errno.ENOENT, "empty path")
    path = written
    if path[0] != "/":
        path = f"{_magic_link(pid, 'cwd' if folder == kernel.AT_FDCWD else f'fd/{folder}')}/{path}"
    try:
        os.close(kernel.open_in_root(root, path, os.O_PATH if follow_last else os.O_PATH | os.O_NOFOLLOW))
        exists = True
    except FileNotFoundError:
        exists = False
    except OSError as error:
        if error.errno != errno.ELOOP:
            raise
        return Resolved(*_through_symlinks(root, pid, path, follow_last), written)
    return Resolved(posixpath.normpath("/" + path.lstrip("/")), exists, written)


def _through_symlinks(root: int, pid: int, path: str, follow_last: bool) -> tuple[str, bool]:
    pending = _reversed_names(path)
    reached = "/"
    links = 0
    while pending:
        step = posixpath.normpath(posixpath.join(reached, pending.pop()))
        try:
            if step in ("/proc/self", "/proc/thread-self") and pending:
                # To the server these mean the server, so they are read under the caller's own number.
                link = pending.pop()
                target = _magic_link(pid, f"fd/{pending.pop()}" if link == "fd" and pending else link)
            else:
                target = _symlink_target(root, step)
        except FileNotFoundError:
            return posixpath.normpath(posixpath.join(step, *reversed(pending))), False
        if not target or not (pending or follow_last):
            reached = step
            continue
        links += 1
        if links > _MAX_SYMLINKS:
            raise OSError(errno.ELOOP, "too many symlinks")
        pending += _reversed_names(target)
        if target[0] == "/":
            reached = "/"
    return reached, True


def _reversed_names(path: str) -> list[str]:
    return [name for name in reversed(path.split("/")) if name]


def _symlink_target(root: int, path: str) -> str:
    descriptor = kernel.open_in_root(root, path, os.O_PATH | os.O_NOFOLLOW)
    try:
        return _unless_deleted(os.readlink("", dir_fd=descriptor))
    except FileNotFoundError:  # With an empty path, this is how the kernel says "not a symlink".
        return ""
    finally:
        os.close(descriptor)


def _magic_link(pid: int, name: str) -> str:
    """The kernel spells these from the root of the sandbox's own mount namespace."""
    target = os.readlink(f"/proc/{pid}/{name}")
    if target[0] != "/":
        raise OSError(errno.ENOTDIR, "not in the file system")
    return _unless_deleted(target)


def _unless_deleted(target: str) -> str:
    if target.endswith(" (deleted)"):
        raise OSError(errno.ESTALE, "deleted")
    return target

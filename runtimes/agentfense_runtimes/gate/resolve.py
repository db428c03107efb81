"""Finds what a path means to the process that passed it."""

import errno
import os
import posixpath
from typing import NamedTuple

from agentfense_runtimes import kernel

_MAX_STEPS = 200  # This work is outside the sandbox's CPU quota. Past it, the kernel alone decides.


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
        exists = kernel.exists_in_root(root, path, 0 if follow_last else os.O_NOFOLLOW)
    except OSError as error:
        if error.errno != errno.ELOOP:
            raise
        return Resolved(*_through_symlinks(root, pid, path, follow_last), written)
    return Resolved(posixpath.normpath("/" + path.lstrip("/")), exists, written)


def _through_symlinks(root: int, pid: int, path: str, follow_last: bool) -> tuple[str, bool]:
    pending = _reversed_names(path)
    reached = "/"
    for _ in range(_MAX_STEPS):
        if not pending:
            return reached, True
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
        pending += _reversed_names(target)
        if target[0] == "/":
            reached = "/"
    raise OSError(errno.ELOOP, "too many steps")


def _reversed_names(path: str) -> list[str]:
    return [name for name in reversed(path.split("/")) if name not in ("", ".")]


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

"""Readies a container's root folder. The image is untrusted, so no symlink or device in it is followed."""

import errno
import os
import posixpath
import stat
from contextlib import suppress

from agentfense_runtimes import kernel, layout
from agentfense_runtimes.made_up_etc import accounts_and_git


def furnish_root(root: int, uid: int) -> None:
    for folder in (layout.WORKSPACE, layout.TMP, layout.HOME, layout.CHANNELS, "/etc"):
        _make_folder(root, folder)
    for name, text in accounts_and_git(uid).items():
        _append(root, name, f"\n{text}")


def _make_folder(root: int, path: str) -> None:
    if path == "/":
        return
    _make_folder(root, posixpath.dirname(path))
    parent = kernel.open_in_root(root, posixpath.dirname(path), os.O_PATH | os.O_DIRECTORY)
    try:
        with suppress(FileExistsError):
            os.mkdir(posixpath.basename(path), dir_fd=parent)
    finally:
        os.close(parent)
    os.close(kernel.open_in_root(root, path, os.O_PATH | os.O_DIRECTORY))


def _append(root: int, name: str, text: str) -> None:
    etc = kernel.open_in_root(root, "/etc", os.O_PATH | os.O_DIRECTORY)
    try:
        with suppress(FileExistsError):
            os.mknod(name, stat.S_IFREG | 0o644, dir_fd=etc)
        found = os.open(name, os.O_PATH | os.O_NOFOLLOW, dir_fd=etc)
    finally:
        os.close(etc)
    try:
        if stat.S_ISREG(os.fstat(found).st_mode):  # Otherwise the user merely has no name.
            # The image's own process might hold a lease on it.
            with open(
                os.open(f"/proc/self/fd/{found}", os.O_WRONLY | os.O_APPEND | os.O_NONBLOCK), "w"
            ) as file:
                file.write(text)
    except OSError as error:
        if error.errno not in (errno.EROFS, errno.EAGAIN):
            raise
    finally:
        os.close(found)

"""A sandbox's overlay over its view. The server reaches into it by descriptor, and follows no symlink."""

import errno
import fcntl
import os
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from agentfense_runtimes import kernel
from agentfense_runtimes.workspace.view import STAGE, TREE

_OPTIONS: dict[str, str | None] = {
    "redirect_dir": "on",  # Without it, renaming an uploaded folder gives EXDEV.
    "metacopy": "off",
    "index": "off",
    "volatile": None,  # Without it, each unmount syncs the whole disk.
}
_MOVED_OR_REPLACED = {"trusted.overlay.redirect", "trusted.overlay.opaque"}
_FOLDER = os.O_RDONLY | os.O_DIRECTORY

PATH_CHANGED = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP)
"""What a path gives when a command has removed or replaced a part of it."""


class Overlay:
    def __init__(self, lower: Path, folder: Path) -> None:
        """Mounts a new upper folder in `folder`, or the one that a crash left there."""
        if (folder / "work").exists():
            shutil.rmtree(folder / "work")  # It holds the marker that refuses a second volatile mount.
        (folder / "work").mkdir(parents=True)
        (folder / "upper").mkdir(exist_ok=True)
        with ExitStack() as resources, ExitStack() as layers:

            def held(descriptor: int, owner: ExitStack = resources) -> int:
                owner.callback(os.close, descriptor)
                return descriptor

            # By descriptor, so that the host's paths need no escaping and stay out of /proc/mounts.
            paths = {"lowerdir": lower, "upperdir": folder / "upper", "workdir": folder / "work"}
            options = {
                key: f"/proc/self/fd/{held(os.open(path, os.O_PATH), layers)}" for key, path in paths.items()
            }
            self.mount = held(kernel.new_mount("overlay", {**options, **_OPTIONS}))
            self.tree = held(kernel.open_beneath(self.mount, TREE, _FOLDER))
            self._resources = resources.pop_all()
        self._upper_tree = folder / "upper" / TREE

    def close(self) -> None:
        self._resources.close()

    @contextmanager
    def open(self, path: str, flags: int = _FOLDER) -> Iterator[int]:
        descriptor = kernel.open_beneath(self.tree, path, flags)
        try:
            yield descriptor
        finally:
            os.close(descriptor)

    @contextmanager
    def stage(self) -> Iterator[int]:
        descriptor = kernel.open_beneath(self.mount, STAGE, _FOLDER)
        try:
            yield descriptor
        finally:
            os.close(descriptor)

    @contextmanager
    def open_upper(self, path: str, flags: int = _FOLDER) -> Iterator[int | None]:
        """None where nothing was ever changed. The upper folder only tells where to look."""
        with ExitStack() as descriptors:
            try:
                root = os.open(self._upper_tree, os.O_PATH | os.O_NOFOLLOW)
                descriptors.callback(os.close, root)
                descriptor = kernel.open_beneath(root, path, flags)
                descriptors.callback(os.close, descriptor)
            except OSError as error:
                if error.errno not in (*PATH_CHANGED, errno.ENXIO):
                    raise
                yield None
            else:
                yield descriptor

    def is_open_for_writing(self, path: str) -> bool:
        """A write through mmap may change no time stamp, but no read lease is given while one can happen."""
        try:
            with self.open_upper(path, os.O_RDONLY | os.O_NONBLOCK) as descriptor:
                if descriptor is not None:
                    fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_RDLCK)
        except OSError:
            return True
        return False


def shows_the_view(upper_folder: int) -> bool:
    """Whether the names that an upper folder lacks are those of the view's folder at the same path."""
    return _MOVED_OR_REPLACED.isdisjoint(os.listxattr(upper_folder))

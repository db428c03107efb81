"""A sandbox's overlay over its view. The server reaches into it by descriptor, and follows no symlink."""

import errno
import fcntl
import os
import shutil
from collections.abc import Iterator, Sequence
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


def mount_overlay(lowers: Sequence[Path], upper: Path, work: Path) -> int:
    """Over a new upper folder, or one that was mounted before."""
    if work.exists():
        shutil.rmtree(work)  # It holds the marker that refuses a second volatile mount.
    work.mkdir(parents=True)
    upper.mkdir(exist_ok=True)
    with ExitStack() as layers:

        def named(path: Path) -> str:
            """By descriptor, so that the host's paths need no escaping and stay out of /proc/mounts."""
            layers.callback(os.close, descriptor := os.open(path, os.O_PATH))
            return f"/proc/self/fd/{descriptor}"

        options = {"lowerdir": ":".join(map(named, lowers)), "upperdir": named(upper), "workdir": named(work)}
        return kernel.new_mount("overlay", {**options, **_OPTIONS})


class Overlay:
    def __init__(self, lowers: Sequence[Path], folder: Path) -> None:
        with ExitStack() as resources:
            self.mount = mount_overlay(lowers, folder / "upper", folder / "work")
            resources.callback(os.close, self.mount)
            self.tree = kernel.open_beneath(self.mount, TREE, _FOLDER)
            resources.callback(os.close, self.tree)
            self._resources = resources.pop_all()
        self._upper_tree = f"{folder}/upper/{TREE}"

    def close(self) -> None:
        self._resources.close()

    def is_untouched(self) -> bool:
        """Any change, at any depth, first brings the top folder into the upper one, where it stays."""
        try:
            os.lstat(self._upper_tree)
        except FileNotFoundError:
            return True
        return False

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

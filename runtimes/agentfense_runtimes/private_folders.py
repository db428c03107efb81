"""A sandbox's /tmp and $HOME: folders on the host that last as long as it does, over those of a snapshot if it has one."""

import os
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

from agentfense_proto.errors import SandboxNotRunningError
from agentfense_runtimes import kernel, layout
from agentfense_runtimes.disk import DiskUse
from agentfense_runtimes.folder_copy import FolderCopy
from agentfense_runtimes.trash import Trash
from agentfense_runtimes.workspace.overlay import mount_overlay

_NAMES = {layout.TMP: "tmp", layout.HOME: "home"}

PrivateMounts = Mapping[str, Callable[[], int]]
"""By its place in the sandbox, what makes a detached mount."""


class PrivateFolders:
    """Each is named by its path inside the sandbox."""

    def __init__(self, sandbox_folder: Path, uid: int, snapshot_folder: Path | None = None) -> None:
        self.folder, self.uid = sandbox_folder, uid
        self._lock = threading.Lock()
        self._overlays: dict[str, int] = {}
        self._is_closed = self._was_mounted = False
        self._lower = {
            inside: snapshot_folder / name
            for inside, name in _NAMES.items()
            if snapshot_folder and (snapshot_folder / name).exists()
        }
        for name in _NAMES.values():
            with suppress(FileExistsError):
                os.mkdir(f"{sandbox_folder}/{name}")
        self._reset_modes()

    def mounts(self) -> PrivateMounts:
        if self._was_mounted:
            self._reset_modes()
        self._was_mounted = True
        return {inside: partial(self._mount, inside) for inside in _NAMES}

    def _mount(self, inside: str) -> int:
        """For a start. A mount cannot be attached a second time, so an overlay is made anew."""
        if inside not in self._lower:
            return kernel.clone_mount(str(self.folder / _NAMES[inside]))
        with self._lock:
            if inside in self._overlays:
                os.close(self._overlays.pop(inside))
            return os.dup(self._overlay(inside))

    @contextmanager
    def opened(self, inside: str) -> Iterator[int]:
        with self._lock:
            if self._is_closed:
                raise SandboxNotRunningError(
                    self.folder.name, "being restored or destroyed", hint="Try again."
                )
            own = self.folder / _NAMES[inside]
            root = os.dup(self._overlay(inside)) if inside in self._lower else os.open(own, os.O_PATH)
        try:
            yield root
        finally:
            os.close(root)

    def copy_to(self, snapshot_folder: Path, check_room: Callable[[DiskUse, int], None]) -> DiskUse:
        """An empty folder is left out."""
        snapshot_folder.mkdir()
        copy = FolderCopy(check_room)
        for inside, name in _NAMES.items():
            files_before = copy.use.files
            with self.opened(inside) as root:
                copy.run(root, snapshot_folder / name)
            if copy.use.files == files_before:
                (snapshot_folder / name).rmdir()
        return copy.use

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
            while self._overlays:
                os.close(self._overlays.popitem()[1])

    def discard(self, trash: Trash) -> None:
        self.close()
        for name in _NAMES.values():
            trash.discard(self.folder / name)

    def _reset_modes(self) -> None:
        for name, owner, mode in (("tmp", 0, 0o1777), ("home", self.uid, 0o700)):
            os.chown(self.folder / name, owner, owner)
            (self.folder / name).chmod(mode)

    def _overlay(self, inside: str) -> int:
        if inside not in self._overlays:
            name = _NAMES[inside]
            self._overlays[inside] = mount_overlay(
                [self._lower[inside]], self.folder / name, self.folder / f"{name}.work"
            )
        return self._overlays[inside]

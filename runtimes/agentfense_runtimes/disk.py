"""What one sandbox has on disk: its changes to the workspace, its /tmp and its $HOME."""

import fcntl
import os
import stat
import struct
import subprocess
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from agentfense_runtimes import kernel, layout

_GET_ATTRIBUTES, _SET_ATTRIBUTES = 0x801C_581F, 0x401C_5820
_ATTRIBUTES = struct.Struct("5I8x")  # fsxattr: flags first, and the project fourth.
_CHILDREN_INHERIT_PROJECT = 0x200
_IN_MEMORY = ("/memfd:", f"{layout.SHARED_MEMORY}/")
_NEARLY_FULL_BYTES = 2 << 20


class DiskUse(NamedTuple):
    bytes: int = 0
    files: int = 0

    def plus(self, other: "DiskUse") -> "DiskUse":
        return DiskUse(self.bytes + other.bytes, self.files + other.files)


class SandboxDisk:
    def __init__(self, folder: Path, limit: DiskUse, project: int) -> None:
        self.limit = self._own_limit = limit
        self.baseline = DiskUse()
        """What it had when it was found to be past a limit."""
        self.used = DiskUse()
        self.unmeasured = DiskUse()
        """The most by which it can have grown since it was measured."""
        self.exceeded: tuple[str, str] | None = None
        """The resource and its limit, while the gate refuses all writes."""
        self.is_in_use: Callable[[], bool] = lambda: False
        self.pids: Callable[[], Iterable[int]] = tuple
        self.cpu_seconds: Callable[[], float] = float
        self.known_at = time.monotonic()
        """When `used` was last true."""
        self._cpu_when_measured = 0.0
        self.stop_writers: Callable[[], None] = lambda: None
        self.folder, self._project = folder, project
        is_new = not folder.exists()
        folder.mkdir(exist_ok=True)
        self.has_quota = self._set_quota(is_new)
        self.is_measured = is_new

    def allow(self, more: DiskUse, most: DiskUse) -> None:
        """Others' files that are brought into its workspace are on top of its own limit, up to `most` in all."""
        if (limit := DiskUse(*map(min, self.limit.plus(more), self._own_limit.plus(most)))) != self.limit:
            self.limit = limit
            if self.has_quota:
                kernel.limit_project(str(self.folder), self._project, *limit)

    def may_be_over(self) -> bool:
        return (
            any(self.unmeasured)
            and not self.has_quota
            and self.limit_passed_by(self.used.plus(self.unmeasured)) is not None
        )

    def has_worked_since_measured(self) -> bool:
        return self.cpu_seconds() != self._cpu_when_measured

    def limit_passed_by(self, use: DiskUse) -> tuple[str, str] | None:
        if use.bytes >= self.limit.bytes:
            return "disk", str(self._own_limit.bytes)
        return ("disk_files", str(self._own_limit.files)) if use.files >= self.limit.files else None

    def limit_in_the_way(self) -> tuple[str, str] | None:
        """What a command that has just failed may have met."""
        if self.exceeded or not self.has_quota:
            return self.exceeded
        return self.limit_passed_by(self.measure().plus(DiskUse(_NEARLY_FULL_BYTES, 0)))

    def measure(self) -> DiskUse:
        self.unmeasured, self.is_measured = DiskUse(), True
        self.known_at, self._cpu_when_measured = time.monotonic(), self.cpu_seconds()
        if self.has_quota:
            self.used = DiskUse(*kernel.project_use(str(self.folder), self._project))
        else:
            self.used = DiskUse(self._du("--block-size=1"), self._du("--inodes")).plus(
                self._open_but_removed()
            )
        return self.used

    def _du(self, unit: str) -> int:
        """It copes with any depth, follows no link, and does not hold the GIL."""
        command = ["du", "--summarize", "--one-file-system", unit, str(self.folder)]
        printed = subprocess.run(
            command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, check=False
        ).stdout
        return int(printed.split()[0]) if printed else 0

    def _open_but_removed(self) -> DiskUse:
        sizes = {}
        for pid in self.pids():
            with suppress(OSError), os.scandir(f"/proc/{pid}/fd") as descriptors:
                for descriptor in descriptors:
                    with suppress(OSError):
                        status = descriptor.stat()
                        is_removed = stat.S_ISREG(status.st_mode) and not status.st_nlink
                        if is_removed and not os.readlink(descriptor).startswith(_IN_MEMORY):
                            sizes[status.st_dev, status.st_ino] = status.st_blocks * 512
        return DiskUse(sum(sizes.values()), len(sizes))

    def _set_quota(self, is_new: bool) -> bool:
        """False where the file system has no project quotas, or the folder is from before it had."""
        if not kernel.enforces_project_quotas(str(self.folder)):
            return False
        descriptor = os.open(self.folder, os.O_RDONLY)
        try:
            flags, extent, _, project, cow = _ATTRIBUTES.unpack(
                fcntl.ioctl(descriptor, _GET_ATTRIBUTES, bytes(_ATTRIBUTES.size))
            )
            if is_new:
                attributes = _ATTRIBUTES.pack(
                    flags | _CHILDREN_INHERIT_PROJECT, extent, 0, self._project, cow
                )
                fcntl.ioctl(descriptor, _SET_ATTRIBUTES, attributes)
            elif project != self._project:
                return False
        finally:
            os.close(descriptor)
        kernel.limit_project(str(self.folder), self._project, *self.limit)
        return True

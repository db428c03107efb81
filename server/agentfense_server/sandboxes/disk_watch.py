"""Holds sandboxes to their disk limits where the kernel cannot, and keeps the reserve free."""

import logging
import math
import os
import threading
import time
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

from agentfense_proto.errors import ResourceLimitExceededError
from agentfense_runtimes.disk import DiskUse, SandboxDisk

log = logging.getLogger(__name__)

_POLL_SECONDS = 0.05
_TURN_SECONDS, _REST_FOR_EACH_SECOND_OF_TURNS = 1, 50
_CHECKS_AT_ONCE = 16
_LARGEST_SHARE_RESERVED = 4
_FILES_RESERVED = 2000
_NEGLIGIBLE = DiskUse(256 << 10, 50)
_REMOVE_FILES = "Remove files from the sandbox first."
_RESERVE = ("disk", "the server's free space")


def reserve_of(folder: Path, wanted_bytes: int) -> DiskUse:
    """Sandboxes may take none of it, and stored files half. The rest is for the databases."""
    status = os.statvfs(folder)
    return DiskUse(
        min(wanted_bytes, status.f_blocks * status.f_frsize // _LARGEST_SHARE_RESERVED),
        min(_FILES_RESERVED, status.f_files // _LARGEST_SHARE_RESERVED),  # btrfs has no count of them.
    )


class DiskWatch:
    """The file system's own totals are cheap to read, and a sandbox's are not. So a sandbox is measured once
    the whole file system has grown by enough to have taken it past a limit. Removals elsewhere hide growth from
    the totals, so those that have worked are also measured in turn.
    """

    def __init__(self, folder: Path, reserve_bytes: int) -> None:
        self._folder = folder
        self._reserve = reserve_of(folder, reserve_bytes)
        self._active: set[SandboxDisk] = set()
        self._lock = threading.Lock()
        self._wanted, self._closing = threading.Event(), threading.Event()
        self._last_free = self._free()
        self._totals_changed_at = self._next_turn = 0.0
        self._checkers = ThreadPoolExecutor(_CHECKS_AT_ONCE, "disk")
        self._checks: dict[SandboxDisk, Future[bool]] = {}
        self._thread = threading.Thread(target=self._work, name="disk")
        self._thread.start()

    def close(self) -> None:
        self._closing.set()
        self._wanted.set()
        self._thread.join()
        self._checkers.shutdown(cancel_futures=True)

    def before_command(self, disk: SandboxDisk) -> None:
        """Once the command counts as using the disk."""
        if disk.exceeded or not disk.is_measured:  # The command before may have made room.
            disk.exceeded, disk.baseline = self._verdict(disk, disk.measure()), disk.used
        with self._lock:
            if not self._active:
                self._last_free = self._free()
            self._active.add(disk)
        if not self._wanted.is_set():
            self._wanted.set()

    def check_room(self, disk: SandboxDisk, size: int) -> None:
        """For a file that the server writes on a sandbox's behalf."""
        added = DiskUse(size, 1)
        if disk.limit_passed_by(disk.used.plus(disk.unmeasured).plus(added)):
            disk.measure()
        if passed := disk.limit_passed_by(disk.used.plus(added)):
            raise ResourceLimitExceededError(*passed, hint=_REMOVE_FILES)
        self.check_free(size)
        disk.unmeasured = disk.unmeasured.plus(added)

    def check_free(self, size: int) -> None:
        if self._is_low(self._free().plus(DiskUse(-size, 0))):
            raise ResourceLimitExceededError(
                *_RESERVE, message="The server's disk is full", hint=_REMOVE_FILES
            )

    def _work(self) -> None:
        while self._wanted.wait() and not self._closing.wait(_POLL_SECONDS):
            try:
                self._look()
            except Exception:
                log.exception("the disk could not be checked")

    def _look(self) -> None:
        with self._lock:
            free = self._free()
            grown = DiskUse(
                *(max(before - now, 0) for before, now in zip(self._last_free, free, strict=True))
            )
            if free != self._last_free:
                self._last_free, self._totals_changed_at = free, time.monotonic()
            active = self._active
            for disk in self._active:
                disk.unmeasured = disk.unmeasured.plus(grown)
            suspects = [
                disk for disk in self._active if disk.may_be_over() or (any(grown) and self._is_low(free))
            ]
            self._active = {disk for disk in self._active if disk.is_in_use()}
            if not self._active and not self._closing.is_set():
                self._wanted.clear()
        self._checks = {disk: check for disk, check in self._checks.items() if not check.done()}
        checks = [self._check_soon(disk) for disk in suspects]
        self._take_turn(active)
        # Files that are removed, but held in a socket or a mapping, cannot be seen to grow.
        is_dire = grown.bytes > _NEGLIGIBLE.bytes and free.bytes < self._reserve.bytes // 4
        if is_dire and not any(check.result() for check in checks):
            log.error(
                "the reserve is nearly gone and no sandbox is seen to grow, so all that run are stopped"
            )
            for disk in suspects:
                disk.stop_writers()

    def _take_turn(self, disks: set[SandboxDisk]) -> None:
        if (started := time.monotonic()) < self._next_turn:
            return

        def rest(_: object = None) -> None:
            self._next_turn = started + (time.monotonic() - started) * _REST_FOR_EACH_SECOND_OF_TURNS

        before = min(self._totals_changed_at, started - _TURN_SECONDS)
        due = [disk for disk in disks if not disk.has_quota and disk.known_at < before]
        for disk in sorted(due, key=lambda disk: disk.known_at):
            if disk.has_worked_since_measured():
                check = self._check_soon(disk)
                self._next_turn = math.inf
                check.add_done_callback(rest)
                return
            disk.known_at = started
        rest()

    def _check_soon(self, disk: SandboxDisk) -> Future[bool]:
        """A sandbox with many files takes seconds to measure, and another may be growing meanwhile."""
        if disk not in self._checks:
            self._checks[disk] = self._checkers.submit(self._check, disk)
        return self._checks[disk]

    def _check(self, disk: SandboxDisk) -> bool:
        try:
            return self._stop_if_growing(disk)
        except Exception:
            log.exception("the disk of %s could not be checked", disk.folder.name)
            return False

    def _stop_if_growing(self, disk: SandboxDisk) -> bool:
        """Only growth is stopped, so that a bystander lives on, and so does a command that removes files."""
        was_exceeded, use = disk.exceeded, disk.measure()
        disk.exceeded = self._verdict(disk, use)
        if not disk.exceeded:
            return False
        if was_exceeded:
            allowed = disk.baseline.plus(_NEGLIGIBLE)
            must_stop = use.bytes > allowed.bytes or use.files > allowed.files
        else:
            must_stop = not disk.has_quota and disk.limit_passed_by(use) is not None
        if must_stop:
            disk.stop_writers()
        if must_stop or not was_exceeded:
            disk.baseline = disk.measure() if must_stop else use
        return must_stop

    def _verdict(self, disk: SandboxDisk, use: DiskUse) -> tuple[str, str] | None:
        if self._is_low(self._free()):
            return _RESERVE
        return None if disk.has_quota else disk.limit_passed_by(use)

    def _is_low(self, free: DiskUse) -> bool:
        return free.bytes < self._reserve.bytes or free.files < self._reserve.files

    def _free(self) -> DiskUse:
        status = os.statvfs(self._folder)
        return DiskUse(status.f_bavail * status.f_frsize, status.f_favail)

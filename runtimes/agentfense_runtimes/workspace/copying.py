"""Reads and copies files so that holes stay holes, and the disk keeps its reserve."""

import errno
import os
from collections.abc import Iterator
from contextlib import suppress

CHUNK_BYTES = 1 << 20
BLOCK_BYTES = 4096
_UNCHECKED_BYTES, _PLENTY_BYTES = 1 << 20, 4 << 30
_SMALLEST_HOLE = 16 << 10


class Room:
    def __init__(self, keep_free: int) -> None:
        """Writes fail as on a full disk once only `keep_free` bytes are left, which SQLite needs."""
        self.keep_free, self._unchecked = keep_free, _UNCHECKED_BYTES

    def check(self, descriptor: int, size: int) -> None:
        self._unchecked += size + BLOCK_BYTES
        if self._unchecked < _UNCHECKED_BYTES:
            return
        status = os.fstatvfs(descriptor)
        if status.f_bavail * status.f_frsize - size < self.keep_free:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        # Small files go unchecked for a while only where there is room to spare.
        has_plenty = status.f_bavail * status.f_frsize > self.keep_free + _PLENTY_BYTES
        self._unchecked = 0 if has_plenty else _UNCHECKED_BYTES


def copy_into(path: bytes | str, target: int, size: int, room: Room) -> None:
    source = os.open(path, os.O_RDONLY | os.O_NOATIME)
    try:
        # Asked of the source, since a file under a project quota reports the quota as the disk's size.
        room.check(source, size if size < CHUNK_BYTES else os.fstat(source).st_blocks * 512)
        if size < CHUNK_BYTES:
            _copy_range(source, target, 0, size)
            return
        os.ftruncate(target, size)
        end = 0
        while (start := _next_data(source, end)) is not None:
            end = os.lseek(source, start, os.SEEK_HOLE)
            os.lseek(target, start, os.SEEK_SET)
            _copy_range(source, target, start, end)
    finally:
        os.close(source)


def chunks_and_holes(descriptor: int, size: int) -> Iterator[bytes | int]:
    """Stops at `size`, so that a file that keeps growing is still done."""
    offset = 0
    while offset < size:
        if size - offset > CHUNK_BYTES:
            start = _next_data(descriptor, offset)
            if (hole := min(size if start is None else start, size) - offset) >= _SMALLEST_HOLE:
                yield hole
                offset += hole
                continue
        length = min(size - offset, CHUNK_BYTES)
        if size > CHUNK_BYTES:
            with suppress(OSError):  # It was cut short meanwhile.
                length = min(length, max(os.lseek(descriptor, offset, os.SEEK_HOLE) - offset, _SMALLEST_HOLE))
        if not (chunk := os.pread(descriptor, length, offset)):
            return
        yield chunk
        offset += len(chunk)


def _next_data(descriptor: int, offset: int) -> int | None:
    try:
        return os.lseek(descriptor, offset, os.SEEK_DATA)
    except OSError as error:
        if error.errno != errno.ENXIO:
            raise
        return None


def _copy_range(source: int, target: int, start: int, end: int) -> None:
    while start < end:
        try:
            copied = os.copy_file_range(source, target, end - start, start)  # XFS and btrfs share the blocks.
        except OSError as error:
            if error.errno != errno.EXDEV:  # As into an overlay.
                raise
            copied = os.sendfile(target, source, start, end - start)
        if not copied:
            raise OSError(errno.EIO, "a stored file is shorter than its record")
        start += copied

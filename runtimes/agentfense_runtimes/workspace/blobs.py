"""The contents of a codebase's files. A blob is written once and never edited."""

import errno
import hashlib
import os
import secrets
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

CHUNK_BYTES = 1 << 20
_BLOCK_BYTES, _UNCHECKED_BYTES, _PLENTY_BYTES = 4096, 1 << 20, 4 << 30
_SMALLEST_HOLE = 16 << 10


class Blob(NamedTuple):
    name: str
    size: int
    digest: bytes


def readable_mode(mode: int) -> int:
    """For a `read` file: anyone may read it, and run it if its owner could. Only root may write it."""
    return 0o755 if mode & 0o100 else 0o644


class Blobs:
    """A blob has the mode and time of a `read` file, so that a view can hard-link it."""

    def __init__(self, folder: Path, max_bytes: int, keep_free: int = 0) -> None:
        """Writes fail as on a full disk once only `keep_free` bytes are left, which SQLite needs."""
        self._keep_free, self._unchecked = keep_free, _UNCHECKED_BYTES
        self.folder = str(folder)
        self.max_bytes = max_bytes

    def path(self, name: str) -> str:
        return f"{self.folder}/{name}"

    def add(self, chunks: Iterable[bytes | int], mode: int, mtime_ns: int) -> Blob:
        """A number is a hole of that length, which costs no time: its length is hashed, not its zeros."""
        name, size, digest = secrets.token_hex(10), 0, hashlib.sha256()
        descriptor = os.open(self.path(name), os.O_WRONLY | os.O_CREAT | os.O_EXCL, readable_mode(mode))
        try:
            for chunk in chunks:
                if isinstance(chunk, int):
                    digest.update(b"hole %d %d" % (size, chunk))
                    size += chunk
                    os.ftruncate(descriptor, size)
                    continue
                self._check_room(descriptor, len(chunk))
                digest.update(chunk)
                written = 0
                while written < len(chunk):
                    written += os.pwrite(descriptor, chunk[written:], size + written)
                size += written
            os.utime(descriptor, ns=(mtime_ns, mtime_ns))
        except BaseException:
            self.remove(name)
            raise
        finally:
            os.close(descriptor)
        return Blob(name, size, digest.digest())

    def duplicate(self, name: str) -> str:
        """Another name for the same content, which can be removed on its own."""
        other = secrets.token_hex(10)
        try:
            os.link(self.path(name), self.path(other))
        except OSError as error:
            if error.errno != errno.EMLINK:
                raise
            with open(self.path(name), "rb") as file:
                status = os.fstat(file.fileno())
                return self.add(
                    chunks_and_holes(file.fileno(), status.st_size), status.st_mode, status.st_mtime_ns
                ).name
        return other

    def copy_into(self, name: str, target: int, size: int) -> None:
        """Holes stay holes."""
        source = os.open(self.path(name), os.O_RDONLY)
        try:
            # Asked of the source, since a file under a project quota reports the quota as the disk's size.
            self._check_room(source, size if size < CHUNK_BYTES else os.fstat(source).st_blocks * 512)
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

    def _check_room(self, descriptor: int, size: int) -> None:
        self._unchecked += size + _BLOCK_BYTES
        if self._unchecked < _UNCHECKED_BYTES:
            return
        status = os.fstatvfs(descriptor)
        if status.f_bavail * status.f_frsize - size < self._keep_free:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        # Small files go unchecked for a while only where there is room to spare.
        has_plenty = status.f_bavail * status.f_frsize > self._keep_free + _PLENTY_BYTES
        self._unchecked = 0 if has_plenty else _UNCHECKED_BYTES

    def remove(self, name: str) -> None:
        with suppress(FileNotFoundError):
            os.unlink(self.path(name))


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

"""The contents of a codebase's files. A blob is written once and never edited."""

import errno
import hashlib
import os
import secrets
from collections.abc import Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from agentfense_runtimes.workspace.copying import CHUNK_BYTES, Room, chunks_and_holes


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
        self.room = Room(keep_free)
        self.folder = str(folder)
        self.max_bytes = max_bytes

    def path(self, name: str) -> str:
        return f"{self.folder}/{name}"

    def add(self, chunks: Iterable[bytes | int], mode: int, mtime_ns: int) -> Blob:
        """A number is a hole of that length, which costs no time: its length is hashed, not its zeros."""
        name = secrets.token_hex(10)
        descriptor = os.open(self.path(name), os.O_WRONLY | os.O_CREAT | os.O_EXCL, readable_mode(mode))
        try:
            size, digest = _Writer(descriptor, self.room).write(chunks)
            os.utime(descriptor, ns=(mtime_ns, mtime_ns))
        except BaseException:
            self.remove(name)
            raise
        finally:
            os.close(descriptor)
        return Blob(name, size, digest)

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

    def remove(self, name: str) -> None:
        with suppress(FileNotFoundError):
            os.unlink(self.path(name))


class _Writer:
    """Each full batch is hashed and written by another thread, while the next one arrives."""

    def __init__(self, descriptor: int, room: Room) -> None:
        self._descriptor, self._room = descriptor, room
        self._size, self._digest = 0, hashlib.sha256()
        self._thread: ThreadPoolExecutor | None = None
        self._behind: Future[None] | None = None

    def write(self, chunks: Iterable[bytes | int]) -> tuple[int, bytes]:
        batch: list[bytes] = []
        batch_size = 0
        try:
            for chunk in chunks:
                hole = chunk if isinstance(chunk, int) else 0
                if not isinstance(chunk, int):
                    batch.append(chunk)
                    batch_size += len(chunk)
                if hole or batch_size >= CHUNK_BYTES:
                    self._catch_up()
                    self._thread = self._thread or ThreadPoolExecutor(1, "blob")
                    self._behind, batch, batch_size = self._thread.submit(self._store, batch, hole), [], 0
            self._catch_up()
        finally:
            if self._thread:  # It is this file's alone, so no batch can outlast the descriptor.
                self._thread.shutdown(cancel_futures=True)
        self._store(batch, 0)
        return self._size, self._digest.digest()

    def _catch_up(self) -> None:
        if self._behind:
            self._behind.result()

    def _store(self, batch: list[bytes], then_hole: int) -> None:
        data = b"".join(batch)
        self._room.check(self._descriptor, len(data))
        self._digest.update(data)
        while data:
            written = os.pwrite(self._descriptor, data, self._size)
            data, self._size = data[written:], self._size + written
        if then_hole:
            self._digest.update(b"hole %d %d" % (self._size, then_hole))
            self._size += then_hole
            os.ftruncate(self._descriptor, self._size)

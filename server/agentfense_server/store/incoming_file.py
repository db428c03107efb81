"""A file on its way in, whichever call brings it."""

import errno
import itertools
from collections.abc import Iterator
from contextlib import contextmanager

from agentfense_proto.errors import InvalidPathError, InvalidUploadPathError, UploadError, UploadLimitError
from agentfense_runtimes.workspace.records import FILE, Entry
from agentfense_server.store.codebase import Codebase

UNKNOWN_SIZE = -1
_SMALL_BYTES = 1 << 20
_EXECUTABLE_STARTS = (b"#!", b"\x7fELF")


@contextmanager
def as_upload(codebase: Codebase, path: str) -> Iterator[None]:
    """Makes each cause of a failed upload an UploadError."""
    try:
        yield
    except InvalidPathError as error:
        raise InvalidUploadPathError(message=error.message, hint=error.hint, **error.attributes()) from None
    except OSError as error:
        codebase.check_exists()
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        raise UploadLimitError(
            message=f"The upload of {path!r} failed: the server's disk is full",
            hint="Delete files or codebases, or give the data folder more room.",
            resource_type="disk",
            limit="the free space of the data folder",
            file_path=path,
            codebase_id=codebase.id,
        ) from None


def checked_content(
    codebase: Codebase, path: str, chunks: Iterator[bytes], size: int, mode: int | None
) -> tuple[Iterator[bytes], int]:
    """The chunks, which raise unless they come to `size`, and the file's mode."""
    _check_size(size, codebase, path)
    chunks = _exactly(size, chunks, codebase, path)
    if mode is not None:
        return chunks, mode & 0o777
    start = b""
    while len(start) < 4 and (chunk := next(chunks, None)) is not None:
        start += chunk
    return itertools.chain([start], chunks), 0o755 if start.startswith(_EXECUTABLE_STARTS) else 0o644


def receive(
    codebase: Codebase, path: str, chunks: Iterator[bytes], size: int, mode: int | None, mtime_ns: int
) -> Entry:
    """Stores the content as a blob that nothing refers to yet."""
    chunks, mode = checked_content(codebase, path, chunks, size, mode)
    if size > _SMALL_BYTES:  # A smaller one is refused at its commit.
        codebase.check_room_for(size - (current.size if (current := codebase.stored(path)) else 0))
    blob = codebase.blobs.add(chunks, mode, mtime_ns)
    return Entry(FILE, mode, mtime_ns, blob.size, blob.digest, blob.name)


def _check_size(size: int, codebase: Codebase, path: str) -> None:
    if size > codebase.blobs.max_bytes:
        raise UploadLimitError(
            hint="Leave it out, or ask the operator to raise storage.max_file_size.",
            resource_type="file_size",
            limit=str(codebase.blobs.max_bytes),
            file_path=path,
            codebase_id=codebase.id,
        )


def _exactly(size: int, chunks: Iterator[bytes], codebase: Codebase, path: str) -> Iterator[bytes]:
    received = 0
    for chunk in chunks:
        received += len(chunk)
        if size == UNKNOWN_SIZE:
            _check_size(received, codebase, path)
        elif received > size:
            break
        yield chunk
    if size not in (received, UNKNOWN_SIZE):
        raise UploadError(
            details=f"It announced {size} bytes, but {'more' if received > size else received} arrived.",
            hint="Send it again, with total_size set to the file's size.",
            file_path=path,
            codebase_id=codebase.id,
        )

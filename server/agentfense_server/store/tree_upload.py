"""Takes a whole tree in one stream, and stores all of it or nothing."""

import os
from collections.abc import Iterator
from functools import partial

from agentfense_proto.codebase_pb2 import TreeChunk, TreeEntry
from agentfense_proto.errors import UploadError
from agentfense_runtimes.kernel import PATH_MAX
from agentfense_runtimes.workspace.copying import CHUNK_BYTES
from agentfense_runtimes.workspace.records import (
    FILE,
    FOLDER,
    FOLDER_MODE,
    SYMLINK,
    Entry,
    fitted,
)
from agentfense_server.store.codebase import Codebase
from agentfense_server.store.codebase_files import invalid_path, normalised
from agentfense_server.store.incoming_file import as_upload, receive

MAX_ENTRIES = 2_000_000


def upload_tree(codebase: Codebase, chunks: Iterator[TreeChunk]) -> None:
    received: dict[str, Entry | None] = {}
    try:
        with as_upload(codebase, "."):
            parts = _entries(codebase, chunks)
            for part in parts:
                path = normalised(codebase, os.fsdecode(part.path))
                if not path or path in received:
                    raise invalid_path(
                        codebase, path, "it is the root, or stands twice", "Send each path once."
                    )
                if len(received) == MAX_ENTRIES:
                    raise _refused(codebase, path, f"One upload may have {MAX_ENTRIES} entries.")
                received[path] = _entry(codebase, path, part, parts)
            with codebase.sharing.published():
                codebase.commit(_changes(codebase, received))
    except BaseException:
        for entry in received.values():
            if entry and entry.blob:
                codebase.blobs.remove(entry.blob)
        raise


def _entries(codebase: Codebase, chunks: Iterator[TreeChunk]) -> Iterator[TreeEntry]:
    for chunk in chunks:
        yield from chunk.entries
        if chunk.is_last:
            return
    raise _refused(codebase, ".", "The stream ended before its last chunk.")


def _entry(codebase: Codebase, path: str, part: TreeEntry, parts: Iterator[TreeEntry]) -> Entry | None:
    mode, mtime_ns = part.mode & 0o777 if part.HasField("mode") else None, part.mtime_ns
    match part.kind:
        case TreeEntry.KIND_FILE if part.sha256:
            return _with_same_content(codebase, path, part, mode)
        case TreeEntry.KIND_FILE:
            return receive(codebase, path, _data(part, parts), part.size, mode, mtime_ns)
        case TreeEntry.KIND_FOLDER:
            return Entry(FOLDER, FOLDER_MODE if mode is None else mode, mtime_ns)
        case TreeEntry.KIND_SYMLINK if 0 < len(part.data) < PATH_MAX and b"\0" not in part.data:
            return Entry(SYMLINK, 0o777, mtime_ns, len(part.data), part.data)
        case TreeEntry.KIND_REMOVED:
            return None
    raise _refused(codebase, path, "It is not a file, a folder or a symlink with a valid target.")


def _data(first: TreeEntry, parts: Iterator[TreeEntry]) -> Iterator[bytes]:
    data = first.data
    missing = first.size - len(data)
    yield data
    while missing > 0 and (part := next(parts, None)) and part.kind == TreeEntry.KIND_MORE_DATA:
        data = part.data
        missing -= len(data)
        yield data


def _with_same_content(codebase: Codebase, path: str, part: TreeEntry, mode: int | None) -> Entry:
    """A blob carries its mode and time, so a change to either needs a new one."""
    with codebase.sharing.lock:
        current = codebase.entries.get(path)
        if current is None or current.kind != FILE or current.content != part.sha256:
            raise _refused(codebase, path, "It changed in the codebase during the upload.")
        file = open(codebase.blobs.path(current.blob), "rb", buffering=0)  # noqa: SIM115
    with file:
        chunks = iter(partial(file.read, CHUNK_BYTES), b"")
        return receive(
            codebase, path, chunks, current.size, current.mode if mode is None else mode, part.mtime_ns
        )


def _changes(codebase: Codebase, received: dict[str, Entry | None]) -> dict[str, Entry | None]:
    changes, obstacles = fitted(codebase.entries, received)
    if not obstacles:
        return changes
    path, in_the_way, is_ancestor = obstacles[0]
    if is_ancestor:
        raise invalid_path(codebase, path, f"{in_the_way!r} is not a folder", "Remove that first.")
    cause = f"the codebase has a folder there, which holds {in_the_way!r}"
    raise invalid_path(codebase, path, cause, "Pass delete=True, and do not ignore what is in the way.")


def _refused(codebase: Codebase, path: str, details: str) -> UploadError:
    return UploadError(path, codebase.id, details)

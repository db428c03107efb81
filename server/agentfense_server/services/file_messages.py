"""Files as messages: listings, one file's chunks, and whole trees."""

import io
import os
from collections.abc import Callable, Iterable, Iterator
from functools import partial

from agentfense_proto.codebase_pb2 import FileChunk, ListFilesResponse, TreeChunk, TreeEntry
from agentfense_proto.errors import FileNotFoundError, PermissionDeniedError
from agentfense_proto.tree_chunks import PART_BYTES, in_chunks
from agentfense_runtimes.workspace.records import FILE, FOLDER, SYMLINK, Entry
from agentfense_runtimes.workspace.tree import name_of
from agentfense_server.serving.api import wire_text
from agentfense_server.serving.bulk_message import Bulk

Listing = list[tuple[str, Entry]]

_KINDS = {FILE: TreeEntry.KIND_FILE, FOLDER: TreeEntry.KIND_FOLDER, SYMLINK: TreeEntry.KIND_SYMLINK}


def listing_message(listing: Listing) -> ListFilesResponse:
    response = ListFilesResponse()
    for raw_path, (kind, mode, mtime_ns, size, content, _) in listing:
        path = wire_text(raw_path)
        file = response.files.add(path=path, name=name_of(path), is_dir=kind == FOLDER, size=size, mode=mode)
        modified = file.modified_at
        modified.seconds, modified.nanos = divmod(
            mtime_ns, 10**9
        )  # FromNanoseconds takes over twice as long.
        if kind == SYMLINK:
            file.symlink_target = wire_text(os.fsdecode(content))
    return response


def file_chunks(file: io.FileIO) -> Iterator[Bulk[FileChunk]]:
    with file:
        while data := file.read(PART_BYTES):
            yield Bulk(FileChunk(), data)


def tree_chunks(
    top: str, listing: Listing, open_file: Callable[[str], io.FileIO] | None
) -> Iterator[TreeChunk]:
    """Without `open_file`, each file's digest stands in for its data."""
    return in_chunks(_tree_entries(top, listing, open_file))


def change_chunks(
    changes: Iterable[tuple[str, Entry | None, Entry | None]], open_version: Callable[[str, Entry], io.FileIO]
) -> Iterator[TreeChunk]:
    def entries() -> Iterator[TreeEntry]:
        for path, before, after in changes:
            part = (
                _described(path, after)
                if after
                else TreeEntry(kind=TreeEntry.KIND_REMOVED, path=os.fsencode(path))
            )
            if before:
                part.before.CopyFrom(_described("", before))
            if after and after.kind == FILE:
                yield from _file_parts(part, partial(open_version, path, after))
            else:
                yield part

    return in_chunks(entries())


def _tree_entries(
    top: str, listing: Listing, open_file: Callable[[str], io.FileIO] | None
) -> Iterable[TreeEntry]:
    for path, entry in listing:
        part = _described(path.removeprefix(top).lstrip("/"), entry)
        if entry.kind == FILE and open_file:
            part.sha256 = b""
            yield from _file_parts(part, partial(open_file, path))
        else:
            yield part


def _described(path: str, entry: Entry) -> TreeEntry:
    return TreeEntry(
        kind=_KINDS[entry.kind],
        path=os.fsencode(path),
        mode=entry.mode,
        mtime_ns=entry.mtime_ns,
        size=entry.size,
        data=entry.content if entry.kind == SYMLINK else None,
        sha256=entry.content if entry.kind == FILE else None,
    )


def _file_parts(part: TreeEntry, open_file: Callable[[], io.FileIO]) -> Iterator[TreeEntry]:
    try:
        file = open_file()
    except FileNotFoundError:  # It was removed since the listing.
        return
    except PermissionDeniedError:
        part.kind = TreeEntry.KIND_WITHHELD
        yield part
        return
    with file:
        part.data = file.read(PART_BYTES)
        yield part
        while data := file.read(PART_BYTES):
            yield TreeEntry(kind=TreeEntry.KIND_MORE_DATA, data=data)

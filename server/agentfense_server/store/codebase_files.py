"""The owner's channel to a codebase's files. Path rules do not apply, and no symlink is followed."""

import io
import os
import posixpath
import time
from collections.abc import Iterator

from agentfense_proto.errors import (
    ConflictError,
    FileNotFoundError,
    InvalidPathError,
)
from agentfense_runtimes import layout
from agentfense_runtimes.workspace.records import (
    FOLDER,
    MAX_PATH_BYTES,
    SYMLINK,
    Entry,
    add_missing_folders,
)
from agentfense_runtimes.workspace.tree import Layer, ancestors_of
from agentfense_server.serving.api import wire_text
from agentfense_server.store.codebase import Codebase
from agentfense_server.store.incoming_file import as_upload, receive

_MAX_NAME_BYTES = 255


def upload(
    codebase: Codebase, written_path: str, chunks: Iterator[bytes], size: int, mode: int | None
) -> tuple[str, Entry]:
    """The codebase changes only once every byte has arrived."""
    with as_upload(codebase, written_path):
        path = normalised(codebase, written_path)
        if not path:
            raise invalid_path(codebase, written_path, "it names the codebase's root", "Name a file.")
        entry = receive(codebase, path, chunks, size, mode, time.time_ns())
        try:
            with codebase.sharing.published(path):
                _put(codebase, path, entry)
        except BaseException:
            codebase.blobs.remove(entry.blob)
            raise
    return path, entry


def open_file(codebase: Codebase, written_path: str) -> io.FileIO:
    path = normalised(codebase, written_path)
    with codebase.sharing.published(path, beneath=False):
        return open_published(codebase, path)


def open_published(codebase: Codebase, path: str) -> io.FileIO:
    with codebase.sharing.lock:
        entry = _existing(codebase, path) if path else None
        if entry is None or entry.kind == FOLDER:
            raise invalid_path(codebase, path, "it is a folder", "Use list_files() to see what it holds.")
        if entry.kind == SYMLINK:
            raise _symlink_refused(codebase, path, path, entry)
        return io.FileIO(codebase.blobs.path(entry.blob))


def open_version(codebase: Codebase, path: str, entry: Entry) -> io.FileIO:
    with codebase.sharing.lock:
        if not entry.looks_like(codebase.entries.get(path)):
            raise ConflictError.naming(
                [wire_text(path)], "The sandbox", hint="Stop what writes there, and try again."
            )
        return open_published(codebase, path)


def open_kept_version(codebase: Codebase, identifier: int) -> io.FileIO:
    with codebase.sharing.lock:
        for version in codebase.kept_versions():
            if version.id == identifier and version.blob:
                return io.FileIO(codebase.blobs.path(version.blob))
    raise FileNotFoundError(
        message=f"Codebase {codebase.id!r} has no content for a kept version {identifier}",
        hint="ListKeptVersions shows those that it has.",
        codebase_id=codebase.id,
    )


def list_entries(codebase: Codebase, written_path: str, *, recursive: bool) -> list[tuple[str, Entry]]:
    path = normalised(codebase, written_path)
    with codebase.sharing.published(path):
        if path and (entry := _existing(codebase, path)).kind != FOLDER:
            return [(path, entry)]
        entries = codebase.entries
        paths = entries.descendants(path) if recursive else entries.children(path)
        return [(each, entries[each]) for each in sorted(paths)]


def normalised(codebase: Codebase, written: str) -> str:
    """A leading slash stands for the codebase's root, which itself is the empty path."""
    if "\0" in written:
        raise invalid_path(codebase, written, "it holds a NUL", "No Linux name can: rename the file.")
    path = posixpath.normpath(written.lstrip("/"))
    if path.partition("/")[0] == "..":
        raise invalid_path(codebase, written, "it leaves the codebase", "Write it from the codebase's root.")
    encoded = os.fsencode(path)
    if len(encoded) > MAX_PATH_BYTES or max(map(len, encoded.split(b"/"))) > _MAX_NAME_BYTES:
        limits = f"A name may have {_MAX_NAME_BYTES} bytes, and a path {MAX_PATH_BYTES}."
        raise invalid_path(codebase, written, "it is too long", limits)
    return "" if path == "." else path


def in_workspace(codebase: Codebase, written: str) -> str:
    """For a path that may be written as a command would. An empty one is too easily an accident to mean the root."""
    if not written:
        raise invalid_path(codebase, written, "it is empty", "Write '.' for the whole workspace.")
    is_absolute = f"{written}/".startswith(f"{layout.WORKSPACE}/")
    return normalised(codebase, written.removeprefix(layout.WORKSPACE) if is_absolute else written)


def _put(codebase: Codebase, path: str, entry: Entry) -> None:
    edit = Layer(codebase.entries)
    if obstacle := add_missing_folders(edit, path, entry.mtime_ns):
        raise invalid_path(
            codebase, path, f"{obstacle!r} is not a folder", "Remove that first, or use another path."
        )
    if (current := edit.get(path)) and current.kind == FOLDER:
        raise invalid_path(codebase, path, "it is a folder", "Name a file in it.")
    edit.set(path, entry)
    codebase.commit(edit.changes.by_path)


def _existing(codebase: Codebase, path: str) -> Entry:
    codebase.check_exists()
    if entry := codebase.entries.get(path):
        return entry
    for ancestor in ancestors_of(path):
        if (link := codebase.entries.get(ancestor)) and link.kind == SYMLINK:
            raise _symlink_refused(codebase, path, ancestor, link)
    raise FileNotFoundError(file_path=path, codebase_id=codebase.id)


def _symlink_refused(codebase: Codebase, written: str, link: str, entry: Entry) -> InvalidPathError:
    # Following it would let a command pick which file the owner reads, a hidden one included.
    cause = f"{link!r} is a symlink to {os.fsdecode(entry.content)!r}, and the server follows none"
    return invalid_path(codebase, written, cause, "Use the target's own path, or run 'cat' in the sandbox.")


def invalid_path(codebase: Codebase, written: str, cause: str, fix: str) -> InvalidPathError:
    return InvalidPathError(
        f"Cannot use the path {written[:300]!r}: {cause}",
        hint=fix,
        file_path=written,
        codebase_id=codebase.id,
    )
